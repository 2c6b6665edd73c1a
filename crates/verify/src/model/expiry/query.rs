//! Applies a partial index's filter to a document. A dump has no server to do that.
//!
//! Such a filter has no negation. So wherever the answer is in doubt, as under a collation or for a
//! geospatial operator, this says that the document does not match, and it is never taken for
//! expired by mistake.

use std::cmp::Ordering;

use anyhow::Result;
use bson::Bson;
use bson::spec::ElementType as Type;
use bsonhash::{Element, elements, type_name};

use super::path::{self, Fields};
use crate::model::Value;
use crate::model::raw::{ARRAY, OBJECT};

/// Every integer below this is exactly a double.
const EXACT_INTEGERS: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

type Operand<'a> = Value<&'a [u8]>;

/// Adds the paths that a query looks at.
pub fn add_paths(query: &[u8], paths: &mut Vec<String>) -> Result<()> {
    for clause in elements(query)? {
        match clause? {
            Element { name: b"$and" | b"$or", value, .. } => {
                elements(value)?.try_for_each(|query| add_paths(query?.value, paths))?
            }
            Element { name: [b'$', ..], .. } => {}
            Element { name, .. } => paths.push(String::from_utf8_lossy(name).into_owned()),
        }
    }
    Ok(())
}

/// Whether a document is known to match a query.
pub fn surely_matches(query: &[u8], fields: &Fields, is_collated: bool) -> Result<bool> {
    Matcher { fields, is_collated }.matches(query)
}

struct Matcher<'m, 'a> {
    fields: &'m Fields<'m, 'a>,
    is_collated: bool,
}

/// How many of a document's elements pass a test, and how many it has.
fn passing(document: &[u8], test: impl Fn(Element) -> Result<bool>) -> Result<(usize, usize)> {
    elements(document)?.try_fold((0, 0), |(passed, all), element| {
        Ok((passed + usize::from(test(element?)?), all + 1))
    })
}

fn all(document: &[u8], test: impl Fn(Element) -> Result<bool>) -> Result<bool> {
    passing(document, test).map(|(passed, all)| passed == all)
}

fn any(document: &[u8], test: impl Fn(Element) -> Result<bool>) -> Result<bool> {
    passing(document, test).map(|(passed, _)| passed > 0)
}

impl Matcher<'_, '_> {
    fn matches(&self, query: &[u8]) -> Result<bool> {
        all(query, |clause| match clause.name {
            b"$and" => all(clause.value, |query| self.matches(query.value)),
            b"$or" => any(clause.value, |query| self.matches(query.value)),
            b"$comment" => Ok(true),
            [b'$', ..] => Ok(false),
            path => {
                let path = String::from_utf8_lossy(path);
                // An object's first name starts after its length and a type byte.
                if clause.kind == OBJECT && clause.value.get(5) == Some(&b'$') {
                    all(clause.value, |test| self.passes(&path, test.name, test.into()))
                } else {
                    self.passes(&path, b"$eq", clause.into())
                }
            }
        })
    }

    /// Whether some value at a path passes one operator's test.
    fn passes(&self, path: &str, operator: &[u8], operand: Operand) -> Result<bool> {
        let is_list = operand.kind == ARRAY;
        let order = |value: Option<Operand>, wanted: fn(Ordering) -> bool| {
            self.compare(value.unwrap_or(Value::NULL), operand).is_some_and(wanted)
        };
        let test: &dyn Fn(Option<Operand>) -> bool = match operator {
            b"$in" if is_list => return self.passes_any(path, b"$eq", operand),
            b"$type" if is_list => return self.passes_any(path, b"$type", operand),
            b"$all" if is_list => {
                let (passed, all) =
                    passing(operand.bytes, |item| self.passes(path, b"$eq", item.into()))?;
                return Ok(passed == all && all > 0);
            }
            b"$eq" => &|value| order(value, Ordering::is_eq),
            b"$gt" => &|value| order(value, Ordering::is_gt),
            b"$gte" => &|value| order(value, Ordering::is_ge),
            b"$lt" => &|value| order(value, Ordering::is_lt),
            b"$lte" => &|value| order(value, Ordering::is_le),
            // A partial index takes only `$exists: true`.
            b"$exists" => &|value| value.is_some(),
            b"$type" => &|value| value.is_some_and(|value| has_type(value, operand)),
            _ => return Ok(false),
        };
        let mut has_passed = false;
        path::each_value(self.fields, path, &mut |value| has_passed |= test(value))?;
        Ok(has_passed)
    }

    fn passes_any(&self, path: &str, operator: &[u8], operands: Operand) -> Result<bool> {
        any(operands.bytes, |operand| self.passes(path, operator, operand.into()))
    }

    /// How a query orders two values, if it compares them at all and the answer is certain.
    fn compare(&self, a: Operand, b: Operand) -> Option<Ordering> {
        if a == b {
            // As an operand, a regular expression can be a pattern.
            return (!b.is(Type::RegularExpression)).then_some(Ordering::Equal);
        }
        if let (Some(a), Some(b)) = (a.integer(), b.integer()) {
            return Some(a.cmp(&b));
        }
        if let (Some((a, a_is_exact)), Some((b, b_is_exact))) = (rounded(a), rounded(b)) {
            // Rounding can make two numbers equal, and never turns their order around.
            return a.partial_cmp(&b).filter(|order| order.is_ne() || a_is_exact && b_is_exact);
        }
        let word = |value: Operand| value.bytes.try_into().ok().map(u64::from_le_bytes);
        match Type::from(a.kind).filter(|_| a.kind == b.kind)? {
            Type::DateTime => Some((word(a)? as i64).cmp(&(word(b)? as i64))),
            Type::Timestamp => Some(word(a)?.cmp(&word(b)?)),
            Type::Boolean | Type::ObjectId => Some(a.bytes.cmp(b.bytes)),
            // The text follows a length of four bytes.
            Type::String if !self.is_collated => Some(a.bytes.get(4..).cmp(&b.bytes.get(4..))),
            _ => None,
        }
    }
}

/// The double that is nearest to a number, and whether it is known to be equal to it.
fn rounded(value: Operand) -> Option<(f64, bool)> {
    if !value.is(Type::Decimal128) {
        let number = value.number()?;
        return Some((number, value.is(Type::Double) || number.abs() < EXACT_INTEGERS));
    }
    let Some(Bson::Decimal128(decimal)) = value.parse() else { return None };
    let text = decimal.to_string();
    let number: f64 = text.parse().ok()?;
    let is_whole = text.split_once('.').is_none_or(|(_, rest)| rest.bytes().all(|it| it == b'0'));
    Some((number, is_whole && !text.contains('E') && number.abs() < EXACT_INTEGERS))
}

/// `wanted` is a type's name or its number.
fn has_type(value: Operand, wanted: Operand) -> bool {
    match wanted.text().as_deref() {
        Some("number") => value.number().is_some() || value.is(Type::Decimal128),
        Some(name) => type_name(value.kind) == Some(name),
        None => wanted.number() == Some(f64::from(value.kind as i8)),
    }
}
