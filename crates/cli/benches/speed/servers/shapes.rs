//! The operator and `verify` on 200 MB of each shape of document, in the servers' caches.

use anyhow::Result;
use bson::{Document, RawDocumentBuf, doc};
use bsonhash_testbed::figures::{Target, scaled};
use bsonhash_testdata::generated::{Ids, id};

use super::data::generate;
use super::db_hash;
use super::pair::Pair;
use super::side::{COLLECTION, Side};
use crate::score::{Scores, least, size_name};

/// Scores the operator against the best that a stock server has, beside a scan that hashes nothing.
fn operator(pair: &Pair, scores: &mut Scores, name: &str, target: Target) -> Result<()> {
    let (database, node) = (&pair.source.database, &pair.source.deployment.nodes[0]);
    let admin = node.client()?.database("admin");
    let set_engine = |engine: &str| {
        let command = doc! {"setParameter": 1, "internalQueryFrameworkControl": engine};
        admin.run_command(command).run()
    };
    let collection = database.collection::<Document>(COLLECTION);
    // Unlike `$max`, `$last` costs the same whatever the type of the result.
    let scan = |expression: Document| {
        let before = node.cpu_time()?;
        collection
            .aggregate([doc! {"$group": {"_id": null, "last": {"$last": expression}}}])
            .run()?;
        Ok(node.cpu_time()? - before)
    };
    let default_engine = set_engine("forceClassicEngine")?;
    let [theirs, ours, floor] = least(
        5,
        [
            &mut || {
                scan(doc! {"$toHashedIndexKey": {"$_internalKeyStringValue": {"input": "$$ROOT"}}})
            },
            &mut || scan(doc! {"$bsonHash": {"input": "$$ROOT", "algorithm": "fnv1a_64"}}),
            &mut || scan(doc! {"$bsonSize": "$$ROOT"}),
        ],
    )?;
    set_engine(default_engine.get_str("was")?)?;
    let each = ours * 1e9 / collection.estimated_document_count().run()? as f64;
    let detail = format!("{each:.0} ns a document; `$bsonSize` would be {:.1}×", theirs / floor);
    let what = format!("Operator, {name}, against `$toHashedIndexKey`");
    scores.add(what, theirs / ours, target, &detail).is_headline = name.ends_with('B');
    Ok(())
}

pub fn run(scores: &mut Scores) -> Result<()> {
    let bytes = scaled(200_000_000) as usize;
    let pair = Pair::of(Side::standalone)?;
    let score_verify = |scores: &mut Scores, name: &str, target| {
        let what = format!("`verify`, {name}");
        db_hash::score(scores, &pair, what, Target::AtLeast(target), || pair.verify(&[], 0))
    };
    for (size, for_operator, for_verify) in [(200, 2.6, 1.5), (2000, 5.5, 2.2), (50_000, 8.5, 4.5)]
    {
        pair.load(generate((bytes / size) as u64, size, Ids::Ordered))?;
        operator(&pair, scores, &size_name(size), Target::AtLeast(for_operator))?;
        score_verify(scores, &size_name(size), for_verify)?;
    }
    pair.load(generate((bytes / 200) as u64, 200, Ids::Random))?;
    score_verify(scores, "200 B with random `_id`s", 4.0)?;

    let Some(data) = bsonhash_testdata::folder("the servers' benchmark on real documents") else {
        return Ok(());
    };
    let samples = bsonhash_testdata::samples(&data).into_iter();
    let real: Vec<_> =
        samples.filter(|it| it.name.ends_with(".bson")).flat_map(|it| it.documents).collect();
    let real_bytes: usize = real.iter().map(Vec::len).sum();
    // Each begins with an ObjectId `_id`, which every copy replaces with a new one.
    let copy = |index: usize| {
        let (bytes, new_id) = (&real[index % real.len()], id(index as u64, Ids::Ordered).bytes());
        RawDocumentBuf::from_bytes([&bytes[..9], &new_id, &bytes[21..]].concat()).expect("BSON")
    };
    pair.load((0..bytes / real_bytes * real.len()).map(copy))?;
    let name = format!("real dumps ({} B each)", real_bytes / real.len());
    operator(&pair, scores, &name, Target::AtLeast(2.6))?;
    score_verify(scores, &name, 1.5)
}
