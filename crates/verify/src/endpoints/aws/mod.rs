//! What reading DynamoDB and reading Parquet have in common.

mod client;
pub(crate) mod deadline;
pub(crate) mod gather;
pub(crate) mod number;
pub(crate) mod write;

pub use self::client::*;
