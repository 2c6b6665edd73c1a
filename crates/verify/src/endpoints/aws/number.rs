//! One BSON encoding for each number, whatever type it came in.
//!
//! It is the first of these that holds the number exactly: a long, a double (read as its shortest
//! decimal), a decimal, and `{"$number": text}`. Each function appends it and gives its type.
//!
//! The standard library and `bson` do every conversion. What is ours is choosing among them, for
//! which [`Digits`] compares two spellings: DynamoDB's 38 digits are more than a `Decimal128` holds.

use anyhow::{Context, Result};
use bson::Decimal128;
use bson::spec::ElementType;

use super::write;
use crate::model::Value;
use crate::model::raw::{self, OBJECT};

const INT: u8 = ElementType::Int32 as u8;
pub const LONG: u8 = ElementType::Int64 as u8;
pub const DOUBLE: u8 = ElementType::Double as u8;
pub const DECIMAL: u8 = ElementType::Decimal128 as u8;

const TOO_LONG: &str = "$number";
/// The digits that a double always keeps, and those of a decimal.
const DOUBLE_DIGITS: usize = 15;
const DECIMAL_DIGITS: usize = 34;

pub fn long(number: i64, out: &mut Vec<u8>) -> u8 {
    out.extend(number.to_le_bytes());
    LONG
}

pub fn double(number: f64, out: &mut Vec<u8>) -> u8 {
    // The bits tell -0.0 from 0. The cast saturates, and no double is `i64::MAX`.
    let whole = number as i64;
    if (whole as f64).to_bits() == number.to_bits() && whole != i64::MAX {
        return long(whole, out);
    }
    out.extend(if number.is_nan() { f64::NAN } else { number }.to_le_bytes());
    DOUBLE
}

/// A decimal number, with or without an exponent.
pub fn parse(text: &str, out: &mut Vec<u8>) -> Result<u8> {
    if let Ok(number) = text.parse() {
        return Ok(long(number, out));
    }
    let exact = Digits::parse(text).context("a number is malformed")?;
    if let Some(number) = exact.whole() {
        return Ok(long(number, out));
    }
    let nearest: f64 = text.parse()?;
    let round_trips = (exact.digits.len() <= DOUBLE_DIGITS && nearest.is_normal())
        || Digits::parse(&format!("{nearest:e}")).as_ref() == Some(&exact);
    if round_trips {
        out.extend(nearest.to_le_bytes());
        return Ok(DOUBLE);
    }
    let text = format!("{}{}E{}", exact.sign, exact.digits, exact.exponent);
    if let (..=DECIMAL_DIGITS, Ok(decimal)) = (exact.digits.len(), text.parse::<Decimal128>()) {
        out.extend(decimal.bytes());
        return Ok(DECIMAL);
    }
    out.extend(raw::object([(TOO_LONG, Value::of(text))]).bytes);
    Ok(OBJECT)
}

/// An int, a long or a double. Any other value is copied.
pub fn widen(value: Value<&[u8]>, out: &mut Vec<u8>) -> u8 {
    match (value.kind, value.bytes.first_chunk(), value.bytes.first_chunk()) {
        (INT, Some(bytes), _) => long(i32::from_le_bytes(*bytes).into(), out),
        (DOUBLE, _, Some(bytes)) => double(f64::from_le_bytes(*bytes), out),
        _ => write::copy(value, out),
    }
}

/// Any BSON number. Any other value is copied, and so is a decimal that is not finite.
pub fn normalize(value: Value<&[u8]>, out: &mut Vec<u8>) -> u8 {
    let decimal = (value.kind == DECIMAL).then(|| text(value)).flatten();
    decimal.and_then(|text| parse(&text, out).ok()).unwrap_or_else(|| widen(value, out))
}

/// The digits of a number that this module wrote.
pub fn text(value: Value<&[u8]>) -> Option<String> {
    match value.kind {
        LONG => Some(i64::from_le_bytes(value.bytes.try_into().ok()?).to_string()),
        DOUBLE => Some(format!("{:e}", value.number()?)),
        DECIMAL => Some(Decimal128::from_bytes(value.bytes.try_into().ok()?).to_string()),
        OBJECT => raw::field(value.bytes, TOO_LONG).ok()??.text(),
        _ => None,
    }
}

/// A number without zeros at either end of its digits.
#[derive(PartialEq)]
struct Digits {
    sign: &'static str,
    digits: String,
    exponent: i64,
}

impl Digits {
    fn parse(text: &str) -> Option<Self> {
        let sign = if text.starts_with('-') { "-" } else { "" };
        let text = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|it| it.is_ascii_digit()) {
            return None;
        }
        let digits = all.trim_end_matches('0');
        let shift = (all.len() - digits.len()) as i64 - fraction.len() as i64;
        let exponent = i64::from(exponent.parse::<i32>().ok()?) + shift;
        Some(Self { sign, digits: digits.trim_start_matches('0').into(), exponent })
    }

    fn whole(&self) -> Option<i64> {
        if self.digits.is_empty() {
            return Some(0);
        }
        let scale = 10i64.checked_pow(self.exponent.try_into().ok()?)?;
        [self.sign, &self.digits].concat().parse::<i64>().ok()?.checked_mul(scale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Value {
        write::value(|out| parse(text, out)).unwrap()
    }

    fn stored(value: impl Into<bson::RawBson>) -> Value {
        write::value(|out| Ok(normalize(Value::of(value).borrowed(), out))).unwrap()
    }

    fn decimal(text: &str) -> Value {
        stored(text.parse::<Decimal128>().unwrap())
    }

    #[test]
    fn one_number_has_one_encoding() {
        for same in [parsed("1.50E+2"), stored(150), stored(150.0), decimal("150.00")] {
            assert_eq!(same, Value::of(150i64));
        }
        assert_eq!([parsed("0.10"), decimal("1E-1")], [stored(0.1), stored(0.1)]);
        assert_eq!(parsed("1000000000000000000000000000000"), stored(1e30));
        assert_eq!(parsed("0.30000000000000004"), stored(0.1 + 0.2));
        assert_eq!(parsed("-9223372036854775808"), stored(i64::MIN as f64));
        assert_eq!(parsed("0.12345678901234567890"), decimal("1.234567890123456789E-1"));
    }

    #[test]
    fn neighbours_stay_apart() {
        assert_ne!(parsed("9007199254740993"), stored(9007199254740992.0));
        assert_ne!(parsed("9223372036854775807"), stored(i64::MAX as f64));
        assert_ne!(parsed("0.10000000000000000001"), stored(0.1));
        assert_ne!(parsed("1E-400"), stored(0.0));
        assert_ne!(parsed("0"), stored(-0.0));
        assert_ne!(parsed(&"1".repeat(38)), parsed(&("1".repeat(37) + "2")));
    }

    #[test]
    fn text_gives_the_number_back() {
        for number in ["-7", "2.5", "0.12345678901234567891", &"9".repeat(38)].map(parsed) {
            assert_eq!(parsed(&text(number.borrowed()).unwrap()), number);
        }
    }
}
