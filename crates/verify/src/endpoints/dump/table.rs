//! A dumped collection, which can only be read from its start.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail, ensure};

use super::catalog;
use crate::endpoint::{
    Account, Digest, DocumentSink, Entry, EntrySink, Facts, Part, Reading, Table, Version,
};
use crate::model::{Rules, raw};

/// Visits a document, given its position.
pub type Visit<'a> = dyn FnMut(u64, &[u8]) -> Result<ControlFlow<()>> + 'a;

/// Where a collection's documents are.
pub trait Storage: Send + Sync {
    /// The file that holds them.
    fn path(&self) -> &Path;

    /// Visits each document in order, with its structure checked.
    fn scan(&self, visit: &mut Visit) -> Result<()>;

    /// Whether one more scan may be spent on naming fields.
    fn may_scan_again(&self) -> bool;

    fn digest(&self, rules: &Rules, read: &dyn Fn(u64)) -> Result<Digest> {
        Digest::of(read, |add| {
            self.scan(&mut |_, document| {
                rules.term(document).map(&mut *add).map(ControlFlow::Continue)
            })
        })
    }

    fn entries(&self, rules: &Rules, sink: &mut EntrySink) -> Result<()> {
        self.scan(&mut |position, document| {
            sink(entry(document, position, rules)?).map(ControlFlow::Continue)
        })
    }
}

pub fn entry<'a>(document: &'a [u8], position: u64, rules: &Rules) -> Result<Entry<&'a [u8]>> {
    let (hash, expires) = (rules.hash(document)?, rules.expiry.of(document)?);
    Ok(Entry { key: raw::id(document)?, hash, locator: position, expires })
}

/// Limits the scans that fetch documents, so that many differences cannot make a run quadratic.
#[derive(Default)]
pub struct Rescans(AtomicU64);

impl Rescans {
    const MOST: u64 = 10;

    pub fn take_one(&self) -> bool {
        self.0.fetch_add(1, Relaxed) < Self::MOST
    }
}

pub struct Dumped<S> {
    storage: S,
    rules: Rules,
    facts: Facts,
}

impl<S> Dumped<S> {
    pub fn new(storage: S, reading: &Reading, facts: Facts) -> Result<Self> {
        ensure!(
            reading.filter.is_none(),
            "a filter needs a server to apply it, and this is a dump"
        );
        Ok(Self { storage, rules: reading.rules.clone(), facts })
    }
}

impl<S: Storage> Table for Dumped<S> {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn count(&self) -> Result<u64> {
        Ok(self.digest(&Part::WHOLE, &|_| ())?.count)
    }

    fn digest(&self, part: &Part, read: &dyn Fn(u64)) -> Result<Digest> {
        ensure!(*part == Part::WHOLE, "a dump can only be digested whole");
        self.storage.digest(&self.rules, read)
    }

    fn entries(&self, part: &Part, sink: &mut EntrySink) -> Result<()> {
        match part {
            Part::Range(None, None) => self.storage.entries(&self.rules, sink),
            Part::Range(..) => bail!("a dump cannot be read in ranges"),
            Part::Points(points) => self.storage.entries(&self.rules, &mut |entry| {
                if entry.key.is_among(points) { sink(entry) } else { Ok(()) }
            }),
        }
    }

    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()> {
        if !self.storage.may_scan_again() {
            return Ok(());
        }
        let mut positions: Vec<_> = wanted.iter().map(|entry| entry.locator).collect();
        positions.sort_unstable_by(|a, b| b.cmp(a));
        self.storage.scan(&mut |position, document| {
            let enough = positions.pop_if(|next| *next == position).is_some()
                && sink(raw::id(document)?, document)?.is_break();
            Ok(if enough || positions.is_empty() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })
    }

    fn version(&self) -> Result<Version> {
        catalog::version(self.storage.path())
    }

    fn account(&self) -> Account {
        Account::hashed_here("it is a dump")
    }
}
