//! When documents expire under TTL rules.
//!
//! Each server deletes expired documents in its own time, about once a minute. So two faithful
//! copies differ in the documents that are past their expiry, and only in those.

mod path;
mod query;
mod timeline;

use std::collections::BTreeSet;
use std::fmt;

use anyhow::Result;
use bson::spec::ElementType;

use self::path::Fields;
pub use self::timeline::Timeline;
use crate::model::{Value, raw};

/// Milliseconds since 1970 on a server's clock.
pub type Date = i64;

/// What a TTL index, a clustered collection or a time series tells a server to delete.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TtlRule {
    /// The dotted path of the field that holds a date, or an array of dates.
    pub path: String,
    /// How long a document lives after the earliest of those dates.
    pub seconds: i64,
    /// The query that a document must match, if the index is partial.
    pub filter: Option<Value>,
    /// How that query compares text, if not by its bytes.
    pub collation: Option<Value>,
}

/// The TTL rules that both sides of a collection have. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Expiry {
    pub rules: BTreeSet<TtlRule>,
    /// A time series' `metaField`, if its buckets are read. A bucket calls that field `meta`.
    pub meta_field: Option<String>,
}

impl Expiry {
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// When a document expires, if it ever does.
    pub fn of(&self, document: &[u8]) -> Result<Option<Date>> {
        self.of_fields(&|name| raw::field(document, name))
    }

    /// The same as [`Self::of`], given only the top-level fields that [`Self::field_names`] lists.
    pub fn of_fields<'a>(&self, fields: &Fields<'_, 'a>) -> Result<Option<Date>> {
        let fields = |name: &str| fields(self.stored_name(name));
        let mut earliest = None;
        for rule in &self.rules {
            earliest = earliest.into_iter().chain(rule.apply(&fields)?).min();
        }
        Ok(earliest)
    }

    /// The top-level fields that the rules look at.
    pub fn field_names(&self) -> Result<Vec<String>> {
        let mut paths = Vec::from_iter(self.rules.iter().map(|rule| rule.path.clone()));
        for filter in self.rules.iter().filter_map(|rule| rule.filter.as_ref()) {
            query::add_paths(&filter.bytes, &mut paths)?;
        }
        let names = paths.iter().map(|path| self.stored_name(path::split(path).0).to_owned());
        Ok(BTreeSet::from_iter(names).into_iter().collect())
    }

    fn stored_name<'n>(&self, name: &'n str) -> &'n str {
        if self.meta_field.as_deref() == Some(name) { "meta" } else { name }
    }
}

/// State folders hold this text, to notice that the rules have changed.
impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for TtlRule { path, seconds, filter, collation } in &self.rules {
            write!(f, " {path}+{seconds}")?;
            filter.iter().chain(collation).try_for_each(|value| write!(f, " {value}"))?;
        }
        Ok(())
    }
}

impl TtlRule {
    fn apply(&self, fields: &Fields) -> Result<Option<Date>> {
        let mut earliest = None;
        path::each_value(fields, &self.path, &mut |value| {
            earliest = earliest.into_iter().chain(value.and_then(date)).min();
        })?;
        let Some(earliest) = earliest else { return Ok(None) };
        let is_indexed = match &self.filter {
            Some(filter) => query::surely_matches(&filter.bytes, fields, self.collation.is_some())?,
            None => true,
        };
        Ok(is_indexed.then(|| earliest.saturating_add(self.seconds.saturating_mul(1000))))
    }
}

fn date(value: Value<&[u8]>) -> Option<Date> {
    let bytes = value.bytes.try_into().ok().filter(|_| value.is(ElementType::DateTime));
    bytes.map(Date::from_le_bytes)
}

#[cfg(test)]
mod tests {
    use bson::{DateTime, RawDocumentBuf, rawdoc};

    use super::*;

    fn rule(path: &str, seconds: i64, filter: Option<RawDocumentBuf>) -> TtlRule {
        TtlRule { path: path.into(), seconds, filter: filter.map(Value::of), collation: None }
    }

    fn expiry<const N: usize>(rules: [TtlRule; N], document: RawDocumentBuf) -> Option<Date> {
        Expiry { rules: rules.into(), meta_field: None }.of(document.as_bytes()).unwrap()
    }

    fn at(millis: i64) -> DateTime {
        DateTime::from_millis(millis)
    }

    #[test]
    fn the_earliest_date_under_any_rule_counts() {
        let of = |document| expiry([rule("a.b", 1, None)], document);
        assert_eq!(of(rawdoc! { "a": { "b": at(5) } }), Some(1005));
        assert_eq!(of(rawdoc! { "a": [{ "b": [at(9), 1, at(-7)] }, { "b": at(8) }] }), Some(993));
        assert_eq!(of(rawdoc! { "a": { "b": at(i64::MAX) } }), Some(i64::MAX));
        let both = [rule("a", 10, None), rule("b", 1, None)];
        assert_eq!(expiry(both, rawdoc! { "a": at(0), "b": at(5) }), Some(1005));
    }

    #[test]
    fn only_a_date_expires() {
        let timestamp = bson::Timestamp { time: 1, increment: 0 };
        for document in [
            rawdoc! {},
            rawdoc! { "a": 5_i64 },
            rawdoc! { "a": timestamp },
            rawdoc! { "a": [[at(5)]] },
            rawdoc! { "a": { "b": at(5) } },
        ] {
            assert_eq!(expiry([rule("a", 1, None)], document), None);
        }
    }

    #[test]
    fn a_bucket_is_matched_by_its_meta_field() {
        let rules = [rule("control.max.t", 1, Some(rawdoc! { "sensor.kind": "a" }))].into();
        let expiry = Expiry { rules, meta_field: Some("sensor".into()) };
        assert_eq!(expiry.field_names().unwrap(), ["control", "meta"]);
        let of = |kind: &str| {
            let bucket = rawdoc! { "control": { "max": { "t": at(5) } }, "meta": { "kind": kind } };
            expiry.of(bucket.as_bytes()).unwrap()
        };
        assert_eq!([of("a"), of("b")], [Some(1005), None]);
    }
}
