//! The options that `verify` shares with the other commands that read collections.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bson::{Bson, RawDocumentBuf};
use bsonhash_verify::endpoints::MongoSettings;
use bsonhash_verify::model::{Aspect, Comparison, Criteria, Pattern, Rules, Selection, Settings};
use clap::ValueEnum;
use clap::builder::{RangedU64ValueParser, TypedValueParser};

use crate::input;

pub const WHAT: &str = "What to compare";
pub const HOW: &str = "How to read";
const OUTPUT: &str = "Output";

/// What is selected and ignored.
#[derive(clap::Args)]
pub struct ScopeArguments {
    /// Compare only what matches DATABASE.COLLECTION, where * is a wildcard; can be repeated
    #[arg(long, value_name = "NS", help_heading = WHAT)]
    include: Vec<Pattern>,

    /// Leave out what matches; can be repeated
    #[arg(long, value_name = "NS", help_heading = WHAT)]
    exclude: Vec<Pattern>,

    #[command(flatten)]
    pub documents: DocumentArguments,

    /// Leave a part of the collections' definitions out; can be repeated
    #[arg(long, value_name = "PART", value_delimiter = ',', help_heading = WHAT)]
    ignore_metadata: Vec<MetadataPart>,
}

impl ScopeArguments {
    pub fn comparison(&self) -> Result<Comparison> {
        let Criteria { filter, rules } = self.documents.criteria()?;
        let aspect = |part: &MetadataPart| match part {
            MetadataPart::Indexes => Aspect::Indexes,
            MetadataPart::Options => Aspect::Options,
            MetadataPart::ShardKeys => Aspect::ShardKey,
        };
        let (include, exclude) = (self.include.clone(), self.exclude.clone());
        Ok(Comparison {
            selection: Selection { include, exclude, rename: Vec::new() },
            filter,
            rules,
            ignored_aspects: self.ignore_metadata.iter().map(aspect).collect(),
            ..Comparison::default()
        })
    }
}

/// The options that a config file can also give for some namespaces alone.
#[derive(clap::Args)]
pub struct DocumentArguments {
    /// Compare only the documents that match this query, in Extended JSON; not with a dump
    ///
    /// For example: '{"at": {"$gte": {"$date": "2026-01-31T00:00:00Z"}}}'
    #[arg(long, value_name = "QUERY", value_parser = parse_filter, help_heading = WHAT)]
    pub filter: Option<RawDocumentBuf>,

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
    pub fn criteria(&self) -> Result<Criteria> {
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

/// How hard servers are read, and where documents are hashed.
#[derive(clap::Args)]
pub struct ReadArguments {
    /// How many ranges or collections to compare at once
    #[arg(long, value_name = "N", default_value = "4", help_heading = HOW)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=1024).try_map(NonZeroUsize::try_from))]
    pub workers: NonZeroUsize,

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
    pub stall_timeout: Duration,

    /// Fetch every document and hash it here, even from servers that have the operator
    #[arg(long, help_heading = HOW)]
    client_hashing: bool,

    /// Let MongoDB 4.2 hash, although it hides array keys other than "0", "1", ...
    #[arg(long, conflicts_with = "client_hashing", help_heading = HOW)]
    accept_renumbered_arrays: bool,
}

impl ReadArguments {
    pub fn settings(&self, comparison: Comparison) -> Settings {
        let accepts_renumbered_arrays = self.accept_renumbered_arrays;
        Settings {
            comparison: Comparison { accepts_renumbered_arrays, ..comparison },
            workers: self.workers,
            rate_limit: self.rate_limit,
            range_size: self.range_size,
            assume_no_writes: false,
        }
    }

    pub fn mongo_settings(&self) -> MongoSettings {
        MongoSettings {
            read_from: None,
            workers: self.workers,
            stall_timeout: self.stall_timeout,
            client_hashing: self.client_hashing,
            accept_renumbered_arrays: self.accept_renumbered_arrays,
        }
    }
}

/// Where the findings go.
#[derive(clap::Args)]
pub struct OutputArguments {
    /// Write every difference to this file, as JSON Lines
    #[arg(long, value_name = "FILE", value_parser = input::diff_path(), help_heading = OUTPUT)]
    pub diff_file: Option<PathBuf>,

    /// Print the report as JSON
    #[arg(long, help_heading = OUTPUT)]
    pub json: bool,

    /// Log each request on standard error, with its time and size, and none of its data
    #[arg(long, short, help_heading = OUTPUT)]
    pub verbose: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum MetadataPart {
    Indexes,
    Options,
    ShardKeys,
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
