//! The planner: decides how a unit is read, and cuts up one that is too large. It is the same for
//! every kind of run.

use std::iter;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use anyhow::{Context, Result};

use super::listed;
use super::pair::Pair;
use crate::endpoint::Part;
use crate::endpoint::stored_order::Placement;
use crate::journal::Unit;
use crate::model::{Depth, Side, Sides, Value};
use crate::sort::spool::ENTRY_BYTES;
use crate::suspects::{Listed, Suspects};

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
/// What a range should take. A retry or a kill loses no more than the ranges under way.
const RANGE_TIME: Duration = Duration::from_secs(5);
/// However slow a server is, a range is not cut smaller than this.
const LEAST_DOCUMENTS: u64 = 100;
/// Cutting a range up takes a pass over its keys, so it may be this many times too large.
const TOLERANCE: u64 = 2;
/// Up to this many ranges, streaming all their hashes costs less than digesting each again.
const FEW_RANGES: u64 = 4;
/// Reading every document is cheaper than looking up more than one in this many.
pub const LOOKUP_COST: u64 = 25;

/// What a batch holds, of a pass in stored order or of small collections.
const BATCH: Budget = Budget { documents: 20_000, bytes: 64 << 20 };

/// A collection within this can share a request with others.
const SMALL: Budget = Budget { documents: 2000, bytes: 4 << 20 };

/// What to do with a unit.
pub enum Step<'a> {
    /// Compare its counts, and no more.
    Count,
    /// Pick a sample of this size, and compare the entries of that.
    Sample(u64),
    /// Compare the entries of the keys that a diff file lists.
    LookUp(&'a Suspects, &'a Listed),
    /// Compare these ranges in its place.
    Divide(Vec<Part>),
    /// Compare its digests, and go on to its entries if they differ.
    Digest,
    /// Go straight to its entries.
    Entries,
    /// The same, with each side read in its own stored order, in a pass that can be resumed.
    Passes,
}

/// How many of a collection's documents can be read in [`RANGE_TIME`], once a range has taken
/// longer than that.
#[derive(Clone, Copy, Default)]
pub struct Speed(Option<u64>);

impl Speed {
    /// Learns from a range that was compared.
    pub fn learn(&mut self, documents: u64, took: Duration) {
        let timely = (documents as f64 * RANGE_TIME.div_duration_f64(took)) as u64;
        // A short read is mostly round trips, so it can only show that more would fit.
        self.0 = match took > RANGE_TIME {
            true => Some(timely.max(LEAST_DOCUMENTS)),
            false => self.0.map(|known| known.max(timely)),
        };
    }
}

/// What the planner knows of a collection from the run so far.
#[derive(Clone, Copy, Default)]
pub struct Hints {
    pub speed: Speed,
    /// Whether the keys that streams name are compared again.
    pub has_rechecks: bool,
}

pub fn step<'a>(pair: &Pair<'a>, unit: &Unit, hints: Hints) -> Result<Step<'a>> {
    if pair.context.settings.comparison.depth == Depth::Counts {
        return Ok(Step::Count);
    }
    if let Some(size) = sample_size(pair) {
        return Ok(Step::Sample(size));
    }
    if let Some((suspects, listed)) = listed::to_look_up(pair) {
        return Ok(Step::LookUp(suspects, listed));
    }
    if unit.part == Part::WHOLE
        && is_worth_passes(pair)
        && (unit.passes.is_some() || suits_passes(pair)?)
    {
        return Ok(Step::Passes);
    }
    if let Some(ranges) = divide(pair, &unit.part, pieces(pair, unit, hints.speed))? {
        return Ok(Step::Divide(ranges));
    }
    // Nothing can slow a digest down while a server computes it.
    let is_too_fast = pair.context.settings.rate_limit.is_some()
        && unit.part == Part::WHOLE
        && reads(pair, largest_whole(pair)) > 1
        && !pair.reading.buckets;
    Ok(if is_streamed(pair) || is_too_fast || needs_timeline(pair, hints) {
        Step::Entries
    } else {
        Step::Digest
    })
}

