//! The differences that stand, each with the time since which it has.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};

use super::collections::RECHECKS;
use super::database::{all, one, run, unpack};
use super::queue::{ROW_KEYS, enqueue};
use super::{Id, Journal, Queued, Unit, keys};
use crate::guard::Guard;
use crate::model::report::{Change, FieldChange, Key, Kind};
use crate::model::{Sides, Value};

/// What found a difference, if no unit of the scan did.
const RECHECK: Id = 0;
pub const DEFINITIONS: Id = -1;

/// A [`Kind`] without its key. Values are in hexadecimal, since JSON cannot hold them all.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Detail {
    Missing,
    Extra,
    Changed(Vec<(String, Change, Option<String>, Option<String>)>),
    Metadata(Option<String>, Option<String>),
    Expired,
}

const IS_METADATA: &str = r#"detail LIKE '{"metadata"%'"#;
/// Such a row is no difference. It is kept so that it is counted, and can be judged again.
pub const IS_EXPIRED: &str = r#"detail = '"expired"'"#;

fn encode(kind: &Kind) -> (Value, Detail) {
    match kind {
        Kind::Missing(Key(key)) => (key.clone(), Detail::Missing),
        Kind::Extra(Key(key)) => (key.clone(), Detail::Extra),
        Kind::Expired(Key(key)) => (key.clone(), Detail::Expired),
        Kind::Changed { key: Key(key), fields } => {
            let field = |FieldChange { path, change, types }: &FieldChange| {
                (path.clone(), *change, types.source.map(Into::into), types.target.map(Into::into))
            };
            (key.clone(), Detail::Changed(fields.iter().map(field).collect()))
        }
        Kind::Metadata { property, values } => {
            let Sides { source, target } =
                Sides::new(|side| values[side].as_ref().map(Value::to_hex));
            (Value::of(property.as_str()), Detail::Metadata(source, target))
        }
    }
}

/// The columns that [`decode`] reads.
pub const COLUMNS: &str = "key, long_key, detail";

pub fn decode(row: &Row) -> Result<Kind> {
    let key = keys::read(row)?;
    let type_name = |name: Option<String>| {
        let name = name?;
        let types = (0..=u8::MAX).filter_map(bsonhash::type_name);
        types.chain([FieldChange::NUMBER]).find(|known| *known == name)
    };
    let value =
        |hex: Option<String>| hex.map(|it| anyhow::Ok(unpack(&hex::decode(it)?)?)).transpose();
    Ok(match serde_json::from_str(row.get_ref("detail")?.as_str()?)? {
        Detail::Missing => Kind::Missing(Key(key)),
        Detail::Extra => Kind::Extra(Key(key)),
        Detail::Expired => Kind::Expired(Key(key)),
        Detail::Changed(fields) => {
            let fields = fields.into_iter().map(|(path, change, source, target)| {
                let types = Sides { source: type_name(source), target: type_name(target) };
                FieldChange { path, change, types }
            });
            Kind::Changed { key: Key(key), fields: fields.collect() }
        }
        Detail::Metadata(source, target) => Kind::Metadata {
            property: key.text().context("a property has no name")?,
            values: Sides { source: value(source)?, target: value(target)? },
        },
    })
}

/// When each key that still differs was first found to.
type Ages = BTreeMap<Value, u64>;

/// Stores differences. `finder` is the collection, and what found them.
fn insert(sql: &Connection, finder: (Id, Id), found: &[Kind], ages: &Ages, now: u64) -> Result<()> {
    for (key, detail) in found.iter().map(encode) {
        let since = ages.get(&key).copied().unwrap_or(now);
        let (indexed, long) = keys::columns(&key);
        let values = (finder.0, finder.1, indexed, since, serde_json::to_string(&detail)?, long);
        run(sql, "INSERT INTO differences VALUES (?, ?, ?, ?, ?, ?)", values)?;
    }
    Ok(())
}

/// Forgets what a scan found, except the documents that a recheck can clear. Returns whether any of
/// those are left.
pub fn forget_scan(sql: &Connection, collection: Id, has_rechecks: bool) -> Result<bool> {
    let scanned = format!("FROM differences WHERE collection = ?1 AND +finder != {DEFINITIONS}");
    let forget = format!("DELETE {scanned} AND (NOT ?2 OR {IS_METADATA})");
    run(sql, &forget, (collection, has_rechecks))?;
    one(sql, &format!("SELECT EXISTS (SELECT 1 {scanned})"), [collection])
}

impl Journal {
    /// Replaces the differences between a collection's two definitions.
    pub(crate) fn found_in_definitions(
        &self,
        collection: Id,
        found: &[Kind],
        now: u64,
    ) -> Result<()> {
        let statement = "DELETE FROM differences WHERE finder = ? AND collection = ? RETURNING key, long_key, since";
        self.database.change(|sql| {
            let age = |row: &Row| Ok((keys::read(row)?, row.get("since")?));
            let ages = all(sql, statement, [DEFINITIONS, collection], age)?;
            insert(sql, (collection, DEFINITIONS), found, &ages.into_iter().collect(), now)
        })
    }

