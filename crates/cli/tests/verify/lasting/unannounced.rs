//! Changes that make no change event.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bson::{Bson, Document, doc, rawdoc};
use bsonhash_testbed::{Build, Deployment, Setup};
use bsonhash_verify::endpoint::Endpoint;
use bsonhash_verify::endpoint::feed::{Effect, Interest, Position};
use bsonhash_verify::endpoints::{self, MongoSettings};
use bsonhash_verify::model::Namespace;

use super::Run;
use crate::access::{as_user, make_root};
use crate::sharding::{cluster, shard};
use crate::support::*;

/// Servers whose `applyOps` is atomic, and which let a chunk move onto an orphan.
fn series_6() -> Option<Setup> {
    Build::version_for_test("6.0.16").map(|build| Setup::new(&build))
}

fn connect(uri: &str) -> Arc<dyn Endpoint> {
    let settings = MongoSettings {
        read_from: None,
        stall_timeout: Duration::from_secs(30),
        workers: NonZeroUsize::MIN,
        client_hashing: false,
        accept_renumbered_arrays: false,
    };
    endpoints::connect(uri, &settings).unwrap()
}

fn everything() -> Interest<'static> {
    Interest { is_wanted: Box::new(|_| true), needs_moved_keys: true }
}

pub fn uuid(place: &Place, collection: &str) -> Bson {
    let reply = place.run(doc! { "listCollections": 1, "filter": { "name": collection } });
    let entries = reply.get_document("cursor").unwrap().get_array("firstBatch").unwrap();
    let info = entries[0].as_document().unwrap().get_document("info").unwrap();
    info.get("uuid").unwrap().clone()
}

fn move_chunk(place: &Place, collection: &str, bounds: [Document; 2], to: &str) {
    let namespace = format!("{}.{collection}", place.name());
    place.admin(
        doc! { "moveChunk": namespace, "bounds": bounds.to_vec(), "to": to, "_waitForDelete": true },
    );
}

/// Leaves a document on the second shard, which owns no chunk that holds it.
fn leave_orphan(cluster: &Deployment, place: &Place, collection: &str, orphan: Document) {
    Place::new(&cluster.shards[1], place.name())
        .collection(collection)
        .insert_one(orphan)
        .run()
        .unwrap();
}

#[test]
fn an_atomic_apply_ops_is_followed() {
    let Some(setup) = series_6() else { return };
    let set = setup.replica_set(1).unwrap();
    let case = Case::between(&SET, &set, "applied").filled(10);
    case.both(|side| side.insert("other", numbered(1)));
    let mut run = Run::following(&case, &[]);

    case.target.replay("c", doc! { "_id": 1, "n": -1 });
    run.wait_for_differences(&["c changed 1"]);

    // These are read from the stored position. The last goes to the collection with its UUID.
    run.kill();
    let delete = doc! { "op": "d", "ns": "applied.c", "o": { "_id": 2 } };
    let nested = doc! { "op": "c", "ns": "admin.$cmd", "o": { "applyOps": [delete] } };
    case.target.admin(doc! { "applyOps": [nested] });
    let misnamed = doc! {
        "op": "u", "ns": "applied.other", "ui": uuid(&case.target, "c"),
        "o2": { "_id": 3 }, "o": { "_id": 3, "n": -1 },
    };
    case.target.admin(doc! { "applyOps": [misnamed] });
    run.follow(&[]);
    let outcome = run.cutover();
    outcome.expect(&["c changed 1", "c missing 2", "c changed 3"]).never_says("verifying again");
}

#[test]
fn an_atomic_apply_ops_on_a_shard_is_followed() {
    let Some(setup) = series_6() else { return };
    let cluster = setup.sharded(2).unwrap();
    let case = Case::between(&SET, &cluster, "applied_on_shard");
    case.target.admin(doc! { "balancerStop": 1 });
    shard(&case.target, "c", "_id", 5);
    let case = case.filled(10);
    let mut run = Run::following(&case, &[]);

    Place::new(&cluster.shards[1], "applied_on_shard").replay("c", doc! { "_id": 7, "n": -1 });
    run.cutover().expect(&["c changed 7"]);
}

