//! Hands the journal's units to workers, and records what became of them.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::batch::{self, Load};
use super::pace::Workers;
use super::pair::Pair;
use super::pass::{Cancelled, Checkpoint};
use super::plan;
use super::reader::Progress;
use super::scheduler::{Event, Scheduler};
use super::unit::{self, Outcome, Passes};
use crate::endpoint::{Digest, Part};
use crate::guard::Guard;
use crate::journal::{Checksum, Id, Unit, UnitResult};
use crate::model::report::Kind;
use crate::model::{Side, Sides};

/// A job sends its differences when it has this many, or their keys take this many bytes.
const HELD_DIFFERENCES: usize = 1000;
const HELD_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Scan {
    workers: Workers,
    running: BTreeMap<Id, Running>,
    supply: Supply,
    /// The units that a batch did not settle, and that wait to be compared by themselves.
    unsettled: BTreeSet<Id>,
}

/// A unit under way.
struct Running {
    unit: Unit,
    started: Duration,
    checkpoint: Arc<Checkpoint>,
    /// Whether it has turned out to be read in passes.
    has_passes: bool,
}

/// Whether the journal has units to do, beyond those under way.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Supply {
    #[default]
    Unknown,
    Some,
    None,
}

impl Scan {
    /// Call this when the journal may have gained or lost units.
    pub fn look_again(&mut self) {
        self.supply = Supply::Unknown;
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        self.is_idle() && self.supply == Supply::None
    }
}

