//! Reads one side of a collection by itself, with retries, the rate limit and progress.

use std::collections::BinaryHeap;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Context as _, Result, ensure};
use bsonhash::fnv1a_64;

use super::Context;
use crate::endpoint::{Digest, Entry, EntrySink, Facts, PACE, Part, Served, Table};
use crate::journal::Checksum;
use crate::model::{Side, Value};
use crate::sort::{Sorted, Sorter};

pub struct Reader<'a> {
    context: &'a Context<'a>,
    pub side: Side,
    pub table: Box<dyn Table + 'a>,
}

/// Whether the documents of a read are among those that the observer was told to expect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Counted,
    Uncounted,
}

impl<'a> Reader<'a> {
    pub fn new(context: &'a Context<'a>, side: Side, table: Box<dyn Table + 'a>) -> Self {
        Self { context, side, table }
    }

    pub fn facts(&self) -> &Facts {
        self.table.facts()
    }

    /// Makes a request to the table until it is answered.
    pub fn ask<T>(&self, mut request: impl FnMut(&dyn Table) -> Result<T>) -> Result<T> {
        self.context.request(self.side, || request(&*self.table))
    }

    /// The same as [`Self::ask`], for what only a collection on a server can do.
    pub fn ask_server<T>(&self, mut request: impl FnMut(&dyn Served) -> Result<T>) -> Result<T> {
        self.ask(|table| request(table.served().context("it is not on a server")?))
    }

    /// Accounts for documents that were read.
    pub fn pay(&self, documents: u64, progress: Progress) {
        self.context.pay(self.side, documents);
        if progress == Progress::Counted {
            self.context.observer.advanced(documents);
        }
    }

    pub fn count(&self) -> Result<u64> {
        self.ask(|table| table.count())
    }

    pub fn digest(&self, part: &Part, progress: Progress) -> Result<Digest> {
        self.ask(|table| table.digest(part, &|documents| self.pay(documents, progress)))
    }

    /// A part's entries in order, and their checksum.
    pub fn sorted(&self, part: &Part, progress: Progress) -> Result<(Sorted, Digest)> {
        self.ask(|_| {
            let mut sorter = Sorter::default();
            let checksum = self.entries(part, progress, &mut |entry| sorter.push(entry))?;
            Ok((sorter.finish()?, checksum))
        })
    }

    /// Reads a part again, in the way that gave `first`.
    pub fn checksum_like(&self, first: Checksum, part: &Part) -> Result<Checksum> {
        match first {
            Checksum::Digest(_) => self.digest(part, Progress::Counted).map(Checksum::Digest),
            Checksum::Entries(_) => {
                let read = self.ask(|_| self.entries(part, Progress::Counted, &mut |_| Ok(())));
                read.map(Checksum::Entries)
            }
        }
    }

    /// One attempt at streaming a part's entries. Returns their checksum.
    fn entries(&self, part: &Part, progress: Progress, sink: &mut EntrySink) -> Result<Digest> {
        let (mut checksum, keeps_order) = (Digest::default(), self.facts().keeps_order);
        self.table.entries(part, &mut |entry| {
            checksum.add(term(entry, keeps_order));
            if checksum.count % PACE == 0 {
                self.pay(PACE, progress);
                ensure!(!self.context.runtime.has_ended(), "the run has ended");
            }
            sink(entry)
        })?;
        self.pay(checksum.count % PACE, progress);
        Ok(checksum)
    }

    /// That many keys at random.
    pub fn sample(&self, size: u64) -> Result<Vec<Value>> {
        self.ask(|table| {
            let picked = match (table.served(), table.converted()) {
                (Some(served), _) => Some(served.sample(size)?),
                (_, Some(converted)) => converted.sample(size)?,
                (None, None) => None,
            };
            picked.map_or_else(|| sample_by_reading_all(table, size), Ok)
        })
    }
}

/// An entry's share in [`Checksum::Entries`]. State folders hold such sums, so this cannot change.
fn term(entry: Entry<&[u8]>, keeps_order: bool) -> u64 {
    let mix = |bits: u64| bsonhash::Digest::Short(bits.to_le_bytes()).term();
    let position = if keeps_order { entry.locator } else { 0 };
    mix(entry.hash ^ mix(fnv1a_64(entry.key.bytes).wrapping_add(mix(position))))
}

/// Reads every key, and keeps those that a randomly seeded hash puts first.
fn sample_by_reading_all(table: &dyn Table, size: u64) -> Result<Vec<Value>> {
    let (random, mut kept) = (RandomState::new(), BinaryHeap::<(u64, Value)>::new());
    table.entries(&Part::WHOLE, &mut |entry| {
        let rank = random.hash_one(entry.key);
        if (kept.len() as u64) < size {
            kept.push((rank, entry.key.owned()));
        } else if let Some(mut last) = kept.peek_mut().filter(|last| rank < last.0) {
            *last = (rank, entry.key.owned());
        }
        Ok(())
    })?;
    Ok(kept.into_iter().map(|(_, key)| key).collect())
}
