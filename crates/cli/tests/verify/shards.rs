//! Definitions that differ from one shard to another.

use bson::{Document, doc};
use bsonhash_testbed::{Build, Deployment, NEWEST_OF_EACH_SERIES, Setup, tools};
use serde_json::json;

use crate::collections::{create_time_series, create_variety, measurement};
use crate::sharding::{CLUSTER, shard};
use crate::support::*;

fn expiring(seconds: i32) -> Document {
    let index = doc! { "name": "ttl", "key": { "at": 1 }, "expireAfterSeconds": seconds };
    doc! { "createIndexes": "c", "indexes": [index] }
}

fn expire_after(seconds: i32) -> Document {
    doc! { "collMod": "c", "index": { "name": "ttl", "expireAfterSeconds": seconds } }
}

/// Checks an extra TTL index, and then another expiry, on the second shard only.
fn check_indexes(cluster: &Deployment, database: &str) {
    let case = Case::between(&OLD, cluster, database);
    shard(&case.target, "c", "_id", 5);
    let (case, second) = (case.filled(10), Place::new(&cluster.shards[1], database));
    second.run(expiring(100_000_000));
    let outcome = case.verify(&[]);
    let found = &outcome.expect(&["c index ttl"]).differences[0]["target"];
    assert_eq!((&found["incomplete"], &found["shards"]["shard0"]), (&json!(true), &json!(null)));

    case.both(|side| side.run(expiring(100_000_000)));
    case.verify(&[]).is_same();
    second.run(expire_after(60));
    let outcome = case.verify(&[]);
    let found = &outcome.expect(&["c index ttl"]).never_says("incomplete").differences[0]["target"];
    let expiry = |shard: &str| found["shards"][shard]["expireAfterSeconds"]["$numberInt"].clone();
    assert_eq!([expiry("shard0"), expiry("shard1")], ["100000000", "60"]);
}

#[test]
fn an_index_that_differs_on_one_shard_is_a_difference() {
    check_indexes(&CLUSTER, "uneven_index");
}

#[test]
fn the_oldest_series_shows_each_shard_s_indexes_too() {
    if !tools::can_install("sharding 4.2") {
        return;
    }
    let cluster =
        Setup::new(&Build::version(NEWEST_OF_EACH_SERIES[0]).unwrap()).sharded(2).unwrap();
    Place::new(&cluster, "admin").admin(doc! { "balancerStop": 1 });
    check_indexes(&cluster, "uneven_old");
    check_shard_without_chunks(&cluster, "no_chunk_old", expiring(60));
}

#[test]
fn an_option_that_differs_on_one_shard_is_a_difference() {
    let case = Case::between(&OLD, &CLUSTER, "uneven_option");
    shard(&case.target, "c", "_id", 5);
    let case = case.filled(10);
    let validate = doc! { "collMod": "c", "validator": { "n": { "$gte": 0 } } };
    Place::new(&CLUSTER.shards[1], "uneven_option").run(validate.clone());
    case.verify(&[]).expect(&["c option validator"]).says("shard1");
    case.both(|side| side.run(validate.clone()));
    case.verify(&[]).is_same();
}

#[test]
fn two_sides_that_are_uneven_alike_still_differ() {
    let place = |name| Place::new(&CLUSTER, name);
    let case = Case { source: place("alike_1"), target: place("alike_2") };
    case.both(|side| {
        shard(side, "c", "_id", 5);
        let second = Place::new(&CLUSTER.shards[1], side.name());
        second.run(expiring(60));
        second.run(doc! { "collMod": "c", "validationLevel": "off" })
    });
    case.filled(10).verify(&[]).expect(&["c index ttl", "c option validationLevel"]);
}

/// Moves every chunk off the primary shard, and then changes the copy that is left there.
fn check_shard_without_chunks(cluster: &Deployment, database: &str, change: Document) {
    let case = Case::between(&OLD, cluster, database);
    shard(&case.target, "c", "_id", 5);
    let namespace = format!("{database}.c");
    case.target.admin(
        doc! { "moveChunk": namespace, "find": { "_id": 0 }, "to": "shard1", "_waitForDelete": true },
    );
    Place::new(&cluster.shards[0], database).run(change);
    case.filled(10).verify(&[]).is_same();
}

#[test]
fn a_shard_that_owns_no_chunk_does_not_count() {
    check_shard_without_chunks(&CLUSTER, "no_chunk_index", expiring(60));
    let change = doc! { "collMod": "c", "validationLevel": "off" };
    check_shard_without_chunks(&CLUSTER, "no_chunk_option", change);
}

#[test]
fn every_kind_of_definition_is_the_same_in_a_shard_s_catalog() {
    let case = Case::between(&OLD, &CLUSTER, "shard_variety");
    let clustered = doc! { "key": { "_id": 1 }, "unique": true };
    case.both(|side| {
        create_variety(side);
        side.run(
            doc! { "create": "clustered", "clusteredIndex": &clustered, "expireAfterSeconds": 60 },
        );
        side.run(doc! {
            "create": "series", "timeseries": { "timeField": "at", "granularity": "hours" },
            "expireAfterSeconds": 60, "collation": { "locale": "fr" },
        })
    });
    case.verify(&[]).is_same();
}

#[test]
fn a_time_series_that_differs_on_one_shard_is_a_difference() {
    let case = Case::between(&OLD, &CLUSTER, "uneven_series");
    case.target.admin(doc! { "enableSharding": "uneven_series", "primaryShard": "shard0" });
    case.both(create_time_series);
    let index = |name: &str, key| {
        doc! { "createIndexes": "series", "indexes": [{ "name": name, "key": key }] }
    };
    case.both(|side| side.run(index("s", doc! { "sensor": "hashed" })));
    let key = doc! { "sensor": "hashed" };
    case.target.admin(doc! { "shardCollection": "uneven_series.series", "key": key });
    case.both(|side| side.insert("series", (0..30).map(|n| measurement(n, n))));
    case.verify(&[]).is_same();

    let second = Place::new(&CLUSTER.shards[1], "uneven_series");
    second.run(index("a", doc! { "a": 1 }));
    second.run(doc! { "collMod": "series", "expireAfterSeconds": 1_500_000_000 });
    case.verify(&[]).expect(&["series index a", "series option expireAfterSeconds"]);
}
