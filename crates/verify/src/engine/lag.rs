//! What is out of step while an export is followed, and for how long it has been.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use anyhow::{Result, ensure};

use super::refresh::Known;
use crate::endpoint::feed::{self, Effect};
use crate::endpoint::form::Form;
use crate::model::report::{Change, Key, Kind};
use crate::model::{Namespace, Side, Sides, Value, raw};

/// The most differences that wait in memory for the export to catch up.
const MOST_WAITING: usize = 500_000;

/// A document's key, or else a property of a collection.
type Subject = (Option<Value>, String);

/// Collections go by their names on the target.
#[derive(Default)]
pub struct LagTracker {
    collections: BTreeMap<Namespace, Tracked>,
    /// How many subjects are out of step, and how many differences are held, in all collections.
    size: usize,
    /// How many failures a later comparison found to be in step.
    pub repaired: u64,
}

#[derive(Default)]
struct Tracked {
    out_of_step: BTreeMap<Subject, OutOfStep>,
    /// What the comparison under way has found, if one is.
    held: Option<Vec<Kind>>,
    /// The target's catalog record at the last comparison, if only what is newer need be compared.
    compared: Option<Vec<u8>>,
    /// How many documents the first comparison covered.
    first_count: Option<Sides<u64>>,
}

struct OutOfStep {
    /// When the export last had news of it, or else when the source first had. News that leaves a
    /// flaw as it was does not count.
    since: Duration,
    flaws: Vec<Flaw>,
    /// What the last comparison found. It is absent if no row has come to compare.
    found: Option<Box<Kind>>,
    has_failed: bool,
}

/// A field that every row since some time has lacked, had too many, had in another type, or had
/// cut short.
///
/// A value is no flaw, since that of a busy document is behind in every row.
struct Flaw {
    path: String,
    change: Change,
    since: Duration,
}

fn flaws(kind: &Kind, before: &[Flaw], now: Duration) -> Vec<Flaw> {
    let Kind::Changed { fields, .. } = kind else { return Vec::new() };
    let fields = fields.iter();
    fields
        .filter(|it| {
            matches!(it.change, Change::Missing | Change::Extra | Change::Type | Change::CutShort)
        })
        .map(|field| {
            let known = before.iter().find(|it| it.path == field.path && it.change == field.change);
            let since = known.map_or(now, |it| it.since);
            Flaw { path: field.path.clone(), change: field.change, since }
        })
        .collect()
}

fn subject(kind: &Kind) -> Subject {
    match kind {
        Kind::Metadata { property, .. } => (None, property.clone()),
        _ => (kind.key().cloned(), String::new()),
    }
}

impl LagTracker {
    /// How many subjects are out of step, and have not yet been for too long.
    pub fn waiting(&self) -> usize {
        let all = self.collections.values().flat_map(|tracked| tracked.out_of_step.values());
        all.filter(|it| !it.has_failed).count()
    }

    pub fn compared_before(&self, collection: &Namespace) -> Option<Vec<u8>> {
        self.collections.get(collection)?.compared.clone()
    }

    /// Makes a collection's next comparison cover all of it.
    pub fn compare_whole(&mut self, collection: &Namespace) {
        if let Some(tracked) = self.collections.get_mut(collection) {
            tracked.compared = None;
        }
    }

    pub fn first_count(&self, collection: &Namespace) -> Option<Sides<u64>> {
        self.collections.get(collection)?.first_count
    }

    /// Expects a row for each document that changed on the source.
    pub fn expect(
        &mut self,
        collection: &Namespace,
        changes: &[feed::Change],
        now: Duration,
    ) -> Result<()> {
        let tracked = self.collections.entry(collection.clone()).or_default();
        for change in changes {
            let (Effect::Document(id) | Effect::Deleted(id)) = &change.effect else { continue };
            tracked.out_of_step.entry((Some(id.clone()), String::new())).or_insert_with(|| {
                self.size += 1;
                OutOfStep { since: now, flaws: Vec::new(), found: None, has_failed: false }
            });
        }
        ensure!(
            self.size <= 2 * MOST_WAITING,
            "the export is too far behind to follow, by a million documents"
        );
        Ok(())
    }

