//! What the comparison asks of a store.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use bson::RawDocumentBuf;

use crate::model::feed::Feed;
use crate::model::form::Form;
use crate::model::{Namespace, Rules, Value};

/// Documents that are read between two reports of progress.
pub(crate) const PACE: u64 = 100;

/// A store of collections: one side of a comparison. It is only ever read.
pub trait Endpoint: Send + Sync {
    /// What reports call it. Never holds credentials.
    fn describe(&self) -> String;

    /// Another description that a stored state may know it by.
    fn alias(&self) -> Option<String> {
        None
    }

    /// The one database that its address limits the run to.
    fn database(&self) -> Option<&str>;

    /// Every database that can hold users' data. An error if some might be hidden.
    fn databases(&self) -> Result<Vec<String>>;

    /// The users' collections in a database, which need not exist.
    fn list(&self, database: &str) -> Result<Vec<Listing>>;

    /// Prepares to read a collection that [`Self::list`] gave.
    fn open(&self, listing: &Listing, reading: &Reading) -> Result<Box<dyn Table + '_>>;

    /// Its changes, if it can tell of them.
    fn feed(&self) -> Option<&dyn Feed> {
        None
    }

    /// How it is coping with its load just now.
    fn health(&self) -> Result<Health> {
        Ok(Health::default())
    }

    /// What a reader of the verdict should know about this side.
    fn notes(&self) -> Vec<String> {
        Vec::new()
    }
}

/// How a store is coping with its load.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    /// How long it took to answer a small request.
    pub response: Duration,
    /// How far its furthest replica is behind.
    pub replication_lag: Duration,
}

/// A collection in a store's catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// Its name.
    pub namespace: Namespace,
    /// What it holds.
    pub content: Content,
    /// The store's own record of it, which changes if it is altered or replaced.
    pub record: Vec<u8>,
}

/// What a collection holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Documents, kept byte for byte.
    Documents,
    /// Documents whose field order the store does not keep.
    Measurements,
    /// Measurements that can only be read in the bundles that they were stored in.
    Buckets,
    /// Nothing of its own, like a view.
    Nothing,
}

/// How both sides read a collection.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// What makes two documents the same.
    pub rules: Rules,
    /// A MongoDB query that selects the documents to compare.
    pub filter: Option<RawDocumentBuf>,
    /// Read measurements as buckets, because one side has nothing else.
    pub buckets: bool,
}

/// An open collection. Any method can fail with [`Transient`], and is then called again.
pub trait Table: Send + Sync {
    /// What was learned on opening it.
    fn facts(&self) -> &Facts;

    /// The exact number of selected documents.
    fn count(&self) -> Result<u64>;

    /// The same, without the index that ranges follow, so that it shows if that index has a gap.
    fn count_without_index(&self) -> Result<u64> {
        self.count()
    }

    /// Whether ranges would find every one of its documents. Finding out can take a scan.
    fn fits_ranges(&self) -> Result<bool> {
        Ok(true)
    }

    /// Ascending bounds that cut it into about that many ranges, or none if it has no [`KeyOrder`].
    fn split(&self, _ranges: u64) -> Result<Vec<Value>> {
        Ok(Vec::new())
    }

    /// The same as [`Self::split`], for one of its ranges.
    fn split_range(&self, _range: &Part, _ranges: u64) -> Result<Vec<Value>> {
        Ok(Vec::new())
    }

    /// That many values at random, for [`Part::Points`].
    ///
    /// By default it reads every key, and keeps those that a randomly seeded hash puts first.
    fn sample(&self, size: u64) -> Result<Vec<Value>> {
        let (random, mut kept) = (RandomState::new(), BinaryHeap::<(u64, Value)>::new());
        self.entries(&Part::WHOLE, &mut |entry| {
            let rank = random.hash_one(entry.key);
            if (kept.len() as u64) < size {
                kept.push((rank, entry.key.owned()));
            } else if let Some(mut last) = kept.peek_mut().filter(|last| rank < last.0) {
                *last = (rank, entry.key.owned());
            }
            Ok(())
        })?;
        Ok(kept.into_iter().map(|(_, key)| key).collect())
    }

