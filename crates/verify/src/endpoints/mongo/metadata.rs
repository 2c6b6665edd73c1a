//! Reads a collection's definition: its options, its indexes and its shard key.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use super::WIRE_VERSION_4_4;
use super::catalog::Indexes;
use super::shards::{self, Merged};
use super::table::Collection;
use crate::endpoint::{Metadata, Transient};
use crate::endpoints::definition::{Options, index_property};
use crate::model::{Aspect, Value, raw};

impl Collection<'_> {
    /// Its definition as it is now. `shard_key` is called only for a mongos.
    pub fn definition_with(
        &self,
        shard_key: impl FnOnce() -> Result<Option<Value>>,
    ) -> Result<Metadata> {
        let is_router = self.deployment.connection.is_router();
        let shard_key = is_router.then(|| unless_transient(shard_key())).transpose()?;
        let (options, indexes) = match &shard_key {
            _ if self.is_view() => (None, Ok(Merged::default())),
            None => (None, self.indexes_of_one_node().map(|indexes| Merged::of(&indexes))),
            Some(key) => self.on_every_shard(!matches!(key, Ok(None)))?,
        };
        let mut uneven = options.as_ref().map(|merged| merged.uneven.clone()).unwrap_or_default();
        let indexes = unless_transient(indexes)?.map(|merged| {
            uneven.extend(merged.uneven);
            merged.properties
        });
        let listed = Options::of(&self.listing.record)?;
        let mut metadata =
            Metadata { uneven, ..listed.into_metadata(&self.namespace.database, indexes) };
        metadata.aspects.extend(options.map(|merged| (Aspect::Options, Ok(merged.properties))));
        if let Some(key) = shard_key {
            add_shard_key(&mut metadata, key)?;
        }
        Ok(metadata)
    }

    /// Its definition outside a sharded cluster, given its indexes.
    pub fn definition_of(&self, indexes: &Indexes) -> Result<Metadata> {
        let indexes = Ok(Merged::of(indexes).properties);
        Ok(Options::of(&self.listing.record)?.into_metadata(&self.namespace.database, indexes))
    }

    /// The options, if the shards show them, and the indexes. Records what could not be seen.
    fn on_every_shard(&self, may_be_sharded: bool) -> Result<(Option<Merged>, Result<Merged>)> {
        let listed = unless_transient(self.list_indexes())?.map(|(indexes, _)| indexes);
        let catalogs = self.catalogs()?;
        let options = catalogs.as_ref().map(shards::options).transpose()?.flatten();
        if may_be_sharded {
            self.deployment.has_unseen_options.fetch_or(options.is_none(), Relaxed);
            self.deployment.has_unseen_indexes.fetch_or(catalogs.is_none(), Relaxed);
        }
        let indexes = listed.and_then(|listed| {
            if let Some(catalogs) = &catalogs {
                // 4.2 lists the primary shard's indexes, even if that shard owns no chunk.
                let is_from_owner = !self.deployment.is_older_than(WIRE_VERSION_4_4);
                return Ok(shards::indexes(catalogs, is_from_owner.then_some(&listed)));
            }
            let checked = self.checked_by_planner(listed)?;
            // The planner does not tell a shard that is building an index from one that lacks it.
            let in_doubt = checked.iter().filter(|(_, index)| may_be_sharded && index.is_building);
            let uneven = in_doubt.map(|(name, _)| index_property(name)).collect();
            Ok(Merged { uneven, ..Merged::of(&checked) })
        });
        Ok((options, indexes))
    }
}

fn add_shard_key(metadata: &mut Metadata, key: Result<Option<Value>>) -> Result<()> {
    if let (Ok(Some(key)), Some(Ok(indexes))) = (&key, metadata.aspects.get(&Aspect::Indexes)) {
        // A unique index is a constraint, which a copy without it has lost or gained.
        let is_plain = raw::field(&key.bytes, "unique")?.is_none();
        metadata.shard_key_index =
            indexes.iter().find(|(_, index)| is_plain && *index == key).map(|it| it.0.clone());
    }
    let properties =
        key.map(|key| key.map(|key| ("shard key".to_owned(), key)).into_iter().collect());
    metadata.aspects.insert(Aspect::ShardKey, properties.map_err(|error| format!("{error:#}")));
    Ok(())
}

/// Keeps a lasting failure for the report, and passes on one that another try may cure.
fn unless_transient<T>(outcome: Result<T>) -> Result<Result<T>> {
    match outcome {
        Err(error) if error.is::<Transient>() => Err(error),
        outcome => Ok(outcome),
    }
}
