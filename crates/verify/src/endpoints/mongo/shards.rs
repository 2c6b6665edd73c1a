//! Merges the shards' definitions of a collection into one, and shows where they disagree.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::catalog::{Catalogs, INCOMPLETE, Index, Indexes};
use crate::endpoint::Properties;
use crate::endpoints::definition::{Options, index_property};
use crate::model::{Value, raw};

/// One value for each property that any shard has.
#[derive(Default)]
pub struct Merged {
    pub properties: Properties,
    /// The properties that the shards disagree on. Their values say what each shard has.
    pub uneven: BTreeSet<String>,
}

impl Merged {
    /// Indexes that no shard is known to disagree on.
    pub fn of(indexes: &Indexes) -> Self {
        let properties = indexes.iter().map(|(name, index)| (index_property(name), index.value()));
        Self { properties: properties.collect(), uneven: BTreeSet::new() }
    }

    /// Adds a property as `{shards: {NAME: VALUE, ...}}`, with null for a shard that lacks it.
    fn add_uneven(&mut self, property: String, values: ByShard, is_incomplete: bool) {
        let or_null =
            |(shard, value): (_, Option<_>)| (shard, value.unwrap_or(Value::NULL.owned()));
        let shards = ("shards", raw::object(values.into_iter().map(or_null)));
        let mark = is_incomplete.then(|| (INCOMPLETE, Value::of(true)));
        self.properties.insert(property.clone(), raw::object(mark.into_iter().chain([shards])));
        self.uneven.insert(property);
    }
}

/// One property's value on each shard.
type ByShard<'a> = BTreeMap<&'a String, Option<Value>>;

/// The value that every shard has, if there is one.
fn agreed(values: &ByShard) -> Option<Value> {
    let first = values.values().next()?;
    first.clone().filter(|_| values.values().all(|value| value == first))
}

/// The options of the shards that own chunks, if their catalogs show them. The database's primary
/// shard, which `listCollections` asks, need not be one of those.
pub fn options(catalogs: &Catalogs) -> Result<Option<Merged>> {
    let mut by_shard = BTreeMap::new();
    for (shard, catalog) in catalogs {
        let Some(record) = &catalog.record else { return Ok(None) };
        by_shard.insert(shard, Options::of(record)?.into_properties());
    }
    let mut merged = Merged::default();
    for name in BTreeSet::from_iter(by_shard.values().flat_map(Properties::keys)) {
        let values = by_shard.iter().map(|(shard, own)| (*shard, own.get(name).cloned())).collect();
        match agreed(&values) {
            Some(value) => _ = merged.properties.insert(name.clone(), value),
            None => merged.add_uneven(name.clone(), values, false),
        }
    }
    Ok(Some(merged))
}

/// The indexes of the shards that own chunks.
///
/// Where they agree, an index is taken from `listed`, the answer to `listIndexes`, since that is
/// the form that an unsharded copy shows. `None` stands for an answer that cannot be trusted.
pub fn indexes(catalogs: &Catalogs, listed: Option<&Indexes>) -> Merged {
    let mut merged = listed.map(Merged::of).unwrap_or_default();
    for name in BTreeSet::from_iter(catalogs.values().flat_map(|catalog| catalog.indexes.keys())) {
        let own = || catalogs.iter().map(|(shard, catalog)| (shard, catalog.indexes.get(name)));
        let is_building = own().any(|(_, index)| index.is_none_or(|index| index.is_building));
        let fields = |index: &Index| raw::object(index.fields.clone());
        if agreed(&own().map(|(shard, index)| (shard, index.map(fields))).collect()).is_none() {
            let values = own().map(|(shard, index)| (shard, index.map(Index::value)));
            merged.add_uneven(index_property(name), values.collect(), is_building);
            continue;
        }
        let index = match listed {
            Some(listed) => listed.get(name),
            None => own().find_map(|(_, index)| index),
        };
        if let Some(index) = index {
            let index = Index { is_building, ..index.clone() };
            merged.properties.insert(index_property(name), index.value());
        }
    }
    merged
}
