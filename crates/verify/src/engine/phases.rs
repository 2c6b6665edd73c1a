//! The order of a run: following, if it does, and then finishing.
//!
//! A run that does not follow is a cutover from its start.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Error, Result};

use super::refresh::{Extent, Rescan};
use super::scheduler::{Scheduler, SignalChanged};
use super::streams::Clocks;
use super::{Mode, plan};
use crate::guard::Guard;
use crate::journal::{Id, Phase, Unusable};
use crate::model::report::Report;
use crate::model::{Depth, Sides};

/// How soon one refresh follows another: after a change, after a failure, and in any case, since
/// streams do not show every change to a definition.
const AFTER_A_CHANGE: Duration = Duration::from_secs(1);
const AFTER_A_FAILURE: Duration = Duration::from_secs(5);
const IN_ANY_CASE: Duration = Duration::from_secs(60);
/// With very many collections, refreshes still take no more than one part in this many of the time.
const REFRESH_SHARE: u32 = 20;
/// How long a cutover watches for writes, to tell whether they have really stopped.
const QUIET: Duration = Duration::from_secs(2);
/// How many times a run with a state tries a collection that fails, and tries to finish.
const TRIES: u32 = 3;

impl Scheduler<'_, '_> {
    pub(super) fn run(&mut self) -> Result<Report> {
        let started = self.start_streams()?;
        match self.mode {
            Mode::Once | Mode::Resumable(_) => self.finish(Some(started), Rescan::Changed),
            Mode::UntilCutover(..) => self.follow_until_cutover(),
            Mode::Trailing(max_lag, is_stopped) => self.trail(max_lag, is_stopped),
        }
    }

    fn follow_until_cutover(&mut self) -> Result<Report> {
        self.refresh(Extent::All, Rescan::Never)?;
        let mut all_at = self.now() + IN_ANY_CASE;
        loop {
            let Err(error) = self.follow(all_at);
            error.downcast::<SignalChanged>()?;
            self.say("cutover: writes are said to have stopped");
            self.work_for_cutover(true);
            match self.finish(None, Rescan::ChangedOrUncovered) {
                Err(error) if error.is::<SignalChanged>() => {
                    self.say("the cutover was called off; following again")
                }
                outcome => return outcome,
            }
            // The cutover may have interrupted a refresh, or been called off in the middle of one.
            all_at = self.now();
        }
    }

    fn work_for_cutover(&mut self, is_for_cutover: bool) {
        (self.is_for_cutover, self.pace.is_hurried) = (Some(is_for_cutover), is_for_cutover);
        self.context.keep_trying(!is_for_cutover);
    }

    /// Scans, rechecks, and refreshes what is due, until the signal interrupts it. Every collection
    /// is opened again at `all_at`, and about once a minute from then on.
    fn follow(&mut self, mut all_at: Duration) -> Result<Infallible> {
        self.work_for_cutover(false);
        self.second_readings.cancel();
        self.enter(Phase::Following)?;
        self.run_until(|scheduler| Ok(scheduler.streams.have_opened()))?;
        self.may_compare = true;
        let mut retry_at = self.now();
        loop {
            self.run_until(|scheduler| {
                let now = scheduler.now();
                let is_time_to_retry = now >= retry_at;
                if is_time_to_retry {
                    retry_at = now + AFTER_A_FAILURE;
                }
                let is_due = now >= all_at || !scheduler.catalogs.touched.is_empty();
                Ok(is_due || (is_time_to_retry && scheduler.journal.has_failures()?))
            })?;
            let started = self.now();
            let extent = if started >= all_at { Extent::All } else { Extent::Touched };
            let outcome = self.refresh(extent, Rescan::Never);
            let rest = (self.now() - started) * REFRESH_SHARE;
            let mut pause = rest.clamp(AFTER_A_CHANGE, IN_ANY_CASE);
            match outcome {
                Ok(()) if extent == Extent::All => all_at = self.now() + rest.max(IN_ANY_CASE),
                Ok(()) => {}
                Err(error) if ends_the_phase(&error) => return Err(error),
                Err(error) => {
                    self.activity.problems.insert(format!("{error:#}"));
                    (pause, all_at) = (AFTER_A_FAILURE, started);
                }
            }
            self.wait_until(self.now() + pause)?;
        }
    }

