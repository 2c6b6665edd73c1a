//! Repairs through a mongos.

use bson::rawdoc;
use bsonhash_testbed::{Build, NEWEST_OF_EACH_SERIES, STANDARD_VERSION, Setup};

use super::exactness::plant_oddities;
use super::*;
use crate::sharding::{CLUSTER, shard, shard_by};

fn check_cluster(cluster: &Deployment, version: &str) {
    let case =
        Case::between(&OLD, cluster, &format!("repair_sharded_{}", version.replace('.', "")));
    shard(&case.target, "moved", "at.n", 100);
    let placed = |id: i32, n: i32, v: i32| rawdoc! { "_id": id, "at": { "n": n }, "v": v };
    // 1 stays in its place, 2 moves within a shard, and 3 to the other. 4 and 5 have second copies.
    case.source.insert("moved", [1, 2, 3, 4, 5, 6].map(|id| placed(id, 1, 0)));
    case.target
        .insert("moved", [placed(1, 1, 9), placed(2, 2, 0), placed(3, 200, 0), placed(7, 200, 0)]);
    case.target
        .insert("moved", [placed(4, 1, 0), placed(4, 200, 0), placed(5, 1, 9), placed(5, 200, 9)]);
    for collection in ["c", "keys"] {
        shard_by(&case.target, collection, doc! { "_id": "hashed" });
    }
    plant_oddities(&case, version);
    case.source.insert("unsharded", [placed(1, 1, 1), placed(2, 1, 1)]);
    case.target.insert("unsharded", [placed(2, 2, 2), placed(3, 2, 2)]);
    let mut job = Job::of(&case);
    for part in cluster.shards.iter().chain(cluster.config.as_deref()) {
        job.target = Place::new(part, case.target.name()).uri;
        job.apply().exits(2).says("give the address of the cluster's mongos");
    }
    check_round_trip(&case);

    Job::of(&case).run(&["--apply"]).exits(1).says("--delete-extra would delete");
    assert_eq!(
        case.target.collection("moved").count_documents(doc! { "_id": 4 }).run().unwrap(),
        2
    );
}

#[test]
fn shard_keys_and_second_copies_are_repaired() {
    check_cluster(&CLUSTER, STANDARD_VERSION);
}

/// The oldest series, unless `BSONHASH_TEST_VERSIONS` names others.
#[test]
fn a_cluster_of_another_series_is_repaired() {
    let versions = std::env::var("BSONHASH_TEST_VERSIONS");
    for version in versions.as_deref().unwrap_or(NEWEST_OF_EACH_SERIES[0]).split_whitespace() {
        let Some(build) = Build::version_for_test(version) else { return };
        println!("{version}");
        check_cluster(&Setup::new(&build).sharded(2).unwrap(), version);
    }
}

#[test]
fn a_collation_or_a_missing_shard_key_does_not_misroute_a_write() {
    let case = Case::between(&OLD, &CLUSTER, "repair_routed");
    shard(&case.target, "plain", "k", "m");
    case.source.insert("plain", [rawdoc! { "_id": 1, "v": 1 }, rawdoc! { "_id": 2, "k": "z" }]);
    case.target.insert("plain", [rawdoc! { "_id": 1, "v": 2 }, rawdoc! { "_id": 2 }]);

    let simple = doc! { "locale": "simple" };
    case.both(|side| {
        side.run(doc! { "create": "text", "collation": { "locale": "en", "strength": 1 } })
    });
    case.target.admin(doc! { "shardCollection": "repair_routed.text", "key": { "k": "hashed" }, "collation": simple });
    let document =
        |n: i32, v: i32| rawdoc! { "_id": format!("a{n}"), "k": format!("K{n}"), "v": v };
    case.source.insert("text", (0..20).map(|n| document(n, 1)));
    case.target.insert("text", (5..25).map(|n| document(n, 2)));
    check_round_trip(&case);
}
