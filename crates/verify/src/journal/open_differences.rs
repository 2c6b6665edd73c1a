//! Reads a state's differences from outside its run, a page at a time.
//!
//! SQLite cannot checkpoint its write-ahead log past an open transaction, so each page is a short
//! one. Pages go in key order, and a recheck keeps a difference's key. So a difference that stays
//! open throughout is read exactly once, whatever the run writes between pages.

use anyhow::Result;
use rusqlite::Connection;

use super::Id;
use super::database::get;
use super::differences::{COLUMNS, IS_EXPIRED};
use super::status::{AgedDifference, Aging, NAMES};
use crate::model::{Criteria, Description, Provenance, Value, source_tag};

/// A page ends once its rows hold this much, counting [`ROW_BYTES`] more for each.
const PAGE_BYTES: usize = 1 << 20;
const ROW_BYTES: usize = 256;

/// Where a page starts.
pub struct Cursor {
    collection: Id,
    key: Value,
    /// How many rows of that key come before it. Each copy of a document has its own.
    copies: u64,
}

impl Cursor {
    pub fn start() -> Self {
        Self { collection: Id::MIN, key: Value::NULL.owned(), copies: 0 }
    }
}

pub struct Page {
    pub differences: Vec<AgedDifference>,
    pub next: Option<Cursor>,
}

pub fn read(sql: &Connection, mut cursor: Cursor, aging: Aging) -> Result<Page> {
    // A cross join keeps SQLite to this order of the tables, in which it need not sort.
    let mut query = sql.prepare_cached(&format!(
        "SELECT collection, {IS_EXPIRED}, length(detail) + coalesce(length(long_key), 0),
            {COLUMNS}, since, {NAMES}, uuids
        FROM differences CROSS JOIN collections c ON c.id = collection
        WHERE (collection, key) >= (?, ?) ORDER BY collection, key LIMIT -1 OFFSET ?"
    ))?;
    let description: Option<Description> = get(sql, "description")?;
    let mut rows = query.query((cursor.collection, &cursor.key, cursor.copies))?;
    let (mut differences, mut bytes) = (Vec::new(), 0);
    while let Some(row) = rows.next()? {
        let (collection, is_expired): (Id, bool) = (row.get(0)?, row.get(1)?);
        let key = row.get("key")?;
        if collection != cursor.collection || key != cursor.key {
            cursor = Cursor { collection, key, copies: 0 };
        }
        if bytes >= PAGE_BYTES {
            return Ok(Page { differences, next: Some(cursor) });
        }
        cursor.copies += 1;
        bytes += ROW_BYTES + row.get::<_, usize>(2)?;
        if !is_expired {
            let mut aged = aging.read(row)?;
            if let Some(description) = &description {
                aged.difference =
                    aged.difference.found_by(&provenance(description, row.get("uuids")?)?);
            }
            differences.push(aged);
        }
    }
    Ok(Page { differences, next: None })
}

/// `scanned` is what the state knows a collection's scan by, which ends with any criteria of its own.
fn provenance(description: &Description, scanned: Option<String>) -> Result<Provenance> {
    let own = scanned.as_deref().and_then(|it| it.split_once(Criteria::MARK));
    let own = own.map(|(_, identity)| Criteria::left_out_by(identity)).transpose()?;
    Ok(Provenance {
        source_tag: source_tag(&description.endpoints.source),
        left_out: own.unwrap_or(description.left_out()),
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::journal::{Journal, Remote};
    use crate::model::report::{Key, Kind};
    use crate::model::{Namespace, Sides};

    #[test]
    fn each_difference_is_read_once_while_the_run_rewrites_them_and_checkpoints() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(folder.path()).unwrap();
        let names = Sides::new(|_| Namespace::new("shop", "c"));
        let collection = journal.enrol(&names).unwrap().id;
        // The copies of one key fill more than a page.
        let keys = (0..6000).chain([3000; 6000]).map(Value::of);
        let mut expected = Vec::from_iter(keys.chain([Value::of("long".repeat(50))]));
        let mut found = Vec::from_iter(expected.iter().map(|it| Kind::Extra(Key(it.clone()))));
        found.push(Kind::Expired(Key(Value::of(-1))));
        let rewrite = || journal.found_in_definitions(collection, &found, 0).unwrap();
        rewrite();

        let remote = Remote::open(folder.path()).unwrap();
        let other = Connection::open(folder.path().join("state.db")).unwrap();
        other.busy_timeout(Duration::ZERO).unwrap();
        let (status, mut read) = (remote.status(Duration::ZERO).unwrap(), Vec::new());
        let visited = remote.each_difference(&status, |aged| {
            read.extend(aged.difference.kind.key().cloned());
            if read.len() % 3000 == 0 {
                rewrite();
                let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
                let was_blocked: bool = other.query_row(checkpoint, [], |row| row.get(0))?;
                assert!(!was_blocked);
            }
            Ok(())
        });
        visited.unwrap();
        read.sort();
        expected.sort();
        assert!(read == expected, "{} were read", read.len());
    }
}