    /// Forgets what an earlier attempt at a unit found, so that two attempts are never mixed.
    pub(crate) fn forget_attempt(&self, unit: Id) -> Result<()> {
        let statement = "DELETE FROM differences WHERE finder = ?";
        self.database.change(|sql| run(sql, statement, [unit]).map(drop))
    }

    /// Adds to what a unit has found, unless the scan has started again meanwhile.
    pub(crate) fn found_by_scan(&self, unit: &Unit, found: &[Kind], now: u64) -> Result<()> {
        let query = format!(
            "SELECT max(changed AND {RECHECKS})
            FROM units u JOIN collections c ON c.id = collection WHERE u.id = ?"
        );
        self.database.change(|sql| {
            let Some(changed) = one::<Option<bool>>(sql, &query, [unit.id])? else { return Ok(()) };
            insert(sql, (unit.collection, unit.id), found, &Ages::new(), now)?;
            // A key can have changed, and been rechecked, since the scan read it.
            if changed {
                let keys: Vec<_> = found.iter().map(|it| encode(it).0).collect();
                enqueue(sql, unit.collection, &keys, now)?;
            }
            Ok(())
        })
    }

    /// Replaces all that is known of some keys, unless the scan has started again since they were
    /// taken from the queue. That empties the queue, and the new scan may have read them later.
    pub(crate) fn found_by_recheck(
        &self,
        queued: &Queued,
        keys: &[Value],
        found: &[Kind],
        now: u64,
    ) -> Result<()> {
        let collection = queued.collection;
        let is_queued = "SELECT EXISTS (SELECT 1 FROM changes WHERE id = ?)";
        let any = "SELECT EXISTS (SELECT 1 FROM differences WHERE collection = ?)";
        let ages = format!(
            "SELECT min(since) FROM differences
            WHERE collection = ? AND key = ? AND +finder != {DEFINITIONS}"
        );
        let clear = ages.replace("SELECT min(since)", "DELETE");
        self.database.change(|sql| {
            if !one::<bool>(sql, is_queued, [queued.rows.first()])?
                && Guard::VoidOldRechecks.is_on()
            {
                return Ok(());
            }
            let (mut oldest, mut known) = (sql.prepare_cached(&ages)?, Ages::new());
            for key in if one(sql, any, [collection])? { keys } else { &[] } {
                let (indexed, _) = keys::columns(key);
                if let Some(since) = oldest.query_row((collection, &indexed), |row| row.get(0))? {
                    known.insert(key.clone(), since);
                    run(sql, &clear, (collection, &indexed))?;
                }
            }
            insert(sql, (collection, RECHECK), found, &known, now)
        })
    }

    /// Whether any of a collection's documents is on one side only, and was taken for expired.
    pub(crate) fn has_expired(&self, collection: Id) -> Result<bool> {
        self.has_row(collection, IS_EXPIRED)
    }

    /// Whether any of a collection's documents differs.
    pub(crate) fn has_differing_documents(&self, collection: Id) -> Result<bool> {
        self.has_row(collection, &format!("NOT ({IS_EXPIRED} OR {IS_METADATA})"))
    }

    fn has_row(&self, collection: Id, condition: &str) -> Result<bool> {
        let query = format!(
            "SELECT EXISTS (SELECT 1 FROM differences WHERE collection = ? AND {condition})"
        );
        self.database.read(|sql| one(sql, &query, [collection]))
    }

    /// Queues the key of every difference in a collection, a row of the queue at a time.
    pub(crate) fn queue_differences(&self, collection: Id, now: u64) -> Result<()> {
        let query = format!(
            "SELECT key, long_key FROM differences
            WHERE collection = ? AND key > ? AND +finder != {DEFINITIONS}
            GROUP BY key ORDER BY key LIMIT ?"
        );
        // No type byte is zero.
        let mut last = Some(Value { kind: 0, bytes: Vec::new() });
        while let Some(after) = last {
            last = self.database.change(|sql| {
                let keys = all(sql, &query, (collection, after, ROW_KEYS), keys::read)?;
                enqueue(sql, collection, &keys, now)?;
                Ok(keys.last().map(|key| keys::columns(key).0))
            })?;
        }
        Ok(())
    }

    /// Visits a collection's differences, until `visit` fails. It cannot use the journal.
    pub(crate) fn each_difference(
        &self,
        collection: Id,
        mut visit: impl FnMut(Kind) -> Result<()>,
    ) -> Result<()> {
        let query = format!("SELECT {COLUMNS} FROM differences WHERE collection = ? ORDER BY key");
        // The inner result is the visitor's, so that its failure is not taken for the journal's.
        self.database.read(|sql| {
            let mut query = sql.prepare_cached(&query)?;
            for kind in query.query_and_then([collection], decode)? {
                if let Err(error) = visit(kind?) {
                    return Ok(Err(error));
                }
            }
            Ok(Ok(()))
        })?
    }
}
