//! The report of a check of members, for people.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::iter;
use std::path::Path;

use bsonhash_verify::members::report::{CollectionReport, MemberReport, Report, SetReport};
use bsonhash_verify::model::Namespace;
use bsonhash_verify::model::verdict::Verdict;
use indicatif::HumanCount;

use super::listener::{Output, Split};
use crate::summary::{self, Attention};
use crate::text::{self, counted, paragraph, printable};

pub fn write(output: &Output, diff_file: Option<&Path>, out: &mut impl Write) -> io::Result<()> {
    let Output { report, summaries, .. } = output;
    for set in &report.replica_sets {
        paragraph(out, [format!("Replica set {}: {}", set.name, text::state(set.state))])?;
        let headings = ["MEMBER", "ROLE", "VERSION", "HASHED IN", "RESULT"];
        text::table(out, headings, set.members.iter().map(|member| member_row(set, member)))?;
        let rows = summary::rows(&set.collections, &BTreeSet::new());
        let headings = ["COLLECTION", "STATE", "DOCUMENTS", "DIFFERENCES"];
        text::table(out, headings, rows.into_iter().map(collection_row))?;
        for (split, summary) in summaries.iter().filter(|(it, _)| it.replica_set == set.name) {
            let examples = summary.examples.iter().map(|(_, line)| line.clone());
            let lines = summary.causes.iter().cloned().chain(examples);
            let lines = lines.chain(text::unshown(summary.unshown, diff_file));
            paragraph(out, iter::once(heading(split)).chain(lines.map(|it| format!("  {it}"))))?;
        }
        let collections = set.collections.iter().map(|it| (&it.namespace, &it.remarks));
        paragraph(out, summary::remarks(&set.remarks, collections))?;
    }
    paragraph(out, summary::remarks(&report.remarks, iter::empty()))?;

    let Report { began, ended, bsonhash_version, .. } = report;
    writeln!(out, "Checked by bsonhash {bsonhash_version}, from {began} to {ended}.")?;
    writeln!(out, "Scope: {}.", printable(&report.scope))?;
    writeln!(out, "Never compared: {}.", report.never_compared)?;
    writeln!(out, "{}", printable(&verdict(report)))
}

impl summary::Collection for CollectionReport {
    fn names(&self) -> (&Namespace, Option<&Namespace>) {
        (&self.namespace, None)
    }

    fn attention(&self) -> Attention {
        self.state.into()
    }

    fn size(&self) -> (u64, u64) {
        (self.differences.total(), documents(self).unwrap_or(0))
    }
}

/// The most documents that any member has, if any were looked for.
fn documents(collection: &CollectionReport) -> Option<u64> {
    collection.documents.values().max().copied()
}

fn member_row(set: &SetReport, member: &MemberReport) -> [String; 5] {
    let result = match member {
        MemberReport { odd_one_out: true, .. } => "odd one out",
        MemberReport { unchecked: Some(_), .. } => "unchecked",
        _ if set.state == Verdict::Same => "same",
        _ => "compared",
    };
    let hashed_in = match member {
        _ if !member.hashed_in_client.is_empty() => "the client",
        MemberReport { unchecked: Some(_), .. } => "-",
        _ => "the server",
    };
    let version = member.version.clone().unwrap_or("-".into());
    [member.address.clone(), text::state(member.role), version, hashed_in.into(), result.into()]
}

fn collection_row((name, collections): (String, Vec<&CollectionReport>)) -> [String; 4] {
    let sum = collections.iter().copied().flat_map(documents).reduce(|a, b| a + b);
    [
        name,
        text::state(collections[0].state),
        sum.map_or("-".into(), |sum| HumanCount(sum).to_string()),
        text::differences(collections.iter().map(|collection| collection.differences)),
    ]
}

/// Says which members the lines below it call the source and the target.
fn heading(split: &Split) -> String {
    let (source, target) = (split.source_members.join(", "), split.target_members.join(", "));
    match split.has_majority {
        true => format!("{target} (the target) against the majority, {source} (the source):"),
        false => format!("{target} (the target) against {source} (the source), with no majority:"),
    }
}

fn verdict(report: &Report) -> String {
    let sets = || report.replica_sets.iter();
    let collections = || sets().flat_map(|set| &set.collections);
    let members = || sets().flat_map(|set| &set.members);
    let names = BTreeSet::from_iter(collections().map(|collection| &collection.namespace));
    let all = counted(names.len() as u64, "collection");
    match report.verdict {
        Verdict::Same => format!(
            "Verdict: same. Compared {} in {all}, on {}.",
            counted(collections().flat_map(documents).sum(), "document"),
            counted(members().count() as u64, "member")
        ),
        Verdict::Partial => format!(
            "Verdict: partial. No difference found in {all}, but something changed during the run."
        ),
        Verdict::Unchecked => text::UNCHECKED.into(),
        Verdict::Different => {
            let found = counted(collections().map(|it| it.differences.total()).sum(), "difference");
            let mut sentences = vec![format!("Verdict: different. Found {found}.")];
            let odd = members().filter(|member| member.odd_one_out);
            match &Vec::from_iter(odd.map(|member| member.address.as_str()))[..] {
                [] => {}
                [one] => sentences.push(format!("The odd one out is {one}.")),
                several => sentences.push(format!("The odd ones out are {}.", several.join(", "))),
            }
            for set in sets().filter(|set| set.lacks_majority) {
                sentences.push(format!("Replica set {} is split with no majority.", set.name));
            }
            let remarks = collections().map(|it| &it.remarks).chain(sets().map(|set| &set.remarks));
            if remarks.chain([&report.remarks]).any(|remarks| remarks.problem().is_some()) {
                sentences.push("Not everything could be checked.".into());
            }
            sentences.join(" ")
        }
    }
}
