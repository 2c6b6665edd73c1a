//! Cuts a collection into units.

use std::iter;
use std::num::NonZeroU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};

use super::Depth;
use super::pair::Pair;
use crate::model::endpoint::Part;
use crate::model::{Side, Sides, Value};

/// The most work that one read takes on.
#[derive(Clone, Copy)]
struct Budget {
    documents: u64,
    bytes: u64,
}

/// A collection within this is read whole, in the order that it is stored in. That costs a server
/// two to eight times less than following an index.
const WHOLE: Budget = Budget { documents: 10_000_000, bytes: 2 << 30 };
/// What a range holds.
const RANGE: Budget = Budget { documents: 500_000, bytes: 256 << 20 };
/// Digesting this many ranges again costs more than streaming all their hashes.
const FEW_RANGES: u64 = 4;
/// Reading every document is cheaper than looking up more than one in this many.
const LOOKUP_COST: u64 = 25;

/// The unit of comparison, retry and throttling.
pub struct Unit<'a> {
    pub pair: &'a Pair<'a>,
    pub part: Part,
    pub step: Step,
}

/// What to do with a unit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Compare its counts, and no more.
    Count,
    /// Pick a sample, and compare the entries of that.
    Sample(u64),
    /// Compare its digests, and go on to its entries if they differ.
    Digest,
    /// The same, for a range of a unit that differed.
    DigestAgain,
    /// Go straight to its entries.
    Entries,
}

fn most_documents(pair: &Pair) -> u64 {
    pair.facts().source.documents.max(pair.facts().target.documents)
}

fn sample_size(pair: &Pair) -> Option<u64> {
    let Depth::Sample(size) = pair.findings.run.settings.depth else { return None };
    let facts = pair.facts();
    let possible = facts.source.looked_up_by == facts.target.looked_up_by && !pair.reading.buckets;
    (possible && size.saturating_mul(LOOKUP_COST) < most_documents(pair)).then_some(size)
}

/// For the progress bar.
pub fn documents_to_read(pair: &Pair) -> u64 {
    let all = pair.facts().source.documents + pair.facts().target.documents;
    sample_size(pair).map_or(all, |size| 4 * size)
}

/// The most documents in one read of that budget, whatever their size.
fn documents_in(pair: &Pair, budget: Budget) -> u64 {
    let settings = pair.findings.run.settings;
    let chosen = settings.range_size.map_or(budget.documents, NonZeroU64::get);
    // All the workers together then read about a second's allowance before they first wait.
    let allowed =
        settings.rate_limit.map_or(u64::MAX, |it| it.get().div_ceil(settings.workers.get() as u64));
    chosen.min(allowed)
}

/// Whether one unthrottled query may read all of it.
pub fn can_read_whole(pair: &Pair) -> bool {
    let fits = |side: Side| {
        let facts = pair.facts()[side];
        facts.documents <= WHOLE.documents && facts.bytes <= WHOLE.bytes
    };
    pair.findings.run.settings.rate_limit.is_none() && Side::BOTH.into_iter().all(fits)
}

/// How many reads of that budget the larger side takes.
fn reads(pair: &Pair, budget: Budget) -> u64 {
    let bytes = pair.facts().source.bytes.max(pair.facts().target.bytes);
    most_documents(pair).div_ceil(documents_in(pair, budget)).max(bytes.div_ceil(budget.bytes))
}

/// How many of its documents make a range.
pub fn range_documents(pair: &Pair) -> u64 {
    let size = |side| pair.facts()[side].document_size();
    let fitting = RANGE.bytes / size(Side::Source).max(size(Side::Target));
    documents_in(pair, RANGE).min(fitting).max(1)
}

