//! Lets the `parquet` crate read part of an object a page at a time, with few requests.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};

use super::bucket::Bucket;

/// Reads an object up to `end`, at least `stride` bytes in a request, and keeps the last of them.
#[derive(Clone)]
pub struct Window {
    bucket: Arc<Bucket>,
    object: Arc<ObjectMeta>,
    end: u64,
    stride: u64,
    /// Where the bytes that it has start, and those bytes.
    held: Arc<Mutex<(u64, Bytes)>>,
}

impl Window {
    /// Over a whole object, with its last `tail` bytes at hand.
    pub fn new(bucket: &Arc<Bucket>, object: &ObjectMeta, tail: u64) -> Result<Self> {
        let (bucket, end) = (bucket.clone(), object.size);
        let window =
            Self { bucket, object: object.clone().into(), end, stride: 0, held: <_>::default() };
        window.from(end.saturating_sub(tail), tail.min(end))?;
        Ok(window)
    }

    /// Another on the same object, which starts with what this one has.
    pub fn fork(&self, end: u64, stride: u64) -> Self {
        let held = Arc::new(Mutex::new(self.held.lock().clone()));
        Self { end: end.min(self.end), stride, held, ..self.clone() }
    }

    /// At least that many bytes, from `start` on.
    fn from(&self, start: u64, least: u64) -> Result<Bytes> {
        if start.saturating_add(least) > self.end {
            return Err(ParquetError::EOF("it points past its end".into()));
        }
        let mut held = self.held.lock();
        let offset = start.checked_sub(held.0).filter(|it| *it <= held.1.len() as u64);
        let have = offset.map(|it| held.1.slice(it as usize..)).unwrap_or_default();
        if have.len() as u64 >= least {
            return Ok(have);
        }
        let lacking = start + have.len() as u64..(start + least.max(self.stride)).min(self.end);
        let more = self.bucket.read(&self.object, lacking);
        let more = more.map_err(|error| ParquetError::External(error.into()))?;
        *held = (start, if have.is_empty() { more } else { [have, more].concat().into() });
        Ok(held.1.clone())
    }
}

impl Length for Window {
    fn len(&self) -> u64 {
        self.object.size
    }
}

impl ChunkReader for Window {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor> {
        Ok(Cursor { window: self.clone(), next: start, unread: Bytes::new() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Ok(self.from(start, length as u64)?.slice(..length))
    }
}

pub struct Cursor {
    window: Window,
    /// Where the bytes after the unread ones start.
    next: u64,
    unread: Bytes,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread.is_empty() && self.next < self.window.end {
            self.unread = self.window.from(self.next, 1).map_err(io::Error::other)?;
            self.next += self.unread.len() as u64;
        }
        (&mut self.unread).reader().read(buffer)
    }
}
