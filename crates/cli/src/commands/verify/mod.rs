//! `bsonhash verify`.

mod arguments;
mod diff_file;
mod progress;
mod stores;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Mutex;

use anyhow::{Result, anyhow};
use bsonhash_verify::report::{Difference, Report};
use bsonhash_verify::{Observer, Sides};
use serde::Serialize;

pub use self::arguments::Verify;
use self::diff_file::DiffFile;
use self::progress::Progress;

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
        // An error can quote a name that came from a server or a dump.
        let output =
            self.compare().map_err(|error| anyhow!(text::printable(&format!("{error:#}"))))?;
        let mut stdout = io::BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer_pretty(&mut stdout, &output).map_err(io::Error::from)?;
            writeln!(stdout)?;
        } else {
            text::write(&output, self.diff_file.as_deref(), &mut stdout)?;
        }
        stdout.flush()?;
        Ok(ExitCode::from(output.exit_code))
    }

    fn compare(&self) -> Result<Output> {
        let (addresses, settings, mongo) =
            (self.addresses()?, self.settings()?, self.mongo_settings());
        if let Some(output) = self.compare_stores(&addresses, &settings, &mongo)? {
            return Ok(output);
        }
        let endpoints = Sides::at_once(|side| bsonhash_verify::connect(&addresses[side], &mongo))
            .transpose()?;
        let listener = Listener {
            diff_file: self
                .diff_file
                .as_deref()
                .map(|path| DiffFile::create(path, &addresses))
                .transpose()?,
            progress: Progress::start(),
            first_differences: Mutex::default(),
        };
        let report =
            bsonhash_verify::verify(Sides::new(|side| &*endpoints[side]), &settings, &listener)?;
        listener.finish(report)
    }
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
