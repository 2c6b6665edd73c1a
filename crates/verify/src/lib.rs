//! Proves that two stores hold the same documents, or says exactly what differs.
//!
//! [`verify`] compares two [`Endpoint`]s and knows nothing of what is behind them. It cuts each
//! collection into key ranges and compares one digest a range. Where digests differ it merges the
//! two sides' keys and hashes, and it fetches only the documents that changed.

mod compare;
mod definition;
mod dump;
pub mod endpoint;
pub mod feed;
pub mod form;
mod mongo;
mod namespace;
mod pattern;
mod raw;
pub mod report;
mod rules;
mod sides;
mod sort;
mod spool;
pub mod state;
pub mod stores;
mod value;

use std::path::Path;

use anyhow::{Result, bail};

pub use compare::{Depth, Lasting, Observer, Settings, Until, verify};
pub use endpoint::Endpoint;
pub use mongo::doctor::{Checkup, Health, examine};
pub use mongo::{MongoSettings, ReadFrom};
pub use namespace::{Namespace, Selection};
pub use pattern::{Pattern, Rename};
pub use rules::Rules;
pub use sides::{Side, Sides};
pub use value::Value;

fn is_mongodb_uri(address: &str) -> bool {
    address.starts_with("mongodb://") || address.starts_with("mongodb+srv://")
}

/// Opens what a user named: a MongoDB URI, or the path of a `mongodump` folder or archive.
///
/// `address` may hold a password, so no error repeats it.
pub fn connect(address: &str, settings: &MongoSettings) -> Result<Box<dyn Endpoint>> {
    if is_mongodb_uri(address) {
        return Ok(Box::new(mongo::Deployment::connect(address, settings)?));
    }
    let path = Path::new(address);
    if address.contains([':', '@']) && !path.exists() {
        bail!(
            "not a URI that starts with mongodb://, mongodb+srv://, dynamodb:// or s3://, nor the path of a dump"
        );
    }
    dump::open(path)
}
