//! Tells what a file is from its first bytes, whatever its name.

use std::fmt;
use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

/// How `mongodump --archive` output begins.
pub(crate) const ARCHIVE_MAGIC: [u8; 4] = 0x8199_e26d_u32.to_le_bytes();

/// How much of a file [`Format::of`] needs to see.
pub(crate) const HEAD_SIZE: u32 = 512;

/// `input`, gunzipped if it is gzipped.
pub fn decompressed<'a>(mut input: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    // `mongodump --gzip` begins with the same four bytes as a document of this size.
    const LOOKALIKE_SIZE: u32 = 0x0008_8b1f;
    let mut head = Vec::new();
    input.by_ref().take(HEAD_SIZE.into()).read_to_end(&mut head)?;
    if head.starts_with(&LOOKALIKE_SIZE.to_le_bytes()) {
        input.by_ref().take((LOOKALIKE_SIZE - HEAD_SIZE).into()).read_to_end(&mut head)?;
    }
    let gzipped = infer::archive::is_gz(&head) && bsonhash::validate(&head).is_err();
    let whole = Cursor::new(head).chain(input);
    Ok(if gzipped { Box::new(MultiGzDecoder::new(whole)) } else { Box::new(whole) })
}

/// A format that gets mistaken for a `.bson` file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// `mongodump --archive`.
    Archive,
    /// JSON, CSV or other text.
    Text,
    /// A gzip stream, found inside another.
    GzippedTwice,
    /// A known format, by its usual extension.
    Other(&'static str),
}

impl Format {
    /// What a file seems to be, if what [`decompressed`] gives does not begin as it should.
    pub fn of(head: &[u8]) -> Option<Self> {
        const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];
        let is_text = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
        if head.starts_with(&ARCHIVE_MAGIC) {
            Some(Self::Archive)
        } else if infer::archive::is_gz(head) {
            Some(Self::GzippedTwice)
        } else if UTF16_MARKS.iter().any(|mark| head.starts_with(mark))
            // A stored document's fourth byte is 0 or 1; a shorter file must look like JSON.
            || (head.len() > 3 || matches!(head, [b'{', b'}', ..] | [b'[', b']', ..]))
                && head.iter().take(64).all(is_text)
        {
            Some(Self::Text)
        } else {
            // Other kinds have signatures so weak that a damaged dump could match one.
            let kind = infer::get(head)?;
            (kind.matcher_type() == infer::MatcherType::Archive)
                .then(|| Self::Other(kind.extension()))
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Archive => f.write_str(
                "this is a mongodump archive; `mongodump --out` writes a .bson file a collection",
            ),
            Self::Text => f.write_str(
                "this is text, such as JSON or CSV; use the .bson files that mongodump writes",
            ),
            Self::GzippedTwice => f.write_str("this is gzipped twice; gunzip it once"),
            Self::Other(extension) => write!(f, "this is a .{extension} file; unpack it first"),
        }
    }
}
