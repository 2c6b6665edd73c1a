//! Reads a batch of collections' statistics and definitions, on a standalone or a replica set.
//!
//! Behind a mongos, each shard's row needs that shard's name, which a union does not promise.

use std::collections::BTreeMap;

use anyhow::Result;
use bson::{Document, Timestamp, doc};

use super::super::catalog::{Indexes, stored_indexes};
use super::super::connection::{number, text};
use super::super::operator::Operator;
use super::super::size::KeptSize;
use super::super::table::Collection;
use super::super::writes::WriteCounts;
use super::super::{WIRE_VERSION_6_0, unless_refused};
use super::{Batch, labelled, place_of, proof_stages, union};
use crate::endpoint::batch::{Answers, Member};
use crate::endpoint::{Metadata, Version};
use crate::model::raw;

/// Up to this many documents, a collection's size is estimated from its first. Asking for the size
/// that the server keeps takes a request for each collection.
const FEW_DOCUMENTS: u64 = 1000;
/// Up to this many, even that costs a server half as much as the digest, so the documents are taken
/// to have [`GUESSED_BYTES`] each. However large they are, they fit in 2 GiB and so in one unit.
const UNWEIGHED_DOCUMENTS: u64 = 128;
const GUESSED_BYTES: u64 = 4096;

/// The fields of an index that `listIndexes` gives as they are stored. It repairs or drops others.
const LISTED_AS_STORED: [&str; 16] = [
    "v",
    "key",
    "name",
    "unique",
    "sparse",
    "hidden",
    "background",
    "collation",
    "partialFilterExpression",
    "weights",
    "default_language",
    "language_override",
    "textIndexVersion",
    "2dsphereIndexVersion",
    "wildcardProjection",
    "ns",
];

/// A result for each of some places in a batch.
type Rows = BTreeMap<usize, Vec<u8>>;

pub fn open(batch: Batch) -> Answers<Collection> {
    let mut answers = batch.unanswered();
    let Some(first) = batch.first_on_one_node() else { return Ok(answers) };
    let reads_secondaries = batch.deployment.connection.reads_secondaries;
    let (statistics, time) =
        first.probe(|operator| batch.statistics(operator.filter(|_| !reads_secondaries)))?;
    first.catch_up(time)?;
    // The server refused to hash for a reason of its own, which each collection must find and tell.
    if first.hashed_here.get().is_some() {
        return Ok(answers);
    }
    let (sizes, mut definitions) = (batch.estimated_sizes(&statistics)?, batch.definitions()?);
    for (place, mut collection) in batch.collections {
        let Some(row) = statistics.get(&place) else { continue };
        let nodes = std::slice::from_ref(row);
        let kept = sizes.get(&place).map_or_else(|| collection.kept_size(), |it| Ok(Some(*it)))?;
        let metadata = match definitions.remove(&place) {
            Some(metadata) => metadata,
            None => collection.definition_with(|| Ok(None))?,
        };
        // Many collections mostly have few definitions between them, so equal ones share memory.
        let mut earlier =
            answers.iter().flatten().map(|opened: &Collection| &opened.facts.metadata);
        let shared = earlier.find(|earlier| ***earlier == metadata).cloned();
        let metadata = shared.unwrap_or_else(|| metadata.into());
        collection.learn(collection.size(kept, nodes)?, nodes, metadata)?;
        answers[place] = Some(collection);
    }
    Ok(answers)
}

pub fn versions(batch: Batch, members: &[Member]) -> Answers<Version> {
    let mut answers = batch.unanswered();
    let Some(first) = batch.first_on_one_node() else { return Ok(answers) };
    let (statistics, time) = batch.statistics(None)?;
    if batch.deployment.connection.is_deposed()? {
        return Ok(answers);
    }
    first.catch_up(time)?;
    for (place, row) in statistics {
        let process = members[place].facts.identity.process.as_deref();
        let writes = WriteCounts::of(&[row])?.describe(process);
        answers[place] = Some(Version { contents: None, writes });
    }
    Ok(answers)
}

pub fn definitions(batch: Batch) -> Answers<Metadata> {
    let mut answers = batch.unanswered();
    if batch.first_on_one_node().is_some() {
        batch.definitions()?.into_iter().for_each(|(place, it)| answers[place] = Some(it));
    }
    Ok(answers)
}

