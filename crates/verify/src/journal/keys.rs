//! How the table of differences stores keys.
//!
//! SQLite gives each index entry of over about 1,000 bytes a page of its own. So the index has only
//! the start of a long key, followed by a hash of all of it, and the row has the rest.

use anyhow::{Result, ensure};
use rusqlite::Row;
use sha1::{Digest, Sha1};

use crate::model::Value;

/// The most bytes of a key that the index has.
pub const INDEXED_BYTES: usize = 64;

/// A key as the columns `key` and `long_key` hold it.
pub fn columns(key: &Value) -> (Value, Option<&Value>) {
    if key.bytes.len() <= INDEXED_BYTES {
        return (key.clone(), None);
    }
    let bytes = [&key.bytes[..INDEXED_BYTES], &Sha1::digest(&key.bytes)[..]].concat();
    (Value { kind: key.kind, bytes }, Some(key))
}

/// The key of a row that has both columns.
pub fn read(row: &Row) -> Result<Value> {
    let (indexed, long): (Value, Option<Value>) = (row.get("key")?, row.get("long_key")?);
    let Some(long) = long else { return Ok(indexed) };
    ensure!(columns(&long).0 == indexed, "a long key fails its checksum");
    Ok(long)
}
