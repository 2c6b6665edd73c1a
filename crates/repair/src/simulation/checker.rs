//! Holds each write and each run's outcome against the true history. It shares no logic with the code
//! that it checks.

use std::collections::BTreeSet;

use bsonhash_verify::model::Value;

use super::Outcomes;
use super::world::{Company, Store, is_duplicate, is_invalid, takes_two_steps};
use crate::change::{Change, Documents};
use crate::report::{Outcome, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    DryRun,
    Repair,
    Undo,
}

/// What some seed must bring about, or the simulation would not test it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rare {
    TornRecord,
    Overtaken,
    InsertTakenBack,
    FirstStepTakenBack,
    Duplicate,
    ChangedSince,
    NotListedAsExtra,
}

impl Rare {
    pub const ALL: [Self; 7] = [
        Self::TornRecord,
        Self::Overtaken,
        Self::InsertTakenBack,
        Self::FirstStepTakenBack,
        Self::Duplicate,
        Self::ChangedSince,
        Self::NotListedAsExtra,
    ];
}

pub struct Checker {
    pub phase: Phase,
    pub deletes_extra: bool,
    pub reached: BTreeSet<Rare>,
    /// The keys that the diff file lists as extra.
    pub extra: BTreeSet<Value>,
    /// The key that this process has deleted as the first of two steps.
    pub gap: Option<Value>,
    /// What was planted on the target, with the application's writes since.
    theirs: Store,
    /// The documents that a repair has written.
    ours: BTreeSet<Vec<u8>>,
}

impl Checker {
    pub fn new(deletes_extra: bool) -> Self {
        Self {
            phase: Phase::DryRun,
            deletes_extra,
            reached: BTreeSet::new(),
            extra: BTreeSet::new(),
            gap: None,
            theirs: Store::new(),
            ours: BTreeSet::new(),
        }
    }

    pub fn expect_back(&mut self, planted: Store) {
        self.theirs = planted;
    }

    pub fn application_wrote(&mut self, key: &Value, documents: &Documents) {
        self.theirs.insert(key.clone(), documents.clone());
    }

    pub fn check_write(&mut self, change: &Change, synced: &[u8]) {
        let Change { key, before, after, .. } = change;
        let removed = || before.iter().filter(|document| !after.contains(document));
        assert_ne!(self.phase, Phase::DryRun, "a dry run writes {key}");
        if self.phase == Phase::Undo {
            return;
        }
        for document in removed() {
            let is_saved = synced.windows(document.len()).any(|bytes| bytes == document);
            assert!(is_saved, "{key} is written before its old document is on disk");
        }
        let may_delete = self.deletes_extra && (self.extra.contains(key) || !after.is_empty());
        if after.len() < before.len() && !may_delete && !takes_two_steps(&before[0]) {
            assert!(removed().any(|it| self.ours.contains(it)), "{key} is deleted without leave");
            self.reached.insert(Rare::InsertTakenBack);
        }
        match change.is_restoring {
            true => _ = self.reached.insert(Rare::FirstStepTakenBack),
            false => self.ours.extend(after.iter().cloned()),
        }
    }

    /// Where nobody else writes, the write after the first of two steps must be the second.
    pub fn check_steps(&mut self, Change { key, after, .. }: &Change) {
        assert!(
            self.gap.take().is_none_or(|gap| gap == *key),
            "{key} is written between two steps"
        );
        let is_first = self.phase == Phase::Repair && after.is_empty() && !self.extra.contains(key);
        self.gap = is_first.then(|| key.clone());
    }

    /// Once the copier has caught up, no key may differ unless the run said so, for a true reason.
    pub fn check_repair(
        &mut self,
        source: &Store,
        target: &Store,
        outcomes: &Outcomes,
        company: Company,
    ) {
        for (key, outcome) in outcomes {
            let (wanted, held) = (source.get(key), target.get(key));
            let count = |documents: Option<&Documents>| documents.map_or(0, Vec::len);
            let is_true = match (outcome, company) {
                (_, Company::Application) => held == wanted || held == self.theirs.get(key),
                (Outcome::Done(_) | Outcome::Unneeded, _) => held == wanted,
                (Outcome::Left(Reason::NeedsDelete), Company::Copier) => !self.deletes_extra,
                (Outcome::Left(Reason::NotListedAsExtra), Company::Copier) => {
                    self.reached.insert(Rare::NotListedAsExtra);
                    !self.extra.contains(key)
                }
                // Nothing stale of our own may be passed off as somebody else's.
                (Outcome::Left(Reason::Unlisted), Company::Copier) => {
                    held == wanted || !held.is_some_and(|held| self.ours.contains(&held[0]))
                }
                (Outcome::Left(Reason::NeedsDelete), _) => {
                    !self.deletes_extra && count(held) > count(wanted)
                }
                (Outcome::Left(Reason::Validator), _) => is_invalid(&wanted.unwrap()[0]),
                (Outcome::Left(Reason::Duplicate(_)), _) => {
                    self.reached.insert(Rare::Duplicate);
                    is_duplicate(target, key, &wanted.unwrap()[0])
                }
                (Outcome::Left(reason), _) => {
                    *reason == Reason::KeepsChanging && company == Company::Copier
                }
            };
            assert!(is_true, "{key} ended as {outcome:?}");
        }
    }

    /// The target must be as it was planted, but for the application's writes.
    pub fn check_undo(&mut self, target: &Store, outcomes: &Outcomes, company: Company) {
        for key in target.keys().chain(self.theirs.keys()) {
            assert!(target.get(key) == self.theirs.get(key), "{key} is not undone");
        }
        for (key, outcome) in outcomes {
            if let Outcome::Left(reason) = outcome {
                let is_true = *reason == Reason::ChangedSince && company == Company::Application;
                assert!(is_true, "{key} ended as {outcome:?}");
                self.reached.insert(Rare::ChangedSince);
            }
        }
    }
}
