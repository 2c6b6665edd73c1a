//! Passes what a run finds on to the terminal, the diff file and the report.

use std::sync::Mutex;

use anyhow::Result;
use bsonhash_verify::engine::Observer;
use bsonhash_verify::model::report::{Difference, Report};
use bsonhash_verify::model::{Namespace, Sides};
use indicatif::HumanCount;

use super::Output;
use super::diff_file::DiffFile;
use super::progress::Progress;
use crate::summary::{Differences, SCREENFUL};
use crate::text;

/// How many differences the JSON report lists. The diff file has them all.
const LISTED: usize = 20;

pub struct Listener {
    pub progress: Progress,
    pub diff_file: Option<DiffFile>,
    pub found: Mutex<Found>,
    /// Whether the stores' own counts are printed at once, as they are before a scan of DynamoDB.
    pub tells_estimates: bool,
    /// Whether each difference is printed at once, as it is while an export is followed.
    pub tells_differences: bool,
}

/// What the reports need of the differences so far.
#[derive(Default)]
pub struct Found {
    first: Vec<Difference>,
    all: Differences,
}

impl Listener {
    pub fn finish(self, report: Report) -> Result<Output> {
        self.diff_file.map(DiffFile::finish).transpose()?;
        let Found { first, all } = self.found.into_inner().expect("no worker panics");
        Ok(Output {
            exit_code: report.verdict.exit_code(),
            first_differences: first,
            summary: all.summarize(&report.collections, SCREENFUL),
            report,
        })
    }
}

impl Observer for Listener {
    fn planned(&self, documents: u64) {
        // If this fails, so does the next write.
        self.diff_file.iter().for_each(|file| drop(file.begin()));
        self.progress.set_total(documents);
    }

    fn estimated(&self, collection: &Namespace, documents: Sides<u64>) {
        let (items, documents) = (HumanCount(documents.source), HumanCount(documents.target));
        if self.tells_estimates {
            self.said(&format!(
                "{collection}: {items} items by DynamoDB's count, which can be six hours old, and \
                 {documents} documents"
            ));
        }
    }

    fn advanced(&self, documents: u64) {
        self.progress.advance(documents);
    }

    fn said(&self, text: &str) {
        self.progress.say(&text::printable(text));
    }

    fn found(&self, difference: Difference) -> Result<()> {
        self.diff_file.iter().try_for_each(|file| file.write(&difference))?;
        if self.tells_differences {
            self.said(&format!("failed: {}", text::difference(&difference)));
            self.diff_file.iter().try_for_each(DiffFile::flush)?;
        }
        self.progress.count_difference();
        let mut found = self.found.lock().expect("no worker panics");
        found.all.add(&difference, 0);
        if found.first.len() < LISTED {
            found.first.push(difference);
        }
        Ok(())
    }
}