#[test]
fn a_chunk_that_moves_onto_an_orphan_is_followed() {
    let Some(setup) = series_6() else { return };
    let cluster = setup.sharded(2).unwrap();
    let case = Case::between(&SET, &cluster, "uncovered");
    case.target.admin(doc! { "balancerStop": 1 });
    case.target.admin(doc! { "enableSharding": "uncovered", "primaryShard": "shard0" });
    let case = case.filled(10);
    let target = &case.target;
    // The only index for this shard key has a further field.
    case.both(|side| {
        let index = doc! { "name": "longer", "key": { "n": 1, "m": 1, "x": -1 } };
        side.run(doc! { "createIndexes": "c", "indexes": [index] });
        let index = doc! { "name": "hashed", "key": { "n": "hashed" } };
        side.run(doc! { "createIndexes": "h", "indexes": [index] });
        side.insert("h", numbered(10));
    });
    target.admin(doc! { "shardCollection": "uncovered.c", "key": { "n": 1, "m": 1 } });
    target.admin(doc! { "shardCollection": "uncovered.h", "key": { "n": "hashed" } });
    let key = |n: Bson| doc! { "n": n, "m": Bson::MinKey };
    let end = doc! { "n": Bson::MaxKey, "m": Bson::MaxKey };
    for middle in [5, 100] {
        target.admin(doc! { "split": "uncovered.c", "middle": key(middle.into()) });
    }
    move_chunk(target, "c", [key(100.into()), end], "shard1");
    let hash = |n: Bson| doc! { "n": n };
    let nearly_last = Bson::Int64(i64::MAX - 1);
    target.admin(doc! { "split": "uncovered.h", "middle": hash(nearly_last.clone()) });
    move_chunk(target, "h", [hash(nearly_last.clone()), hash(Bson::MaxKey)], "shard1");
    leave_orphan(&cluster, target, "c", doc! { "_id": 50, "n": 50 });
    leave_orphan(&cluster, target, "h", doc! { "_id": 60, "n": 60 });
    let mut run = Run::following(&case, &[]);
    run.wait_for_differences(&[]);

    move_chunk(target, "h", [hash(Bson::MinKey), hash(nearly_last)], "shard1");
    assert_eq!(target.collection("h").count_documents(doc! {}).run().unwrap(), 11);
    run.cutover().expect(&["h extra 60"]);

    // A split and a merge rewrite the moved chunk before the run can see it.
    move_chunk(target, "c", [key(5.into()), key(100.into())], "shard1");
    target.admin(doc! { "split": "uncovered.c", "middle": key(20.into()) });
    target.admin(doc! { "mergeChunks": "uncovered.c", "bounds": [key(5.into()), key(100.into())] });
    run.follow(&[]);
    run.cutover().expect(&["h extra 60", "c extra 50"]).never_says("verifying again");
}

#[test]
fn a_restored_set_is_noticed_without_access_to_its_oplog() {
    let setup = loaded().with_key_file().unwrap();
    let mut set = setup.replica_set(1).unwrap();
    let add_reader = |root: &str| {
        let roles = [doc! { "role": "read", "db": "made_anew" }];
        let user = doc! { "createUser": "reader", "pwd": crate::access::PASSWORD, "roles": roles.to_vec() };
        Place::at(root, "admin").run(user);
    };
    let root = make_root(&set.uri());
    add_reader(&root);
    let case =
        Case { source: Place::new(&SET, "made_anew"), target: Place::at(&root, "made_anew") };
    case.both(|side| side.insert("c", [rawdoc! { "_id": 1 }]));
    // The set has held more elections than one that is new.
    for _ in 0..2 {
        case.target
            .admin(doc! { "replSetStepDown": 1, "force": true, "secondaryCatchUpPeriodSecs": 0 });
        let member = Place::at(&set.nodes[0].uri(), "admin");
        bsonhash_testbed::wait_for("an election", || {
            Ok(member.database.run_command(doc! { "replSetStepUp": 1 }).run()?)
        })
        .unwrap();
        set.wait_until_healthy().unwrap();
    }
    let reader = as_user(&Place::new(&set, "made_anew").uri, "reader");
    let mut run = Run::between(&case.source.uri, &reader);
    run.follow(&[]);
    run.cutover().is_same();

    let create = doc! { "op": "c", "ns": "made_anew.$cmd", "ui": uuid(&case.target, "c"), "o": { "create": "c" } };
    set.nodes[0].kill().unwrap();
    set.nodes[0].erase_data().unwrap();
    set.nodes[0].restart(&setup).unwrap();
    let members = [doc! { "_id": 0, "host": set.nodes[0].address() }];
    Place::at(&set.nodes[0].uri(), "admin")
        .run(doc! { "replSetInitiate": { "_id": "set", "members": members.to_vec() } });
    set.wait_until_healthy().unwrap();
    let root = make_root(&set.uri());
    add_reader(&root);
    Place::at(&set.nodes[0].uri(), "admin").run(doc! { "applyOps": [create] });
    run.follow(&[]);
    run.cutover().expect(&["c missing 1"]).says("target: oplog history");
}

