//! The form of an item and of the document that NimoShake made from it.
//!
//! Fields are sorted by name and numbers have one encoding. A set and a list both become arrays,
//! and only the item says whether the order counts. So a document's array is sorted where the
//! table's first items had sets. Where that guess is wrong for an item, the two differ until
//! they are reconciled, with the item's own sets for a guide.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use bsonhash::{Element, elements};

use super::item::KeySchema;
use crate::endpoint::form::Form;
use crate::endpoints::aws::{number, write};
use crate::endpoints::{Convert, DynamoDbSettings};
use crate::model::raw::{self, ARRAY, OBJECT};
use crate::model::{Side, Sides, Value};

const ID: &[u8] = b"_id";
/// The doubles below this hold every integer.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;

pub struct Conversion {
    convert: Convert,
    rounds: bool,
    /// What an attribute called `_id` became.
    id_name: Vec<u8>,
    key: KeySchema,
    guesses: Guide,
}

/// What items have at each path that a document cannot show.
#[derive(Default)]
struct Guide {
    /// Whether it is one item's, and not a guess for all. Paths then hold the places in lists.
    is_exact: bool,
    paths: HashMap<Vec<u8>, Held>,
    /// If rounding is accepted, one item's numbers by path, which a better copy keeps unrounded.
    numbers: HashSet<(Vec<u8>, Value)>,
}

#[derive(Clone, PartialEq)]
enum Held {
    Set,
    List,
    /// An empty list, map or binary, which NimoShake drops and a better copy keeps.
    Empty(Value),
}

/// A value's type name and contents, if it is wrapped in just that.
fn unwrap(value: Value<&[u8]>) -> Option<Element<'_>> {
    let mut fields = elements(value.bytes).ok().filter(|_| value.kind == OBJECT)?;
    fields.next()?.ok().filter(|_| fields.next().is_none())
}

fn is_empty(typed: Element) -> bool {
    // An object, an array and a binary all take five bytes when they hold nothing.
    matches!(typed.name, b"L" | b"M" | b"B") && typed.value.len() == 5
}

fn text(value: Value<&[u8]>) -> Result<&str> {
    Ok(str::from_utf8(write::contents(value).context("a number is not text")?)?)
}

impl Conversion {
    pub fn new(settings: &DynamoDbSettings, key: KeySchema, items: &[Vec<u8>]) -> Result<Self> {
        let mut conversion = Self {
            convert: settings.convert,
            rounds: settings.accept_lost_precision,
            id_name: [settings.id_prefix.as_bytes(), ID].concat(),
            key,
            guesses: Guide::default(),
        };
        let mut guesses = Guide::default();
        for item in items {
            conversion.learn(Value { kind: OBJECT, bytes: item }, &[], &mut guesses)?;
        }
        conversion.guesses = guesses;
        Ok(conversion)
    }

    /// The settings in words, to follow a report's scope.
    pub fn describe(settings: &DynamoDbSettings) -> String {
        let convert = format!("{:?}", settings.convert).to_lowercase();
        let rounded = if settings.accept_lost_precision { ", and rounded" } else { "" };
        format!("converted as {convert}{rounded}")
    }

    /// The name that an attribute has in a document.
    fn name<'a>(&'a self, name: &'a [u8], path: &[u8]) -> &'a [u8] {
        let prefixed = name == ID && (path.is_empty() || self.convert != Convert::MChange);
        if prefixed { &self.id_name } else { name }
    }

    fn learn(&self, parent: Value<&[u8]>, path: &[u8], guide: &mut Guide) -> Result<()> {
        for field in elements(parent.bytes)? {
            let field = field?;
            let mut here = path.to_vec();
            guide.step(&mut here, parent.kind, self.name(field.name, path));
            let typed = unwrap(field.into()).context("an attribute has no type")?;
            if matches!(typed.name, b"L" | b"M") {
                self.learn(typed.into(), &here, guide)?;
            }
            if self.rounds && guide.is_exact {
                let numbers = match typed.name {
                    b"N" => vec![typed],
                    b"NS" => elements(typed.value)?.collect::<Result<_, _>>()?,
                    _ => Vec::new(),
                };
                for digits in numbers {
                    let exact = write::value(|out| number::parse(text(digits.into())?, out))?;
                    guide.numbers.insert((here.clone(), exact));
                }
            }
            match typed.name {
                _ if is_empty(typed) && guide.is_exact => {
                    guide.paths.insert(here, Held::Empty(Value::from(typed).owned()));
                }
                b"SS" | b"NS" | b"BS" => drop(guide.paths.entry(here).or_insert(Held::Set)),
                b"L" if !is_empty(typed) => drop(guide.paths.insert(here, Held::List)),
                _ => {}
            }
        }
        Ok(())
    }

