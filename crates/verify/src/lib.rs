//! Proves that two stores hold the same documents, or says exactly what differs.
//!
//! An [`engine::Run`] compares two [`Endpoint`](endpoint::Endpoint)s and knows nothing of what is
//! behind them. It cuts each collection into key ranges and compares one digest a range. Where
//! digests differ it merges the two sides' keys and hashes, and it fetches only the documents that
//! changed.
//!
//! ```
//! use std::num::NonZeroUsize;
//!
//! use bson::rawdoc;
//! use bsonhash_verify::endpoints::{MongoSettings, connect};
//! use bsonhash_verify::engine::{Mode, Observer, Run};
//! use bsonhash_verify::model::report::Difference;
//! use bsonhash_verify::model::verdict::Verdict;
//! use bsonhash_verify::model::{Settings, Sides};
//!
//! struct Printer;
//!
//! impl Observer for Printer {
//!     fn planned(&self, _documents: u64) {}
//!     fn advanced(&self, _documents: u64) {}
//!     fn found(&self, difference: Difference) -> anyhow::Result<()> {
//!         Ok(println!("{}", serde_json::to_string(&difference)?))
//!     }
//! }
//!
//! // Two dumps of one document, whose `n` is an int in one and a long in the other.
//! let documents = Sides { source: rawdoc! {"_id": 1, "n": 1}, target: rawdoc! {"_id": 1, "n": 1_i64} };
//! let dumps = Sides::new(|_| Ok(tempfile::tempdir()?)).transpose()?;
//! let workers = NonZeroUsize::MIN;
//! let stall_timeout = std::time::Duration::from_secs(30);
//! let mongo = MongoSettings { read_from: None, workers, stall_timeout, client_hashing: false, accept_renumbered_arrays: false };
//! let endpoints = Sides::new(|side| {
//!     let shop = dumps[side].path().join("shop");
//!     std::fs::create_dir(&shop)?;
//!     std::fs::write(shop.join("orders.bson"), documents[side].as_bytes())?;
//!     std::fs::write(shop.join("orders.metadata.json"), r#"{"options": {}, "indexes": []}"#)?;
//!     // A `mongodb://` URI would do as well.
//!     connect(&shop.to_string_lossy(), &mongo)
//! })
//! .transpose()?;
//!
//! let settings = Settings {
//!     comparison: Default::default(),
//!     workers,
//!     rate_limit: None,
//!     range_size: None,
//!     assume_no_writes: false,
//! };
//! let report = Run::new(Sides::new(|side| &*endpoints[side]), &settings, Mode::Once)?.verify(&Printer)?;
//! assert_eq!(report.verdict, Verdict::Different);
//! # anyhow::Ok(())
//! ```

mod diff;
pub mod endpoint;
pub mod endpoints;
pub mod engine;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod guard;
pub mod journal;
pub mod model;
mod request_log;
mod runtime;
#[cfg(test)]
mod simulation;
mod sort;
pub mod suspects;

pub use self::diff::fields::{Fields, each_change};
