//! One side's true state: its data at every time, its oplog, and its counters.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::endpoint::feed::Time;
use crate::model::expiry::Date;
use crate::model::{Namespace, Value};

/// A collection's name. Its last letter says what kind it is.
pub type Name = &'static str;

pub const NAMES: [Name; 6] = ["a", "b", "c", CAPPED, SERIES, EXPIRING];
/// This collection has a TTL index.
pub const EXPIRING: Name = "expiring";
/// An insert into this collection can drop another document, with no event.
pub const CAPPED: Name = "capped";
/// No stream shows this collection.
pub const SERIES: Name = "series";
/// Every `_id` is a number below this.
pub const KEYS: u8 = 12;

pub fn namespace(name: &str) -> Namespace {
    Namespace::new("db", name)
}

/// A document, apart from the number of its `_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Document {
    /// Whether its `_id` is `1.0` and not `1`. A server holds those equal, and the verifier does not.
    pub has_double_id: bool,
    pub value: u32,
    /// The date that a TTL index would look at, on the simulated clock.
    pub date: Option<Date>,
}

impl Document {
    pub fn id(self, key: u8) -> Value {
        if self.has_double_id { Value::of(f64::from(key)) } else { Value::of(i32::from(key)) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Collection {
    pub uuid: u32,
    /// Stands for its options, which its listing shows.
    pub options: u32,
    /// Stands for its indexes, which only opening it shows.
    pub indexes: u32,
    pub documents: BTreeMap<u8, Document>,
}

impl Collection {
    /// The lifetime that its TTL index gives, if it has one. Some changes of its indexes alter that.
    pub fn ttl_seconds(&self) -> i64 {
        if self.indexes.is_multiple_of(2) { 1 } else { 1_000_000 }
    }

    /// When one of its documents expires, if it has a TTL index.
    pub fn expiry(&self, key: u8) -> Option<Date> {
        Some(self.documents.get(&key)?.date? + 1000 * self.ttl_seconds())
    }
}

pub type Data = BTreeMap<Name, Arc<Collection>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It has no streams, and counts some of its writes.
    Standalone,
    ReplicaSet,
    /// It has a second stream, for chunks that move.
    Cluster,
    /// It has no streams and no ranges, and its version is exact.
    Dump,
}

/// What a store is like, for the whole of a scenario.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub kind: Kind,
    /// Whether the user may read its change streams.
    pub allows_streams: bool,
    /// Whether some writes make no event, as an atomic `applyOps` does on old servers.
    pub has_silent_writes: bool,
    /// Whether its streams show changes of options and indexes.
    pub shows_definitions: bool,
    /// Whether a standalone tells how many transactions it has committed.
    pub counts_commits: bool,
    /// Whether documents are read from a secondary that lags.
    pub reads_lag: bool,
    /// Whether its keys are far from their stored order.
    pub is_scattered: bool,
}

impl Traits {
    pub fn has_oplog(&self) -> bool {
        matches!(self.kind, Kind::ReplicaSet | Kind::Cluster)
    }
}

#[derive(Clone, Debug)]
pub enum Logged {
    Document(Value),
    Deleted(Value),
    Moved(Option<Value>),
    Redefined,
    Replaced,
}

pub struct Store {
    pub traits: Traits,
    /// Its data after each commit. A commit's time is its index here.
    pub history: Vec<Data>,
    pub oplog: Vec<(Time, Name, Logged)>,
    /// The oplog has lost every entry before this time.
    pub oldest: Time,
    /// Changes at a restart, which also sets the counts of writes back.
    pub process: u32,
    /// The writes that the server has counted.
    pub write_counts: BTreeMap<Name, u32>,
    /// A write that only the primary has, and that will be rolled back.
    pub doomed: Option<(Name, u8, Option<Document>)>,
}

impl Store {
    pub fn new(traits: Traits, data: Data) -> Self {
        Self {
            traits,
            history: vec![Data::new(), data],
            oplog: Vec::new(),
            oldest: Time(0),
            process: 0,
            write_counts: BTreeMap::new(),
            doomed: None,
        }
    }

    pub fn now(&self) -> Time {
        Time(self.history.len() as u64 - 1)
    }

    pub fn data(&self) -> &Data {
        &self.history[self.history.len() - 1]
    }

    pub fn document(&self, name: Name, key: u8) -> Option<Document> {
        self.data().get(name)?.documents.get(&key).copied()
    }

    /// Starts a commit, which the edits and events that follow belong to.
    pub fn tick(&mut self) {
        self.history.push(self.data().clone());
    }

    pub fn data_mut(&mut self) -> &mut Data {
        self.history.last_mut().expect("a store starts with data")
    }

    pub fn edit(&mut self, name: Name) -> Option<&mut Collection> {
        self.data_mut().get_mut(name).map(Arc::make_mut)
    }

    pub fn log(&mut self, name: Name, logged: Logged) {
        let is_shown = match logged {
            Logged::Redefined => self.traits.shows_definitions && name != SERIES,
            _ => name != SERIES,
        };
        if is_shown {
            self.oplog.push((self.now(), name, logged));
        }
    }

    pub fn count_write(&mut self, name: Name) {
        *self.write_counts.entry(name).or_default() += 1;
    }

    pub fn restart(&mut self) {
        (self.process, self.write_counts, self.doomed) = (self.process + 1, BTreeMap::new(), None);
    }
}
