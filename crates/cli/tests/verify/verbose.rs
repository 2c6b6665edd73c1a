//! The log of requests that `-v` prints.

use std::process::Command;

use bson::rawdoc;

use crate::access::{PASSWORD, make_root};
use crate::support::*;

/// A text that tests put in keys, values and filters.
pub const PLANTED: &str = "planted-text";

/// Runs the command with `-v`, and gives its status and its standard error.
pub fn log_of(command: &mut Command) -> (i32, String) {
    let output = command.arg("-v").env("RUST_LOG", "trace").output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(!log.contains(PLANTED), "{log}");
    (output.status.code().unwrap(), log)
}

/// Checks that a line starts with that command, has a time and some bytes, and holds those texts.
#[track_caller]
pub fn assert_logged(log: &str, command: &str, texts: &[&str]) {
    let suits = |line: &str| {
        let has_all = texts.iter().chain(&[" ms=", " bytes="]).all(|text| line.contains(text));
        line.starts_with(command) && has_all && !line.contains(" bytes=0 ")
    };
    assert!(log.lines().any(suits), "no {command} with {texts:?} in {log}");
}

#[test]
fn each_request_is_logged_without_passwords_or_values() {
    let server = loaded().args(["--auth"]).standalone().unwrap();
    let target = Place::at(&make_root(&server.uri()), "verbose");
    let case = Case { source: Place::new(&OLD, "verbose"), target }.filled(200);
    case.source.insert("c", [rawdoc! { "_id": PLANTED, "n": PLANTED }]);
    case.target.insert("c", [rawdoc! { "_id": PLANTED, "n": 0 }]);
    let run = |filter: &str| log_of(command().args([&case.source.uri, &case.target.uri, filter]));

    let (code, log) = run(&format!(r#"--filter={{"other": {{"$ne": "{PLANTED}"}}}}"#));
    assert!(code == 1 && !log.contains(PASSWORD), "{log}");
    let endpoint = format!("endpoint={}", server.nodes[0].address());
    assert_logged(&log, "isMaster", &[&endpoint, "namespace=admin"]);
    assert_logged(&log, "aggregate", &["side=target", &endpoint, "namespace=verbose.c"]);
    assert_logged(&log, "getMore", &["side=source", "namespace=verbose.c", "documents=100"]);

    // The server's error quotes the value that it could not convert.
    let (code, log) = run(r#"--filter={"$expr": {"$toInt": "$n"}}"#);
    assert!(code == 2 && log.contains("aggregate failed side=source"), "{log}");

    case.verify(&[]).exits(1).never_says(" ms=");
}
