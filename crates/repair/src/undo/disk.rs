//! Opens the undo file so that only its owner can read it, and only one process can write it.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::OFlags;

/// What is done with an undo file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Append,
    /// The same as `Append`, but the file need not exist.
    Create,
}

/// The bytes of an undo file. The simulation has a stand-in that loses what was not synced.
pub trait Disk: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

impl Disk for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}

pub fn open(path: &Path, access: Access) -> Result<File> {
    let mut options = OpenOptions::new();
    // Opening a named pipe would otherwise wait for its other end.
    options.read(true).write(access != Access::Read).custom_flags(OFlags::NONBLOCK.bits() as i32);
    let created = (access == Access::Create)
        .then(|| options.clone().create_new(true).mode(0o600).open(path))
        .filter(|created| !created.as_ref().is_err_and(|it| it.kind() == ErrorKind::AlreadyExists));
    let file = created.unwrap_or_else(|| options.open(path))?;

    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is not a regular file");
    let is_private =
        metadata.mode() & 0o077 == 0 && metadata.uid() == rustix::process::geteuid().as_raw();
    ensure!(
        is_private || access == Access::Read,
        "others can read it, and it would hold documents; name a new file, or if it is your undo \
         file, chmod it to 600"
    );
    match if access == Access::Read { file.try_lock_shared() } else { file.try_lock() } {
        Err(TryLockError::WouldBlock) => bail!("another repair is using it"),
        locked => locked.context("cannot lock it")?,
    }
    if access == Access::Create {
        // Its name must outlast a crash too, whichever run created it.
        let path = path.canonicalize()?;
        let folder = path.parent().context("it has no folder")?;
        File::open(folder)
            .and_then(|folder| folder.sync_all())
            .context("cannot sync its folder")?;
    }
    Ok(file)
}