    /// A number as the conversion leaves it, in its one encoding.
    fn round(&self, exact: Value<&[u8]>, out: &mut Vec<u8>) -> Result<u8> {
        let digits = match (self.convert, exact.kind) {
            (Convert::MChange, _) | (Convert::Change, OBJECT) => number::text(exact),
            _ => None,
        };
        match (digits.and_then(|it| it.parse::<f64>().ok()), self.convert) {
            (Some(nearest), Convert::MChange) => Ok(number::double(nearest, out)),
            (Some(nearest), _) => number::parse(&format!("{nearest:e}"), out),
            (None, _) => Ok(write::copy(exact, out)),
        }
    }

    /// The key of a shaped document. It is always rounded, so that an item whose key lost
    /// precision still meets its document. A document that lacks it is known by its `_id`.
    fn key(&self, shaped: &[u8], document: &[u8]) -> Result<Value> {
        let mut key = Vec::new();
        let mut is_whole = true;
        write::object(&mut key, |out| {
            for name in self.key.names().map(str::as_bytes) {
                let stored_name = self.name(name, &[]);
                let Some(field) = elements(shaped)?.flatten().find(|it| it.name == stored_name)
                else {
                    is_whole = false;
                    break;
                };
                let typed = unwrap(field.into()).filter(|_| self.convert == Convert::Raw);
                write::element(name, out, |out| match typed {
                    Some(typed) if typed.name == b"N" => {
                        let parsed = text(typed.into()).and_then(|it| number::parse(it, out));
                        Ok(parsed.unwrap_or_else(|_| write::copy(typed.into(), out)))
                    }
                    Some(typed) => Ok(write::copy(typed.into(), out)),
                    None => self.round(field.into(), out),
                })?;
            }
            Ok(())
        })?;
        if is_whole {
            return Ok(Value { kind: OBJECT, bytes: key });
        }
        Ok(raw::object([(ID, raw::id(document)?)]))
    }

    fn write(&self, side: Side, guide: &Guide, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        Writer { conversion: self, side, guide, path: Vec::new() }.object(document, out).map(drop)
    }
}

impl Guide {
    fn step(&self, path: &mut Vec<u8>, parent: u8, name: &[u8]) {
        if parent == OBJECT || self.is_exact {
            path.extend(name);
        }
        path.extend([0, parent]);
    }
}

impl Form for Conversion {
    fn shape(&self, side: Side, document: &[u8], out: &mut Vec<u8>) -> Result<Value> {
        let start = out.len();
        self.write(side, &self.guesses, document, out)?;
        self.key(&out[start..], document)
    }

    fn reconcile(&self, documents: Sides<&[u8]>) -> Result<Sides<Vec<u8>>> {
        let mut guide = Guide { is_exact: true, ..Guide::default() };
        self.learn(Value { kind: OBJECT, bytes: documents.source }, &[], &mut guide)?;
        let shape = |side| {
            let mut shaped = Vec::new();
            self.write(side, &guide, documents[side], &mut shaped).map(|()| shaped)
        };
        Sides::new(shape).transpose()
    }

    /// The target may have no index on the key, and a rounded key names no item.
    fn stored_keys(&self, side: Side, key: &Value) -> Option<Vec<Value>> {
        let is_exact = |part: Element| match part.kind {
            number::LONG if self.convert != Convert::MChange => true,
            number::LONG => Value::from(part).number().is_some_and(|it| it.abs() < EXACT_INTEGERS),
            number::DOUBLE | number::DECIMAL | OBJECT => false,
            _ => true,
        };
        let names_an_item =
            side == Side::Source && elements(&key.bytes).ok()?.flatten().all(is_exact);
        names_an_item.then(|| vec![key.clone()])
    }
}

/// Writes one item or document in the form.
struct Writer<'a> {
    conversion: &'a Conversion,
    side: Side,
    guide: &'a Guide,
    path: Vec<u8>,
}

