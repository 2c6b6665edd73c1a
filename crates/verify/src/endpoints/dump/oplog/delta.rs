//! Applies an update of the form `{$v: 2, diff: …}`, which servers log from 5.0 on.
//!
//! The diff of an object has a section for each kind of change: `d` deletes fields, `u` sets them in
//! place, `i` puts them last, `b` replaces the ends of binaries, and `sNAME` is the diff of one field.
//! The diff of an array has `a: true`, perhaps a new length `l`, and then `uINDEX` and `sINDEX`.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use bson::spec::{BinarySubtype, ElementType};
use bsonhash::elements;

use super::fields::{self, Room};
use crate::model::Value;
use crate::model::raw::{self, ARRAY, OBJECT};

/// What a diff does to one field of an object.
#[derive(Clone, Copy)]
enum Change<'a> {
    /// It is deleted, or moves to the end.
    Remove,
    Set(Value<&'a [u8]>),
    Splice(&'a [u8]),
    Descend(&'a [u8]),
}

pub fn apply(document: &[u8], diff: &[u8]) -> Result<Vec<u8>> {
    Ok(apply_to_object(document, diff, &mut Room::default())?.bytes)
}

fn apply_to_object(object: &[u8], diff: &[u8], room: &mut Room) -> Result<Value> {
    let (mut changes, mut updated, mut inserted) = (HashMap::new(), Vec::new(), Vec::new());
    let mut note = |name, change| {
        ensure!(changes.insert(name, change).is_none(), "a diff names a field twice");
        Ok(())
    };
    for section in elements(diff)? {
        let section = section?;
        ensure!(section.kind == OBJECT, "a diff is malformed");
        if let [b's', name @ ..] = section.name {
            note(name, Change::Descend(section.value))?;
            continue;
        }
        for field in elements(section.value)? {
            let field = field?;
            match section.name {
                b"d" => note(field.name, Change::Remove)?,
                b"u" => {
                    note(field.name, Change::Set(field.into())).map(|()| updated.push(field))?
                }
                b"i" => note(field.name, Change::Remove).map(|()| inserted.push(field))?,
                b"b" => note(field.name, Change::Splice(field.value))?,
                _ => bail!("a diff has a section that is not known"),
            }
        }
    }

    let mut result = Vec::new();
    for field in fields::of_object(object)? {
        let value = match changes.remove(field.name) {
            None => Value::from(field).owned(),
            Some(Change::Remove) => continue,
            Some(Change::Set(value)) => value.owned(),
            Some(Change::Splice(splice)) => spliced(field.into(), splice)?,
            Some(Change::Descend(diff)) => descend(field.into(), diff, room)?,
        };
        result.push((field.name, value));
    }
    // A field that was to be set in place, and is not there, is added like a new one.
    updated.retain(|field| changes.contains_key(field.name));
    result.extend(updated.into_iter().chain(inserted).map(|it| (it.name, Value::from(it).owned())));
    Ok(raw::object(result))
}

fn apply_to_array(array: &[u8], diff: &[u8], room: &mut Room) -> Result<Value> {
    let mut items = fields::of_array(array)?;
    let (mut length, mut next) = (usize::MAX, 0);
    for change in elements(diff)?.skip(1) {
        let change = change?;
        if change.name == b"l" && next == 0 {
            let number = Value::from(change).number().filter(|it| *it >= 0.0);
            length = number.context("an array's diff has a malformed length")? as usize;
            items.truncate(length);
            fields::pad(&mut items, length, room)?;
            continue;
        }
        let index = change.name.get(1..).and_then(fields::index);
        let index = index.filter(|it| (next..length).contains(it));
        let index = index.context("an array's diff is malformed")?;
        next = index + 1;
        fields::pad(&mut items, next, room)?;
        items[index] = match (change.name[0], change.kind) {
            (b'u', _) => Value::from(change).owned(),
            (b's', OBJECT) => descend(items[index].borrowed(), change.value, room)?,
            _ => bail!("an array's diff is malformed"),
        };
    }
    Ok(raw::array(items))
}

/// Applies a diff to a field. A field of another type becomes null, as it does in a server: the dump
/// read it after a later entry, which will set it again.
fn descend(value: Value<&[u8]>, diff: &[u8], room: &mut Room) -> Result<Value> {
    let is_for_array = elements(diff)?.next().transpose()?.is_some_and(|it| it.name == b"a");
    match (value.kind, is_for_array) {
        (OBJECT, false) => apply_to_object(value.bytes, diff, room),
        (ARRAY, true) => apply_to_array(value.bytes, diff, room),
        _ => Ok(Value::NULL.owned()),
    }
}

/// Replaces all that follows an offset `o` with the bytes `d`, in a column of a time series' bucket.
/// A column that ends before that offset stays as it is.
fn spliced(column: Value<&[u8]>, splice: &[u8]) -> Result<Value> {
    let subtype = u8::from(BinarySubtype::Column);
    let offset = raw::field(splice, "o")?.and_then(|it| it.number()).filter(|it| *it >= 0.0);
    let (Some((found, old)), Some(offset), Some((_, new))) =
        (binary(column), offset, raw::field(splice, "d")?.and_then(binary))
    else {
        bail!("a binary's diff is malformed, or is for another type");
    };
    ensure!(found == subtype, "a binary's diff is not for a bucket's column");
    let Some(kept) = old.get(..offset as usize) else { return Ok(column.owned()) };
    let length = (kept.len() + new.len()) as u32;
    Ok(Value {
        kind: column.kind,
        bytes: [&length.to_le_bytes(), &[subtype][..], kept, new].concat(),
    })
}

/// A binary's subtype and bytes.
fn binary(value: Value<&[u8]>) -> Option<(u8, &[u8])> {
    let [_, _, _, _, subtype, bytes @ ..] = value.bytes else { return None };
    value.is(ElementType::Binary).then_some((*subtype, bytes))
}
