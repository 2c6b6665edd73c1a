//! Deployments, databases on them, and the command.

mod outcome;
mod proxy;

use std::sync::LazyLock;

use bson::{Document, RawDocumentBuf, doc, rawdoc};
use bsonhash_testbed::{Build, Deployment, Setup, wait_for};
use mongodb::sync::{Client, Collection, Database};

pub use self::outcome::{Outcome, command, summary, verify, verify_with};
pub use self::proxy::{Proxy, find};

pub fn stock() -> Setup {
    Setup::new(&Build::standard().unwrap())
}

pub fn loaded() -> Setup {
    stock().with_operator()
}

/// Standalones with the operator.
pub static OLD: LazyLock<Deployment> = LazyLock::new(|| loaded().standalone().unwrap());
pub static NEW: LazyLock<Deployment> = LazyLock::new(|| loaded().standalone().unwrap());
/// A standalone without it.
pub static STOCK: LazyLock<Deployment> = LazyLock::new(|| stock().standalone().unwrap());
/// A replica set of one member, with the operator.
pub static SET: LazyLock<Deployment> = LazyLock::new(|| loaded().replica_set(1).unwrap());

/// The flags for each way to read: whole and in ranges, hashed in the server and in the client.
pub const EVERY_WAY: [&[&str]; 4] =
    [&[], &["--client-hashing"], &["--range-size=20"], &["--range-size=20", "--client-hashing"]];

/// For a test that counts what is read. Other tests write to the shared standalones, so those would
/// be read twice.
pub const NO_WRITES: &str = "--assume-no-writes";

/// Only a digest query has this text.
pub const DIGEST: &str = "$addFields";

/// A database on a deployment.
pub struct Place {
    pub client: Client,
    pub database: Database,
    /// A URI with the database in its path.
    pub uri: String,
}

impl Place {
    pub fn new(deployment: &Deployment, database: &str) -> Self {
        Self::at(&deployment.uri(), database)
    }

    pub fn at(uri: &str, database: &str) -> Self {
        let client = Client::with_uri_str(uri).unwrap();
        Self {
            database: client.database(database),
            client,
            uri: uri.replacen("/?", &format!("/{database}?"), 1),
        }
    }

    pub fn name(&self) -> &str {
        self.database.name()
    }

    #[track_caller]
    pub fn run(&self, command: Document) -> Document {
        self.database.run_command(command).run().unwrap()
    }

    #[track_caller]
    pub fn admin(&self, command: Document) -> Document {
        self.client.database("admin").run_command(command).run().unwrap()
    }

    pub fn collection(&self, name: &str) -> Collection<Document> {
        self.database.collection(name)
    }

    /// Inserts documents byte for byte, in order, and adds no `_id`.
    #[track_caller]
    pub fn insert(&self, collection: &str, documents: impl IntoIterator<Item = RawDocumentBuf>) {
        bsonhash_testbed::insert(&self.database, collection, documents).unwrap();
    }

    #[track_caller]
    pub fn set(&self, collection: &str, id: impl Into<bson::Bson>, fields: Document) {
        let collection = self.collection(collection);
        let update =
            collection.update_one(doc! { "_id": { "$eq": id.into() } }, doc! { "$set": fields });
        assert_eq!(update.run().unwrap().modified_count, 1);
    }

    #[track_caller]
    pub fn delete(&self, collection: &str, id: impl Into<bson::Bson>) {
        let collection = self.collection(collection);
        assert_eq!(
            collection
                .delete_one(doc! { "_id": { "$eq": id.into() } })
                .run()
                .unwrap()
                .deleted_count,
            1
        );
    }

    /// Replaces a document as a tool that replays an oplog does.
    #[track_caller]
    pub fn replay(&self, collection: &str, document: Document) {
        let (namespace, id) = (format!("{}.{collection}", self.name()), document.get("_id"));
        let update = doc! { "op": "u", "ns": namespace, "o2": { "_id": id }, "o": &document };
        self.admin(doc! { "applyOps": [update] });
    }

