//! What a newer server adds to a faithful copy of a definition. These are not spellings of one
//! definition, so they have no normal form, and the report notes them.

use super::paths::Part;
use crate::endpoint::Metadata;
use crate::model::{Aspect, Sides, Value, raw};

/// Whether it is the index that a server from 6.3 gives every new time series that has a meta
/// field, and only the target has it. One that only the source has was lost.
pub fn is_added_time_series_index(
    property: &str,
    values: &Sides<Option<Value>>,
    metadata: Sides<&Metadata>,
) -> bool {
    let (None, Some(index)) = (&values.source, &values.target) else { return false };
    let Some((meta, time)) = series_fields(metadata.target) else { return false };
    let key = raw::object([(&meta, Value::of(1)), (&time, Value::of(1))]);
    // Some versions give the index its collection's collation, and some give it none.
    let collation = option(metadata.target, "collation").map(|it| ("collation", it.clone()));
    let collated = raw::object(collation.into_iter().chain([("key", key.clone())]));
    property == format!("index {meta}_1_{time}_1")
        && (*index == collated || *index == raw::object([("key", key)]))
        && series_fields(metadata.source) == Some((meta, time))
}

/// Whether it is only the format of a `2dsphere` index that moved on: from 3 to the 4 that is the
/// default from 8.3, or from an index so old that it names none. A restore gives that one version 1
/// or the server's default, depending on the tools' release.
pub fn is_newer_sphere_version(part: &Part) -> bool {
    let mut versions = [&part.values.source, &part.values.target]
        .map(|version| version.as_ref().map(|it| it.number().unwrap_or_default() as i32));
    versions.sort();
    part.path == ["2dsphereIndexVersion"]
        && matches!(versions, [None, Some(1 | 3 | 4)] | [Some(3), Some(4)])
}

fn option<'a>(metadata: &'a Metadata, name: &str) -> Option<&'a Value> {
    metadata.aspects.get(&Aspect::Options)?.as_ref().ok()?.get(&format!("option {name}"))
}

/// The names of a time series' meta field and time field.
fn series_fields(metadata: &Metadata) -> Option<(String, String)> {
    let options = option(metadata, "timeseries")?;
    let name = |field: &str| raw::field(&options.bytes, field).ok()??.text();
    name("metaField").zip(name("timeField"))
}