    /// Digests a part, and tells `read` of the documents as it goes.
    fn digest(&self, part: &Part, read: &dyn Fn(u64)) -> Result<Digest>;

    /// Streams the key and hash of each document in a part, in any order.
    fn entries(&self, part: &Part, sink: &mut EntrySink) -> Result<()>;

    /// Streams the entries at some points, and at other keys that the store holds equal to them.
    fn entries_near(&self, points: &Part, sink: &mut EntrySink) -> Result<()> {
        self.entries(points, sink)
    }

    /// Fetches the documents behind some of its entries, with their keys. It may give others too,
    /// and none at all once that has cost too much.
    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()>;

    /// The form that both sides must be put in, if this store cannot hold BSON. [`Self::documents`]
    /// then gives what [`Form::shape`] takes.
    fn form(&self) -> Option<Arc<dyn Form>> {
        None
    }

    /// Streams a part's documents, for the other side's form. Their entries have no hashes.
    fn each_document(&self, _part: &Part, _sink: &mut ScanSink) -> Result<()> {
        bail!("it cannot be compared with that kind of store")
    }

    /// The key that the store itself has for one of its entries.
    fn stored_key(&self, entry: Entry) -> Result<Value> {
        Ok(entry.key)
    }

    /// Why documents were hashed in this process, if any were.
    fn hashed_here(&self) -> Option<String>;

    /// Whether it was written to since it was opened, as far as the store can tell. It tells `read`
    /// of any documents that this takes.
    fn was_written(&self, _read: &dyn Fn(u64)) -> Result<bool> {
        Ok(false)
    }

    /// Whether that aspect is no longer as in its [`Facts`]. Its store has been listed again.
    fn was_redefined(&self, _aspect: Aspect) -> Result<bool> {
        Ok(false)
    }

    /// What tells a later run that it is still as it was opened, if the store can.
    fn stamp(&self) -> Result<Option<Stamp>> {
        Ok(self.facts().stamp.clone().map(|text| Stamp { text, is_first: false }))
    }
}

/// Receives entries.
pub type EntrySink<'a> = dyn FnMut(Entry<&[u8]>) -> Result<()> + 'a;

/// Receives keys and their documents, until it has enough.
pub type DocumentSink<'a> = dyn FnMut(Value<&[u8]>, &[u8]) -> Result<ControlFlow<()>> + 'a;

/// Receives entries and their documents, until it has enough.
pub type ScanSink<'a> = dyn FnMut(Entry<&[u8]>, &[u8]) -> Result<ControlFlow<()>> + 'a;

/// What a table knows about itself.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// About how many documents it has, whatever the filter.
    pub documents: u64,
    /// Whether the store keeps that number as the count of just the selected documents.
    pub counted: bool,
    /// About how many bytes they take.
    pub bytes: u64,
    /// How it orders ranges, if it can read one without reading the rest.
    pub key_order: Option<KeyOrder>,
    /// The field that points and bounds are values of, if that is not the key.
    pub looked_up_by: Option<String>,
    /// Whether the order of its documents counts. Locators then rise in that order.
    pub keeps_order: bool,
    /// Whether a digest costs as much as its entries, which are then all that is asked for.
    pub read_once: bool,
    /// Its definition.
    pub metadata: Metadata,
    /// Where it is stored.
    pub identity: Identity,
    /// Tells it from an earlier collection of the same name, if the store can.
    pub incarnation: String,
    /// What [`Table::stamp`] is made from. Absent if changes cannot be told.
    pub stamp: Option<String>,
}

impl Facts {
    /// About how many bytes a document takes, and at least one.
    pub fn document_size(&self) -> u64 {
        (self.bytes / self.documents.max(1)).max(1)
    }
}

/// Stands for a table's documents from one run to the next.
#[derive(Clone, Debug)]
pub struct Stamp {
    /// Equal in a later run only if no document has changed.
    pub text: String,
    /// Whether the store had forgotten its past, so that no earlier stamp holds even if equal.
    pub is_first: bool,
}

/// Two tables put a key in the same range if their orders are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyOrder {
    /// How text sorts, if not by its bytes.
    pub collation: Option<Value>,
}

