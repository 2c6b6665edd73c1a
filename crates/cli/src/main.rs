//! The `bsonhash` command.

mod commands;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Exact, type-aware hashes of MongoDB documents, computed inside the server or from dumps.
///
/// Start a server with `bsonhash exec -- mongod ...`, and its pipelines can use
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
    Cli::parse().command.run().unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough needs no message.
        let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if cause != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("bsonhash: {error:#}");
        }
        ExitCode::from(FAILURE)
    })
}
