//! Reads `mongodump --archive`: a catalog, then every collection's documents in interleaved blocks.
//!
//! After the magic number, the file is a series of blocks. Each is a header document, any number
//! of other documents, and four bytes of `0xff`. The first block is the catalog. The header of each
//! later one names a collection, and a collection's last header carries the CRC of its documents.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};

use crc_fast::{CrcAlgorithm, Digest};

use crate::format::{ARCHIVE_MAGIC, Format, HEAD_SIZE, decompressed};

const END_OF_BLOCK: [u8; 4] = [0xff; 4];

/// Why an archive cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    /// The file is something else, which may have been recognised.
    #[error("not a mongodump archive")]
    WrongFormat(Option<Format>),
    /// The file ends before its collections do.
    #[error("the archive is truncated")]
    Truncated,
    /// Its structure or a checksum is wrong.
    #[error("the archive is damaged: {0}")]
    Damaged(String),
    /// Reading or decompressing failed.
    #[error("cannot read the archive: {0}")]
    Unreadable(io::Error),
}

impl From<io::Error> for ArchiveError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Truncated,
            _ => Self::Unreadable(error),
        }
    }
}

impl From<bsonhash::Error> for ArchiveError {
    fn from(error: bsonhash::Error) -> Self {
        Self::Damaged(error.cause.to_string())
    }
}

/// A collection or view in an archive's catalog.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its database, which is empty for the oplog.
    pub database: String,
    /// Its name.
    pub collection: String,
    /// What a folder has in its `.metadata.json` file.
    pub metadata: String,
}

/// Reads an archive once, from start to end, in memory bounded by its largest document.
pub struct ArchiveReader<'a> {
    input: BufReader<Box<dyn Read + Send + 'a>>,
    document: Vec<u8>,
    members: Vec<Member>,
    /// Each member's index, by the names that blocks use.
    indexes: HashMap<(String, String), usize>,
    /// The checksum so far of each member that has not ended.
    checksums: Vec<Option<Digest>>,
    /// The member whose block is being read.
    current: Option<usize>,
}

impl<'a> ArchiveReader<'a> {
    /// Reads the catalog of `input`, which may be gzipped.
    pub fn new(input: impl Read + Send + 'a) -> Result<Self, ArchiveError> {
        let mut reader = Self {
            input: BufReader::with_capacity(256 << 10, decompressed(input)?),
            document: Vec::new(),
            members: Vec::new(),
            indexes: HashMap::new(),
            checksums: Vec::new(),
            current: None,
        };
        reader.input.by_ref().take(4).read_to_end(&mut reader.document)?;
        if reader.document != ARCHIVE_MAGIC {
            reader.input.by_ref().take(HEAD_SIZE.into()).read_to_end(&mut reader.document)?;
            return Err(ArchiveError::WrongFormat(Format::of(&reader.document)));
        }
        if !reader.read_document()? {
            return Err(ArchiveError::WrongFormat(None));
        }
        while reader.read_document()? {
            let (database, collection) = reader.names()?;
            let index = reader.members.len();
            // Blocks use a time series' own name from server 8.3 on, and its buckets' before.
            if reader.text("type").is_ok_and(|it| it == "timeseries") {
                let buckets = format!("system.buckets.{collection}");
                reader.indexes.insert((database.clone(), buckets), index);
            }
            reader.indexes.insert((database.clone(), collection.clone()), index);
            reader.members.push(Member {
                database,
                collection,
                metadata: reader.text("metadata")?,
            });
            reader.checksums.push(Some(Digest::new(CrcAlgorithm::Crc64Xz)));
        }
        Ok(reader)
    }

    /// The catalog.
    pub fn members(&self) -> &[Member] {
        &self.members
    }

    /// The next document, with its structure checked, and the index of its member.
    /// `None` means that every member ended and has the right checksum.
    pub fn next_document(&mut self) -> Result<Option<(usize, &[u8])>, ArchiveError> {
        loop {
            let current = self.current;
            match current {
                Some(member) if self.read_document()? => {
                    let ended =
                        || ArchiveError::Damaged("documents follow a collection's end".into());
                    self.checksums[member].as_mut().ok_or_else(ended)?.update(&self.document);
                    return Ok(Some((member, &self.document)));
                }
                Some(_) => self.current = None,
                None if !self.input.fill_buf()?.is_empty() => self.read_header()?,
                None if self.checksums.iter().all(Option::is_none) => return Ok(None),
                None => return Err(ArchiveError::Truncated),
            }
        }
    }

    fn read_header(&mut self) -> Result<(), ArchiveError> {
        if !self.read_document()? {
            return Err(ArchiveError::Damaged("a block has no header".into()));
        }
        let names = self.names()?;
        let damaged = |fault| ArchiveError::Damaged(format!("{}.{} {fault}", names.0, names.1));
        let member = *self.indexes.get(&names).ok_or_else(|| damaged("is not in its catalog"))?;
        if self.field("EOF")? == [1] {
            let checksum = self.checksums[member].take().ok_or_else(|| damaged("ends twice"))?;
            if self.field("CRC")? != checksum.finalize().to_le_bytes() {
                return Err(damaged("fails its checksum"));
            }
        }
        self.current = Some(member);
        Ok(())
    }

    /// Reads a document, or else the end of a block.
    fn read_document(&mut self) -> Result<bool, ArchiveError> {
        let mut prefix = [0; 4];
        self.input.read_exact(&mut prefix)?;
        if prefix == END_OF_BLOCK {
            return Ok(false);
        }
        let size = bsonhash::declared_size(prefix)?;
        self.document.clear();
        self.document.extend(prefix);
        // Growing with what arrives keeps a false length from reserving memory.
        while self.document.len() < size {
            let arrived = self.input.fill_buf()?;
            let count = arrived.len().min(size - self.document.len());
            if count == 0 {
                return Err(ArchiveError::Truncated);
            }
            self.document.extend(&arrived[..count]);
            self.input.consume(count);
        }
        bsonhash::validate(&self.document)?;
        Ok(true)
    }

    fn names(&self) -> Result<(String, String), ArchiveError> {
        Ok((self.text("db")?, self.text("collection")?))
    }

    fn text(&self, name: &str) -> Result<String, ArchiveError> {
        match self.field(name)? {
            [_, _, _, _, text @ .., 0] => Ok(String::from_utf8_lossy(text).into_owned()),
            _ => Err(ArchiveError::Damaged(format!("a header's {name} is not text"))),
        }
    }

    fn field(&self, name: &str) -> Result<&[u8], ArchiveError> {
        let mut fields = bsonhash::elements(&self.document)?.flatten();
        let field = fields.find(|field| field.name == name.as_bytes()).map(|field| field.value);
        field.ok_or_else(|| ArchiveError::Damaged(format!("a header has no {name}")))
    }
}
