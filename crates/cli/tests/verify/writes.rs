//! Writes during a run that does not follow them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};

use bson::{DateTime, doc, rawdoc};
use bsonhash_testbed::{Deployment, Node, wait_for};

use crate::collections::create_time_series;
use crate::sharding::{self, cluster, shard};
use crate::support::*;

/// The start of a `find` on the collection `c`, in BSON.
const FIND_IN_C: &str = "find\0\x02\0\0\0c\0";

/// Runs with `act` done on the source just before it is first asked for a digest.
fn during_the_scan(
    source: &'static Deployment,
    database: &'static str,
    act: fn(&Place),
) -> Outcome {
    let case = Case::between(source, &NEW, database).filled(1500);
    let proxy = Proxy::once_before(&source.nodes[0], DIGEST, move || {
        act(&Place::new(source, database));
        true
    });
    let outcome = verify(&proxy.uri(database), &case.target.uri, &[]);
    assert!(proxy.has_fired());
    outcome
}

#[test]
fn a_clean_run_is_partial_if_there_were_writes() {
    let there_and_back = |place: &Place| {
        place.set("c", 1, doc! { "n": 2 });
        place.set("c", 1, doc! { "n": 1 });
    };
    during_the_scan(&OLD, "written", there_and_back)
        .exits(3)
        .says("source: written to during the run");
    during_the_scan(&SET, "written_set", there_and_back).exits(3).says("stop the writes");
    // The server's own count of write operations leaves this out.
    let merged_there_and_back = |place: &Place| {
        for step in [1, -1] {
            let pipeline =
                [doc! { "$set": { "n": { "$add": ["$n", step] } } }, doc! { "$merge": "c" }];
            place.collection("c").aggregate(pipeline).run().unwrap();
        }
    };
    during_the_scan(&SET, "merged", merged_there_and_back).exits(3).says("written to");
    during_the_scan(&OLD, "created", |place| place.insert("late", numbered(1)))
        .exits(3)
        .says("created.late was created");
    let elsewhere =
        |place: &Place| Place::new(&OLD, &format!("{}_2", place.name())).insert("c", numbered(1));
    during_the_scan(&OLD, "written_beside", elsewhere).is_same();
}

#[test]
fn a_transaction_counts_as_a_write() {
    let outcome = during_the_scan(&SET, "transaction", |place| {
        let (mut session, collection) =
            (place.client.start_session().run().unwrap(), place.collection("c"));
        session.start_transaction().run().unwrap();
        for n in [2, 1] {
            collection
                .update_one(doc! { "_id": 1 }, doc! { "$set": { "n": n } })
                .session(&mut session)
                .run()
                .unwrap();
        }
        session.commit_transaction().run().unwrap();
    });
    outcome.exits(3);
}

/// Runs with `act` done once all is compared, just before the source is first asked for its time or
/// its count of commits.
pub fn after_the_scan(
    source: &Node,
    case: &Case,
    flags: &[&str],
    act: impl Fn() + Send + Sync + 'static,
) -> Outcome {
    const READ: usize = 1;
    const DONE: usize = 2;
    let stage = Arc::new(AtomicUsize::new(0));
    let (reached, is_probing) = (stage.clone(), AtomicBool::new(false));
    let is_router =
        Place::at(&source.uri(), "admin").run(doc! { "isMaster": 1 }).contains_key("msg");
    let proxy = Proxy::new(source, move |request| {
        let holds = |text: &str| find(request, text.as_bytes()).is_some();
        let begins_proof = if is_router {
            holds("listDatabases")
        } else {
            // A health probe lists the databases, and then asks what a reading of the time asks.
            is_probing
                .fetch_or(holds("listDatabases") && holds("authorizedDatabases\0\x01"), SeqCst);
            holds("serverStatus")
                || holds("isMaster") && !holds("helloOk") && !is_probing.swap(false, SeqCst)
        };
        if begins_proof && reached.compare_exchange(READ, DONE, SeqCst, SeqCst).is_ok() {
            act();
        } else if holds("$$ROOT") && !holds("$collStats") || holds(FIND_IN_C) {
            reached.fetch_max(READ, SeqCst);
        }
        true
    });
    let outcome = verify(&proxy.uri(case.source.name()), &case.target.uri, flags);
    assert_eq!(stage.load(SeqCst), DONE, "{}", outcome.said);
    outcome
}

#[test]
fn an_uncounted_update_to_a_small_collection_is_noticed_however_it_was_read() {
    let case = Case::between(&SET, &NEW, "small_replayed").filled(100);
    for way in EVERY_WAY {
        let replay =
            |n: i32| Place::new(&SET, "small_replayed").replay("c", doc! { "_id": 1, "n": n });
        after_the_scan(&SET.nodes[0], &case, way, move || replay(2)).exits(3).says("written to");
        replay(1);
        after_the_scan(&SET.nodes[0], &case, way, || ()).is_same();
    }

    let case = Case::between(&SET, &NEW, "capped_replayed");
    case.both(|side| side.run(doc! { "create": "c", "capped": true, "size": 4096 }));
    let replay = || Place::new(&SET, "capped_replayed").replay("c", doc! { "_id": 1, "n": 2 });
    after_the_scan(&SET.nodes[0], &case.filled(3), &[], replay).exits(3).says("written to");
}

