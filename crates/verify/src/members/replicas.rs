//! One collection, open on every member that has it, and what has been found in it so far.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::pieces;
use super::report::MemberDifference;
use super::roster::{ByMember, MemberId, Roster};
use super::settle::{Observed, Outcome};
use super::vote::{Dissent, dissents};
use crate::endpoint::{Content, Facts, Listing, Part, Reading, Table};
use crate::guard::Guard;
use crate::model::acceptance::PropertyDifference;
use crate::model::report::{Difference, Kind, Tally};
use crate::model::{Code, Criteria, Namespace, Provenance, Remarks, Sides, Value, source_tag};

/// How many times, each at a new cluster time, a read is tried as a snapshot.
const SNAPSHOT_TRIES: u32 = 2;

pub struct Replicas<'a> {
    pub roster: &'a Roster<'a>,
    pub namespace: Namespace,
    pub reading: Reading,
    pub listings: ByMember<&'a Listing>,
    pub tables: ByMember<Box<dyn Table + 'a>>,
    pub findings: Mutex<Findings>,
    size: Mutex<Size>,
    /// Set once a snapshot read of all of it has outlasted a member's history.
    outlasts_history: AtomicBool,
}

/// How much a collection holds, whatever the filter.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub documents: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Findings {
    pub differences: Tally,
    pub remarks: Remarks,
    /// The error after which a member was no longer asked about this collection.
    pub failures: ByMember<String>,
    /// How many documents the pieces had.
    pub documents: ByMember<u64>,
    /// Whether it was cut into ranges.
    pub was_cut: bool,
    /// Whether some documents were read at no one cluster time.
    pub was_read_live: bool,
    /// The members that differ from a majority.
    pub odd_members: BTreeSet<MemberId>,
    /// Whether the members disagree on something without a majority.
    pub lacks_majority: bool,
}

impl<'a> Replicas<'a> {
    /// Opens the collection, and reports the members that lack it or have another type of it.
    pub fn open(
        roster: &'a Roster<'a>,
        namespace: &Namespace,
        listed: &'a Outcome<Listing>,
    ) -> Result<Self> {
        let mut replicas = Self {
            roster,
            namespace: namespace.clone(),
            reading: Reading::default(),
            listings: ByMember::new(),
            tables: ByMember::new(),
            findings: Mutex::default(),
            size: Mutex::default(),
            outlasts_history: AtomicBool::new(false),
        };
        let (Outcome::Agreed(listed) | Outcome::Different(listed)) = listed else {
            return Ok(replicas);
        };
        let contents =
            listed.iter().map(|(member, it)| (*member, it.as_ref().map(|it| it.content)));
        let contents = ByMember::from_iter(contents);
        for dissent in dissents(&contents) {
            let values = dissent.of(&contents).map(|_, it| it.map(|it| Value::of(it.name())));
            replicas.report(
                &dissent,
                Kind::Metadata { property: PropertyDifference::COLLECTION.into(), values },
            )?;
        }
        // The members that have the most common type of it are compared further.
        let present = || contents.values().flatten().copied();
        let content = present().max_by_key(|content| present().filter(|it| it == content).count());
        for (member, listing) in listed {
            let listing = listing.as_ref().filter(|listing| Some(listing.content) == content);
            replicas.listings.extend(listing.map(|listing| (*member, listing)));
        }
        replicas.reading = replicas.reading_for(content == Some(Content::Measurements));
        replicas.tables = replicas.open_tables(&Vec::from_iter(replicas.listings.keys().copied()));
        Ok(replicas)
    }

    /// Members replicate a time series bucket by bucket, so its buckets are what is compared.
    fn reading_for(&self, is_time_series: bool) -> Reading {
        let criteria = self.roster.settings().comparison.criteria_for(&self.namespace);
        if !is_time_series {
            return Reading {
                rules: criteria.rules,
                filter: criteria.filter,
                ..Reading::default()
            };
        }
        if criteria != Criteria::default() {
            let text = "its buckets were compared whole, with no filter and no field ignored";
            self.remark(Code::TimeSeries, text);
        }
        Reading { buckets: true, ..Reading::default() }
    }

