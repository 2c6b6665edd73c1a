//! Parses a diff file, also after `jq`, `grep` or a Windows program has rewritten it.
//!
//! It is read as a series of JSON values and not of lines, since `jq` spreads an object over several
//! lines, and can gather the objects in an array.

use std::fmt;
use std::io::{BufReader, Read};

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Kinds;
use crate::model::{LeftOut, Namespace, Sides, Value};

/// One difference in a diff file.
pub struct Line {
    /// The collection's name on each side.
    pub names: Sides<Namespace>,
    pub(super) subject: Subject,
    pub(super) source_tag: Option<String>,
    pub(super) left_out: LeftOut,
    /// Its fields, as they were written.
    fields: Vec<(String, Box<RawValue>)>,
}

/// What differs.
pub enum Subject {
    /// With the JSON of its `fields`, if the line has any.
    Document(Value, Kinds, Option<String>),
    Property(String),
}

/// Visits the differences in a diff file. An error says on which line it arose.
pub fn each_line(file: impl Read, mut visit: impl FnMut(Line) -> Result<()>) -> Result<()> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(text));
    while json.end().is_err() {
        Lines(&mut visit).deserialize(&mut json)?;
    }
    Ok(())
}

impl Line {
    fn new(fields: Vec<(String, Box<RawValue>)>) -> Result<Self> {
        let field = |name: &str| {
            let found = fields.iter().find(|(it, value)| it == name && value.get() != "null");
            found.map(|(_, value)| value.get())
        };
        let optional = |name: &str| {
            let text = field(name).map(serde_json::from_str::<String>).transpose();
            text.ok().with_context(|| format!("\"{name}\" is not a string"))
        };
        let required = |name: &str| {
            optional(name)?.with_context(|| format!("the difference has no \"{name}\""))
        };
        let source = namespace(&required("namespace")?)?;
        let renamed = optional("target_namespace")?.as_deref().map(namespace).transpose()?;
        let names = Sides { target: renamed.unwrap_or_else(|| source.clone()), source };

        let key = || match optional("key_bson")? {
            Some(hex) => Value::from_hex(&hex).context("\"key_bson\" is not a BSON value"),
            None => {
                // Null is a valid `_id`.
                let (_, json) = (fields.iter().find(|(name, _)| name == "key"))
                    .context("the difference has no \"key\"")?;
                let key = Value::from_json(json.get()).context("\"key\" cannot be read")?;
                ensure!(
                    !fields.is_sorted_by_key(|(name, _)| name) || !has_ordered_fields(&key),
                    "the fields have been sorted, as by jq -S, and their order is part of a key"
                );
                Ok(key)
            }
        };
        let changes = field("fields").map(String::from);
        let document = |kinds| key().map(|key| Subject::Document(key, kinds, changes));
        let subject = match &*required("kind")? {
            "missing" => document(Kinds { missing: true, ..Kinds::default() })?,
            "extra" => document(Kinds { extra: true, ..Kinds::default() })?,
            "changed" => document(Kinds { changed: true, ..Kinds::default() })?,
            "metadata" => Subject::Property(required("property")?),
            _ => bail!("\"kind\" is not missing, extra, changed or metadata"),
        };
        let is_set = |name| field(name).is_some_and(|value| value != "false");
        let left_out =
            LeftOut { ignores_fields: is_set("ignores_fields"), has_filter: is_set("has_filter") };
        Ok(Self { names, subject, source_tag: optional("source_tag")?, left_out, fields })
    }
}

/// One line of JSON, with all the fields that it was read with.
impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields = self.fields.iter().map(|(name, value)| {
            // JSON has no line break inside a string.
            let value = value.get().replace(['\r', '\n'], "");
            format!("{}:{value}", serde_json::Value::from(&**name))
        });
        write!(f, "{{{}}}", Vec::from_iter(fields).join(","))
    }
}

fn namespace(text: &str) -> Result<Namespace> {
    let names = text.split_once('.').filter(|names| !names.0.is_empty() && !names.1.is_empty());
    let (database, collection) = names.context("a namespace is not DATABASE.COLLECTION")?;
    Ok(Namespace::new(database, collection))
}

/// Whether a value holds an object of several fields.
fn has_ordered_fields(value: &Value) -> bool {
    let nested = value.is_nested().then(|| bsonhash::elements(&value.bytes).ok()).flatten();
    let inner = Vec::from_iter(nested.into_iter().flatten().flatten());
    (value.kind == crate::model::raw::OBJECT && inner.len() > 1)
        || inner.into_iter().any(|field| has_ordered_fields(&Value::from(field).owned()))
}

/// Passes on one difference, or each of an array of them.
struct Lines<'a>(&'a mut dyn FnMut(Line) -> Result<()>);

impl<'de> DeserializeSeed<'de> for Lines<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Lines<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a difference, as --diff-file writes it")
    }

    /// The usual error would quote the text, which could be anything.
    fn visit_str<E: de::Error>(self, _: &str) -> Result<(), E> {
        Err(E::invalid_type(de::Unexpected::Other("a string"), &self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Lines(self.0))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let fields = std::iter::from_fn(|| object.next_entry().transpose());
        let line = Line::new(fields.collect::<Result<_, _>>()?);
        line.and_then(self.0).map_err(|error| de::Error::custom(format!("{error:#}")))
    }
}
