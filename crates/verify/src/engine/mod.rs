//! The comparison, from two endpoints to a report.
//!
//! Every run goes the same way, whatever its stores and its [`Mode`]:
//!
//! 1. The sides' change streams start, if they have any (`streams`).
//! 2. The catalogs are listed, and the collections are opened and their definitions compared
//!    (`refresh`).
//! 3. Each collection is scanned in units (`scan`), which the planner cuts (`plan`). The keys that
//!    the streams name are compared again (`recheck`).
//! 4. Each side of each collection is proved to have been still (`proof`).
//! 5. The findings go to [`crate::model::verdict`] (`report`).
//!
//! `phases` has that order, and what following adds to it. One thread, the `scheduler`, makes every
//! decision and is the only one to touch the journal. Whatever can wait for a store is a job, which
//! reads, and sends back an event.
//!
//! No scan is a snapshot, and yet a clean verdict after following is sound:
//!
//! - The streams start before any scan does. A key that no stream names was the same throughout,
//!   so the scan's answer for it holds.
//! - A key that a stream names is queued in the transaction that moves the stream on, and leaves
//!   the queue only after a read of both sides that began later.
//! - Reads see all that the streams have shown, and nothing that can still be rolled back.
//! - A change that a stream cannot put as keys starts the collection's scan again.

mod acceptance;
mod batch;
mod catalog;
mod context;
mod counts;
mod differences;
mod expiry;
mod explain;
mod lag;
mod listed;
mod pace;
mod pair;
mod pass;
mod phases;
mod plan;
mod proof;
mod reader;
mod recheck;
mod refresh;
mod report;
mod scan;
mod scheduler;
mod second_reading;
mod sieve;
mod streams;
mod trailing;
mod unit;

use std::time::Duration;

use anyhow::{Result, ensure};

pub(crate) use self::context::Context;
pub(crate) use self::scheduler::Event;
use self::scheduler::Scheduler;
use crate::endpoint::Endpoint;
use crate::journal::Journal;
use crate::model::namespace::Scope;
use crate::model::report::{Difference, Report};
use crate::model::{Depth, Namespace, Settings, Side, Sides};
use crate::runtime::{Executor, Machine, Runtime};
use crate::suspects::Suspects;

/// Asks whether the user wants a run that follows to end.
pub type Signal<'a> = &'a dyn Fn() -> Result<bool>;

/// Where a run keeps its progress, when it ends, and when a difference counts.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// Compare once, with nothing writing. Each difference is reported as it is found.
    Once,
    /// Go on from where the journal's last run was, with nothing writing. The differences that
    /// remain are reported at the end.
    Resumable(&'a Journal),
    /// The same, but follow both sides' changes for as long as the signal does not say that writes
    /// have stopped. If the signal is withdrawn before the verdict, following goes on.
    UntilCutover(&'a Journal, Signal<'a>),
    /// Follow an export that trails its source, until the signal. A difference is reported once it
    /// has lasted for longer than this.
    Trailing(Duration, Signal<'a>),
}

impl<'a> Mode<'a> {
    fn journal(self) -> Option<&'a Journal> {
        match self {
            Self::Resumable(journal) | Self::UntilCutover(journal, _) => Some(journal),
            Self::Once | Self::Trailing(..) => None,
        }
    }
}

/// Hears from a run as it goes.
pub trait Observer: Sync {
    /// The run starts to read about this many documents, on both sides together.
    fn planned(&self, documents: u64);

    /// The two stores' own counts of a collection, before either is read.
    fn estimated(&self, _collection: &Namespace, _documents: Sides<u64>) {}

    /// It has read this many more documents.
    fn advanced(&self, documents: u64);

    /// Something happened that whoever watches the run should know.
    fn said(&self, _text: &str) {}

    /// It found a difference. An error ends the run without a verdict.
    fn found(&self, difference: Difference) -> Result<()>;
}

/// A comparison that is ready to be made.
pub struct Run<'a> {
    endpoints: Sides<&'a dyn Endpoint>,
    settings: &'a Settings,
    scope: Scope,
    suspects: Option<&'a Suspects>,
    mode: Mode<'a>,
}

impl<'a> Run<'a> {
    /// Fails if the endpoints cannot be used in that mode, or if its journal was made for another
    /// comparison. The journal is then left as it was.
    pub fn new(
        endpoints: Sides<&'a dyn Endpoint>,
        settings: &'a Settings,
        mode: Mode<'a>,
    ) -> Result<Self> {
        let comparison = &settings.comparison;
        let scope = Scope::new(&comparison.selection, endpoints.map(|_, it| it.database()))?;
        let followed: &[Side] = match mode {
            Mode::Once | Mode::Resumable(_) => &[],
            Mode::UntilCutover(..) => &Side::BOTH,
            Mode::Trailing(..) => &[Side::Source],
        };
        for &side in followed {
            ensure!(
                endpoints[side].feed().is_some(),
                "{side}: cannot follow {}, which has no change streams; a replica set or a sharded \
                cluster has them, and a standalone has none",
                endpoints[side].describe()
            );
        }
        if let Some(journal) = mode.journal() {
            ensure!(comparison.depth == Depth::Full, "only a full comparison can keep state");
            let description = comparison.description(&scope, endpoints.map(|_, it| it.describe()));
            journal.bind(&description, &scope)?;
        }
        Ok(Self { endpoints, settings, scope, suspects: None, mode })
    }

    /// Limits the run to the keys and properties that a diff file lists.
    pub fn limit_to(&mut self, suspects: &'a Suspects) -> Result<()> {
        let is_plain =
            matches!(self.mode, Mode::Once) && self.settings.comparison.depth == Depth::Full;
        ensure!(is_plain, "only a plain run can be limited to a diff file");
        self.scope.limit_to(suspects.collections().iter().map(|listed| &listed.names));
        self.suspects = Some(suspects);
        Ok(())
    }

    /// Compares the endpoints. Trouble with one collection goes in the report; an error means that
    /// there is no verdict at all.
    pub fn verify(&self, observer: &dyn Observer) -> Result<Report> {
        let machine = Machine::default();
        let context = self.context(observer, &machine);
        machine.with_threads(|executor| self.schedule(&context, executor))
    }

    pub(crate) fn context<'c>(
        &'c self,
        observer: &'c dyn Observer,
        runtime: &'c dyn Runtime,
    ) -> Context<'c> {
        Context::new(
            self.endpoints.map(|_, it| it as _),
            self.settings,
            &self.scope,
            self.suspects,
            observer,
            runtime,
            self.mode,
        )
    }

    pub(crate) fn schedule<'c>(
        &self,
        context: &'c Context<'c>,
        executor: &mut dyn Executor<'c, Event<'c>>,
    ) -> Result<Report> {
        let journal = match self.mode.journal() {
            Some(journal) => journal,
            None => &Journal::temporary()?,
        };
        journal.begin()?;
        Scheduler::new(context, self.mode, journal, executor).run()
    }
}
