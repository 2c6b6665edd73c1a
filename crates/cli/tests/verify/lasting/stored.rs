//! The state folder: who may use it, and what happens when it is damaged or cannot grow.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use bson::{doc, rawdoc};

use super::{Run, on_sets};
use crate::support::*;

#[test]
fn it_serves_one_run_and_one_comparison() {
    let case = on_sets("held").filled(10);
    case.target.delete("c", 1);
    let mut run = Run::following(&case, &[]);
    let mode = |name| fs::metadata(run.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(["state", "state/state.db", "state/state.db-wal"].map(mode), [0o700, 0o600, 0o600]);
    run.verify(&[]).exits(2).says("held by another");
    run.cutover().expect(&["c missing 1"]);

    for flag in ["--ignore-field-order", "--include=held.c", r#"--filter={"n": 1}"#] {
        let refused = run.verify(&[flag]);
        assert_eq!(refused.exits(2).says("another comparison: its scope").differences.len(), 1);
    }
    assert_eq!(run.status()["exit_code"], 1);
    std::mem::swap(&mut run.source, &mut run.target);
    run.verify(&[]).exits(2).says("made for another comparison: its source");
    std::mem::swap(&mut run.source, &mut run.target);
    let mut careless = command();
    careless.args([&run.source, &run.target, "--state"]).arg(run.path("state"));
    careless.arg("--diff-file").arg(run.path("state/state.db"));
    run.outcome(careless.output().unwrap()).exits(2).says("would overwrite part of the state");
    run.verify(&["--workers=2", "--rate-limit=1000", "--client-hashing"]).expect(&["c missing 1"]);

    fs::set_permissions(run.path("state"), Permissions::from_mode(0o777)).unwrap();
    run.verify(&[]).exits(2).says("any user could");
}

#[test]
fn damage_is_refused() {
    let case = on_sets("damaged").filled(10);
    case.source.insert("c", [rawdoc! { "_id": "the lost key" }]);
    let run = Run::new(&case);
    run.verify(&[]).exits(1);
    let whole = fs::read(run.path("state/state.db")).unwrap();
    let edited = |at: usize, byte| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    let cases = [
        (Vec::new(), "is damaged"),
        (whole[..whole.len() / 2].to_vec(), "is damaged"),
        (vec![b'x'; 10_000], "is damaged"),
        (edited(find(&whole, b"the lost key").unwrap(), b'T'), "is damaged"),
        // SQLite's header has the user's version here.
        (edited(63, 99), "has format 99"),
    ];
    for (bytes, cause) in cases {
        fs::write(run.path("state/state.db"), bytes).unwrap();
        let outcome = run.verify(&[]);
        assert!(outcome.exits(2).says(cause).report.is_null());
    }
}

#[test]
fn a_full_disk_is_an_error_and_the_run_goes_on_once_there_is_room() {
    let case = on_sets("full").filled(1);
    case.source.insert("c", (1..=20_000).map(|id| rawdoc! { "_id": id }));
    let run = Run::new(&case);
    // The limit is in blocks of 512 bytes. The first stops it from making a state at all.
    for blocks in [8, 600] {
        let verify = run.verify_command(&[]);
        let mut limited = Command::new("sh");
        limited.args(["-c", &format!(r#"trap "" XFSZ; ulimit -f {blocks}; exec "$@""#), "sh"]);
        let outcome = run
            .outcome(limited.arg(verify.get_program()).args(verify.get_args()).output().unwrap());
        assert!(outcome.exits(2).says("cannot write the state").report.is_null());
    }
    assert_eq!(run.verify(&[]).exits(1).differences.len(), 20_000);
    case.source.collection("c").delete_many(doc! { "_id": { "$gt": 0 } }).run().unwrap();
    run.verify(&[]).is_same();
}

#[test]
fn the_order_of_includes_is_no_part_of_a_comparison() {
    let case = on_sets("reordered").filled(10);
    case.both(|side| side.insert("d", numbered(10)));
    let (run, [c, d]) = (Run::new(&case), ["--include=reordered.c", "--include=reordered.d"]);
    run.verify(&[c, d]).is_same();
    run.verify(&[d, c]).is_same().never_says("verifying again");
    run.verify(&[c]).exits(2).says("another comparison");
}

#[test]
fn a_long_key_is_stored_about_once() {
    const KEYS: u64 = 3000;
    let case = on_sets("long_keys").filled(1);
    let documents = (0..KEYS).map(|number| rawdoc! { "_id": format!("{number:>1000}") });
    case.source.insert("c", documents.clone());
    let run = Run::new(&case);
    assert_eq!(run.verify(&[]).exits(1).differences.len() as u64, KEYS);
    let size = fs::metadata(run.path("state/state.db")).unwrap().len();
    assert!(size < KEYS * 2000, "{size}");
    // The keys differ only at their ends, and each clears by itself.
    case.target.insert("c", documents.skip(1));
    run.verify(&[]).expect(&[format!("c missing \"{:>1000}\"", 0)]);
}
