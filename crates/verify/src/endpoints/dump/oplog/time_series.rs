//! Translates a time series' definition. The oplog describes the collection of its buckets, and a
//! dump's metadata describes the time series as users see it.

use anyhow::{Context, Result, bail, ensure};
use bson::{Bson, Document};

/// Removes the options that a server gives the buckets and does not show for the time series.
pub fn remove_bucket_options(options: &mut Document) {
    options.remove("validator");
    options.remove("clusteredIndex");
}

/// Applies a `collMod` to the `timeseries` option. A granularity stands for a span of its own.
pub fn alter(series: &mut Document, changes: Document) -> Result<()> {
    let span = match changes.get_str("granularity") {
        Ok("seconds") => Some(3600),
        Ok("minutes") => Some(24 * 3600),
        Ok("hours") => Some(30 * 24 * 3600),
        Ok(other) => bail!("it sets the granularity to {other}"),
        Err(_) => None,
    };
    series.remove("granularity");
    series.remove("bucketRoundingSeconds");
    series.extend(changes);
    if let Some(span) = span {
        series.insert("bucketMaxSpanSeconds", span);
    }
    Ok(())
}

/// The index that a user asked for, given the one that the server built on the buckets.
pub fn index_on_measurements(mut index: Document, series: &Document) -> Result<Document> {
    // The server keeps the request wherever it could not work it out again.
    if let Ok(original) = index.get_document("originalSpec") {
        return Ok(original.clone());
    }
    let name = index.get_str("name")?;
    let unknown = || format!("index {name} is on buckets, in a form that is not known");
    let mut key = Document::new();
    let mut fields = index.get_document("key")?.iter();
    while let Some((path, order)) = fields.next() {
        if let Some(rest) = path.strip_prefix("meta") {
            key.insert(format!("{}{rest}", series.get_str("metaField")?), order);
        } else if let Some(field) = path.strip_prefix("data.") {
            ensure!(order.as_str() == Some("2dsphere_bucket"), unknown());
            key.insert(field, Bson::from("2dsphere"));
        } else {
            // Any other field is indexed twice, by each bucket's least and greatest value.
            let field = bounded_field(path).with_context(unknown)?;
            ensure!(fields.next().and_then(|it| bounded_field(it.0)) == Some(field), unknown());
            key.insert(field, order);
        }
    }
    index.insert("key", key);
    Ok(index)
}

fn bounded_field(path: &str) -> Option<&str> {
    path.strip_prefix("control.min.").or(path.strip_prefix("control.max."))
}
