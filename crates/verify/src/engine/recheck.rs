//! Compares again the keys that the streams have named, in rounds from the head of the queue.
//!
//! One round is under way at a time, so an older reading of a key never overwrites a newer one.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;

use super::pace::Workers;
use super::scheduler::{Event, Scheduler};
use super::unit;
use crate::guard::Guard;
use crate::journal::{Id, Phase, Queued};
use crate::model::Value;
use crate::model::report::Kind;

/// The most keys in a round. One that changed many times in it is read once.
const ROUND_KEYS: u64 = 50_000;
/// Under a rate limit, a round has this many seconds' allowance.
const ROUND_SECONDS: u64 = 5;
/// The most keys in one job.
const JOB_KEYS: usize = 1000;
/// How many milliseconds a change waits while following, so that its copy can arrive and one read
/// do for both.
const SETTLING: u64 = 1000;

#[derive(Default)]
pub struct Rechecks {
    workers: Workers,
    /// When to look at the head of the queue. It is absent while the queue is known to be empty.
    look_at: Option<Duration>,
    /// The keys of the round under way, by collection.
    round: Vec<Queued>,
    /// The jobs of that round that have not started: an index in `round`, and some of its keys.
    waiting: VecDeque<(usize, Range<usize>)>,
    /// The collections that could not be read in that round.
    failed: BTreeSet<Id>,
}

/// What a job of a round found.
pub struct Rechecked {
    index: usize,
    started: Duration,
    /// The keys that were compared, and the differences among them.
    outcome: Result<(Vec<Value>, Vec<Kind>)>,
}

impl Rechecks {
    /// Call this when keys were added to the end of the queue.
    pub fn note_new_keys(&mut self) {
        self.look_at.get_or_insert_default();
    }

    /// Call this when the head of the queue may have changed, or need no longer wait.
    pub fn look_again(&mut self) {
        self.look_at = Some(Duration::ZERO);
    }

    pub fn is_idle(&self) -> bool {
        self.workers.busy == 0
    }
}

impl Scheduler<'_, '_> {
    pub(super) fn dispatch_rechecks(&mut self) -> Result<()> {
        loop {
            self.start_rechecks()?;
            if !(self.rechecks.is_idle() && self.rechecks.waiting.is_empty()) {
                return Ok(());
            }
            self.end_round()?;
            self.begin_round()?;
            if self.rechecks.round.is_empty() {
                return Ok(());
            }
        }
    }

    /// Takes the keys that are due from the head of the queue, if there are any.
    fn begin_round(&mut self) -> Result<()> {
        let now = self.now();
        if !self.rechecks.look_at.is_some_and(|time| self.is_due(time, now)) {
            return Ok(());
        }
        let settling = if self.activity.phase == Phase::Following { SETTLING } else { 0 };
        let wall_clock = self.wall_clock();
        // The wall clock can be set back, so a time in the future counts as a wait too.
        let wait = |since: u64| settling.saturating_sub(wall_clock.abs_diff(since));
        let head = self.journal.head_of_queue()?;
        self.rechecks.look_at = head.map(|since| now + Duration::from_millis(wait(since)));
        if !self.rechecks.look_at.is_some_and(|time| self.is_due(time, now)) {
            return Ok(());
        }
        let allowed =
            self.context.settings.rate_limit.map(|it| it.get().saturating_mul(ROUND_SECONDS));
        let most = allowed.unwrap_or(ROUND_KEYS).min(ROUND_KEYS) as usize;
        self.rechecks.round = self.journal.backlog(most, |since| wait(since) == 0)?;
        for (index, Queued { keys, .. }) in self.rechecks.round.iter().enumerate() {
            let starts = (0..keys.len()).step_by(JOB_KEYS);
            self.rechecks
                .waiting
                .extend(starts.map(|at| (index, at..keys.len().min(at + JOB_KEYS))));
        }
        Ok(())
    }

    fn start_rechecks(&mut self) -> Result<()> {
        while !self.rechecks.waiting.is_empty()
            && self.free_workers(|scheduler| &mut scheduler.rechecks.workers) > 0
            && let Some((index, range)) = self.rechecks.waiting.pop_front()
        {
            let queued = &self.rechecks.round[index];
            let (collection, keys) = (queued.collection, queued.keys[range].to_vec());
            let Some(pair) = self.pair(collection)? else {
                self.abandon_rechecks(index);
                continue;
            };
            let started = self.now();
            self.rechecks.workers.busy += 1;
            self.spawn(move |_| {
                let mut found = Vec::new();
                let keys = unit::recheck(&pair, keys, &mut |kind| {
                    found.push(kind);
                    Ok(())
                });
                Event::Rechecked(Rechecked {
                    index,
                    started,
                    outcome: keys.map(|keys| (keys, found)),
                })
            });
        }
        Ok(())
    }

    pub(super) fn on_rechecked(&mut self, rechecked: Rechecked) -> Result<()> {
        let Rechecked { index, started, outcome } = rechecked;
        self.rechecks.workers.release(started, self.now());
        let queued = &self.rechecks.round[index];
        match outcome {
            Ok((keys, found)) => {
                self.journal.found_by_recheck(queued, &keys, &found, self.wall_clock())
            }
            Err(error) => {
                self.set_aside(queued.collection, &error)?;
                self.abandon_rechecks(index);
                Ok(())
            }
        }
    }

    /// Leaves one collection's keys of this round in the queue.
    fn abandon_rechecks(&mut self, index: usize) {
        let rechecks = &mut self.rechecks;
        rechecks.waiting.retain(|(other, _)| *other != index);
        if Guard::KeepFailedKeys.is_on() {
            rechecks.failed.insert(rechecks.round[index].collection);
        }
    }

    /// Takes the round's keys out of the queue, now that their results are stored.
    fn end_round(&mut self) -> Result<()> {
        let Rechecks { round, failed, .. } = &mut self.rechecks;
        if !round.is_empty() {
            let done = round.drain(..).filter(|queued| !failed.contains(&queued.collection));
            self.journal.dequeue(done.flat_map(|queued| queued.rows))?;
            failed.clear();
        }
        Ok(())
    }
}
