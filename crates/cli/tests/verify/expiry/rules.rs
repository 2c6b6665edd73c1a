//! Which documents a rule expires. Only the target's monitor runs, and it has finished.

use bson::{Bson, Decimal128, bson, oid::ObjectId};
use bsonhash_testbed::{Build, scratch_folder, tools};

use super::*;
use crate::backups::tool;

/// Values of the field `at`, and of the field `k` that partial indexes look at.
fn dates_and_kinds() -> (Vec<Bson>, Vec<Bson>) {
    let (old, new) = (expired(), alive());
    let decimal = |text: &str| text.parse::<Decimal128>().unwrap();
    let dates = bson!([
        old, new, null, 5_i64, old.to_string(), [], [new, old], [new, 1], [[old]], { "on": old },
        { "on": new }, [{ "on": new }, { "on": [old] }], [[{ "on": old }]], [new, { "on": 1 }],
    ]);
    let kinds = bson!([
        5, 5.0, 6_i64, 4.5, decimal("5.00"), decimal("5.01"), f64::NAN, (1_i64 << 53) + 1,
        (1_i64 << 53) as f64, "a", "ab", "b", "", true, false, null, [], [4, 6], [[6]], ["a", null],
        { "n": 5 }, { "n": 6 }, [{ "n": 6 }, { "m": 1 }], old, new, ObjectId::from_bytes([7; 12]),
    ]);
    (dates.as_array().unwrap().clone(), kinds.as_array().unwrap().clone())
}

/// Each collection's TTL index: its path and its partial filter.
fn indexes(has_disjunctions: bool) -> Vec<(&'static str, Option<Document>)> {
    let filters = [
        doc! { "k": 5 },
        doc! { "k": { "$gt": 5.0 } },
        doc! { "k": { "$gte": 4, "$lt": 5.005 } },
        doc! { "k": { "$gt": (1_i64 << 53) - 1 } },
        doc! { "k": { "$lte": "ab" } },
        doc! { "k": { "$lt": expiring_in(0) } },
        doc! { "k": { "$eq": { "n": 5 } } },
        doc! { "k": null },
        doc! { "k": true },
        doc! { "k.n": { "$exists": true } },
        doc! { "k.1": 6 },
        doc! { "k": { "$type": "number" } },
        doc! { "k": { "$type": [2, "objectId"] } },
        doc! { "$and": [{ "k": { "$exists": true } }, { "_id": { "$gte": 20 } }] },
    ];
    let disjunctions = [
        doc! { "k": { "$in": [6, "b", false] } },
        doc! { "$or": [{ "k": "a" }, { "k.n": { "$gt": 5 } }] },
    ];
    let filters = filters.into_iter().chain(disjunctions.into_iter().filter(|_| has_disjunctions));
    let whole = ["at", "at.on", "at.1"].map(|path| (path, None));
    whole.into_iter().chain(filters.map(|filter| ("at", Some(filter)))).collect()
}

/// Fills both sides, and lets the target expire. Returns the collections' names.
fn fill_and_expire(case: &Case, has_disjunctions: bool) -> Vec<String> {
    let (dates, kinds) = dates_and_kinds();
    let by_date = dates.into_iter().map(|date| doc! { "at": date });
    let by_kind = kinds.into_iter().map(|kind| doc! { "at": expired(), "k": kind });
    let documents = by_date.chain(by_kind).chain([doc! {}]).zip(0..).map(|(mut document, id)| {
        document.insert("_id", id);
        document
    });
    let (documents, mut names) = (Vec::from_iter(documents), Vec::new());
    for (path, filter) in indexes(has_disjunctions) {
        let name = format!("c{}", names.len());
        let options =
            Document::from_iter(filter.map(|it| ("partialFilterExpression".into(), it.into())));
        case.both(|side| {
            side.collection(&name).insert_many(&documents).run().unwrap();
            create_ttl_index(side, &name, path, options.clone());
        });
        names.push(name);
    }
    wait_for_a_pass(&case.target);
    names
}

