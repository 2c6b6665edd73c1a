//! `bsonhash verify`.

pub mod allocator;
mod arguments;
pub mod config;
mod diff_file;
mod listener;
mod progress;
mod replacement;
mod report;
mod stores;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, ensure};
use bsonhash_verify::endpoints::{self, Endpoints, Store};
use bsonhash_verify::engine::{Mode, Run};
use bsonhash_verify::journal::{Conclusion, Journal};
use bsonhash_verify::model::report::{Difference, Report};
use bsonhash_verify::model::verdict::Verdict;
use bsonhash_verify::model::{Settings, Sides};
use bsonhash_verify::suspects::Suspects;
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

pub use self::arguments::Verify;
pub use self::diff_file::DiffFile;
pub use self::listener::LISTED;
use self::listener::Listener;
pub use self::progress::Progress;
use self::replacement::Replacement;
use super::ticker::Ticker;
use crate::log;
use crate::summary::Summary;

/// What the command prints.
#[derive(Serialize)]
struct Output {
    #[serde(flatten)]
    report: Report,
    exit_code: u8,
    first_differences: Vec<Difference>,
    #[serde(skip)]
    summary: Summary,
}

impl Verify {
    pub fn run(self) -> Result<ExitCode> {
        self.with_config()?.run_as_configured()
    }

    fn run_as_configured(self) -> Result<ExitCode> {
        allocator::give_back_large_buffers();
        allocator::limit_heaps(self.reading.workers.get());
        log::start(self.output.verbose);
        // As text, so that a broken pipe in here is not taken for the report's reader leaving.
        print(&self.conclude().map_err(|error| anyhow!("{error:#}"))?, self.output.json)
    }

    fn conclude(&self) -> Result<Conclusion> {
        let (addresses, settings) = (self.addresses()?, self.settings()?);
        let store = Store::between(&addresses)?;
        self.check_store_options(store, &settings)?;
        self.check_filter(&addresses)?;
        let journal = self.state.as_deref().map(Journal::open).transpose()?;
        let conclusion =
            self.word(&self.compare(&addresses, store, &settings, journal.as_ref())?)?;
        journal.map(|journal| journal.conclude(conclusion.clone())).transpose()?;
        Ok(conclusion)
    }

    fn word(&self, output: &Output) -> Result<Conclusion> {
        let mut text = Vec::new();
        report::write(output, self.output.diff_file.as_deref(), &mut text)?;
        Ok(Conclusion {
            exit_code: output.exit_code,
            text: String::from_utf8(text)?,
            json: crate::text::json(output)?,
        })
    }

    fn compare(
        &self,
        addresses: &Sides<String>,
        store: Option<Store>,
        settings: &Settings,
        journal: Option<&Journal>,
    ) -> Result<Output> {
        let is_trailing = self.follow && store == Some(Store::Parquet);
        let interrupt = is_trailing.then(catch_interrupts).transpose()?;
        let is_asked_to_end = || match journal {
            Some(journal) => journal.cutover_is_wanted(),
            None => Ok(interrupt.as_ref().is_some_and(|it| it.load(Relaxed))),
        };
        let mode = match (journal, self.follow) {
            (None, false) => Mode::Once,
            (None, true) => Mode::Trailing(self.stores.max_lag(), &is_asked_to_end),
            (Some(journal), false) => Mode::Resumable(journal),
            (Some(journal), true) => Mode::UntilCutover(journal, &is_asked_to_end),
        };
        let suspects = self.keys_from.as_deref().map(Suspects::read).transpose()?;
        let endpoints = self.connect(addresses, store, settings)?;
        // A run that is refused leaves the last one's diff file alone.
        let mut run = Run::new(Sides::new(|side| &*endpoints[side]), settings, mode)?;
        suspects.iter().try_for_each(|suspects| run.limit_to(suspects))?;
        let is_state =
            journal.zip(self.output.diff_file.as_deref()).is_some_and(|(it, path)| it.owns(path));
        ensure!(!is_state, "the diff file would overwrite part of the state");
        let replacement = match (&self.keys_from, &self.output.diff_file) {
            (Some(read), Some(written)) => Replacement::if_needed(read, written)?,
            _ => None,
        };
        let diff_path =
            replacement.as_ref().map(Replacement::path).or(self.output.diff_file.as_deref());
        let create = |path| DiffFile::create(path, addresses);
        let listener = Listener {
            diff_file: diff_path.map(create).transpose()?,
            progress: if self.follow { Progress::hidden() } else { Progress::start() },
            found: Mutex::default(),
            tells_estimates: store == Some(Store::DynamoDb),
            tells_differences: is_trailing,
        };
        let ticker =
            self.state.as_deref().filter(|_| self.follow).map(Ticker::start).transpose()?;
        let report = run.verify(&listener)?;
        drop(ticker);
        let output = listener.finish(report)?;
        replacement.map(|replacement| replacement.finish(&output.report)).transpose()?;
        Ok(output)
    }

    fn connect(
        &self,
        addresses: &Sides<String>,
        store: Option<Store>,
        settings: &Settings,
    ) -> Result<Endpoints> {
        let (mongo, options) = (self.mongo_settings(), &self.stores);
        match store {
            None => Sides::at_once(|side| endpoints::connect(&addresses[side], &mongo)).transpose(),
            Some(Store::DynamoDb) => {
                endpoints::connect_dynamodb(addresses, &mongo, &options.dynamodb(), settings)
            }
            Some(Store::Parquet) => {
                allocator::map_pages_apart();
                endpoints::connect_parquet(
                    addresses,
                    &mongo,
                    &options.parquet(self.follow),
                    settings,
                )
            }
        }
    }
}

/// A flag that a first Ctrl-C sets, to ask for the report. A second does not wait for it.
pub fn catch_interrupts() -> Result<Arc<AtomicBool>> {
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        let status = Verdict::Unchecked.exit_code().into();
        flag::register_conditional_shutdown(signal, status, is_interrupted.clone())?;
        flag::register(signal, is_interrupted.clone())?;
    }
    Ok(is_interrupted)
}

/// Prints a run's report, and gives its status.
pub fn print(conclusion: &Conclusion, json: bool) -> Result<ExitCode> {
    let report = if json { &conclusion.json } else { &conclusion.text };
    io::stdout().write_all(report.as_bytes())?;
    Ok(ExitCode::from(conclusion.exit_code))
}
