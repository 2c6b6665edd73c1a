//! Filling a collection.

use anyhow::{Result, ensure};
use bson::{RawArrayBuf, RawDocumentBuf, rawdoc};
use mongodb::sync::Database;

const BATCH_BYTES: usize = 500_000;

/// Inserts documents byte for byte and in order. The driver's own methods parse them first.
pub fn insert(
    database: &Database,
    collection: &str,
    documents: impl IntoIterator<Item = RawDocumentBuf>,
) -> Result<()> {
    insert_batches(database, collection, documents, true)
}

/// Like [`insert`], but lets `mongos` send each shard its part of a batch at once. In order, it
/// waits for a reply whenever the shard changes, which under a hashed key is all the time.
pub fn insert_unordered(
    database: &Database,
    collection: &str,
    documents: impl IntoIterator<Item = RawDocumentBuf>,
) -> Result<()> {
    insert_batches(database, collection, documents, false)
}

fn insert_batches(
    database: &Database,
    collection: &str,
    documents: impl IntoIterator<Item = RawDocumentBuf>,
    is_ordered: bool,
) -> Result<()> {
    let mut documents = documents.into_iter().peekable();
    while documents.peek().is_some() {
        let mut batch = RawArrayBuf::new();
        while batch.as_bytes().len() < BATCH_BYTES
            && let Some(document) = documents.next()
        {
            batch.push(document);
        }
        let command = rawdoc! { "insert": collection, "documents": batch, "ordered": is_ordered };
        let reply = database.run_raw_command(command).run()?;
        ensure!(!reply.contains_key("writeErrors"), "{reply}");
    }
    Ok(())
}
