//! The text of `verify` and `status`, when there is more than a screenful.

use std::fs;
use std::path::Path;

use bson::{RawDocumentBuf, rawdoc};
use bsonhash_testbed::scratch_folder;
use serde_json::Value;

use crate::lasting::Run;
use crate::support::*;

/// Adds a collection to a dump folder.
pub fn dump(folder: &Path, namespace: &str, documents: impl IntoIterator<Item = RawDocumentBuf>) {
    let (database, collection) = namespace.split_once('.').unwrap();
    let folder = folder.join(database);
    fs::create_dir_all(&folder).unwrap();
    let bytes = Vec::from_iter(documents.into_iter().flat_map(RawDocumentBuf::into_bytes));
    fs::write(folder.join(format!("{collection}.bson")), bytes).unwrap();
    let metadata = r#"{"options": {}, "indexes": [{"v": 2, "key": {"_id": 1}, "name": "_id_"}]}"#;
    fs::write(folder.join(format!("{collection}.metadata.json")), metadata).unwrap();
}

fn text(run: &Run, flags: &[&str]) -> String {
    let output = command().args([&run.source, &run.target]).args(flags).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

/// Checks that exactly one line starts so, whatever the widths of its columns.
#[track_caller]
fn has_line(text: &str, start: &str) {
    let lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" "));
    assert_eq!(lines.filter(|line| line.starts_with(start)).count(), 1, "{start} in\n{text}");
}

#[test]
fn many_collections_and_differences_are_summed_up_and_no_cause_is_hidden() {
    let folder = scratch_folder().unwrap();
    let [source, target] = ["source", "target"].map(|side| folder.path().join(side));
    for number in 0..100 {
        dump(&source, &format!("gone.c{number}"), numbered(1));
        dump(&source, &format!("shop.c{number}"), numbered(2));
        dump(&target, &format!("shop.c{number}"), numbered(2));
    }
    dump(&source, "shop.lost", numbered(1));
    dump(&source, "shop.orders", (0..3000).map(|id| rawdoc! { "_id": id, "qty": 1_i64 }));
    dump(&target, "shop.orders", (0..3001).map(|id| rawdoc! { "_id": id, "qty": 1 }));
    let run = Run::between(source.to_str().unwrap(), target.to_str().unwrap());

    let report = text(&run, &[]);
    has_line(&report, "gone.* (100 collections) different - - 100 metadata");
    has_line(&report, "shop.orders different 3,000 3,001 1 extra, 3,000 changed");
    has_line(&report, "100 other collections same 200 200 -");
    has_line(&report, "database gone: each of its 100 collections in scope is missing");
    assert_eq!(report.matches("database").count(), 1 + report.matches("config databases").count());
    has_line(&report, "qty was long and is int: 3,000 documents in shop.orders, such as {");
    has_line(&report, "shop.lost: collection is missing from the target");
    has_line(&report, r#"shop.orders: {"$numberInt":"3000"} is extra on the target"#);
    has_line(&report, "and 2,983 more;");
    has_line(&report, "Verdict: different. Found 3,102 differences in 102 of 202 collections.");
    assert!(report.lines().count() < 45 && !report.contains("gone.c"), "{report}");

    let whole = run.verify(&[]);
    assert_eq!(whole.differences.len(), 3102);
    assert_eq!(whole.report["collections"].as_array().unwrap().len(), 202);
    assert_eq!(whole.report["first_differences"], Value::from(&whole.differences[..20]));

    let status = run.ask("status", &[]).said;
    has_line(&status, "gone.* (100 collections) different");
    has_line(&status, "100 other collections equal 200 100% 0 -");
    has_line(&status, "lasting: qty was long and is int: 3,000 documents in shop.orders");
    has_line(&status, "lasting: extra on the target: 1 document in shop.orders");
    assert!(status.lines().count() < 45 && !status.contains("gone.c"), "{status}");
    assert_eq!(run.status()["collections"].as_array().unwrap().len(), 202);
}

#[test]
fn a_report_stays_short_when_every_collection_differs_or_has_a_remark() {
    let folder = scratch_folder().unwrap();
    let [source, target] = ["source", "target"].map(|side| folder.path().join(side));
    for number in 1..=60 {
        dump(&source, &format!("shop.c{number}"), numbered(number));
        dump(&target, &format!("shop.c{number}"), numbered(0));
    }
    let mut run = Run::between(source.to_str().unwrap(), target.to_str().unwrap());
    let report = text(&run, &[]);
    has_line(&report, "shop.c60 different 60 0 60 missing");
    has_line(&report, "40 other collections different 820 0 820 missing");
    has_line(&report, "missing from the target: 1,830 documents in 60 collections, such as");

    // Each collection's problem names its own file.
    for number in 1..=60 {
        fs::write(target.join(format!("shop/c{number}.bson")), b"\x09\0\0\0").unwrap();
    }
    let report = text(&run, &[]);
    has_line(&report, "55 other collections unchecked");
    has_line(&report, "not checked: and 55 more; --json lists them all");

    run.target.clone_from(&run.source);
    let report = text(&run, &["--rename=shop.c1=shop.c2", "--exclude=shop.c2"]);
    has_line(&report, "not checked: shop.c10, shop.c11, shop.c12 and 55 others: the source and");
}
