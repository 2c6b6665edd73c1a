//! Gathers a run's findings for the verdict, and makes the report.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Mode;
use super::counts::{Check, EARLIER_COUNT};
use super::proof::Proofs;
use super::scheduler::Scheduler;
use crate::journal::{Collection, Id, Method, Scanned};
use crate::model::report::{EndpointReport, NEVER_COMPARED, Report};
use crate::model::verdict::{self, Findings, Stillness};
use crate::model::{Code, Depth, Level, Namespace, Remark, Remarks, Side, Sides};

const UNSTEADY: &str = "documents differed on one reading and not on the next; stop the writes and \
    verify again, or use --follow";
const LATE_DELETES: &str = "documents were deleted after writes were meant to have stopped; if that \
    was not only expiry, stop the writes and verify again";
const NOTHING_SELECTED: &str = "the filter selected no document on either side";
const FILTERED_OUT: &str = "the filter selected none of its documents, so none was compared";

impl Scheduler<'_, '_> {
    /// The report of a run that has tried to prove its sides still.
    pub(super) fn conclude(&mut self, mut proofs: Proofs) -> Result<Report> {
        let stored = self.journal.collections()?;
        let (mut findings, mut checks) = (Vec::with_capacity(stored.len()), Vec::new());
        for collection in stored {
            let scanned = self.journal.scanned(collection.id)?;
            let mut found = self.findings(&collection, &scanned, &mut proofs)?;
            let is_still = |side| matches!(found.stillness[side], Some(Stillness::Still(_)));
            let is_steady = self.context.suspects.is_none()
                && Side::BOTH.into_iter().all(is_still)
                && found.remarks.iter().all(|remark| remark.code.level() == Level::Note);
            let pair = self.collections.get(&collection.id).and_then(|known| known.pair.clone());
            let has_changed = collection.changed && collection.method.rechecks();
            if let Some(pair) = pair.filter(|_| is_steady) {
                let was_followed = matches!(self.mode, Mode::UntilCutover(..));
                // An accepted document still makes one side's count higher.
                let mut differences = self.accepted_documents(&collection.names.target);
                differences.missing += found.differences.missing;
                differences.extra += found.differences.extra;
                let check = Check { pair, scanned, differences, has_changed, was_followed };
                checks.push((findings.len(), collection.id, check));
            } else if has_changed && found.documents.is_some() {
                found.remarks.add(Code::EarlierCount, EARLIER_COUNT);
            }
            findings.push((Some(collection.id), found));
        }

        let context = self.context;
        let checked = self
            .call(move || context.each(&checks, |(place, id, check)| (*place, *id, check.run())))?;
        for (place, id, (documents, remarks)) in checked {
            if remarks.iter().any(|remark| remark.code == Code::CountMismatch) {
                self.journal.void_scan(id)?;
            }
            let (_, found) = &mut findings[place];
            found.documents = Some(documents);
            found.remarks.extend(remarks.iter().cloned());
        }

        let mut remarks = proofs.of_run;
        remarks.extend(self.catalogs.remarks.iter().cloned());
        if let (Mode::UntilCutover(..), Sides { source: Some(source), target: Some(target) }) =
            (self.mode, proofs.stopped)
        {
            let text = format!(
                "the verdict covers writes up to {source} on the source and {target} on the target"
            );
            remarks.add(Code::CutoverTimes, text);
        }
        self.judge(remarks, findings)
    }

    /// What was found of one collection. The differences that the journal holds for it are reported.
    fn findings(
        &mut self,
        collection: &Collection,
        scanned: &Scanned,
        proofs: &mut Proofs,
    ) -> Result<Findings> {
        let (id, names) = (collection.id, &collection.names);
        let mut remarks = proofs.of_collections.remove(&id).unwrap_or_default();
        let known = self.collections.get(&id);
        remarks.extend(known.iter().flat_map(|known| known.remarks.iter().cloned()));
        let is_unfinished = collection.uuids.is_none() || scanned.unfinished > 0 || known.is_none();
        match &collection.failure {
            Some(why) if remarks.problem() != Some(why) => remarks.add(Code::ReadFailed, why),
            None if is_unfinished && !proofs.has_changed(id) => {
                remarks.add(Code::Unfinished, "it was not compared in full; verify again");
            }
            _ => {}
        }
        if collection.is_unsteady(scanned) {
            remarks.add(Code::Written, UNSTEADY);
        }
        if let Some(journal) = self.mode.journal() {
            journal.each_difference(id, |kind| self.report(names, [kind]))?;
        }
        let differences = self.tallies.get(&names.target).map(|it| it.1).unwrap_or_default();
        if differences.missing + differences.extra > 0 && !proofs.has_changed(id) {
            for side in self.late(&names.target, proofs.stopped, |latest| latest.deletion) {
                remarks.add(Code::LateDeletes, format!("{side}: {LATE_DELETES}"));
            }
        }
        let was_read = collection.method != Method::None && scanned.units > scanned.unfinished;
        Ok(Findings {
            names: names.clone(),
            documents: was_read.then_some(scanned.documents),
            differences,
            remarks,
            stillness: proofs.stillness.remove(&id).unwrap_or_default(),
        })
    }

