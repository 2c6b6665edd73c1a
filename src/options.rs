//! The choices that define a hash, under the names that the operator and the command use.

use core::ffi::CStr;

/// How to hash a document. The default is FNV-1a-64 over its exact bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The hash function.
    pub algorithm: Algorithm,
    /// Whether the order of fields counts.
    pub field_order: FieldOrder,
}

/// A hash function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Algorithm {
    /// FNV-1a-64, as 8 little-endian bytes.
    #[default]
    Fnv1a64,
    /// XXH3-64 with seed 0, as 8 big-endian bytes, the order that `xxhsum` prints.
    Xxh3,
    /// SHA-256, as its 32 bytes.
    Sha256,
}

impl Algorithm {
    /// Every algorithm. Positions are the C ABI's numbers, so new ones go last.
    pub const ALL: [Self; 3] = [Self::Fnv1a64, Self::Xxh3, Self::Sha256];

    /// The name that users write.
    pub const fn name(self) -> &'static CStr {
        match self {
            Self::Fnv1a64 => c"fnv1a_64",
            Self::Xxh3 => c"xxh3_64",
            Self::Sha256 => c"sha256",
        }
    }

    /// The algorithm of that name, if there is one.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name().to_bytes() == name)
    }
}

/// Whether the order of a document's fields counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldOrder {
    /// Hash the bytes as they are.
    #[default]
    Exact,
    /// Ignore the order of fields at every depth. Names, types, the order of array items and the
    /// order among fields that share a name still count. No algorithm resists crafted collisions
    /// in this mode.
    Ignore,
}

impl FieldOrder {
    /// Every mode. Positions are the C ABI's numbers, so new ones go last.
    pub const ALL: [Self; 2] = [Self::Exact, Self::Ignore];

    /// The name that users write.
    pub const fn name(self) -> &'static CStr {
        match self {
            Self::Exact => c"exact",
            Self::Ignore => c"ignore",
        }
    }

    /// The mode of that name, if there is one.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name().to_bytes() == name)
    }
}
