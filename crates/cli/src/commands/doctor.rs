//! `bsonhash doctor`.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use bsonhash_module::Verdict;
use bsonhash_verify::endpoints::{Checkup, Health, examine, is_mongodb_uri};
use tabwriter::TabWriter;

use super::exec::ModuleOptions;
use crate::input;
use crate::text::printable;

/// Check that a binary can load the module, or that a deployment has the operator everywhere
///
/// Given a mongod or mongos binary, it runs the module's start-up checks, and starts no server.
///
/// Given a URI, it asks each member, each shard's members and each mongos in the URI to hash a known
/// document, and compares the answers with its own. It only reads, and needs the clusterMonitor role.
///
/// The exit status is 0 if all is well, 1 if it found a problem, and 2 if it could not look.
#[derive(clap::Args)]
#[command(after_long_help = "\
Examples:
  bsonhash doctor /usr/bin/mongod
  bsonhash doctor mongodb://db1.example.net,db2.example.net
  BSONHASH_URI='mongodb://monitor:password@db1.example.net' bsonhash doctor")]
pub struct Doctor {
    /// A mongod or mongos binary, or a connection string
    #[arg(value_name = "BINARY|URI", env = "BSONHASH_URI", hide_env_values = true)]
    subject: OsString,

    /// How long to wait for each of a server's answers
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = input::seconds())]
    stall_timeout: Duration,

    #[command(flatten)]
    module: ModuleOptions,
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        let text = self.subject.to_string_lossy();
        let address = input::address(&text);
        let is_well = if is_mongodb_uri(address) {
            print_checkups(&examine(address, self.stall_timeout)?)?
        } else if text.is_empty() || (text.contains([':', '@']) && !fs::exists(&self.subject)?) {
            // It may hold a password, so it is not repeated.
            bail!("not a URI that starts with mongodb:// or mongodb+srv://, nor a binary's path");
        } else {
            self.check_binary()?
        };
        Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn check_binary(&self) -> Result<bool> {
        let module = self.module.file.install()?;
        let verdict = self.module.preload(&module, &self.subject).check()?;
        match &verdict {
            Verdict::Ready(summary) => writeln!(io::stdout(), "ok: {summary}")?,
            Verdict::NotLoaded(reason) => writeln!(io::stdout(), "problem: {reason}")?,
        }
        Ok(matches!(verdict, Verdict::Ready(_)))
    }
}

fn print_checkups(checkups: &[Checkup]) -> Result<bool> {
    let (mut stdout, mut problems) = (TabWriter::new(io::stdout()), 0);
    for Checkup { group, address, health } in checkups {
        let finding = match health {
            Health::Correct => "ok".into(),
            Health::Arbiter => "ok: an arbiter needs no operator".into(),
            Health::Absent => "problem: it does not have $bsonHash".into(),
            Health::Wrong => "problem: its $bsonHash gives WRONG answers; take it away".into(),
            Health::Unasked(why) => format!("problem: not checked: {why}"),
        };
        problems += usize::from(!matches!(health, Health::Correct | Health::Arbiter));
        let cells = [group, address, &finding].map(|cell| printable(cell));
        writeln!(stdout, "{}", cells.join("\t"))?;
    }
    if checkups.iter().any(|it| it.health == Health::Absent) {
        writeln!(
            stdout,
            "\nStart such a server with `bsonhash exec` or LD_PRELOAD. If you did, a line on its \
             standard error says why the module stayed out."
        )?;
    }
    if checkups.iter().any(|it| matches!(it.health, Health::Unasked(_))) {
        writeln!(stdout, "\nA check needs the node to answer, and the clusterMonitor role.")?;
    }
    stdout.flush()?;
    Ok(problems == 0 && !checkups.is_empty())
}
