//! Turns a seed into a migration: two stores, a kind of run, and several runs with their faults.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use parking_lot::Mutex;

use super::checker::summary;
use super::config::Config;
use super::endpoint::{Connection, TTL_INDEX};
use super::store::{Kind, NAMES, SERIES, Traits};
use super::time::{Clock, Interrupted, Process};
use super::workload::Action;
use super::world::{Flaw, Weather, World};
use crate::endpoint::Endpoint;
use crate::engine::{Mode, Observer, Run};
use crate::journal::{Journal, Unusable};
use crate::model::report::{Difference, Report};
use crate::model::verdict::Verdict;
use crate::model::{Code, Comparison, Settings, Side, Sides};
use crate::runtime::Runtime;

/// A run that has not ended after this much simulated time is taken to hang.
const DEADLINE: Duration = Duration::from_secs(3 * 3600);
/// How far an export may trail its source.
const MAX_LAG: Duration = Duration::from_secs(8);

/// How often each kind of ending and of proof has occurred.
pub type Marks = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Style {
    Plain,
    Resumable,
    Following,
    Trailing,
}

pub struct Scenario {
    style: Style,
    /// Whether every run has `--assume-no-writes`, and every write is one that servers count.
    trusts_counts: bool,
    traits: Sides<Traits>,
    /// The seed of the runs' configs, if they have any.
    config_seed: Option<u64>,
    /// Whether its one run is limited to a diff file.
    has_diff_file: bool,
    clock: Clock,
    pub world: Mutex<World>,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

impl Scenario {
    pub fn new(seed: u64, keeps_log: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        use Style::*;
        let style = pick(
            &mut random,
            &[
                Plain, Plain, Plain, Resumable, Resumable, Resumable, Following, Following,
                Following, Trailing,
            ],
        );
        let traits = Sides::new(|side| {
            let kinds: &[Kind] = match (style, side) {
                (Following, _) | (Trailing, Side::Source) => &[Kind::ReplicaSet, Kind::Cluster],
                (Trailing, Side::Target) => &[Kind::Dump],
                _ => &[
                    Kind::ReplicaSet,
                    Kind::ReplicaSet,
                    Kind::Cluster,
                    Kind::Cluster,
                    Kind::Standalone,
                    Kind::Standalone,
                    Kind::Dump,
                ],
            };
            Traits {
                kind: pick(&mut random, kinds),
                allows_streams: style != Plain || random.u8(..6) > 0,
                has_silent_writes: random.u8(..5) == 0,
                shows_definitions: random.u8(..3) > 0,
                counts_commits: random.bool(),
                reads_lag: random.bool(),
                is_scattered: random.u8(..4) == 0,
            }
        });
        let trusts_counts = style == Resumable && random.u8(..10) == 0;
        // Nothing expires in an export, which has no indexes, or between dumps, which have no clock.
        let has_clock = Side::BOTH.into_iter().any(|side| traits[side].kind != Kind::Dump);
        let has_dates = style != Trailing && has_clock && random.u8(..3) == 0;
        let mut world = World::new(random, traits, has_dates, keeps_log);
        if trusts_counts {
            world.data_actions = vec![Action::Write, Action::Corrupt];
        }
        world.trace(format_args!("{style:?} between {traits:?}"));
        let config_seed = (seed % 4 == 3).then_some(!seed);
        Self {
            style,
            trusts_counts,
            traits,
            config_seed,
            has_diff_file: style == Plain && seed % 16 == 1,
            clock: Clock::default(),
            world: Mutex::new(world),
        }
    }

