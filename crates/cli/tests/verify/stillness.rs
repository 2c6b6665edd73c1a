//! How a side is proved to have been still, and the writes that servers' statistics do not show.

use std::sync::{Arc, Mutex};

use bson::{Bson, doc};
use bsonhash_testbed::{Build, Deployment, Setup};
use serde_json::json;

use crate::access::{PASSWORD, as_user, make_root};
use crate::lasting::Run;
use crate::sharding::{cluster, shard};
use crate::support::*;
use crate::writes::after_the_scan;

/// More documents than make a small collection.
const MANY: i32 = 1500;

#[track_caller]
fn is_proved_by(outcome: &Outcome, [source, target]: [&str; 2]) {
    let proofs =
        ["source", "target"].map(|side| &outcome.is_same().report[side]["proved_still_by"]);
    assert_eq!(proofs, [&json!([source]), &json!([target])], "{}", outcome.said);
}

/// A same-size update that the server counts as no write operation.
pub fn merge_a_change(place: &Place) {
    let pipeline =
        [doc! { "$match": { "_id": 1 } }, doc! { "$set": { "n": 0 } }, doc! { "$merge": "c" }];
    place.collection("c").aggregate(pipeline).run().unwrap();
}

fn write_elsewhere(uri: &str) {
    Place::at(uri, "elsewhere").collection("c").insert_one(doc! {}).run().unwrap();
}

#[test]
fn a_standalone_is_read_twice_only_if_it_committed_something() {
    let server = loaded().standalone().unwrap();
    let case = Case::between(&server, &SET, "proved").filled(MANY);
    let digests = |outcome: &Outcome| {
        let of_source = |line: &&str| line.starts_with("aggregate side=source");
        outcome.said.lines().filter(of_source).count()
    };
    // A server also commits for itself now and then, as when it stores its sessions.
    let mut runs = (0..5).map(|_| case.verify(&["-v"]));
    let once = runs.find(|it| !it.said.contains("second_reading")).unwrap();
    is_proved_by(&once, ["same_version", "change_stream"]);

    let busy = |flags: &[&str]| {
        let uri = server.uri();
        after_the_scan(&server.nodes[0], &case, flags, move || write_elsewhere(&uri))
    };
    let (twice, assumed) = (busy(&["-v"]), busy(&["-v", NO_WRITES]));
    is_proved_by(&twice, ["second_reading", "change_stream"]);
    is_proved_by(&assumed, ["assumed", "change_stream"]);
    assert_eq!(digests(&twice), digests(&assumed) + 1);
    assert!(assumed.report["scope"].as_str().unwrap().contains(NO_WRITES));
}

#[test]
fn a_second_reading_finds_what_no_counter_shows_however_it_was_read() {
    let case = Case::between(&OLD, &SET, "read_twice").filled(MANY);
    for way in EVERY_WAY {
        let merge = || merge_a_change(&Place::new(&OLD, "read_twice"));
        let outcome = after_the_scan(&OLD.nodes[0], &case, way, merge);
        assert_eq!(outcome.exits(3).collection("c")["codes"], json!(["written"]));
        case.source.set("c", 1, doc! { "n": 1 });
    }
}

#[test]
fn a_transaction_from_before_the_run_that_commits_behind_the_scan_is_noticed() {
    let case = Case::between(&SET, &NEW, "commits_late").filled(MANY);
    let mut session = case.source.client.start_session().run().unwrap();
    session.start_transaction().run().unwrap();
    let collection = case.source.collection("c");
    let update = collection.update_one(doc! { "_id": 1 }, doc! { "$set": { "n": 0 } });
    update.session(&mut session).run().unwrap();
    let session = Mutex::new(session);
    let commit = move || session.lock().unwrap().commit_transaction().run().unwrap();
    after_the_scan(&SET.nodes[0], &case, &[], commit).exits(3).says("source: written to");
    case.verify(&[]).expect(&["c changed 1"]);
}

