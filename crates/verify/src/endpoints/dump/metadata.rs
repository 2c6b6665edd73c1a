//! Reads a collection's metadata, which is Extended JSON.
//!
//! From 4.2 on, the tools write its canonical form. Earlier ones write the legacy form, which spells
//! regular expressions and binaries otherwise, and has numbers that JSON does not allow.

use std::borrow::Cow;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};
use bson::{Bson, RawDocumentBuf};
use bsonhash_dump::Format;
use regex_lite::{Captures, Regex};
use serde_json::{Value as Json, json};

use crate::model::Aspect;

/// The field that we add to metadata to say why an aspect of it is not known.
pub fn error_field(aspect: Aspect) -> &'static str {
    if aspect == Aspect::Indexes { "indexesError" } else { "optionsError" }
}

pub fn parse(bytes: &[u8]) -> Result<RawDocumentBuf> {
    let text = match (str::from_utf8(bytes), Format::of(bytes)) {
        (Ok(text), _) => text,
        (_, Some(packed @ (Format::GzippedTwice | Format::Other(_)))) => bail!("{packed}"),
        (Err(error), _) => bail!(error),
    };
    // Canonical metadata has an index's version in this form, or else is recent enough to be named.
    let is_legacy = !text.contains(r#""$numberInt""#) && !text.contains(r#""collectionName""#);
    let text = if is_legacy { with_doubles_wrapped(text) } else { text.into() };
    let mut json: Json = serde_json::from_str(&text)?;
    if is_legacy {
        make_canonical(&mut json);
    }
    match Bson::try_from(json)? {
        Bson::Document(document) => Ok(RawDocumentBuf::try_from(&document)?),
        _ => Err(anyhow!("the metadata is not an object")),
    }
}

/// Puts each double in a `$numberDouble`, which keeps every digit and can hold what is not finite.
fn with_doubles_wrapped(text: &str) -> Cow<'_, str> {
    static STRING_OR_DOUBLE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\]|\\.)*"|\+?(-?(?:Infinity|NaN|\d+[.eE][\d.eE+-]*))"#)
            .expect("the pattern is valid")
    });
    STRING_OR_DOUBLE.replace_all(text, |found: &Captures| match found.get(1) {
        Some(double) => json!({ "$numberDouble": double.as_str() }).to_string(),
        None => found[0].to_owned(),
    })
}

/// Rewrites the legacy spellings. A query's `{$regex: "a", $options: "i"}` looks just like a regular
/// expression, and the 4.0 tools restore it as one.
fn make_canonical(json: &mut Json) {
    let is_pair = json.as_object().is_some_and(|it| it.len() == 2);
    let text = |name| json.get(name).and_then(Json::as_str).filter(|_| is_pair);
    if let (Some(pattern), Some(options)) = (text("$regex"), text("$options")) {
        *json = json!({ "$regularExpression": { "pattern": pattern, "options": options } });
    } else if let (Some(base64), Some(subtype)) = (text("$binary"), text("$type")) {
        *json = json!({ "$binary": { "base64": base64, "subType": format!("{subtype:0>2}") } });
    } else if let Some(milliseconds) = json.get("$date").and_then(Json::as_i64) {
        json["$date"] = json!({ "$numberLong": milliseconds.to_string() });
    } else if let Json::Object(fields) = json {
        fields.values_mut().for_each(make_canonical);
    } else if let Json::Array(items) = json {
        items.iter_mut().for_each(make_canonical);
    }
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, rawdoc};

    use super::*;

    #[test]
    fn legacy_numbers_are_read_and_text_is_left_alone() {
        let json = br#"{"a":[+Infinity,-Infinity,1e+21,-5.0,7,{"$date":-1}],"NaN \" 1.5":"2.5"}"#;
        let numbers = bson::rawbson!([
            f64::INFINITY,
            f64::NEG_INFINITY,
            1e21,
            -5.0,
            7,
            DateTime::from_millis(-1)
        ]);
        assert_eq!(parse(json).unwrap(), rawdoc! { "a": numbers, "NaN \" 1.5": "2.5" });
    }

    #[test]
    fn canonical_metadata_keeps_a_query_s_operators() {
        let parsed = parse(br#"{"a":{"$regex":"x","$options":"i"},"collectionName":"c"}"#);
        let query = rawdoc! { "$regex": "x", "$options": "i" };
        assert_eq!(parsed.unwrap(), rawdoc! { "a": query, "collectionName": "c" });
    }
}
