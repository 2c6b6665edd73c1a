//! Requests to MongoDB that get no answer, and long ones that must not be taken for them.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;

use anyhow::Context;
use bson::{Document, doc};
use bsonhash_testbed::{Deployment, Node, Setup, wait_for};
use rustix::process::{Pid, Signal, kill_process};

use crate::access::{PASSWORD, as_user, make_root};
use crate::lasting::Run;
use crate::support::*;

pub const IMPATIENT: &str = "--stall-timeout=2";
/// Shard keys are in `config`, which a user with one database cannot read.
const NO_SHARD_KEYS: &str = "--ignore-metadata=shard-keys";
/// Enough documents for a slowed scan to take three stall timeouts.
const SLOW_DOCUMENTS: i32 = 60;

/// Keeps a connection open, and passes nothing on.
pub fn hang() -> ! {
    loop {
        thread::park();
    }
}

fn holds(request: &[u8], text: &str) -> bool {
    find(request, text.as_bytes()).is_some()
}

/// A proxy that swallows the first `times` requests with all of these texts, and their count.
fn swallowing(node: &Node, texts: &'static [&str], times: usize) -> (Proxy, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let seen = count.clone();
    let proxy = Proxy::new(node, move |request| {
        if texts.iter().all(|text| holds(request, text)) && seen.fetch_add(1, SeqCst) < times {
            hang();
        }
        true
    });
    (proxy, count)
}

/// Servers whose scans yield after every document, where a fail point can hold them up.
fn yielding() -> Setup {
    loaded().mongod_args(["--setParameter=internalQueryExecYieldIterations=1"])
}

fn admin(node: &Node, command: Document) -> Document {
    node.client().unwrap().database("admin").run_command(command).run().unwrap()
}

fn slow_down(node: &Node, namespace: &str) {
    let data = doc! { "namespace": namespace, "waitForMillis": 100 };
    admin(
        node,
        doc! { "configureFailPoint": "setYieldAllLocksWait", "mode": "alwaysOn", "data": data },
    );
}

/// Waits until a server is scanning a collection.
fn wait_for_scan(node: &Node, namespace: &str) {
    let scans = doc! { "currentOp": 1, "ns": namespace, "numYields": { "$gt": 2 } };
    let is_scanning = || !admin(node, scans.clone()).get_array("inprog").unwrap().is_empty();
    wait_for("a scan", || is_scanning().then_some(()).context("there is none")).unwrap();
}

/// Runs `verify`, and stops a server's process once that is scanning the collection.
fn stopping_mid_scan(
    node: &Node,
    namespace: &str,
    verify: impl FnOnce() -> Outcome + Send,
) -> Outcome {
    let pid = Pid::from_raw(node.pid() as i32).unwrap();
    thread::scope(|scope| {
        let run = scope.spawn(verify);
        wait_for_scan(node, namespace);
        kill_process(pid, Signal::STOP).unwrap();
        let outcome = run.join();
        kill_process(pid, Signal::CONT).unwrap();
        outcome.unwrap()
    })
}

/// Fills a database here and on [`OLD`], and gives a URI for a user who can only read that one.
fn with_reader(deployment: &Deployment, database: &str, more_documents: i32) -> (Case, String) {
    let target = Place::at(&make_root(&deployment.uri()), database);
    let roles = [doc! { "role": "read", "db": database }];
    target.admin(doc! { "createUser": "reader", "pwd": PASSWORD, "roles": &roles[..] });
    let reader = as_user(&Place::new(deployment, database).uri, "reader");
    (
        Case { source: Place::new(&OLD, database), target }.filled(SLOW_DOCUMENTS + more_documents),
        reader,
    )
}

