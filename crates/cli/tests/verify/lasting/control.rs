//! `status` and `cutover`, used rightly and wrongly.

use std::process::Stdio;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::Duration;

use bson::doc;

use super::{Run, on_sets};
use crate::access::{PASSWORD, as_user, make_root};
use crate::support::*;

#[test]
fn what_cannot_be_followed_is_refused_at_once() {
    let case = Case::between(&SET, &OLD, "unfollowed").filled(1);
    Run::new(&case).verify(&["--follow"]).exits(2).says("target: cannot follow").says("standalone");
    case.verify(&["--follow"]).exits(2).says("needs --state");
    Run::new(&case).verify(&["--sample=5"]).exits(2).says("cannot be used with");
    let same = Run::between(&case.source.uri, &case.source.uri);
    same.verify(&["--follow"]).exits(2).says("one and the same");

    // A mistyped pattern does not spoil the folder.
    let run = Run::new(&on_sets("mistyped").filled(1));
    for name in ["status", "cutover"] {
        run.ask(name, &[]).exits(2).says("there is no state in");
    }
    run.verify(&["--follow", "--include=mistyped.x"]).exits(2).says("matches no");
    run.verify(&["--include=mistyped.c"]).is_same();
    run.ask("cutover", &[]).exits(2).says("no `bsonhash verify` is running");
}

#[test]
fn a_cutover_while_writes_go_on_is_no_pass() {
    let case = on_sets("unstopped").filled(10);
    let (mut run, writing) = (Run::following(&case, &["--ignore-field=at"]), AtomicBool::new(true));
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            for at in (0..1000).take_while(|_| writing.load(Relaxed)) {
                case.source.set("c", 1, doc! { "at": at });
                thread::sleep(Duration::from_millis(100));
            }
        });
        let outcome = run.cutover();
        writing.store(false, Relaxed);
        outcome
    });
    outcome.exits(3).says("source: written to after the cutover began");
    run.follow(&["--ignore-field=at"]);
    run.cutover().is_same();
}

#[test]
fn a_cutover_lasts_only_while_both_commands_do() {
    let case = on_sets("called_off").filled(2000);
    let mut run = Run::new(&case);
    let waiting = |run: &mut Run| {
        let child = run.command("cutover").stderr(Stdio::piped()).spawn().unwrap();
        run.wait("the cutover", |status| status["phase"] == "finishing");
        child
    };
    run.start(&["--follow", "--rate-limit=20"]);
    let mut first = waiting(&mut run);
    run.ask("cutover", &[]).exits(2).says("already waiting");
    first.kill().unwrap();
    first.wait().unwrap();
    run.wait("following", |status| status["phase"] == "following");

    let second = waiting(&mut run);
    run.kill();
    run.outcome(second.wait_with_output().unwrap()).exits(2).says("ended without a verdict");
    run.follow(&[]);
    run.ask("cutover", &[]).exits(0).says("Verdict: same. Compared 2,000 documents");
}

#[test]
fn the_read_role_suffices_and_no_secret_is_kept() {
    let set = loaded().with_key_file().unwrap().replica_set(1).unwrap();
    let root = make_root(&set.uri());
    let case =
        Case { source: Place::new(&SET, "least"), target: Place::at(&root, "least") }.filled(10);
    let admin = Place::at(&root, "admin");
    let privileges = [doc! {
        "resource": { "db": "least", "collection": "" },
        "actions": ["find", "listCollections", "listIndexes", "collStats"],
    }];
    admin.run(doc! { "createRole": "still", "roles": [], "privileges": privileges.to_vec() });
    let user = |name: &str, role: bson::Bson| {
        admin.run(doc! { "createUser": name, "pwd": PASSWORD, "roles": [role] });
        Run::between(&case.source.uri, &as_user(&Place::new(&set, "least").uri, name))
    };
    user("still", "still".into())
        .verify(&["--follow"])
        .exits(2)
        .says("target")
        .says("changeStream");

    let mut run = user("reader", doc! { "role": "read", "db": "least" }.into());
    run.follow(&[]);
    run.wait("the headroom", |status| status["target"]["headroom_seconds"].is_u64());
    case.target.set("c", 1, doc! { "n": "a private value" });
    run.wait_for_differences(&["c changed 1"]);
    for file in std::fs::read_dir(run.path("state")).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!([PASSWORD, "private value"].iter().all(|it| find(&bytes, it.as_bytes()).is_none()));
    }
    run.cutover().expect(&["c changed 1"]).never_says(PASSWORD);
}
