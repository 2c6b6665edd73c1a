//! What the columns of a collection's files are for, and the form that follows from them.

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use bsonhash::elements;
use parquet::schema::types::SchemaDescriptor;

use super::column::{Cell, Meaning};
use super::flat::{self, Flat};
use super::history::IdType;
use super::{json, key, truncated};
use crate::endpoints::aws::write;
use crate::model::raw::{self, OBJECT};
use crate::model::{Rules, Value};

pub const DOCUMENT_COLUMN: &str = "_doc";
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
    /// `time` names the column of commit times. `ignored` has the paths of `--ignore-field`.
    pub fn of(
        schema: &SchemaDescriptor,
        is_change: bool,
        time: Option<&str>,
        ignored: &[String],
    ) -> Result<Self> {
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
        let others = Vec::from_iter(rest.iter().filter(|it| ![document, id].contains(&Some(it.0))));
        let has_id = rest.iter().any(|it| flat::is_id(&it.1));
        let is_ignored = |name: &str| ignored.iter().any(|path| flat::is_within(name, path));
        let added = Vec::from_iter(others.iter().map(|it| &*it.1).filter(|it| !is_ignored(it)));
        // It can also be a table whose documents have a field called `_doc`. Its rows will show.
        let may_be_table = has_id && (others.len() > 1 || is_ignored(DOCUMENT_COLUMN));
        let data = match document {
            Some(document) if added.is_empty() => Data::Documents { document, id },
            Some(_) if !may_be_table => return Err(added_columns(&added)),
            _ if has_id => Data::Table(rest),
            _ => bail!("unknown layout: it has neither a _doc column nor one for _id"),
        };
        Ok(Self { operation, commit_time, data })
    }
}

/// The error for a file in document mode that has columns which no option accounts for.
pub fn added_columns(names: &[&str]) -> Error {
    let columns = if names.len() == 1 { "a column" } else { "the columns" };
    anyhow!(
        "unknown layout: it has {columns} {} beside _doc; name a commit time with \
         --commit-time-column, and any other column that DMS adds with --ignore-field",
        names.join(", ")
    )
}

/// What a row shows beside its contents.
pub struct Identified {
    pub key: Value,
    pub id_type: IdType,
    /// Whether its `_doc` ends early.
    pub is_truncated: bool,
}

/// How a collection was exported.
pub enum Mode {
    /// As JSON.
    Documents(IdPlace),
    Table(Flat),
}

