//! Oplogs that are written here, for the entries that random writes seldom or never give.

use bson::{Binary, RawDocumentBuf, Timestamp, Uuid, rawdoc};
use bsonhash_testbed::{Build, Setup, scratch_folder, tools};

use super::{DATABASE, OLDEST, restore, write_collection, write_file};
use crate::support::*;

fn entry(operation: &str, collection: &str, body: RawDocumentBuf) -> RawDocumentBuf {
    let (namespace, time) =
        (format!("{DATABASE}.{collection}"), Timestamp { time: 1, increment: 1 });
    rawdoc! { "ts": time, "op": operation, "ns": namespace, "o": body }
}

pub fn insert(collection: &str, document: RawDocumentBuf) -> RawDocumentBuf {
    entry("i", collection, document)
}

pub fn update(collection: &str, id: i32, body: RawDocumentBuf) -> RawDocumentBuf {
    let mut entry = entry("u", collection, body);
    entry.append(bson::raw::cstr!("o2"), rawdoc! { "_id": id });
    entry
}

pub fn command(body: RawDocumentBuf) -> RawDocumentBuf {
    entry("c", "$cmd", body)
}

/// An entry of a session's transaction.
fn in_transaction(session: u8, body: RawDocumentBuf) -> RawDocumentBuf {
    let id = Binary::from_uuid(Uuid::from_bytes([session; 16]));
    rawdoc! { "lsid": { "id": id }, "txnNumber": 1_i64, "op": "c", "ns": "admin.$cmd", "o": body }
}

#[test]
fn rare_entries_are_applied_as_mongorestore_applies_them() {
    if !tools::can_install("replaying rare entries") {
        return;
    }
    let (server, folder) = (stock().standalone().unwrap(), scratch_folder().unwrap());
    let dump = folder.path().to_str().unwrap();
    let twice = rawdoc! { "_id": 3, "second": true };
    write_collection(dump, "c", "{}", numbered(5).chain([twice]));
    write_collection(dump, "old_name", "{}", numbered(2));
    let set = |n: i32| rawdoc! { "$v": 2, "diff": { "u": { "n": n } } };
    let inserts = |id: i32| bson::rawbson!([insert("c", rawdoc! { "_id": id })]);
    let oplog = [
        update("c", 3, set(30)),
        update("c", 10, set(100)),
        update("c", 2, rawdoc! { "last": true, "_id": 2.0 }),
        entry("d", "c", rawdoc! { "_id": 4_i64 }),
        entry("d", "absent", rawdoc! { "_id": 1 }),
        entry("n", "", rawdoc! { "msg": "periodic noop" }),
        // Two transactions overlap, and count in the order of their commits.
        in_transaction(1, rawdoc! { "applyOps": [update("c", 0, set(1))], "partialTxn": true }),
        in_transaction(2, rawdoc! { "applyOps": [update("c", 0, set(2))] }),
        in_transaction(1, rawdoc! { "applyOps": inserts(11), "count": 2_i64 }),
        // These never end, or ended after starting before the oplog does.
        in_transaction(3, rawdoc! { "applyOps": inserts(12), "partialTxn": true }),
        in_transaction(4, rawdoc! { "applyOps": inserts(13), "prepare": true }),
        in_transaction(5, rawdoc! { "commitTransaction": 1 }),
        command(rawdoc! { "applyOps": [command(rawdoc! { "applyOps": inserts(14) })] }),
        command(rawdoc! { "create": "c", "capped": true, "size": 4096 }),
        command(rawdoc! { "renameCollection": "hot.old_name", "to": "hot.new_name" }),
        insert("new_name", rawdoc! { "_id": 2 }),
        command(rawdoc! { "renameCollection": "hot.absent", "to": "hot.c" }),
        command(rawdoc! { "create": "filling", "temp": true }),
        command(rawdoc! { "create": "filled", "temp": true }),
        command(rawdoc! { "renameCollection": "hot.filled", "to": "hot.out", "stayTemp": false }),
    ];
    write_file(&format!("{dump}/oplog.bson"), oplog);
    restore(&server, dump, &["--oplogReplay"]);
    let outcome = verify(dump, &server.uri(), &[]);
    assert_eq!(outcome.is_same().collection("c")["documents"]["source"], 7);

    let target = Place::new(&server, DATABASE);
    target.insert("c", [rawdoc! { "_id": 13 }]);
    target.delete("new_name", 0);
    verify(dump, &server.uri(), &[]).expect(&["c extra 13", "new_name missing 0"]);
}

#[test]
fn a_full_capped_collection_drops_its_oldest_documents_though_that_is_not_logged() {
    let Some(build) = Build::version_for_test(OLDEST) else { return };
    let (server, folder) = (Setup::new(&build).standalone().unwrap(), scratch_folder().unwrap());
    let dump = folder.path().to_str().unwrap();
    write_collection(dump, "c", r#"{"capped": true, "size": 4096, "max": 4}"#, numbered(4));
    let replay = |ids: &[i32]| {
        let inserts = ids.iter().map(|id| insert("c", rawdoc! { "_id": *id, "n": *id }));
        write_file(&format!("{dump}/oplog.bson"), inserts);
        verify(dump, &server.uri(), &[])
    };
    replay(&[9, 8]).expect(&["c collection"]);
    restore(&server, dump, &["--oplogReplay"]);
    replay(&[9, 8]).is_same();
    replay(&[8, 9]).expect(&["c document order"]);
    replay(&[9]).expect(&["c missing 1", "c extra 8"]);
    replay(&[3, 9, 8]).exits(2).says("servers before 5.0 drop older documents");
}