#[test]
fn an_index_that_changes_after_it_was_compared_is_noticed() {
    let create = |name: &str| {
        let index = doc! { "name": name, "key": { name: 1 }, "expireAfterSeconds": 60 };
        doc! { "createIndexes": "c", "indexes": [index] }
    };
    let changes = [
        doc! { "dropIndexes": "c", "index": "at" },
        doc! { "collMod": "c", "index": { "name": "at", "expireAfterSeconds": 1 } },
        create("other"),
    ];
    for (number, change) in changes.iter().enumerate() {
        for (documents, flags, exit) in
            [(10, &[][..], 3), (1500, &[], 3), (20, &["--ignore-metadata=indexes"], 0)]
        {
            let name = format!("reindexed_{number}_{documents}");
            let case = Case::new(&name).filled(documents);
            case.both(|side| side.run(create("at")));
            let change = change.clone();
            let act = move || _ = Place::new(&OLD, &name).run(change.clone());
            let outcome = after_the_scan(&OLD.nodes[0], &case, flags, act);
            assert_eq!(outcome.exits(exit).said.contains("source: indexes changed"), exit == 3);
        }
    }
}

#[test]
fn a_shard_key_that_changes_after_it_was_compared_is_noticed() {
    let case = Case::between(&sharding::CLUSTER, &SET, "sharded_late").filled(10);
    let act = || {
        let command = doc! { "shardCollection": "sharded_late.c", "key": { "_id": 1 } };
        Place::new(&sharding::CLUSTER, "sharded_late").admin(command);
    };
    after_the_scan(&sharding::CLUSTER.nodes[0], &case, &[], act)
        .exits(3)
        .says("source: shard keys changed");
}

#[test]
fn a_server_that_hides_its_counts_for_encrypted_fields_still_shows_writes() {
    let case =
        Case { source: Place::new(&SET, "encrypted"), target: Place::new(&SET, "encrypted_copy") };
    case.both(|side| side.run(doc! { "create": "c", "encryptedFields": { "fields": [] } }));
    let case = case.filled(10);
    case.verify(&[]).is_same();
    let update = || Place::new(&SET, "encrypted").set("c", 1, doc! { "n": 2 });
    after_the_scan(&SET.nodes[0], &case, &[], update).exits(3).says("written to");
}

#[test]
fn measurements_that_expire_are_noticed() {
    let server = loaded().args(["--setParameter=ttlMonitorSleepSecs=1"]).standalone().unwrap();
    let expire = |uri: &str, enabled: bool| {
        Place::at(uri, "admin").run(doc! { "setParameter": 1, "ttlMonitorEnabled": enabled });
    };
    expire(&server.uri(), false);
    let case = Case::between(&server, &NEW, "expiring");
    case.both(create_time_series);
    case.source.run(doc! { "collMod": "series", "expireAfterSeconds": 1 });
    case.both(|side| side.insert("series", [rawdoc! { "_id": 1, "at": DateTime::from_millis(5) }]));
    let (uri, series) = (server.uri(), case.source.collection("series"));
    let outcome =
        after_the_scan(&server.nodes[0], &case, &["--ignore-metadata=options"], move || {
            expire(&uri, true);
            let is_empty = || {
                anyhow::ensure!(series.find_one(doc! {}).run()?.is_none());
                Ok(())
            };
            wait_for("expiry", is_empty).unwrap();
        });
    outcome.exits(3).says("written to");
}

#[test]
fn an_uncounted_update_on_a_shard_is_noticed_and_a_moved_chunk_is_no_write() {
    static CLUSTER: LazyLock<Deployment> =
        LazyLock::new(|| cluster(&[vec![loaded()], vec![loaded()]]));
    let case = Case::between(&CLUSTER, &NEW, "shard_replayed");
    shard(&case.source, "c", "_id", 50);
    for middle in [10, 20] {
        case.source.admin(doc! { "split": "shard_replayed.c", "middle": { "_id": middle } });
    }
    let case = case.filled(100);
    for (id, is_deleted) in [(0, true), (10, false)] {
        let command = doc! {
            "moveChunk": "shard_replayed.c", "find": { "_id": id }, "to": "shard1",
            "_waitForDelete": is_deleted,
        };
        let act = move || _ = Place::new(&CLUSTER, "admin").admin(command.clone());
        after_the_scan(&CLUSTER.nodes[0], &case, &[], act).is_same();
    }
    let replay =
        || Place::new(&CLUSTER.shards[1], "shard_replayed").replay("c", doc! { "_id": 60, "n": 0 });
    after_the_scan(&CLUSTER.nodes[0], &case, &[], replay).exits(3).says("source: written to");
}

#[test]
fn a_collection_that_is_renamed_away_and_back_has_no_missing_documents() {
    let rename = |from: &str, to: &str| {
        let command =
            doc! { "renameCollection": format!("away.{from}"), "to": format!("away.{to}") };
        Place::new(&SET, "away").admin(command);
    };
    let case = Case::between(&NEW, &SET, "away").filled(890);
    for (way, comes_back) in EVERY_WAY.map(|way| (way, true)).into_iter().chain([(&[][..], false)])
    {
        // It is away from the first read of documents until the run asks whether it is there.
        let stage = AtomicUsize::new(0);
        let proxy = Proxy::new(&SET.nodes[0], move |request| {
            let holds = |text: &str| find(request, text.as_bytes()).is_some();
            let advance = |from| stage.compare_exchange(from, from + 1, SeqCst, SeqCst).is_ok();
            if (holds(DIGEST) || holds(FIND_IN_C)) && advance(0) {
                rename("c", "other");
            } else if comes_back && holds("listCollections") && advance(1) {
                rename("other", "c");
            }
            true
        });
        let outcome = verify(&case.source.uri, &proxy.uri("away"), way);
        assert!(outcome.differences.is_empty(), "{}", outcome.said);
        match comes_back {
            true => outcome.exits(3).says("target: written to"),
            false => outcome.exits(2).says("dropped or renamed during the run"),
        };
    }
}