#[test]
fn an_update_behind_the_scan_is_not_hidden_by_a_clean_restart() {
    for deployment in [loaded().standalone(), loaded().replica_set(1)] {
        let server = Arc::new(Mutex::new(deployment.unwrap()));
        let restart = |server: &mut Deployment| {
            server.nodes[0].stop().unwrap();
            server.nodes[0].restart(&loaded()).unwrap();
            server.wait_until_healthy().unwrap();
        };
        let mut deployment = server.lock().unwrap();
        let case = Case::between(&deployment, &NEW, "restarts").filled(MANY);
        // Every count is then zero, before the run and after it.
        restart(&mut deployment);
        let (uri, restarted) = (deployment.nodes[0].uri(), server.clone());
        let proxy = Proxy::once_before(&NEW.nodes[0], DIGEST, move || {
            // The source has been asked for its digest by now, or is about to be.
            let place = Place::at(&uri, "restarts");
            place.wait_for_a_read_of("c");
            place.set("c", 1, doc! { "n": 0 });
            restart(&mut restarted.lock().unwrap());
            true
        });
        case.source.run(doc! { "profile": 2 });
        drop(deployment);
        verify(&case.source.uri, &proxy.uri("restarts"), &[]).exits(3).says("source: written to");
        NEW.nodes[0].client().unwrap().database("restarts").drop().run().unwrap();
        server.lock().unwrap().nodes[0].kill().unwrap();
    }
}

#[test]
fn an_update_to_a_large_encrypted_collection_is_noticed() {
    let case = Case {
        source: Place::new(&SET, "encrypted_large"),
        target: Place::new(&SET, "encrypted_large_copy"),
    };
    case.both(|side| side.run(doc! { "create": "c", "encryptedFields": { "fields": [] } }));
    let case = case.filled(MANY);
    let update = || Place::new(&SET, "encrypted_large").set("c", 1, doc! { "n": 0 });
    after_the_scan(&SET.nodes[0], &case, &[], update).exits(3).says("source: written to");
}

#[test]
fn writes_that_make_no_change_event_are_noticed_on_a_cluster() {
    let Some(build) = Build::version_for_test("6.0.16") else { return };
    let cluster = Arc::new(Setup::new(&build).sharded(2).unwrap());
    let case = Case::between(&cluster, &NEW, "silent");
    case.source.admin(doc! { "balancerStop": 1 });
    shard(&case.source, "c", "_id", 100);
    for middle in [-100, 10] {
        case.source.admin(doc! { "split": "silent.c", "middle": { "_id": middle } });
    }
    let case = case.filled(MANY);
    let on_shard = |index: usize| Place::new(&cluster.shards[index], "silent");
    let move_chunk = |router: &Place, id: i32| {
        router.admin(doc! { "moveChunk": "silent.c", "find": { "_id": id }, "to": "shard1", "_waitForDelete": true });
    };

    let (router, donor) = (Place::new(&cluster, "silent"), on_shard(0));
    let replay_and_move = move || {
        donor.replay("c", doc! { "_id": 50, "n": 0 });
        move_chunk(&router, 0);
    };
    after_the_scan(&cluster.nodes[0], &case, &[], replay_and_move)
        .exits(3)
        .says("source: written to");
    case.source.set("c", 50, doc! { "n": 50 });

    on_shard(1).collection("c").insert_one(doc! { "_id": -200 }).run().unwrap();
    let router = Place::new(&cluster, "silent");
    let uncover = move || move_chunk(&router, -200);
    after_the_scan(&cluster.nodes[0], &case, &[], uncover).exits(3).says("source: written to");
    case.verify(&[]).expect(&["c missing -200"]);
}

