//! A run that keeps its work in a [`State`], and can follow both sides' changes.
//!
//! Why a clean verdict is sound, although no scan is a snapshot:
//!
//! - Both sides' streams start before any scan does. A key that no stream names was the same
//!   throughout, so the scan's answer for it holds.
//! - A key that a stream names is queued in the transaction that moves the stream on, and leaves
//!   the queue only after a read of both sides that began later.
//! - Reads see all that the streams have shown, and nothing that can still be rolled back.
//! - What a stream cannot put as keys starts the collection's scan afresh.
//!
//! Threads share their work through the state: one for each stream, the scan's workers, one that
//! hands out rechecks, and the caller's, which reads the catalogs and leads the cutover.

mod bell;
mod cutover;
mod drain;
mod recheck;
mod scan;
mod survey;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use self::bell::Bell;
use self::cutover::Leader;
use self::drain::{Stream, Writes};
use self::survey::Opened;
use super::findings::Findings;
use super::{Depth, Observer, Run, Settings};
use crate::model::endpoint::Endpoint;
use crate::model::report::Report;
use crate::model::{Namespace, Side, Sides};
use crate::state::{self, Activity, Id, Phase, SideActivity, State};

const ANNOUNCE_EVERY: Duration = Duration::from_millis(500);

/// When a run that keeps state ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    /// When everything has been compared. Nothing should be writing.
    Done,
    /// When [`state::Remote::cutover`] says that writes have stopped.
    Cutover,
}

/// A comparison that a state has accepted as its own.
pub struct Lasting<'a> {
    endpoints: Sides<&'a dyn Endpoint>,
    settings: &'a Settings,
    state: &'a State,
    until: Until,
}

impl<'a> Lasting<'a> {
    /// Fails, with the state as it was, if that was made for another comparison.
    pub fn new(
        endpoints: Sides<&'a dyn Endpoint>,
        settings: &'a Settings,
        state: &'a State,
        until: Until,
    ) -> Result<Self> {
        ensure!(settings.depth == Depth::Full, "only a full comparison can keep state");
        for side in Side::BOTH {
            let endpoint = endpoints[side].describe();
            ensure!(
                until == Until::Done || endpoints[side].feed().is_some(),
                "{side}: cannot follow {endpoint}, which has no change streams; that takes a \
                replica set or a sharded cluster"
            );
            let bind = |name: &str| state.bind(&side.to_string(), name);
            bind(&endpoint).or_else(|error| match endpoints[side].alias() {
                Some(alias) if bind(&alias).is_ok() => Ok(()),
                _ => Err(error),
            })?;
        }
        state.bind("scope", &settings.describe(&settings.scope(endpoints)?))?;
        Ok(Self { endpoints, settings, state, until })
    }

    /// Like [`super::verify`], but goes on from where the state's last run was. The observer hears
    /// of differences at the end, and only of those that remain.
    pub fn verify(self, observer: &dyn Observer) -> Result<Report> {
        let follows = self.until == Until::Cutover;
        let run = Run { follows, ..Run::new(self.endpoints, self.settings, observer)? };
        self.state.begin()?;
        let report = Job::new(&run, self.state, self.until).and_then(|job| job.work());
        run.fatal.into_inner().map_or(report, Err)
    }
}

/// What every thread shares.
struct Job<'a> {
    run: &'a Run<'a>,
    state: &'a State,
    follows: bool,
    streams: Vec<Stream<'a>>,
    bell: Bell,
    /// The collections that have documents to compare. It is unset until the first survey ends.
    opened: OnceLock<Mutex<BTreeMap<Id, Arc<Opened<'a>>>>>,
    /// The units that workers are comparing.
    taken: Mutex<Vec<Id>>,
    /// Collections whose definitions must be read again, by their names on the target.
    touched: Mutex<BTreeSet<Namespace>>,
    /// What has been written since a cutover began, while one is under way.
    writes: Mutex<Option<Writes>>,
    activity: Mutex<Activity>,
}

