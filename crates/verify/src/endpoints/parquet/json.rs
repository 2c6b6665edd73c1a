//! What JSON can carry of BSON, from either: every value as it is, but numbers by value alone.
//!
//! DMS does not document its dialect, so this reads canonical, relaxed and legacy Extended JSON.
//! `serde_json` parses the text, and `bson` reads all but the commonest type wrappers. What is ours
//! is writing BSON as the text is parsed: `bson` would need a tree, which drops repeated names and
//! would be most of a run's time, and it does not know the legacy wrappers.
//!
//! Legacy writers also print a double that is not finite as a bare word, which is not JSON.

use std::borrow::Cow;
use std::ffi::CStr;
use std::fmt;

use anyhow::{Context, Result, anyhow};
use bson::oid::ObjectId;
use bson::spec::ElementType;
use bson::{Bson, RawBson};
use bsonhash::elements;
use chrono::DateTime;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::json;

use crate::endpoints::aws::{number, write};
use crate::model::Value;
use crate::model::raw::{self, ARRAY, CODE_WITH_SCOPE, OBJECT};

const REGULAR_EXPRESSION: u8 = ElementType::RegularExpression as u8;
/// How C and JavaScript print the doubles that are not finite. Each can follow a minus sign.
const NON_FINITE: [&str; 4] = ["nan", "inf", "NaN", "Infinity"];

pub fn from_bson(value: Value<&[u8]>, out: &mut Vec<u8>) -> Result<u8> {
    match value.kind {
        OBJECT => write::object(out, |out| {
            elements(value.bytes)?.try_for_each(|field| {
                let field = field?;
                write::element(field.name, out, |out| from_bson(field.into(), out))
            })
        }),
        ARRAY => {
            write::array(elements(value.bytes)?, out, |item, out| from_bson(item?.into(), out))
        }
        REGULAR_EXPRESSION => {
            // Extended JSON has the options in alphabetical order, whatever was stored.
            let pattern = CStr::from_bytes_until_nul(value.bytes)?.count_bytes();
            let options = out.len() + pattern + 1..out.len() + value.bytes.len() - 1;
            out.extend(value.bytes);
            out[options].sort_unstable();
            Ok(value.kind)
        }
        CODE_WITH_SCOPE => {
            let carried =
                |scope: Value<&[u8]>| Ok(write::value(|out| from_bson(scope, out))?.bytes);
            out.extend(raw::rescoped(value.bytes, carried)?);
            Ok(value.kind)
        }
        _ => Ok(number::widen(value, out)),
    }
}

/// If it fails it appends nothing, and its error quotes none of the text.
pub fn from_text(text: &[u8], out: &mut Vec<u8>) -> Result<u8> {
    let text = str::from_utf8(text)?;
    // Only a text that is not JSON as it stands is searched for bare words.
    parse(text, out).or_else(|error| match wrap_non_finite(text) {
        Cow::Owned(wrapped) => parse(&wrapped, out),
        Cow::Borrowed(_) => Err(error),
    })
}

fn parse(text: &str, out: &mut Vec<u8>) -> Result<u8> {
    let start = out.len();
    let mut parser = serde_json::Deserializer::from_str(text);
    let parsed = Any(out).deserialize(&mut parser).and_then(|kind| parser.end().map(|()| kind));
    parsed.inspect_err(|_| out.truncate(start)).map_err(|error| anyhow!("it is not JSON: {error}"))
}

/// Whether a character can be part of a number, or of a bare word such as `null`.
pub fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '-' | '+' | '.')
}

/// Puts each of [`NON_FINITE`] that is outside a string in a `$numberDouble` wrapper.
pub fn wrap_non_finite(text: &str) -> Cow<'_, str> {
    let (mut wrapped, mut copied, mut at) = (String::new(), 0, 0);
    let mut is_in_string = false;
    while let Some(&byte) = text.as_bytes().get(at) {
        let mut length = 1;
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => length = 2,
            _ if !is_in_string && is_in_word(byte.into()) => {
                let word = text[at..].split(|it| !is_in_word(it)).next().unwrap_or_default();
                length = word.len();
                if NON_FINITE.contains(&word.strip_prefix('-').unwrap_or(word)) {
                    wrapped.extend([&text[copied..at], r#"{"$numberDouble":""#, word, r#""}"#]);
                    copied = at + length;
                }
            }
            _ => {}
        }
        at += length;
    }
    if copied == 0 { text.into() } else { (wrapped + &text[copied..]).into() }
}

/// Appends any value, and gives its type.
pub(super) struct Any<'a>(pub &'a mut Vec<u8>);

