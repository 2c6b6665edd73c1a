//! What one insert, update or delete does to a document.

use anyhow::{Context, Result, ensure};
use bson::spec::ElementType;
use bsonhash::elements;

use super::super::table::with_id_first;
use super::{delta, fields, key, modifiers};
use crate::model::Value;
use crate::model::raw::{self, OBJECT};

/// The largest document that a server stores, with the margin that it allows itself.
const MOST_BYTES: usize = (16 << 20) + (16 << 10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
}

impl Operation {
    /// Each is at the index that `as usize` gives it.
    pub const ALL: [Self; 3] = [Self::Insert, Self::Update, Self::Delete];
}

#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub operation: Operation,
    pub id: Value<&'a [u8]>,
    /// The entry's `o`.
    pub body: &'a [u8],
}

/// What a collection holds under one key.
pub enum State {
    Absent,
    Known(Vec<u8>),
    /// It holds a document, but a write could not be applied exactly, for this reason.
    Unknown(Value, String),
}

impl State {
    pub fn after(self, write: Write) -> Self {
        let sets_all = raw::field(write.body, "_id").is_ok_and(|it| it.is_some());
        let applied = match (write.operation, self) {
            (Operation::Delete, _) => return Self::Absent,
            (Operation::Insert, _) => inserted(write.body),
            (Operation::Update, unknown @ Self::Unknown(..)) if !sets_all => return unknown,
            (Operation::Update, Self::Known(document)) => updated(&document, write),
            // A restore takes an update of an absent document for an upsert.
            (Operation::Update, _) => updated(&raw::object([("_id", write.id)]).bytes, write),
        };
        applied.map_or_else(|why| Self::Unknown(write.id.owned(), format!("{why:#}")), Self::Known)
    }
}

/// An insert replaces the document, if the dump already has it.
fn inserted(document: &[u8]) -> Result<Vec<u8>> {
    let is_in_order = with_id_first(document)? == document;
    ensure!(is_in_order, "an insert's _id is not first, and only some servers move it");
    check_whole(document)?;
    Ok(document.into())
}

fn updated(document: &[u8], write: Write) -> Result<Vec<u8>> {
    let field = |name| raw::field(write.body, name);
    let result = if field("_id")?.is_some() {
        check_whole(write.body)?;
        write.body.into()
    } else {
        fields::check_survives_decoding(Value { kind: OBJECT, bytes: write.body })?;
        if field("$v")?.and_then(|it| it.number()) == Some(2.0) {
            let diff = field("diff")?.filter(|it| it.kind == OBJECT);
            delta::apply(document, diff.context("an update has no diff")?.bytes)?
        } else {
            modifiers::apply(document, write.body)?
        }
    };
    let id = raw::field(&result, "_id")?.context("an update removes the _id")?;
    let is_same = id == write.id || key::canonical(id)? == key::canonical(write.id)?;
    ensure!(is_same, "an update changes the _id");
    let can_be_stored = result.len() <= MOST_BYTES && bsonhash::validate(&result).is_ok();
    ensure!(can_be_stored, "an update makes the document too large or too deep to store");
    Ok(with_id_first(&result)?.into_owned())
}

/// Checks that every restore stores a whole document as the oplog has it.
fn check_whole(document: &[u8]) -> Result<()> {
    let is_empty_timestamp = |field: bsonhash::Element| {
        Value::from(field).is(ElementType::Timestamp) && field.value == [0; 8]
    };
    let has_one = elements(document)?.flatten().any(is_empty_timestamp);
    ensure!(!has_one, "some servers replace an empty timestamp with the time");
    fields::check_survives_decoding(Value { kind: OBJECT, bytes: document })
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, Timestamp, rawdoc};

    use super::*;

    fn after(document: RawDocumentBuf, updates: &[RawDocumentBuf]) -> State {
        let id = Value::of(1);
        updates.iter().fold(State::Known(document.into_bytes()), |state, update| {
            let (id, body) = (id.borrowed(), update.as_bytes());
            state.after(Write { operation: Operation::Update, id, body })
        })
    }

    #[test]
    fn what_servers_do_not_agree_on_or_refuse_is_unknown() {
        let document = || rawdoc! { "_id": 1, "a": [], "twice": { "x": 1, "x": 2 } };
        let diff = |diff: RawDocumentBuf| rawdoc! { "$v": 2, "diff": diff };
        for (update, expected) in [
            (rawdoc! { "$set": { "9": 1, "10": 1 } }, "different orders"),
            (rawdoc! { "$set": { "a.9.x": 1, "a.10": 1 } }, "different orders"),
            (rawdoc! { "$set": { "a.01": 1 } }, "odd array index"),
            (rawdoc! { "$set": { "a.99999999999": 1 } }, "too long"),
            (rawdoc! { "$set": { "a": 1, "a.b": 1 } }, "conflict"),
            (rawdoc! { "$set": { "twice.x": 3 } }, "repeats a name"),
            (rawdoc! { "$set": { "_id": 2 } }, "changes the _id"),
            (rawdoc! { "$inc": { "n": 1 } }, "$inc is not known"),
            (rawdoc! { "$v": 3, "diff": {} }, "$v is not known"),
            (rawdoc! { "_id": 1, "at": Timestamp { time: 0, increment: 0 } }, "empty timestamp"),
            (diff(rawdoc! { "x": { "a": 1 } }), "not known"),
            (diff(rawdoc! { "d": { "_id": false } }), "removes the _id"),
            (diff(rawdoc! { "sa": { "a": true, "l": i32::MAX } }), "too long"),
            (diff(rawdoc! { "sa": { "a": true, "u1": 1, "u0": 1 } }), "malformed"),
        ] {
            let state = after(document(), std::slice::from_ref(&update));
            assert!(
                matches!(state, State::Unknown(_, why) if why.contains(expected)),
                "{update:?}"
            );
        }
    }

    #[test]
    fn only_a_write_of_the_whole_document_makes_it_known_again() {
        let (odd, whole) = (rawdoc! { "$inc": { "n": 1 } }, rawdoc! { "_id": 1, "n": 2 });
        let then = |next| after(rawdoc! { "_id": 1 }, &[odd.clone(), next]);
        assert!(matches!(then(rawdoc! { "$set": { "n": 2 } }), State::Unknown(..)));
        assert!(matches!(then(whole.clone()), State::Known(it) if it == whole.as_bytes()));
    }
}
