//! Cuts a collection into pieces, and compares one piece: first digests, then keys and hashes.

use std::collections::BTreeMap;
use std::iter;

use anyhow::{Context, Result};

use super::coverage::Doubts;
use super::explain::{self, Disagreement};
use super::replicas::Replicas;
use super::roster::{ByMember, MemberId};
use super::settle::{Holdings, Observed, Outcome, settle};
use super::vote::{agree, dissents};
use crate::diff::merge::{Mismatch, merge};
use crate::endpoint::{Facts, PACE, Part, Table};
use crate::model::report::Kind;
use crate::model::{Code, Sides, Value};
use crate::sort::log::Log;
use crate::sort::{self, Sorted, Sorter};

/// The most that a piece holds. It is read in seconds, well within a server's history.
const PIECE_DOCUMENTS: u64 = 500_000;
const PIECE_BYTES: u64 = 256 << 20;
/// The most keys, and about the most bytes of keys, that are looked up together.
const BATCH_KEYS: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;

/// The sorted hashes of a member's documents under one key. Only damage makes more than one.
pub type Hashes = Vec<u64>;

/// What a scan of keys and hashes is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To find every difference.
    All,
    /// To find only those that lookups by `_id` do not show, since ranges have reported the others.
    Unindexed,
}

/// The pieces that cover a collection.
pub fn plan(replicas: &Replicas) -> Vec<Part> {
    if !replicas.has_documents_to_compare() {
        return Vec::new();
    }
    let orders = Vec::from_iter(replicas.facts().map(|facts| &facts.key_order));
    let has_one_order = orders.iter().all(|order| order.is_some() && *order == orders[0]);
    let pieces = piece_count(replicas);
    let mut bounds = Vec::new();
    if pieces > 1 && has_one_order && !keeps_order(replicas) {
        let members = replicas.members().into_iter();
        let largest = members.max_by_key(|member| replicas.tables[member].facts().documents);
        let split = replicas.ask(largest.as_slice(), |_, table| {
            table.served().context("it is not on a server")?.split(&Part::WHOLE, pieces)
        });
        bounds.extend(split.into_values().flatten().map(Some));
    }
    let starts = iter::once(None).chain(bounds.clone());
    starts.zip(bounds.into_iter().chain([None])).map(|(from, to)| Part::Range(from, to)).collect()
}

/// How many pieces the largest member's documents make.
fn piece_count(replicas: &Replicas) -> u64 {
    let settings = replicas.roster.settings();
    let chosen = settings.range_size.map_or(PIECE_DOCUMENTS, |size| size.get());
    let documents = chosen.min(allowance(replicas));
    let pieces =
        |facts: &Facts| facts.documents.div_ceil(documents).max(facts.bytes.div_ceil(PIECE_BYTES));
    replicas.facts().map(pieces).max().unwrap_or(0)
}

/// The most documents that one worker may read without a pause: its share of a second's limit.
fn allowance(replicas: &Replicas) -> u64 {
    let settings = replicas.roster.settings();
    settings
        .rate_limit
        .map_or(u64::MAX, |limit| limit.get().div_ceil(settings.workers.get() as u64))
}

/// Whether a query over the whole collection would break the rate limit, unless it is streamed.
pub fn exceeds_rate_limit(replicas: &Replicas) -> bool {
    replicas.facts().any(|facts| facts.documents > allowance(replicas))
}

fn keeps_order(replicas: &Replicas) -> bool {
    replicas.facts().all(|facts| facts.keeps_order)
}

pub fn compare(replicas: &Replicas, part: &Part) -> Result<()> {
    if !replicas.has_documents_to_compare() {
        return Ok(());
    }
    let advance = |documents| replicas.roster.context.observer.advanced(documents);
    // A digest does not see the order of documents, and nothing can slow it down.
    let is_streamed =
        keeps_order(replicas) || (*part == Part::WHOLE && exceeds_rate_limit(replicas));
    let counts = if is_streamed {
        compare_entries(replicas, part, Purpose::All, &advance)?
    } else {
        let digests = replicas.read(|member, table| {
            table.digest(part, &|documents| {
                replicas.roster.pay(member, documents);
                advance(documents);
            })
        });
        // A collection that is absent for a moment has an empty digest, and only entries notice.
        let is_empty = digests.members.values().all(|digest| digest.count == 0);
        let may_be_absent = is_empty && replicas.facts().any(|facts| facts.documents > 0);
        if agree(&digests.members) && !may_be_absent {
            digests.members.into_iter().map(|(member, digest)| (member, digest.count)).collect()
        } else {
            compare_entries(replicas, part, Purpose::All, &|_| ())?
        }
    };
    let mut findings = replicas.findings.lock();
    for (member, count) in counts {
        *findings.documents.entry(member).or_default() += count;
    }
    Ok(())
}

