//! The normal form of an index's specification.

use anyhow::{Context, Result};
use bson::spec::ElementType;

use super::node::{Node, Settings, read_settings, write_settings};
use super::{collation, number, query, storage, text};
use crate::endpoint::Properties;
use crate::model::raw::OBJECT;

/// Fields that say how or where an index was built, and change nothing about it afterwards.
const BUILD_FIELDS: [&str; 5] = ["background", "dropDups", "name", "ns", "v"];

/// Arguments of old drivers, which servers before 3.4 stored with the index. A copy drops them.
const DRIVER_ARGUMENTS: [&str; 13] = [
    "_id",
    "cache_for",
    "drop_dups",
    "fsync",
    "j",
    "maxTimeMS",
    "readPreference",
    "safe",
    "socketTimeoutMS",
    "w",
    "wTimeoutMS",
    "writeConcern",
    "wtimeout",
];

/// The kinds of index, and the options that every other kind ignores.
const OPTIONS_OF_KINDS: [(&[&str], &[&str]); 4] = [
    (&["2d"], &["bits", "max", "min"]),
    (
        &["2dsphere", "2dsphere_bucket"],
        &["2dsphereIndexVersion", "coarsestIndexedLevel", "finestIndexedLevel"],
    ),
    (&["geoHaystack"], &["bucketSize"]),
    (&["text"], &text::OPTIONS),
];

/// The `expireAfterSeconds` that a server gives an index in place of one that it cannot apply.
const INACTIVE_TTL: i64 = i32::MAX as i64;

/// `mongorestore --convertLegacyIndexes` takes a key's value for 1 or -1 if it is this near to 0.
const NEARLY_ZERO: f64 = 1e-9;

/// A longer path in a projection is kept as it is, since every path below it would repeat it.
const LONGEST_PREFIX: usize = 1024;

/// What an index is called among a collection's properties.
pub fn index_property(name: &str) -> String {
    format!("index {name}")
}

/// An index's name, and the normal form of the rest of its specification.
pub fn index(specification: &[u8]) -> Result<(String, Properties)> {
    let mut index = read_settings(specification)?;
    let name = index.get("name").and_then(Node::text).context("an index has no name")?;
    // Version 2 came with 3.4, the first server to refuse an unknown option. In an older index one
    // is a user's mistake, while in a newer index it may be a feature that we do not know.
    let is_legacy = index.get("v").and_then(number::whole).is_some_and(|version| version < 2);
    drop_ignored(&name, &mut index);
    if has_kind(&index, "text") {
        text::normalize(&mut index);
    }
    Ok((name, write_settings(index, |name, value| option(name, value, is_legacy))))
}

/// The normal form of a key and its flags, as a shard key or a clustered index has them.
pub fn normalize(definition: &[u8]) -> Result<Properties> {
    Ok(write_settings(read_settings(definition)?, |name, value| option(name, value, false)))
}

fn has_kind(index: &Settings, kind: &str) -> bool {
    index.get("key").is_some_and(|key| key.fields().iter().any(|(_, value)| value.is(kind)))
}

/// Drops the fields that have no effect on this index, whatever their values.
fn drop_ignored(name: &str, index: &mut Settings) {
    let mut ignored = [&BUILD_FIELDS[..], &DRIVER_ARGUMENTS].concat();
    for (kinds, options) in OPTIONS_OF_KINDS {
        if !kinds.iter().any(|kind| has_kind(index, kind)) {
            ignored.extend(options);
        }
    }
    let is_on = |flag: &str| index.get(flag).is_some_and(number::is_true);
    if is_on("unique") {
        ignored.push("prepareUnique");
    }
    if is_on("clustered") {
        // After 6.0, a clustered index repeats its collection's expiry.
        ignored.push("expireAfterSeconds");
    } else if name == "_id_" {
        // Every document has an `_id` of its own, whatever an old server was told.
        ignored.extend(["sparse", "unique"]);
    }
    index.retain(|field, _| !ignored.contains(&field.as_str()));
}

/// An option's value, or `None` at its default.
pub fn option(name: &str, value: Node, is_legacy: bool) -> Option<Node> {
    let unless = |value: Node, default: i32| (!value.is(default)).then_some(value);
    match name {
        "key" => Some(value.map_fields(|_, direction| key_value(direction))),
        "clustered" | "hidden" | "prepareUnique" | "sparse" | "unique" => number::flag(&value),
        "expireAfterSeconds" => {
            let seconds = number::whole(&value).unwrap_or(INACTIVE_TTL);
            Some(number::integer(seconds.min(INACTIVE_TTL)))
        }
        "partialFilterExpression" => query::normalize(value).unless_empty(),
        "collation" => collation::normalize(value),
        "storageEngine" => storage::normalize(value),
        "wildcardProjection" => wildcard_projection(value),

        "bits" => unless(number::to_whole(value), 26),
        "min" => unless(number::by_value(value), -180),
        "max" => unless(number::by_value(value), 180),
        "2dsphereIndexVersion" | "coarsestIndexedLevel" | "finestIndexedLevel" => {
            Some(number::to_whole(value))
        }
        "bucketSize" => Some(number::by_value(value)),
        _ if text::OPTIONS.contains(&name) => Some(value),
        // A service's own options are objects, and it can give its indexes any version.
        _ if is_legacy && value.kind() != OBJECT => None,
        _ => Some(number::all_by_value(value)),
    }
}

