//! Choosing what to compare, and how closely.

use std::time::{Duration, Instant};

use bson::{doc, rawdoc};
use serde_json::json;

use crate::support::*;

#[test]
fn with_no_option_every_user_collection_is_compared() {
    let (source, target) = (loaded().standalone().unwrap(), loaded().standalone().unwrap());
    let everything = || verify(&source.uri(), &target.uri(), &[]);
    everything().exits(2).says("neither side has a collection");

    for database in ["one", "two", "admin"] {
        Case::between(&source, &target, database).filled(3);
    }
    Place::new(&source, "local").insert("own", numbered(1));
    Place::new(&source, "one").run(doc! { "createUser": "someone", "pwd": "x", "roles": [] });
    let outcome = everything();
    assert_eq!(outcome.is_same().report["collections"].as_array().unwrap().len(), 3);
    assert_eq!(outcome.report["scope"], "every user collection");

    Place::new(&target, "three").insert("stray", numbered(1));
    everything().expect(&["stray collection"]);
    let in_admin = source.uri().replace("/?", "/admin?");
    verify(&in_admin, &target.uri(), &[]).expect(&["stray collection"]);
    verify(&source.uri(), &Place::new(&target, "two").uri, &[]).is_same().says("in database two");
    // What a rename leaves behind on the target is still reported.
    verify(&source.uri(), &target.uri(), &["--rename=one.c=three.stray"]).exits(1).says("one.c");
}

#[test]
fn patterns_choose_collections() {
    let case = Case::new("patterns").filled(3);
    case.source.insert("tmp_1", numbered(1));
    case.target.insert("tmp.2", numbered(1));
    let run = |flags: &[&str]| verify(&OLD.uri(), &NEW.uri(), flags);
    run(&["--include=patterns.*"]).expect(&["tmp_1 collection", "tmp.2 collection"]);
    run(&["--include=patterns.c", "--include=patt*s.tmp.*"]).expect(&["tmp.2 collection"]);
    run(&["--include=patterns.*", "--exclude=*.tmp*"]).is_same().says("patterns.*, except *.tmp*");
    run(&["--include=patterns"]).exits(2).says("DATABASE.*");
}

