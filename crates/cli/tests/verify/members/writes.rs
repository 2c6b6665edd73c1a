//! Checks while writes go on, with snapshots and without.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use bson::{Timestamp, doc, rawdoc};
use bsonhash_testbed::{Build, NEWEST_OF_EACH_SERIES, Setup, tools};

use super::*;

const DOCUMENTS: i32 = 2000;

/// Does some work while another client updates, inserts and deletes in `c`, and appends to `log`.
/// The documents with keys below 100 are left alone.
fn under_writes<T>(shop: &Place, work: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let (is_done, mut rng) = (AtomicBool::new(false), fastrand::Rng::with_seed(1));
    let write = || {
        let (c, log) = (shop.collection("c"), shop.collection("log"));
        while !is_done.load(Relaxed) {
            let mut any = || doc! { "_id": rng.i32(100..DOCUMENTS) };
            c.update_one(any(), doc! { "$inc": { "n": 1 } }).upsert(true).run().unwrap();
            c.delete_one(any()).run().unwrap();
            c.insert_one(doc! {}).run().unwrap();
            log.insert_one(doc! {}).run().unwrap();
            thread::sleep(std::time::Duration::from_millis(5));
        }
    };
    thread::scope(|scope| {
        scope.spawn(write);
        let _stop = Stop(&is_done);
        work()
    })
}

fn fill(set: &Deployment) -> Place {
    let shop = Place::at(&format!("{}&w=1", set.uri()), "shop");
    shop.insert("c", numbered(DOCUMENTS));
    shop.run(doc! { "create": "log", "capped": true, "size": 10_000_000 });
    shop
}

#[test]
fn a_run_under_writes_outlasts_the_servers_history() {
    let brief = loaded().mongod_args(["--setParameter", "minSnapshotHistoryWindowInSeconds=1"]);
    let set = brief.replica_set(2).unwrap();
    let shop = fill(&set);
    let began: Timestamp = shop.admin(doc! { "ping": 1 }).get_timestamp("operationTime").unwrap();
    let flags = ["--include=shop.c", "--rate-limit=700"];
    let outcome = under_writes(&shop, || members(&shop.uri, &flags));
    expect(&outcome, &[]);
    let at_start =
        doc! { "find": "c", "readConcern": { "level": "snapshot", "atClusterTime": began } };
    let refusal = shop.database.run_command(at_start).run().unwrap_err().to_string();
    assert!(refusal.contains("SnapshotTooOld"), "{refusal}");
    let outcome = under_writes(&shop, || members(&shop.uri, &["--range-size=100"]));
    expect(&outcome, &[]);
    assert_eq!(collection(&outcome, "shop.c")["proved_by"], "cluster_time");

    // One digest that outlasts the history is read again live.
    let slow = r#"--filter={"$expr": {"$function": {"lang": "js", "args": ["$_id"],
        "body": "function(id) { if (id < 25) sleep(80); return true; }"}}}"#;
    let flags = ["--include=shop.c", slow, "-v"];
    let outcome = under_writes(&shop, || members(&shop.uri, &flags));
    expect(outcome.says(" failed"), &[]);
    assert_eq!(member(&outcome, &set.nodes[0])["hashed_in_client"], serde_json::json!([]));

    let secondary = Place::at(&set.nodes[1].uri(), "admin");
    // An index that one member is still building is no difference, and is not "same" either.
    secondary.admin(
        doc! { "configureFailPoint": "hangAfterStartingIndexBuildUnlocked", "mode": "alwaysOn" },
    );
    thread::scope(|scope| {
        let index = doc! { "key": { "n": 1 }, "name": "n" };
        scope.spawn(|| shop.run(doc! { "createIndexes": "c", "indexes": [index] }));
        let outcome = wait_for("the build to start", || {
            let outcome = members(&shop.uri, &[]);
            anyhow::ensure!(outcome.code != 0);
            Ok(outcome)
        });
        secondary.admin(
            doc! { "configureFailPoint": "hangAfterStartingIndexBuildUnlocked", "mode": "off" },
        );
        outcome.unwrap().exits(3).says("index n is being built");
    });
}

#[test]
fn other_series_find_damage_under_writes_and_nothing_else() {
    if !tools::can_install("checking the members of each series") {
        return;
    }
    // These have no snapshots, the first ones, and the newest.
    let [oldest, second, .., newest] = NEWEST_OF_EACH_SERIES;
    for version in [oldest, second, newest] {
        println!("{version}");
        let setup = Setup::new(&Build::version(version).unwrap()).with_operator();
        let mut set = setup.replica_set(2).unwrap();
        let shop = fill(&set);
        let has_snapshots = version >= "5.0";
        if has_snapshots {
            crate::collections::create_time_series(&shop);
            shop.insert("series", [crate::collections::measurement(0, 0)]);
        }
        let outcome = under_writes(&shop, || members(&shop.uri, &["--range-size=500"]));
        expect(&outcome, &[]);
        let proof = if has_snapshots { "cluster_time" } else { "equal_readings" };
        assert_eq!(collection(&outcome, "shop.c")["proved_by"], proof);

        tamper(&mut set, 1, "shop", |shop| {
            shop.set("c", 5, doc! { "n": 0 });
            shop.insert("c", [rawdoc! { "_id": -1 }]);
        });
        let outcome = under_writes(&shop, || members(&shop.uri, &[]));
        expect(&outcome, &["c changed 5", "c extra -1"]);
        outcome.says(r#""path": "n""#);
    }
}
