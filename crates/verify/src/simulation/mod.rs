//! Runs the real engine and journal against simulated stores, on a simulated clock.
//!
//! A seed decides everything: the stores, the kind of run, each write and fault, how long each
//! request takes, and where the process is killed. The `checker` says what a run is held to.
//!
//! `BSONHASH_SIMULATED_SEEDS` sets how many seeds run, from `BSONHASH_FIRST_SEED` or 0. The first
//! seed that fails is played again, and everything that happened in it is printed.

mod batch;
mod checker;
mod config;
mod endpoint;
mod feed;
mod members;
mod scenario;
mod store;
mod time;
mod workload;
mod world;

use std::ops::Range;
use std::{env, thread};

use self::scenario::{Marks, Scenario};
use crate::guard::{Guard, TAKEN_OUT};

const SEEDS: u64 = 3000;
/// A thread stops after this many failures.
const MOST_FAILURES: usize = 10;
/// The most seeds that may be needed to notice that a guard is missing.
const MOST_SEEDS_FOR_A_GUARD: u64 = 30_000;

/// The seeds that fail, and why.
fn failures(
    seeds: impl IntoIterator<Item = u64>,
    marks: &mut Marks,
) -> impl Iterator<Item = (u64, String)> {
    let failure =
        |seed| Some((seed, format!("{:#}", Scenario::new(seed, false).play(marks).err()?)));
    seeds.into_iter().filter_map(failure)
}

/// Everything that happens in a seed, and how it ends.
fn log_of(seed: u64) -> Vec<String> {
    let scenario = Scenario::new(seed, true);
    let outcome = scenario.play(&mut Marks::new());
    let mut log = scenario.world.into_inner().log.unwrap_or_default();
    log.push(format!("{:?}", outcome.map_err(|error| error.to_string())));
    log
}

fn chosen_seeds() -> Range<u64> {
    let number = |name, default| env::var(name).map_or(default, |it| it.parse().unwrap());
    let first = number("BSONHASH_FIRST_SEED", 0);
    first..first + number("BSONHASH_SIMULATED_SEEDS", SEEDS)
}

#[test]
fn every_run_is_right_and_ends() {
    let (seeds, threads) = (chosen_seeds(), thread::available_parallelism().unwrap().get());
    let share = |index| {
        let mut marks = Marks::new();
        let failed = failures(seeds.clone().skip(index).step_by(threads), &mut marks);
        (Vec::from_iter(failed.take(MOST_FAILURES)), marks)
    };
    let shares: Vec<_> = thread::scope(|scope| {
        let shares = Vec::from_iter((0..threads).map(|index| scope.spawn(move || share(index))));
        shares.into_iter().map(|share| share.join().unwrap()).collect()
    });
    let (mut failed, mut all) = (Vec::new(), Marks::new());
    for (failures, marks) in shares {
        failed.extend(failures);
        marks.into_iter().for_each(|(name, count)| *all.entry(name).or_default() += count);
    }
    if let Some((first, _)) = failed.iter().min() {
        let list = failed.iter().map(|(seed, why)| format!("seed {seed}: {why}"));
        panic!("{}", Vec::from_iter(log_of(*first).into_iter().chain(list)).join("\n"));
    }
    println!("seeds {seeds:?}: {all:?}");
    if seeds.end - seeds.start >= SEEDS {
        let endings = [
            "Same",
            "Different",
            "Partial",
            "Unchecked",
            "no verdict",
            "killed",
            "expired",
            "resumed a pass",
            "a batch opened",
            "a batch of digests",
            "a batch of versions",
            "a batch of definitions",
            "a batch failed",
            "a diff file",
            "accepted",
            "same by value",
        ];
        for mark in
            endings.into_iter().chain(["ChangeStream", "SameVersion", "SecondReading", "Assumed"])
        {
            assert!(all.contains_key(mark), "no run had the mark {mark}");
        }
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..40 {
        let (log, again) = (log_of(seed), log_of(seed));
        assert!(log.len() > 3 && log.len() == again.len(), "seed {seed}");
        log.iter().zip(&again).for_each(|(line, again)| assert_eq!(line, again, "seed {seed}"));
    }
}

#[test]
#[ignore = "`.ci/slow simulation` runs it"]
fn taking_out_a_guard_makes_a_seed_fail() {
    let mut unnoticed = Vec::new();
    for &guard in Guard::ALL {
        let first_failure = |seeds: Range<u64>| match format!("{guard:?}").starts_with("Members") {
            true => members::failures(seeds, &mut Marks::new()).next(),
            false => failures(seeds, &mut Marks::new()).next(),
        };
        TAKEN_OUT.set(Some(guard));
        let failure = first_failure(0..MOST_SEEDS_FOR_A_GUARD);
        TAKEN_OUT.set(None);
        let Some((seed, why)) = failure else {
            unnoticed.push(guard);
            continue;
        };
        println!("{guard:?}: seed {seed}: {why:.70}");
        assert_eq!(first_failure(seed..seed + 1), None, "it fails with the guard too");
    }
    // These matter only in the last moments of a run, or if a TTL rule changes after a document has
    // been excused. None of the seeds fails without them.
    let untested = [
        Guard::RecheckLateMoves,
        Guard::RecheckLateDeletes,
        Guard::JudgeExpiryAgain,
        Guard::AwaitExpiry,
    ];
    assert_eq!(unnoticed, untested);
}
