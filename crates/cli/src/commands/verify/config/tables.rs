//! The `[[rule]]` and `[[accept]]` tables of a config file.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bson::{Bson, RawBson};
use bsonhash_verify::model::{
    Acceptance, Criteria, ListedKeys, NamespaceRule, Pattern, Side, Subject, Tolerance, Value,
};
use clap::{Args, ValueEnum};

use super::super::arguments::DocumentArguments;
use super::file::{Parser, Table};

const RULE_KEYS: &str =
    "namespace, filter, ignore-field, ignore-field-order, numbers-by-value and reason";
const ACCEPT_KEYS: &str = "namespace, reason, collection, index, option, shard-key, only-on, path, \
    missing, extra and changed";

/// The keys that both kinds of table have, beside their own.
#[derive(Args)]
struct Scoped<T: Args> {
    #[arg(long)]
    namespace: Vec<Pattern>,
    #[arg(long)]
    reason: Option<String>,
    #[command(flatten)]
    own: T,
}

impl<T: Args> Scoped<T> {
    fn read(table: &Table, keys: &'static str) -> Result<Self> {
        // Otherwise it would look as if it made the comparison stricter again.
        if let Some(key) = table.false_key() {
            let origin = table.origin_of(key);
            bail!("{origin}: a table cannot turn {key} off; set it only where it should be on");
        }
        let mut parser = Parser::<Self>::new(keys);
        let mut scoped = parser.parse(&parser.arguments(table)?, &[])?;
        ensure!(
            !scoped.namespace.is_empty(),
            "{}: it needs a namespace, such as \"shop.orders\" or \"*\"",
            table.origin()
        );
        // A reason can be written over several lines, and is reported on one.
        let in_one_line = |reason: String| Vec::from_iter(reason.split_whitespace()).join(" ");
        scoped.reason = scoped.reason.map(in_one_line).filter(|reason| !reason.is_empty());
        Ok(scoped)
    }
}

/// A rule for each pattern of a `[[rule]]`.
pub fn rules(table: &Table) -> Result<Vec<NamespaceRule>> {
    let Scoped { namespace, reason, own } = Scoped::<DocumentArguments>::read(table, RULE_KEYS)?;
    let (criteria, origin) = (own.criteria()?, table.origin());
    ensure!(criteria != Criteria::default(), "{origin}: the rule has no effect");
    let rule = |pattern| NamespaceRule {
        pattern,
        criteria: criteria.clone(),
        reason: reason.clone(),
        origin: origin.clone(),
    };
    Ok(namespace.into_iter().map(rule).collect())
}

/// An acceptance for each pattern of an `[[accept]]`.
pub fn acceptances(table: &Table) -> Result<Vec<Acceptance>> {
    let Scoped { namespace, reason, own } = Scoped::<Accept>::read(table, ACCEPT_KEYS)?;
    let origin = table.origin();
    let subject = own.subject().with_context(|| origin.clone())?;
    let reason = reason.with_context(|| format!("{origin}: it needs a reason"))?;
    let acceptance = |pattern| Acceptance {
        pattern,
        subject: subject.clone(),
        reason: reason.clone(),
        origin: origin.clone(),
    };
    Ok(namespace.into_iter().map(acceptance).collect())
}

#[derive(Args)]
struct Accept {
    #[arg(long)]
    collection: bool,
    #[arg(long)]
    index: Option<String>,
    #[arg(long)]
    option: Option<String>,
    #[arg(long)]
    shard_key: bool,
    #[arg(long)]
    only_on: Option<OnlyOn>,
    #[arg(long)]
    path: Option<String>,
    #[arg(long, value_parser = parse_key)]
    missing: Vec<Value>,
    #[arg(long, value_parser = parse_key)]
    extra: Vec<Value>,
    #[arg(long, value_parser = parse_key)]
    changed: Vec<Value>,
}

#[derive(Clone, Copy, ValueEnum)]
enum OnlyOn {
    Source,
    Target,
}

fn parse_key(text: &str) -> Result<Value> {
    let json: serde_json::Value = serde_json::from_str(text).map_err(|_| {
        anyhow!(r#"write a key as the diff file does, as in '{{"$oid": "..."}}' or '"text"'"#)
    })?;
    Ok(Value::of(RawBson::try_from(Bson::try_from(json)?)?))
}

impl Accept {
    fn subject(self) -> Result<Subject> {
        let Self { collection, index, option, shard_key, only_on, path, missing, extra, changed } =
            self;
        let tolerance = match (only_on, path) {
            (None, None) => Tolerance::Any,
            (Some(OnlyOn::Source), None) => Tolerance::OnlyOn(Side::Source),
            (Some(OnlyOn::Target), None) => Tolerance::OnlyOn(Side::Target),
            (None, Some(path)) => Tolerance::At(path),
            (Some(_), Some(_)) => bail!("only-on cannot be used with path"),
        };
        let has_keys = [&missing, &extra, &changed].iter().any(|keys| !keys.is_empty());
        Ok(match (collection, index, option, shard_key, has_keys) {
            (true, None, None, false, false) => match tolerance {
                Tolerance::OnlyOn(side) => Subject::Collection(side),
                _ => bail!(r#"collection needs only-on = "source" or "target""#),
            },
            (false, Some(name), None, false, false) => {
                Subject::Property(format!("index {name}"), tolerance)
            }
            (false, None, Some(name), false, false) => {
                Subject::Property(format!("option {name}"), tolerance)
            }
            (false, None, None, true, false) => {
                ensure!(!matches!(tolerance, Tolerance::At(_)), "a shard key has no paths");
                Subject::Property("shard key".into(), tolerance)
            }
            (false, None, None, false, true) => {
                ensure!(matches!(tolerance, Tolerance::Any), "documents take no only-on or path");
                let [missing, extra, changed] =
                    [missing, extra, changed].map(FromIterator::from_iter);
                Subject::Documents(ListedKeys { missing, extra, changed })
            }
            _ => bail!(
                "it must name one thing: collection, index, option, shard-key, or documents that \
                are missing, extra or changed"
            ),
        })
    }
}
