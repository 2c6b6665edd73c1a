//! What cannot be applied exactly is unchecked, and hides nothing else.

use std::fs;

use bson::{Binary, RawDocumentBuf, Uuid, doc, rawdoc};
use bsonhash_testbed::scratch_folder;
use tempfile::TempDir;

use super::entries::{command, insert, update};
use super::{DATABASE, write_collection, write_file};
use crate::support::*;

/// A dump of one collection, `c`, and a database that has the same.
struct Backup {
    folder: TempDir,
    place: Place,
}

impl Backup {
    fn new(database: &str) -> Self {
        let place = Place::new(&STOCK, database);
        let backup = Self { folder: scratch_folder().unwrap(), place };
        backup.place.insert("c", numbered(100));
        write_collection(&backup.path("dump"), "c", "{}", numbered(100));
        backup
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.path().display())
    }

    fn log(&self, entries: impl IntoIterator<Item = RawDocumentBuf>) -> &Self {
        write_file(&self.path("dump/oplog.bson"), entries);
        self
    }

    fn verify(&self, flags: &[&str]) -> Outcome {
        verify(&self.path(&format!("dump/{DATABASE}")), &self.place.uri, flags)
    }
}

fn unknown_update(id: i32) -> RawDocumentBuf {
    update("c", id, rawdoc! { "$v": 3, "diff": {} })
}

#[test]
fn a_document_that_cannot_be_replayed_is_named_and_the_rest_are_compared() {
    let backup = Backup::new("unreplayed_key");
    backup.log([unknown_update(7)]);
    let state = format!("--state={}", backup.path("state"));
    // The second run on the state reads nothing for the comparison.
    for flags in [&[][..], &["--count-only"], &["--sample=2"], &[&state], &[&state]] {
        let outcome = backup.verify(flags);
        outcome.exits(2).says("not_replayed").says(r#"{\"$numberInt\":\"7\"}"#);
    }
    backup.place.delete("c", 7);
    backup.verify(&[]).exits(2);
    backup.place.set("c", 8, doc! { "n": 0 });
    let outcome = backup.verify(&[]);
    assert_eq!(Vec::from_iter(outcome.exits(1).differences.iter().map(summary)), ["c changed 8"]);

    backup.log([unknown_update(7), insert("c", rawdoc! { "_id": 7 })]);
    backup.verify(&[]).expect(&["c missing 7", "c changed 8"]);
}

#[test]
fn a_collection_or_a_database_that_cannot_be_replayed_is_unchecked() {
    let backup = Backup::new("unreplayed_collection");
    let rename = |to: &str| command(rawdoc! { "renameCollection": "hot.other", "to": to });
    let unique = rawdoc! { "collMod": "c", "index": { "name": "_id_", "unique": true } };
    for (entries, why) in [
        (vec![insert("c", rawdoc! { "n": 1 })], "names no _id"),
        (vec![command(rawdoc! { "emptycapped": "c" })], "runs emptycapped"),
        (vec![command(rawdoc! { "collMod": "c", "future": 1 })], "sets future to 1"),
        (vec![command(unique)], "changes unique in index _id_"),
        (vec![command(rawdoc! { "future": "c" })], "not known, future"),
        (vec![command(rawdoc! { "create": "other" }), rename("hot.c")], "renames hot.other to"),
        (vec![command(rawdoc! { "drop": "c" }), insert("c", rawdoc! { "_id": 1 })], "no files"),
        (vec![rawdoc! { "_id": 1 }], "cannot apply entry 1 of the oplog"),
    ] {
        backup.log(entries).verify(&[]).exits(2).says(why);
    }

    // Writes to a collection that was dropped before it could be dumped are no reason for doubt.
    let dropped = [insert("gone", rawdoc! { "_id": 1 }), command(rawdoc! { "drop": "gone" })];
    backup.log(dropped.clone()).verify(&[]).is_same();
    backup.log(dropped.into_iter().take(1)).verify(&[]).expect(&["gone collection"]);

    let oplog = backup.path("dump/oplog.bson");
    fs::write(&oplog, &fs::read(&oplog).unwrap()[..20]).unwrap();
    backup.verify(&[]).exits(2).says("oplog.bson: truncated");
    backup.log([]).verify(&[]).is_same();
}

#[test]
fn an_unknown_document_leaves_a_capped_collection_unchecked() {
    let backup = Backup::new("unreplayed_capped");
    backup.place.run(doc! { "convertToCapped": "c", "size": 8192 });
    write_collection(&backup.path("dump"), "c", r#"{"capped": true, "size": 8192}"#, numbered(100));
    backup.log([insert("c", rawdoc! { "_id": 7, "n": 7 })]).verify(&[]).is_same();
    backup.log([unknown_update(7)]).verify(&[]).exits(2).says("it is capped");
}

#[test]
fn a_folder_that_was_renamed_does_not_go_without_its_writes() {
    let backup = Backup::new("unreplayed_folder");
    let metadata = format!(r#"{{"indexes": [], "uuid": "{}"}}"#, "ab".repeat(16));
    fs::write(backup.path("dump/hot/c.metadata.json"), metadata).unwrap();
    let uuid = Binary::from_uuid(Uuid::from_bytes([0xab; 16]));
    backup.log([rawdoc! { "op": "i", "ns": "before.c", "ui": uuid, "o": { "_id": -1 } }]);
    backup.verify(&[]).exits(2).says("writes to it under the name before.c");
    backup.log([rawdoc! { "op": "i", "ns": "unrelated.c", "o": { "_id": -1 } }]);
    backup.verify(&["--ignore-metadata=indexes"]).is_same();
}

#[test]
fn another_oplog_is_another_dump() {
    let backup = Backup::new("oplog_version");
    let state = format!("--state={}", backup.path("state"));
    backup.verify(&[&state]).is_same();
    backup.log([insert("c", rawdoc! { "_id": -1 })]).verify(&[&state]).expect(&["c missing -1"]);
    backup.log([]).verify(&[&state]).is_same();

    let oplog = backup.path("dump/oplog.bson");
    let arguments = [&backup.path("dump/hot"), &backup.place.uri, "--diff-file", &oplog];
    let refused = crate::support::command().args(arguments).output().unwrap();
    assert!(find(&refused.stderr, b"would overwrite part of the source").is_some(), "{refused:?}");

    let proxy = Proxy::once_before(&STOCK.nodes[0], "find\0", move || {
        write_file(&oplog, [insert("c", rawdoc! { "_id": -1 })]);
        true
    });
    let outcome = verify(&backup.path("dump/hot"), &proxy.uri("oplog_version"), &[]);
    outcome.exits(3).says(r#""written""#);
}
