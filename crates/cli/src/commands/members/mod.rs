//! `bsonhash members`.

mod listener;
mod report;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use bsonhash_verify::endpoints::{connect_members, is_mongodb_uri};
use bsonhash_verify::members::Check;

use self::listener::{Listener, Output};
use super::options::{OutputArguments, ReadArguments, ScopeArguments};
use super::verify::{DiffFile, allocator};
use crate::{input, log};

/// Check that every member of a replica set, or of each shard, holds the same data
///
/// Compares every user collection's documents, indexes and options between all the members that
/// hold data, hidden ones too, while writes go on. It takes no lock, and writes nothing. Below, a
/// side is a member.
///
/// Exit status: 0 the same; 1 a difference; 2 something could not be checked, such as a member that
/// is down or behind; 3 no difference found, but something kept changing.
#[derive(clap::Args)]
#[command(
    override_usage = "bsonhash members [OPTIONS] <URI>",
    after_long_help = "\
Examples:
  bsonhash members 'mongodb://db1.example/?replicaSet=main' --diff-file diff.jsonl
  bsonhash members mongodb://mongos.example/shop --rate-limit 50000
  BSONHASH_SOURCE=\"$(cat main.uri)\" bsonhash members"
)]
pub struct Members {
    /// A mongodb:// or mongodb+srv:// URI of a replica set, one of its members, or a mongos
    ///
    /// A database in its path limits the check to it. To keep a password out of the process list,
    /// leave the URI out and put it in BSONHASH_SOURCE.
    uri: Option<String>,

    #[command(flatten)]
    scope: ScopeArguments,

    #[command(flatten)]
    reading: ReadArguments,

    #[command(flatten)]
    output: OutputArguments,
}

impl Members {
    pub fn run(self) -> Result<ExitCode> {
        allocator::give_back_large_buffers();
        allocator::limit_heaps(self.reading.workers.get());
        log::start(self.output.verbose);
        // As text, so that a broken pipe in here is not taken for the report's reader leaving.
        let output = self.check().map_err(|error| anyhow!("{error:#}"))?;
        let mut out = io::stdout().lock();
        if self.output.json {
            writeln!(out, "{}", serde_json::to_string_pretty(&output)?)?;
        } else {
            report::write(&output, self.output.diff_file.as_deref(), &mut out)?;
        }
        Ok(ExitCode::from(output.exit_code))
    }

    fn check(&self) -> Result<Output> {
        let settings = self.reading.settings(self.scope.comparison()?);
        let found = connect_members(&self.uri()?, &self.reading.mongo_settings())?;
        // A check that cannot connect leaves the last one's diff file alone.
        let diff_file = self.output.diff_file.as_deref().map(DiffFile::at);
        let listener = Listener::new(diff_file.transpose()?);
        let check = Check {
            sets: &found.sets,
            database: found.database.as_deref(),
            settings: &settings,
            catch_up_timeout: self.reading.stall_timeout,
        };
        let mut report = check.run(&listener)?;
        report.qualify(&found.recheck_shards());
        listener.finish(report)
    }

    /// It may hold a password, so no error repeats it.
    fn uri(&self) -> Result<String> {
        let given = self.uri.clone().or_else(|| env::var("BSONHASH_SOURCE").ok());
        let given = given.context("give the URI of a replica set or a cluster; see --help")?;
        let uri = input::address(&given);
        ensure!(is_mongodb_uri(uri), "not a URI that starts with mongodb:// or mongodb+srv://");
        Ok(uri.into())
    }
}
