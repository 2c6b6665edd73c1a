//! `bsonhash repair`, and its undo.

mod exactness;
mod races;
mod refusals;
mod sharded;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use bson::{RawDocumentBuf, doc};
use bsonhash_testbed::{Deployment, scratch_folder, tools};
use fastrand::Rng;
use tempfile::TempDir;

use crate::backups::tool;
use crate::planted::plant;
use crate::support::*;

/// Each collection's documents, sorted.
type Contents = BTreeMap<String, Vec<Vec<u8>>>;

fn contents(place: &Place) -> Contents {
    let names = place.database.list_collection_names().run().unwrap();
    let read = |name: String| {
        let collection = place.database.collection::<RawDocumentBuf>(&name);
        let (mut cursor, mut documents) = (collection.find(doc! {}).run().unwrap(), Vec::new());
        while cursor.advance().unwrap() {
            documents.push(cursor.current().as_bytes().to_vec());
        }
        documents.sort();
        (name, documents)
    };
    names.into_iter().map(read).collect()
}

/// A diff file and an undo file for two addresses.
struct Job {
    source: String,
    target: String,
    folder: TempDir,
}

impl Job {
    /// Verifies, which must find a difference.
    fn new(source: &str, target: &str, verify_flags: &[&str]) -> Self {
        let job = Self {
            source: source.into(),
            target: target.into(),
            folder: scratch_folder().unwrap(),
        };
        let mut verify = command();
        verify.args([source, target, NO_WRITES, "--diff-file"]).arg(job.diff_file());
        Self::outcome(verify.args(verify_flags)).exits(1);
        job
    }

    fn of(case: &Case) -> Self {
        Self::new(&case.source.uri, &case.target.uri, &[])
    }

    fn diff_file(&self) -> PathBuf {
        self.folder.path().join("diff")
    }

    fn undo_file(&self) -> PathBuf {
        self.folder.path().join("undo")
    }

    fn command() -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
        command.arg("repair").env_remove("BSONHASH_SOURCE").env_remove("BSONHASH_TARGET");
        command
    }

    fn outcome(command: &mut Command) -> Outcome {
        Outcome::read(command.output().unwrap(), "".as_ref())
    }

    fn repair(&self, flags: &[&str]) -> Command {
        let mut command = Self::command();
        command.args([&self.source, &self.target]).arg("--keys-from").arg(self.diff_file());
        command.arg("--undo-file").arg(self.undo_file()).args(flags);
        command
    }

    fn run(&self, flags: &[&str]) -> Outcome {
        Self::outcome(&mut self.repair(flags))
    }

    fn apply(&self) -> Outcome {
        self.run(&["--apply", "--delete-extra"])
    }

    fn undo(&self, flags: &[&str]) -> Outcome {
        Self::outcome(
            Self::command().args([&self.target, "--undo"]).arg(self.undo_file()).args(flags),
        )
    }
}

/// Checks that a repair gives the target the source's bytes, and an undo its own again.
#[track_caller]
fn check_round_trip(case: &Case) {
    let (job, source, planted) = (Job::of(case), contents(&case.source), contents(&case.target));
    job.apply().exits(0);
    assert!(contents(&case.target) == source, "the target is not repaired");
    job.undo(&["--apply"]).exits(0);
    assert!(contents(&case.target) == planted, "the target is not as it was planted");
    assert!(contents(&case.source) == source, "the source has changed");
}

/// A standalone without the operator, where a write has a condition, and a replica set, where it has
/// a transaction.
fn both_kinds_of_target(database: &str) -> [Case; 2] {
    [(&*STOCK, "alone"), (&*SET, "set")].map(|(target, kind): (&Deployment, _)| {
        Case::between(&OLD, target, &format!("{database}_{kind}"))
    })
}

/// Documents 0 to 9, of which the target lacks 1, has another 2, and has 10 too.
fn with_one_of_each(case: Case) -> Case {
    let case = case.filled(10);
    case.target.delete("c", 1);
    case.target.set("c", 2, doc! { "n": "secret" });
    case.target.insert("c", numbered(11).skip(10));
    case
}

