//! Compares one unit, or some keys: first digests, then keys and hashes, then documents.

use std::sync::Arc;

use anyhow::{Context as _, Error, Result, bail, ensure};

use super::expiry::{self, ServerClocks};
use super::explain::Explainer;
use super::pair::Pair;
use super::pass::{Cancelled, Checkpoint, Pass, StartedTooOften};
use super::plan::{self, Hints, Step};
use super::reader::{Progress, Reader};
use super::sieve::{self, Damaged};
use crate::diff::merge::{Mismatch, merge};
use crate::endpoint::{Digest, Entry, Part, Vanished};
use crate::guard::Guard;
use crate::journal::{Checksum, EntrySums, KeyLogs, PassState, Unit, UnitResult};
use crate::model::expiry::Timeline;
use crate::model::report::{Key, Kind};
use crate::model::{Side, Sides, Value};
use crate::sort::log::Log;
use crate::sort::spool::NoRoom;
use crate::sort::{Sorted, Sorter};

const OTHER_BUCKETS: &str = "the time series has other buckets on each side, and a dump's buckets \
    cannot be read as measurements; restore the dump and verify that";

/// Receives differences.
pub type KindSink<'a> = dyn FnMut(Kind) -> Result<()> + 'a;

/// How often a pass may start again before the collection is read in ranges.
const MOST_RESTARTS: u32 = 2;

/// What a unit needs if it is read in passes.
pub struct Passes {
    pub checkpoint: Arc<Checkpoint>,
    pub logs: Arc<KeyLogs>,
}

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
    passes: &Passes,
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
        Step::Passes => match compare_passes(pair, unit, passes, found) {
            Ok(compared) => (compared.documents, Some(compared.checksums)),
            Err(error) => return give_up_passes(pair, passes, error),
        },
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
    if located.as_ref().is_err_and(|error| !error.is::<Vanished>()) && pair.is_exact() {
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
    let read = pair.both(|reader| reader.log(part, &blank_sums(pair, reader), progress))?;
    let in_order = plan::keeps_order(pair) && *part == Part::WHOLE;
    let (logs, sums) = (Sides::new(|side| &read[side].0), Sides::new(|side| &read[side].1));
    compare_logs(pair, logs, sums, in_order, found)
}

fn blank_sums(pair: &Pair, reader: &Reader) -> EntrySums {
    reader.blank_sums(pair.opened_at.map(|clocks| Timeline::new(clocks.now())).as_ref())
}

fn compare_logs(
    pair: &Pair,
    logs: Sides<&Log>,
    sums: Sides<&EntrySums>,
    in_order: bool,
    found: &mut KindSink,
) -> Result<ComparedEntries> {
    let suspects = sieve::sift(pair.context, logs, sums, in_order)?;
    Ok(ComparedEntries {
        documents: sums.map(|_, sums| sums.total.count),
        checksums: sums.map(|_, sums| sums.clone().into_checksum()),
        differ: report_mismatches(pair, suspects, in_order, found)?,
    })
}

fn compare_passes(
    pair: &Pair,
    unit: &Unit,
    Passes { checkpoint, logs }: &Passes,
    found: &mut KindSink,
) -> Result<ComparedEntries> {
    let logs = Sides::new(|side| logs.get(unit.id, side)).transpose()?;
    let (in_order, batch_size) = (plan::keeps_order(pair), plan::batch_size(pair));
    let most_restarts = (!in_order).then_some(MOST_RESTARTS);
    let mut sums = pair.context.runtime.both(|side| {
        let reader = &pair.readers[side];
        let pass =
            Pass { reader, checkpoint, blank: blank_sums(pair, reader), batch_size, most_restarts };
        pass.run(Some(&mut logs[side].lock())).inspect_err(|_| checkpoint.cancel())
    });
    // One side's failure calls off the other's pass, and is the one to tell of.
    if sums.source.as_ref().is_err_and(Error::is::<Cancelled>) {
        sums.target = Ok(sums.target.context(Side::Target)?);
    }
    let (sums, logs) = (sums.transpose()?, Sides::new(|side| logs[side].lock()));
    let (logs, sums) = (Sides::new(|side| &*logs[side]), Sides::new(|side| &sums[side]));
    compare_logs(pair, logs, sums, in_order, found)
}

/// Falls back to ranges, if passes have failed in a way that they would again.
fn give_up_passes(pair: &Pair, passes: &Passes, error: Error) -> Result<Outcome> {
    if !(error.is::<StartedTooOften>() || error.is::<NoRoom>() || error.is::<Damaged>()) {
        return Err(error);
    }
    Side::BOTH.into_iter().for_each(|side| passes.checkpoint.publish(side, PassState::default()));
    let Some(ranges) = plan::instead_of_passes(pair)? else { return Err(error) };
    pair.context.observer.said(&format!("{error:#}; reading the collection in ranges"));
    Ok(Outcome::Divided(ranges))
}

/// Merges two sides' entries, and reports what differs. Returns whether any entry has no match.
fn report_mismatches(
    pair: &Pair,
    streams: Sides<Sorted>,
    in_order: bool,
    found: &mut KindSink,
) -> Result<bool> {
    if streams.source.peek().is_none() && streams.target.peek().is_none() {
        return Ok(false);
    }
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