    /// Makes the scenario's runs, and checks each.
    pub fn play(&self, marks: &mut Marks) -> Result<()> {
        let journal = matches!(self.style, Style::Resumable | Style::Following)
            .then(Journal::temporary)
            .transpose()?;
        let mut random = self.world.lock().random.fork();
        if self.style == Style::Trailing {
            return self.trail(&mut random, marks);
        }
        let has_flaw = self.style == Style::Plain && random.u8(..10) == 0 && !self.has_diff_file;
        // It takes three runs to scan a collection, leave it out, and take it back.
        let fewest_runs = if self.config_seed.is_some() { 3 } else { 1 };
        let runs = if journal.is_some() { random.u32(fewest_runs..=3) } else { 1 };
        let mut configs = self.config_seed.map(Rng::with_seed);
        self.world.lock().checker.config.has_doubles = configs.as_mut().is_some_and(Rng::bool);
        for run in 1..=runs {
            let mut world = self.world.lock();
            world.churn(pick(&mut random, &[0, 1, 3, 8]));
            world.weather = weather(&mut random);
            if has_flaw {
                world.flaw = Some(pick(&mut random, &[Flaw::InRanges, Flaw::InEntries]));
                (world.weather, world.hot_keys) = (Weather::default(), 1);
                world.act(Action::Corrupt);
            }
            if self.style != Style::Following {
                self.stop_writes(&mut world, &mut random);
            }
            if let Some(random) = &mut configs {
                let World { checker, stores, hot_keys, now, .. } = &mut *world;
                let data = Sides::new(|side| stores[side].data());
                checker.config = checker.config.next(run, random, data, *hot_keys);
                checker.note_commit(data, *now);
                // A later run that takes the collection back must find this.
                checker.config.excluded.into_iter().for_each(|name| world.corrupt_copy(name));
            }
            if self.has_diff_file && !world.stores.source.data().is_empty() {
                let World { checker, stores, now, .. } = &mut *world;
                checker.config = Config::with_diff_file(&mut random, stores.source.data());
                checker.note_commit(Sides::new(|side| stores[side].data()), *now);
                *marks.entry("a diff file".into()).or_default() += 1;
            }
            drop(world);
            self.run(journal.as_ref(), run < runs && random.u8(..4) > 0, &mut random, marks)?;
        }
        Ok(())
    }

    /// Ends the writes, as a user does before asking for a verdict. Some users miss a few.
    fn stop_writes(&self, world: &mut World, random: &mut Rng) {
        let is_careless = world.flaw.is_none() && random.u8(..5) < 2;
        if !is_careless || random.bool() {
            world.apply_pending(Duration::MAX);
            if world.flaw.is_none() && random.bool() {
                NAMES.into_iter().for_each(|name| world.repair(name));
            }
        }
        world.weather.most_data_actions = if is_careless { random.u32(1..=3) } else { 0 };
        world.weather.data_actions = pick(random, &[10, 30, 100]);
        // One change that passes for housekeeping is the hardest to see, if all else is the same.
        if is_careless && !self.trusts_counts && random.u8(..3) == 0 {
            world.apply_pending(Duration::MAX);
            NAMES.into_iter().for_each(|name| world.repair(name));
            let action = if world.has_dates { Action::DeleteEarly } else { Action::RevealOrphan };
            (world.data_actions, world.weather.most_data_actions) = (vec![action], 1);
        }
    }