impl Writer<'_> {
    fn object(&mut self, object: &[u8], out: &mut Vec<u8>) -> Result<u8> {
        let conversion = self.conversion;
        let mut fields = Vec::with_capacity(16);
        for field in elements(object)? {
            let field = field?;
            // Without a prefix an attribute can be the `_id`, but it cannot be an ObjectId.
            let is_generated = self.path.is_empty()
                && field.name == ID
                && (conversion.id_name != ID || field.kind == write::OBJECT_ID);
            match self.side {
                Side::Source => fields.push((conversion.name(field.name, &self.path), field)),
                Side::Target if is_generated => {}
                Side::Target => fields.push((field.name, field)),
            }
        }
        fields.sort_by_key(|(name, _)| *name);
        write::object(out, |out| {
            fields.into_iter().try_for_each(|(name, field)| {
                write::element(name, out, |out| self.child(OBJECT, name, field.into(), out))
            })
        })
    }

    fn list(&mut self, list: &[u8], out: &mut Vec<u8>) -> Result<u8> {
        write::array(elements(list)?, out, |item, out| {
            let item = item?;
            self.child(ARRAY, item.name, item.into(), out)
        })
    }

    fn child(
        &mut self,
        parent: u8,
        name: &[u8],
        value: Value<&[u8]>,
        out: &mut Vec<u8>,
    ) -> Result<u8> {
        let length = self.path.len();
        self.guide.step(&mut self.path, parent, name);
        let kind = match (self.conversion.convert, self.side) {
            (Convert::Raw, _) => self.wrapped(value, out),
            (_, Side::Source) => self.attribute(unwrap(value).context("a value has no type")?, out),
            (_, Side::Target) => self.plain(value, out),
        };
        self.path.truncate(length);
        kind
    }

    fn held(&self) -> Option<&Held> {
        self.guide.paths.get(&self.path)
    }

    /// Whether a document has kept the empty value that its item has here.
    fn kept_empty(&self, value: Value<&[u8]>) -> bool {
        self.guide.is_exact
            && matches!(self.held(), Some(Held::Empty(it)) if it.borrowed() == value)
    }

    /// Either side under `raw`, where the types' names say which arrays are sets.
    fn wrapped(&mut self, value: Value<&[u8]>, out: &mut Vec<u8>) -> Result<u8> {
        let Some(typed) = unwrap(value) else { return Ok(write::copy(value, out)) };
        if is_empty(typed) && (self.side == Side::Source || self.kept_empty(typed.into())) {
            return write::object(out, |_| Ok(()));
        }
        write::object(out, |out| {
            write::element(typed.name, out, |out| match (typed.name, typed.kind) {
                (b"M", OBJECT) => self.object(typed.value, out),
                (b"L", ARRAY) => self.list(typed.value, out),
                (b"SS" | b"NS" | b"BS", ARRAY) => {
                    members(typed.value, true, out, |it, out| Ok(write::copy(it, out)))
                }
                _ => Ok(write::copy(typed.into(), out)),
            })
        })
    }

    /// An item's value under `change` and `mchange`.
    fn attribute(&mut self, typed: Element, out: &mut Vec<u8>) -> Result<u8> {
        let is_sorted = |writer: &Self| writer.held() == Some(&Held::Set);
        let parse = |it: Value<&[u8]>, out: &mut Vec<u8>| {
            self.number(out, |out| number::parse(text(it)?, out))
        };
        match typed.name {
            _ if is_empty(typed) => Ok(write::NULL),
            b"NULL" if self.conversion.convert == Convert::MChange => Ok(write::NULL),
            b"N" => parse(typed.into(), out),
            b"NS" => members(typed.value, is_sorted(self), out, parse),
            b"SS" | b"BS" => {
                members(typed.value, is_sorted(self), out, |it, out| Ok(write::copy(it, out)))
            }
            b"M" => self.object(typed.value, out),
            // The document's array is sorted, so nothing may pass for this list. No value of a
            // document is shaped as an int.
            b"L" if is_sorted(self) => Ok(write::copy(Value::of(0i32).borrowed(), out)),
            b"L" => self.list(typed.value, out),
            _ => Ok(write::copy(typed.into(), out)),
        }
    }

    /// A document's value under `change` and `mchange`.
    fn plain(&mut self, value: Value<&[u8]>, out: &mut Vec<u8>) -> Result<u8> {
        let scalar = |it: Value<&[u8]>, out: &mut Vec<u8>| {
            self.number(out, |out| Ok(number::normalize(it, out)))
        };
        match value.kind {
            _ if self.kept_empty(value) => Ok(write::NULL),
            OBJECT => self.object(value.bytes, out),
            ARRAY if self.held() == Some(&Held::Set) => members(value.bytes, true, out, scalar),
            ARRAY => self.list(value.bytes, out),
            _ => scalar(value, out),
        }
    }

    /// A document's number is rounded only if it is exactly its item's.
    fn number(
        &self,
        out: &mut Vec<u8>,
        exact: impl FnOnce(&mut Vec<u8>) -> Result<u8>,
    ) -> Result<u8> {
        let is_item = self.side == Side::Source;
        if !self.conversion.rounds || (!is_item && self.guide.numbers.is_empty()) {
            return exact(out);
        }
        let exact = write::value(exact)?;
        if is_item || self.guide.numbers.contains(&(self.path.clone(), exact.clone())) {
            return self.conversion.round(exact.borrowed(), out);
        }
        Ok(write::copy(exact.borrowed(), out))
    }
}

/// A set's members as an array.
fn members(
    set: &[u8],
    sort: bool,
    out: &mut Vec<u8>,
    shape: impl Fn(Value<&[u8]>, &mut Vec<u8>) -> Result<u8>,
) -> Result<u8> {
    let members = elements(set)?.map(|it| write::value(|out| shape(it?.into(), out)));
    let mut members = members.collect::<Result<Vec<_>>>()?;
    if sort {
        members.sort_unstable();
    }
    write::array(members, out, |it, out| Ok(write::copy(it.borrowed(), out)))
}
