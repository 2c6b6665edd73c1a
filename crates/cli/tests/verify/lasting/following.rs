//! `--follow` between replica sets.

use bson::{Bson, doc, rawdoc};
use bsonhash_testbed::{Build, NEWEST_OF_EACH_SERIES, STANDARD_VERSION, Setup, tools};

use super::{OTHER_SET, Run, on_sets, rename};
use crate::collections::{create_time_series, measurement};
use crate::keys::{self, line, with_key};
use crate::support::*;

fn index(place: &Place) {
    place.run(doc! { "createIndexes": "c", "indexes": [{ "name": "i", "key": { "n": 1 } }] });
}

#[test]
fn a_difference_is_pending_then_lasting_and_clears_only_by_its_own_key() {
    let case = on_sets("followed").filled(100);
    let mut run = Run::following(&case, &[]);
    run.wait("the headroom", |it| it["source"]["headroom_seconds"].is_u64());
    // A stream begins with the last write before it, which is pending for a moment.
    run.wait("it to be equal", |it| it["collections"][0]["state"] == "equal");

    case.source.set("c", 1, doc! { "n": 1.0 });
    case.source.delete("c", 2);
    case.target.delete("c", 3);
    let status = run.wait_for_differences(&["c changed 1", "c extra 2", "c missing 3"]);
    assert_eq!(status["collections"][0]["state"], "pending");
    run.wait("it to age", |it| it["oldest_differences"][2]["age_seconds"].as_u64() >= Some(2));

    case.source.set("c", 1, doc! { "n": 2.0 });
    case.target.delete("c", 2);
    case.both(|side| side.set("c", 4, doc! { "n": 0 }));
    let status = run.wait_for_differences(&["c changed 1", "c missing 3"]);
    assert!(status["oldest_differences"][1]["age_seconds"].as_u64() >= Some(2), "{status}");
    let table = run.ask("status", &["--copy-lag=0"]);
    table.exits(0).says("2 lasting").says("n was double and is int").says("oplog headroom");

    // The last write is not waited for.
    case.source.insert("c", [rawdoc! { "_id": 100 }]);
    let outcome = run.cutover();
    outcome.expect(&["c changed 1", "c missing 3", "c missing 100"]);
    assert_eq!(outcome.collection("c")["documents"]["source"], 100);
    assert_eq!(outcome.differences[0]["fields"][0]["source"], "double");
    run.ask("status", &[]).says("with exit status 1");

    // A repair costs no second scan.
    case.target.set("c", 1, doc! { "n": 2.0 });
    case.target.insert("c", [rawdoc! { "_id": 3, "n": 3 }, rawdoc! { "_id": 100 }]);
    let operations = case.source.profile(|| {
        run.follow(&[]);
        run.cutover().is_same();
    });
    assert!(total(&operations, "docsExamined") < 20);
}

#[test]
fn events_are_drained_while_a_rate_limit_holds_back_all_else() {
    let case = on_sets("drained").filled(5000);
    let mut run = Run::new(&case);
    run.start(&["--follow", "--rate-limit=20"]);
    run.wait("following", |it| it["phase"] == "following");
    let every = doc! { "$set": { "n": -1 } };
    case.both(|side| side.collection("c").update_many(doc! {}, every.clone()).run().unwrap());
    case.target.set("c", 4999, doc! { "n": 0 });
    let status = run.wait("the backlog", |it| it["pending_rechecks"].as_u64() > Some(8000));
    assert_eq!(status["scanned"], false);
    run.kill();
    run.follow(&[]);
    run.cutover().expect(&["c changed 4999"]);
}

