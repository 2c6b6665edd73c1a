//! A collection's two tables, and the checks that concern all of it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};

use super::findings::Findings;
use super::workers::retry;
use super::{Run, metadata, plan, shaped};
use crate::model::endpoint::{Aspect, Content, Entry, Facts, Listing, Reading, Stamp, Table};
use crate::model::report::Key;
use crate::model::{Rules, Side, Sides};

pub const STOP_OR_FOLLOW: &str = "stop the writes and verify again, or use --follow";

/// A collection's two tables in one form, for any number of pairs to read.
pub struct Tables<'a> {
    sides: Sides<Arc<dyn Table + 'a>>,
    reading: Reading,
    has_documents: bool,
}

impl<'a> Tables<'a> {
    pub fn open(run: &Run<'a>, listings: Sides<&Listing>) -> Result<Self> {
        let either = |content| Side::BOTH.into_iter().any(|side| listings[side].content == content);
        let mut rules = run.settings.rules.clone();
        let buckets = either(Content::Buckets);
        if buckets {
            rules = Rules::default();
        } else if either(Content::Measurements) {
            rules.ignore_field_order();
        }
        let reading = Reading { rules, filter: run.settings.filter.clone(), buckets };
        let endpoints = run.endpoints;
        let tables = Sides::at_once(|side| {
            run.retry(side, || endpoints[side].open(listings[side], &reading))
        });
        let Sides { source, target } = shaped::apply(tables.transpose()?, &reading.rules);
        let sides = Sides { source: source.into(), target: target.into() };
        Ok(Self { sides, reading, has_documents: !either(Content::Nothing) })
    }

    /// The pair for a piece of work, which adds to those findings.
    pub fn pair(&self, findings: &'a Findings<'a>) -> Pair<'a> {
        let (tables, reading) = (self.sides.clone(), self.reading.clone());
        Pair { findings, tables, reading, was_split: AtomicBool::new(false) }
    }

    pub fn facts(&self) -> Sides<&Facts> {
        Sides::new(|side| self.sides[side].facts())
    }

    pub fn stamp(&self, side: Side) -> Result<Option<Stamp>> {
        retry(|| self.sides[side].stamp()).context(side)
    }

    /// Compares the definitions, and gives the tables back if they have documents to compare too.
    pub fn compare_definitions(self, findings: &Findings) -> Option<Self> {
        let facts = self.facts();
        let estimates = Sides::new(|side| facts[side].documents);
        findings.run.observer.estimated(&findings.report().namespace, estimates);
        if facts.source.identity.overlaps(&facts.target.identity) {
            findings.problem("the source and the target are one and the same collection".into());
            return None;
        }
        metadata::compare(findings, Sides::new(|side| &facts[side].metadata));
        if self.reading.rules.field_order != findings.run.settings.rules.field_order
            && !self.reading.buckets
        {
            findings.note("a time series does not keep field order, so that was ignored".into());
        }
        self.has_documents.then_some(self)
    }
}

/// A collection that is being compared.
pub struct Pair<'a> {
    pub findings: &'a Findings<'a>,
    pub tables: Sides<Arc<dyn Table + 'a>>,
    pub reading: Reading,
    /// Whether it was read in ranges, which might miss something, and not whole.
    pub was_split: AtomicBool,
}

impl Pair<'_> {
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
        let run = self.findings.run;
        Sides::at_once(|side| run.retry(side, || ask(side, &*self.tables[side]))).transpose()
    }

    /// Scans are not snapshots, so they prove nothing about data that changed meanwhile.
    pub fn check_for_writes(&self, side: Side) {
        let (run, table) = (self.findings.run, &self.tables[side]);
        let read = |documents| run.throttles[side].pay(documents);
        let written =
            self.findings.attempt(|| run.retry(side, || table.was_written(&read)).context(side));
        if written == Some(true) {
            let what = "written to during the run, or its primary changed";
            self.findings.caveat(format!("{side}: {what}; {STOP_OR_FOLLOW}"));
        }
    }

    /// Follows a fresh listing of the catalogs, which shows only a change of options.
    pub fn check_for_redefinition(&self, side: Side) {
        let (run, table) = (self.findings.run, &self.tables[side]);
        for aspect in [Aspect::Indexes, Aspect::ShardKey] {
            let changed = || run.retry(side, || table.was_redefined(aspect)).context(side);
            if !run.settings.ignored_aspects.contains(&aspect)
                && self.findings.attempt(changed) == Some(true)
            {
                self.findings
                    .caveat(format!("{side}: {aspect} changed during the run; verify again"));
            }
        }
    }

    /// Insures against ranges that leave a gap, by adding up their counts.
    pub fn check_coverage(&self) {
        let is_due = self.findings.is_steady() && self.was_split.load(Relaxed);
        let Some(compared) = self.findings.report().documents.filter(|_| is_due) else { return };
        self.findings.attempt(|| {
            self.ask(|side, table| {
                let (facts, compared) = (table.facts(), compared[side]);
                let needs_count = match facts.counted {
                    true => facts.documents != compared,
                    false => plan::can_read_whole(self),
                };
                if needs_count {
                    let count = table.count_without_index()?;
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
