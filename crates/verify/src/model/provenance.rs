//! What a diff file's line says of the run that found it, so that a repair can refuse to misuse it.

use serde::Serialize;

/// The source that a document's difference was found against, and what was not compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Provenance {
    /// The [`source_tag`] of the source.
    pub source_tag: String,
    /// What the comparison of its collection left out.
    #[serde(flatten)]
    pub left_out: LeftOut,
}

/// What a comparison left out of a collection's documents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct LeftOut {
    /// Whether it ignored a field.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignores_fields: bool,
    /// Whether it compared only the documents that match a query.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_filter: bool,
}

impl LeftOut {
    /// What either of two comparisons left out.
    pub fn or(self, other: Self) -> Self {
        Self {
            ignores_fields: self.ignores_fields || other.ignores_fields,
            has_filter: self.has_filter || other.has_filter,
        }
    }
}

/// A short hash of what an endpoint calls itself. It tells a diff file's source from its target.
pub fn source_tag(description: &str) -> String {
    format!("{:08x}", bsonhash::fnv1a_64(description.as_bytes()) >> 32)
}
