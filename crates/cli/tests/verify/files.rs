//! The files that a run makes a server open. A server that runs out of descriptors aborts.

use std::fs;

use bson::doc;
use bsonhash_testbed::{Build, NEWEST_OF_EACH_SERIES, Node, Setup, tools};

use crate::collections::{create_time_series, measurement};
use crate::support::*;

const INDEXES: usize = 12;

/// Makes a collection and a time series, each with many indexes.
fn create_indexed(place: &Place, has_time_series: bool) {
    place.insert("c", numbered(1001));
    let index = |n| doc! { "name": format!("i{n}"), "key": { format!("f{n}"): 1 } };
    let mut indexes = Vec::from_iter((0..INDEXES).map(index));
    // These kinds refuse a bare hint.
    indexes.push(doc! { "name": "text", "key": { "words": "text" } });
    indexes.push(doc! { "name": "wildcard", "key": { "inner.$**": 1 } });
    indexes.push(doc! { "name": "flat", "key": { "place": "2d" } });
    place.run(doc! { "createIndexes": "c", "indexes": indexes });
    if has_time_series {
        create_time_series(place);
        place.insert("series", [measurement(1, 1)]);
        let index = |n| doc! { "name": format!("i{n}"), "key": { format!("sensor.f{n}"): 1 } };
        let indexes = Vec::from_iter((0..INDEXES).map(index));
        place.run(doc! { "createIndexes": "series", "indexes": indexes });
    }
}

fn open_index_files(node: &Node) -> usize {
    let descriptors = fs::read_dir(format!("/proc/{}/fd", node.pid())).unwrap();
    let files = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    files.filter(|file| file.to_string_lossy().contains("/index-")).count()
}

/// Restarts a server, which closes its files.
fn restart(node: &mut Node, setup: &Setup) {
    node.stop().unwrap();
    node.restart(setup).unwrap();
}

/// Compares two databases of a restarted standalone.
fn check_standalone(setup: &Setup, has_time_series: bool) {
    let mut server = setup.standalone().unwrap();
    let case = Case { source: Place::new(&server, "from"), target: Place::new(&server, "to") };
    case.both(|side| create_indexed(side, has_time_series));
    restart(&mut server.nodes[0], setup);
    let before = open_index_files(&server.nodes[0]);
    case.verify(&[]).is_same();
    case.verify(&["--range-size=200"]).is_same();
    let opened = open_index_files(&server.nodes[0]) - before;
    // Ranges follow each side's index on `_id`, and the server has a few indexes of its own.
    assert!(opened < INDEXES / 2, "{opened} index files were opened");
}

#[test]
fn no_secondary_index_is_opened() {
    check_standalone(&stock(), true);
}

#[test]
fn no_secondary_index_is_opened_in_the_oldest_series_or_the_newest() {
    if !tools::can_install("counting open files in other series") {
        return;
    }
    let [oldest, .., newest] = NEWEST_OF_EACH_SERIES;
    for version in [oldest, "5.0.3", newest] {
        check_standalone(&Setup::new(&Build::version(version).unwrap()), version != oldest);
    }
}

#[test]
fn no_secondary_index_is_opened_through_a_mongos() {
    let mut cluster = stock().sharded(1).unwrap();
    let case = Case::between(&cluster, &STOCK, "files");
    case.source.admin(doc! { "shardCollection": "files.c", "key": { "_id": 1 } });
    case.both(|side| create_indexed(side, true));
    restart(&mut cluster.shards[0].nodes[0], &stock());
    cluster.shards[0].elect(0).unwrap();
    // The shard opens its own indexes as it recovers and is first read.
    case.source.collection("c").find_one(doc! {}).run().unwrap();
    let before = open_index_files(&cluster.shards[0].nodes[0]);
    case.verify(&[]).is_same();
    let opened = open_index_files(&cluster.shards[0].nodes[0]) - before;
    assert!(opened < INDEXES, "{opened} index files were opened");
}
