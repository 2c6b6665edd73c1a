//! The options of `bsonhash verify` that involve DynamoDB or Parquet.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bson::DateTime;
use bsonhash_verify::endpoints::{Convert, DynamoDbSettings, ParquetSettings, Store};
use bsonhash_verify::model::{Depth, Settings};
use clap::ValueEnum;

use super::Verify;

#[derive(clap::Args)]
pub struct StoreArguments {
    /// NimoShake's convert.type [default: mchange, as in NimoShake]
    #[arg(long, value_name = "TYPE", help_heading = DYNAMODB)]
    convert: Option<Conversion>,

    /// NimoShake's convert._id: what goes before an attribute called _id [default: pre]
    #[arg(long, value_name = "TEXT", help_heading = DYNAMODB)]
    id_prefix: Option<String>,

    /// Take a number for the same if the conversion only rounded it
    #[arg(long, help_heading = DYNAMODB)]
    accept_lost_precision: bool,

    /// Scan at most N items in a request [default: 1 MB of them]
    #[arg(long, value_name = "N", help_heading = DYNAMODB)]
    page_size: Option<NonZeroU32>,

    /// Compare only documents with an exported change at or after this date or RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = PARQUET)]
    since: Option<DateTime>,

    /// Compare only documents with an exported change before this date or RFC 3339 time
    #[arg(long, value_name = "TIME", value_parser = parse_time, help_heading = PARQUET)]
    until: Option<DateTime>,

    /// DMS's TimestampColumnName: a column that says when a change was made
    #[arg(long, value_name = "NAME", help_heading = PARQUET)]
    commit_time_column: Option<String>,

    /// With --follow, how long the export can lag behind before a document fails [default: 300]
    #[arg(long, value_name = "SECONDS", help_heading = PARQUET)]
    max_lag: Option<NonZeroU32>,
}

const DYNAMODB: &str = "From DynamoDB";
const PARQUET: &str = "To Parquet";

#[derive(Clone, Copy, ValueEnum)]
enum Conversion {
    Raw,
    Change,
    Mchange,
}

fn parse_time(text: &str) -> Result<DateTime, &'static str> {
    DateTime::parse_rfc3339_str(text)
        .or_else(|_| DateTime::parse_rfc3339_str(format!("{text}T00:00:00Z")))
        .map_err(|_| "expected a date in UTC like 2026-01-31, or a time like 2026-01-31T18:00:00Z")
}

/// Fails with the first reason that holds, after the option that it is about.
fn refuse(reasons: &[(bool, &str, &str)]) -> Result<()> {
    match reasons.iter().find(|(holds, ..)| *holds) {
        Some((_, option, why)) => bail!("{option} {why}"),
        None => Ok(()),
    }
}

impl Verify {
    /// Refuses the options that a run with that store, or with neither, cannot honour.
    pub(super) fn check_store_options(
        &self,
        store: Option<Store>,
        settings: &Settings,
    ) -> Result<()> {
        self.stores.check(store, self.follow, settings)?;
        let Some(name) = store.map(Store::name) else {
            ensure!(!self.follow || self.state.is_some(), "--follow needs --state DIR");
            return Ok(());
        };
        if let Some(filter) = self.filter_name() {
            bail!("{filter} cannot be used with {name}, which cannot run a MongoDB query");
        }
        let cannot_follow = self.follow && store == Some(Store::DynamoDb);
        ensure!(
            self.state.is_none(),
            "--state cannot be used with {name}, which is read in one go"
        );
        ensure!(!cannot_follow, "--follow cannot be used with {name}, whose streams are not read");
        Ok(())
    }
}

impl StoreArguments {
    /// Refuses the other store's options, and those that this run cannot honour.
    fn check(&self, store: Option<Store>, follow: bool, settings: &Settings) -> Result<()> {
        if store != Some(Store::DynamoDb) {
            let why = "needs a dynamodb:// source";
            refuse(&[
                (self.convert.is_some(), "--convert", why),
                (self.id_prefix.is_some(), "--id-prefix", why),
                (self.accept_lost_precision, "--accept-lost-precision", why),
                (self.page_size.is_some(), "--page-size", why),
            ])?;
        }
        if store != Some(Store::Parquet) {
            let why = "needs a target on s3://, or a folder that holds Parquet files";
            refuse(&[
                (self.since.is_some(), "--since", why),
                (self.until.is_some(), "--until", why),
                (self.commit_time_column.is_some(), "--commit-time-column", why),
                (self.max_lag.is_some(), "--max-lag", why),
            ])?;
        }
        let Some(store) = store else { return Ok(()) };
        let because = |cause| format!("cannot be used with {}, {cause}", store.name());
        let is_interval = self.since.or(self.until).is_some();
        refuse(&[
            (settings.range_size.is_some(), "--range-size", &because("which has no key ranges")),
            (
                settings.comparison.accepts_renumbered_arrays,
                "--accept-renumbered-arrays",
                &because("since no server hashes for it"),
            ),
            (
                self.accept_lost_precision && matches!(self.convert, Some(Conversion::Raw)),
                "--accept-lost-precision",
                "cannot be used with --convert raw, which loses none",
            ),
            (
                (is_interval || follow) && settings.comparison.depth != Depth::Full,
                "--since, --until or --follow",
                "compares every change, so it cannot be used with --sample or --count-only",
            ),
            (
                self.since.zip(self.until).is_some_and(|(since, until)| since >= until),
                "--since",
                "must come before --until",
            ),
            (
                follow && self.until.is_some(),
                "--until",
                "cannot be used with --follow, which has no end",
            ),
            (!follow && self.max_lag.is_some(), "--max-lag", "needs --follow"),
        ])
    }

    pub(super) fn dynamodb(&self) -> DynamoDbSettings {
        DynamoDbSettings {
            convert: match self.convert {
                Some(Conversion::Raw) => Convert::Raw,
                Some(Conversion::Change) => Convert::Change,
                Some(Conversion::Mchange) | None => Convert::MChange,
            },
            id_prefix: self.id_prefix.as_deref().unwrap_or("pre").into(),
            accept_lost_precision: self.accept_lost_precision,
            page_size: self.page_size,
        }
    }

    pub(super) fn parquet(&self, is_followed: bool) -> ParquetSettings {
        ParquetSettings {
            commit_time_column: self.commit_time_column.clone(),
            since: self.since,
            until: self.until,
            is_followed,
        }
    }

    pub(super) fn max_lag(&self) -> Duration {
        Duration::from_secs(self.max_lag.map_or(300, NonZeroU32::get).into())
    }
}
