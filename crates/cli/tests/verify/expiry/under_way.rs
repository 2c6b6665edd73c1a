//! Documents that expire while a run is under way.

use std::sync::atomic::{AtomicUsize, Ordering};

use bson::rawdoc;

use super::*;
use crate::lasting::Run;
use crate::sharding::{cluster, shard};
use crate::writes::after_the_scan;

/// `_id`s from this on are of documents that outlive the test.
const FIRST_ALIVE: i32 = 6000;

/// Gives both sides the same documents, of which twenty expire each second for five minutes.
fn fill(case: &Case) {
    let date = |id: i32| if id < FIRST_ALIVE { expiring_in(i64::from(id) * 50) } else { alive() };
    let documents = (0..FIRST_ALIVE + 10).map(|id| rawdoc! { "_id": id, "at": date(id) });
    let documents = Vec::from_iter(documents);
    case.both(|side| {
        create_ttl_index(side, "c", "at", doc! {});
        side.insert("c", documents.clone());
    });
}

/// Waits until a side has deleted one more document.
fn wait_for_expiry(place: &Place) {
    let count = || place.collection("c").count_documents(doc! {}).run();
    let before = count().unwrap();
    wait_for("a document to expire", || {
        anyhow::ensure!(count()? < before);
        Ok(())
    })
    .unwrap();
}

/// Runs with `act` done on the source once it has been read.
fn behind_the_scan(source: &'static Deployment, case: &Case, act: fn(&Place)) -> Outcome {
    let database = case.source.name().to_owned();
    after_the_scan(&source.nodes[0], case, &[], move || act(&Place::new(source, &database)))
}

#[test]
fn expiry_behind_the_scan_is_no_write_and_any_other_delete_is() {
    for (source, database) in [(&EAGER, "ttl_behind"), (&EAGER_SET, "ttl_behind_set")] {
        let case = Case::between(source, &IDLE_SET, database);
        fill(&case);
        let outcome = behind_the_scan(source, &case, wait_for_expiry);
        assert_eq!(outcome.is_same().report["source"]["proved_still_by"][0], "second_reading");

        let outcome = behind_the_scan(source, &case, |source| source.delete("c", FIRST_ALIVE));
        outcome.exits(3).says("source: written to");
        case.verify(&[]).expect(&["c extra 6000"]);
    }
}

#[test]
fn a_delete_during_another_collection_s_second_reading_is_a_write() {
    let (case, date) = (Case::between(&IDLE_SET, &EAGER_SET, "ttl_last"), alive());
    case.both(|side| {
        create_ttl_index(side, "c", "at", doc! {});
        side.insert("c", [rawdoc! { "_id": 1, "at": date }]);
        side.insert("system.js", numbered(1));
    });
    let digests = AtomicUsize::new(0);
    let proxy = Proxy::new(&IDLE_SET.nodes[0], move |request| {
        // No stream covers `system.js`, so it is digested again once the set has taken a write.
        match find(request, DIGEST.as_bytes()).map(|_| digests.fetch_add(1, Ordering::SeqCst)) {
            Some(0) => Place::new(&IDLE_SET, "ttl_last_elsewhere").insert("c", numbered(1)),
            Some(1) => Place::new(&IDLE_SET, "ttl_last").delete("c", 1),
            _ => {}
        }
        true
    });
    verify(&proxy.uri("ttl_last"), &case.target.uri, &[]).exits(3).says("source: written to");
}

#[test]
fn a_copier_that_repeats_expiry_as_deletes_does_not_write() {
    let case = Case::between(&IDLE_SET, &EAGER, "ttl_repeated");
    fill(&case);
    let repeat = |copy: &Place| {
        let expired = doc! { "at": { "$lt": expiring_in(0) } };
        assert!(copy.collection("c").delete_many(expired).run().unwrap().deleted_count > 0);
    };
    wait_for_expiry(&case.target);
    behind_the_scan(&IDLE_SET, &case, repeat).is_same();
}

#[test]
fn a_cutover_succeeds_while_documents_expire() {
    let target = cluster(&[vec![eager(loaded())], vec![eager(loaded())]]);
    let case = Case::between(&EAGER_SET, &target, "ttl_followed");
    shard(&case.target, "c", "_id", 100);
    fill(&case);
    let mut run = Run::new(&case);
    for _ in 0..3 {
        run.follow(&[]);
        let outcome = run.cutover();
        outcome.is_same().never_says("verifying again");
        assert_eq!(outcome.report["target"]["proved_still_by"][0], "change_stream");
    }
    case.verify(&[]).is_same();
    run.verify(&[]).is_same();

    run.follow(&[]);
    case.target.delete("c", FIRST_ALIVE);
    run.wait_for_differences(&["c missing 6000"]);
    run.cutover().expect(&["c missing 6000"]).says("if that was not only expiry");
}

#[test]
fn what_was_excused_is_loss_once_the_rule_is_gone() {
    for (target, database) in [(&EAGER, "ttl_dropped"), (&EAGER_SET, "ttl_dropped_set")] {
        let (case, date) = (Case::between(&IDLE_SET, target, database), expired());
        case.both(|side| {
            create_ttl_index(side, "c", "at", doc! {});
            side.insert("c", [rawdoc! { "_id": 1, "at": date }]);
        });
        wait_for_a_pass(&case.target);
        let run = Run::new(&case);
        assert_eq!(run.verify(&[]).is_same().collection("c")["expired"], 1);
        run.ask("status", &[]).says("equal").says("1 expired on one side");
        case.both(|side| side.run(doc! { "dropIndexes": "c", "index": "at" }));
        run.verify(&[]).expect(&["c missing 1"]);
    }
}

#[test]
fn indexes_that_a_copier_holds_are_shown_apart_until_the_cutover_demands_them() {
    let case = Case::between(&EAGER_SET, &IDLE_SET, "ttl_held").filled(10);
    let index = |name: &str, is_unique| doc! { "name": name, "key": { "n": 1, name: 1 }, "unique": is_unique };
    create_ttl_index(&case.source, "c", "at", doc! {});
    create_ttl_index(&case.target, "c", "at", doc! { "expireAfterSeconds": i32::MAX });
    case.source
        .run(doc! { "createIndexes": "c", "indexes": [index("u", true), index("lost", false)] });
    case.target.run(doc! { "createIndexes": "c", "indexes": [index("u", false)] });
    let mut run = Run::following(&case, &[]);
    let status = run.wait_for_differences(&["c index lost"]);
    assert_eq!(status["held_by_copier"].as_array().unwrap().len(), 2);
    // A difference lasts only once it is older than the run's own lag.
    bsonhash_testbed::wait_for("the difference to last", || {
        let said = run.ask("status", &["--copy-lag=0"]).said;
        anyhow::ensure!(said.contains("2 held by the copier, 1 lasting"), "{said}");
        Ok(())
    })
    .unwrap();
    assert_eq!(run.cutover().exits(1).differences.len(), 3);

    run.follow(&[]);
    for change in [
        doc! { "name": "at", "expireAfterSeconds": LIFETIME },
        doc! { "name": "u", "prepareUnique": true },
        doc! { "name": "u", "unique": true },
    ] {
        case.target.run(doc! { "collMod": "c", "index": change });
    }
    case.target.run(doc! { "createIndexes": "c", "indexes": [index("lost", false)] });
    run.cutover().is_same().never_says("verifying again");
}
