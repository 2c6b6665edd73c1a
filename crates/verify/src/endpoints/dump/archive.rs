//! What `mongodump --archive` writes: every collection, interleaved in one stream.
//!
//! Reading the stream once for each collection would be quadratic. So one pass digests them all,
//! and if any differs, one more pass spools the entries of all.
//!
//! An oplog comes last, and has to be known before any collection is. It is read in a pass of its own,
//! whose digests are used if the oplog turns out to have no writes.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bsonhash_dump::{ArchiveError, ArchiveReader, Format};
use parking_lot::Mutex;

use super::catalog::{self, Catalog, Place};
use super::collections::Collections;
use super::oplog::{Loader, Replay, Writes};
use super::table::{self, Dumped, Rescans, Storage, Visit, with_id_first};
use super::{metadata, version};
use crate::diff::ttl;
use crate::endpoint::{
    Content, Digest, Disclosure, Endpoint, Entry, EntrySink, Facts, Listing, Reading, Table,
    Version,
};
use crate::model::expiry::Expiry;
use crate::model::{Namespace, Rules, Sides};
use crate::sort::spool::{self, Spool};

/// Bytes of entries, of all members together, that wait in memory for the spool.
const SPOOL_BUFFER: usize = 4 << 20;

pub struct Archive {
    path: PathBuf,
    /// The file's version from before anything was read, since each pass is made only once.
    version: Version,
    /// Its members, which are numbered as collections are.
    members: Vec<bsonhash_dump::Member>,
    /// The member that is the oplog.
    oplog: Option<usize>,
    /// Unset until it is first needed, since reading an oplog takes time.
    catalog: OnceLock<Result<Catalog, String>>,
    totals: Passes<Vec<Total>>,
    entries: Passes<Spooled>,
    rescans: Rescans,
}

/// Every collection's entries.
struct Spooled {
    spool: Spool,
    /// Where in the spool each collection's entries are.
    places: Vec<Vec<Range<u64>>>,
    /// Each collection's own TTL rules, by which its entries expire.
    expiries: Vec<Expiry>,
}

/// A collection's digest and its size in bytes.
type Total = (Digest, u64);

fn add(total: &mut Total, document: &[u8], rules: &Rules) -> Result<()> {
    total.0.add(rules.term(document)?);
    total.1 += document.len() as u64;
    Ok(())
}

/// The outcome of a pass, under each set of rules that it has been asked for. TTL rules are left
/// out, since each collection can have its own.
struct Passes<T>(Mutex<Vec<(Rules, Outcome<T>)>>);

type Outcome<T> = Result<Arc<T>, String>;

impl<T> Passes<T> {
    fn get(&self, rules: &Rules, pass: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let (mut passes, rules) = (self.0.lock(), &rules.with_expiry(Expiry::default()));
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
        let version = version::of([version::identity(path)?]);
        let members = match ArchiveReader::new(File::open(path)?) {
            Err(ArchiveError::WrongFormat(Some(Format::Text))) => bail!(
                "not a mongodump archive, but text such as mongoexport's JSON or CSV, which does not \
                 keep every type or any index; take a dump with mongodump, or import the file and \
                 give that server's URI"
            ),
            Err(ArchiveError::WrongFormat(Some(format))) => {
                bail!("not a mongodump archive: {format}")
            }
            Err(ArchiveError::WrongFormat(None)) => bail!(
                "not a mongodump archive; for a .bson or .bin file, give its folder and --include"
            ),
            reader => reader?.members().to_vec(),
        };
        Ok(Self {
            path: path.into(),
            version,
            oplog: members.iter().position(|it| it.database.is_empty()),
            members,
            catalog: OnceLock::new(),
            totals: Passes(Mutex::default()),
            entries: Passes(Mutex::default()),
            rescans: Rescans::default(),
        })
    }

    fn catalog(&self) -> Result<&Catalog> {
        let read = || self.read_catalog().map_err(|error| format!("{error:#}"));
        self.catalog.get_or_init(read).as_ref().map_err(|why| anyhow!("{why}"))
    }