    fn run(
        &self,
        journal: Option<&Journal>,
        is_killed: bool,
        random: &mut Rng,
        marks: &mut Marks,
    ) -> Result<()> {
        let (started, has_flaw) = (self.clock.now(), self.world.lock().flaw.is_some());
        let mut settings = settings(random);
        settings.comparison = self.world.lock().checker.config.comparison();
        // With a rate limit, the ranges of a cluster are not added up.
        settings.rate_limit = settings.rate_limit.filter(|_| !has_flaw);
        // The user's word is given only where it is true, or where counts of writes show it false.
        let weather = self.world.lock().weather;
        let is_still = weather.most_data_actions == 0 && self.world.lock().pending.is_empty();
        settings.assume_no_writes = self.style == Style::Plain && is_still && random.u8(..4) == 0;
        settings.assume_no_writes |= self.trusts_counts;
        self.world.lock().is_vouched_for = settings.assume_no_writes;
        self.world.lock().checker.begin_run(started);
        // Only a plain run can do without its streams.
        if journal.is_some() && weather.stuck_streams.is_some() {
            self.world.lock().checker.note_upset();
        }

        // The signal is given, sometimes withdrawn, and then given for good.
        let mut moment = |most: u64| Duration::from_millis(random.u64(..most));
        let asked_at = started + moment(4000);
        let withdrawn = moment(6000).as_secs() == 0;
        let withdrawn = withdrawn.then(|| asked_at + moment(2500)).map(|at| at..at + moment(2000));
        let (was_wanted, random_at_signal) = (Cell::new(false), Cell::new(random.u64(..)));
        let signal = || {
            let now = self.clock.now();
            let is_wanted =
                now >= asked_at && !withdrawn.as_ref().is_some_and(|it| it.contains(&now));
            let mut world = self.world.lock();
            match (was_wanted.replace(is_wanted), is_wanted) {
                (false, true) => {
                    world.trace(format_args!("a cutover is asked for"));
                    self.stop_writes(&mut world, &mut Rng::with_seed(random_at_signal.get()));
                    world.checker.begin_window(now);
                }
                (true, false) => world.weather.most_data_actions = 10,
                _ => {}
            }
            Ok(is_wanted)
        };
        let mode = match journal {
            None => Mode::Once,
            // A state that has followed can be finished without following.
            Some(journal) if self.style == Style::Resumable || random.u8(..8) == 0 => {
                Mode::Resumable(journal)
            }
            Some(journal) => Mode::UntilCutover(journal, &signal),
        };

        let kills_in_journal = is_killed && random.bool();
        // A run that leaves a collection out dies early, while the journal may still have it.
        let changes = if settings.comparison.selection.exclude.is_empty() { 0..60 } else { 3..7 };
        let changes = kills_in_journal.then(|| random.u32(changes));
        journal.iter().for_each(|it| it.crash_after(changes));
        let kill_after = (is_killed && !kills_in_journal).then(|| random.u64(..120));
        let (outcome, found) = self.execute(&settings, mode, kill_after, random);

        let world = self.world.lock();
        if let Err(error) = &outcome {
            ensure!(!matches!(error.downcast_ref(), Some(Interrupted::Hung)), "{error}");
            if error.to_string() == "killed" {
                *marks.entry("killed".into()).or_default() += 1;
                return Ok(());
            }
            ensure!(!error.is::<Unusable>(), "{error}");
        }
        mark(&outcome, marks);
        if world.checker.config.has_doubles
            && outcome.as_ref().is_ok_and(|report| report.verdict == Verdict::Same)
        {
            *marks.entry("same by value".into()).or_default() += 1;
        }
        if world.resumed_passes > 0 {
            *marks.entry("resumed a pass".into()).or_default() += 1;
        }
        for mark in &world.batch_marks {
            *marks.entry(mark.to_string()).or_default() += 1;
        }
        world.checker.check_end(self.clock.now())?;
        world.checker.check(&outcome, found, self.traits, has_flaw, self.clock.now())
    }

    /// Follows an export whose copier lags by far less than is allowed. Every difference that lasts
    /// must be reported, and nothing at all if the copier made no mistake.
    fn trail(&self, random: &mut Rng, marks: &mut Marks) -> Result<()> {
        let mut world = self.world.lock();
        world.data_actions = vec![Action::Write, Action::Write, Action::Transact, Action::Recreate];
        world.server_actions = vec![Action::WriteElsewhere, Action::MoveChunk, Action::LoseHistory];
        world.names.retain(|name| *name != SERIES);
        world.weather = Weather {
            data_actions: 100,
            most_data_actions: random.u32(..12),
            server_actions: 5,
            ..Weather::default()
        };
        drop(world);
        let last_change = Cell::new(Duration::ZERO);
        let is_stopped = || {
            let (mut world, now) = (self.world.lock(), self.clock.now());
            if world.weather.most_data_actions > 0 || !world.pending.is_empty() {
                last_change.set(now);
            } else {
                // Lost history would have everything compared anew, and so start the lag again.
                world.weather.server_actions = 0;
            }
            Ok(now > last_change.get() + MAX_LAG + Duration::from_secs(5))
        };
        let settings = Settings { rate_limit: None, ..settings(random) };
        let (outcome, found) =
            self.execute(&settings, Mode::Trailing(MAX_LAG, &is_stopped), None, random);
        mark(&outcome, marks);
        let (report, world) = (outcome?, self.world.lock());
        ensure!(report.verdict != Verdict::Same, "an export that trails was called the same");
        if report.remarks.problem().is_some() {
            return Ok(());
        }
        // A document fails once, as what it then was, so only its collection and key must match.
        let subject = |line: &str| {
            ["missing ", "extra ", "changed "]
                .iter()
                .fold(line.to_owned(), |line, kind| line.replace(kind, ""))
        };
        let missed = world
            .checker
            .differences(self.clock.now())
            .into_iter()
            .find(|it| !found.iter().any(|line| subject(line) == subject(it)));
        ensure!(missed.is_none(), "{missed:?} lasted, and is not among {found:?}");
        Ok(())
    }

