//! Compares one unit, or some keys: first digests, then keys and hashes, then documents.

use anyhow::{Result, bail, ensure};

use super::expiry::{self, ServerClocks};
use super::explain::Explainer;
use super::pair::Pair;
use super::plan::{self, Hints, Step};
use super::reader::Progress;
use crate::diff::merge::{Mismatch, merge};
use crate::endpoint::{Digest, Entry, Part, Vanished};
use crate::guard::Guard;
use crate::journal::{Checksum, Unit, UnitResult};
use crate::model::expiry::Timeline;
use crate::model::report::{Key, Kind};
use crate::model::{Side, Sides, Value};
use crate::sort::{Sorted, Sorter};

const OTHER_BUCKETS: &str = "the time series has other buckets on each side, and a dump's buckets \
    cannot be read as measurements; restore the dump and verify that";

/// Receives differences.
pub type KindSink<'a> = dyn FnMut(Kind) -> Result<()> + 'a;

/// What became of a unit.
pub enum Outcome {
    /// It was too large, and these ranges take its place.
    Divided(Vec<Part>),
    /// Its digests differ, and these ranges will show where.
    Narrowed(Vec<Part>),
    Compared(UnitResult),
}

pub fn compare(
    pair: &Pair,
    unit: &Unit,
    hints: Hints,
    progress: Progress,
    found: &mut KindSink,
) -> Result<Outcome> {
    let (documents, checksums) = match plan::step(pair, unit, hints)? {
        Step::Divide(ranges) => return Ok(Outcome::Divided(ranges)),
        Step::Digest => return compare_digests(pair, &unit.part, progress, found),
        Step::Count => (compare_counts(pair, found)?, None),
        Step::Sample(size) => {
            // Both sides are sampled, since the source's keys would never find an extra document.
            let Sides { source, target } = pair.both(|reader| reader.sample(size))?;
            let keys = Part::points(source.into_iter().chain(target));
            (compare_entries(pair, &keys, progress, found)?.documents, None)
        }
        Step::Entries => {
            let compared = compare_entries(pair, &unit.part, progress, found)?;
            (compared.documents, Some(compared.checksums))
        }
    };
    Ok(Outcome::Compared(UnitResult { documents, checksums, is_unsteady: false }))
}

/// The count that a server keeps can be wrong after a crash, so both sides count for real.
fn compare_counts(pair: &Pair, found: &mut KindSink) -> Result<Sides<u64>> {
    let mut counts = pair.both(|reader| reader.count())?;
    pair.context.observer.advanced(plan::documents_to_glance_at(pair));
    if counts.source != counts.target && pair.can_expire() {
        counts = expiry::count_unexpired(pair)?;
    }
    if counts.source != counts.target {
        ensure!(!pair.reading.buckets, OTHER_BUCKETS);
        let values = counts.map(|_, count| Some(Value::of(count as i64)));
        found(Kind::Metadata { property: "document count".into(), values })?;
    }
    Ok(counts)
}

fn compare_digests(
    pair: &Pair,
    part: &Part,
    progress: Progress,
    found: &mut KindSink,
) -> Result<Outcome> {
    let digests = pair.both(|reader| reader.digest(part, progress))?;
    let checksums = Some(digests.map(|_, digest| Checksum::Digest(digest)));
    let compared = |documents, is_unsteady| {
        Outcome::Compared(UnitResult { documents, checksums, is_unsteady })
    };
    if digests.source == digests.target {
        return Ok(compared(digests.map(|_, digest| digest.count), false));
    }
    ensure!(!pair.reading.buckets, OTHER_BUCKETS);
    let located = plan::narrow(pair, part).and_then(|ranges| match ranges {
        Some(ranges) => Ok(Outcome::Narrowed(ranges)),
        None => {
            let read = compare_entries(pair, part, Progress::Uncounted, found)?;
            Ok(compared(read.documents, !read.differ))
        }
    });
    if located.as_ref().is_err_and(|error| !error.is::<Vanished>()) && !pair.can_expire() {
        // The difference stands even if the documents behind it cannot be found.
        let text = |digest: Digest| format!("{} documents, {:x}", digest.count, digest.sum);
        let values = digests.map(|_, digest| Some(Value::of(text(digest))));
        found(Kind::Metadata { property: "digest".into(), values })?;
    }
    located
}

