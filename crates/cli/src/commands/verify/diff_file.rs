//! The diff file: a line of JSON for every difference.

use std::fs::{File, TryLockError};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, bail, ensure};
use bsonhash_verify::endpoints::EXPORT_DEPTH;
use bsonhash_verify::model::{Side, Sides};
use same_file::is_same_file;
use serde::Serialize;

/// These go out at once, for whoever watches the file or interrupts the run. A flood is buffered.
const PROMPT_LINES: u64 = 10_000;

pub struct DiffFile {
    path: PathBuf,
    writer: Mutex<BufWriter<File>>,
    lines: AtomicU64,
    is_emptied: AtomicBool,
}

impl DiffFile {
    pub fn create(path: &Path, addresses: &Sides<String>) -> Result<Self> {
        for side in Side::BOTH {
            ensure!(
                !is_part_of(path, Path::new(&addresses[side])),
                "the diff file would overwrite part of the {side}"
            );
        }
        Self::at(path)
    }

    /// Makes or opens the file. The caller has made sure that it is none of its inputs.
    pub fn at(path: &Path) -> Result<Self> {
        let file = open_alone(path).with_context(|| cannot_write(path))?;
        let writer = Mutex::new(BufWriter::with_capacity(64 << 10, file));
        Ok(Self { path: path.into(), writer, lines: AtomicU64::new(0), is_emptied: false.into() })
    }

    /// Throws away what an earlier run wrote, unless that has been done. It waits until the
    /// comparison has begun, so that a run that is refused leaves the old list alone.
    pub fn begin(&self) -> Result<MutexGuard<'_, BufWriter<File>>> {
        let writer = self.writer.lock().expect("no worker panics");
        let file = writer.get_ref();
        if !self.is_emptied.load(Relaxed) && file.metadata()?.is_file() {
            file.set_len(0).with_context(|| cannot_write(&self.path))?;
        }
        self.is_emptied.store(true, Relaxed);
        Ok(writer)
    }

    pub fn write(&self, difference: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(difference)?;
        line.push(b'\n');
        let written = self.begin()?.write_all(&line);
        written.with_context(|| cannot_write(&self.path))?;
        if self.lines.fetch_add(1, Relaxed) < PROMPT_LINES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&self) -> Result<()> {
        let mut writer = self.writer.lock().expect("no worker panics");
        writer.flush().with_context(|| cannot_write(&self.path))
    }

    /// Some file systems only say that they are full when a file is synced.
    pub fn finish(self) -> Result<()> {
        let mut writer = self.begin()?;
        let finished = writer.flush().and_then(|()| {
            let file = writer.get_ref();
            if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) }
        });
        finished.with_context(|| cannot_write(&self.path))
    }
}

/// Opens a file and takes its lock. A run with a state keeps its diff file open until the end, and
/// would write over the start of what `status` had put there.
fn open_alone(path: &Path) -> Result<File> {
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    // A file system without locks is no reason to refuse.
    if file.metadata()?.is_file() && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        bail!("another bsonhash is writing it; name another file");
    }
    Ok(file)
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the diff file {}", path.display())
}

/// Whether `path` is an archive, or one of the files of a dump or an export, by any of its names.
fn is_part_of(path: &Path, dump: &Path) -> bool {
    let is_dump_file = |file: &Path| {
        let name = file.to_string_lossy();
        file == dump
            || [".bson", ".bin", ".json", ".gz", ".parquet", "/archive"]
                .iter()
                .any(|extension| name.ends_with(extension))
    };
    let files = walkdir::WalkDir::new(dump)
        .max_depth(EXPORT_DEPTH)
        .follow_links(true)
        .into_iter()
        .flatten();
    // One database's folder is read with the oplog beside it.
    let oplogs = ["../oplog.bson", "../oplog.bson.gz"].map(|name| dump.join(name));
    path.is_file()
        && files
            .map(|it| it.into_path())
            .chain(oplogs)
            .any(|file| is_dump_file(&file) && is_same_file(&file, path).unwrap_or(false))
}