    /// What the settings and the endpoints say about how much the run can prove.
    pub(super) fn remarks_on_depth(&self) -> Vec<Remark> {
        let mut remarks = Vec::from_iter(match self.context.settings.comparison.depth {
            Depth::Full => None,
            Depth::Sample(size) => Some(
                Code::Sampled
                    .says(format!("sampled {size} documents of each collection, from each side")),
            ),
            Depth::Counts => Some(Code::CountedOnly.says("documents were only counted")),
        });
        let listed_only = Code::ListedOnly.says("only what the diff file lists was compared");
        remarks.extend(self.context.suspects.map(|_| listed_only));
        for side in Side::BOTH {
            for Remark { code, text } in self.context.endpoints[side].disclosure().remarks {
                // A caveat of the run is also quoted in the verdict's own sentence.
                remarks.push(code.says(if code.level() == Level::Note {
                    format!("{side}: {text}")
                } else {
                    text
                }));
            }
        }
        remarks
    }

    /// A filter that selects nothing at all is a problem. A collection in which nothing was selected
    /// otherwise gets a note.
    fn remark_on_filters(&self, findings: &mut [(Option<Id>, Findings)], remarks: &mut Remarks) {
        let comparison = &self.context.settings.comparison;
        let selected_nothing = |applies: &dyn Fn(&Namespace) -> bool| {
            let all = || findings.iter().map(|it| &it.1).filter(|it| applies(&it.names.source));
            let mut counts = all().filter_map(|found| found.documents).peekable();
            // The documents of a diff file may have been deleted, whatever the filter.
            self.context.suspects.is_none()
                && all().all(|found| found.remarks.problem().is_none())
                && counts.peek().is_some()
                && counts.all(|documents| documents == Sides::default())
        };
        if comparison.filter.is_some() && selected_nothing(&|_| true) {
            return remarks.add(Code::NothingSelected, NOTHING_SELECTED);
        }
        for rule in comparison.namespace_rules.iter().filter(|it| it.criteria.filter.is_some()) {
            if selected_nothing(&|name| rule.pattern.matches(name)) {
                remarks.add(Code::NothingSelected, format!("{}: {NOTHING_SELECTED}", rule.origin));
            }
        }
        for (id, found) in findings {
            let pair = id.and_then(|id| self.collections.get(&id)?.pair.as_ref());
            if found.documents == Some(Sides::default())
                && pair.is_some_and(|it| it.reading.filter.is_some() && it.documents() > 0)
                && pair.and_then(|it| it.listed).is_none_or(|listed| listed.keys > 0)
            {
                found.remarks.add(Code::FilteredOut, FILTERED_OUT);
            }
        }
    }

    /// Adds what the endpoints and the tables must disclose, and has the verdict computed.
    pub(super) fn judge(
        &self,
        mut remarks: Remarks,
        mut findings: Vec<(Option<Id>, Findings)>,
    ) -> Result<Report> {
        let (context, comparison) = (self.context, &self.context.settings.comparison);
        remarks.extend(self.remarks_on_depth());
        remarks
            .extend(self.journal.lost_history()?.into_iter().map(|it| Code::HistoryLost.says(it)));
        self.remark_on_filters(&mut findings, &mut remarks);
        let accepted = self.list_accepted(findings.iter_mut().map(|it| &mut it.1), &mut remarks);

        let mut endpoints = context.endpoints.map(|_, endpoint| EndpointReport {
            endpoint: endpoint.describe(),
            hashed_in_client: BTreeSet::new(),
            proved_still_by: BTreeSet::new(),
        });
        for (id, found) in findings.iter_mut().filter(|(_, found)| found.documents.is_some()) {
            let Some(accounts) = id.and_then(|id| self.collections.get(&id)?.accounts()) else {
                continue;
            };
            for side in Side::BOTH {
                let account = accounts[side].clone();
                found.remarks.extend(
                    account.remarks.iter().map(|it| it.code.says(format!("{side}: {}", it.text))),
                );
                let hashed_here = account.hashed_here.filter(|_| comparison.depth != Depth::Counts);
                endpoints[side].hashed_in_client.extend(hashed_here);
                if let Some(Stillness::Still(proof)) = found.stillness[side] {
                    endpoints[side].proved_still_by.insert(proof);
                }
            }
        }

        let disclosures = Side::BOTH.map(|side| context.endpoints[side].disclosure());
        let mut scope = vec![comparison.summary(context.scope)];
        let listed = &self.catalogs.listed;
        let tool_data = Vec::from_iter(&listed.source.tool_data | &listed.target.tool_data);
        if !tool_data.is_empty() {
            scope.push(format!("without the tools' own {}", tool_data.join(", ")));
        }
        scope.extend(BTreeSet::from_iter(disclosures.iter().filter_map(|it| it.scope.clone())));
        if context.settings.assume_no_writes {
            scope.push("assuming no writes, as --assume-no-writes says".into());
        }
        scope.extend(accepted);
        let (verdict, collections) =
            verdict::judge(&remarks, findings.into_iter().map(|it| it.1).collect());
        Ok(Report {
            verdict,
            scope: scope.join("; "),
            endpoints,
            remarks,
            collections,
            never_compared: disclosures
                .iter()
                .find_map(|it| it.never_compared)
                .unwrap_or(NEVER_COMPARED),
        })
    }
}
