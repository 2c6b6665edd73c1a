//! Shows the definitions that a diff file's `metadata` lines name, as the two sides have them now.

use std::collections::BTreeSet;

use anyhow::Result;
use bsonhash::elements;
use bsonhash_verify::endpoint::Metadata;
use bsonhash_verify::model::{Side, Sides, Value};
use bsonhash_verify::suspects::Lookup;

use super::printer::{Outcome, Printer};
use crate::text;

/// Properties that are found by reading all of a collection's documents.
const OF_DOCUMENTS: [&str; 3] = ["digest", "document order", "document count"];

/// One side's value of a property if it has one, or why that is not known.
type Answer<'a> = Result<Option<Value>, &'a str>;

pub fn show(
    printer: &mut Printer,
    collection: &str,
    listed: &BTreeSet<String>,
    lookups: &Sides<Lookup>,
) -> Result<()> {
    let metadata = Sides::new(|side| lookups[side].table().map(|table| &*table.facts().metadata));
    for property in BTreeSet::from_iter(listed.iter().map(|it| whole_property(it, metadata))) {
        let subject = format!("{collection}: {property}");
        if OF_DOCUMENTS.contains(&property) {
            let finding = "names no document; only `bsonhash verify` can compare it again";
            printer.heading(&subject, finding, Outcome::Unknown)?;
            continue;
        }
        let answers = Sides::new(|side| match property {
            "collection" => Ok(collection_type(&lookups[side])),
            _ => definition(property, side, metadata),
        });
        let Sides { source: Ok(source), target: Ok(target) } = answers else {
            printer.unknown(&subject, answers.map(|_, answer| answer.err()))?;
            continue;
        };
        let is_uneven = |side: Side| metadata[side].is_some_and(|it| it.uneven.contains(property));
        let is_unsettled =
            Side::BOTH.into_iter().any(is_uneven) || source.iter().any(is_incomplete);
        let (finding, outcome) = match (&source, &target) {
            (None, None) => ("is now on neither side".into(), Outcome::Same),
            (_, None) => (format!("is {}", text::lacked_by(Side::Target)), Outcome::Different),
            (None, _) => (format!("is {}", text::lacked_by(Side::Source)), Outcome::Different),
            _ if source != target => ("differs".into(), Outcome::Different),
            _ if is_unsettled => {
                ("is unfinished, or uneven among shards".into(), Outcome::Different)
            }
            _ if property == "collection" => {
                let finding =
                    "is now on both sides; only `bsonhash verify` can compare its contents";
                (finding.into(), Outcome::Unknown)
            }
            _ => ("is now the same".into(), Outcome::Same),
        };
        printer.heading(&subject, &finding, outcome)?;
        let is_said = property == "collection" && (source.is_none() || target.is_none());
        if outcome == Outcome::Different && !is_said {
            let values = Sides { source: &source, target: &target };
            printer.values("", values.map(|_, value| value.as_ref().map(Value::borrowed)))?;
        }
    }
    Ok(())
}

/// The index or option that a listed property is, or is a path within. An index's own name can look
/// like such a path, so the longest name that a side has is taken.
fn whole_property<'a>(listed: &'a str, metadata: Sides<Option<&Metadata>>) -> &'a str {
    let aspects =
        || metadata.source.iter().chain(&metadata.target).flat_map(|it| it.aspects.values());
    let ends = listed.match_indices(": ").map(|(end, _)| end).chain([listed.len()]);
    let names = Vec::from_iter(ends.map(|end| &listed[..end]));
    let known = names.iter().rfind(|name| aspects().flatten().any(|it| it.contains_key(**name)));
    known.unwrap_or(&names[0])
}

fn collection_type(lookup: &Lookup) -> Option<Value> {
    lookup.listing().map(|listing| Value::of(listing.content.name()))
}

fn definition<'a>(property: &str, side: Side, both: Sides<Option<&'a Metadata>>) -> Answer<'a> {
    let Some(metadata) = both[side] else { return Ok(None) };
    if property == "option viewOn" {
        // A view reads from its own database, which can have another name on the target.
        return Ok(metadata.view_on.as_ref().map(|name| Value::of(name.collection.as_str())));
    }
    if let Some(value) = metadata.aspects.values().flatten().find_map(|it| it.get(property)) {
        return Ok(Some(value.clone()));
    }
    let unreadable = metadata.aspects.values().find_map(|aspect| aspect.as_ref().err());
    unreadable.map_or(Ok(None), |why| Err(why))
}

/// Whether an index is still being built.
fn is_incomplete(index: &Value) -> bool {
    elements(&index.bytes).into_iter().flatten().flatten().any(|field| field.name == b"incomplete")
}
