//! Dumps that were taken with `--oplog`, held against what `mongorestore --oplogReplay` makes of them.

mod definitions;
mod entries;
mod random;
mod unchecked;
mod workload;

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bson::{RawDocumentBuf, doc};
use bsonhash_testbed::{Build, Deployment, Setup, scratch_folder};
use tempfile::TempDir;

use crate::backups::tool;
use crate::support::*;

/// The database that these tests write to. `--oplog` dumps a whole deployment, so each has its own.
const DATABASE: &str = "hot";
const OLDEST: &str = "4.2.15";

/// A replica set to dump, a standalone to restore into, and a folder for the dumps.
struct Rig {
    set: Deployment,
    standalone: Deployment,
    folder: TempDir,
}

impl Rig {
    fn new(build: &Build) -> Self {
        // Transactions can then be prepared, and small ones take several entries.
        let parameters =
            ["enableTestCommands=1", "maxNumberOfTransactionOperationsInSingleOplogEntry=2"];
        let arguments = parameters.map(|it| format!("--setParameter={it}"));
        Self {
            set: Setup::new(build).mongod_args(arguments).replica_set(1).unwrap(),
            standalone: Setup::new(build).standalone().unwrap(),
            folder: scratch_folder().unwrap(),
        }
    }

    fn source(&self) -> Place {
        Place::new(&self.set, DATABASE)
    }

    fn target(&self) -> Place {
        Place::new(&self.standalone, DATABASE)
    }

    /// Dumps the set with its oplog, as an archive if `name` says so. `write` runs before each
    /// request that reads a catalog or a collection, and is shown the request.
    fn dump(&self, name: &str, write: impl FnMut(&[u8]) + Send + 'static) -> String {
        let write = Arc::new(Mutex::new(write));
        let proxy = Proxy::new(&self.set.nodes[0], move |request| {
            let has = |text: &&str| find(request, text.as_bytes()).is_some();
            let reads = ["listCollections\0", "listIndexes\0", "find\0", "getMore\0"];
            if reads.iter().any(has) && has(&DATABASE) {
                write.lock().unwrap()(request);
            }
            true
        });
        let path = format!("{}/{name}", self.folder.path().display());
        let form = if name.contains("archive") { "archive" } else { "out" };
        let mut flags = vec!["--oplog", "--numParallelCollections=1"];
        flags.extend(name.ends_with(".gz").then_some("--gzip"));
        tool("mongodump", &proxy.uri(""), &[&flags[..], &[&format!("--{form}={path}")]].concat());
        path
    }

    /// Dumps the set, with `write` run after its definitions were read and before its documents are.
    fn dump_around(&self, name: &str, write: impl FnOnce() + Send + 'static) -> String {
        let mut write = Some(write);
        self.dump(name, move |request| {
            if let Some(write) = write.take_if(|_| find(request, b"find\0").is_some()) {
                write();
            }
        })
    }

    fn restore(&self, dump: &str, flags: &[&str]) {
        restore(&self.standalone, dump, flags);
    }

    fn verify(&self, dump: &str, flags: &[&str]) -> Outcome {
        verify(dump, &self.standalone.uri(), flags)
    }
}

/// Restores a dump in place of whatever the server has.
fn restore(server: &Deployment, dump: &str, flags: &[&str]) {
    let client = server.client().unwrap();
    for name in client.list_database_names().run().unwrap() {
        if name.starts_with(DATABASE) {
            client.database(&name).drop().run().unwrap();
        }
    }
    let form = if Path::new(dump).is_dir() { "dir" } else { "archive" };
    let input = format!("--{form}={dump}");
    let gzip = Vec::from_iter(dump.ends_with(".gz").then_some("--gzip"));
    tool("mongorestore", &server.uri(), &[flags, &gzip, &[&input]].concat());
}

/// Writes documents end to end, as a dump's file has them.
fn write_file(path: &str, documents: impl IntoIterator<Item = RawDocumentBuf>) {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, Vec::from_iter(documents.into_iter().flat_map(|it| it.into_bytes()))).unwrap();
}

/// Adds a collection with an index on `_id` to a dump's folder.
fn write_collection(
    dump: &str,
    name: &str,
    options: &str,
    documents: impl IntoIterator<Item = RawDocumentBuf>,
) {
    write_file(&format!("{dump}/{DATABASE}/{name}.bson"), documents);
    let index = r#"{"v": 2, "key": {"_id": 1}, "name": "_id_"}"#;
    let metadata = format!(r#"{{"options": {options}, "indexes": [{index}]}}"#);
    fs::write(format!("{dump}/{DATABASE}/{name}.metadata.json"), metadata).unwrap();
}

#[test]
fn a_restore_that_leaves_out_the_oplog_is_different() {
    let Some(build) = Build::version_for_test(bsonhash_testbed::STANDARD_VERSION) else { return };
    let rig = Rig::new(&build);
    for name in ["folder", "folder.gz", "archive", "archive.gz"] {
        let source = rig.source();
        source.database.drop().run().unwrap();
        source.insert("large", numbered(300));
        source.insert("small", numbered(1));
        // The collection that is read second writes to the one that was read first.
        let mut read = Vec::new();
        let dump = rig.dump(name, move |request| {
            if find(request, b"find\0").is_some() {
                read.push(if find(request, b"large\0").is_some() { "large" } else { "small" });
                if let [first, .., last] = read[..]
                    && first != last
                    && read.iter().filter(|it| **it == last).count() == 1
                {
                    source.collection(first).insert_one(doc! { "_id": -1 }).run().unwrap();
                }
            }
        });
        rig.restore(&dump, &[]);
        let outcome = rig.verify(&dump, &[]);
        outcome.exits(1).says("source: the dump has an oplog").says(r#""replayed""#);
        let [missing] = &outcome.differences[..] else { panic!("{}", outcome.said) };
        assert!(summary(missing).ends_with(" missing -1"));
        rig.verify(&dump, &["--count-only"]).exits(1).says("document count");

        rig.restore(&dump, &["--oplogReplay"]);
        rig.verify(&dump, &[]).is_same();
        rig.verify(&dump, &["--count-only"]).exits(3);
        rig.verify(&dump, &["--sample=5"]).exits(3);
        verify(&rig.set.uri(), &dump, &["--ignore-field-order"]).is_same();
        if name.starts_with("folder") {
            verify(&format!("{dump}/{DATABASE}"), &rig.target().uri, &[]).is_same();
        }
    }
}
