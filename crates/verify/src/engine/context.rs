//! What the scheduler shares with its jobs, and how a request to a store is retried.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use parking_lot::Mutex;

use super::{Mode, Observer};
use crate::endpoint::{Endpoint, Stalled, Transient};
use crate::guard::Guard;
use crate::model::namespace::Scope;
use crate::model::{Settings, Side, Sides};
use crate::runtime::{Runtime, Throttle};
use crate::sort::spool::SpoolFolder;
use crate::suspects::Suspects;

/// The observer hears of every stall, but of at most one other retry in this time.
const TELL_EVERY: Duration = Duration::from_secs(10);

pub struct Context<'a> {
    pub endpoints: Sides<&'a dyn Endpoint>,
    pub settings: &'a Settings,
    pub scope: &'a Scope,
    /// The diff file that the run is limited to.
    pub suspects: Option<&'a Suspects>,
    pub observer: &'a dyn Observer,
    pub runtime: &'a dyn Runtime,
    /// Whether the scan runs beside an application's writes.
    pub expects_writes: bool,
    /// Whether a later process can go on from this one's progress.
    pub is_resumable: bool,
    pub spool_folder: SpoolFolder,
    /// How many times as long as they have worked the workers rest, while a side is strained.
    pub(super) rest_factor: AtomicU32,
    throttles: Sides<Throttle>,
    troubles: Sides<Mutex<Trouble>>,
    /// Whether a side that keeps stalling is still asked, as it is while following.
    keeps_trying: AtomicBool,
}

/// How requests to one side have failed.
#[derive(Default)]
struct Trouble {
    retry_told_at: Option<Duration>,
    /// The latest stall of a request that is still being retried.
    stall: Option<String>,
    /// Why every request now fails at once. Without this, each collection would wait in its turn.
    given_up: Option<String>,
}

impl<'a> Context<'a> {
    pub(super) fn new(
        endpoints: Sides<&'a dyn Endpoint>,
        settings: &'a Settings,
        scope: &'a Scope,
        suspects: Option<&'a Suspects>,
        observer: &'a dyn Observer,
        runtime: &'a dyn Runtime,
        mode: Mode,
    ) -> Self {
        Self {
            endpoints,
            settings,
            scope,
            suspects,
            observer,
            runtime,
            expects_writes: matches!(mode, Mode::UntilCutover(..)),
            is_resumable: mode.journal().is_some(),
            spool_folder: mode.journal().map(|it| it.key_logs.folder.clone()).unwrap_or_default(),
            rest_factor: AtomicU32::new(0),
            throttles: Sides::new(|_| Throttle::new(settings.rate_limit, runtime)),
            troubles: Sides::default(),
            keeps_trying: AtomicBool::new(false),
        }
    }

    /// Makes a request to one side, again after each [`Transient`] failure. Each attempt must start
    /// from nothing, so that no two are mixed.
    pub fn request<T>(&self, side: Side, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let (mut retries, mut stalls) = (0, 0);
        let outcome = loop {
            if let Some(why) = &self.troubles[side].lock().given_up {
                bail!("{why}");
            }
            ensure!(!self.runtime.has_ended(), "the run has ended");
            let error = match self.attempt(side, &mut attempt) {
                Err(error) if error.is::<Transient>() => error,
                outcome => break outcome,
            };
            let is_stall = error.is::<Stalled>();
            stalls += u32::from(is_stall);
            if stalls == Stalled::TRIES && Guard::GiveUpOnStalls.is_on() {
                break Err(self.give_up(side, &error));
            }
            if retries == Transient::MOST_RETRIES {
                break Err(error);
            }
            self.tell_of_retry(side, &error, is_stall);
            self.runtime.sleep(Transient::pause(retries));
            retries += 1;
        };
        if stalls > 0 {
            self.troubles[side].lock().stall = None;
        }
        outcome
    }

    /// Makes a request to one side once. The log shows the side beside whatever the store sends.
    pub fn attempt<T>(&self, side: Side, request: impl FnOnce() -> T) -> T {
        tracing::info_span!("request", %side).in_scope(request)
    }

    /// The version of a whole side, if it has one. Without it a proof only costs more.
    pub(super) fn version(&self, side: Side) -> Option<String> {
        self.request(side, || self.endpoints[side].version()).ok().flatten()
    }

    fn tell_of_retry(&self, side: Side, error: &anyhow::Error, is_stall: bool) {
        let (mut trouble, now) = (self.troubles[side].lock(), self.runtime.now());
        if is_stall {
            trouble.stall = Some(error.root_cause().to_string());
        }
        if is_stall || trouble.retry_told_at.is_none_or(|at| now >= at + TELL_EVERY) {
            trouble.retry_told_at = Some(now);
            self.observer.said(&format!("{side}: {error:#}; trying again"));
        }
    }

    fn give_up(&self, side: Side, stall: &anyhow::Error) -> anyhow::Error {
        if !self.keeps_trying.load(Relaxed) {
            let why = || format!("given up after {}", stall.root_cause());
            self.troubles[side].lock().given_up.get_or_insert_with(why);
        }
        anyhow!("{stall:#}")
    }

    /// Chooses whether a side that keeps stalling is asked again, or fails every later request.
    pub(super) fn keep_trying(&self, keeps_trying: bool) {
        self.keeps_trying.store(keeps_trying, Relaxed);
        Side::BOTH.into_iter().for_each(|side| self.troubles[side].lock().given_up = None);
    }

    pub(super) fn has_given_up(&self, side: Side) -> bool {
        self.troubles[side].lock().given_up.is_some()
    }

    /// The latest stall on a side, while that request is being retried.
    pub(super) fn stall(&self, side: Side) -> Option<String> {
        self.troubles[side].lock().stall.clone()
    }

    /// Waits for as long as the rate limit asks, after that many documents were read from a side.
    pub(super) fn pay(&self, side: Side, documents: u64) {
        self.throttles[side].pay(documents, self.runtime);
    }

    /// Shares items among the workers.
    pub(super) fn each<'i, T: Sync, R: Send>(
        &self,
        items: &'i [T],
        work: impl Fn(&'i T) -> R + Sync,
    ) -> Vec<R> {
        self.runtime.map(self.settings.workers, items, work)
    }
}
