//! Entries on disk: keys and hashes, never documents.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use anyhow::{Context, Result};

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
        self.entry.key.bytes.resize(key.bytes, 0);
        self.input.read_exact(&mut self.entry.key.bytes)?;
        Ok(true)
    }
}

/// A temporary file without a name: no other user can open it, and it goes when the process does.
pub struct Spool {
    file: Arc<File>,
    length: u64,
}

impl Spool {
    pub fn new() -> Result<Self> {
        Ok(Self { file: Arc::new(tempfile::tempfile().with_context(no_room)?), length: 0 })
    }

    /// Adds bytes, and says where they went.
    pub fn append(&mut self, bytes: &[u8]) -> Result<Range<u64>> {
        self.file.write_all(bytes).with_context(no_room)?;
        let start = self.length;
        self.length += bytes.len() as u64;
        Ok(start..self.length)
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
        let section = Section { file: self.file.clone(), range };
        EntryReader::new(BufReader::with_capacity(READ_BUFFER, section))
    }
}

fn no_room() -> String {
    format!("cannot keep keys in {} (TMPDIR chooses the folder)", std::env::temp_dir().display())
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
