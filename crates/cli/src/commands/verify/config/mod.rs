//! `--config FILE`: the options of `verify`, and rules and acceptances for some namespaces, in TOML.
//!
//! Each key of the file is the long name of an argument, and clap parses its value. So an option is
//! defined once, and has the same name, default and checks in both places.

mod file;
mod tables;

use std::env;
use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use bsonhash_verify::model::{Acceptance, NamespaceRule, Side, Sides};
use clap::parser::ValueSource;

use self::file::{Argument, File, Parser};
use super::Verify;
use crate::input;

/// What a config file has that no option can say.
#[derive(Default)]
pub struct Config {
    /// They may hold passwords.
    pub addresses: Sides<Option<String>>,
    pub rules: Vec<NamespaceRule>,
    pub acceptances: Vec<Acceptance>,
}

impl Verify {
    /// Adds what the config file says, if the command line names one.
    pub(super) fn with_config(self) -> Result<Self> {
        let Some(path) = &self.config_file else { return Ok(self) };
        // The program and the subcommand come first.
        let verify = load(path, &Vec::from_iter(env::args_os().skip(2)))?;
        let is_config = |diff: &Path| same_file::is_same_file(diff, path).unwrap_or(false);
        ensure!(
            !(path.is_file() && verify.output.diff_file.as_deref().is_some_and(is_config)),
            "the diff file would overwrite the config file"
        );
        Ok(verify)
    }
}

/// The options of a command line together with those of a file. No error repeats a URI.
fn load(path: &Path, command_line: &[OsString]) -> Result<Verify> {
    let hide_uris = |error: anyhow::Error| {
        let text = format!("{error:#}");
        let words = text.split(' ').map(|word| if input::is_uri(word) { "<URI>" } else { word });
        anyhow!(Vec::from_iter(words).join(" "))
    };
    File::read(path).and_then(|file| combine(&file, command_line)).map_err(hide_uris)
}

fn combine(file: &File, command_line: &[OsString]) -> Result<Verify> {
    let (mut top, mut config) = (file.parse()?, Config::default());
    for side in Side::BOTH {
        config.addresses[side] = top.take_text(&side.to_string())?;
    }
    for table in top.take_tables("rule")? {
        config.rules.extend(tables::rules(&table)?);
    }
    for table in top.take_tables("accept")? {
        config.acceptances.extend(tables::acceptances(&table)?);
    }
    let mut parser = Parser::<Verify>::new("the options of `bsonhash verify --help`");
    let mut arguments = parser.arguments(&top)?;
    // A mistake is one even where the command line overrides it.
    let alone = parser.parse(&arguments, &[])?;
    ensure!(
        alone.config_file.is_none(),
        "{}: a config file cannot name another",
        top.origin_of("config")
    );
    let given = parser.matches(command_line)?;
    let is_given = |it: &Argument| given.value_source(&it.id) == Some(ValueSource::CommandLine);
    arguments.retain(|argument| argument.is_repeatable || !is_given(argument));
    let mut verify = parser.parse(&arguments, command_line)?;
    verify.config = config;
    Ok(verify)
}