#[test]
fn a_role_that_streams_do_not_serve_gets_a_second_reading() {
    let Some(build) = Build::version_for_test("6.0.16") else { return };
    let set = Setup::new(&build).with_key_file().unwrap().replica_set(1).unwrap();
    let root = make_root(&set.uri());
    let admin = Place::at(&root, "admin");
    let actions = ["find", "listCollections", "listIndexes", "collStats"];
    let privilege =
        doc! { "resource": { "db": "unserved", "collection": "" }, "actions": actions.to_vec() };
    admin.run(doc! { "createRole": "least", "privileges": [privilege], "roles": [] });
    let read_local = Bson::from(doc! { "role": "read", "db": "local" });
    let users = [
        ("streamless", vec!["least".into()], "second_reading", "changeStream"),
        ("reader", vec!["readAnyDatabase".into()], "second_reading", "read role on the local"),
        ("oplog_reader", vec!["readAnyDatabase".into(), read_local], "change_stream", ""),
    ];
    Case { source: Place::at(&root, "unserved"), target: Place::new(&SET, "unserved") }.filled(10);
    for (user, roles, proof, advice) in users {
        admin.run(doc! { "createUser": user, "pwd": PASSWORD, "roles": roles });
        let elsewhere = root.clone();
        let proxy = Proxy::once_before(&SET.nodes[0], DIGEST, move || {
            write_elsewhere(&elsewhere);
            true
        });
        let source = as_user(&Place::new(&set, "unserved").uri, user);
        is_proved_by(
            verify(&source, &proxy.uri("unserved"), &[]).says(advice),
            [proof, "change_stream"],
        );
    }
}

#[test]
fn a_set_that_loses_its_majority_is_read_twice() {
    let set = Arc::new(loaded().replica_set(2).unwrap());
    let case = Case::between(&set, &SET, "minority").filled(10);
    let members = set.clone();
    let proxy = Proxy::once_before(&SET.nodes[0], DIGEST, move || {
        let pause = doc! { "configureFailPoint": "stopReplProducer", "mode": "alwaysOn" };
        Place::at(&members.nodes[1].uri(), "admin").run(pause);
        write_elsewhere(&format!("{}&w=1", members.uri()));
        write_elsewhere(&format!("{}&w=1", members.uri()));
        true
    });
    let outcome = verify(&case.source.uri, &proxy.uri("minority"), &[]);
    is_proved_by(outcome.says("has not moved"), ["second_reading", "change_stream"]);
}

#[test]
fn chunks_that_keep_moving_are_no_writes() {
    let cluster = cluster(&[vec![loaded()], vec![loaded()]]);
    let case = Case::between(&SET, &cluster, "balancing");
    shard(&case.target, "c", "_id", 100);
    case.target.admin(doc! { "split": "balancing.c", "middle": { "_id": 50 } });
    let case = case.filled(200);
    std::thread::scope(|scope| {
        let runs = scope.spawn(|| {
            case.verify(&[]).is_same();
            Run::new(&case).verify(&[]).is_same();
            Run::following(&case, &[]).cutover().is_same();
        });
        for to in ["shard1", "shard0"].into_iter().cycle().take_while(|_| !runs.is_finished()) {
            case.target.admin(doc! { "moveChunk": "balancing.c", "find": { "_id": 60 }, "to": to, "_waitForDelete": true });
        }
    });
}

#[test]
fn a_plain_run_that_names_many_databases_reads_one_stream() {
    let names = Vec::from_iter((0..20).map(|number| format!("named_{number}")));
    names.iter().for_each(|name| _ = Case::between(&SET, &NEW, name).filled(1));
    let includes = Vec::from_iter(names.iter().map(|name| format!("--include={name}.*")));
    let flags = Vec::from_iter(includes.iter().map(String::as_str).chain(["-v"]));
    let outcome = verify(&SET.uri(), &NEW.uri(), &flags);
    assert_eq!(outcome.is_same().report["source"]["proved_still_by"], json!(["change_stream"]));
    let streams_on = |database: &str| {
        let is_opening = |line: &&str| {
            line.starts_with("aggregate") && line.contains(&format!("namespace={database} "))
        };
        outcome.said.lines().filter(is_opening).count()
    };
    assert_eq!([streams_on("admin"), streams_on("named_0")], [1, 0], "{}", outcome.said);
}
