//! Reading a collection in the order that it is stored in.
//!
//! Ranges follow the index of keys. Where the keys' order is far from the stored order, as with
//! UUIDs, nearly every document then costs the server a page.

use std::num::NonZeroU32;

use anyhow::Result;

use super::Entry;

/// A table that can be scanned from end to end, a batch at a time.
pub trait StoredOrder {
    /// Measures, from a few hundred documents, how its keys are placed.
    fn placement(&self) -> Result<Placement>;

    /// Gives every entry to `sink`, or those after a token that an earlier scan gave. It fails with
    /// [`CannotResume`] rather than skip or repeat any.
    fn scan(&self, after: Option<&str>, batch_size: NonZeroU32, sink: &dyn BatchSink)
    -> Result<()>;
}

/// How a table's keys are placed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// Whether neighbouring keys are stored far apart.
    pub is_scattered: bool,
    /// About how many bytes a key takes.
    pub key_bytes: u64,
}

/// Receives a scan's entries. Their locators mean nothing.
pub trait BatchSink {
    /// Takes the next entry.
    fn push(&self, entry: Entry<&[u8]>) -> Result<()>;

    /// A batch has ended, and a scan can go on from there with this token, if there is one. The scan
    /// waits for as long as this takes.
    fn end_batch(&self, token: Option<String>) -> Result<()>;
}

/// A scan cannot go on from a token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CannotResume {
    /// An earlier token may still do.
    #[error("the document that it had reached was deleted")]
    DocumentGone,
    /// No token of that scan will do.
    #[error("the server that it was read from is gone, or has restarted")]
    ServerGone,
}
