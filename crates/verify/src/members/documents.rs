//! Compares one piece of a collection: first digests, then keys and hashes.

use std::collections::BTreeMap;

use anyhow::Result;

use super::coverage::Doubts;
use super::explain::{self, Disagreement};
use super::order;
use super::pieces::{self, Piece};
use super::replicas::Replicas;
use super::roster::{ByMember, MemberId};
use super::settle::{Holdings, Observed, Outcome, settle};
use super::vote::agree;
use crate::endpoint::{PACE, Part, Table};
use crate::model::{Code, Value};
use crate::sort::log::Log;
use crate::sort::{self, Sorted, Sorter};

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

pub fn compare(replicas: &Replicas, piece: &Piece) -> Result<()> {
    if !replicas.has_documents_to_compare() {
        return Ok(());
    }
    let part = &piece.part;
    let advance = |documents| replicas.roster.context.observer.advanced(documents);
    // A digest does not see the order of documents, and nothing can slow it down.
    let is_streamed =
        replicas.keeps_order() || (*part == Part::WHOLE && pieces::is_too_large_at_once(replicas));
    let counts = if is_streamed {
        compare_entries(replicas, piece, Purpose::All, &advance)?
    } else {
        let digests = replicas.read_part(part, |member, table| {
            let digest = table.digest(part, &|documents| {
                replicas.roster.pay(member, documents);
                advance(documents);
            })?;
            replicas.roster.pay(member, filtered_out(replicas, piece, digest.count));
            Ok(digest)
        });
        // A collection that is absent for a moment has an empty digest, and only entries notice.
        let is_empty = digests.members.values().all(|digest| digest.count == 0);
        let may_be_absent = is_empty && replicas.facts().any(|facts| facts.documents > 0);
        if agree(&digests.members) && !may_be_absent {
            digests.members.into_iter().map(|(member, digest)| (member, digest.count)).collect()
        } else {
            compare_entries(replicas, piece, Purpose::All, &|_| ())?
        }
    };
    let mut findings = replicas.findings.lock();
    for (member, count) in counts {
        *findings.documents.entry(member).or_default() += count;
    }
    Ok(())
}

/// About how many documents of a piece a server read, beside those that the filter selected.
fn filtered_out(replicas: &Replicas, piece: &Piece, selected: u64) -> u64 {
    if replicas.reading.filter.is_some() { piece.documents.saturating_sub(selected) } else { 0 }
}

/// Compares a piece's keys and hashes, and returns how many documents each member has in it.
pub fn compare_entries(
    replicas: &Replicas,
    piece: &Piece,
    purpose: Purpose,
    advance: &(dyn Fn(u64) + Sync),
) -> Result<ByMember<u64>> {
    let Observed { members: scans, is_snapshot } = scan(replicas, piece, advance);
    let is_whole = piece.part == Part::WHOLE;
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
                Outcome::Agreed(found) if is_whole => doubts.consider(&seen, &found)?,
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
    let counts = scans.iter().map(|(member, scan)| (*member, scan.documents)).collect();
    if replicas.keeps_order() {
        order::compare(replicas, Observed { members: scans, is_snapshot })?;
    }
    Ok(counts)
}

/// One member's entries of a part.
pub struct Scan {
    entries: Log,
    documents: u64,
}

impl Scan {
    pub fn sorted(&self) -> Result<Sorted> {
        let mut sorter = Sorter::default();
        self.entries.each(|entry| sorter.push(entry))?;
        sorter.finish()
    }

    /// The key of the document at a position in stored order.
    pub fn key_at(&self, position: &Value) -> Result<Option<Value>> {
        let (position, mut key) = (position.integer(), None);
        self.entries.each(|entry| {
            if Some(entry.locator as i64) == position {
                key = Some(entry.key.owned());
            }
            Ok(())
        })?;
        Ok(key)
    }
}

/// Reads every member's entries of a piece.
pub fn scan(replicas: &Replicas, piece: &Piece, advance: &(dyn Fn(u64) + Sync)) -> Observed<Scan> {
    replicas.read_part(&piece.part, |member: MemberId, table: &dyn Table| {
        let mut scan = Scan { entries: Log::new(&Default::default()), documents: 0 };
        let pay = |documents| {
            replicas.roster.pay(member, documents);
            advance(documents);
        };
        table.entries(&piece.part, &mut |entry| {
            scan.documents += 1;
            if scan.documents.is_multiple_of(PACE) {
                pay(PACE);
            }
            scan.entries.push(entry)
        })?;
        pay(scan.documents % PACE);
        // A query that finds nothing is sent again, once the collection is known to be there.
        let queries = if scan.documents == 0 { 2 } else { 1 };
        replicas.roster.pay(member, queries * filtered_out(replicas, piece, scan.documents));
        Ok(scan)
    })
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
