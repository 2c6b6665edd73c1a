//! Asks about many collections of a database in one aggregation, with a `$unionWith` for each.
//!
//! Every result names its collection, so nothing depends on the order of the results. A collection
//! without a result has no answer, and the engine asks it by itself.

mod digests;
mod survey;

use anyhow::{Context, Result};
use bson::{Document, doc};

use super::Deployment;
use super::commands::Piece;
use super::connection::{Query, number};
use super::operator::Operator;
use super::table::Collection;
use crate::endpoint::batch::{Answers, Batches, Member};
use crate::endpoint::{Content, Digest, Listing, Metadata, Reading, Table, Version};

/// The field in which a result has its collection's place in the batch.
const PLACE: &str = "_id";

impl Batches for Deployment {
    fn open_each(&self, wanted: &[(&Listing, &Reading)]) -> Answers<Box<dyn Table + '_>> {
        let opened = survey::open(Batch::new(self, wanted.iter().copied())?)?;
        Ok(opened.into_iter().map(|opened| Some(Box::new(opened?) as _)).collect())
    }

    fn digests(&self, members: &[Member]) -> Answers<Digest> {
        digests::read(Batch::of_members(self, members)?, members)
    }

    fn versions(&self, members: &[Member]) -> Answers<Version> {
        survey::versions(Batch::of_members(self, members)?, members)
    }

    fn definitions(&self, members: &[Member]) -> Answers<Metadata> {
        survey::definitions(Batch::of_members(self, members)?)
    }
}

/// The collections that a request is for.
struct Batch<'a> {
    deployment: &'a Deployment,
    /// How many were asked for, of which some may have been left out.
    size: usize,
    /// Those that are in it, each with its place among those that were asked for.
    collections: Vec<(usize, Collection<'a>)>,
}

impl<'a> Batch<'a> {
    /// Leaves out views and time series, and whatever is not in the first one's database or is not
    /// hashed as that one is.
    fn new<'w>(
        deployment: &'a Deployment,
        wanted: impl ExactSizeIterator<Item = (&'w Listing, &'w Reading)>,
    ) -> Result<Self> {
        let mut batch = Self { deployment, size: wanted.len(), collections: Vec::new() };
        for (place, (listing, reading)) in wanted.enumerate() {
            if listing.content != Content::Documents || reading.buckets {
                continue;
            }
            let collection = Collection::new(deployment, listing, reading)?;
            let is_like_first = batch.first().is_none_or(|first| {
                first.namespace.database == collection.namespace.database
                    && first.method.reading.rules.field_order == reading.rules.field_order
                    && first.method.reading.rules.ignored_fields() == reading.rules.ignored_fields()
                    && first.method.operator.is_ok() == collection.method.operator.is_ok()
            });
            batch.collections.extend(is_like_first.then_some((place, collection)));
        }
        Ok(batch)
    }

    fn of_members(deployment: &'a Deployment, members: &[Member]) -> Result<Self> {
        Self::new(deployment, members.iter().map(|member| (member.listing, member.reading)))
    }

    fn first(&self) -> Option<&Collection<'a>> {
        self.collections.first().map(|(_, collection)| collection)
    }

    /// A `None` for each collection that was asked for.
    fn unanswered<T>(&self) -> Vec<Option<T>> {
        (0..self.size).map(|_| None).collect()
    }
}

/// One collection's stages in a union.
type Branch<'c, 'a> = (&'c Collection<'a>, Vec<Document>);

/// A query for the results of every branch, which then all go through the stages in `tail`. It is
/// read as [`Collection::pipeline`] reads the first branch.
///
/// Every branch gets the first one's collation, so no stage may compare users' values.
fn union<'c>(
    branches: impl IntoIterator<Item = Branch<'c, 'c>>,
    tail: impl IntoIterator<Item = Document>,
    piece: Option<&Piece>,
    on_primary: bool,
) -> Result<Query<'c>> {
    let mut branches = branches.into_iter();
    let (first, stages) = branches.next().context("a batch is empty")?;
    let others = branches.map(|(collection, stages)| {
        doc! { "$unionWith": { "coll": &collection.namespace.collection, "pipeline": stages } }
    });
    first.pipeline(piece, stages.into_iter().chain(others).chain(tail), on_primary)
}

/// A stage that puts a value in a field of its own, beside its collection's place in the batch.
fn labelled(place: usize, field: &str, value: impl Into<bson::Bson>) -> Document {
    doc! { "$replaceWith": { PLACE: place as i32, field: value.into() } }
}

/// Stages that add the known answer to every result. Computing it costs a server half as much as a
/// small collection's digest, so they gather the results and compute it once.
fn proof_stages(operator: &Operator) -> Result<Vec<Document>> {
    let known = operator.known_answer_query()?;
    Ok(vec![
        doc! { "$group": { "_id": null, "all": { "$push": "$$ROOT" } } },
        // Inside `$group`, as in a digest: an engine can get that wrong and `$project` right.
        doc! { "$group": { "_id": null, "all": { "$first": "$all" }, "known": { "$first": known } } },
        doc! { "$unwind": "$all" },
        doc! { "$replaceWith": { "$mergeObjects": ["$all", { "known": "$known" }] } },
    ])
}

/// The place that a result is labelled with.
fn place_of(result: &[u8]) -> Result<usize> {
    Ok(number(result, PLACE)?.context("a result has no label")? as usize)
}
