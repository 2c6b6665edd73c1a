//! What makes two documents differ.

use bson::spec::BinarySubtype;
use bson::{Binary, Decimal128, RawBson, RawDocumentBuf, doc, rawdoc};
use serde_json::json;

use crate::support::*;

fn decimal(text: &str) -> Decimal128 {
    text.parse().unwrap()
}

fn binary(subtype: BinarySubtype) -> Binary {
    Binary { subtype, bytes: vec![7; 16] }
}

/// Pairs that other checkers take for the same, each with the path and the change to be named.
pub fn lookalikes() -> Vec<(RawDocumentBuf, RawDocumentBuf, &'static str, &'static str)> {
    let other_nan = f64::from_bits(f64::NAN.to_bits() + 1);
    let invalid_text = |byte| patched(rawdoc! { "a": "x?" }, b"x?", &[b'x', byte]);
    vec![
        (rawdoc! { "a": 1_i64 }, rawdoc! { "a": 1.0 }, "a", "type"),
        (rawdoc! { "a": 1, "b": 1_i64 }, rawdoc! { "a": 1_i64, "b": 1 }, "a", "type"),
        (rawdoc! { "a": 0.0 }, rawdoc! { "a": -0.0 }, "a", "value"),
        (rawdoc! { "a": f64::NAN }, rawdoc! { "a": other_nan }, "a", "value"),
        (rawdoc! { "a": decimal("1.0") }, rawdoc! { "a": decimal("1.00") }, "a", "value"),
        (rawdoc! { "a": "x" }, rawdoc! { "a": RawBson::Symbol("x".into()) }, "a", "type"),
        (rawdoc! { "a": null }, rawdoc! { "a": RawBson::Undefined }, "a", "type"),
        (
            rawdoc! { "a": binary(BinarySubtype::UuidOld) },
            rawdoc! { "a": binary(BinarySubtype::Uuid) },
            "a",
            "value",
        ),
        (rawdoc! { "a": 1, "a": 2 }, rawdoc! { "a": 1, "a": 3 }, "a", "value"),
        (
            rawdoc! { "a": [true] },
            patched(rawdoc! { "a": [true] }, b"\x080", b"\x087"),
            "a.0",
            "array_key",
        ),
        (rawdoc! { "a": 1, "b": 2 }, rawdoc! { "b": 2, "a": 1 }, "", "field_order"),
        (invalid_text(0xfe), invalid_text(0xff), "a", "value"),
        (rawdoc! { "$sortKey": [1] }, rawdoc! { "$sortKey": [2] }, "$sortKey.0", "value"),
    ]
}

pub fn wrapped(id: usize, fields: &RawDocumentBuf) -> RawDocumentBuf {
    let head = rawdoc! { "_id": id as i32 }.into_bytes();
    let mut bytes = [&head[..head.len() - 1], &fields.as_bytes()[4..]].concat();
    let size = bytes.len() as u32;
    bytes[..4].copy_from_slice(&size.to_le_bytes());
    RawDocumentBuf::from_bytes(bytes).unwrap()
}

/// Stores each lookalike in `c`, and in `equal` the same odd documents on both sides.
/// Then checks that exactly the lookalikes are found, with their fields named.
pub fn check_lookalikes(case: &Case, ways: &[&[&str]]) -> Outcome {
    let pairs = lookalikes();
    for (id, (source, target, ..)) in pairs.iter().enumerate() {
        case.source.insert("c", [wrapped(id, source)]);
        case.target.insert("c", [wrapped(id, target)]);
        case.both(|side| side.insert("equal", [wrapped(id, target)]));
    }
    let expected: Vec<_> = (0..pairs.len()).map(|id| format!("c changed {id}")).collect();
    let outcomes = ways.iter().map(|way| case.verify(way)).inspect(|outcome| {
        outcome.expect(&expected);
        assert_eq!(outcome.collection("equal")["state"], "same");
        for (line, (.., path, change)) in outcome.differences.iter().zip(&pairs) {
            let field = &line["fields"][0];
            assert_eq!(
                (&field["path"], &field["change"]),
                (&json!(path), &json!(change)),
                "{line}"
            );
        }
    });
    outcomes.reduce(|first, _| first).unwrap()
}

#[test]
fn finds_the_differences_that_peers_miss() {
    let outcome = check_lookalikes(&Case::new("lookalikes"), &EVERY_WAY[..2]);
    outcome.servers_hashed([true, true]);
    let named = json!([{ "path": "a", "change": "type", "source": "long", "target": "double" }]);
    assert_eq!(outcome.differences[0]["fields"], named);
}

#[test]
fn a_side_without_the_operator_gives_the_same_result_and_the_run_says_so() {
    let outcome = check_lookalikes(&Case::between(&OLD, &STOCK, "one_sided"), &[&[]]);
    outcome.servers_hashed([true, false]).says("does not have the $bsonHash operator");
}

