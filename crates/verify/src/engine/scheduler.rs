//! The scheduler: starts the jobs that are due, waits for an event, and records it.
//!
//! The phases of a run are written as straight code that waits in [`Scheduler::run_until`]. While
//! it waits, the streams, the scan, the rechecks and the health probes all go on.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::acceptance::Acceptances;
use super::differences::Tallies;
use super::lag::LagTracker;
use super::pace::Pace;
use super::recheck::{Rechecked, Rechecks};
use super::refresh::{Catalogs, Known};
use super::scan::Scan;
use super::second_reading::{Reread, SecondReadings};
use super::streams::{Polled, Streams};
use super::unit::Outcome;
use super::{Context, Mode};
use crate::endpoint::{Digest, Health};
use crate::journal::{Activity, Id, Journal, Phase, SideActivity};
use crate::model::report::Kind;
use crate::model::{Side, Sides};
use crate::runtime::{Emit, Executor};

const ANNOUNCE_EVERY: Duration = Duration::from_millis(500);
/// The scheduler looks around this often even if nothing is due, since signals come from outside.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

/// What a job tells the scheduler.
pub enum Event<'a> {
    /// The job of a [`Scheduler::call`] has ended.
    Returned,
    Probed(Side, Result<Health>),
    /// The stream with this index was read.
    Polled(usize, Result<Polled<'a>>),
    /// The stream with this index has this many seconds of history behind it.
    Headroom(usize, Option<u64>),
    /// The unit with this number has found more differences.
    Found(Id, Vec<Kind>),
    /// The unit with this number has ended.
    Scanned(Id, Result<Outcome>),
    /// A batch of units has ended. Each has its digest if both sides gave that same one.
    Digested(Vec<(Id, Option<Digest>)>),
    Rechecked(Rechecked),
    Reread(Reread<'a>),
}

/// A cutover was asked for while the run followed, or called off while it was under way. This
/// interrupts whatever the run is waiting for.
#[derive(Debug, thiserror::Error)]
#[error("the request for a cutover has changed")]
pub struct SignalChanged;

pub struct Scheduler<'s, 'a> {
    pub(super) context: &'a Context<'a>,
    pub(super) mode: Mode<'s>,
    pub(super) journal: &'s Journal,
    executor: &'s mut dyn Executor<'a, Event<'a>>,
    /// When the scheduler must look again, even without an event.
    wake_at: Duration,

    pub(super) catalogs: Catalogs,
    /// The journal's collections, as they were last opened.
    pub(super) collections: BTreeMap<Id, Known<'a>>,
    pub(super) streams: Streams<'a>,
    pub(super) scan: Scan,
    pub(super) rechecks: Rechecks,
    pub(super) second_readings: SecondReadings<'a>,
    pub(super) pace: Pace,
    pub(super) tallies: Tallies,
    pub(super) acceptances: Acceptances,
    pub(super) lag: LagTracker,

    /// Whether units and rechecks may start.
    pub(super) may_compare: bool,
    /// Whether the work under way is for a cutover, if a change of the signal should interrupt it.
    pub(super) is_for_cutover: Option<bool>,
    pub(super) activity: Activity,
    announce_at: Duration,
}

impl<'s, 'a> Scheduler<'s, 'a> {
    pub(super) fn new(
        context: &'a Context<'a>,
        mode: Mode<'s>,
        journal: &'s Journal,
        executor: &'s mut dyn Executor<'a, Event<'a>>,
    ) -> Self {
        let follow = matches!(mode, Mode::UntilCutover(..));
        Self {
            context,
            mode,
            journal,
            executor,
            wake_at: Duration::ZERO,
            catalogs: Catalogs::default(),
            collections: BTreeMap::new(),
            streams: Streams::default(),
            scan: Scan::default(),
            rechecks: Rechecks::default(),
            second_readings: SecondReadings::default(),
            pace: Pace::default(),
            tallies: Tallies::default(),
            acceptances: Acceptances::default(),
            lag: LagTracker::default(),
            may_compare: false,
            is_for_cutover: None,
            activity: Activity { pid: std::process::id(), follow, ..Activity::default() },
            announce_at: Duration::ZERO,
        }
    }

    /// Keeps all work going until `is_done` returns true. It is asked after every event.
    pub(super) fn run_until(
        &mut self,
        mut is_done: impl FnMut(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        loop {
            self.wake_at = self.now() + LONGEST_WAIT;
            if let (Some(expected), Mode::UntilCutover(_, is_wanted)) =
                (self.is_for_cutover, self.mode)
            {
                ensure!(is_wanted()? == expected, SignalChanged);
            }
            self.dispatch()?;
            if is_done(self)? {
                return Ok(());
            }
            if let Some(event) = self.executor.next_event(self.wake_at)? {
                self.handle(event)?;
            }
        }
    }

    /// Keeps all work going until a time.
    pub(super) fn wait_until(&mut self, time: Duration) -> Result<()> {
        self.run_until(|scheduler| Ok(scheduler.is_due(time, scheduler.now())))
    }

    /// Does `work` as a job, and keeps all other work going until it returns.
    pub(super) fn call<T: Send + 'a>(&mut self, work: impl FnOnce() -> T + Send + 'a) -> Result<T> {
        let result = Arc::new(Mutex::new(None));
        let slot = result.clone();
        self.spawn(move |_| {
            let value = work();
            *slot.lock() = Some(value);
            Event::Returned
        });
        self.run_until(|_| Ok(result.lock().is_some()))?;
        Ok(result.lock().take().expect("the job has returned"))
    }

    pub(super) fn spawn(&mut self, job: impl FnOnce(&Emit<Event<'a>>) -> Event<'a> + Send + 'a) {
        self.executor.spawn(Box::new(job));
    }

    fn dispatch(&mut self) -> Result<()> {
        self.dispatch_probes();
        self.dispatch_streams();
        self.store_checkpoints()?;
        if self.may_compare {
            self.dispatch_units()?;
            self.dispatch_rechecks()?;
        }
        self.dispatch_second_readings();
        if self.journal.is_watched() && self.is_due(self.announce_at, self.now()) {
            self.announce()?;
        }
        Ok(())
    }

    fn handle(&mut self, event: Event<'a>) -> Result<()> {
        match event {
            Event::Returned => {}
            Event::Probed(side, health) => self.on_probe(side, health),
            Event::Polled(stream, polled) => self.on_poll(stream, polled)?,
            Event::Headroom(stream, seconds) => self.on_headroom(stream, seconds),
            Event::Found(unit, differences) => self.on_found(unit, differences)?,
            Event::Scanned(unit, outcome) => self.on_scanned(unit, outcome)?,
            Event::Digested(units) => self.on_digested(units)?,
            Event::Rechecked(rechecked) => self.on_rechecked(rechecked)?,
            Event::Reread(reread) => self.on_reread(reread),
        }
        Ok(())
    }

    pub(super) fn is_cutting_over(&self) -> bool {
        self.is_for_cutover == Some(true)
    }

    pub(super) fn now(&self) -> Duration {
        self.context.runtime.now()
    }

    pub(super) fn wall_clock(&self) -> u64 {
        self.context.runtime.wall_clock()
    }

    /// Whether a time has come. If not, the scheduler will wake for it.
    pub(super) fn is_due(&mut self, time: Duration, now: Duration) -> bool {
        if time > now {
            self.wake_at = self.wake_at.min(time);
        }
        time <= now
    }

    pub(super) fn say(&self, text: &str) {
        self.context.observer.said(text);
    }

    pub(super) fn enter(&mut self, phase: Phase) -> Result<()> {
        self.activity.phase = phase;
        if self.journal.is_watched() { self.announce() } else { Ok(()) }
    }

    /// Tells `bsonhash status` what the run is doing.
    fn announce(&mut self) -> Result<()> {
        let now = self.now();
        self.announce_at = now + ANNOUNCE_EVERY;
        self.wake_at = self.wake_at.min(self.announce_at);
        self.activity.updated_at = self.wall_clock();
        self.activity.sides = Sides::new(|side| SideActivity {
            endpoint: self.context.endpoints[side].describe(),
            stall: self.context.stall(side),
            strain: self.pace.strain(side),
            ..self.streams.describe(side, now)
        });
        self.journal.announce(&self.activity)
    }
}