/// Where document mode has the `_id`s.
#[derive(Clone, Copy, PartialEq)]
pub enum IdPlace {
    Json,
    /// Only as text, so their types cannot be compared.
    Column,
    /// Rows are matched by the text, which is all that a deletion has, and compared with the type.
    Both,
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
            return Ok(Self::Documents(if has_id_column {
                IdPlace::Column
            } else {
                IdPlace::Json
            }));
        }
        Flat::new(columns, rules).map(Self::Table)
    }

    /// Appends a MongoDB document in the form, and gives its key.
    pub fn write_document(&self, document: &[u8], out: &mut Vec<u8>) -> Result<Value> {
        let start = out.len();
        let id = || anyhow::Ok(raw::id(document)?.owned());
        match self {
            Self::Documents(ids) => {
                json::from_bson(Value { kind: OBJECT, bytes: document }, out)?;
                settle_id(*ids, None, start, out)?.map_or_else(id, Ok)
            }
            Self::Table(flat) => {
                flat.write_document(document, out)?;
                flat.key(&out[start..])?.map_or_else(id, Ok)
            }
        }
    }

    /// Appends a row of document mode in the form. The type that it gives is of the `_id` in `json`.
    ///
    /// A deletion can lack `json`. `id` is the cell of the `_id` column, if the file has that.
    pub fn write_json(
        &self,
        json: Option<Cell>,
        id: Option<Option<Cell>>,
        out: &mut Vec<u8>,
    ) -> Result<Identified> {
        let start = out.len();
        let text = json.map(|it| it.text().context("its _doc is not text")).transpose()?;
        let text = text.filter(|it| !it.is_empty()).unwrap_or(b"{}");
        let is_truncated = match json::from_text(text, out) {
            Ok(OBJECT) => false,
            Ok(_) => bail!("its _doc is not a JSON object"),
            Err(error) => {
                out.extend(truncated::stand_in(text).ok_or(error).context("its _doc")?);
                true
            }
        };
        let id_type = match raw::field(&out[start..], "_id")? {
            None => IdType::Unknown,
            Some(own) if own.kind == write::STRING => IdType::String,
            Some(_) => IdType::Other,
        };
        if id_type == IdType::Unknown && id.flatten().is_none() {
            // Such a row could replace or delete any other, so none of them can be judged.
            ensure!(
                !is_truncated,
                "its _doc is cut short before the end of its _id, so it could be any document's; {}",
                truncated::LIKELY_CAUSE
            );
            bail!("it has no _id");
        }
        let id = id.map(|cell| {
            let Some(cell) = cell else { return Ok(Value::NULL.owned()) };
            let cell = cell.text().map_or(cell, Cell::Text);
            key::through_text(write::value(|out| flat::write_value(cell, out))?.borrowed())
        });
        let ids = if let Self::Documents(ids) = self { *ids } else { IdPlace::Json };
        let key = settle_id(ids, id.transpose()?, start, out)?.context("it has no _id")?;
        Ok(Identified { key, id_type, is_truncated })
    }

    /// Whether documents that MongoDB tells apart can share that key.
    pub fn can_have_twins(&self, key: Value<&[u8]>) -> bool {
        match self {
            Self::Documents(ids) => *ids != IdPlace::Json,
            Self::Table(_) => key.number().is_none(),
        }
    }

    /// The key of what is in the form already.
    pub fn key(&self, shaped: &[u8]) -> Result<Value> {
        let key = match self {
            Self::Documents(IdPlace::Both) => {
                raw::field(shaped, "_id")?.map(key::through_text).transpose()?
            }
            Self::Documents(_) => raw::field(shaped, "_id")?.map(|it| it.owned()),
            Self::Table(flat) => flat.key(shaped)?,
        };
        key.context("it has no _id")
    }
}

/// Gives the key of the document from `start` on. Where an export has an `_id` column, its JSON may
/// or may not repeat that. So the document is made to begin with the `_id` that the files carry.
fn settle_id(
    ids: IdPlace,
    column: Option<Value>,
    start: usize,
    out: &mut Vec<u8>,
) -> Result<Option<Value>> {
    let own = raw::field(&out[start..], "_id")?;
    if ids == IdPlace::Json {
        return Ok(own.map(|it| it.owned()));
    }
    let carried = own.map(key::through_text).transpose()?;
    // The guide does not say how a column spells the other types.
    let is_spelled = |it: &&Value| {
        matches!(it.kind, write::OBJECT_ID | write::STRING)
            || it.number().is_some_and(|it| it.fract() == 0.0)
    };
    let rival = column.as_ref().filter(|cell| {
        let own = carried.as_ref().filter(|it| cell.kind == write::NULL || is_spelled(it));
        own.is_some_and(|own| own != *cell)
    });
    let Some(key) = carried.clone().or_else(|| column.clone()) else { return Ok(None) };
    let id = own.filter(|_| ids == IdPlace::Both).unwrap_or(key.borrowed());
    let is_settled = own == Some(id) && out[start + 5..].starts_with(b"_id\0");
    if !is_settled || rival.is_some() {
        let id = id.owned();
        let document = out.split_off(start);
        let mut fields = elements(&document)?.collect::<Result<Vec<_>, _>>()?;
        fields.iter().position(|it| it.name == b"_id").map(|it| fields.remove(it));
        let ids = [(&b"_id"[..], Some(&id)), (b"_id column", rival)];
        let ids = ids.into_iter().filter_map(|(name, id)| Some((name, id?.borrowed())));
        out.extend(raw::object(ids.chain(fields.into_iter().map(|it| (it.name, it.into())))).bytes);
    }
    Ok(Some(key))
}
