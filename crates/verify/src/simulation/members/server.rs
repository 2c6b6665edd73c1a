//! A member's server, which answers from a [`History`] at the simulated clock's time.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Error, Result, bail, ensure};
use bson::rawdoc;
use fastrand::Rng;
use parking_lot::Mutex;

use super::history::{History, KEYS, UNINDEXED_KEY};
use crate::endpoint::feed::Time;
use crate::endpoint::*;
use crate::members::{Position, Server};
use crate::model::{Aspect, Namespace, Rules, Value};
use crate::runtime::Runtime;
use crate::simulation::time::Clock;

/// What the members of one set share.
pub struct World {
    pub history: History,
    pub clock: Clock,
    pub rng: Mutex<Rng>,
    /// How many documents each member has given, in digests and in scans.
    pub reads: Mutex<Vec<u64>>,
    /// The most documents that one query has read.
    pub largest_read: Mutex<u64>,
    /// For each member, how many snapshots of the whole collection outlasted its history.
    pub outlasting_reads: Mutex<Vec<u32>>,
}

#[derive(Debug, thiserror::Error)]
#[error("the snapshot is too old")]
struct SnapshotTooOld;

pub struct SimulatedServer {
    pub world: Arc<World>,
    pub id: usize,
}

/// A cluster time for some milliseconds.
fn cluster_time(millis: u64) -> Time {
    Time(((millis / 1000) << 32) | (millis % 1000))
}

fn millis(Time(time): Time) -> u64 {
    (time >> 32) * 1000 + u64::from(time as u32)
}

impl SimulatedServer {
    /// Takes a request's time, or fails as a request can. Returns how far the member has applied.
    fn answer(&self) -> Result<u64> {
        let World { history, clock, rng, .. } = &*self.world;
        let delay = rng.lock().u64(0..8);
        clock.sleep(Duration::from_millis(delay));
        let (member, now) = (&history.members[self.id], clock.wall_clock());
        ensure!(now < super::DEADLINE, "the check has hung");
        let is_flaky = member.flakiness.is_some_and(|rarity| rng.lock().u32(0..rarity) == 0);
        if is_flaky || member.down.is_some_and(|down| down <= now) {
            bail!(Transient("connection refused".into()));
        }
        Ok(history.applied(self.id, now))
    }

    fn metadata(&self, applied: u64) -> Metadata {
        let history = &self.world.history;
        let (member, mut indexes) = (&history.members[self.id], Properties::new());
        if let Some(begun) = history.index_build.filter(|begun| *begun <= applied) {
            let is_building = applied < begun + member.build_time;
            let index = if is_building {
                rawdoc! { "incomplete": true }
            } else {
                rawdoc! {}
            };
            indexes.insert("index built".into(), Value::of(index));
        }
        indexes
            .extend(member.has_extra_index.then(|| ("index extra".into(), Value::of(rawdoc! {}))));
        Metadata { aspects: [(Aspect::Indexes, Ok(indexes))].into(), ..Metadata::default() }
    }
}

impl Server for SimulatedServer {
    fn endpoint(&self) -> &dyn Endpoint {
        self
    }

    fn position(&self) -> Result<Position> {
        let applied = self.answer()?;
        let committed = self.world.history.window.map(|_| cluster_time(applied - 2));
        Ok(Position { applied: cluster_time(applied), committed, config_version: 1 })
    }

    fn is_snapshot_too_old(&self, error: &Error) -> bool {
        error.is::<SnapshotTooOld>()
    }
}

impl Endpoint for SimulatedServer {
    fn describe(&self) -> String {
        self.id.to_string()
    }

    fn database(&self) -> Option<&str> {
        None
    }

    fn databases(&self) -> Result<Vec<String>> {
        self.answer().map(|_| vec!["d".into()])
    }

    fn list(&self, database: &str) -> Result<Vec<Listing>> {
        let exists = !self.world.history.is_dropped_at(self.answer()?);
        let namespace = Namespace::new(database, "c");
        let listing = Listing { namespace, content: Content::Documents, record: Vec::new() };
        Ok(Vec::from_iter(exists.then_some(listing)))
    }

    fn open(&self, _: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>> {
        let (history, applied) = (&self.world.history, self.answer()?);
        ensure!(!history.is_dropped_at(applied), "no such collection");
        let is_filtered = reading.filter.is_some();
        let facts = Facts {
            documents: history.documents(self.id, applied).len() as u64,
            counted: !is_filtered,
            bytes: if history.is_huge { 3 << 30 } else { 0 },
            key_order: (!history.lacks_key_order).then_some(KeyOrder { collation: None }),
            keeps_order: history.is_capped,
            metadata: self.metadata(applied).into(),
            ..Facts::default()
        };
        Ok(Box::new(SimulatedTable { server: self, facts, snapshot: None, is_filtered }))
    }
}

struct SimulatedTable<'a> {
    server: &'a SimulatedServer,
    facts: Facts,
    snapshot: Option<u64>,
    /// A simulated filter selects nothing, though its queries read as much as any.
    is_filtered: bool,
}