#[test]
fn says_which_side_lacks_which() {
    let case = Case::new("lacks").filled(500);
    case.source.delete("c", 7);
    case.target.delete("c", 400);
    case.expect_every_way(&[], &["c extra 7", "c missing 400"]);
}

#[test]
fn two_documents_that_swap_a_last_boolean_are_found() {
    let case = Case::new("swapped");
    // A plain sum of FNV hashes misses about half of such pairs.
    for pair in 0..16 {
        for (side, flag) in [(&case.source, true), (&case.target, false)] {
            side.insert(
                &format!("c{pair}"),
                [rawdoc! { "_id": pair, "f": flag }, rawdoc! { "_id": pair * 7 + 100, "f": !flag }],
            );
        }
    }
    assert_eq!(case.verify(&[]).exits(1).differences.len(), 32);
}

#[test]
fn ignoring_field_order_still_tells_keys_and_arrays_apart() {
    let case = Case::between(&OLD, &STOCK, "field_order");
    case.source.insert("c", [rawdoc! { "_id": 1, "a": 1, "o": [{ "x": 1, "y": 2 }] }]);
    case.target.insert("c", [rawdoc! { "_id": 1, "o": [{ "y": 2, "x": 1 }], "a": 1 }]);
    let odd_key = patched(rawdoc! { "_id": { "z": [true], "z": 2 }, "v": 1 }, b"\x080", b"\x087");
    case.both(|side| side.insert("odd", [odd_key.clone()]));
    case.verify(&[]).expect(&["c changed 1"]);
    case.verify(&["--ignore-field-order"]).is_same().servers_hashed([true, false]);

    case.source.insert("items", [rawdoc! { "_id": 1, "a": [1, 2] }]);
    case.target.insert("items", [rawdoc! { "_id": 1, "a": [2, 1] }]);
    case.source.insert("keys", [rawdoc! { "_id": { "a": "1", "b": "2" } }]);
    case.target.insert("keys", [rawdoc! { "_id": { "b": "2", "a": "1" } }]);
    let expected =
        ["items changed 1", r#"keys missing {"a":"1","b":"2"}"#, r#"keys extra {"b":"2","a":"1"}"#];
    case.expect_every_way(&["--ignore-field-order"], &expected);
}

#[test]
fn ignored_fields_go_from_the_server_and_the_client_alike() {
    let case = Case::between(&OLD, &STOCK, "ignored");
    for (side, n) in [(&case.source, 1), (&case.target, 2)] {
        let odd_array = patched(rawdoc! { "_id": 3, "at": n, "a": [true] }, b"\x080", b"\x087");
        side.insert(
            "c",
            [
                rawdoc! { "_id": 1, "at": n, "keep": 1 },
                rawdoc! { "_id": 2, "at": n, "k": 1, "at": n },
                odd_array,
            ],
        );
        side.insert("nested", [rawdoc! { "_id": 1, "a": [{ "b": n, "c": 1 }], "$x": n }]);
    }
    case.source.insert("c", [rawdoc! { "_id": 4, "at": 1 }]);
    case.target.insert("c", [rawdoc! { "_id": 4 }]);
    let top = ["--include=*.c", "--ignore-field=at"];
    case.verify(&top).is_same().servers_hashed([true, false]).says("ignoring the field at");
    case.verify(&[top[0], top[1], "--ignore-field-order"]).is_same();
    let all = ["--ignore-field=at", "--ignore-field=a.b", "--ignore-field=$x"];
    case.verify(&all).is_same().servers_hashed([false, false]);

    case.target.set("c", 1, doc! { "keep": 2 });
    let outcome = case.verify(&top);
    assert_eq!(
        outcome.expect(&["c changed 1"]).differences[0]["fields"].as_array().unwrap().len(),
        1
    );
    case.verify(&["--ignore-field=_id.a"]).exits(2).says("cannot be ignored");
}

#[test]
fn real_documents_digest_alike_in_the_server_and_the_client() {
    let Some(folder) = bsonhash_testdata::folder("verifying real documents") else { return };
    let case = Case::between(&OLD, &STOCK, "real");
    for sample in bsonhash_testdata::samples(&folder) {
        let documents = sample.documents.iter().enumerate();
        let documents = documents.map(|(id, it)| rawdoc! { "_id": id as i32, "d": RawDocumentBuf::from_bytes(it.clone()).unwrap() });
        case.both(|side| side.insert(&sample.name, documents.clone()));
    }
    case.verify(&[]).is_same().servers_hashed([true, false]);
    case.verify(&["--ignore-field-order"]).is_same().servers_hashed([true, false]);
}
