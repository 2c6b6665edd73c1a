//! Passes what a check of members finds on to the terminal, the diff file and the report.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::Result;
use bsonhash_verify::members::Observer;
use bsonhash_verify::members::report::{MemberDifference, Report};
use serde::Serialize;

use crate::commands::verify::{DiffFile, LISTED, Progress};
use crate::summary::{Differences, SCREENFUL, Summary};
use crate::text;

/// What the command prints.
#[derive(Serialize)]
pub struct Output {
    #[serde(flatten)]
    pub report: Report,
    pub exit_code: u8,
    pub first_differences: Vec<MemberDifference>,
    #[serde(skip)]
    pub summaries: Vec<(Split, Summary)>,
}

/// Two groups of one set's members that differ from each other.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Split {
    pub replica_set: String,
    pub source_members: Vec<String>,
    pub target_members: Vec<String>,
    pub has_majority: bool,
}

pub struct Listener {
    progress: Progress,
    diff_file: Option<DiffFile>,
    found: Mutex<Found>,
}

/// What the reports need of the differences so far.
#[derive(Default)]
struct Found {
    first: Vec<MemberDifference>,
    by_split: BTreeMap<Split, Differences>,
}

impl Listener {
    pub fn new(diff_file: Option<DiffFile>) -> Self {
        Self { progress: Progress::start_with_copies(1), diff_file, found: Mutex::default() }
    }

    pub fn finish(self, report: Report) -> Result<Output> {
        self.diff_file.map(DiffFile::finish).transpose()?;
        let Found { first, by_split } = self.found.into_inner().expect("no worker panics");
        let summarize = |(split, differences): (Split, Differences)| {
            let set = report.replica_sets.iter().find(|set| set.name == split.replica_set);
            let collections = set.map_or(&[][..], |set| &set.collections);
            (split, differences.summarize(collections, SCREENFUL))
        };
        Ok(Output {
            exit_code: report.verdict.exit_code(),
            first_differences: first,
            summaries: by_split.into_iter().map(summarize).collect(),
            report,
        })
    }
}

impl Observer for Listener {
    fn planned(&self, documents: u64) {
        self.progress.add_to_total(documents);
    }

    fn advanced(&self, documents: u64) {
        self.progress.advance(documents);
    }

    fn said(&self, text: &str) {
        self.progress.say(&text::printable(text));
    }

    fn found(&self, line: MemberDifference) -> Result<()> {
        self.diff_file.iter().try_for_each(|file| file.write(&line))?;
        self.progress.count_difference();
        let mut found = self.found.lock().expect("no worker panics");
        if found.first.len() < LISTED {
            found.first.push(line.clone());
        }
        let split = Split {
            replica_set: line.replica_set,
            source_members: line.source_members,
            target_members: line.target_members,
            has_majority: line.majority,
        };
        found.by_split.entry(split).or_default().add(&line.difference, 0);
        Ok(())
    }
}