/// Whether a collection that is one small unit would be digested.
pub fn is_digested_if_small(pair: &Pair, hints: Hints) -> bool {
    pair.context.settings.comparison.depth == Depth::Full
        && listed::to_look_up(pair).is_none()
        && !is_streamed(pair)
        && !needs_timeline(pair, hints)
}

/// Whether a collection is small, and one request may read it along with others. `documents` and
/// `bytes` are those of all of them.
pub fn fits_batch(pair: &Pair, documents: u64, bytes: u64) -> bool {
    pair.documents() <= SMALL.documents
        && pair.bytes() <= SMALL.bytes
        && documents <= documents_in(pair, BATCH).min(BATCH.documents)
        && bytes <= BATCH.bytes
}

/// Without rechecks, a second reading must tell expiry from writes, and a digest cannot.
fn needs_timeline(pair: &Pair, hints: Hints) -> bool {
    pair.can_expire() && !hints.has_rechecks
}

/// The ranges of a unit whose digests differ, if it is worth finding out which of them do.
pub fn narrow(pair: &Pair, part: &Part) -> Result<Option<Vec<Part>>> {
    let ranges = reads(pair, RANGE);
    let is_worthwhile =
        *part == Part::WHOLE && reads(pair, largest_whole(pair)) <= 1 && ranges > FEW_RANGES;
    if is_worthwhile && !is_scattered(placements(pair)?) {
        divide(pair, part, ranges)
    } else {
        Ok(None)
    }
}

/// The ranges to read in place of passes that have failed, if the collection can be cut up.
pub fn instead_of_passes(pair: &Pair) -> Result<Option<Vec<Part>>> {
    divide(pair, &Part::WHOLE, reads(pair, RANGE))
}

/// Whether both sides can be read in passes, and the collection is too large for one query that
/// cannot be paced or resumed.
pub fn is_worth_passes(pair: &Pair) -> bool {
    let largest = if pair.context.is_resumable { RANGE } else { largest_whole(pair) };
    Side::BOTH.into_iter().all(|side| pair.readers[side].table.stored_order().is_some())
        && reads(pair, largest) > 1
}

/// Whether passes are better than ranges, and there is room for the keys that they read.
fn suits_passes(pair: &Pair) -> Result<bool> {
    if keeps_order(pair) {
        return Ok(true);
    }
    // A server could search for hours for one batch of what a filter selects, with no pause.
    if pair.reading.filter.is_some() {
        return Ok(false);
    }
    let placements = placements(pair)?;
    if !is_scattered(placements) {
        return Ok(false);
    }
    // If every document differs, each entry is in a log and in the sort.
    let entry_bytes = ENTRY_BYTES + placements.source.key_bytes.max(placements.target.key_bytes);
    let needed = (pair.facts().source.documents + pair.facts().target.documents)
        .saturating_mul(2 * entry_bytes);
    let folder = &pair.context.spool_folder;
    let has_room = needed <= folder.room();
    if !has_room {
        pair.context.observer.said(&format!(
            "a collection with scattered keys is read in ranges, which is slower, since {} has no \
            room for {} MB of keys",
            folder.path().display(),
            needed.div_ceil(1_000_000)
        ));
    }
    Ok(has_room)
}

fn placements(pair: &Pair) -> Result<Sides<Placement>> {
    pair.both(|reader| {
        reader
            .ask(|table| table.stored_order().map_or(Ok(Placement::default()), |it| it.placement()))
    })
}

fn is_scattered(placements: Sides<Placement>) -> bool {
    placements.source.is_scattered || placements.target.is_scattered
}

/// How many documents a pass asks for at once.
pub fn batch_size(pair: &Pair) -> NonZeroU32 {
    let documents =
        documents_in(pair, BATCH).min(BATCH.documents).min(BATCH.bytes / document_size(pair));
    NonZeroU32::new(documents as u32).unwrap_or(NonZeroU32::MIN)
}

/// About how many bytes a document takes, on the side where that is more.
fn document_size(pair: &Pair) -> u64 {
    pair.facts().source.document_size().max(pair.facts().target.document_size())
}

