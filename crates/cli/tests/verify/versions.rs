//! Every series, from 4.2 to 8.3.

use bson::{doc, rawdoc};
use bsonhash_testbed::{Build, NEWEST_OF_EACH_SERIES, STANDARD_VERSION, Setup, tools};

use crate::collections::{create_time_series, create_variety, measurement};
use crate::support::*;
use crate::{documents, keys};

const OLDEST: &str = NEWEST_OF_EACH_SERIES[0];
const NEWEST: &str = NEWEST_OF_EACH_SERIES[NEWEST_OF_EACH_SERIES.len() - 1];

fn setup(version: &str) -> Setup {
    Setup::new(&Build::version(version).unwrap()).with_operator()
}

#[test]
fn each_series_agrees_with_the_standard_one() {
    if !tools::can_install("verifying each series") {
        return;
    }
    for version in NEWEST_OF_EACH_SERIES.into_iter().filter(|it| *it != STANDARD_VERSION) {
        println!("{version}");
        let server = setup(version).standalone().unwrap();
        let case = |name: &str| {
            Case::between(&server, &NEW, &format!("{name}_{}", &version[..3].replace('.', "")))
        };
        let variety = case("variety");
        variety.both(create_variety);
        if version != OLDEST {
            variety.both(|side| {
                create_time_series(side);
                side.insert("series", (0..100).map(|n| measurement(n, n)));
            });
        }
        if version >= "6.0" {
            let clustered = doc! { "key": { "_id": 1 }, "unique": true };
            variety.both(|side| side.run(doc! { "create": "clustered", "clusteredIndex": &clustered, "expireAfterSeconds": 60 }));
        }
        variety.verify(&[]).is_same().servers_hashed([version != OLDEST, true]);
        variety
            .verify(&["--range-size=20", "--ignore-field-order", "--ignore-field=n"])
            .is_same()
            .servers_hashed([version != OLDEST, true]);
        keys::check_every_key(&case("keys"), &keys::ALL_KINDS, &[]);
        // 4.2 refuses to store a top-level field that starts with `$`.
        if version != OLDEST {
            documents::check_lookalikes(&case("lookalikes"), &[&[]]).servers_hashed([true, true]);
        }
    }
}

#[test]
fn the_oldest_series_is_hashed_in_the_client_unless_its_limit_is_accepted() {
    if !tools::can_install("verifying 4.2 against 8.3") {
        return;
    }
    let (old, new) = (setup(OLDEST).sharded(1).unwrap(), setup(NEWEST).replica_set(1).unwrap());
    let case = Case::between(&old, &new, "upgrade");
    case.source.admin(doc! { "enableSharding": "upgrade" });
    case.source.admin(doc! { "shardCollection": "upgrade.c", "key": { "_id": 1 } });
    let case = case.filled(500);
    case.expect_every_way(&[], &[]);
    case.verify(&["--accept-renumbered-arrays", "--range-size=50"])
        .is_same()
        .servers_hashed([true, true]);

    let array = rawdoc! { "_id": -1, "a": [true] };
    case.source.insert("c", [patched(array.clone(), b"\x080", b"\x087")]);
    case.target.insert("c", [array]);
    case.verify(&[]).expect(&["c changed -1"]).servers_hashed([false, true]).says("4.2 renumbers");
}
