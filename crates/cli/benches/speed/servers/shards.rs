//! Whether adding shards divides the work of `verify --state`, under a hashed `_id`.
//!
//! An even share is what a cluster of one shard spends on the same documents, divided by the number
//! of shards. So work that every shard repeats counts against the figure, as uneven work does.

use std::time::Duration;

use anyhow::Result;
use bsonhash_testbed::Deployment;
use bsonhash_testbed::figures::{Target, scaled};
use bsonhash_testdata::generated::Ids;

use super::data::generate;
use super::pair::Pair;
use super::side::Side;
use crate::score::Scores;

pub fn run(scores: &mut Scores) -> Result<()> {
    let source = Side::replica_set()?;
    let mut pair = Pair { source, target: Side::sharded(1)? };
    let mut on_one_shard = [None; 2];
    for shards in [1, 2, 4] {
        if shards > 1 {
            pair.target = Side::sharded(shards)?;
        }
        for (ids, on_one_shard) in [Ids::Ordered, Ids::Random].into_iter().zip(&mut on_one_shard) {
            pair.load(generate(scaled(600_000), 200, ids))?;
            let each = least_cpu_of_each_shard(&pair)?;
            let busiest = each.iter().copied().fold(0.0, f64::max);
            let share = *on_one_shard.get_or_insert(busiest) / shards as f64;
            let mean = each.iter().sum::<f64>() / shards as f64;
            let what =
                format!("CPU of the busiest shard of {shards} over an even share, {ids:?} `_id`s");
            let detail = format!(
                "{busiest:.3} s against {share:.3} s; {:.2}× the mean of these shards",
                busiest / mean
            );
            let target = if shards > 1 { Target::AtMost(1.25) } else { Target::None };
            scores.add(what, busiest / share, target, &detail);
        }
    }
    Ok(())
}

/// The CPU seconds that each of the target's shards spends on a run, at its best of three.
fn least_cpu_of_each_shard(pair: &Pair) -> Result<Vec<f64>> {
    let shards = &pair.target.deployment.shards;
    let used = || shards.iter().map(Deployment::cpu_time).collect::<Result<Vec<Duration>>>();
    let mut least = vec![f64::INFINITY; shards.len()];
    for _ in 0..3 {
        let before = used()?;
        pair.verify_with_state(&[], 0)?;
        for ((least, after), before) in least.iter_mut().zip(used()?).zip(before) {
            *least = least.min((after - before).as_secs_f64());
        }
    }
    Ok(least)
}