/// How many documents a sample, a count or a recheck of the collection reads, on both sides together.
pub fn documents_to_glance_at(pair: &Pair) -> u64 {
    let all = pair.facts().source.documents + pair.facts().target.documents;
    let listed = listed::to_look_up(pair).map(|(_, listed)| 2 * listed.keys);
    sample_size(pair).map(|size| 4 * size).or(listed).unwrap_or(all)
}

/// Whether one query without a rate limit may read all of a collection.
pub fn can_read_whole(pair: &Pair) -> bool {
    let fits = |side: Side| {
        let facts = pair.facts()[side];
        facts.documents <= WHOLE.documents && facts.bytes <= WHOLE.bytes
    };
    pair.context.settings.rate_limit.is_none() && Side::BOTH.into_iter().all(fits)
}

/// Whether the order of a collection's documents is compared.
pub fn keeps_order(pair: &Pair) -> bool {
    pair.facts().source.keeps_order && pair.facts().target.keeps_order
}

/// Whether digests are of no use: they do not see order, or they cost as much as entries.
fn is_streamed(pair: &Pair) -> bool {
    keeps_order(pair) || pair.facts().source.read_once || pair.facts().target.read_once
}

fn sample_size(pair: &Pair) -> Option<u64> {
    let Depth::Sample(size) = pair.context.settings.comparison.depth else { return None };
    let facts = pair.facts();
    let possible = facts.source.looked_up_by == facts.target.looked_up_by && !pair.reading.buckets;
    (possible && size.saturating_mul(LOOKUP_COST) < pair.documents()).then_some(size)
}

/// The largest collection that is one unit. While an application is at work, short reads matter more
/// than cheap ones: they delay it less, and a write spoils the digest of only one.
fn largest_whole(pair: &Pair) -> Budget {
    if pair.context.expects_writes { RANGE } else { WHOLE }
}

/// Into how many ranges a unit should be cut.
fn pieces(pair: &Pair, unit: &Unit, Speed(timely): Speed) -> u64 {
    if unit.part == Part::WHOLE {
        return if reads(pair, largest_whole(pair)) > 1 { reads(pair, RANGE) } else { 1 };
    }
    let fitting = RANGE.bytes / document_size(pair);
    let timely = timely.filter(|_| pair.context.settings.range_size.is_none());
    let most = documents_in(pair, RANGE).min(fitting).min(timely.unwrap_or(u64::MAX)).max(1);
    if unit.documents > most.saturating_mul(TOLERANCE) { unit.documents.div_ceil(most) } else { 1 }
}

/// The most documents in one read of that budget, whatever their size.
fn documents_in(pair: &Pair, budget: Budget) -> u64 {
    let settings = pair.context.settings;
    let chosen = settings.range_size.map_or(budget.documents, NonZeroU64::get);
    // All the workers together then read about a second's allowance before they first wait.
    let share = |limit: NonZeroU64| limit.get().div_ceil(settings.workers.get() as u64);
    chosen.min(settings.rate_limit.map_or(u64::MAX, share))
}

/// How many reads of that budget the larger side takes.
fn reads(pair: &Pair, budget: Budget) -> u64 {
    pair.documents().div_ceil(documents_in(pair, budget)).max(pair.bytes().div_ceil(budget.bytes))
}

/// About that many ranges that cover one, with the same bounds on both sides, if there can be more
/// than one.
fn divide(pair: &Pair, range: &Part, ranges: u64) -> Result<Option<Vec<Part>>> {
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
        let fit = pair.both(|reader| reader.ask_server(|table| table.fits_ranges()))?;
        if !(fit.source && fit.target) {
            return Ok(Vec::new());
        }
    }
    let larger = if target.documents > source.documents { Side::Target } else { Side::Source };
    let split = pair.readers[larger].ask_server(|table| table.split(range, ranges));
    let mut bounds = split.context(larger)?;
    // Under two collations, one text can fall on either side of another. All text then shares a range.
    bounds.retain(|bound| source_order == target_order || !bound.may_hold_text());
    Ok(bounds)
}
