//! Runs that keep state: resuming, following, `status` and `cutover`.

mod control;
mod faults;
mod following;
mod listing;
mod resuming;
mod run;
mod seeded;
mod sharded;
mod stored;
mod unannounced;
mod upgrading;

use std::sync::LazyLock;

use bson::{Document, Timestamp, doc};
use bsonhash_testbed::{Deployment, Setup, wait_for};

pub use self::run::Run;
use crate::support::*;

/// A second replica set of one member.
static OTHER_SET: LazyLock<Deployment> = LazyLock::new(|| loaded().replica_set(1).unwrap());

/// One database on two replica sets.
pub fn on_sets(database: &str) -> Case {
    Case::between(&SET, &OTHER_SET, database)
}

fn rename(place: &Place, from: &str, to: &str) {
    let name = |collection| format!("{}.{collection}", place.name());
    place.admin(doc! { "renameCollection": name(from), "to": name(to), "dropTarget": true });
}

/// Servers whose oplogs [`wrap_oplog`] can wrap.
fn forgetful() -> Setup {
    loaded().mongod_args(["--oplogSize=1"])
}

/// Writes to a replica set, outside any run's scope, until its oplog has nothing from before.
fn wrap_oplog(set: &Deployment) {
    let place = Place::new(set, "filler");
    let oplog = place.client.database("local").collection::<Document>("oplog.rs");
    let end = |direction: i32| -> anyhow::Result<Timestamp> {
        let entry = oplog.find_one(doc! {}).sort(doc! { "$natural": direction }).run()?;
        Ok(entry.unwrap().get_timestamp("ts")?)
    };
    let last = end(-1).unwrap();
    wait_for("the oplog to wrap", || {
        let fillers = (0..12).map(|_| doc! { "text": "x".repeat(200_000) });
        place.collection("c").insert_many(fillers).run()?;
        // A server keeps whatever follows its last checkpoint.
        place.admin(doc! { "fsync": 1 });
        anyhow::ensure!(end(1)? > last);
        Ok(())
    })
    .unwrap();
}
