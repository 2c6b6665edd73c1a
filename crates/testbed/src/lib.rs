//! Real servers on loopback, for tests, benchmarks and the demonstration.
//!
//! ```
//! use bsonhash_testbed::{Build, Setup};
//!
//! let server = Setup::new(&Build::standard()?).with_operator().standalone()?;
//! assert!(server.nodes[0].log().contains("bsonhash: ready"));
//! # anyhow::Ok(())
//! ```
//!
//! Servers end and their data goes when they are dropped, or when the process ends, so tests can
//! share a deployment in a `static`.

pub mod aws;
mod build;
mod deployment;
pub mod figures;
pub mod jstests;
mod link;
mod loading;
mod node;
mod process;
pub mod tools;
pub mod usage;

pub use build::{Build, NEWEST_OF_EACH_SERIES, STANDARD_VERSION};
pub use deployment::Deployment;
pub use link::SlowLink;
pub use loading::{insert, insert_unordered};
pub use node::{Node, Setup};
pub use process::{scratch_folder, wait_for};
