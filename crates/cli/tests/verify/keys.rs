//! Ranges must cover every key once, whatever its type and the collation.

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{
    Binary, Bson, DateTime, Decimal128, JavaScriptCodeWithScope, RawDocumentBuf, Timestamp, doc,
    rawdoc,
};
use serde_json::json;

use crate::support::*;

/// Keys of which a collection has one at most, and that no range is cut at.
pub fn rare_keys() -> Vec<Bson> {
    vec![
        Bson::MinKey,
        Bson::Null,
        f64::NAN.into(),
        f64::NEG_INFINITY.into(),
        f64::INFINITY.into(),
        "".into(),
        "$n".into(),
        doc! {}.into(),
        doc! { "a": [{ "b": 1 }] }.into(),
        doc! { "$ref": "c", "$id": 1 }.into(),
        false.into(),
        true.into(),
        Bson::JavaScriptCode("code".into()),
        JavaScriptCodeWithScope { code: "code".into(), scope: doc! { "a": 1 } }.into(),
        Bson::MaxKey,
    ]
}

pub const KEY_KINDS: usize = 10;

/// The nth key of one kind. No two are equal to a server, under any collation used here.
pub fn key(kind: usize, n: i32) -> Bson {
    let text = || format!("{}{n}", ["a", "B", "c", "É"][n as usize % 4]);
    match kind {
        0 => (n * 4).into(),
        1 => (i64::from(n) * 4 + 1).into(),
        2 => (f64::from(n) * -4.0 - 0.5).into(),
        3 => format!("{n}.25").parse::<Decimal128>().unwrap().into(),
        4 => text().into(),
        5 => doc! { "k": text() }.into(),
        6 => Binary { subtype: BinarySubtype::Generic, bytes: text().into() }.into(),
        7 => ObjectId::parse_str(format!("{:024x}", n * 7919)).unwrap().into(),
        8 => DateTime::from_millis(i64::from(n - 30) * 86_400_000).into(),
        _ => Timestamp { time: n as u32 + 1, increment: 1 }.into(),
    }
}

pub fn with_key(key: &Bson, n: i32) -> RawDocumentBuf {
    RawDocumentBuf::try_from(&doc! { "_id": key, "n": n }).unwrap()
}

/// A difference as [`Outcome::expect`] spells it.
pub fn line(collection: &str, kind: &str, key: &Bson) -> String {
    let key = key
        .as_i32()
        .map_or_else(|| key.clone().into_canonical_extjson().to_string(), |it| it.to_string());
    format!("{collection} {kind} {key}")
}

/// Fills `c` with keys of some kinds, the rare ones too, and changes every document. Each must be
/// reported exactly once, so a gap between ranges shows, and so does an overlap.
pub fn check_every_key(case: &Case, kinds: &[usize], also_expected: &[&str]) {
    let common =
        kinds.iter().flat_map(|&kind| (0..600 / kinds.len() as i32).map(move |n| key(kind, n)));
    let keys: Vec<_> = common.chain(rare_keys()).collect();
    case.source.insert("c", keys.iter().map(|key| with_key(key, 1)));
    case.target.insert("c", keys.iter().rev().map(|key| with_key(key, 2)));
    let lines: Vec<_> = keys.iter().map(|key| line("c", "changed", key)).collect();
    let expected: Vec<_> =
        lines.iter().map(String::as_str).chain(also_expected.iter().copied()).collect();
    for way in EVERY_WAY {
        let outcome = case.verify(way);
        let mut changed =
            outcome.expect(&expected).differences.iter().filter(|it| it["kind"] == "changed");
        assert!(changed.all(|it| it["fields"][0]["path"] == "n"), "{}", outcome.said);
    }
}

pub const ALL_KINDS: [usize; KEY_KINDS] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9];

