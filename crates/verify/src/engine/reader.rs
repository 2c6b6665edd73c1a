//! Reads one side of a collection by itself, with retries, the rate limit and progress.

use std::collections::BinaryHeap;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Context as _, Result, ensure};
use bsonhash::fnv1a_64;

use super::Context;
use crate::endpoint::{Digest, Entry, EntrySink, Facts, PACE, Part, Served, Table};
use crate::journal::Checksum;
use crate::model::expiry::{Date, Timeline};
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

    /// A part's entries in order, their number and their checksum. With `timeline`, the checksum has
    /// that one's intervals.
    pub fn sorted(
        &self,
        part: &Part,
        timeline: Option<&Timeline>,
        progress: Progress,
    ) -> Result<(Sorted, u64, Checksum)> {
        self.ask(|_| {
            let mut sorter = Sorter::default();
            let (count, checksum) =
                self.entries(part, timeline, progress, &mut |entry| sorter.push(entry))?;
            Ok((sorter.finish()?, count, checksum))
        })
    }

    /// Reads a part again, in the way that gave `first`.
    pub fn checksum_like(&self, first: &Checksum, part: &Part) -> Result<Checksum> {
        let timeline = match first {
            Checksum::Digest(_) => {
                return self.digest(part, Progress::Counted).map(Checksum::Digest);
            }
            Checksum::Entries(_) => None,
            Checksum::Timeline(timeline) => Some(timeline),
        };
        self.ask(|_| Ok(self.entries(part, timeline, Progress::Counted, &mut |_| Ok(()))?.1))
    }

    /// How many of its documents expire after a date, or never.
    pub fn count_alive_at(&self, date: Date, progress: Progress) -> Result<u64> {
        self.ask(|_| {
            let mut alive = 0;
            self.entries(&Part::WHOLE, None, progress, &mut |entry| {
                alive += u64::from(entry.expires.is_none_or(|expires| expires > date));
                Ok(())
            })?;
            Ok(alive)
        })
    }

    /// One attempt at streaming a part's entries. Returns their number and their checksum.
    fn entries(
        &self,
        part: &Part,
        timeline: Option<&Timeline>,
        progress: Progress,
        sink: &mut EntrySink,
    ) -> Result<(u64, Checksum)> {
        let (mut total, mut timeline) = (Digest::default(), timeline.map(Timeline::blank));
        // Every document that expires moves the others up by one place.
        let keeps_order = self.facts().keeps_order && timeline.is_none();
        self.table.entries(part, &mut |entry| {
            let term = term(entry, keeps_order);
            total.add(term);
            if let Some(timeline) = &mut timeline {
                timeline.add(entry.expires, term);
            }
            if total.count % PACE == 0 {
                self.pay(PACE, progress);
                ensure!(!self.context.runtime.has_ended(), "the run has ended");
            }
            sink(entry)
        })?;
        self.pay(total.count % PACE, progress);
        Ok((total.count, timeline.map_or(Checksum::Entries(total), Checksum::Timeline)))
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
