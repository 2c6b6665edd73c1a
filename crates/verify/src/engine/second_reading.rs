//! Reads sides of collections a second time, unit by unit, and holds them against the checksums
//! that the scan stored. Each side is read by itself, with the scan's pacing.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::Context;
use super::batch::{self, Load};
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
    /// Whether it is a whole collection's digest that no batch has tried yet.
    may_join_batch: bool,
}

/// What reading some pieces again gave.
pub struct Reread<'a> {
    side: Side,
    started: Duration,
    /// For each piece's collection, how long from now the piece differs from the first reading only
    /// in expired documents, if it ever does.
    agrees_after: Vec<(Id, Result<Option<Duration>>)>,
    /// The pieces that a batch gave no digest for.
    unread: Vec<Piece<'a>>,
}

impl<'a> Reread<'a> {
    /// Reads one piece by itself, or several as a batch.
    fn of(context: &Context, side: Side, started: Duration, pieces: Vec<Piece<'a>>) -> Self {
        let mut reread = Self { side, started, agrees_after: Vec::new(), unread: Vec::new() };
        if let [piece] = &pieces[..] {
            reread.agrees_after.push((piece.collection, piece.read_again(side)));
            return reread;
        }
        let pairs = Vec::from_iter(pieces.iter().map(|piece| &*piece.pair));
        for (digest, piece) in context.digest_batch(side, &pairs).into_iter().zip(pieces) {
            let Some(digest) = digest else {
                reread.unread.push(Piece { may_join_batch: false, ..piece });
                continue;
            };
            context.observer.advanced(digest.count);
            let agrees = Checksum::Digest(digest) == piece.first;
            reread.agrees_after.push((piece.collection, Ok(agrees.then_some(Duration::ZERO))));
        }
        reread
    }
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

impl<'a> SecondReadings<'a> {
    /// Takes a side's next piece out of the queue, with those near it that can share its request.
    fn take_pieces(&mut self, side: Side) -> Vec<Piece<'a>> {
        let waiting = &mut self.waiting[side];
        let mut load = Load::new(std::slice::from_ref(&side));
        let mut admit = |piece: &Piece| piece.may_join_batch && load.admit(&piece.pair);
        let mut pieces = Vec::from_iter(waiting.pop_front());
        if pieces.first().is_some_and(&mut admit) {
            let near = waiting.drain(..waiting.len().min(batch::MOST_COLLECTIONS - 1));
            let (admitted, others): (Vec<_>, Vec<_>) = near.partition(admit);
            pieces.extend(admitted);
            others.into_iter().rev().for_each(|piece| waiting.push_front(piece));
        }
        // A collection that has already differed or failed needs no more reading.
        pieces.retain(|it| matches!(self.answers.get(&(it.collection, side)), Some(Ok(true))));
        pieces
    }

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

impl<'a> Scheduler<'_, 'a> {
    pub(super) fn read_a_second_time(&mut self, sides: &[(Id, Side)]) -> Result<Answers> {
        // A cutover that was called off can have left jobs, whose answers are for an earlier moment.
        self.run_until(|scheduler| Ok(scheduler.second_readings.is_finished()))?;
        self.second_readings.answers.clear();
        let mut documents = 0;
        for &(collection, side) in sides {
            let Some(pair) = self.collections[&collection].pair.clone() else { continue };
            let piece = |(part, checksums): (Part, Option<Sides<Checksum>>)| {
                let first = checksums?[side].clone();
                let may_join_batch = part == Part::WHOLE && matches!(first, Checksum::Digest(_));
                Some(Piece { collection, pair: pair.clone(), part, first, may_join_batch })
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
            {
                let pieces = self.second_readings.take_pieces(side);
                if pieces.is_empty() {
                    continue;
                }
                let (context, started) = (self.context, self.now());
                self.second_readings.workers[side].busy += 1;
                self.spawn(move |_| Event::Reread(Reread::of(context, side, started, pieces)));
            }
        }
    }

    pub(super) fn on_reread(&mut self, reread: Reread<'a>) {
        let (Reread { side, started, agrees_after, unread }, now) = (reread, self.now());
        let readings = &mut self.second_readings;
        readings.workers[side].release(started, now);
        unread.into_iter().rev().for_each(|piece| readings.waiting[side].push_front(piece));
        for (collection, agrees_after) in agrees_after {
            if let Ok(Some(wait)) = agrees_after {
                readings.settled_at = readings.settled_at.max(now + wait);
            }
            if let Some(answer @ Ok(true)) = readings.answers.get_mut(&(collection, side)) {
                *answer = agrees_after.map(|wait| wait.is_some());
            }
        }
    }
}
