//! `bsonhash show`, the only command that prints documents' values.

mod definitions;
mod documents;
mod excerpt;
mod notation;
mod printer;

use std::collections::VecDeque;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bsonhash_verify::endpoints::{self, MongoSettings, Store};
use bsonhash_verify::model::{Rules, Side, Sides};
use bsonhash_verify::suspects::{Finder, Listed, Lookup, Suspects};

use self::printer::{Outcomes, Printer};
use crate::{FAILURE, addresses, input, log, text};

/// The most keys that a side is asked for at once.
const BATCH_KEYS: usize = 500;

/// Print both sides' values for the keys in a diff file, as a field-by-field diff
///
/// Reads each listed document and definition again, and shows how the sides differ now. No other
/// command prints documents' values. Nothing is written to either side.
///
/// Nothing here is a verdict. The exit status is 0 if all that is listed could be shown, and 2 if
/// not.
#[derive(clap::Args)]
#[command(
    override_usage = "bsonhash show [OPTIONS] <SOURCE> <TARGET> --keys-from <DIFF>",
    after_long_help = "\
Examples:
  bsonhash show mongodb://old.example mongodb://new.example --keys-from diff.jsonl
  head -5 diff.jsonl | bsonhash show backup.archive mongodb://new.example --keys-from /dev/stdin"
)]
pub struct Show {
    /// The source, then the target: each a mongodb:// or mongodb+srv:// URI, or a mongodump folder
    /// or archive
    ///
    /// To keep a password out of the process list, leave that side out and put it in
    /// BSONHASH_SOURCE or BSONHASH_TARGET.
    #[arg(value_name = "SOURCE TARGET")]
    endpoints: Vec<String>,

    /// The diff file that `verify` or `status` wrote, or some of its lines
    #[arg(long, value_name = "DIFF", value_parser = input::path())]
    keys_from: PathBuf,

    /// Print every value whole, and every field that differs
    #[arg(long)]
    full: bool,

    /// Let fields come in any order
    #[arg(long)]
    ignore_field_order: bool,

    /// Leave a field out of every document; can be dotted, and repeated
    #[arg(long, value_name = "PATH")]
    ignore_field: Vec<String>,

    /// Abandon a request that shows no sign of life for this long, and try it up to twice more
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = input::seconds())]
    stall_timeout: Duration,
}

impl Show {
    pub fn run(self) -> Result<ExitCode> {
        log::start(false);
        let addresses = addresses::of(&self.endpoints)?;
        if let Some(store) = Store::between(&addresses)? {
            bail!("show cannot read {}, only deployments and dumps", store.name());
        }
        let (rules, suspects) = (self.rules()?, Suspects::read(&self.keys_from)?);
        let settings = MongoSettings {
            read_from: None,
            workers: NonZeroUsize::MIN,
            client_hashing: true,
            accept_renumbered_arrays: false,
            stall_timeout: self.stall_timeout,
        };
        let endpoints =
            Sides::at_once(|side| endpoints::connect(&addresses[side], &settings)).transpose()?;

        let mut printer = Printer::new(rules, self.full);
        printer.legend(Sides::new(|side| endpoints[side].describe()))?;
        let mut finders = Sides::new(|side| Finder::new(&*endpoints[side], side));
        for listed in suspects.collections() {
            let lookups = Sides {
                source: finders.source.open(&suspects, listed)?,
                target: finders.target.open(&suspects, listed)?,
            };
            show_collection(&mut printer, &suspects, listed, &lookups)?;
        }
        let Outcomes { different, same, unknown } = printer.finish()?;
        let counts = [(different, "different"), (same, "now the same"), (unknown, "unknown")];
        match different + same + unknown {
            0 => writeln!(io::stdout(), "The diff file lists nothing.")?,
            _ => writeln!(io::stdout(), "Shown: {}.", text::tally(&counts))?,
        }
        Ok(if unknown == 0 { ExitCode::SUCCESS } else { ExitCode::from(FAILURE) })
    }

    fn rules(&self) -> Result<Rules> {
        let mut rules = Rules::default();
        if self.ignore_field_order {
            rules.ignore_field_order();
        }
        for path in &self.ignore_field {
            rules.ignore_field(path).context("--ignore-field")?;
        }
        Ok(rules)
    }
}

fn show_collection(
    printer: &mut Printer,
    suspects: &Suspects,
    listed: &Listed,
    lookups: &Sides<Lookup>,
) -> Result<()> {
    let Sides { source, target } = &listed.names;
    let name = text::names(source, Some(target).filter(|target| *target != source));
    if let Some((source, target)) = lookups.source.table().zip(lookups.target.table()) {
        ensure!(
            !source.facts().identity.overlaps(&target.facts().identity),
            "{name}: the source and the target are one and the same collection"
        );
    }
    definitions::show(printer, &name, &listed.properties, lookups)?;

    let mut page = suspects.keys(listed, None, BATCH_KEYS)?;
    while !page.is_empty() {
        let keys = Vec::from_iter(page.iter().map(|suspect| suspect.key.clone()));
        // A side answers for fewer keys at once if its documents are large.
        let mut fetched = Sides::new(|_| VecDeque::new());
        for (index, key) in keys.iter().enumerate() {
            for side in Side::BOTH {
                if fetched[side].is_empty() {
                    printer.flush()?;
                    fetched[side] = lookups[side].fetch(&keys[index..])?.into();
                }
            }
            let holdings = Sides::new(|side| fetched[side].pop_front().context("no answer"));
            documents::show(printer, &name, key, holdings.transpose()?)?;
        }
        page = suspects.keys(listed, page.last(), BATCH_KEYS)?;
    }
    Ok(())
}
