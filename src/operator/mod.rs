//! The aggregation operators, apart from any server: their arguments, results and errors.
//!
//! Server glue only moves values in and out of this module, so the preloaded module and a custom
//! build cannot disagree.

mod arguments;
mod failure;

use core::ffi::CStr;

pub use arguments::parse_arguments;
pub use failure::Failure;

use crate::element::kind;
use crate::{Digest, Options, hash_trusted};

/// An aggregation operator. Both take the same arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `$bsonHash`: the digest, as BinData of subtype 0.
    Hash,
    /// `$bsonHashTerm`: [`Digest::term`], as a Decimal128, which `$sum` adds exactly.
    Term,
}

impl Operator {
    /// Every operator. Positions are the C ABI's numbers, so new ones go last.
    pub const ALL: [Self; 2] = [Self::Hash, Self::Term];

    /// The name in a pipeline.
    pub const fn name(self) -> &'static CStr {
        match self {
            Self::Hash => c"$bsonHash",
            Self::Term => c"$bsonHashTerm",
        }
    }

    /// The result for an input of BSON type `input_type`, where 0 means missing. `document` is
    /// read only if that type is an object.
    #[inline(always)]
    pub fn evaluate(
        self,
        options: Options,
        input_type: u8,
        document: &[u8],
    ) -> Result<Output, Failure<'static>> {
        match input_type {
            kind::OBJECT => {}
            // `$sum` skips nulls, so a mistyped input would make any two collections look equal.
            kind::END | kind::NULL | kind::UNDEFINED if self == Self::Hash => {
                return Ok(Output::new(kind::NULL, &[]));
            }
            found => return Err(Failure::InputNotAnObject { found }),
        }
        let digest = hash_trusted(document, options).map_err(Failure::Malformed)?;
        Ok(match (self, digest) {
            (Self::Hash, Digest::Short(bytes)) => Output::binary(bytes),
            (Self::Hash, Digest::Long(bytes)) => Output::binary(bytes),
            (Self::Term, _) => Output::decimal(digest.term()),
        })
    }
}

/// An operator's result, as a BSON document whose only field has an empty name, then padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Output(pub [u8; 48]);

impl Output {
    #[inline(always)]
    fn new(kind: u8, value: &[&[u8]]) -> Self {
        const HEADER: usize = 6;
        let mut bytes = [0; 48];
        let mut end = HEADER;
        for part in value {
            bytes[end..end + part.len()].copy_from_slice(part);
            end += part.len();
        }
        bytes[0] = end as u8 + 1;
        bytes[4] = kind;
        Self(bytes)
    }

    #[inline(always)]
    fn binary<const N: usize>(bytes: [u8; N]) -> Self {
        Self::new(kind::BINARY, &[&(N as u32).to_le_bytes(), &[0], &bytes])
    }

    #[inline(always)]
    fn decimal(integer: u64) -> Self {
        const POSITIVE_WITH_EXPONENT_ZERO: u64 = 6176 << 49;
        let high = POSITIVE_WITH_EXPONENT_ZERO.to_le_bytes();
        Self::new(kind::DECIMAL, &[&integer.to_le_bytes(), &high])
    }
}
