//! Authentication, TLS, privileges, and keeping secrets.

use std::fs;
use std::net::TcpListener;
use std::sync::LazyLock;

use bson::{Bson, doc};
use bsonhash_testbed::{Deployment, scratch_folder};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::collections::{create_time_series, create_variety, measurement};
use crate::support::*;

pub const PASSWORD: &str = "s3cr3t";

pub fn as_user(uri: &str, user: &str) -> String {
    format!("{}&authSource=admin", uri.replacen("://", &format!("://{user}:{PASSWORD}@"), 1))
}

/// Makes the first user, which a server allows over loopback, and gives a URI for it.
pub fn make_root(uri: &str) -> String {
    Place::at(uri, "admin").run(doc! { "createUser": "root", "pwd": PASSWORD, "roles": ["root"] });
    as_user(uri, "root")
}

/// A server that demands TLS, and a password or a certificate.
struct Guarded {
    server: Deployment,
    root: String,
    certificates: TempDir,
}

/// The users whose certificates, in `NAME.pem`, the server's authority has signed.
const CERTIFIED: [&str; 2] = ["known", "unknown"];

fn certificate_for(name: &str) -> CertificateParams {
    let mut certificate = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    certificate.distinguished_name.push(DnType::CommonName, name);
    certificate
}

static GUARDED: LazyLock<Guarded> = LazyLock::new(|| {
    let folder = scratch_folder().unwrap();
    let (authority, identity) = (folder.path().join("ca.pem"), folder.path().join("server.pem"));
    let mut root = certificate_for("authority");
    root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let issuer = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
    fs::write(&authority, issuer.pem()).unwrap();
    for name in CERTIFIED.into_iter().chain(["server"]) {
        let key = KeyPair::generate().unwrap();
        let signed = certificate_for(name).signed_by(&key, &issuer).unwrap();
        let path = folder.path().join(name).with_extension("pem");
        fs::write(path, signed.pem() + &key.serialize_pem()).unwrap();
    }
    let setup = loaded()
        .args(["--auth", "--tlsMode=requireTLS", "--tlsAllowConnectionsWithoutCertificates"])
        .args([
            format!("--tlsCertificateKeyFile={}", identity.display()),
            format!("--tlsCAFile={}", authority.display()),
        ])
        .uri_option(&format!("tls=true&tlsCAFile={}", authority.display()));
    let server = setup.standalone().unwrap();
    Guarded { root: make_root(&server.uri()), server, certificates: folder }
});

impl Guarded {
    /// A database that is here and on [`OLD`].
    fn case(&self, database: &str) -> Case {
        Case { source: Place::new(&OLD, database), target: Place::at(&self.root, database) }
    }

    /// A URI for a new user.
    fn user(&self, name: &str, roles: impl Into<Bson>) -> String {
        Place::at(&self.root, "admin")
            .run(doc! { "createUser": name, "pwd": PASSWORD, "roles": roles.into() });
        as_user(&self.server.uri(), name)
    }
}

#[test]
fn the_least_role_suffices_over_tls() {
    let case = GUARDED.case("least");
    case.both(|side| {
        create_variety(side);
        create_time_series(side);
        side.insert("series", [measurement(1, 1)]);
    });
    case.target.set("plain", 1, doc! { "x": 1 });
    let actions = ["find", "listCollections", "listIndexes", "collStats"];
    let privileges = [
        doc! { "resource": { "db": "", "collection": "" }, "actions": &actions[..] },
        doc! { "resource": { "db": "", "collection": "system.js" }, "actions": &actions[..] },
        doc! { "resource": { "cluster": true }, "actions": ["listDatabases"] },
    ];
    case.target
        .admin(doc! { "createRole": "verifier", "privileges": &privileges[..], "roles": [] });
    for role in ["verifier", "readAnyDatabase"] {
        let uri = GUARDED.user(role, vec![role]);
        for way in EVERY_WAY {
            let outcome = verify(&OLD.uri(), &uri, &[way, &["--include=leas*.*"]].concat());
            outcome.expect(&["plain changed 1"]).never_says(PASSWORD);
        }
    }
}

