//! Compares two sides' keys and hashes, and says what each mismatch is.

use anyhow::{Result, bail};
use bson::spec::ElementType;

use super::{KindSink, OTHER_BUCKETS};
use crate::diff::merge::{Mismatch, merge};
use crate::endpoint::{Entry, Part};
use crate::engine::expiry::ServerClocks;
use crate::engine::explain::Explainer;
use crate::engine::pair::Pair;
use crate::engine::reader::{Progress, Reader};
use crate::engine::{plan, sieve};
use crate::guard::Guard;
use crate::journal::{Checksum, EntrySums};
use crate::model::expiry::Timeline;
use crate::model::report::{Key, Kind};
use crate::model::{Side, Sides, Value};
use crate::sort::log::Log;
use crate::sort::{Sorted, Sorter};

/// What comparing a part's keys and hashes gave, apart from its differences.
pub struct ComparedEntries {
    pub documents: Sides<u64>,
    pub checksums: Sides<Checksum>,
    /// Whether any entry has no match.
    pub differ: bool,
}

pub fn compare_entries(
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

/// Whether any document in a part is missing or extra.
pub fn has_one_sided(pair: &Pair, part: &Part) -> Result<bool> {
    let mut has_one = false;
    compare_entries(pair, part, Progress::Uncounted, &mut |kind| {
        has_one |= matches!(kind, Kind::Missing(_) | Kind::Extra(_));
        Ok(())
    })?;
    Ok(has_one)
}

pub fn blank_sums(pair: &Pair, reader: &Reader) -> EntrySums {
    reader.blank_sums(pair.opened_at.map(|clocks| Timeline::new(clocks.now())).as_ref())
}

pub fn compare_logs(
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
    // A measurement without an `_id` has its time for a key, which unrelated ones can share.
    let is_unnamed = |entry: &Entry| {
        pair.facts().source.looked_up_by.is_some() && entry.key.is(ElementType::DateTime)
    };
    let positions = in_order.then(|| Sorter::new_in(&pair.context.spool_folder));
    let merged = merge(streams, positions, &mut |mismatch| {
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
                if is_unnamed(&source) && has_expired(&source) && has_expired(&target) =>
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
