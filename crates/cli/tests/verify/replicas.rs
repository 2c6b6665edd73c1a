//! Replica sets, and reading from their secondaries.

use std::sync::Arc;
use std::thread;

use bson::doc;
use bsonhash_testbed::{Deployment, wait_for};

use crate::support::*;

fn wait_until_copied(member: &Place, count: u64) {
    wait_for("replication", || {
        anyhow::ensure!(member.collection("c").count_documents(doc! {}).run()? == count);
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_lagging_secondary_is_waited_for() {
    let set = loaded().replica_set(2).unwrap();
    let case = Case {
        source: Place::new(&OLD, "lag"),
        target: Place::at(&format!("{}&w=1", set.uri()), "lag"),
    }
    .filled(10);
    let secondary = Place::at(&set.nodes[1].uri(), "lag");
    wait_until_copied(&secondary, 10);
    let operations = secondary.profile(|| {
        _ = case.verify(&["--read-preference=secondary"]).is_same().servers_hashed([true, true])
    });
    assert_eq!(total(&operations, "docsExamined"), 10);
    verify(&case.target.uri, &secondary.uri, &[]).exits(2).says("one and the same");

    // While it is locked, the secondary still agrees with the source, and its primary does not.
    secondary.admin(doc! { "fsync": 1, "lock": true });
    case.target
        .collection("c")
        .update_one(doc! { "_id": 1 }, doc! { "$set": { "n": 0 } })
        .run()
        .unwrap();
    thread::scope(|scope| {
        let by_preference = scope.spawn(|| case.verify(&["--read-preference=secondary"]));
        let directly = scope.spawn(|| verify(&case.source.uri, &secondary.uri, &[]));
        secondary.wait_for_held_reads(2);
        secondary.admin(doc! { "fsyncUnlock": 1 });
        by_preference.join().unwrap().expect(&["c changed 1"]);
        directly.join().unwrap().expect(&["c changed 1"]);
    });
}

#[test]
fn the_operator_is_tried_on_the_member_that_is_read() {
    let set = Deployment::replica_set(&[loaded(), stock()]).unwrap();
    let case = Case::between(&OLD, &set, "roll_out").filled(10);
    case.target.delete("c", 1);
    case.verify(&[]).expect(&["c missing 1"]).servers_hashed([true, true]);
    let in_uri = format!("{}&readPreference=secondary", case.target.uri);
    verify(&case.source.uri, &in_uri, &[]).expect(&["c missing 1"]).servers_hashed([true, false]);
    verify(&case.source.uri, &in_uri, &["--read-preference=primary"]).servers_hashed([true, true]);
}

#[test]
fn an_election_is_outlasted() {
    let set = loaded().replica_set(2).unwrap();
    let case = Case::between(&OLD, &set, "election").filled(2000);
    case.target.set("c", 1999, doc! { "n": 0 });
    let set = Arc::new(set);
    let voters = set.clone();
    let proxy = Proxy::once_before(&OLD.nodes[0], DIGEST, move || voters.elect(1).is_ok());
    let outcome = verify(&proxy.uri("election"), &case.target.uri, &["--range-size=100"]);
    outcome.expect(&["c changed 1999"]).says("its primary changed");
}

/// That member's counts would not show the writes that it has yet to copy.
#[test]
fn a_direct_connection_to_a_member_that_steps_down_is_not_the_same() {
    let set = Arc::new(loaded().replica_set(2).unwrap());
    Case::between(&OLD, &set, "deposed").filled(10);
    let voters = set.clone();
    let proxy = Proxy::once_before(&OLD.nodes[0], DIGEST, move || voters.elect(1).is_ok());
    let member = Place::at(&set.nodes[0].uri(), "deposed");
    verify(&proxy.uri("deposed"), &member.uri, &[]).exits(3).says("its primary changed");
}

#[test]
fn a_read_preference_that_no_member_suits_is_said() {
    let case = Case::between(&OLD, &SET, "no_secondary").filled(1);
    case.verify(&["--read-preference=secondary"])
        .exits(2)
        .says("target: no member suits the read preference");
}
