//! Sharded clusters.

use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use bson::{Bson, Document, doc, rawdoc};
use bsonhash_testbed::Deployment;

use crate::collections::{create_time_series, measurement};
use crate::lasting::Run;
use crate::support::*;
use crate::{documents, keys};

/// Two shards. The first has a secondary, and the second does not.
pub static CLUSTER: LazyLock<Deployment> =
    LazyLock::new(|| cluster(&[vec![loaded(), loaded()], vec![loaded()]]));

pub fn cluster(shards: &[Vec<bsonhash_testbed::Setup>]) -> Deployment {
    let cluster = Deployment::sharded(&loaded(), shards).unwrap();
    Place::new(&cluster, "admin").admin(doc! { "balancerStop": 1 });
    cluster
}

/// Shards an empty collection, with the keys from `middle` up on the second shard.
pub fn shard(place: &Place, collection: &str, field: &str, middle: impl Into<Bson>) {
    // A shard gives away one chunk at a time.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (namespace, middle) =
        (format!("{}.{collection}", place.name()), doc! { field: middle.into() });
    place.admin(doc! { "enableSharding": place.name(), "primaryShard": "shard0" });
    place.admin(doc! { "shardCollection": &namespace, "key": { field: 1 } });
    place.admin(doc! { "split": &namespace, "middle": &middle });
    place.admin(
        doc! { "moveChunk": &namespace, "find": middle, "to": "shard1", "_waitForDelete": true },
    );
}

pub fn shard_by(place: &Place, collection: &str, key: Document) {
    place.admin(doc! { "shardCollection": format!("{}.{collection}", place.name()), "key": key });
}

#[test]
fn a_replica_set_is_the_same_as_its_sharded_copy() {
    let case = Case::between(&SET, &CLUSTER, "to_sharded");
    shard(&case.target, "c", "n", 250);
    let case = case.filled(500);
    case.expect_every_way(&[], &[]);
    let outcome = case.verify(&[]);
    outcome
        .servers_hashed([true, true])
        .says("only the target has index n_1")
        .says("shard keys were not compared");

    case.target.delete("c", 10);
    case.target.set("c", 400, doc! { "x": 1 });
    case.target.run(doc! { "createIndexes": "c", "indexes": [{ "name": "x", "key": { "x": 1 } }] });
    case.expect_every_way(&[], &["c missing 10", "c changed 400", "c index x"]);
}

#[test]
fn every_key_and_odd_document_survives_a_router() {
    let case = Case::between(&OLD, &CLUSTER, "routed_keys");
    shard_by(&case.target, "c", doc! { "_id": "hashed" });
    keys::check_every_key(&case, &keys::ALL_KINDS, &[]);

    let case = Case::between(&OLD, &CLUSTER, "routed_documents");
    shard_by(&case.target, "c", doc! { "_id": "hashed" });
    shard_by(&case.target, "equal", doc! { "_id": "hashed" });
    documents::check_lookalikes(&case, &EVERY_WAY[..2]).servers_hashed([true, true]);
}

#[test]
fn two_shard_keys_differ_and_the_documents_are_still_compared() {
    let case = Case { source: Place::new(&CLUSTER, "by_id"), target: Place::new(&CLUSTER, "by_n") };
    shard(&case.source, "c", "_id", 100);
    shard(&case.target, "c", "n", 400);
    let case = case.filled(500);
    case.expect_every_way(&[], &["c shard key", "c index n_1"]);
    case.expect_every_way(&["--ignore-metadata=shard-keys"], &[]);
    case.target.set("c", 3, doc! { "x": 1 });
    case.verify(&["--range-size=50"]).expect(&["c shard key", "c index n_1", "c changed 3"]);
    verify(&case.source.uri, &Place::new(&CLUSTER.shards[1], "by_id").uri, &[])
        .exits(2)
        .says("one and the same");
}

#[test]
fn a_unique_shard_keys_index_must_be_on_both_sides() {
    let case = Case::between(&CLUSTER, &OLD, "unique_key");
    let namespace = format!("{}.c", case.source.name());
    case.source.admin(doc! { "shardCollection": namespace, "key": { "n": 1 }, "unique": true });
    case.filled(5).verify(&[]).expect(&["c index n_1"]);
}

#[test]
fn a_second_copy_of_an_id_on_another_shard_is_extra() {
    let case = Case::between(&OLD, &CLUSTER, "twice");
    shard(&case.target, "c", "n", 250);
    let case = case.filled(500);
    case.target.insert("c", [rawdoc! { "_id": 1, "n": 999 }]);
    case.expect_every_way(&[], &["c extra 1"]);

    // Sampling looks keys up, as a recheck does.
    case.target.insert("c", (2..250).map(|id| rawdoc! { "_id": id, "n": 999 }));
    let outcome = case.verify(&["--sample=25"]);
    assert!(
        outcome.exits(1).differences.iter().all(|it| it["kind"] == "extra"),
        "{}",
        outcome.said
    );
    assert!(outcome.differences.len() <= 50);
}

