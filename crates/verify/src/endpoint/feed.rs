//! What the engine asks of a store that can tell of its changes.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::endpoint::Listing;
use crate::model::{Namespace, Value};

/// A store's changes, as one or more named streams.
///
/// Any method can fail with [`Transient`](crate::endpoint::Transient), and is then called
/// again.
pub trait Feed: Sync {
    /// A time that no write so far comes after. It fails with [`NotPrimary`] if it cannot know one.
    fn now(&self) -> Result<Time>;

    /// The streams that between them cover these databases, or all of them. A state folder keeps
    /// each stream's position under its name.
    fn streams(&self, databases: Option<&BTreeSet<String>>) -> Result<Vec<String>>;

    /// How much of a collection's changes the streams show. It is asked after [`Self::streams`].
    fn coverage(&self, listing: &Listing) -> Coverage;

    /// Opens a stream at a position. Success means that the user may read it, and that the store
    /// can serve the reads that [`Self::read_after`] asks for.
    fn open<'a>(
        &'a self,
        stream: &str,
        from: &Position,
        interest: Interest<'a>,
    ) -> Result<Box<dyn Cursor + 'a>>;

    /// Makes every later read see all writes up to that time, and none that can be rolled back.
    fn read_after(&self, time: Time);

    /// Makes later reads see what the primary has, even if that may yet be rolled back. It is for a
    /// side whose streams cannot be read, since that may have no majority.
    fn read_unconfirmed(&self);

    /// How many seconds of a stream's history the store keeps from before a time, at least, if it
    /// can tell.
    fn headroom(&self, stream: &str, time: Time) -> Result<Option<u64>>;
}

/// What the engine needs of a stream. A cursor may save itself the rest.
pub struct Interest<'a> {
    /// Whether a collection's changes are needed.
    pub is_wanted: Box<dyn Fn(&Namespace) -> bool + Send + 'a>,
    /// Whether the keys in a chunk that moved are needed. Finding them takes a read of the chunk.
    pub needs_moved_keys: bool,
}

/// An open stream. After an error it is dropped, and opened again at the last batch's position.
pub trait Cursor: Send {
    /// The next changes, or an empty batch within some tens of milliseconds if there are none. It
    /// fails with [`HistoryLost`] rather than skip any.
    ///
    /// `awaited` is a time from [`Feed::now`] that the engine is waiting for [`Batch::through`] to
    /// reach. The cursor should then get there quickly, even where that costs extra requests.
    fn next_batch(&mut self, awaited: Option<Time>) -> Result<Batch>;
}

/// How much of a collection's changes a store's streams show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Every change to its documents that goes through replication.
    Complete,
    /// Ordinary writes, but not some rare kind. The text says which, and how the user can fix that.
    Incomplete(String),
    /// None, as for a time series.
    Absent,
}

/// A moment on one store's clock: seconds in the upper half, and a counter in the lower.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    /// Whole seconds since an earlier time, or zero since a later one.
    pub fn seconds_since(self, earlier: Self) -> u64 {
        (self.0 >> 32).saturating_sub(earlier.0 >> 32)
    }

    /// The time that many seconds before.
    pub fn minus_seconds(self, seconds: u64) -> Self {
        Self(self.0.saturating_sub(seconds << 32))
    }

    /// The start of its second.
    pub fn date(self) -> bson::DateTime {
        bson::DateTime::from_millis((self.0 >> 32) as i64 * 1000)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.date().try_to_rfc3339_string().map_err(|_| fmt::Error)?)
    }
}

/// A place in a stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// No change before the position is later than this. The store cannot roll back to before it.
    pub time: Time,
    /// The store's resume token, in hexadecimal.
    pub token: Option<String>,
}

impl Position {
    /// Just before the changes at a time.
    pub fn at(time: Time) -> Self {
        Self { time, token: None }
    }
}

/// Some changes that follow one another.
#[derive(Debug)]
pub struct Batch {
    /// The changes.
    pub changes: Vec<Change>,
    /// Where the next batch starts.
    pub position: Position,
    /// No later batch has a change from this time or before.
    pub through: Time,
    /// The store's time when it sent the batch. The stream's lag is measured from it.
    pub sent: Time,
}

/// Something that happened to a collection.
#[derive(Debug)]
pub struct Change {
    /// The collection.
    pub namespace: Namespace,
    /// When it happened.
    pub time: Time,
    /// What it can have made different.
    pub effect: Effect,
}

/// What a change can have made different.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// The documents with this key were written.
    Document(Value),
    /// A document with this key was deleted. No event says whether that was because it expired.
    Deleted(Value),
    /// A chunk moved to another shard. That is no write, but it can uncover an old orphan that no
    /// query showed until then. This has the key of one of its documents, or none to stand for all.
    Moved(Option<Value>),
    /// The collection's definition changed.
    Redefined,
    /// Anything may have changed: the collection was dropped or renamed, or another took its name.
    Replaced,
}

/// The store no longer has the changes that follow a position.
#[derive(Debug, thiserror::Error)]
#[error("the store no longer has the changes that follow")]
pub struct HistoryLost;

/// The URI leads to one member only, and that member has stepped down.
#[derive(Debug, thiserror::Error)]
#[error("the member is no longer its set's primary, so it cannot say what was written last")]
pub struct NotPrimary;
