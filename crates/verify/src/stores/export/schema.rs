//! What the columns of a collection's files are for, and the form that follows from them.

use anyhow::{Context, Result, bail, ensure};
use bsonhash::elements;
use parquet::schema::types::SchemaDescriptor;

use super::column::{Cell, Meaning};
use super::flat::{self, Flat};
use super::{json, key};
use crate::raw::{self, OBJECT};
use crate::stores::write;
use crate::{Rules, Value};

const DOCUMENT_COLUMN: &str = "_doc";
/// What the `_id` column of document mode goes by.
const ID_COLUMNS: [&str; 3] = ["_id", "oid__id", "oid_id"];

/// One file's columns, by their places in it.
#[derive(Clone, PartialEq)]
pub struct Columns {
    pub operation: Option<usize>,
    pub commit_time: Option<usize>,
    pub data: Data,
}

#[derive(Clone, PartialEq)]
pub enum Data {
    Documents { document: usize, id: Option<usize> },
    Table(Vec<(usize, String, Meaning)>),
}

impl Columns {
    pub fn of(schema: &SchemaDescriptor, is_change: bool, time: Option<&str>) -> Result<Self> {
        let mut rest = Vec::new();
        for (index, column) in schema.columns().iter().enumerate() {
            let name = column.name().to_owned();
            ensure!(!name.contains('\0'), "a column's name holds a NUL");
            rest.push((index, name, Meaning::of(column)?));
        }
        let mut take = |wanted: &dyn Fn(usize, &str) -> bool| {
            let found = rest.iter().position(|(index, name, _)| wanted(*index, name));
            found.map(|it| rest.remove(it).0)
        };
        let operation = take(&|index, name| index == 0 && name.eq_ignore_ascii_case("op"));
        ensure!(
            operation.is_some() || !is_change,
            "unknown layout: a change file's first column must be Op, with I, U or D"
        );
        let commit_time = take(&|_, name| Some(name) == time);
        if let (Some(name), None, true) = (time, commit_time, is_change) {
            bail!("it has no column {name} for --commit-time-column");
        }
        let find = |names: &[&str]| rest.iter().find(|it| names.contains(&&*it.1)).map(|it| it.0);
        let (document, id) = (find(&[DOCUMENT_COLUMN]), find(&ID_COLUMNS));
        // Beside those two there is room for a commit time that was not named.
        let most = 1 + usize::from(id.is_some()) + usize::from(time.is_none());
        let data = match document {
            Some(document) if rest.len() <= most => Data::Documents { document, id },
            _ if rest.iter().any(|it| flat::is_id(&it.1)) => Data::Table(rest),
            _ => bail!("unknown layout: it has neither a _doc column nor one for _id"),
        };
        Ok(Self { operation, commit_time, data })
    }
}

/// How a collection was exported.
pub enum Mode {
    /// As JSON, with or without a column for the `_id`.
    Documents {
        has_id_column: bool,
    },
    Table(Flat),
}

impl Mode {
    /// `files` must all be of one mode.
    pub fn of<'a>(files: impl Iterator<Item = &'a Data>, rules: &Rules) -> Result<Self> {
        let (mut has_id_column, mut columns) = (false, Vec::<(String, Meaning)>::new());
        for data in files {
            match data {
                Data::Documents { id, .. } => has_id_column |= id.is_some(),
                Data::Table(own) => {
                    for (_, name, meaning) in own {
                        match columns.iter_mut().find(|it| it.0 == *name) {
                            // A column of nothing but nulls can have any type.
                            Some(known) if *meaning == Meaning::Text => known.1 = *meaning,
                            Some(_) => {}
                            None => columns.push((name.clone(), *meaning)),
                        }
                    }
                }
            }
        }
        if columns.is_empty() {
            return Ok(Self::Documents { has_id_column });
        }
        Flat::new(columns, rules).map(Self::Table)
    }

    /// Appends a MongoDB document in the form, and gives its key.
    pub fn write_document(&self, document: &[u8], out: &mut Vec<u8>) -> Result<Value> {
        let start = out.len();
        let id = || anyhow::Ok(raw::field(document, "_id")?.unwrap_or(Value::NULL).owned());
        match self {
            Self::Documents { has_id_column } => {
                json::from_bson(Value { kind: OBJECT, bytes: document }, out)?;
                settle_id(*has_id_column, None, start, out)?.map_or_else(id, Ok)
            }
            Self::Table(flat) => {
                flat.write_document(document, out)?;
                flat.key(&out[start..])?.map_or_else(id, Ok)
            }
        }
    }

    /// Appends a row of document mode in the form, and gives its key. A deletion can lack `json`.
    pub fn write_json(
        &self,
        json: Option<Cell>,
        id: Option<Cell>,
        out: &mut Vec<u8>,
    ) -> Result<Value> {
        let start = out.len();
        let text = json.map(|it| it.text().context("its _doc is not text")).transpose()?;
        let text = text.filter(|it| !it.is_empty()).unwrap_or(b"{}");
        let kind = json::from_text(text, out).context("its _doc")?;
        ensure!(kind == OBJECT, "its _doc is not a JSON object");
        let id = id.map(|cell| {
            let cell = cell.text().map_or(cell, Cell::Text);
            key::through_text(write::value(|out| flat::write_value(cell, out))?.borrowed())
        });
        let has_id_column = matches!(self, Self::Documents { has_id_column: true });
        settle_id(has_id_column, id.transpose()?, start, out)?.context("it has no _id")
    }

    /// The key of what is in the form already.
    pub fn key(&self, shaped: &[u8]) -> Result<Value> {
        let key = match self {
            Self::Documents { .. } => raw::field(shaped, "_id")?.map(|it| it.owned()),
            Self::Table(flat) => flat.key(shaped)?,
        };
        key.context("it has no _id")
    }
}

/// Gives the key of the document from `start` on. Where an export has an `_id` column, its JSON may
/// or may not repeat that. So the document is made to begin with the `_id` that text can carry.
fn settle_id(
    has_id_column: bool,
    column: Option<Value>,
    start: usize,
    out: &mut Vec<u8>,
) -> Result<Option<Value>> {
    let own = raw::field(&out[start..], "_id")?;
    if !has_id_column {
        return Ok(own.map(|it| it.owned()));
    }
    let carried = own.map(key::through_text).transpose()?;
    // The guide does not say how a column spells the other types.
    let is_spelled = |it: &&Value| {
        matches!(it.kind, write::OBJECT_ID | write::STRING)
            || it.number().is_some_and(|it| it.fract() == 0.0)
    };
    let rival = column
        .as_ref()
        .filter(|it| carried.as_ref().filter(is_spelled).is_some_and(|own| own != *it));
    let Some(key) = carried.clone().or_else(|| column.clone()) else { return Ok(None) };
    let is_settled = own == Some(key.borrowed()) && out[start + 5..].starts_with(b"_id\0");
    if !is_settled || rival.is_some() {
        let document = out.split_off(start);
        let mut fields = elements(&document)?.collect::<Result<Vec<_>, _>>()?;
        fields.iter().position(|it| it.name == b"_id").map(|it| fields.remove(it));
        let ids = [(&b"_id"[..], Some(&key)), (b"_id column", rival)];
        let ids = ids.into_iter().filter_map(|(name, id)| Some((name, id?.borrowed())));
        out.extend(raw::object(ids.chain(fields.into_iter().map(|it| (it.name, it.into())))).bytes);
    }
    Ok(Some(key))
}