pub fn units<'a>(pair: &'a Pair<'a>) -> Vec<Unit<'a>> {
    let whole = |step| vec![Unit { pair, part: Part::WHOLE, step }];
    let settings = pair.findings.run.settings;
    if settings.depth == Depth::Counts {
        return whole(Step::Count);
    }
    if let Some(size) = sample_size(pair) {
        return whole(Step::Sample(size));
    }
    if is_streamed(pair) || reads(pair, WHOLE) <= 1 {
        return whole(undivided_step(pair, &Part::WHOLE));
    }
    match pair.findings.attempt(|| ranges(pair, Step::Digest)) {
        Some(Some(ranges)) => ranges,
        Some(None) => whole(undivided_step(pair, &Part::WHOLE)),
        None => Vec::new(),
    }
}

/// What to do with a range that is cut up no further.
pub fn undivided_step(pair: &Pair, range: &Part) -> Step {
    // Nothing can slow a digest down while a server computes it.
    let is_too_fast = pair.findings.run.settings.rate_limit.is_some()
        && *range == Part::WHOLE
        && reads(pair, WHOLE) > 1
        && !pair.reading.buckets;
    if is_streamed(pair) || is_too_fast { Step::Entries } else { Step::Digest }
}

/// Whether digests are of no use. For one thing, they do not see the order of documents.
fn is_streamed(pair: &Pair) -> bool {
    keeps_order(pair) || pair.facts().source.read_once || pair.facts().target.read_once
}

pub fn keeps_order(pair: &Pair) -> bool {
    pair.facts().source.keeps_order && pair.facts().target.keeps_order
}

/// The ranges of a unit whose digests differ, if it is worth finding which of them do.
pub fn narrow<'a>(unit: &Unit<'a>) -> Result<Option<Vec<Unit<'a>>>> {
    let worthwhile = unit.part == Part::WHOLE
        && reads(unit.pair, WHOLE) <= 1
        && reads(unit.pair, RANGE) > FEW_RANGES;
    if worthwhile { ranges(unit.pair, Step::DigestAgain) } else { Ok(None) }
}

/// Ranges that cover every key once on both sides, if there can be more than one.
fn ranges<'a>(pair: &'a Pair<'a>, step: Step) -> Result<Option<Vec<Unit<'a>>>> {
    let Some(parts) = divide(pair, &Part::WHOLE, reads(pair, RANGE))? else { return Ok(None) };
    pair.was_split.store(true, Relaxed);
    Ok(Some(parts.into_iter().map(|part| Unit { pair, part, step }).collect()))
}

/// About that many ranges that cover one, if there can be more than one.
pub fn divide(pair: &Pair, range: &Part, ranges: u64) -> Result<Option<Vec<Part>>> {
    let Part::Range(from, to) = range else { return Ok(None) };
    if ranges <= 1 || is_streamed(pair) {
        return Ok(None);
    }
    let bounds = bounds(pair, range, ranges)?;
    let inner = || bounds.iter().cloned().map(Some);
    let parts = iter::once(from.clone()).chain(inner()).zip(inner().chain([to.clone()]));
    Ok((!bounds.is_empty()).then(|| parts.map(|(from, to)| Part::Range(from, to)).collect()))
}

fn bounds(pair: &Pair, range: &Part, ranges: u64) -> Result<Vec<Value>> {
    let Sides { source, target } = pair.facts();
    let (Some(source_order), Some(target_order)) = (&source.key_order, &target.key_order) else {
        return Ok(Vec::new());
    };
    if source.looked_up_by != target.looked_up_by {
        return Ok(Vec::new());
    }
    if *range == Part::WHOLE {
        let fit = pair.ask(|_, table| table.fits_ranges())?;
        if !(fit.source && fit.target) {
            return Ok(Vec::new());
        }
    }
    let larger = if target.documents > source.documents { Side::Target } else { Side::Source };
    let table = &pair.tables[larger];
    let split = || {
        if *range == Part::WHOLE { table.split(ranges) } else { table.split_range(range, ranges) }
    };
    let mut bounds = pair.findings.run.retry(larger, split).context(larger)?;
    // Under two collations, one text can fall on either side of another. All text then shares a range.
    bounds.retain(|bound| source_order == target_order || !bound.may_hold_text());
    Ok(bounds)
}
