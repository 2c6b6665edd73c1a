//! `--follow` on an export, while the source and the export are written to.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::ensure;
use bson::{doc, rawdoc};
use bsonhash_testbed::{scratch_folder, wait_for};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::parquet::{Case, changes, load};
use super::stalls::{Cut, cutting};
use super::{confined, s3};
use crate::stalls::{IMPATIENT, hang};
use crate::support::{Place, Proxy, SET, STOCK, command, find, numbered, verify};

struct Follower {
    child: Child,
    outputs: TempDir,
}

impl Follower {
    fn start(case: &Case, flags: &[&str]) -> Self {
        Self::between(command(), &case.source.uri, case.folder.path().to_str().unwrap(), flags)
    }

    fn between(mut command: Command, source: &str, target: &str, flags: &[&str]) -> Self {
        let outputs = scratch_folder().unwrap();
        let file = |name| File::create(outputs.path().join(name)).unwrap();
        command.args([source, target, "--follow", "--json"]);
        command.args(flags).arg("--diff-file").arg(outputs.path().join("diff"));
        let child = command.stdout(file("report")).stderr(file("log")).spawn().unwrap();
        Self { child, outputs }
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.outputs.path().join(name)).unwrap()
    }

    #[track_caller]
    fn reaches(&mut self, waiting: u32, failed: u32, repaired: u32) {
        let status = format!(": {waiting} waiting for the export, {failed} failed, {repaired} of");
        let latest = || {
            let log = self.read("log");
            let is_reached = log.lines().last().is_some_and(|it| it.contains(&status));
            ensure!(is_reached || self.child.try_wait()?.is_some(), "{log}");
            Ok((is_reached, log))
        };
        let (is_reached, log) = wait_for(&status, latest).unwrap();
        assert!(is_reached, "{log}{}", self.read("report"));
    }

    /// Waits until a round has failed, and the run has gone on.
    #[track_caller]
    fn outlasts_a_failure(&mut self) {
        let log = wait_for("a failed round", || {
            let log = self.read("log");
            ensure!(log.contains("still following") || self.child.try_wait()?.is_some(), "{log}");
            Ok(log)
        });
        assert!(log.unwrap().contains("still following"), "{}", self.read("report"));
    }

    /// Its exit code and its report.
    fn end(&mut self) -> (i32, Value) {
        let code = self.child.wait().unwrap().code().unwrap();
        (code, serde_json::from_str(&self.read("report")).unwrap())
    }

    fn interrupt(&mut self) -> (i32, Value) {
        kill_process(Pid::from_child(&self.child), Signal::INT).unwrap();
        self.end()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[test]
fn a_change_that_lands_in_the_next_day_is_no_failure() {
    let Some(case) = Case::new(Place::new(&SET, "lagging")) else { return };
    case.source.insert("c", numbered(5));
    case.write([load("c/LOAD00000001.parquet", 0..5)]);
    case.source.set("c", 1, doc! { "n": 11 });
    case.source.delete("c", 2);
    let mut follower = Follower::start(&case, &["--max-lag=100"]);
    follower.reaches(2, 0, 0);

    case.source.insert("new", [rawdoc! { "_id": 1, "n": 1 }]);
    case.write([
        changes("c/2025/12/31/20251231-235959000.parquet", &[("U", 1, 10)]),
        changes("c/2026/01/01/20260101-000100000.parquet", &[("U", 1, 11), ("D", 2, 0)]),
        changes("new/2026/01/01/20260101-000100000.parquet", &[("I", 1, 1)]),
    ]);
    let (code, report) = follower.interrupt();
    assert_eq!((code, follower.read("diff")), (3, String::new()), "{report}");
    assert_eq!(
        report["caveats"],
        json!(["the source can have changed since it was last followed"])
    );
}

#[test]
fn failures_stay_visible_and_lost_changes_are_among_them() {
    let Some(case) = Case::new(Place::new(&SET, "failing")) else { return };
    case.source.insert("c", numbered(5));
    case.write([load("c/LOAD00000001.parquet", 0..5)]);
    let mut follower = Follower::start(&case, &["--max-lag=1"]);
    follower.reaches(0, 0, 0);
    case.write([changes("c/20260101-000000000.parquet", &[("U", 1, -1)])]);
    follower.reaches(0, 1, 0);
    assert!(follower.read("diff").contains(r#""path":"n""#));
    case.source.set("c", 2, doc! { "n": 22 });
    follower.reaches(0, 2, 0);

    // A file that comes late, and is overridden by one that came before it.
    case.write([changes("c/20251231-000000000.parquet", &[("U", 1, 1), ("U", 2, 22)])]);
    follower.reaches(0, 2, 1);
    case.write([changes("c/20260102-000000000.parquet", &[("U", 1, 1)])]);
    follower.reaches(0, 2, 2);
    case.write([json!({ "path": "c/20260103-000000000.parquet", "text": "cut" })]);
    let (code, report) = follower.end();
    assert_eq!((code, &report["collections"][0]["changed"]), (1, &json!(2)), "{report}");
    assert!(report["problems"][0].as_str().unwrap().contains("20260103-000000000.parquet"));
    assert_eq!(follower.read("diff").lines().count(), 2);
}

#[test]
fn a_field_that_every_new_row_lacks_is_a_failure() {
    let Some(case) = Case::new(Place::new(&SET, "busy")) else { return };
    case.source.insert("c", [rawdoc! { "_id": 0, "n": 0, "dropped": 1 }]);
    case.write([load("c/LOAD00000001.parquet", [0]), changes("c/.row", &[("U", 0, 0)])]);
    assert!(repeat_until_it_fails(&case).contains(r#""path":"dropped""#));
}

/// Follows an export that keeps gaining copies of the file `c/.row`. Gives the diff file.
fn repeat_until_it_fails(case: &Case) -> String {
    let folder = case.folder.path().join(case.source.name()).join("c");
    let (follower, mut count) = (Follower::start(case, &["--max-lag=2"]), 0);
    let export_again = || {
        count += 1;
        let name = format!("20260101-000000000-{count}.parquet");
        fs::hard_link(folder.join(".row"), folder.join(name))?;
        let log = follower.read("log");
        ensure!(log.contains(" 1 failed"), "{log}");
        Ok(())
    };
    wait_for("a failure", export_again).unwrap();
    follower.read("diff")
}

#[test]
fn a_document_that_every_new_row_cuts_short_is_a_failure() {
    let Some(case) = Case::new(Place::new(&SET, "busy_and_large")) else { return };
    case.source.insert("c", numbered(1));
    let row = json!([["Op", "string", ["U"]], ["_doc", "string", [r#"{"_id": 0, "n"#]]]);
    case.write([load("c/LOAD00000001.parquet", [0]), json!({ "path": "c/.row", "columns": row })]);
    assert!(repeat_until_it_fails(&case).contains(r#""change":"cut_short""#));
}

#[test]
fn a_source_that_keeps_stalling_is_still_followed() {
    let Some(case) = Case::new(Place::new(&SET, "silent_source")) else { return };
    case.source.insert("c", numbered(5));
    case.write([load("c/LOAD00000001.parquet", 0..5)]);
    let is_silent = Arc::new(AtomicBool::new(false));
    let switch = is_silent.clone();
    let proxy = Proxy::new(&SET.nodes[0], move |request| {
        if is_silent.load(SeqCst) && find(request, b"listCollections").is_some() {
            hang();
        }
        true
    });
    let (source, target) = (proxy.uri("silent_source"), case.folder.path().to_str().unwrap());
    let mut follower = Follower::between(command(), &source, target, &["--max-lag=1", IMPATIENT]);
    follower.reaches(0, 0, 0);
    switch.store(true, SeqCst);
    follower.outlasts_a_failure();

    // One change is exported meanwhile, and one is lost.
    case.source.set("c", 1, doc! { "n": 11 });
    case.source.set("c", 2, doc! { "n": 22 });
    case.write([changes("c/20260101-000000000.parquet", &[("U", 1, 11)])]);
    switch.store(false, SeqCst);
    follower.reaches(0, 1, 0);
    let (code, report) = follower.interrupt();
    assert_eq!((code, &report["problems"]), (1, &json!([])), "{report}");
    assert!(follower.read("diff").contains(r#"{"$numberInt":"2"}"#));
}

#[test]
fn a_file_that_keeps_stalling_is_compared_once_it_comes() {
    let Some(case) = Case::new(Place::new(&SET, "silentfile")) else { return };
    case.source.insert("c", numbered(5));
    let write = |file| s3::SERVER.write("silentfile/silentfile", [file]).unwrap();
    write(load("c/LOAD00000001.parquet", 0..5));
    let (address, _) = cutting(s3::SERVER.address(), "20260101-", Cut::InBody, 3);
    let flags = ["--max-lag=1", IMPATIENT];
    let mut follower =
        Follower::between(confined(&address), &case.source.uri, "s3://silentfile", &flags);
    follower.reaches(0, 0, 0);
    write(changes("c/20260101-000000000.parquet", &[("U", 1, -1)]));
    follower.outlasts_a_failure();
    follower.reaches(0, 1, 0);
    let (code, report) = follower.interrupt();
    assert_eq!((code, &report["problems"]), (1, &json!([])), "{report}");
}

#[test]
fn a_standalone_cannot_be_followed() {
    let Some(case) = Case::new(Place::new(&STOCK, "unfollowed")) else { return };
    case.write([load("c/LOAD00000001.parquet", 0..5)]);
    let folder = case.folder.path().to_str().unwrap();
    verify(&case.source.uri, folder, &["--follow"]).exits(2).says("a standalone has none");
}
