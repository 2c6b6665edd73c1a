//! Runs the real check of members against a simulated replica set, and holds it to the true history:
//!
//! 1. It reports only what was different, and between those very members.
//! 2. It says "same" only if nothing differed throughout, and every member took part.
//! 3. With healthy members it finds every lasting difference, and reads idle ones that agree once.
//! 4. It holds no snapshot over a huge collection, nor again over one that outlasted the history.
//! 5. It ends.

mod history;
mod pacing;
mod server;

use std::collections::BTreeSet;
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use parking_lot::Mutex;

use self::history::{History, KEYS, START, UNINDEXED_KEY};
use self::server::{SimulatedServer, World};
use super::scenario::Marks;
use super::time::Clock;
use crate::members::report::{MemberDifference, Report};
use crate::members::{Check, Member, Observer, ReplicaSet, Role};
use crate::model::report::Kind;
use crate::model::verdict::Verdict;
use crate::model::{Code, Settings};
use crate::runtime::Runtime;

/// A check that is still running at this time has hung.
const DEADLINE: u64 = START + 600_000;

#[derive(Default)]
struct Found(Mutex<Vec<MemberDifference>>);

impl Observer for Found {
    fn planned(&self, _: u64) {}
    fn advanced(&self, _: u64) {}
    fn said(&self, _: &str) {}
    fn found(&self, difference: MemberDifference) -> Result<()> {
        self.0.lock().push(difference);
        Ok(())
    }
}

/// The seeds that fail, and why.
pub fn failures(
    seeds: impl IntoIterator<Item = u64>,
    marks: &mut Marks,
) -> impl Iterator<Item = (u64, String)> {
    seeds.into_iter().filter_map(|seed| Some((seed, format!("{:#}", play(seed, marks).err()?))))
}

fn play(seed: u64, marks: &mut Marks) -> Result<()> {
    let mut rng = Rng::with_seed(seed);
    let history = History::new(&mut rng);
    let settings = Settings {
        comparison: Default::default(),
        workers: NonZeroUsize::new(rng.usize(1..4)).unwrap(),
        rate_limit: NonZeroU64::new([0, 0, 0, 20][rng.usize(0..4)]),
        range_size: NonZeroU64::new([0, 4][rng.usize(0..2)]),
        assume_no_writes: false,
    };
    let (world, report, found) = run(history, &settings, rng)?;

    let collections = &report.replica_sets[0].collections;
    let codes =
        collections.iter().flat_map(|it| it.remarks.iter().map(|it| format!("{:?}", it.code)));
    let proofs = collections.iter().flat_map(|it| it.proved_by).map(|it| format!("{it:?}"));
    for mark in codes.chain(proofs).chain([format!("{:?}", report.verdict)]) {
        *marks.entry(mark).or_default() += 1;
    }
    found.iter().try_for_each(|difference| check_truth(&world.history, difference))?;
    check_verdict(&world, &report, &found)
}

/// Runs the check against a history.
fn run(
    history: History,
    settings: &Settings,
    rng: Rng,
) -> Result<(Arc<World>, Report, Vec<MemberDifference>)> {
    let world = Arc::new(World {
        reads: vec![0; history.members.len()].into(),
        largest_read: Mutex::default(),
        outlasting_reads: vec![0; history.members.len()].into(),
        history,
        clock: Clock::default(),
        rng: rng.into(),
    });
    world.clock.wait_until(Duration::from_millis(START));
    let member = |id: usize| Member {
        address: id.to_string(),
        role: if id == 0 { Role::Primary } else { Role::Secondary },
        version: None,
        builds_indexes: true,
        server: Ok(Box::new(SimulatedServer { world: world.clone(), id })),
    };
    let members = (0..world.history.members.len()).map(member).collect();
    let set =
        ReplicaSet { name: "set".into(), members, config_version: 1, remarks: <_>::default() };
    let catch_up_timeout = Duration::from_secs(2);
    let check = Check { sets: &[set], database: None, settings, catch_up_timeout };
    let found = Found::default();
    let report = check.run_on(&found, &world.clock)?;
    Ok((world, report, found.0.into_inner()))
}

