use bsonhash_verify::model::report::{CollectionReport, Key};
use bsonhash_verify::model::{Sides, Value};

use super::*;

fn difference(collection: &str, kind: Kind) -> Difference {
    Difference {
        namespace: Namespace::new("shop", collection),
        target_namespace: None,
        kind,
        provenance: None,
    }
}

fn retyped(id: i32, paths: &[&str]) -> Kind {
    let types = Sides { source: Some("long"), target: Some("int") };
    let field = |path: &&str| FieldChange { path: path.to_string(), change: Change::Type, types };
    Kind::Changed { key: Key(Value::of(id)), fields: paths.iter().map(field).collect() }
}

fn summarize(differences: Differences) -> Summary {
    differences.summarize(&[] as &[CollectionReport], SCREENFUL)
}

#[test]
fn a_document_counts_once_under_each_of_its_causes() {
    let mut differences = Differences::default();
    for id in 0..300 {
        let kind = retyped(id, &["items.0.qty", "items.17.qty", "total"]);
        differences.add(&difference(&format!("c{}", id % 100), kind), 0);
    }
    differences.add(&difference("c7", Kind::Missing(Key(Value::of("last")))), 0);
    let summary = summarize(differences);
    let extent = r#"300 documents in 100 collections, such as {"$numberInt":"0"} in shop.c0"#;
    let expected = [
        r#"missing from the target: 1 document in shop.c7, "last""#.into(),
        format!("items.*.qty was long and is int: {extent}"),
        format!("total was long and is int: {extent}"),
    ];
    assert_eq!(summary.causes, expected);
    assert_eq!(summary.examples[0].1, r#"shop.c7: "last" is missing from the target"#);
    assert_eq!((summary.examples.len(), summary.unshown), (20, 281));
}

#[test]
fn causes_take_turns_among_the_examples() {
    let mut differences = Differences::default();
    for path in ["a", "b", "c", "d"] {
        (0..50).for_each(|id| differences.add(&difference("c", retyped(id, &[path])), 0));
    }
    let examples = summarize(differences).examples;
    let paths = examples.iter().map(|(_, line)| &line.split_once("changed: ").unwrap().1[..1]);
    assert_eq!(String::from_iter(paths), "abcd".repeat(5));
}

#[test]
fn the_oldest_difference_is_the_example() {
    let mut differences = Differences::default();
    for id in 0..50 {
        differences.add(&difference("c", retyped(id, &["a"])), if id == 40 { 600 } else { 5 });
    }
    let summary = summarize(differences);
    assert!(summary.causes[0].ends_with(r#"such as {"$numberInt":"40"}"#));
    assert_eq!(summary.examples[0].0, 600);
}

#[test]
fn names_that_are_data_neither_fill_memory_nor_hide_a_cause() {
    let mut differences = Differences::default();
    (0..2).for_each(|id| differences.add(&difference("c", retyped(id, &["early"])), 0));
    let values = Sides { source: Some(Value::of(1)), target: None };
    for id in 0..20_000 {
        let own = format!("user_{id}_{}", "x".repeat(300));
        let paths = if id < 15_000 { vec![&own[..]] } else { vec![&own[..], "late"] };
        differences.add(&difference("c", retyped(id, &paths)), 0);
        assert!(differences.causes[&Subject::Field].len() <= 2048);
    }
    differences.add(&difference("c", Kind::Metadata { property: "index i".into(), values }), 0);
    let causes = summarize(differences).causes;
    assert_eq!(causes[0], "index i is missing from the target: 1 collection, shop.c");
    assert!(causes[1].starts_with("late was long and is int: at least 5,000 documents"));
    assert!(causes[2].starts_with("early was long and is int: 2 documents"));
    assert!(causes[20].starts_with("and at least ") && causes[20].ends_with(" other causes"));
    assert!(causes.iter().all(|line| line.len() < 320));
}
