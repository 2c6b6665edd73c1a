//! Takes objects and arrays apart for an update. What servers or tools do not all treat alike is
//! refused, which leaves the document unchecked.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use bson::spec::ElementType;
use bsonhash::{Element, elements};

use crate::model::Value;
use crate::model::raw::{ARRAY, OBJECT};

/// More items than this do not fit in a document.
const MOST_ITEMS: usize = 2_000_000;

/// An object's fields, whose names must be distinct.
pub fn of_object(object: &[u8]) -> Result<Vec<Element<'_>>> {
    let fields: Vec<_> = elements(object)?.collect::<Result<_, _>>()?;
    let mut names = HashSet::with_capacity(fields.len());
    ensure!(fields.iter().all(|it| names.insert(it.name)), "an updated object repeats a name");
    Ok(fields)
}

/// An array's items, whose keys must be "0", "1" and so on.
pub fn of_array(array: &[u8]) -> Result<Vec<Value>> {
    let items = elements(array)?.enumerate().map(|(position, item)| {
        ensure!(index(item?.name) == Some(position), "an array has keys other than 0, 1, …");
        Ok(Value::from(item?).owned())
    });
    items.collect()
}

/// The position in an array that a name stands for.
pub fn index(name: &[u8]) -> Option<usize> {
    let is_plain = name.iter().all(u8::is_ascii_digit) && !matches!(name, [b'0', _, ..]);
    str::from_utf8(name).ok().filter(|_| is_plain)?.parse().ok()
}

/// Adds nulls to an array that is shorter than `length`. `room` is how many more one update may add.
pub fn pad(items: &mut Vec<Value>, length: usize, room: &mut Room) -> Result<()> {
    let added = length.saturating_sub(items.len());
    ensure!(added <= room.0, "an update makes an array too long to store");
    room.0 -= added;
    items.resize(items.len() + added, Value::NULL.owned());
    Ok(())
}

/// Bounds the nulls that one update pads arrays with, so that a short entry cannot fill the memory.
pub struct Room(usize);

impl Default for Room {
    fn default() -> Self {
        Self(MOST_ITEMS)
    }
}

/// Checks that `mongorestore`, which decodes each entry and encodes it again, keeps these bytes.
pub fn check_survives_decoding(value: Value<&[u8]>) -> Result<()> {
    if value.is(ElementType::RegularExpression) {
        let options = value.bytes.split(|byte| *byte == 0).nth(1).unwrap_or_default();
        ensure!(options.is_sorted(), "a regular expression's options are out of order");
    }
    if matches!(value.kind, OBJECT | ARRAY) {
        for (position, field) in elements(value.bytes)?.enumerate() {
            let is_in_place = value.kind == OBJECT || index(field?.name) == Some(position);
            ensure!(is_in_place, "an array has keys other than 0, 1, …");
            check_survives_decoding(field?.into())?;
        }
    }
    Ok(())
}
