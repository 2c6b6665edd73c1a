//! Exact, type-aware hashes of raw BSON documents.
#![no_std]

pub mod fnv;

pub use fnv::fnv1a_64;
