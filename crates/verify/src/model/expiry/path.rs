//! Follows a dotted path through a document, as an index or a query does.

use anyhow::Result;
use bsonhash::elements;

use crate::model::Value;
use crate::model::raw::{self, ARRAY, OBJECT};

/// Looks up a document's top-level field by its name.
pub type Fields<'f, 'a> = dyn Fn(&str) -> Result<Option<Value<&'a [u8]>>> + 'f;

type Visit<'v> = dyn FnMut(Option<Value<&[u8]>>) + 'v;

/// A path's first name, and the rest of it.
pub fn split(path: &str) -> (&str, Option<&str>) {
    path.split_once('.').map_or((path, None), |(name, rest)| (name, Some(rest)))
}

/// Visits each value at a path, or `None` where the field is missing. An array at the end of the
/// path is visited whole, and then item by item.
pub fn each_value(fields: &Fields, path: &str, visit: &mut Visit) -> Result<()> {
    let (name, rest) = split(path);
    descend(fields(name)?, rest, visit)
}

fn descend(value: Option<Value<&[u8]>>, path: Option<&str>, visit: &mut Visit) -> Result<()> {
    let Some(path) = path else {
        visit(value);
        if let Some(array) = value.filter(|value| value.kind == ARRAY) {
            elements(array.bytes)?
                .try_for_each(|item| item.map(|item| visit(Some(item.into()))))?;
        }
        return Ok(());
    };
    let (name, rest) = split(path);
    match value {
        Some(Value { kind: OBJECT, bytes }) => descend(raw::field(bytes, name)?, rest, visit)?,
        Some(Value { kind: ARRAY, bytes }) => {
            let position = name.parse::<usize>().ok().filter(|number| number.to_string() == name);
            for (index, item) in elements(bytes)?.enumerate() {
                let item = Value::from(item?);
                match position {
                    Some(position) if position == index => descend(Some(item), rest, visit)?,
                    None if item.kind == OBJECT => descend(Some(item), Some(path), visit)?,
                    _ => {}
                }
            }
        }
        _ => visit(None),
    }
    Ok(())
}