    /// Runs the real engine as one process. Returns its outcome, and the differences that it reported.
    fn execute(
        &self,
        settings: &Settings,
        mode: Mode,
        kill_after: Option<u64>,
        random: &mut Rng,
    ) -> (Result<Report>, Vec<String>) {
        let most_bytes = if self.world.lock().flaw.is_some() { 3 } else { 4 };
        let claimed_bytes = [1000, 1000, 3 << 29, 3 << 30][random.usize(..most_bytes)];
        let connections = self.traits.map(|side, traits| Connection {
            world: &self.world,
            clock: &self.clock,
            side,
            traits,
            claimed_bytes,
            is_export: self.style == Style::Trailing && side == Side::Target,
            floor: Default::default(),
            opened_at: Default::default(),
            reads_primary: Default::default(),
        });
        let weather = self.world.lock().weather;
        self.world.lock().trace(format_args!("a run starts, with {settings:?} in {weather:?}"));
        let listener = Listener { world: &self.world, found: Mutex::default() };
        let suspects = self.world.lock().checker.config.diff_file().transpose().unwrap();
        let outcome =
            Run::new(Sides::new(|side| &connections[side] as &dyn Endpoint), settings, mode)
                .and_then(|mut run| {
                    suspects.iter().try_for_each(|suspects| run.limit_to(suspects))?;
                    let context = run.context(&listener, &self.clock);
                    let mut process =
                        Process::new(&self.clock, kill_after, self.clock.now() + DEADLINE);
                    let outcome = run.schedule(&context, &mut process);
                    // What happens once the verdict is made is no longer the run's to know of.
                    let mut world = self.world.lock();
                    world.weather =
                        Weather { dead_from: world.weather.dead_from, ..Weather::default() };
                    drop(world);
                    process.exit();
                    outcome
                });
        // An error's own `Debug` can have a backtrace, which is no part of the seed.
        let ending = outcome.as_ref().map_err(|error| format!("{error:#}"));
        self.world.lock().trace(format_args!("the run ends with {ending:?}"));
        (outcome, listener.found.into_inner())
    }
}

fn settings(random: &mut Rng) -> Settings {
    Settings {
        comparison: Comparison::default(),
        workers: pick(random, &[1, 2, 4].map(|it| NonZeroUsize::new(it).unwrap())),
        rate_limit: NonZeroU64::new(pick(random, &[0, 0, 0, 0, 0, 20])),
        range_size: NonZeroU64::new(pick(random, &[0, 0, 2, 5])),
        assume_no_writes: false,
    }
}

fn weather(random: &mut Rng) -> Weather {
    let side = pick(random, &Side::BOTH);
    Weather {
        data_actions: pick(random, &[20, 80]),
        most_data_actions: random.u32(..20),
        server_actions: pick(random, &[0, 0, 5, 20]),
        expiries: pick(random, &[0, 30, 200]),
        errors: pick(random, &[0, 0, 10, 40]),
        refusals: pick(random, &[0, 0, 0, 10]),
        stalls: pick(random, &[0, 0, 0, 0, 0, 0, 0, 3]),
        slow_requests: pick(random, &[0, 0, 10, 30]),
        dead_from: (random.u8(..60) == 0).then(|| (side, random.u32(1..60))),
        stuck_streams: (random.u8(..120) == 0).then_some(side),
    }
}

fn mark(outcome: &Result<Report>, marks: &mut Marks) {
    let mut mark = |name: String| *marks.entry(name).or_default() += 1;
    let Ok(report) = outcome else { return mark("no verdict".into()) };
    mark(format!("{:?}", report.verdict));
    if report.verdict == Verdict::Same {
        let proofs =
            Side::BOTH.into_iter().flat_map(|side| &report.endpoints[side].proved_still_by);
        proofs.for_each(|proof| mark(format!("{proof:?}")));
        if report.collections.iter().any(|collection| collection.differences.expired > 0) {
            mark("expired".into());
        }
        let mut remarks = report.collections.iter().flat_map(|it| it.remarks.iter());
        if remarks.any(|remark| remark.code == Code::Accepted) {
            mark("accepted".into());
        }
    }
}

struct Listener<'a> {
    world: &'a Mutex<World>,
    found: Mutex<Vec<String>>,
}

impl Observer for Listener<'_> {
    fn planned(&self, _documents: u64) {}

    fn advanced(&self, _documents: u64) {}

    fn said(&self, text: &str) {
        self.world.lock().trace(format_args!("the run says: {text}"));
    }

    fn found(&self, difference: Difference) -> Result<()> {
        let line = summary(&difference);
        self.found.lock().extend((!line.contains(TTL_INDEX)).then_some(line));
        Ok(())
    }
}