    /// Starts to hold a collection's differences, in place of those of an unfinished comparison.
    pub fn begin_comparison(&mut self, collection: &Namespace) {
        let tracked = self.collections.entry(collection.clone()).or_default();
        self.size -= tracked.held.replace(Vec::new()).map_or(0, |held| held.len());
    }

    /// Holds differences until their comparison ends. Returns those for which there is no room.
    pub fn hold(&mut self, collection: &Namespace, mut found: Vec<Kind>) -> Vec<Kind> {
        let left_over = found.split_off(found.len().min(MOST_WAITING.saturating_sub(self.size)));
        self.size += found.len();
        let tracked = self.collections.entry(collection.clone()).or_default();
        tracked.held.get_or_insert_default().extend(found);
        left_over
    }

    /// Ends a collection's comparison, if one is under way. Its findings take the place of what was
    /// known of the documents that it covered.
    pub fn settle(
        &mut self,
        collection: &Namespace,
        known: &Known,
        documents: Sides<u64>,
        now: Duration,
    ) -> Result<()> {
        let Some(tracked) = self.collections.get_mut(collection) else { return Ok(()) };
        let Some(found) = tracked.held.take() else { return Ok(()) };
        let out_of_step = &mut tracked.out_of_step;
        self.size -= found.len() + out_of_step.len();
        let form = known.pair.as_ref().and_then(|pair| pair.form());
        let mut in_step = covered(out_of_step, form.as_deref())?;
        for kind in found {
            let subject = subject(&kind);
            in_step.remove(&subject);
            let before = out_of_step.get(&subject);
            let has_failed = before.is_some_and(|it| it.has_failed);
            let flaws = flaws(&kind, before.map_or(&[], |it| &it.flaws), now);
            let since = flaws.iter().map(|it| it.since).fold(now, Duration::min);
            out_of_step
                .insert(subject, OutOfStep { since, flaws, found: Some(kind.into()), has_failed });
        }
        let in_step = in_step.iter().filter_map(|subject| out_of_step.remove(subject));
        self.repaired += in_step.filter(|it| it.has_failed).count() as u64;
        self.size += out_of_step.len();

        let listing = known.listings.target.as_ref().filter(|_| known.pair.is_some());
        tracked.compared = listing.map(|listing| listing.record.clone());
        tracked.first_count = tracked.first_count.or(listing.map(|_| documents));
        Ok(())
    }

    /// Fails what has been out of step since before a time. Each fails once, until it is repaired.
    pub fn take_overdue(&mut self, before: Duration) -> Vec<(Namespace, Kind)> {
        let mut overdue = Vec::new();
        for (collection, tracked) in &mut self.collections {
            for ((id, _), late) in &mut tracked.out_of_step {
                if late.has_failed || late.since >= before {
                    continue;
                }
                late.has_failed = true;
                let unexported =
                    || Some(Kind::Changed { key: Key(id.clone()?), fields: Vec::new() });
                let kind = late.found.take().map(|kind| *kind).or_else(unexported);
                overdue.extend(kind.map(|kind| (collection.clone(), kind)));
            }
        }
        overdue
    }
}

/// The subjects that a comparison in this form covered. Unless the form lists keys, that is all.
fn covered(
    subjects: &BTreeMap<Subject, OutOfStep>,
    form: Option<&dyn Form>,
) -> Result<HashSet<Subject>> {
    let Some((form, only)) = form.and_then(|form| Some((form, form.only()?))) else {
        return Ok(subjects.keys().cloned().collect());
    };
    let (mut covered, mut by_key) = (HashSet::new(), BTreeMap::<Value, Vec<&Subject>>::new());
    for subject in subjects.keys() {
        let Some(id) = &subject.0 else {
            covered.insert(subject.clone());
            continue;
        };
        // An extra row is known by its key in the form already.
        let document = raw::object([("_id", id.borrowed())]).bytes;
        for key in [form.shape(Side::Source, &document, &mut Vec::new())?, id.clone()] {
            by_key.entry(key).or_default().push(subject);
        }
    }
    for key in only {
        covered.extend(by_key.remove(&key?).into_iter().flatten().cloned());
    }
    Ok(covered)
}
