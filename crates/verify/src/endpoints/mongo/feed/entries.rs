//! The oplog entries that make no change event, and what they can have changed.

use anyhow::{Context, Result};
use bson::spec::ElementType;
use bson::{RawArrayBuf, rawdoc};
use bsonhash::elements;

use super::clock::time_field;
use crate::endpoint::feed::{Change, Effect, Time};
use crate::endpoints::definition::is_user_collection;
use crate::endpoints::mongo::connection::text;
use crate::model::{Namespace, Value, raw};

/// The commands that change a definition. Change streams show them from 6.0.
const DEFINING: [&str; 5] =
    ["create", "createIndexes", "commitIndexBuild", "dropIndexes", "collMod"];

/// One operation in an entry.
pub struct Write {
    pub change: Change,
    /// The collection's UUID, if the operation is on a document and has one.
    pub uuid: Option<Value>,
}

/// The conditions of which a silent entry meets one.
pub fn silent_kinds(is_sharded: bool, hides_definitions: bool) -> RawArrayBuf {
    let mut kinds = RawArrayBuf::new();
    // A transaction is logged as an `applyOps` too, and does make events.
    kinds.push(
        rawdoc! { "op": "c", "o.applyOps": { "$exists": true }, "txnNumber": { "$exists": false } },
    );
    kinds.push(rawdoc! { "op": "c", "o.emptycapped": { "$exists": true } });
    // On a shard this marks the copies and orphans of a migration, which no query shows.
    if !is_sharded {
        kinds.push(rawdoc! { "fromMigrate": true });
    }
    if hides_definitions {
        for command in DEFINING {
            let field = format!("o.{command}");
            let kind = bson::doc! { "op": "c", field: { "$exists": true }, "fromMigrate": { "$ne": true } };
            kinds.push(bson::RawDocumentBuf::try_from(&kind).expect("the names hold no NUL"));
        }
    }
    kinds
}

/// Adds an entry's operations.
pub fn read(entry: &[u8], writes: &mut Vec<Write>) -> Result<()> {
    read_operation(entry, time_field(entry, "ts")?, writes)
}

fn read_operation(operation: &[u8], time: Time, writes: &mut Vec<Write>) -> Result<()> {
    let document = |name| anyhow::Ok(raw::field(operation, name)?.filter(Value::is_nested));
    let name = text(operation, "ns")?.unwrap_or_default();
    let (database, collection) = name.split_once('.').unwrap_or((&name, ""));
    let mut add = |collection: &str, effect, uuid: Option<Value>| {
        if uuid.is_some() || is_user_collection(collection) {
            let change = Change { namespace: Namespace::new(database, collection), time, effect };
            writes.push(Write { change, uuid });
        }
    };
    match text(operation, "op")?.as_deref() {
        Some("n") => {}
        Some("c") => {
            let body = document("o")?.context("an oplog entry has no command")?;
            let command = elements(body.bytes)?.next().context("an oplog entry is empty")??;
            if command.name == b"applyOps" {
                for inner in elements(command.value)? {
                    read_operation(inner?.value, time, writes)?;
                }
            } else if let Some(collection) = Value::from(command).text() {
                let defines = DEFINING.iter().any(|it| it.as_bytes() == command.name);
                add(&collection, if defines { Effect::Redefined } else { Effect::Replaced }, None);
            }
        }
        kind => {
            let selector = document(if kind == Some("u") { "o2" } else { "o" })?;
            let key = selector.map(|it| raw::field(it.bytes, "_id")).transpose()?.flatten();
            let effect = match key.filter(is_literal) {
                Some(key) if kind == Some("d") => Effect::Deleted(key.owned()),
                Some(key) => Effect::Document(key.owned()),
                None => Effect::Replaced,
            };
            add(collection, effect, raw::field(operation, "ui")?.map(|it| it.owned()));
        }
    }
    Ok(())
}

/// Whether an `_id` in a selector stands for itself. `applyOps` logs whatever query it was given.
fn is_literal(key: &Value<&[u8]>) -> bool {
    let is_operator = key.is_nested() && key.bytes.get(5) == Some(&b'$');
    !is_operator && !key.is(ElementType::RegularExpression)
}
