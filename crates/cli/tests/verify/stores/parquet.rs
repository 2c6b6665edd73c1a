//! Collections against files that pyarrow wrote into a folder.

use std::fs;

use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Decimal128, RawDocumentBuf, Timestamp, doc, rawdoc};
use bsonhash_testbed::{aws, scratch_folder, tools};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Outcome, Place, STOCK, command, numbered, verify};

/// A database, and a folder for its export.
pub struct Case {
    pub source: Place,
    pub folder: TempDir,
}

impl Case {
    pub fn new(source: Place) -> Option<Self> {
        tools::can_install("Parquet").then(|| Self { source, folder: scratch_folder().unwrap() })
    }

    pub fn named(database: &str) -> Option<Self> {
        Self::new(Place::new(&STOCK, database))
    }

    /// The files' paths start at the collection.
    pub fn write(&self, files: impl IntoIterator<Item = Value>) {
        aws::write_parquet(&self.folder.path().join(self.source.name()), files).unwrap();
    }

    pub fn verify(&self, flags: &[&str]) -> Outcome {
        verify(&self.source.uri, self.folder.path().to_str().unwrap(), flags)
    }
}

fn text(id: i32, n: i32) -> String {
    format!(r#"{{ "_id" : {id}, "n" : {n} }}"#)
}

/// A full load of [`numbered`] documents, in document mode.
pub fn load(path: &str, ids: impl IntoIterator<Item = i32>) -> Value {
    let documents = Value::from_iter(ids.into_iter().map(|it| text(it, it)));
    json!({ "path": path, "columns": [["_doc", "string", documents]] })
}

/// Changes to them, each as its operation, `_id` and `n`.
pub fn changes(path: &str, rows: &[(&str, i32, i32)]) -> Value {
    let column = |cell: fn(&(&str, i32, i32)) -> Value| Value::from_iter(rows.iter().map(cell));
    json!({ "path": path, "columns": [
        ["Op", "string", column(|row| row.0.into())],
        ["_id", "string", column(|row| row.1.to_string().into())],
        ["_doc", "string", column(|row| (row.0 != "D").then(|| text(row.1, row.2)).into())],
    ] })
}

pub fn fields(outcome: &Outcome) -> Vec<String> {
    let fields =
        outcome.exits(1).differences.iter().flat_map(|it| it["fields"].as_array().unwrap());
    fields.map(|it| format!("{} {}", it["path"], it["change"]).replace('"', "")).collect()
}

#[test]
fn document_mode_in_every_codec() {
    let Some(case) = Case::named("codecs") else { return };
    case.source.insert("c", numbered(6000));
    let codecs = ["none", "snappy", "gzip", "zstd", "lz4", "brotli"];
    case.write((0..).zip(codecs).map(|(index, codec)| {
        let mut file = load(&format!("c/LOAD0000000{:X}.parquet", index + 8), index * 1000..(index + 1) * 1000);
        file["options"] = json!({
            "compression": codec, "row_group_size": 300, "data_page_size": 500, "write_batch_size": 50,
            "use_dictionary": index % 2 == 0, "data_page_version": if index < 3 { "1.0" } else { "2.0" },
        });
        file
    }));
    // An export has no folder for these.
    case.source.run(doc! { "create": "empty" });
    case.source.run(doc! { "create": "view", "viewOn": "c" });
    case.verify(&[]).is_same().says("codecs.view is a view");
    case.verify(&["--count-only"]).exits(3);
    case.verify(&["--sample=50"]).exits(3);

    case.source.set("c", 5555, doc! { "n": "5555" });
    case.source.set("c", 5556, doc! { "more": null });
    case.source.delete("c", 7);
    case.source.insert("c", [rawdoc! { "_id": 6000 }]);
    case.source.insert("empty", numbered(1));
    case.write([
        load("c/SEGMENT2_LOAD00000001.parquet", [9]),
        load("stray/LOAD00000001.parquet", [1]),
    ]);
    let extra = |id| format!(r#"c extra {{"$numberLong":"{id}"}}"#);
    let outcome = case.verify(&[]);
    let others = [
        "c changed 5555",
        "c changed 5556",
        "c missing 6000",
        "empty missing 0",
        "stray collection",
    ];
    outcome.expect(&[&others[..], &[&extra(7), &extra(9)]].concat());
    let changed = outcome.differences.iter().filter_map(|it| it["fields"][0]["change"].as_str());
    assert_eq!(Vec::from_iter(changed), ["type", "missing"]);
}

#[test]
fn real_documents_in_both_dialects_of_json() {
    let Some(case) = Case::named("dialects") else { return };
    let document = |id: Bson| {
        doc! {
            "_id": id, "at": DateTime::from_millis(-5), "n": [1, 2i64, 0.1, i64::MAX],
            "d": "1.10".parse::<Decimal128>().unwrap(), "o": { "z": null, "a": "é\n" },
            "b": Binary { subtype: BinarySubtype::Uuid, bytes: vec![7; 16] },
        }
    };
    let id = ObjectId::from_bytes([10; 12]);
    let documents = [id.into(), 1.into(), "1".into(), doc! { "a": 1 }.into()].map(document);
    let json = |write: fn(Bson) -> Value| {
        Value::from_iter(documents.clone().map(|it| write(it.into()).to_string()))
    };
    for name in ["canonical", "relaxed"] {
        case.source.collection(name).insert_many(&documents).run().unwrap();
    }
    case.source.insert("apart", [rawdoc! { "_id": id, "a": 1, "b": 2 }]);
    let apart = |json: &str| {
        json!({ "path": "apart/LOAD00000001.parquet", "columns": [
            ["Op", "string", ["I"]], ["_id", "string", [id.to_hex()]], ["_doc", "string", [json]],
        ] })
    };
    case.write([
        json!({ "path": "canonical/LOAD00000001.parquet", "columns": [["_doc", "string", json(Bson::into_canonical_extjson)]] }),
        json!({ "path": "relaxed/LOAD00000001.parquet", "columns": [["_doc", "large_string", json(Bson::into_relaxed_extjson)]] }),
        apart(r#"{"b": 2.0, "a": 1}"#),
    ]);
    assert_eq!(fields(&case.verify(&[])), [" field_order"]);
    case.verify(&["--ignore-field-order"]).is_same();
}

#[test]
fn table_mode_by_the_table_of_values() {
    let Some(case) = Case::named("table_mode") else { return };
    let ids = [1, 2].map(|it| ObjectId::from_bytes([it; 12]));
    let first = doc! {
        "_id": ids[0], "s": "é", "i": 1, "l": i64::MAX, "f": 0.1, "yes": true, "at": DateTime::from_millis(-1500),
        "ts": Timestamp { time: 9, increment: 1 }, "d": "-1.50".parse::<Decimal128>().unwrap(),
        "bytes": Binary { subtype: BinarySubtype::Generic, bytes: b"ab".into() },
        "a": { "b": { "c": 2 }, "by": ids[1], "tags": [{ "x": 1, "y": 2 }] }, "array_size": 3,
    };
    let second = doc! { "_id": ids[1], "a": null, "i": null, "f": 2, "s": "" };
    case.source.collection("c").insert_many([first, second]).run().unwrap();
    let hex = ids.map(ObjectId::to_hex);
    case.write([json!({ "path": "c/LOAD00000001.parquet", "columns": [
        ["when", "string", ["2026-01-01 00:00:00.000000", "2026-01-01 00:00:00.000000"]],
        ["f", "double", [0.1, 2.0]], ["oid__id", "string", hex], ["s", "string", ["é", ""]],
        ["i", "int32", [1, null]], ["l", "int64", [i64::MAX, null]], ["yes", "bool", [true, null]],
        ["at", "timestamp[us]", [-1_500_000, null]], ["ts", "timestamp[ms]", [9000, null]],
        ["d", "decimal", ["-1.5", null]], ["bytes", "binary", ["ab", null]], ["a.b.c", "int64", [2, null]],
        ["a.oid_by", "string", [hex[1], null]], ["array_a.tags", "string", [r#"[ { "x" : 1, "y" : 2 } ]"#, null]],
        ["array_size", "uint8", [3, null]], ["never", "null", [null, null]],
    ] })]);
    assert_eq!(fields(&case.verify(&[])), ["when extra", "when extra"]);
    let time = "--commit-time-column=when";
    case.verify(&[time]).is_same();

    // Fields that came after the columns were chosen.
    case.source.set("c", ids[1], doc! { "late": null, "a": { "late": 1 }, "empty": {} });
    case.source.set(
        "c",
        ids[0],
        doc! { "l": i64::MAX - 1, "f": 1, "at": DateTime::from_millis(-1501), "a.tags.0.y": 3, "i": "1" },
    );
    let outcome = case.verify(&[time]);
    let expected = [
        "i type",
        "l value",
        "f value",
        "at value",
        "array_a.tags.0.y value",
        "a.late missing",
        "empty missing",
        "late missing",
    ];
    let (mut found, mut expected) = (fields(&outcome), expected.to_vec());
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
    assert_eq!(outcome.differences[0]["key"], json!({ "$oid": hex[0] }));
    let ignored = ["i", "l", "f", "at", "a.tags.y", "a.late", "late", "empty"]
        .map(|it| format!("--ignore-field={it}"));
    case.verify(&Vec::from_iter(ignored.iter().map(String::as_str).chain([time]))).is_same();
}

#[test]
fn changes_apply_in_order_in_any_date_folders() {
    let Some(case) = Case::named("changes") else { return };
    let partitions = [
        ["", ""],
        ["2025/12/31/", "2026/01/01/"],
        ["31122025/", "01012026/"],
        ["12-2025-31/", "01-2026-01/"],
    ];
    let mut files = Vec::new();
    for (name, [old, new]) in ["a", "b", "c", "d"].into_iter().zip(partitions) {
        case.source.insert(
            name,
            [(0, 0), (1, 12), (3, 31), (5, 50)].map(|(id, n)| rawdoc! { "_id": id, "n": n }),
        );
        files.extend([
            load(&format!("{name}/LOAD00000001.parquet"), 0..4),
            changes(
                &format!("{name}/{old}20251231-235959000.parquet"),
                &[("U", 1, 10), ("D", 3, 0), ("I", 4, 4)],
            ),
            changes(
                &format!("{name}/{new}20260101-000059000.parquet"),
                &[("U", 1, 11), ("U", 1, 12), ("D", 2, 0)],
            ),
            changes(
                &format!("{name}/{new}20260101-000159000.parquet"),
                &[("I", 3, 31), ("D", 4, 0), ("I", 5, 50)],
            ),
        ]);
    }
    case.write(files);
    case.verify(&[]).is_same();
    case.verify(&["--count-only"]).exits(3);

    // The last day's interval holds a change that the next day's overrides.
    let day = ["--since=2025-12-31", "--until=2026-01-01"];
    assert_eq!(
        case.verify(&day).exits(3).collection("a")["documents"],
        json!({ "source": 2, "target": 2 })
    );
    case.source.set("b", 0, doc! { "n": -1 });
    case.source.set("b", 1, doc! { "n": 10 });
    case.source.set("b", 5, doc! { "n": -1 });
    case.source.insert("b", [rawdoc! { "_id": 4, "n": 4 }]);
    case.verify(&day).expect(&["b changed 1", "b missing 4"]);
    case.verify(&["--since=2026-01-01T00:01:00Z"]).expect(&["b changed 5", "b missing 4"]);
    case.verify(&[]).expect(&["b changed 0", "b changed 1", "b changed 5", "b missing 4"]);
    case.verify(&["--since=2026-01-02"]).exits(2).says("no change in that interval");
}

#[test]
fn an_interval_goes_by_commit_times_where_there_are_any() {
    let Some(case) = Case::named("commit_times") else { return };
    case.source.insert("c", [rawdoc! { "_id": "a", "n": 0 }, rawdoc! { "_id": "b", "n": 0 }]);
    case.write([json!({ "path": "c/2026/01/01/20260101-000030000.parquet", "columns": [
        ["Op", "string", ["U", "U"]], ["at", "string", ["2025-12-31 23:59:59.999999", "2026-01-01 00:00:00.000000"]],
        ["_id", "string", ["a", "b"]], ["n", "int32", [1, 1]],
    ] })]);
    case.verify(&["--commit-time-column=at", "--until=2026-01-01"]).expect(&[r#"c changed "a""#]);
    case.verify(&["--commit-time-column=at", "--since=2026-01-01"]).expect(&[r#"c changed "b""#]);
    case.verify(&["--commit-time-column=other"]).exits(2).says("no column other");
}

#[test]
fn what_cannot_be_read_is_named() {
    let Some(case) = Case::named("unreadable") else { return };
    let table = |path: &str, columns: Value| json!({ "path": path, "columns": columns });
    let mut checked = load("flipped/LOAD00000001.parquet", 0..3);
    checked["options"] =
        json!({ "compression": "none", "write_page_checksum": true, "write_statistics": false });
    let files = [
        (json!({ "path": "csv/LOAD00000001.csv", "text": "0,0" }), "this is CSV"),
        (load("spark/part-0000.parquet", 0..3), "unknown layout"),
        (
            json!({ "path": "text/LOAD00000001.parquet", "text": "not what it says" }),
            "it is corrupt",
        ),
        (json!({ "path": "nothing/LOAD00000001.parquet", "text": "" }), "it is corrupt"),
        (load("cut/LOAD00000001.parquet", 0..3), "it is corrupt"),
        (checked, "it is corrupt"),
        (load("no_op/20260101-000000000.parquet", 0..3), "unknown layout"),
        (changes("odd_op/20260101-000000000.parquet", &[("X", 0, 0)]), "row 1: its operation"),
        (
            table(
                "more/LOAD00000001.parquet",
                json!([
                    ["_id", "int32", [0]],
                    ["_doc", "string", ["{}"]],
                    ["ssn", "string", ["secret"]]
                ]),
            ),
            "unknown layout: it has a column ssn beside _doc",
        ),
        (table("no_id/LOAD00000001.parquet", json!([["n", "int32", [1]]])), "unknown layout"),
        (
            table("no_json/LOAD00000001.parquet", json!([["_doc", "string", ["{secret"]]])),
            "row 1: its _doc",
        ),
        (
            table("nested/LOAD00000001.parquet", json!([["_id", "list", [[1]]]])),
            "its column _id is nested",
        ),
    ];
    case.write(files.iter().map(|it| it.0.clone()));
    let edit = |name: &str, edit: fn(&mut Vec<u8>)| {
        let path = case.folder.path().join(format!("unreadable/{name}/LOAD00000001.parquet"));
        let mut bytes = fs::read(&path).unwrap();
        edit(&mut bytes);
        fs::write(path, bytes).unwrap();
    };
    edit("cut", |bytes| bytes.truncate(bytes.len() / 2));
    edit("flipped", |bytes| {
        let at = crate::support::find(bytes, b"\"n\"").unwrap();
        bytes[at + 1] = b'm';
    });
    let paths = files.each_ref().map(|(file, _)| file["path"].as_str().unwrap());
    paths.iter().for_each(|path| case.source.insert(path.split('/').next().unwrap(), numbered(3)));
    let outcome = case.verify(&[]);
    for (path, (_, why)) in paths.iter().zip(&files) {
        outcome.exits(2).says(&format!("unreadable/{path}: {why}")).never_says("secret");
    }

    // One folder too deep.
    let database = case.folder.path().join("unreadable");
    verify(&case.source.uri, database.to_str().unwrap(), &[])
        .exits(2)
        .says("there are no files in");
}

/// A full load in document mode, with an `_id` column.
fn with_ids(collection: &str, ids: Value, documents: &[&str]) -> Value {
    let columns = json!([["_id", "string", ids], ["_doc", "string", documents]]);
    json!({ "path": format!("{collection}/LOAD00000001.parquet"), "columns": columns })
}

#[test]
fn an_id_column_hides_nothing_that_the_json_carries() {
    let Some(case) = Case::named("id_columns") else { return };
    case.source
        .insert("typed", [rawdoc! { "_id": 1 }, rawdoc! { "_id": "2" }, rawdoc! { "_id": 3 }]);
    case.source.insert("text", [rawdoc! { "_id": "1" }]);
    case.source.insert("twins", [rawdoc! { "_id": 1, "n": 5 }]);
    case.write([
        with_ids(
            "typed",
            json!(["1", "2", null]),
            &[r#"{"_id":"1"}"#, r#"{"_id":"2"}"#, r#"{"_id":3}"#],
        ),
        with_ids("text", json!(["1"]), &["{}"]),
        json!({ "path": "text/._LOAD00000001.parquet", "text": "from a desktop" }),
        with_ids("twins", json!(["1", "1"]), &[r#"{"_id":1}"#, r#"{"_id":"1"}"#]),
        changes("twins/20260101-000000000.parquet", &[("U", 1, 5)]),
    ]);
    assert_eq!(fields(&case.verify(&["--include=*.typed"])), ["_id type", "_id column extra"]);
    case.verify(&["--include=*.text"]).is_same();
    case.verify(&["--include=*.twins"]).exits(3).says("the same as text");
}

#[test]
fn twins_in_change_files_hide_no_lost_deletion() {
    let Some(case) = Case::named("twins") else { return };
    // Each row is its operation, or L in the full load, its `_id` in JSON or none, and its `n`.
    let (number, string) = (r#""_id": 1,"#, r#""_id": "1","#);
    let histories = [
        ("inserted", "partial", &[("I", number, 5), ("I", string, 5)][..]),
        ("loaded", "partial", &[("L", number, 0), ("I", string, 0), ("U", string, 5)]),
        (
            "deleted",
            "partial",
            &[("I", number, 0), ("I", string, 0), ("D", "", 0), ("I", string, 5)],
        ),
        ("inserted_as_text", "partial", &[("I", "", 0), ("I", "", 5)]),
        ("loaded_as_text", "partial", &[("L", "", 0), ("I", "", 5)]),
        ("in_turn", "same", &[("L", number, 0), ("D", "", 0), ("I", string, 5)]),
        ("repeated", "same", &[("I", "", 0), ("U", "", 5), ("I", "", 0), ("U", "", 5)]),
        ("inserted_during_load", "same", &[("L", "", 5), ("I", "", 5)]),
        ("updated_during_load", "same", &[("L", "", 4), ("I", "", 0), ("U", "", 5)]),
    ];
    let mut files = Vec::new();
    for (name, _, rows) in histories {
        case.source.insert(name, [rawdoc! { "_id": "1", "n": 5 }]);
        for (index, (operation, id, n)) in rows.iter().enumerate() {
            let (file, operation) = match *operation {
                "L" => ("LOAD00000001".into(), "I"),
                change => (format!("20260101-00000{index}000"), change),
            };
            let json = (operation != "D").then(|| format!(r#"{{{id} "n": {n}}}"#));
            files.push(json!({ "path": format!("{name}/{file}.parquet"), "columns": [
                ["Op", "string", [operation]], ["_id", "string", ["1"]], ["_doc", "string", [json]],
            ] }));
        }
    }
    let id = ObjectId::from_bytes([10; 12]).to_hex();
    case.source.insert("table", [rawdoc! { "_id": id.as_str() }]);
    files.push(json!({ "path": "table/20260101-000000000.parquet", "columns": [
        ["Op", "string", ["I", "U"]], ["oid__id", "string", [id, null]], ["_id", "string", [null, id]],
    ] }));
    case.write(files);
    let outcome = case.verify(&[]);
    outcome.exits(3).says("the same as text");
    assert_eq!(outcome.collection("table")["state"], "partial");
    for (name, expected, _) in histories {
        assert_eq!(outcome.collection(name)["state"], expected, "{name}");
    }
    let text = command().arg(&case.source.uri).arg(case.folder.path()).output().unwrap().stdout;
    let text = String::from_utf8(text).unwrap();
    assert!(text.ends_with("but some _ids may be the same as text.\n"), "{text}");
}

#[test]
fn each_spelling_in_the_corpus_is_its_document() {
    let Some(data) = bsonhash_testdata::folder("Extended JSON in the BSON corpus") else { return };
    let Some(case) = Case::named("corpus") else { return };
    let mut spellings = Vec::new();
    for path in bsonhash_testdata::files(&data.join("bson-corpus")) {
        let file: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let valid = file["valid"].as_array().into_iter().flatten();
        // A server looks inside a binary of subtype 7, and refuses the corpus's.
        for sample in valid.filter(|it| it["lossy"] != true && it["description"] != "subtype 0x07")
        {
            let bytes = hex::decode(sample["canonical_bson"].as_str().unwrap()).unwrap();
            let document = RawDocumentBuf::from_bytes(bytes).unwrap();
            let dialects = ["canonical_extjson", "relaxed_extjson", "degenerate_extjson"];
            let texts = dialects.iter().filter_map(|it| sample[it].as_str());
            spellings.extend(texts.map(|text| (document.clone(), text.to_owned())));
        }
    }
    // The specification allows this too, and the corpus does not have it.
    let short = r#"{"x": {"$binary": {"base64": "AQ==", "subType": "0"}}}"#;
    let binary = Binary { subtype: BinarySubtype::Generic, bytes: vec![1] };
    spellings.push((rawdoc! { "x": binary }, short.into()));
    assert!(spellings.len() > 1000, "{}", spellings.len());
    let numbered = || (0..).zip(&spellings);
    case.source.insert("c", numbered().map(|(id, (it, _))| rawdoc! { "_id": id, "v": it.clone() }));
    let texts = numbered().map(|(id, (_, text))| format!(r#"{{"_id": {id}, "v": {text}}}"#));
    let columns = json!([["_doc", "string", Value::from_iter(texts)]]);
    case.write([json!({ "path": "c/LOAD00000001.parquet", "columns": columns })]);
    case.verify(&[]).is_same();
}
