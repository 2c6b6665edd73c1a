//! Compares two collections' options, indexes and shard keys.

use std::collections::BTreeSet;

use crate::endpoint::{Metadata, Properties};
use crate::model::namespace::Scope;
use crate::model::report::Kind;
use crate::model::{Aspect, Code, Comparison, Remarks, Side, Sides, Value};

/// The differences between two definitions. What could not be compared is added to `remarks`.
pub fn compare(
    metadata: Sides<&Metadata>,
    comparison: &Comparison,
    scope: &Scope,
    remarks: &mut Remarks,
) -> Vec<Kind> {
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
        differences.push(Kind::Metadata { property: "option viewOn".into(), values });
    }
    differences
}

fn compare_properties(
    properties: Sides<&Properties>,
    metadata: Sides<&Metadata>,
    comparison: &Comparison,
    remarks: &mut Remarks,
) -> Vec<Kind> {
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
        } else if is_uneven || values.source != values.target {
            differences.push(Kind::Metadata { property: name.clone(), values });
        }
    }
    differences
}

pub fn is_held_by_copier(_: &Kind) -> bool {
    false
}