impl<'a> Scheduler<'_, 'a> {
    pub(super) fn dispatch_units(&mut self) -> Result<()> {
        while self.scan.supply != Supply::None {
            let free = self.free_workers(|scheduler| &mut scheduler.scan.workers);
            if free == 0 && self.scan.supply == Supply::Some {
                break;
            }
            let units = self.waiting_units(free + 1)?;
            self.scan.supply = if units.len() > free { Supply::Some } else { Supply::None };
            for unit in units.into_iter().take(free) {
                if self.start_batch(&unit)? {
                    // The batch may have taken some of the other units.
                    self.scan.look_again();
                    break;
                }
                self.start_unit(unit)?;
            }
        }
        Ok(())
    }

    /// The first units that are not under way: at least that many, if there are.
    fn waiting_units(&self, count: usize) -> Result<Vec<Unit>> {
        let mut units = self.journal.next_units(self.scan.running.len() + count)?;
        units.retain(|unit| !self.scan.running.contains_key(&unit.id));
        Ok(units)
    }

    /// Records that a unit is under way.
    fn begin(&mut self, unit: &Unit) -> Result<Arc<Checkpoint>> {
        if self.mode.journal().is_some() && Guard::VoidOldAttempts.is_on() {
            self.journal.forget_attempt(unit.id)?;
        }
        let checkpoint =
            Arc::new(Checkpoint::new(unit.passes.as_deref().cloned().unwrap_or_default()));
        let (started, has_passes) = (self.now(), unit.passes.is_some());
        let running =
            Running { unit: unit.clone(), started, checkpoint: checkpoint.clone(), has_passes };
        self.scan.running.insert(unit.id, running);
        self.scan.unsettled.remove(&unit.id);
        Ok(checkpoint)
    }

    /// A unit's tables, if it is a whole collection that is compared by its digests first.
    fn to_digest_whole(&self, unit: &Unit) -> Option<Arc<Pair<'a>>> {
        let known = self.collections.get(&unit.collection)?;
        let is_untried = unit.passes.is_none() && !self.scan.unsettled.contains(&unit.id);
        let suits = |pair: &Arc<Pair>| plan::is_digested_if_small(pair, known.hints);
        known.pair.clone().filter(|pair| unit.part == Part::WHOLE && is_untried && suits(pair))
    }

    /// Has one worker digest a unit together with some that follow it. Returns false if the unit
    /// does not suit a batch, or no other does.
    fn start_batch(&mut self, first: &Unit) -> Result<bool> {
        let mut load = Load::new(&Side::BOTH);
        let mut admit = |unit: &Unit| {
            let pair = self.to_digest_whole(unit).filter(|pair| load.admit(pair))?;
            Some((unit.clone(), pair))
        };
        let mut batch = Vec::from_iter(admit(first));
        if !batch.is_empty() {
            let others = self.waiting_units(batch::MOST_COLLECTIONS)?;
            batch.extend(others.iter().filter(|unit| unit.id != first.id).filter_map(admit));
        }
        if batch.len() < 2 {
            return Ok(false);
        }
        batch.iter().try_for_each(|(unit, _)| self.begin(unit).map(drop))?;
        self.scan.workers.busy += 1;
        let context = self.context;
        self.spawn(move |_| {
            let pairs = Vec::from_iter(batch.iter().map(|(_, pair)| &**pair));
            let Sides { source, target } =
                context.runtime.both(|side| context.digest_batch(side, &pairs));
            let agreed = source.into_iter().zip(target).map(|(source, target)| {
                source.filter(|_| source == target || !Guard::BatchDigestsAgree.is_on())
            });
            Event::Digested(batch.iter().map(|(unit, _)| unit.id).zip(agreed).collect())
        });
        Ok(true)
    }

    /// Finishes the units of a batch whose digests are equal. The others wait for a worker again.
    pub(super) fn on_digested(&mut self, units: Vec<(Id, Option<Digest>)>) -> Result<()> {
        let now = self.now();
        let mut started = now;
        for (id, digest) in units {
            started = self.scan.running.remove(&id).expect("the unit was under way").started;
            let Some(digest) = digest else {
                self.scan.unsettled.insert(id);
                continue;
            };
            self.context.observer.advanced(2 * digest.count);
            let documents = Sides::new(|_| digest.count);
            let checksums = Some(Sides::new(|_| Checksum::Digest(digest)));
            self.journal
                .finish_unit(id, &UnitResult { documents, checksums, is_unsteady: false })?;
        }
        self.scan.workers.release(started, now);
        self.scan.look_again();
        Ok(())
    }

    fn start_unit(&mut self, unit: Unit) -> Result<()> {
        let Some(pair) = self.pair(unit.collection)? else { return Ok(()) };
        let known = &self.collections[&unit.collection];
        let hints = known.hints;
        let progress = if known.is_narrowed { Progress::Uncounted } else { Progress::Counted };
        let passes = Passes { checkpoint: self.begin(&unit)?, logs: self.journal.key_logs.clone() };
        self.scan.workers.busy += 1;
        self.spawn(move |emit| {
            let (mut held, mut held_bytes) = (Vec::new(), 0);
            let outcome =
                unit::compare(&pair, &unit, hints, progress, &passes, &mut |kind: Kind| {
                    held_bytes += kind.key().map_or(0, |key| key.bytes.len());
                    held.push(kind);
                    if held.len() < HELD_DIFFERENCES && held_bytes < HELD_BYTES {
                        return Ok(());
                    }
                    held_bytes = 0;
                    emit(Event::Found(unit.id, mem::take(&mut held)))
                });
            let sent = if held.is_empty() { Ok(()) } else { emit(Event::Found(unit.id, held)) };
            Event::Scanned(unit.id, sent.and(outcome))
        });
        Ok(())
    }

    pub(super) fn on_found(&mut self, unit: Id, differences: Vec<Kind>) -> Result<()> {
        let unit = self.scan.running[&unit].unit.clone();
        self.found_by_scan(&unit, differences)
    }

    /// Stores how far the passes under way have come, and calls off those of scans that have started
    /// again.
    pub(super) fn store_checkpoints(&mut self) -> Result<()> {
        for (id, running) in &mut self.scan.running {
            if let Some(passes) = running.checkpoint.take_news() {
                running.has_passes = true;
                if !self.journal.checkpoint_unit(*id, &passes)? {
                    running.checkpoint.cancel();
                }
            }
        }
        Ok(())
    }

    pub(super) fn delete_old_logs(&self) -> Result<()> {
        self.journal.delete_old_logs(self.scan.running.keys().copied())
    }

    pub(super) fn on_scanned(&mut self, unit: Id, outcome: Result<Outcome>) -> Result<()> {
        self.store_checkpoints()?;
        let Running { unit, started, has_passes, .. } =
            self.scan.running.remove(&unit).expect("the unit was under way");
        let now = self.now();
        // A pass has had its rests as it went.
        self.scan.workers.release(if has_passes { now } else { started }, now);
        self.scan.look_again();
        self.record_outcome(&unit, outcome, now - started)?;
        if has_passes { self.delete_old_logs() } else { Ok(()) }
    }

    fn record_outcome(
        &mut self,
        unit: &Unit,
        outcome: Result<Outcome>,
        took: Duration,
    ) -> Result<()> {
        // The collection is forgotten if it was dropped meanwhile.
        let Some(known) = self.collections.get_mut(&unit.collection) else { return Ok(()) };
        match outcome {
            Err(error) if error.is::<Cancelled>() => Ok(()),
            Err(error) => self.set_aside(unit.collection, &error),
            Ok(Outcome::Divided(ranges)) => self.journal.divide_unit(unit, &ranges),
            Ok(Outcome::Narrowed(ranges)) => {
                known.is_narrowed = true;
                self.journal.divide_unit(unit, &ranges)
            }
            Ok(Outcome::Compared(result)) => {
                if unit.part != Part::WHOLE {
                    let documents = Side::BOTH.map(|side| result.documents[side]);
                    known.hints.speed.learn(documents[0].max(documents[1]), took);
                }
                self.journal.finish_unit(unit.id, &result)
            }
        }
    }
}
