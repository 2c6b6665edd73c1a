//! Collections whose `_id`s are far from their stored order.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bson::{Document, doc, rawdoc};
use bsonhash_testbed::{Build, Deployment, NEWEST_OF_EACH_SERIES, Setup};

use crate::lasting::{Run, on_sets};
use crate::sharding::CLUSTER;
use crate::support::*;

/// Enough documents to be measured.
const COUNT: i32 = 12_000;
/// With this, [`COUNT`] documents are a large collection.
const LARGE: &str = "--range-size=500";
const SLOWLY: [&str; 2] = [LARGE, "--rate-limit=3000"];
const PLANTED: [&str; 3] = ["c missing 5", "c changed 6000", "c extra -1"];

/// The `_id` of the document that is inserted at a position.
fn random(position: i32) -> i32 {
    position * 7919 % COUNT
}

fn fill(place: &Place, id_at: impl Fn(i32) -> i32) {
    let documents = (0..COUNT).map(|position| doc! { "_id": id_at(position), "n": 0 });
    place.collection("c").insert_many(documents).ordered(false).run().unwrap();
}

/// Fills the sides in two random orders, and plants three differences.
fn planted(case: Case) -> Case {
    fill(&case.source, random);
    fill(&case.target, |position| random(random(position)));
    case.target.delete("c", 5);
    case.target.set("c", 6000, doc! { "n": 0_i64 });
    case.target.insert("c", [rawdoc! { "_id": -1, "n": 0 }]);
    case
}

/// How many of a side's documents were read in stored order, and how many through the index.
fn reads(place: &Place, work: impl FnOnce()) -> (i64, i64) {
    place.collection("system.profile").drop().run().unwrap();
    let mut operations = place.profile(work);
    let says = |operation: &Document, text| operation.to_string().contains(text);
    operations.retain(|operation| says(operation, "majority") && !says(operation, "$changeStream"));
    let (scans, others): (Vec<_>, _) = operations.into_iter().partition(|it| says(it, "COLLSCAN"));
    (total(&scans, "docsExamined"), total(&others, "keysExamined"))
}

fn kill_half_way(run: &mut Run, flags: &[&str]) {
    run.start(&[&SLOWLY, flags].concat());
    run.wait("half of the scan", |it| it["collections"][0]["scanned_percent"].as_u64() >= Some(40));
    run.kill();
    assert!(run.status()["exit_code"].is_null(), "it ended before it was killed");
}

fn key_logs(run: &Run) -> Vec<std::path::PathBuf> {
    let files = fs::read_dir(run.path("state")).unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.file_name().unwrap().to_str().unwrap().starts_with("keys.")).collect()
}

#[test]
fn only_scattered_keys_are_read_in_stored_order() {
    type IdAt = fn(i32) -> i32;
    let orders: [(&str, IdAt, bool); 6] = [
        ("ordered", |at| at, false),
        // Eight workers of a copier each insert a hundred neighbours at a time.
        ("copied", |at| at / 100 % 8 * (COUNT / 8) + at / 800 * 100 + at % 100, false),
        // Ten clients make ObjectIds, which sort by the second and then by the client.
        ("clients", |at| at / 1000 * 1000 + at % 10 * 100 + at % 1000 / 10, false),
        ("tenants", |at| at % 20 * (COUNT / 20) + at / 20, true),
        ("random", random, true),
        (
            "random_later",
            |at| if at < COUNT / 2 { at } else { COUNT / 2 + random(at) % (COUNT / 2) },
            true,
        ),
    ];
    for (name, id_at, is_scattered) in orders {
        let case = on_sets(&format!("placed_{name}"));
        fill(&case.source, |at| at);
        fill(&case.target, id_at);
        let (scanned, indexed) = reads(&case.source, || _ = case.verify(&[LARGE]).is_same());
        let count = i64::from(COUNT);
        assert_eq!((scanned >= count, indexed >= count), (is_scattered, !is_scattered), "{name}");
    }
}

