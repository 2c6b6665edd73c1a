//! Numbers by their exact values, whatever their types.
//!
//! Every value has one normal form: the first of int, long, double and decimal that holds it
//! exactly. Nothing is rounded, so the long 2^53 + 1 is not the double 2^53, and the decimal 0.1 is
//! not the double nearest to it. As on a server, every zero is 0 and every NaN is one NaN.

use anyhow::{Result, ensure};
use bson::Decimal128;
use bson::spec::ElementType;
use bsonhash::{MAX_DEPTH, elements};

use crate::model::{Value, raw};

/// A decimal has a sign, 14 bits of exponent, and this many bits of digits.
const DIGIT_BITS: u32 = 113;
/// What is added to a decimal's exponent before it is stored.
const EXPONENT_BIAS: i32 = 6176;
const HIGHEST_EXPONENT: i32 = 6111;
const MOST_DIGITS: u32 = 34;

/// A number in its normal form.
enum Normal {
    Integer(i64),
    Double(f64),
    /// A decimal's bits, with as few trailing zeros as its exponent allows.
    Decimal(u128),
}

/// The normal form of a number, or `None` for any other value.
pub fn normal_form(value: Value<&[u8]>) -> Option<Value> {
    Some(match Normal::of(value)? {
        Normal::Integer(long) => i32::try_from(long).map_or_else(|_| Value::of(long), Value::of),
        Normal::Double(double) => Value::of(double),
        Normal::Decimal(bits) => Value::of(Decimal128::from_bytes(bits.to_le_bytes())),
    })
}

/// A document with each number in its normal form. Its `_id` stays as it is, since documents are
/// matched by the bytes of that.
pub fn normalized(document: &[u8]) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(document.len());
    copy_normalized(document, 0, &mut out).map(|()| out)
}

fn copy_normalized(document: &[u8], depth: usize, out: &mut Vec<u8>) -> Result<()> {
    ensure!(depth <= MAX_DEPTH, "a document is nested over {MAX_DEPTH} deep");
    raw::write_document(out, |out| {
        for element in elements(document)? {
            let element = element?;
            let value = Value::from(element);
            if depth == 0 && element.name == b"_id" {
                out.extend(element.bytes);
            } else if value.is_nested() {
                raw::write_header(out, element.kind, element.name);
                copy_normalized(element.value, depth + 1, out)?;
            } else if !value.is(ElementType::Int32)
                && let Some(number) = normal_form(value)
            {
                raw::write_header(out, number.kind, element.name);
                out.extend(number.bytes);
            } else {
                out.extend(element.bytes);
            }
        }
        Ok(())
    })
}

impl Normal {
    fn of(value: Value<&[u8]>) -> Option<Self> {
        match ElementType::from(value.kind)? {
            ElementType::Double => value.number().map(Self::of_double),
            ElementType::Decimal128 => {
                Some(Self::of_decimal(u128::from_le_bytes(value.bytes.try_into().ok()?)))
            }
            _ => value.integer().map(Self::Integer),
        }
    }

    fn of_double(double: f64) -> Self {
        let long_range = i64::MIN as f64..-(i64::MIN as f64);
        if double.fract() == 0.0 && long_range.contains(&double) {
            Self::Integer(double as i64)
        } else {
            Self::Double(if double.is_nan() { f64::NAN } else { double })
        }
    }

