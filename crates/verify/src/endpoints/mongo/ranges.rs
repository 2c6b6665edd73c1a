//! Queries that between them select each document of a part once, without scanning the rest.
//!
//! Bounds and keys are users' values, so they only ever stand where a server reads a literal.

use anyhow::{Context, Result};
use bson::spec::ElementType as Type;

use crate::model::{Value, raw};

/// How a collection finds documents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Layout {
    /// By its index on `_id`.
    Indexed,
    /// It is stored in the order of `_id`.
    Clustered,
    /// By the times in this field.
    TimeSeries(String),
}

/// BSON's types in the order that they sort in. Those in one bracket sort among each other.
/// An `_id` is never an array, and asking for arrays would scan the whole index.
const BRACKETS: [&[Type]; 15] = [
    &[Type::MinKey],
    &[Type::Undefined, Type::Null],
    &[Type::Double, Type::Int32, Type::Int64, Type::Decimal128],
    &[Type::String, Type::Symbol],
    &[Type::EmbeddedDocument],
    &[Type::Binary],
    &[Type::ObjectId],
    &[Type::Boolean],
    &[Type::DateTime],
    &[Type::Timestamp],
    &[Type::RegularExpression],
    &[Type::DbPointer],
    &[Type::JavaScriptCode],
    &[Type::JavaScriptCodeWithScope],
    &[Type::MaxKey],
];
const NUMBERS: usize = 2;

/// The most keys, and about the most bytes of keys, in one query.
const LOOKUP_KEYS: usize = 1000;
const LOOKUP_BYTES: usize = 256 << 10;

/// The times that the `_id` of a time series' bucket can stand for, in milliseconds.
const USUAL_TIMES: [(&str, i64); 2] = [("$gte", 0), ("$lt", (1 << 31) * 1000)];

/// Whether a value behaves as a bound. NaN does not compare, and the rare types need no splitting.
pub fn can_bound(value: &Value) -> bool {
    if has_odd_keys(value) {
        return false;
    }
    match value.parse() {
        Some(bson::Bson::Double(number)) => !number.is_nan(),
        Some(bson::Bson::Decimal128(number)) => number.to_string() != "NaN",
        _ => [
            Type::Int32,
            Type::Int64,
            Type::String,
            Type::EmbeddedDocument,
            Type::Binary,
            Type::ObjectId,
            Type::DateTime,
            Type::Timestamp,
        ]
        .into_iter()
        .any(|kind| value.is(kind)),
    }
}

/// An index does not keep an array's keys. Asked for a value that has odd ones, a server takes its
/// entry for a lesser one, and seeks it again for ever, or aborts.
fn as_indexed(value: &Value) -> Value {
    raw::renumbered(value.borrowed()).unwrap_or_else(|_| value.clone())
}

/// Whether an index has this value's entry under other array keys than the value's own.
pub fn has_odd_keys(value: &Value) -> bool {
    as_indexed(value) != *value
}

/// Adds to a query a condition that every document meets, but that no index entry can answer.
///
/// A shard leaves out what it does not own, and decides by the index entry if it can. For an `_id`
/// with odd array keys, the entry has another hash than the document. Under a hashed shard key the
/// shard would then hide its own document, or show an orphan. This makes it fetch before it decides.
fn decided_by_document(query: Value) -> Value {
    let always = Value::of(bson::rawdoc! { "$expr": { "$ne": ["$$ROOT", null] } });
    raw::object([("$and", raw::array([query, always]))])
}

fn bracket(value: &Value) -> Result<usize> {
    let holds = |bracket: &&[Type]| bracket.iter().any(|kind| value.is(*kind));
    BRACKETS.iter().position(holds).context("an array cannot be a bound")
}

impl Layout {
    /// The field that bounds and points are values of.
    pub fn field(&self) -> &str {
        match self {
            Self::TimeSeries(field) => field,
            Self::Indexed | Self::Clustered => "_id",
        }
    }

