//! Finds the documents that a damaged `_id` index hides.
//!
//! Ranges and lookups follow that index. If it lacks a document that the other members have, they
//! show the document as missing. If it lacks one that only its own member has, they show nothing,
//! and it takes a count or a scan in stored order to find that.

use anyhow::{Context, Result};

use super::documents::{self, Hashes, Purpose};
use super::explain::Disagreement;
use super::pieces::Piece;
use super::replicas::Replicas;
use super::settle::{Holdings, Outcome, confirmations};
use super::vote::agree;
use crate::endpoint::Entry;
use crate::guard::Guard;
use crate::model::Code;
use crate::model::report::Tally;
use crate::sort::{self, Sorter};

/// How many more scans must show a document that lookups do not find, before it is taken for hidden
/// and not for one that is deleted and inserted again and again.
const RESCANS: u32 = 4;

/// Checks that the ranges of a collection have covered all of it, in the cheapest way that works.
pub fn check(replicas: &Replicas) -> Result<()> {
    let was_cut = replicas.findings.lock().was_cut;
    if !was_cut || !Guard::MembersCoverage.is_on() || !replicas.has_documents_to_compare() {
        return Ok(());
    }
    // No count is kept of what a filter selects, and a query for all of that could not be paced.
    if replicas.reading.filter.is_some() {
        let text = "under a filter, it was not searched for documents that an _id index lacks";
        replicas.remark(Code::NotCompared, text);
    } else if !ranges_add_up(replicas) && !counts_agree(replicas) {
        let text = "it was also read in stored order, to find documents that an _id index lacks";
        replicas.remark(Code::ReadTwice, text);
        let Tally { missing, extra, changed, .. } = replicas.findings.lock().differences;
        let purpose = if missing + extra + changed > 0 { Purpose::Unindexed } else { Purpose::All };
        documents::compare_entries(replicas, &Piece::whole(replicas), purpose, &|_| ())?;
    }
    Ok(())
}

/// Whether the count that each member keeps is what its ranges added up to. Under inserts and deletes
/// that can be so by chance, so it must be so many times in a row.
fn ranges_add_up(replicas: &Replicas) -> bool {
    let findings = replicas.findings.lock();
    // Live sums can differ by a write, which could then stand in for a hidden document.
    let (read, was_read_live) = (findings.documents.clone(), findings.was_read_live);
    drop(findings);
    if was_read_live && !agree(&read) {
        return false;
    }
    (0..confirmations()).all(|_| {
        replicas.roster.catch_up();
        replicas.open_tables(&replicas.members()).iter().all(|(member, table)| {
            table.facts().counted && Some(&table.facts().documents) == read.get(member)
        })
    })
}

/// Whether the ranges found no document that some member lacks, and a scan at one cluster time
/// counts as many on every member, and as many as its index has.
fn counts_agree(replicas: &Replicas) -> bool {
    let found = replicas.findings.lock().differences;
    if found.missing + found.extra > 0 {
        return false;
    }
    let counts = replicas.read_whole_at_snapshot(|member, table| {
        let count = table.served().context("it is not on a server")?.count_without_index()?;
        replicas.roster.pay(member, count);
        Ok((count, table.count()?))
    });
    counts.is_some_and(|counts| {
        agree(&counts) && counts.values().all(|(scanned, indexed)| scanned == indexed)
    })
}

/// The keys under which a live scan saw more documents than a later lookup found. Either those were
/// deleted in between, or the index lacks them.
#[derive(Default)]
pub struct Doubts {
    /// Each key, with a hash of what the scan saw.
    keys: Sorter,
    /// One of them, if there is any.
    example: Option<Disagreement>,
}

impl Doubts {
    /// Takes what a scan saw under a key, and what the members then agreed on in a lookup.
    pub fn consider(&mut self, seen: &Disagreement, found: &Holdings<Hashes>) -> Result<()> {
        if most_copies(&seen.hashes) > most_copies(found) && Guard::MembersDoubtLookups.is_on() {
            self.keys.push(entry_for(seen))?;
            self.example.get_or_insert_with(|| seen.clone());
        }
        Ok(())
    }

    /// Scans again while any doubt is left. A document that was deleted does not show again.
    pub fn resolve(mut self, replicas: &Replicas) -> Result<()> {
        for _ in 0..RESCANS {
            if self.example.is_none() {
                return Ok(());
            }
            self = self.rescan(replicas)?;
        }
        if let Some(Disagreement { key, hashes }) = &self.example {
            let has_most =
                |own: &Option<Hashes>| own.iter().flatten().count() == most_copies(hashes);
            let holders = hashes.iter().filter(|(_, own)| has_most(own));
            let holders =
                Vec::from_iter(holders.map(|(member, _)| replicas.roster.address(*member)));
            let text = format!(
                "scans of {} keep finding a document with _id {key} that a lookup does not, so the \
                 _id index may be damaged; run validate there",
                holders.join(", ")
            );
            replicas.remark(Code::CountMismatch, text);
        }
        Ok(())
    }

    /// The doubts that another scan and lookup leave as they were.
    fn rescan(self, replicas: &Replicas) -> Result<Self> {
        let (mut earlier, mut left) = (self.keys.finish()?, Self::default());
        let scans = documents::scan(replicas, &Piece::whole(replicas), &|_| ()).members;
        documents::each_batch_of_disagreements(&scans, |batch| {
            let mut repeated = Vec::new();
            for seen in batch {
                let entry = entry_for(&seen);
                while earlier.peek().is_some_and(|doubt| sort::order(doubt, entry).is_lt()) {
                    earlier.advance()?;
                }
                if earlier.peek() == Some(entry) {
                    repeated.push(seen);
                }
            }
            for (seen, outcome) in documents::look_up(replicas, repeated) {
                if let Outcome::Agreed(found) = outcome {
                    left.consider(&seen, &found)?;
                }
            }
            Ok(())
        })?;
        Ok(left)
    }
}

fn most_copies(hashes: &Holdings<Hashes>) -> usize {
    hashes.values().flatten().map(Vec::len).max().unwrap_or(0)
}

/// An entry that is equal only if the members have the same documents under the key as before.
fn entry_for(seen: &Disagreement) -> Entry<&[u8]> {
    let mut bytes = Vec::new();
    for (member, own) in &seen.hashes {
        for hash in own.iter().flatten() {
            bytes.extend(member.to_le_bytes().into_iter().chain(hash.to_le_bytes()));
        }
    }
    Entry::new(seen.key.borrowed(), bsonhash::fnv1a_64(&bytes), 0)
}
