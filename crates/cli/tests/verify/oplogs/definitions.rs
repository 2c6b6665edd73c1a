//! Collections, indexes, views and time series that change while they are dumped.

use bson::{Document, doc, rawdoc};
use bsonhash_testbed::{Build, STANDARD_VERSION};

use super::{OLDEST, Rig};
use crate::collections::{create_time_series, create_variety, measurement};
use crate::support::*;

fn index(collection: &str, specification: Document) -> Document {
    doc! { "createIndexes": collection, "indexes": [specification] }
}

/// What every series can do to the collections of [`create_variety`].
fn redefine(place: &Place) {
    create_variety(&Place::at(&place.uri.replace("/hot?", "/?"), "hot_new"));
    let gone = place.client.database("hot_gone");
    gone.collection("c").insert_one(doc! {}).run().unwrap();
    gone.drop().run().unwrap();
    for command in [
        doc! { "drop": "empty" },
        doc! { "create": "empty", "viewOn": "plain", "pipeline": [] },
        doc! { "collMod": "view", "viewOn": "checked", "pipeline": [{ "$limit": 1 }] },
        doc! { "create": "brief", "viewOn": "plain", "pipeline": [] },
        doc! { "drop": "brief" },
        doc! { "insert": "brief", "documents": [{ "_id": 1 }] },
        doc! { "collMod": "checked", "validator": { "n": 1 }, "validationAction": "warn" },
        doc! { "collMod": "plain", "index": { "keyPattern": { "at": 1 }, "expireAfterSeconds": 9 } },
        doc! { "dropIndexes": "plain", "index": "part" },
        index("plain", doc! { "name": "new", "key": { "x": 1 }, "sparse": true }),
        // The collation holds these keys equal, so a restore applies all three to the dumped "E".
        doc! { "update": "collated", "updates": [{ "q": { "_id": "é" }, "u": { "$set": { "n": 1 } } }] },
        doc! { "delete": "collated", "deletes": [{ "q": { "_id": "é" }, "limit": 1 }] },
        doc! { "insert": "collated", "documents": [{ "_id": "E" }] },
        index("collated", doc! { "name": "french", "key": { "x": 1 } }),
        index(
            "collated",
            doc! { "name": "bytes", "key": { "y": 1 }, "collation": { "locale": "simple" } },
        ),
    ] {
        place.run(command);
    }
}

/// What only recent series can do.
fn redefine_more(place: &Place) {
    let clustered = doc! { "key": { "_id": 1 }, "unique": true };
    for command in [
        doc! { "collMod": "plain", "index": { "name": "two", "hidden": true } },
        doc! { "collMod": "plain", "changeStreamPreAndPostImages": { "enabled": true } },
        doc! { "collMod": "capped", "cappedSize": 204_800, "cappedMax": 50 },
        doc! { "create": "clustered", "clusteredIndex": clustered, "expireAfterSeconds": 100 },
        doc! { "collMod": "clustered", "expireAfterSeconds": "off" },
        doc! { "insert": "clustered", "documents": [{ "_id": 2 }, { "_id": 1 }] },
        doc! { "create": "readings", "timeseries": { "timeField": "at", "metaField": "sensor" } },
        doc! { "collMod": "readings", "timeseries": { "granularity": "hours" } },
        index("readings", doc! { "name": "i", "key": { "sensor.x": 1, "at": -1, "a": 1 } }),
        index("series", doc! { "name": "i", "key": { "sensor": -1 } }),
        doc! { "create": "old", "timeseries": { "timeField": "at" } },
        doc! { "drop": "old" },
    ] {
        place.run(command);
    }
    // One at a time, so that buckets are updated.
    for n in 10..40 {
        place.insert("series", [measurement(n, n)]);
        place.insert("readings", [measurement(n, n)]);
    }
}

fn check(build: &Build, is_recent: bool) {
    let rig = Rig::new(build);
    for name in ["folder", "archive"] {
        let source = rig.source();
        for database in ["hot", "hot_new"] {
            source.client.database(database).drop().run().unwrap();
        }
        create_variety(&source);
        source.insert("collated", [rawdoc! { "_id": "e" }]);
        if is_recent {
            create_time_series(&source);
            source.insert("series", (0..10).map(|n| measurement(n, n)));
        }
        // The oplog starts at the latest entry, which would otherwise be a write to one of those.
        source.insert("last", numbered(1));
        let dump = rig.dump_around(name, move || {
            redefine(&source);
            if is_recent {
                redefine_more(&source);
            }
        });
        verify(&dump, &rig.set.uri(), &[]).is_same();
        rig.restore(&dump, &["--oplogReplay"]);
        rig.verify(&dump, &[]).is_same();

        let target = rig.target();
        target.run(doc! { "dropIndexes": "plain", "index": "new" });
        target.run(doc! { "create": "dropped" });
        target.run(doc! { "drop": "brief" });
        let found = ["plain index new", "dropped collection", "brief collection"];
        rig.verify(&dump, &[]).expect(&found);
        if is_recent {
            target.insert("readings", [measurement(50, 0)]);
            rig.verify(&dump, &["--include=*.readings"]).exits(2).says("other buckets");
        }
    }
}

#[test]
fn definitions_are_those_at_the_end_of_the_oplog() {
    if let Some(build) = Build::version_for_test(STANDARD_VERSION) {
        check(&build, true);
    }
}

#[test]
fn definitions_are_those_at_the_end_of_the_oplog_in_the_oldest_series() {
    if let Some(build) = Build::version_for_test(OLDEST) {
        check(&build, false);
    }
}
