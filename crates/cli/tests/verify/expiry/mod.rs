//! Documents that expire under a TTL rule. Real TTL monitors decide what is gone.

mod rules;
mod under_way;

use std::sync::LazyLock;

use bson::{DateTime, Document, doc};
use bsonhash_testbed::{Deployment, Setup, wait_for};

use crate::support::*;

/// Its TTL monitor makes a pass every second.
fn eager(setup: Setup) -> Setup {
    setup.mongod_args(["--setParameter=ttlMonitorSleepSecs=1"])
}

static EAGER: LazyLock<Deployment> = LazyLock::new(|| eager(loaded()).standalone().unwrap());
static EAGER_SET: LazyLock<Deployment> = LazyLock::new(|| eager(loaded()).replica_set(1).unwrap());
/// Its TTL monitor is off.
static IDLE_SET: LazyLock<Deployment> = LazyLock::new(|| {
    loaded().mongod_args(["--setParameter=ttlMonitorEnabled=false"]).replica_set(1).unwrap()
});

/// Every TTL rule in these tests gives documents this many seconds.
const LIFETIME: i64 = 3600;

/// The date of a document that expires that many milliseconds from now.
fn expiring_in(millis: i64) -> DateTime {
    DateTime::from_millis(DateTime::now().timestamp_millis() - LIFETIME * 1000 + millis)
}

fn expired() -> DateTime {
    expiring_in(-5000)
}

/// Soon enough to show that a document is not excused for being close to its expiry.
fn alive() -> DateTime {
    expiring_in(900_000)
}

fn create_ttl_index(place: &Place, collection: &str, path: &str, options: Document) {
    let mut index = doc! { "name": path, "key": { path: 1 }, "expireAfterSeconds": LIFETIME };
    index.extend(options);
    place.run(doc! { "createIndexes": collection, "indexes": [index] });
}

/// Waits until a server's TTL monitor has made a whole pass that began after now.
fn wait_for_a_pass(place: &Place) {
    let passes = || {
        let status = place.admin(doc! { "serverStatus": 1 });
        status.get_document("metrics")?.get_document("ttl")?.get_i64("passes")
    };
    let before = passes().unwrap();
    wait_for("a pass of the TTL monitor", || {
        anyhow::ensure!(passes()? >= before + 2);
        Ok(())
    })
    .unwrap();
}

/// The `_id`s in a collection, which are ints.
fn ids(place: &Place, collection: &str) -> Vec<i32> {
    let documents = place.collection(collection).find(doc! {}).run().unwrap();
    documents.map(|document| document.unwrap().get_i32("_id").unwrap()).collect()
}
