//! Finds the TTL rules that two definitions of a collection share.

use std::collections::BTreeSet;

use crate::endpoint::{Facts, Metadata};
use crate::model::expiry::{Expiry, TtlRule};
use crate::model::{Aspect, Sides, Value, raw};

/// The rules that both sides have, whatever their indexes are called. With `for_buckets` they apply
/// to a time series' buckets, which expire with the latest of their measurements.
pub fn shared(facts: Sides<&Facts>, for_buckets: bool) -> Expiry {
    let rules = &rules(facts.source) & &rules(facts.target);
    if !for_buckets || rules.is_empty() {
        return Expiry { rules, meta_field: None };
    }
    let of_buckets = |rule: TtlRule| TtlRule { path: format!("control.max.{}", rule.path), ..rule };
    Expiry {
        rules: rules.into_iter().map(of_buckets).collect(),
        meta_field: time_series_field(&facts.source.metadata, "metaField"),
    }
}

fn rules(Facts { metadata, keeps_order, expires_capped, .. }: &Facts) -> BTreeSet<TtlRule> {
    let indexes = properties(metadata, Aspect::Indexes).filter_map(|(_, index)| of_index(index));
    indexes.filter(|_| !keeps_order || *expires_capped).chain(of_collection(metadata)).collect()
}

/// An aspect's properties, without those that shards disagree on.
fn properties(metadata: &Metadata, aspect: Aspect) -> impl Iterator<Item = (&String, &Value)> {
    let all = metadata.aspects.get(&aspect).into_iter().flatten().flatten();
    all.filter(|(name, _)| !metadata.uneven.contains(*name))
}

fn option<'a>(metadata: &'a Metadata, name: &str) -> Option<&'a Value> {
    let is_named = |property: &str| property.strip_prefix("option ") == Some(name);
    Some(properties(metadata, Aspect::Options).find(|(property, _)| is_named(property))?.1)
}

fn field<'a>(object: &'a Value, name: &str) -> Option<Value<&'a [u8]>> {
    raw::field(&object.bytes, name).ok()?
}

fn time_series_field(metadata: &Metadata, role: &str) -> Option<String> {
    field(option(metadata, "timeseries")?, role)?.text()
}

/// Servers and copiers write the largest int for "never".
fn seconds(value: Value<&[u8]>) -> Option<i64> {
    let is_lifetime = |seconds: &f64| (0.0..i32::MAX.into()).contains(seconds);
    value.number().filter(is_lifetime).map(|seconds| seconds as i64)
}

/// A server expires documents only by an ordinary index on one field.
fn of_index(index: &Value) -> Option<TtlRule> {
    let seconds = seconds(field(index, "expireAfterSeconds")?)?;
    let mut key = bsonhash::elements(field(index, "key")?.bytes).ok()?.flatten();
    let (Some(only), None) = (key.next(), key.next()) else { return None };
    Value::from(only).number()?;
    let path = String::from_utf8(only.name.into()).ok().filter(|path| !path.contains("$**"))?;
    let filter = field(index, "partialFilterExpression").map(|filter| filter.owned());
    let collation = field(index, "collation").filter(|_| filter.is_some()).map(|it| it.owned());
    Some(TtlRule { path, seconds, filter, collation })
}

/// A time series expires by its time field, and a clustered collection by `_id`.
fn of_collection(metadata: &Metadata) -> Option<TtlRule> {
    let seconds = seconds(option(metadata, "expireAfterSeconds")?.borrowed())?;
    let by_id = || option(metadata, "clusteredIndex").map(|_| "_id".into());
    let path = time_series_field(metadata, "timeField").or_else(by_id)?;
    Some(TtlRule { path, seconds, filter: None, collation: None })
}
