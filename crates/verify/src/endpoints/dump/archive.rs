//! What `mongodump --archive` writes: every collection, interleaved in one stream.
//!
//! Reading the stream once for each collection would be quadratic. So one pass digests them all,
//! and if any differs, one more pass spools the entries of all.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail};
use bsonhash_dump::{ArchiveError, ArchiveReader};
use parking_lot::Mutex;

use super::catalog::{self, Catalog};
use super::table::{self, Dumped, Rescans, Storage, Visit};
use crate::endpoint::{
    Digest, Disclosure, Endpoint, EntrySink, Facts, Listing, Reading, Table, Version,
};
use crate::model::{Namespace, Rules};
use crate::sort::spool::{self, Spool};

/// Bytes of entries, of all members together, that wait in memory for the spool.
const SPOOL_BUFFER: usize = 4 << 20;

pub struct Archive {
    path: PathBuf,
    /// The file's version from before anything was read, since each pass is made only once.
    version: Version,
    /// Each collection, and its index among the archive's members.
    catalog: Catalog<usize>,
    members: usize,
    has_oplog: bool,
    /// Each member's digest and size in bytes.
    totals: Passes<Vec<(Digest, u64)>>,
    /// Where each member's entries are in a spool.
    entries: Passes<(Spool, Vec<Vec<Range<u64>>>)>,
    rescans: Rescans,
}

/// The outcome of a pass, under each set of rules that it has been asked for.
struct Passes<T>(Mutex<Vec<(Rules, Outcome<T>)>>);

type Outcome<T> = Result<Arc<T>, String>;

impl<T> Passes<T> {
    fn get(&self, rules: &Rules, pass: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut passes = self.0.lock();
        let index = passes.iter().position(|it| it.0 == *rules).unwrap_or_else(|| {
            passes
                .push((rules.clone(), pass().map(Arc::new).map_err(|error| format!("{error:#}"))));
            passes.len() - 1
        });
        passes[index].1.clone().map_err(|why| anyhow!(why))
    }
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let version = catalog::version(path)?;
        let reader = match ArchiveReader::new(File::open(path)?) {
            Err(ArchiveError::WrongFormat) => {
                bail!(
                    "not a mongodump archive; for a .bson file, give its folder and --include; unpack a tar or zip"
                )
            }
            reader => reader?,
        };
        let mut catalog = Catalog::new();
        for (index, member) in reader.members().iter().enumerate() {
            let namespace = Namespace::new(&member.database, &member.collection);
            let metadata = catalog::parse_metadata(member.metadata.as_bytes());
            catalog.add(namespace, metadata, index);
        }
        Ok(Self {
            path: path.into(),
            version,
            catalog,
            has_oplog: reader.members().iter().any(|it| it.database.is_empty()),
            members: reader.members().len(),
            totals: Passes(Mutex::default()),
            entries: Passes(Mutex::default()),
            rescans: Rescans::default(),
        })
    }

    /// Visits every document, with its member and its position in that.
    fn scan(
        &self,
        mut visit: impl FnMut(usize, u64, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut scan = || {
            let mut reader = ArchiveReader::new(File::open(&self.path)?)?;
            let mut positions = vec![0; self.members];
            while let Some((member, document)) = reader.next_document()? {
                let position = positions.get_mut(member).context("it changed during the run")?;
                *position += 1;
                if visit(member, *position, document)?.is_break() {
                    break;
                }
            }
            anyhow::Ok(())
        };
        scan().with_context(|| self.path.display().to_string())
    }

    fn totals(&self, rules: &Rules) -> Result<Arc<Vec<(Digest, u64)>>> {
        self.totals.get(rules, || {
            let mut totals = vec![(Digest::default(), 0); self.members];
            self.scan(|member, _, document| {
                totals[member].0.add(rules.term(document)?);
                totals[member].1 += document.len() as u64;
                Ok(ControlFlow::Continue(()))
            })?;
            Ok(totals)
        })
    }

    fn spool_entries(&self, rules: &Rules) -> Result<(Spool, Vec<Vec<Range<u64>>>)> {
        let (mut spool, mut places) = (Spool::new()?, vec![Vec::new(); self.members]);
        let mut flush = |buffers: &mut BTreeMap<usize, Vec<u8>>| {
            for (member, buffer) in std::mem::take(buffers) {
                places[member].push(spool.append(&buffer)?);
            }
            anyhow::Ok(())
        };
        let (mut buffers, mut buffered) = (BTreeMap::<_, Vec<u8>>::new(), 0);
        self.scan(|member, position, document| {
            let buffer = buffers.entry(member).or_default();
            let before = buffer.len();
            spool::encode(table::entry(document, position, rules)?, buffer);
            buffered += buffer.len() - before;
            if buffered >= SPOOL_BUFFER {
                buffered = 0;
                flush(&mut buffers)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        flush(&mut buffers)?;
        Ok((spool, places))
    }
}

impl Endpoint for Archive {
    fn describe(&self) -> String {
        format!("{} (mongodump archive)", self.path.display())
    }

    fn database(&self) -> Option<&str> {
        None
    }

    fn databases(&self) -> Result<Vec<String>> {
        Ok(self.catalog.databases())
    }

    fn list(&self, database: &str) -> Result<Vec<Listing>> {
        Ok(self.catalog.list(database))
    }

    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>> {
        let &index = self.catalog.place(listing)?;
        let (digest, bytes) = self.totals(&reading.rules)?[index];
        let facts = Facts {
            documents: digest.count,
            counted: true,
            bytes,
            version: self.version.clone(),
            ..catalog::facts(listing, &self.path)?
        };
        Ok(Box::new(Dumped::new(Member { archive: self, index }, reading, facts)?))
    }

    fn disclosure(&self) -> Disclosure {
        super::disclosure(self.has_oplog)
    }
}

struct Member<'a> {
    archive: &'a Archive,
    index: usize,
}

impl Storage for Member<'_> {
    fn path(&self) -> &Path {
        &self.archive.path
    }

    fn scan(&self, visit: &mut Visit) -> Result<()> {
        self.archive.scan(|member, position, document| {
            if member == self.index {
                visit(position, document)
            } else {
                Ok(ControlFlow::Continue(()))
            }
        })
    }

    fn may_scan_again(&self) -> bool {
        self.archive.rescans.take_one()
    }

    fn digest(&self, rules: &Rules, read: &dyn Fn(u64)) -> Result<Digest> {
        let (digest, _) = self.archive.totals(rules)?[self.index];
        read(digest.count);
        Ok(digest)
    }

    fn entries(&self, rules: &Rules, sink: &mut EntrySink) -> Result<()> {
        let (spool, places) =
            &*self.archive.entries.get(rules, || self.archive.spool_entries(rules))?;
        for place in &places[self.index] {
            let mut reader = spool.read(place.clone());
            while reader.advance()? {
                sink(reader.entry.borrowed())?;
            }
        }
        Ok(())
    }
}
