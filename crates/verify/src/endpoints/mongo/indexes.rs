//! Lists a collection's indexes, and marks those that cannot be used yet.

use std::collections::BTreeMap;

use anyhow::Result;
use bson::raw::cstr;
use bson::{doc, rawdoc};

use super::catalog::{Catalogs, Index};
use super::connection::Query;
use super::failure::Refused;
use super::table::Collection;
use super::{WIRE_VERSION_4_4, WIRE_VERSION_5_0, unless_refused};
use crate::endpoints::definition;
use crate::model::endpoint::Properties;
use crate::model::{Value, raw};

/// What a server says of a hint that names no index that it can plan with. Its code is too general.
const NO_SUCH_INDEX: &str = "does not correspond to an existing index";

impl Collection<'_> {
    /// Its indexes. One that is being built, or that a shard lacks, is marked `incomplete`.
    pub fn indexes(&self) -> Result<Properties> {
        let (mut indexes, shows_builds) = self.list_indexes()?;
        if !shows_builds && indexes.iter().any(|(name, index)| is_secondary(name, index)) {
            let catalogs = self.catalogs()?;
            for (name, index) in indexes.iter_mut().filter(|it| is_secondary(it.0, it.1)) {
                index.is_building = match &catalogs {
                    Some(catalogs) => !is_finished_everywhere(catalogs, name),
                    None => self.is_unknown_to_planner(name, index)?,
                };
            }
        }
        let property = |(name, mut index): (String, Index)| {
            index.fields.extend(index.is_building.then(|| ("incomplete".into(), Value::of(true))));
            (definition::index_property(&name), raw::object(index.fields))
        };
        Ok(indexes.into_iter().map(property).collect())
    }

    /// The indexes as one node lists them, and whether that list shows which are being built.
    fn list_indexes(&self) -> Result<(BTreeMap<String, Index>, bool)> {
        let list = |with_builds: bool| {
            let mut command = rawdoc! { "listIndexes": self.listing.namespace.collection.as_str() };
            if with_builds {
                command.append(cstr!("includeBuildUUIDs"), true);
            }
            self.deployment.connection.collect(Query::on_primary(&self.namespace.database, command))
        };
        let with_builds = if self.has_build_ids() { unless_refused(list(true))? } else { None };
        let shows_builds = with_builds.is_some();
        let mut indexes = BTreeMap::new();
        for entry in with_builds.map_or_else(|| list(false), Ok)?.0 {
            // The specification of an index that is being built comes wrapped.
            let is_building = shows_builds && raw::field(&entry, "buildUUID")?.is_some();
            let wrapped = raw::field(&entry, "spec")?.filter(|_| is_building);
            let (name, fields) = definition::index(wrapped.map_or(&entry[..], |spec| spec.bytes))?;
            indexes.insert(name, Index { fields, is_building });
        }
        Ok((indexes, shows_builds))
    }

    /// Whether `listIndexes` can give an id for every build. After 4.2 only a build that a replica
    /// set's members coordinate has one, and 4.4 need not coordinate. A time series' list is
    /// translated from its buckets', which can lose such entries.
    fn has_build_ids(&self) -> bool {
        let (connection, version) = (&self.deployment.connection, self.deployment.wire_version);
        let is_coordinated =
            version >= WIRE_VERSION_5_0 && connection.hello.contains_key("setName");
        (is_coordinated || version < WIRE_VERSION_4_4)
            && !connection.is_router()
            && !self.is_time_series()
    }

    /// The last resort, which any role can ask: a server plans only with finished indexes, and a
    /// mongos has every shard plan. A hidden index is never planned with, so it passes unchecked.
    fn is_unknown_to_planner(&self, name: &str, index: &Index) -> Result<bool> {
        if index.fields.contains_key("hidden") {
            return Ok(false);
        }
        let find = doc! { "find": &self.listing.namespace.collection, "hint": name };
        let explain = doc! { "explain": find, "verbosity": "queryPlanner" };
        match self.deployment.connection.probe(&self.namespace.database, explain) {
            Ok(_) => Ok(false),
            // Some kinds of index, such as text, refuse a bare hint in other words once finished.
            Err(error) => Ok(error.downcast::<Refused>()?.message.contains(NO_SUCH_INDEX)),
        }
    }
}

/// Whether an index is built apart from its collection.
fn is_secondary(name: &str, index: &Index) -> bool {
    name != "_id_" && !index.fields.contains_key("clustered")
}

fn is_finished_everywhere(catalogs: &Catalogs, name: &str) -> bool {
    catalogs.values().all(|catalog| catalog.indexes.get(name).is_some_and(|it| !it.is_building))
}
