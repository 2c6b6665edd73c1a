//! Reads what each node's own catalog says of a collection, without opening any of its files.
//!
//! Through a mongos, `listIndexes` and `listCollections` ask only one shard. The two stages used
//! here go to every shard that owns a chunk, and also show which indexes are still being built.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use bson::rawdoc;
use bsonhash::elements;

use super::connection::{Query, text};
use super::ranges::Layout;
use super::table::Collection;
use super::{WIRE_VERSION_6_0, unless_refused};
use crate::endpoint::Properties;
use crate::endpoints::definition;
use crate::model::{Value, raw};

/// The mark on an index that is being built, or that a shard lacks.
pub const INCOMPLETE: &str = "incomplete";

/// Indexes by name.
pub type Indexes = BTreeMap<String, Index>;

/// Each node's catalog entry by the name of its shard, which is empty outside a sharded cluster.
pub type Catalogs = BTreeMap<String, Catalog>;

/// One node's entry for a collection.
#[derive(Default)]
pub struct Catalog {
    /// Its options, in an entry as `listCollections` would give it. `$indexStats` does not tell.
    pub record: Option<Vec<u8>>,
    pub indexes: Indexes,
}

/// An index as one node has it.
#[derive(Clone)]
pub struct Index {
    pub fields: Properties,
    pub is_building: bool,
}

impl Index {
    /// What is compared and reported.
    pub fn value(&self) -> Value {
        let mut fields = self.fields.clone();
        fields.extend(self.is_building.then(|| (INCOMPLETE.into(), Value::of(true))));
        raw::object(fields)
    }

    /// Whether it is built apart from its collection.
    pub fn is_secondary(&self, name: &str) -> bool {
        name != "_id_" && !self.fields.contains_key("clustered")
    }
}

impl Collection<'_> {
    /// Gives `None` if the server or the role allows neither way to ask.
    pub fn catalogs(&self) -> Result<Option<Catalogs>> {
        match self.list_catalog()? {
            Some(catalogs) => Ok(Some(catalogs)),
            None => self.index_stats(),
        }
    }

    /// `$listCatalog` exists from 6.0. For a time series it takes a role that covers the buckets.
    fn list_catalog(&self) -> Result<Option<Catalogs>> {
        if self.deployment.is_older_than(WIRE_VERSION_6_0) {
            return Ok(None);
        }
        let mut catalogs = Catalogs::new();
        for row in self.stage_rows(&self.stored_name(), "$listCatalog")? {
            let Some(entry) = raw::field(&row, "md")? else { return Ok(None) };
            let catalog = catalogs.entry(text(&row, "shard")?.unwrap_or_default()).or_default();
            catalog.record = Some(self.as_listed(entry.bytes)?);
            catalog.indexes.extend(stored_indexes(entry.bytes)?);
        }
        Ok((!catalogs.is_empty()).then_some(catalogs))
    }

    /// Takes out of a stored entry's options what a listing does not show: the UUID, and what a
    /// server sets on every time series' buckets.
    fn as_listed(&self, entry: &[u8]) -> Result<Vec<u8>> {
        let unlisted: &[&[u8]] = match self.is_time_series() {
            true => &[b"uuid", b"validator", b"clusteredIndex"],
            false => &[b"uuid"],
        };
        let stored = raw::field(entry, "options")?.context("a collection has no options")?;
        let mut options = Vec::new();
        for option in elements(stored.bytes)? {
            let option = option?;
            if !unlisted.contains(&option.name) {
                options.push((option.name, Value::from(option)));
            }
        }
        Ok(raw::object([("options", raw::object(options))]).bytes)
    }

    /// `$indexStats` takes the `indexStats` privilege, which the `read` role lacks.
    fn index_stats(&self) -> Result<Option<Catalogs>> {
        let mut catalogs = Catalogs::new();
        for row in self.stage_rows(&self.listing.namespace.collection, "$indexStats")? {
            // Early releases of 4.2, and some services, give only an index's name and key.
            let Some(specification) = raw::field(&row, "spec")? else { return Ok(None) };
            let (name, fields) = definition::index(specification.bytes)?;
            let catalog = catalogs.entry(text(&row, "shard")?.unwrap_or_default()).or_default();
            catalog.indexes.insert(name, Index { fields, is_building: is_true(&row, "building")? });
        }
        if catalogs.is_empty() {
            return Ok(None);
        }
        // Without an index on `_id`, a shard can have no index at all, and so no row.
        if self.layout != Layout::Indexed && self.deployment.connection.is_router() {
            for node in self.nodes(true, None)?.0 {
                catalogs.entry(text(&node, "shard")?.unwrap_or_default()).or_default();
            }
        }
        Ok(Some(catalogs))
    }

    /// The primaries' results for a stage that takes no options, or none if it is refused.
    fn stage_rows(&self, collection: &str, stage: &str) -> Result<Vec<Vec<u8>>> {
        let stage = bson::RawDocumentBuf::try_from(&bson::doc! { stage: {} })?;
        let command = rawdoc! {
            "aggregate": collection,
            "pipeline": [stage],
            "cursor": {},
            "readConcern": { "level": "local" },
        };
        let query = Query::on_primary(&self.namespace.database, command);
        let reply = unless_refused(self.deployment.connection.collect(query))?;
        Ok(reply.map(|(rows, _)| rows).unwrap_or_default())
    }
}

/// The indexes in the `md` field of one of `$listCatalog`'s results.
pub fn stored_indexes(entry: &[u8]) -> Result<Indexes> {
    let mut indexes = Indexes::new();
    let stored = raw::field(entry, "indexes")?.map(|list| elements(list.bytes));
    for index in stored.transpose()?.into_iter().flatten() {
        let index = index?.value;
        let specification = raw::field(index, "spec")?.context("an index is malformed")?;
        let (name, fields) = definition::index(specification.bytes)?;
        indexes.insert(name, Index { fields, is_building: !is_true(index, "ready")? });
    }
    Ok(indexes)
}

fn is_true(document: &[u8], name: &str) -> Result<bool> {
    Ok(raw::field(document, name)? == Some(Value::of(true).borrowed()))
}
