//! Entries on disk: keys and hashes, never documents.

use std::env;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use crate::endpoint::Entry;
use crate::model::Value;

/// A hash, a locator, the key's length and its type.
const HEADER: usize = 8 + 8 + 4 + 1;
/// This bit of the length says that a date of expiry comes between the header and the key.
const EXPIRES: u32 = 1 << 31;
const DATE: usize = 8;
const READ_BUFFER: usize = 32 << 10;
const WRITE_BUFFER: usize = 64 << 10;

pub fn encode(entry: Entry<&[u8]>, out: &mut Vec<u8>) {
    out.extend(entry.hash.to_le_bytes());
    out.extend(entry.locator.to_le_bytes());
    out.extend((entry.key.bytes.len() as u32 | entry.expires.map_or(0, |_| EXPIRES)).to_le_bytes());
    out.push(entry.key.kind);
    if let Some(date) = entry.expires {
        out.extend(date.to_le_bytes());
    }
    out.extend(entry.key.bytes);
}

fn word(bytes: &[u8], at: usize) -> [u8; 8] {
    std::array::from_fn(|index| bytes[at + index])
}

/// An entry that has its key's length where the key's bytes would be, and whether a date follows.
fn decode_header(header: &[u8]) -> (Entry<usize>, bool) {
    let length = u32::from_le_bytes([header[16], header[17], header[18], header[19]]);
    let key = Value { kind: header[20], bytes: (length & !EXPIRES) as usize };
    let [hash, locator] = [0, 8].map(|at| u64::from_le_bytes(word(header, at)));
    (Entry::new(key, hash, locator), length & EXPIRES != 0)
}

/// The entry that [`encode`] put at the start of `bytes`.
pub fn decode(bytes: &[u8]) -> Entry<&[u8]> {
    let (mut entry, has_date) = decode_header(bytes);
    entry.expires = has_date.then(|| i64::from_le_bytes(word(bytes, HEADER)));
    let key = &bytes[HEADER + usize::from(has_date) * DATE..][..entry.key.bytes];
    entry.with_key(Value { kind: entry.key.kind, bytes: key })
}

/// Reads encoded entries one at a time, without allocating for each.
pub struct EntryReader {
    input: Box<dyn BufRead + Send>,
    /// The entry last read.
    pub entry: Entry,
}

impl EntryReader {
    pub fn new(input: impl BufRead + Send + 'static) -> Self {
        let entry = Entry::new(Value::NULL, 0, 0).owned();
        Self { input: Box::new(input), entry }
    }

    /// Moves to the next entry, and says whether there was one.
    pub fn advance(&mut self) -> Result<bool> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut header = [0; HEADER];
        self.input.read_exact(&mut header)?;
        let (Entry { key, hash, locator, .. }, has_date) = decode_header(&header);
        self.entry.expires = None;
        if has_date {
            let mut date = [0; DATE];
            self.input.read_exact(&mut date)?;
            self.entry.expires = Some(i64::from_le_bytes(date));
        }
        (self.entry.key.kind, self.entry.hash, self.entry.locator) = (key.kind, hash, locator);
        ensure!(key.bytes <= bsonhash::MAX_SIZE, "a key is longer than any document");
        self.entry.key.bytes.resize(key.bytes, 0);
        self.input.read_exact(&mut self.entry.key.bytes)?;
        Ok(true)
    }
}

/// The most bytes that an entry takes beyond its key.
pub const ENTRY_BYTES: u64 = (HEADER + DATE) as u64;

/// Where entries that do not fit in memory go. The default is the system's temporary folder.
#[derive(Clone, Debug, Default)]
pub struct SpoolFolder(Option<Arc<Path>>);

impl SpoolFolder {
    pub fn at(path: &Path) -> Self {
        Self(Some(path.into()))
    }

    /// Its path, unless it is the default.
    pub fn chosen(&self) -> Option<&Path> {
        self.0.as_deref()
    }

    pub fn path(&self) -> PathBuf {
        self.chosen().map_or_else(env::temp_dir, Path::to_owned)
    }

    /// How many more bytes it can take.
    pub fn room(&self) -> u64 {
        let disk = rustix::fs::statvfs(self.path());
        disk.map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

/// Entries could not be written to a folder.
#[derive(Debug, thiserror::Error)]
#[error(
    "cannot keep keys in {}{}",
    .0.path().display(),
    if .0.chosen().is_none() { " (TMPDIR chooses the folder)" } else { "" }
)]
pub struct NoRoom(pub SpoolFolder);

/// A file of entries. A new one has no name: no other user can open it, and it goes when the
/// process does.
pub struct Spool {
    file: Arc<File>,
    length: u64,
    folder: SpoolFolder,
}

impl Spool {
    pub fn new() -> Result<Self> {
        Self::new_in(&SpoolFolder::default())
    }

    pub fn new_in(folder: &SpoolFolder) -> Result<Self> {
        let file = tempfile::tempfile_in(folder.path());
        Self::of_file(file.with_context(|| NoRoom(folder.clone()))?, folder)
    }

    pub fn of_file(file: File, folder: &SpoolFolder) -> Result<Self> {
        Ok(Self { length: file.metadata()?.len(), file: Arc::new(file), folder: folder.clone() })
    }

    fn check(&self, outcome: io::Result<()>) -> Result<()> {
        outcome.with_context(|| NoRoom(self.folder.clone()))
    }

    /// Adds bytes, and says where they went.
    pub fn append(&mut self, bytes: &[u8]) -> Result<Range<u64>> {
        self.check(self.file.write_all_at(bytes, self.length))?;
        let start = self.length;
        self.length += bytes.len() as u64;
        Ok(start..self.length)
    }

    pub fn truncate(&mut self, length: u64) -> Result<()> {
        self.length = length;
        self.check(self.file.set_len(length))
    }

    pub fn sync(&self) -> Result<()> {
        self.check(self.file.sync_data())
    }

    /// Adds the entries that `fill` pushes, each of which learns where it goes.
    pub fn write(
        &mut self,
        fill: impl FnOnce(&mut dyn FnMut(Entry<&[u8]>) -> Result<u64>) -> Result<()>,
    ) -> Result<Range<u64>> {
        let (start, mut unwritten) = (self.length, Vec::new());
        fill(&mut |entry| {
            if unwritten.len() >= WRITE_BUFFER {
                self.append(&unwritten)?;
                unwritten.clear();
            }
            let place = self.length + unwritten.len() as u64;
            encode(entry, &mut unwritten);
            Ok(place)
        })?;
        Ok(start..self.append(&unwritten)?.end)
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    pub fn read(&self, range: Range<u64>) -> EntryReader {
        EntryReader::new(self.bytes(range))
    }

    pub fn bytes(&self, range: Range<u64>) -> impl BufRead + Send + use<> {
        BufReader::with_capacity(READ_BUFFER, Section { file: self.file.clone(), range })
    }
}

struct Section {
    file: Arc<File>,
    range: Range<u64>,
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (buffer.len() as u64).min(self.range.end - self.range.start);
        self.file.read_exact_at(&mut buffer[..length as usize], self.range.start)?;
        self.range.start += length;
        Ok(length as usize)
    }
}
