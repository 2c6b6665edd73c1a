//! The members of one set that are still being compared: how they are asked, when they are given
//! up on, and which time they have all reached.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::{Context, Position, ReplicaSet, Server};
use crate::endpoint::feed::Time;
use crate::endpoint::{Stalled, Transient, Vanished};
use crate::guard::Guard;
use crate::model::Settings;
use crate::runtime::Throttle;

/// The pauses between two looks at members that are being waited for start at this, and double.
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// A member's place in [`ReplicaSet::members`].
pub type MemberId = usize;

/// A value for each of some members.
pub type ByMember<T> = BTreeMap<MemberId, T>;

pub struct Roster<'a> {
    pub context: &'a Context<'a>,
    pub set: &'a ReplicaSet,
    throttles: Vec<Throttle>,
    /// Why each member was given up on, if it was.
    lost: Vec<OnceLock<String>>,
    /// The latest [`Time`] that the members have caught up with. No snapshot is earlier.
    floor: AtomicU64,
    /// Set once it is known that the set gives no snapshots, or commits nothing.
    lacks_snapshots: AtomicBool,
    was_reconfigured: AtomicBool,
}

impl<'a> Roster<'a> {
    pub fn new(context: &'a Context<'a>, set: &'a ReplicaSet) -> Self {
        let throttle = |_| Throttle::new(context.check.settings.rate_limit, context.runtime);
        let roster = Self {
            context,
            set,
            throttles: set.members.iter().map(throttle).collect(),
            lost: set.members.iter().map(|_| OnceLock::new()).collect(),
            floor: AtomicU64::new(0),
            lacks_snapshots: AtomicBool::new(false),
            was_reconfigured: AtomicBool::new(false),
        };
        for (id, member) in set.members.iter().enumerate() {
            if let Err(why) = &member.server {
                roster.give_up(id, why.clone());
            }
        }
        roster
    }