impl<'de> DeserializeSeed<'de> for Any<'_> {
    type Value = u8;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<u8, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Any<'_> {
    type Value = u8;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<u8, E> {
        Ok(write::NULL)
    }

    fn visit_bool<E>(self, value: bool) -> Result<u8, E> {
        Ok(write::boolean(value, self.0))
    }

    fn visit_i64<E>(self, value: i64) -> Result<u8, E> {
        Ok(number::long(value, self.0))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<u8, E> {
        match value.try_into() {
            Ok(value) => self.visit_i64(value),
            Err(_) => self.visit_f64(value as f64),
        }
    }

    fn visit_f64<E>(self, value: f64) -> Result<u8, E> {
        Ok(number::double(value, self.0))
    }

    fn visit_str<E>(self, text: &str) -> Result<u8, E> {
        Ok(write::string(text.as_bytes(), self.0))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<u8, A::Error> {
        raw::write_document(self.0, |out| {
            for index in 0u32.. {
                let start = out.len();
                raw::write_header(out, 0, itoa::Buffer::new().format(index).as_bytes());
                match items.next_element_seed(Any(out))? {
                    Some(kind) => out[start] = kind,
                    None => {
                        out.truncate(start);
                        break;
                    }
                }
            }
            Ok(ARRAY)
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<u8, A::Error> {
        let (start, out) = (self.0.len(), self.0);
        raw::write_document(out, |out| {
            while let Some(header) = fields.next_key_seed(Name(out))? {
                out[header] = fields.next_value_seed(Any(out))?;
            }
            Ok(())
        })?;
        // The first name follows a length and a type.
        let is_extended = out.get(start + 5) == Some(&b'$');
        Ok(is_extended.then(|| unwrap(start, out)).flatten().unwrap_or(OBJECT))
    }
}

/// Appends an element's header, and gives the place for its type.
struct Name<'a>(&'a mut Vec<u8>);

impl<'de> DeserializeSeed<'de> for Name<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<usize, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for Name<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<usize, E> {
        if name.bytes().any(|it| it == 0) {
            return Err(E::custom("a name holds a NUL"));
        }
        let start = self.0.len();
        raw::write_header(self.0, 0, name.as_bytes());
        Ok(start)
    }
}

/// A value of Extended JSON. All but the last are common enough to be worth no allocation.
enum Extended {
    ObjectId(ObjectId),
    Date(i64),
    Long(i64),
    Double(f64),
    Other(Value),
}

/// Replaces the object from `start` on with the value that it stands for, if it stands for one.
fn unwrap(start: usize, out: &mut Vec<u8>) -> Option<u8> {
    let value = extended(&out[start..]).ok()?;
    out.truncate(start);
    Some(match value {
        Extended::ObjectId(id) => write::object_id(id, out),
        Extended::Date(milliseconds) => write::date(milliseconds, out),
        Extended::Long(value) => number::long(value, out),
        Extended::Double(value) => number::double(value, out),
        Extended::Other(value) => write::copy(value.borrowed(), out),
    })
}

fn extended(object: &[u8]) -> Result<Extended> {
    let mut fields = elements(object)?;
    let first = fields.next().context("it is empty")??;
    let text = write::contents(first.into()).and_then(|it| str::from_utf8(it).ok());
    Ok(match (first.name, text) {
        _ if fields.next().is_some() => Extended::Other(rare(object)?),
        (b"$oid", Some(text)) => {
            let mut bytes = [0; 12];
            hex::decode_to_slice(text, &mut bytes)?;
            Extended::ObjectId(bytes.into())
        }
        (b"$numberInt" | b"$numberLong", Some(text)) => Extended::Long(text.parse()?),
        (b"$numberDouble", Some(text)) => Extended::Double(text.parse()?),
        (b"$date", Some(text)) => {
            // The older tools write an offset without its colon.
            let time = DateTime::parse_from_rfc3339(text)
                .or_else(|_| DateTime::parse_from_str(text, "%Y-%m-%dT%H:%M:%S%.f%z"))?;
            anyhow::ensure!(time.timestamp_subsec_nanos() % 1_000_000 == 0, "it is too fine");
            Extended::Date(time.timestamp_millis())
        }
        (b"$date", None) if first.kind == number::LONG => {
            Extended::Date(i64::from_le_bytes(first.value.try_into()?))
        }
        _ => Extended::Other(rare(object)?),
    })
}

/// Leaves a type wrapper to `bson`, once it is in the spelling that `bson` knows.
fn rare(object: &[u8]) -> Result<Value> {
    let parsed = Value { kind: OBJECT, bytes: object }.parse().context("it is malformed")?;
    let given = parsed.into_relaxed_extjson();
    let has = |names: [&str; 2]| {
        given.as_object().is_some_and(|it| it.len() == 2)
            && names.iter().all(|it| given[it].is_string())
    };
    let mut current = if has(["$binary", "$type"]) {
        json!({ "$binary": { "base64": given["$binary"], "subType": given["$type"] } })
    } else if has(["$regex", "$options"]) {
        json!({ "$regularExpression": { "pattern": given["$regex"], "options": given["$options"] } })
    } else {
        given
    };
    // The specification allows a subtype of one digit, and `bson` does not.
    if let Some(serde_json::Value::String(subtype)) = current.pointer_mut("/$binary/subType")
        && subtype.len() == 1
    {
        subtype.insert(0, '0');
    }
    let value = Value::of(RawBson::try_from(Bson::try_from(current)?)?);
    anyhow::ensure!(value.kind != OBJECT, "it is an object after all");
    write::value(|out| from_bson(value.borrowed(), out))
}

#[cfg(test)]
mod tests {
    use bson::raw::cstr;
    use bson::spec::BinarySubtype;
    use bson::{Binary, Decimal128, RawJavaScriptCodeWithScope, Regex, Timestamp, rawdoc};

    use super::*;

    fn parsed(text: &str) -> Value {
        write::value(|out| from_text(text.as_bytes(), out)).unwrap()
    }

    fn stored(value: impl Into<RawBson>) -> Value {
        write::value(|out| from_bson(Value::of(value).borrowed(), out)).unwrap()
    }

    #[test]
    fn each_dialect_gives_what_the_document_does() {
        let document = rawdoc! {
            "id": ObjectId::from_bytes([7; 12]), "n": [1, 2i64, 3.0, -0.0, 0.1, f64::INFINITY],
            "at": bson::DateTime::from_millis(1500), "old": bson::DateTime::from_millis(-1),
            "d": "1.50".parse::<Decimal128>().unwrap(), "t": Timestamp { time: 1, increment: 2 },
            "ref": { "$ref": "c", "$id": 1 }, "min": RawBson::MinKey, "": {}, "s": "é\0\n",
        };
        let tree = Bson::Document(document.clone().try_into().unwrap());
        for dialect in [tree.clone().into_canonical_extjson(), tree.into_relaxed_extjson()] {
            assert_eq!(parsed(&dialect.to_string()), stored(document.clone()), "{dialect}");
        }
        let legacy = r#"{"a": {"$date": 1500}, "b": {"$date": "1970-01-01T01:00:01.500+0100"},
            "c": {"$binary": "AQ==", "$type": "80"}, "d": {"$regex": "x", "$options": "i"}}"#;
        let expected = rawdoc! {
            "a": bson::DateTime::from_millis(1500), "b": bson::DateTime::from_millis(1500),
            "c": Binary { subtype: BinarySubtype::UserDefined(0x80), bytes: vec![1] },
            "d": Regex { pattern: cstr!("x").into(), options: cstr!("i").into() },
        };
        assert_eq!(parsed(legacy), stored(expected));
    }

    #[test]
    fn the_order_of_options_and_the_number_types_in_a_scope_do_not_count() {
        let unsorted = Value { kind: REGULAR_EXPRESSION, bytes: &b"ba\0mi\0"[..] };
        let unsorted = write::value(|out| from_bson(unsorted, out)).unwrap();
        assert_eq!(parsed(r#"{"$regex": "ba", "$options": "im"}"#), unsorted);
        assert_ne!(parsed(r#"{"$regex": "ab", "$options": "im"}"#), unsorted);

        let scope = rawdoc! { "a": 1i64, "b": 2.0, "c": 3 };
        let code = stored(RawJavaScriptCodeWithScope { code: "f".into(), scope });
        assert_eq!(parsed(r#"{"$code": "f", "$scope": {"a": 1, "b": 2.0, "c": 3}}"#), code);
        assert_ne!(parsed(r#"{"$code": "f", "$scope": {"a": 1, "b": 2.5, "c": 3}}"#), code);
    }

    #[test]
    fn bare_words_are_doubles_only_outside_strings() {
        let text = r#"{"nan": [nan,-nan, NaN, -NaN, inf, -inf, Infinity, -Infinity],
            "é": "\" inf \\", "s": "nan", "last":inf}"#;
        let (nan, inf) = (f64::NAN, f64::INFINITY);
        let expected = rawdoc! {
            "nan": [nan, nan, nan, nan, inf, -inf, inf, -inf],
            "é": "\" inf \\", "s": "nan", "last": inf,
        };
        assert_eq!(parsed(text), stored(expected));
        for text in ["{nan: 1}", "[nano]", "[1nan]", "[--inf]", "[inf.0]", "[nan nan]"] {
            assert!(from_text(text.as_bytes(), &mut Vec::new()).is_err(), "{text}");
        }
    }

    #[test]
    fn what_json_could_have_kept_counts() {
        assert_ne!(parsed("9007199254740992"), stored(9007199254740993i64));
        assert_ne!(parsed(r#""1""#), stored(1));
        assert_ne!(parsed(r#"{"a": 1}"#), stored(rawdoc! { "a": 1, "a": 1 }));
        assert_ne!(parsed(r#"{"$numberInt": "1", "more": 1}"#), stored(1));
        assert!(from_text(br#"{"a": 1} x"#, &mut Vec::new()).is_err());
    }
}
