//! Many small collections, which share requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bson::{Document, RawDocumentBuf, doc, rawdoc};
use bsonhash_testbed::{Build, NEWEST_OF_EACH_SERIES, STANDARD_VERSION, Setup, tools};

use crate::access::{PASSWORD, as_user, make_root};
use crate::collections::{create_variety, index};
use crate::support::*;

/// More than fit in one batch.
const MANY: usize = 40;
/// Has the batches made as large as they can be.
const ONE_WORKER: &str = "--workers=1";
const EACH_HASHING: [&[&str]; 2] = [&[], &["--client-hashing"]];

/// Makes collections `c00`, `c01` and so on, no two of which hold the same documents.
fn fill(place: &Place, count: usize) {
    for number in 0..count as i32 {
        let documents = (0..5).map(|id| rawdoc! { "_id": id, "n": number });
        place.insert(&format!("c{number:02}"), documents);
    }
}

/// Documents that differ only in what a server would lose if it rebuilt them.
fn odd_documents(is_source: bool) -> [(&'static str, RawDocumentBuf); 3] {
    let (array_key, n) = if is_source { (b"\x100\0", 1) } else { (b"\x107\0", 2) };
    [
        ("odd_array", patched(rawdoc! { "_id": 0, "a": [5] }, b"\x100\0", array_key)),
        ("odd_names", rawdoc! { "_id": 0, "a": 0, "a": n }),
        ("odd_score", patched(rawdoc! { "_id": 0, "xtextScore": n }, b"xtext", b"$text")),
    ]
}

/// Fills both sides, plants differences, and checks that each way of hashing finds just those.
fn check_planted(case: &Case, flags: &[&str]) {
    // MongoDB 4.2 stores no name that starts with a `$`.
    let is_4_2 = case.source.admin(doc! { "isMaster": 1 }).get_i32("maxWireVersion").unwrap() < 9;
    let can_store = |name: &str| !(is_4_2 && name.starts_with("odd_score"));
    case.both(|side| fill(side, 8));
    for (side, is_source) in [(&case.source, true), (&case.target, false)] {
        let odd = odd_documents(is_source).into_iter().filter(|(name, _)| can_store(name));
        odd.for_each(|(name, document)| side.insert(name, [document]));
        side.run(doc! { "create": "emptied" });
        side.run(doc! { "create": "empty" });
    }
    case.source.insert("emptied", numbered(1));
    case.target.set("c01", 1, doc! { "n": 2 });
    case.target.delete("c03", 2);
    index(&case.target, "c05", doc! { "name": "more", "key": { "n": 1 } });
    let expected = [
        "c01 changed 1",
        "c03 missing 2",
        "c05 index more",
        "emptied missing 0",
        "odd_array changed 0",
        "odd_names changed 0",
        "odd_score changed 0",
    ];
    let expected = Vec::from_iter(expected.into_iter().filter(|line| can_store(line)));
    for hashing in EACH_HASHING {
        case.verify(&[hashing, flags].concat()).expect(&expected);
    }
}

/// A proxy, and how many requests about collections it has passed on.
fn counting_proxy(server: &bsonhash_testbed::Node) -> (Proxy, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    let proxy = Proxy::new(server, move |request| {
        // Collections are named in strings that start with `c0`, `c1` and so on, or with a database.
        let names_one = (b'0'..=b'9').any(|digit| {
            find(request, &[0, b'c', digit]).or(find(request, &[b'.', b'c', digit])).is_some()
        });
        counted.fetch_add(usize::from(names_one), Ordering::SeqCst);
        true
    });
    (proxy, count)
}

#[test]
fn differences_are_credited_to_their_own_collections() {
    let case = Case::between(&OLD, &SET, "many_planted");
    case.both(create_variety);
    check_planted(&case, &[]);
    check_planted(&Case::between(&STOCK, &NEW, "many_stock"), &["--ignore-field=other"]);
}

#[test]
fn a_batch_takes_a_few_requests_whatever_its_size() {
    let case = Case::between(&SET, &NEW, "many_requests");
    case.both(|side| fill(side, MANY));
    let (set, to_set) = counting_proxy(&SET.nodes[0]);
    let (standalone, to_standalone) = counting_proxy(&NEW.nodes[0]);
    // A write elsewhere has the standalone read twice.
    let elsewhere = Place::new(&NEW, "many_requests_elsewhere");
    let write = move || elsewhere.collection("c").insert_one(doc! {}).run().is_ok();
    let busy = Proxy::once_before(&SET.nodes[0], "$limit", write);
    let target = standalone.uri("many_requests");
    let outcome = verify(&busy.uri("many_requests"), &target, &[ONE_WORKER]);
    assert_eq!(outcome.is_same().report["target"]["proved_still_by"][0], "second_reading");
    // Each of two batches takes two to open, two digests, its versions and its definitions.
    assert_eq!(to_standalone.load(Ordering::SeqCst), 2 * 6);

    let folder = tempfile::tempdir().unwrap();
    let state = format!("--state={}", folder.path().display());
    for flags in [&[][..], &["--client-hashing"], &[&state]] {
        let outcome =
            verify(&set.uri("many_requests"), &case.target.uri, &[flags, &[ONE_WORKER]].concat());
        outcome.is_same().servers_hashed([!flags.contains(&"--client-hashing"); 2]);
        let requests = to_set.swap(0, Ordering::SeqCst);
        assert!((2 * 3..=2 * 5).contains(&requests), "{requests} requests with {flags:?}");
    }
}

#[test]
fn a_collection_that_outgrows_its_size_is_not_judged_by_its_first_documents() {
    for (number, hashing) in EACH_HASHING.into_iter().enumerate() {
        let name = format!("many_growing{number}");
        let case = Case::new(&name);
        case.both(|side| fill(side, 3));
        // Both sides grow once they are open, and differ only in their last documents.
        let grow = |server: &bsonhash_testbed::Deployment, last: i32| {
            let place = Place::new(server, &name);
            Proxy::once_before(&server.nodes[0], "maxTimeMS", move || {
                place.insert(
                    "c01",
                    numbered(100).skip(5).chain([rawdoc! { "_id": 100, "n": last }]),
                );
                true
            })
        };
        let (source, target) = (grow(&OLD, 1), grow(&NEW, 2));
        let outcome = verify(&source.uri(&name), &target.uri(&name), hashing);
        assert!(source.has_fired() && target.has_fired());
        assert_eq!(Vec::from_iter(outcome.differences.iter().map(summary)), ["c01 changed 100"]);
    }
}

#[test]
fn a_write_or_a_new_index_during_the_run_is_noticed_in_its_own_collection() {
    let case = Case::new("many_written");
    case.both(|side| fill(side, 4));
    let place = Place::new(&NEW, "many_written");
    let proxy = Proxy::once_before(&NEW.nodes[0], "maxTimeMS", move || {
        [9, 1].into_iter().for_each(|n| place.set("c01", 0, doc! { "n": n }));
        index(&place, "c02", doc! { "name": "late", "key": { "n": 1 } });
        true
    });
    let outcome = verify(&case.source.uri, &proxy.uri("many_written"), &[]);
    let says = |name, text| outcome.exits(3).collection(name).to_string().contains(text);
    assert!(says("c01", "written to during") && says("c02", "indexes changed"), "{}", outcome.said);
    assert!(!says("c00", "during the run") && !says("c03", "during the run"), "{}", outcome.said);
}

#[test]
fn the_least_role_gets_batches_and_an_unreadable_collection_keeps_its_name() {
    let server = loaded().args(["--auth"]).standalone().unwrap();
    let target = Place::at(&make_root(&server.uri()), "many_roles");
    let case = Case { source: Place::new(&OLD, "many_roles"), target };
    case.both(|side| fill(side, 6));
    let (proxy, requests) = counting_proxy(&server.nodes[0]);
    let grant = |collection: &str, actions: &[&str]| {
        doc! { "resource": { "db": "many_roles", "collection": collection }, "actions": actions }
    };
    let user = |name: &str, mut privileges: Vec<_>| {
        privileges.push(grant("", &["listCollections", "listIndexes", "collStats"]));
        case.target.admin(doc! { "createRole": name, "privileges": privileges, "roles": [] });
        case.target.admin(doc! { "createUser": name, "pwd": PASSWORD, "roles": [name] });
        as_user(&proxy.uri("many_roles"), name)
    };
    verify(&case.source.uri, &user("least", vec![grant("", &["find"])]), &[]).is_same();
    assert_eq!(requests.load(Ordering::SeqCst), 6);

    case.target.set("c04", 1, doc! { "n": 0 });
    let readable = ["c00", "c01", "c03", "c04", "c05"].map(|name| grant(name, &["find"]));
    let uri = user("all_but_one", readable.into());
    for hashing in EACH_HASHING {
        let outcome = verify(&case.source.uri, &uri, hashing);
        assert_eq!(Vec::from_iter(outcome.differences.iter().map(summary)), ["c04 changed 1"]);
        for number in 0..6 {
            let problems = outcome.collection(&format!("c{number:02}"))["problems"].to_string();
            assert_eq!(problems.contains("missing privilege"), number == 2, "{}", outcome.said);
        }
    }
}

#[test]
fn each_series_finds_the_same_differences() {
    if !tools::can_install("many collections in each series") {
        return;
    }
    for version in NEWEST_OF_EACH_SERIES.into_iter().filter(|it| *it != STANDARD_VERSION) {
        println!("{version}");
        let setup = Setup::new(&Build::version(version).unwrap()).with_operator();
        let server = setup.standalone().unwrap();
        let case = Case { source: Place::new(&server, "from"), target: Place::new(&server, "to") };
        check_planted(&case, &[]);
    }
}

#[test]
fn unsharded_collections_share_digests_through_a_mongos() {
    let cluster = loaded().sharded(2).unwrap();
    let case = Case { source: Place::new(&cluster, "from"), target: Place::new(&cluster, "to") };
    case.both(|side| {
        let name = |collection| format!("{}.{collection}", side.name());
        side.admin(doc! { "shardCollection": name("c03"), "key": { "_id": "hashed" } });
        // These are on another shard than the first collection of their batch.
        let databases = side.client.database("config").collection::<Document>("databases");
        let entry = databases.find_one(doc! { "_id": side.name() }).run().unwrap().unwrap();
        let shards = side.client.database("config").collection::<Document>("shards");
        let other = doc! { "_id": { "$ne": entry.get_str("primary").unwrap() } };
        let other = shards.find_one(other).run().unwrap().unwrap();
        for (collection, _) in odd_documents(true) {
            let shard = other.get_str("_id").unwrap();
            side.run(doc! { "createUnsplittableCollection": collection, "dataShard": shard });
        }
    });
    check_planted(&case, &[]);
    let log = crate::verbose::log_of(command().args([&case.source.uri, &case.target.uri])).1;
    let reads_of = |name| log.matches(&format!("namespace=from.{name} ")).count();
    // The sharded collection is digested by itself.
    assert!(reads_of("c06") < reads_of("c03"), "{log}");
}
