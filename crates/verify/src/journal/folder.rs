//! The files of a state folder: a database, and two locks that the system drops with their holders.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io, thread};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{Connection, OpenFlags};

use super::database::{APPLICATION, FORMAT, create_tables};
use super::migration::OLDEST_FORMAT;
use super::{Unusable, key_logs};

const DATABASE: &str = "state.db";
/// SQLite's write-ahead log, and its index.
const WAL_FILES: [&str; 2] = ["state.db-wal", "state.db-shm"];
/// Held by `verify` for as long as it runs, and empty until the database speaks of that run.
const RUN_LOCK: &str = "verify.lock";
/// Held by `cutover` for as long as it waits, so a request cannot outlive whoever made it.
const CUTOVER_LOCK: &str = "cutover.lock";

/// Whether a file is named as a lock, a key log, the database or one of SQLite's files beside that.
fn has_reserved_name(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    [RUN_LOCK, CUTOVER_LOCK].contains(&&*name)
        || name.starts_with(DATABASE)
        || key_logs::unit_of(&name).is_some()
}

#[derive(Clone)]
pub struct Folder(PathBuf);

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn has_state(&self) -> Result<bool> {
        self.0.join(DATABASE).try_exists().with_context(|| self.cannot_use())
    }

    /// Whether a path is one of its files, by any name, or is where a run may make one.
    pub fn owns(&self, path: &Path) -> bool {
        let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
        let is_same = |a: &Path, b: &Path| identity(a).is_some_and(|it| identity(b) == Some(it));
        let is_in_folder = std::path::absolute(path)
            .is_ok_and(|path| path.parent().is_some_and(|parent| is_same(parent, &self.0)));
        let mut files = fs::read_dir(&self.0).into_iter().flatten().flatten().map(|it| it.path());
        (is_in_folder && has_reserved_name(path))
            || files.any(|file| has_reserved_name(&file) && is_same(&file, path))
    }

    /// Takes the folder for a run, and makes an empty state if it has none.
    pub fn claim(&self) -> Result<File> {
        self.make_private().with_context(|| self.cannot_use())?;
        let Some(lock) = self.lock(RUN_LOCK)? else {
            bail!("the state in {self} is held by another `bsonhash verify`");
        };
        lock.set_len(0).with_context(|| self.cannot_use())?;
        if !self.has_state()? {
            self.create().map_err(|error| self.explain(error))?;
        }
        Ok(lock)
    }

    pub fn is_claimed(&self) -> Result<bool> {
        self.is_locked(RUN_LOCK)
    }

    pub fn mark_begun(&self, lock: &File) -> Result<()> {
        lock.set_len(1).with_context(|| self.cannot_use())
    }

    pub fn has_begun(&self) -> bool {
        fs::metadata(self.0.join(RUN_LOCK)).is_ok_and(|it| it.len() > 0)
    }

    pub fn want_cutover(&self) -> Result<File> {
        self.lock(CUTOVER_LOCK)?
            .context("another `bsonhash cutover` is already waiting for this run")
    }

    pub fn cutover_is_wanted(&self) -> Result<bool> {
        self.is_locked(CUTOVER_LOCK)
    }

    fn make_private(&self) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        if fs::read_dir(&self.0)?.next().is_none() {
            // Only the owner can, and a mount point may belong to another.
            let _ = fs::set_permissions(&self.0, Permissions::from_mode(0o700));
        }
        let anyone_writes = fs::metadata(&self.0)?.mode() & 0o002 != 0;
        ensure!(!anyone_writes, "any user could replace what is in it; name a new folder");
        Ok(())
    }

    fn private_file(&self, name: &str) -> io::Result<File> {
        File::options().append(true).create(true).mode(0o600).open(self.0.join(name))
    }

    /// Takes a lock. Returns nothing if another process holds it for longer than a look takes.
    fn lock(&self, name: &str) -> Result<Option<File>> {
        let file = self.private_file(name).with_context(|| self.cannot_use())?;
        for _ in 0..20 {
            if self.took(file.try_lock())? {
                return Ok(Some(file));
            }
            thread::sleep(Duration::from_millis(25));
        }
        Ok(None)
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        let file = self.private_file(name).with_context(|| self.cannot_use())?;
        Ok(!self.took(file.try_lock_shared())?)
    }

    fn took(&self, attempt: Result<(), TryLockError>) -> Result<bool> {
        match attempt {
            Err(TryLockError::Error(error)) => Err(error).with_context(|| self.cannot_use()),
            attempt => Ok(attempt.is_ok()),
        }
    }

    /// The database gets its name only when it is whole, so an empty one is known to be damaged.
    fn create(&self) -> Result<()> {
        const DRAFT: &str = "state.db.new";
        for name in WAL_FILES.into_iter().chain([DRAFT]) {
            if self.0.join(name).exists() {
                fs::remove_file(self.0.join(name))?;
            }
        }
        self.private_file(DRAFT)?;
        let draft = self.open_database(DRAFT)?;
        draft.execute_batch("PRAGMA journal_mode = OFF")?;
        create_tables(&draft)?;
        // If two processes switch a database to WAL at once, one of them fails without waiting.
        draft.execute_batch("PRAGMA journal_mode = WAL")?;
        drop(draft);
        Ok(fs::rename(self.0.join(DRAFT), self.0.join(DATABASE))?)
    }

    fn open_database(&self, name: &str) -> Result<Connection> {
        // SQLite takes a relative path that starts with `file:` for a URI.
        let path = std::path::absolute(self.0.join(name))?;
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        Ok(Connection::open_with_flags(path, flags)?)
    }

    pub fn connect(&self) -> Result<Connection> {
        let connection = self.open_database(DATABASE)?;
        connection.busy_timeout(Duration::from_secs(30))?;
        let number = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        ensure!(number("application_id")? == APPLICATION, "{DATABASE} is not a state database");
        let format = number("user_version")?;
        ensure!(
            (OLDEST_FORMAT..=FORMAT).contains(&format),
            Unusable(format!(
                "the state in {self} has format {format}, and this version of bsonhash reads \
                formats up to {FORMAT}; use the version that made it, or a new folder"
            ))
        );
        // After a power cut this may lose the last transactions, and never part of one.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
            PRAGMA cache_size = -8192; PRAGMA journal_size_limit = 16777216;",
        )?;
        Ok(connection)
    }

    pub fn cannot_use(&self) -> String {
        format!("cannot use the state folder {self}")
    }
}
