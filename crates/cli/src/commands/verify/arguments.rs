//! The command line of `bsonhash verify`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bsonhash_verify::endpoints::{MongoSettings, ReadFrom, is_mongodb_uri};
use bsonhash_verify::model::{Comparison, Depth, Rename, Settings, Side, Sides};
use clap::{ValueEnum, value_parser};

use super::config::Config;
use super::stores::StoreArguments;
use crate::commands::options::{HOW, OutputArguments, ReadArguments, ScopeArguments, WHAT};
use crate::{addresses, input};

/// Prove that two deployments or dumps hold the same data, or say exactly what differs
///
/// Compares every user collection: documents byte for byte, and indexes, options, validators,
/// views and shard keys. Servers that have $bsonHash send one digest for each range of keys, and
/// others are hashed here. Nothing is written to either side.
///
/// Exit status: 0 the same; 1 a difference; 2 something could not be checked; 3 no difference
/// found by a check that proves less (a sample, counts, or data that was being written to).
#[derive(clap::Args)]
#[command(
    override_usage = "bsonhash verify [OPTIONS] <SOURCE> <TARGET>",
    after_long_help = "\
Examples:
  bsonhash verify mongodb://old.example mongodb://new.example --diff-file diff.jsonl
  bsonhash verify mongodb://old.example/shop mongodb://new.example --exclude 'shop.tmp_*'
  bsonhash verify mongodb://old.example mongodb://new.example --state run.state --follow
  bsonhash verify mongodb://old.example mongodb://new.example --config migration.toml
  bsonhash verify backup.archive.gz mongodb://restored.example
  bsonhash verify dump/shop mongodb://restored.example/shop_copy
  bsonhash verify dynamodb://us-east-1 mongodb://new.example/shop --convert change
  bsonhash verify mongodb://old.example/shop s3://lake/exports
  BSONHASH_SOURCE=\"$(cat old.uri)\" BSONHASH_TARGET=\"$(cat new.uri)\" bsonhash verify"
)]
pub struct Verify {
    /// The source, then the target: each a mongodb:// or mongodb+srv:// URI, or a mongodump folder
    /// or archive; or from dynamodb://REGION; or to Parquet at s3://BUCKET/PREFIX or in a folder
    ///
    /// A database in a URI's path limits the run to it. To keep a password out of the process
    /// list, leave that side out and put it in BSONHASH_SOURCE or BSONHASH_TARGET.
    #[arg(value_name = "SOURCE TARGET")]
    endpoints: Vec<String>,

    /// Read options, rules for some namespaces and accepted differences from this TOML file
    ///
    /// Its keys are the names of these options, and source and target. The command line overrides
    /// them, and adds to those that can be repeated. A [[rule]] has a namespace and any of filter,
    /// ignore-field, ignore-field-order and numbers-by-value. An [[accept]] has a namespace, a
    /// reason, and a difference such as index = "at_1".
    #[arg(long = "config", value_name = "FILE", value_parser = input::path())]
    pub(super) config_file: Option<PathBuf>,

    #[arg(skip)]
    pub(super) config: Config,

    #[command(flatten)]
    pub(super) scope: ScopeArguments,

    /// What namespaces are called on the target, as in 'old.*=new.*'; can be repeated
    #[arg(long, value_name = "FROM=TO", help_heading = WHAT)]
    rename: Vec<Rename>,

    /// Compare only counts and definitions; at best, exit with 3
    #[arg(long, conflicts_with = "sample", help_heading = WHAT)]
    count_only: bool,

    /// Compare N random documents from each side of each collection; at best, exit with 3
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=100_000), help_heading = WHAT)]
    sample: Option<u64>,

    /// Compare only the keys and properties in this diff file; at best, exit with 3
    #[arg(long, value_name = "DIFF", value_parser = input::path(), help_heading = WHAT)]
    #[arg(conflicts_with_all = ["sample", "count_only", "state", "follow"])]
    pub(super) keys_from: Option<PathBuf>,

    /// The members to read documents from [default: what the URI says, or primary]
    #[arg(long, value_name = "MODE", ignore_case = true, help_heading = HOW)]
    read_preference: Option<Mode>,

    #[command(flatten)]
    pub(super) reading: ReadArguments,

    /// Skip the second reading that proves a side still where no change stream can
    ///
    /// Use it only if nothing can write to either side. The verdict's scope says that it was used.
    #[arg(long, help_heading = HOW)]
    assume_no_writes: bool,

    /// Keep progress in this folder, and go on from it after an interruption
    #[arg(long, value_name = "DIR", value_parser = input::path(), conflicts_with_all = ["sample", "count_only"], help_heading = LONG)]
    pub(super) state: Option<PathBuf>,

    /// Verify while writes go on, from both sides' change streams, until `bsonhash cutover`; or, to
    /// Parquet, verify each new change file until Ctrl-C
    #[arg(long, help_heading = LONG)]
    pub(super) follow: bool,

    #[command(flatten)]
    pub(super) output: OutputArguments,

    #[command(flatten)]
    pub(super) stores: StoreArguments,
}

const LONG: &str = "Long runs";

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "camelCase")]
enum Mode {
    Primary,
    PrimaryPreferred,
    Secondary,
    SecondaryPreferred,
    Nearest,
}

impl Verify {
    /// The two addresses. They may hold passwords, so no error repeats them.
    pub(super) fn addresses(&self) -> Result<Sides<String>> {
        addresses::with_defaults(&self.endpoints, &self.config.addresses)
    }

    /// What an error calls the run's first filter, if it has any.
    pub(super) fn filter_name(&self) -> Option<String> {
        let mut rules = self.config.rules.iter().filter(|rule| rule.criteria.filter.is_some());
        let of_rule = rules.next().map(|rule| format!("{}: a filter", rule.origin));
        self.scope.documents.filter.as_ref().map(|_| "--filter".into()).or(of_rule)
    }

    /// Refuses a filter if a side is a dump.
    pub(super) fn check_filter(&self, addresses: &Sides<String>) -> Result<()> {
        let Some(filter) = self.filter_name() else { return Ok(()) };
        for side in Side::BOTH {
            let is_dump = !is_mongodb_uri(&addresses[side]) && Path::new(&addresses[side]).exists();
            ensure!(
                !is_dump,
                "{filter} needs a server to apply it, and the {side} is a dump; restore it and \
                 give that server's URI, or choose whole collections with --include"
            );
        }
        Ok(())
    }

    pub(super) fn settings(&self) -> Result<Settings> {
        let mut comparison = Comparison {
            namespace_rules: self.config.rules.clone(),
            acceptances: self.config.acceptances.clone(),
            depth: if self.count_only {
                Depth::Counts
            } else {
                self.sample.map_or(Depth::Full, Depth::Sample)
            },
            ..self.scope.comparison()?
        };
        comparison.selection.rename = self.rename.clone();
        Ok(Settings {
            assume_no_writes: self.assume_no_writes,
            ..self.reading.settings(comparison)
        })
    }

    pub(super) fn mongo_settings(&self) -> MongoSettings {
        MongoSettings {
            read_from: self.read_preference.map(|mode| match mode {
                Mode::Primary => ReadFrom::Primary,
                Mode::PrimaryPreferred => ReadFrom::PrimaryPreferred,
                Mode::Secondary => ReadFrom::Secondary,
                Mode::SecondaryPreferred => ReadFrom::SecondaryPreferred,
                Mode::Nearest => ReadFrom::Nearest,
            }),
            ..self.reading.mongo_settings()
        }
    }
}
