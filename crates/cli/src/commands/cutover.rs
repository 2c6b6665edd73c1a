//! `bsonhash cutover`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use bsonhash_verify::journal::Remote;

use super::ticker::Ticker;
use super::verify::print;
use crate::input;

/// Tell the running `verify --follow` that writes have stopped, and wait for its verdict
///
/// The run reads both change streams up to the present, rechecks what is pending, compares all
/// definitions again and rescans what streams cannot see. Then it writes its diff file and ends.
/// Interrupting this command calls the cutover off, and the run goes on following.
///
/// Exit status, the same as the run's: 0 the same; 1 a difference; 2 something could not be
/// checked, or no run is alive; 3 no difference found, but writes had not stopped.
#[derive(clap::Args)]
#[command(after_long_help = "Example:\n  bsonhash cutover --state migration.state")]
pub struct Cutover {
    /// The folder that `verify` was given
    #[arg(long, value_name = "DIR", value_parser = input::path())]
    state: PathBuf,

    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Cutover {
    pub fn run(self) -> Result<ExitCode> {
        let remote = Remote::open(&self.state)?;
        let ticker = Ticker::start(&self.state)?;
        let conclusion = remote.cutover()?;
        drop(ticker);
        print(&conclusion, self.json)
    }
}