    /// Compares all that is left, on the understanding that writes have stopped, and then proves
    /// that they had. `started` has the sides' times if the run has only just read them.
    ///
    /// A run with a state goes round again if the proof shows that some of its work is out of date.
    fn finish(&mut self, mut started: Option<Clocks>, rescan: Rescan) -> Result<Report> {
        let mut tries_left = if self.mode.journal().is_some() { TRIES } else { 1 };
        loop {
            tries_left -= 1;
            self.enter(Phase::Draining)?;
            self.streams.latest.clear();
            let stopped = match started.take() {
                Some(clocks) => clocks,
                None => self.read_clocks()?.transpose()?,
            };
            let began = self.now();
            if Guard::CatchUpBeforeFinishing.is_on() {
                self.catch_up(stopped)?;
            }
            if self.mode.journal().is_some() {
                // The next refresh makes up for whatever history was lost so far.
                self.streams.gaps = Sides::default();
            }

            self.enter(Phase::Surveying)?;
            self.collections.values_mut().for_each(|known| known.is_fresh = false);
            self.refresh(Extent::All, rescan)?;
            self.context.observer.planned(self.documents_to_read()?);
            self.enter(Phase::Finishing)?;
            self.compare_all_that_is_left(rescan)?;

            self.enter(Phase::Confirming)?;
            if self.is_cutting_over() {
                self.wait_until(began + QUIET)?;
                self.empty_the_queue()?;
            }
            if let Some(proofs) = self.prove(stopped, tries_left > 0)? {
                // From here on differences are reported, so the cutover cannot be called off.
                self.is_for_cutover = None;
                return self.conclude(proofs);
            }
        }
    }

    fn documents_to_read(&self) -> Result<u64> {
        if self.context.settings.comparison.depth == Depth::Full && self.context.suspects.is_none()
        {
            return Ok(2 * self.journal.documents_to_scan()?);
        }
        let pairs = self.collections.values().filter_map(|known| known.pair.as_deref());
        Ok(pairs.map(plan::documents_to_glance_at).sum())
    }

    /// Finishes the scan and the rechecks. With a state, a collection that fails is opened again.
    fn compare_all_that_is_left(&mut self, rescan: Rescan) -> Result<()> {
        for tries_left in (0..TRIES).rev() {
            self.finish_the_scan()?;
            for collection in self.journal.collections()? {
                // Every difference that a cutover reports was seen after the writes had stopped.
                let is_stale = collection.changed || self.is_cutting_over();
                if collection.method.rechecks()
                    && (is_stale || self.expiry_has_moved(collection.id)?)
                {
                    self.journal.queue_differences(collection.id, self.wall_clock())?;
                }
            }
            self.empty_the_queue()?;
            if tries_left == 0 || self.mode.journal().is_none() || !self.journal.has_failures()? {
                break;
            }
            self.wait_until(self.now() + AFTER_A_CHANGE)?;
            match self.refresh(Extent::Touched, rescan) {
                Err(error) if ends_the_phase(&error) => return Err(error),
                // The collections stay failed, and the report says why.
                Err(_) => break,
                Ok(()) => {}
            }
        }
        Ok(())
    }

    /// Whether an earlier run judged which of a collection's documents had expired. Time has passed
    /// since then, and the TTL rules may have changed.
    fn expiry_has_moved(&self, id: Id) -> Result<bool> {
        let Some(known) = self.collections.get(&id).filter(|known| !known.is_fresh) else {
            return Ok(false);
        };
        Ok(Guard::JudgeExpiryAgain.is_on()
            && (known.can_expire() || self.journal.has_expired(id)?))
    }

    pub(super) fn finish_the_scan(&mut self) -> Result<()> {
        self.may_compare = true;
        self.run_until(|scheduler| Ok(scheduler.scan.is_finished()))
    }

    /// Waits for the rechecks of all that is queued now. Writes that have not stopped would keep
    /// the queue from ever being empty.
    pub(super) fn empty_the_queue(&mut self) -> Result<()> {
        let end = self.journal.end_of_queue()?;
        self.rechecks.look_again();
        self.run_until(|scheduler| Ok(!scheduler.journal.has_queued_up_to(end)?))
    }
}

/// Whether an error of a refresh is something other than trouble with a store.
fn ends_the_phase(error: &Error) -> bool {
    error.is::<Unusable>() || error.is::<SignalChanged>()
}
