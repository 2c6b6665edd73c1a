//! The collections that a run has taken on.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, Row, ToSql};

use super::database::{all, from_json, one, run};
use super::{Id, Journal, Scanned, differences};
use crate::endpoint::Version;
use crate::guard::Guard;
use crate::model::{Namespace, Sides};

/// How a run keeps up with changes to a collection's documents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// It has none to compare: it is a view, or only one side has it.
    None,
    /// The streams show every change, and the keys that they name are compared again.
    Recheck,
    /// The streams show every change, but keys do not tell all, as in a capped collection. It is
    /// scanned again at the end if anything changed.
    Rescan,
    /// The streams do not cover it. A cutover scans it again.
    Blind,
    /// The streams show most changes. Keys are compared again, and a cutover also scans it again.
    RecheckAndRescan,
}

/// The SQL condition that a collection's keys are rechecked.
pub const RECHECKS: &str = "method IN ('recheck', 'recheck_and_rescan')";

impl Method {
    const NAMES: [(Self, &str); 5] = [
        (Self::None, "none"),
        (Self::Recheck, "recheck"),
        (Self::Rescan, "rescan"),
        (Self::Blind, "blind"),
        (Self::RecheckAndRescan, "recheck_and_rescan"),
    ];

    /// Whether the keys that streams name are compared again.
    pub fn rechecks(self) -> bool {
        matches!(self, Self::Recheck | Self::RecheckAndRescan)
    }

    /// Whether it can change without a stream showing that.
    pub fn is_uncovered(self) -> bool {
        matches!(self, Self::Blind | Self::RecheckAndRescan)
    }
}

impl ToSql for Method {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        place.assign_transient_text(Self::NAMES[*self as usize].1)
    }
}

impl FromSql for Method {
    fn column_result(stored: ValueRef) -> FromSqlResult<Self> {
        let name = stored.as_str()?;
        Self::NAMES.iter().find(|it| it.1 == name).map(|it| it.0).ok_or(FromSqlError::InvalidType)
    }
}

/// What is stored of a collection.
pub struct Collection {
    pub id: Id,
    pub names: Sides<Namespace>,
    pub method: Method,
    /// The UUIDs that its scan was of. Absent if it has had no scan, or that must start again.
    pub uuids: Option<String>,
    /// Whether a stream has named one of its documents since the scan began.
    pub changed: bool,
    /// Why work on it has stopped.
    pub failure: Option<String>,
}

impl Collection {
    /// Whether some unit's digests differed although its documents then did not, and no stream has
    /// had the keys of the write that did this rechecked.
    pub fn is_unsteady(&self, scanned: &Scanned) -> bool {
        let is_explained = self.changed && self.method == Method::Recheck;
        scanned.is_unsteady && !is_explained && Guard::UnsteadyDigests.is_on()
    }
}

/// What a collection is like as its scan begins.
pub struct ScanStart {
    pub method: Method,
    pub uuids: String,
    pub versions: Sides<Version>,
    /// About how many documents it has.
    pub documents: u64,
}

const COLUMNS: &str = "id, source_name, target_name, method, uuids, changed, failure";

fn read(row: &Row) -> Result<Collection> {
    let (id, source, target, method, uuids, changed, failure) = row.try_into()?;
    Ok(Collection { id, names: Sides { source, target }, method, uuids, changed, failure })
}

/// Forgets every collection but those whose names are wanted.
pub fn retain(sql: &Connection, is_wanted: impl Fn(&Sides<Namespace>) -> bool) -> Result<()> {
    let mut gone = all(sql, &format!("SELECT {COLUMNS} FROM collections"), [], read)?;
    gone.retain(|collection| !is_wanted(&collection.names));
    let delete = "DELETE FROM collections WHERE id = ?";
    gone.iter().try_for_each(|collection| run(sql, delete, [collection.id]).map(drop))
}

