//! Measures how far the order of a collection's `_id`s is from its stored order.
//!
//! Record ids rise in stored order. Following the index is cheap if neighbouring `_id`s mostly have
//! neighbouring records, as after a copier's batches. It is also cheap if the records rise with the
//! `_id`s overall, as when many clients make ObjectIds, since each page then stays in the cache for
//! as long as it is needed. A collection is scattered if neither holds.

use anyhow::Result;
use bson::raw::cstr;
use bson::rawdoc;

use super::commands::Piece;
use super::ranges::{self, Layout};
use super::table::Collection;
use super::unless_refused;
use crate::endpoint::Part;
use crate::endpoint::stored_order::Placement;
use crate::model::{Value, raw};

/// Fewer documents than this are read quickly in any order.
const FEWEST_DOCUMENTS: u64 = 10_000;
/// How many `_id`s are taken from each end of the stored order.
const KEYS_FROM_EACH_END: i32 = 24;
/// How many runs of consecutive `_id`s are read, and how long each is. Through a mongos a run has
/// several shards' records, so it must be much longer than their number.
const RUNS: usize = 6;
const RUN_LENGTH: i32 = 100;
/// Records that are no further apart than this are neighbours.
const NEAR: u64 = 2;
/// Following the index costs as much as a scan in stored order if it crosses the collection so often.
const MOST_CROSSINGS: u64 = 3;

impl Collection<'_> {
    pub fn measure_placement(&self) -> Result<Placement> {
        if self.layout != Layout::Indexed || self.facts.documents < FEWEST_DOCUMENTS {
            return Ok(Placement::default());
        }
        let mut keys = self.keys_from_end(1)?;
        keys.extend(self.keys_from_end(-1)?);
        keys.retain(ranges::can_bound);
        let key_bytes = keys.iter().map(|key| key.bytes.len()).sum::<usize>() / keys.len().max(1);
        let is_scattered = unless_refused(self.is_scattered(&keys))?.unwrap_or(false);
        Ok(Placement { is_scattered, key_bytes: key_bytes as u64 })
    }

    /// The `_id`s of the oldest documents, or with a direction of -1 the newest. Picking some from all
    /// over would take a pass over the index on most servers.
    fn keys_from_end(&self, direction: i32) -> Result<Vec<Value>> {
        let command = rawdoc! {
            "find": self.namespace.collection.as_str(),
            "projection": { "_id": 1 },
            "hint": { "$natural": direction },
            "limit": KEYS_FROM_EACH_END,
        };
        self.ids(self.read(command, None, false))
    }

    fn is_scattered(&self, keys: &[Value]) -> Result<bool> {
        let mut overall = Vec::new();
        for piece in self.pieces(&Part::points(keys.iter().cloned()))? {
            overall.extend(self.record_ids(&piece, 2 * KEYS_FROM_EACH_END)?);
        }
        let (mut far, mut all, mut distance) = (0, 0, distance_along(&overall));
        for start in keys.iter().step_by(keys.len().div_ceil(RUNS).max(1)) {
            let from = raw::object([("_id", raw::object([("$gte", start.borrowed())]))]);
            let mut run =
                self.record_ids(&Piece { condition: Some(from), ..Piece::WHOLE }, RUN_LENGTH)?;
            distance = distance.max(distance_along(&run));
            run.sort_unstable();
            far += gaps(&run).filter(|gap| *gap > NEAR).count();
            all += gaps(&run).count();
        }
        let ends = overall.iter().max().zip(overall.iter().min());
        let span = ends.map_or(0, |(newest, oldest)| newest.abs_diff(*oldest));
        Ok(distance / span.max(1) >= MOST_CROSSINGS && 3 * far > all)
    }

    /// The record ids of a piece's first documents, in the order of their `_id`s.
    fn record_ids(&self, piece: &Piece, limit: i32) -> Result<Vec<i64>> {
        let command = rawdoc! {
            "find": self.namespace.collection.as_str(),
            "projection": { "_id": 1 },
            "sort": { "_id": 1 },
            "limit": limit,
            "showRecordId": true,
        };
        // The user's filter is left out, since the index would be followed through all documents.
        let mut query = self.read(command, Some(piece), false);
        if let Some(condition) = &piece.condition {
            query.command.append(cstr!("filter"), bson::RawDocument::from_bytes(&condition.bytes)?);
        }
        let (rows, _) = self.deployment.connection.collect(query)?;
        Ok(rows.iter().filter_map(|row| raw::field(row, "$recordId").ok()??.integer()).collect())
    }
}

fn gaps(records: &[i64]) -> impl Iterator<Item = u64> {
    records.windows(2).map(|pair| pair[0].abs_diff(pair[1]))
}

/// How far a reader moves through the stored order to visit these records in turn.
fn distance_along(records: &[i64]) -> u64 {
    gaps(records).fold(0, u64::saturating_add)
}