#[test]
fn every_kind_of_key_is_rechecked_and_without_a_scan() {
    let case = on_sets("recheck_keys");
    let collation = doc! { "locale": "en", "strength": 2 };
    case.both(|side| {
        side.run(doc! { "create": "c" });
        side.run(doc! { "create": "collated", "collation": &collation });
        side.run(doc! { "create": "clustered", "clusteredIndex": { "key": { "_id": 1 }, "unique": true } });
        side.insert("clustered", numbered(4000));
        side.insert("retyped", numbered(3));
    });
    let mut run = Run::following(&case, &[]);
    let all: Vec<_> =
        (0..keys::KEY_KINDS).map(|kind| keys::key(kind, 1)).chain(keys::rare_keys()).collect();
    case.source.insert("c", all.iter().map(|key| with_key(key, 1)));
    case.target.insert("c", all.iter().map(|key| with_key(key, 2)));
    case.source.insert("collated", [rawdoc! { "_id": "a" }]);
    case.target.insert("collated", [rawdoc! { "_id": "A" }]);
    // The event names only one of the two keys that such a write touches.
    for (side, n) in [(&case.source, 1), (&case.target, 2)] {
        side.collection("retyped")
            .replace_one(doc! { "_id": 1 }, doc! { "_id": 1.0, "n": n })
            .run()
            .unwrap();
    }

    let mut expected: Vec<_> = all.iter().map(|key| line("c", "changed", key)).collect();
    expected.extend([r#"collated missing "a""#, r#"collated extra "A""#].map(String::from));
    expected.extend(["clustered changed 0", "clustered changed 3999"].map(String::from));
    let stored = case.source.collection("retyped").find_one(doc! { "_id": 1 }).run().unwrap();
    expected.push(line("retyped", "changed", stored.unwrap().get("_id").unwrap_or(&Bson::Null)));
    let operations = case.source.profile(|| {
        [0, 3999].into_iter().for_each(|id| case.target.set("clustered", id, doc! { "n": -1 }));
        run.cutover().expect(&expected);
    });
    let reads: Vec<_> =
        operations.into_iter().filter(|it| it.get_str("op").unwrap() != "getmore").collect();
    assert!(total(&reads, "docsExamined") < 1000);
}

#[test]
fn definitions_are_followed_as_they_change() {
    let case = on_sets("ddl").filled(50);
    let mut run = Run::following(&case, &["--exclude=ddl.outside*"]);
    index(&case.source);
    case.source.insert("born", numbered(5));
    run.wait_for_differences(&["c index i", "born collection"]);
    index(&case.target);
    case.target.insert("born", numbered(4));
    run.wait_for_differences(&["born missing 4"]);

    // It comes back with its UUID, and no event in scope names the key.
    rename(&case.target, "c", "outside");
    case.target.set("outside", 7, doc! { "n": 0 });
    rename(&case.target, "outside", "c");
    case.both(|side| side.collection("born").drop().run().unwrap());
    run.wait_for_differences(&["c changed 7"]);

    // A new validator is no reason to read the documents again.
    let scans = run.log().matches("verifying again").count();
    case.source.run(doc! { "collMod": "c", "validator": { "n": { "$gte": 0 } } });
    run.wait_for_differences(&["c changed 7", "c option validator"]);
    assert_eq!(run.log().matches("verifying again").count(), scans);

    run.kill();
    case.both(|side| side.insert("outside2", numbered(3)));
    case.target.delete("outside2", 0);
    case.both(|side| rename(side, "outside2", "c"));
    run.follow(&["--exclude=ddl.outside*"]);
    run.wait_for_differences(&["c missing 0"]);

    case.both(|side| side.database.drop().run().unwrap());
    case.both(|side| side.insert("c", numbered(3)));
    case.source.run(doc! { "create": "view", "viewOn": "c" });
    case.source.delete("c", 1);
    run.cutover().expect(&["c extra 1", "view collection"]);
}

#[test]
fn what_streams_cannot_see_is_compared_again_at_the_cutover() {
    let case = on_sets("unseen").filled(3);
    case.both(|side| {
        create_time_series(side);
        side.insert("series", (0..10).map(|n| measurement(n, n)));
        side.run(doc! { "create": "capped", "capped": true, "size": 4096, "max": 4 });
        side.insert("capped", numbered(4));
        side.insert("system.js", [rawdoc! { "_id": "f", "value": 1 }]);
    });
    let mut run = Run::following(&case, &[]);
    run.ask("status", &[]).says("all, at cutover");
    case.source.insert("series", [measurement(10, 0)]);
    case.source.insert("capped", [rawdoc! { "_id": 4 }, rawdoc! { "_id": 5 }]);
    case.target.insert("capped", [rawdoc! { "_id": 5 }, rawdoc! { "_id": 4 }]);
    case.target.set("system.js", "f", doc! { "value": 2 });
    run.cutover().expect(&[
        "series missing 10",
        "capped document order",
        r#"system.js changed "f""#,
    ]);
}

#[test]
fn a_database_whose_name_reads_as_a_pattern_is_not_taken_for_idle() {
    let case = on_sets("braced{2}").filled(3);
    let mut run = Run::following(&case, &[]);
    case.target.set("c", 1, doc! { "n": 0 });
    run.cutover().expect(&["c changed 1"]);
}

#[test]
fn what_a_capped_collection_drops_without_an_event_is_found() {
    let Some(build) = Build::version_for_test("4.2.15") else { return };
    let set = Setup::new(&build).replica_set(1).unwrap();
    let case = Case::between(&set, &SET, "uncapped");
    case.source.run(doc! { "create": "c", "capped": true, "size": 4096, "max": 3 });
    let case = case.filled(3);
    // With a filter, no kept count gives the difference away.
    let mut run =
        Run::following(&case, &["--ignore-metadata=options", r#"--filter={"n": {"$gte": 0}}"#]);
    case.both(|side| side.insert("c", [rawdoc! { "_id": 3, "n": 3 }]));
    run.cutover().expect(&["c extra 0"]);
}

#[test]
fn filters_renames_and_transactions_hold_in_rechecks() {
    let case = Case { source: Place::new(&SET, "before"), target: Place::new(&OTHER_SET, "after") }
        .filled(20);
    // With a wildcard in the database, one stream serves a whole deployment.
    let mut run = Run::between(&SET.uri(), &OTHER_SET.uri());
    let mut session = case.source.client.start_session().run().unwrap();
    session.start_transaction().run().unwrap();
    let (source, change) = (case.source.collection("c"), doc! { "$set": { "x": 1 } });
    source.update_many(doc! { "n": { "$gte": 8 } }, change).session(&mut session).run().unwrap();
    run.follow(&[
        "--include=befor*.c",
        "--rename=before.*=after.*",
        r#"--filter={"n": {"$lt": 10}}"#,
        "--ignore-field=seen",
    ]);
    case.target.set("c", 1, doc! { "n": 50 });
    case.target.set("c", 2, doc! { "seen": true });
    case.target.set("c", 15, doc! { "n": 0 });
    session.commit_transaction().run().unwrap();
    run.cutover().expect(&["c missing 1", "c extra 15", "c changed 8", "c changed 9"]);
}

#[test]
fn each_series_can_be_followed() {
    if !tools::can_install("following each series") {
        return;
    }
    let versions: Vec<_> =
        NEWEST_OF_EACH_SERIES.into_iter().filter(|it| *it != STANDARD_VERSION).collect();
    let set = |version| {
        Setup::new(&Build::version(version).unwrap()).with_operator().replica_set(1).unwrap()
    };
    for pair in versions.chunks(2) {
        println!("{pair:?}");
        let (source, target) = (set(pair[0]), pair.get(1).map(|it| set(it)));
        let case =
            Case::between(&source, target.as_ref().unwrap_or(&SET), "series_followed").filled(10);
        let mut run = Run::following(&case, &[]);
        case.source.set("c", 1, doc! { "n": 0 });
        case.both(|side| side.insert("born", numbered(2)));
        run.wait_for_differences(&["c changed 1"]);
        run.kill();
        case.target.delete("born", 1);
        run.follow(&[]);
        index(&case.source);
        run.cutover()
            .expect(&["c changed 1", "born missing 1", "c index i"])
            .never_says("was lost");
    }
}

#[test]
fn counts_are_true_or_marked_as_estimates() {
    let case = on_sets("grown").filled(100);
    case.both(|side| {
        create_time_series(side);
        side.insert("series", (0..1000).map(|n| measurement(n, n)));
    });
    let mut run = Run::following(&case, &[]);
    let count = |status: &serde_json::Value, index: usize| {
        let collection = &status["collections"][index];
        (collection["documents"].as_u64(), collection["documents_are_estimated"] == true)
    };
    assert_eq!(
        [0, 1].map(|index| count(&run.status(), index)),
        [(Some(100), false), (Some(1000), true)]
    );
    case.both(|side| side.insert("c", numbered(5000).skip(100)));
    run.wait("the count to be an estimate", |status| count(status, 0).1);
    run.ask("status", &[]).says("~1,000");
    assert_eq!(run.cutover().is_same().collection("c")["documents"]["target"], 5000);
}
