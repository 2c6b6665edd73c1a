//! An open collection, and what is read from it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::batch::Member;
use super::form::Form;
use super::stored_order::StoredOrder;
use crate::model::{Aspect, Namespace, Remark, Value};

/// How many documents are read between two reports of progress.
pub(crate) const PACE: u64 = 100;

/// An open collection. Any method can fail with [`super::Transient`], and is then called again.
pub trait Table: Send + Sync {
    /// What was learned on opening it.
    fn facts(&self) -> &Facts;

    /// The exact number of selected documents.
    fn count(&self) -> Result<u64>;

    /// Digests a part, and tells `read` of the documents as it goes.
    fn digest(&self, part: &Part, read: &dyn Fn(u64)) -> Result<Digest>;

    /// Streams the key and hash of each document in a part, in any order.
    fn entries(&self, part: &Part, sink: &mut EntrySink) -> Result<()>;

    /// Fetches the documents behind some of its entries, with their keys. It may give others too,
    /// and none at all once that has cost too much.
    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()>;

    /// Whether it can tell what it holds under a key. If it cannot, no difference is reported under
    /// that key, and [`Self::account`] must have a problem.
    fn knows(&self, _key: Value<&[u8]>) -> bool {
        true
    }

    /// Its version now, to hold against [`Facts::version`]. Later reads see at least that version.
    fn version(&self) -> Result<Version>;

    /// What the report must say about how it was read.
    fn account(&self) -> Account;

    /// What it can do as a collection on a server, if it is one.
    fn served(&self) -> Option<&dyn Served> {
        None
    }

    /// What it can do as a file of documents, if it is one.
    fn sequential(&self) -> Option<&dyn Sequential> {
        None
    }

    /// How it is scanned in the order that it is stored in, if that can be paced.
    fn stored_order(&self) -> Option<&dyn StoredOrder> {
        None
    }

    /// How it is named to its store's [`super::batch::Batches`], if it can be part of a batch.
    fn batch_member(&self) -> Option<Member<'_>> {
        None
    }

    /// Whether a batch can give its digest too.
    fn can_digest_in_batch(&self) -> bool {
        false
    }

    /// How its documents are converted, if its store cannot hold BSON.
    fn converted(&self) -> Option<&dyn Converted> {
        None
    }
}

/// A collection was dropped or renamed while it was being read, so finding nothing in it means
/// nothing.
#[derive(Debug, thiserror::Error)]
#[error("it was dropped or renamed during the run")]
pub struct Vanished;

/// What a collection on a server can do, and one in a file cannot.
pub trait Served {
    /// Its definition now, to hold against [`Facts::metadata`].
    fn definition(&self) -> Result<Metadata>;

    /// The date on its server's clock, in milliseconds since 1970.
    fn date(&self) -> Result<i64>;

    /// Counts without the index that ranges follow, so that it shows if that index has a gap.
    fn count_without_index(&self) -> Result<u64>;

    /// Whether ranges would find every one of its documents. Finding out can take a scan.
    fn fits_ranges(&self) -> Result<bool>;

    /// Ascending bounds that cut a range, or the whole, into about that many ranges.
    fn split(&self, range: &Part, ranges: u64) -> Result<Vec<Value>>;

    /// That many values at random, for [`Part::Points`].
    fn sample(&self, size: u64) -> Result<Vec<Value>>;

    /// Streams the entries at some points, and at other keys that the server holds equal to them.
    fn entries_near(&self, points: &Part, sink: &mut EntrySink) -> Result<()>;

    /// Streams a part's documents, to be put in the other side's form. Their entries have no hashes.
    fn each_document(&self, part: &Part, sink: &mut ScanSink) -> Result<()>;
}

/// A table of BSON documents that can only be read from its start.
pub trait Sequential {
    /// Streams every document.
    fn each_document(&self, sink: &mut DocumentSink) -> Result<()>;
}

/// A table whose keys and hashes are those of its documents in a [`Form`].
pub trait Converted {
    /// The form that both sides are put in. [`Table::documents`] gives what [`Form::shape`] takes.
    fn form(&self) -> Arc<dyn Form>;

    /// The key that the store itself has for one of the table's entries.
    fn stored_key(&self, entry: Entry) -> Result<Value>;

    /// That many keys at random, if the store can pick them without reading all the others.
    fn sample(&self, size: u64) -> Result<Option<Vec<Value>>>;
}

/// What a report must say about how a table was read.
#[derive(Clone, Debug, Default)]
pub struct Account {
    /// Why its documents were hashed in this process, if they were.
    pub hashed_here: Option<String>,
    /// Remarks on the collection.
    pub remarks: Vec<Remark>,
}