#[test]
fn a_string_between_a_number_and_an_object_id_is_found() {
    let case = Case::new("three_keys");
    case.both(|side| {
        side.insert("c", [1.into(), "a".into(), key(7, 1)].map(|key| with_key(&key, 1)))
    });
    case.target.set("c", "a", doc! { "n": 2 });
    case.expect_every_way(&[], &[r#"c changed "a""#]);
}

#[test]
fn ranges_cover_every_type() {
    let case = Case::new("every_type");
    // A symbol sorts among strings, but no collation can index one.
    case.source.insert("c", [with_key(&Bson::Symbol("b".into()), 1)]);
    check_every_key(&case, &ALL_KINDS, &[r#"c missing {"$symbol":"b"}"#]);
}

#[test]
fn ranges_cut_at_one_type_cover_the_others() {
    for kind in [0, 4, 7] {
        check_every_key(&Case::new(&format!("one_type_{kind}")), &[kind], &[]);
    }
}

#[test]
fn ranges_follow_a_collation() {
    let case = Case::new("collated");
    case.both(|side| {
        side.run(doc! { "create": "c", "collation": { "locale": "en", "strength": 2 } })
    });
    check_every_key(&case, &[4, 5], &[]);
}

#[test]
fn ranges_agree_when_the_collations_differ() {
    let case = Case::new("two_collations");
    case.source.run(doc! { "create": "c", "collation": { "locale": "en", "strength": 2, "numericOrdering": true } });
    check_every_key(&case, &[0, 4, 5, 7], &["c option collation", "c index _id_: collation"]);
}

#[test]
fn ranges_agree_when_one_side_is_clustered() {
    let case = Case::new("half_clustered");
    case.target
        .run(doc! { "create": "c", "clusteredIndex": { "key": { "_id": 1 }, "unique": true } });
    check_every_key(
        &case,
        &ALL_KINDS,
        &["c option clusteredIndex", "c index _id_: clustered", "c index _id_: unique"],
    );
}

#[test]
fn a_collation_makes_no_false_difference_and_hides_no_true_one() {
    let case = Case::new("case_blind");
    case.both(|side| {
        side.run(doc! { "create": "c", "collation": { "locale": "en", "strength": 2 } });
        side.insert("c", (0..2000).map(|n| with_key(&key(4, n), n)));
    });
    let operations =
        case.source.profile(|| _ = case.verify(&["--range-size=200", NO_WRITES]).is_same());
    assert!(operations.len() > 10 && total(&operations, "docsExamined") < 2200, "{operations:?}");

    case.source.insert("c", [rawdoc! { "_id": "z" }, rawdoc! { "_id": 1 }]);
    case.target.insert("c", [rawdoc! { "_id": "Z" }, rawdoc! { "_id": 1.0 }]);
    let expected =
        [r#"c missing "z""#, r#"c extra "Z""#, "c missing 1", r#"c extra {"$numberDouble":"1.0"}"#];
    case.expect_every_way(&[], &expected);
}

#[test]
fn keys_beyond_the_other_side_and_an_empty_side_are_covered() {
    let case = Case::new("beyond").filled(500);
    case.target
        .insert("c", [rawdoc! { "_id": -1 }, rawdoc! { "_id": 500 }, rawdoc! { "_id": "a" }]);
    case.expect_every_way(&[], &["c extra -1", "c extra 500", r#"c extra "a""#]);

    case.source.collection("c").delete_many(doc! {}).run().unwrap();
    assert_eq!(case.verify(&["--range-size=20"]).exits(1).collection("c")["extra"], 503);
}

#[test]
fn a_key_that_json_cannot_hold_is_also_given_as_bytes() {
    let case = Case::new("invalid_key");
    for (side, n) in [(&case.source, 1), (&case.target, 2)] {
        side.insert("c", [patched(rawdoc! { "_id": "a?", "n": n }, b"a?", b"a\xff")]);
    }
    let outcome = case.verify(&[]);
    let line = &outcome.exits(1).differences[0];
    assert_eq!(
        (&line["key"], &line["key_bson"]),
        (&json!("a\u{fffd}"), &json!("020300000061ff00"))
    );
    assert_eq!(line["fields"][0]["path"], "n");
}

#[test]
fn keys_whose_arrays_are_oddly_numbered_do_not_stop_a_server() {
    let case = Case::new("odd_keys");
    let holding = |id: i32| doc! { "id": id, "a": [true] };
    let scoped = |id| JavaScriptCodeWithScope { code: "code".into(), scope: holding(id) };
    for (side, n) in [(&case.source, 1), (&case.target, 2)] {
        let keys = (0..100).flat_map(|id| [holding(id).into(), scoped(id).into()]);
        side.insert("c", keys.map(|key| patched(with_key(&key, n), b"\x080\0", b"\x087\0")));
    }
    for way in EVERY_WAY {
        let outcome = case.verify(way);
        let named = outcome.exits(1).differences.iter().filter(|it| it["fields"][0]["path"] == "n");
        assert_eq!((named.count(), outcome.differences.len()), (200, 200), "{}", outcome.said);
    }
}

#[test]
fn distant_keys_in_a_clustered_collection_are_fetched_without_a_scan() {
    let case = Case::new("clustered_lookup");
    case.both(|side| {
        side.run(doc! { "create": "c", "clusteredIndex": { "key": { "_id": 1 }, "unique": true } })
    });
    let case = case.filled(4000);
    case.target.set("c", 1, doc! { "n": 0 });
    case.target.set("c", 3998, doc! { "n": 0 });
    let mut operations = case.target.profile(|| {
        _ = case.verify(&["--range-size=500"]).expect(&["c changed 1", "c changed 3998"])
    });
    // The bounds, the digests and the count take a pass each.
    assert!(total(&operations, "docsExamined") < 4 * 4000, "{operations:?}");
    operations.retain(|it| it.get_document("command").unwrap().contains_key("find"));
    assert!((2..=4).contains(&total(&operations, "docsExamined")), "{operations:?}");
}
