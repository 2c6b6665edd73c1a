//! What a side of a unit held when it was read. State folders keep these, so they cannot change.

use bsonhash::fnv1a_64;
use serde::{Deserialize, Serialize};

use crate::endpoint::{Digest, Entry};
use crate::model::expiry::Timeline;

/// What one side of a unit held when it was read, and how to read it again in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Checksum {
    /// The store's digest.
    Digest(Digest),
    /// A sum over its keys and hashes, for a unit that was never digested.
    Entries(Digest),
    /// Such sums by the time at which the documents expire.
    Timeline(Timeline),
}

/// The sums over some entries, as they are read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntrySums {
    pub total: Digest,
    timeline: Option<Timeline>,
    /// Whether each entry's position counts.
    pub has_order: bool,
}

impl EntrySums {
    /// Sums over no entries. With `timeline`, they have that one's intervals.
    pub fn new(keeps_order: bool, timeline: Option<&Timeline>) -> Self {
        // Every document that expires moves the others up by one place.
        let has_order = keeps_order && timeline.is_none();
        Self { total: Digest::default(), timeline: timeline.map(Timeline::blank), has_order }
    }

    /// The same kind of sums, over no entries.
    pub fn blank(&self) -> Self {
        Self::new(self.has_order, self.timeline.as_ref())
    }

    pub fn add(&mut self, entry: Entry<&[u8]>) {
        let term = term(entry, if self.has_order { entry.locator } else { 0 });
        self.total.add(term);
        if let Some(timeline) = &mut self.timeline {
            timeline.add(entry.expires, term);
        }
    }

    pub fn into_checksum(self) -> Checksum {
        self.timeline.map_or(Checksum::Entries(self.total), Checksum::Timeline)
    }
}

/// An entry's share in a sum.
pub fn term(entry: Entry<&[u8]>, position: u64) -> u64 {
    mix(entry.hash ^ mix(fnv1a_64(entry.key.bytes).wrapping_add(mix(position))))
}

pub fn mix(bits: u64) -> u64 {
    bsonhash::Digest::Short(bits.to_le_bytes()).term()
}
