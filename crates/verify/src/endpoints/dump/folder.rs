//! What `mongodump --out` writes: a folder for each database, and two files for each collection.

use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bsonhash_dump::{Batch, DocumentReader};
use parking_lot::Mutex;

use super::catalog::{self, Catalog};
use super::collections::Collections;
use super::layout::{Found, Layout};
use super::oplog::{Loader, Replay, Writes};
use super::table::{Dumped, Rescans, Storage, Visit};
use super::version;
use crate::endpoint::{Content, Disclosure, Endpoint, Facts, Listing, Reading, Table, Version};

pub struct Folder {
    path: PathBuf,
    /// Set if the folder is one database's, and not a whole dump.
    database: Option<String>,
    /// Its oplog, when its files were last listed.
    oplog: Mutex<Option<PathBuf>>,
    /// Absent until it is first needed, since reading an oplog takes time.
    contents: Mutex<Option<Arc<Contents>>>,
}

/// The folder as it was last listed, with its oplog applied.
struct Contents {
    found: Found,
    /// The identities of the metadata files, from before they were read.
    definitions: Vec<Option<String>>,
    /// The identity of the oplog's file, from before it was read.
    oplog: Option<String>,
    catalog: Catalog,
}

impl Folder {
    pub fn new(path: &Path, found: Found) -> Self {
        let Found { database, oplog, .. } = found;
        Self { path: path.into(), database, oplog: oplog.into(), contents: Mutex::default() }
    }

    fn contents(&self) -> Result<Arc<Contents>> {
        let known = self.contents.lock().clone();
        known.map_or_else(|| self.list_again(), Ok)
    }

    /// Lists the files. The metadata and the oplog are read again only if they have changed.
    fn list_again(&self) -> Result<Arc<Contents>> {
        let mut latest = self.contents.lock();
        let found =
            match Layout::read(&self.path).with_context(|| self.path.display().to_string())? {
                Layout::Files(found) if found.database == self.database => found,
                _ => bail!("{} was replaced during the run", self.describe()),
            };
        let definitions = found
            .collections
            .iter()
            .map(|(_, files)| files.metadata().and_then(version::identity).ok());
        let definitions = Vec::from_iter(definitions);
        let oplog = found.oplog.as_deref().map(version::identity).transpose()?;
        if let Some(known) = &*latest
            && (&known.found, &known.definitions, &known.oplog) == (&found, &definitions, &oplog)
        {
            return Ok(known.clone());
        }
        self.oplog.lock().clone_from(&found.oplog);
        let catalog = read_catalog(&found)?;
        Ok(latest.insert(Arc::new(Contents { found, definitions, oplog, catalog })).clone())
    }
}

fn read_catalog(found: &Found) -> Result<Catalog> {
    let dumped = found.collections.iter().map(|(name, it)| (name.clone(), it.read_metadata()));
    let dumped = Collections::dumped(dumped);
    let Some(oplog) = &found.oplog else { return Ok(Catalog::new(dumped)) };
    let mut loader = Loader::new(dumped, found.database.as_deref())?;
    let read = each_document(oplog, |entry| loader.push(entry).map(ControlFlow::Continue));
    read.and_then(|_| loader.finish()).map(Catalog::new)
}

/// Visits each document of a file in order, with its structure checked.
fn each_document(
    path: &Path,
    mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let mut scan = || {
        let (mut reader, mut batch) = (DocumentReader::open(path)?, Batch::default());
        while reader.read_batch(&mut batch)? {
            for document in batch.documents() {
                document.validate()?;
                if visit(document.bytes)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        anyhow::Ok(ControlFlow::Continue(()))
    };
    scan().with_context(|| path.display().to_string())
}

impl Endpoint for Folder {
    fn describe(&self) -> String {
        format!("{} (mongodump folder)", self.path.display())
    }

    fn database(&self) -> Option<&str> {
        self.database.as_deref()
    }

    fn refresh(&self) -> Result<()> {
        self.list_again().map(drop)
    }

    fn databases(&self) -> Result<Vec<String>> {
        Ok(self.contents()?.catalog.databases())
    }

    fn list(&self, database: &str) -> Result<Vec<Listing>> {
        self.contents()?.catalog.list(database)
    }

    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>> {
        let (contents, is_view) = (self.contents()?, listing.content == Content::Nothing);
        let place = contents.catalog.place(listing)?;
        let files = contents.found.collections.get(place.number).map(|it| &it.1);
        let path = files.map(|it| if is_view { it.metadata() } else { it.data() }).transpose()?;
        let oplog = contents.found.oplog.as_deref();
        let mut facts = catalog::facts(listing, path.or(oplog).context("it is not in the dump")?)?;
        let identity = path.map(version::identity).transpose()?;
        facts.version = version::of(identity.into_iter().chain(contents.oplog.clone()));
        let sources = Sources {
            file: path.map(PathBuf::from),
            oplog: oplog.map(PathBuf::from),
            writes: place.writes.clone(),
            rescans: Rescans::default(),
        };
        if !is_view {
            sources.estimate(&mut facts)?;
        }
        Ok(Box::new(Dumped::new(sources, reading, facts)?))
    }

    fn disclosure(&self) -> Disclosure {
        super::disclosure(self.oplog.lock().as_deref())
    }
}

/// Where a collection's documents come from.
struct Sources {
    /// Absent if the oplog created the collection.
    file: Option<PathBuf>,
    oplog: Option<PathBuf>,
    writes: Option<Writes>,
    rescans: Rescans,
}

impl Sources {
    /// Guesses the collection's size from the file's, and from its first documents.
    fn estimate(&self, facts: &mut Facts) -> Result<()> {
        const USUAL_COMPRESSION: u64 = 4;
        let Some(file) = &self.file else {
            facts.documents = self.writes.as_ref().map_or(0, Writes::count);
            return Ok(());
        };
        let (mut documents, mut bytes) = (0, 0);
        let _ = each_document(file, |document| {
            (documents, bytes) = (documents + 1, bytes + document.len() as u64);
            Ok(if bytes < 64 << 10 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        let is_gzipped = file.extension().is_some_and(|it| it == "gz");
        facts.bytes = fs::metadata(file)?.len() * if is_gzipped { USUAL_COMPRESSION } else { 1 };
        facts.documents = facts.bytes * documents / bytes.max(1);
        Ok(())
    }
}

impl Storage for Sources {
    fn version(&self) -> Result<Version> {
        let identities = self.file.iter().chain(&self.oplog).map(|it| version::identity(it));
        Ok(version::of(identities.collect::<Result<Vec<_>>>()?))
    }

    fn writes(&self) -> Option<&Writes> {
        self.writes.as_ref()
    }

    fn scan(&self, visit: &mut Visit) -> Result<()> {
        let mut replay = Replay::new(self.writes());
        if let Some(file) = &self.file
            && each_document(file, |document| replay.push(document, visit))?.is_break()
        {
            return Ok(());
        }
        replay.finish(visit)
    }

    fn may_scan_again(&self) -> bool {
        self.rescans.take_one()
    }
}
