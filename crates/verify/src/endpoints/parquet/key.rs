//! The key that matches a document with its rows: its `_id`, as far as a column can carry that.

use anyhow::Result;
use bson::oid::ObjectId;
use bson::spec::BinarySubtype;
use bson::{Binary, Decimal128};

use super::json;
use crate::endpoints::aws::{number, write};
use crate::model::Value;

/// The ObjectId that is written so.
pub fn object_id(text: &[u8]) -> Option<ObjectId> {
    let mut bytes = [0; 12];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    (!text.iter().any(u8::is_ascii_uppercase)).then(|| ObjectId::from_bytes(bytes))
}

/// An `_id` as a column of text carries it. That cannot tell `1` from `"1"`, so a string that
/// spells an ObjectId, an integer or Extended JSON stands for what it spells.
pub fn through_text(id: Value<&[u8]>) -> Result<Value> {
    let Some(text) = write::contents(id).filter(|_| id.kind == write::STRING) else {
        return write::value(|out| json::from_bson(id, out));
    };
    let integer = || {
        let number = str::from_utf8(text).ok()?.parse::<i64>().ok()?;
        (number.to_string().as_bytes() == text).then_some(number)
    };
    write::value(|out| {
        Ok(match (object_id(text), integer()) {
            (Some(id), _) => write::object_id(id, out),
            (_, Some(number)) => number::long(number, out),
            _ if text.starts_with(b"{") => {
                json::from_text(text, out).unwrap_or_else(|_| write::copy(id, out))
            }
            _ => write::copy(id, out),
        })
    })
}

/// The `_id`s that can have a key, if there are few.
pub fn ids(key: &Value) -> Option<Vec<Value>> {
    let mut ids = vec![key.clone()];
    match key.kind {
        write::OBJECT_ID => ids.push(Value::of(hex::encode(&key.bytes))),
        write::STRING => {}
        write::BINARY => {
            let bytes = write::contents(key.borrowed())?;
            let subtypes = [BinarySubtype::UuidOld, BinarySubtype::Uuid, BinarySubtype::Md5];
            ids.extend(subtypes.map(|subtype| Value::of(Binary { subtype, bytes: bytes.into() })));
        }
        number::LONG => {
            let text = number::text(key.borrowed())?;
            ids.extend(text.parse::<i32>().map(Value::of));
            ids.extend(text.parse::<f64>().map(Value::of));
            ids.extend(text.parse::<Decimal128>().map(Value::of));
            ids.push(Value::of(text));
        }
        _ => return None,
    }
    Some(ids)
}
