//! Asking about many small collections in one request.
//!
//! A request costs a round trip, and costs a server more than a small collection's documents do.

use anyhow::Result;

use super::{Digest, Facts, Listing, Metadata, Reading, Table, Version};

/// An answer for each collection of a batch, in the batch's order. A collection without one must be
/// asked by itself, and so must every collection of a batch that fails.
pub type Answers<T> = Result<Vec<Option<T>>>;

/// A store that can answer for several collections of one database at once. Each answer is what the
/// collection would have given by itself.
pub trait Batches: Sync {
    /// [`super::Endpoint::open`] for each.
    fn open_each(&self, wanted: &[(&Listing, &Reading)]) -> Answers<Box<dyn Table + '_>>;

    /// [`Table::digest`] of the whole of each. It gives up on a collection that turns out to be much
    /// larger than its facts say, since nothing paces a batch.
    fn digests(&self, members: &[Member]) -> Answers<Digest>;

    /// [`Table::version`] of each.
    fn versions(&self, members: &[Member]) -> Answers<Version>;

    /// [`super::Served::definition`] of each.
    fn definitions(&self, members: &[Member]) -> Answers<Metadata>;
}

/// An open table, as a batch names it to its store.
#[derive(Clone, Copy)]
pub struct Member<'t> {
    /// What it was opened from.
    pub listing: &'t Listing,
    /// What it was opened with.
    pub reading: &'t Reading,
    /// What was learned on opening it.
    pub facts: &'t Facts,
}
