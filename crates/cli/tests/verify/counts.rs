//! No verdict rests on the count that a server keeps.

use bson::{doc, rawdoc};

use crate::sharding::CLUSTER;
use crate::support::*;

#[test]
fn a_count_that_a_crash_left_wrong_is_not_trusted() {
    // Without checkpoints, the kept count never reaches the disk.
    let setup = stock().mongod_args(["--syncdelay=0"]);
    let mut server = setup.standalone().unwrap();
    let case = Case::between(&server, &NEW, "crashed");
    case.both(|side| side.run(doc! { "create": "c" }));
    let documents = Vec::from_iter((0..300).map(|n| doc! { "_id": n }));
    case.source.run(doc! { "insert": "c", "documents": documents, "writeConcern": { "j": true } });
    server.nodes[0].restart(&setup).unwrap();
    let kept = Place::new(&server, "crashed").collection("c").estimated_document_count().run();
    assert_eq!(kept.unwrap(), 0);
    case.verify(&["--count-only"]).expect(&["c document count"]);
    assert_eq!(case.verify(&["--sample=5"]).exits(1).differences.len(), 300);

    // Nor does the wrong count make a faithful copy different, or hide a later loss.
    case.target.insert("c", (0..300).map(|n| rawdoc! { "_id": n }));
    case.verify(&["--count-only"]).exits(3);
    case.verify(&["--sample=5"]).exits(3);
    case.expect_every_way(&[], &[]);
    case.target.delete("c", 7);
    case.expect_every_way(&[], &["c missing 7"]);
}

#[test]
fn a_hashed_shard_key_loses_no_document_from_the_count() {
    let case = Case::between(&OLD, &CLUSTER, "hashed_count");
    case.target.admin(doc! { "shardCollection": "hashed_count.c", "key": { "_id": "hashed" } });
    let odd = |n| patched(rawdoc! { "_id": { "n": n, "a": [true] } }, b"\x080\0", b"\x087\0");
    case.both(|side| side.insert("c", (0..40).map(odd)));
    assert!(case.verify(&["--count-only"]).exits(3).says("only counted").differences.is_empty());
}
