//! A capped collection, rebuilt in the store as a restore would fill it.
//!
//! Its order counts, and an insert can push its oldest documents out, which servers before 5.0 do not
//! log. So its writes are applied in the oplog's order, and not key by key.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use bson::RawDocument;

use super::store::Store;
use crate::model::raw;

/// The most that a capped collection holds.
#[derive(Clone, Copy)]
pub struct Limits {
    bytes: u64,
    documents: u64,
}

impl Limits {
    /// The limits in a collection's metadata, if it is capped.
    pub fn of(metadata: &RawDocument) -> Option<Self> {
        let options = metadata.get_document("options").ok()?.as_bytes();
        let option = |name| raw::field(options, name).ok().flatten();
        let limit = |name| {
            let number = option(name).and_then(|it| it.number());
            number.filter(|it| *it > 0.0).map_or(u64::MAX, |it| it as u64)
        };
        let is_capped = option("capped")?.bytes.iter().any(|byte| *byte != 0);
        is_capped.then(|| Self { bytes: limit("size"), documents: limit("max") })
    }

    fn allow(self, bytes: u64, documents: u64) -> bool {
        bytes <= self.bytes && documents <= self.documents
    }
}

pub struct Capped<'a> {
    store: &'a Store,
    /// Tells its rows from those of other replays.
    replay: u64,
    limits: Limits,
    bytes: u64,
    documents: u64,
}

impl<'a> Capped<'a> {
    pub fn new(store: &'a Store, limits: Limits) -> Self {
        static REPLAYS: AtomicU64 = AtomicU64::new(0);
        Self { store, replay: REPLAYS.fetch_add(1, Relaxed), limits, bytes: 0, documents: 0 }
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let query = "SELECT document FROM capped WHERE replay = ? AND key = ?";
        self.store.first(query, (self.replay, key), |row| row.get(0))
    }

    pub fn has_room_for(&self, size: usize) -> bool {
        self.limits.allow(self.bytes + size as u64, self.documents + 1)
    }

    /// Adds a document under a new key, and removes the oldest ones until the rest fit.
    pub fn push(&mut self, key: &[u8], document: &[u8]) -> Result<()> {
        self.store.run("INSERT INTO capped VALUES (?, ?, ?)", (self.replay, key, document))?;
        (self.bytes, self.documents) = (self.bytes + document.len() as u64, self.documents + 1);
        while self.documents > 1 && !self.limits.allow(self.bytes, self.documents) {
            let query = "SELECT key, length(document) FROM capped WHERE replay = ? ORDER BY rowid";
            let oldest = self.store.first(query, [self.replay], |row| row.try_into())?;
            let (key, size): (Vec<u8>, _) =
                oldest.context("a capped collection lost a document")?;
            self.remove(&key, size)?;
        }
        Ok(())
    }

    /// Replaces a document of `size` bytes. It keeps its place.
    pub fn replace(&mut self, key: &[u8], size: usize, document: &[u8]) -> Result<()> {
        self.bytes = self.bytes - size as u64 + document.len() as u64;
        let statement = "UPDATE capped SET document = ? WHERE replay = ? AND key = ?";
        self.store.run(statement, (document, self.replay, key))
    }

    /// Removes a document of `size` bytes.
    pub fn remove(&mut self, key: &[u8], size: usize) -> Result<()> {
        (self.bytes, self.documents) = (self.bytes - size as u64, self.documents - 1);
        self.store.run("DELETE FROM capped WHERE replay = ? AND key = ?", (self.replay, key))
    }

    /// Visits the documents, oldest first.
    pub fn each(&self, mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>>) -> Result<()> {
        let query =
            "SELECT rowid, document FROM capped WHERE replay = ? AND rowid > ? ORDER BY rowid";
        let mut last = (0_i64, Vec::new());
        while let Some(next) =
            self.store.first(query, (self.replay, last.0), |row| row.try_into())?
        {
            last = next;
            if visit(&last.1)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl Drop for Capped<'_> {
    fn drop(&mut self) {
        // Rows that stay behind only take room.
        let _ = self.store.run("DELETE FROM capped WHERE replay = ?", [self.replay]);
    }
}
