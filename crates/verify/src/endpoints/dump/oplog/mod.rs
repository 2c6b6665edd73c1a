//! Applies the oplog of `mongodump --oplog` to a dump, as `mongorestore --oplogReplay` does.
//!
//! The oplog is read once. Its commands change the dump's [`Collections`] straight away, and its
//! writes go into a temporary database, indexed by collection and key. Each scan of a collection
//! then passes its documents through a [`Replay`], which looks their writes up.
//!
//! The files were read while the oplog was written, so they already reflect some of its entries.
//! Servers log changes in a form that can be applied again, and so every entry is applied.

mod capped;
mod commands;
mod definitions;
mod delta;
mod fields;
mod key;
mod modifiers;
mod replay;
mod store;
mod time_series;
mod write;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bsonhash::elements;

use self::capped::Limits;
pub use self::replay::{Replay, Writes};
use self::store::Store;
use self::write::{Operation, Write};
use super::collections::Collections;
use crate::endpoints::definition::{BUCKETS_PREFIX, is_user_collection, is_user_database};
use crate::model::raw::{self, ARRAY, OBJECT};
use crate::model::{Namespace, Value};

/// No-ops, and a server's own bookkeeping.
const IGNORED_OPERATIONS: [&str; 5] = ["n", "cd", "ci", "cu", "km"];
/// The `multiOpType` of a batch of retryable inserts, which has a transaction's fields and is not one.
const RETRYABLE_BATCH: f64 = 1.0;

/// Takes an oplog's entries in order.
pub struct Loader {
    collections: Collections,
    /// The only database that the dump stands for, unless it stands for all.
    database: Option<String>,
    store: Store,
    /// The dumped collections, by their UUIDs in hexadecimal.
    by_uuid: HashMap<String, Namespace>,
    /// How many writes of each collection are in the store, by its number.
    counts: HashMap<usize, u64>,
    /// The numbers of the capped collections whose limits were changed.
    resized: HashSet<usize>,
    entries: u64,
}

impl Loader {
    pub fn new(collections: Collections, database: Option<&str>) -> Result<Self> {
        let uuids = collections.by_name.iter().filter_map(|(namespace, collection)| {
            let uuid = collection.metadata.as_ref().ok()?.get_str("uuid").ok()?;
            Some((uuid.to_owned(), namespace.clone()))
        });
        Ok(Self {
            by_uuid: uuids.collect(),
            collections,
            database: database.map(String::from),
            store: Store::new()?,
            counts: HashMap::new(),
            resized: HashSet::new(),
            entries: 0,
        })
    }

    /// Takes the next entry, which is well-formed BSON.
    pub fn push(&mut self, entry: &[u8]) -> Result<()> {
        self.entries += 1;
        let number = self.entries;
        self.take(entry).with_context(|| format!("cannot apply entry {number} of the oplog"))
    }

    /// The collections as the oplog leaves them. A transaction that never committed is left out.
    pub fn finish(mut self) -> Result<Collections> {
        self.store.index()?;
        let store = Arc::new(self.store);
        for collection in self.collections.by_name.values_mut() {
            let Some(&count) = self.counts.get(&collection.number) else { continue };
            if self.resized.contains(&collection.number) {
                collection.doubt("the oplog both writes to it and changes its cap");
            }
            let limits = collection.metadata.as_ref().ok().and_then(|it| Limits::of(it));
            collection.writes = Some(Writes::new(&store, collection.number, count, limits));
        }
        Ok(self.collections)
    }

    /// Applies an entry, or holds it back until its transaction commits.
    fn take(&mut self, entry: &[u8]) -> Result<()> {
        let Some(transaction) = transaction_of(entry)? else { return self.apply(entry) };
        let command = object(entry, "o")?;
        let has = |name| raw::field(command, name).map(|it| it.is_some());
        if has("abortTransaction")? {
            while self.store.take_pending(&transaction)?.is_some() {}
            return Ok(());
        }
        if has("partialTxn")? || has("prepare")? {
            return self.store.add_pending(&transaction, entry);
        }
        while let Some(earlier) = self.store.take_pending(&transaction)? {
            self.apply(&earlier)?;
        }
        if has("commitTransaction")? { Ok(()) } else { self.apply(entry) }
    }