#[test]
fn only_the_keys_of_a_moved_chunk_are_named() {
    let cluster = cluster(&[vec![loaded()], vec![loaded()]]);
    let place = Place::new(&cluster, "only_moved");
    shard(&place, "c", "n", 6000);
    place.insert("c", numbered(6010));
    let endpoint = connect(&place.uri);
    let feed = endpoint.feed().unwrap();
    let start = feed.now().unwrap();
    assert!(feed.streams(None).unwrap().contains(&"$chunks".to_owned()));
    let is_wanted = Box::new(|name: &Namespace| name.database == "only_moved");
    let mut cursor = feed
        .open("$chunks", &Position::at(start), Interest { is_wanted, needs_moved_keys: true })
        .unwrap();
    let mut batch_sizes = || {
        let (now, mut sizes) = (feed.now().unwrap(), Vec::new());
        loop {
            let batch = cursor.next_batch(Some(now)).unwrap();
            assert!(batch.changes.iter().all(|it| matches!(it.effect, Effect::Moved(Some(_)))));
            sizes.extend(Some(batch.changes.len()).filter(|size| *size > 0));
            if batch.through >= now {
                return sizes;
            }
        }
    };

    let [least, middle] = [doc! { "n": Bson::MinKey }, doc! { "n": 6000 }];
    place.admin(doc! { "split": "only_moved.c", "middle": { "n": 10 } });
    place.admin(doc! { "mergeChunks": "only_moved.c", "bounds": [&least, &middle] });
    assert_eq!(batch_sizes(), [0; 0]);
    place.admin(doc! { "split": "only_moved.c", "middle": { "n": 5990 } });
    move_chunk(&place, "c", [least, doc! { "n": 5990 }], "shard1");
    assert_eq!(batch_sizes(), [5000, 990]);
    assert_eq!(batch_sizes(), [0; 0]);
}

#[test]
fn a_set_with_no_majority_opens_no_stream() {
    let mut set = stock().replica_set(2).unwrap();
    let place = Place::at(&format!("{}&w=1", set.nodes[0].uri()), "outvoted");
    set.nodes[1].kill().unwrap();
    place.collection("c").insert_one(doc! {}).run().unwrap();
    let endpoint = connect(&place.uri);
    let feed = endpoint.feed().unwrap();
    let start = Position::at(feed.now().unwrap());
    let error = feed.open("outvoted", &start, everything()).err().unwrap();
    assert!(format!("{error:#}").contains("majority"), "{error:#}");
}

#[test]
fn a_set_without_majority_reads_opens_no_stream() {
    let Some(build) = Build::version_for_test("4.2.15") else { return };
    let setup = Setup::new(&build).mongod_args(["--enableMajorityReadConcern=false"]);
    let set = setup.replica_set(1).unwrap();
    let endpoint = connect(&set.uri());
    let feed = endpoint.feed().unwrap();
    let start = Position::at(feed.now().unwrap());
    let error = feed.open("*", &start, everything()).err().unwrap();
    assert!(format!("{error:#}").contains("majority read concern"), "{error:#}");
}
