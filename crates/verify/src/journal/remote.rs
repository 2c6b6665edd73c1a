//! A state folder as other processes use it, while a run holds it or after.

use std::path::Path;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::database::{Database, get};
use super::open_differences::{self, Cursor};
use super::{Activity, AgedDifference, Concluded, Conclusion, Folder, Status, migration, status};
use crate::runtime::wall_clock;

const LOOK_EVERY: Duration = Duration::from_millis(25);

/// Watches a run, and asks it to cut over.
pub struct Remote {
    folder: Folder,
    database: Database,
}

impl Remote {
    /// Opens the state in a folder, and changes nothing in it.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Folder::new(path);
        ensure!(
            folder.has_state()?,
            "there is no state in {folder}; `bsonhash verify --state` makes one"
        );
        Ok(Self { database: Database::open(folder.clone())?, folder })
    }

    /// The state as it stands. A difference is pending for the `copy_lag` that a write may take
    /// to reach the target.
    pub fn status(&self, copy_lag: Duration) -> Result<Status> {
        let running = self.folder.is_claimed()?;
        let is_starting = running && !self.folder.has_begun();
        self.database.read(|sql| {
            migration::view_as_current(sql)?;
            status::read(sql, running, is_starting, copy_lag.as_secs())
        })
    }

    /// Visits every open difference, until `visit` fails. They are pending or lasting as they were
    /// for `status`. No transaction is open during a visit, so a slow one does not hold up the run.
    pub fn each_difference(
        &self,
        status: &Status,
        mut visit: impl FnMut(AgedDifference) -> Result<()>,
    ) -> Result<()> {
        let mut next = Some(Cursor::start());
        while let Some(cursor) = next {
            let page = self.database.read(|sql| {
                migration::view_as_current(sql)?;
                open_differences::read(sql, cursor, status.aging)
            })?;
            page.differences.into_iter().try_for_each(&mut visit)?;
            next = page.next;
        }
        Ok(())
    }

    /// Whether a path is one of the state folder's own files.
    pub fn owns(&self, path: &Path) -> bool {
        self.folder.owns(path)
    }

    /// Tells the run that writes have stopped, and waits for it to end. If this process ends
    /// first, the run goes back to following.
    pub fn cutover(&self) -> Result<Conclusion> {
        let folder = &self.folder;
        ensure!(
            folder.is_claimed()?,
            "no `bsonhash verify` is running with the state in {folder}; start it again with \
            --follow, and it goes on where it was"
        );
        let asked = wall_clock();
        let _request = folder.want_cutover()?;
        while folder.is_claimed()? {
            let has_begun = folder.has_begun();
            let activity = self.database.read(|sql| get::<Activity>(sql, "activity"))?;
            if has_begun && activity.is_some_and(|it| !it.follow) {
                bail!("the run was started without --follow, so it ends by itself");
            }
            thread::sleep(LOOK_EVERY);
        }
        // A verdict that was begun before this request knows nothing of the last writes.
        let concluded = self.database.read(|sql| get::<Concluded>(sql, "conclusion"))?;
        let answer = concluded.filter(|it| it.cutover_seen.is_some_and(|seen| seen >= asked));
        answer.map(|it| it.conclusion).context(
            "the run ended without a verdict for this cutover; its own output says why, and \
            starting it again with --follow goes on where it was",
        )
    }
}