/// Compares a part's keys and hashes, and returns how many documents each member has in it.
pub fn compare_entries(
    replicas: &Replicas,
    part: &Part,
    purpose: Purpose,
    advance: &(dyn Fn(u64) + Sync),
) -> Result<ByMember<u64>> {
    let Observed { members: scans, is_snapshot } = scan(replicas, part, advance);
    let mut doubts = Doubts::default();
    each_batch_of_disagreements(&scans, |batch| {
        if is_snapshot && purpose == Purpose::All {
            return explain::report(replicas, batch);
        }
        let mut different = Vec::new();
        for (seen, outcome) in look_up(replicas, batch) {
            match outcome {
                Outcome::Different(hashes) if purpose == Purpose::All => {
                    different.push(Disagreement { key: seen.key, hashes });
                }
                Outcome::Different(_) => {}
                Outcome::Agreed(_) if is_snapshot => different.push(seen),
                Outcome::Agreed(found) if *part == Part::WHOLE => doubts.consider(&seen, &found)?,
                Outcome::Agreed(_) => {}
                Outcome::Unsettled => replicas.remark(
                    Code::Written,
                    "some documents changed too often to be compared without a snapshot",
                ),
            }
        }
        explain::report(replicas, different)
    })?;
    doubts.resolve(replicas)?;
    if keeps_order(replicas) {
        compare_order(replicas, &scans)?;
    }
    Ok(scans.into_iter().map(|(member, scan)| (member, scan.documents)).collect())
}

/// One member's entries of a part.
pub struct Scan {
    entries: Log,
    documents: u64,
}

impl Scan {
    fn sorted(&self) -> Result<Sorted> {
        let mut sorter = Sorter::default();
        self.entries.each(|entry| sorter.push(entry))?;
        sorter.finish()
    }
}

/// Reads every member's entries of a part.
pub fn scan(replicas: &Replicas, part: &Part, advance: &(dyn Fn(u64) + Sync)) -> Observed<Scan> {
    let read = |member: MemberId, table: &dyn Table| {
        let mut scan = Scan { entries: Log::new(&Default::default()), documents: 0 };
        let pay = |documents| {
            replicas.roster.pay(member, documents);
            advance(documents);
        };
        table.entries(part, &mut |entry| {
            scan.documents += 1;
            if scan.documents.is_multiple_of(PACE) {
                pay(PACE);
            }
            scan.entries.push(entry)
        })?;
        pay(scan.documents % PACE);
        Ok(scan)
    };
    // A scan that the rate limit draws out would be wasted once it outlasts the servers' history.
    let is_drawn_out = *part == Part::WHOLE && exceeds_rate_limit(replicas);
    if is_drawn_out { replicas.read_live(read) } else { replicas.read(read) }
}

/// Walks all the members' entries together, and visits the keys under which they disagree, in order.
pub fn each_batch_of_disagreements(
    scans: &ByMember<Scan>,
    mut visit: impl FnMut(Vec<Disagreement>) -> Result<()>,
) -> Result<()> {
    let streams = scans.iter().map(|(member, scan)| Ok((*member, scan.sorted()?)));
    let mut streams = streams.collect::<Result<ByMember<Sorted>>>()?;
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    while let Some(first) =
        streams.values().filter_map(Sorted::peek).min_by(|a, b| sort::order(*a, *b))
    {
        let (key, mut hashes) = (first.key.owned(), Holdings::new());
        for (member, stream) in &mut streams {
            let own: &mut Option<Hashes> = hashes.entry(*member).or_default();
            while let Some(entry) = stream.peek().filter(|entry| entry.key == key.borrowed()) {
                own.get_or_insert_default().push(entry.hash);
                stream.advance()?;
            }
        }
        if !agree(&hashes) {
            batch_bytes += key.bytes.len();
            batch.push(Disagreement { key, hashes });
        }
        if batch.len() == BATCH_KEYS || batch_bytes >= BATCH_BYTES {
            batch_bytes = 0;
            visit(std::mem::take(&mut batch))?;
        }
    }
    visit(batch)
}

/// Looks keys up by `_id` until each has an outcome.
pub fn look_up(
    replicas: &Replicas,
    batch: Vec<Disagreement>,
) -> impl Iterator<Item = (Disagreement, Outcome<Hashes>)> {
    let keys = batch.iter().map(|seen| seen.key.clone()).collect();
    let mut outcomes = settle(replicas.roster, keys, |keys| {
        let points = Part::points(keys.iter().cloned());
        replicas.read(|member, table| {
            let mut found = BTreeMap::<Value, Hashes>::new();
            table.entries(&points, &mut |entry| {
                found.entry(entry.key.owned()).or_default().push(entry.hash);
                Ok(())
            })?;
            found.values_mut().for_each(|hashes| hashes.sort_unstable());
            replicas.roster.pay(member, keys.len() as u64);
            Ok(found)
        })
    });
    batch.into_iter().filter_map(move |seen| outcomes.remove(&seen.key).map(|it| (seen, it)))
}

/// Reports the members of a capped collection that have their common documents in another order.
fn compare_order(replicas: &Replicas, scans: &ByMember<Scan>) -> Result<()> {
    let first_out_of_order = |members: Sides<MemberId>| {
        let (streams, mut found) = (members.map(|_, it| scans[&it].sorted()).transpose()?, None);
        merge(streams, Some(Sorter::default()), &mut |mismatch| {
            if let Mismatch::Order(positions) = mismatch {
                found = Some(positions);
            }
            Ok(())
        })?;
        anyhow::Ok(found)
    };
    // Each member stands for its order by the first member that has that order.
    let mut orders = ByMember::<MemberId>::new();
    for &member in scans.keys() {
        let mut order = member;
        for (&earlier, _) in orders.iter().filter(|(earlier, order)| earlier == order) {
            if first_out_of_order(Sides { source: earlier, target: member })?.is_none() {
                order = earlier;
                break;
            }
        }
        orders.insert(member, order);
    }
    for dissent in dissents(&orders) {
        if let Some(positions) = first_out_of_order(dissent.representatives())? {
            let values = positions.map(|_, position| Some(position));
            replicas
                .report(&dissent, Kind::Metadata { property: "document order".into(), values })?;
        }
    }
    Ok(())
}