    fn of_decimal(bits: u128) -> Self {
        let sign_bit = bits & (1 << 127);
        let sign: i8 = if sign_bit == 0 { 1 } else { -1 };
        let mut digits = bits & ((1 << DIGIT_BITS) - 1);
        match (bits >> 122) & 0b11111 {
            0b11111 => return Self::Double(f64::NAN),
            0b11110 => return Self::Double(f64::from(sign) * f64::INFINITY),
            // IEEE 754 reads a decimal with too many digits as zero.
            0b11000.. => return Self::Integer(0),
            _ if digits == 0 || digits >= 10_u128.pow(MOST_DIGITS) => return Self::Integer(0),
            _ => {}
        }
        let mut exponent = ((bits ^ sign_bit) >> DIGIT_BITS) as i32 - EXPONENT_BIAS;
        while digits.is_multiple_of(10) && exponent < HIGHEST_EXPONENT {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        if let Some(long) = exact_long(digits as i128 * i128::from(sign), exponent) {
            Self::Integer(long)
        } else if let Some(double) = exact_double(digits, exponent) {
            Self::Double(f64::from(sign) * double)
        } else {
            Self::Decimal(sign_bit | (((exponent + EXPONENT_BIAS) as u128) << DIGIT_BITS) | digits)
        }
    }
}

/// `digits` times ten to the `exponent`, if that is a long. The digits have no trailing zero.
fn exact_long(digits: i128, exponent: i32) -> Option<i64> {
    let scale = 10_i128.checked_pow(exponent.try_into().ok()?)?;
    digits.checked_mul(scale)?.try_into().ok()
}

/// `digits` times ten to the `exponent`, if a double holds that exactly. A double is an odd number
/// of at most 53 bits times a power of two, and ten is five times two.
fn exact_double(digits: u128, exponent: i32) -> Option<f64> {
    let (twos, fives) = (digits.trailing_zeros(), 5_u128.checked_pow(exponent.unsigned_abs())?);
    let odd = match exponent {
        0.. => (digits >> twos).checked_mul(fives)?,
        _ => digits.is_multiple_of(fives).then(|| (digits >> twos) / fives)?,
    };
    // The power is far inside a double's range, since its fives fit in 128 bits.
    let biased_power = (twos as i32 + exponent + f64::MAX_EXP - 1) as u64;
    let power_of_two = f64::from_bits(biased_power << (f64::MANTISSA_DIGITS - 1));
    (odd < 1 << f64::MANTISSA_DIGITS).then_some(odd as f64 * power_of_two)
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    fn decimal(text: &str) -> Decimal128 {
        text.parse().unwrap()
    }

    fn normal(number: impl Into<bson::RawBson>) -> Value {
        normal_form(Value::of(number).borrowed()).unwrap()
    }

    #[test]
    fn a_decimal_equals_a_double_only_if_it_has_all_of_its_digits() {
        let (mut random, mut exact) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..3000 {
            let digits = random.i64(..) >> random.u32(10..64);
            let double = digits as f64 * 2_f64.powi(random.i32(-50..130));
            let (rounded, whole) = (format!("{double:.33E}"), format!("{double:.300E}"));
            let (mantissa, _) = whole.split_once('E').unwrap();
            let is_exact = mantissa.trim_start_matches('-').trim_end_matches('0').len() <= 35;
            assert_eq!(normal(decimal(&rounded)) == normal(double), is_exact, "{rounded}");
            exact += u32::from(is_exact);
        }
        assert!((500..2500).contains(&exact), "{exact}");
    }

    #[test]
    fn the_extremes_of_a_decimal_keep_their_values() {
        let padded = format!("1{}E+6111", "0".repeat(33));
        assert_eq!(normal(decimal("1E+6144")), Value::of(decimal(&padded)));
        assert_eq!(normal(decimal("100E+6110")), normal(decimal("10E+6111")));
        assert_eq!(normal(decimal("-10E-6176")), Value::of(decimal("-1E-6175")));
        let too_long = (6176 << DIGIT_BITS) | 10_u128.pow(MOST_DIGITS);
        for bits in [too_long, 0b011 << 125 | 7] {
            assert_eq!(normal(Decimal128::from_bytes(bits.to_le_bytes())), Value::of(0));
        }
    }

    #[test]
    fn every_number_of_a_document_is_rewritten_but_those_of_its_id() {
        let stored = rawdoc! { "_id": { "a": 1.0 }, "a": [2_i64, { "_id": -0.0 }], "s": "3" };
        let expected = rawdoc! { "_id": { "a": 1.0 }, "a": [2, { "_id": 0 }], "s": "3" };
        assert_eq!(normalized(stored.as_bytes()).unwrap(), expected.as_bytes());
    }
}