impl Account {
    /// For a table that is hashed in this process, for that reason.
    pub fn hashed_here(why: &str) -> Self {
        Self { hashed_here: Some(why.into()), remarks: Vec::new() }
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
    /// Whether its store is known to apply a TTL index to a capped collection. Old servers take such
    /// an index, and never delete by it.
    pub expires_capped: bool,
    /// Whether a digest costs as much as its entries, which are then all that is asked for.
    pub read_once: bool,
    /// Its definition.
    pub metadata: Arc<Metadata>,
    /// Where it is stored.
    pub identity: Identity,
    /// Tells it from an earlier collection of the same name. It is empty if the store has nothing
    /// like a UUID.
    pub uuid: String,
    /// Its version before any document was read.
    pub version: Version,
}

impl Facts {
    /// About how many bytes a document takes, and at least one.
    pub fn document_size(&self) -> u64 {
        (self.bytes / self.documents.max(1)).max(1)
    }
}

/// What a store can say, without reading them, about whether a table's documents have changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// Equal texts prove that nothing changed. Different ones prove nothing.
    pub contents: Option<String>,
    /// Different texts show a write. Equal ones prove nothing, since some writes are not counted.
    pub writes: Option<String>,
}

impl Version {
    /// For a file, whose identity changes exactly when it is written to or replaced.
    pub fn exact(identity: String) -> Self {
        Self { contents: Some(identity.clone()), writes: Some(identity) }
    }

    /// Takes the version of the whole store for its contents, if it has nothing of its own.
    pub(crate) fn or_contents(self, of_endpoint: &Option<String>) -> Self {
        Self { contents: self.contents.or_else(|| of_endpoint.clone()), ..self }
    }

    /// Whether the documents are certainly the same at a later version.
    pub(crate) fn holds_at(&self, later: &Self) -> bool {
        self.contents.is_some() && self.contents == later.contents
    }

    /// Whether a later version shows a write.
    pub(crate) fn is_overwritten_at(&self, later: &Self) -> bool {
        let are_counted = self.writes.is_some() && later.writes.is_some();
        are_counted && self.writes != later.writes && !self.holds_at(later)
    }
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

impl Metadata {
    /// What reports call [`Self::view_on`].
    pub(crate) const VIEW_ON: &str = "option viewOn";

    /// Whether it has a property, or has an aspect that could not be read.
    pub(crate) fn may_have(&self, property: &str) -> bool {
        let mut aspects = self.aspects.values();
        aspects.any(|aspect| aspect.as_ref().map_or(true, |all| all.contains_key(property)))
            || (property == Self::VIEW_ON && self.view_on.is_some())
    }
}

/// Values by name.
pub type Properties = BTreeMap<String, Value>;

/// Tells a collection from its copies, so that it is never compared with itself.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// A hash of a name for each place that holds some of it. A run can have very many of these.
    places: Box<[u64]>,
    /// The process that serves it, which tells apart clones of one machine.
    pub process: Option<Arc<str>>,
}

impl Identity {
    /// For a collection with a name in each place that holds some of it.
    pub fn new(places: impl IntoIterator<Item = String>, process: Option<Arc<str>>) -> Self {
        let places = places.into_iter().map(|name| bsonhash::fnv1a_64(name.as_bytes()));
        Self { places: places.collect(), process }
    }

    /// Whether the two are one collection.
    pub fn overlaps(&self, other: &Self) -> bool {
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    /// How many there are.
    pub count: u64,
    /// The sum of their [terms](crate::model::Rules::term).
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
    /// Its [hash](crate::model::Rules::hash).
    pub hash: u64,
    /// Helps its own table to find it again.
    pub locator: u64,
    /// When it expires under the TTL rules that it was read with, in milliseconds since 1970.
    pub expires: Option<i64>,
}

impl<B> Entry<B> {
    /// For a document that never expires.
    pub fn new(key: Value<B>, hash: u64, locator: u64) -> Self {
        Self { key, hash, locator, expires: None }
    }

    /// The same entry under another key.
    pub(crate) fn with_key<K>(&self, key: Value<K>) -> Entry<K> {
        Entry { key, hash: self.hash, locator: self.locator, expires: self.expires }
    }
}

impl<B: AsRef<[u8]>> Entry<B> {
    /// Borrows the key.
    pub fn borrowed(&self) -> Entry<&[u8]> {
        self.with_key(self.key.borrowed())
    }

    /// Copies the key.
    pub fn owned(&self) -> Entry {
        self.with_key(self.key.owned())
    }
}
