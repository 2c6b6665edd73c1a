//! Reads sides of collections a second time, unit by unit, and holds them against the checksums
//! that the scan stored. Each side is read by itself, with the scan's pacing.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::expiry::ServerClocks;
use super::pace::Workers;
use super::pair::Pair;
use super::pass::{Checkpoint, Pass};
use super::plan;
use super::reader::Progress;
use super::scheduler::{Event, Scheduler};
use crate::endpoint::Part;
use crate::guard::Guard;
use crate::journal::{Checksum, Id};
use crate::model::{Side, Sides};

/// A second reading of fewer documents than this is over before anyone could wonder about it.
const WORTH_TELLING: u64 = 1_000_000;

/// Whether each side of a collection gave the same checksums again.
type Answers = BTreeMap<(Id, Side), Result<bool>>;

#[derive(Default)]
pub struct SecondReadings<'a> {
    workers: Sides<Workers>,
    waiting: Sides<VecDeque<Piece<'a>>>,
    answers: Answers,
    /// When every document in which a second reading differed from the first will have expired.
    settled_at: Duration,
}

/// One side of a unit.
struct Piece<'a> {
    collection: Id,
    pair: Arc<Pair<'a>>,
    part: Part,
    first: Checksum,
}

/// What reading a piece again gave.
pub struct Reread {
    collection: Id,
    side: Side,
    started: Duration,
    /// How long from now it differs from the first only in expired documents, if it ever does.
    agrees_after: Result<Option<Duration>>,
}

impl Piece<'_> {
    /// Reads it in the way that gave its first checksum.
    fn checksum(&self, side: Side) -> Result<Checksum> {
        let (pair, reader) = (&*self.pair, &self.pair.readers[side]);
        let blank = reader.blank_sums(match &self.first {
            Checksum::Digest(_) => {
                return reader.digest(&self.part, Progress::Counted).map(Checksum::Digest);
            }
            Checksum::Entries(_) => None,
            Checksum::Timeline(timeline) => Some(timeline),
        });
        let sums = if self.part == Part::WHOLE && plan::is_worth_passes(pair) {
            let (checkpoint, batch_size) = (&Checkpoint::default(), plan::batch_size(pair));
            Pass { reader, checkpoint, blank, batch_size, most_restarts: None }.run(None)?
        } else {
            reader.sums(&self.part, &blank)?
        };
        Ok(sums.into_checksum())
    }

    fn read_again(&self, side: Side) -> Result<Option<Duration>> {
        let second = self.checksum(side)?;
        let wait = match (&self.first, &second) {
            _ if second == self.first => Some(Duration::ZERO),
            (Checksum::Timeline(first), Checksum::Timeline(second)) => {
                first.agrees_after(second, ServerClocks::read(&self.pair)?.now())
            }
            _ => None,
        };
        // A timeline from an earlier run can be so coarse that a new scan is quicker than waiting.
        let longest = Duration::from_secs(1) + self.pair.context.runtime.now() / 8;
        Ok(wait.filter(|wait| *wait <= longest))
    }
}

impl SecondReadings<'_> {
    /// Drops the pieces that have not started.
    pub fn cancel(&mut self) {
        self.waiting = Sides::default();
    }

    fn is_finished(&self) -> bool {
        Side::BOTH
            .into_iter()
            .all(|side| self.waiting[side].is_empty() && self.workers[side].busy == 0)
    }
}

impl Scheduler<'_, '_> {
    pub(super) fn read_a_second_time(&mut self, sides: &[(Id, Side)]) -> Result<Answers> {
        // A cutover that was called off can have left jobs, whose answers are for an earlier moment.
        self.run_until(|scheduler| Ok(scheduler.second_readings.is_finished()))?;
        self.second_readings.answers.clear();
        let mut documents = 0;
        for &(collection, side) in sides {
            let Some(pair) = self.collections[&collection].pair.clone() else { continue };
            let piece = |(part, checksums): (Part, Option<Sides<Checksum>>)| {
                Some(Piece {
                    collection,
                    pair: pair.clone(),
                    part,
                    first: checksums?[side].clone(),
                })
            };
            // A unit without checksums is unfinished.
            let pieces: Option<Vec<_>> =
                self.journal.checksums(collection)?.into_iter().map(piece).collect();
            self.second_readings.answers.insert((collection, side), Ok(pieces.is_some()));
            self.second_readings.waiting[side].extend(pieces.into_iter().flatten());
            documents += pair.facts()[side].documents;
        }
        if documents > 0 {
            self.context.observer.planned(documents);
        }
        if documents >= WORTH_TELLING {
            self.say(
                "reading again, to prove that nothing was written; --assume-no-writes skips this",
            );
        }
        self.run_until(|scheduler| Ok(scheduler.second_readings.is_finished()))?;
        if Guard::AwaitExpiry.is_on() {
            self.wait_until(self.second_readings.settled_at)?;
        }
        Ok(mem::take(&mut self.second_readings.answers))
    }

    pub(super) fn dispatch_second_readings(&mut self) {
        for side in Side::BOTH {
            while !self.second_readings.waiting[side].is_empty()
                && self.free_workers(|scheduler| &mut scheduler.second_readings.workers[side]) > 0
                && let Some(piece) = self.second_readings.waiting[side].pop_front()
            {
                let collection = piece.collection;
                if !matches!(self.second_readings.answers.get(&(collection, side)), Some(Ok(true)))
                {
                    continue;
                }
                let started = self.now();
                self.second_readings.workers[side].busy += 1;
                self.spawn(move |_| {
                    let agrees_after = piece.read_again(side);
                    Event::Reread(Reread { collection, side, started, agrees_after })
                });
            }
        }
    }

    pub(super) fn on_reread(&mut self, reread: Reread) {
        let (Reread { collection, side, started, agrees_after }, now) = (reread, self.now());
        if let Ok(Some(wait)) = agrees_after {
            self.second_readings.settled_at = self.second_readings.settled_at.max(now + wait);
        }
        self.second_readings.workers[side].release(started, now);
        if let Some(answer @ Ok(true)) = self.second_readings.answers.get_mut(&(collection, side)) {
            *answer = agrees_after.map(|wait| wait.is_some());
        }
    }
}
