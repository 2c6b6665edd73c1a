//! Definitions that the standard tools and newer servers rewrite.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use bson::{Bson, Document, doc, rawdoc};
use bsonhash_testbed::{Build, Deployment, Setup, scratch_folder, tools};
use serde_json::json;

use crate::backups::tool;
use crate::collections::{create_time_series, index, measurement};
use crate::support::*;

static V4_2: LazyLock<Deployment> = LazyLock::new(|| standalone("4.2.15"));
static V6_0: LazyLock<Deployment> = LazyLock::new(|| standalone("6.0.16"));

fn standalone(version: &str) -> Deployment {
    Setup::new(&Build::version(version).unwrap()).standalone().unwrap()
}

/// Copies the source to the target with the real tools, through a dump in `folder`.
fn dump_and_restore(case: &Case, folder: &Path) {
    tool("mongodump", &case.source.uri, &[&format!("--out={}", folder.display())]);
    restore(&case.target, folder);
}

fn restore(place: &Place, folder: &Path) {
    let database = folder.join(place.name());
    tool("mongorestore", &place.uri, &["--convertLegacyIndexes", database.to_str().unwrap()]);
}

fn replace_index(place: &Place, collection: &str, specification: Document) {
    place.run(doc! { "dropIndexes": collection, "index": specification.get("name") });
    index(place, collection, specification);
}

/// The two values of the one difference in a property.
#[track_caller]
fn values_of(outcome: &Outcome, property: &str) -> serde_json::Value {
    let line = outcome.differences.iter().find(|line| line["property"] == property).unwrap();
    json!([line["source"], line["target"]])
}

fn is_noted(outcome: &Outcome, collection: &str) -> bool {
    outcome.collection(collection)["codes"].as_array().unwrap().contains(&json!("rewritten"))
}

#[test]
fn numbers_that_a_restore_truncates_are_the_same() {
    if !tools::can_install("restoring a dump of 4.2") {
        return;
    }
    let (case, folder) = (Case::between(&V4_2, &NEW, "truncated"), scratch_folder().unwrap());
    let decimal: bson::Decimal128 = "3601.5".parse().unwrap();
    let indexes = [
        doc! { "name": "ttl", "key": { "at": 1.0 }, "expireAfterSeconds": 3600.5 },
        doc! { "name": "decimal", "key": { "until": 1 }, "expireAfterSeconds": decimal },
        doc! { "name": "flat", "key": { "p": "2d" }, "bits": 26.5 },
        doc! { "name": "stray", "key": { "a": 1 }, "sparse": 1, "bits": 20, "textIndexVersion": 2 },
        doc! { "name": "text", "key": { "z": "text", "b": "text" }, "textIndexVersion": 2 },
    ];
    case.source.run(doc! { "createIndexes": "c", "indexes": indexes.to_vec() });
    case.source.run(doc! { "create": "capped", "capped": true, "size": 1000.5, "max": 0 });
    dump_and_restore(&case, folder.path());
    let sources = [&case.source.uri, folder.path().to_str().unwrap()];
    for source in sources {
        verify(source, &case.target.uri, &[]).is_same();
    }

    let target = &case.target;
    target.run(doc! { "collMod": "c", "index": { "name": "ttl", "expireAfterSeconds": 3601 } });
    target.run(doc! { "collMod": "capped", "cappedMax": 5 });
    replace_index(target, "c", doc! { "name": "flat", "key": { "p": "2d" }, "bits": 27 });
    replace_index(target, "c", doc! { "name": "text", "key": { "z": "text", "b": "text" } });
    for source in sources {
        verify(source, &target.uri, &[]).expect(&[
            "c index ttl: expireAfterSeconds",
            "c index flat: bits",
            "c index text: textIndexVersion",
            "capped option max",
        ]);
    }
}

