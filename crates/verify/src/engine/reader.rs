//! Reads one side of a collection by itself, with retries, the rate limit and progress.

use std::collections::BinaryHeap;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Context as _, Result, ensure};

use super::Context;
use crate::endpoint::{Digest, EntrySink, Facts, PACE, Part, Served, Table};
use crate::journal::EntrySums;
use crate::model::expiry::{Date, Timeline};
use crate::model::{Side, Value};
use crate::sort::log::Log;

pub struct Reader<'a> {
    pub context: &'a Context<'a>,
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

    /// Sums over none of its entries. With `timeline`, they have that one's intervals.
    pub fn blank_sums(&self, timeline: Option<&Timeline>) -> EntrySums {
        EntrySums::new(self.facts().keeps_order, timeline)
    }

    /// A part's entries, and `blank` with them added.
    pub fn log(
        &self,
        part: &Part,
        blank: &EntrySums,
        progress: Progress,
    ) -> Result<(Log, EntrySums)> {
        self.ask(|_| {
            let (mut log, mut sums) = (Log::new(&self.context.spool_folder), blank.clone());
            self.entries(part, progress, &mut |entry| {
                sums.add(entry);
                log.push(entry)
            })?;
            Ok((log, sums))
        })
    }

    /// `blank` with a part's entries added.
    pub fn sums(&self, part: &Part, blank: &EntrySums) -> Result<EntrySums> {
        self.ask(|_| {
            let mut sums = blank.clone();
            self.entries(part, Progress::Counted, &mut |entry| {
                sums.add(entry);
                Ok(())
            })?;
            Ok(sums)
        })
    }

    /// How many of its documents expire after a date, or never.
    pub fn count_alive_at(&self, date: Date) -> Result<u64> {
        self.ask(|_| {
            let mut alive = 0;
            self.entries(&Part::WHOLE, Progress::Uncounted, &mut |entry| {
                alive += u64::from(entry.expires.is_none_or(|expires| expires > date));
                Ok(())
            })?;
            Ok(alive)
        })
    }

    /// One attempt at streaming a part's entries.
    fn entries(&self, part: &Part, progress: Progress, sink: &mut EntrySink) -> Result<()> {
        let mut count = 0;
        self.table.entries(part, &mut |entry| {
            count += 1;
            if count % PACE == 0 {
                self.pay(PACE, progress);
                ensure!(!self.context.runtime.has_ended(), "the run has ended");
            }
            sink(entry)
        })?;
        self.pay(count % PACE, progress);
        Ok(())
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
