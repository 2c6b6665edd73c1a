//! Compares two collections' definitions.

use std::collections::BTreeSet;

use super::findings::Findings;
use crate::model::endpoint::{Aspect, Metadata, Properties};
use crate::model::{Side, Sides, Value};

pub fn compare(findings: &Findings, metadata: Sides<&Metadata>) {
    let counts = |aspect: &Aspect| !findings.run.settings.ignored_aspects.contains(aspect);
    for aspect in [Aspect::Options, Aspect::Indexes, Aspect::ShardKey].into_iter().filter(counts) {
        let known = Sides::new(|side| metadata[side].aspects.get(&aspect));
        match (known.source, known.target) {
            (Some(Ok(source)), Some(Ok(target))) => {
                compare_properties(findings, metadata, Sides { source, target });
            }
            (Some(_), Some(_)) => {
                for side in Side::BOTH {
                    if let Some(Err(why)) = known[side] {
                        findings.problem(format!("{side}: cannot read {aspect}: {why}"));
                    }
                }
            }
            (Some(Ok(only)), None) | (None, Some(Ok(only))) if !only.is_empty() => {
                findings.note(format!("{aspect} were not compared, since only one side has any"));
            }
            (Some(Err(why)), None) | (None, Some(Err(why))) => {
                findings.note(format!("cannot read {aspect}, which only one side can have: {why}"));
            }
            _ => {}
        }
    }
    if let (Some(source), Some(target)) = (&metadata.source.view_on, &metadata.target.view_on)
        && findings.run.scope.renamed(source) != *target
        && counts(&Aspect::Options)
    {
        let names = Sides { source, target };
        findings.metadata(
            "option viewOn".into(),
            Sides::new(|side| Some(Value::of(names[side].to_string()))),
        );
    }
}

fn compare_properties(
    findings: &Findings,
    metadata: Sides<&Metadata>,
    properties: Sides<&Properties>,
) {
    for name in BTreeSet::from_iter(properties.source.keys().chain(properties.target.keys())) {
        let values = Sides::new(|side| properties[side].get(name).cloned());
        let only_for_sharding = |side: &Side| {
            let other = side.other();
            let shard_keys_count = metadata[other].aspects.contains_key(&Aspect::ShardKey)
                && !findings.run.settings.ignored_aspects.contains(&Aspect::ShardKey);
            !shard_keys_count
                && values[other].is_none()
                && metadata[*side].shard_key_index.as_ref() == Some(name)
        };
        let is_uneven = Side::BOTH.into_iter().any(|side| metadata[side].uneven.contains(name));
        if let Some(side) = Side::BOTH.into_iter().find(only_for_sharding) {
            findings.note(format!("only the {side} has {name}, which its shard key needs"));
        } else if is_uneven || values.source != values.target {
            findings.metadata(name.clone(), values);
        }
    }
}
