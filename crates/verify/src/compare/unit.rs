//! Compares one unit.

use anyhow::{Result, ensure};

use super::merge;
use super::pair::Pair;
use super::plan::{self, Step, Unit};
use crate::model::endpoint::{PACE, Part};
use crate::model::{Side, Sides, Value};
use crate::sort::Sorter;

/// Compares a unit, or gives smaller ones to compare in its place.
pub fn compare<'a>(unit: &Unit<'a>) -> Vec<Unit<'a>> {
    let Unit { pair, part, step } = unit;
    let done = |()| Vec::new();
    let smaller = pair.findings.attempt(|| match *step {
        Step::Count => counts(pair).map(done),
        Step::Sample(size) => sample(pair, size).map(done),
        Step::Digest | Step::DigestAgain => digests(unit),
        Step::Entries => entries(pair, part, true).map(|_| Vec::new()),
    });
    smaller.unwrap_or_default()
}

/// Accounts for documents that were read. Only a first reading is progress.
fn read(pair: &Pair, side: Side, documents: u64, first: bool) {
    let run = pair.findings.run;
    run.throttles[side].pay(documents);
    if first {
        run.observer.advanced(documents);
    }
}

fn counts(pair: &Pair) -> Result<()> {
    let Sides { source, target } = pair.facts();
    // A kept count can be wrong after a crash, so it proves nothing either way.
    let counts = pair.ask(|_, table| table.count())?;
    pair.findings.run.observer.advanced(source.documents + target.documents);
    if counts.source != counts.target {
        ensure!(!pair.reading.buckets, OTHER_BUCKETS);
        let values = Sides::new(|side| Some(Value::of(counts[side] as i64)));
        pair.findings.metadata("document count".into(), values);
    }
    pair.findings.compared(counts);
    Ok(())
}

/// Samples both sides, since the source's keys alone would never find an extra document.
fn sample(pair: &Pair, size: u64) -> Result<()> {
    let Sides { source, target } = pair.ask(|_, table| table.sample(size))?;
    entries(pair, &Part::points(source.into_iter().chain(target)), true).map(drop)
}

const OTHER_BUCKETS: &str = "the time series has other buckets on each side, and a dump's buckets \
    cannot be read as measurements; restore the dump and verify that";

fn digests<'a>(unit: &Unit<'a>) -> Result<Vec<Unit<'a>>> {
    let Unit { pair, part, step } = unit;
    let digests = pair.ask(|side, table| {
        table.digest(part, &|documents| read(pair, side, documents, *step == Step::Digest))
    })?;
    if pair.reading.buckets {
        ensure!(digests.source == digests.target, OTHER_BUCKETS);
        pair.findings.note("compared and counted as buckets, not as measurements".into());
    }
    if digests.source == digests.target {
        pair.findings.compared(Sides::new(|side| digests[side].count));
        return Ok(Vec::new());
    }
    // The difference stands even if the documents behind it cannot be found.
    locate(unit).inspect_err(|_| {
        let text = |side| format!("{} documents, {:x}", digests[side].count, digests[side].sum);
        pair.findings.metadata("digest".into(), Sides::new(|side| Some(Value::of(text(side)))));
    })
}

/// Finds the documents that make a unit's digests differ, or gives smaller units to look in.
fn locate<'a>(unit: &Unit<'a>) -> Result<Vec<Unit<'a>>> {
    let Unit { pair, part, .. } = unit;
    if let Some(ranges) = plan::narrow(unit)? {
        return Ok(ranges);
    }
    if !entries(pair, part, false)? {
        pair.findings.caveat(merge::UNSTEADY.into());
    }
    Ok(Vec::new())
}

/// Compares a part's keys and hashes, and says whether any differ.
fn entries(pair: &Pair, part: &Part, first: bool) -> Result<bool> {
    let streams = pair.ask(|side, table| {
        let mut sorter = Sorter::default();
        let mut count = 0;
        table.entries(part, &mut |entry| {
            count += 1;
            if count % PACE == 0 {
                read(pair, side, PACE, first);
            }
            sorter.push(entry)
        })?;
        read(pair, side, count % PACE, first);
        Ok((sorter.finish()?, count))
    })?;
    pair.findings.compared(Sides::new(|side| streams[side].1));
    let in_order = plan::keeps_order(pair) && *part == Part::WHOLE;
    merge::merge(pair, Sides { source: streams.source.0, target: streams.target.0 }, in_order)
}

/// Compares the documents under some keys, and gives the keys that the result is for.
///
/// A write can turn an `_id` of 1 into 1.0 and name only one of them, so those include every key
/// that a store holds equal to one that was asked for.
pub fn recheck(pair: &Pair, mut keys: Vec<Value>) -> Result<Vec<Value>> {
    loop {
        let part = Part::Points(keys.clone());
        let Sides { source, target } = pair.ask(|side, table| {
            let (mut sorter, mut others) = (Sorter::default(), Vec::new());
            table.entries_near(&part, &mut |entry| {
                others.extend((!entry.key.is_among(&keys)).then(|| entry.key.owned()));
                sorter.push(entry)
            })?;
            read(pair, side, keys.len() as u64, false);
            Ok((sorter.finish()?, others))
        })?;
        if source.1.is_empty() && target.1.is_empty() {
            merge::merge(pair, Sides { source: source.0, target: target.0 }, false)?;
            return Ok(keys);
        }
        keys.extend(source.1.into_iter().chain(target.1));
        keys.sort();
        keys.dedup();
    }
}
