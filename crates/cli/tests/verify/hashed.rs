//! A hashed shard key on `_id`, and keys whose arrays are not numbered 0, 1, 2 and so on.

use bson::{Document, RawDocumentBuf, RawJavaScriptCodeWithScope, doc, rawdoc};

use crate::lasting::Run;
use crate::sharding::CLUSTER;
use crate::support::*;

/// Enough that some of them hash to another shard once their arrays are renumbered.
const ODD_KEYS: i32 = 40;

/// Documents whose `_id` is an object, or code with a scope, that holds an array with the key `7`.
fn odd_documents() -> impl Iterator<Item = RawDocumentBuf> {
    let document = |n: i32| {
        let scope = rawdoc! { "n": n, "a": [true] };
        match n % 2 {
            0 => rawdoc! { "_id": scope },
            _ => rawdoc! { "_id": RawJavaScriptCodeWithScope { code: "code".into(), scope } },
        }
    };
    (0..ODD_KEYS).map(move |n| patched(document(n), b"\x080\0", b"\x087\0"))
}

/// Equal collections with ordinary keys, of which the target is sharded by the hash of `_id`.
fn hashed_case(database: &str, options: Document) -> Case {
    let case = Case::between(&SET, &CLUSTER, database);
    let mut create = doc! { "create": "c" };
    create.extend(options);
    case.both(|side| side.run(create.clone()));
    let key = doc! { "_id": "hashed" };
    case.target.admin(doc! { "shardCollection": format!("{database}.c"), "key": key });
    // With objects among the keys, some ranges have objects for bounds.
    case.both(|side| side.insert("c", (-100..100).map(|n| rawdoc! { "_id": { "n": n } })));
    case.filled(200)
}

#[track_caller]
fn expect_all_extra(outcome: &Outcome) {
    let kinds = Vec::from_iter(outcome.exits(1).differences.iter().map(|it| &it["kind"]));
    assert_eq!(kinds, ["extra"; ODD_KEYS as usize], "{}", outcome.said);
}

#[test]
fn odd_keys_are_found_in_ranges() {
    let case = hashed_case("hashed_ranges", doc! {});
    case.target.insert("c", odd_documents());
    EVERY_WAY.iter().for_each(|way| expect_all_extra(&case.verify(way)));
    case.source.insert("c", odd_documents());
    case.expect_every_way(&[], &[]);
}

#[test]
fn odd_keys_are_found_by_a_recheck() {
    let clustered = doc! { "clusteredIndex": { "key": { "_id": 1 }, "unique": true } };
    for (database, options) in [("hashed_recheck", doc! {}), ("hashed_clustered", clustered)] {
        let case = hashed_case(database, options);
        let mut run = Run::following(&case, &[]);
        case.target.insert("c", odd_documents());
        expect_all_extra(&run.cutover());
    }
}
