//! A run on only what a diff file lists.
//!
//! Listed keys are looked up where that costs less than a scan. Otherwise the collection is compared
//! as in any run, and what the file does not list is left out of the report.

use anyhow::Result;

use super::Context;
use super::catalog::Match;
use super::pair::Pair;
use super::plan::LOOKUP_COST;
use crate::endpoint::Part;
use crate::model::report::Kind;
use crate::model::{Code, Namespace, Remarks, Side, Sides};
use crate::suspects::{Listed, Suspects};

/// The most keys that are compared at once. A dump is read from its start for each such page.
const PAGE_KEYS: usize = 50_000;
/// This many keys are looked up however small their collection is.
const FEW_KEYS: u64 = 1000;

/// The listed keys of a collection, if they are to be looked up.
pub fn to_look_up<'a>(pair: &Pair<'a>) -> Option<(&'a Suspects, &'a Listed)> {
    let (suspects, listed) = pair.context.suspects.zip(pair.listed)?;
    let can_look_up = |side: Side| {
        let table = &pair.readers[side].table;
        let is_one_scan = table.sequential().is_some() && listed.keys <= PAGE_KEYS as u64;
        table.facts().looked_up_by.is_none() && (table.served().is_some() || is_one_scan)
    };
    let is_possible = Side::BOTH.into_iter().all(can_look_up)
        && !pair.reading.buckets
        && pair.form().is_none()
        && listed.keys <= FEW_KEYS.max(pair.documents() / LOOKUP_COST);
    let is_chosen = is_possible || listed.keys == 0;
    (is_chosen && !listed.stands_for_all_documents()).then_some((suspects, listed))
}

/// Gives `compare` each page of a collection's listed keys, and adds up the documents that it read.
pub fn each_page(
    suspects: &Suspects,
    listed: &Listed,
    mut compare: impl FnMut(&Part) -> Result<Sides<u64>>,
) -> Result<Sides<u64>> {
    let (mut total, mut last) = (Sides::<u64>::default(), None);
    loop {
        let page = suspects.keys(listed, last.as_ref(), PAGE_KEYS)?;
        last = page.last().cloned();
        if page.is_empty() {
            return Ok(total);
        }
        let documents = compare(&Part::points(page.into_iter().map(|suspect| suspect.key)))?;
        total = total.map(|side, sum| sum + documents[side]);
    }
}

/// Whether a difference belongs in the report.
pub fn is_wanted(context: &Context, names: &Sides<Namespace>, difference: &Kind) -> Result<bool> {
    let Some(suspects) = context.suspects else { return Ok(true) };
    suspects.of(names).map_or(Ok(true), |listed| suspects.covers(listed, difference))
}

fn selected<'a>(context: &Context<'a>) -> impl Iterator<Item = &'a Listed> {
    let (all, scope) =
        (context.suspects.into_iter().flat_map(Suspects::collections), context.scope);
    all.filter(move |listed| scope.source_name(Side::Source, &listed.names.source).is_some())
}

/// The collections that only one side had. They are in the report even if that side has dropped them.
pub fn one_sided<'a>(context: &Context<'a>) -> impl Iterator<Item = &'a Namespace> {
    let listed = selected(context).filter(|listed| listed.properties.contains("collection"));
    listed.map(|listed| &listed.names.source)
}

/// Any other listed collection that is on neither side suggests a wrong address.
pub fn remark_on_absent(context: &Context, matches: &[Match], remarks: &mut Remarks) {
    for name in selected(context).map(|listed| &listed.names.source) {
        if matches.binary_search_by(|it| it.names.source.cmp(name)).is_err() {
            let text = format!("{name} is in the diff file, and on neither side");
            remarks.add(Code::NothingSelected, text);
        }
    }
}
