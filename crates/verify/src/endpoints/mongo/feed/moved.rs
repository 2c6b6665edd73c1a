//! Finds the keys of the documents in a chunk.

use anyhow::Result;
use bson::raw::cstr;
use bson::spec::ElementType;
use bson::{RawBson, RawDocumentBuf, rawdoc};
use bsonhash::elements;

use super::routing::Chunk;
use super::tail::Tail;
use super::{BATCH_CHANGES, majority, unless_refused};
use crate::endpoint::feed::Time;
use crate::endpoints::definition;
use crate::endpoints::mongo::Deployment;
use crate::model::{Namespace, Value, raw};

/// An index with one of these properties leaves out documents, orders them differently from
/// chunks, or cannot be used.
const UNSUITABLE: [&str; 4] = ["partialFilterExpression", "sparse", "collation", "hidden"];

impl Deployment {
    /// Opens a cursor on the documents in a chunk, cut down to their `_id`s, as they are at a time
    /// or later. Gives `None` if the shard key's index cannot be read that way.
    ///
    /// The bounds are given as `min` and `max`, which apply to the index itself. So they serve for
    /// hashed and compound keys, and across types.
    pub(super) fn open_chunk(
        &self,
        namespace: &Namespace,
        chunk: &Chunk,
        time: Time,
    ) -> Result<Option<Tail<'_>>> {
        // An index does not keep an array's keys, and a server can hang on a bound with odd ones.
        for bound in [&chunk.min, &chunk.max] {
            if raw::renumbered(bound.borrowed())? != *bound {
                return Ok(None);
            }
        }
        let Some(index) = self.shard_key_index(namespace)? else { return Ok(None) };
        let mut command = rawdoc! {
            "find": namespace.collection.as_str(),
            // The second field makes the server take `_id` from the document, not from the index.
            "projection": { "_id": 1, "_bsonhash": 1 },
            "min": index_bound(&chunk.min, &index)?,
            "hint": RawDocumentBuf::from_bytes(index.bytes.clone())?,
            "collation": { "locale": "simple" },
            "batchSize": BATCH_CHANGES as i32,
        };
        // The last chunk includes its upper bound.
        if !fields(&chunk.max)?.iter().all(|(_, value)| value.is(ElementType::MaxKey)) {
            command.append(cstr!("max"), index_bound(&chunk.max, &index)?);
        }
        let (route, command) = (self.connection.reader_route(), majority::after(time, command));
        unless_refused(route.open(&namespace.database, command, BATCH_CHANGES, None))
    }

    /// The key pattern of the shortest index that starts with the shard key.
    fn shard_key_index(&self, namespace: &Namespace) -> Result<Option<Value>> {
        let route = self.connection.primary_route();
        let command = rawdoc! { "find": "collections", "filter": { "_id": namespace.to_string() } };
        let Some(entry) = route.collect("config", command)?.pop() else { return Ok(None) };
        let Some(shard_key) = raw::field(&entry, "key")?.map(|it| it.owned()) else {
            return Ok(None);
        };
        let command = rawdoc! { "listIndexes": namespace.collection.as_str() };
        let indexes = unless_refused(route.collect(&namespace.database, command))?;

        let mut suitable = Vec::new();
        for index in indexes.unwrap_or_default() {
            let Some(pattern) = raw::field(&index, "key")?.map(|it| it.owned()) else { continue };
            let (_, definition) = definition::index(&index)?;
            let is_plain = UNSUITABLE.iter().all(|name| !definition.contains_key(*name));
            if is_plain && starts_with(&pattern, &shard_key)? {
                suitable.push(pattern);
            }
        }
        Ok(suitable.into_iter().min_by_key(|pattern| pattern.bytes.len()))
    }
}

type Field<'a> = (&'a [u8], Value<&'a [u8]>);

fn fields(object: &Value) -> Result<Vec<Field<'_>>> {
    elements(&object.bytes)?.map(|element| Ok((element?.name, element?.into()))).collect()
}

/// Whether an index's key pattern starts with a shard key. A direction can be any type of number.
fn starts_with(pattern: &Value, shard_key: &Value) -> Result<bool> {
    let (pattern, shard_key) = (fields(pattern)?, fields(shard_key)?);
    let agree = |(a, b): (&Field, &Field)| {
        a.0 == b.0 && a.1.number() == b.1.number() && a.1.text() == b.1.text()
    };
    Ok(pattern.len() >= shard_key.len() && pattern.iter().zip(&shard_key).all(agree))
}

/// A chunk's bound, with the value that sorts first for each further field of an index.
fn index_bound(bound: &Value, pattern: &Value) -> Result<RawDocumentBuf> {
    let given = fields(bound)?;
    let padded = fields(pattern)?.into_iter().enumerate().map(|(place, (name, direction))| {
        let is_descending = direction.number().is_some_and(|it| it < 0.0);
        let first = || Value::of(if is_descending { RawBson::MaxKey } else { RawBson::MinKey });
        (name, given.get(place).map_or_else(first, |(_, value)| value.owned()))
    });
    Ok(RawDocumentBuf::from_bytes(raw::object(padded).bytes)?)
}
