//! The `bsonhash` command.

mod addresses;
mod commands;
mod input;
mod log;
mod passwords;
mod summary;
mod text;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Prove that a MongoDB migration copied everything, by exact hashes of its documents
///
/// `bsonhash verify SOURCE TARGET` compares two deployments or dumps as they are. Start a server
/// with `bsonhash exec -- mongod ...`, and it hashes its own documents instead of sending them.
/// Its pipelines can then use
///
///     {$bsonHash: {input: "$$ROOT", algorithm: "fnv1a_64"}}
///
/// `bsonhash COMMAND --help` has examples.
#[derive(Parser)]
#[command(name = "bsonhash", version, verbatim_doc_comment, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

/// The status for bad input or usage, as clap also gives it.
const FAILURE: u8 = 2;

fn main() -> ExitCode {
    if let Err(error) = passwords::refuse_misplaced(Cli::command()) {
        return fail(&error);
    }
    let cli = Cli::try_parse().unwrap_or_else(|error| input::hide_uris(error).exit());
    cli.command.run().unwrap_or_else(|error| fail(&error))
}

/// Says what went wrong, and gives the status for it.
fn fail(error: &anyhow::Error) -> ExitCode {
    // A reader such as `head` that has seen enough needs no message.
    let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
    if cause != Some(io::ErrorKind::BrokenPipe) {
        // An error can quote a name that came from a server or a dump.
        let message = text::printable(&format!("{error:#}"));
        // If nobody can read it, the status must still be right.
        let _ = writeln!(io::stderr(), "bsonhash: {message}");
    }
    ExitCode::from(FAILURE)
}
