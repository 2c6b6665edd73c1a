//! `--state` without `--follow`.

use std::thread;
use std::time::Duration;

use anyhow::ensure;
use bson::oid::ObjectId;
use bson::{Bson, doc, rawdoc};
use bsonhash_testbed::{scratch_folder, tools, wait_for};

use super::{Run, on_sets};
use crate::collections::{create_time_series, measurement};
use crate::keys::{line, with_key};
use crate::stillness::merge_a_change;
use crate::support::*;
use crate::{backups, keys};

const SLOWLY: [&str; 3] = ["--workers=1", "--range-size=50", "--rate-limit=400"];

pub fn kill_at(run: &mut Run, percent: u64) {
    run.start(&SLOWLY);
    run.wait("some of the scan", |status| {
        status["collections"][0]["scanned_percent"].as_u64() >= Some(percent)
    });
    run.kill();
    assert!(run.status().get("exit_code").unwrap().is_null(), "it ended before it was killed");
}

#[test]
fn a_run_killed_among_strings_goes_on_to_the_object_ids() {
    for case in [Case::new("resumed"), on_sets("resumed")] {
        let id = |n: i32| match n {
            ..2000 => Bson::from(format!("{n:04}")),
            _ => ObjectId::parse_str(format!("{n:024x}")).unwrap().into(),
        };
        case.both(|side| side.insert("c", (0..4000).map(|n| with_key(&id(n), n))));
        case.target.delete("c", id(5));
        case.target.set("c", id(3990), doc! { "n": 0 });

        let mut run = Run::new(&case);
        kill_at(&mut run, 25);
        run.ask("status", &[]).exits(0).says("Not running").says("is missing");
        let operations = case.source.profile(|| {
            let expected = [line("c", "missing", &id(5)), line("c", "changed", &id(3990))];
            let outcome = run.verify(&["--workers=3", NO_WRITES]);
            assert_eq!(outcome.expect(&expected).collection("c")["documents"]["source"], 4000);
        });
        let digests = operations.into_iter().filter(|it| it.to_string().contains("$bsonHashTerm"));
        let examined = total(&Vec::from_iter(digests), "docsExamined");
        assert!((1000..3600).contains(&examined), "{examined} documents were read");
    }
}

#[test]
fn what_changed_while_it_was_down_is_not_taken_for_the_same() {
    let mixed = Case::between(&OLD, &SET, "meanwhile_mixed");
    for case in [Case::new("meanwhile"), on_sets("meanwhile"), mixed] {
        let case = case.filled(3000);
        let mut run = Run::new(&case);
        kill_at(&mut run, 5);
        case.target.set("c", 1, doc! { "n": 0 });
        run.verify(&[]).expect(&["c changed 1"]);

        // The same goes for a state that has reached its verdict.
        case.source.set("c", 1, doc! { "n": 0 });
        run.verify(&[]).is_same();
        let operations = case.source.profile(|| _ = run.verify(&[NO_WRITES]).is_same());
        assert_eq!(total(&operations, "docsExamined"), 0);
        case.source.delete("c", 2);
        case.target.insert("new", [rawdoc! { "_id": 1 }]);
        run.verify(&[]).expect(&["c extra 2", "new collection"]);
    }
}

#[test]
fn a_merge_into_a_standalone_is_not_taken_for_the_same() {
    for (name, size) in [("merged_small", 10), ("merged_large", 1500)] {
        let case = Case::new(name).filled(size);
        let run = Run::new(&case);
        run.verify(&[]).is_same();
        merge_a_change(&case.target);
        run.verify(&[]).expect(&["c changed 1"]);
    }
}

#[test]
fn a_merge_is_not_hidden_by_a_server_that_closes_idle_files() {
    let hasty = [
        "wiredTigerFileHandleCloseIdleTime=5",
        "wiredTigerFileHandleCloseMinimum=1",
        "wiredTigerFileHandleCloseScanInterval=1",
        "wiredTigerSessionCloseIdleTimeSecs=1",
        "wiredTigerCursorCacheSize=0",
    ];
    let server =
        loaded().args(hasty.map(|it| format!("--setParameter={it}"))).standalone().unwrap();
    let case = Case::between(&OLD, &server, "idle").filled(1500);
    let wait_until_closed = || {
        wait_for("the file to be closed", || {
            case.target.admin(doc! { "fsync": 1 });
            // Asking is a use of the file, so it must be seldom.
            thread::sleep(Duration::from_secs(10));
            let statistics = case.target.run(doc! { "collStats": "c" });
            let cursor = statistics.get_document("wiredTiger")?.get_document("cursor")?;
            ensure!(cursor.get_i32("insert calls")? + cursor.get_i32("next calls")? == 0);
            Ok(())
        })
        .unwrap()
    };
    wait_until_closed();
    let run = Run::new(&case);
    run.verify(&[]).is_same();
    merge_a_change(&case.target);
    wait_until_closed();
    run.verify(&[]).expect(&["c changed 1"]);
}

