//! What AWS DMS adds to an export, and what it does to documents.

use bson::{doc, rawdoc};
use serde_json::{Value, json};

use super::parquet::{Case, changes, fields, load};
use crate::support::{Place, STOCK, command, numbered, verify};

/// DMS's default `LobMaxSize`.
const LOB_BYTES: usize = 32 << 10;

fn file(path: &str, columns: Value) -> Value {
    json!({ "path": path, "columns": columns })
}

/// A `_doc` column whose texts are cut as DMS cuts them.
fn cut_column(texts: &[String]) -> Value {
    let cut = texts.iter().map(|text| hex::encode(&text.as_bytes()[..text.len().min(LOB_BYTES)]));
    json!(["_doc", "hex_string", Value::from_iter(cut)])
}

#[test]
fn control_tables_are_passed_over_unless_the_source_has_them() {
    let Some(case) = Case::named("controlled") else { return };
    case.source.insert("c", numbered(3));
    let status = |path| file(path, json!([["TASK_STATUS", "string", ["CHANGE PROCESSING"]]]));
    case.write([
        load("c/LOAD00000001.parquet", 0..3),
        status("awsdms_history/20260101-000000000.parquet"),
        status("../controlled_logs/awsdms_status/20260101-000000000.parquet"),
        json!({ "path": "../controlled_logs/awsdms_apply_exceptions/x.csv", "text": "0" }),
    ]);
    let folder = case.folder.path().to_str().unwrap();
    let run = || verify(&STOCK.uri(), folder, &["--include=*controlled*.*"]);
    run().is_same().says("controlled_logs.awsdms_status").says("tool_data");
    case.verify(&[]).is_same().says("passed over: controlled.awsdms_history");

    let named_alike = Place::new(&STOCK, "awsdms_controlled");
    named_alike.insert("c", numbered(3));
    case.source.insert("awsdms_mine", numbered(3));
    case.source.insert("awsdms_lost", numbered(1));
    case.write([
        load("../awsdms_controlled/c/LOAD00000001.parquet", 0..3),
        load("awsdms_mine/LOAD00000001.parquet", 0..2),
        load("../controlled_logs/stray/LOAD00000001.parquet", 0..2),
    ]);
    run().expect(&["awsdms_mine missing 2", "awsdms_lost missing 0", "stray collection"]);
}

