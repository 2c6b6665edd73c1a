//! Dumps, as the real `mongodump` writes them.

mod old;
mod packing;

use std::fs;
use std::path::Path;
use std::process::Command;

use bson::{doc, rawdoc};
use bsonhash_testbed::{scratch_folder, tools};

use crate::collections::{create_time_series, create_variety, measurement};
use crate::support::*;

pub fn tool(name: &str, uri: &str, flags: &[&str]) {
    let program = tools::install("mongo-tools", "100.13.0").unwrap().join("bin").join(name);
    let output = Command::new(program).args(["--uri", uri]).args(flags).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// Dumps a database as a folder and as an archive, each plain and gzipped.
fn dump_every_way(place: &Place, folder: &Path) -> [String; 4] {
    [("out", "plain"), ("out", "gzip"), ("archive", "plain"), ("archive", "gzip")].map(
        |(form, packing)| {
            let path = format!("{}/{form}-{packing}", folder.display());
            tool(
                "mongodump",
                &place.uri,
                &[
                    &format!("--{form}={path}"),
                    if packing == "gzip" { "--gzip" } else { "--verbose" },
                ],
            );
            path
        },
    )
}

#[test]
fn each_form_of_dump_can_be_either_side() {
    if !tools::can_install("verifying dumps") {
        return;
    }
    let (place, folder) = (Place::new(&OLD, "dumped"), scratch_folder().unwrap());
    create_variety(&place);
    create_time_series(&place);
    place.insert("series", (0..50).map(|n| measurement(n, n)));
    place.insert(
        "a/b %+é.bson",
        [patched(rawdoc! { "_id": 1, "a": "x?", "a": 2 }, b"x?", b"x\xff")],
    );
    place.insert(&"long".repeat(60), numbered(1));
    place.insert("many", numbered(5000));
    let dumps = dump_every_way(&place, folder.path());
    for (dump, other) in dumps.iter().zip(dumps.iter().cycle().skip(1)) {
        let outcome = verify(dump, &place.uri, &[]);
        assert_eq!(
            outcome.is_same().servers_hashed([false, true]).report["collections"]
                .as_array()
                .unwrap()
                .len(),
            11
        );
        verify(dump, other, &["--ignore-field-order"]).is_same();
        verify(dump, dump, &[]).exits(2).says("one and the same");
        verify(dump, &place.uri, &["--sample=10"]).exits(3);
        verify(&place.uri, dump, &["--count-only"]).exits(3);
        verify(dump, &place.uri, &["--filter={}"]).exits(2).says("--filter needs a server");
    }

    place.set("plain", 7, doc! { "n": 7.0 });
    place.delete("many", 4000);
    place.run(doc! { "dropIndexes": "plain", "index": "ttl" });
    for dump in &dumps {
        let outcome = verify(dump, &place.uri, &[]);
        outcome
            .expect(&["plain changed 7", "many missing 4000", "plain index ttl"])
            .says(r#""target": "double""#);
        verify(&place.uri, dump, &[])
            .expect(&["plain changed 7", "many extra 4000", "plain index ttl"])
            .says(r#""target": "int""#);
    }

    place.insert("series", [measurement(50, 0)]);
    verify(&dumps[0], &place.uri, &["--include=*.series"]).exits(2).says("other buckets");
}

#[test]
fn a_restore_is_the_same_as_its_dump() {
    if !tools::can_install("verifying a restore") {
        return;
    }
    let (set, folder) = (loaded().replica_set(1).unwrap(), scratch_folder().unwrap());
    let case = Case::between(&set, &STOCK, "restored");
    create_variety(&case.source);
    let [out, archive] =
        ["out", "archive"].map(|name| format!("{}/{name}", folder.path().display()));
    tool("mongodump", &set.uri(), &["--oplog", "--out", &out]);
    tool("mongodump", &set.uri(), &["--oplog", &format!("--archive={archive}")]);
    tool("mongorestore", &STOCK.uri(), &["--nsInclude=restored.*", &out]);
    case.verify(&[]).is_same();
    verify(&out, &archive, &[])
        .is_same()
        .says("source: the dump has an oplog")
        .says("target: the dump has an oplog");
    verify(&format!("{out}/restored"), &STOCK.uri(), &[]).is_same().says("in database restored");
}

#[test]
fn users_and_roles_are_not_collections() {
    if !tools::can_install("verifying a dump with users") {
        return;
    }
    let (place, folder) = (Place::new(&STOCK, "accounts"), scratch_folder().unwrap());
    place.insert("c", numbered(1));
    place.run(doc! { "createUser": "reader", "pwd": "unused", "roles": ["read"] });
    for form in ["out", "archive"] {
        let dump = format!("{}/{form}", folder.path().display());
        tool("mongodump", &place.uri, &["--dumpDbUsersAndRoles", &format!("--{form}={dump}")]);
        verify(&dump, &place.uri, &[]).is_same();
    }
}

#[test]
fn a_view_dumped_as_a_collection_is_the_same_as_its_restore() {
    if !tools::can_install("verifying a dump of views") {
        return;
    }
    let (case, folder) = (Case::new("materialised"), scratch_folder().unwrap());
    case.source.insert("c", numbered(3));
    case.source.run(doc! { "create": "view", "viewOn": "c", "pipeline": [] });
    let dump = folder.path().to_str().unwrap();
    tool("mongodump", &case.source.uri, &["--viewsAsCollections", "--out", dump]);
    tool("mongorestore", &NEW.uri(), &[dump]);
    verify(dump, &case.target.uri, &[]).is_same().says("indexes were not compared");
    case.target.delete("view", 1);
    verify(dump, &case.target.uri, &[]).expect(&["view missing 1"]);
}

#[test]
fn a_time_series_is_found_however_its_files_are_named() {
    if !tools::can_install("verifying dumps of time series") {
        return;
    }
    let (place, folder) = (Place::new(&OLD, "bucketed"), scratch_folder().unwrap());
    // Escaped, the first is too long only for its buckets' file, and the second for both files.
    for name in ["é".repeat(38), "é".repeat(50)] {
        place.run(doc! { "create": &name, "timeseries": { "timeField": "at" } });
        place.insert(&name, [measurement(0, name.len() as i32)]);
    }
    let dumps = dump_every_way(&place, folder.path());
    for dump in &dumps {
        verify(dump, &place.uri, &[]).is_same();
    }

    // From 100.16 on, mongodump names an 8.3 server's blocks for the time series itself.
    let (archive, prefix) = (&dumps[2], b"system.buckets.");
    let mut bytes = fs::read(archive).unwrap();
    while let Some(at) = find(&bytes, prefix) {
        let header = bytes[..at].windows(4).rposition(|it| it == b"\x02db\0").unwrap() - 4;
        bytes[header] -= prefix.len() as u8;
        bytes[at - 4] -= prefix.len() as u8;
        bytes.drain(at..at + prefix.len());
    }
    fs::write(archive, bytes).unwrap();
    verify(archive, &place.uri, &[]).is_same();
}

#[test]
fn no_file_of_a_folder_is_passed_over() {
    let folder = scratch_folder().unwrap();
    let [source, target] =
        ["source", "target"].map(|it| format!("{}/{it}", folder.path().display()));
    let write = |path: &str, contents: &str| {
        for dump in [&source, &target] {
            fs::create_dir_all(format!("{dump}/db")).unwrap();
            fs::write(format!("{dump}/{path}"), contents).unwrap();
        }
    };
    let add = |stem: &str, data: &str| {
        write(&format!("{stem}.metadata.json"), "{}");
        write(&format!("{stem}{data}"), "");
    };
    let only = |name: &str| verify(&source, &target, &["--include", name]);
    add("db/a+b", ".bson");
    only("db.a b").is_same();
    add("db/a%20b", ".bson");
    only("db.a b").exits(2).says("the dump has both");
    add("db/killed", ".bson.gz");
    only("db.killed").exits(2).says("killed.bson.gz: truncated");

    add("db/intact", ".bson");
    write("db/killed.metadata.json", r#"{"options": 1}"#);
    only("db.intact").is_same();
    add("stray", ".bson");
    verify(&source, &target, &[]).exits(2).says("(stray) beside a database's folder (db)");
    write("WiredTiger.turtle", "");
    verify(&source, &target, &[]).exits(2).says("a server's own data folder");
}

#[test]
fn a_damaged_dump_is_never_the_same() {
    if !tools::can_install("verifying damaged dumps") {
        return;
    }
    let (place, folder) = (Place::new(&OLD, "damaged"), scratch_folder().unwrap());
    place.insert("c", (0..100).map(|n| rawdoc! { "_id": n, "text": "intact" }));
    let [out, gzipped_out, archive, gzipped_archive] = dump_every_way(&place, folder.path());
    let (data, metadata) =
        (format!("{out}/damaged/c.bson"), format!("{out}/damaged/c.metadata.json"));
    let with = |dump: &str, file: &str, damage: &dyn Fn(&mut Vec<u8>)| {
        let intact = fs::read(file).unwrap();
        let mut damaged = intact.clone();
        damage(&mut damaged);
        fs::write(file, damaged).unwrap();
        let outcome = verify(dump, &place.uri, &[]);
        fs::write(file, intact).unwrap();
        outcome
    };
    let cut = |bytes: &mut Vec<u8>| bytes.truncate(bytes.len() - 3);
    let flip = |bytes: &mut Vec<u8>| {
        let at = find(bytes, b"intact").unwrap();
        bytes[at] ^= 1;
    };
    with(&out, &data, &cut).exits(2).says("c.bson: truncated");
    with(&out, &data, &flip).expect(&["c changed 0"]);
    with(&out, &metadata, &cut).exits(2).says("c.metadata.json");
    with(&gzipped_out, &format!("{gzipped_out}/damaged/c.bson.gz"), &cut)
        .exits(2)
        .says("c.bson.gz");
    with(&archive, &archive, &cut).exits(2).says("truncated");
    with(&archive, &archive, &flip).exits(2).says("damaged.c fails its checksum");
    with(&gzipped_archive, &gzipped_archive, &cut).exits(2);
    let without_last_block = |bytes: &mut Vec<u8>| {
        let end = bytes[..bytes.len() - 4].windows(4).rposition(|it| it == [0xff; 4]).unwrap();
        bytes.truncate(end + 4);
    };
    with(&archive, &archive, &without_last_block).exits(2).says("truncated");

    for (dump, input) in [(&out, &data), (&out, &metadata), (&archive, &archive)] {
        let output = command().args([dump, &place.uri, "--diff-file", input]).output().unwrap();
        assert!(
            find(&output.stderr, b"would overwrite part of the source").is_some(),
            "{output:?}"
        );
        verify(dump, &place.uri, &[]).is_same();
    }
    verify(&data, &place.uri, &[]).exits(2).says("give its folder");
    fs::remove_file(&data).unwrap();
    verify(&out, &place.uri, &[]).exits(2).says("no .bson file");
    verify(&scratch_folder().unwrap().path().to_string_lossy(), &place.uri, &[])
        .exits(2)
        .says("no .bson files");
    verify("no/such/dump", &place.uri, &[]).exits(2).says("source: no/such/dump: No such file");
}
