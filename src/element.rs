//! BSON's framing: where a document and each of its elements begin and end.
//!
//! Only structure is checked. Servers store invalid UTF-8, repeated names and odd array keys, and
//! whatever they store must hash.

use crate::{Cause, Error};

/// The largest document accepted: 128 MiB. A server stores up to 16 MiB, and builds up to 125 MiB
/// inside a pipeline.
pub const MAX_SIZE: usize = 128 << 20;

const LENGTH_SIZE: usize = 4;
const EMPTY_DOCUMENT_SIZE: usize = LENGTH_SIZE + 1;

/// The type bytes that the crate treats specially.
pub(crate) mod kind {
    pub const END: u8 = 0x00;
    pub const STRING: u8 = 0x02;
    pub const OBJECT: u8 = 0x03;
    pub const ARRAY: u8 = 0x04;
    pub const BINARY: u8 = 0x05;
    pub const UNDEFINED: u8 = 0x06;
    pub const NULL: u8 = 0x0a;
    pub const DECIMAL: u8 = 0x13;
}

/// How a type's value is laid out.
#[derive(Clone, Copy)]
enum Layout {
    Fixed(u8),
    Boolean,
    String,
    Document,
    Binary,
    Regex,
    DbPointer,
    CodeWithScope,
}

#[inline(always)]
const fn describe(kind: u8) -> Option<(&'static str, Layout)> {
    Some(match kind {
        0x01 => ("double", Layout::Fixed(8)),
        0x02 => ("string", Layout::String),
        0x03 => ("object", Layout::Document),
        0x04 => ("array", Layout::Document),
        0x05 => ("binData", Layout::Binary),
        0x06 => ("undefined", Layout::Fixed(0)),
        0x07 => ("objectId", Layout::Fixed(12)),
        0x08 => ("bool", Layout::Boolean),
        0x09 => ("date", Layout::Fixed(8)),
        0x0a => ("null", Layout::Fixed(0)),
        0x0b => ("regex", Layout::Regex),
        0x0c => ("dbPointer", Layout::DbPointer),
        0x0d => ("javascript", Layout::String),
        0x0e => ("symbol", Layout::String),
        0x0f => ("javascriptWithScope", Layout::CodeWithScope),
        0x10 => ("int", Layout::Fixed(4)),
        0x11 => ("timestamp", Layout::Fixed(8)),
        0x12 => ("long", Layout::Fixed(8)),
        0x13 => ("decimal", Layout::Fixed(16)),
        0x7f => ("maxKey", Layout::Fixed(0)),
        0xff => ("minKey", Layout::Fixed(0)),
        _ => return None,
    })
}

/// What the server's `$type` calls a type byte.
pub fn type_name(kind: u8) -> Option<&'static str> {
    describe(kind).map(|(name, _)| name)
}

/// The size that a document's first four bytes declare, if a document can have that size.
#[inline]
pub fn declared_size(prefix: [u8; 4]) -> Result<usize, Error> {
    match usize::try_from(i32::from_le_bytes(prefix)) {
        Ok(size @ EMPTY_DOCUMENT_SIZE..=MAX_SIZE) => Ok(size),
        Ok(EMPTY_DOCUMENT_SIZE..) => Err(Cause::TooLarge.at(0)),
        _ => Err(Cause::BadLength.at(0)),
    }
}

/// Checks that `bytes` are framed as exactly one document, and returns its fields.
#[inline]
pub(crate) fn outermost(bytes: &[u8]) -> Result<Fields, Error> {
    let truncated = Cause::Truncated.at(bytes.len());
    let size = declared_size(*bytes.first_chunk().ok_or(truncated)?)?;
    match bytes.get(size - 1..) {
        Some([0]) => Ok(Fields::between(0, size)),
        Some([_]) => Err(Cause::MissingTerminator.at(size - 1)),
        Some([_, _, ..]) => Err(Cause::TrailingBytes.at(size)),
        _ => Err(truncated),
    }
}

/// The unread fields of one document, as offsets into the outermost one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fields {
    pub next: usize,
    /// The offset of the document's closing NUL.
    pub end: usize,
}

/// One element, as offsets into the outermost document.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub kind: u8,
    pub start: usize,
    pub value: usize,
    pub end: usize,
    /// The fields of the document that the value ends with: an object, an array or a scope.
    pub nested: Option<Fields>,
}

impl Span {
    #[inline]
    pub fn name<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        slice(bytes, self.start + 1, self.value - 1)
    }
}

/// Indexing without a panic path. Spans are in bounds by construction.
#[inline(always)]
pub(crate) fn slice(bytes: &[u8], start: usize, end: usize) -> &[u8] {
    bytes.get(start..end).unwrap_or_default()
}

impl Fields {
    const fn between(document_start: usize, document_end: usize) -> Self {
        Self { next: document_start + LENGTH_SIZE, end: document_end - 1 }
    }