#[test]
fn an_expiry_that_cannot_be_applied_is_the_same_as_the_longest() {
    if !tools::can_install("comparing 4.2 with 6.0") {
        return;
    }
    let case = Case::between(&V4_2, &V6_0, "inactive");
    let expiring = |name: &str, seconds: Bson| {
        doc! { "name": name, "key": { name: 1 }, "expireAfterSeconds": seconds }
    };
    // 4.2 stores these as they are given, and 6.0 stores the largest int.
    case.both(|side| {
        index(side, "c", expiring("nan", f64::NAN.into()));
        index(side, "c", expiring("huge", 1.into()));
        side.run(
            doc! { "collMod": "c", "index": { "name": "huge", "expireAfterSeconds": 1_i64 << 40 } },
        )
    });
    case.verify(&[]).is_same();

    // Some releases of 5.0 take NaN for 0, and then delete every document.
    replace_index(&case.target, "c", expiring("nan", 0.into()));
    case.verify(&[]).expect(&["c index nan: expireAfterSeconds"]);
}

/// No server that we can start accepts these definitions, so the dump is written here.
#[test]
fn what_old_servers_stored_is_the_same_as_its_restore() {
    if !tools::can_install("restoring an old dump") {
        return;
    }
    let (place, folder) = (Place::new(&NEW, "legacy_junk"), scratch_folder().unwrap());
    let database = folder.path().join(place.name());
    fs::create_dir(&database).unwrap();
    let metadata = json!({
        "options": { "size": null, "max": null, "flags": 1 },
        "indexes": [
            { "v": 1, "name": "_id_", "key": { "_id": 1 }, "ns": "legacy_junk.c" },
            { "v": 1, "name": "null", "key": { "a": 1 }, "safe": null, "background": true },
            { "v": 2, "name": "safe", "key": { "b": 1 }, "safe": true, "unique": true, "w": 1 },
            { "v": 1, "name": "typo", "key": { "c": 1 }, "uniqe": true, "dropDups": true },
            { "v": 1, "name": "keys", "key": { "d": 0, "e": "", "f": true, "g": -1.0 } },
            { "v": 1, "name": "sphere", "key": { "s": "2dsphere" } },
            { "v": 2, "name": "french", "key": { "h": 1 }, "collation": { "locale": "fr" } },
            { "v": 1, "name": "text", "key": { "_fts": "text", "_ftsx": 1 }, "weights": { "z": 2.0, "a": 1 } },
        ],
    });
    fs::write(database.join("c.metadata.json"), metadata.to_string()).unwrap();
    fs::write(database.join("c.bson"), rawdoc! { "_id": 1 }.as_bytes()).unwrap();
    restore(&place, folder.path());
    let dump = folder.path().to_str().unwrap();
    assert!(is_noted(verify(dump, &place.uri, &[]).is_same(), "c"));

    replace_index(&place, "c", doc! { "name": "safe", "key": { "b": 1 } });
    replace_index(
        &place,
        "c",
        doc! { "name": "keys", "key": { "d": -1, "e": 1, "f": 1, "g": -1 } },
    );
    let collation = doc! { "locale": "fr", "strength": 2 };
    replace_index(
        &place,
        "c",
        doc! { "name": "french", "key": { "h": 1 }, "collation": collation },
    );
    verify(dump, &place.uri, &[]).expect(&[
        "c index safe: unique",
        "c index keys: key",
        "c index french: collation.strength",
    ]);
}

