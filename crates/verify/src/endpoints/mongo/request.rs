//! Describes a request to MongoDB, for messages, for the log and for finding it on a server.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use bson::oid::ObjectId;
use bson::raw::cstr;
use bson::{Document, RawDocumentBuf};
use mongodb::error::Error;
use mongodb::raw_batch_cursor::{RawBatch, RawBatchCursor};

use crate::request_log::{self, Outcome};

/// Describes a command without any of its arguments, so it is safe to print.
#[derive(Clone)]
pub struct Request {
    pub command: String,
    pub database: String,
    pub collection: Option<String>,
    /// Finds the request in `$currentOp`. Without one, it must be answered within the stall timeout.
    pub comment: Option<String>,
    /// Whether only primaries work on it.
    pub on_primary: bool,
}

impl Request {
    /// For a command that a server answers at once.
    pub fn short(database: &str, command: &Document) -> Self {
        let name = command.keys().next().map_or("", String::as_str);
        Self::new(name, database, command.get_str(name).ok())
    }

    /// For a command that opens a cursor. If it can scan, this adds a unique comment to it.
    pub fn tag(database: &str, command: &mut RawDocumentBuf, on_primary: bool) -> Self {
        static RUN: LazyLock<ObjectId> = LazyLock::new(ObjectId::new);
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let first = command.iter().flatten().next();
        let (name, subject) = first.map_or(("", None), |it| (it.0.as_str(), it.1.as_str()));
        let mut request = Self { on_primary, ..Self::new(name, database, subject) };
        // MongoDB 4.2 takes a comment on these, and not on every command.
        if matches!(name, "find" | "aggregate") {
            let comment = format!("bsonhash-{}-{}", *RUN, COUNT.fetch_add(1, Ordering::Relaxed));
            command.append(cstr!("comment"), comment.as_str());
            request.comment = Some(comment);
        }
        request
    }

    /// For the later batches of this request's cursor, which a server shows with the same comment.
    pub fn get_more(&self) -> Self {
        Self { command: "getMore".into(), ..self.clone() }
    }

    fn new(command: &str, database: &str, subject: Option<&str>) -> Self {
        let (database, collection) = match subject.and_then(|it| it.split_once('.')) {
            // This command names a whole namespace.
            Some((database, collection)) if command == "dataSize" => (database, Some(collection)),
            _ => (database, subject),
        };
        Self {
            command: command.into(),
            database: database.into(),
            collection: collection.map(Into::into),
            comment: None,
            on_primary: true,
        }
    }

    /// Logs how the request ended. It has no outcome if it stalled.
    pub fn log(
        &self,
        endpoint: &str,
        started: Instant,
        outcome: Option<&Result<impl Reply, Error>>,
    ) {
        if !request_log::is_enabled() {
            return;
        }
        let outcome = match outcome {
            Some(Ok(reply)) => reply.measure(),
            Some(Err(_)) => Some(Outcome::Failed),
            None => Some(Outcome::Stalled),
        };
        if let Some(outcome) = outcome {
            request_log::log(endpoint, &self.command, &self.namespace(), started, outcome);
        }
    }

    pub fn namespace(&self) -> String {
        match &self.collection {
            Some(collection) => format!("{}.{collection}", self.database),
            None => self.database.clone(),
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.command, self.namespace())
    }
}

/// What one of the driver's operations gives.
pub trait Reply {
    /// Its size, or nothing if the driver gave it without asking a server.
    fn measure(&self) -> Option<Outcome>;
}

impl Reply for Document {
    fn measure(&self) -> Option<Outcome> {
        let batch = self.get_document("cursor").and_then(|it| it.get_array("firstBatch"));
        let bytes = self.to_vec().map_or(0, |it| it.len());
        Some(Outcome::Received { bytes, documents: batch.map_or(0, Vec::len) })
    }
}

/// A cursor's next batch.
impl Reply for Option<RawBatch> {
    fn measure(&self) -> Option<Outcome> {
        let batch = self.as_ref()?;
        let documents = batch.doc_slices().map_or(0, |it| it.into_iter().count());
        Some(Outcome::Received { bytes: batch.as_raw_document().as_bytes().len(), documents })
    }
}

/// A new cursor and its first batch.
impl Reply for (RawBatchCursor, Option<RawBatch>) {
    fn measure(&self) -> Option<Outcome> {
        self.1.measure()
    }
}
