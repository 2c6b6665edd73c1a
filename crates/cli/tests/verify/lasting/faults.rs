//! Servers that forget, roll back, restart, lag and slow down.

use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use bson::{Document, doc, rawdoc};
use bsonhash_testbed::{Node, wait_for};

use super::{OTHER_SET, Run, forgetful, on_sets, rename, wrap_oplog};
use crate::support::*;

fn replicate(members: &[Node], goes_on: bool) {
    let mode = if goes_on { "off" } else { "alwaysOn" };
    for member in members {
        Place::at(&member.uri(), "admin")
            .run(doc! { "configureFailPoint": "stopReplProducer", "mode": mode });
    }
}

#[test]
fn lost_history_is_told_and_everything_is_verified_again() {
    let mut set = forgetful().replica_set(1).unwrap();
    let case = Case::between(&SET, &set, "wrapped").filled(100);
    case.target.delete("c", 1);
    let mut run = Run::following(&case, &[]);

    // A killed cursor and a restart lose nothing.
    wait_for("a stream", || {
        let stream = [
            doc! { "$currentOp": { "idleCursors": true } },
            doc! { "$match": { "cursor.tailable": true } },
        ];
        let found = case.target.client.database("admin").aggregate(stream).run()?.next();
        let id =
            found.ok_or(anyhow::anyhow!("none"))??.get_document("cursor")?.get_i64("cursorId")?;
        let reply = case.target.run(doc! { "killCursors": "$cmd.aggregate", "cursors": [id] });
        anyhow::ensure!(!reply.get_array("cursorsKilled")?.is_empty());
        Ok(())
    })
    .unwrap();
    case.target.delete("c", 2);
    run.wait_for_differences(&["c missing 1", "c missing 2"]);
    set.nodes[0].kill().unwrap();
    run.wait("the outage", |status| status["target"]["stream_error"].is_string());
    case.source.delete("c", 2);
    set.nodes[0].restart(&forgetful()).unwrap();
    set.elect(0).unwrap();
    run.wait_for_differences(&["c missing 1"]);
    assert!(!run.log().contains("was lost"), "{}", run.log());

    run.kill();
    Place::new(&set, "wrapped").set("c", 50, doc! { "n": 0 });
    wrap_oplog(&set);
    run.follow(&[]);
    let status = run.wait_for_differences(&["c missing 1", "c changed 50"]);
    assert_eq!(status["oldest_differences"][0]["kind"], "missing", "its age was lost");
    assert!(status["notes"][0].as_str().unwrap().contains("target: oplog history"));

    // The oplog can also overtake a stream that is open.
    run.frozen(|| {
        // The server answers the last request of the stream, and then hears no more of it.
        thread::sleep(Duration::from_secs(1));
        Place::new(&set, "wrapped").delete("c", 60);
        wrap_oplog(&set);
    });
    let outcome = run.cutover();
    outcome.expect(&["c missing 1", "c changed 50", "c missing 60"]);
    assert_eq!(outcome.report["notes"].to_string().matches("was lost").count(), 2);
}

#[test]
fn a_write_that_is_rolled_back_clears_nothing() {
    let mut set = loaded().replica_set(3).unwrap();
    let case = Case::between(&SET, &set, "rolled_back").filled(10);
    let mut run = Run::following(&case, &[]);
    replicate(&set.nodes[1..], false);
    Place::at(&format!("{}&w=1", set.uri()), "rolled_back").set("c", 1, doc! { "n": -1 });
    case.source.set("c", 1, doc! { "n": -1 });
    run.wait_for_differences(&["c changed 1"]);

    // While the secondaries stand still, they also fall behind.
    run.wait("backing off", |status| {
        status["target"]["strain"].as_str().is_some_and(|it| it.contains("behind"))
    });
    set.nodes[0].kill().unwrap();
    replicate(&set.nodes[1..], true);
    set.elect(1).unwrap();
    run.cutover().expect(&["c changed 1"]).says("target: backing off");
}

#[test]
fn a_recheck_on_a_secondary_waits_for_the_change() {
    let set = loaded().replica_set(3).unwrap();
    let case = Case::between(&SET, &set, "behind").filled(10);
    let secondary = Place::at(&set.nodes[2].uri(), "behind");
    let mut run = Run::between(&case.source.uri, &secondary.uri);
    run.follow(&[]);
    secondary.admin(doc! { "fsync": 1, "lock": true });
    case.target.set("c", 1, doc! { "n": 0 });
    let cutover = run.command("cutover").arg("--json").stdout(Stdio::piped()).spawn().unwrap();
    // It has taken the primary's time, and waits for the secondary to reach that.
    run.wait("the cutover", |status| status["phase"] == "draining");
    let announced = run.status()["updated_at"].as_u64();
    let status = run.wait("a later status", |status| status["updated_at"].as_u64() > announced);
    assert_eq!(status["phase"], "draining");
    secondary.admin(doc! { "fsyncUnlock": 1 });
    run.outcome(cutover.wait_with_output().unwrap()).expect(&["c changed 1"]);
    assert_eq!(run.ended(), 1);
}

