//! What `mongodump --out` writes: a folder for each database, and two files for each collection.

use std::collections::BTreeMap;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bsonhash_dump::{Batch, DocumentReader};
use parking_lot::Mutex;

use super::catalog::{self, Catalog};
use super::files::{Files, by_collection, name_of};
use super::table::{Dumped, Rescans, Storage, Visit};
use crate::endpoint::{Content, Disclosure, Endpoint, Facts, Listing, Reading, Table};
use crate::model::Namespace;

pub struct Folder {
    path: PathBuf,
    /// Set if the folder is one database's, and not a whole dump.
    database: Option<String>,
    /// The latest listing of its files.
    catalog: Mutex<Catalog<Files>>,
    has_oplog: bool,
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        // It has a `storage.bson`, and would pass for one database's folder.
        ensure!(
            !path.join("WiredTiger.turtle").exists(),
            "this is a server's own data folder; start a server on it, and give that server's URI"
        );
        let mut loose = by_collection(path)?;
        // `mongodump --oplog` writes this beside the databases, with no metadata.
        let has_oplog = loose.get("oplog").is_some_and(|it| !it.has_metadata());
        if has_oplog {
            loose.remove("oplog");
        }
        let mut databases = databases_in(path)?;
        let database = match (loose.keys().next(), databases.keys().next()) {
            (None, None) => bail!(
                "there are no .bson files in this folder or one level below; give the folder that \
                 `mongodump --out` wrote"
            ),
            (None, Some(_)) => None,
            (Some(_), None) => Some(name_of(&path.canonicalize()?)),
            // Taken for either, it would have files that were never compared.
            (Some(collection), Some(database)) => bail!(
                "it has a collection's files ({collection}) beside a database's folder \
                 ({database}); move away whichever is not part of the dump"
            ),
        };
        databases.extend(database.clone().map(|name| (name, loose)));
        let mut catalog = Catalog::new();
        for (database, collections) in databases {
            for (name, files) in collections {
                catalog.add(Namespace::new(&database, &name), files.read_metadata(), files);
            }
        }
        Ok(Self { path: path.into(), database, catalog: Mutex::new(catalog), has_oplog })
    }
}

/// The folders in `path` that hold collections.
fn databases_in(path: &Path) -> Result<BTreeMap<String, BTreeMap<String, Files>>> {
    let mut databases = BTreeMap::new();
    for entry in fs::read_dir(path)? {
        let path = entry?.path();
        if path.is_dir() {
            databases.insert(name_of(&path), by_collection(&path).with_context(|| name_of(&path))?);
        }
    }
    databases.retain(|_, collections| !collections.is_empty());
    Ok(databases)
}

impl Endpoint for Folder {
    fn describe(&self) -> String {
        format!("{} (mongodump folder)", self.path.display())
    }

    fn database(&self) -> Option<&str> {
        self.database.as_deref()
    }

    fn refresh(&self) -> Result<()> {
        let now = Self::open(&self.path).with_context(|| self.path.display().to_string())?;
        ensure!(now.database == self.database, "{} was replaced during the run", self.describe());
        *self.catalog.lock() = now.catalog.into_inner();
        Ok(())
    }

    fn databases(&self) -> Result<Vec<String>> {
        Ok(self.catalog.lock().databases())
    }

    fn list(&self, database: &str) -> Result<Vec<Listing>> {
        Ok(self.catalog.lock().list(database))
    }

    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>> {
        let (catalog, is_view) = (self.catalog.lock(), listing.content == Content::Nothing);
        let files = catalog.place(listing)?;
        let path = if is_view { files.metadata()? } else { files.data()? }.to_owned();
        drop(catalog);
        let mut facts = catalog::facts(listing, &path)?;
        let file = DataFile { path, rescans: Rescans::default() };
        if !is_view {
            file.estimate(&mut facts)?;
        }
        Ok(Box::new(Dumped::new(file, reading, facts)?))
    }

    fn disclosure(&self) -> Disclosure {
        super::disclosure(self.has_oplog)
    }
}

struct DataFile {
    path: PathBuf,
    rescans: Rescans,
}

impl DataFile {
    /// Guesses the collection's size from the file's, and from its first documents.
    fn estimate(&self, facts: &mut Facts) -> Result<()> {
        const USUAL_COMPRESSION: u64 = 4;
        let (mut documents, mut bytes) = (0, 0);
        self.scan(&mut |_, document| {
            (documents, bytes) = (documents + 1, bytes + document.len() as u64);
            Ok(if bytes < 64 << 10 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        let is_gzipped = self.path.extension().is_some_and(|it| it == "gz");
        let size = fs::metadata(&self.path)?.len();
        facts.bytes = size * if is_gzipped { USUAL_COMPRESSION } else { 1 };
        facts.documents = facts.bytes * documents / bytes.max(1);
        Ok(())
    }
}

impl Storage for DataFile {
    fn path(&self) -> &Path {
        &self.path
    }

    fn scan(&self, visit: &mut Visit) -> Result<()> {
        let mut scan = || {
            let (mut reader, mut batch) = (DocumentReader::open(&self.path)?, Batch::default());
            while reader.read_batch(&mut batch)? {
                for document in batch.documents() {
                    document.validate()?;
                    if visit(document.position.number, document.bytes)?.is_break() {
                        return Ok(());
                    }
                }
            }
            anyhow::Ok(())
        };
        scan().with_context(|| self.path.display().to_string())
    }

    fn may_scan_again(&self) -> bool {
        self.rescans.take_one()
    }
}
