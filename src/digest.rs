//! Hashing a document, and the digest that results.

use core::fmt;

use sha2::{Digest as _, Sha256};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Algorithm, Error, FieldOrder, Options, element, fnv1a_64, unordered, validate};

/// Checks the structure of one BSON document and hashes it.
#[inline]
pub fn hash(document: &[u8], options: Options) -> Result<Digest, Error> {
    // Ignoring field order walks the document anyway.
    if options.field_order == FieldOrder::Exact {
        validate(document)?;
    }
    hash_trusted(document, options)
}

/// Like [`hash`], for bytes that a server has already checked.
///
/// It is just as safe on malformed input, but may hash it instead of refusing it.
#[inline]
pub fn hash_trusted(document: &[u8], options: Options) -> Result<Digest, Error> {
    Ok(match options.field_order {
        FieldOrder::Exact => {
            element::outermost(document)?;
            Digest::of(document, options.algorithm)
        }
        FieldOrder::Ignore => {
            Digest::of(&unordered::fold(document)?.to_le_bytes(), options.algorithm)
        }
    })
}

/// A document's hash: the bytes that `$bsonHash` returns. `{:x}` prints them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Digest {
    /// From `fnv1a_64` or `xxh3_64`.
    Short([u8; 8]),
    /// From `sha256`.
    Long([u8; 32]),
}

impl Digest {
    #[inline]
    fn of(bytes: &[u8], algorithm: Algorithm) -> Self {
        match algorithm {
            Algorithm::Fnv1a64 => Self::Short(fnv1a_64(bytes).to_le_bytes()),
            Algorithm::Xxh3 => Self::Short(xxh3_64(bytes).to_be_bytes()),
            Algorithm::Sha256 => Self::Long(Sha256::digest(bytes).into()),
        }
    }

    /// The digest with these bytes, if there are 8 or 32 of them.
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().map(Self::Short).or_else(|_| bytes.try_into().map(Self::Long)).ok()
    }

    /// The digest's 8 or 32 bytes.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Short(bytes) => bytes,
            Self::Long(bytes) => bytes,
        }
    }

    /// This document's share in a digest of many: the number that `$bsonHashTerm` returns.
    ///
    /// Add terms, never hashes. FNV is nearly linear in its last bytes, so a sum of raw hashes
    /// often misses two documents that swap a value.
    #[inline]
    pub fn term(&self) -> u64 {
        let head = match *self {
            Self::Short(bytes) => bytes,
            Self::Long([a, b, c, d, e, f, g, h, ..]) => [a, b, c, d, e, f, g, h],
        };
        mix(u64::from_le_bytes(head))
    }
}

impl fmt::LowerHex for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// SplitMix64's finaliser: a bijection in which every input bit affects every output bit.
#[inline]
pub(crate) const fn mix(x: u64) -> u64 {
    let x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}