/// Checks that a difference was real. Replication only ever mends damage, so it is in the bases.
fn check_truth(history: &History, found: &MemberDifference) -> Result<()> {
    let member = |address: &String| &history.members[address.parse::<usize>().unwrap()];
    for source in found.source_members.iter().map(member) {
        for target in found.target_members.iter().map(member) {
            let key = found.difference.kind.key().and_then(|key| key.integer());
            let values = key.map(|key| [source, target].map(|it| it.base.get(&(key as i32))));
            let is_true = match (&found.difference.kind, values) {
                (Kind::Missing(_), Some([Some(_), None])) => true,
                (Kind::Extra(_), Some([None, Some(_)])) => true,
                (Kind::Changed { .. }, Some([Some(source), Some(target)])) => source != target,
                (Kind::Metadata { property, .. }, _) => {
                    property == "index extra" && source.has_extra_index != target.has_extra_index
                }
                _ => false,
            };
            ensure!(is_true, "this was never so: {found:?}");
        }
    }
    Ok(())
}

fn check_verdict(world: &World, report: &Report, found: &[MemberDifference]) -> Result<()> {
    let (history, ended) = (&world.history, world.clock.wall_clock());
    let members = &history.members;
    ensure!(ended < DEADLINE, "it hung");
    let outlasting = world.outlasting_reads.lock().clone();
    ensure!(outlasting.iter().all(|it| *it <= 1), "snapshots kept outlasting the history");
    let at_end = Vec::from_iter((0..members.len()).map(|member| history.documents(member, ended)));
    let differs = |key: &i32| at_end.iter().any(|own| own.get(key) != at_end[0].get(key));
    let lasting = BTreeSet::from_iter((0..KEYS).chain([UNINDEXED_KEY]).filter(differs));
    let indexes_differ = members.iter().any(|it| it.has_extra_index != members[0].has_extra_index);
    if report.verdict == Verdict::Same {
        ensure!(lasting.is_empty() && !indexes_differ, "the same, though {lasting:?} differ");
        let is_early = |time: Option<u64>| time.is_some_and(|time| time < START);
        let was_absent = members.iter().any(|it| is_early(it.down) || is_early(it.stuck));
        ensure!(!was_absent, "the same, though a member took no part");
    }

    let is_healthy = members.iter().all(|it| it.down.is_none() && it.stuck.is_none());
    if !is_healthy || history.dropped.is_some() {
        return Ok(());
    }
    let remarks = &report.replica_sets[0].collections[0].remarks;
    let has = |code| remarks.iter().any(|remark| remark.code == code);
    let is_reported = |key: i32| {
        let mut keys = found.iter().filter_map(|it| it.difference.kind.key()?.integer());
        keys.any(|it| it == i64::from(key)) || (key == UNINDEXED_KEY && has(Code::CountMismatch))
    };
    for key in &lasting {
        ensure!(is_reported(*key), "{key} differs, and was not reported: {remarks:?}");
    }
    let is_undamaged = members.iter().all(|it| it.base == members[0].base) && !indexes_differ;
    if is_undamaged && history.index_build.is_none() && !has(Code::Written) {
        ensure!(
            report.verdict == Verdict::Same,
            "{:?} without damage: {remarks:?}",
            report.verdict
        );
    }
    // The order of a capped collection that is too large for a snapshot can stay unsettled.
    let can_settle_all = history.window == Some(300_000) && !history.is_capped;
    ensure!(!has(Code::Written) || !can_settle_all, "snapshots were not used");
    let is_smooth = members.iter().all(|it| it.flakiness.is_none())
        && matches!(history.window, None | Some(300_000));
    if is_undamaged && is_smooth && history.oplog.is_empty() {
        let reads = world.reads.lock();
        ensure!(reads.iter().all(|it| *it == members[0].base.len() as u64), "it read {reads:?}");
    }
    Ok(())
}

#[test]
fn every_check_of_members_is_right_and_ends() {
    let (seeds, mut marks) = (super::chosen_seeds(), Marks::new());
    // One of these takes as long as several of the engine's.
    let played = seeds.clone().step_by(3);
    let failed = Vec::from_iter(failures(played, &mut marks).take(super::MOST_FAILURES));
    assert!(failed.is_empty(), "{failed:#?}");
    println!("seeds {seeds:?}: {marks:?}");
    if seeds.end - seeds.start >= super::SEEDS {
        let endings = ["Same", "Different", "Partial", "Unchecked"];
        let ways = ["ClusterTime", "EqualReadings", "ReadTwice", "CountMismatch", "Written"];
        for mark in endings.into_iter().chain(ways) {
            assert!(marks.contains_key(mark), "no check had the mark {mark}");
        }
    }
}
