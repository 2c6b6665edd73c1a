//! A dumped collection, which can only be read from its start.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, bail, ensure};
use bsonhash::elements;

use super::oplog::Writes;
use crate::endpoint::{
    Account, Digest, DocumentSink, Entry, EntrySink, Facts, Part, Reading, Sequential, Table,
    Version,
};
use crate::model::{Code, Rules, Value, raw};

/// Visits a document, given its position.
pub type Visit<'a> = dyn FnMut(u64, &[u8]) -> Result<ControlFlow<()>> + 'a;

/// Where a collection's documents are.
pub trait Storage: Send + Sync {
    /// The version now of the files that hold them.
    fn version(&self) -> Result<Version>;

    /// The oplog's writes to them, if there are any.
    fn writes(&self) -> Option<&Writes>;

    /// Visits each document in order, with its structure checked and those writes applied.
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
        scan_entries(self, rules, sink)
    }
}

pub fn scan_entries(
    storage: &(impl Storage + ?Sized),
    rules: &Rules,
    sink: &mut EntrySink,
) -> Result<()> {
    storage.scan(&mut |position, document| {
        sink(entry(document, position, rules)?).map(ControlFlow::Continue)
    })
}

pub fn entry<'a>(document: &'a [u8], position: u64, rules: &Rules) -> Result<Entry<&'a [u8]>> {
    let (hash, expires) = (rules.hash(document)?, rules.expiry.of(document)?);
    Ok(Entry { key: raw::id(document)?, hash, locator: position, expires })
}

/// A document as a server stores it. Very old ones left `_id` wherever a client put it.
pub fn with_id_first(document: &[u8]) -> Result<Cow<'_, [u8]>> {
    // The document's length and the first field's type come before that field's name.
    if document.get(5..).is_none_or(|rest| rest.starts_with(b"_id\0")) {
        return Ok(document.into());
    }
    let mut fields: Vec<_> = elements(document)?.collect::<Result<_, _>>()?;
    if let Some(position) = fields.iter().position(|field| field.name == b"_id") {
        fields[..=position].rotate_right(1);
    }
    Ok(raw::object(fields.into_iter().map(|field| (field.name, Value::from(field)))).bytes.into())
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

impl<S: Storage> Dumped<S> {
    fn check_usable(&self) -> Result<()> {
        self.storage.writes().map_or(Ok(()), Writes::check_usable)
    }

    /// Names the documents that the oplog cannot be applied to, if there are any.
    fn unknown_keys(&self) -> Result<Option<String>> {
        let Some(writes) = self.storage.writes() else { return Ok(None) };
        // A resumed run does not scan what an earlier one finished, and only a scan finds them.
        if !writes.is_replayed() {
            self.storage.scan(&mut |_, _| Ok(ControlFlow::Continue(())))?;
        }
        writes.unknown_keys()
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
        let digest = self.storage.digest(&self.rules, read)?;
        self.check_usable().map(|()| digest)
    }

    fn entries(&self, part: &Part, sink: &mut EntrySink) -> Result<()> {
        match part {
            Part::Range(None, None) => self.storage.entries(&self.rules, sink),
            Part::Range(..) => bail!("a dump cannot be read in ranges"),
            Part::Points(points) => self.storage.entries(&self.rules, &mut |entry| {
                if entry.key.is_among(points) { sink(entry) } else { Ok(()) }
            }),
        }?;
        self.check_usable()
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

    fn knows(&self, key: Value<&[u8]>) -> bool {
        // A failure must not hide a difference.
        self.storage.writes().is_none_or(|writes| writes.knows(key).unwrap_or(true))
    }

    fn version(&self) -> Result<Version> {
        self.storage.version()
    }

    fn sequential(&self) -> Option<&dyn Sequential> {
        Some(self)
    }

    fn account(&self) -> Account {
        let problem = self.unknown_keys().unwrap_or_else(|error| Some(format!("{error:#}")));
        let remarks = Vec::from_iter(problem.map(|text| Code::NotReplayed.says(text)));
        Account { remarks, ..Account::hashed_here("it is a dump") }
    }
}

impl<S: Storage> Sequential for Dumped<S> {
    fn each_document(&self, sink: &mut DocumentSink) -> Result<()> {
        self.storage.scan(&mut |_, document| sink(raw::id(document)?, document))?;
        self.check_usable()
    }
}
