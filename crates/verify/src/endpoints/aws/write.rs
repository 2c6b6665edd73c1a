//! Writing BSON whose types are only known once the values have been written.
//!
//! A writer appends a value's bytes and gives its type. The `bson` crate's builders cannot stand in:
//! they need a value's type first, copy each nested document, and refuse text that is not UTF-8.

use anyhow::Result;
use bson::oid::ObjectId;
use bson::spec::ElementType;

use crate::model::Value;
use crate::model::raw::{self, ARRAY, OBJECT};

pub const STRING: u8 = ElementType::String as u8;
pub const BINARY: u8 = ElementType::Binary as u8;
pub const NULL: u8 = ElementType::Null as u8;
pub const OBJECT_ID: u8 = ElementType::ObjectId as u8;

/// What a writer writes, as a value of its own.
pub fn value(write: impl FnOnce(&mut Vec<u8>) -> Result<u8>) -> Result<Value> {
    let mut bytes = Vec::new();
    Ok(Value { kind: write(&mut bytes)?, bytes })
}

/// Appends an element. Its name holds no NUL.
pub fn element(
    name: &[u8],
    out: &mut Vec<u8>,
    write: impl FnOnce(&mut Vec<u8>) -> Result<u8>,
) -> Result<()> {
    let start = out.len();
    raw::write_header(out, 0, name);
    out[start] = write(out)?;
    Ok(())
}

/// An object of the elements that `fill` appends.
pub fn object(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<u8> {
    raw::write_document(out, fill).map(|()| OBJECT)
}

pub fn array<T>(
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<u8>,
) -> Result<u8> {
    raw::write_document(out, |out| {
        for (index, item) in items.into_iter().enumerate() {
            element(itoa::Buffer::new().format(index).as_bytes(), out, |out| write(item, out))?;
        }
        Ok(ARRAY)
    })
}

pub fn copy(value: Value<&[u8]>, out: &mut Vec<u8>) -> u8 {
    out.extend(value.bytes);
    value.kind
}

pub fn string(text: &[u8], out: &mut Vec<u8>) -> u8 {
    out.extend((text.len() as u32 + 1).to_le_bytes());
    out.extend(text);
    out.push(0);
    STRING
}

pub fn binary(bytes: &[u8], out: &mut Vec<u8>) -> u8 {
    out.extend((bytes.len() as u32).to_le_bytes());
    out.push(0);
    out.extend(bytes);
    BINARY
}

pub fn boolean(value: bool, out: &mut Vec<u8>) -> u8 {
    out.push(value.into());
    ElementType::Boolean as u8
}

pub fn object_id(id: ObjectId, out: &mut Vec<u8>) -> u8 {
    out.extend(id.bytes());
    OBJECT_ID
}

pub fn date(milliseconds: i64, out: &mut Vec<u8>) -> u8 {
    out.extend(milliseconds.to_le_bytes());
    ElementType::DateTime as u8
}

/// What a string or a binary holds.
pub fn contents(value: Value<&[u8]>) -> Option<&[u8]> {
    match (value.kind, value.bytes) {
        (STRING, [_, _, _, _, contents @ .., 0]) | (BINARY, [_, _, _, _, _, contents @ ..]) => {
            Some(contents)
        }
        _ => None,
    }
}
