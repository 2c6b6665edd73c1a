//! `verify --state` on random `_id`s at three times the cache, with five differences.
//!
//! Its rival is one digest of each side in stored order, which reads everything once and cannot
//! say what differs.

use anyhow::{Result, ensure};
use bson::{Bson, Document, RawDocumentBuf, doc};
use bsonhash_testbed::figures::Target;

use super::data::RandomKey;
use super::pair::Pair;
use super::side::{COLLECTION, Side, small_cache};
use crate::score::{Scores, size_name};

const DIFFERENCES: usize = 5;

struct Data {
    size: usize,
    key: RandomKey,
}

pub fn run(scores: &mut Scores) -> Result<()> {
    let mut pair = Pair::of(Side::replica_set)?;
    let large = Data { size: 2000, key: RandomKey::Uuid };
    for (data, target) in [
        (&Data { size: 200, key: RandomKey::ObjectId }, Target::AtMost(2.2)),
        (&Data { size: 700, key: RandomKey::Email }, Target::None),
        (&large, Target::AtMost(2.0)),
    ] {
        pair.on_both(|side| data.load(side))?;
        measure(scores, &pair, data, "between replica sets", target)?;
    }
    // The source still holds the last case's documents.
    pair.target = Side::sharded(2)?;
    large.load(&pair.target)?;
    measure(scores, &pair, &large, "into two shards", Target::AtMost(2.0))
}

impl Data {
    fn count(&self) -> u64 {
        3 * small_cache() / self.size as u64
    }

    fn load(&self, side: &Side) -> Result<()> {
        side.load((0..self.count()).map(|index| self.key.document(index, self.size)))
    }

    /// Changes three documents, deletes one and adds one, so that the counts still agree.
    fn damage(&self, side: &Side) -> Result<()> {
        let collection = side.database.collection::<RawDocumentBuf>(COLLECTION);
        let at_fifth = |fifth: u64| {
            anyhow::Ok(doc! {"_id": Bson::try_from(self.key.id(fifth * self.count() / 5))?})
        };
        for fifth in 1..=3 {
            collection.update_one(at_fifth(fifth)?, doc! {"$inc": {"n": 1}}).run()?;
        }
        collection.delete_one(at_fifth(4)?).run()?;
        collection.insert_one(self.key.document(self.count(), self.size)).run()?;
        side.deployment.checkpoint()
    }
}

fn measure(
    scores: &mut Scores,
    pair: &Pair,
    data: &Data,
    route: &str,
    target: Target,
) -> Result<()> {
    data.damage(&pair.target)?;
    pair.shrink_caches()?;
    let digests = || pair.on_both(|side| digest(side, data.count())).map(drop);
    let [floor, ours] =
        pair.least_costs(2, [&digests, &|| pair.verify_with_state(&[], DIFFERENCES)])?;
    let what = format!(
        "Server CPU of `verify --state` over one digest, {} with {}, {route}",
        size_name(data.size),
        data.key.name()
    );
    let detail = format!(
        "{:.2} s against {:.2} s; {:.2} s elapsed against {:.2} s; {:.1} B of traffic a document",
        ours.server_cpu,
        floor.server_cpu,
        ours.elapsed,
        floor.elapsed,
        ours.traffic / data.count() as f64
    );
    scores.add(what, ours.server_cpu / floor.server_cpu, target, &detail);
    Ok(())
}

fn digest(side: &Side, count: u64) -> Result<()> {
    let term = doc! {"$bsonHashTerm": {"input": "$$ROOT", "algorithm": "fnv1a_64"}};
    let group = doc! {"$group": {"_id": null, "count": {"$sum": 1}, "digest": {"$sum": term}}};
    let collection = side.database.collection::<Document>(COLLECTION);
    let sums = collection.aggregate([group]).run()?.next().transpose()?.unwrap_or_default();
    ensure!(sums.get_i32("count")? as u64 == count, "the digest missed documents: {sums}");
    Ok(())
}