/// Before 3.4 a key could have any value, such as 0, `true` or `""`. Whatever was neither negative
/// nor the name of a kind of index meant ascending, and copiers write 1 for it.
fn key_value(value: Node) -> Node {
    match number::approximate(&value) {
        Some(number) if number.abs() >= NEARLY_ZERO => number::by_value(value),
        Some(number) if number < 0.0 => Node::of(-1),
        None if value.kind() == ElementType::String as u8 && !value.is("") => value,
        _ => Node::of(1),
    }
}

/// Whether each dotted path is included. Some servers keep `{"a.b": 1}` as `{a: {b: true}}`.
fn wildcard_projection(projection: Node) -> Option<Node> {
    let Node::Object(fields) = projection else { return projection.unless_empty() };
    let (mut paths, mut pending) = (Vec::new(), fields);
    while let Some((path, value)) = pending.pop() {
        if path.len() > LONGEST_PREFIX {
            paths.push((path, value));
        } else if let Node::Object(inner) = value {
            pending
                .extend(inner.into_iter().map(|(name, value)| (format!("{path}.{name}"), value)));
        } else if value.leaf().is_none_or(|leaf| leaf.is_nested()) {
            paths.push((path, value));
        } else if path != "_id" || number::is_true(&value) {
            // An index leaves `_id` out unless it is asked for.
            paths.push((path, Node::of(number::is_true(&value))));
        }
    }
    paths.sort();
    Node::Object(paths).unless_empty()
}

#[cfg(test)]
mod tests {
    use super::super::testing::{check_groups, object, value};
    use super::*;
    use crate::model::raw;

    /// Checks groups of specifications. One that has no name or no key gets `i` or that key.
    #[track_caller]
    fn check(key: &str, groups: &[&[&str]]) {
        let normal = |specification: Node| {
            let mut fields = read_settings(&specification.to_value().bytes).unwrap();
            fields.entry("name".into()).or_insert(Node::of("i"));
            fields.entry("key".into()).or_insert(Node::Leaf(value(key)));
            let fields = write_settings(fields, |_, value| Some(value));
            object(index(&raw::object(fields).bytes).unwrap().1)
        };
        check_groups(normal, groups);
    }

    #[test]
    fn junk_does_not_count_and_an_unknown_feature_does() {
        check(
            "{a: 1}",
            &[
                &[
                    "{}",
                    "{v: 2, ns: 'a.b', background: true, dropDups: true}",
                    "{sparse: false, unique: null}",
                    "{v: 2, safe: null}",
                    "{v: 2, safe: true, w: 1, j: true, wtimeout: 5, _id: 1, writeConcern: {w: 1}}",
                    "{v: 1, uniqe: true}",
                    "{bits: 20, min: 1, weights: {a: 1}, default_language: 'french'}",
                    "{bucketSize: 1}",
                    "{2dsphereIndexVersion: 2, textIndexVersion: 2, finestIndexedLevel: 3}",
                    "{partialFilterExpression: {}, collation: {locale: 'simple'}}",
                    "{storageEngine: {}}",
                ],
                &[
                    "{unique: true}",
                    "{v: 1, unique: 1.0, safe: true}",
                    "{unique: 'yes', prepareUnique: true}",
                ],
                &["{prepareUnique: true}", "{v: 1, prepareUnique: true}"],
                &["{sparse: true}", "{v: 1, sparse: 1}"],
                &["{hidden: true}", "{v: 1, hidden: true}"],
                &["{v: 2, new: 1}", "{new: 1.0}"],
                &["{v: 1, vectorOptions: {dimensions: 3}}"],
                &[
                    "{partialFilterExpression: {a: {$gt: 5}}}",
                    "{partialFilterExpression: {a: {$gt: 5.0}}}",
                ],
                &["{partialFilterExpression: {a: {$gt: 6}}}"],
            ],
        );
    }

