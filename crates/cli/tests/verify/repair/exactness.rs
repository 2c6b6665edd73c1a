//! Odd documents and keys come out byte for byte, on every series.

use bson::{Timestamp, rawdoc};
use bsonhash_testbed::{Build, NEWEST_OF_EACH_SERIES, STANDARD_VERSION, Setup};

use super::*;
use crate::documents::{lookalikes, wrapped};
use crate::keys::{KEY_KINDS, key, rare_keys, with_key};

/// Every series stores these, and a query or an update could take them for something else.
fn suggestive() -> Vec<RawDocumentBuf> {
    let pattern = bson::Regex {
        pattern: bson::raw::cstr!("^a").into(),
        options: bson::raw::cstr!("").into(),
    };
    vec![
        rawdoc! { "a": "$$ROOT", "b": "$_id" },
        rawdoc! { "a": pattern },
        // As deep as a condition can go.
        (1..50).fold(rawdoc! { "a": 0.0 }, |inner, _| rawdoc! { "a": inner }),
        rawdoc! { "a": { "$gt": 1 }, "b": [{ "$literal": 1 }] },
        rawdoc! { "a.b": { "c.d": 1 }, "": { "": [] } },
        rawdoc! { "a": { "$ref": "c", "$id": 1 } },
        rawdoc! { "a": { "at": Timestamp { time: 0, increment: 0 } } },
        rawdoc! { "a": { "b": 1, "b": 2 }, "a": "x\0y" },
    ]
}

/// Fills `c` with odd documents that differ, and `keys` with every kind of key.
pub fn plant_oddities(case: &Case, version: &str) {
    let mut pairs =
        Vec::from_iter(lookalikes().into_iter().map(|(source, target, ..)| (source, target)));
    // 4.2 refuses to store a top-level field that starts with `$`.
    pairs.retain(|(source, _)| version >= "5" || source.get("$sortKey").unwrap().is_none());
    pairs.extend(suggestive().into_iter().map(|odd| (odd, rawdoc! { "z": 1 })));
    for (index, (first, second)) in pairs.iter().enumerate() {
        let id = 4 * index;
        case.source
            .insert("c", [wrapped(id, first), wrapped(id + 1, second), wrapped(id + 2, first)]);
        case.target
            .insert("c", [wrapped(id, second), wrapped(id + 1, first), wrapped(id + 3, first)]);
    }
    let mut keys = Vec::from_iter((0..KEY_KINDS).map(|kind| key(kind, 1)).chain(rare_keys()));
    keys.extend([doc! { "": 1 }, doc! { "a.b": { "": "$c" } }].map(Into::into));
    case.source.insert("keys", keys.iter().map(|key| with_key(key, 1)));
    case.target.insert("keys", keys.iter().map(|key| with_key(key, 2)));
    case.source.insert("keys", [rawdoc! { "_id": 1000 }]);
    case.target.insert("keys", [rawdoc! { "_id": 1000.0 }]);
}

#[test]
fn odd_documents_and_keys_are_written_exactly() {
    for case in both_kinds_of_target("repair_odd") {
        plant_oddities(&case, STANDARD_VERSION);
        case.both(|side| {
            side.run(doc! { "create": "text", "collation": { "locale": "en", "strength": 1 } })
        });
        case.source.insert(
            "text",
            [rawdoc! { "_id": "a", "v": "x" }, rawdoc! { "_id": "b", "v": "x\0y" }],
        );
        case.target.insert(
            "text",
            [rawdoc! { "_id": "A", "v": "x" }, rawdoc! { "_id": "b", "v": "X\0y" }],
        );
        case.source.insert("system.js", [rawdoc! { "_id": "f", "value": 1 }]);
        case.target.insert("system.js", [rawdoc! { "_id": "f", "value": 2 }]);
        for (side, n) in [(&case.source, 1), (&case.target, 2)] {
            let document = doc! { "_id": 1, "at": Timestamp { time: 0, increment: 0 }, "n": n };
            side.run(doc! { "insert": "times", "documents": [document], "bypassEmptyTsReplacement": true });
        }
        check_round_trip(&case);
    }
}

#[test]
fn the_largest_documents_are_repaired() {
    let largest =
        |id: i32, letter: &str| rawdoc! { "_id": id, "v": letter.repeat((16 << 20) - 22) };
    assert_eq!(largest(1, "a").as_bytes().len(), 16 << 20);
    for case in both_kinds_of_target("repair_large") {
        case.source.insert("c", [largest(1, "a")]);
        case.target.insert("c", [largest(1, "b")]);
        check_round_trip(&case);
        case.both(|side| side.database.drop().run().unwrap());
    }
}

#[test]
fn every_series_is_repaired() {
    for version in NEWEST_OF_EACH_SERIES.into_iter().filter(|it| *it != STANDARD_VERSION) {
        let Some(build) = Build::version_for_test(version) else { return };
        let setup = Setup::new(&build);
        for (target, kind) in [(setup.standalone(), "alone"), (setup.replica_set(1), "set")] {
            println!("{version} {kind}");
            let target = target.unwrap();
            let case = |name| {
                Case::between(&OLD, &target, &format!("{name}_{kind}_{}", version.replace('.', "")))
            };
            let odd = case("repair");
            plant_oddities(&odd, version);
            check_round_trip(&odd);
            races::check_lookalike_writes_survive(&case("raced"), &target.nodes[0]);
        }
    }
}

#[test]
fn an_old_server_gets_no_document_whose_timestamp_it_would_fill_in() {
    let Some(build) = Build::version_for_test(NEWEST_OF_EACH_SERIES[0]) else { return };
    let target = Setup::new(&build).standalone().unwrap();
    let case = Case::between(&OLD, &target, "repair_timestamp").filled(1);
    let empty = Timestamp { time: 0, increment: 0 };
    let documents =
        [doc! { "_id": 1, "at": empty }, doc! { "_id": 2, "at": empty }, doc! { "_id": 3 }];
    case.source
        .run(doc! { "insert": "c", "documents": &documents[..], "bypassEmptyTsReplacement": true });
    Job::of(&case).apply().exits(1).says("it has an empty timestamp");
    case.verify(&[]).expect(&["c missing 1", "c missing 2"]);
}
