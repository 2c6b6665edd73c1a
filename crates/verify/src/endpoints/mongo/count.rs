//! Counts a collection's documents exactly. The count that a server keeps is wrong after a crash.

use anyhow::{Context, Result};
use bson::raw::cstr;
use bson::{doc, rawdoc};

use super::commands::Piece;
use super::connection::number;
use super::ranges::Layout;
use super::table::Collection;
use crate::endpoints::definition::index_property;
use crate::model::{Aspect, Value, raw};

impl Collection<'_> {
    /// Counts the selected documents, by the entries of the index on `_id` or else by a scan.
    pub fn count_documents(&self, by_index: bool) -> Result<u64> {
        let stage = doc! { "$group": { "_id": null, "count": { "$sum": 1 } } };
        let mut query = self.pipeline(Some(&Piece::WHOLE), [stage], false)?;
        if by_index {
            query.command.append(cstr!("hint"), rawdoc! { "_id": 1 });
        }
        let (rows, _) = self.deployment.connection.collect(query)?;
        rows.iter().map(|row| number(row, "count")?.context("a count is not a number")).sum()
    }

    /// Whether the index on `_id` gives the count without a document being fetched.
    ///
    /// A shard has to leave out its orphans, which it can tell from that index only if the shard
    /// key is `{_id: 1}`. Under a hashed `_id` it tries to, and loses keys that hold odd arrays.
    pub fn can_count_by_index(&self) -> bool {
        let aspects = &self.facts.metadata.aspects;
        let has_index = matches!(
            aspects.get(&Aspect::Indexes),
            Some(Ok(indexes)) if indexes.contains_key(&index_property("_id_"))
        );
        let by_id = Value::of(rawdoc! { "_id": 1 });
        let is_by_id =
            |key: &Value| raw::field(&key.bytes, "key").ok().flatten() == Some(by_id.borrowed());
        let suits_shards = aspects
            .get(&Aspect::ShardKey)
            .is_none_or(|key| key.as_ref().is_ok_and(|key| key.values().all(is_by_id)));
        // A capped collection's whole reads already have a hint, for stored order.
        self.layout == Layout::Indexed
            && self.method.reading.filter.is_none()
            && !self.facts.keeps_order
            && has_index
            && suits_shards
    }
}
