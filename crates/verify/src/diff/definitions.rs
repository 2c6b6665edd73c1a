//! Compares two collections' options, indexes and shard keys.
//!
//! Endpoints give definitions in a normal form, so other bytes have another meaning. A difference
//! is named by its index or option, and then by the path within it: `index text: weights.title`.

mod paths;
mod rewrites;

use std::collections::BTreeSet;

use self::paths::Part;
use crate::endpoint::{Metadata, Properties};
use crate::model::acceptance::{PATH_SEPARATOR, PropertyDifference};
use crate::model::namespace::Scope;
use crate::model::report::Kind;
use crate::model::{Aspect, Code, Comparison, Remarks, Side, Sides, Value, raw};

/// The `expireAfterSeconds` with which a copier keeps documents from expiring on the target.
const HELD_TTL: f64 = i32::MAX as f64;
/// The largest size that a capped collection can have, which mongosync gives it on the target.
const HELD_CAPPED_SIZE: f64 = (1_u64 << 50) as f64;

/// The differences between two definitions. What could not be compared is added to `remarks`.
pub fn compare(
    metadata: Sides<&Metadata>,
    comparison: &Comparison,
    scope: &Scope,
    remarks: &mut Remarks,
) -> Vec<PropertyDifference> {
    let mut differences = Vec::new();
    for aspect in comparison.aspects() {
        let known = Sides::new(|side| metadata[side].aspects.get(&aspect));
        match (known.source, known.target) {
            (Some(Ok(source)), Some(Ok(target))) => {
                let properties = Sides { source, target };
                differences.extend(compare_properties(properties, metadata, comparison, remarks));
            }
            (Some(_), Some(_)) => {
                for side in Side::BOTH {
                    if let Some(Err(why)) = known[side] {
                        remarks
                            .add(Code::ReadFailed, format!("{side}: cannot read {aspect}: {why}"));
                    }
                }
            }
            (Some(Ok(only)), None) | (None, Some(Ok(only))) if !only.is_empty() => {
                let text = format!("{aspect} were not compared, since only one side has any");
                remarks.add(Code::NotCompared, text);
            }
            (Some(Err(why)), None) | (None, Some(Err(why))) => {
                let text = format!("cannot read {aspect}, which only one side can have: {why}");
                remarks.add(Code::NotCompared, text);
            }
            _ => {}
        }
    }
    if let (Some(source), Some(target)) = (&metadata.source.view_on, &metadata.target.view_on)
        && scope.renamed(source) != *target
        && !comparison.ignored_aspects.contains(&Aspect::Options)
    {
        let values = Sides { source, target }.map(|_, name| Some(Value::of(name.to_string())));
        differences.push(PropertyDifference::whole(Metadata::VIEW_ON, values));
    }
    differences
}

fn compare_properties(
    properties: Sides<&Properties>,
    metadata: Sides<&Metadata>,
    comparison: &Comparison,
    remarks: &mut Remarks,
) -> Vec<PropertyDifference> {
    let mut differences = Vec::new();
    for name in BTreeSet::from_iter(properties.source.keys().chain(properties.target.keys())) {
        let values = Sides::new(|side| properties[side].get(name).cloned());
        let is_only_for_sharding = |side: &Side| {
            let other = side.other();
            let shard_keys_count = metadata[other].aspects.contains_key(&Aspect::ShardKey)
                && !comparison.ignored_aspects.contains(&Aspect::ShardKey);
            !shard_keys_count
                && values[other].is_none()
                && metadata[*side].shard_key_index.as_ref() == Some(name)
        };
        let is_uneven = Side::BOTH.into_iter().any(|side| metadata[side].uneven.contains(name));
        if let Some(side) = Side::BOTH.into_iter().find(is_only_for_sharding) {
            let text = format!("only the {side} has {name}, which its shard key needs");
            remarks.add(Code::NotCompared, text);
        } else if is_uneven || is_unfinished(name, &values) {
            differences.push(PropertyDifference::whole(name, values));
        } else if rewrites::is_added_time_series_index(name, &values, metadata) {
            let text =
                format!("only the target has {name}, which servers from 6.3 add to a time series");
            remarks.add(Code::Rewritten, text);
        } else if values.source != values.target {
            differences.extend(narrow(name, values, remarks));
        }
    }
    differences
}

/// A difference for each place at which a property's two values differ.
fn narrow(
    name: &str,
    values: Sides<Option<Value>>,
    remarks: &mut Remarks,
) -> Vec<PropertyDifference> {
    let Some(parts) = split(name, &values) else {
        return vec![PropertyDifference::whole(name, values)];
    };
    let mut differences = Vec::new();
    for part in parts {
        if is_index(name) && rewrites::is_newer_sphere_version(&part) {
            let text =
                format!("{name} has another 2dsphereIndexVersion, as a newer server gives it");
            remarks.add(Code::Rewritten, text);
        } else {
            let Part { path, values } = part;
            differences.push(PropertyDifference { property: name.into(), path, values });
        }
    }
    differences
}

/// The places at which a property differs, unless it is reported whole. A shard key is, and so is
/// whatever one side lacks.
fn split(name: &str, values: &Sides<Option<Value>>) -> Option<Vec<Part>> {
    let (source, target) = (values.source.as_ref()?.borrowed(), values.target.as_ref()?.borrowed());
    (is_index(name) || name.starts_with("option "))
        .then(|| paths::split(Sides { source, target }))?
}

/// Whether either side is still building an index. The build can fail, whatever the other side has.
fn is_unfinished(name: &str, values: &Sides<Option<Value>>) -> bool {
    let is_building = |index: &Value| matches!(raw::field(&index.bytes, "incomplete"), Ok(Some(_)));
    is_index(name) && values.source.iter().chain(&values.target).any(is_building)
}

fn is_index(property: &str) -> bool {
    property.starts_with("index ")
}

/// Whether a difference has the form of what mongosync or Percona ClusterSync keeps altered on the
/// target until its commit. It is a difference all the same, since the commit may never come.
pub fn is_held_by_copier(difference: &Kind) -> bool {
    let Kind::Metadata { property, values } = difference else { return false };
    match (property.as_str(), property.rsplit_once(PATH_SEPARATOR)) {
        ("option expireAfterSeconds", _) => is_raised_to(HELD_TTL, values),
        ("option size", _) => is_raised_to(HELD_CAPPED_SIZE, values),
        (_, Some((name, path))) => is_index(name) && is_held_in_index(path, values),
        _ => false,
    }
}

fn is_held_in_index(path: &str, values: &Sides<Option<Value>>) -> bool {
    let is_only_on =
        |side: Side| values[side] == Some(Value::of(true)) && values[side.other()].is_none();
    match path {
        "expireAfterSeconds" => is_raised_to(HELD_TTL, values),
        "hidden" | "unique" => is_only_on(Side::Source),
        // The target has this flag for a while, as a copier's commit makes an index unique.
        "prepareUnique" => Side::BOTH.into_iter().any(is_only_on),
        _ => false,
    }
}

/// Whether the source has some number, and the target has that one in its place.
fn is_raised_to(held: f64, values: &Sides<Option<Value>>) -> bool {
    let numbers = Sides::new(|side| values[side].as_ref().and_then(Value::number));
    numbers.source.is_some() && numbers.target == Some(held)
}

#[cfg(test)]
mod tests;
