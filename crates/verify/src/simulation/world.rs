//! The two stores and everything around them. The world moves on at each request that a run makes.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::time::Duration;

use anyhow::{Error, anyhow};
use fastrand::Rng;

use super::checker::Checker;
use super::store::{Data, EXPIRING, KEYS, NAMES, Name, Store, Traits};
use super::workload::{Action, Edit};
use crate::endpoint::{Stalled, Transient};
use crate::model::expiry::Date;
use crate::model::{Side, Sides};

/// How long an endpoint waits before it calls a request stalled, by default.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(30);

/// How often things happen during one run, each in thousandths of the requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    pub data_actions: u16,
    /// The most actions on the data.
    pub most_data_actions: u32,
    pub server_actions: u16,
    /// Passes of a side's TTL monitor. They go on when the application's writes have stopped.
    pub expiries: u16,
    pub errors: u16,
    /// Errors that a retry does not cure.
    pub refusals: u16,
    pub stalls: u16,
    /// Requests that take seconds, and so are overtaken by others.
    pub slow_requests: u16,
    /// A side that answers nothing from its request with this number on.
    pub dead_from: Option<(Side, u32)>,
    /// A side whose streams answer, and never move.
    pub stuck_streams: Option<Side>,
}

/// A bug in a server, which hides the document with the key 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// From every range that has a bound.
    InRanges,
    /// From lists of keys and hashes, and not from digests. It spares collections without digests.
    InEntries,
}

pub struct World {
    pub random: Rng,
    pub now: Duration,
    pub stores: Sides<Store>,
    pub checker: Checker,
    pub weather: Weather,
    pub flaw: Option<Flaw>,
    /// Whether new documents get dates, by which they can expire.
    pub has_dates: bool,
    /// Whether the user has promised that nothing writes, apart from what servers count.
    pub is_vouched_for: bool,

    /// The collections that there are at first, and that most actions are on.
    pub names: Vec<Name>,
    /// Actions are on the keys below this. With few, they often meet.
    pub hot_keys: u8,
    pub data_actions: Vec<Action>,
    pub server_actions: Vec<Action>,
    pub copier_lag_millis: u64,
    pub copier_error_percent: u8,
    /// The edits that are still to be made: when, where and what.
    pub pending: VecDeque<(Duration, Side, Vec<Edit>)>,
    /// The edits of the transaction that is open on the source.
    pub transaction: Option<Vec<Edit>>,
    pub last_value: u32,
    /// How many scans in stored order have gone on from a token.
    pub resumed_passes: u32,
    /// The kinds of batch that have been answered, and whether one has failed.
    pub batch_marks: BTreeSet<&'static str>,

    /// What has happened, if this run of the seed is to be shown or compared.
    pub log: Option<Vec<String>>,
}

impl World {
    /// Two stores with the same data.
    pub fn new(mut random: Rng, traits: Sides<Traits>, has_dates: bool, keeps_log: bool) -> Self {
        let mut some_of = |actions: &[Action]| {
            let share = random.u8(1..=4);
            let mut chosen =
                Vec::from_iter(actions.iter().copied().filter(|_| random.u8(..5) < share));
            chosen.push(actions[random.usize(..actions.len())]);
            chosen
        };
        let (data_actions, server_actions) =
            (some_of(&Action::ON_DATA), some_of(&Action::ON_SERVERS));
        let mut names = Vec::from_iter(NAMES[1..].iter().copied().filter(|_| random.u8(..4) == 0));
        let first = if has_dates && random.bool() { EXPIRING } else { NAMES[0] };
        names.extend(Some(first).filter(|first| !names.contains(first)));
        let mut world = Self {
            now: Duration::ZERO,
            stores: traits.map(|_, traits| Store::new(traits, Data::new())),
            checker: Checker::default(),
            weather: Weather::default(),
            flaw: None,
            has_dates,
            is_vouched_for: false,
            names,
            hot_keys: [1, 3, KEYS][random.usize(..3)],
            data_actions,
            server_actions,
            copier_lag_millis: [0, 50, 1500][random.usize(..3)],
            copier_error_percent: [0, 10, 50][random.usize(..3)],
            pending: VecDeque::new(),
            transaction: None,
            last_value: 0,
            resumed_passes: 0,
            batch_marks: BTreeSet::new(),
            log: keeps_log.then(Vec::new),
            random,
        };
        let data =
            Data::from_iter(world.names.clone().into_iter().map(|it| (it, world.new_collection())));
        world.stores = traits.map(|_, traits| Store::new(traits, data.clone()));
        world
    }

    pub fn trace(&mut self, what: fmt::Arguments) {
        if let Some(log) = &mut self.log {
            log.push(format!("{:10.4} {what}", self.now.as_secs_f64()));
        }
    }

    /// The date on both servers' clocks.
    pub fn date(&self) -> Date {
        self.now.as_millis() as Date
    }

    fn happens(&mut self, thousandths: u16) -> bool {
        self.random.u16(..1000) < thousandths
    }

    /// Takes some actions at once, as between two runs.
    pub fn churn(&mut self, actions: u32) {
        for _ in 0..actions {
            let choices =
                if self.random.u8(..4) == 0 { &self.server_actions } else { &self.data_actions };
            let action = choices[self.random.usize(..choices.len())];
            self.act(action);
        }
    }

    /// Moves on to a time, at which something may happen.
    pub fn advance(&mut self, now: Duration) {
        self.now = now;
        self.apply_pending(now);
        if self.weather.most_data_actions > 0 && self.happens(self.weather.data_actions) {
            self.weather.most_data_actions -= 1;
            let action = self.data_actions[self.random.usize(..self.data_actions.len())];
            self.act(action);
        }
        if self.has_dates && self.happens(self.weather.expiries) {
            self.expire();
        }
        if self.happens(self.weather.server_actions) {
            let action = self.server_actions[self.random.usize(..self.server_actions.len())];
            self.act(action);
        }
    }

    /// How long a message takes on its way to or from a store.
    pub fn latency(&mut self) -> Duration {
        let most = if self.happens(self.weather.slow_requests) { 4_000_000 } else { 20_000 };
        let latency = Duration::from_micros(self.random.u64(100..most));
        self.checker.note_delay(latency.saturating_sub(Duration::from_millis(20)));
        latency
    }

    /// Decides whether a request fails, and if so after how long.
    pub fn fault(&mut self, side: Side) -> Option<(Duration, Error)> {
        let is_dead = match &mut self.weather.dead_from {
            Some((dead, left)) if *dead == side => {
                *left = left.saturating_sub(1);
                *left == 0
            }
            _ => false,
        };
        if is_dead || self.happens(self.weather.stalls) {
            self.checker.note_stall(is_dead, self.now);
            Some((STALL_TIMEOUT, Stalled::after("a request", STALL_TIMEOUT).into_transient()))
        } else if self.happens(self.weather.errors) {
            self.checker.note_error();
            Some((Duration::ZERO, Transient("connection reset".into()).into()))
        } else if self.happens(self.weather.refusals) {
            self.checker.note_upset();
            Some((Duration::ZERO, anyhow!("refused")))
        } else {
            None
        }
    }
}
