//! The streams' positions, and the queue of keys that they have left to recheck.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bsonhash::{elements, fnv1a_64};
use rusqlite::{Connection, OptionalExtension, Row};

use super::database::{all, get, one, put, run};
use super::{Id, Journal, Method};
use crate::endpoint::feed::{Position, Time};
use crate::guard::Guard;
use crate::model::{Namespace, Value, raw};

/// The most keys in a row of the queue.
pub const ROW_KEYS: usize = 1000;
/// What is taken from the queue at once stops growing at this size.
const BACKLOG_BYTES: usize = 2 << 20;
/// How many notes of lost history are kept.
const MOST_NOTES: usize = 10;

/// What a batch of a stream did to a collection.
#[derive(Default)]
pub struct Changed {
    /// The keys to recheck.
    pub keys: Vec<Value>,
    /// Whether it was dropped or renamed, so that its scan must start again.
    pub replaced: bool,
}

/// A collection's part of the head of the queue.
#[derive(Default)]
pub struct Queued {
    pub collection: Id,
    /// Sorted and distinct.
    pub keys: Vec<Value>,
    pub rows: Vec<Id>,
}

/// The rows of the queue that can be worked on.
const WORKABLE: &str = "FROM changes q CROSS JOIN collections c ON c.id = collection
    WHERE uuids IS NOT NULL AND failure IS NULL";

impl Journal {
    pub(crate) fn position(&self, stream: &str) -> Result<Option<Position>> {
        self.database.read(|sql| get(sql, &format!("position {stream}")))
    }

    /// The time at which a stream was last started. Every scan has seen the changes up to then.
    pub(crate) fn start_time(&self, stream: &str) -> Result<Time> {
        Ok(self.database.read(|sql| get(sql, &format!("start {stream}")))?.unwrap_or_default())
    }

    /// Starts a stream with no history behind it, so that every scan must start again. `why` is
    /// kept for the report.
    pub(crate) fn start_stream(
        &self,
        stream: &str,
        at: &Position,
        why: Option<&str>,
    ) -> Result<()> {
        self.database.change(|sql| {
            if Guard::RescanAfterLostHistory.is_on() {
                run(sql, "UPDATE collections SET uuids = NULL", [])?;
            }
            let mut notes: Vec<String> = get(sql, "notes")?.unwrap_or_default();
            notes.extend(why.map(str::to_owned));
            put(sql, "notes", &&notes[notes.len().saturating_sub(MOST_NOTES)..])?;
            put(sql, &format!("start {stream}"), &at.time)?;
            put(sql, &format!("position {stream}"), at)
        })
    }

    /// Moves a stream on, and queues the keys that it passed, in one transaction. Collections go by
    /// their names on the target. Returns those that have no scan yet.
    pub(crate) fn advance_stream(
        &self,
        stream: &str,
        position: &Position,
        changes: BTreeMap<Namespace, Changed>,
        now: u64,
    ) -> Result<Vec<Namespace>> {
        self.database.change(|sql| {
            let mut unknown = Vec::new();
            for (name, Changed { keys, replaced }) in changes {
                let statement = "UPDATE collections
                    SET changed = changed OR ?2, uuids = iif(?3, NULL, uuids)
                    WHERE target_name = ?1 RETURNING id, method";
                let found = sql
                    .prepare_cached(statement)?
                    .query_row((&name, !keys.is_empty(), replaced), |row| row.try_into());
                match found.optional()? {
                    Some((_, Method::None)) | None => unknown.push(name),
                    Some((id, method)) if Method::rechecks(method) => enqueue(sql, id, &keys, now)?,
                    Some(_) => {}
                }
            }
            put(sql, &format!("position {stream}"), position)?;
            Ok(unknown)
        })
    }

    /// When the key at the head of the queue was added.
    pub(crate) fn head_of_queue(&self) -> Result<Option<u64>> {
        let query = format!("SELECT (SELECT since {WORKABLE} ORDER BY q.id LIMIT 1)");
        self.database.read(|sql| one(sql, &query, []))
    }

    /// About that many keys from the head of the queue, for as long as `is_due` accepts the times
    /// at which they were added.
    pub(crate) fn backlog(&self, most: usize, is_due: impl Fn(u64) -> bool) -> Result<Vec<Queued>> {
        let query = format!("SELECT checksum, keys, q.id, collection, since {WORKABLE} ORDER BY 3");
        let mut backlog = self.database.read(|sql| {
            let (mut backlog, mut count, mut bytes) = (BTreeMap::new(), 0, 0);
            let mut query = sql.prepare_cached(&query)?;
            let mut rows = query.query([])?;
            while count < most
                && bytes < BACKLOG_BYTES
                && let Some(row) = rows.next()?
                && is_due(row.get(4)?)
            {
                let (collection, keys) = (row.get(3)?, keys_of(row)?);
                let queued =
                    backlog.entry(collection).or_insert(Queued { collection, ..Queued::default() });
                queued.rows.push(row.get(2)?);
                bytes += keys.len();
                for key in elements(keys)? {
                    queued.keys.push(Value::from(key?).owned());
                    count += 1;
                }
            }
            Ok(Vec::from_iter(backlog.into_values()))
        })?;
        for queued in &mut backlog {
            queued.keys.sort_unstable();
            queued.keys.dedup();
        }
        Ok(backlog)
    }

    /// Takes rows out of the queue, once the results of their rechecks are stored.
    pub(crate) fn dequeue(&self, rows: impl IntoIterator<Item = Id>) -> Result<()> {
        self.database.change(|sql| {
            let delete = |id| run(sql, "DELETE FROM changes WHERE id = ?", [id]).map(drop);
            rows.into_iter().try_for_each(delete)
        })
    }

    /// The number of the last row in the queue.
    pub(crate) fn end_of_queue(&self) -> Result<Id> {
        self.database.read(|sql| one(sql, "SELECT coalesce(max(id), 0) FROM changes", []))
    }

    /// Whether any row up to that one can still be worked on.
    pub(crate) fn has_queued_up_to(&self, up_to: Id) -> Result<bool> {
        let query = format!("SELECT EXISTS (SELECT 1 {WORKABLE} AND q.id <= ?)");
        self.database.read(|sql| one(sql, &query, [up_to]))
    }
}

pub fn enqueue(sql: &Connection, collection: Id, keys: &[Value], now: u64) -> Result<()> {
    let statement =
        "INSERT INTO changes (collection, since, count, checksum, keys) VALUES (?, ?, ?, ?, ?)";
    for keys in keys.chunks(ROW_KEYS) {
        let packed = raw::object(keys.iter().map(|key| ("", key.borrowed()))).bytes;
        run(sql, statement, (collection, now, keys.len(), fnv1a_64(&packed) as i64, &packed))?;
    }
    Ok(())
}

/// Checks and gives the keys of a row whose first two columns are `checksum` and `keys`.
fn keys_of<'r>(row: &'r Row) -> Result<&'r [u8]> {
    let keys = row.get_ref(1)?.as_blob()?;
    ensure!(fnv1a_64(keys) as i64 == row.get::<_, i64>(0)?, "queued keys fail their checksum");
    Ok(keys)
}

/// Fails if any row of the queue is damaged.
pub fn check(sql: &Connection) -> Result<()> {
    all(sql, "SELECT checksum, keys FROM changes", [], |row| keys_of(row).map(drop)).map(drop)
}
