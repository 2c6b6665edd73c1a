//! What the driver's errors mean, in few words.

use mongodb::error::{Error, ErrorKind};

use crate::endpoint::Stalled;

const UNAUTHORIZED: i32 = 13;
const NAMESPACE_NOT_FOUND: i32 = 26;
pub const SNAPSHOT_TOO_OLD: i32 = 239;
const SNAPSHOT_UNAVAILABLE: i32 = 246;
/// Atlas's shared tiers give this code to their own refusals, of which a denial is only one.
const ATLAS_ERROR: i32 = 8000;

/// A server ran a command and refused it, and would refuse it again.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub code: i32,
    pub message: String,
}

impl Refused {
    /// Whether any other query on that collection would be refused too.
    pub fn is_about_access(&self) -> bool {
        matches!(self.code, UNAUTHORIZED | NAMESPACE_NOT_FOUND)
    }

    /// Whether the same query may work at another cluster time, or at none.
    pub fn is_about_snapshot(&self) -> bool {
        matches!(self.code, SNAPSHOT_TOO_OLD | SNAPSHOT_UNAVAILABLE)
    }

    /// Whether the user lacks a privilege.
    fn is_denial(&self) -> bool {
        let says = |text| self.message.contains(text);
        self.code == UNAUTHORIZED
            || (self.code == ATLAS_ERROR && (says("not authorized") || says("user is not allowed")))
    }
}

/// Adds advice on what to grant to a denial. No grant cures any other failure, so that stays as it is.
pub fn advise_if_denied(error: anyhow::Error, advice: &'static str) -> anyhow::Error {
    let is_denied = error.downcast_ref().is_some_and(Refused::is_denial);
    if is_denied { error.context(advice) } else { error }
}

/// Whether a server does not know an expression: 4.2's code, then those of later versions.
pub fn is_unknown_operator(code: i32) -> bool {
    matches!(code, 168 | 15999 | 31325)
}

/// What to do about an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Try again.
    Passing,
    /// Try again, unless it has gone on for a while: no member can serve the read.
    Unavailable,
    /// The server refused with this code.
    Refused(i32),
    /// Give up.
    Lasting,
}

pub fn classify(error: &Error) -> Class {
    match &*error.kind {
        ErrorKind::ServerSelection { .. } => Class::Unavailable,
        ErrorKind::Io(_) | ErrorKind::ConnectionPoolCleared { .. } => Class::Passing,
        ErrorKind::Command(command) => match command.code {
            // A secondary did not catch up in time, or a shard has no suitable member.
            50 | 133 => Class::Unavailable,
            // A directly connected secondary has not yet heard of its primary's time.
            72 if command.message.contains("than the current clusterTime") => Class::Unavailable,
            // A host is unreachable or shutting down, or an election is under way.
            6 | 7 | 89 | 91 | 134 | 189 | 262 | 9001 | 10107 | 11600 | 11602 | 13435 | 13436 => {
                Class::Passing
            }
            // A cursor, plan, session or operation was killed.
            43 | 136 | 175 | 237 | 11601 => Class::Passing,
            // A router's connection to a shard failed, or was slow to come.
            202 | 317 | 333 | 384 | 407 | 91331 => Class::Passing,
            // The server is overloaded.
            402 | 433 | 449 | 450 | 462 | 473 => Class::Passing,
            // Chunks moved, or the cluster is being resharded, extended or upgraded.
            63 | 150 | 249 | 13388 | 453 | 471 | 479 | 485 | 10045600 => Class::Passing,
            // `$sample` kept meeting one document.
            28799 => Class::Passing,
            code => Class::Refused(code),
        },
        _ => Class::Lasting,
    }
}

/// The driver's own texts include whole commands, replies and topologies.
pub fn describe(error: &Error) -> String {
    if let Some(stalled) = error.get_custom::<Stalled>() {
        return stalled.to_string();
    }
    match &*error.kind {
        ErrorKind::Command(command) if command.code == UNAUTHORIZED => {
            let (what, echo) = command
                .message
                .split_once(" to execute command { ")
                .unwrap_or((&command.message, ""));
            match echo.split_once(':') {
                Some((name, _)) => format!("missing privilege: {what} to run {name}"),
                None => format!("missing privilege: {what}"),
            }
        }
        ErrorKind::Command(command) => format!("{} (error {})", command.message, command.code),
        ErrorKind::Authentication { message, .. } => {
            format!(
                "authentication failed; check the user, its password or certificate, and authSource, which defaults to a database in the URI's path ({message})"
            )
        }
        ErrorKind::ServerSelection { message, .. } => describe_topology(message),
        other => other.to_string(),
    }
}

fn describe_topology(message: &str) -> String {
    let servers = message.split("{ Address: ").skip(1).map(|server| {
        let between = |start, end| server.split_once(start)?.1.split(end).next();
        let state = between("Error: Kind: ", ", labels").or_else(|| between("Type: ", ","));
        let address = server.split(',').next().unwrap_or_default();
        format!(
            "{address}: {}",
            state.filter(|it| !it.starts_with("Unknown")).unwrap_or("no answer")
        )
    });
    let servers = servers.collect::<Vec<_>>().join("; ");
    if servers.is_empty() {
        "cannot reach a suitable server; check the URI's replicaSet".into()
    } else {
        format!("cannot reach a suitable server ({servers})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn invalid_options(message: &str) -> Class {
        let reply = bson::doc! { "code": 72, "codeName": "InvalidOptions", "errmsg": message };
        classify(&ErrorKind::Command(bson::deserialize_from_document(reply).unwrap()).into())
    }

    #[test]
    fn only_a_denial_gets_advice() {
        let is_advised = |code, message: &str| {
            let refused = Refused { code, message: message.into() };
            advise_if_denied(refused.into(), "grant").to_string() == "grant"
        };
        assert!(is_advised(UNAUTHORIZED, "missing privilege"));
        assert!(is_advised(ATLAS_ERROR, "user is not allowed to do action [find] on [a.b]"));
        assert!(!is_advised(ATLAS_ERROR, "you are over your space quota"));
        assert!(!is_advised(NAMESPACE_NOT_FOUND, "database shop not found"));
    }

    #[test]
    fn a_time_that_a_secondary_has_yet_to_hear_of_is_waited_for() {
        let early = "afterClusterTime value must not be greater than the current clusterTime.";
        assert!(invalid_options(early) == Class::Unavailable);
        assert!(invalid_options("any other") == Class::Refused(72));
    }
}
