//! A dump's collections, and what its metadata says of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use bsonhash::elements;

use super::collections::{Collection, Collections};
use super::metadata;
use super::oplog::Writes;
use crate::endpoint::{Content, Facts, Identity, Listing, Metadata, Properties};
use crate::endpoints::definition::{self, Options, is_user_collection, is_user_database};
use crate::model::{Aspect, Namespace, Value, raw};

/// `--dumpDbUsersAndRoles` adds collections named so, which no server has.
const ACCOUNTS_PREFIX: &str = "$admin.system.";

pub struct Catalog {
    places: BTreeMap<Namespace, Place>,
    /// As in [`Collections::doubts`].
    doubts: BTreeMap<String, String>,
}

/// A collection's listing, and where its documents come from. The rest is as in [`Collection`].
pub struct Place {
    /// Its record is the metadata, or else `{error: …}`: the documents can still be compared.
    listing: Listing,
    pub number: usize,
    pub writes: Option<Writes>,
    doubt: Option<String>,
}

impl Catalog {
    pub fn new(mut collections: Collections) -> Self {
        let mut places = BTreeMap::new();
        for (namespace, collection) in collections.by_name.into_iter().chain(collections.views) {
            let Collection { number, metadata, writes, doubt } = collection;
            let read = metadata.map_err(|why| anyhow!(why));
            let read = read.and_then(|it| Ok((content(it.as_bytes())?, it)));
            let (content, record) = read.unwrap_or_else(|error| {
                (Content::Documents, bson::rawdoc! { "error": format!("{error:#}") })
            });
            let listing =
                Listing { namespace: namespace.clone(), content, record: record.into_bytes() };
            if places.insert(namespace.clone(), Place { listing, number, writes, doubt }).is_some()
            {
                let why = format!("the oplog leaves {namespace} as both a collection and a view");
                collections.doubts.insert(namespace.database, why);
            }
        }
        Self { places, doubts: collections.doubts }
    }

    pub fn databases(&self) -> Vec<String> {
        let names = self.places.keys().map(|it| &it.database).chain(self.doubts.keys());
        let names = BTreeSet::from_iter(names);
        names.into_iter().filter(|name| is_user_database(name)).cloned().collect()
    }

    pub fn list(&self, database: &str) -> Result<Vec<Listing>> {
        if let Some(why) = self.doubts.get(database) {
            bail!("{why}, so it is not known what a restore leaves in it");
        }
        let all = self.places.range(Namespace::new(database, "")..);
        let all = all.take_while(|it| it.0.database == database);
        let is_users = |name: &str| is_user_collection(name) && !name.starts_with(ACCOUNTS_PREFIX);
        Ok(all.filter(|it| is_users(&it.0.collection)).map(|it| it.1.listing.clone()).collect())
    }

    pub fn place(&self, listing: &Listing) -> Result<&Place> {
        let place = self.places.get(&listing.namespace).context("it is not in the dump")?;
        match &place.doubt {
            Some(why) => bail!("{why}, so it is not known what a restore leaves in it"),
            None => Ok(place),
        }
    }

    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.places.values()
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

/// What a collection's listing says, and that it is stored in `file`.
pub fn facts(listing: &Listing, file: &Path) -> Result<Facts> {
    let options = Options::of(&listing.record)?;
    let keeps_order = options.has("capped");
    let text = |name| anyhow::Ok(raw::field(&listing.record, name)?.and_then(|it| it.text()));
    let mut metadata: Metadata =
        options.into_metadata(&listing.namespace.database, indexes(&listing.record));
    for aspect in [Aspect::Options, Aspect::Indexes] {
        if let Some(why) = text("error")?.or(text(metadata::error_field(aspect))?) {
            metadata.aspects.insert(aspect, Err(why));
        }
    }
    // `--viewsAsCollections` records no index, and the restored collection has one on `_id`.
    if text("type")?.is_some_and(|it| it == "view") && listing.content == Content::Documents {
        metadata.aspects.remove(&Aspect::Indexes);
    }
    let file = fs::metadata(file).with_context(|| file.display().to_string())?;
    let place = format!("{} {} {}", file.dev(), file.ino(), listing.namespace);
    Ok(Facts {
        keeps_order,
        metadata: metadata.into(),
        identity: Identity::new([place], None),
        ..Facts::default()
    })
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
