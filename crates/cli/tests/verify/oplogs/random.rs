//! Dumps under seeded random writes, on a server that logs `$set` and on one that logs diffs.

use std::fs;
use std::sync::{Arc, Mutex};

use bson::{RawDocumentBuf, doc};
use bsonhash_testbed::{Build, tools};

use super::workload::Workload;
use super::{DATABASE, OLDEST, Rig, write_file};
use crate::support::*;

/// How many writes come before each of `mongodump`'s reads.
const WRITES: usize = 40;
const NOT_CAPPED: &str = "--exclude=hot.by_*";

/// `logged` is what the oplog must hold, so that the writes are known to reach those kinds of entry.
/// `flags` choose the collections that must be the same.
fn check(build: &Build, logged: &[&str], flags: &[&str]) {
    let rig = Rig::new(build);
    let restore = |dump: &str| {
        rig.restore(dump, &["--oplogReplay"]);
        rig.verify(dump, flags).is_same();
        let outcome = rig.verify(dump, &[]);
        assert!(outcome.differences.is_empty(), "{}", outcome.said);
    };
    for (seed, name) in [(1, "folder"), (2, "archive")] {
        let workload = Arc::new(Mutex::new(Workload::new(rig.source(), seed)));
        let writer = workload.clone();
        let dump = rig.dump(name, move |_| writer.lock().unwrap().write(WRITES));
        restore(&dump);
        rig.verify(&dump, &[flags, &["--count-only"]].concat()).exits(3);
        // Applying entries again can move a field, and can change what a capped collection keeps.
        verify(&dump, &rig.set.uri(), &["--ignore-field-order", NOT_CAPPED]).is_same();

        // The lowest keys are among those that were written to.
        let (restored, ints) = (rig.target().collection("c"), doc! { "_id": { "$type": "int" } });
        let lowest = restored.find_one(ints).sort(doc! { "_id": 1 }).run().unwrap().unwrap();
        let id = lowest.get_i32("_id").unwrap();
        rig.target().set("c", id, doc! { "padding": 1 });
        rig.verify(&dump, flags).expect(&[format!("c changed {id}")]).says("padding");
        if name == "archive" {
            continue;
        }
        let oplog = fs::read(format!("{dump}/oplog.bson")).unwrap();
        for text in logged.iter().chain(&["partialTxn", "commitTransaction", "abortTransaction"]) {
            assert!(find(&oplog, text.as_bytes()).is_some(), "the oplog has no {text}");
        }

        // In a real dump, later entries hide what an update does to a document of another shape.
        let others = workload.lock().unwrap().documents().into_iter().step_by(2);
        let others = others.map(|it| RawDocumentBuf::try_from(&it).unwrap());
        write_file(&format!("{dump}/{DATABASE}/c.bson"), others);
        for length in [oplog.len() / 8, oplog.len() / 2] {
            fs::write(format!("{dump}/oplog.bson"), whole_entries(&oplog, length)).unwrap();
            restore(&dump);
        }
    }
}

/// The entries that start within the first `length` bytes.
fn whole_entries(oplog: &[u8], length: usize) -> &[u8] {
    let mut end = 0;
    while end < length {
        end += u32::from_le_bytes(*oplog[end..].first_chunk().unwrap()) as usize;
    }
    &oplog[..end]
}

#[test]
fn a_hot_dump_is_the_same_as_its_restore() {
    if tools::can_install("verifying hot dumps") {
        check(&Build::standard().unwrap(), &["diff"], &[]);
    }
}

#[test]
fn a_hot_dump_is_the_same_as_its_restore_in_the_oldest_series() {
    if let Some(build) = Build::version_for_test(OLDEST) {
        check(&build, &["$set", "$unset"], &[NOT_CAPPED]);
    }
}