/// `BSONHASH_SEEDS` asks for more rounds.
#[test]
fn what_was_planted_is_repaired_and_comes_back() {
    let rounds = std::env::var("BSONHASH_SEEDS").map_or(3, |it| it.parse().unwrap());
    for seed in 0..rounds {
        for case in both_kinds_of_target(&format!("repaired_{seed}")) {
            println!("seed {seed}, {}", case.target.name());
            let (rng, mut planted) = (&mut Rng::with_seed(seed), 0);
            for collection in 0.. {
                planted += plant(rng, &case, &format!("c{collection}")).len();
                if planted >= 20 {
                    break;
                }
            }
            check_round_trip(&case);
            case.both(|side| side.database.drop().run().unwrap());
        }
    }
}

#[test]
fn nothing_is_written_or_deleted_unless_that_is_asked_for() {
    let case = with_one_of_each(Case::new("repair_steps"));
    let (job, planted) = (Job::of(&case), contents(&case.target));
    job.run(&["--delete-extra"])
        .exits(1)
        .says(r#"{"$numberInt":"1"} would be inserted on the target"#)
        .says(r#"{"$numberInt":"10"} would be deleted from the target"#)
        .says("would repair 3 documents")
        .never_says("secret");
    let mut without_file = Job::command();
    without_file.args([&job.source, &job.target, "--apply", "--keys-from"]).arg(job.diff_file());
    Job::outcome(&mut without_file).exits(2).says("--undo-file");
    assert!(contents(&case.target) == planted && !job.undo_file().exists());

    job.run(&["--apply"]).exits(1).says("--delete-extra would delete 1");
    case.verify(&[]).expect(&["c extra 10"]);
    job.apply().exits(0).says("Repaired 1 document");
    job.run(&[]).exits(0).says("Nothing that the diff file lists still differs");

    let saved = fs::read(job.undo_file()).unwrap();
    job.undo(&[]).exits(1).says("would put back 3 documents");
    case.verify(&[]).is_same();
    assert!(fs::read(job.undo_file()).unwrap() == saved);
    job.undo(&["--apply"]).exits(0);
    job.undo(&["--apply"]).exits(0).says("Nothing was written");
    assert!(contents(&case.target) == planted);
}

#[test]
fn an_undo_leaves_what_has_changed_since() {
    for case in both_kinds_of_target("undo_late").map(with_one_of_each) {
        let job = Job::of(&case);
        job.apply().exits(0);
        case.target.set("c", 1, doc! { "n": 1_i64 });
        job.undo(&["--apply"]).exits(1).says(r#"{"$numberInt":"1"} is left: it has changed since"#);
        case.verify(&[]).expect(&["c changed 1", "c changed 2", "c extra 10"]);
    }
}

#[test]
fn a_finished_undo_is_not_replayed() {
    let case = with_one_of_each(Case::new("undo_twice"));
    let job = Job::of(&case);
    job.apply().exits(0);
    job.undo(&["--apply"]).exits(0);
    // A copier brings the same documents.
    case.target.collection("c").delete_many(doc! {}).run().unwrap();
    case.target.insert("c", numbered(10));
    case.source.insert("c", numbered(12).skip(11));
    fs::copy(Job::of(&case).diff_file(), job.diff_file()).unwrap();
    job.apply().exits(0);
    job.undo(&["--apply"]).exits(0).says("Put back 1 document");
    case.verify(&[]).expect(&["c missing 11"]);
}

#[test]
fn a_dump_can_be_the_source_of_a_renamed_database() {
    if !tools::can_install("repairing from a dump") {
        return;
    }
    let (source, target) =
        (Place::new(&OLD, "repair_dumped"), Place::new(&STOCK, "repair_restored"));
    let (case, folder) = (with_one_of_each(Case { source, target }), scratch_folder().unwrap());
    let archive = format!("{}/archive", folder.path().display());
    tool("mongodump", &case.source.uri, &[&format!("--archive={archive}"), "--gzip"]);
    Job::new(&archive, &case.target.uri, &["--rename=repair_dumped.*=repair_restored.*"])
        .apply()
        .exits(0);
    case.verify(&[]).is_same();
}
