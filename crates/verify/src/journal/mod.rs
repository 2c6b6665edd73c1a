//! A run's progress: its collections, the units of its scan, the streams' positions, the queue of
//! keys to recheck, and the differences that stand.
//!
//! The journal is an SQLite database. A plain run has a temporary one. With `--state` it is in a
//! folder, so that the run can be killed and go on, and be watched from outside. Each method is one
//! transaction, and any prefix of them can be resumed. The engine decides what to do with it.

mod accepted;
pub(crate) mod checksum;
mod collections;
pub(crate) mod database;
mod differences;
mod folder;
mod key_logs;
mod keys;
mod migration;
mod open_differences;
mod queue;
mod remote;
mod status;
mod units;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

pub(crate) use self::checksum::{Checksum, EntrySums};
pub(crate) use self::collections::{Collection, Method, ScanStart};
use self::database::{Database, get, one, put, run};
use self::folder::Folder;
pub(crate) use self::key_logs::KeyLogs;
pub(crate) use self::queue::{Changed, Queued};
pub use self::remote::Remote;
pub use self::status::{
    Activity, AgedDifference, CollectionStatus, Phase, SideActivity, Standing, Status,
};
pub(crate) use self::units::{Mark, PassState, Scanned, Unit, UnitResult};
use crate::guard::Guard;
use crate::model::Description;
use crate::model::namespace::Scope;
use crate::runtime::wall_clock;
use crate::sort::spool::SpoolFolder;

/// A row's number.
pub(crate) type Id = i64;

/// A run's progress, held by this process alone.
pub struct Journal {
    database: Database,
    pub(crate) key_logs: Arc<KeyLogs>,
    /// When this process first saw the request for the cutover that is under way.
    cutover_seen: Mutex<Option<u64>>,
    /// The folder's lock. It is released after the database is closed, since other processes take
    /// that to mean that all is written.
    lock: Option<File>,
}

/// How a run ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conclusion {
    /// The command's exit status.
    pub exit_code: u8,
    /// The report, for people.
    pub text: String,
    /// The report, for programs.
    pub json: String,
}

/// A conclusion, with the times that tell it from earlier ones.
#[derive(Serialize, Deserialize)]
struct Concluded {
    conclusion: Conclusion,
    at: u64,
    cutover_seen: Option<u64>,
}

/// The journal cannot be read or written, so no run can go on.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unusable(String);

impl Journal {
    /// Opens the journal in a state folder, or makes both.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Folder::new(path);
        let lock = folder.claim()?;
        let database = Database::open(folder)?;
        database.read(|sql| {
            let finding: String = sql.query_row("PRAGMA integrity_check(1)", [], |it| it.get(0))?;
            ensure!(finding == "ok", finding.replace('\n', " "));
            queue::check(sql)
        })?;
        let key_logs = KeyLogs::new(SpoolFolder::at(path)).into();
        Ok(Self { database, key_logs, cutover_seen: Mutex::default(), lock: Some(lock) })
    }

    /// A journal that ends with the process.
    pub(crate) fn temporary() -> Result<Self> {
        Ok(Self {
            database: Database::temporary()?,
            key_logs: Arc::default(),
            cutover_seen: Mutex::default(),
            lock: None,
        })
    }

    /// Ties the journal to a comparison, and brings one of an earlier format up to date. If it holds
    /// work for another comparison, this fails and leaves it as it was.
    ///
    /// The collections outside `scope` are forgotten before any stream moves on. Their changes go
    /// unseen from now on, so a later run that takes one back must scan it again.
    pub(crate) fn bind(&self, wanted: &Description, scope: &Scope) -> Result<()> {
        let mismatch = self.database.change(|sql| {
            let mismatch = match get::<Description>(sql, "description")? {
                Some(bound) => bound.mismatch(wanted),
                None => migration::mismatch(sql, wanted)?,
            };
            if mismatch.is_some() {
                if !is_blank(sql)? {
                    return Ok(mismatch);
                }
                run(sql, "DELETE FROM run WHERE name LIKE 'position %'", [])?;
            }
            migration::migrate(sql, wanted)?;
            collections::retain(sql, |names| scope.covers(names) || !Guard::ForgetLeftOut.is_on())?;
            run(sql, "DELETE FROM accepted", [])?;
            put(sql, "description", wanted).map(|()| None)
        })?;
        let Some(mismatch) = mismatch else { return Ok(()) };
        anyhow::bail!("{} was made for another comparison: {mismatch}", self.database)
    }

    /// Forgets how the last run ended. Until now, other processes have known not to take that for
    /// this run's verdict.
    pub(crate) fn begin(&self) -> Result<()> {
        let forget = "DELETE FROM run WHERE name IN ('activity', 'conclusion')";
        self.database.change(|sql| run(sql, forget, []))?;
        let held = self.database.folder().zip(self.lock.as_ref());
        held.map_or(Ok(()), |(folder, lock)| folder.mark_begun(lock))
    }

    /// Whether a path is one of the state folder's own files.
    pub fn owns(&self, path: &Path) -> bool {
        self.database.folder().is_some_and(|folder| folder.owns(path))
    }

    /// Whether it has no collection yet, and so no work to lose.
    pub(crate) fn is_blank(&self) -> Result<bool> {
        self.database.read(is_blank)
    }

    /// Whether `bsonhash cutover` is waiting for this run.
    pub fn cutover_is_wanted(&self) -> Result<bool> {
        let wanted = self.database.folder().map_or(Ok(false), Folder::cutover_is_wanted)?;
        let mut seen = self.cutover_seen.lock();
        *seen = wanted.then(|| seen.unwrap_or_else(wall_clock));
        Ok(wanted)
    }

    /// Records how the run ended. Call it once all the run's output is safe.
    pub fn conclude(&self, conclusion: Conclusion) -> Result<()> {
        let concluded =
            Concluded { conclusion, at: wall_clock(), cutover_seen: *self.cutover_seen.lock() };
        self.database.change(|sql| put(sql, "conclusion", &concluded))
    }

    /// Whether `bsonhash status` can read it.
    pub(crate) fn is_watched(&self) -> bool {
        self.lock.is_some()
    }

    /// Tells `bsonhash status` what the run is doing.
    pub(crate) fn announce(&self, activity: &Activity) -> Result<()> {
        self.database.change(|sql| put(sql, "activity", activity))
    }

    /// When streams lost their history, in this run or an earlier one.
    pub(crate) fn lost_history(&self) -> Result<BTreeSet<String>> {
        Ok(self.database.read(|sql| get(sql, "notes"))?.unwrap_or_default())
    }

    /// Makes every change fail after that many more, as if the process had been killed there.
    #[cfg(test)]
    pub(crate) fn crash_after(&self, changes: Option<u32>) {
        *self.database.changes_left.lock() = changes;
    }
}

fn is_blank(sql: &Connection) -> Result<bool> {
    one(sql, "SELECT NOT EXISTS (SELECT 1 FROM collections)", [])
}
