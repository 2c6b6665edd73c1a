//! What a write's errors mean. A server's message can quote a document, so none is passed on.

use std::fmt;

use anyhow::{Error, anyhow};
use bson::{Bson, Document};
use bsonhash_verify::endpoint::Transient;
use bsonhash_verify::endpoints::Primary;
use mongodb::error::{CommandError, ErrorKind};

use crate::report::Reason;

const UNAUTHORIZED: i32 = 13;
const DOCUMENT_VALIDATION_FAILURE: i32 = 121;
const DUPLICATE_KEY: i32 = 11000;
/// The only field of ours that a server may not know is `bypassEmptyTsReplacement`.
const UNKNOWN_FIELD: i32 = 40415;
/// A lock or a document is taken, the transaction was aborted, or its snapshot is of no use.
const CONFLICTS: [i32; 6] = [24, 112, 239, 246, 251, 290];
/// The request is malformed, too deep or too large, or its transaction is too large.
const UNFIT_REQUESTS: [i32; 6] = [15, 22, 257, 334, 388, 10334];
/// No write can succeed: the operation is illegal here, a shard has arbiters or no transactions, user
/// writes are blocked, a quota is used up, or the disk is full.
const OF_ALL_WRITES: [i32; 6] = [20, 148, 263, 371, 8000, 14031];

/// Why a request did not do all that it was meant to.
pub enum Failure {
    /// Another write was in the way.
    Conflict,
    /// The server will not take one of its documents.
    Refused(Reason),
    /// The driver cannot parse the reply, as when an error quotes invalid UTF-8.
    Unreadable,
    /// It was never sent, or the server takes no write from us.
    Barred(Error),
    /// Nothing is known to be wrong with its documents, and some may have been written.
    Error(Error),
}

/// The user lacks a privilege.
#[derive(Debug)]
pub struct Denied;

impl fmt::Display for Denied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("missing privilege: repair needs the readWrite role on the target's database")
    }
}

impl std::error::Error for Denied {}

pub const UNREADABLE: Reason =
    Reason::Inexact("the server refuses it, with a reply that cannot be read");

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<mongodb::error::Error> for Failure {
    fn from(error: mongodb::error::Error) -> Self {
        match &*error.kind {
            ErrorKind::Command(command) => Self::of_code(command, false),
            ErrorKind::Bson(_) | ErrorKind::InvalidResponse { .. } => Self::Unreadable,
            ErrorKind::Write(_) => Self::Error(unconfirmed()),
            ErrorKind::ServerSelection { .. } | ErrorKind::Authentication { .. } => {
                Self::Barred(Primary::explain(error))
            }
            _ => Self::Error(Primary::explain(error)),
        }
    }
}

fn unconfirmed() -> Error {
    Transient("a majority of its members has not confirmed a write".into()).into()
}

impl Failure {
    fn of_code(error: &CommandError, is_of_one_statement: bool) -> Self {
        let CommandError { code, code_name, .. } = error;
        let named = format!("error {code} {code_name}").trim_end().to_owned();
        let is_transient =
            || Primary::explain(ErrorKind::Command(error.clone()).into()).is::<Transient>();
        let refusal = || anyhow!("the server refuses to write, with {named}");
        Self::Refused(match *code {
            UNAUTHORIZED => return Self::Barred(Denied.into()),
            DUPLICATE_KEY => Reason::Duplicate(None),
            DOCUMENT_VALIDATION_FAILURE => Reason::Validator,
            UNKNOWN_FIELD => Reason::Inexact(
                "it has an empty timestamp, and this version of the server would fill that in",
            ),
            code if CONFLICTS.contains(&code) => return Self::Conflict,
            code if UNFIT_REQUESTS.contains(&code) => Reason::Server(code),
            _ if is_transient() => {
                return Self::Error(Transient(format!("a write failed with {named}")).into());
            }
            code if OF_ALL_WRITES.contains(&code) => return Self::Barred(refusal()),
            code if is_of_one_statement => Reason::Server(code),
            _ => return Self::Error(refusal()),
        })
    }

    /// The failures in a write's reply, each with the position of its statement.
    pub fn in_reply(reply: &Document) -> Result<Vec<(usize, Self)>, Self> {
        if reply.contains_key("writeConcernError") {
            return Err(Self::Error(unconfirmed()));
        }
        let entries = reply.get_array("writeErrors").into_iter().flatten();
        let failure = |entry: &Bson| {
            let entry = entry.as_document()?;
            let error = bson::deserialize_from_document(entry.clone()).ok()?;
            let failure = match (Self::of_code(&error, true), entry.get_document("keyPattern")) {
                (Self::Refused(Reason::Duplicate(_)), Ok(pattern)) => {
                    let paths = Vec::from_iter(pattern.keys().map(String::as_str));
                    Self::Refused(Reason::Duplicate(Some(paths.join(", "))))
                }
                (failure, _) => failure,
            };
            Some((entry.get_i32("index").ok()?.try_into().ok()?, failure))
        };
        entries.map(|entry| failure(entry).ok_or(Self::Unreadable)).collect()
    }
}

/// How many documents a write inserted, matched or deleted.
pub fn affected(reply: &Document) -> Option<usize> {
    let count = reply.get("n")?;
    count.as_i64().or(count.as_i32().map(i64::from))?.try_into().ok()
}
