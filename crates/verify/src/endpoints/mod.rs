//! The stores: MongoDB deployments, their dumps, DynamoDB as a source, and Parquet as a target.
//!
//! The last two cannot hold BSON, so both sides are compared in a
//! [`Form`](crate::endpoint::form::Form). Every build knows their addresses and settings, and
//! reading them takes the `aws` feature.

#[cfg(feature = "aws")]
pub mod aws;
pub(crate) mod definition;
pub(crate) mod dump;
#[cfg(feature = "aws")]
pub(crate) mod dynamodb;
pub(crate) mod mongo;
#[cfg(feature = "aws")]
pub(crate) mod parquet;
mod settings;
mod stores;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

pub use self::definition::is_user_database;
pub use self::mongo::doctor::{Checkup, Health, examine};
pub use self::mongo::members::{ReplicaSets, connect_members};
pub use self::mongo::primary::Primary;
pub use self::mongo::{MongoSettings, ReadFrom};
pub use self::settings::{Convert, DynamoDbSettings, ParquetSettings};
pub use self::stores::{EXPORT_DEPTH, Store};
#[cfg(not(feature = "aws"))]
pub use self::stores::{not_built as connect_dynamodb, not_built as connect_parquet};
#[cfg(feature = "aws")]
pub use self::{dynamodb::connect as connect_dynamodb, parquet::connect as connect_parquet};
use crate::endpoint::Endpoint;
use crate::model::Sides;

/// The two sides of a run, connected.
pub type Endpoints = Sides<Arc<dyn Endpoint>>;

/// Whether an address names a MongoDB deployment.
pub fn is_mongodb_uri(address: &str) -> bool {
    address.starts_with("mongodb://") || address.starts_with("mongodb+srv://")
}

/// Opens what a user named: a MongoDB URI, or the path of a `mongodump` folder or archive.
///
/// `address` may hold a password, so no error repeats it.
pub fn connect(address: &str, settings: &MongoSettings) -> Result<Arc<dyn Endpoint>> {
    if is_mongodb_uri(address) {
        return Ok(Arc::new(mongo::Deployment::connect(address, settings)?));
    }
    let path = Path::new(address);
    if address.contains([':', '@']) && !path.exists() {
        bail!(
            "not a URI that starts with mongodb://, mongodb+srv://, dynamodb:// or s3://, nor the path of a dump"
        );
    }
    dump::open(path).map(Arc::from)
}