    fn apply(&mut self, entry: &[u8]) -> Result<()> {
        let operation = text(entry, "op")?;
        if IGNORED_OPERATIONS.contains(&&*operation) {
            return Ok(());
        }
        let (namespace, body) = (parse_namespace(&text(entry, "ns")?), object(entry, "o")?);
        let operation = match &*operation {
            "c" => return self.apply_command(&namespace.database, body),
            "i" => Operation::Insert,
            "u" => Operation::Update,
            "d" => Operation::Delete,
            other => bail!("its operation, {other:?}, is not known"),
        };
        self.check_name(entry, &namespace)?;
        if !self.covers(&namespace.database) {
            return Ok(());
        }
        let selector = if operation == Operation::Update { object(entry, "o2")? } else { body };
        let id = raw::field(selector, "_id")?;
        match (&*namespace.collection, id) {
            // Servers before 3.6 log a new index as an insert.
            ("system.indexes", _) if operation == Operation::Insert => {
                self.add_index(&parse_namespace(&text(body, "ns")?), body);
                Ok(())
            }
            ("system.views", Some(id)) => self.write_view(&namespace.database, operation, id, body),
            (_, id) => self.write(&namespace, id.map(|id| Write { operation, id, body })),
        }
    }

    fn apply_command(&mut self, database: &str, command: &[u8]) -> Result<()> {
        let first = elements(command)?.next().context("its command is empty")??;
        if first.name == b"applyOps" && first.kind == ARRAY {
            return elements(first.value)?.try_for_each(|entry| self.apply(entry?.value));
        }
        self.run(database, &String::from_utf8_lossy(first.name), first.into(), command)
    }

    /// Keeps a write for later. There is none if the entry names no `_id`.
    fn write(&mut self, namespace: &Namespace, write: Option<Write>) -> Result<()> {
        let namespace = listed_name(namespace);
        let is_delete = write.is_some_and(|it| it.operation == Operation::Delete);
        if !is_user_collection(&namespace.collection)
            || (is_delete && !self.collections.by_name.contains_key(&namespace))
        {
            return Ok(());
        }
        let collection = self.collections.expect(&namespace);
        let Some(write) = write else {
            collection.doubt("the oplog has a write to it that names no _id");
            return Ok(());
        };
        let count = self.counts.entry(collection.number).or_default();
        *count += 1;
        self.store.add_write(collection.number, *count - 1, write)
    }

    /// Writes are matched to files by name. If a collection's UUID shows that it has another name in
    /// the oplog, its files or its folder were renamed, and it would go without its writes.
    fn check_name(&mut self, entry: &[u8], namespace: &Namespace) -> Result<()> {
        let name = listed_name(namespace);
        if self.collections.by_name.contains_key(&name) {
            return Ok(());
        }
        // A binary's length and subtype come before its bytes.
        let uuid = raw::field(entry, "ui")?.and_then(|it| it.bytes.get(5..)).map(hex::encode);
        let dumped_as = uuid.and_then(|uuid| self.by_uuid.get(&uuid));
        if let Some(collection) = dumped_as.and_then(|it| self.collections.by_name.get_mut(it)) {
            collection.doubt(&format!("the oplog writes to it under the name {name}"));
        }
        Ok(())
    }

    fn covers(&self, database: &str) -> bool {
        is_user_database(database) && self.database.as_ref().is_none_or(|it| it == database)
    }
}

/// What identifies the transaction that an entry is part of, if it is part of one.
fn transaction_of(entry: &[u8]) -> Result<Option<Vec<u8>>> {
    let field = |name| raw::field(entry, name);
    let (Some(session), Some(number)) = (field("lsid")?, field("txnNumber")?) else {
        return Ok(None);
    };
    let is_batch = field("multiOpType")?.and_then(|it| it.number()) == Some(RETRYABLE_BATCH);
    Ok((!is_batch && text(entry, "op")? == "c").then(|| [number.bytes, session.bytes].concat()))
}

fn parse_namespace(text: &str) -> Namespace {
    let (database, collection) = text.split_once('.').unwrap_or((text, ""));
    Namespace::new(database, collection)
}

/// A dump lists a time series under its own name, and the oplog uses that of its buckets.
fn listed_name(namespace: &Namespace) -> Namespace {
    let Namespace { database, collection } = namespace;
    Namespace::new(database, collection.strip_prefix(BUCKETS_PREFIX).unwrap_or(collection))
}

fn text(document: &[u8], name: &str) -> Result<String> {
    let text = raw::field(document, name)?.as_ref().and_then(Value::text);
    text.with_context(|| format!("it has no text called {name:?}"))
}

fn object<'a>(document: &'a [u8], name: &str) -> Result<&'a [u8]> {
    let object = raw::field(document, name)?.filter(|it| it.kind == OBJECT);
    Ok(object.with_context(|| format!("it has no object called {name:?}"))?.bytes)
}