impl Journal {
    /// A collection as it is stored. A new one is added, with no work until [`Self::start_scan`].
    pub(crate) fn enrol(&self, names: &Sides<Namespace>) -> Result<Collection> {
        let statement = format!(
            "INSERT INTO collections (source_name, target_name) VALUES (?1, ?2)
            ON CONFLICT DO UPDATE SET source_name = ?1 RETURNING {COLUMNS}"
        );
        let names = (&names.source, &names.target);
        self.database.change(|sql| Ok(all(sql, &statement, names, read)?.remove(0)))
    }

    /// A collection's versions from before its scan, of the sides that the streams do not cover.
    pub(crate) fn versions(&self, id: Id) -> Result<Sides<Version>> {
        let query = "SELECT versions FROM collections WHERE id = ?";
        self.database.read(|sql| Ok(from_json(one(sql, query, [id])?)?.unwrap_or_default()))
    }

    /// Lets a collection's scan go on, now that it has been opened again.
    pub(crate) fn resume(&self, id: Id, now: &ScanStart) -> Result<()> {
        let statement =
            "UPDATE collections SET method = ?2, documents = ?3, failure = NULL WHERE id = ?1";
        self.database.change(|sql| run(sql, statement, (id, now.method, now.documents)).map(drop))
    }

    /// Starts a collection's scan, with one unit for all of it. Returns whether that threw away
    /// finished units of an earlier scan.
    ///
    /// Differences that can be rechecked are kept, so that they keep their ages. The collection then
    /// counts as changed, and their keys are queued.
    pub(crate) fn start_scan(&self, id: Id, start: &ScanStart, now: u64) -> Result<bool> {
        let ScanStart { method, uuids, versions, documents } = start;
        let (discarded, kept) = self.database.change(|sql| {
            let any_done = "SELECT EXISTS (SELECT 1 FROM units WHERE collection = ? AND +done)";
            let discarded: bool = one(sql, any_done, [id])?;
            run(sql, "DELETE FROM units WHERE collection = ?", [id])?;
            run(sql, "DELETE FROM changes WHERE collection = ?", [id])?;
            let kept = differences::forget_scan(sql, id, method.rechecks())?;
            let update = "UPDATE collections SET method = ?2, uuids = ?3, versions = ?4,
                changed = ?5, documents = ?6, failure = NULL WHERE id = ?1";
            run(
                sql,
                update,
                (id, method, uuids, serde_json::to_string(versions)?, kept, documents),
            )?;
            if *method != Method::None {
                let add = "INSERT INTO units (collection, documents) VALUES (?, ?)";
                run(sql, add, (id, documents))?;
            }
            Ok((discarded, kept))
        })?;
        if kept {
            self.queue_differences(id, now)?;
        }
        Ok(discarded)
    }

    /// Stops work on a collection until it is opened again.
    pub(crate) fn set_aside(&self, id: Id, why: &str) -> Result<()> {
        let statement = "UPDATE collections SET failure = ?2 WHERE id = ?1";
        self.database.change(|sql| run(sql, statement, (id, why)).map(drop))
    }

    pub(crate) fn has_failures(&self) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT 1 FROM collections WHERE failure IS NOT NULL)";
        self.database.read(|sql| one(sql, query, []))
    }

    /// Has a collection's scan start again when the collection is next opened.
    pub(crate) fn void_scan(&self, id: Id) -> Result<()> {
        let statement = "UPDATE collections SET uuids = NULL WHERE id = ?";
        self.database.change(|sql| run(sql, statement, [id]).map(drop))
    }

    /// Forgets every collection but those with these names on the target.
    pub(crate) fn retain(&self, names: &BTreeSet<&Namespace>) -> Result<()> {
        self.database.change(|sql| retain(sql, |stored| names.contains(&stored.target)))
    }

    /// Every collection, by its name on the source.
    pub(crate) fn collections(&self) -> Result<Vec<Collection>> {
        let query = format!("SELECT {COLUMNS} FROM collections ORDER BY source_name, target_name");
        self.database.read(|sql| all(sql, &query, [], read))
    }
}
