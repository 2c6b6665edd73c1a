//! Parses a connection string without ever repeating its secrets.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use mongodb::options::{
    AuthMechanism, ClientOptions, ConnectionString, HostInfo, ServerAddress, Tls, TlsOptions,
};
use percent_encoding::percent_decode_str;

use super::failure;

/// Long enough to find a distant cluster, and short enough to tell of a typing error.
const PATIENCE: Duration = Duration::from_secs(5);

/// Options for an application's own queries and writes, and ones that would only weaken TLS.
const IGNORED: [&str; 13] = [
    "socketTimeoutMS",
    "timeoutMS",
    "serverSelectionTryOnce",
    "socketCheckIntervalMS",
    "waitQueueMultiple",
    "maxLifeTimeMS",
    "uuidRepresentation",
    "zlibCompressionLevel",
    "safe",
    "wtimeout",
    "tlsAllowInvalidHostnames",
    "tlsDisableOCSPEndpointCheck",
    "tlsDisableCertificateRevocationCheck",
];

pub struct Parsed {
    pub options: ClientOptions,
    /// The name that a `mongodb+srv` URI's hosts were found under.
    pub srv_name: Option<String>,
}

pub async fn parse(uri: &str) -> Result<Parsed> {
    let (_, rest) = uri.split_once("://").unwrap_or_default();
    // With a bare / or ? in a password, the driver would take the pieces for a host and a database,
    // and those appear in messages. An option's value is the one other place for an @.
    let after_hosts = &rest[rest.find(['/', '?']).unwrap_or(rest.len())..];
    let (path, options) = after_hosts.split_once('?').unwrap_or((after_hosts, ""));
    let option_names = options.split('&').map(|it| it.split('=').next().unwrap_or_default());
    ensure!(
        !option_names.chain([path]).any(|it| it.contains('@')),
        "the URI has an @ after its hosts; in a password, write / as %2F, ? as %3F and @ as %40"
    );

    // The driver panics on a % that is soon followed by anything but ASCII, and prints the rest.
    let user = rest[..rest.len() - after_hosts.len()].rsplit_once('@').unwrap_or_default().0;
    ensure!(
        user.split('%').skip(1).all(|it| it.bytes().take(2).all(|byte| byte.is_ascii())),
        "the URI is not valid; in a user's name or a password, write % as %25"
    );

    let plain = |error| {
        let message = failure::describe(&error);
        if secrets(rest).any(|secret| message.to_lowercase().contains(&secret.to_lowercase())) {
            anyhow!("the URI is not valid; check its form, and percent-encode its password")
        } else {
            anyhow!("the URI cannot be used: {message}")
        }
    };
    // It holds users, and no collections. The driver refuses the name, and assumes it when needed.
    let path = if percent_decode_str(path).eq(*b"/$external") { "/" } else { path };
    let implies_tls =
        options.to_lowercase().split('&').any(|it| it.starts_with("tls") && it.ends_with("=true"));
    let options: Vec<_> = options.split('&').filter_map(for_the_driver).collect();
    let up_to_path = &uri[..uri.len() - after_hosts.len()];
    let parsed = ConnectionString::parse(format!("{up_to_path}{path}?{}", options.join("&")));
    let parsed = parsed.map_err(plain)?;
    let srv_name = match &parsed.host_info {
        HostInfo::DnsRecord(name) => Some(name.clone()),
        _ => None,
    };
    let mut options = ClientOptions::parse(parsed).await.map_err(plain)?;
    // An ignored option that relaxes TLS still shows that its user expects TLS.
    if implies_tls {
        options.tls.get_or_insert_with(|| Tls::Enabled(TlsOptions::default()));
    }
    options.server_selection_timeout.get_or_insert(PATIENCE);
    options.connect_timeout.get_or_insert(PATIENCE);
    options.app_name.get_or_insert_with(|| "bsonhash".into());
    // The driver sends this name in a field that servers refuse from 5.0. The certificate has it too.
    if let Some(credential) = &mut options.credential
        && credential.mechanism == Some(AuthMechanism::MongoDbX509)
    {
        credential.username = None;
    }
    Ok(Parsed { options, srv_name })
}

