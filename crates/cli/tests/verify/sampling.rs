//! Picking keys, to cut a collection into ranges or to sample it.

use bson::{doc, rawdoc};
use bsonhash_testbed::{Build, NEWEST_OF_EACH_SERIES, Setup};

use crate::sharding::CLUSTER;
use crate::support::*;

/// Enough documents for their placement to be measured.
const COUNT: i32 = 10_000;

/// Reads, in every way that picks keys, documents whose fields a server uses for its own metadata.
fn check_metadata_names(case: &Case) {
    let document = |id: i32| rawdoc! { "_id": id, "$pt": "x", "$sortKey": 1, "$randVal": "x" };
    case.both(|side| side.insert("c", (0..COUNT).map(document)));
    case.verify(&["--range-size=1000"]).is_same();
    case.verify(&["--sample=20"]).exits(3);
    case.target.delete("c", 7);
    case.verify(&["--range-size=1000"]).expect(&["c missing 7"]);
}

#[test]
fn no_series_is_harmed_by_fields_that_it_takes_for_metadata() {
    // 4.2 refuses to store them.
    for version in &NEWEST_OF_EACH_SERIES[1..] {
        let Some(build) = Build::version_for_test(version) else { continue };
        let server = Setup::new(&build).with_operator().standalone().unwrap();
        let name = format!("metadata_names_{}", &version[..1]) + &version[2..3];
        check_metadata_names(&Case::between(&server, &NEW, &name));
        if *version >= "6.0" {
            let case = Case::between(&server, &NEW, &format!("{name}_clustered"));
            let clustered = doc! { "key": { "_id": 1 }, "unique": true };
            case.both(|side| side.run(doc! { "create": "c", "clusteredIndex": &clustered }));
            check_metadata_names(&case);
        }
    }
}

#[test]
fn nor_is_a_shard() {
    let case = Case::between(&CLUSTER, &SET, "metadata_names");
    case.source.admin(doc! { "shardCollection": "metadata_names.c", "key": { "_id": "hashed" } });
    check_metadata_names(&case);
}

#[test]
fn ranges_are_even_across_types_and_under_a_collation() {
    let case = Case::new("even_ranges");
    case.both(|side| {
        side.run(doc! { "create": "c", "collation": { "locale": "en", "numericOrdering": true } });
        side.insert("c", numbered(450));
        side.insert("c", (0..550).map(|n| rawdoc! { "_id": format!("key {n}") }));
    });
    let mut operations =
        case.source.profile(|| _ = case.verify(&["--range-size=100", NO_WRITES]).is_same());
    operations.retain(|it| it.to_string().contains(DIGEST));
    let read = operations.chunks(1).map(|operation| total(operation, "docsExamined"));
    assert_eq!((read.max(), total(&operations, "docsExamined")), (Some(100), 1000));
}
