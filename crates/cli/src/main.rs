//! The `bsonhash` command.

mod commands;

use std::io;
use std::process::ExitCode;

use clap::Parser;
use clap::error::ContextValue;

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

/// Like `Cli::parse`, but a usage error never quotes a URI, which may hold a password.
fn parse() -> Cli {
    Cli::try_parse().unwrap_or_else(|mut error| {
        let is_uri = |value: &ContextValue| value.to_string().contains("://");
        let quoted: Vec<_> = error.context().filter(|it| is_uri(it.1)).map(|it| it.0).collect();
        for kind in quoted {
            error.insert(kind, ContextValue::String("<URI>".into()));
        }
        error.exit()
    })
}

fn main() -> ExitCode {
    parse().command.run().unwrap_or_else(|error| {
        // A reader such as `head` that has seen enough needs no message.
        let cause = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if cause != Some(io::ErrorKind::BrokenPipe) {
            eprintln!("bsonhash: {error:#}");
        }
        ExitCode::from(FAILURE)
    })
}
