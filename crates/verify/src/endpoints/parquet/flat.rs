//! Table mode: a document as the cells of its row, named for their columns and in their order.
//!
//! A value that has no column keeps its path and comes last, where no row has anything.

use std::collections::HashMap;

use anyhow::Result;
use bson::spec::ElementType;
use bsonhash::elements;

use super::column::{Cell, MILLISECOND, Meaning};
use super::history::IdType;
use super::{json, key};
use crate::endpoints::aws::{number, write};
use crate::model::raw::{self, ARRAY, OBJECT};
use crate::model::{Rules, Value};

const OBJECT_ID_PREFIX: &str = "oid_";
const ARRAY_PREFIX: &str = "array_";
const NO_COLUMN: usize = usize::MAX;

/// The columns of all of a collection's files. Those of the `_id` come first.
pub struct Flat {
    columns: Vec<Column>,
    paths: HashMap<Vec<u8>, Homes>,
    rules: Rules,
}

struct Column {
    name: String,
    is_text: bool,
    is_id: bool,
    is_ignored: bool,
    /// If it holds arrays, what to leave out of `{array: …}`.
    array_rules: Option<Rules>,
}

/// The columns that a path's values go in. The path of an object has none.
#[derive(Clone, Copy, Default)]
struct Homes {
    object_id: Option<usize>,
    array: Option<usize>,
    other: Option<usize>,
}

/// The paths that a column can be for, if it has a prefix on its whole name or on its last part.
fn unprefixed(name: &str, prefix: &str) -> Vec<String> {
    let (parents, last) = name.split_at(name.rfind('.').map_or(0, |it| it + 1));
    let inner = last.strip_prefix(prefix).map(|last| [parents, last].concat());
    name.strip_prefix(prefix).map(String::from).into_iter().chain(inner).collect()
}

fn paths_of(name: &str) -> Vec<String> {
    [vec![name.into()], unprefixed(name, OBJECT_ID_PREFIX), unprefixed(name, ARRAY_PREFIX)].concat()
}

/// Whether a dotted path is `outer`, or leads into it.
pub fn is_within(path: &str, outer: &str) -> bool {
    path.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub fn is_id(column: &str) -> bool {
    paths_of(column).iter().any(|path| is_within(path, "_id"))
}

/// Only a column of ObjectIds, beside one for other `_id`s, tells them from strings.
pub fn id_type(row: &[u8]) -> Result<IdType> {
    Ok(match elements(row)?.flatten().next().map(|it| it.name) {
        Some(b"oid__id") => IdType::Other,
        Some(b"_id") => IdType::String,
        _ => IdType::Unknown,
    })
}

impl Flat {
    pub fn new(mut columns: Vec<(String, Meaning)>, rules: &Rules) -> Result<Self> {
        columns.sort_by_key(|(name, _)| !is_id(name));
        let mut flat = Self { columns: Vec::new(), paths: HashMap::new(), rules: rules.clone() };
        let ignored = rules.ignored_fields();
        for (name, meaning) in columns {
            let (index, is_text) = (Some(flat.columns.len()), meaning == Meaning::Text);
            let prefixed = |prefix| if is_text { unprefixed(&name, prefix) } else { Vec::new() };
            flat.homes(&name).other = index;
            prefixed(OBJECT_ID_PREFIX).iter().for_each(|path| flat.homes(path).object_id = index);
            let mut array_rules = None;
            for path in prefixed(ARRAY_PREFIX) {
                flat.homes(&path).array = index;
                let rules = array_rules.get_or_insert_with(Rules::default);
                for inner in ignored.iter().filter(|it| is_within(it, &path)) {
                    rules.ignore_field(&format!("array{}", &inner[path.len()..]))?;
                }
            }
            let paths = if is_text { paths_of(&name) } else { vec![name.clone()] };
            let is_ignored = paths.iter().any(|path| ignored.iter().any(|it| is_within(path, it)));
            flat.columns.push(Column {
                is_id: is_id(&name),
                name,
                is_text,
                is_ignored,
                array_rules,
            });
        }
        Ok(flat)
    }

    fn homes(&mut self, path: &str) -> &mut Homes {
        for (end, _) in path.match_indices('.') {
            self.paths.entry(path[..end].into()).or_default();
        }
        self.paths.entry(path.into()).or_default()
    }

    /// A column's place in the order, unless it is ignored.
    pub fn rank(&self, name: &str) -> Option<usize> {
        self.paths.get(name.as_bytes())?.other.filter(|it| !self.columns[*it].is_ignored)
    }

    /// Appends a row's cell as an element.
    pub fn write_cell(&self, rank: usize, cell: Cell, out: &mut Vec<u8>) -> Result<()> {
        let column = &self.columns[rank];
        write::element(column.name.as_bytes(), out, |out| match (cell, &column.array_rules) {
            (Cell::Text(text), Some(rules)) if text.trim_ascii_start().starts_with(b"[") => {
                let start = out.len();
                let Ok(kind) = json::from_text(text, out) else { return write_value(cell, out) };
                if *rules != Rules::default() {
                    let wrapped =
                        raw::object([("array", Value { kind, bytes: out.split_off(start) })]);
                    let stripped = rules.strip(&wrapped.bytes)?;
                    out.extend(raw::field(&stripped, "array")?.map_or(&[][..], |it| it.bytes));
                }
                Ok(kind)
            }
            _ => write_value(cell, out),
        })
    }

    /// Appends the row that a document should have.
    pub fn write_document(&self, document: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let document = self.rules.strip(document)?;
        let mut row =
            Row { flat: self, path: Vec::with_capacity(64), cells: Vec::with_capacity(32) };
        let start = out.len();
        raw::write_document(out, |out| {
            row.flatten(&document, out)?;
            if !row.cells.is_sorted_by_key(|(rank, _)| *rank) {
                let unsorted = out[start..].to_vec();
                out.truncate(row.cells[0].1.start);
                row.cells.sort_by_key(|(rank, _)| *rank);
                for (_, cell) in &row.cells {
                    out.extend(&unsorted[cell.start - start..cell.end - start]);
                }
            }
            Ok(())
        })
    }

    /// The key of a row: its `_id`, or an object of the columns that hold the parts of one.
    pub fn key(&self, row: &[u8]) -> Result<Option<Value>> {
        let mut ids = self.columns.iter().take_while(|it| it.is_id);
        let cells = elements(row)?.flatten();
        let mut cells =
            cells.take_while(|cell| ids.any(|it| it.name.as_bytes() == cell.name)).peekable();
        let Some(&first) = cells.peek() else { return Ok(None) };
        if first.name.contains(&b'.') {
            return Ok(Some(raw::object(cells.map(|it| (it.name, Value::from(it))))));
        }
        let text = write::contents(first.into()).filter(|_| first.kind == write::STRING);
        Ok(Some(match text.and_then(key::object_id) {
            Some(id) => Value { kind: write::OBJECT_ID, bytes: id.bytes().into() },
            None => Value::from(first).owned(),
        }))
    }
}

pub fn write_value(cell: Cell, out: &mut Vec<u8>) -> Result<u8> {
    Ok(match cell {
        Cell::Boolean(value) => write::boolean(value, out),
        Cell::Integer(value) => number::long(value, out),
        Cell::Double(value) => number::double(value, out),
        Cell::Decimal(digits, scale) => number::parse(&format!("{digits}E{}", -scale), out)?,
        Cell::Text(text) => write::string(text, out),
        Cell::Bytes(bytes) => write::binary(bytes, out),
        Cell::Time(nanoseconds) => match i64::try_from(nanoseconds / MILLISECOND) {
            Ok(milliseconds) if i128::from(milliseconds) * MILLISECOND == nanoseconds => {
                write::date(milliseconds, out)
            }
            _ => {
                let finer = raw::object([("$nanoseconds", Value::of(nanoseconds.to_string()))]);
                write::copy(finer.borrowed(), out)
            }
        },
    })
}

/// A document on its way to being a row.
struct Row<'a> {
    flat: &'a Flat,
    path: Vec<u8>,
    /// Each cell's column, and where it was written.
    cells: Vec<(usize, std::ops::Range<usize>)>,
}