/// Checks that all that the monitor deleted is excused and counted, and that all that it kept would
/// be missed. `source` is the case's source, or a dump of it.
fn excuses_exactly_what_expired(case: &Case, names: &[String], sources: &[(&str, &[&str])]) {
    for (source, flags) in sources {
        let outcome = verify(source, &case.target.uri, flags);
        outcome.is_same();
        for name in names {
            let gone = ids(&case.source, name).len() - ids(&case.target, name).len();
            assert!(gone > 0, "nothing in {name} has expired");
            assert_eq!(outcome.collection(name)["expired"], gone, "{name}");
        }
    }
    verify(&case.target.uri, &case.source.uri, &[]).is_same();

    let mut lost = Vec::new();
    for name in names {
        lost.extend(ids(&case.target, name).iter().map(|id| format!("{name} missing {id}")));
        case.target.collection(name).delete_many(doc! {}).run().unwrap();
    }
    for (source, flags) in sources {
        verify(source, &case.target.uri, flags).expect(&lost);
    }
}

#[test]
fn what_a_monitor_deletes_is_excused_and_what_it_keeps_is_missed() {
    let case = Case::between(&IDLE_SET, &EAGER, "ttl_rules");
    let names = fill_and_expire(&case, true);
    case.verify(&["--count-only"]).exits(3);
    let folder = scratch_folder().unwrap();
    let dump = format!("{}/ttl_rules", folder.path().display());
    let mut sources = Vec::from_iter(EVERY_WAY.map(|way| (&case.source.uri[..], way)));
    sources.push((&case.source.uri, &["--ignore-field=at", "--ignore-field-order"]));
    if tools::can_install("verifying dumps") {
        tool("mongodump", &case.source.uri, &["--out", folder.path().to_str().unwrap()]);
        sources.push((&dump, &[]));
    }
    excuses_exactly_what_expired(&case, &names, &sources);
    case.verify(&["--count-only"]).exits(1).says("document count");
}

#[test]
fn the_oldest_server_expires_by_the_same_rules() {
    if !tools::can_install("old servers") {
        return;
    }
    let old = eager(Setup::new(&Build::version("4.2.15").unwrap())).standalone().unwrap();
    let case = Case::between(&IDLE_SET, &old, "ttl_rules_old");
    let names = fill_and_expire(&case, false);
    excuses_exactly_what_expired(&case, &names, &[(&case.source.uri, &[])]);
}

#[test]
fn a_rule_that_only_the_target_has_is_loss() {
    let case = Case::between(&IDLE_SET, &EAGER, "ttl_one_sided");
    for name in ["own", "shorter", "partial", "second"] {
        let document = doc! { "_id": 1, "at": expired(), "other": alive() };
        case.both(|side| side.collection(name).insert_one(&document).run().unwrap());
        create_ttl_index(&case.target, name, "at", doc! {});
    }
    create_ttl_index(&case.source, "shorter", "at", doc! { "expireAfterSeconds": LIFETIME + 1 });
    create_ttl_index(&case.source, "partial", "at", doc! { "partialFilterExpression": { "k": 1 } });
    case.both(|side| create_ttl_index(side, "second", "other", doc! {}));
    wait_for_a_pass(&case.target);
    let lost = ["own missing 1", "shorter missing 1", "partial missing 1", "second missing 1"];
    case.verify(&["--ignore-metadata=indexes"]).expect(&lost);
}

#[test]
fn an_expired_document_that_both_sides_have_must_be_the_same() {
    let [source, target] = ["ttl_kept", "ttl_kept_copy"].map(|name| Place::new(&IDLE_SET, name));
    let (case, date) = (Case { source, target }, expired());
    case.both(|side| {
        create_ttl_index(side, "c", "at", doc! {});
        side.collection("c").insert_one(doc! { "_id": 1, "at": date }).run().unwrap();
    });
    case.target.set("c", 1, doc! { "n": 1 });
    // The target's copy of a document that was renewed is old, and is about to be deleted.
    for (side, date) in [(&case.source, alive()), (&case.target, date)] {
        side.collection("c").insert_one(doc! { "_id": 2, "at": date }).run().unwrap();
    }
    for (side, value) in [(&case.source, 1), (&case.target, 2)] {
        side.run(doc! { "create": "series", "timeseries": { "timeField": "at" }, "expireAfterSeconds": LIFETIME });
        side.collection("series")
            .insert_one(doc! { "_id": 1, "at": date, "n": value })
            .run()
            .unwrap();
    }
    case.verify(&[]).expect(&["c changed 1", "c changed 2", "series changed 1"]);
}

