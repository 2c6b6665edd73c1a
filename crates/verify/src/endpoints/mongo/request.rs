//! The name of a request to MongoDB, and the comment by which a server can be asked about it.

use std::fmt;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use bson::oid::ObjectId;
use bson::raw::cstr;
use bson::{Document, RawDocumentBuf};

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
