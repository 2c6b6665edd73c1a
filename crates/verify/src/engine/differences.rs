//! The rule for when a difference counts.
//!
//! A plain run reports each one as it is found. A run with a state keeps them in the journal, where
//! a recheck can clear them, and reports what is left at the end. An export's follower holds each
//! one until it has lasted too long.

use std::collections::BTreeMap;

use anyhow::Result;

use super::refresh::Known;
use super::scheduler::Scheduler;
use super::{Mode, listed};
use crate::journal::{Id, Unit};
use crate::model::report::{Difference, Kind, Tally};
use crate::model::{Namespace, Provenance, Sides, source_tag};

/// The differences that have been reported: each collection's names and counts, by its name on the
/// target.
pub type Tallies = BTreeMap<Namespace, (Sides<Namespace>, Tally)>;

impl Scheduler<'_, '_> {
    /// Takes the differences between a collection's definitions. `is_new_scan` says whether its
    /// documents are about to be compared too.
    pub(super) fn found_in_definitions(
        &mut self,
        id: Id,
        known: &Known,
        found: Vec<Kind>,
        is_new_scan: bool,
    ) -> Result<()> {
        match self.mode {
            Mode::Once => self.report(&known.names, found),
            Mode::Resumable(_) | Mode::UntilCutover(..) => {
                self.journal.found_in_definitions(id, &found, self.wall_clock())
            }
            Mode::Trailing(..) if is_new_scan || known.pair.is_none() => {
                self.lag.begin_comparison(&known.names.target);
                self.hold(&known.names, found)
            }
            Mode::Trailing(..) => Ok(()),
        }
    }

    pub(super) fn found_by_scan(&mut self, unit: &Unit, found: Vec<Kind>) -> Result<()> {
        let names = |scheduler: &Self| scheduler.collections[&unit.collection].names.clone();
        match self.mode {
            Mode::Once => self.report(&names(self), found),
            Mode::Resumable(_) | Mode::UntilCutover(..) => {
                self.rechecks.note_new_keys();
                self.journal.found_by_scan(unit, &found, self.wall_clock())
            }
            Mode::Trailing(..) => self.hold(&names(self), found),
        }
    }

    /// Holds differences back, since they may only be lag. Those that do not fit count at once.
    fn hold(&mut self, names: &Sides<Namespace>, found: Vec<Kind>) -> Result<()> {
        let left_over = self.lag.hold(&names.target, found);
        self.report(names, left_over)
    }

    /// Makes differences count, and tells the observer of them, unless they are accepted.
    pub(super) fn report(
        &mut self,
        names: &Sides<Namespace>,
        found: impl IntoIterator<Item = Kind>,
    ) -> Result<()> {
        let mut counted = Vec::new();
        for kind in found {
            if listed::is_wanted(self.context, names, &kind)? && !self.accept(names, &kind) {
                counted.push(kind);
            }
        }
        if counted.is_empty() {
            return Ok(());
        }
        let provenance = Provenance {
            source_tag: source_tag(&self.context.endpoints.source.describe()),
            left_out: self.context.settings.comparison.criteria_for(&names.source).left_out(),
        };
        let first = || (names.clone(), Tally::default());
        let (_, tally) = self.tallies.entry(names.target.clone()).or_insert_with(first);
        counted.into_iter().try_for_each(|kind| {
            tally.add(&kind);
            match kind {
                Kind::Expired(_) => Ok(()),
                kind => {
                    self.context.observer.found(Difference::new(names, kind).found_by(&provenance))
                }
            }
        })
    }
}
