//! A MongoDB collection's options and indexes, from a server or from a dump.
//!
//! Servers of different versions, and the tools that copy between them, spell one definition in
//! several ways. This module rewrites each definition into a normal form, so that those spellings
//! give equal bytes. Whatever it does not recognise is kept, since that may have a meaning.

mod collation;
mod expression;
mod index;
mod node;
mod number;
mod options;
mod pipeline;
mod query;
mod schema;
mod storage;
#[cfg(test)]
mod testing;
mod text;

pub use self::index::{index, index_property, normalize};
pub use self::options::Options;

/// What a time series' buckets are called, before its own name.
pub const BUCKETS_PREFIX: &str = "system.buckets.";

/// Whether a database can hold users' data. A server keeps its own in the others.
pub fn is_user_database(name: &str) -> bool {
    !matches!(name, "" | "local" | "config" | "$external")
}

/// Users keep their stored functions in `system.js`. The server owns the other system collections.
pub fn is_user_collection(name: &str) -> bool {
    !name.starts_with("system.") || name == "system.js"
}
