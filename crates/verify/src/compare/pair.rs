//! A collection that is being compared, and what has been found in it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;

use super::workers::retry;
use super::{Run, metadata};
use crate::endpoint::{Content, Entry, Facts, Reading, Table};
use crate::report::{CollectionReport, Difference, Key, Kind, Verdict};
use crate::{Namespace, Side, Sides, Value, form};

/// One collection's report, which many workers add to.
pub struct Findings<'a> {
    pub run: &'a Run<'a>,
    report: Mutex<CollectionReport>,
}

impl<'a> Findings<'a> {
    pub fn new(run: &'a Run<'a>, names: &Sides<Namespace>) -> Self {
        let report = CollectionReport {
            namespace: names.source.clone(),
            target_namespace: (names.source != names.target).then(|| names.target.clone()),
            ..CollectionReport::default()
        };
        Self { run, report: Mutex::new(report) }
    }

    /// Does some of the work. If it fails, the collection cannot be the same.
    pub fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        if self.run.fatal.get().is_some() {
            return None;
        }
        work().map_err(|error| self.problem(format!("{error:#}"))).ok()
    }

    pub fn problem(&self, text: String) {
        // A dead server fails each of thousands of ranges, perhaps in different words.
        const MOST: usize = 5;
        let problems = &mut self.report.lock().remarks.problems;
        if problems.len() < MOST {
            problems.insert(text);
        }
    }

    pub fn caveat(&self, text: String) {
        self.report.lock().remarks.caveats.insert(text);
    }

    pub fn note(&self, text: String) {
        self.report.lock().remarks.notes.insert(text);
    }

    pub fn compared(&self, documents: Sides<u64>) {
        let total = &mut self.report.lock().documents;
        *total = Some(Sides::new(|side| total.unwrap_or_default()[side] + documents[side]));
    }

    pub fn metadata(&self, property: String, values: Sides<Option<Value>>) {
        self.difference(Kind::Metadata { property, values });
    }

    pub fn difference(&self, kind: Kind) {
        let mut report = self.report.lock();
        let tally = &mut report.differences;
        *match kind {
            Kind::Missing(_) => &mut tally.missing,
            Kind::Extra(_) => &mut tally.extra,
            Kind::Changed { .. } => &mut tally.changed,
            Kind::Metadata { .. } => &mut tally.metadata,
        } += 1;
        let (namespace, target_namespace) =
            (report.namespace.clone(), report.target_namespace.clone());
        drop(report);
        if let Err(error) =
            self.run.observer.found(Difference { namespace, target_namespace, kind })
        {
            self.run.fatal.get_or_init(|| error);
        }
    }

    pub fn report(&self) -> CollectionReport {
        let report = self.report.lock().clone();
        let different = report.differences.total() > 0;
        let state = if different { Verdict::Different } else { report.remarks.best_verdict() };
        let glanced = self.run.settings.depth != super::Depth::Full && report.documents.is_some();
        CollectionReport {
            state: if glanced { state.max(Verdict::Partial) } else { state },
            ..report
        }
    }
}

/// A collection's two tables.
pub struct Pair<'a> {
    pub findings: &'a Findings<'a>,
    pub tables: Sides<Box<dyn Table + 'a>>,
    pub reading: Reading,
    /// Whether it was read in ranges, which might miss something, and not whole.
    pub was_split: AtomicBool,
}

impl<'a> Pair<'a> {
    /// Compares the definitions, and gives the pair if it has documents to compare too.
    pub fn new(
        findings: &'a Findings<'a>,
        tables: Sides<Box<dyn Table + 'a>>,
        reading: Reading,
        contents: Sides<Content>,
    ) -> Option<Self> {
        let tables = form::apply(tables, &reading.rules);
        let estimates = Sides::new(|side| tables[side].facts().documents);
        findings.run.observer.estimated(&findings.report().namespace, estimates);
        let pair = Self { findings, tables, reading, was_split: AtomicBool::new(false) };
        let facts = pair.facts();
        if facts.source.identity.overlaps(&facts.target.identity) {
            findings.problem("the source and the target are one and the same collection".into());
            return None;
        }
        metadata::compare(findings, Sides::new(|side| &facts[side].metadata));
        if pair.reading.rules.field_order != findings.run.settings.rules.field_order
            && !pair.reading.buckets
        {
            findings.note("a time series does not keep field order, so that was ignored".into());
        }
        (contents.source != Content::Nothing).then_some(pair)
    }

    pub fn facts(&self) -> Sides<&Facts> {
        Sides::new(|side| self.tables[side].facts())
    }

    /// What reports call a document: the source's own key for it, whatever form it was matched in.
    pub fn key(&self, side: Side, entry: Entry) -> Key {
        let matched = entry.key.clone();
        let stored = || self.findings.attempt(|| self.tables.source.stored_key(entry));
        Key((side == Side::Source).then(stored).flatten().unwrap_or(matched))
    }

    /// Asks both tables at once, each until it answers.
    pub fn ask<T: Send>(
        &self,
        ask: impl Fn(Side, &dyn Table) -> Result<T> + Sync,
    ) -> Result<Sides<T>> {
        Sides::at_once(|side| retry(|| ask(side, &*self.tables[side]))).transpose()
    }

    /// Scans are not snapshots, so they prove nothing about data that changed meanwhile.
    pub fn check_for_writes(&self, side: Side) {
        let written =
            self.findings.attempt(|| retry(|| self.tables[side].was_written()).context(side));
        if written == Some(true) {
            let what = "written to during the run, or its primary changed";
            self.findings.caveat(format!("{side}: {what}; stop the writes and verify again"));
        }
    }

    /// Insures against ranges that leave a gap, by adding up their counts.
    pub fn check_coverage(&self) {
        let report = self.findings.report();
        let steady = report.remarks.best_verdict() == Verdict::Same;
        let Some(compared) = report.documents.filter(|_| steady && self.was_split.load(Relaxed))
        else {
            return;
        };
        self.findings.attempt(|| {
            self.ask(|side, table| {
                let (facts, compared) = (table.facts(), compared[side]);
                if !(facts.counted && facts.documents == compared) {
                    let count = table.count()?;
                    ensure!(
                        count == compared,
                        "it has {count} documents, but {compared} were read"
                    );
                }
                Ok(())
            })
        });
    }
}
