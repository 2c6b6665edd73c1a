//! Following a sharded cluster.

use bson::{doc, rawdoc};

use super::Run;
use crate::sharding::{CLUSTER, shard};
use crate::support::*;

#[test]
fn rechecks_see_every_shard_and_no_orphan() {
    let case = Case::between(&SET, &CLUSTER, "followed_shards");
    shard(&case.target, "c", "n", 250);
    let case = case.filled(500);
    let mut run = Run::following(&case, &["--read-preference=secondaryPreferred"]);
    run.wait("the headroom", |status| status["target"]["headroom_seconds"].is_u64());

    case.target.insert("c", [rawdoc! { "_id": 1, "n": 999 }]);
    Place::new(&CLUSTER.shards[0], "followed_shards")
        .insert("c", [rawdoc! { "_id": 499, "n": 999 }]);
    case.source.delete("c", 499);
    case.target.collection("c").delete_one(doc! { "_id": 499, "n": 499 }).run().unwrap();
    case.both(|side| side.set("c", 3, doc! { "x": 1 }));
    // This moves the document to the other shard, in a transaction.
    let moved = case.target.collection("c");
    moved.update_one(doc! { "_id": 4, "n": 4 }, doc! { "$set": { "n": 400 } }).run().unwrap();
    run.cutover().expect(&["c extra 1", "c changed 4"]);

    // Deleting either copy names the one `_id`. The other shard is idle throughout.
    run.follow(&[]);
    moved.delete_one(doc! { "_id": 1, "n": 1 }).run().unwrap();
    run.cutover().expect(&["c changed 1", "c changed 4"]);
    run.verify(&[]).expect(&["c changed 1", "c changed 4"]);
}

#[test]
fn a_new_shard_key_is_noticed() {
    let case =
        Case { source: Place::new(&CLUSTER, "keyed_a"), target: Place::new(&CLUSTER, "keyed_b") };
    let case = case.filled(10);
    let mut run = Run::following(&case, &[]);
    case.source.admin(doc! { "shardCollection": "keyed_a.c", "key": { "_id": 1 } });
    run.cutover().expect(&["c shard key"]);
}
