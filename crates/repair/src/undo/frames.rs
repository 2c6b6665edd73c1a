//! A file of checksummed records that can only grow.
//!
//! Each record is synced before the next is begun, so a crash can tear only the last. A record's
//! length has a checksum of its own, so that a damaged length is not taken for a torn end.

use anyhow::{Context, Result, bail, ensure};
use crc_fast::{CrcAlgorithm, checksum};
use parking_lot::Mutex;

use super::Disk;

const MAGIC: &[u8] = b"bsonhash undo ";
/// The file's first line, which has the version of its format.
const HEADER: &[u8] = b"bsonhash undo 1\n";
/// A record's length, the checksum of that length, and the checksum of its payload.
const FRAME_SIZE: usize = 12;

pub struct Frames {
    disk: Box<dyn Disk>,
    /// Where the last whole record ends. Anything after it is torn.
    end: Mutex<u64>,
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    (checksum(CrcAlgorithm::Crc32IsoHdlc, bytes) as u32).to_le_bytes()
}

pub fn damaged_at(offset: u64) -> String {
    format!("it is damaged at byte {offset}")
}

impl Frames {
    /// Visits the offset and the bytes of each payload, up to a torn last record.
    pub fn read(
        disk: Box<dyn Disk>,
        mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<Self> {
        let (size, mut frames) = (disk.size()?, Self { disk, end: Mutex::new(0) });
        let header = frames.bytes(0, HEADER.len().min(size as usize))?;
        if header.len() < HEADER.len() && HEADER.starts_with(&header) {
            return Ok(frames);
        }
        ensure!(
            header.starts_with(MAGIC),
            "it exists and is not an undo file, and nothing is ever overwritten"
        );
        ensure!(header == HEADER, "its format is not one that this release of bsonhash knows");
        let mut end = HEADER.len() as u64;
        while let Some(payload) = frames.payload_at(end, size)? {
            visit(end + FRAME_SIZE as u64, &payload)?;
            end += (FRAME_SIZE + payload.len()) as u64;
        }
        if end < size {
            tracing::warn!(
                "the undo file's last record is torn, as a kill leaves it, and is left out"
            );
        }
        *frames.end.get_mut() = end;
        Ok(frames)
    }

    /// The payload of the record that starts at an offset, unless that is torn or the file's end.
    fn payload_at(&self, offset: u64, size: u64) -> Result<Option<Vec<u8>>> {
        let start = offset + FRAME_SIZE as u64;
        if start > size {
            return Ok(None);
        }
        let frame = self.bytes(offset, FRAME_SIZE)?;
        let (length, length_crc, payload_crc) = (&frame[..4], &frame[4..8], &frame[8..]);
        if crc(length) != length_crc {
            ensure!(self.is_blank(start, size)?, damaged_at(offset));
            return Ok(None);
        }
        let length = u32::from_le_bytes(length.try_into()?);
        let end = start + u64::from(length);
        if end > size {
            return Ok(None);
        }
        let payload = self.bytes(start, length as usize)?;
        match crc(&payload) == payload_crc {
            true => Ok(Some(payload)),
            false if end == size => Ok(None),
            false => bail!(damaged_at(offset)),
        }
    }

    /// Whether a range has only zeros, as a file's end can after a loss of power.
    fn is_blank(&self, from: u64, to: u64) -> Result<bool> {
        const STEP: u64 = 1 << 16;
        for offset in (from..to).step_by(STEP as usize) {
            if self.bytes(offset, STEP.min(to - offset) as usize)?.iter().any(|byte| *byte != 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn bytes(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.disk.read(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Adds a record in place of any torn one, syncs it, and gives its payload's offset.
    pub fn append(&self, payload: &[u8]) -> Result<u64> {
        let length = u32::try_from(payload.len())?.to_le_bytes();
        let frame = [length, crc(&length), crc(payload)].concat();
        let mut end = self.end.lock();
        let head = [if *end == 0 { HEADER } else { &[] }, &frame].concat();
        let start = *end + head.len() as u64;
        let write = || {
            if self.disk.size()? > *end {
                self.disk.truncate(*end)?;
            }
            // A killed run can have left a whole record that is not synced.
            self.disk.sync()?;
            self.disk.write(*end, &head)?;
            self.disk.write(start, payload)?;
            self.disk.sync()
        };
        write().context("cannot write the undo file")?;
        *end = start + payload.len() as u64;
        Ok(start)
    }
}
