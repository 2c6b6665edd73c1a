//! A definition as a tree, which can be rewritten without copying its bytes at every level.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bson::RawBson;
use bsonhash::elements;

use crate::endpoint::Properties;
use crate::model::Value;
use crate::model::raw::{self, ARRAY, OBJECT};

/// Servers refuse a command that is nested over 200 deep. The limit here bounds every recursion.
const MAX_DEPTH: usize = 256;

/// A BSON value. The order is arbitrary, and serves to sort what has no order of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    /// A scalar. An object with a name that is not UTF-8, or an array with odd keys, is also kept
    /// here, byte for byte.
    Leaf(Value),
    Object(Fields),
    Array(Vec<Node>),
}

/// An object's fields in order. Names can repeat.
pub type Fields = Vec<(String, Node)>;

/// The top-level fields of an index specification, or of a collection's options.
pub type Settings = BTreeMap<String, Node>;

pub fn read_settings(document: &[u8]) -> Result<Settings> {
    let mut settings = Settings::new();
    for element in elements(document)? {
        let element = element?;
        let name = String::from_utf8_lossy(element.name).into_owned();
        settings.insert(name, Node::read(element.into(), MAX_DEPTH)?);
    }
    Ok(settings)
}

/// Passes each setting through `normalize`, which gives `None` for one that has no effect.
pub fn write_settings(
    settings: Settings,
    normalize: impl Fn(&str, Node) -> Option<Node>,
) -> Properties {
    let write = |(name, node): (String, Node)| {
        let value = normalize(&name, node)?.to_value();
        Some((name, value))
    };
    settings.into_iter().filter_map(write).collect()
}

impl Node {
    pub fn of(scalar: impl Into<RawBson>) -> Self {
        Self::Leaf(Value::of(scalar))
    }

    /// An object with one field.
    pub fn field(name: impl Into<String>, value: Self) -> Self {
        Self::Object(vec![(name.into(), value)])
    }

    fn read(value: Value<&[u8]>, depth_left: usize) -> Result<Self> {
        if !value.is_nested() {
            return Ok(Self::Leaf(value.owned()));
        }
        ensure!(depth_left > 0, "a definition is nested over {MAX_DEPTH} deep");
        let mut fields = Fields::new();
        for (position, element) in elements(value.bytes)?.enumerate() {
            let element = element?;
            let name = str::from_utf8(element.name).ok();
            let Some(name) = name.filter(|it| value.kind == OBJECT || *it == position.to_string())
            else {
                return Ok(Self::Leaf(value.owned()));
            };
            fields.push((name.to_owned(), Self::read(element.into(), depth_left - 1)?));
        }
        Ok(match value.kind {
            OBJECT => Self::Object(fields),
            _ => Self::Array(fields.into_iter().map(|(_, item)| item).collect()),
        })
    }

    pub fn to_value(&self) -> Value {
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        Value { kind: self.kind(), bytes }
    }

    fn write(&self, out: &mut Vec<u8>) {
        let write_field = |out: &mut Vec<u8>, name: &str, node: &Self| {
            raw::write_header(out, node.kind(), name.as_bytes());
            node.write(out);
        };
        match self {
            Self::Leaf(value) => out.extend(&value.bytes),
            Self::Object(fields) => raw::write_document(out, |out| {
                for (name, node) in fields {
                    write_field(out, name, node);
                }
            }),
            Self::Array(items) => raw::write_document(out, |out| {
                for (position, item) in items.iter().enumerate() {
                    write_field(out, &position.to_string(), item);
                }
            }),
        }
    }

    /// Its BSON type byte.
    pub fn kind(&self) -> u8 {
        match self {
            Self::Leaf(value) => value.kind,
            Self::Object(_) => OBJECT,
            Self::Array(_) => ARRAY,
        }
    }

    pub fn leaf(&self) -> Option<&Value> {
        if let Self::Leaf(value) = self { Some(value) } else { None }
    }

    pub fn text(&self) -> Option<String> {
        self.leaf()?.text()
    }

    pub fn is(&self, scalar: impl Into<RawBson>) -> bool {
        *self == Self::of(scalar)
    }