/// The hosts that a URI names, or that its SRV records do.
pub fn hosts(options: &ClientOptions) -> String {
    Vec::from_iter(options.hosts.iter().map(ServerAddress::to_string)).join(",")
}

/// The same options for a direct connection to one of the deployment's servers.
pub fn for_one_server(options: &ClientOptions, address: ServerAddress) -> ClientOptions {
    let (mut options, hosts) = (options.clone(), vec![address]);
    // The routers behind a load balancer have no other address.
    if options.load_balanced != Some(true) || options.hosts != hosts {
        options.hosts = hosts;
        options.direct_connection = Some(true);
        options.load_balanced = None;
        options.repl_set_name = None;
    }
    options
}

/// The driver refuses some of what other drivers take. It still gets to refuse a typing error.
fn for_the_driver(option: &str) -> Option<&str> {
    let (name, value) = option.split_once('=').unwrap_or((option, ""));
    match name.to_lowercase().as_str() {
        "" => None,
        // They are only offers to the server.
        "compressors" => value.contains("snappy").then_some("compressors=snappy"),
        // This means no limit.
        "maxpoolsize" if value == "0" => None,
        name if IGNORED.iter().any(|it| it.eq_ignore_ascii_case(name)) => None,
        _ => Some(option),
    }
}

/// Every piece of a URI that may be secret, as written and as decoded.
fn secrets(uri: &str) -> impl Iterator<Item = String> {
    // Without an @, what looks like a port may be the password of a URI that lacks its host.
    let user = uri.rsplit_once('@').map_or(uri.split(['/', '?']).next().unwrap_or(uri), |it| it.0);
    let password = user.split_once(':').map_or("", |it| it.1);
    let is_secret = |name: &str| ["pas", "prop"].iter().any(|it| name.to_lowercase().contains(it));
    // A later ? may be part of a value, or a mistake for &.
    let query = uri.split_once('?').unwrap_or_default().1;
    let options = query.split('&').chain(uri.split(['?', '&'])).filter_map(|it| it.split_once('='));
    let values = options.filter(move |(name, _)| is_secret(name)).map(|(_, value)| value);
    values
        .chain([password])
        .flat_map(|secret| [secret.into(), percent_decode_str(secret).decode_utf8_lossy()])
        .flat_map(|it| Vec::from_iter(it.split([':', '@', ',', '/', '?', '=']).map(String::from)))
        .filter(|piece| !piece.is_empty())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::Tls;

    fn refusal(uri: &str) -> String {
        super::parse(uri).now_or_never().unwrap().err().unwrap().to_string()
    }

    #[test]
    fn an_ignored_option_does_not_leave_the_connection_in_the_clear() {
        let is_secured = |options: &str| {
            let uri = format!("mongodb://localhost/?{options}");
            let parsed = super::parse(&uri).now_or_never().unwrap().unwrap();
            matches!(parsed.options.tls, Some(Tls::Enabled(_)))
        };
        assert!(is_secured("tlsAllowInvalidHostnames=true"));
        assert!(!is_secured("tls=false&tlsAllowInvalidHostnames=true"));
        assert!(!is_secured("tlsAllowInvalidHostnames=false&appName=tls"));
    }

    #[test]
    fn a_question_mark_does_not_end_a_secret() {
        let error = refusal("mongodb://localhost/?authMechanismProperties=TOKEN:x1?y2,hunter2");
        assert!(error.starts_with("the URI is not valid"), "{error}");
    }

    #[test]
    fn a_secret_is_known_in_the_pieces_that_decoding_makes() {
        let error = refusal("mongodb://localhost/?authMechanismProperties=TOKEN:x1%2Chunter2");
        assert!(error.starts_with("the URI is not valid"), "{error}");
    }

    #[test]
    fn a_bare_percent_sign_is_refused_before_the_driver_sees_it() {
        assert!(refusal("mongodb://user:5%€hunter2@localhost").ends_with("write % as %25"));
    }
}
