//! Exact, type-aware hashes of raw BSON documents.
//!
//! The hash covers a document's bytes as stored, so `1`, `NumberLong(1)` and `1.0` all differ.
//! Nothing here allocates, panics or recurses, whatever the input.
//!
//! ```
//! use bsonhash::{Options, hash};
//!
//! let int32 = b"\x0c\0\0\0\x10n\0\x01\0\0\0\0"; // {n: 1}
//! let int64 = b"\x10\0\0\0\x12n\0\x01\0\0\0\0\0\0\0\0"; // {n: NumberLong(1)}
//! assert_ne!(hash(int32, Options::default())?, hash(int64, Options::default())?);
//!
//! let error = hash(&int32[..8], Options::default()).unwrap_err();
//! assert_eq!(error.to_string(), "the input ends before the document does, at byte 8");
//! # Ok::<(), bsonhash::Error>(())
//! ```
#![no_std]

#[cfg(feature = "capi")]
pub mod capi;
mod digest;
mod element;
mod error;
pub mod fnv;
pub mod operator;
mod options;
mod ranks;
mod unordered;
mod walk;

pub use digest::{Digest, hash, hash_trusted};
pub use element::{Element, Elements, MAX_SIZE, declared_size, elements, type_name};
pub use error::{Cause, Error};
pub use fnv::fnv1a_64;
pub use options::{Algorithm, FieldOrder, Options};
pub use walk::{MAX_DEPTH, validate};
