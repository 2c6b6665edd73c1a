//! Keeps an oplog's writes in a temporary SQLite database, so that memory does not grow with them.
//!
//! The database's file has no name, so no other user can open it, and it goes when the process does.

use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OptionalExtension, Params, Row};

use super::key;
use super::write::{Operation, State, Write};
use crate::model::Value;

/// A `collection` is a collection's number, and a `key` is an `_id` in its canonical form. Nothing
/// is ever committed, since nothing has to last.
const TABLES: &str = "
    PRAGMA journal_mode = OFF;
    BEGIN;
    -- `number` counts a collection's writes from 0.
    CREATE TABLE writes (collection, key, number, operation, id_kind, id, body);
    -- The entries of transactions that have not ended yet.
    CREATE TABLE pending (transaction_id, entry);
    CREATE INDEX pending_by_transaction ON pending (transaction_id);
    -- The keys whose documents are not known.
    CREATE TABLE unknown (collection, key, description, PRIMARY KEY (collection, key));
    -- The documents of the capped collections that are being replayed, oldest first.
    CREATE TABLE capped (replay, key, document, UNIQUE (replay, key));
    CREATE INDEX capped_by_age ON capped (replay);";

/// Sorting once at the end is much faster than keeping these up to date.
const INDEXES: &str = "
    CREATE INDEX writes_by_key ON writes (collection, key, number);
    CREATE INDEX writes_in_order ON writes (collection, number);";

/// The size of the filter of written keys, which takes 4 MB.
const FILTER_BITS: usize = 1 << 25;

pub struct Store {
    sql: Mutex<Connection>,
    /// A bit for the hash of each key that has writes. It spares most documents a query.
    filter: Vec<u8>,
    hasher: RandomState,
}

impl Store {
    pub fn new() -> Result<Self> {
        let sql = Connection::open("").context(NO_ROOM)?;
        // Otherwise SQLite plans a query again for each new key that it is given.
        sql.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        sql.execute_batch(TABLES).context(NO_ROOM)?;
        Ok(Self { sql: sql.into(), filter: vec![0; FILTER_BITS / 8], hasher: RandomState::new() })
    }

    pub fn add_write(&mut self, collection: usize, number: u64, write: Write) -> Result<()> {
        let (Write { operation, id, body }, key) = (write, key::canonical(write.id)?);
        let (byte, bit) = self.place_in_filter(collection, &key);
        self.filter[byte] |= bit;
        let row = (collection, key, number, operation as u8, id.kind, id.bytes, body);
        self.run("INSERT INTO writes VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    }

    /// Prepares for queries, once every write has been added.
    pub fn index(&self) -> Result<()> {
        self.sql.lock().execute_batch(INDEXES).context(NO_ROOM)
    }

    /// The number of the first write to a key, if it has any.
    pub fn first_write(&self, collection: usize, key: &[u8]) -> Result<Option<u64>> {
        let (byte, bit) = self.place_in_filter(collection, key);
        if self.filter[byte] & bit == 0 {
            return Ok(None);
        }
        let query = "SELECT number FROM writes WHERE collection = ? AND key = ? ORDER BY number";
        self.first(query, (collection, key), |row| row.get(0))
    }

    /// The next key with writes, in the order of their bytes, and the number of its first write.
    pub fn key_after(&self, collection: usize, key: &[u8]) -> Result<Option<(Vec<u8>, u64)>> {
        let query =
            "SELECT key, number FROM writes WHERE collection = ? AND key > ? ORDER BY key, number";
        self.first(query, (collection, key), |row| row.try_into())
    }

    /// Applies all of a key's writes, in order.
    pub fn apply_all(&self, collection: usize, key: &[u8], mut state: State) -> Result<State> {
        let sql = self.sql.lock();
        let mut query = sql.prepare_cached(
            "SELECT operation, id_kind, id, body FROM writes WHERE collection = ? AND key = ? \
             ORDER BY number",
        )?;
        let mut rows = query.query((collection, key))?;
        while let Some(row) = rows.next().context(NO_ROOM)? {
            state = state.after(write_in(row)?);
        }
        Ok(state)
    }

    /// The key and the operation of a collection's write of that number.
    pub fn peek(&self, collection: usize, number: u64) -> Result<(Vec<u8>, Operation)> {
        let query = "SELECT operation, key FROM writes WHERE collection = ? AND number = ?";
        let read = |row: &Row| Ok((row.get(1)?, operation_in(row)?));
        self.first(query, (collection, number), read)?.context(LOST)
    }

    /// Applies a collection's write of that number.
    pub fn apply_one(&self, collection: usize, number: u64, state: State) -> Result<State> {
        let query =
            "SELECT operation, id_kind, id, body FROM writes WHERE collection = ? AND number = ?";
        self.first(query, (collection, number), |row| Ok(state.after(write_in(row)?)))?
            .context(LOST)
    }

    pub fn add_pending(&self, transaction: &[u8], entry: &[u8]) -> Result<()> {
        self.run("INSERT INTO pending VALUES (?, ?)", (transaction, entry))
    }

    /// Removes and returns the earliest entry that a transaction has left.
    pub fn take_pending(&self, transaction: &[u8]) -> Result<Option<Vec<u8>>> {
        let query = "SELECT rowid, entry FROM pending WHERE transaction_id = ? ORDER BY rowid";
        let found: Option<(i64, _)> = self.first(query, [transaction], |row| row.try_into())?;
        let Some((row, entry)) = found else { return Ok(None) };
        self.run("DELETE FROM pending WHERE rowid = ?", [row])?;
        Ok(Some(entry))
    }

    /// Runs a statement that gives no rows.
    pub fn run(&self, statement: &str, parameters: impl Params) -> Result<()> {
        self.sql.lock().prepare_cached(statement)?.execute(parameters).context(NO_ROOM).map(drop)
    }

    /// Reads a query's first row, if it has one.
    pub fn first<T>(
        &self,
        query: &str,
        parameters: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.sql
            .lock()
            .prepare_cached(query)?
            .query_row(parameters, read)
            .optional()
            .context(NO_ROOM)
    }

    fn place_in_filter(&self, collection: usize, key: &[u8]) -> (usize, u8) {
        let bit = self.hasher.hash_one((collection, key)) as usize % FILTER_BITS;
        (bit / 8, 1 << (bit % 8))
    }
}

const NO_ROOM: &str = "cannot keep the oplog in a temporary file (TMPDIR chooses the folder)";
const LOST: &str = "a write is missing from the oplog's temporary file";

fn operation_in(row: &Row) -> rusqlite::Result<Operation> {
    Ok(Operation::ALL[row.get::<_, usize>(0)?])
}

fn write_in<'a>(row: &'a Row) -> rusqlite::Result<Write<'a>> {
    Ok(Write {
        operation: operation_in(row)?,
        id: Value { kind: row.get(1)?, bytes: row.get_ref(2)?.as_blob()? },
        body: row.get_ref(3)?.as_blob()?,
    })
}
