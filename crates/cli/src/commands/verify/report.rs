//! The report, for people.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use bsonhash_verify::model::report::{CollectionReport, Report};
use bsonhash_verify::model::verdict::Verdict;
use bsonhash_verify::model::{Level, Remarks, Side};
use indicatif::HumanCount;

use super::Output;
use crate::text::{self, counted, difference, paragraph, printable};

pub(super) fn write(
    output: &Output,
    diff_file: Option<&Path>,
    out: &mut impl Write,
) -> io::Result<()> {
    let report = &output.report;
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
    text::table(out, headings, report.collections.iter().map(row))?;

    let total: u64 = report.collections.iter().map(|it| it.differences.total()).sum();
    let unshown = HumanCount(total - output.first_differences.len() as u64);
    let rest = (unshown.0 > 0).then(|| match diff_file {
        Some(path) => format!("and {unshown} more in {}", path.display()),
        None => format!("and {unshown} more; --diff-file lists them all"),
    });
    paragraph(out, output.first_differences.iter().map(difference).chain(rest))?;

    let of_run = labelled(&report.remarks).map(|(label, remark)| format!("{label}: {remark}"));
    paragraph(out, remarks_on(&report.collections).chain(of_run))?;

    writeln!(out, "Scope: {}.", printable(&report.scope))?;
    writeln!(out, "Never compared: {}.", report.never_compared)?;
    writeln!(out, "{}", verdict(report, total))
}

fn row(collection: &CollectionReport) -> [String; 5] {
    let CollectionReport { namespace, target_namespace, documents, differences, .. } = collection;
    let [source, target] =
        Side::BOTH.map(|side| documents.map_or("-".into(), |it| HumanCount(it[side]).to_string()));
    let found = text::tally(&[
        (differences.missing, "missing"),
        (differences.extra, "extra"),
        (differences.changed, "changed"),
        (differences.metadata, "metadata"),
        (differences.expired, "expired on one side"),
    ]);
    let names = text::names(namespace, target_namespace.as_ref());
    [names, text::state(collection.state), source, target, found]
}

fn labelled(remarks: &Remarks) -> impl Iterator<Item = (&str, &str)> {
    [("not checked", Level::Problem), ("partial", Level::Caveat), ("note", Level::Note)]
        .into_iter()
        .flat_map(|(label, level)| remarks.texts(level).map(move |remark| (label, remark)))
}

/// One cause, such as a server that stopped, can touch thousands of collections. It is said once.
fn remarks_on(collections: &[CollectionReport]) -> impl Iterator<Item = String> {
    let mut subjects = BTreeMap::<_, Vec<_>>::new();
    for collection in collections {
        for remark in labelled(&collection.remarks) {
            subjects.entry(remark).or_default().push(collection.namespace.to_string());
        }
    }
    subjects.into_iter().map(|((label, remark), names)| {
        if names.len() > 1 && names.len() == collections.len() {
            format!("{label}: every collection above: {remark}")
        } else {
            format!("{label}: {}: {remark}", names.join(", "))
        }
    })
}

fn verdict(report: &Report, differences: u64) -> String {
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
            let differing = collections().filter(|it| it.state == Verdict::Different).count();
            let unchecked = if has_problems { ", and not everything could be checked" } else { "" };
            format!(
                "Verdict: different. Found {} in {differing} of {all}{unchecked}.",
                counted(differences, "difference")
            )
        }
    }
}
