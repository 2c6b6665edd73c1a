//! Walking and hashing documents, against the `bson` and `fnv` crates and the published vectors.

mod common;
mod corpus;
mod digests;
mod field_order;
mod operator;
mod oracle;
mod repeated_names;
mod structure;
