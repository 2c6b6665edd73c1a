//! Reads the files that `mongodump` writes, gzipped or not.

mod archive;
mod documents;
mod error;
mod format;

pub use archive::{ArchiveError, ArchiveReader, Member};
pub use documents::{Batch, Document, DocumentReader, Position};
pub use error::Error;
pub use format::{ARCHIVE_MAGIC, Format, decompressed};