impl Row<'_> {
    fn flatten(&mut self, object: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let parents = self.path.len();
        for field in elements(object)? {
            let field = field?;
            self.path.truncate(parents);
            self.path.extend(field.name);
            let is_empty =
                field.kind == write::NULL || (field.kind == OBJECT && field.value.len() == 5);
            if field.kind == OBJECT && !is_empty {
                self.path.push(b'.');
                self.flatten(field.value, out)?;
                continue;
            }
            let homes = self.flat.paths.get(&self.path);
            let rank = match (homes, field.kind) {
                // A null cell is all that columns can say of these.
                (Some(_), _) if is_empty => continue,
                (Some(homes), write::OBJECT_ID) => homes.object_id.or(homes.other),
                (Some(homes), ARRAY) => homes.array.or(homes.other),
                _ => homes.and_then(|it| it.other),
            };
            let (start, column) = (out.len(), rank.map(|it| &self.flat.columns[it]));
            let name = column.map_or(&self.path[..], |it| it.name.as_bytes());
            let is_text = column.is_some_and(|it| it.is_text);
            write::element(name, out, |out| carried(field.into(), is_text, out))?;
            self.cells.push((rank.unwrap_or(NO_COLUMN), start..out.len()));
        }
        Ok(())
    }
}

/// A value as a cell can carry it.
fn carried(value: Value<&[u8]>, is_text: bool, out: &mut Vec<u8>) -> Result<u8> {
    Ok(match (ElementType::from(value.kind), value.bytes) {
        (Some(ElementType::Array), _) => json::from_bson(value, out)?,
        (Some(ElementType::Binary), [_, _, _, _, _, bytes @ ..]) => write::binary(bytes, out),
        (Some(ElementType::Timestamp), &[_, _, _, _, a, b, c, d]) => {
            write::date(i64::from(u32::from_le_bytes([a, b, c, d])) * 1000, out)
        }
        (Some(ElementType::ObjectId), id) if is_text => {
            let mut text = [0; 24];
            hex::encode_to_slice(id, &mut text)?;
            write::string(&text, out)
        }
        (Some(ElementType::Decimal128), _) if is_text => {
            write::string(number::text(value).unwrap_or_default().as_bytes(), out)
        }
        (Some(ElementType::JavaScriptCode | ElementType::Symbol), bytes) if is_text => {
            write::copy(Value { kind: write::STRING, bytes }, out)
        }
        (Some(ElementType::RegularExpression), [parts @ .., 0]) if is_text => {
            let slashed = parts.iter().map(|it| if *it == 0 { b'/' } else { *it });
            write::string(&Vec::from_iter([b'/'].into_iter().chain(slashed)), out)
        }
        _ => number::normalize(value, out),
    })
}