#[test]
fn an_orphan_is_not_counted_even_on_a_secondary() {
    let case = Case::between(&OLD, &CLUSTER, "orphan");
    shard(&case.target, "c", "_id", 250);
    let case = case.filled(500);
    Place::new(&CLUSTER.shards[0], "orphan").insert("c", [rawdoc! { "_id": 999 }]);
    let careless =
        format!("{}&readPreference=secondaryPreferred&readConcernLevel=available", case.target.uri);
    let secondary = Place::at(&CLUSTER.shards[0].nodes[1].uri(), "orphan");
    let operations = secondary.profile(|| {
        EVERY_WAY.iter().for_each(|way| _ = verify(&case.source.uri, &careless, way).is_same())
    });
    assert!(total(&operations, "docsExamined") >= 4 * 250, "the secondary was not read");
    case.verify(&["--count-only"]).exits(3);
}

#[test]
fn an_index_that_one_shard_lacks_is_a_difference() {
    let case = Case::between(&OLD, &CLUSTER, "uneven");
    shard(&case.target, "c", "_id", 5);
    let case = case.filled(10);
    case.both(|side| {
        side.run(doc! { "createIndexes": "c", "indexes": [{ "name": "i", "key": { "n": 1 } }] })
    });
    Place::new(&CLUSTER.shards[1], "uneven").run(doc! { "dropIndexes": "c", "index": "i" });
    case.verify(&[]).expect(&["c index i"]);
}

#[test]
fn a_sharded_time_series_is_compared_by_its_measurements() {
    let case = Case::between(&OLD, &CLUSTER, "sharded_series");
    case.both(create_time_series);
    case.both(|side| side.run(doc! { "createIndexes": "series", "indexes": [{ "name": "s", "key": { "sensor": "hashed" } }] }));
    shard_by(&case.target, "series", doc! { "sensor": "hashed" });
    case.both(|side| side.insert("series", (0..300).map(|n| measurement(n, n))));
    case.source.insert("series", [measurement(300, 0)]);
    case.expect_every_way(&[], &["series missing 300"]);
}

#[test]
fn a_shard_without_the_operator_is_noticed_behind_a_router_that_has_it() {
    let cluster = cluster(&[vec![loaded()], vec![stock()]]);
    let case = Case::between(&OLD, &cluster, "half_loaded");
    shard(&case.target, "c", "_id", 5);
    let case = case.filled(10);
    case.target.set("c", 7, doc! { "n": 0 });
    case.verify(&[]).expect(&["c changed 7"]).servers_hashed([true, false]);
}

#[test]
fn a_run_backs_off_while_a_shard_s_secondary_lags() {
    // Two of the three members make a majority, so writes go on without the last.
    let cluster = cluster(&[vec![loaded(); 3]]);
    let case = Case::between(&SET, &cluster, "lagging_shard").filled(10);
    let lagging = Place::at(&cluster.shards[0].nodes[2].uri(), "admin");
    let mut run = Run::following(&case, &[]);
    assert!(!run.log().contains("behind"), "{}", run.log());
    lagging.admin(doc! { "fsync": 1, "lock": true });
    let elsewhere = Place::new(&cluster, "busy").collection("c");
    run.wait("backing off", |status| {
        elsewhere.insert_one(doc! {}).run().unwrap();
        status["target"]["strain"].as_str().is_some_and(|it| it.contains("behind"))
    });
    lagging.admin(doc! { "fsyncUnlock": 1 });
    run.wait("recovery", |status| status["target"]["strain"].is_null());
    run.cutover().is_same().says("target: backing off");
}

#[test]
fn a_load_balancer_stands_in_for_the_routers() {
    let cluster = cluster(&[vec![loaded()]]);
    let case = Case::between(&OLD, &cluster, "balanced").filled(12_000);
    case.target.delete("c", 11_000);
    // These make the router's own port one for a load balancer.
    for point in
        ["loadBalancerSupportClientIsFromLoadBalancerPort", "clientIsConnectedToLoadBalancerPort"]
    {
        case.target.admin(doc! { "configureFailPoint": point, "mode": "alwaysOn" });
    }
    let uri = Proxy::load_balancer(&cluster.nodes[0]).uri("balanced");
    let uri = uri.replace("directConnection", "loadBalanced");
    verify(&case.source.uri, &uri, &[]).expect(&["c missing 11000"]).servers_hashed([true, true]);
    let doctor = Command::new(env!("CARGO_BIN_EXE_bsonhash")).args(["doctor", &uri]).output();
    assert!(doctor.as_ref().unwrap().status.success(), "{doctor:?}");
}
