//! A `_doc` that ends before its JSON does, as DMS leaves one that is longer than `LobMaxSize`.
//!
//! Such a row is never the same as a document. All that is read of it is the `_id`, so that it can
//! be reported under its key while the other rows are compared.

use std::fmt;

use anyhow::Result;
use bsonhash::{elements, fnv1a_64};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use super::json::{self, Any};
use crate::model::{Value, raw};

/// Why DMS cuts a document short, and how to stop it.
pub const LIKELY_CAUSE: &str = "DMS cuts a document at its task's LobMaxSize, which is 32 KB by \
    default, so raise that above the largest document and reload the collection";

/// If the text is only the start of a JSON object, gives a document that stands for it. That has
/// the `_id`, if the text has all of that, and a mark that [`is_marked`] finds.
pub fn stand_in(text: &[u8]) -> Option<Vec<u8>> {
    let whole_characters = match str::from_utf8(text) {
        Ok(text) => text,
        Err(error) if error.error_len().is_some() => return None,
        Err(error) => str::from_utf8(&text[..error.valid_up_to()]).ok()?,
    };
    // A number or a word at the very end may be incomplete: `12` can be the start of `123`.
    let whole_words = whole_characters.trim_end_matches(json::is_in_word);
    if !whole_words.trim_start().starts_with('{') {
        return None;
    }
    let start = json::wrap_non_finite(whole_words);
    let mut id = None;
    let mut parser = serde_json::Deserializer::from_str(&start);
    parser.deserialize_map(FindId(&mut id)).err().filter(serde_json::Error::is_eof)?;

    // No `--ignore-field` can name the mark, and no document can match it, since the form turns
    // every int into a long. Its value tells apart the rows that were cut from different texts.
    let mark = ("", Value::of(fnv1a_64(text) as i32));
    Some(raw::object(id.map(|id| ("_id", id)).into_iter().chain([mark])).bytes)
}

/// Whether a row in the form is a [`stand_in`].
pub fn is_marked(row: &[u8]) -> Result<bool> {
    let int = bson::spec::ElementType::Int32 as u8;
    Ok(elements(row)?.flatten().any(|field| field.name.is_empty() && field.kind == int))
}

/// Reads an object to its end, and keeps its first `_id`.
struct FindId<'a>(&'a mut Option<Value>);

impl<'de> Visitor<'de> for FindId<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(name) = fields.next_key::<String>()? {
            if name == "_id" && self.0.is_none() {
                let mut bytes = Vec::new();
                let kind = fields.next_value_seed(Any(&mut bytes))?;
                *self.0 = Some(Value { kind, bytes });
            } else {
                fields.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::endpoints::aws::write;

    fn parsed(text: &str) -> Value {
        write::value(|out| json::from_text(text.as_bytes(), out)).unwrap()
    }

    #[test]
    fn a_cut_at_any_byte_gives_the_whole_id_or_none() {
        let rest = r#""s": "é😀\n\"nan\\\ud83d\ude00", "n": [-1.5e+10, true, null, -Infinity, nan],
            "o": { "_id": 7 }, "_id": 8 }"#;
        for id in ["123", "-1.5e+30", r#""é 1""#, r#"{ "$numberLong" : "45" }"#, r#"{"a": inf}"#] {
            for before in ["{ ", r#"{ "first": { "_id": 9 }, "#] {
                let start = format!(r#"{before}"_id" : {id}"#);
                let text = format!("{start}, {rest}");
                for length in 1..text.len() {
                    let row = stand_in(&text.as_bytes()[..length]).expect(&text);
                    assert!(is_marked(&row).unwrap());
                    match raw::field(&row, "_id").unwrap() {
                        Some(found) => assert_eq!(found.owned(), parsed(id), "{length} of {text}"),
                        None => assert!(length <= start.len(), "{length} of {text}"),
                    }
                }
                assert_eq!(stand_in(text.as_bytes()), None);
            }
        }
    }

    #[test]
    fn other_faults_are_not_taken_for_a_cut() {
        let texts =
            [&b"[1, "[..], b"{'a': 'b", b"{\"a\": \"\xff b", b"{\"a\": 1} x", b"word", b" "];
        assert_eq!(texts.iter().find(|text| stand_in(text).is_some()), None);
        assert!(!is_marked(&parsed(r#"{"": 1, "": {"$numberInt": "1"}}"#).bytes).unwrap());
    }
}
