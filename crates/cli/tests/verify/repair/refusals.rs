//! What a repair must leave alone, and how it says so.

use bson::{Bson, Document, rawdoc};

use super::*;
use crate::access::{PASSWORD, as_user, make_root};
use crate::collections::{create_time_series, create_variety, index, measurement};

#[test]
fn a_refused_document_is_reported_by_key_and_the_rest_go_on() {
    for case in both_kinds_of_target("repair_refused") {
        let user = |id: i32, mail: &str| rawdoc! { "_id": id, "mail": mail };
        let invalid = |id: i32| rawdoc! { "_id": id, "mail": format!("m{id}"), "bad": "secret" };
        let garbled = |id| patched(user(id, "secret?"), b"t?", b"t\xff");
        // 2 needs the address that 3 gives up. 4 and 8 need ones that documents of the target keep.
        case.source.insert("c", [user(1, "a"), user(2, "b"), user(3, "c"), user(4, "secret")]);
        case.target.insert("c", [user(1, "x"), user(2, "y"), user(3, "b"), user(9, "secret")]);
        case.source.insert("c", [invalid(5), user(6, "m6"), user(7, "g"), garbled(8)]);
        case.target.insert("c", [user(5, "m5"), invalid(6), garbled(10)]);
        let job = Job::of(&case);
        index(&case.target, "c", doc! { "name": "mail", "key": { "mail": 1 }, "unique": true });
        case.target.run(doc! { "collMod": "c", "validator": { "bad": { "$exists": false } } });

        let planted = contents(&case.target);
        job.run(&["--apply"])
            .exits(1)
            .says(r#"{"$numberInt":"4"} is left: the unique index on mail refuses it"#)
            .says(r#"{"$numberInt":"5"} is left: the collection's validator refuses it"#)
            .says(r#"{"$numberInt":"8"} is left"#)
            .never_says("secret");
        let left = ["c missing 4", "c changed 5", "c missing 8", "c extra 9", "c extra 10"];
        case.verify(&["--ignore-metadata=indexes,options"]).expect(&left);
        // The validator would not let 6 back in.
        job.undo(&["--apply"]).exits(0);
        assert!(contents(&case.target) == planted);
    }
}

#[test]
fn a_document_that_was_deleted_for_a_refused_one_is_put_back() {
    let case = Case::between(&OLD, &STOCK, "repair_two_steps");
    case.source.insert("c", [rawdoc! { "_id": 1, "$price": 1, "bad": true }]);
    case.target.insert("c", [rawdoc! { "_id": 1 }]);
    let (job, planted) = (Job::of(&case), contents(&case.target));
    case.target.run(doc! { "collMod": "c", "validator": { "bad": { "$exists": false } } });
    job.apply().exits(1).says("validator refuses it");
    assert!(contents(&case.target) == planted);
}

#[test]
fn no_other_document_takes_a_unique_value_between_two_steps() {
    let case = Case::between(&OLD, &STOCK, "repair_gap");
    case.both(|side| index(side, "c", doc! { "name": "u", "key": { "u": 1 }, "unique": true }));
    case.source.insert("c", [rawdoc! { "_id": 1, "u": 2, "$x": 1 }, rawdoc! { "_id": 2, "u": 1 }]);
    case.target.insert("c", [rawdoc! { "_id": 1, "u": 1, "$x": 1 }, rawdoc! { "_id": 3, "u": 2 }]);
    let (job, planted) = (Job::of(&case), contents(&case.target));
    job.run(&["--apply"]).exits(1).says("Left: 3 documents");
    assert!(contents(&case.target) == planted);
    check_round_trip(&case);
}

#[test]
fn only_what_is_listed_as_extra_is_deleted() {
    let case = with_one_of_each(Case::new("repair_not_extra"));
    let job = Job::of(&case);
    case.target.insert("c", numbered(2).skip(1));
    case.source.delete("c", 1);
    case.source.delete("c", 2);
    job.apply().exits(1).says("does not list it as extra").says("verify again");
    case.verify(&[]).expect(&["c extra 1", "c extra 2"]);
}

#[test]
fn a_write_that_was_denied_is_not_undone() {
    for target in [stock().standalone().unwrap(), stock().replica_set(1).unwrap()] {
        let case = Case::between(&OLD, &target, "repair_denied").filled(5);
        case.target.delete("c", 4);
        (0..2).for_each(|id| case.target.set("c", id, doc! { "n": -1 }));
        let job = Job::of(&case);
        // The replacements are denied, and the insert is never sent.
        case.target.admin(doc! {
            "configureFailPoint": "failCommand",
            "mode": { "times": 1 },
            "data": { "failCommands": ["update"], "errorCode": 13 },
        });
        job.apply().exits(2).says("missing privilege");
        case.target.collection("c").delete_many(doc! {}).run().unwrap();
        case.target.insert("c", numbered(5));
        job.undo(&["--apply"]).exits(0).says("Nothing was written");
        case.verify(&[]).is_same();
        case.source.database.drop().run().unwrap();
    }
}

#[test]
fn the_source_is_never_written_to() {
    let case = with_one_of_each(Case::new("repair_itself"));
    let (job, source) = (Job::of(&case), contents(&case.source));
    job.apply().exits(0);
    let proxy = Proxy::new(&OLD.nodes[0], |_| true);
    let job = Job { target: proxy.uri("repair_itself"), ..job };
    job.apply().exits(2).says("one and the same collection");
    job.undo(&["--apply"]).exits(2).says("made for another target");
    assert!(contents(&case.source) == source);
}

#[test]
fn files_and_addresses_that_do_not_fit_are_refused() {
    let case = with_one_of_each(Case::new("repair_misfit"));
    let (mut job, planted) = (Job::of(&case), contents(&case.target));
    let folder = job.folder.path().display().to_string();
    for (target, expected) in [
        (Place::new(&NEW, "elsewhere").uri, "names another database"),
        (folder, "repair writes to no dump"),
        ("s3://bucket/prefix".into(), "cannot write Parquet"),
    ] {
        job.target = target;
        job.apply().exits(2).says(expected);
    }
    job.target = case.target.uri.clone();
    fs::copy(job.diff_file(), job.undo_file()).unwrap();
    job.apply().exits(2).says("cannot use the undo file");
    assert_eq!(fs::read(job.undo_file()).unwrap(), fs::read(job.diff_file()).unwrap());
    assert!(contents(&case.target) == planted);

    fs::remove_file(job.undo_file()).unwrap();
    job.apply().exits(0);
    case.target.collection("c").drop().run().unwrap();
    case.target.insert("c", numbered(10));
    job.undo(&["--apply"]).exits(1).says("dropped or renamed since");
    case.verify(&[]).is_same();
}

#[test]
fn an_ignored_field_or_a_filtered_document_is_not_overwritten() {
    let case = Case::new("repair_ignored").filled(3);
    case.target.set("c", 1, doc! { "n": -1, "own": true });
    case.source.set("c", 2, doc! { "n": 100 });
    let planted = contents(&case.target);
    let flags = ["--ignore-field=own", r#"--filter={"n": {"$lt": 50}}"#];
    let job = Job::new(&case.source.uri, &case.target.uri, &flags);
    // As 0.1.1 wrote it.
    let lines = std::fs::read_to_string(job.diff_file()).unwrap();
    let unmarked = lines.replace(r#","ignores_fields":true,"has_filter":true"#, "");
    std::fs::write(job.diff_file(), unmarked).unwrap();
    job.run(&["--apply", flags[0]]).exits(1).says("c is refused: it has ignored fields");
    job.run(&["--apply", flags[1]]).exits(1).says("c is refused: it has a filter");
    job.apply().exits(1).says("a field that the diff file does not list").says("Left: 2 documents");
    assert!(contents(&case.target) == planted);
}

#[test]
fn what_cannot_be_repaired_exactly_is_refused_by_name() {
    let case = Case::new("repair_kinds");
    case.both(create_time_series);
    case.both(|side| side.run(doc! { "create": "capped", "capped": true, "size": 4096 }));
    case.source.insert("series", [measurement(1, 1)]);
    for collection in ["capped", "dropped", "enxcol_.c.esc"] {
        case.source.insert(collection, numbered(2));
        case.target.insert(collection, numbered(1));
    }
    let job = Job::of(&case);
    case.target.collection("dropped").drop().run().unwrap();
    let planted = contents(&case.target);
    job.apply()
        .exits(1)
        .says("repair_kinds.capped is refused: it is capped")
        .says("repair_kinds.enxcol_.c.esc is refused: it holds the state of Queryable")
        .says("repair_kinds.series is refused: it is a time series")
        .says("repair_kinds.dropped is refused: the target lacks it");
    assert!(contents(&case.target) == planted);
}

#[test]
fn the_read_write_role_is_needed_and_enough() {
    let set = stock().with_key_file().unwrap().replica_set(1).unwrap();
    let target = Place::at(&make_root(&set.uri()), "repair_roles");
    for role in ["read", "readWrite"] {
        let roles = [doc! { "role": role, "db": target.name() }];
        target.admin(doc! { "createUser": role, "pwd": PASSWORD, "roles": &roles[..] });
    }
    let case = with_one_of_each(Case { source: Place::new(&OLD, target.name()), target });
    let (mut job, uri) = (Job::of(&case), Place::new(&set, case.target.name()).uri);
    job.target = as_user(&uri, "read");
    job.apply().exits(2).says("needs the readWrite role").never_says(PASSWORD);
    job.target = as_user(&uri, "readWrite");
    job.apply().exits(0).never_says(PASSWORD);
    assert!(find(&fs::read(job.undo_file()).unwrap(), PASSWORD.as_bytes()).is_none());

    // This role cannot bypass a validator.
    case.target.run(doc! { "collMod": "c", "validator": { "n": { "$type": "int" } } });
    job.undo(&["--apply"]).exits(1).says("validator refuses it");
    case.verify(&["--ignore-metadata=options"]).expect(&["c missing 1", "c extra 10"]);
}

/// Runs the printed commands as mongosh would.
fn run_printed_commands(outcome: &Outcome, target: &Place) {
    for line in outcome.said.lines().filter_map(|line| line.strip_prefix("db.getSiblingDB('")) {
        let (database, rest) = line.split_once("').runCommand(EJSON.parse('").unwrap();
        let json = rest.strip_suffix("', {relaxed: false}))").unwrap().replace("\\'", "'");
        let command = Bson::try_from(serde_json::from_str::<serde_json::Value>(&json).unwrap());
        let command: Document = command.unwrap().as_document().unwrap().clone();
        target.client.database(database).run_command(command).run().expect(line);
    }
}

#[test]
fn the_printed_commands_put_the_definitions_right() {
    let case = Case::new("repair_definitions");
    create_variety(&case.source);
    create_time_series(&case.source);
    index(
        &case.source,
        "collated",
        doc! { "name": "it's", "key": { "a": 1 }, "collation": { "locale": "simple" } },
    );
    for name in ["plain", "capped", "system.js"] {
        case.source.collection(name).delete_many(doc! {}).run().unwrap();
    }
    case.target.run(doc! { "create": "checked", "validationLevel": "moderate" });
    case.target.run(doc! { "create": "view", "viewOn": "empty" });
    case.target.run(doc! { "create": "stray" });
    index(&case.target, "plain", doc! { "name": "two", "key": { "n": 1 } });
    index(&case.target, "plain", doc! { "name": "extra", "key": { "e": 1 } });

    let job = Job::of(&case);
    let outcome = job.apply();
    outcome.exits(1).says("Nothing below has been run");
    assert_eq!(
        fs::read(Job::of(&case).diff_file()).unwrap().len(),
        fs::read(job.diff_file()).unwrap().len()
    );
    run_printed_commands(&outcome, &case.target);
    case.verify(&[]).is_same();
    job.run(&[]).exits(1).says("both sides have it now").never_says("runCommand");
}

#[test]
fn indexes_are_dropped_first_and_by_their_whole_names() {
    let case = Case::new("repair_index_names");
    let create = |side: &Place, name: &str, field: &str| {
        index(side, "c", doc! { "name": name, "key": { field: 1 } });
    };
    case.both(|side| create(side, "k", "k"));
    for (name, field) in [("k: 2", "b"), ("a_1", "a"), ("p", "p"), ("q", "q")] {
        create(&case.source, name, field);
    }
    for (name, field) in [("z", "a"), ("p", "q"), ("q", "p")] {
        create(&case.target, name, field);
    }
    let outcome = Job::of(&case).run(&[]);
    outcome.exits(1).says("index k: 2 differs").never_says(r#""index":"k""#);
    run_printed_commands(&outcome, &case.target);
    case.verify(&[]).is_same();
}

#[test]
fn a_printed_view_reads_the_renamed_collection() {
    let case = Case::new("repair_views");
    let view = |side: &Place, name: &str, on: &str, limit: i32| {
        side.run(doc! { "create": name, "viewOn": on, "pipeline": [{ "$limit": limit }] });
    };
    case.source.insert("x", numbered(1));
    case.target.insert("y", numbered(1));
    view(&case.source, "altered", "x", 1);
    view(&case.target, "altered", "y", 2);
    let rename = ["--rename=repair_views.x=repair_views.y"];
    let repair = || Job::new(&case.source.uri, &case.target.uri, &rename).apply();
    run_printed_commands(&repair(), &case.target);
    case.verify(&rename).is_same();

    // The diff file only shows the rename once it lists the collection.
    view(&case.source, "lacking", "x", 1);
    repair().says("change viewOn if that collection was renamed");
    case.target.delete("y", 0);
    run_printed_commands(repair().never_says("change viewOn"), &case.target);
    case.verify(&rename).is_same();
}
