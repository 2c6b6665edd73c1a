//! Backs off from a side that slows down, or whose secondaries fall behind.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::Result;

use super::Context;
use super::scheduler::{Event, Scheduler};
use crate::endpoint::Health;
use crate::model::{Side, Sides};

const PROBE_EVERY: Duration = Duration::from_secs(1);
/// An idle set writes every ten seconds, so for a moment a healthy secondary is that far behind.
const MOST_LAG: Duration = Duration::from_secs(11);
/// A server is slow when it takes this many times its baseline response time, and this much more.
const SLOW_FACTOR: u32 = 3;
const SLOW_MARGIN: Duration = Duration::from_millis(100);
/// The baseline rises by this at each probe, so that a lasting change is not taken for load.
const DRIFT: Duration = Duration::from_micros(10);
/// Each level halves the share of the time that is spent working.
const DEEPEST: u32 = 5;
const LONGEST_REST: Duration = Duration::from_secs(60);

/// How healthy the sides are, and so how long a worker rests after each job.
#[derive(Default)]
pub struct Pace {
    sides: Sides<Gauge>,
    /// When each side is next probed. It is [`Duration::MAX`] while a probe is under way.
    probe_at: Sides<Duration>,
    /// Set during a cutover, which does not back off.
    pub is_hurried: bool,
}

/// A set of workers, each of which is free, busy with a job, or resting after one.
#[derive(Default)]
pub struct Workers {
    pub busy: usize,
    /// When each resting worker's job started and ended.
    resting: Vec<(Duration, Duration)>,
}

impl Workers {
    pub fn release(&mut self, started: Duration, ended: Duration) {
        self.busy -= 1;
        self.resting.push((started, ended));
    }
}

/// What the probes of one side add up to.
#[derive(Default)]
struct Gauge {
    /// The best response time so far.
    baseline: Option<Duration>,
    /// Goes up with each bad probe and down with each good one. One alone does not count.
    level: u32,
    strain: Option<String>,
}

impl Gauge {
    fn read(&mut self, Health { response, replication_lag }: Health) {
        let best = *self
            .baseline
            .insert(self.baseline.map_or(response, |best| (best + DRIFT).min(response)));
        let strain = if replication_lag > MOST_LAG {
            Some(format!("a secondary is {} s behind", replication_lag.as_secs()))
        } else {
            (response > best * SLOW_FACTOR + SLOW_MARGIN).then(|| {
                format!(
                    "it answers in {} ms, and did in {}",
                    response.as_millis(),
                    best.as_millis()
                )
            })
        };
        self.level = match strain {
            Some(_) => (self.level + 1).min(DEEPEST + 1),
            None => self.level.saturating_sub(1),
        };
        self.strain = strain.or(self.strain.take()).filter(|_| self.level > 1);
    }
}

fn rest(worked: Duration, factor: u32) -> Duration {
    (worked * factor).min(LONGEST_REST)
}

impl Context<'_> {
    /// Rests in the middle of a long job, as a worker does between two short ones.
    pub(super) fn back_off(&self, worked: Duration) {
        self.runtime.sleep(rest(worked, self.rest_factor.load(Relaxed)));
    }
}

impl Pace {
    fn rest_factor(&self) -> u32 {
        let level = self.sides.source.level.max(self.sides.target.level).saturating_sub(1);
        if self.is_hurried { 0 } else { (1 << level) - 1 }
    }

    fn rest_after(&self, worked: Duration) -> Duration {
        rest(worked, self.rest_factor())
    }

    /// Why the run is backing off from a side, if it is.
    pub fn strain(&self, side: Side) -> Option<String> {
        self.sides[side].strain.clone()
    }
}

impl Scheduler<'_, '_> {
    /// How many of a set of workers can take a job now.
    pub(super) fn free_workers(&mut self, which: impl Fn(&mut Self) -> &mut Workers) -> usize {
        let (now, mut resting) = (self.now(), std::mem::take(&mut which(self).resting));
        resting.retain(|&(started, ended)| {
            let rested_at = ended + self.pace.rest_after(ended - started);
            !self.is_due(rested_at, now)
        });
        let most = self.context.settings.workers.get();
        let workers = which(self);
        workers.resting = resting;
        most.saturating_sub(workers.busy + workers.resting.len())
    }

    pub(super) fn dispatch_probes(&mut self) {
        let (context, now) = (self.context, self.now());
        context.rest_factor.store(self.pace.rest_factor(), Relaxed);
        for side in Side::BOTH {
            if self.is_due(self.pace.probe_at[side], now) && !context.has_given_up(side) {
                self.pace.probe_at[side] = Duration::MAX;
                let probe = move || context.endpoints[side].health();
                self.spawn(move |_| Event::Probed(side, context.attempt(side, probe)));
            }
        }
    }

    pub(super) fn on_probe(&mut self, side: Side, health: Result<Health>) {
        self.pace.probe_at[side] = self.now() + PROBE_EVERY;
        // A side that does not answer at all is a matter for retries.
        let Ok(health) = health else { return };
        let before = self.pace.strain(side);
        self.pace.sides[side].read(health);
        match (before, self.pace.strain(side)) {
            (None, Some(why)) => self.say(&format!("{side}: backing off, since {why}")),
            (Some(_), None) => self.say(&format!("{side}: no longer backing off")),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_grow_with_each_bad_probe_and_shrink_with_each_good_one() {
        let mut paced = Pace::default();
        let rests = [2, 500, 2, 500, 500, 500, 500, 500, 500, 500, 90, 2, 2, 2, 2].map(|millis| {
            let response = Duration::from_millis(millis);
            paced.sides.target.read(Health { response, ..Health::default() });
            paced.rest_after(Duration::from_secs(1)).as_secs()
        });
        assert_eq!(rests, [0, 0, 0, 0, 1, 3, 7, 15, 31, 31, 15, 7, 3, 1, 0]);
    }

    #[test]
    fn a_longer_way_to_the_server_becomes_normal_within_an_hour() {
        let mut gauge = Gauge::default();
        let mut is_strained_after = |probes, millis| {
            let health = Health { response: Duration::from_millis(millis), ..Health::default() };
            (0..probes).for_each(|_| gauge.read(health));
            gauge.strain.is_some()
        };
        assert!(!is_strained_after(1, 2));
        assert!(is_strained_after(600, 150));
        assert!(!is_strained_after(3000, 150));
    }
}
