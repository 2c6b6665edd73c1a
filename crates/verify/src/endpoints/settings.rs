//! The settings of a comparison with each store.

use std::num::NonZeroU32;

use bson::DateTime;

/// How NimoShake turned items into documents: its `convert.type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convert {
    /// Each value stays wrapped in its type's name.
    Raw,
    /// Plain values, with integers and decimals.
    Change,
    /// Plain values, with doubles.
    MChange,
}

/// How to read DynamoDB, and what its items became.
#[derive(Clone, Debug)]
pub struct DynamoDbSettings {
    /// The conversion.
    pub convert: Convert,
    /// What was put before the name of an attribute called `_id`.
    pub id_prefix: String,
    /// Whether a number is the same once the conversion has rounded it.
    pub accept_lost_precision: bool,
    /// The most items in a page of a scan.
    pub page_size: Option<NonZeroU32>,
}

/// How to read an export.
#[derive(Clone, Debug, Default)]
pub struct ParquetSettings {
    /// The column that holds when each change was committed, and is no part of a document.
    pub commit_time_column: Option<String>,
    /// Compare only the documents that changed at this time or later.
    pub since: Option<DateTime>,
    /// Compare only the documents that changed before this time.
    pub until: Option<DateTime>,
    /// Whether the run goes on to compare each change as it is exported.
    pub is_followed: bool,
}