    #[test]
    fn the_index_on_id_is_unique_without_saying_so() {
        check(
            "{_id: 1}",
            &[
                &["{name: '_id_'}", "{name: '_id_', unique: true, sparse: true, key: {_id: 1.0}}"],
                &["{name: 'other', unique: true}"],
                &[
                    "{name: '_id_', unique: true, clustered: true}",
                    "{name: '_id_', unique: true, clustered: true, expireAfterSeconds: 5}",
                ],
            ],
        );
    }

    #[test]
    fn a_legacy_key_is_ascending() {
        check(
            "{}",
            &[
                &[
                    "{key: {a: 1}}",
                    "{key: {a: 1.0}}",
                    "{key: {a: {$numberDecimal: '1.0'}}}",
                    "{key: {a: 0}}",
                    "{key: {a: -0.0}}",
                    "{key: {a: 1e-12}}",
                    "{key: {a: ''}}",
                    "{key: {a: true}}",
                    "{key: {a: false}}",
                    "{key: {a: null}}",
                    "{key: {a: {$numberDouble: 'NaN'}}}",
                ],
                &["{key: {a: -1}}", "{key: {a: -1.0}}", "{key: {a: -1e-12}}"],
                &["{key: {a: 2}}"],
                &["{key: {a: 'hashed'}}"],
                &["{key: {a: 1, b: 1}}"],
                &["{key: {b: 1, a: 1}}"],
                &["{key: {v: 1, safe: 1}}"],
                &["{key: {}}"],
            ],
        );
    }

    #[test]
    fn an_expiry_is_the_whole_seconds_that_a_server_applies() {
        let groups: [&[&str]; 6] = [
            &["3600", "3600.5", "3600.9", "{$numberLong: '3600'}", "{$numberDecimal: '3600.5'}"],
            &["3601", "{$numberDecimal: '3600.9'}"],
            &["0", "0.5", "-0.5"],
            &["-1"],
            &["2147483646"],
            &[
                "2147483647",
                "2147483648",
                "1e300",
                "{$numberDouble: 'NaN'}",
                "{$numberDecimal: 'NaN'}",
                "null",
                "'60'",
            ],
        ];
        check_groups(|seconds| option("expireAfterSeconds", seconds, false).unwrap(), &groups);
        check(
            "{a: 1}",
            &[&["{}"], &["{expireAfterSeconds: 0}"], &["{expireAfterSeconds: 2147483647}"]],
        );
    }

    #[test]
    fn a_geospatial_index_keeps_its_own_options() {
        check(
            "{a: '2d'}",
            &[
                &["{}", "{bits: 26.5, min: -180.0, max: 180}"],
                &["{bits: 27}", "{v: 1, bits: 27.9}"],
                &["{min: -180.5}"],
                &["{max: 90}"],
            ],
        );
        check(
            "{a: '2dsphere'}",
            &[
                &["{2dsphereIndexVersion: 3}", "{2dsphereIndexVersion: 3.0, bits: 5}"],
                &["{2dsphereIndexVersion: 1}"],
                &["{2dsphereIndexVersion: 3, finestIndexedLevel: 20}"],
            ],
        );
    }

    #[test]
    fn a_text_index_has_defaults_and_unordered_weights() {
        check(
            "{_fts: 'text', _ftsx: 1}",
            &[
                &[
                    "{weights: {a: 1, b: 2}}",
                    "{weights: {b: 2.5, a: 1.0}, default_language: 'EN', textIndexVersion: 3.0}",
                    "{v: 1, weights: {a: 1, b: 2}, default_language: 'english'}",
                    "{weights: {a: 1, b: 2}, language_override: 'language'}",
                ],
                &["{weights: {a: 2, b: 1}}"],
                &["{weights: {a: 1}}"],
                &["{weights: {a: 1}, textIndexVersion: 2}"],
                &["{weights: {a: 1}, textIndexVersion: 1}"],
                &["{weights: {a: 1}, textIndexVersion: 1, default_language: 'English'}"],
                &[
                    "{weights: {a: 1}, default_language: 'french'}",
                    "{weights: {a: 1}, default_language: 'fr'}",
                ],
                &["{weights: {a: 1}, default_language: 'none'}"],
                &["{weights: {a: 1}, language_override: 'tongue'}"],
                &["{weights: '$**'}", "{weights: {$**: 1}}"],
            ],
        );
    }

    #[test]
    fn a_wildcard_projection_is_a_set_of_paths() {
        check(
            "{$**: 1}",
            &[
                &["{}", "{wildcardProjection: {_id: 0}}"],
                &[
                    "{wildcardProjection: {a.b: 1, c: 1}}",
                    "{wildcardProjection: {c: true, a: {b: true}, _id: false}}",
                ],
                &["{wildcardProjection: {a.b: 0, c: 0}}"],
                &["{wildcardProjection: {a: 1, c: 1}}"],
                &["{wildcardProjection: {a.b: 1, c: 1, _id: 1}}"],
            ],
        );
    }
}
