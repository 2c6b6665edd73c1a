//! Kinds of collection, and their definitions.

use bson::{DateTime, Document, RawDocumentBuf, doc, rawdoc};
use serde_json::json;

use crate::support::*;

pub fn index(place: &Place, collection: &str, specification: Document) {
    place.run(doc! { "createIndexes": collection, "indexes": [specification] });
}

/// One of each kind of collection, index and option that every series has.
pub fn create_variety(place: &Place) {
    place.insert("plain", numbered(300));
    index(place, "plain", doc! { "name": "two", "key": { "n": -1, "b": 1 }, "unique": true });
    index(place, "plain", doc! { "name": "ttl", "key": { "at": 1 }, "expireAfterSeconds": 60 });
    index(
        place,
        "plain",
        doc! { "name": "part", "key": { "p": 1 }, "partialFilterExpression": { "p": { "$gt": 1 } } },
    );
    index(place, "plain", doc! { "name": "text", "key": { "t": "text" } });
    index(place, "plain", doc! { "name": "sphere", "key": { "s": "2dsphere" } });
    index(
        place,
        "plain",
        doc! { "name": "wild", "key": { "$**": 1 }, "wildcardProjection": { "w.x": 1, "v": 1 } },
    );
    place.run(doc! { "create": "empty" });
    place.run(doc! { "create": "capped", "capped": true, "size": 100_001 });
    place.insert("capped", [3, 1, 2].map(|id| rawdoc! { "_id": id }));
    place.run(doc! { "create": "collated", "collation": { "locale": "fr", "strength": 1 } });
    place.run(doc! { "create": "checked", "validator": { "z": { "$regex": "^a" }, "a": { "$type": "int" } } });
    place.run(
        doc! { "create": "view", "viewOn": "plain", "pipeline": [{ "$sort": { "z": 1, "a": 1 } }] },
    );
    place.insert("system.js", [rawdoc! { "_id": "f", "value": 1 }]);
}

pub fn create_time_series(place: &Place) {
    place.run(
        doc! { "create": "series", "timeseries": { "timeField": "at", "metaField": "sensor" } },
    );
}

pub fn measurement(n: i32, value: i32) -> RawDocumentBuf {
    let at = DateTime::from_millis(1_700_000_000_000 + i64::from(n) * 600_000);
    match n % 2 {
        0 => rawdoc! { "_id": n, "at": at, "sensor": n % 3, "a": value, "b": 1 },
        _ => rawdoc! { "_id": n, "at": at, "sensor": n % 3, "b": 1, "a": value },
    }
}

#[test]
fn equal_definitions_are_the_same() {
    let case = Case::new("variety");
    case.both(create_variety);
    index(
        &case.source,
        "empty",
        doc! { "name": "i", "key": { "a": 1.0 }, "background": true, "sparse": false },
    );
    index(&case.target, "empty", doc! { "name": "i", "key": { "a": 1 } });
    index(
        &case.source,
        "empty",
        doc! { "name": "flat", "key": { "a": "2d" }, "bits": 26, "max": 180.0 },
    );
    index(&case.target, "empty", doc! { "name": "flat", "key": { "a": "2d" } });
    let outcome = case.verify(&[]);
    assert_eq!(outcome.is_same().report["collections"].as_array().unwrap().len(), 7);
    assert!(outcome.report["never_compared"].as_str().unwrap().starts_with("users, roles"));
}

#[test]
fn each_part_of_a_definition_counts() {
    let case = Case::new("definitions");
    case.both(create_variety);
    let target = &case.target;
    target.run(doc! { "dropIndexes": "plain", "index": ["two", "part"] });
    index(target, "plain", doc! { "name": "two", "key": { "n": -1, "b": 1 } });
    index(target, "plain", doc! { "name": "new", "key": { "x": 1 } });
    target.run(doc! { "collMod": "plain", "index": { "name": "ttl", "expireAfterSeconds": 61 } });
    target.run(doc! { "collMod": "checked", "validator": { "a": 1 }, "validationAction": "warn" });
    target.run(doc! { "collMod": "view", "viewOn": "empty", "pipeline": [{ "$sort": { "a": 1, "z": 1 } }] });
    target.run(doc! { "collMod": "capped", "cappedSize": 200_000 });
    target.run(doc! { "drop": "collated" });
    target.run(doc! { "create": "collated" });
    let indexes = [
        "plain index two: unique",
        "plain index part",
        "plain index new",
        "plain index ttl: expireAfterSeconds",
        "collated index _id_: collation",
    ];
    let options = [
        "checked option validator: a",
        "checked option validator: z",
        "checked option validationAction",
        "view option viewOn",
        "view option pipeline: 0.$sort",
        "capped option size",
        "collated option collation",
    ];
    case.verify(&[]).expect(&[&indexes[..], &options].concat());
    case.verify(&["--ignore-metadata=indexes"]).expect(&options);
    case.verify(&["--ignore-metadata=indexes,options"]).is_same().says("ignoring options, indexes");
}

