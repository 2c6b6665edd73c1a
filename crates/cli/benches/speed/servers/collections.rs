//! Many small collections, where requests cost more than documents do.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use bsonhash_testbed::figures::{Target, scaled};
use bsonhash_testbed::usage::Usage;
use bsonhash_testbed::{SlowLink, insert};
use bsonhash_testdata::generated::Ids;

use super::data::generate;
use super::db_hash;
use super::pair::{Pair, expect, verify_command};
use super::side::Side;
use crate::score::{Scores, elapsed, least};

const DOCUMENTS_EACH: u64 = 60;
/// How many collections are made between two checkpoints.
const AT_ONCE: u64 = 2000;
const ROUND_TRIP: Duration = Duration::from_millis(20);

pub fn run(scores: &mut Scores) -> Result<()> {
    let (many, most) = (scaled(1500), scaled(10_000));
    let mut measure = |start, kind: &str| {
        let pair = Pair::of(start)?;
        add_collections(&pair, 0..many)?;
        let case = format!("{many} collections of {DOCUMENTS_EACH} documents, {kind}");
        server_cpu(scores, &pair, &case)?;
        time_over_a_slow_link(scores, &pair, &case)?;
        anyhow::Ok(pair)
    };
    measure(Side::replica_set, "replica sets")?;
    measure(Side::standalone, "standalones")?;
    let pair = Pair::of(Side::with_few_open_files)?;
    add_collections(&pair, 0..most)?;
    memory(scores, &pair, most)
}

fn add_collections(pair: &Pair, numbers: Range<u64>) -> Result<()> {
    let documents = generate(DOCUMENTS_EACH, 200, Ids::Ordered);
    pair.on_both(|side| {
        let add = |number| insert(&side.database, &format!("c{number}"), documents.clone());
        // A server can close a file only after a checkpoint.
        numbers.clone().step_by(AT_ONCE as usize).try_for_each(|first| {
            (first..numbers.end.min(first + AT_ONCE)).try_for_each(add)?;
            side.deployment.checkpoint()
        })
    })
    .map(drop)
}

fn server_cpu(scores: &mut Scores, pair: &Pair, case: &str) -> Result<()> {
    let ([theirs, ours], detail) = db_hash::race(pair, || pair.verify(&[], 0))?;
    let what = format!("Server CPU of `verify` over `dbHash`, {case}");
    scores.add(what, ours / theirs, Target::AtMost(2.5), &detail);
    Ok(())
}

fn time_over_a_slow_link(scores: &mut Scores, pair: &Pair, case: &str) -> Result<()> {
    let links = pair.on_both(|side| SlowLink::to(&side.deployment.nodes[0], ROUND_TRIP))?;
    let verify = || expect(&mut verify_command(links.each_ref().map(SlowLink::uri)), 0);
    let [seconds] = least(2, [&mut || elapsed(verify)])?;
    let what =
        format!("Time of `verify` with a round trip of {} ms, {case}", ROUND_TRIP.as_millis());
    let detail = format!("as long as {:.0} round trips", seconds / ROUND_TRIP.as_secs_f64());
    scores.add_in(" s", what, seconds, Target::AtMost(4.5), &detail);
    Ok(())
}

fn memory(scores: &mut Scores, pair: &Pair, collections: u64) -> Result<()> {
    let usage = Usage::of(&mut verify_command(pair.uris()), &[])?;
    ensure!(usage.status.success(), "verify ended with {}", usage.status);
    let what = format!("Peak memory of `verify`, {collections} collections, standalones");
    let detail = format!("{:.2} s elapsed", usage.seconds);
    scores.add_in(" MB", what, usage.memory, Target::AtMost(60.0), &detail);
    Ok(())
}
