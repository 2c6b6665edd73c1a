//! Finds an undo file's changes by their keys, and works out what the target held before them.
//!
//! The index is a temporary database, so memory does not grow with the file. It has keys, digests and
//! offsets. The documents stay in the undo file.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bsonhash_verify::model::Value;
use parking_lot::Mutex;
use rusqlite::Connection;

use super::frames::Frames;
use super::records::{self, MADE, NOT_MADE, Saved};
use super::{Batch, Place};
use crate::change::{Digest, Documents, digest};

const TABLES: &str = "
    PRAGMA journal_mode = OFF;
    PRAGMA cache_size = -16000;
    BEGIN;
    CREATE TABLE changes (
        position INTEGER PRIMARY KEY, place, key, offset, length, after, is_insert, is_certain
    );
    CREATE TABLE undone (place, key, until, PRIMARY KEY (place, key));";
const FINISH: &str = "
    DELETE FROM changes WHERE position < (
        SELECT until FROM undone WHERE place = changes.place AND key = changes.key
    );
    CREATE INDEX by_key ON changes (place, key);
    CREATE INDEX by_pass ON changes (place, is_insert);
    COMMIT;";
const IN_DOUBT: &str = "UPDATE changes SET is_certain = FALSE WHERE position >= ? AND position < ?";
/// A page of keys ends once they take this many bytes.
const PAGE_BYTES: usize = 4 << 20;

/// The changes that were made, or may have been, and that no undo has taken back.
pub struct History {
    sql: Mutex<Connection>,
    /// The number that stands for each collection in the index.
    places: BTreeMap<Place, usize>,
    /// The positions of the changes in each batch whose fates have not been read.
    open_batches: HashMap<Batch, Range<u64>>,
    changes: u64,
}

impl History {
    pub fn new() -> Result<Self> {
        let sql = Connection::open("")?;
        sql.execute_batch(TABLES)?;
        Ok(Self {
            sql: sql.into(),
            places: BTreeMap::new(),
            open_batches: HashMap::new(),
            changes: 0,
        })
    }

    pub fn add(&mut self, batch: Batch, place: Place, changes: &[Saved]) -> Result<()> {
        let unused = self.places.len();
        let place = *self.places.entry(place).or_insert(unused);
        let positions = self.changes..self.changes + changes.len() as u64;
        self.changes = positions.end;
        self.open_batches.insert(batch, positions.clone());
        let statement = "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, TRUE)";
        let mut insert = self.sql.get_mut().prepare_cached(statement)?;
        for (position, Saved { key, before, after, is_insert }) in positions.zip(changes) {
            let offset = batch.0 + before.start as u64;
            insert.execute((
                position,
                place,
                key.owned(),
                offset,
                before.len(),
                &after[..],
                is_insert,
            ))?;
        }
        Ok(())
    }

    pub fn conclude(&mut self, batch: Batch, fates: &[u8]) -> Result<()> {
        let positions = self.open_batches.remove(&batch).context("it has fates of no changes")?;
        ensure!(positions.clone().count() == fates.len(), "it has too few or too many fates");
        let sql = self.sql.get_mut();
        for (position, fate) in positions.zip(fates) {
            match *fate {
                MADE => continue,
                NOT_MADE => sql
                    .prepare_cached("DELETE FROM changes WHERE position = ?")?
                    .execute([position]),
                _ => sql.prepare_cached(IN_DOUBT)?.execute([position, position + 1]),
            }?;
        }
        Ok(())
    }

    /// Leaves out the changes so far under some keys.
    pub fn forget(&mut self, place: &Place, keys: &[Value<&[u8]>]) -> Result<()> {
        let place = self.places.get(place).context("it has an undo of no changes")?;
        let mut insert =
            self.sql.get_mut().prepare_cached("REPLACE INTO undone VALUES (?, ?, ?)")?;
        for key in keys {
            insert.execute((place, key.owned(), self.changes))?;
        }
        Ok(())
    }

    /// Makes it ready for questions, once the whole file has been read.
    pub fn finish(&mut self) -> Result<()> {
        let sql = self.sql.get_mut();
        for (_, positions) in self.open_batches.drain() {
            sql.prepare_cached(IN_DOUBT)?.execute([positions.start, positions.end])?;
        }
        Ok(sql.execute_batch(FINISH)?)
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.places.keys()
    }

