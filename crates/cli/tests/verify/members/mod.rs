//! `bsonhash members` against real replica sets and clusters.

mod absent;
mod damage;
mod sharded;
mod writes;

use std::process::Command;

use bson::{Bson, Document, doc};
use bsonhash_testbed::{Deployment, Node, wait_for};
use serde_json::Value;

use crate::support::*;

fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
    command.arg("members").env_remove("BSONHASH_SOURCE");
    command
}

fn members(uri: &str, flags: &[&str]) -> Outcome {
    println!("members {flags:?}");
    let diff_file = tempfile::NamedTempFile::new().unwrap();
    let mut command = command();
    command.args([uri, "--json", "--diff-file"]).arg(diff_file.path()).args(flags);
    Outcome::read(command.output().unwrap(), diff_file.path())
}

/// The text report.
fn text(uri: &str, flags: &[&str]) -> String {
    let report =
        String::from_utf8(command().arg(uri).args(flags).output().unwrap().stdout).unwrap();
    println!("{report}");
    report
}

/// Checks that exactly these were found, in the form of [`Outcome::expect`], and that nothing was
/// left unchecked.
#[track_caller]
fn expect(outcome: &Outcome, expected: &[&str]) {
    let mut found = Vec::from_iter(outcome.differences.iter().map(summary));
    found.sort();
    assert_eq!(found, expected, "{}", outcome.said);
    outcome.exits(i32::from(!expected.is_empty()));
    for set in outcome.report["replica_sets"].as_array().unwrap() {
        for part in set["collections"].as_array().unwrap().iter().chain([set]) {
            assert_eq!(part["problems"], serde_json::json!([]), "{}", outcome.said);
        }
    }
}

/// A member's part of the report.
#[track_caller]
fn member<'a>(outcome: &'a Outcome, node: &Node) -> &'a Value {
    let sets = outcome.report["replica_sets"].as_array().unwrap().iter();
    let mut members = sets.flat_map(|set| set["members"].as_array().unwrap());
    members.find(|member| member["address"] == node.address()).unwrap()
}

/// A collection's part of the first set's report.
#[track_caller]
fn collection<'a>(outcome: &'a Outcome, namespace: &str) -> &'a Value {
    let collections = outcome.report["replica_sets"][0]["collections"].as_array().unwrap();
    collections.iter().find(|collection| collection["namespace"] == namespace).unwrap()
}

/// Changes the list of members in a set's configuration, and returns its new version.
fn reconfigure(set: &Deployment, change: impl Fn(&mut Vec<Bson>)) -> i32 {
    let primary = Place::at(&set.nodes[0].uri(), "admin");
    let version = wait_for("a reconfiguration", || {
        let reply = primary.admin(doc! { "replSetGetConfig": 1 });
        let mut config = reply.get_document("config")?.clone();
        let version = config.get_i32("version")? + 1;
        config.insert("version", version);
        change(config.get_array_mut("members")?);
        primary.database.run_command(doc! { "replSetReconfig": config }).run()?;
        Ok(version)
    });
    version.unwrap()
}

/// Adds settings to one member's entry in its set's configuration, and waits until it has them.
fn configure(set: &Deployment, member: usize, settings: Document) {
    let version =
        reconfigure(set, |all| all[member].as_document_mut().unwrap().extend(settings.clone()));
    let member = Place::at(&set.nodes[member].uri(), "admin");
    wait_for("the member to hear of it", || {
        anyhow::ensure!(member.admin(doc! { "isMaster": 1 }).get_i32("setVersion")? == version);
        Ok(())
    })
    .unwrap();
}

/// Changes one member's copy of a database while it runs as a standalone.
fn tamper(set: &mut Deployment, member: usize, database: &str, change: impl FnOnce(&Place)) {
    // A standalone has only what its member knew to be on a majority.
    let last_write = |node: &Node, name: &str| {
        let hello = Place::at(&node.uri(), "admin").admin(doc! { "isMaster": 1 });
        anyhow::Ok(hello.get_document("lastWrite")?.get_document(name)?.get_timestamp("ts")?)
    };
    let written = last_write(&set.nodes[0], "opTime").unwrap();
    wait_for("replication", || {
        anyhow::ensure!(last_write(&set.nodes[member], "majorityOpTime")? >= written);
        Ok(())
    })
    .unwrap();
    set.nodes[member].while_standalone(|node| change(&Place::at(&node.uri(), database))).unwrap();
    set.wait_until_healthy().unwrap();
}
