//! The command line of `bsonhash verify`.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bson::{Bson, RawDocumentBuf};
use bsonhash_verify::endpoints::{MongoSettings, ReadFrom, is_mongodb_uri};
use bsonhash_verify::model::{
    Aspect, Comparison, Criteria, Depth, Pattern, Rename, Rules, Selection, Settings, Side, Sides,
};
use clap::builder::{RangedU64ValueParser, TypedValueParser};
use clap::{ValueEnum, value_parser};

use super::config::Config;
use super::stores::StoreArguments;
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

    /// Compare only what matches DATABASE.COLLECTION, where * is a wildcard; can be repeated
    #[arg(long, value_name = "NS", help_heading = WHAT)]
    include: Vec<Pattern>,

    /// Leave out what matches; can be repeated
    #[arg(long, value_name = "NS", help_heading = WHAT)]
    exclude: Vec<Pattern>,

    /// What namespaces are called on the target, as in 'old.*=new.*'; can be repeated
    #[arg(long, value_name = "FROM=TO", help_heading = WHAT)]
    rename: Vec<Rename>,

    #[command(flatten)]
    documents: DocumentArguments,

    /// Leave a part of the collections' definitions out; can be repeated
    #[arg(long, value_name = "PART", value_delimiter = ',', help_heading = WHAT)]
    ignore_metadata: Vec<MetadataPart>,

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

    /// How many ranges or collections to compare at once
    #[arg(long, value_name = "N", default_value = "4", help_heading = HOW)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024).try_map(NonZeroUsize::try_from))]
    pub(super) workers: NonZeroUsize,

    /// Read at most N documents a second from each side
    #[arg(long, value_name = "N", help_heading = HOW)]
    rate_limit: Option<NonZeroU64>,

    /// Read about N documents in each query [default: some seconds' worth]
    #[arg(long, value_name = "N", help_heading = HOW)]
    range_size: Option<NonZeroU64>,

    /// Abandon a request that shows no sign of life for this long, and try it up to twice more
    ///
    /// A long scan is not cut off while its server shows that it is working on it.
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = input::seconds(), help_heading = HOW)]
    stall_timeout: Duration,

    /// Skip the second reading that proves a side still where no change stream can
    ///
    /// Use it only if nothing can write to either side. The verdict's scope says that it was used.
    #[arg(long, help_heading = HOW)]
    assume_no_writes: bool,

    /// Fetch every document and hash it here, even from servers that have the operator
    #[arg(long, help_heading = HOW)]
    client_hashing: bool,

    /// Let MongoDB 4.2 hash, although it hides array keys other than "0", "1", ...
    #[arg(long, conflicts_with = "client_hashing", help_heading = HOW)]
    accept_renumbered_arrays: bool,

    /// Keep progress in this folder, and go on from it after an interruption
    #[arg(long, value_name = "DIR", value_parser = input::path(), conflicts_with_all = ["sample", "count_only"], help_heading = LONG)]
    pub(super) state: Option<PathBuf>,

    /// Verify while writes go on, from both sides' change streams, until `bsonhash cutover`; or, to
    /// Parquet, verify each new change file until Ctrl-C
    #[arg(long, help_heading = LONG)]
    pub(super) follow: bool,

    /// Write every difference to this file, as JSON Lines
    #[arg(long, value_name = "FILE", value_parser = input::diff_path(), help_heading = OUTPUT)]
    pub(super) diff_file: Option<PathBuf>,

    /// Print the report as JSON
    #[arg(long, help_heading = OUTPUT)]
    pub(super) json: bool,

    /// Log each request on standard error, with its time and size, and none of its data
    #[arg(long, short, help_heading = OUTPUT)]
    pub(super) verbose: bool,

    #[command(flatten)]
    pub(super) stores: StoreArguments,
}

