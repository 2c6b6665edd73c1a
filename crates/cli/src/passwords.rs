//! Refuses a URI with a password in any argument that is not meant for one.
//!
//! Other arguments are quoted in errors, reports and the state. One check of them all, before any
//! is parsed, also covers options that are added later.

use std::any::TypeId;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::ValueParser;
use clap::{Arg, Command};

/// The arguments that can hold a password, by subcommand and id. Nothing repeats them.
const MEANT_FOR_URIS: [(&str, &str); 6] = [
    ("verify", "endpoints"),
    ("show", "endpoints"),
    ("members", "uri"),
    ("repair", "endpoints"),
    ("doctor", "subject"),
    ("exec", "command"),
];

/// Checks this process's arguments. Other mistakes are left to the real parser.
pub fn refuse_misplaced(command: Command) -> Result<()> {
    let as_text = |argument: Arg| match argument.get_action().takes_values() {
        true => argument.value_parser(ValueParser::os_string()).value_delimiter(None),
        false => argument,
    };
    let lenient = command.clone().ignore_errors(true).mut_subcommands(|it| it.mut_args(as_text));
    let Ok(matches) = lenient.try_get_matches() else { return Ok(()) };
    let Some((name, given)) = matches.subcommand() else { return Ok(()) };
    for argument in command.find_subcommand(name).into_iter().flat_map(Command::get_arguments) {
        let id = argument.get_id().as_str();
        let mut values = given.try_get_raw(id).ok().flatten().into_iter().flatten();
        let is_path = argument.get_value_parser().type_id() == TypeId::of::<PathBuf>();
        ensure!(
            MEANT_FOR_URIS.contains(&(name, id))
                || !values.any(|value| holds_password(&value.to_string_lossy())),
            "invalid value '<URI>' for {}: it cannot hold a password{}",
            argument.get_long().map_or_else(|| format!("`{name}`"), |long| format!("--{long}")),
            if is_path { "; it needs a path" } else { "" }
        );
    }
    Ok(())
}

/// A URI without one is left alone, since a field's name or a filter's value can be a URL.
pub fn holds_password(argument: &str) -> bool {
    let argument = argument.to_lowercase().replace("\\/", "/");
    // In JSON, a URI ends with its string.
    let is_json = argument.trim_start().starts_with('{');
    argument.split(|it| is_json && it == '"').any(|text| {
        text.match_indices("://").any(|(at, mark)| is_secret(&text[..at], &text[at + mark.len()..]))
    })
}

/// Whether the URI with this text before and after its `://` has a password.
fn is_secret(before: &str, after: &str) -> bool {
    let has_password = |text: &str| text.rsplit_once('@').is_some_and(|it| it.0.contains(':'));
    if !before.ends_with("mongodb") && !before.ends_with("mongodb+srv") {
        return after.split(['/', '?', '#']).next().is_some_and(has_password);
    }
    // People leave a / or a ? in such a password unescaped. Some options hold secrets too.
    let mut options = after.split(['?', '&']).skip(1).filter_map(|it| it.split_once('='));
    has_password(after)
        || options.any(|(name, _)| name.contains("password") || name.contains("properties"))
}

#[cfg(test)]
mod tests {
    use super::holds_password;

    #[test]
    fn a_password_is_told_from_an_ordinary_url() {
        for secret in [
            "MongoDB+srv://me:a/b?c@host",
            "shop.mongodb://me:a\"b@host",
            "mongodb://host/?tls=true&tlsCertificateKeyFilePassword=a",
            "mongodb://host/?authMechanismProperties=AWS_SESSION_TOKEN:a",
            r#"{"a": "https:\/\/me:a@host"}"#,
        ] {
            assert!(holds_password(secret), "{secret}");
        }
        for ordinary in [
            "http://schema.example/name",
            "https://host:8080/@me",
            r#"{"a": "mongodb://host:27017", "b": "me@host"}"#,
        ] {
            assert!(!holds_password(ordinary), "{ordinary}");
        }
    }
}
