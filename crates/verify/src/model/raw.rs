//! Reading and writing BSON as bytes.
//!
//! The `bson` crate refuses invalid UTF-8 and drops repeated names, and servers store both, so
//! users' documents and keys never pass through it.

use anyhow::{Context, Result};
use bson::spec::ElementType;
use bsonhash::elements;

use crate::model::Value;

/// The type byte of an object.
pub const OBJECT: u8 = ElementType::EmbeddedDocument as u8;
/// The type byte of an array.
pub const ARRAY: u8 = ElementType::Array as u8;
/// The type byte of code with a scope.
pub const CODE_WITH_SCOPE: u8 = ElementType::JavaScriptCodeWithScope as u8;

/// The first top-level field of that name.
pub fn field<'a>(document: &'a [u8], name: &str) -> Result<Option<Value<&'a [u8]>>> {
    for element in elements(document)? {
        let element = element?;
        if element.name == name.as_bytes() {
            return Ok(Some(element.into()));
        }
    }
    Ok(None)
}

/// A document's `_id`. A server indexes one that has none under null.
pub fn id(document: &[u8]) -> Result<Value<&[u8]>> {
    Ok(field(document, "_id")?.unwrap_or(Value::NULL))
}

/// Appends a document whose elements `fill` writes.
pub fn write_document<T>(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    out.extend([0; 4]);
    let result = fill(out);
    out.push(0);
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_le_bytes());
    result
}

/// Appends an element's type and name, for its value to follow.
pub fn write_header(out: &mut Vec<u8>, kind: u8, name: &[u8]) {
    out.push(kind);
    out.extend(name);
    out.push(0);
}

/// An object of these fields. Names hold no NUL.
pub fn object<N: AsRef<[u8]>, B: AsRef<[u8]>>(
    fields: impl IntoIterator<Item = (N, Value<B>)>,
) -> Value {
    let mut bytes = Vec::new();
    write_document(&mut bytes, |out| {
        for (name, value) in fields {
            write_header(out, value.kind, name.as_ref());
            out.extend(value.bytes.as_ref());
        }
    });
    Value { kind: OBJECT, bytes }
}

/// An array of these items.
pub fn array<B: AsRef<[u8]>>(items: impl IntoIterator<Item = Value<B>>) -> Value {
    let fields = items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item));
    Value { kind: ARRAY, ..object(fields) }
}

/// The value with `"0"`, `"1"` and so on as the keys of each array in it.
pub fn renumbered(value: Value<&[u8]>) -> Result<Value> {
    let fields = || -> Result<Vec<_>> {
        elements(value.bytes)?.map(|it| Ok((it?.name, renumbered(it?.into())?))).collect()
    };
    Ok(match value.kind {
        OBJECT => object(fields()?),
        ARRAY => array(fields()?.into_iter().map(|(_, item)| item)),
        CODE_WITH_SCOPE => {
            let bytes = rescoped(value.bytes, |scope| Ok(renumbered(scope)?.bytes))?;
            Value { kind: value.kind, bytes }
        }
        _ => value.owned(),
    })
}

/// Code with a scope, once `change` has rewritten the scope.
pub fn rescoped(
    bytes: &[u8],
    change: impl FnOnce(Value<&[u8]>) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    // Its own length, the code's length, the code, and then the scope.
    let parts = bytes.get(4..).and_then(|rest| {
        rest.split_at_checked(4 + u32::from_le_bytes(*rest.first_chunk()?) as usize)
    });
    let (code, scope) = parts.context("code with a scope is malformed")?;
    let scope = change(Value { kind: OBJECT, bytes: scope })?;
    let size = (4 + code.len() + scope.len()) as u32;
    Ok([&size.to_le_bytes(), code, &scope].concat())
}
