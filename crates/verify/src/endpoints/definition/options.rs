//! The normal form of a collection's options.

use anyhow::Result;

use super::node::{Node, Settings, read_settings, write_settings};
use super::{collation, index, number, pipeline, query, storage};
use crate::endpoint::{Metadata, Properties};
use crate::model::{Aspect, Namespace, Value, raw};

/// Options that tuned the MMAPv1 engine, or that only say how a collection was created or is
/// replicated. Newer servers and `mongorestore` drop or change them.
const IGNORED: [&str; 8] = [
    "$nExtents",
    "autoIndexId",
    "create",
    "flags",
    "noPadding",
    "recordIdsReplicated",
    "usePowerOf2Sizes",
    "writeConcern",
];

/// Servers before 6.2 round a capped collection's size up to a multiple of this.
const CAPPED_SIZE_STEP: u64 = 256;

/// Each granularity of a time series, with its buckets' longest span and their rounding in seconds.
const GRANULARITIES: [(&str, i32, i32); 3] =
    [("seconds", 3600, 60), ("minutes", 86_400, 3600), ("hours", 2_592_000, 86_400)];

/// The options that a collection was created with.
pub struct Options(Properties);

impl Options {
    /// Reads the `options` field of a catalog entry.
    pub fn of(entry: &[u8]) -> Result<Self> {
        let mut options = match raw::field(entry, "options")? {
            Some(options) => read_settings(options.bytes)?,
            None => Settings::new(),
        };
        // Up to 2.4 a server stored the whole `create` command, with whatever a driver had added.
        // Later servers ignore what they do not know in such options.
        let is_legacy = options.contains_key("create");
        let is_capped = options.get("capped").is_some_and(number::is_true);
        options.retain(|name, _| {
            !IGNORED.contains(&name.as_str()) && (is_capped || (name != "size" && name != "max"))
        });
        Ok(Self(write_settings(options, |name, value| option(name, value, is_legacy))))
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

/// An option's value, or `None` at its default.
fn option(name: &str, value: Node, is_legacy: bool) -> Option<Node> {
    let unless = |value: Node, default: &str| value.unless_empty().filter(|it| !it.is(default));
    match name {
        "capped" | "recordPreImages" | "temp" => number::flag(&value),
        "size" => {
            let size = u64::try_from(number::whole(&value)?).ok();
            let rounded =
                size.and_then(|it| i64::try_from(it.next_multiple_of(CAPPED_SIZE_STEP)).ok());
            Some(rounded.map_or(value, number::integer))
        }
        // A server stores the largest int for any value that means no limit.
        "max" => {
            let limits = 1..i64::from(i32::MAX);
            number::whole(&value).filter(|most| limits.contains(most)).map(number::integer)
        }
        "validator" => query::normalize(value).unless_empty(),
        "validationLevel" => unless(value, "strict"),
        "validationAction" => unless(value, "error"),
        "viewOn" => Some(value),
        "pipeline" => pipeline::normalize(value).unless_empty(),
        "collation" => collation::normalize(value),
        "expireAfterSeconds" => unless(value, "off").map(number::to_whole),
        "timeseries" => Some(time_series(value)),
        "clusteredIndex" => {
            let field =
                |name: &str, value| index::option(name, value, false).filter(|_| name != "v");
            Some(value.filter_map_fields(field).sorted_fields()).filter(|it| !it.is(false))
        }
        "changeStreamPreAndPostImages" => {
            Some(value).filter(|it| *it != Node::field("enabled", Node::of(false)))
        }
        "storageEngine" => storage::normalize(value),
        "indexOptionDefaults" => {
            let field = |name: &str, value| index::option(name, value, false);
            value.filter_map_fields(field).unless_empty()
        }
        _ if is_legacy => None,
        _ => Some(number::all_by_value(value)),
    }
}

/// Spells out the granularity and the span of the buckets, and leaves out a rounding that follows
/// from them. Which of these a server lists depends on its version.
fn time_series(options: Node) -> Node {
    // From 9.0 a server notes in `fixedBucketing` whether the bucketing was ever changed.
    let mut options = options.filter_map_fields(|name, value| {
        (name != "fixedBucketing").then(|| number::by_value(value))
    });
    if options.get("bucketRoundingSeconds").is_none() {
        options.set_default("granularity", Node::of("seconds"));
    }
    let granularity = options.get("granularity").and_then(Node::text);
    if let Some(&(_, span, rounding)) =
        GRANULARITIES.iter().find(|(name, ..)| Some(*name) == granularity.as_deref())
    {
        options.set_default("bucketMaxSpanSeconds", Node::of(span));
        options = options.filter_map_fields(|name, value| {
            (name != "bucketRoundingSeconds" || !value.is(rounding)).then_some(value)
        });
    }
    options.sorted_fields()
}

#[cfg(test)]
mod tests {
    use super::super::testing::{check_groups, object};
    use super::*;

    fn normal(options: Node) -> Node {
        object(Options::of(&Node::field("options", options).to_value().bytes).unwrap().0)
    }

    #[test]
    fn defaults_and_junk_do_not_count() {
        check_groups(
            normal,
            &[
                &[
                    "{}",
                    "{size: null, max: null, capped: null}",
                    "{size: 1000, max: 5, capped: false, temp: false}",
                    "{flags: 1, autoIndexId: false, recordIdsReplicated: true, $nExtents: 2}",
                    "{create: 'c', safe: true, strict: false}",
                    "{validator: {}, validationLevel: 'strict', validationAction: 'error'}",
                    "{collation: {locale: 'simple'}, pipeline: [], expireAfterSeconds: 'off'}",
                    "{changeStreamPreAndPostImages: {enabled: false}, recordPreImages: false}",
                    "{storageEngine: {}, indexOptionDefaults: {storageEngine: {}}}",
                ],
                &["{new: 1}", "{new: 1.0}"],
                &["{validator: {a: 1}}", "{create: 'c', validator: {a: 1.0}}"],
                &["{validationLevel: 'off'}"],
                &["{validationAction: 'warn'}"],
                &["{changeStreamPreAndPostImages: {enabled: true}}"],
                &["{indexOptionDefaults: {storageEngine: {wiredTiger: {configString: 'a=1'}}}}"],
                &["{expireAfterSeconds: 0}"],
                &["{expireAfterSeconds: 60}", "{expireAfterSeconds: {$numberLong: '60'}}"],
                &["{expireAfterSeconds: 3000000000}"],
                &["{expireAfterSeconds: 2147483647}"],
                &[
                    "{clusteredIndex: {v: 2, key: {_id: 1}, name: 'a', unique: true}}",
                    "{clusteredIndex: {unique: true, name: 'a', key: {_id: 1.0}}}",
                ],
                &["{clusteredIndex: {v: 2, key: {_id: 1}, name: 'b', unique: true}}"],
            ],
        );
    }

    #[test]
    fn a_cap_is_what_a_server_makes_of_it() {
        check_groups(
            normal,
            &[
                &[
                    "{capped: true, size: 1024}",
                    "{capped: 1, size: 1000.5, max: null}",
                    "{capped: true, size: 1024.5, max: 0}",
                    "{capped: true, size: 769, max: -1}",
                    "{capped: true, size: 1024, max: 2147483647.0}",
                ],
                &["{capped: true, size: 1025}"],
                &["{capped: true, size: 768}"],
                &["{capped: true, size: 1024, max: 5}", "{capped: true, size: 1024, max: 5.5}"],
                &["{capped: true, size: 1024, max: 6}"],
                &["{size: 1024}"],
            ],
        );
    }

    #[test]
    fn bucketing_counts_by_its_effect() {
        check_groups(
            time_series,
            &[
                &[
                    "{timeField: 't'}",
                    "{granularity: 'seconds', timeField: 't', bucketMaxSpanSeconds: 3600.0}",
                    "{timeField: 't', granularity: 'seconds', bucketRoundingSeconds: 60}",
                    "{timeField: 't', fixedBucketing: true}",
                ],
                &[
                    "{timeField: 't', granularity: 'hours'}",
                    "{timeField: 't', granularity: 'hours', bucketMaxSpanSeconds: 2592000}",
                ],
                &["{timeField: 't', bucketMaxSpanSeconds: 3600, bucketRoundingSeconds: 3600}"],
                &["{timeField: 't', granularity: 'seconds', bucketRoundingSeconds: 3600}"],
                &["{timeField: 't', metaField: 'm'}"],
                &["{timeField: 'u'}"],
            ],
        );
    }
}
