//! What reading DynamoDB and reading an export have in common.

pub mod aws;
pub(crate) mod deadline;
pub mod gather;
pub mod number;
pub mod write;
