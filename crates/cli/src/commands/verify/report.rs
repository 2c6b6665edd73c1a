//! The report, for people.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use bsonhash_verify::model::report::{CollectionReport, Report, Tally};
use bsonhash_verify::model::verdict::Verdict;
use bsonhash_verify::model::{Code, Level, Namespace, Side};
use indicatif::HumanCount;

use super::Output;
use crate::summary::{self, Attention, HANDFUL, SCREENFUL};
use crate::text::{self, counted, paragraph, printable};

pub(super) fn write(
    output: &Output,
    diff_file: Option<&Path>,
    out: &mut impl Write,
) -> io::Result<()> {
    let Output { report, summary, .. } = output;
    paragraph(
        out,
        Side::BOTH.map(|side| {
            let side_report = &report.endpoints[side];
            let reasons: Vec<_> = side_report.hashed_in_client.iter().map(String::as_str).collect();
            match &reasons[..] {
                [] => format!("{side}: {}", side_report.endpoint),
                _ => format!(
                    "{side}: {}, hashed in the client: {}",
                    side_report.endpoint,
                    reasons.join("; ")
                ),
            }
        }),
    )?;
    let headings = ["COLLECTION", "STATE", "SOURCE", "TARGET", "DIFFERENCES"];
    let rows = summary::rows(&report.collections, &summary.absent_databases);
    text::table(out, headings, rows.into_iter().map(row))?;

    paragraph(out, summary.causes.iter().cloned())?;
    let rest = text::unshown(summary.unshown, diff_file);
    paragraph(out, summary.examples.iter().map(|(_, line)| line.clone()).chain(rest))?;
    paragraph(out, remarks(report))?;

    writeln!(out, "Scope: {}.", printable(&report.scope))?;
    writeln!(out, "Never compared: {}.", report.never_compared)?;
    writeln!(out, "{}", verdict(report))
}

impl summary::Collection for CollectionReport {
    fn names(&self) -> (&Namespace, Option<&Namespace>) {
        (&self.namespace, self.target_namespace.as_ref())
    }

    fn attention(&self) -> Attention {
        match self.state {
            Verdict::Different => Attention::Different,
            Verdict::Unchecked => Attention::Failed,
            Verdict::Partial => Attention::InDoubt,
            Verdict::Same => Attention::None,
        }
    }

    fn size(&self) -> (u64, u64) {
        (self.differences.total(), self.documents.map_or(0, |it| it.source))
    }
}

fn row((name, collections): (String, Vec<&CollectionReport>)) -> [String; 5] {
    let [source, target] = Side::BOTH.map(|side| {
        let counts = collections.iter().flat_map(|it| it.documents).map(|it| it[side]);
        counts.reduce(|a, b| a + b).map_or("-".into(), |sum| HumanCount(sum).to_string())
    });
    let sum = |count: fn(Tally) -> u64| collections.iter().map(|it| count(it.differences)).sum();
    let found = text::tally(&[
        (sum(|it| it.missing), "missing"),
        (sum(|it| it.extra), "extra"),
        (sum(|it| it.changed), "changed"),
        (sum(|it| it.metadata), "metadata"),
        (sum(|it| it.expired), "expired on one side"),
    ]);
    [name, text::state(collections[0].state), source, target, found]
}

/// The problems, caveats and notes. One that collections share is said once. Past a screenful, only
/// a few of each code are listed, so that no code hides another.
fn remarks(report: &Report) -> impl Iterator<Item = String> {
    let mut subjects = BTreeMap::<_, Vec<_>>::new();
    for collection in &report.collections {
        for remark in collection.remarks.iter() {
            subjects.entry(remark).or_default().push(&collection.namespace);
        }
    }
    let mut by_code = BTreeMap::<Code, Vec<_>>::new();
    for remark in report.remarks.iter() {
        by_code.entry(remark.code).or_default().push(remark.text.clone());
    }
    for (remark, names) in subjects {
        let names = summary::shared_by(&names, report.collections.len());
        by_code.entry(remark.code).or_default().push(format!("{names}: {}", remark.text));
    }
    let fits = by_code.values().map(Vec::len).sum::<usize>() <= SCREENFUL;
    by_code.into_iter().flat_map(move |(code, texts)| {
        let label = match code.level() {
            Level::Problem => "not checked",
            Level::Caveat => "partial",
            Level::Note => "note",
        };
        summary::at_most(if fits { SCREENFUL } else { HANDFUL }, label, texts)
    })
}

fn verdict(report: &Report) -> String {
    let collections = || report.collections.iter();
    let all = counted(collections().len() as u64, "collection");
    let documents =
        counted(collections().flat_map(|it| it.documents).map(|it| it.source).sum(), "document");
    let has_problems = collections()
        .map(|it| &it.remarks)
        .chain([&report.remarks])
        .any(|it| it.problem().is_some());
    match report.verdict {
        Verdict::Same => format!("Verdict: same. Compared {documents} in {all}."),
        Verdict::Partial => {
            // Every cause but a write is also a caveat of the whole run.
            let why = report
                .remarks
                .texts(Level::Caveat)
                .next()
                .map_or("data changed during the run".into(), printable);
            format!("Verdict: partial. No difference found in {all}, but {why}.")
        }
        Verdict::Unchecked => {
            "Verdict: unchecked. No difference found, but not everything could be checked.".into()
        }
        Verdict::Different => {
            let differences = collections().map(|it| it.differences.total()).sum();
            let differing = collections().filter(|it| it.state == Verdict::Different).count();
            let differing = HumanCount(differing as u64);
            let unchecked = if has_problems { ", and not everything could be checked" } else { "" };
            format!(
                "Verdict: different. Found {} in {differing} of {all}{unchecked}.",
                counted(differences, "difference")
            )
        }
    }
}