#[test]
fn the_index_that_a_restore_adds_to_a_time_series_is_noted() {
    if !tools::can_install("restoring time series of 5.0 and 6.0") {
        return;
    }
    for (server, name) in [(&standalone("5.0.3"), "series_of_5"), (&*V6_0, "series_of_6")] {
        let (case, folder) = (Case::between(server, &NEW, name), scratch_folder().unwrap());
        create_time_series(&case.source);
        case.source.insert("series", (0..20).map(|n| measurement(n, n)));
        dump_and_restore(&case, folder.path());
        for source in [&case.source.uri, folder.path().to_str().unwrap()] {
            let outcome = verify(source, &case.target.uri, &[]);
            assert!(is_noted(outcome.is_same().says("index sensor_1_at_1"), "series"));
        }

        verify(&case.target.uri, &case.source.uri, &[]).expect(&["series index sensor_1_at_1"]);
        index(&case.target, "series", doc! { "name": "at_1", "key": { "at": 1 } });
        case.target.run(doc! { "collMod": "series", "timeseries": { "granularity": "hours" } });
        case.verify(&[]).expect(&[
            "series index at_1",
            "series option timeseries: bucketMaxSpanSeconds",
            "series option timeseries: granularity",
        ]);
    }
}

#[test]
fn a_difference_shows_only_the_values_that_differ() {
    let case = Case::new("one_place");
    for (side, n) in [(&case.source, 5), (&case.target, 6)] {
        let names = || (0..30).map(|n| format!("field{n}"));
        let mut weights: Document = names().map(|name| (name, 1.into())).collect();
        weights.insert("title", n);
        let mut properties: Document = names().map(|name| (name, doc! {}.into())).collect();
        properties.insert("total", doc! { "bsonType": "int", "minimum": n });
        let validator = doc! { "$jsonSchema": { "properties": properties } };
        side.run(doc! { "create": "c", "validator": validator });
        index(side, "c", doc! { "name": "t", "key": { "title": "text" }, "weights": weights });
    }
    let properties =
        ["index t: weights.title", "option validator: $jsonSchema.properties.total.minimum"];
    let outcome = case.verify(&[]);
    outcome.expect(&properties.map(|property| format!("c {property}"))).never_says("field1");
    for property in properties {
        assert_eq!(
            values_of(&outcome, property),
            json!([{ "$numberInt": "5" }, { "$numberInt": "6" }])
        );
    }
}

/// A query, another spelling of it, and the nearest query that means something else.
fn spellings() -> Vec<[Document; 3]> {
    const EXACT: i64 = 1 << 53;
    let schema = |keywords: Document| doc! { "$jsonSchema": { "properties": { "a": keywords } } };
    let regex = bson::Regex { pattern: "^x".try_into().unwrap(), options: "i".try_into().unwrap() };
    vec![
        [doc! { "a": { "$gt": 5 } }, doc! { "a": { "$gt": 5.0 } }, doc! { "a": { "$gt": 5.5 } }],
        [doc! { "a": EXACT }, doc! { "a": { "$eq": EXACT as f64 } }, doc! { "a": EXACT + 1 }],
        [
            doc! { "a": { "x": 1, "y": 2 } },
            doc! { "a": { "x": 1.0, "y": 2_i64 } },
            doc! { "a": { "y": 2, "x": 1 } },
        ],
        [
            doc! { "a": { "$gt": 1, "$lt": 5 }, "_id": { "$exists": true } },
            doc! { "_id": { "$exists": 1 }, "$and": [{ "a": { "$lt": 5 } }, { "a": { "$gt": 1 } }] },
            doc! { "a": { "$elemMatch": { "$gt": 1, "$lt": 5 } }, "_id": { "$exists": true } },
        ],
        [
            doc! { "$or": [{ "a": { "$in": [5, "X"] } }, { "a": { "$type": "long" } }] },
            doc! { "$or": [{ "a": { "$type": 18 } }, { "a": { "$in": ["X", 5.0] } }] },
            doc! { "$or": [{ "a": { "$in": [5, "X"] } }, { "a": { "$type": 1 } }] },
        ],
        [
            doc! { "a": &regex },
            doc! { "a": { "$options": "i", "$regex": "^x" } },
            doc! { "a": { "$eq": &regex } },
        ],
        [
            doc! { "$expr": { "$and": [{ "$eq": ["$a", 5] }, { "$eq": [{ "$type": "$a" }, { "$type": 1 }] }] } },
            doc! { "$expr": { "$and": [{ "$eq": ["$a", 5.0] }, { "$eq": [{ "$type": "$a" }, { "$type": 1 }] }] } },
            doc! { "$expr": { "$and": [{ "$eq": ["$a", 5] }, { "$eq": [{ "$type": "$a" }, { "$type": 1.0 }] }] } },
        ],
        [
            schema(doc! { "bsonType": ["int", "double"], "minimum": 5 }),
            schema(
                doc! { "minimum": 5.0, "exclusiveMinimum": false, "bsonType": ["double", "int"] },
            ),
            schema(doc! { "bsonType": ["int", "double"], "minimum": 5, "exclusiveMinimum": true }),
        ],
        [
            schema(doc! { "enum": [{ "x": 1, "y": 2 }, [0, 9]] }),
            schema(doc! { "enum": [[0, 9.0], { "y": 2, "x": 1 }] }),
            schema(doc! { "enum": [{ "x": 1, "y": 2 }, [9, 0]] }),
        ],
    ]
}

