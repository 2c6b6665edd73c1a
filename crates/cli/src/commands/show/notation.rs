//! Writes BSON values much as mongosh does, so that each shows its type. It reads their bytes, since
//! the `bson` crate refuses invalid UTF-8 and drops repeated names.

use std::ops::Range;

use bson::spec::ElementType;
use bson::{DateTime, Decimal128};
use bsonhash::{Element, elements};
use bsonhash_verify::model::Value;

const UUID_SUBTYPE: u8 = 4;
/// The years 0 to 9999, in milliseconds since 1970. The `bson` crate misprints other dates.
const FOUR_DIGIT_YEARS: Range<i64> = -62_167_219_200_000..253_402_300_800_000;

pub fn of(value: Value<&[u8]>) -> String {
    let mut text = String::new();
    write(value, &mut text);
    text
}

/// For two values that differ although they read alike.
pub fn with_bytes(value: Value<&[u8]>) -> String {
    format!("{}, stored as {}", of(value), hex::encode(value.bytes))
}

/// The names of an object's fields, in order.
pub fn field_names(object: Value<&[u8]>) -> String {
    Vec::from_iter(fields(object).map(|field| escaped(field.name))).join(", ")
}

/// Text with escapes for quotes, backslashes, invalid UTF-8, and characters that cannot be seen.
pub fn escaped(text: &[u8]) -> String {
    let mut escaped = String::new();
    for chunk in text.utf8_chunks() {
        // An apostrophe needs no escape between double quotes.
        let parts = chunk.valid().split('\'').map(|part| part.escape_debug().to_string());
        escaped += &Vec::from_iter(parts).join("'");
        escaped += &chunk.invalid().escape_ascii().to_string();
    }
    escaped
}

fn fields(nested: Value<&[u8]>) -> impl Iterator<Item = Element<'_>> {
    elements(nested.bytes).into_iter().flatten().flatten()
}

fn write(value: Value<&[u8]>, out: &mut String) {
    let (opening, closing) = match ElementType::from(value.kind) {
        Some(ElementType::EmbeddedDocument) => ('{', '}'),
        Some(ElementType::Array) => ('[', ']'),
        // Extended JSON does for the rare types.
        _ => return out.push_str(&scalar(value).unwrap_or_else(|| value.to_string())),
    };
    out.push(opening);
    for (index, field) in fields(value).enumerate() {
        out.push_str(if index == 0 { "" } else { ", " });
        if opening == '{' {
            out.push_str(&(escaped(field.name) + ": "));
        }
        write(field.into(), out);
    }
    out.push(closing);
}

fn scalar(Value { kind, bytes }: Value<&[u8]>) -> Option<String> {
    let long = || bytes.try_into().ok().map(i64::from_le_bytes);
    Some(match (ElementType::from(kind)?, bytes) {
        (ElementType::Int32, _) => i32::from_le_bytes(bytes.try_into().ok()?).to_string(),
        (ElementType::Int64, _) => format!("Long({})", long()?),
        (ElementType::Double, _) => format!("{:?}", f64::from_le_bytes(bytes.try_into().ok()?)),
        (ElementType::Decimal128, _) => {
            format!("Decimal128(\"{}\")", Decimal128::from_bytes(bytes.try_into().ok()?))
        }
        (ElementType::String, [_, _, _, _, text @ .., 0]) => format!("\"{}\"", escaped(text)),
        (ElementType::ObjectId, _) => format!("ObjectId(\"{}\")", hex::encode(bytes)),
        (ElementType::DateTime, _) if FOUR_DIGIT_YEARS.contains(&long()?) => {
            format!("ISODate(\"{}\")", DateTime::from_millis(long()?).try_to_rfc3339_string().ok()?)
        }
        (ElementType::Binary, [16, 0, 0, 0, UUID_SUBTYPE, uuid @ ..]) => {
            format!("UUID(\"{}\")", bson::Uuid::from_bytes(uuid.try_into().ok()?))
        }
        (ElementType::Binary, [_, _, _, _, subtype, data @ ..]) => {
            format!("HexData({subtype}, \"{}\")", hex::encode(data))
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use bson::{Binary, RawBson, rawdoc};

    use super::*;

    #[test]
    fn each_value_shows_its_type() {
        let uuid = Binary::from_uuid(bson::Uuid::from_bytes([0xab; 16]));
        let document = rawdoc! {
            "n": [1, 1_i64, 1.0, -0.0, RawBson::Decimal128("1.10".parse().unwrap())],
            "at": [DateTime::from_millis(1500), DateTime::MAX],
            "id": uuid,
            "o": { "a": null, "a": true },
        };
        let expected = [
            r#"{n: [1, Long(1), 1.0, -0.0, Decimal128("1.10")], "#,
            r#"at: [ISODate("1970-01-01T00:00:01.5Z"), "#,
            r#"{"$date":{"$numberLong":"9223372036854775807"}}], "#,
            r#"id: UUID("abababab-abab-abab-abab-abababababab"), o: {a: null, a: true}}"#,
        ];
        assert_eq!(of(Value::of(document).borrowed()), expected.concat());
    }

    #[test]
    fn what_cannot_be_seen_is_escaped_and_other_text_is_not() {
        let text = ["l'été 日本\\\"\u{a0}\u{200b}\u{9b}\u{202e}\n".as_bytes(), b"\xff"].concat();
        assert_eq!(escaped(&text), r#"l'été 日本\\\"\u{a0}\u{200b}\u{9b}\u{202e}\n\xff"#);
    }
}