#[test]
fn a_collection_that_one_side_lacks_is_a_difference() {
    let case = Case::new("lacking").filled(1);
    case.source.run(doc! { "create": "gone" });
    case.target.insert("new", numbered(1));
    case.source.insert("kind", numbered(1));
    case.target.run(doc! { "create": "kind", "viewOn": "c", "pipeline": [] });
    let outcome = case.verify(&[]);
    outcome.expect(&["gone collection", "new collection", "kind collection"]);
    let gone = json!({ "namespace": "lacking.gone", "kind": "metadata", "property": "collection", "source": "collection", "target": null });
    assert_eq!(outcome.differences[0], gone);
}

#[test]
fn an_index_that_is_still_being_built_does_not_count_as_there() {
    let server = loaded().standalone().unwrap();
    let case = Case::between(&OLD, &server, "building").filled(10);
    let specification = doc! { "name": "i", "key": { "n": 1 } };
    index(&case.source, "c", specification.clone());
    let pause = |mode| {
        case.target
            .admin(doc! { "configureFailPoint": "hangAfterStartingIndexBuild", "mode": mode })
    };
    pause("alwaysOn");
    std::thread::scope(|scope| {
        scope.spawn(|| index(&case.target, "c", specification));
        case.target.admin(doc! { "waitForFailPoint": "hangAfterStartingIndexBuild", "timesEntered": 1, "maxTimeMS": 60_000 });
        let outcome = case.verify(&[]);
        pause("off");
        outcome.expect(&["c index i"]).says("incomplete");
    });
    case.verify(&[]).is_same();
}

#[test]
fn order_counts_in_a_capped_collection() {
    let case = Case::new("capped");
    for (name, target_ids) in
        [("same", &[3, 1, 2][..]), ("reordered", &[3, 2, 1]), ("shorter", &[1, 2])]
    {
        case.both(|side| side.run(doc! { "create": name, "capped": true, "size": 4096 }));
        case.source.insert(name, [3, 1, 2].map(|id| rawdoc! { "_id": id }));
        case.target.insert(name, target_ids.iter().map(|&id| rawdoc! { "_id": id }));
    }
    case.expect_every_way(&[], &["reordered document order", "shorter missing 3"]);
}

#[test]
fn another_order_is_told_by_a_document_that_has_moved() {
    let case = Case::new("capped_positions");
    case.both(|side| side.run(doc! { "create": "c", "capped": true, "size": 4096 }));
    case.source.insert("c", [7, 8, 9].map(|id| rawdoc! { "_id": id }));
    case.target.insert("c", [9, 8, 7].map(|id| rawdoc! { "_id": id }));
    let output = command().args([&case.source.uri, &case.target.uri]).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(text.contains("document 1 of the source is document 3 of the target"), "{text}");
}

#[test]
fn the_same_measurements_are_the_same_in_other_buckets() {
    let case = Case::new("series");
    case.both(create_time_series);
    case.source.insert("series", (0..600).map(|n| measurement(n, n)));
    case.target.insert("series", (0..600).map(|n| measurement(n * 7 % 600, n * 7 % 600)));
    let buckets = |side: &Place| {
        side.collection("system.buckets.series").count_documents(doc! {}).run().unwrap()
    };
    assert_ne!(buckets(&case.source), buckets(&case.target));
    case.expect_every_way(&[], &[]);
    // An upgrade from 5.0 leaves this note on a time series, and a copy has no need of it.
    case.source.run(doc! { "collMod": "series", "timeseriesBucketsMayHaveMixedSchemaData": true });
    case.verify(&[]).is_same().servers_hashed([true, true]);

    // Nothing makes a measurement's `_id` unique, and it need not have one.
    case.source.insert("series", [measurement(600, 1), measurement(5, 5)]);
    case.target.insert(
        "series",
        [measurement(600, 2), rawdoc! { "at": DateTime::from_millis(5), "sensor": 1 }],
    );
    let expected =
        ["series changed 600", "series missing 5", r#"series extra {"$date":{"$numberLong":"5"}}"#];
    case.expect_every_way(&[], &expected);
    let outcome = case.verify(&[]);
    let changed = outcome.differences.iter().find(|it| it["kind"] == "changed").unwrap();
    assert_eq!(
        changed["fields"],
        json!([{ "path": "a", "change": "value", "source": "int", "target": "int" }])
    );
}

/// On starting, a server guesses whether a time series has times outside 1970 to 2038.
#[test]
fn times_that_a_server_leaves_out_of_every_range_are_compared() {
    let mut server = loaded().standalone().unwrap();
    let names = [("year_1900", -2_208_988_800_000), ("year_2110", 4_418_000_000_000)];
    for (name, millis) in names {
        let case = Case::between(&OLD, &server, name);
        case.both(create_time_series);
        case.both(|side| side.insert("series", (0..200).map(|n| measurement(n, n))));
        case.target.insert("series", [rawdoc! { "_id": -1, "at": DateTime::from_millis(millis) }]);
    }
    server.nodes[0].stop().unwrap();
    server.nodes[0].restart(&loaded()).unwrap();
    for (name, _) in names {
        // Under a rate limit, nothing counts the whole collection.
        Case::between(&OLD, &server, name)
            .expect_every_way(&["--rate-limit=1000000"], &["series extra -1"]);
    }
}
