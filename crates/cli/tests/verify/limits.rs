//! What a run costs the servers. The benchmark has the full-size forms, and measures memory.

use bson::{doc, rawdoc};

use crate::support::*;

fn largest(operations: &[bson::Document], figure: &str) -> i64 {
    operations.chunks(1).map(|it| total(it, figure)).max().unwrap()
}

#[test]
fn equal_data_is_read_once_in_stored_order_and_never_written() {
    let case = Case::new("cheap").filled(30_000);
    let operations = case.source.profile(|| _ = case.verify(&[NO_WRITES]).is_same());
    assert_eq!(
        (total(&operations, "docsExamined"), total(&operations, "keysExamined")),
        (30_000, 0)
    );
    assert!(total(&operations, "responseLength") < 30_000 / 10);
    let commands = operations
        .iter()
        .map(|it| it.get_document("command").unwrap().keys().next().unwrap().as_str());
    let expected =
        ["dataSize", "aggregate", "listIndexes", "aggregate", "aggregate", "listIndexes"];
    assert_eq!(Vec::from_iter(commands), expected);
}

#[test]
fn hashes_are_fetched_only_for_a_range_that_differs() {
    let case = Case::new("narrow").filled(20_000);
    case.target.set("c", 12_345, doc! { "n": 0 });
    let operations =
        case.source.profile(|| _ = case.verify(&["--range-size=500"]).expect(&["c changed 12345"]));
    assert!(total(&operations, "nreturned") < 4000, "{operations:?}");
}

#[test]
fn every_one_of_many_wrong_documents_is_reported_from_small_queries() {
    const COUNT: i32 = 50_000;
    let case = Case::new("all_wrong");
    case.source.insert("c", numbered(COUNT));
    case.target.insert("c", (0..COUNT).rev().map(|n| rawdoc! { "_id": n, "n": i64::from(n) }));
    let mut operations = case.source.profile(|| {
        let outcome = case.verify(&[]);
        outcome.expect(&Vec::from_iter((0..COUNT).map(|n| format!("c changed {n}"))));
        assert!(outcome.differences.iter().all(|it| it["fields"][0]["target"] == "long"));
    });
    assert!(operations.iter().all(|it| !it.contains_key("usedDisk")));
    operations.retain(|it| it.get_document("command").unwrap().contains_key("find"));
    assert_eq!(largest(&operations, "nreturned"), 1000);
}

#[test]
fn large_documents_come_one_at_a_time() {
    let case = Case::between(&OLD, &STOCK, "large");
    let padding = "x".repeat(15 << 20);
    for (side, n) in [(&case.source, 1), (&case.target, 2)] {
        side.insert(
            "c",
            (0..3).map(|id| rawdoc! { "_id": id, "padding": padding.as_str(), "n": n * id }),
        );
    }
    let operations = case.target.profile(|| {
        let outcome = case.verify(&[]);
        outcome.expect(&["c changed 1", "c changed 2"]).servers_hashed([true, false]);
        assert!(outcome.differences.iter().all(|it| it["fields"][0]["path"] == "n"));
    });
    assert!(largest(&operations, "responseLength") < 16 << 20);
    case.verify(&["--ignore-field=n", "--ignore-field-order"])
        .is_same()
        .servers_hashed([true, false]);
    case.both(|side| side.database.drop().run().unwrap());
}

#[test]
fn a_few_large_documents_among_small_ones_are_all_explained() {
    let case = Case::new("skewed").filled(20_000);
    let padding = "x".repeat(1 << 20);
    for (side, n) in [(&case.source, 1), (&case.target, 2)] {
        side.insert(
            "c",
            (1..=12).map(|id| rawdoc! { "_id": -id, "padding": padding.as_str(), "n": n }),
        );
    }
    let outcome = case.verify(&[]);
    assert_eq!(
        outcome.exits(1).differences.iter().filter(|it| it["fields"][0]["path"] == "n").count(),
        12
    );
}
