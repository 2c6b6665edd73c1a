//! One BSON value as its type and bytes: a key, a range's bound, or a piece of metadata.

use std::fmt;

use bson::spec::ElementType;
use bson::{Bson, Document, RawBson, RawDocument, rawdoc};
use bsonhash::{Element, elements};
use serde::ser::Error as _;
use serde::{Serialize, Serializer};

use crate::model::raw::{self, ARRAY, OBJECT};

/// A BSON value. Two are equal only if their types and bytes are.
///
/// It serialises and displays as canonical Extended JSON. A string has U+FFFD for invalid UTF-8,
/// and any other value that JSON cannot hold is `{"$bson": …}`: its type and bytes in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value<B = Vec<u8>> {
    /// The type byte.
    pub kind: u8,
    /// The bytes that follow the name in an element.
    pub bytes: B,
}

impl Value<&[u8]> {
    /// BSON's null.
    pub const NULL: Self = Self { kind: ElementType::Null as u8, bytes: &[] };
}

impl<B: AsRef<[u8]>> Value<B> {
    /// Borrows the bytes.
    pub fn borrowed(&self) -> Value<&[u8]> {
        Value { kind: self.kind, bytes: self.bytes.as_ref() }
    }

    /// Copies the bytes.
    pub fn owned(&self) -> Value {
        Value { kind: self.kind, bytes: self.bytes.as_ref().to_vec() }
    }

    /// Whether it has that type.
    pub fn is(&self, kind: ElementType) -> bool {
        self.kind == kind as u8
    }

    pub(crate) fn is_among(&self, sorted: &[Value]) -> bool {
        sorted.binary_search_by(|it| it.borrowed().cmp(&self.borrowed())).is_ok()
    }

    /// Whether a collation can change how this value sorts.
    pub(crate) fn may_hold_text(&self) -> bool {
        self.is(ElementType::String) || self.is(ElementType::Symbol) || self.is_nested()
    }

    /// Whether it is an object or an array.
    pub fn is_nested(&self) -> bool {
        matches!(self.kind, OBJECT | ARRAY)
    }

    /// The value as the `bson` crate sees it, unless that refuses it.
    pub(crate) fn parse(&self) -> Option<Bson> {
        let wrapper = raw::object([("v", self.borrowed())]).bytes;
        Document::try_from(RawDocument::from_bytes(&wrapper).ok()?).ok()?.remove("v")
    }

    /// The value of an int, a long or a double.
    pub(crate) fn number(&self) -> Option<f64> {
        let double = self.bytes.as_ref().try_into().ok().filter(|_| self.is(ElementType::Double));
        double.map(f64::from_le_bytes).or(self.integer().map(|it| it as f64))
    }

    /// The value of an int or a long.
    pub fn integer(&self) -> Option<i64> {
        let bytes = self.bytes.as_ref();
        match ElementType::from(self.kind)? {
            ElementType::Int32 => Some(i32::from_le_bytes(bytes.try_into().ok()?).into()),
            ElementType::Int64 => Some(i64::from_le_bytes(bytes.try_into().ok()?)),
            _ => None,
        }
    }

    /// The type byte and the bytes, in hexadecimal.
    pub(crate) fn to_hex(&self) -> String {
        format!("{:02x}{}", self.kind, hex::encode(&self.bytes))
    }

    /// The text of a string or a symbol, with U+FFFD for invalid UTF-8.
    pub fn text(&self) -> Option<String> {
        let [_, _, _, _, text @ .., 0] = self.bytes.as_ref() else { return None };
        (self.is(ElementType::String) || self.is(ElementType::Symbol))
            .then(|| String::from_utf8_lossy(text).into_owned())
    }

    /// Whether Extended JSON gives these bytes back. It cannot hold invalid UTF-8, for one.
    pub(crate) fn survives_json(&self) -> bool {
        let is_text = self.is(ElementType::String) && self.parse().is_some();
        is_text
            || self.is(ElementType::ObjectId)
            || self.integer().is_some()
            || Value::from_json(&self.to_string()).is_ok_and(|it| it.borrowed() == self.borrowed())
    }
}

impl Value {
    /// Reads canonical Extended JSON. A bare number is refused, since it does not give its type.
    pub(crate) fn from_json(text: &str) -> anyhow::Result<Self> {
        let json: serde_json::Value = serde_json::from_str(text)?;
        anyhow::ensure!(
            !has_bare_number(&json),
            r#"a number needs its type, as in {{"$numberInt": "1"}}"#
        );
        Ok(Self::of(RawBson::try_from(Bson::try_from(json)?)?))
    }

    /// Reads what [`Self::to_hex`] wrote, if that is one well-formed value.
    pub(crate) fn from_hex(text: &str) -> Option<Self> {
        let decoded = hex::decode(text).ok()?;
        let (&kind, bytes) = decoded.split_first()?;
        let wrapper = raw::object([("", Value { kind, bytes })]).bytes;
        bsonhash::hash(&wrapper, Default::default()).ok()?;
        raw::field(&wrapper, "").ok()?.filter(|it| it.bytes == bytes).map(|it| it.owned())
    }

    /// The bytes of a value that the `bson` crate holds.
    pub fn of(value: impl Into<RawBson>) -> Self {
        let wrapper = rawdoc! { "": value.into() }.into_bytes();
        // A length, the type byte and an empty name come first, and a NUL last.
        Self { kind: wrapper[4], bytes: wrapper[6..wrapper.len() - 1].to_vec() }
    }
}

fn has_bare_number(json: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Number, Object};
    let holds_numbers = |name: &str| matches!(name, "$timestamp" | "$minKey" | "$maxKey");
    match json {
        Number(_) => true,
        Array(items) => items.iter().any(has_bare_number),
        Object(fields) => fields.iter().any(|it| !holds_numbers(it.0) && has_bare_number(it.1)),
        _ => false,
    }
}

impl<'a> From<Element<'a>> for Value<&'a [u8]> {
    fn from(element: Element<'a>) -> Self {
        Self { kind: element.kind, bytes: element.value }
    }
}

impl<B: AsRef<[u8]>> Serialize for Value<B> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_nested() {
            let fields = elements(self.bytes.as_ref()).map_err(S::Error::custom)?.flatten();
            return if self.kind == ARRAY {
                serializer.collect_seq(fields.map(Value::from))
            } else {
                let named = fields.map(|it| (String::from_utf8_lossy(it.name), Value::from(it)));
                serializer.collect_map(named)
            };
        }
        let bytes = self.bytes.as_ref();
        // The usual keys are written directly, since there can be millions.
        match (ElementType::from(self.kind), self.integer()) {
            (Some(ElementType::String), _) => self.text().serialize(serializer),
            (Some(ElementType::ObjectId), _) => {
                serializer.collect_map([("$oid", hex::encode(bytes))])
            }
            (Some(ElementType::Int32), Some(it)) => {
                serializer.collect_map([("$numberInt", it.to_string())])
            }
            (_, Some(it)) => serializer.collect_map([("$numberLong", it.to_string())]),
            _ => match self.parse() {
                Some(parsed) => parsed.into_canonical_extjson().serialize(serializer),
                None => serializer.collect_map([("$bson", self.to_hex())]),
            },
        }
    }
}

impl<B: AsRef<[u8]>> fmt::Display for Value<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}