#[test]
fn a_document_that_was_cut_short_is_changed_and_the_rest_are_compared() {
    let Some(case) = Case::named("cut_short") else { return };
    // One of the two long texts is cut inside a character.
    let long = "é".repeat(LOB_BYTES);
    let values = [long.clone(), format!("a{long}"), "short".into(), "wrong".into()];
    let texts = |id: fn(usize) -> String| {
        Vec::from_iter((0..4).map(|n| format!(r#"{{ {}"s" : "{}" }}"#, id(n), values[n])))
    };
    let (with_id, without) = (texts(|n| format!(r#""_id" : {n}, "#)), texts(|_| String::new()));
    let ids = json!(["_id", "string", ["0", "1", "2", "3"]]);
    let layouts = [
        ("json", json!([cut_column(&with_id)])),
        ("column", json!([ids, cut_column(&without)])),
        ("both", json!([ids, cut_column(&with_id)])),
    ];
    case.write(layouts.clone().map(|(name, it)| file(&format!("{name}/LOAD00000001.parquet"), it)));
    for (name, _) in layouts {
        let documents = (0..).zip(&values).map(|(id, s)| rawdoc! { "_id": id, "s": s.as_str() });
        case.source.insert(name, documents.chain([rawdoc! { "_id": 4 }]));
        case.source.set(name, 3, doc! { "s": "right" });
        let only = format!("--include=*.{name}");
        let found = ["changed 0", "changed 1", "changed 3", "missing 4"];
        let outcome = case.verify(&[&only]);
        outcome.expect(&found.map(|it| format!("{name} {it}"))).says("LobMaxSize");
        assert_eq!(outcome.collection(name)["codes"], json!(["cut_short"]));

        // Nothing is known of what followed the cut, whatever is ignored.
        case.source.delete(name, 4);
        let outcome = case.verify(&[&only, "--ignore-field=s", "--ignore-field-order"]);
        assert_eq!(fields(&outcome), [" cut_short"; 2]);
    }
    let text = command().arg(&case.source.uri).arg(case.folder.path()).output().unwrap().stdout;
    let text = String::from_utf8(text).unwrap();
    assert!(text.contains("changed: the document is cut short on the target"), "{text}");
}

#[test]
fn only_the_latest_row_of_a_document_need_be_whole() {
    let Some(case) = Case::named("cut_earlier") else { return };
    case.source.insert("c", numbered(2));
    let cut = |id| format!(r#"{{ "_id" : {id}, "n" : "#);
    case.write([
        file("c/LOAD00000001.parquet", json!([["_doc", "string", [cut(0), cut(1), cut(2)]]])),
        changes("c/20260101-000000000.parquet", &[("U", 0, 0), ("U", 1, 1), ("D", 2, 0)]),
    ]);
    case.verify(&[]).is_same().never_says("cut short");
    let update = json!([["Op", "string", ["U"]], ["_doc", "string", [cut(1)]]]);
    case.write([file("c/20260102-000000000.parquet", update)]);
    case.verify(&[]).expect(&["c changed 1"]);
    case.verify(&["--since=2026-01-02"]).expect(&["c changed 1"]).says("LobMaxSize");
}

#[test]
fn a_row_that_was_cut_before_its_key_leaves_its_collection_unchecked() {
    let Some(case) = Case::named("cut_key") else { return };
    // The first could be the start of 123, so it is not taken for 12.
    for (name, text) in [("inside", r#"{ "_id" : 12"#), ("before", r#"{ "n" : 12, "_i"#)] {
        case.source.insert(name, [rawdoc! { "_id": 123 }]);
        let path = format!("{name}/LOAD00000001.parquet");
        case.write([file(&path, json!([["_doc", "string", [text]]]))]);
        let outcome = case.verify(&[]);
        outcome.exits(2).says(&format!("{path}: row 1: its _doc is cut short before the end of"));
        assert!(outcome.says("LobMaxSize").differences.is_empty());
    }
}

#[test]
fn bare_words_are_the_doubles_that_they_name() {
    let Some(case) = Case::named("not_finite") else { return };
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    let list = "[ nan, -nan, NaN, inf, -inf, Infinity, -Infinity ]";
    for name in ["documents", "table"] {
        case.source
            .insert(name, [rawdoc! { "_id": 0, "a": [nan, nan, nan, inf, -inf, inf, -inf] }]);
    }
    let document = format!(r#"{{ "_id" : 0, "a" : {list} }}"#);
    case.write([
        file("documents/LOAD00000001.parquet", json!([["_doc", "string", [document]]])),
        file(
            "table/LOAD00000001.parquet",
            json!([["_id", "int32", [0]], ["array_a", "string", [list]]]),
        ),
    ]);
    case.verify(&[]).is_same();
    case.source.set("documents", 0, doc! { "a.0": "nan", "a.2": inf, "a.4": inf, "a.5": f64::MAX });
    assert_eq!(fields(&case.verify(&[])), ["a.0 type", "a.2 value", "a.4 value", "a.5 value"]);
}

#[test]
fn columns_that_were_added_beside_the_document_can_be_ignored() {
    let Some(case) = Case::named("added_columns") else { return };
    let added = json!([["at", "string", ["2026-01-01 00:00:00.0"]], ["seq", "int64", [7]]]);
    let with_added = |name: &str, own: Value| {
        let columns = added.as_array().into_iter().chain(own.as_array()).flatten().cloned();
        file(&format!("{name}/LOAD00000001.parquet"), columns.collect())
    };
    let id = json!(["_id", "string", ["a"]]);
    case.write([
        with_added("json", json!([["_doc", "string", [r#"{"_id": "a", "n": 0}"#]]])),
        with_added("column", json!([id, ["_doc", "string", [r#"{"n": 0}"#]]])),
    ]);
    for name in ["json", "column"] {
        case.source.insert(name, [rawdoc! { "_id": "a", "n": 0 }]);
        let outcome = case.verify(&[&format!("--include=*.{name}")]);
        outcome.exits(2).says("the columns at, seq beside _doc").says("--ignore-field");
    }
    case.verify(&["--commit-time-column=at"]).exits(2).says("a column seq beside _doc");
    case.verify(&["--ignore-field=at", "--ignore-field=seq"]).is_same();
    let flags = ["--commit-time-column=at", "--ignore-field=seq"];
    case.verify(&flags).is_same();
    case.source.set("column", "a", doc! { "n": 1 });
    case.verify(&flags).expect(&[r#"column changed "a""#]);

    // A table can have a field of that name.
    case.write([with_added("table", json!([id, ["_doc", "string", ["invoice"]]]))]);
    let row = rawdoc! { "_id": "a", "at": "2026-01-01 00:00:00.0", "seq": 7, "_doc": "invoice" };
    case.source.insert("table", [row]);
    case.verify(&["--include=*.table"]).is_same();
}
