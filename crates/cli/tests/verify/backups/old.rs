//! Dumps that old servers and old tools wrote.

use std::fs;
use std::process::Command;

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, Document, Regex, Timestamp, doc, rawdoc};
use bsonhash_testbed::{Build, Setup, scratch_folder, tools};

use super::tool;
use crate::support::*;

#[test]
fn an_id_that_comes_last_is_moved_to_the_front_as_a_server_moves_it() {
    if !tools::can_install("verifying an old dump") {
        return;
    }
    let (place, folder) = (Place::new(&OLD, "id_last"), scratch_folder().unwrap());
    let dump = &format!("{}/id_last", folder.path().display());
    fs::create_dir(dump).unwrap();
    let documents = [rawdoc! { "a": 1, "b": 2, "_id": 1 }, rawdoc! { "a": 1, "_id": 2, "b": 2 }];
    fs::write(format!("{dump}/c.bson"), documents.map(|it| it.into_bytes()).concat()).unwrap();
    let metadata = r#"{"indexes": [{"v": 1, "key": {"_id": 1}, "ns": "old.c", "name": "_id_"}]}"#;
    fs::write(format!("{dump}/c.metadata.json"), metadata).unwrap();
    tool("mongorestore", &place.uri, &[dump]);
    verify(dump, &place.uri, &[]).is_same();
    place.delete("c", 1);
    place.insert("c", [rawdoc! { "_id": 1, "b": 2, "a": 1 }]);
    verify(dump, &place.uri, &[]).expect(&["c changed 1"]).says("order");
}

/// A validator with each type that legacy Extended JSON spells in its own way.
fn validator(options: &str, byte: u8) -> Document {
    let regex = Regex { pattern: "^a\"".try_into().unwrap(), options: options.try_into().unwrap() };
    let values: [Bson; _] = [
        Binary { subtype: BinarySubtype::UserDefined(0x80), bytes: vec![byte] }.into(),
        f64::NEG_INFINITY.into(),
        f64::INFINITY.into(),
        0.1.into(),
        5_i64.into(),
        DateTime::from_millis(-86_400_001).into(),
        Timestamp { time: 1, increment: 2 }.into(),
        Bson::MinKey,
    ];
    doc! { "z": regex, "a": { "$in": values.to_vec() }, "t": { "$type": "int" } }
}

#[test]
fn what_the_tools_of_4_0_wrote_is_read() {
    let Some(build) = Build::version_for_test("4.2.15") else { return };
    let (server, folder) = (Setup::new(&build).standalone().unwrap(), scratch_folder().unwrap());
    let place = Place::new(&server, "legacy");
    place.run(doc! { "create": "checked", "validator": validator("im", 1) });
    place.run(doc! { "create": "x+y", "viewOn": "checked", "pipeline": [] });
    for name in ["a b+c", "a%20b", "a b", "100%"] {
        place.insert(name, [rawdoc! { "_id": 1, "name": name }]);
    }
    let program = tools::install("mongo-tools", "4.0.4").unwrap().join("bin/mongodump");
    let dumps = ["out", "archive"].map(|form| {
        let path = format!("{}/{form}", folder.path().display());
        let flags = [format!("--host={}", server.nodes[0].address()), format!("--{form}={path}")];
        let output = Command::new(&program).args(flags).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        verify(&path, &place.uri, &[]).is_same();
        path
    });

    place.delete("a%20b", 1);
    for (other, path) in [(validator("i", 1), "z.$regex"), (validator("im", 2), "a.$in.3")] {
        place.run(doc! { "collMod": "checked", "validator": other });
        for dump in &dumps {
            verify(dump, &place.uri, &[])
                .expect(&["a%20b missing 1", &format!("checked option validator: {path}")]);
        }
    }
}