    pub fn settings(&self) -> &'a Settings {
        self.context.check.settings
    }

    pub fn address(&self, member: MemberId) -> &'a str {
        &self.set.members[member].address
    }

    /// The members that have not been given up on.
    pub fn present(&self) -> Vec<MemberId> {
        (0..self.lost.len()).filter(|member| self.why_lost(*member).is_none()).collect()
    }

    pub fn why_lost(&self, member: MemberId) -> Option<&String> {
        self.lost[member].get()
    }

    pub fn was_reconfigured(&self) -> bool {
        self.was_reconfigured.load(Relaxed)
    }

    fn give_up(&self, member: MemberId, why: String) {
        let text = format!("{} is left unchecked: {why}", self.address(member));
        if self.lost[member].set(why).is_ok() {
            self.context.observer.said(&text);
        }
    }

    /// Waits for as long as the rate limit asks, after that many documents were read from a member.
    pub fn pay(&self, member: MemberId, documents: u64) {
        self.throttles[member].pay(documents, self.context.runtime);
    }

    /// Shares items among the workers. After an error, no further item is begun.
    pub fn share<'i, T: Sync, R: Send>(
        &self,
        items: &'i [T],
        work: impl Fn(&'i T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let has_failed = AtomicBool::new(false);
        let results = self.context.runtime.map(self.settings().workers, items, |item| {
            let attempt = || work(item).inspect_err(|_| has_failed.store(true, Relaxed));
            (!has_failed.load(Relaxed)).then(attempt)
        });
        results.into_iter().flatten().collect()
    }

    /// Makes a request to some members at once. The results leave out those that are given up on.
    pub fn ask<T: Send>(
        &self,
        members: &[MemberId],
        request: impl Fn(MemberId, &'a dyn Server) -> Result<T> + Sync,
    ) -> ByMember<Result<T>> {
        let threads = NonZeroUsize::new(members.len()).unwrap_or(NonZeroUsize::MIN);
        let results = self.context.runtime.map(threads, members, |&member| {
            let server =
                self.set.members[member].server.as_ref().map_err(|why| anyhow!("{why}"))?;
            self.with_retries(member, || request(member, &**server))
        });
        let results = members.iter().copied().zip(results);
        results.filter(|(member, _)| self.why_lost(*member).is_none()).collect()
    }

    /// Makes an attempt again after each [`Transient`] failure. A member that keeps stalling is given
    /// up on, or each request would wait for it in turn.
    fn with_retries<T>(&self, member: MemberId, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let (mut retries, mut stalls) = (0, 0);
        loop {
            if let Some(why) = self.why_lost(member) {
                bail!("{why}");
            }
            let error = match attempt() {
                Err(error) if error.is::<Transient>() && !error.is::<Vanished>() => error,
                outcome => return outcome,
            };
            let is_stall = error.is::<Stalled>();
            stalls += u32::from(is_stall);
            if stalls == Stalled::TRIES {
                self.give_up(member, format!("{error:#}"));
            }
            if stalls == Stalled::TRIES || retries == Transient::MOST_RETRIES {
                return Err(error);
            }
            if is_stall || retries == 0 {
                let address = self.address(member);
                self.context.observer.said(&format!("{address}: {error:#}; trying again"));
            }
            self.context.runtime.sleep(Transient::pause(retries));
            retries += 1;
        }
    }

    /// Every present member's position. One that cannot say is given up on.
    fn positions(&self) -> ByMember<Position> {
        let mut positions = ByMember::new();
        for (member, position) in self.ask(&self.present(), |_, server| server.position()) {
            match position {
                Ok(position) => _ = positions.insert(member, position),
                Err(error) => self.give_up(member, format!("{error:#}")),
            }
        }
        let is_newer = |position: &Position| position.config_version > self.set.config_version;
        self.was_reconfigured.fetch_or(positions.values().any(is_newer), Relaxed);
        positions
    }

    /// Looks at the positions until every member's is good enough, or the timeout has passed.
    /// Returns the last ones.
    fn wait_until(
        &self,
        mut positions: ByMember<Position>,
        is_ready: impl Fn(&Position) -> bool,
    ) -> ByMember<Position> {
        let runtime = self.context.runtime;
        let deadline = runtime.now() + self.context.check.catch_up_timeout;
        let mut pause = SHORTEST_PAUSE;
        while !positions.values().all(&is_ready) && runtime.now() < deadline {
            runtime.sleep(pause);
            pause = (2 * pause).min(LONGEST_PAUSE);
            positions = self.positions();
        }
        positions
    }

    /// Waits until every member has applied all that any of them has now. Those that take too long
    /// are given up on.
    pub fn catch_up(&self) {
        let positions = self.positions();
        let target = latest_applied(&positions);
        let has_caught_up =
            |position: &Position| position.applied >= target || !Guard::MembersCatchUp.is_on();
        for (member, position) in self.wait_until(positions, has_caught_up) {
            if !has_caught_up(&position) {
                let timeout = self.context.check.catch_up_timeout.as_secs();
                let last_write = position.applied;
                let why = format!(
                    "it did not catch up within {timeout} s; its last write is from {last_write}"
                );
                self.give_up(member, why);
            }
        }
        self.floor.fetch_max(target.0, Relaxed);
    }

    /// The latest time that every member can give a snapshot at, if the set gives snapshots.
    pub fn snapshot_time(&self) -> Option<Time> {
        if self.lacks_snapshots.load(Relaxed) {
            return None;
        }
        // A member that has stopped replicating would hold this time back for ever.
        let timeout = self.context.check.catch_up_timeout.as_secs();
        let (floor, positions) = (Time(self.floor.load(Relaxed)), self.positions());
        let floor = floor.max(latest_applied(&positions).minus_seconds(timeout));
        let common_time = |positions: &ByMember<Position>| {
            positions.values().map(|position| position.committed).min().flatten()
        };
        let mut time = common_time(&positions);
        if time.is_some_and(|time| time < floor) {
            self.catch_up();
            let has_committed = |position: &Position| position.committed >= Some(floor);
            time = common_time(&self.wait_until(self.positions(), has_committed));
        }
        let time = time.filter(|time| *time >= floor);
        self.lacks_snapshots.fetch_or(time.is_none(), Relaxed);
        time
    }
}

fn latest_applied(positions: &ByMember<Position>) -> Time {
    positions.values().map(|position| position.applied).max().unwrap_or_default()
}
