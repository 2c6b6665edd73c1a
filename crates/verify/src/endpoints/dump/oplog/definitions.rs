//! Makes and changes a collection's metadata, in the form that `mongodump` writes it.

use anyhow::{Context, Result, bail};
use bson::{Bson, Document, RawDocument, RawDocumentBuf, doc};

use super::super::collections::Collection;
use super::super::metadata;
use super::time_series;
use crate::model::Aspect;

/// The options that `collMod` sets under their own names.
const SET_AS_NAMED: [&str; 6] = [
    "validator",
    "validationLevel",
    "validationAction",
    "changeStreamPreAndPostImages",
    "expireAfterSeconds",
    "recordPreImages",
];
/// The fields of `collMod` that set no option that is compared.
const NOT_OPTIONS: [&str; 5] = [
    "collMod",
    "index",
    "noPadding",
    "usePowerOf2Sizes",
    "timeseriesBucketsMayHaveMixedSchemaData",
];

/// Changes metadata as an entry's body says.
type Edit = fn(&mut Document, Document) -> Result<()>;

/// Applies an edit. If it fails, that aspect of the collection is left unchecked.
pub fn edit(collection: &mut Collection, aspect: Aspect, body: &[u8], edit: Edit) {
    let Ok(before) = &collection.metadata else { return };
    let edited = || {
        let mut metadata = parse(before.as_bytes())?;
        if let Err(error) = parse(body).and_then(|body| edit(&mut metadata, body)) {
            let why = format!("the oplog cannot be applied exactly: {error:#}");
            metadata.insert(metadata::error_field(aspect), why);
        }
        anyhow::Ok(RawDocumentBuf::try_from(&metadata)?)
    };
    collection.metadata = edited().map_err(|error| format!("{error:#}"));
}

/// The metadata of the collection that a `create` command makes.
pub fn of_collection(command: &[u8]) -> Result<RawDocumentBuf> {
    let mut options = parse(command)?;
    options.remove("create");
    let logged_index = options.remove("idIndex");
    if options.contains_key("timeseries") {
        time_series::remove_bucket_options(&mut options);
        return Ok(RawDocumentBuf::try_from(&doc! { "options": options, "indexes": [] })?);
    }
    let mut index = match (logged_index, options.get_document("clusteredIndex")) {
        (Some(Bson::Document(index)), _) => index,
        (_, Ok(clustered)) => {
            clustered.clone().into_iter().chain(doc! { "clustered": true }).collect()
        }
        _ => doc! { "key": { "_id": 1 }, "name": "_id_" },
    };
    if let Some(collation) = options.get("collation") {
        index.insert("collation", collation);
    }
    let has_index = !matches!(options.get_bool("autoIndexId"), Ok(false));
    let indexes = Vec::from_iter(has_index.then_some(index));
    Ok(RawDocumentBuf::try_from(&doc! { "options": options, "indexes": indexes })?)
}

/// The metadata of the view that a document of `system.views` defines.
pub fn of_view(document: &[u8]) -> Result<RawDocumentBuf> {
    let mut options = parse(document)?;
    options.remove("_id");
    options.get_str("viewOn").context("the oplog changes only a part of the view")?;
    Ok(RawDocumentBuf::try_from(&doc! { "options": options, "indexes": [] })?)
}

pub fn may_have_secondary_indexes(collection: &Collection) -> bool {
    let Ok(metadata) = &collection.metadata else { return true };
    let is_unknown = metadata.get_str(metadata::error_field(Aspect::Indexes)).is_ok();
    is_unknown || metadata.get_array("indexes").is_ok_and(|it| it.into_iter().count() > 1)
}

/// Adds an index, in place of any other of its name.
pub fn add_index(metadata: &mut Document, mut index: Document) -> Result<()> {
    index.remove("createIndexes");
    if let Ok(series) =
        metadata.get_document("options").and_then(|it| it.get_document("timeseries"))
    {
        index = time_series::index_on_measurements(index, series)?;
    }
    let (name, indexes) = (index.get_str("name")?, indexes(metadata)?);
    indexes.retain(|it| name_of(it) != Some(name));
    indexes.push(index.into());
    Ok(())
}

pub fn drop_index(metadata: &mut Document, command: Document) -> Result<()> {
    let name = command.get_str("index").context("it drops an index without naming it")?;
    indexes(metadata)?.retain(|index| match name {
        "*" => name_of(index) == Some("_id_"),
        _ => name_of(index) != Some(name),
    });
    Ok(())
}

/// Applies the part of a `collMod` that is about an index.
pub fn alter_index(metadata: &mut Document, command: Document) -> Result<()> {
    let Ok(changes) = command.get_document("index") else { return Ok(()) };
    let name = changes.get_str("name").context("it alters an index without naming it")?;
    // An index that is not in the dump is dropped by a later entry.
    let found = indexes(metadata)?.iter_mut().find(|it| name_of(it) == Some(name));
    let Some(Bson::Document(index)) = found else { return Ok(()) };
    for (property, value) in changes {
        match &**property {
            "name" | "expireAfterSeconds" | "hidden" | "prepareUnique" => {
                index.insert(property, value);
            }
            _ => bail!("it changes {property} in index {name}"),
        }
    }
    Ok(())
}

/// Applies the rest of a `collMod`.
pub fn alter_options(metadata: &mut Document, command: Document) -> Result<()> {
    let options = metadata.entry("options").or_insert(doc! {}.into());
    let options = options.as_document_mut().context("its options are malformed")?;
    for (name, value) in command {
        match (&*name, value) {
            (name, _) if NOT_OPTIONS.contains(&name) => None,
            ("expireAfterSeconds", Bson::String(_)) | ("recordPreImages", Bson::Boolean(false)) => {
                options.remove(name)
            }
            (name, value) if SET_AS_NAMED.contains(&name) => options.insert(name, value),
            ("cappedSize", size) => options.insert("size", size),
            ("cappedMax", max) if max.as_i64().or(max.as_i32().map(i64::from)) > Some(0) => {
                options.insert("max", max)
            }
            ("timeseries", Bson::Document(changes)) => {
                time_series::alter(options.get_document_mut("timeseries")?, changes)?;
                None
            }
            (name, value) => bail!("it sets {name} to {value}"),
        };
    }
    Ok(())
}

/// `$out` fills a temporary collection, which a rename makes permanent.
pub fn rename(metadata: &mut Document, command: Document) -> Result<()> {
    let stays_temporary = matches!(command.get_bool("stayTemp"), Ok(true));
    if let (Ok(options), false) = (metadata.get_document_mut("options"), stays_temporary) {
        options.remove("temp");
    }
    Ok(())
}

fn indexes(metadata: &mut Document) -> Result<&mut Vec<Bson>> {
    let indexes = metadata.entry("indexes").or_insert(Bson::Array(Vec::new()));
    indexes.as_array_mut().context("its indexes are malformed")
}

fn name_of(index: &Bson) -> Option<&str> {
    index.as_document()?.get_str("name").ok()
}

fn parse(document: &[u8]) -> Result<Document> {
    Ok(Document::try_from(RawDocument::from_bytes(document)?)?)
}