    /// Whether it is null, or an object or an array with nothing in it.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Leaf(value) => value.borrowed() == Value::NULL,
            Self::Object(fields) => fields.is_empty(),
            Self::Array(items) => items.is_empty(),
        }
    }

    pub fn unless_empty(self) -> Option<Self> {
        (!self.is_empty()).then_some(self)
    }

    /// An object's fields. Anything else has none.
    pub fn fields(&self) -> &[(String, Self)] {
        if let Self::Object(fields) = self { fields } else { &[] }
    }

    pub fn get(&self, name: &str) -> Option<&Self> {
        self.fields().iter().find(|(own, _)| own == name).map(|(_, node)| node)
    }

    /// Gives an object that field, unless it has one of the name.
    pub fn set_default(&mut self, name: &str, default: Self) {
        if self.get(name).is_none()
            && let Self::Object(fields) = self
        {
            fields.push((name.into(), default));
        }
    }

    /// Changes each field of an object, and drops it on `None`. Anything else stays as it is.
    pub fn filter_map_fields(self, change: impl Fn(&str, Self) -> Option<Self>) -> Self {
        let Self::Object(fields) = self else { return self };
        let mut changed = Fields::with_capacity(fields.len());
        for (name, node) in fields {
            if let Some(node) = change(&name, node) {
                changed.push((name, node));
            }
        }
        Self::Object(changed)
    }

    /// Changes each field of an object. Anything else stays as it is.
    pub fn map_fields(self, change: impl Fn(&str, Self) -> Self) -> Self {
        self.filter_map_fields(|name, node| Some(change(name, node)))
    }

    /// Changes each item of an array. Anything else stays as it is.
    pub fn map_items(self, change: impl Fn(Self) -> Self) -> Self {
        let Self::Array(items) = self else { return self };
        let mut changed = Vec::with_capacity(items.len());
        for item in items {
            changed.push(change(item));
        }
        Self::Array(changed)
    }

    /// Sorts an object's fields by name. Fields that share a name keep their order.
    pub fn sorted_fields(mut self) -> Self {
        if let Self::Object(fields) = &mut self {
            fields.sort_by(|a, b| a.0.cmp(&b.0));
        }
        self
    }

    pub fn sorted_items(mut self) -> Self {
        if let Self::Array(items) = &mut self {
            items.sort();
        }
        self
    }

    /// Sorts an array's items, and drops repeats.
    pub fn into_set(self) -> Self {
        let mut sorted = self.sorted_items();
        if let Self::Array(items) = &mut sorted {
            items.dedup();
        }
        sorted
    }

    /// The item of an array that has just one. Anything else stays as it is.
    pub fn unwrap_single(self) -> Self {
        match self {
            Self::Array(mut items) if items.len() == 1 => items.remove(0),
            other => other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Options;
    use super::*;

    /// `{options: {OPTION: …}}`, with the steps repeated to that depth. "0" leads into an array.
    fn nested(option: &str, start: &[&str], steps: &[&str], depth: usize) -> Vec<u8> {
        let names = start.iter().chain(steps.iter().cycle()).take(depth);
        let names = Vec::from_iter(["options", option].into_iter().chain(names.copied()));
        let mut size = 5 + names.iter().map(|name| name.len() + 7).sum::<usize>();
        let mut bytes = Vec::new();
        for (position, name) in names.iter().enumerate() {
            let is_array = names.get(position + 1).is_some_and(|next| *next == "0");
            bytes.extend((size as u32).to_le_bytes());
            raw::write_header(&mut bytes, if is_array { ARRAY } else { OBJECT }, name.as_bytes());
            size -= name.len() + 7;
        }
        bytes.extend([5, 0, 0, 0, 0]);
        bytes.resize(bytes.len() + names.len(), 0);
        bytes
    }

    #[test]
    fn nesting_is_read_to_the_limit_and_refused_beyond_it() {
        let shapes: [(&str, &[&str], &[&str]); 9] = [
            ("validator", &[], &["$and", "0"]),
            ("validator", &[], &["$nor", "0"]),
            ("validator", &[], &["a", "$elemMatch"]),
            ("validator", &["a"], &["$not"]),
            ("validator", &["a"], &["b"]),
            ("validator", &["$jsonSchema"], &["not"]),
            ("validator", &["$expr"], &["$eq"]),
            ("pipeline", &[], &["0", "$lookup", "pipeline"]),
            ("unknown", &[], &["a"]),
        ];
        for (option, start, steps) in shapes {
            Options::of(&nested(option, start, steps, MAX_DEPTH - 1)).unwrap();
            for depth in [MAX_DEPTH, 100_000] {
                let error = Options::of(&nested(option, start, steps, depth)).err().unwrap();
                assert!(error.to_string().contains("nested over"), "{error}");
            }
        }
    }

    #[test]
    fn odd_names_and_keys_are_kept() {
        let object = raw::object([(b"\xff", Value::of(1.0))]);
        let array = Value { kind: ARRAY, ..raw::object([("7", Value::of(1.0))]) };
        for value in [object, array] {
            assert_eq!(Node::read(value.borrowed(), MAX_DEPTH).unwrap().to_value(), value);
        }
    }
}
