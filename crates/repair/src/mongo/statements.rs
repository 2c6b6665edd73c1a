//! Builds write commands out of bytes. Users' values only stand where a server reads a literal.

use std::ops::Range;

use anyhow::Result;
use bson::spec::ElementType;
use bson::{RawDocumentBuf, rawdoc};
use bsonhash_verify::model::Value;
use bsonhash_verify::model::raw::{self, OBJECT};

use super::{Collection, Validation};

/// A command holds statements of about this many bytes, or else only one.
pub const COMMAND_BYTES: usize = 4 << 20;

/// A write command. A change's statements are sent in this order, so that deletes make room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verb {
    Delete,
    Update,
    Insert,
}

/// One item of a write command.
pub struct Statement {
    pub verb: Verb,
    /// Whether it asks the server not to fill in an empty timestamp, which old servers refuse.
    pub keeps_empty_timestamps: bool,
    pub body: Value,
}

pub fn document(bytes: &[u8]) -> Value<&[u8]> {
    Value { kind: OBJECT, bytes }
}

/// Whether a query takes a value for itself. An object can hold operators, and a regular expression
/// is a pattern.
pub fn is_literal_in_query(value: &Value) -> bool {
    !value.is_nested() && !value.is(ElementType::RegularExpression)
}

/// What a query has for a field that must equal a value. A server finds a bare `_id` fastest.
pub fn equal_to(value: Value) -> Value {
    if is_literal_in_query(&value) { value } else { raw::object([("$eq", value)]) }
}

/// Cuts statements into the runs that can share a command.
pub fn runs(statements: &[Statement]) -> Vec<Range<usize>> {
    let kind = |statement: &Statement| (statement.verb, statement.keeps_empty_timestamps);
    let (mut runs, mut bytes) = (Vec::<Range<usize>>::new(), 0);
    for (index, statement) in statements.iter().enumerate() {
        bytes += statement.body.bytes.len();
        match runs.last_mut() {
            Some(run)
                if kind(&statements[run.start]) == kind(statement) && bytes <= COMMAND_BYTES =>
            {
                run.end += 1;
            }
            _ => {
                runs.push(index..index + 1);
                bytes = statement.body.bytes.len();
            }
        }
    }
    runs
}

impl Collection<'_> {
    /// Each path of the shard key with a document's value there. A server takes none for null.
    pub(super) fn shard_key_of(&self, bytes: &[u8]) -> Vec<(&str, Value)> {
        let at = |path: &str| {
            path.split('.').try_fold(document(bytes), |value, name| {
                (value.kind == OBJECT).then(|| raw::field(value.bytes, name).ok()?)?
            })
        };
        let paths = self.shard_key.iter().map(String::as_str).filter(|path| *path != "_id");
        paths.map(|path| (path, at(path).unwrap_or(Value::NULL).owned())).collect()
    }

    /// The command for one of [`runs`].
    pub(super) fn command(
        &self,
        run: &[Statement],
        validation: Validation,
    ) -> Result<RawDocumentBuf> {
        let Statement { verb, keeps_empty_timestamps, .. } = run[0];
        let (name, list) = match verb {
            Verb::Delete => ("delete", "deletes"),
            Verb::Update => ("update", "updates"),
            Verb::Insert => ("insert", "documents"),
        };
        let mut fields = vec![
            (name, Value::of(&*self.place.name.collection)),
            (list, raw::array(run.iter().map(|statement| statement.body.borrowed()))),
            ("ordered", Value::of(false)),
        ];
        if keeps_empty_timestamps {
            fields.push(("bypassEmptyTsReplacement", Value::of(true)));
        }
        if validation == Validation::Bypassed && verb != Verb::Delete {
            fields.push(("bypassDocumentValidation", Value::of(true)));
        }
        // A transaction has its write concern at its commit.
        if !self.has_transactions {
            fields.push(("writeConcern", Value::of(rawdoc! { "w": "majority" })));
        }
        Ok(RawDocumentBuf::from_bytes(raw::object(fields).bytes)?)
    }
}