#[test]
fn an_unchanged_time_series_is_not_read_again() {
    let case = on_sets("resumed_series");
    case.both(|side| {
        create_time_series(side);
        side.insert("series", (0..5000).map(|n| measurement(n, 0)));
    });
    let run = Run::new(&case);
    run.verify(&[]).is_same();
    run.verify(&[]).is_same().never_says("verifying again");
}

#[test]
fn a_restart_does_not_hide_a_write_to_a_standalone() {
    let mut server = loaded().standalone().unwrap();
    let case = Case::between(&OLD, &server, "restarted").filled(1500);
    let mut restart = || {
        server.nodes[0].stop().unwrap();
        server.nodes[0].restart(&loaded()).unwrap();
        Place::new(&server, "restarted")
    };
    let (target, run) = (restart(), Run::new(&case));
    run.verify(&[]).is_same();
    target.set("c", 1, doc! { "n": 0 });
    restart();
    run.verify(&[]).expect(&["c changed 1"]).says("verifying again");
}

#[test]
fn writes_during_the_run_make_it_partial() {
    for case in [Case::new("restless"), on_sets("restless")] {
        let case = case.filled(4000);
        let mut run = Run::new(&case);
        run.start(&SLOWLY);
        run.wait("the scan", |status| status["phase"] == "finishing");
        run.ask("cutover", &[]).exits(2).says("without --follow");
        case.both(|side| side.insert("c", [rawdoc! { "_id": "last" }]));
        assert_eq!(run.ended(), 3, "{}", run.log());
        assert!(std::fs::read_to_string(run.path("report")).unwrap().contains("--follow"));
    }
}

#[test]
fn ranges_that_are_cut_up_later_still_cover_every_key() {
    let case = on_sets("recut");
    let all: Vec<_> = (0..keys::KEY_KINDS)
        .flat_map(|kind| (0..300).map(move |n| keys::key(kind, n)))
        .chain(keys::rare_keys())
        .collect();
    case.both(|side| side.insert("c", all.iter().map(|key| with_key(key, 1))));
    let changed: Vec<_> = all[..3000].iter().step_by(97).chain(&all[3000..]).collect();
    changed.iter().for_each(|key| case.target.set("c", *key, doc! { "n": 2 }));

    let mut run = Run::new(&case);
    run.start(&["--workers=1", "--range-size=300", "--rate-limit=300"]);
    run.wait("a range", |status| status["collections"][0]["scanned_percent"].as_u64() > Some(0));
    run.kill();
    let operations = case.source.profile(|| {
        let outcome = run.verify(&["--range-size=20"]);
        outcome.expect(&Vec::from_iter(changed.iter().map(|key| line("c", "changed", key))));
        assert_eq!(outcome.collection("c")["documents"]["target"], all.len());
    });
    let digests = operations.iter().filter(|it| it.to_string().contains("$bsonHashTerm"));
    assert!(digests.count() > 60, "the ranges were not cut up");
}

#[test]
fn a_dump_is_read_again_only_if_it_was_replaced() {
    if !tools::can_install("resuming with a dump") {
        return;
    }
    let (case, folder) = (on_sets("dumped").filled(100), scratch_folder().unwrap());
    let path = folder.path().join("archive").display().to_string();
    let dump = || backups::tool("mongodump", &case.source.uri, &[&format!("--archive={path}")]);
    dump();
    let run = Run::between(&path, &case.target.uri);
    run.verify(&[]).is_same();
    run.verify(&[]).is_same().never_says("verifying again");
    case.source.set("c", 1, doc! { "n": 0 });
    dump();
    run.verify(&[]).expect(&["c changed 1"]);
    run.verify(&["--follow"]).exits(2).says("no change streams");
}