#[test]
fn a_request_that_stalls_once_is_told_of_and_sent_again() {
    let case = Case::new("stall_once").filled(12_000);
    case.target.set("c", 11_000, doc! { "n": 0 });
    for (texts, request) in [
        (&["isMaster", "lsid"][..], "isMaster on admin"),
        (&["listCollections"], "listCollections on stall_once"),
        (&[DIGEST], "aggregate on stall_once.c"),
        (&["getMore"], "getMore on stall_once.c"),
    ] {
        let (proxy, _) = swallowing(&OLD.nodes[0], texts, 1);
        let outcome = verify(&proxy.uri("stall_once"), &case.target.uri, &[IMPATIENT]);
        outcome.says(&format!("no answer to {request} for 2 s; trying again"));
        outcome.expect(&["c changed 11000"]);
    }
}

#[test]
fn a_side_that_keeps_stalling_is_given_up_after_three_tries() {
    let case = Case::new("stall_always").filled(10);
    case.both(|side| side.insert("d", numbered(10)));
    // The two collections share the requests for their digests, and for their indexes.
    for texts in [&["$sum"][..], &["$listCatalog"]] {
        let (proxy, count) = swallowing(&NEW.nodes[0], texts, usize::MAX);
        let flags = [IMPATIENT, "--workers=1"];
        let outcome = verify(&case.source.uri, &proxy.uri("stall_always"), &flags);
        outcome.exits(2).says("target: stalled: no answer to").says("target: given up after");
        outcome.never_says("created, dropped or altered");
        assert_eq!(count.load(SeqCst), 3);
    }
}

