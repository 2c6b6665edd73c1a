//! The usual mistakes on a command line.

use std::{fs, io};

use bsonhash_testbed::{Build, Setup};

use crate::{command, run};

#[test]
fn help_shows_examples_and_usage_errors_give_2() {
    for subcommand in
        "verify status cutover show repair members doctor exec module patch sum completions"
            .split(' ')
    {
        let help = run(&[subcommand, "--help"], b"");
        assert!(help.status == 0 && help.stdout.contains(&format!("  bsonhash {subcommand} ")));
    }
    run(&["exec"], b"").assert_fails_saying("<SERVER>");
    run(&["sum", "--algorithm", "md5"], b"").assert_fails_saying("fnv1a_64, xxh3_64, sha256");
}

#[test]
fn a_uri_in_place_of_a_path_keeps_its_password() {
    for before in [
        "sum",
        "exec",
        "exec --",
        "patch",
        "man",
        "status --state",
        "cutover --state",
        "module --module-dir",
        "verify a b --diff-file",
        "repair a --undo",
    ] {
        let arguments: Vec<_> = before.split(' ').chain(["mongodb://me:hunter2@"]).collect();
        let refused = run(&arguments, b"");
        refused.assert_fails_saying("URI");
        assert!(!refused.stderr.contains("hunter2"), "{}", refused.stderr);
    }
}

#[test]
fn a_uri_works_as_an_editor_saved_it() {
    let server = Setup::new(&Build::standard().unwrap()).with_operator().standalone().unwrap();
    for database in ["a", "b"] {
        server.client().unwrap().database(database).create_collection("c").run().unwrap();
    }
    let saved = |database| format!("\u{feff}mongodb://{}/{database}\r", server.nodes[0].address());
    let mut verify = command();
    verify.arg("verify").env("BSONHASH_SOURCE", saved("a")).env("BSONHASH_TARGET", saved("b"));
    for output in [verify.output(), command().args(["doctor", &saved("a")]).output()] {
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    }
}

#[test]
fn a_mistake_is_told_what_to_write() {
    run(&["verify", "dump", ""], b"").assert_fails_saying("the target is empty");
    run(&["doctor", ""], b"").assert_fails_saying("nor a binary's path");
    let with = |option: &str| run(&["verify", "a", "b", option], b"");
    with("--diff-file=-").assert_fails_saying("it needs a file");
    with(r#"--filter={"at": ISODate("2026-01-31")}"#).assert_fails_saying(r#"{"$date": "#);
    with(r#"--filter={"at": {"$date": "2026-01-31"}}"#)
        .assert_fails_saying(r#"': invalid value: string "2026-01-31", expected rfc3339"#);
}

#[test]
fn an_error_cannot_drive_a_terminal_and_needs_no_reader() {
    run(&["sum", "no\x1b[2Jfile"], b"").assert_fails_saying(r"no\u{1b}[2Jfile");
    for subcommand in ["sum", "verify"] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let status = command().args([subcommand, "absent", "absent"]).stderr(writer).status();
        assert_eq!(status.unwrap().code(), Some(2));
    }
}

#[test]
fn the_status_of_a_run_that_never_began_is_one_line() {
    let folder = tempfile::tempdir().unwrap();
    let state = folder.path().join("state").display().to_string();
    run(&["verify", "absent", "absent", "--state", &state], b"").assert_fails_saying("absent");
    assert!(fs::exists(&state).unwrap());
    let status = run(&["status", "--state", &state], b"");
    assert!(status.stdout.starts_with("Not running"), "{}{}", status.stdout, status.stderr);
}