/// A collection's definition, in a form that is equal when the meaning is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    /// Each aspect that the store has, or why it could not be read.
    pub aspects: BTreeMap<Aspect, Result<Properties, String>>,
    /// The collection that a view reads.
    pub view_on: Option<Namespace>,
    /// The index that the shard key needs, if an unsharded copy can do without it.
    pub shard_key_index: Option<String>,
    /// The properties that its shards disagree on. Such a property is a difference whatever the
    /// other side has, since the two sides' shards need not hold the same documents.
    pub uneven: BTreeSet<String>,
}

/// Values by name.
pub type Properties = BTreeMap<String, Value>;

/// A part of a collection's definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aspect {
    /// Its options, among them its validator, its collation and a view's pipeline.
    Options,
    /// Its indexes.
    Indexes,
    /// Its shard key.
    ShardKey,
}

impl fmt::Display for Aspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Options => "options",
            Self::Indexes => "indexes",
            Self::ShardKey => "shard keys",
        })
    }
}

/// Tells a collection from its copies, so that it is never compared with itself.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// A name for each place that holds some of it.
    pub places: Vec<String>,
    /// The process that serves it, which tells apart clones of one machine.
    pub process: Option<String>,
}

impl Identity {
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let clones = matches!((&self.process, &other.process), (Some(a), Some(b)) if a != b);
        !clones && self.places.iter().any(|place| other.places.contains(place))
    }
}

/// Some of a collection's documents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    /// Those from a bound up to, but without, another. A missing bound is no limit.
    Range(Option<Value>, Option<Value>),
    /// Those at exactly these values, which are sorted and distinct.
    Points(Vec<Value>),
}

impl Part {
    /// All of them.
    pub const WHOLE: Self = Self::Range(None, None);

    /// Those at these values, which can come in any order.
    pub fn points(values: impl IntoIterator<Item = Value>) -> Self {
        Self::Points(BTreeSet::from_iter(values).into_iter().collect())
    }
}

/// Stands for a multiset of documents, whatever their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digest {
    /// How many there are.
    pub count: u64,
    /// The sum of their [`Rules::term`]s.
    pub sum: u128,
}

impl Digest {
    /// Adds up the terms that `scan` gives, and tells `read` of them as they come.
    pub fn of(
        read: &dyn Fn(u64),
        scan: impl FnOnce(&mut dyn FnMut(u64)) -> Result<()>,
    ) -> Result<Self> {
        let mut digest = Self::default();
        scan(&mut |term| {
            digest.add(term);
            if digest.count % PACE == 0 {
                read(PACE);
            }
        })?;
        read(digest.count % PACE);
        Ok(digest)
    }

    /// Adds one document.
    pub fn add(&mut self, term: u64) {
        self.count += 1;
        self.sum += u128::from(term);
    }
}

/// Stands for one document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<B = Vec<u8>> {
    /// Its key.
    pub key: Value<B>,
    /// Its [`Rules::hash`].
    pub hash: u64,
    /// Helps its own table to find it again.
    pub locator: u64,
}

impl<B: AsRef<[u8]>> Entry<B> {
    /// Borrows the key.
    pub fn borrowed(&self) -> Entry<&[u8]> {
        Entry { key: self.key.borrowed(), hash: self.hash, locator: self.locator }
    }

    /// Copies the key.
    pub fn owned(&self) -> Entry {
        Entry { key: self.key.owned(), hash: self.hash, locator: self.locator }
    }
}

/// A failure that trying again may cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Transient(pub String);

/// A request was abandoned, because it showed no sign of life for the stall timeout.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Stalled(pub String);

impl Stalled {
    /// How many times in all a request that stalls is sent.
    pub const TRIES: u32 = 3;

    /// For a request, such as "aggregate on shop.orders", that was silent for that long.
    pub fn after(request: impl fmt::Display, silence: Duration) -> Self {
        Self(format!("no answer to {request} for {} s", silence.as_secs()))
    }

    /// An error that is both this and [`Transient`], so that nothing takes it for a refusal.
    pub fn into_transient(self) -> anyhow::Error {
        anyhow::Error::new(self).context(Transient("stalled".into()))
    }
}