#[test]
fn one_scan_finds_every_kind_of_difference() {
    let case = planted(on_sets("scattered"));
    let ways: [&[&str]; 4] =
        [&[], &["--client-hashing"], &["--ignore-field=absent"], &["--ignore-field-order"]];
    for way in ways {
        let flags = [&[LARGE], way].concat();
        let (scanned, indexed) = reads(&case.source, || {
            let is_in_server = way != ["--client-hashing"];
            case.verify(&flags).expect(&PLANTED).servers_hashed([is_in_server; 2]);
        });
        assert!(scanned == i64::from(COUNT) && indexed < 1000, "{way:?}: {scanned}, {indexed}");
    }
    // A filter is applied to ranges, each of which is a short query.
    let filtered = || _ = case.verify(&[LARGE, r#"--filter={"n": 0}"#]).expect(&PLANTED);
    assert!(reads(&case.source, filtered).1 >= i64::from(COUNT));
    // Standalones are read a second time in the same way, and a stock one in the client.
    planted(Case::between(&OLD, &STOCK, "scattered")).verify(&[LARGE]).expect(&PLANTED);
}

#[test]
fn a_mongos_is_scanned_again_and_then_read_in_ranges_if_it_keeps_failing() {
    let case = Case::between(&SET, &CLUSTER, "scattered_shards");
    case.target.admin(doc! { "shardCollection": "scattered_shards.c", "key": { "_id": "hashed" } });
    let case = planted(case);
    for (failures, falls_back) in [(0, false), (1, false), (usize::MAX, true)] {
        let failed = AtomicUsize::new(0);
        let proxy = Proxy::new(&CLUSTER.nodes[0], move |request| {
            let is_next_batch = find(request, b"collection\0\x02\0\0\0c\0").is_some()
                && find(request, b"batchSize\0\xf4\x01").is_some();
            !is_next_batch || failed.fetch_add(1, Ordering::SeqCst) >= failures
        });
        let outcome = verify(&case.source.uri, &proxy.uri("scattered_shards"), &[LARGE]);
        let said = |text| outcome.expect(&PLANTED).said.contains(text);
        assert_eq!([said("starts again"), said("in ranges")], [failures > 0, falls_back]);
    }
}

#[test]
fn ordered_keys_under_a_hashed_shard_key_keep_their_digests() {
    let case = Case::between(&SET, &CLUSTER, "ordered_shards");
    case.target.admin(doc! { "shardCollection": "ordered_shards.c", "key": { "_id": "hashed" } });
    case.both(|side| fill(side, |at| at));
    let (scanned, indexed) = reads(&case.source, || _ = case.verify(&[LARGE]).is_same());
    assert!(scanned < 1000 && indexed >= i64::from(COUNT), "{scanned}, {indexed}");
}

#[test]
fn a_killed_scan_goes_on_even_if_the_document_that_it_had_reached_is_deleted() {
    let case = planted(on_sets("scattered_killed"));
    let mut run = Run::new(&case);
    kill_half_way(&mut run, &[]);
    let modes =
        key_logs(&run).into_iter().map(|log| fs::metadata(log).unwrap().permissions().mode());
    assert_eq!(Vec::from_iter(modes.map(|mode| mode & 0o777)), [0o600; 2]);
    // Batches end at multiples of 500. Only the earliest tokens are left with a document.
    let reached = Vec::from_iter((7..24).map(|batch| random(batch * 500 - 1)));
    let deleted = doc! { "_id": { "$in": reached } };
    case.both(|side| side.collection("c").delete_many(deleted.clone()).run().unwrap());
    let (scanned, _) = reads(&case.source, || {
        run.verify(&[LARGE]).expect(&PLANTED).never_says("starts again");
    });
    assert!((1..=11_000).contains(&scanned), "{scanned}");
    assert_eq!(key_logs(&run).len(), 0);
}

#[test]
fn every_series_that_has_tokens_resumes() {
    for version in NEWEST_OF_EACH_SERIES {
        let Some(build) = Build::version_for_test(version) else { continue };
        let set = Setup::new(&build).with_operator().replica_set(1).unwrap();
        let case = planted(Case::between(
            &set,
            &SET,
            &format!("scattered_{}", &version[..3].replace('.', "")),
        ));
        let mut run = Run::new(&case);
        kill_half_way(&mut run, &[]);
        let outcome = run.verify(&[LARGE]);
        let has_started_again = outcome.expect(&PLANTED).said.contains("starts again");
        assert_eq!(has_started_again, version.starts_with("4.2"), "{version}: {}", outcome.said);
    }
}

#[test]
fn a_scan_stays_with_its_member_through_an_election_and_starts_again_if_that_is_lost() {
    let mut set = Deployment::replica_set(&[loaded(), loaded(), loaded()]).unwrap();
    let case = planted(Case::between(&set, &SET, "scattered_elected"));
    let mut run = Run::new(&case);
    kill_half_way(&mut run, &[]);
    set.elect(1).unwrap();
    run.verify(&[LARGE]).expect(&PLANTED).never_says("starts again");

    let quick = format!("{}&serverSelectionTimeoutMS=1000", case.source.uri);
    let mut run = Run::between(&quick, &case.target.uri);
    kill_half_way(&mut run, &[]);
    set.nodes[1].kill().unwrap();
    set.elect(2).unwrap();
    run.verify(&[LARGE]).expect(&PLANTED).says("source: a scan in stored order cannot be resumed");
}

#[test]
fn writes_before_and_behind_the_scan_are_followed() {
    let case = planted(on_sets("scattered_followed"));
    let mut run = Run::new(&case);
    run.start(&[&SLOWLY[..], &["--follow"]].concat());
    run.wait("some of the scan", |it| it["collections"][0]["scanned_percent"].as_u64() > Some(0));
    // A document that is inserted again is met a second time, at the end of the stored order.
    case.both(|side| {
        for id in (0..COUNT).step_by(999) {
            side.delete("c", id);
            side.insert("c", [rawdoc! { "_id": id, "n": 1 }]);
        }
    });
    case.source.set("c", random(1), doc! { "n": 2 });
    case.target.set("c", 6000, doc! { "n": 0 });
    run.cutover().expect(&["c missing 5", "c extra -1", "c changed 7919"]);
}

#[test]
fn a_capped_collection_is_resumed_and_its_order_still_counts() {
    let case = on_sets("capped_resumed");
    case.both(|side| side.run(doc! { "create": "c", "capped": true, "size": 10_000_000 }));
    case.source.insert("c", numbered(COUNT));
    let swapped = |id| if id / 2 == 5000 { id ^ 1 } else { id };
    case.target.insert("c", (0..COUNT).map(swapped).map(|id| rawdoc! { "_id": id, "n": id }));
    let mut run = Run::new(&case);
    kill_half_way(&mut run, &[]);
    let (scanned, _) =
        reads(&case.source, || _ = run.verify(&[LARGE]).expect(&["c document order"]));
    assert!((1..=9000).contains(&scanned), "{scanned}");
}

#[test]
fn ranges_are_read_if_keys_have_no_room_or_are_damaged() {
    let case = planted(on_sets("scattered_roomless"));
    let mut command = command();
    command.env("TMPDIR", "/nonexistent");
    verify_with(command, &case.source.uri, &case.target.uri, &[LARGE])
        .expect(&PLANTED)
        .says("no room");

    let mut run = Run::new(&case);
    kill_half_way(&mut run, &[]);
    let log = &key_logs(&run)[0];
    let mut bytes = fs::read(log).unwrap();
    bytes[0] ^= 1;
    fs::write(log, bytes).unwrap();
    run.verify(&[LARGE]).expect(&PLANTED).says("fail their checksum");
}

#[test]
fn bulk_reads_spare_the_cache_unless_a_server_refuses_that() {
    let case = planted(on_sets("read_once"));
    for is_refused in [false, true] {
        let asked = Arc::new(AtomicUsize::new(0));
        let count = asked.clone();
        let proxy = Proxy::new(&SET.nodes[0], move |request| {
            if let Some(at) = find(request, b"readOnce\0") {
                count.fetch_add(1, Ordering::SeqCst);
                request[at] = if is_refused { b'R' } else { b'r' };
            }
            true
        });
        let outcome = verify(&proxy.uri("read_once"), &case.target.uri, &[LARGE]);
        outcome.expect(&PLANTED).servers_hashed([true; 2]);
        assert_eq!(asked.load(Ordering::SeqCst), 1);
    }
}
