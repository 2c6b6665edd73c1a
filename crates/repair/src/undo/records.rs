//! The undo file's records. Each is a BSON document whose `record` field says what it is.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use bson::RawBson;
use bson::spec::BinarySubtype;
use bsonhash::elements;
use bsonhash_verify::model::raw::{self, OBJECT};
use bsonhash_verify::model::{Namespace, Value};

use super::{Batch, Place, Target};
use crate::change::{Change, Digest, Documents, Fate, digest};

/// The bytes that stand for fates.
pub const NOT_MADE: u8 = 0;
pub const MADE: u8 = 1;
const UNKNOWN: u8 = 2;

pub enum Record<'a> {
    Target(Target),
    Changes(Place, Vec<Saved<'a>>),
    Fates(Batch, &'a [u8]),
    /// The keys that an undo has put back.
    Undone(Place, Vec<Value<&'a [u8]>>),
}

/// A change as the file has it.
pub struct Saved<'a> {
    pub key: Value<&'a [u8]>,
    /// Where in the payload its old documents are, for [`documents`].
    pub before: Range<usize>,
    pub is_insert: bool,
    pub after: Digest,
}

fn binary(bytes: Vec<u8>) -> Value {
    Value::of(RawBson::Binary(bson::Binary { subtype: BinarySubtype::Generic, bytes }))
}

pub fn target(target: &Target) -> Vec<u8> {
    let fields = [
        ("record", Value::of("target")),
        ("description", Value::of(&*target.description)),
        ("names", raw::array(target.names.iter().map(|name| Value::of(&**name)))),
    ];
    raw::object(fields).bytes
}

pub fn changes(place: &Place, changes: &[&Change]) -> Vec<u8> {
    let saved = changes.iter().map(|change| {
        raw::object([
            ("key", change.key.clone()),
            ("before", raw::array(change.before.iter().map(|bytes| Value { kind: OBJECT, bytes }))),
            ("after", binary(digest(&change.after).into())),
        ])
    });
    of_place("changes", place, ("changes", raw::array(saved)))
}

pub fn undone(place: &Place, keys: &[Value]) -> Vec<u8> {
    of_place("undone", place, ("keys", raw::array(keys.iter().map(Value::borrowed))))
}

fn of_place(record: &str, place: &Place, list: (&str, Value)) -> Vec<u8> {
    let fields = [
        ("record", Value::of(record)),
        ("database", Value::of(&*place.name.database)),
        ("collection", Value::of(&*place.name.collection)),
        ("uuid", Value::of(&*place.uuid)),
        list,
    ];
    raw::object(fields).bytes
}

pub fn fates<'a>(batch: Batch, fates: impl Iterator<Item = &'a Fate>) -> Vec<u8> {
    let bytes = fates.map(|fate| match fate {
        Fate::Made => MADE,
        Fate::NotMade | Fate::Refused(_) => NOT_MADE,
        Fate::Unknown => UNKNOWN,
    });
    let fields = [
        ("record", Value::of("fates")),
        ("of", Value::of(batch.0 as i64)),
        ("fates", binary(bytes.collect())),
    ];
    raw::object(fields).bytes
}

/// The documents in a change's `before`.
pub fn documents(array: &[u8]) -> Result<Documents> {
    elements(array)?.map(|document| Ok(document?.value.to_vec())).collect()
}

fn field<'a>(document: &'a [u8], name: &str) -> Result<Value<&'a [u8]>> {
    raw::field(document, name)?.with_context(|| format!("a record has no {name}"))
}

fn text(value: Value<&[u8]>) -> Result<String> {
    value.text().context("a record has another type in place of a string")
}

/// A binary's bytes, which come after its length and subtype.
fn binary_field<'a>(document: &'a [u8], name: &str) -> Result<&'a [u8]> {
    field(document, name)?.bytes.get(5..).with_context(|| format!("{name} is not a binary"))
}

impl<'a> Record<'a> {
    pub fn parse(payload: &'a [u8]) -> Result<Self> {
        let string = |name| text(field(payload, name)?);
        let items = |name| anyhow::Ok(elements(field(payload, name)?.bytes)?);
        let place = || {
            let name = Namespace::new(&string("database")?, &string("collection")?);
            anyhow::Ok(Place { name, uuid: string("uuid")? })
        };
        Ok(match &*string("record")? {
            "target" => Self::Target(Target {
                description: string("description")?,
                names: items("names")?.map(|name| text(name?.into())).collect::<Result<_>>()?,
            }),
            "changes" => {
                let changes = items("changes")?.map(|item| Saved::parse(item?.value, payload));
                Self::Changes(place()?, changes.collect::<Result<_>>()?)
            }
            "undone" => {
                let keys = items("keys")?.map(|key| Ok(key?.into()));
                Self::Undone(place()?, keys.collect::<Result<_>>()?)
            }
            "fates" => {
                let offset = field(payload, "of")?.integer().context("an offset is no number")?;
                Self::Fates(Batch(offset.try_into()?), binary_field(payload, "fates")?)
            }
            _ => bail!("a record is of an unknown kind"),
        })
    }
}

impl<'a> Saved<'a> {
    fn parse(change: &'a [u8], payload: &[u8]) -> Result<Self> {
        let before = field(change, "before")?.bytes;
        let start = before.as_ptr().addr() - payload.as_ptr().addr();
        Ok(Self {
            key: field(change, "key")?,
            before: start..start + before.len(),
            is_insert: elements(before)?.next().is_none(),
            after: binary_field(change, "after")?.try_into()?,
        })
    }
}
