//! What release 0.1.1 leaves behind: state folders of format 1, and servers with its module.

use std::io::Read;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, mem};

use bson::{Bson, doc, rawdoc};
use bsonhash_testbed::scratch_folder;
use flate2::read::GzDecoder;
use serde_json::json;

use super::resuming::kill_at;
use super::unannounced::uuid;
use super::{Run, on_sets};
use crate::sharding::{CLUSTER, shard};
use crate::support::*;

/// `format-1.db.gz` is the database of a run that followed `shop.orders`, and was killed with work
/// to do. It had scanned the keys below 324, and had yet to recheck those from 2,501 on.
fn put_first_format(run: &Run) {
    let mut bytes = Vec::new();
    GzDecoder::new(&include_bytes!("format-1.db.gz")[..]).read_to_end(&mut bytes).unwrap();
    fs::create_dir(run.path("state")).unwrap();
    fs::write(run.path("state/state.db"), bytes).unwrap();
}

/// How many documents the source reads for digests while `work` runs.
fn digested(case: &Case, work: impl FnOnce()) -> i64 {
    let mut operations = case.source.profile(work);
    operations.retain(|operation| operation.to_string().contains("$bsonHashTerm"));
    total(&operations, "docsExamined")
}

#[test]
fn a_state_in_the_first_format_opens() {
    let run = Run::new(&on_sets("format").filled(1));
    put_first_format(&run);
    let status = run.status();
    let mut found: Vec<_> =
        status["oldest_differences"].as_array().unwrap().iter().map(summary).collect();
    found.sort();
    assert_eq!(
        found,
        ["orders changed 1", "orders extra 2", "orders index n_1", "orders missing 3"]
    );
    assert_eq!(status["collections"][0]["state"], "scanning");
    assert!(status["pending_rechecks"].as_u64() > Some(0), "{status}");
    // It gets as far as this only after the check for damage.
    run.verify(&[]).exits(2).says("made for another comparison: its source is \"127.0.0.1:");
}

#[test]
fn a_state_in_the_first_format_resumes_where_it_was() {
    let sets = [loaded().replica_set(1).unwrap(), loaded().replica_set(1).unwrap()];
    let case = Case::between(&sets[0], &sets[1], "shop");
    case.both(|side| side.insert("orders", (0..3000).map(|n| rawdoc! { "_id": n, "n": n })));
    case.source.delete("orders", 2);
    case.target.delete("orders", 3);
    case.target.set("orders", 1, doc! { "n": 1.0 });
    case.target.set("orders", 1000, doc! { "n": 0 });
    let run = Run::between(&sets[0].uri(), &sets[1].uri());
    put_first_format(&run);

    // The state is told these servers' addresses, times and UUIDs in place of its own.
    let state = rusqlite::Connection::open(run.path("state/state.db")).unwrap();
    let set = |name: String, value: serde_json::Value| {
        let update = "UPDATE run SET value = ?2 WHERE name = ?1";
        assert_eq!(state.execute(update, (name, value.to_string())).unwrap(), 1);
    };
    let mut uuids = Vec::new();
    for (side, place, servers) in
        [("source", &case.source, &sets[0]), ("target", &case.target, &sets[1])]
    {
        let now = place.admin(doc! { "isMaster": 1 }).get_timestamp("operationTime").unwrap();
        let time = u64::from(now.time) << 32 | u64::from(now.increment);
        set(format!("position {side} *"), json!({ "time": time, "token": null }));
        let endpoint = format!("{} (replica set set)", servers.nodes[0].address());
        set(format!("compares {side}"), json!(endpoint));
        let Bson::Binary(uuid) = uuid(place, "orders") else { panic!("a UUID is binary") };
        uuids.push(format!("051000000004{}", hex::encode(uuid.bytes)));
    }
    state.execute("UPDATE collections SET signature = ?", [uuids.join(" ")]).unwrap();
    drop(state);
    case.target.set("orders", 100, doc! { "n": 0 });

    let found = ["changed 1", "extra 2", "missing 3", "changed 100", "changed 1000"];
    let found = found.map(|difference| format!("orders {difference}"));
    let read = digested(&case, || _ = run.verify(&[]).expect(&found).never_says("verifying again"));
    assert_eq!(read, 3000 - 324);
    run.verify(&[]).expect(&found).never_says("verifying again");
}

/// The `bsonhash` of release 0.1.1.
fn released() -> PathBuf {
    env::var_os("BSONHASH_RELEASED").expect("`.ci/slow upgrade` sets BSONHASH_RELEASED").into()
}

#[test]
#[ignore = "`.ci/slow upgrade` runs it"]
fn what_the_release_left_half_done_is_finished() {
    let sharded = Case::between(&SET, &CLUSTER, "released_sharded");
    shard(&sharded.target, "c", "_id", 2000);
    let cases = [
        (on_sets("released"), &[][..], 1000..3100),
        (sharded, &[], 1000..3100),
        (Case::new("released"), &[NO_WRITES], 1000..3100),
        // Format 1 has nothing for a second reading to be held against.
        (Case::new("released_unvouched"), &[], 4000..8001),
    ];
    for (case, flags, expected) in cases {
        let case = case.filled(4000);
        case.target.delete("c", 5);
        case.target.set("c", 3990, doc! { "n": 0 });
        let mut run = Run::new(&case);
        let current = mem::replace(&mut run.program, released());
        kill_at(&mut run, 30);
        run.program = current;
        let read =
            digested(&case, || _ = run.verify(flags).expect(&["c missing 5", "c changed 3990"]));
        assert!(expected.contains(&read), "{read} documents were read");
    }
}

#[test]
#[ignore = "`.ci/slow upgrade` runs it"]
fn a_write_since_the_release_s_run_is_noticed() {
    for case in [on_sets("released_written"), Case::new("released_written")] {
        let case = case.filled(4000);
        let mut run = Run::new(&case);
        let current = mem::replace(&mut run.program, released());
        kill_at(&mut run, 30);
        run.program = current;
        case.target.set("c", 1, doc! { "n": 0 });
        run.verify(&[NO_WRITES]).expect(&["c changed 1"]);
    }
}

#[test]
#[ignore = "`.ci/slow upgrade` runs it"]
fn servers_with_the_release_s_module_keep_hashing() {
    let folder = scratch_folder().unwrap();
    let written =
        Command::new(released()).args(["module", "--module-dir"]).arg(folder.path()).output();
    let module = String::from_utf8(written.unwrap().stdout).unwrap();
    let set = stock().env("LD_PRELOAD", module.trim()).replica_set(1).unwrap();
    let case = Case::between(&set, &SET, "released_module").filled(100);
    case.target.set("c", 1, doc! { "n": 0 });
    for flags in [&[][..], &["--ignore-field-order"], &["--range-size=20"]] {
        case.verify(flags).expect(&["c changed 1"]).servers_hashed([true, true]);
    }
}