    /// Frames the next element and steps over it, without looking inside a nested document.
    #[inline(always)]
    pub fn read(&mut self, bytes: &[u8]) -> Result<Option<Span>, Error> {
        let start = self.next;
        let frame = Frame { bytes, limit: self.end };
        let Ok(kind) = frame.byte(start) else {
            return Ok(None);
        };
        let Some((_, layout)) = describe(kind) else {
            let cause = if kind == kind::END { Cause::EarlyTerminator } else { Cause::UnknownType };
            return Err(cause.at(start));
        };
        let value = frame.c_string(start + 1)?;
        let mut nested = None;
        let end = match layout {
            Layout::Fixed(size) => frame.fixed(value, size.into())?,
            Layout::Boolean if frame.byte(value)? > 1 => return Err(Cause::BadBoolean.at(value)),
            Layout::Boolean => value + 1,
            Layout::String => frame.string(value)?,
            Layout::Binary => frame.fixed(value, LENGTH_SIZE + 1 + frame.length(value, 0)?)?,
            Layout::Regex => frame.c_string(frame.c_string(value)?)?,
            Layout::DbPointer => frame.fixed(frame.string(value)?, 12)?,
            Layout::Document => nested.insert(frame.document(value)?).end + 1,
            Layout::CodeWithScope => nested.insert(frame.scope(value)?).end + 1,
        };
        self.next = end;
        Ok(Some(Span { kind, start, value, end, nested }))
    }
}

/// Reads values that must end by `limit`. Methods take a value's offset and, unless they say
/// otherwise, return the offset after it. Offsets stay below 2^28 and lengths below 2^31, so sums
/// of the two fit a 32-bit `usize`.
#[derive(Clone, Copy)]
struct Frame<'a> {
    bytes: &'a [u8],
    limit: usize,
}

impl Frame<'_> {
    #[inline(always)]
    fn array<const N: usize>(self, at: usize) -> Result<[u8; N], Error> {
        let array = slice(self.bytes, at, self.limit).first_chunk();
        array.copied().ok_or(Cause::Overrun.at(at))
    }

    #[inline(always)]
    fn byte(self, at: usize) -> Result<u8, Error> {
        self.array(at).map(|[byte]| byte)
    }

    /// The value of the length prefix at `at`.
    #[inline(always)]
    fn length(self, at: usize, least: usize) -> Result<usize, Error> {
        let length = usize::try_from(i32::from_le_bytes(self.array(at)?)).ok();
        length.filter(|&length| length >= least).ok_or(Cause::BadLength.at(at))
    }

    #[inline(always)]
    fn fixed(self, at: usize, size: usize) -> Result<usize, Error> {
        let end = at + size;
        if end > self.limit { Err(Cause::Overrun.at(at)) } else { Ok(end) }
    }

    #[inline(always)]
    fn terminated(self, at: usize, size: usize) -> Result<usize, Error> {
        let end = self.fixed(at, size)?;
        match self.bytes.get(end - 1) {
            Some(0) => Ok(end),
            _ => Err(Cause::MissingTerminator.at(end - 1)),
        }
    }

    #[inline(always)]
    fn c_string(self, at: usize) -> Result<usize, Error> {
        // The search may pass `limit`, but never by much: a NUL is there, or just after a scope.
        let length = find_nul(slice(self.bytes, at, self.bytes.len()));
        self.fixed(at, length + 1)
    }

    #[inline(always)]
    fn string(self, at: usize) -> Result<usize, Error> {
        self.terminated(at, LENGTH_SIZE + self.length(at, 1)?)
    }

    #[inline(always)]
    fn document(self, at: usize) -> Result<Fields, Error> {
        let end = self.terminated(at, self.length(at, EMPTY_DOCUMENT_SIZE)?)?;
        Ok(Fields::between(at, end))
    }

    /// Code with scope is a total length, a string and a document that fills the rest.
    #[inline(always)]
    fn scope(self, at: usize) -> Result<Fields, Error> {
        let limit = self.fixed(at, self.length(at, LENGTH_SIZE)?)?;
        let inner = Self { limit, ..self };
        let scope = inner.document(inner.string(at + LENGTH_SIZE)?)?;
        if scope.end + 1 == limit { Ok(scope) } else { Err(Cause::BadLength.at(at)) }
    }
}

/// The position of the first NUL, or the length if there is none. Names are short, so an inlined
/// test of a word at a time beats a call to `memchr`.
#[inline(always)]
fn find_nul(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 0xff;
    let mut rest = bytes;
    while let Some((word, after)) = rest.split_first_chunk() {
        let word = u64::from_le_bytes(*word);
        let nuls = word.wrapping_sub(ONES) & !word & (ONES << 7);
        if nuls != 0 {
            return bytes.len() - rest.len() + nuls.trailing_zeros() as usize / 8;
        }
        rest = after;
    }
    bytes.len() - rest.len() + rest.iter().take_while(|&&byte| byte != 0).count()
}

/// One field of a document, borrowed from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Element<'a> {
    /// The type byte.
    pub kind: u8,
    /// The name, without its NUL. It need not be UTF-8.
    pub name: &'a [u8],
    /// The value's bytes. For an object or an array, they are a document.
    pub value: &'a [u8],
    /// The whole element: type byte, name, NUL and value.
    pub bytes: &'a [u8],
}

/// The top-level fields of a document, in order. Nested documents are framed but not entered.
#[inline]
pub fn elements(document: &[u8]) -> Result<Elements<'_>, Error> {
    Ok(Elements { document, fields: outermost(document)? })
}

/// The iterator of [`elements`]. It ends after the first error.
#[derive(Clone, Debug)]
pub struct Elements<'a> {
    document: &'a [u8],
    fields: Fields,
}

impl<'a> Iterator for Elements<'a> {
    type Item = Result<Element<'a>, Error>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let span = self.fields.read(self.document);
        if span.is_err() {
            self.fields.next = self.fields.end;
        }
        Some(span.transpose()?.map(|span| Element {
            kind: span.kind,
            name: span.name(self.document),
            value: slice(self.document, span.value, span.end),
            bytes: slice(self.document, span.start, span.end),
        }))
    }
}
