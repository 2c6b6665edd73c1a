//! A MongoDB collection's options and indexes, from a server or from a dump.
//!
//! Servers of different versions, and the tools that copy between them, spell one definition in
//! several ways. Everything that has a meaning is kept, including options that we do not know.

use anyhow::{Context, Result};
use bson::Bson;
use bson::spec::ElementType;
use bsonhash::elements;

use crate::endpoint::{Metadata, Properties};
use crate::model::{Aspect, Namespace, Value, raw};

/// What a time series' buckets are called, before its own name.
pub const BUCKETS_PREFIX: &str = "system.buckets.";

/// Fields that change nothing about how a collection or an index behaves.
const INERT: [&str; 7] =
    ["v", "ns", "background", "dropDups", "flags", "autoIndexId", "recordIdsReplicated"];
/// Fields that are off unless present, and that older servers accept as numbers.
const SWITCHES: [&str; 5] = ["unique", "sparse", "hidden", "capped", "prepareUnique"];
/// Fields that hold queries, where types and order have meaning.
const QUERIES: [&str; 3] = ["validator", "pipeline", "partialFilterExpression"];

/// What an index has unless it is told otherwise. The version of `2dsphere` is 4 from 8.3.
const INDEX_DEFAULTS: [(&str, i32); 5] = [
    ("bits", 26),
    ("min", -180),
    ("max", 180),
    ("2dsphereIndexVersion", 3),
    ("2dsphereIndexVersion", 4),
];

pub fn is_user_database(name: &str) -> bool {
    !matches!(name, "" | "local" | "config" | "$external")
}

/// Users keep their stored functions in `system.js`. The server owns the other system collections.
pub fn is_user_collection(name: &str) -> bool {
    !name.starts_with("system.") || name == "system.js"
}

/// The options that a collection was created with.
pub struct Options(Properties);

impl Options {
    /// Reads the `options` field of a catalog entry.
    pub fn of(entry: &[u8]) -> Result<Self> {
        let mut options = match raw::field(entry, "options")? {
            Some(options) => normalize(options.bytes)?,
            None => Properties::new(),
        };
        if let Some(size) = options.get("size").and_then(Value::number) {
            // Servers before 6.2 round a capped collection's size up to this.
            options.insert("size".into(), number((size / 256.0).ceil() * 256.0));
        }
        Ok(Self(options))
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The collation in a catalog entry, with the version of its rules.
    pub fn collation(entry: &[u8]) -> Result<Option<Value>> {
        let Some(options) = raw::field(entry, "options")? else { return Ok(None) };
        Ok(raw::field(options.bytes, "collation")?.map(|it| it.owned()))
    }

    /// The field that holds a time series' times.
    pub fn time_field(&self) -> Option<String> {
        raw::field(&self.0.get("timeseries")?.bytes, "timeField").ok()??.text()
    }

    /// The options under the names that reports give them.
    pub fn into_properties(self) -> Properties {
        self.0.into_iter().map(|(name, value)| (format!("option {name}"), value)).collect()
    }

    pub fn into_metadata(mut self, database: &str, indexes: Result<Properties>) -> Metadata {
        let view_on = self.0.remove("viewOn").and_then(|it| it.text());
        let aspects = [
            (Aspect::Options, Ok(self.into_properties())),
            (Aspect::Indexes, indexes.map_err(|error| format!("{error:#}"))),
        ];
        Metadata {
            aspects: aspects.into(),
            view_on: view_on.map(|name| Namespace::new(database, &name)),
            ..Metadata::default()
        }
    }
}

/// What an index is called among a collection's properties.
pub fn index_property(name: &str) -> String {
    format!("index {name}")
}

/// An index's name and the rest of its specification.
pub fn index(specification: &[u8]) -> Result<(String, Properties)> {
    let mut fields = normalize(specification)?;
    let name = fields.remove("name").and_then(|it| it.text()).context("an index has no name")?;
    // After 6.0, a clustered index repeats its collection's expiry.
    if fields.contains_key("clustered") {
        fields.remove("expireAfterSeconds");
    }
    fields.retain(|name, value| {
        !INDEX_DEFAULTS.iter().any(|it| name == it.0 && *value == Value::of(it.1))
    });
    Ok((name, fields))
}

/// A definition's fields by name, without those that are inert or at their defaults.
pub fn normalize(definition: &[u8]) -> Result<Properties> {
    let mut fields = Properties::new();
    for element in elements(definition)? {
        let element = element?;
        let (name, value) = (String::from_utf8_lossy(element.name), Value::from(element));
        let value = match &*name {
            name if INERT.contains(&name) || is_default(name, value) => continue,
            name if SWITCHES.contains(&name) => Value::of(true),
            name if QUERIES.contains(&name) => value.owned(),

            // The version of a collation's rules comes with the server, and no user can choose it.
            "collation" if value.is_nested() => {
                raw::object(normalize(value.bytes)?.into_iter().filter(|it| it.0 != "version"))
            }
            "clusteredIndex" | "timeseries" if value.is_nested() => {
                raw::object(normalize(value.bytes)?)
            }
            "wildcardProjection" if value.is_nested() => {
                let mut paths = projected_paths(value.bytes)?;
                // An index leaves `_id` out unless it is asked for.
                paths.retain(|path, included| path != "_id" || *included == Value::of(true));
                if paths.is_empty() {
                    continue;
                }
                raw::object(paths)
            }
            _ => unify_numbers(value)?,
        };
        fields.insert(name.into_owned(), value);
    }
    Ok(fields)
}

fn is_default(name: &str, value: Value<&[u8]>) -> bool {
    let is = |default: Value| value == default.borrowed();
    match name {
        "validationLevel" => is(Value::of("strict")),
        "validationAction" => is(Value::of("error")),
        "validator" => is(Value::of(bson::rawdoc! {})),
        "collation" => is(Value::of(bson::rawdoc! { "locale": "simple" })),
        "storageEngine" => is_only_the_server_s_note(value),
        "changeStreamPreAndPostImages" => is(Value::of(bson::rawdoc! { "enabled": false })),
        _ => SWITCHES.contains(&name) && is_off(value),
    }
}

/// A server keeps what it knows of a time series' history among its storage engine's options.
fn is_only_the_server_s_note(engines: Value<&[u8]>) -> bool {
    let Some(Bson::Document(engines)) = engines.parse() else { return false };
    let text = engines.get_document("wiredTiger").and_then(|it| it.get_str("configString"));
    let note =
        text.ok().and_then(|it| it.strip_prefix("app_metadata=(timeseries")?.strip_suffix(')'));
    engines.len() == 1 && note.is_some_and(|it| !it.contains(')'))
}

/// Whether each dotted path is included. Some servers keep `{"a.b": 1}` as `{a: {b: true}}`.
fn projected_paths(projection: &[u8]) -> Result<Properties> {
    let mut paths = Properties::new();
    for element in elements(projection)? {
        let element = element?;
        let (name, value) = (String::from_utf8_lossy(element.name), Value::from(element));
        if value.is_nested() {
            let inner = projected_paths(value.bytes)?.into_iter();
            paths.extend(inner.map(|(path, included)| (format!("{name}.{path}"), included)));
        } else {
            paths.insert(name.into_owned(), Value::of(!is_off(value)));
        }
    }
    Ok(paths)
}

/// Whether a server takes it for false. 4.2 stores whatever it was given, such as a driver's null.
fn is_off(value: Value<&[u8]>) -> bool {
    match value.parse() {
        Some(Bson::Boolean(false) | Bson::Null | Bson::Undefined) => true,
        Some(Bson::Decimal128(number)) => number.to_string().parse() == Ok(0.0),
        _ => value.number() == Some(0.0),
    }
}

/// A shell writes `{a: 1}` with a double and a driver with an int, and the index is the same.
fn unify_numbers(value: Value<&[u8]>) -> Result<Value> {
    if !value.is(ElementType::EmbeddedDocument) {
        return Ok(value.number().map_or_else(|| value.owned(), number));
    }
    let fields = elements(value.bytes)?.map(|it| Ok((it?.name, unify_numbers(it?.into())?)));
    Ok(raw::object(fields.collect::<Result<Vec<_>>>()?))
}

fn number(number: f64) -> Value {
    if f64::from(number as i32) == number { Value::of(number as i32) } else { Value::of(number) }
}

#[cfg(test)]
mod tests {
    use bson::{RawBson, RawDocumentBuf, rawdoc};

