//! Real servers on loopback, for tests, benchmarks and the demonstration.
//!
//! ```no_run
//! use bsonhash_testbed::{Build, Setup};
//!
//! let deployment = Setup::new(&Build::standard()?).with_operator().replica_set(3)?;
//! println!("{}", deployment.uri());
//! # anyhow::Ok(())
//! ```
//!
//! Servers end and their data goes when they are dropped, or when the process ends, so tests can
//! share a deployment in a `static`.

pub mod aws;
mod build;
mod deployment;
pub mod jstests;
mod node;
mod process;
pub mod tools;

pub use build::{Build, NEWEST_OF_EACH_SERIES, STANDARD_VERSION};
pub use deployment::Deployment;
pub use node::{Node, Setup};
pub use process::{scratch_folder, wait_for};
