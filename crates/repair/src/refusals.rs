//! Decides which collections cannot be repaired exactly, and says why.

use bsonhash_verify::endpoint::{Content, Metadata};
use bsonhash_verify::endpoints::is_user_database;
use bsonhash_verify::model::{Aspect, LeftOut, Sides, Value};
use bsonhash_verify::suspects::Lookup;

/// One of a collection's options, such as `capped`, unless it is at its default.
pub fn option<'a>(metadata: &'a Metadata, name: &str) -> Option<&'a Value> {
    metadata.aspects.get(&Aspect::Options)?.as_ref().ok()?.get(&format!("option {name}"))
}

/// Why a collection's documents cannot even be compared byte for byte by their keys.
pub fn of_comparing(lookups: Sides<&Lookup>, left_out: LeftOut) -> Option<&'static str> {
    let is = |content| {
        [lookups.source, lookups.target]
            .iter()
            .any(|it| it.listing().is_some_and(|it| it.content == content))
    };
    Some(match () {
        _ if lookups.target.listing().is_none() => "the target lacks it, and repair creates none",
        _ if lookups.source.listing().is_none() => "the source lacks it, and repair drops none",
        _ if is(Content::Nothing) => "it is a view",
        _ if is(Content::Measurements) || is(Content::Buckets) => {
            "it is a time series, whose measurements cannot be replaced by _id"
        }
        _ if left_out.ignores_fields => {
            "it has ignored fields, which a replacement would overwrite"
        }
        _ if left_out.has_filter => "it has a filter, so what is missing or extra may not be",
        _ => return None,
    })
}

/// Why a collection of the target cannot be written exactly.
pub fn of_writing(target: &Lookup) -> Option<&'static str> {
    let (listing, table) = target.listing().zip(target.table())?;
    let metadata = &table.facts().metadata;
    Some(match () {
        _ if !is_user_database(&listing.namespace.database) => "it is in a server's own database",
        _ if table.facts().keeps_order => {
            "it is capped, so its order counts and an insert can push out another document"
        }
        _ if listing.namespace.collection.starts_with("enxcol_.") => {
            "it holds the state of Queryable Encryption, which must agree with the encrypted documents"
        }
        _ if option(metadata, "encryptedFields").is_some() => {
            "it has Queryable Encryption, so only a client with its keys can write to it"
        }
        _ => return None,
    })
}
