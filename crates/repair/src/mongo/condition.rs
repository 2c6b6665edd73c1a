//! An expression that holds only if a stored document is the expected one, on a stock server.
//!
//! `$eq` on two documents compares their names, order and values, but takes `1` for `1.0`, `0.0` for
//! `-0.0`, and under a collation "a" for "A". So the server also compares the two documents' shapes,
//! which it works out itself: the type of every value, and where it matters the value's text. Text
//! goes into the name of a field, since no collation applies to names.
//!
//! What is left unseen: the payload of a NaN, the keys of an array, the later of two fields that
//! have one name, and the types of numbers in the scope of code.

use anyhow::Result;
use bson::{Bson, RawDocumentBuf, bson, doc};
use bsonhash_verify::model::{Value, raw};

use super::traits::Traits;

/// The deepest document whose shape fits a command, which can be nested 200 deep.
pub const MOST_DEPTH: usize = 50;

/// Stands for a value in an expression, whatever it looks like.
pub fn literal(value: Value<&[u8]>) -> Value {
    raw::object([("$literal", value)])
}

/// Whether the current document is the one that the expression `expected` gives, which has these
/// traits.
pub fn is_exactly(expected: Value, traits: &Traits, has_collation: bool) -> Result<Value> {
    let mut types_with_text = Vec::new();
    if traits.has_ambiguous_number {
        types_with_text.extend(["double", "decimal"]);
    }
    if has_collation {
        types_with_text.push("string");
    }
    let both = doc! {
        "input": ["$$ROOT", "$$expected"],
        "in": ["$$this", shape(traits.depth, &types_with_text)],
    };
    let are_equal = doc! { "$let": {
        "vars": { "both": { "$map": both } },
        "in": { "$eq": [{ "$arrayElemAt": ["$$both", 0] }, { "$arrayElemAt": ["$$both", 1] }] },
    } };
    let fields = [
        ("vars", raw::object([("expected", expected)])),
        ("in", Value::of(RawDocumentBuf::try_from(&are_equal)?)),
    ];
    Ok(raw::object([("$let", raw::object(fields))]))
}

/// The shape of `$$this`, down to that many levels of objects and arrays.
fn shape(depth: usize, types_with_text: &[&str]) -> Bson {
    let kind = bson!({ "$type": "$$this" });
    let mut parts = vec![kind.clone()];
    if !types_with_text.is_empty() {
        // A name cannot hold a NUL.
        let pieces = bson!({ "$split": [{ "$toString": "$$this" }, "\0"] });
        let as_name = bson!({ "$arrayToObject": [[{ "k": "$$this", "v": true }]] });
        let text = bson!({ "$map": { "input": pieces, "in": as_name } });
        parts.push(bson!({ "$cond": [{ "$in": [&kind, types_with_text] }, text, null] }));
    }
    if depth > 0 {
        let values =
            bson!({ "$map": { "input": { "$objectToArray": "$$this" }, "in": "$$this.v" } });
        let children = bson!({ "$switch": {
            "branches": [
                { "case": { "$eq": [&kind, "array"] }, "then": "$$this" },
                { "case": { "$eq": [&kind, "object"] }, "then": values },
            ],
            "default": null,
        } });
        parts.push(
            bson!({ "$map": { "input": children, "in": shape(depth - 1, types_with_text) } }),
        );
    }
    parts.into()
}
