//! What makes two documents the same, and the hashes that follow from it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use bson::spec::{BinarySubtype, ElementType};
use bsonhash::{Algorithm, Digest, FieldOrder, Options, elements, hash_trusted};

use crate::model::expiry::Expiry;
use crate::model::raw::{self, ARRAY};
use crate::model::{Value, number};

/// What does not count when documents are compared. By default every byte does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub(crate) field_order: FieldOrder,
    ignored: Ignored,
    numbers_by_value: bool,
    /// When a document may be gone from either side.
    pub(crate) expiry: Expiry,
}

/// Paths as a tree of names. A name with nothing under it is ignored whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Ignored(BTreeMap<Vec<u8>, Ignored>);

impl Rules {
    /// Every release of the operator has this one, and it costs a server least.
    pub(crate) const ALGORITHM: Algorithm = Algorithm::Xxh3;

    /// Stops the order of fields from counting, except inside keys.
    pub fn ignore_field_order(&mut self) {
        self.field_order = FieldOrder::Ignore;
    }

    /// Stops a field from counting. A dotted path looks into objects, and through arrays.
    pub fn ignore_field(&mut self, path: &str) -> Result<()> {
        let names: Vec<_> = path.split('.').collect();
        ensure!(!names.contains(&""), "a field's path cannot have an empty part");
        ensure!(names[0] != "_id", "_id matches documents, so it cannot be ignored");
        self.ignored.insert(&names);
        Ok(())
    }

    /// Stops the types of numbers from counting, except inside keys. Their exact values still do.
    pub fn compare_numbers_by_value(&mut self) {
        self.numbers_by_value = true;
    }

    /// Also ignores whatever other rules do.
    pub(crate) fn add(&mut self, other: &Self) {
        if other.ignores_field_order() {
            self.ignore_field_order();
        }
        self.numbers_by_value |= other.numbers_by_value;
        for path in other.ignored_fields() {
            self.ignored.insert(&Vec::from_iter(path.split('.')));
        }
    }

    /// Whether fields may come in any order.
    pub fn ignores_field_order(&self) -> bool {
        self.field_order == FieldOrder::Ignore
    }

    /// Whether numbers of different types are the same if their values are.
    pub fn compares_numbers_by_value(&self) -> bool {
        self.numbers_by_value
    }

    /// The same rules, with those for expiry.
    pub(crate) fn with_expiry(&self, expiry: Expiry) -> Self {
        Self { expiry, ..self.clone() }
    }

    /// The ignored paths.
    pub fn ignored_fields(&self) -> Vec<String> {
        self.ignored.paths()
    }

    /// The document without its ignored fields.
    pub fn strip<'a>(&self, document: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        if self.ignored.0.is_empty() {
            return Ok(document.into());
        }
        let mut stripped = Vec::with_capacity(document.len());
        self.ignored.copy_rest(document, false, &mut stripped)?;
        Ok(stripped.into())
    }

    /// The document with its numbers in their normal forms, if their types do not count.
    pub(crate) fn normalize_numbers<'a>(&self, document: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        Ok(if self.numbers_by_value {
            number::normalized(document)?.into()
        } else {
            document.into()
        })
    }

    fn digest(&self, document: &[u8]) -> Result<Digest> {
        let options = Options { algorithm: Self::ALGORITHM, field_order: self.field_order };
        Ok(hash_trusted(&self.strip(document)?, options)?)
    }

    /// A well-formed document's hash.
    pub fn hash(&self, document: &[u8]) -> Result<u64> {
        let digest = self.digest(&self.normalize_numbers(document)?)?;
        Ok(u64::from_le_bytes(digest.as_bytes().try_into()?))
    }

    /// A well-formed document's share in a digest.
    ///
    /// A hash that ignores field order would take `_id: {a: 1, b: 2}` for `_id: {b: 2, a: 1}`,
    /// which is another key. So that mode takes the term of `{k: <_id>, h: <hash>}` instead.
    ///
    /// Numbers are taken as they are stored, since no server can normalize them. So where they are
    /// compared by value, equal digests show equal documents, and only hashes can show a difference.
    pub fn term(&self, document: &[u8]) -> Result<u64> {
        let digest = self.digest(document)?;
        if self.field_order == FieldOrder::Exact {
            return Ok(digest.term());
        }
        let subtype = [BinarySubtype::Generic.into()];
        let binary = [&8u32.to_le_bytes()[..], &subtype, digest.as_bytes()].concat();
        let hash = Value { kind: ElementType::Binary as u8, bytes: &binary[..] };
        let key = raw::field(document, "_id")?.map(|key| ("k", key));
        Self::default().term(&raw::object(key.into_iter().chain([("h", hash)])).bytes)
    }
}

impl Ignored {
    fn insert(&mut self, names: &[&str]) {
        let Some((name, rest)) = names.split_first() else {
            return self.0.clear();
        };
        if !self.0.get(name.as_bytes()).is_some_and(|below| below.0.is_empty()) {
            self.0.entry(name.as_bytes().into()).or_default().insert(rest);
        }
    }

    fn paths(&self) -> Vec<String> {
        let mut paths = Vec::new();
        for (name, below) in &self.0 {
            let name = String::from_utf8_lossy(name);
            paths.extend(below.paths().iter().map(|rest| format!("{name}.{rest}")));
            if below.0.is_empty() {
                paths.push(name.into_owned());
            }
        }
        paths
    }

    fn copy_rest(&self, document: &[u8], is_array: bool, out: &mut Vec<u8>) -> Result<()> {
        raw::write_document(out, |out| {
            for element in elements(document)? {
                let element = element?;
                match if is_array { Some(self) } else { self.0.get(element.name) } {
                    Some(below) if below.0.is_empty() => {}
                    Some(below) if Value::from(element).is_nested() => {
                        raw::write_header(out, element.kind, element.name);
                        below.copy_rest(element.value, element.kind == ARRAY, out)?;
                    }
                    _ => out.extend(element.bytes),
                }
            }
            Ok(())
        })
    }
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    fn ignoring(paths: &[&str]) -> Rules {
        let mut rules = Rules::default();
        paths.iter().for_each(|path| rules.ignore_field(path).unwrap());
        rules
    }

    #[test]
    fn paths_reach_through_arrays_and_leave_the_rest() {
        let document =
            rawdoc! { "x": 1, "a": [{ "b": 1, "c": 2 }, [{ "b": 3 }], 4], "b": 5, "x": 6 };
        let expected = rawdoc! { "a": [{ "c": 2 }, [{}], 4], "b": 5 };
        let stripped = ignoring(&["x", "a.b", "b.c"]).strip(document.as_bytes()).unwrap();
        assert_eq!(stripped, expected.as_bytes());
    }

    #[test]
    fn a_path_covers_those_below_it_in_either_order() {
        assert_eq!(ignoring(&["a.b", "a"]).ignored_fields(), ["a"]);
        assert_eq!(ignoring(&["a", "a.b"]).ignored_fields(), ["a"]);
        assert_eq!(ignoring(&["a.c", "a.b"]).ignored_fields(), ["a.b", "a.c"]);
    }
}
