//! `verify --keys-from`.

use std::fs;
use std::path::{Path, PathBuf};

use bson::{doc, rawdoc};
use tempfile::TempDir;

use crate::support::*;

/// A case with a diff file of its differences.
struct Found {
    case: Case,
    folder: TempDir,
}

impl Found {
    fn new(case: Case, flags: &[&str]) -> Self {
        let found = Self { case, folder: tempfile::tempdir().unwrap() };
        let lines = found.case.verify(flags).differences;
        fs::write(found.path(), String::from_iter(lines.iter().map(|it| format!("{it}\n"))))
            .unwrap();
        found
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("diff.jsonl")
    }

    fn flag(&self) -> String {
        format!("--keys-from={}", self.path().display())
    }

    fn recheck(&self) -> Outcome {
        self.case.verify(&[&self.flag()])
    }

    /// Rechecks with the one file for both options.
    fn recheck_in_place(&self, target: &str, flags: &[&str]) -> Outcome {
        let mut command = command();
        command.args([&self.case.source.uri, target, "--json", &self.flag()]).args(flags);
        Outcome::read(command.arg("--diff-file").arg(self.path()).output().unwrap(), &self.path())
    }
}

fn planted(database: &str) -> Case {
    let case = Case::new(database).filled(3000);
    case.target.delete("c", 1);
    case.target.set("c", 2, doc! { "n": 2_i64 });
    case.target.insert("c", [rawdoc! { "_id": { "b": 1, "a": 2.0 } }]);
    case
}

const EXTRA: &str = r#"c extra {"b":{"$numberInt":"1"},"a":{"$numberDouble":"2.0"}}"#;

fn add_index(place: &Place, field: &str) {
    place.run(doc! { "createIndexes": "c", "indexes": [{ "key": { field: 1 }, "name": field }] });
}

#[test]
fn only_what_is_listed_is_read_and_the_best_verdict_is_partial() {
    let case = planted("listed");
    add_index(&case.source, "n");
    let found = Found::new(case, &[]);
    let Case { source, target } = &found.case;
    target.delete("c", 3);
    add_index(source, "unlisted");
    source.insert("unlisted", numbered(1));
    let operations = source.profile(|| {
        found.recheck().expect(&["c missing 1", "c changed 2", EXTRA, "c index n"]);
    });
    assert!(total(&operations, "docsExamined") < 20);

    target.insert("c", [rawdoc! { "_id": 1, "n": 1 }]);
    target.set("c", 2, doc! { "n": 2 });
    add_index(target, "n");
    found.recheck().expect(&[EXTRA]);
    target.delete("c", doc! { "b": 1, "a": 2 });
    found.recheck().exits(3).says("listed_only");
}

#[test]
fn many_keys_are_found_by_a_scan() {
    let case = Case::new("listed_many").filled(3000);
    let change = |filter| {
        case.target.collection("c").update_many(filter, doc! { "$set": { "x": 1 } }).run().unwrap()
    };
    change(doc! { "_id": { "$lt": 2000 } });
    let found = Found::new(Case::new("listed_many"), &[]);
    change(doc! {});
    found.recheck().expect(&Vec::from_iter((0..2000).map(|id| format!("c changed {id}"))));
}

#[test]
fn a_collection_that_a_side_lacked_is_compared_in_full() {
    let case = Case::new("listed_whole").filled(1);
    case.source.insert("lost", numbered(3));
    case.target.insert("stray", numbered(1));
    let found = Found::new(case, &[]);
    let target = &found.case.target;
    found.recheck().expect(&["lost collection", "stray collection"]);
    target.insert("lost", numbered(2));
    target.collection("stray").drop().run().unwrap();
    found.recheck_in_place(&target.uri, &[]).expect(&["lost missing 2"]);
    found.case.both(|side| side.collection("lost").drop().run().unwrap());
    found.recheck().exits(2).says("listed_whole.lost is in the diff file, and on neither side");
}

#[test]
fn the_file_gives_the_target_s_names_and_a_dump_can_be_a_side() {
    let case = Case::new("listed_renamed");
    case.source.insert("c", numbered(3));
    case.target.insert("copy", numbered(2));
    let found = Found::new(case, &["--rename=listed_renamed.c=listed_renamed.copy"]);
    found.recheck().expect(&["c missing 2"]);

    let dump = found.folder.path().join("listed_renamed");
    fs::create_dir(&dump).unwrap();
    fs::write(dump.join("c.bson"), Vec::from_iter(numbered(9).flat_map(|it| it.into_bytes())))
        .unwrap();
    fs::write(dump.join("c.metadata.json"), r#"{"options": {}, "indexes": []}"#).unwrap();
    verify(dump.to_str().unwrap(), &found.case.target.uri, &[&found.flag()])
        .expect(&["c missing 2"]);
}

#[test]
fn one_file_for_both_options_loses_nothing() {
    let case = planted("listed_in_place");
    case.source.insert("d", numbered(2));
    case.target.insert("d", numbered(1));
    let found = Found::new(case, &[]);
    let target = &found.case.target;
    let all = fs::read(found.path()).unwrap();
    found.recheck_in_place("/nonexistent", &[]).exits(2);
    found.recheck_in_place(&found.case.source.uri, &[]).exits(2).says("one and the same");
    found.recheck_in_place(&target.uri, &[r#"--filter={"typo": 1}"#]).says("filtered_out");
    assert_eq!(fs::read(found.path()).unwrap(), all);

    target.insert("c", [rawdoc! { "_id": 1, "n": 1 }]);
    found.recheck_in_place(&target.uri, &["--exclude=*.d"]).expect(&[
        "c changed 2",
        EXTRA,
        "d missing 1",
    ]);
    assert_eq!(fs::read_dir(found.folder.path()).unwrap().count(), 1);
}

#[test]
fn a_file_that_lists_nothing_or_is_not_one_is_no_pass() {
    let found = Found::new(Case::new("listed_empty").filled(1), &[]);
    found.recheck().exits(2).says("the diff file lists nothing");
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml");
    let flag = format!("--keys-from={}", manifest.display());
    found.case.verify(&[&flag]).exits(2).says("cannot read the diff file").says("line 1");
}