    pub fn of<'a>(&'a self, place: &Place, frames: &'a Frames) -> Option<Past<'a>> {
        Some(Past { sql: &self.sql, frames, place: *self.places.get(place)? })
    }
}

/// One collection's history.
#[derive(Clone, Copy)]
pub struct Past<'a> {
    sql: &'a Mutex<Connection>,
    frames: &'a Frames,
    place: usize,
}

/// A key, with the position of its first change.
#[derive(Clone)]
pub struct Entry {
    position: i64,
    pub key: Value,
}

/// One change under a key.
struct Step {
    offset: u64,
    length: usize,
    after: Digest,
    /// Whether it is known to have been made.
    is_certain: bool,
}

impl Past<'_> {
    /// How many keys have been written.
    pub fn count(&self) -> Result<u64> {
        let query = "SELECT count(DISTINCT key) FROM changes WHERE place = ?";
        Ok(self.sql.lock().query_row(query, [self.place], |row| row.get(0))?)
    }

    /// The next keys whose first change was an insert, or else was not. There are none only at the end.
    pub fn keys(&self, is_insert: bool, after: Option<&Entry>, most: usize) -> Result<Vec<Entry>> {
        let sql = self.sql.lock();
        let mut query = sql.prepare_cached(
            "SELECT position, key FROM changes AS this
            WHERE place = ? AND is_insert = ? AND position > ? AND NOT EXISTS (
                SELECT 1 FROM changes INDEXED BY by_key
                WHERE place = this.place AND key = this.key AND position < this.position
            ) ORDER BY position",
        )?;
        let mut rows = query.query((self.place, is_insert, after.map_or(-1, |it| it.position)))?;
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < most
            && bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let entry = Entry { position: row.get(0)?, key: row.get(1)? };
            bytes += entry.key.bytes.len();
            page.push(entry);
        }
        Ok(page)
    }

    /// Whether a change may have written exactly these documents.
    pub fn has_written(&self, key: &Value, held: &[Vec<u8>]) -> Result<bool> {
        let held = digest(held);
        Ok(self.steps(key)?.iter().any(|step| step.after == held))
    }

    /// What the target held before the changes that led to what it holds. That is `held` itself if
    /// they are undone already, and `None` if something else has written the document since.
    pub fn original(&self, key: &Value, held: &[Vec<u8>]) -> Result<Option<Documents>> {
        let steps = self.steps(key)?;
        if let Some(original) = self.rewind(&steps, held)? {
            return Ok(Some(original));
        }
        for (position, step) in steps.iter().enumerate() {
            if self.before(step)? == held
                && self.rewind(&steps[position + 1..], held)?.is_none_or(|older| older == held)
            {
                return Ok(Some(held.to_vec()));
            }
        }
        Ok(None)
    }

    /// Goes back through the changes for as long as each led to the next. Where one that was made
    /// did not, somebody else wrote in between, and that write must stay. Gives `None` if it cannot
    /// go back at all.
    fn rewind(&self, newest_first: &[Step], held: &[Vec<u8>]) -> Result<Option<Documents>> {
        let mut oldest: Option<Documents> = None;
        for step in newest_first {
            if step.after == digest(oldest.as_deref().unwrap_or(held)) {
                oldest = Some(self.before(step)?);
            } else if step.is_certain {
                break;
            }
        }
        Ok(oldest)
    }

    /// A key's changes, the newest first.
    fn steps(&self, key: &Value) -> Result<Vec<Step>> {
        let sql = self.sql.lock();
        let mut query = sql.prepare_cached(
            "SELECT offset, length, after, is_certain FROM changes INDEXED BY by_key
            WHERE place = ? AND key = ? ORDER BY position DESC",
        )?;
        let steps = query.query_map((self.place, key), |row| {
            let (offset, length, after, is_certain) = row.try_into()?;
            Ok(Step { offset, length, after, is_certain })
        })?;
        Ok(steps.collect::<Result<_, _>>()?)
    }

    fn before(&self, step: &Step) -> Result<Documents> {
        let array =
            self.frames.bytes(step.offset, step.length).context("cannot read the undo file")?;
        records::documents(&array)
    }
}