/// What comparing a part's keys and hashes gave, apart from its differences.
struct ComparedEntries {
    documents: Sides<u64>,
    checksums: Sides<Checksum>,
    /// Whether any entry has no match.
    differ: bool,
}

fn compare_entries(
    pair: &Pair,
    part: &Part,
    progress: Progress,
    found: &mut KindSink,
) -> Result<ComparedEntries> {
    let timeline = pair.opened_at.map(|clocks| Timeline::new(clocks.now()));
    let read = pair.both(|reader| reader.sorted(part, timeline.as_ref(), progress))?;
    let (documents, checksums) =
        (Sides::new(|side| read[side].1), Sides::new(|side| read[side].2.clone()));
    let in_order = plan::keeps_order(pair) && *part == Part::WHOLE;
    let differ = report_mismatches(pair, read.map(|_, read| read.0), in_order, found)?;
    Ok(ComparedEntries { documents, checksums, differ })
}

/// Merges two sides' entries, and reports what differs. Returns whether any entry has no match.
fn report_mismatches(
    pair: &Pair,
    streams: Sides<Sorted>,
    in_order: bool,
    found: &mut KindSink,
) -> Result<bool> {
    let (mut explainer, mut differ) = (Explainer::new(pair), false);
    // The clocks are read after the entries, so whatever a server deleted has expired by then.
    let now = pair.can_expire().then(|| ServerClocks::read(pair)).transpose()?.map(|it| it.now());
    let has_expired = |entry: &Entry| entry.expires.zip(now).is_some_and(|(date, now)| date <= now);
    // Measurements need no `_id`, so two that share a key may have nothing to do with each other.
    let shares_keys = pair.facts().source.looked_up_by.is_some();
    let merged = merge(streams, in_order, &mut |mismatch| {
        differ = true;
        match mismatch {
            Mismatch::Only(_, entry) | Mismatch::Changed(Sides { source: entry, .. })
                if !pair.knows(entry.key.borrowed()) =>
            {
                Ok(())
            }
            Mismatch::Only(side, entry) if has_expired(&entry) => {
                found(Kind::Expired(pair.key(side, entry)?))
            }
            Mismatch::Changed(Sides { source, target })
                if shares_keys && has_expired(&source) && has_expired(&target) =>
            {
                [source, target].into_iter().try_for_each(|it| found(Kind::Expired(Key(it.key))))
            }
            _ if pair.reading.buckets => bail!(OTHER_BUCKETS),
            Mismatch::Only(Side::Source, entry) => {
                found(Kind::Missing(pair.key(Side::Source, entry)?))
            }
            Mismatch::Only(Side::Target, entry) => {
                found(Kind::Extra(pair.key(Side::Target, entry)?))
            }
            Mismatch::Changed(entries) => explainer.add(entries, found),
            Mismatch::Order(positions) => {
                let values = positions.map(|_, position| Some(position));
                found(Kind::Metadata { property: "document order".into(), values })
            }
        }
    });
    merged.and(explainer.finish(found)).map(|()| differ)
}

/// Compares the documents under some sorted keys. Returns the keys that the result is for.
///
/// A write can turn an `_id` of 1 into 1.0 and name only one of them, so those include every key
/// that a server holds equal to one that was asked for.
pub fn recheck(pair: &Pair, mut keys: Vec<Value>, found: &mut KindSink) -> Result<Vec<Value>> {
    loop {
        let part = Part::Points(keys.clone());
        let Sides { source, target } = pair.both(|reader| {
            reader.ask_server(|table| {
                let (mut sorter, mut others) = (Sorter::default(), Vec::new());
                table.entries_near(&part, &mut |entry| {
                    if entry.key.is_among(&keys) {
                        return sorter.push(entry);
                    }
                    others.push(entry.key.owned());
                    Ok(())
                })?;
                reader.pay(keys.len() as u64, Progress::Uncounted);
                Ok((sorter.finish()?, others))
            })
        })?;
        if (source.1.is_empty() && target.1.is_empty()) || !Guard::RecheckEqualKeys.is_on() {
            report_mismatches(pair, Sides { source: source.0, target: target.0 }, false, found)?;
            return Ok(keys);
        }
        keys.extend(source.1.into_iter().chain(target.1));
        keys.sort();
        keys.dedup();
    }
}
