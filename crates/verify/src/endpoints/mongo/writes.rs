//! Notices writes to a collection through each node's count of write operations.
//!
//! That count leaves out `applyOps`, TTL deletes, the commit of a transaction, and `$merge` unless
//! it came through a mongos. So it can prove that there was a write, but never that there was none.

use std::collections::BTreeMap;

use anyhow::Result;

use super::connection::{number, text};
use super::table::Collection;

/// The host and its count of write operations, for each shard that holds some of a collection.
/// A deployment without shards has one entry, with no name. They are in the shards' order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WriteCounts(Box<[ShardCount]>);

/// A shard's name, and its host and count.
type ShardCount = (Option<String>, (String, u64));

impl WriteCounts {
    /// Reads the rows of [`Collection::nodes`]. A node that hides its count is left out.
    pub fn of(nodes: &[Vec<u8>]) -> Result<Self> {
        let mut counts = BTreeMap::new();
        for node in nodes {
            if let Some(writes) = number(node, "writes")? {
                let host = text(node, "host")?.unwrap_or_default();
                counts.insert(text(node, "shard")?, (host, writes));
            }
        }
        Ok(Self(counts.into_iter().collect()))
    }

    /// These counts, with each shard's replaced by its later one. A shard that has since gained
    /// its first chunk or lost its last one changes nothing, because a chunk move is not a write.
    fn updated(&self, later: &Self) -> Self {
        let latest =
            |own: &ShardCount| later.0.iter().find(|it| it.0 == own.0).unwrap_or(own).clone();
        Self(self.0.iter().map(latest).collect())
    }

    /// The counts as text. A restart sets them back, so the text names the process if it is known.
    pub fn describe(&self, process: Option<&str>) -> Option<String> {
        let counts = self.0.iter().map(|(_, (host, writes))| format!("{host}={writes}"));
        let parts: Vec<_> = process.map(str::to_owned).into_iter().chain(counts).collect();
        (!self.0.is_empty()).then(|| parts.join(" "))
    }
}

impl Collection<'_> {
    /// A text that differs from the one at its opening only if the collection has since been
    /// written to or its primary was replaced or restarted. Equal texts prove nothing.
    ///
    /// Later reads from a secondary see at least what the primary has now.
    pub fn write_count(&self) -> Result<Option<String>> {
        if self.is_view() {
            return Ok(None);
        }
        let (nodes, time) = self.nodes(true, None)?;
        if self.deployment.connection.is_deposed()? {
            return Ok(Some("no longer the primary".into()));
        }
        self.catch_up(time)?;
        let counts = self.writes_at_opening.updated(&WriteCounts::of(&nodes)?);
        Ok(counts.describe(self.facts.identity.process.as_deref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts<const N: usize>(shards: [(&str, &str, u64); N]) -> WriteCounts {
        WriteCounts(shards.map(|(shard, host, n)| (Some(shard.into()), (host.into(), n))).into())
    }

    #[test]
    fn a_write_or_a_new_primary_changes_the_counts_and_a_chunk_move_does_not() {
        let before = counts([("a", "a1", 5), ("b", "b1", 7)]);
        let differs = |later| before.updated(&later) != before;
        assert!(differs(counts([("a", "a1", 5), ("b", "b1", 8)])));
        assert!(differs(counts([("a", "a2", 5), ("b", "b1", 7)])));
        assert!(!differs(counts([("a", "a1", 5), ("c", "c1", 0)])));
    }
}