#[test]
fn clustered_collections_and_time_series_expire_by_their_options() {
    let case = Case::between(&IDLE_SET, &EAGER, "ttl_options");
    let (long_ago, old, new) = (expiring_in(-30 * 86_400_000), expired(), alive());
    let series = doc! { "timeField": "at", "metaField": "sensor" };
    let measurements = [(long_ago, 1), (long_ago, 2), (new, 1), (new, 2)];
    let measurements = measurements.iter().zip(0..);
    let measurements = Vec::from_iter(
        measurements.map(|((at, sensor), id)| doc! { "_id": id, "at": at, "sensor": sensor }),
    );
    let by_id = doc! { "key": { "_id": 1 }, "unique": true };
    let source = &case.source;
    source.run(
        doc! { "create": "clustered", "clusteredIndex": by_id, "expireAfterSeconds": LIFETIME },
    );
    let documents = [doc! { "_id": old }, doc! { "_id": new }, doc! { "_id": 1 }];
    source.collection("clustered").insert_many(documents).run().unwrap();
    source.run(doc! { "create": "series", "timeseries": &series, "expireAfterSeconds": LIFETIME });
    source.run(doc! { "create": "partial", "timeseries": series });
    create_ttl_index(source, "partial", "at", doc! { "partialFilterExpression": { "sensor": 1 } });
    for name in ["series", "partial"] {
        source.collection(name).insert_many(&measurements).run().unwrap();
    }
    if !tools::can_install("restoring dumps") {
        return;
    }
    let folder = scratch_folder().unwrap();
    let archive = format!("{}/archive", folder.path().display());
    tool("mongodump", &source.uri, &[&format!("--archive={archive}")]);
    tool("mongorestore", &EAGER.uri(), &[&format!("--archive={archive}")]);
    wait_for_a_pass(&case.target);
    for source in [&source.uri, &archive] {
        let outcome = verify(source, &case.target.uri, &[]);
        let expired = |name| outcome.is_same().collection(name)["expired"].as_u64().unwrap();
        assert_eq!(["clustered", "series", "partial"].map(expired), [1, 2, 1]);
    }

    case.target.delete("clustered", 1);
    for name in ["series", "partial"] {
        case.target.collection(name).delete_many(doc! { "sensor": 2 }).run().unwrap();
    }
    let lost =
        ["clustered missing 1", "series missing 3", "partial missing 1", "partial missing 3"];
    case.verify(&[]).expect(&lost);
    let of_dump = verify(&archive, &case.target.uri, &[]);
    assert_eq!(
        ["series", "partial"].map(|name| &of_dump.collection(name)["state"]),
        ["unchecked"; 2]
    );
}

#[test]
fn an_old_server_s_ttl_index_on_a_capped_collection_is_no_rule() {
    let Some(build) = Build::version_for_test("4.2.15") else { return };
    let (old, date) = (Setup::new(&build).standalone().unwrap(), expired());
    let (case, new) =
        (Case::between(&old, &EAGER, "ttl_capped"), Place::new(&IDLE_SET, "ttl_capped"));
    for side in [&case.source, &case.target, &new] {
        side.run(doc! { "create": "c", "capped": true, "size": 4096 });
        create_ttl_index(side, "c", "at", doc! {});
        side.collection("c").insert_one(doc! { "_id": 1, "at": date }).run().unwrap();
    }
    wait_for_a_pass(&case.target);
    case.verify(&[]).expect(&["c missing 1"]);
    verify(&new.uri, &case.target.uri, &[]).is_same();
}

#[test]
fn an_archive_s_collections_expire_by_just_the_rules_that_the_server_shares() {
    if !tools::can_install("verifying dumps") {
        return;
    }
    let case = Case::between(&IDLE_SET, &EAGER, "ttl_archived");
    let documents = [doc! { "_id": 1, "a": expired() }, doc! { "_id": 2, "b": expired() }];
    for (name, shared) in [("both", &["a", "b"][..]), ("one", &["a"]), ("none", &[])] {
        case.source.collection(name).insert_many(&documents).run().unwrap();
        ["a", "b"].into_iter().for_each(|path| create_ttl_index(&case.source, name, path, doc! {}));
        case.target.run(doc! { "create": name });
        shared.iter().for_each(|path| create_ttl_index(&case.target, name, path, doc! {}));
    }
    let folder = scratch_folder().unwrap();
    let archive = format!("{}/archive", folder.path().display());
    tool("mongodump", &case.source.uri, &[&format!("--archive={archive}")]);
    verify(&archive, &case.target.uri, &["--ignore-metadata=indexes"]).expect(&[
        "one missing 2",
        "none missing 1",
        "none missing 2",
    ]);
}
