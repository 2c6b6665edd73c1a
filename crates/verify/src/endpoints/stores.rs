//! Tells from two addresses whether a run involves DynamoDB or Parquet.

use anyhow::{Context, Result, bail, ensure};
use walkdir::WalkDir;

use super::is_mongodb_uri;
use crate::model::{Side, Sides};

pub(crate) const DYNAMODB_SCHEME: &str = "dynamodb://";
pub(crate) const S3_SCHEME: &str = "s3://";
pub(crate) const PARQUET_SUFFIX: &str = ".parquet";
/// How deep an export's files can lie: under a database, a collection, and folders down to the hour.
pub const EXPORT_DEPTH: usize = 7;

pub(crate) const CSV_IS_NOT_READ: &str = "this is CSV, which AWS DMS writes by default and \
    bsonhash cannot read; set DataFormat=parquet on the task's S3 endpoint, and export again into \
    an empty folder";

/// Whether a file is named as DMS names CSV, gzipped or not: `LOAD00000001.csv` in a full load, and
/// `20260131-235959999.csv` for changes.
pub(crate) fn is_dms_csv(name: &str) -> bool {
    let Some(stem) = name.strip_suffix(".gz").unwrap_or(name).strip_suffix(".csv") else {
        return false;
    };
    let is_counter = |text: &str| text.len() >= 8 && text.bytes().all(|it| it.is_ascii_hexdigit());
    let is_load = stem.split_once("LOAD").is_some_and(|(_, counter)| is_counter(counter));
    let mut parts = stem.split('-').map(|part| part.len() >= 6 && part.parse::<u64>().is_ok());
    is_load || (parts.next() == Some(true) && parts.next() == Some(true))
}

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
        let stores = Sides::new(|side| Self::at(&addresses[side]));
        let stores = (stores.source.context(Side::Source)?, stores.target.context(Side::Target)?);
        let (store, mongodb) = match stores {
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

    /// The one at an address, if any. A folder of DMS's CSV is an error, since it is no dump either.
    fn at(address: &str) -> Result<Option<Self>> {
        if address.starts_with(DYNAMODB_SCHEME) {
            return Ok(Some(Self::DynamoDb));
        }
        if address.starts_with(S3_SCHEME) {
            return Ok(Some(Self::Parquet));
        }
        let find = |depth, is_wanted: fn(&str) -> bool| {
            let files = WalkDir::new(address).max_depth(depth).follow_links(true).into_iter();
            files.flatten().find(|file| is_wanted(&file.file_name().to_string_lossy()))
        };
        if find(2, |name| name.ends_with(".bson") || name.ends_with(".bson.gz")).is_some() {
            return Ok(None);
        }
        if find(EXPORT_DEPTH, |name| name.ends_with(PARQUET_SUFFIX)).is_some() {
            return Ok(Some(Self::Parquet));
        }
        match find(EXPORT_DEPTH, is_dms_csv) {
            Some(file) => bail!("{}: {CSV_IS_NOT_READ}", file.path().display()),
            None => Ok(None),
        }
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
