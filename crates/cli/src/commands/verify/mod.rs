//! `bsonhash verify`.

mod allocator;
mod arguments;
mod diff_file;
mod progress;
mod report;
mod stores;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Mutex;

use anyhow::{Result, anyhow, ensure};
use bsonhash_verify::compare::{Lasting, Observer, Settings, Until, verify};
use bsonhash_verify::endpoints::MongoSettings;
use bsonhash_verify::model::Sides;
use bsonhash_verify::model::report::{Difference, Report};
use bsonhash_verify::state::{Conclusion, State};
use serde::Serialize;

pub use self::arguments::Verify;
use self::diff_file::DiffFile;
use self::progress::Progress;
use super::ticker::Ticker;
use crate::{log, text};

/// How many differences the report shows. The diff file has them all.
const SHOWN: usize = 20;

/// What the command prints.
#[derive(Serialize)]
struct Output {
    #[serde(flatten)]
    report: Report,
    exit_code: u8,
    first_differences: Vec<Difference>,
}

struct Listener {
    progress: Progress,
    diff_file: Option<DiffFile>,
    first_differences: Mutex<Vec<Difference>>,
}

impl Verify {
    pub fn run(self) -> Result<ExitCode> {
        allocator::give_back_large_buffers();
        log::start(self.verbose);
        // As text, so that a broken pipe in here is not taken for the report's reader leaving.
        print(&self.conclude().map_err(|error| anyhow!("{error:#}"))?, self.json)
    }

    fn conclude(&self) -> Result<Conclusion> {
        let (addresses, settings, mongo) =
            (self.addresses()?, self.settings()?, self.mongo_settings());
        if let Some(output) = self.compare_stores(&addresses, &settings, &mongo)? {
            return self.word(&output);
        }
        ensure!(!self.follow || self.state.is_some(), "--follow needs --state DIR");
        let state = self.state.as_deref().map(State::open).transpose()?;
        let conclusion =
            self.word(&self.compare(&addresses, &settings, &mongo, state.as_ref())?)?;
        state.map(|state| state.conclude(conclusion.clone())).transpose()?;
        Ok(conclusion)
    }

    fn word(&self, output: &Output) -> Result<Conclusion> {
        let mut text = Vec::new();
        report::write(output, self.diff_file.as_deref(), &mut text)?;
        Ok(Conclusion {
            exit_code: output.exit_code,
            text: String::from_utf8(text)?,
            json: serde_json::to_string_pretty(output)? + "\n",
        })
    }

    fn compare(
        &self,
        addresses: &Sides<String>,
        settings: &Settings,
        mongo: &MongoSettings,
        state: Option<&State>,
    ) -> Result<Output> {
        let endpoints =
            Sides::at_once(|side| bsonhash_verify::endpoints::connect(&addresses[side], mongo))
                .transpose()?;
        let endpoints = Sides::new(|side| &*endpoints[side]);
        // A run that is refused leaves the last one's diff file alone.
        let lasting = state.map(|state| {
            let accepted = if mongo.accept_renumbered_arrays { "on" } else { "off" };
            state.bind("--accept-renumbered-arrays", accepted)?;
            let until = if self.follow { Until::Cutover } else { Until::Done };
            Lasting::new(endpoints, settings, state, until)
        });
        let lasting = lasting.transpose()?;
        let is_state = state.zip(self.diff_file.as_deref()).is_some_and(|(it, path)| it.owns(path));
        ensure!(!is_state, "the diff file would overwrite part of the state");
        let listener = self.listen(addresses)?;
        let report = match lasting {
            Some(lasting) => {
                let folder = self.state.as_deref().filter(|_| self.follow);
                let _ticker = folder.map(Ticker::start).transpose()?;
                lasting.verify(&listener)?
            }
            None => verify(endpoints, settings, &listener)?,
        };
        listener.finish(report)
    }

    fn listen(&self, addresses: &Sides<String>) -> Result<Listener> {
        let create = |path| DiffFile::create(path, addresses);
        Ok(Listener {
            diff_file: self.diff_file.as_deref().map(create).transpose()?,
            progress: if self.follow { Progress::hidden() } else { Progress::start() },
            first_differences: Mutex::default(),
        })
    }
}

/// Prints a run's report, and gives its status.
pub fn print(conclusion: &Conclusion, json: bool) -> Result<ExitCode> {
    let report = if json { &conclusion.json } else { &conclusion.text };
    io::stdout().write_all(report.as_bytes())?;
    Ok(ExitCode::from(conclusion.exit_code))
}

impl Listener {
    fn finish(self, report: Report) -> Result<Output> {
        self.diff_file.map(DiffFile::finish).transpose()?;
        let first_differences = self.first_differences.into_inner().expect("no worker panics");
        Ok(Output { exit_code: report.verdict.exit_code(), report, first_differences })
    }
}

impl Observer for Listener {
    fn planned(&self, documents: u64) {
        self.progress.set_total(documents);
    }

    fn advanced(&self, documents: u64) {
        self.progress.advance(documents);
    }

    fn said(&self, text: &str) {
        self.progress.say(&text::printable(text));
    }

    fn found(&self, difference: Difference) -> Result<()> {
        self.diff_file.iter().try_for_each(|file| file.write(&difference))?;
        self.progress.count_difference();
        let mut first = self.first_differences.lock().expect("no worker panics");
        if first.len() < SHOWN {
            first.push(difference);
        }
        Ok(())
    }
}
