//! Entries in the order in which they were read.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::spool::{self, EntryReader, NoRoom, Spool, SpoolFolder};
use crate::endpoint::Entry;

/// The most bytes that are held in memory.
const BUFFER: usize = 256 << 10;

/// A list of entries that only grows, or is cut back. A short one never touches the disk.
pub struct Log {
    folder: SpoolFolder,
    spool: Option<Spool>,
    /// The entries that follow those in the spool.
    unwritten: Vec<u8>,
    /// Whether its file outlives the process.
    is_kept: bool,
}

impl Log {
    pub fn new(folder: &SpoolFolder) -> Self {
        Self { folder: folder.clone(), spool: None, unwritten: Vec::new(), is_kept: false }
    }

    /// Opens or makes a log that outlives the process.
    pub fn kept(folder: &SpoolFolder, path: &Path) -> Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(path);
        let spool = Spool::of_file(file.with_context(|| NoRoom(folder.clone()))?, folder)?;
        Ok(Self { spool: Some(spool), is_kept: true, ..Self::new(folder) })
    }

    pub fn folder(&self) -> &SpoolFolder {
        &self.folder
    }

    fn written(&self) -> u64 {
        self.spool.as_ref().map_or(0, Spool::length)
    }

    /// Its size in bytes.
    pub fn length(&self) -> u64 {
        self.written() + self.unwritten.len() as u64
    }

    pub fn push(&mut self, entry: Entry<&[u8]>) -> Result<()> {
        spool::encode(entry, &mut self.unwritten);
        if self.unwritten.len() >= BUFFER { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(Spool::new_in(&self.folder)?),
        };
        spool.append(&self.unwritten)?;
        self.unwritten.clear();
        Ok(())
    }

    /// Makes all that a kept log has so far outlast a power cut.
    pub fn sync(&mut self) -> Result<()> {
        if !self.is_kept {
            return Ok(());
        }
        self.flush()?;
        self.spool.iter().try_for_each(Spool::sync)
    }

    /// Cuts it back to a length that it has had.
    pub fn truncate(&mut self, length: u64) -> Result<()> {
        let written = self.written();
        self.unwritten.truncate(length.saturating_sub(written) as usize);
        self.spool.iter_mut().try_for_each(|spool| spool.truncate(length.min(written)))
    }

    pub fn each(&self, mut visit: impl FnMut(Entry<&[u8]>) -> Result<()>) -> Result<()> {
        let written: Box<dyn io::BufRead + Send> = match &self.spool {
            Some(spool) => Box::new(spool.bytes(0..spool.length())),
            None => Box::new(io::empty()),
        };
        let mut reader = EntryReader::new(written.chain(Cursor::new(self.unwritten.clone())));
        while reader.advance()? {
            visit(reader.entry.borrowed())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Value;

    fn hashes(log: &Log) -> Vec<u64> {
        let mut hashes = Vec::new();
        let add = |entry: Entry<&[u8]>| {
            hashes.push(entry.hash);
            Ok(())
        };
        log.each(add).unwrap();
        hashes
    }

    #[test]
    fn a_kept_log_is_cut_back_and_goes_on_in_another_process() {
        let directory = tempfile::tempdir().unwrap();
        let (folder, path) = (SpoolFolder::at(directory.path()), directory.path().join("log"));
        let (mut log, mut lengths) = (Log::kept(&folder, &path).unwrap(), Vec::new());
        for hash in 0..30_000 {
            lengths.push(log.length());
            log.push(Entry::new(Value::NULL, hash, 0)).unwrap();
        }
        for count in [29_990, 20_000] {
            log.truncate(lengths[count]).unwrap();
            assert_eq!(hashes(&log), Vec::from_iter(0..count as u64));
        }
        log.push(Entry::new(Value::NULL, 20_000, 0)).unwrap();
        log.sync().unwrap();
        assert_eq!(hashes(&Log::kept(&folder, &path).unwrap()), Vec::from_iter(0..=20_000));
    }
}