#[test]
fn a_member_that_has_stepped_down_does_not_set_the_time_of_a_cutover() {
    let set = loaded().replica_set(2).unwrap();
    let case = Case::between(&SET, &set, "deposed").filled(10);
    let mut run = Run::between(&case.source.uri, &Place::at(&set.nodes[0].uri(), "deposed").uri);
    run.follow(&[]);
    set.elect(1).unwrap();
    let primary = |concern| Place::at(&format!("{}&w={concern}", set.nodes[1].uri()), "deposed");
    primary(2).delete("c", 2);
    case.source.delete("c", 2);
    replicate(&set.nodes[..1], false);
    primary(1).set("c", 1, doc! { "n": 0 });
    run.ask("cutover", &[]).exits(2).says("target: the member is no longer its set's primary");
    assert_eq!(run.ended(), 2);

    replicate(&set.nodes[..1], true);
    run.follow(&[]);
    run.cutover().expect(&["c changed 1"]);
}

#[test]
fn a_slow_recheck_does_not_clear_what_a_later_scan_found() {
    const KEY: &str = "the slow key";
    let case = on_sets("overtaken").filled(3);
    let gate = Arc::new(Mutex::new(()));
    let (waiting, closed) = (gate.clone(), gate.lock().unwrap());
    let proxy = Proxy::once_before(&SET.nodes[0], KEY, move || waiting.lock().is_ok());
    let mut run = Run::between(&proxy.uri("overtaken"), &case.target.uri);
    run.follow(&["--exclude=overtaken.outside", "-v"]);
    let answers = |log: String| {
        log.lines()
            .filter(|it| it.contains("side=target") && it.contains("namespace=overtaken.c "))
            .count()
    };
    let before = answers(run.log());
    case.both(|side| side.insert("c", [rawdoc! { "_id": KEY }]));
    run.wait("the recheck", |_| proxy.has_fired());
    // The target answers meanwhile, with a document that is still equal.
    wait_for("the target's answer", || {
        anyhow::ensure!(answers(run.log()) > before);
        Ok(())
    })
    .unwrap();

    rename(&case.target, "c", "outside");
    case.target.set("outside", KEY, doc! { "n": 0 });
    rename(&case.target, "outside", "c");
    let changed = format!("c changed {KEY:?}");
    run.wait_for_differences(&[&changed]);
    drop(closed);
    // Rechecks take turns, so the slow one has ended once another has.
    case.target.delete("c", 1);
    run.wait("another recheck", |status| status.to_string().contains(r#""kind":"missing""#));
    run.cutover().expect(&[&changed, "c missing 1"]);
}

#[test]
fn a_run_rests_while_a_server_is_slow() {
    const QUERY: Duration = Duration::from_millis(100);
    let case = on_sets("slow").filled(10_000);
    let (slow, digests) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let (is_slow, times) = (slow.clone(), digests.clone());
    let proxy = Proxy::new(&OTHER_SET.nodes[0], move |request| {
        if find(request, b"$bsonHashTerm").is_some() {
            times.lock().unwrap().push(Instant::now());
            thread::sleep(QUERY);
        } else if is_slow.load(Relaxed) && find(request, b"listDatabases").is_some() {
            thread::sleep(Duration::from_millis(800));
        }
        true
    });
    let mut run = Run::between(&case.source.uri, &proxy.uri("slow"));
    run.start(&["--follow", "--workers=1", "--range-size=25"]);
    run.wait("some healthy seconds", |_| digests.lock().unwrap().len() > 15);
    slow.store(true, Relaxed);
    run.wait("a rest", |status| {
        let rested = digests.lock().unwrap().windows(2).any(|it| it[1] - it[0] > QUERY * 4);
        rested && status["target"]["strain"].is_string()
    });
    slow.store(false, Relaxed);
    run.wait("recovery", |status| {
        status["running"] == true && status["target"]["strain"].is_null()
    });
}

#[test]
fn a_set_that_was_restored_behind_the_run_is_verified_again() {
    let mut set = loaded().replica_set(1).unwrap();
    let case = Case::between(&SET, &set, "restored").filled(10);
    let mut run = Run::following(&case, &[]);
    run.cutover().is_same();

    // A restore makes the set anew, with the same UUIDs and an oplog that has never wrapped.
    let entry = case.target.run(doc! { "listCollections": 1 });
    let entry = entry.get_document("cursor").unwrap().get_array("firstBatch").unwrap()[0].clone();
    let uuid =
        entry.as_document().unwrap().get_document("info").unwrap().get("uuid").unwrap().clone();
    let config: Document = case.target.admin(doc! { "replSetGetConfig": 1 });
    let members = config.get_document("config").unwrap().get("members").unwrap();
    set.nodes[0].kill().unwrap();
    set.nodes[0].erase_data().unwrap();
    set.nodes[0].restart(&loaded()).unwrap();
    Place::at(&set.nodes[0].uri(), "admin")
        .run(doc! { "replSetInitiate": { "_id": "set", "members": members } });
    set.elect(0).unwrap();
    let target = Place::new(&set, "restored");
    target.admin(doc! { "applyOps": [{ "op": "c", "ns": "restored.$cmd", "ui": uuid, "o": { "create": "c" } }] });
    run.follow(&[]);
    run.cutover().exits(1).says("target: oplog history").says("missing");
}
