//! `status --diff-file`.

use std::fs;
use std::os::unix::fs::symlink;

use bson::doc;

use super::{Run, on_sets};
use crate::support::*;

fn list(run: &Run, file: &str, flags: &[&str]) -> Outcome {
    let mut status = run.command("status");
    let output = status.arg("--diff-file").arg(run.path(file)).args(flags).output().unwrap();
    Outcome::read(output, &run.path("open"))
}

#[test]
fn every_open_difference_is_listed_with_its_age_for_keys_from_to_read() {
    let case = on_sets("listing").filled(50);
    case.target.collection("c").delete_many(doc! { "_id": { "$gte": 20 } }).run().unwrap();
    case.target.set("c", 1, doc! { "n": 1.0 });
    let mut run = Run::following(&case, &[]);
    run.wait("the rechecks", |status| status["pending_rechecks"] == 0);

    let listed = list(&run, "open", &["--json"]);
    listed.exits(0).says("Wrote 31 open differences").never_says("incomplete");
    assert_eq!(listed.report["diff_file"], serde_json::json!({ "differences": 31, "gaps": [] }));
    assert!(
        listed.differences.iter().all(|it| it["age_seconds"].is_u64() && it["pending"] == true)
    );
    let expected = Vec::from_iter(listed.differences.iter().map(summary));
    case.verify(&["--keys-from", run.path("open").to_str().unwrap()]).expect(&expected);

    // The run has its own diff file open, and writes to it at the end.
    list(&run, "diff", &[]).exits(2).says("another bsonhash is writing it");
    case.target.set("c", 1, doc! { "n": 1 });
    let last = run.cutover();
    let mut stopped = list(&run, "open", &[]);
    stopped.exits(0).says("lasting: missing from the target: 30 documents").says("10 more in");
    for line in &mut stopped.differences {
        let fields = line.as_object_mut().unwrap();
        assert!(
            fields.remove("age_seconds").is_some() && fields.remove("pending").unwrap() == false
        );
    }
    assert_eq!(stopped.differences, last.differences);
}

#[test]
fn an_empty_list_from_an_unfinished_scan_says_so() {
    let case = on_sets("listing_early").filled(3000);
    let mut run = Run::new(&case);
    run.start(&["--follow", "--rate-limit=20"]);
    let warning = "The list is incomplete: the scan is unfinished";
    assert!(list(&run, "open", &[]).exits(0).says(warning).differences.is_empty());
    run.kill();
    let stopped = list(&run, "open", &["--json"]);
    stopped.exits(0).says(warning).says("nothing has been watched for");
    assert_eq!(stopped.report["scanned"], false);
}

#[test]
fn the_list_never_overwrites_the_state() {
    let case = on_sets("listing_kept").filled(3);
    case.target.delete("c", 1);
    let run = Run::new(&case);
    run.verify(&[]).exits(1);
    fs::write(run.path("state/keys.7.source"), "a log").unwrap();
    fs::hard_link(run.path("state/keys.7.source"), run.path("linked")).unwrap();
    symlink(run.path("state/state.db"), run.path("pointer")).unwrap();
    let names = ["state.db", "state.db-wal", "state.db-journal", "cutover.lock", "keys.1.target"];
    let paths = names.map(|name| format!("state/../state/{name}"));
    for path in paths.iter().map(String::as_str).chain(["linked", "pointer"]) {
        list(&run, path, &[]).exits(2).says("would overwrite part of the state");
    }
    list(&run, "/dev/full", &[]).exits(2).says("cannot write the diff file");
    list(&run, "state/open.jsonl", &[]).exits(0).says("Wrote 1 open difference ");
    run.verify(&[]).expect(&["c missing 1"]);
}