#[test]
fn comparing_nothing_is_never_a_pass() {
    let case = Case::new("nothing").filled(3);
    case.verify(&["--include=nothing.typo"]).exits(2).says("nothing.typo matches no");
    case.verify(&["--include=nothing.c", "--include=nothing.typo"])
        .exits(2)
        .says("nothing.typo matches no");
    case.verify(&["--rename=nothing.typo=nothing.d"]).exits(2).says("nothing.typo matches no");
    case.verify(&["--exclude=*"]).exits(2);
    case.verify(&[r#"--filter={"typo": 1}"#]).exits(2).says("the filter selected no document");
    Case::new("no_such_database").verify(&[]).exits(2);
}

#[test]
fn a_filter_that_a_server_refuses_gets_only_its_own_cause() {
    let case = Case::new("bad_filter").filled(3);
    let outcome = case.verify(&[r#"--filter={"n": {"$gtt": 1}}"#]);
    outcome.exits(2).says("$gtt").never_says("selected no document").servers_hashed([true, true]);
}

#[test]
fn sides_with_no_name_in_common_point_to_renaming() {
    let case = Case::new("strangers");
    case.source.insert("old", numbered(1));
    case.target.insert("new", numbered(1));
    case.verify(&[]).exits(1).says("--rename");
    case.target.insert("old", numbered(1));
    case.verify(&[]).exits(1).never_says("--rename");
}

#[test]
fn namespaces_can_be_renamed() {
    let case =
        Case { source: Place::new(&OLD, "before"), target: Place::new(&NEW, "after") }.filled(3);
    case.both(|side| side.run(doc! { "create": "view", "viewOn": "c", "pipeline": [] }));
    case.verify(&[]).is_same().says("before.* as after.*");

    case.source.insert("log_1", numbered(2));
    case.target.insert("1_log", numbered(1));
    let flags =
        ["--include=before.*", "--rename=before.log_*=after.*_log", "--rename=before.*=after.*"];
    let outcome = verify(&OLD.uri(), &NEW.uri(), &flags);
    assert_eq!(
        outcome.expect(&["log_1 missing 1"]).differences[0]["target_namespace"],
        "after.1_log"
    );
    case.verify(&["--rename=before.log_1=after.c"]).exits(2).says("would both be after.c");
    case.verify(&["--rename=before.*=after.c"]).exits(2).says("each * in FROM");
}

#[test]
fn a_filter_chooses_documents() {
    let case = Case::new("filter").filled(500);
    case.target.set("c", 400, doc! { "x": 1 });
    let below_300 = r#"--filter={"n": {"$lt": {"$numberLong": "300"}}}"#;
    case.expect_every_way(&[below_300], &[]);
    assert_eq!(
        case.verify(&[below_300]).collection("c")["documents"],
        json!({ "source": 300, "target": 300 })
    );

    case.target.set("c", 7, doc! { "x": 1 });
    case.target.set("c", 8, doc! { "n": 999 });
    case.expect_every_way(&[below_300], &["c changed 7", "c missing 8"]);
    case.verify(&["--filter={n: 1}"]).exits(2).says("quoted names");
    case.verify(&[r#"--filter={"n": {"$typo": 1}}"#]).exits(2).says("$typo");
}

#[test]
fn counting_alone_never_says_same() {
    let case = Case::new("counts").filled(100);
    case.target.set("c", 1, doc! { "n": 0 });
    let operations =
        case.source.profile(|| _ = case.verify(&["--count-only"]).exits(3).says("only counted"));
    assert_eq!(total(&operations, "docsExamined"), 0);
    case.target.delete("c", 2);
    case.verify(&["--count-only"]).expect(&["c document count"]);
    case.verify(&["--count-only", r#"--filter={"n": {"$gt": 2}}"#]).exits(3);
}

#[test]
fn a_sample_says_that_it_is_one_and_sees_both_sides() {
    let case = Case::new("sample").filled(6000);
    let operations = case.source.profile(|| {
        let outcome = case.verify(&["--sample=50"]);
        assert_eq!(
            outcome.exits(3).says("sampled 50 documents").collection("c")["state"],
            "partial"
        );
    });
    assert!((100..=160).contains(&total(&operations, "nreturned")), "{operations:?}");

    case.target.collection("c").update_many(doc! {}, doc! { "$set": { "x": 1 } }).run().unwrap();
    case.target.insert("c", (0..6000).map(|n| rawdoc! { "_id": f64::from(n) + 0.5 }));
    let outcome = case.verify(&["--sample=50"]);
    let count = |kind: &str| outcome.exits(1).collection("c")[kind].as_u64().unwrap();
    assert!(
        count("changed") >= 50 && count("extra") > 0 && count("missing") == 0,
        "{}",
        outcome.said
    );
}

#[test]
fn a_rate_limit_holds_and_keeps_queries_small() {
    let case = Case::new("rate").filled(3000);
    let started = Instant::now();
    let operations = case.source.profile(|| _ = case.verify(&["--rate-limit=1500"]).is_same());
    assert!(started.elapsed() >= Duration::from_secs(2));
    assert!(
        operations.iter().all(|it| total(std::slice::from_ref(it), "docsExamined") < 2000),
        "{operations:?}"
    );
}

#[test]
fn a_filter_that_selects_nothing_in_one_collection_says_so() {
    let case = Case::new("half_filtered").filled(10);
    case.both(|side| {
        side.insert("other", [rawdoc! { "_id": 1 }]);
        side.run(doc! { "create": "empty" });
    });
    let outcome = case.verify(&[r#"--filter={"n": 1}"#]);
    let has_note = |name| outcome.is_same().collection(name)["codes"][0] == "filtered_out";
    assert_eq!(["c", "other", "empty"].map(has_note), [false, true, false]);
}

#[test]
fn the_tools_own_data_is_left_out_and_named() {
    let [old, new] = [(); 2].map(|()| stock().standalone().unwrap());
    Case::between(&old, &new, "shop").filled(1);
    let create = |side, database, name| Place::new(side, database).insert(name, numbered(1));
    let databases = [
        "__mdb_internal_mongosync",
        "mongosync_internal_verifier",
        "mongosync_reserved_for_internal_use",
        "percona_clustersync_mongodb",
    ];
    databases.into_iter().for_each(|database| create(&new, database, "state"));
    create(&old, "admin", "pbmBackups");
    let run = |flags| verify(&old.uri(), &new.uri(), flags);
    let outcome = run(&[]);
    let scope = outcome.is_same().report["scope"].as_str().unwrap();
    assert!(databases.iter().chain(&["admin.pbm*"]).all(|name| scope.contains(name)), "{scope}");
    run(&["--include=mongosync_internal_verifier.*"]).expect(&["state collection"]);

    create(&old, "admin", "accounts");
    create(&old, "mongosync", "notes");
    create(&old, "mongoshake", "checkpoint");
    run(&[])
        .expect(&["accounts collection", "notes collection", "checkpoint collection"])
        .says("if database mongoshake is MongoShake's own");
}