    fn read_catalog(&self) -> Result<Catalog> {
        let dumped = Collections::dumped(self.members.iter().map(|member| {
            let namespace = Namespace::new(&member.database, &member.collection);
            (namespace, metadata::parse(member.metadata.as_bytes()))
        }));
        let Some(oplog) = self.oplog else { return Ok(Catalog::new(dumped)) };
        let (mut loader, rules) = (Loader::new(dumped, None)?, Rules::default());
        let mut totals = vec![Total::default(); self.members.len()];
        let _ = self.each_document(|member, document| {
            if member == oplog {
                loader.push(document)?;
            } else {
                add(&mut totals[member], &with_id_first(document)?, &rules)?;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let catalog = Catalog::new(loader.finish()?);
        if catalog.places().all(|place| place.writes.is_none()) {
            totals.resize(self.numbers(&catalog), Total::default());
            self.totals.get(&rules, || Ok(totals))?;
        }
        Ok(catalog)
    }

    /// One more than the highest number of any collection.
    fn numbers(&self, catalog: &Catalog) -> usize {
        catalog.places().map(|place| place.number + 1).fold(self.members.len(), usize::max)
    }

    /// Visits every document as it was dumped, with its member.
    fn each_document(
        &self,
        mut visit: impl FnMut(usize, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut scan = || {
            let mut reader = ArchiveReader::new(File::open(&self.path)?)?;
            ensure!(reader.members().len() == self.members.len(), "it changed during the run");
            while let Some((member, document)) = reader.next_document()? {
                if visit(member, document)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            anyhow::Ok(ControlFlow::Continue(()))
        };
        scan().with_context(|| self.path.display().to_string())
    }

    /// Visits every document as it is restored, with its collection's number and its position in that.
    fn scan(&self, mut visit: impl FnMut(usize, u64, &[u8]) -> Result<()>) -> Result<()> {
        let catalog = self.catalog()?;
        // A member that the oplog drops has no replay, and nor has the oplog.
        let mut replays = Vec::from_iter((0..self.numbers(catalog)).map(|_| None));
        for place in catalog.places().filter(|place| Some(place.number) != self.oplog) {
            replays[place.number] = Some(Replay::new(place.writes.as_ref()));
        }
        let mut visit = |number, position, document: &[u8]| {
            visit(number, position, document).map(ControlFlow::Continue)
        };
        let _ = self.each_document(|member, document| match &mut replays[member] {
            Some(replay) => replay.push(document, &mut |position, it| visit(member, position, it)),
            None => Ok(ControlFlow::Continue(())),
        })?;
        for (number, replay) in replays.into_iter().enumerate() {
            let Some(replay) = replay else { continue };
            replay.finish(&mut |position, document| visit(number, position, document))?;
        }
        Ok(())
    }

    fn totals(&self, rules: &Rules) -> Result<Arc<Vec<Total>>> {
        let catalog = self.catalog()?;
        self.totals.get(rules, || {
            let mut totals = vec![Total::default(); self.numbers(catalog)];
            self.scan(|number, _, document| add(&mut totals[number], document, rules))?;
            Ok(totals)
        })
    }

    fn spool_entries(&self, rules: &Rules) -> Result<Spooled> {
        let (mut spool, expiries) = (Spool::new()?, self.own_expiries()?);
        let rules = Vec::from_iter(expiries.iter().map(|own| rules.with_expiry(own.clone())));
        let mut places = vec![Vec::new(); self.numbers(self.catalog()?)];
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
            spool::encode(table::entry(document, position, &rules[member])?, buffer);
            buffered += buffer.len() - before;
            if buffered >= SPOOL_BUFFER {
                buffered = 0;
                flush(&mut buffers)?;
            }
            Ok(())
        })?;
        flush(&mut buffers)?;
        Ok(Spooled { spool, places, expiries })
    }

    /// Each collection's TTL rules, by its number.
    fn own_expiries(&self) -> Result<Vec<Expiry>> {
        let catalog = self.catalog()?;
        let mut expiries = vec![Expiry::default(); self.numbers(catalog)];
        // What cannot be listed or described is never asked for its entries.
        for listing in catalog.databases().iter().flat_map(|name| catalog.list(name)).flatten() {
            if let (Ok(place), Ok(facts)) =
                (catalog.place(&listing), catalog::facts(&listing, &self.path))
            {
                expiries[place.number] =
                    ttl::shared(Sides::new(|_| &facts), listing.content == Content::Buckets);
            }
        }
        Ok(expiries)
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
        Ok(self.catalog()?.databases())
    }

    fn list(&self, database: &str) -> Result<Vec<Listing>> {
        self.catalog()?.list(database)
    }

    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>> {
        let place = self.catalog()?.place(listing)?;
        let (digest, bytes) = self.totals(&reading.rules)?[place.number];
        let facts = Facts {
            documents: digest.count,
            counted: true,
            bytes,
            version: self.version.clone(),
            ..catalog::facts(listing, &self.path)?
        };
        Ok(Box::new(Dumped::new(Member { archive: self, place }, reading, facts)?))
    }

    fn disclosure(&self) -> Disclosure {
        super::disclosure(self.oplog.map(|_| &*self.path))
    }
}

struct Member<'a> {
    archive: &'a Archive,
    place: &'a Place,
}

impl Storage for Member<'_> {
    fn version(&self) -> Result<Version> {
        Ok(version::of([version::identity(&self.archive.path)?]))
    }

    fn writes(&self) -> Option<&Writes> {
        self.place.writes.as_ref()
    }

    fn scan(&self, visit: &mut Visit) -> Result<()> {
        let mut replay = Replay::new(self.writes());
        let flow = self.archive.each_document(|member, document| {
            if member == self.place.number {
                replay.push(document, visit)
            } else {
                Ok(ControlFlow::Continue(()))
            }
        })?;
        if flow.is_break() { Ok(()) } else { replay.finish(visit) }
    }

    fn may_scan_again(&self) -> bool {
        self.archive.rescans.take_one()
    }

    fn digest(&self, rules: &Rules, read: &dyn Fn(u64)) -> Result<Digest> {
        let (digest, _) = self.archive.totals(rules)?[self.place.number];
        read(digest.count);
        Ok(digest)
    }

    fn entries(&self, rules: &Rules, sink: &mut EntrySink) -> Result<()> {
        let spooled = self.archive.entries.get(rules, || self.archive.spool_entries(rules))?;
        let (number, can_expire) = (self.place.number, !rules.expiry.is_empty());
        if can_expire && rules.expiry != spooled.expiries[number] {
            // The other side has only some of its TTL rules.
            return table::scan_entries(self, rules, sink);
        }
        for place in &spooled.places[number] {
            let mut reader = spooled.spool.read(place.clone());
            while reader.advance()? {
                let entry = reader.entry.borrowed();
                sink(Entry { expires: entry.expires.filter(|_| can_expire), ..entry })?;
            }
        }
        Ok(())
    }
}
