//! A dump's collections, and what its metadata says of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use bson::{Bson, RawDocumentBuf};
use bsonhash::elements;

use crate::endpoint::{Content, Facts, Identity, Listing, Metadata, Properties, Version};
use crate::endpoints::definition::{self, Options, is_user_collection, is_user_database};
use crate::model::{Aspect, Namespace, Value, raw};

/// `--dumpDbUsersAndRoles` adds collections named so, which no server has.
const ACCOUNTS_PREFIX: &str = "$admin.system.";

/// Each collection's listing, and the place of its documents.
pub struct Catalog<P>(BTreeMap<Namespace, (Listing, P)>);

impl<P> Catalog<P> {
    pub fn new() -> Self {
        Self(BTreeMap::new())
    }

    /// A listing's record is the metadata, or else `{error: …}`: the documents can still be compared.
    pub fn add(&mut self, namespace: Namespace, metadata: Result<RawDocumentBuf>, place: P) {
        let read = metadata.and_then(|it| Ok((content(it.as_bytes())?, it)));
        let (content, record) = read.unwrap_or_else(|error| {
            (Content::Documents, bson::rawdoc! { "error": format!("{error:#}") })
        });
        let listing =
            Listing { namespace: namespace.clone(), content, record: record.into_bytes() };
        self.0.insert(namespace, (listing, place));
    }

    pub fn databases(&self) -> Vec<String> {
        let names = BTreeSet::from_iter(self.0.keys().map(|it| &it.database));
        names.into_iter().filter(|name| is_user_database(name)).cloned().collect()
    }

    pub fn list(&self, database: &str) -> Vec<Listing> {
        let all =
            self.0.range(Namespace::new(database, "")..).take_while(|it| it.0.database == database);
        let is_users = |name: &str| is_user_collection(name) && !name.starts_with(ACCOUNTS_PREFIX);
        all.filter(|it| is_users(&it.0.collection)).map(|(_, it)| it.0.clone()).collect()
    }

    pub fn place(&self, listing: &Listing) -> Result<&P> {
        Ok(&self.0.get(&listing.namespace).context("it is not in the dump")?.1)
    }
}

fn content(record: &[u8]) -> Result<Content> {
    let options = Options::of(record).context("its options are malformed")?;
    Ok(match (options.has("viewOn"), options.has("timeseries")) {
        (true, _) => Content::Nothing,
        (_, true) => Content::Buckets,
        _ => Content::Documents,
    })
}

pub fn parse_metadata(json: &[u8]) -> Result<RawDocumentBuf> {
    let json: serde_json::Value = serde_json::from_slice(json)?;
    match Bson::try_from(json)? {
        Bson::Document(document) => Ok(RawDocumentBuf::try_from(&document)?),
        _ => Err(anyhow!("the metadata is not an object")),
    }
}

/// What a collection's listing says, and that it is stored in `file`.
pub fn facts(listing: &Listing, file: &Path) -> Result<Facts> {
    let options = Options::of(&listing.record)?;
    let keeps_order = options.has("capped");
    let mut metadata = match raw::field(&listing.record, "error")?.and_then(|it| it.text()) {
        Some(why) => {
            let aspects =
                [Aspect::Options, Aspect::Indexes].map(|aspect| (aspect, Err(why.clone())));
            Metadata { aspects: aspects.into(), ..Metadata::default() }
        }
        None => options.into_metadata(&listing.namespace.database, indexes(&listing.record)),
    };
    // `--viewsAsCollections` records no index, and the restored collection has one on `_id`.
    let kind = raw::field(&listing.record, "type")?.and_then(|it| it.text());
    if kind.is_some_and(|it| it == "view") && listing.content == Content::Documents {
        metadata.aspects.remove(&Aspect::Indexes);
    }
    let (version, file) = (version(file)?, fs::metadata(file)?);
    let place = format!("{} {} {}", file.dev(), file.ino(), listing.namespace);
    Ok(Facts {
        keeps_order,
        metadata,
        identity: Identity { places: vec![place], process: None },
        version,
        ..Facts::default()
    })
}

/// A file's identity, which changes when it is written to or replaced. State folders hold this text.
pub fn version(file: &Path) -> Result<Version> {
    let file = fs::metadata(file).with_context(|| file.display().to_string())?;
    Ok(Version::exact(format!(
        "{} {} {}.{}",
        file.ino(),
        file.len(),
        file.ctime(),
        file.ctime_nsec()
    )))
}

fn indexes(record: &[u8]) -> Result<Properties> {
    let Some(specifications) = raw::field(record, "indexes")?.filter(Value::is_nested) else {
        return Ok(Properties::new());
    };
    let indexes = elements(specifications.bytes)?.map(|specification| {
        let (name, fields) = definition::index(specification?.value)?;
        Ok((definition::index_property(&name), raw::object(fields)))
    });
    indexes.collect()
}