    use super::*;

    fn same_index(a: RawDocumentBuf, b: RawDocumentBuf) -> bool {
        index(a.as_bytes()).unwrap() == index(b.as_bytes()).unwrap()
    }

    #[test]
    fn spelling_does_not_count() {
        assert!(same_index(
            rawdoc! { "v": 1, "ns": "a.b", "name": "i", "key": { "a": 1.0 }, "unique": 1, "sparse": false },
            rawdoc! { "v": 2, "unique": true, "key": { "a": 1_i64 }, "name": "i", "background": true },
        ));
    }

    #[test]
    fn what_a_projection_an_index_version_or_an_engine_is_told_still_counts() {
        let differ = |field: &str, a: Value, b: Value| {
            let with =
                |value| index(&raw::object([("name", Value::of("i")), (field, value)]).bytes);
            assert_ne!(with(a).unwrap(), with(b).unwrap(), "{field}");
        };
        for other in [rawdoc! { "a.b": 0 }, rawdoc! { "a": 1 }, rawdoc! { "a.b": 1, "_id": 1 }] {
            differ(
                "wildcardProjection",
                Value::of(rawdoc! { "a": { "b": true } }),
                Value::of(other),
            );
        }
        differ("2dsphereIndexVersion", Value::of(1), Value::of(3));
        let engine = |text: &str| Value::of(rawdoc! { "wiredTiger": { "configString": text } });
        let note = "app_metadata=(timeseriesBucketsMayHaveMixedSchemaData=true)";
        differ("storageEngine", engine(note), engine(&format!("{note},log=(enabled=false)")));
    }

    #[test]
    fn a_switch_is_off_whenever_a_server_takes_it_to_be() {
        let with = |sparse: RawBson| rawdoc! { "name": "i", "sparse": sparse };
        let decimal = |text: &str| RawBson::Decimal128(text.parse().unwrap());
        for off in [RawBson::Null, RawBson::Undefined, decimal("-0.00"), 0.into()] {
            assert!(same_index(with(off), rawdoc! { "name": "i" }));
        }
        for on in [decimal("0.1"), "".into()] {
            assert!(same_index(with(on), with(true.into())));
        }
    }

    #[test]
    fn meaning_does() {
        let plain = || rawdoc! { "name": "i", "key": { "a": 1, "b": 1 } };
        assert!(!same_index(plain(), rawdoc! { "name": "i", "key": { "b": 1, "a": 1 } }));
        assert!(!same_index(plain(), rawdoc! { "name": "i", "key": { "a": 1, "b": 1 }, "new": 1 }));
        assert!(!same_index(
            rawdoc! { "name": "i", "key": { "v": 1 } },
            rawdoc! { "name": "i", "key": {} }
        ));
    }
}
