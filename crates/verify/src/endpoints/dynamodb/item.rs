//! Items as BSON, with nothing lost: each value is wrapped in its type's name, as in `{N: "1.5"}`.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::{AttributeValue, KeyType, ScalarAttributeType, TableDescription};

use crate::endpoints::aws::{number, write};
use crate::model::{Value, raw};

pub type Item = HashMap<String, AttributeValue>;

/// The longest partition key and sort key, in bytes.
const LONGEST_KEYS: [usize; 2] = [2048, 1024];

pub fn encode(item: &Item, out: &mut Vec<u8>) -> Result<u8> {
    write::object(out, |out| {
        item.iter().try_for_each(|(name, value)| match name.contains('\0') {
            // No document has such a name, so it must stay one that no document has.
            true => {
                let parts: Vec<_> = name.split('\0').map(str::as_bytes).collect();
                write::element(&parts.join(&b"\xc0\x80"[..]), out, |out| wrap(value, out))
            }
            false => write::element(name.as_bytes(), out, |out| wrap(value, out)),
        })
    })
}

fn wrap(value: &AttributeValue, out: &mut Vec<u8>) -> Result<u8> {
    let text = |text: &String, out: &mut Vec<u8>| Ok(write::string(text.as_bytes(), out));
    let bytes = |bytes: &Blob, out: &mut Vec<u8>| Ok(write::binary(bytes.as_ref(), out));
    write::object(out, |out| match value {
        AttributeValue::S(it) => write::element(b"S", out, |out| text(it, out)),
        AttributeValue::N(it) => write::element(b"N", out, |out| text(it, out)),
        AttributeValue::B(it) => write::element(b"B", out, |out| bytes(it, out)),
        AttributeValue::Ss(it) => write::element(b"SS", out, |out| write::array(it, out, text)),
        AttributeValue::Ns(it) => write::element(b"NS", out, |out| write::array(it, out, text)),
        AttributeValue::Bs(it) => write::element(b"BS", out, |out| write::array(it, out, bytes)),
        AttributeValue::L(it) => write::element(b"L", out, |out| write::array(it, out, wrap)),
        AttributeValue::M(it) => write::element(b"M", out, |out| encode(it, out)),
        AttributeValue::Bool(it) => {
            write::element(b"BOOL", out, |out| Ok(write::boolean(*it, out)))
        }
        AttributeValue::Null(it) => {
            write::element(b"NULL", out, |out| Ok(write::boolean(*it, out)))
        }
        _ => bail!("an attribute is of a type that this version does not know"),
    })
}

/// The partition key's name and type, and then the sort key's if there is one.
///
/// A key is an object of their plain values.
#[derive(Clone)]
pub struct KeySchema(Vec<(String, ScalarAttributeType)>);

impl KeySchema {
    pub fn of(table: &TableDescription) -> Result<Self> {
        let mut parts = table.key_schema().to_vec();
        parts.sort_by_key(|it| it.key_type != KeyType::Hash);
        let typed = parts.into_iter().map(|part| {
            let mut definitions = table.attribute_definitions().iter();
            let definition = definitions.find(|it| it.attribute_name == part.attribute_name)?;
            Some((part.attribute_name, definition.attribute_type.clone()))
        });
        let typed = typed.collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
        typed.map(Self).context("DynamoDB did not describe the table's key")
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    pub fn key(&self, item: &Item) -> Result<Value> {
        let part = |name: &str, out: &mut Vec<u8>| match item.get(name) {
            Some(AttributeValue::S(text)) => Ok(write::string(text.as_bytes(), out)),
            Some(AttributeValue::N(text)) => number::parse(text, out),
            Some(AttributeValue::B(bytes)) => Ok(write::binary(bytes.as_ref(), out)),
            _ => bail!("an item lacks its key"),
        };
        let parts = |out: &mut Vec<u8>| {
            self.names().try_for_each(|it| write::element(it.as_bytes(), out, |out| part(it, out)))
        };
        write::value(|out| write::object(out, parts))
    }

    /// What to ask for to get the item of a key, unless no item can have that key.
    pub fn attributes(&self, key: Value<&[u8]>) -> Option<Item> {
        let attribute = |((name, kind), longest): (&(String, _), usize)| {
            let value = raw::field(key.bytes, name).ok()??;
            let contents = || write::contents(value).filter(|it| (1..=longest).contains(&it.len()));
            let attribute = match (kind, value.kind) {
                (&ScalarAttributeType::S, write::STRING) => {
                    AttributeValue::S(str::from_utf8(contents()?).ok()?.into())
                }
                (&ScalarAttributeType::B, write::BINARY) => {
                    AttributeValue::B(Blob::new(contents()?))
                }
                (&ScalarAttributeType::N, _) => AttributeValue::N(number::text(value)?),
                _ => return None,
            };
            Some((name.clone(), attribute))
        };
        let item = self.0.iter().zip(LONGEST_KEYS).map(attribute).collect::<Option<Item>>()?;
        // A batch may not name an item twice, as binaries of two subtypes would.
        (self.key(&item).ok()?.borrowed() == key).then_some(item)
    }
}