/// The options that a config file can also give for some namespaces alone.
#[derive(clap::Args)]
pub struct DocumentArguments {
    /// Compare only the documents that match this query, in Extended JSON; not with a dump
    ///
    /// For example: '{"at": {"$gte": {"$date": "2026-01-31T00:00:00Z"}}}'
    #[arg(long, value_name = "QUERY", value_parser = parse_filter, help_heading = WHAT)]
    filter: Option<RawDocumentBuf>,

    /// Let fields come in any order, except inside _id
    #[arg(long, help_heading = WHAT)]
    ignore_field_order: bool,

    /// Leave a field out of every document; can be dotted, and repeated
    #[arg(long, value_name = "PATH", value_parser = parse_ignored_field, help_heading = WHAT)]
    ignore_field: Vec<String>,

    /// Take numbers of different types for the same if their values are exactly equal, except
    /// inside _id
    #[arg(long, help_heading = WHAT)]
    numbers_by_value: bool,
}

impl DocumentArguments {
    pub(super) fn criteria(&self) -> Result<Criteria> {
        let mut rules = Rules::default();
        if self.ignore_field_order {
            rules.ignore_field_order();
        }
        if self.numbers_by_value {
            rules.compare_numbers_by_value();
        }
        self.ignore_field.iter().try_for_each(|path| rules.ignore_field(path))?;
        Ok(Criteria { filter: self.filter.clone(), rules })
    }
}

const WHAT: &str = "What to compare";
const HOW: &str = "How to read";
const LONG: &str = "Long runs";
const OUTPUT: &str = "Output";

#[derive(Clone, Copy, ValueEnum)]
enum MetadataPart {
    Indexes,
    Options,
    ShardKeys,
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "camelCase")]
enum Mode {
    Primary,
    PrimaryPreferred,
    Secondary,
    SecondaryPreferred,
    Nearest,
}

fn parse_filter(text: &str) -> Result<RawDocumentBuf> {
    let json: serde_json::Value = serde_json::from_str(text).map_err(|error| {
        anyhow!(
            "{error}; write JSON with quoted names, as in {}, and types as {}",
            r#"'{"a": {"$gt": 1}}'"#,
            r#"{"$oid": "..."} or {"$date": "2026-01-31T00:00:00Z"}"#
        )
    })?;
    let query = Bson::try_from(json)
        .map_err(|error| anyhow!(error.message.unwrap_or_else(|| error.kind.to_string())))?;
    Ok(RawDocumentBuf::try_from(query.as_document().context("a query is an object")?)?)
}

fn parse_ignored_field(path: &str) -> Result<String> {
    Rules::default().ignore_field(path).map(|()| path.into())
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
        self.documents.filter.as_ref().map(|_| "--filter".into()).or(of_rule)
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
        let Criteria { filter, rules } = self.documents.criteria()?;
        let aspect = |part: &MetadataPart| match part {
            MetadataPart::Indexes => Aspect::Indexes,
            MetadataPart::Options => Aspect::Options,
            MetadataPart::ShardKeys => Aspect::ShardKey,
        };
        let comparison = Comparison {
            selection: Selection {
                include: self.include.clone(),
                exclude: self.exclude.clone(),
                rename: self.rename.clone(),
            },
            filter,
            rules,
            namespace_rules: self.config.rules.clone(),
            acceptances: self.config.acceptances.clone(),
            ignored_aspects: self.ignore_metadata.iter().map(aspect).collect(),
            depth: if self.count_only {
                Depth::Counts
            } else {
                self.sample.map_or(Depth::Full, Depth::Sample)
            },
            accepts_renumbered_arrays: self.accept_renumbered_arrays,
        };
        Ok(Settings {
            comparison,
            workers: self.workers,
            rate_limit: self.rate_limit,
            range_size: self.range_size,
            assume_no_writes: self.assume_no_writes,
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
            workers: self.workers,
            stall_timeout: self.stall_timeout,
            client_hashing: self.client_hashing,
            accept_renumbered_arrays: self.accept_renumbered_arrays,
        }
    }
}
