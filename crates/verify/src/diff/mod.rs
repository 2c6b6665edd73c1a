//! Pure comparisons: of two sorted lists of entries, two documents, or two definitions. Nothing
//! here reads a store.

pub mod definitions;
pub mod fields;
pub mod merge;
pub mod ttl;