#[test]
fn health_probes_and_doctor_do_not_wait_for_ever() {
    let case = Case::new("stall_probe").filled(10);
    let (proxy, count) = swallowing(&OLD.nodes[0], &["listDatabases"], usize::MAX);
    verify(&proxy.uri("stall_probe"), &case.target.uri, &[IMPATIENT]).is_same();
    assert!(count.load(SeqCst) > 0);

    let (proxy, _) = swallowing(&OLD.nodes[0], &["aggregate"], usize::MAX);
    let mut doctor = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
    let output = doctor.args(["doctor", IMPATIENT, &proxy.uri("admin")]).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(text.contains("not checked: no answer to aggregate for 2 s"), "{output:?}");
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn a_follower_shows_a_stalled_recheck_and_outlasts_it() {
    let source = Place::new(&SET, "stall_follow");
    let case = Case { source, target: Place::new(&SET, "stall_follow_copy") }.filled(10);
    let is_stalling = Arc::new(AtomicBool::new(false));
    let gate = is_stalling.clone();
    let proxy = Proxy::new(&SET.nodes[0], move |request| {
        if gate.load(SeqCst) && holds(request, "hint") {
            hang();
        }
        true
    });
    let mut run = Run::between(&case.source.uri, &proxy.uri(case.target.name()));
    run.follow(&[IMPATIENT]);
    is_stalling.store(true, SeqCst);
    case.source.set("c", 1, doc! { "n": -1 });
    run.wait("a failure", |status| {
        let collection = status["collections"][0].to_string();
        collection.contains("failing") && collection.contains("no answer to")
    });
    is_stalling.store(false, SeqCst);
    run.wait_for_differences(&["c changed 1"]);
    run.cutover().expect(&["c changed 1"]).says("for 2 s; trying again");
}

/// Checks that a run finds no difference, though a request took several stall timeouts. That
/// request's command starts with `command`.
#[track_caller]
fn waits_for(command: &str, case: &Case, target: &str, flags: &[&str]) {
    let outcome = verify(&case.source.uri, target, &[&[IMPATIENT, "-v"], flags].concat());
    outcome.is_same().never_says("no answer");
    let lines = outcome.said.lines().filter(|line| line.starts_with(command));
    let mut times = lines.filter_map(|line| line.split_once(" ms=")?.1.split('.').next());
    assert!(times.any(|ms| ms.parse::<u32>().unwrap() > 4000), "{}", outcome.said);
}

/// Checks that a scan which gets stuck on a server is abandoned and killed.
fn kills_a_stuck_scan(scanner: &Node, case: &Case, target: &str) {
    let namespace = format!("{}.c", case.target.name());
    let set = |mode: &str| {
        let data = doc! { "namespace": &namespace };
        admin(
            scanner,
            doc! { "configureFailPoint": "setYieldAllLocksHang", "mode": mode, "data": data },
        );
    };
    set("alwaysOn");
    verify(&case.source.uri, target, &[IMPATIENT]).exits(2).says("no answer to");
    let alive = doc! { "currentOp": 1, "ns": &namespace, "killPending": { "$ne": true } };
    wait_for("the scans to be killed", || {
        let reply = admin(scanner, alive.clone());
        anyhow::ensure!(reply.get_array("inprog")?.is_empty(), "{reply}");
        Ok(())
    })
    .unwrap();
    set("off");
}

#[test]
fn a_slow_scan_is_waited_for_and_a_stuck_one_is_killed() {
    let server = yielding().with_key_file().unwrap().standalone().unwrap();
    let (node, (case, reader)) = (&server.nodes[0], with_reader(&server, "stall_slow", 0));
    slow_down(node, "stall_slow.c");
    // The checks must not wait for the scan's own connection.
    waits_for("", &case, &format!("{reader}&maxPoolSize=1"), &[]);
    kills_a_stuck_scan(node, &case, &reader);
}

#[test]
fn a_slow_get_more_is_waited_for() {
    const FIRST_BATCH: i32 = 5000;
    // Only a `getMore` has this field, here with the value `c`.
    const GET_MORE_IN_C: &str = "collection\0\x02\0\0\0c\0";
    let setup = yielding().with_key_file().unwrap();
    for deployment in [setup.standalone(), setup.sharded(1)] {
        let deployment = Arc::new(deployment.unwrap());
        let (case, _) = with_reader(&deployment, "stall_batch", FIRST_BATCH);
        let slowed = Arc::downgrade(&deployment);
        let proxy = Proxy::once_before(&deployment.nodes[0], GET_MORE_IN_C, move || {
            let deployment = slowed.upgrade().unwrap();
            slow_down(&deployment.shards.first().unwrap_or(&deployment).nodes[0], "stall_batch.c");
            true
        });
        let reader = as_user(&proxy.uri("stall_batch"), "reader");
        waits_for("getMore", &case, &reader, &["--client-hashing", NO_SHARD_KEYS, NO_WRITES]);
        case.source.database.drop().run().unwrap();
    }
}

#[test]
fn a_slow_shard_is_waited_for_and_a_stuck_or_stopped_one_is_not() {
    let cluster = yielding().with_key_file().unwrap().sharded(1).unwrap();
    let (case, reader) = with_reader(&cluster, "stall_shard", 0);
    let shard = &cluster.shards[0].nodes[0];
    slow_down(shard, "stall_shard.c");
    // Only root can see the shard's operations.
    let root = &case.target.uri;
    waits_for("", &case, root, &[]);
    waits_for("", &case, &reader, &[NO_SHARD_KEYS]);
    kills_a_stuck_scan(shard, &case, root);
    let run = || verify(&case.source.uri, &reader, &[IMPATIENT, NO_SHARD_KEYS]);
    let outcome = stopping_mid_scan(shard, "stall_shard.c", run);
    outcome.exits(2).says("target: stalled: no answer to").says("trying again");
}

#[test]
fn a_slow_secondary_is_waited_for_and_a_stopped_one_is_not() {
    let set = yielding().replica_set(2).unwrap();
    let case = Case::between(&OLD, &set, "stall_secondary").filled(SLOW_DOCUMENTS);
    slow_down(&set.nodes[1], "stall_secondary.c");
    let uri = format!("{}&readPreference=secondary", case.target.uri);
    waits_for("", &case, &uri, &[]);
    let run = || verify(&case.source.uri, &uri, &[IMPATIENT]);
    let outcome = stopping_mid_scan(&set.nodes[1], "stall_secondary.c", run);
    outcome.exits(2).says("target: stalled: no answer to").says("trying again");
}
