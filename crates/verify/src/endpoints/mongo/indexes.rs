//! Lists a collection's indexes as one node has them, and marks those that cannot be used yet.

use anyhow::Result;
use bson::raw::cstr;
use bson::{Bson, Document, doc, rawdoc};

use super::catalog::{Index, Indexes};
use super::connection::Query;
use super::failure::Refused;
use super::table::Collection;
use super::{WIRE_VERSION_4_4, WIRE_VERSION_5_0, unless_refused};
use crate::endpoints::definition;
use crate::model::{Value, raw};

/// What a server says when it has no finished index for a hint, or for a text search.
const NO_SUCH_INDEX: [&str; 2] =
    ["does not correspond to an existing index", "text index required"];
/// Stands for the words in a text index's key.
const TEXT_KEY: &str = "_fts";

impl Collection<'_> {
    /// The indexes of a collection that one node holds.
    pub fn indexes_of_one_node(&self) -> Result<Indexes> {
        let (mut indexes, shows_builds) = self.list_indexes()?;
        if shows_builds || !indexes.iter().any(|(name, index)| index.is_secondary(name)) {
            return Ok(indexes);
        }
        let Some((_, catalog)) = self.catalogs()?.and_then(|mut all| all.pop_first()) else {
            return self.checked_by_planner(indexes);
        };
        for (name, index) in &mut indexes {
            index.is_building = catalog.indexes.get(name).is_some_and(|own| own.is_building);
        }
        Ok(indexes)
    }

    /// The indexes as one node lists them, and whether that list shows which are being built.
    pub fn list_indexes(&self) -> Result<(Indexes, bool)> {
        let list = |with_builds: bool| {
            let mut command = rawdoc! { "listIndexes": self.listing.namespace.collection.as_str() };
            if with_builds {
                command.append(cstr!("includeBuildUUIDs"), true);
            }
            self.deployment.connection.collect(Query::on_primary(&self.namespace.database, command))
        };
        let with_builds = if self.has_build_ids() { unless_refused(list(true))? } else { None };
        let shows_builds = with_builds.is_some();
        let mut indexes = Indexes::new();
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

    /// Marks the indexes that some node cannot plan with, because it is building them or lacks
    /// them. This is the last resort: it takes a request for each index, but any role can ask.
    pub fn checked_by_planner(&self, mut indexes: Indexes) -> Result<Indexes> {
        for (name, index) in &mut indexes {
            // A hidden index is never planned with, so it passes unchecked.
            if index.is_secondary(name) && !index.fields.contains_key("hidden") {
                index.is_building = self.is_unknown_to_planner(name, index)?;
            }
        }
        Ok(indexes)
    }

    fn is_unknown_to_planner(&self, name: &str, index: &Index) -> Result<bool> {
        let mut find = doc! { "find": &self.listing.namespace.collection };
        find.extend(query_that_needs(name, index));
        let explain = doc! { "explain": find, "verbosity": "queryPlanner" };
        match self.deployment.connection.probe(&self.namespace.database, explain) {
            Ok(_) => Ok(false),
            // Any other refusal comes from a finished index that does not suit the query.
            Err(error) => {
                let message = error.downcast::<Refused>()?.message;
                Ok(NO_SUCH_INDEX.iter().any(|words| message.contains(words)))
            }
        }
    }
}

/// The filter and hint of a query that can be planned with that index, and not without it.
///
/// A text or wildcard index refuses a bare hint. A mongos passes on only the first refusal, so
/// that one could hide a shard that lacks the index.
fn query_that_needs(name: &str, index: &Index) -> Document {
    let field = |name: &str| match index.fields.get(name).and_then(Value::parse) {
        Some(Bson::Document(field)) => field,
        _ => Document::new(),
    };
    let key = field("key");
    if key.contains_key(TEXT_KEY) {
        let prefix = key.keys().take_while(|path| *path != TEXT_KEY);
        let mut filter: Document = prefix.map(|path| (path.clone(), 1.into())).collect();
        filter.insert("$text", doc! { "$search": "word" });
        return doc! { "filter": filter };
    }
    let Some(prefix) = key.keys().find_map(|path| path.strip_suffix("$**")) else {
        return doc! { "hint": name };
    };
    let included = field("wildcardProjection").into_iter().find(|it| it.1 == Bson::Boolean(true));
    let path = included.map_or_else(|| format!("{prefix}anyField"), |(path, _)| path);
    doc! { "filter": { path: 1 }, "hint": name }
}