#[test]
fn a_certificate_stands_in_for_a_password() {
    GUARDED.case("certified").filled(3).target.delete("c", 1);
    let roles = [doc! { "role": "read", "db": "certified" }];
    let external = Place::at(&GUARDED.root, "$external");
    external.run(doc! { "createUser": "CN=known", "roles": &roles[..] });
    let [known, unknown] = CERTIFIED.map(|name| {
        let file = GUARDED.certificates.path().join(name).with_extension("pem");
        let server = GUARDED.server.uri();
        format!("{server}&authMechanism=MONGODB-X509&tlsCertificateKeyFile={}", file.display())
    });
    let run = |uri: &str| verify(&OLD.uri(), uri, &["--include=certified.*"]);
    for uri in [
        known.replace("://", "://CN%3Dknown@"),
        known.replace("/?", "/certified?"),
        known.replace("/?", "/$external?"),
        format!("{known}&authSource=%24external"),
        known,
    ] {
        run(&uri).expect(&["c missing 1"]).servers_hashed([true, true]);
    }
    run(&unknown).exits(2).says("target: authentication failed");
}

#[test]
fn databases_that_a_user_cannot_see_are_not_passed_over() {
    GUARDED.case("visible").filled(3);
    GUARDED.case("hidden").filled(3);
    let uri = GUARDED.user("narrow", vec![doc! { "role": "read", "db": "visible" }]);
    verify(&OLD.uri(), &uri, &[])
        .exits(2)
        .says("target: cannot list every database")
        .says("readAnyDatabase")
        .says("missing privilege");
    verify(&OLD.uri(), &uri, &["--include=visible.*"]).is_same().servers_hashed([true, true]);
    verify(&OLD.uri(), &uri.replace("/?", "/visible?"), &[]).is_same();

    let outcome = verify(&OLD.uri(), &uri, &["--include=visible.*", "--include=hidden.*"]);
    outcome.exits(2).says("target: cannot list database hidden: missing privilege");
}

#[test]
fn a_failure_that_no_role_cures_gets_no_advice_on_roles() {
    let server = &OLD.nodes[0];
    let dropping = Proxy::new(server, |request| find(request, b"listDatabases").is_none());
    let refusing = Proxy::new(server, |request| {
        if let Some(at) = find(request, b"listDatabases") {
            request[at] = b'm';
        }
        true
    });
    for proxy in [refusing, dropping] {
        let outcome = verify(&proxy.uri(""), &NEW.uri(), &["--include=*.no_advice"]);
        outcome.exits(2).says("source: cannot list every database").never_says("role");
    }
}

#[test]
fn a_collection_that_cannot_be_read_is_named() {
    GUARDED.case("unreadable").filled(3);
    let privilege = doc! { "resource": { "db": "unreadable", "collection": "" }, "actions": ["listCollections", "listIndexes", "collStats"] };
    Place::at(&GUARDED.root, "admin")
        .run(doc! { "createRole": "lister", "privileges": [privilege], "roles": [] });
    let outcome =
        verify(&OLD.uri(), &GUARDED.user("lister", vec!["lister"]), &["--include=unreadable.*"]);
    assert_eq!(
        outcome.exits(2).says("target: missing privilege").collection("c")["state"],
        "unchecked"
    );
}

#[test]
fn shard_keys_take_the_read_role_on_config() {
    let cluster = loaded().with_key_file().unwrap().sharded(1).unwrap();
    let root = make_root(&cluster.uri());
    let case = Case { source: Place::at(&root, "a"), target: Place::at(&root, "b") };
    case.both(|side| {
        side.admin(doc! { "shardCollection": format!("{}.c", side.name()), "key": { "n": 1 } })
    });
    let case = case.filled(3);
    case.source
        .admin(doc! { "createUser": "reader", "pwd": PASSWORD, "roles": ["readAnyDatabase"] });
    let uri = as_user(&cluster.uri(), "reader");
    let run = || verify(&uri, &uri, &["--include=a.*", "--rename=a.*=b.*"]);
    run().exits(2).says("grant the read role on the config database");
    case.source.admin(
        doc! { "grantRolesToUser": "reader", "roles": [{ "role": "read", "db": "config" }] },
    );
    run().is_same().servers_hashed([true, true]);
}

#[test]
fn a_wrong_password_or_none_is_said_with_its_side() {
    let wrong = GUARDED.root.replace(PASSWORD, "wr0ng");
    verify(&wrong, &OLD.uri(), &[])
        .exits(2)
        .says("source: authentication failed")
        .never_says("wr0ng");
    verify(&OLD.uri(), &GUARDED.server.uri(), &[])
        .exits(2)
        .says("target: cannot list every database")
        .says("requires authentication");
}