    fn condition<'a>(&self, operators: impl IntoIterator<Item = (&'a str, &'a Value)>) -> Value {
        let operators = operators.into_iter().map(|(name, value)| (name, value.borrowed()));
        raw::object([(self.field(), raw::object(operators))])
    }

    /// The queries for a range that has at least one bound.
    pub fn range(
        &self,
        from: Option<&Value>,
        to: Option<&Value>,
        is_routed: bool,
    ) -> Result<Vec<Value>> {
        // Only a query that can match an object, or code with a scope, can meet an array.
        let guarded = |query, can_meet_array: bool| match is_routed && can_meet_array {
            true => decided_by_document(query),
            false => query,
        };
        let limits =
            || [("$gte", from), ("$lt", to)].into_iter().filter_map(|(name, it)| Some((name, it?)));
        let (first, last) = (from.map(bracket).transpose()?, to.map(bracket).transpose()?);
        match self {
            // Here `$gte` and `$lt` let in values of the next type, and `$type` scans everything.
            // `$expr` compares across types, and every server with such collections bounds it.
            Self::Clustered => {
                let compare = |(name, bound): (&str, &Value)| {
                    let operands =
                        [Value::of("$_id"), raw::object([("$literal", bound.borrowed())])];
                    raw::object([(name, raw::array(operands))])
                };
                Ok(vec![raw::object([(
                    "$expr",
                    raw::object([("$and", raw::array(limits().map(compare)))]),
                )])])
            }
            // `$gte` and `$lt` match their bound's bracket only, so the rest are asked for by type.
            Self::Indexed if first != last => {
                let mut queries: Vec<_> = limits()
                    .map(|limit| guarded(self.condition([limit]), limit.1.is_nested()))
                    .collect();
                let between =
                    BRACKETS.get(first.map_or(0, |it| it + 1)..last.unwrap_or(BRACKETS.len()));
                let types: Vec<_> = between.context("a range's bounds are out of order")?.concat();
                if !types.is_empty() {
                    let codes =
                        types.into_iter().map(|kind| Value::of(i32::from(kind as u8 as i8)));
                    queries.push(guarded(self.condition([("$type", &raw::array(codes))]), true));
                }
                if last == Some(NUMBERS) {
                    queries.push(self.condition([("$eq", &Value::of(f64::NAN))]));
                }
                Ok(queries)
            }
            Self::Indexed | Self::TimeSeries(_) => {
                Ok(vec![guarded(self.condition(limits()), from.is_some_and(Value::is_nested))])
            }
        }
    }

    /// The query for what ranges can miss, if there is any such thing.
    ///
    /// A server bounds a range of times by its buckets' `_id`s, which wrap around outside 1970 to
    /// 2038. It only guesses whether it has such times, and does not try to bound a `$not`.
    pub fn beyond_ranges(&self) -> Option<Value> {
        let time = |(name, millis)| (name, Value::of(bson::DateTime::from_millis(millis)));
        matches!(self, Self::TimeSeries(_))
            .then(|| self.condition([("$not", &raw::object(USUAL_TIMES.map(time)))]))
    }

    /// The queries for some points, each with the points that it is for. A collation, or a number
    /// of another type, can make it match more.
    pub fn points<'a>(
        &self,
        mut points: &'a [Value],
        is_routed: bool,
    ) -> impl Iterator<Item = (Value, &'a [Value])> {
        // A mongos routes an equality by the hash of the value in the query, which for odd array
        // keys is not the document's. It sends a range to every shard.
        let is_misrouted = move |point: &Value| is_routed && has_odd_keys(point);
        // A clustered collection scans from the least of a list to the greatest. In a list, a regex
        // is a pattern, and an object that starts with a `$` is refused.
        let listable = move |it: &&Value| {
            let starts_with_dollar = it.is_nested() && it.bytes.get(5) == Some(&b'$');
            *self != Self::Clustered
                && !it.is(Type::RegularExpression)
                && !starts_with_dollar
                && !is_misrouted(it)
        };
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let listed = points.iter().take(LOOKUP_KEYS).take_while(listable).take_while(|it| {
                bytes += it.bytes.len();
                bytes <= LOOKUP_BYTES
            });
            let group = points.split_off(..listed.count().max(1))?;
            let query = match group {
                [only] if *self == Self::Clustered => self.condition([("$eq", only)]),
                [only] if is_misrouted(only) => {
                    let entry = as_indexed(only);
                    decided_by_document(self.condition([("$gte", &entry), ("$lte", &entry)]))
                }
                [only] => self.condition([("$eq", &as_indexed(only))]),
                _ => self.condition([("$in", &raw::array(group.iter().map(as_indexed)))]),
            };
            Some((query, group))
        })
    }
}
