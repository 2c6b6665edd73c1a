//! Accepted differences.

use bson::{doc, rawdoc};
use serde_json::json;

use super::{Config, accept, accepted};
use crate::collections::index;
use crate::support::*;

#[test]
fn an_acceptance_hides_only_the_definition_that_it_names() {
    let case = Case::new("config_definitions").filled(3);
    let ttl = |seconds| doc! { "name": "ttl", "key": { "at": 1 }, "expireAfterSeconds": seconds };
    index(&case.source, "c", ttl(60));
    index(&case.target, "c", ttl(90).into_iter().chain(doc! { "sparse": true }).collect());
    index(&case.source, "c", doc! { "name": "old", "key": { "a": 1 } });
    index(&case.source, "c", doc! { "name": "ttl: sparse", "key": { "b": 1 } });
    case.target.run(doc! { "collMod": "c", "validator": { "n": { "$gte": 0 } } });
    case.target.insert("new", numbered(1));
    case.source.insert("viewed", numbered(1));
    case.target.run(doc! { "create": "viewed", "viewOn": "c" });
    let with = |tables: &[(&str, &str)]| {
        let config = Config::new(String::from_iter(tables.iter().map(|it| accept(it.0, it.1))));
        case.verify(&[&config.flag])
    };

    let outcome = with(&[
        ("*.c", "index = 'ttl'\npath = 'sparse'"),
        ("*.c", "index = 'old'\nonly-on = 'target'"),
        ("*", "collection = true\nonly-on = 'source'"),
    ]);
    outcome.expect(&[
        "c index ttl: expireAfterSeconds",
        "c index ttl: sparse",
        "c index old",
        "c option validator",
        "new collection",
        "viewed collection",
    ]);
    let expected = "index ttl: sparse is unset on the source and true on the target";
    assert_eq!(accepted(&outcome, "c"), [expected]);
    outcome.says("line 6: no difference that it accepts was found in *.c");

    case.both(|side| side.collection("viewed").drop().run().unwrap());
    let all = [
        ("*.c", "index = 'ttl'"),
        ("*.c", "index = 'ttl: sparse'"),
        ("*.c", "index = 'old'\nonly-on = 'source'"),
        ("*.c", "option = 'validator'"),
        ("*.new", "collection = true\nonly-on = 'target'"),
    ];
    let outcome = with(&all);
    outcome.is_same().says("apart from the accepted differences").never_says("no difference that");
    assert_eq!(accepted(&outcome, "c").len(), 4);
    assert_eq!(accepted(&outcome, "new"), ["it is only on the target"]);
    assert_eq!(outcome.collection("new")["codes"], json!(["accepted"]));

    let config = Config::new(String::from_iter(all.map(|it| accept(it.0, it.1))));
    let output = command().args([&case.source.uri, &case.target.uri, &config.flag]).output();
    let text = Outcome::read(output.unwrap(), "".as_ref());
    text.exits(0).says("accepted that index old is only on the source (it is meant)");
    text.says("accepted that it is only on the target (it is meant)");

    with(&[("*.c", "index = 'olde'")]).exits(2).says("line 1: neither side of *.c has index olde");
    with(&[("*.d", "index = 'old'")]).exits(2).says("line 1: *.d matches no selected collection");
}

#[test]
fn accepting_every_collection_on_its_own_side_is_no_pass() {
    let case = Case::new("config_unshared");
    case.source.insert("c", numbered(1));
    let config = Config::new(accept("*", "collection = true\nonly-on = 'source'"));
    case.verify(&[&config.flag]).exits(2).says("no selected collection has the same name");
}

#[test]
fn a_listed_document_may_differ_only_in_the_listed_way() {
    let case = Case::new("config_documents").filled(50);
    case.both(|side| side.insert("d", numbered(3)));
    [1, 2, 3].into_iter().for_each(|id| case.target.delete("c", id));
    case.target.delete("d", 1);
    case.target.set("c", 4, doc! { "n": -1 });
    case.target.insert("c", [rawdoc! { "_id": "probe" }, rawdoc! { "_id": 2_i64, "n": 2 }]);
    let keys = r#"missing = [1, '{"$numberInt": "2"}']
        extra = ['"probe"', 2]
        changed = [3, 4]"#;
    let config = Config::new(accept("*.c", keys));
    let left = ["c missing 3", r#"c extra {"$numberLong":"2"}"#, "d missing 1"];
    case.expect_every_way(&[&config.flag], &left);
    let outcome = case.verify(&[&config.flag]);
    assert_eq!(outcome.collection("c")["missing"], 1);
    assert_eq!(
        accepted(&outcome, "c"),
        [concat!(
            r#""probe" is extra on the target, {"$numberInt":"1"} is missing from the target, "#,
            r#"{"$numberInt":"2"} is missing from the target, {"$numberInt":"4"} changed"#
        )]
    );
}

#[test]
fn a_key_accepts_one_document_and_not_its_place() {
    let case = Case::new("config_one_each");
    case.both(|side| {
        side.run(doc! { "create": "series", "timeseries": { "timeField": "at" } });
        side.run(doc! { "create": "capped", "capped": true, "size": 100_000 });
    });
    let at = bson::DateTime::from_millis(1000);
    case.source.insert("series", (0..2).map(|n| rawdoc! { "_id": 7, "at": at, "n": n }));
    case.source.insert("capped", numbered(2));
    case.target.insert("capped", [rawdoc! { "_id": 1, "n": 1 }, rawdoc! { "_id": 0, "n": 9 }]);
    let config =
        Config::new(accept("*.series", "missing = [7]") + &accept("*.capped", "changed = [0]"));
    case.verify(&[&config.flag]).expect(&["series missing 7", "capped document order"]);
}

#[test]
fn a_mistake_in_the_file_leaves_the_last_diff_file_alone() {
    let case = Case::new("config_keeps_diff").filled(1);
    let (diff_file, config) = (Config::new("{}\n"), Config::new(accept("*.typo", "missing = [1]")));
    let mut command = command();
    command.args([&case.source.uri, &case.target.uri, &config.flag, "--diff-file"]);
    let output = command.arg(diff_file.file.path()).output().unwrap();
    assert_eq!(Outcome::read(output, diff_file.file.path()).exits(2).differences, [json!({})]);
}