impl SimulatedTable<'_> {
    /// A part's documents. Each half of the keys is read at a moment of its own. Like a real server,
    /// this gives nothing for a collection that it has dropped, even at an earlier snapshot.
    fn read(&self, part: &Part) -> Result<Vec<(Value, Vec<u8>)>> {
        let (history, mut found) = (&self.server.world.history, Vec::new());
        let number = |bound: &Option<Value>| bound.as_ref().and_then(Value::integer);
        let is_selected = |key: i32| match part {
            Part::Range(None, None) => true,
            _ if key == UNINDEXED_KEY => false,
            Part::Range(from, to) => {
                (number(from).unwrap_or(0)..number(to).unwrap_or(i64::MAX)).contains(&key.into())
            }
            Part::Points(points) => points.iter().any(|it| it.bytes == key.to_le_bytes()),
        };
        let is_whole_snapshot = *part == Part::WHOLE && self.snapshot.is_some();
        assert!(!(is_whole_snapshot && history.is_huge), "a snapshot was held over gigabytes");
        for keys in [0..KEYS / 4, KEYS / 4..i32::MAX] {
            let applied = self.server.answer()?;
            if history.is_dropped_at(applied) {
                ensure!(found.is_empty(), "the query's plan was killed");
                return Ok(found);
            }
            let time = self.snapshot.unwrap_or(applied);
            assert!(time <= applied, "a snapshot was asked for that the member has not reached");
            if applied - time > history.window.unwrap_or(0) {
                self.server.world.outlasting_reads.lock()[self.server.id] +=
                    u32::from(is_whole_snapshot);
                bail!(SnapshotTooOld);
            }
            for (&key, &value) in history.documents(self.server.id, time).range(keys) {
                let document = || rawdoc! { "_id": key, "value": value }.into_bytes();
                found.extend(is_selected(key).then(|| (Value::of(key), document())));
            }
        }
        self.server.world.reads.lock()[self.server.id] += found.len() as u64;
        let mut largest = self.server.world.largest_read.lock();
        *largest = (*largest).max(found.len() as u64);
        Ok(if self.is_filtered { Vec::new() } else { found })
    }
}

impl Table for SimulatedTable<'_> {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn count(&self) -> Result<u64> {
        Ok(self.read(&Part::Range(Some(Value::of(0)), None))?.len() as u64)
    }

    fn digest(&self, part: &Part, read: &dyn Fn(u64)) -> Result<Digest> {
        Digest::of(read, |add| {
            let documents = self.read(part)?;
            documents.iter().try_for_each(|(_, it)| Rules::default().term(it).map(&mut *add))
        })
    }

    fn entries(&self, part: &Part, sink: &mut EntrySink) -> Result<()> {
        let documents = self.read(part)?;
        if documents.is_empty() && self.server.world.history.is_dropped_at(self.server.answer()?) {
            return Err(Error::new(Vanished).context(Transient("the collection is gone".into())));
        }
        let World { history, clock, .. } = &*self.server.world;
        let time = self.snapshot.unwrap_or(history.applied(self.server.id, clock.wall_clock()));
        documents.iter().try_for_each(|(key, document)| {
            let position = history.position(key.integer().unwrap() as i32, time);
            sink(Entry::new(key.borrowed(), Rules::default().hash(document)?, position))
        })
    }

    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()> {
        let documents = self.read(&Part::points(wanted.iter().map(|entry| entry.key.owned())))?;
        documents.iter().try_for_each(|(key, document)| sink(key.borrowed(), document).map(drop))
    }

    fn version(&self) -> Result<Version> {
        Ok(Version::default())
    }

    fn account(&self) -> Account {
        Account::default()
    }

    fn served(&self) -> Option<&dyn Served> {
        Some(self)
    }

    fn at(&self, time: Time) -> Result<Option<Box<dyn Table + '_>>> {
        let (facts, snapshot) = (self.facts.clone(), Some(millis(time)));
        Ok(Some(Box::new(SimulatedTable { facts, snapshot, ..*self })))
    }
}

impl Served for SimulatedTable<'_> {
    fn definition(&self) -> Result<Metadata> {
        Ok(self.server.metadata(self.server.answer()?))
    }

    fn count_without_index(&self) -> Result<u64> {
        Ok(self.read(&Part::WHOLE)?.len() as u64)
    }

    fn split(&self, range: &Part, ranges: u64) -> Result<Vec<Value>> {
        let Part::Range(from, None) = range else { bail!("only a last range is cut") };
        let keys = from.as_ref().and_then(Value::integer).unwrap_or(0) as i32..KEYS;
        let step = (keys.len() / ranges as usize).max(1);
        Ok(keys.step_by(step).skip(1).map(Value::of).collect())
    }

    fn date(&self) -> Result<i64> {
        bail!("a check of members needs no date")
    }

    fn fits_ranges(&self) -> Result<bool> {
        Ok(true)
    }

    fn sample(&self, _: u64) -> Result<Vec<Value>> {
        bail!("a check of members takes no sample")
    }

    fn entries_near(&self, points: &Part, sink: &mut EntrySink) -> Result<()> {
        self.entries(points, sink)
    }

    fn each_document(&self, _: &Part, _: &mut ScanSink) -> Result<()> {
        bail!("a check of members converts no documents")
    }
}