    /// Opens it afresh on some members.
    pub fn open_tables(&self, members: &[MemberId]) -> ByMember<Box<dyn Table + 'a>> {
        self.open_for(members, &self.reading)
    }

    /// The same with no filter, to find bounds among all its keys.
    pub fn open_unfiltered(&self, members: &[MemberId]) -> ByMember<Box<dyn Table + 'a>> {
        self.open_for(members, &Reading { filter: None, ..self.reading.clone() })
    }

    fn open_for(&self, members: &[MemberId], reading: &Reading) -> ByMember<Box<dyn Table + 'a>> {
        let tables = self.without_failures(self.roster.ask(members, |member, server| {
            server.endpoint().open(self.listings[&member], reading)
        }));
        let mut size = self.size.lock();
        for facts in tables.values().map(|table| table.facts()) {
            size.documents = size.documents.max(facts.documents);
            size.bytes = size.bytes.max(facts.bytes);
        }
        tables
    }

    /// The most that any member had when it was opened, at first or afresh. It never shrinks.
    pub fn size(&self) -> Size {
        *self.size.lock()
    }

    /// The members that it is still being compared on.
    pub fn members(&self) -> Vec<MemberId> {
        let findings = self.findings.lock();
        let mut members = self.roster.present();
        members.retain(|it| self.tables.contains_key(it) && !findings.failures.contains_key(it));
        members
    }

    /// Whether it has documents of its own, on members that can be compared with each other.
    pub fn has_documents_to_compare(&self) -> bool {
        self.members().len() > 1 && self.listings.values().all(|it| it.content != Content::Nothing)
    }

    pub fn facts(&self) -> impl Iterator<Item = &Facts> {
        self.tables.values().map(|table| table.facts())
    }

    /// Whether the order of its documents counts.
    pub fn keeps_order(&self) -> bool {
        self.facts().all(|facts| facts.keeps_order)
    }

    /// About how many documents will be read.
    pub fn documents_on_all_members(&self) -> u64 {
        if self.has_documents_to_compare() { self.facts().map(|it| it.documents).sum() } else { 0 }
    }

    /// Reads every member at one cluster time, if they can all be read at one of a few fresh times.
    ///
    /// A server refuses a snapshot if its history does not reach back that far, if the collection
    /// was altered since, or for some kinds of collection. Any other failure shows again when the
    /// members are read live.
    fn read_snapshot<T: Send>(
        &self,
        is_whole: bool,
        read: impl Fn(MemberId, &dyn Table) -> Result<T> + Sync,
    ) -> Option<ByMember<T>> {
        for _ in 0..SNAPSHOT_TRIES {
            if is_whole
                && (self.outlasts_history.load(Relaxed) || pieces::is_too_large_at_once(self))
            {
                return None;
            }
            let time = self.roster.snapshot_time()?;
            let results = self.roster.ask(&self.members(), |member, server| {
                let table = self.tables[&member].at(time)?.context("it has no snapshots")?;
                let result = read(member, &*table);
                if is_whole && result.as_ref().is_err_and(|it| server.is_snapshot_too_old(it)) {
                    self.outlasts_history.store(true, Relaxed);
                }
                result
            });
            let results = results.into_iter().map(|(member, result)| Ok((member, result?)));
            if let Ok(values) = results.collect::<Result<_>>() {
                return Some(values);
            }
        }
        None
    }

    /// Reads the whole collection at one cluster time, unless that is known to take too long.
    pub fn read_whole_at_snapshot<T: Send>(
        &self,
        read: impl Fn(MemberId, &dyn Table) -> Result<T> + Sync,
    ) -> Option<ByMember<T>> {
        self.read_snapshot(true, read)
    }

    /// Reads every member as it is now, once they have all caught up.
    fn read_live<T: Send>(
        &self,
        read: impl Fn(MemberId, &dyn Table) -> Result<T> + Sync,
    ) -> Observed<T> {
        self.roster.catch_up();
        self.findings.lock().was_read_live = true;
        let is_snapshot = !Guard::MembersTellLiveReads.is_on();
        Observed { members: self.ask(&self.members(), read), is_snapshot }
    }

    /// Reads a few documents of every member: at one cluster time if possible, and otherwise live.
    pub fn read<T: Send>(
        &self,
        read: impl Fn(MemberId, &dyn Table) -> Result<T> + Sync,
    ) -> Observed<T> {
        self.read_part(&Part::Points(Vec::new()), read)
    }

    /// The same for a part, which can be the whole collection.
    pub fn read_part<T: Send>(
        &self,
        part: &Part,
        read: impl Fn(MemberId, &dyn Table) -> Result<T> + Sync,
    ) -> Observed<T> {
        match self.read_snapshot(*part == Part::WHOLE, &read) {
            Some(members) => Observed { members, is_snapshot: true },
            None => self.read_live(read),
        }
    }

    /// Makes a request to some members' tables at once.
    pub fn ask<T: Send>(
        &self,
        members: &[MemberId],
        request: impl Fn(MemberId, &dyn Table) -> Result<T> + Sync,
    ) -> ByMember<T> {
        let ask = |member, _| request(member, &*self.tables[&member]);
        self.without_failures(self.roster.ask(members, ask))
    }

    /// Records the failures, which end the comparison of this collection on those members.
    fn without_failures<T>(&self, results: ByMember<Result<T>>) -> ByMember<T> {
        let (mut values, mut findings) = (ByMember::new(), self.findings.lock());
        for (member, result) in results {
            match result {
                Ok(value) => _ = values.insert(member, value),
                Err(error) => _ = findings.failures.insert(member, format!("{error:#}")),
            }
        }
        values
    }

    pub fn remark(&self, code: Code, text: impl Into<String>) {
        self.findings.lock().remarks.add(code, text);
    }

    /// What keeps `repair` from misusing a line of the diff file.
    fn provenance(&self, dissent: &Dissent) -> Provenance {
        let source = &self.roster.set.members[dissent.representatives().source].server;
        let source = source.as_ref().map(|server| server.endpoint().describe());
        let criteria = self.roster.settings().comparison.criteria_for(&self.namespace);
        Provenance {
            source_tag: source_tag(&source.unwrap_or_default()),
            left_out: criteria.left_out(),
        }
    }

    /// Counts a difference, and passes it on to the observer.
    pub fn report(&self, dissent: &Dissent, kind: Kind) -> Result<()> {
        let mut findings = self.findings.lock();
        findings.differences.add(&kind);
        if dissent.has_majority {
            findings.odd_members.extend(&dissent.members.target);
        } else {
            findings.lacks_majority = true;
        }
        drop(findings);
        let addresses = |members: &[MemberId]| {
            members.iter().map(|member| self.roster.address(*member).to_owned()).collect()
        };
        let difference = Difference::new(&Sides::new(|_| self.namespace.clone()), kind);
        self.roster.context.observer.found(MemberDifference {
            difference: difference.found_by(&self.provenance(dissent)),
            replica_set: self.roster.set.name.clone(),
            source_members: addresses(&dissent.members.source),
            target_members: addresses(&dissent.members.target),
            majority: dissent.has_majority,
        })
    }
}