/// The server is the judge of which queries mean the same.
#[test]
fn validators_and_views_differ_just_when_they_match_other_documents() {
    let case = Case::new("spellings");
    let samples = bson::bson!([
        5, 5.0, 5.5, 3, 1_i64 << 53, (1_i64 << 53) + 1, "X", [0, 9], [3], { "x": 1, "y": 2 }, { "y": 2, "x": 1 }
    ]);
    let samples = samples.as_array().unwrap().iter().zip(0..);
    let samples = Vec::from_iter(samples.map(|(a, id)| doc! { "_id": id, "a": a }));
    case.both(|side| side.collection("samples").insert_many(&samples).run().unwrap());
    let matches = |query: &Document| {
        case.source.collection("samples").distinct("_id", query.clone()).run().unwrap()
    };
    let define = |side: &Place, name: &str, query: &Document| {
        side.run(doc! { "create": name, "validator": query });
        side.run(doc! { "create": format!("{name}_view"), "viewOn": "samples", "pipeline": [{ "$match": query }] });
    };
    for (n, [query, same, other]) in spellings().iter().enumerate() {
        assert_eq!(matches(query), matches(same), "{same}");
        assert_ne!(matches(query), matches(other), "{other}");
        for (name, copy) in [(format!("same{n}"), same), (format!("other{n}"), other)] {
            define(&case.source, &name, query);
            define(&case.target, &name, copy);
        }
    }
    let outcome = case.verify(&[]);
    for n in 0..spellings().len() {
        for (name, state) in [("same", "same"), ("other", "different")] {
            for name in [format!("{name}{n}"), format!("{name}{n}_view")] {
                assert_eq!(outcome.collection(&name)["state"], state, "{name}");
            }
        }
    }
}

#[test]
fn a_reported_partial_filter_makes_the_same_index() {
    let case = Case::new("partial_filter");
    let partial = |filter: Document| doc! { "name": "p", "key": { "a": 1 }, "partialFilterExpression": filter };
    let filter = |least: Bson| {
        doc! { "b": { "$type": 2 }, "$and": [{ "a": { "$gt": least } }, { "a": { "$gt": 7 } }] }
    };
    index(&case.source, "c", partial(filter(5.0.into())));
    case.target.run(doc! { "create": "c" });
    let outcome = case.verify(&[]);
    let reported = &outcome.expect(&["c index p"]).differences[0]["source"];
    let reported = Bson::try_from(reported["partialFilterExpression"].clone()).unwrap();
    index(&case.target, "c", partial(reported.as_document().unwrap().clone()));
    case.verify(&[]).is_same();

    replace_index(&case.target, "c", partial(filter(5.into())));
    case.verify(&[]).is_same();
    replace_index(&case.target, "c", partial(filter(6.into())));
    case.verify(&[]).expect(&["c index p: partialFilterExpression.a.$gt"]);
}