    /// Waits until that many reads of this database wait for a time that the member has not reached.
    pub fn wait_for_held_reads(&self, count: usize) {
        let reads = doc! {
            "currentOp": 1,
            "command.$db": self.name(),
            "command.readConcern.afterClusterTime": { "$exists": true },
            "microsecs_running": { "$gt": 200_000 },
        };
        wait_for("reads to be held", || {
            anyhow::ensure!(self.admin(reads.clone()).get_array("inprog")?.len() >= count);
            Ok(())
        })
        .unwrap();
    }

    /// Waits until the profiler, which must be on, has recorded a read of a collection's documents.
    pub fn wait_for_a_read_of(&self, collection: &str) {
        let read =
            doc! { "ns": format!("{}.{collection}", self.name()), "docsExamined": { "$gt": 0 } };
        wait_for("a read", || {
            anyhow::ensure!(
                self.collection("system.profile").find_one(read.clone()).run()?.is_some()
            );
            Ok(())
        })
        .unwrap();
    }

    /// The server's record of each operation on this database while `work` runs.
    pub fn profile(&self, work: impl FnOnce()) -> Vec<Document> {
        let profile = self.collection("system.profile");
        // A secondary refuses this, and makes a smaller one by itself.
        let _ = self.database.create_collection(profile.name()).capped(true).size(50 << 20).run();
        self.run(doc! { "profile": 2 });
        work();
        self.run(doc! { "profile": 0 });
        let operations =
            profile.find(doc! { "command.profile": { "$exists": false } }).run().unwrap();
        operations.map(Result::unwrap).collect()
    }
}

/// The sum of a figure over profiled operations.
pub fn total(operations: &[Document], figure: &str) -> i64 {
    let figures = operations.iter().filter_map(|it| it.get(figure));
    figures.map(|it| it.as_i64().or(it.as_i32().map(i64::from)).unwrap()).sum()
}

/// One database on two deployments.
pub struct Case {
    pub source: Place,
    pub target: Place,
}

impl Case {
    pub fn new(database: &str) -> Self {
        Self::between(&OLD, &NEW, database)
    }

    pub fn between(source: &Deployment, target: &Deployment, database: &str) -> Self {
        Self { source: Place::new(source, database), target: Place::new(target, database) }
    }

    /// With the same [`numbered`] documents in collection `c` on both sides.
    pub fn filled(self, count: i32) -> Self {
        self.both(|side| side.insert("c", numbered(count)));
        self
    }

    pub fn both<T>(&self, mut work: impl FnMut(&Place) -> T) {
        work(&self.source);
        work(&self.target);
    }

    pub fn verify(&self, flags: &[&str]) -> Outcome {
        verify(&self.source.uri, &self.target.uri, flags)
    }

    /// Checks that every way to read finds exactly these differences, or that all is the same.
    #[track_caller]
    pub fn expect_every_way(&self, flags: &[&str], expected: &[&str]) {
        for way in EVERY_WAY {
            let outcome = self.verify(&[flags, way].concat());
            outcome.expect(expected);
        }
    }
}

/// `{_id: 0, n: 0}`, `{_id: 1, n: 1}` and so on.
pub fn numbered(count: i32) -> impl Iterator<Item = RawDocumentBuf> {
    (0..count).map(|n| rawdoc! { "_id": n, "n": n })
}

/// Overwrites the first run of some bytes, to make what the `bson` crate will not.
pub fn patched(document: RawDocumentBuf, from: &[u8], to: &[u8]) -> RawDocumentBuf {
    let mut bytes = document.into_bytes();
    let at = find(&bytes, from).unwrap();
    bytes[at..at + from.len()].copy_from_slice(to);
    RawDocumentBuf::from_bytes(bytes).unwrap()
}
