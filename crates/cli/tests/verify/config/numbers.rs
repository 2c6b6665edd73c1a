//! Numbers that are compared by value.

use bson::{Decimal128, RawBson, RawDocumentBuf, doc, rawdoc};
use bsonhash_testbed::{scratch_folder, tools};
use serde_json::json;

use crate::backups::tool;
use crate::collections::create_time_series;
use crate::lasting::{Run, on_sets};
use crate::support::*;

const BY_VALUE: &str = "--numbers-by-value";
const EXACT: i64 = 1 << 53;

fn decimal(text: &str) -> RawBson {
    text.parse::<Decimal128>().unwrap().into()
}

/// Gives the sides a document for each pair of numbers. Returns the differences that there must be.
fn plant(case: &Case, collection: &str) -> Vec<String> {
    let equal: [(RawBson, RawBson); 9] = [
        (5.into(), 5_i64.into()),
        (5_i64.into(), 5.0.into()),
        (5.into(), decimal("5.00")),
        (EXACT.into(), (EXACT as f64).into()),
        ((EXACT + 1).into(), decimal("9007199254740993")),
        (0.5.into(), decimal("0.50")),
        (decimal("0.1"), decimal("0.100")),
        ((-0.0).into(), 0.into()),
        (f64::NAN.into(), decimal("NaN")),
    ];
    let unequal: [(RawBson, RawBson); 5] = [
        ((EXACT + 1).into(), (EXACT as f64).into()),
        (i64::MAX.into(), (i64::MAX as f64).into()),
        (0.1.into(), decimal("0.1")),
        (f64::NAN.into(), f64::INFINITY.into()),
        (1.into(), true.into()),
    ];
    let document = |id: i32, n: RawBson| rawdoc! { "_id": id, "a": [{ "n": n }] };
    for (id, (source, target)) in (100..).zip(equal).chain((200..).zip(unequal)) {
        case.source.insert(collection, [document(id, source)]);
        case.target.insert(collection, [document(id, target)]);
    }
    Vec::from_iter((200..205).map(|id| format!("{collection} changed {id}")))
}

/// [`numbered`] documents whose `n` is a double.
fn retyped(ids: impl IntoIterator<Item = i32>) -> impl Iterator<Item = RawDocumentBuf> {
    ids.into_iter().map(|id| rawdoc! { "_id": id, "n": f64::from(id) })
}

#[test]
fn every_way_of_reading_gives_one_exact_answer() {
    let case = Case::between(&OLD, &STOCK, "by_value").filled(60);
    case.both(|side| side.run(doc! { "create": "capped", "capped": true, "size": 100_000 }));
    let mut expected = [plant(&case, "c"), plant(&case, "small"), plant(&case, "capped")].concat();
    case.source.insert("capped", numbered(2));
    case.target.insert("capped", retyped([1, 0]));
    case.source.insert("keys", [rawdoc! { "_id": 1 }]);
    case.target.insert("keys", [rawdoc! { "_id": 1_i64 }]);
    let others = ["capped document order", "keys missing 1", r#"keys extra {"$numberLong":"1"}"#];
    expected.extend(others.map(String::from));
    case.expect_every_way(&[BY_VALUE], &Vec::from_iter(expected.iter().map(String::as_str)));

    let outcome = case.verify(&[BY_VALUE, "--include=*.c", "--ignore-field-order"]);
    let fields =
        json!([{ "path": "a.0.n", "change": "value", "source": "number", "target": "number" }]);
    assert_eq!(outcome.expect(&expected[..5]).differences[0]["fields"], fields);

    if tools::can_install("numbers in dumps") {
        let folder = scratch_folder().unwrap();
        let dumps = [(&case.source, "out"), (&case.target, "archive")].map(|(place, form)| {
            let path = format!("{}/{form}", folder.path().display());
            tool("mongodump", &place.uri, &[&format!("--{form}={path}")]);
            path
        });
        verify(&dumps[0], &dumps[1], &[BY_VALUE]).expect(&expected);
        verify(&case.source.uri, &dumps[1], &[BY_VALUE]).expect(&expected);
    }
}

#[test]
fn a_copy_with_other_types_is_the_same_in_passes_and_on_a_second_reading() {
    const COUNT: i32 = 12_000;
    let case = Case::new("by_value_scattered");
    let ids = || (0..COUNT).map(|position| position * 7919 % COUNT);
    case.source.insert("c", ids().map(|id| rawdoc! { "_id": id, "n": id }));
    case.target.insert("c", retyped(ids()));
    case.both(create_time_series);
    let measurement = |n: RawBson| rawdoc! { "at": bson::DateTime::from_millis(0), "n": n };
    case.source.insert("series", [1, 2, 3].map(|n| measurement(n.into())));
    case.target.insert("series", [3.0, 1.0, 2.0].map(|n| measurement(n.into())));
    for flags in [&[BY_VALUE][..], &[BY_VALUE, "--range-size=500"]] {
        // A write elsewhere keeps the server's count of commits from proving it still.
        let proxy = Proxy::once_before(&NEW.nodes[0], "listCollections", || {
            Place::new(&NEW, "elsewhere").collection("c").insert_one(doc! {}).run().is_ok()
        });
        let outcome = verify(&case.source.uri, &proxy.uri(case.target.name()), flags);
        assert_eq!(
            outcome.is_same().report["target"]["proved_still_by"],
            json!(["second_reading"])
        );
    }
}

#[test]
fn equal_data_costs_only_digests() {
    let case = Case::new("by_value_cost").filled(5000);
    let returned = |expected: &[&str], is_hashed_there| {
        case.source.collection("system.profile").drop().run().unwrap();
        let operations = case.source.profile(|| {
            case.verify(&[BY_VALUE, NO_WRITES])
                .expect(expected)
                .servers_hashed([is_hashed_there; 2]);
        });
        total(&operations, "nreturned")
    };
    let for_equal_data = returned(&[], true);
    assert!(for_equal_data < 20, "{for_equal_data}");
    case.target.set("c", 7, doc! { "n": 7.0 });
    assert!(returned(&[], false) >= 5000);
}

#[test]
fn rechecks_compare_by_value_too() {
    let case = on_sets("by_value_followed").filled(10);
    let mut run = Run::following(&case, &[BY_VALUE]);
    let expected = plant(&case, "c");
    run.wait_for_differences(&Vec::from_iter(expected.iter().map(String::as_str)));
    assert_eq!(run.cutover().expect(&expected).differences[0]["fields"][0]["source"], "number");
    run.verify(&[]).exits(2).says("made for another comparison");
}