impl<'a> Batch<'a> {
    fn first_on_one_node(&self) -> Option<&Collection<'a>> {
        self.first().filter(|_| !self.deployment.connection.is_router())
    }

    /// Runs one stage on each collection on the primary, and keeps some fields of its one result.
    /// With the operator, the primary also answers the known-answer query.
    fn rows(
        &self,
        stage: Document,
        mut fields: Document,
        operator: Option<&Operator>,
    ) -> Result<(Rows, Option<Timestamp>)> {
        let branches = self.collections.iter().map(|(_, it)| (it, vec![stage.clone()]));
        fields.insert("ns", "$ns");
        let proof = operator.map(proof_stages).transpose()?.unwrap_or_default();
        let tail = [doc! { "$replaceWith": fields }].into_iter().chain(proof);
        let query = union(branches, tail, None, true)?;
        let (results, time) = self.deployment.connection.collect(query)?;
        let places = self.collections.iter().map(|(place, it)| (it.namespace.to_string(), *place));
        let (places, mut rows) = (BTreeMap::from_iter(places), Rows::new());
        for result in results {
            operator.map_or(Ok(()), |operator| operator.check(&result))?;
            let place = text(&result, "ns")?.and_then(|name| places.get(&name));
            rows.extend(place.map(|place| (*place, result)));
        }
        Ok((rows, time))
    }

    /// Each collection's row as [`Collection::nodes`] gives it, and the primary's time.
    fn statistics(&self, operator: Option<&Operator>) -> Result<(Rows, Option<Timestamp>)> {
        let fields =
            doc! { "host": "$host", "writes": "$latencyStats.writes.ops", "count": "$count" };
        // Never ask for `storageStats`: it opens the file of every index.
        let stage = doc! { "$collStats": { "latencyStats": {}, "count": {} } };
        self.rows(stage, fields, operator)
    }

    /// The sizes of the collections that have few documents.
    fn estimated_sizes(&self, statistics: &Rows) -> Result<BTreeMap<usize, KeptSize>> {
        let mut sizes = BTreeMap::new();
        for (place, row) in statistics {
            let count = number(row, "count")?.filter(|count| *count <= FEW_DOCUMENTS);
            sizes.extend(
                count.map(|count| (*place, KeptSize { count, bytes: count * GUESSED_BYTES })),
            );
        }
        let to_weigh = self.collections.iter();
        let to_weigh = to_weigh
            .filter(|(place, _)| sizes.get(place).is_some_and(|it| it.count > UNWEIGHED_DOCUMENTS));
        let branches = Vec::from_iter(to_weigh.map(|(place, collection)| {
            let weigh = labelled(*place, "bytes", doc! { "$bsonSize": "$$ROOT" });
            (collection, vec![doc! { "$limit": 1 }, weigh])
        }));
        if branches.is_empty() {
            return Ok(sizes);
        }
        for result in self.deployment.connection.collect(union(branches, None, None, false)?)?.0 {
            if let Some(size) = sizes.get_mut(&place_of(&result)?) {
                size.bytes = size.count * number(&result, "bytes")?.unwrap_or(0);
            }
        }
        Ok(sizes)
    }

    /// The definitions that `$listCatalog` shows just as `listIndexes` would. On a collection, that
    /// stage takes no more privileges than `listCollections` and `listIndexes` do.
    fn definitions(&self) -> Result<BTreeMap<usize, Metadata>> {
        let mut definitions = BTreeMap::new();
        if self.deployment.is_older_than(WIRE_VERSION_6_0) {
            return Ok(definitions);
        }
        let rows = self.rows(doc! { "$listCatalog": {} }, doc! { "indexes": "$md.indexes" }, None);
        let Some((rows, _)) = unless_refused(rows)? else { return Ok(definitions) };
        for (place, collection) in &self.collections {
            let Some(row) = rows.get(place) else { continue };
            let indexes = stored_indexes(row)?;
            if are_listed_as_stored(row, &indexes)? {
                definitions.insert(*place, collection.definition_of(&indexes)?);
            }
        }
        Ok(definitions)
    }
}

/// Whether a catalog entry's indexes are all finished, and are all that `listIndexes` would give. A
/// clustered collection's list has an `_id_` that is not stored.
fn are_listed_as_stored(entry: &[u8], indexes: &Indexes) -> Result<bool> {
    if !indexes.contains_key("_id_") || indexes.values().any(|index| index.is_building) {
        return Ok(false);
    }
    let Some(stored) = raw::field(entry, "indexes")? else { return Ok(false) };
    for index in bsonhash::elements(stored.bytes)? {
        let Some(specification) = raw::field(index?.value, "spec")? else { return Ok(false) };
        for field in bsonhash::elements(specification.bytes)? {
            let name = field?.name;
            if !LISTED_AS_STORED.iter().any(|known| known.as_bytes() == name) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}