#[test]
fn an_unreachable_or_untrusted_server_is_said_with_its_side() {
    // It takes connections and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = format!("mongodb://me:{PASSWORD}@{}/", silent.local_addr().unwrap());
    let untrusted = format!("mongodb://{}/?tls=true", GUARDED.server.nodes[0].address());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            _ = verify(&OLD.uri(), &silent, &[])
                .exits(2)
                .says("target: cannot reach")
                .never_says(PASSWORD)
        });
        verify(&untrusted, &OLD.uri(), &[])
            .exits(2)
            .says("source: cannot reach")
            .says("certificate");
    });
}

#[test]
fn no_mistake_in_a_uri_shows_its_password() {
    let host = OLD.nodes[0].address();
    let without_its_value = ["--state", &format!("mongodb://me:{PASSWORD}@{host}")];
    let outcome = verify(&OLD.uri(), &NEW.uri(), &without_its_value);
    outcome.exits(2).says("it needs a path").never_says(PASSWORD);
    for mistake in [
        format!("mongodb://me:{PASSWORD}/x@{host}"),
        format!("mongodb://me:12/{PASSWORD}@{host}"),
        format!("mongodb://me:x?{PASSWORD}@{host}"),
        format!("mongodb://me:x@{PASSWORD}@{host}"),
        format!("mongodb://me:x:{PASSWORD}%zz@{host}"),
        format!("mongodb://me:{PASSWORD}"),
        format!("mongodb://me:{PASSWORD}@{host}/?typo=1"),
        format!("mongodb://{host}/?authMechanismProperties={PASSWORD}"),
        format!("mongo://me:{PASSWORD}@{host}"),
        format!(" mongodb://me:{PASSWORD}@{host}"),
        format!("me:{PASSWORD}@{host}"),
    ] {
        verify(&mistake, &OLD.uri(), &[]).exits(2).says("source: ").never_says(PASSWORD);
    }
    let uri = format!("mongodb://me:{PASSWORD}@{host}");
    let as_option = format!("--source={uri}");
    for misplaced in [&[uri.as_str()][..], &[&as_option]] {
        verify(&OLD.uri(), &NEW.uri(), misplaced).exits(2).never_says(PASSWORD);
    }
    for option in ["--sample", "--include", "--rename", "--filter", "--read-preference"] {
        verify(&OLD.uri(), &NEW.uri(), &[option, &uri]).exits(2).says("<URI>").never_says(PASSWORD);
    }
}

#[test]
fn an_application_s_uri_works_as_it_is() {
    let case = Case::new("application").filled(3);
    for options in [
        "compressors=zstd",
        "compressors=zstd,zlib&retryWrites=true&w=majority",
        "compressors=snappy&maxPoolSize=1",
        "compressors=zlib&zlibCompressionLevel=6",
        "socketTimeoutMS=1&timeoutMS=1",
        "maxPoolSize=0&uuidRepresentation=standard&",
        "tlsAllowInvalidHostnames=false&serverSelectionTryOnce=false",
    ] {
        let uri = format!("mongodb://{}/application?{options}", NEW.nodes[0].address());
        verify(&case.source.uri, &uri, &["--client-hashing"]).is_same();
    }
}

#[test]
fn a_uri_can_come_from_the_environment() {
    let case = GUARDED.case("environment").filled(3);
    case.target.delete("c", 1);
    let (source, target) =
        (("BSONHASH_SOURCE", &case.source.uri), ("BSONHASH_TARGET", &case.target.uri));
    for (variables, arguments) in [
        (vec![source, target], vec![]),
        (vec![source], vec![target.1]),
        (vec![target], vec![source.1]),
    ] {
        let output = command().envs(variables).args(arguments).output().unwrap();
        assert!(find(&output.stdout, b"is missing from the target").is_some(), "{output:?}");
    }
    let help = command().envs([target]).arg("--help").output().unwrap();
    assert!(find(&help.stdout, PASSWORD.as_bytes()).is_none());
    assert_eq!(
        command().envs([source, target]).arg(source.1).output().unwrap().status.code(),
        Some(2)
    );
}
