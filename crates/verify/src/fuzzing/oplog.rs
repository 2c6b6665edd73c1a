//! Checks on a dump's oplog.

use std::collections::BTreeMap;
use std::fs;

use arbitrary::{Result, Unstructured};

use super::generate::{document, name, path, several};
use crate::endpoint::{Content, Part, Reading};
use crate::endpoints::dump;
use crate::model::{Rules, Value, raw};

/// What a collection holds under each key: a document's hash, or `None` for whatever an update gave.
type Model = BTreeMap<Value, Option<u64>>;

/// Whatever its entries hold, an oplog gives an error or one document for each key. Without
/// commands, it leaves what the last insert or delete of each key did, unless an update follows.
pub fn oplog(input: &[u8]) -> Result<()> {
    let u = &mut Unstructured::new(input);
    let (mut model, mut file, mut log) = (Model::new(), Vec::new(), Vec::new());
    let has_commands = u.ratio(1, 3)?;
    for id in (0..u.int_in_range(0..=3)?).map(Value::of) {
        let dumped = raw::object([("_id", id.clone()), ("a", document(u)?)]).bytes;
        model.insert(id, Rules::default().hash(&dumped).ok());
        file.extend(dumped);
    }
    for _ in 0..u.int_in_range(0..=12)? {
        let is_command = has_commands && u.arbitrary()?;
        log.extend(if is_command { command(u)? } else { write(u, &mut model)? }.bytes);
    }
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("d")).unwrap();
    let metadata = [&b"{}"[..], br#"{"options": {"capped": true}}"#][usize::from(u.ratio(1, 4)?)];
    for (name, bytes) in
        [("d/c.bson", &*file), ("d/c.metadata.json", metadata), ("oplog.bson", &log)]
    {
        fs::write(folder.path().join(name), bytes).unwrap();
    }

    let dump = dump::open(folder.path()).unwrap();
    let listings = dump.list("d");
    assert!(has_commands || listings.as_ref().is_ok_and(|it| it.len() == 1));
    for listing in listings.iter().flatten().filter(|it| it.content != Content::Nothing) {
        let mut found = BTreeMap::new();
        let read = dump.open(listing, &Reading::default()).and_then(|table| {
            table.entries(&Part::WHOLE, &mut |entry| {
                assert!(found.insert(entry.key.owned(), entry.hash).is_none());
                Ok(())
            })?;
            Ok(table)
        });
        let (Ok(table), false) = (&read, has_commands) else {
            assert!(has_commands || read.is_err_and(|it| it.to_string().contains("it is capped")));
            continue;
        };
        assert_eq!(found.len(), model.len());
        for (id, hash) in &model {
            let is_known = table.knows(id.borrowed());
            assert!(is_known || !table.account().remarks.is_empty());
            assert!(hash.is_none_or(|hash| !is_known || found[id] == hash));
        }
    }
    Ok(())
}

fn write(u: &mut Unstructured, model: &mut Model) -> Result<Value> {
    let id = Value::of(u.int_in_range(0..=3)?);
    let selector = raw::object([("_id", id.clone())]);
    let (operation, body) = match u.int_in_range(0..=5)? {
        0 => {
            let inserted = raw::object([("_id", id.clone()), ("a", document(u)?)]);
            model.insert(id, Rules::default().hash(&inserted.bytes).ok());
            ("i", inserted)
        }
        1 => {
            model.remove(&id);
            ("d", selector.clone())
        }
        _ => {
            model.insert(id, None);
            ("u", update(u)?)
        }
    };
    let (operation, namespace) = (Value::of(operation), Value::of("d.c"));
    Ok(raw::object([("op", operation), ("ns", namespace), ("o", body), ("o2", selector)]))
}

fn update(u: &mut Unstructured) -> Result<Value> {
    let paths = |u: &mut Unstructured| {
        Ok(raw::object(several(u, 3, |u| Ok((format!("a.{}", path(u)?), document(u)?)))?))
    };
    Ok(match u.int_in_range(0..=4)? {
        0 => document(u)?,
        1 | 2 => raw::object([("$set", paths(u)?), ("$unset", paths(u)?)]),
        _ => raw::object([("$v", Value::of(2)), ("diff", diff(u, 3)?)]),
    })
}

/// Something like the diff of an object or of an array.
fn diff(u: &mut Unstructured, depth: u8) -> Result<Value> {
    let is_for_array = u.ratio(1, 3)?;
    let sections = several(u, 3, |u| {
        let field = if is_for_array { *u.choose(&["0", "1", "3"])? } else { name(u)? };
        Ok(match u.int_in_range(0..=3)? {
            0 | 1 if depth > 0 => (format!("s{field}"), diff(u, depth - 1)?),
            2 if is_for_array => ("l".into(), Value::of(i32::from(u.arbitrary::<i8>()?))),
            _ if is_for_array => (format!("u{field}"), document(u)?),
            _ => (u.choose(&["d", "u", "i", "b"])?.to_string(), document(u)?),
        })
    })?;
    Ok(raw::object(is_for_array.then(|| ("a".into(), Value::of(true))).into_iter().chain(sections)))
}

/// A command with any arguments, perhaps as part of a transaction.
fn command(u: &mut Unstructured) -> Result<Value> {
    const COMMANDS: &str = "create drop dropDatabase renameCollection createIndexes \
        commitIndexBuild dropIndexes collMod applyOps commitTransaction abortTransaction";
    const ARGUMENTS: &str = "to name key index indexes idIndex capped size cappedSize timeseries \
        clusteredIndex validator viewOn partialTxn prepare";
    let word =
        |u: &mut Unstructured, words: &'static str| u.choose_iter(Vec::from_iter(words.split(' ')));
    let value = |u: &mut Unstructured| {
        Ok(match u.int_in_range(0..=4)? {
            0 => document(u)?,
            1 => raw::array([document(u)?, write(u, &mut Model::new())?]),
            _ => Value::of(word(u, "c c e d.c d.e system.buckets.c system.views *")?),
        })
    };
    let first = (word(u, COMMANDS)?, value(u)?);
    let rest = several(u, 3, |u| Ok((word(u, ARGUMENTS)?, value(u)?)))?;
    let body = raw::object([first].into_iter().chain(rest));
    let mut fields = vec![("op", Value::of("c")), ("ns", Value::of("d.$cmd")), ("o", body)];
    if u.ratio(1, 3)? {
        fields.extend([("lsid", Value::of(bson::rawdoc! {})), ("txnNumber", Value::of(1_i64))]);
    }
    Ok(raw::object(fields))
}
