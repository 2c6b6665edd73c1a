//! How much longer `verify` takes when a few documents differ.

use anyhow::Result;
use bson::{Document, doc};
use bsonhash_testbed::figures::{Target, scaled};
use bsonhash_testdata::generated::{Ids, id};

use super::data::generate;
use super::pair::Pair;
use super::side::{COLLECTION, Side};
use crate::score::{Scores, elapsed, least};

pub fn run(scores: &mut Scores) -> Result<()> {
    let (pair, count) = (Pair::of(Side::standalone)?, scaled(1_000_000));
    for ids in [Ids::Ordered, Ids::Random] {
        pair.load(generate(count, 200, ids))?;
        let chosen: Vec<_> = (0..10).map(|tenth| id(tenth * count / 10 + 4321, ids)).collect();
        let target = pair.target.database.collection::<Document>(COLLECTION);
        let time = |n_step: i32, differences| {
            target
                .update_many(doc! {"_id": {"$in": &chosen}}, doc! {"$inc": {"n": n_step}})
                .run()?;
            pair.target.deployment.checkpoint()?;
            elapsed(|| pair.verify(&[], differences))
        };
        // The ten documents are changed and changed back, so that the two cases can take turns.
        let [different, equal] = least(3, [&mut || time(1, 10), &mut || time(-1, 0)])?;
        let what =
            format!("Time of `verify` with 10 differences in a million over none, {ids:?} `_id`s");
        let detail = format!("{different:.2} s against {equal:.2} s");
        scores.add(what, different / equal, Target::AtMost(2.5), &detail);
    }
    Ok(())
}