impl<'a> Job<'a> {
    fn new(run: &'a Run<'a>, state: &'a State, until: Until) -> Result<Self> {
        let follows = until == Until::Cutover;
        let activity = Activity { pid: std::process::id(), follow: follows, ..Activity::default() };
        Ok(Self {
            run,
            state,
            follows,
            streams: drain::start(run, state)?,
            bell: Bell::default(),
            opened: OnceLock::new(),
            taken: Mutex::default(),
            touched: Mutex::default(),
            writes: Mutex::default(),
            activity: Mutex::new(activity),
        })
    }

    fn work(&self) -> Result<Report> {
        let mut leader = Leader::new(self);
        let stopped_at = self.run.paced(|| {
            thread::scope(|scope| {
                for stream in &self.streams {
                    scope.spawn(|| self.vital(|| self.drain(stream)));
                    if self.follows {
                        scope.spawn(|| self.watch_headroom(stream));
                    }
                }
                for _ in 0..self.run.settings.workers.get() {
                    scope.spawn(|| self.vital(|| self.repeat(Self::scan_a_range)));
                }
                scope.spawn(|| self.vital(|| self.repeat(Self::recheck_some)));
                scope.spawn(|| self.vital(|| self.keep_announcing()));
                self.vital(|| leader.lead())
            })
        });
        self.check()?;
        self.verdict(&leader.surveyor, stopped_at.expect("a failure is fatal"))
    }

    /// Does what the run cannot go on without. However that ends, every other thread then does.
    fn vital<T>(&self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        struct Ending<'j, 'a>(&'j Job<'a>);
        impl Drop for Ending<'_, '_> {
            fn drop(&mut self) {
                self.0.bell.stop();
                self.0.run.pace.hurry(true);
            }
        }
        let _ending = Ending(self);
        work().map_err(|error| self.run.fatal.get_or_init(|| error)).ok()
    }

    /// Does one piece of work after another, and waits when there is none.
    fn repeat(&self, piece: fn(&Self) -> Result<bool>) -> Result<()> {
        while let Some(heard) = self.bell.listen() {
            if self.opened.get().is_some() && piece(self)? {
                self.bell.ring();
            } else {
                self.bell.wait(heard);
            }
        }
        Ok(())
    }

    /// After a fatal error comparisons end early and look clean, so none may be stored.
    fn check(&self) -> Result<()> {
        ensure!(self.run.fatal.get().is_none(), "the run has failed");
        Ok(())
    }

    /// Whether some work on a collection was all done. If not, the collection is put aside.
    fn succeeded(&self, collection: Id, findings: &Findings) -> Result<bool> {
        self.check()?;
        let report = findings.report();
        let Some(why) = report.remarks.problems.first() else { return Ok(true) };
        self.run.observer.said(&format!("{}: {why}", report.namespace));
        self.state.failed(collection, why)?;
        Ok(false)
    }

    /// A collection's tables. Without them it is put aside.
    fn opened(&self, collection: Id) -> Result<Option<Arc<Opened<'a>>>> {
        let opened = self.opened.get().and_then(|it| it.lock().get(&collection).cloned());
        if opened.is_none() {
            self.state.failed(collection, "it could not be opened")?;
        }
        Ok(opened)
    }

    fn enter(&self, phase: Phase) -> Result<()> {
        self.activity.lock().phase = phase;
        self.announce()
    }

    fn keep_announcing(&self) -> Result<()> {
        self.announce()?;
        while self.bell.sleep(ANNOUNCE_EVERY) {
            self.announce()?;
        }
        Ok(())
    }

    fn announce(&self) -> Result<()> {
        let mut activity = self.activity.lock();
        activity.updated_at = state::now();
        activity.sides = Sides::new(|side| SideActivity {
            endpoint: self.run.endpoints[side].describe(),
            strain: self.run.pace.strain(side),
            ..self.describe_streams(side)
        });
        self.state.announce(&activity)
    }
}
