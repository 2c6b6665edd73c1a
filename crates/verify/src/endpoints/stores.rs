//! Tells from two addresses whether a run involves DynamoDB or Parquet.

use anyhow::{Result, bail, ensure};
use walkdir::WalkDir;

use super::is_mongodb_uri;
use crate::model::Sides;

pub(crate) const DYNAMODB_SCHEME: &str = "dynamodb://";
pub(crate) const S3_SCHEME: &str = "s3://";
pub(crate) const PARQUET_SUFFIX: &str = ".parquet";
/// How deep an export's files can lie: under a database, a collection, and folders down to the hour.
pub const EXPORT_DEPTH: usize = 7;

/// A store that cannot hold BSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    /// A region's DynamoDB tables.
    DynamoDb,
    /// Parquet files as AWS DMS lays them out, on S3 or in a folder.
    Parquet,
}

impl Store {
    /// The one that a run involves, if any. An error if it is not paired as it must be.
    pub fn between(addresses: &Sides<String>) -> Result<Option<Self>> {
        let (store, mongodb) = match (Self::at(&addresses.source), Self::at(&addresses.target)) {
            (None, None) => return Ok(None),
            (_, Some(Self::DynamoDb)) => bail!("DynamoDB can only be the source; name it first"),
            (Some(Self::Parquet), _) => {
                bail!("Parquet files can only be the target; name them last")
            }
            (Some(store), _) => (store, &addresses.target),
            (None, Some(store)) => (store, &addresses.source),
        };
        ensure!(
            is_mongodb_uri(mongodb),
            "{} can only be compared with a MongoDB URI",
            store.name()
        );
        Ok(Some(store))
    }

    fn at(address: &str) -> Option<Self> {
        let holds = |depth, suffixes: &[&str]| {
            let files = WalkDir::new(address).max_depth(depth).follow_links(true).into_iter();
            let mut names = files.flatten().map(|it| it.file_name().to_string_lossy().into_owned());
            names.any(|name| suffixes.iter().any(|it| name.ends_with(it)))
        };
        let holds_parquet =
            || !holds(2, &[".bson", ".bson.gz"]) && holds(EXPORT_DEPTH, &[PARQUET_SUFFIX]);
        if address.starts_with(DYNAMODB_SCHEME) {
            return Some(Self::DynamoDb);
        }
        let is_export = address.starts_with(S3_SCHEME) || holds_parquet();
        is_export.then_some(Self::Parquet)
    }

    /// What messages call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::DynamoDb => "DynamoDB",
            Self::Parquet => "Parquet",
        }
    }
}

/// Stands in for both stores in a build without the `aws` feature, and says how to get one with it.
#[cfg(not(feature = "aws"))]
pub fn not_built<S>(
    _: &Sides<String>,
    _: &super::MongoSettings,
    _: &S,
    _: &crate::model::Settings,
) -> Result<super::Endpoints> {
    bail!(
        "this build cannot read DynamoDB or Parquet; use a release package, or build it with \
         `cargo install --locked --path crates/cli --features aws`"
    )
}
