//! Gives one form to all the `_id`s that a server holds equal, such as 1 and 1.0.
//!
//! A replacement can change the type of an `_id`, and the oplog then names the document by only one
//! of the two. Collations are left out: no write can turn a text into another that a collation holds
//! equal to it, so the oplog always spells such a key as the document has it.

use anyhow::Result;
use bson::spec::ElementType;
use bson::{Bson, Decimal128};
use bsonhash::elements;

use crate::model::Value;
use crate::model::raw::{self, ARRAY, OBJECT};

/// The bytes that stand for an `_id`.
pub fn canonical(id: Value<&[u8]>) -> Result<Vec<u8>> {
    let Value { kind, mut bytes } = unified(id)?;
    bytes.push(kind);
    Ok(bytes)
}

fn unified(value: Value<&[u8]>) -> Result<Value> {
    let fields = || -> Result<Vec<_>> {
        elements(value.bytes)?.map(|it| Ok((it?.name, unified(it?.into())?))).collect()
    };
    Ok(match (value.kind, ElementType::from(value.kind), value.number()) {
        (OBJECT, ..) => raw::object(fields()?),
        (ARRAY, ..) => raw::array(fields()?.into_iter().map(|(_, item)| item)),
        (_, Some(ElementType::Int32 | ElementType::Double), Some(number)) => of_double(number),
        (_, Some(ElementType::Symbol), _) => {
            Value { kind: ElementType::String as u8, ..value.owned() }
        }
        (_, Some(ElementType::Decimal128), _) => match value.parse() {
            Some(Bson::Decimal128(number)) => of_decimal(number),
            _ => value.owned(),
        },
        _ => value.owned(),
    })
}

/// A long if one has that value, and otherwise a double.
fn of_double(number: f64) -> Value {
    let fits = number.fract() == 0.0 && (i64::MIN as f64..i64::MAX as f64).contains(&number);
    let (kind, bytes) = match number.is_nan() {
        _ if fits => (ElementType::Int64, (number as i64).to_le_bytes()),
        true => (ElementType::Double, f64::NAN.to_le_bytes()),
        false => (ElementType::Double, number.to_le_bytes()),
    };
    Value { kind: kind as u8, bytes: bytes.into() }
}

/// A long or a double if one has exactly that value, and otherwise the decimal without spare zeros.
fn of_decimal(number: Decimal128) -> Value {
    /// No double has more decimal digits than this.
    const DOUBLE_DIGITS: usize = 800;
    let text = number.to_string();
    let double: f64 = text.parse().unwrap_or(f64::NAN);
    let Some((digits, exponent)) = significant(&text) else { return of_double(double) };
    let scale = u32::try_from(exponent).ok().and_then(|it| 10_i128.checked_pow(it));
    let whole = scale
        .and_then(|scale| i64::try_from(digits.parse::<i128>().ok()?.checked_mul(scale)?).ok());
    match whole {
        Some(whole) => Value::of(whole),
        None if significant(&format!("{double:.DOUBLE_DIGITS$E}"))
            == Some((digits.clone(), exponent)) =>
        {
            of_double(double)
        }
        None => Value::of(format!("{digits}E{exponent}").parse().unwrap_or(number)),
    }
}

/// A number's signed digits, with no zeros at either end, and the power of ten that multiplies them.
/// Zero, the infinities and NaN have none.
fn significant(text: &str) -> Option<(String, i32)> {
    let (mantissa, exponent) = text.split_once('E').unwrap_or((text, "0"));
    let (sign, mantissa) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    let digits = all.trim_end_matches('0');
    let exponent = exponent.parse::<i32>().ok()? + (all.len() - digits.len()) as i32;
    let is_number = digits.starts_with(|it: char| it.is_ascii_digit());
    is_number.then(|| {
        (format!("{sign}{}", digits.trim_start_matches('0')), exponent - fraction.len() as i32)
    })
}

#[cfg(test)]
mod tests {
    use bson::{RawBson, rawdoc};

    use super::*;

    #[test]
    fn keys_are_one_just_if_their_values_are_equal() {
        let decimal = |text: &str| RawBson::Decimal128(text.parse().unwrap());
        let groups: [&[RawBson]; _] = [
            &[1.into(), 1_i64.into(), 1.0.into(), decimal("1.00"), decimal("0.1E+1")],
            &[0.into(), (-0.0).into(), decimal("-0E+9")],
            &[(-1200).into(), decimal("-1.2E+3")],
            &[0.5.into(), decimal("0.50")],
            &[0.1.into()],
            &[decimal("0.1"), decimal("0.100")],
            &[(1_i64 << 53).into(), 2_f64.powi(53).into()],
            &[((1_i64 << 53) + 1).into(), decimal("9007199254740993")],
            &[i64::MAX.into()],
            &[2_f64.powi(63).into(), decimal("9223372036854775808")],
            &[f64::NAN.into(), (-f64::NAN).into(), decimal("NaN")],
            &[f64::INFINITY.into(), decimal("Infinity")],
            &[decimal("1E+400")],
            &["1".into(), RawBson::Symbol("1".into())],
            &[rawdoc! { "a": [1] }.into(), rawdoc! { "a": [1.0] }.into()],
            &[rawdoc! { "b": [1] }.into()],
        ];
        let all =
            groups.iter().enumerate().flat_map(|(n, group)| group.iter().map(move |it| (n, it)));
        let key = |id: &RawBson| canonical(Value::of(id.clone()).borrowed()).unwrap();
        for (group, id) in all.clone() {
            for (other_group, other) in all.clone() {
                assert_eq!(key(id) == key(other), group == other_group, "{id:?} and {other:?}");
            }
        }
    }
}
