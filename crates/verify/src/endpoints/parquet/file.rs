//! One Parquet file of a collection, and its rows in the form.

use std::ops::{ControlFlow, Range};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use chrono::NaiveDateTime;
use object_store::ObjectMeta;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};

use super::bucket::Bucket;
use super::column::{Cell, Column, MILLISECOND};
use super::flat;
use super::history::{IdType, Operation};
use super::layout::Place;
use super::schema::{self, Columns, DOCUMENT_COLUMN, Data, Identified, Mode};
use super::window::Window;
use crate::endpoints::aws::write;
use crate::model::Value;

/// What is fetched in the hope that it holds the footer.
const TAIL: u64 = 64 << 10;
/// A file up to this size is fetched in one request. A larger one has as much fetched ahead.
const READ_AHEAD: u64 = 4 << 20;
/// What a batch of rows aims at.
const BATCH_BYTES: usize = 256 << 10;
/// A column holds its dictionary and a page, both compressed and not: at most about this much.
const COLUMN_BYTES: u64 = 6 << 20;
const BATCH_ROWS: usize = 1024;

pub struct File {
    pub object: ObjectMeta,
    pub place: Place,
    pub columns: Arc<Columns>,
    /// Each row group's rows, numbered through all of the collection's files in their order.
    pub groups: Vec<Range<u64>>,
    /// About how much memory it takes to read a row group.
    pub megabytes: u32,
}

pub struct Row<'a> {
    pub number: u64,
    pub operation: Operation,
    /// In milliseconds, if the file has that column.
    pub committed: Option<i64>,
    pub key: Value,
    pub id_type: IdType,
    /// Whether its `_doc` ends early.
    pub is_truncated: bool,
    pub shaped: &'a [u8],
}

pub type Visit<'a> = dyn FnMut(Row) -> Result<ControlFlow<()>> + 'a;

/// Whatever goes wrong names the object. The `parquet` crate can panic on a corrupt one.
fn reading<T>(bucket: &Bucket, object: &ObjectMeta, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(read));
    let outcome = outcome.unwrap_or_else(|_| {
        Err(anyhow!("reading it failed: either it is corrupt, or bsonhash has a bug"))
    });
    let plain = |error: anyhow::Error| match error.downcast() {
        Ok(ParquetError::External(cause)) => anyhow!("{cause}"),
        Ok(error) => anyhow!("it is corrupt, or not Parquet: {error}"),
        Err(error) => error,
    };
    outcome.map_err(plain).with_context(|| bucket.name_of(&object.location))
}

fn footer(
    bucket: &Arc<Bucket>,
    object: &ObjectMeta,
    tail: u64,
) -> Result<(Window, ParquetMetaData)> {
    let window = Window::new(bucket, object, tail)?;
    let footer = ParquetMetaDataReader::new().parse_and_finish(&window)?;
    Ok((window, footer))
}

impl File {
    /// Reads the footer. The rows are numbered from 0 until [`Self::number_from`].
    pub fn open(
        bucket: &Arc<Bucket>,
        object: &ObjectMeta,
        place: &Place,
        commit_time_column: Option<&str>,
        ignored_fields: &[String],
    ) -> Result<Self> {
        reading(bucket, object, || {
            let (_, footer) = footer(bucket, object, TAIL)?;
            let (mut groups, mut rows) = (Vec::new(), 0);
            for group in footer.row_groups() {
                let count = u32::try_from(group.num_rows()).context("its footer is corrupt")?;
                groups.push(rows..rows + u64::from(count));
                rows += u64::from(count);
            }
            let memory = |group: &RowGroupMetaData| {
                let sizes = group.columns().iter().map(|it| it.uncompressed_size().unsigned_abs());
                sizes.map(|it| it.saturating_mul(4).min(COLUMN_BYTES)).sum::<u64>() + READ_AHEAD
            };
            let megabytes =
                (footer.row_groups().iter().map(memory).max().unwrap_or(0) >> 20) as u32;
            let about = footer.file_metadata();
            ensure!(about.num_rows() == rows as i64, "its footer is corrupt");
            let (schema, is_change) = (about.schema_descr(), *place != Place::Load);
            let columns = Columns::of(schema, is_change, commit_time_column, ignored_fields)?;
            Ok(Self {
                object: object.clone(),
                place: place.clone(),
                columns: columns.into(),
                groups,
                megabytes,
            })
        })
    }

    /// Gives the number after its last row.
    pub fn number_from(&mut self, first: u64) -> u64 {
        self.groups.iter_mut().for_each(|it| *it = first + it.start..first + it.end);
        self.groups.last().map_or(first, |it| it.end)
    }

    /// Visits the rows of some row groups: all of them, or only those with these sorted numbers.
    pub fn read(
        &self,
        bucket: &Arc<Bucket>,
        mode: &Mode,
        groups: Range<usize>,
        only: Option<&[u64]>,
        visit: &mut Visit,
    ) -> Result<()> {
        reading(bucket, &self.object, || {
            let tail = if self.object.size <= READ_AHEAD { READ_AHEAD } else { TAIL };
            let (window, footer) = footer(bucket, &self.object, tail)?;
            for index in groups {
                let (rows, group) = (&self.groups[index], footer.row_group(index));
                let runs: Vec<_> = match only {
                    None => vec![rows.clone()],
                    Some(only) => {
                        only.iter().filter(|it| rows.contains(it)).map(|it| *it..it + 1).collect()
                    }
                };
                let mut reader = GroupReader::new(self, mode, &window, group, rows.start)?;
                for run in runs.into_iter().filter(|it| !it.is_empty()) {
                    if reader.read(run, visit)?.is_break() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }
}

struct GroupReader<'a> {
    file: &'a File,
    mode: &'a Mode,
    columns: Vec<Column>,
    /// In table mode, the columns that count: their ranks and their places in the file.
    ranked: Vec<(usize, usize)>,
    /// In table mode, a column called `_doc`, and the names of the others that count. If it holds
    /// JSON, the file is in document mode after all.
    doubtful: Option<(usize, Vec<&'a str>)>,
    batch_rows: u64,
    next: u64,
}

impl<'a> GroupReader<'a> {
    fn new(
        file: &'a File,
        mode: &'a Mode,
        window: &Window,
        group: &RowGroupMetaData,
        first: u64,
    ) -> Result<Self> {
        // Each column reads ahead in proportion to its size.
        let share =
            |index| group.column(index).compressed_size() as f64 / group.compressed_size() as f64;
        let stride = |index| ((READ_AHEAD as f64 * share(index)) as u64).clamp(TAIL, READ_AHEAD);
        let columns =
            (0..group.num_columns()).map(|it| Column::open(window, group, it, stride(it)));
        let (mut ranked, mut doubtful) = (Vec::new(), None);
        if let (Mode::Table(flat), Data::Table(own)) = (mode, &file.columns.data) {
            ranked
                .extend(own.iter().filter_map(|(index, name, _)| Some((flat.rank(name)?, *index))));
            ranked.sort_unstable();
            let compared = || own.iter().filter(|(_, name, _)| flat.rank(name).is_some());
            doubtful = compared().find(|it| it.1 == DOCUMENT_COLUMN).and_then(|document| {
                let is_other = |name: &&str| *name != DOCUMENT_COLUMN && !flat::is_id(name);
                let others = Vec::from_iter(compared().map(|it| &*it.1).filter(is_other));
                (!others.is_empty()).then_some((document.0, others))
            });
        }
        let row_size = (group.total_byte_size() / group.num_rows().max(1)).max(1) as usize;
        let batch_rows = (BATCH_BYTES / row_size).clamp(1, BATCH_ROWS) as u64;
        Ok(Self {
            file,
            mode,
            columns: columns.collect::<Result<_>>()?,
            ranked,
            doubtful,
            batch_rows,
            next: first,
        })
    }

    fn read(&mut self, rows: Range<u64>, visit: &mut Visit) -> Result<ControlFlow<()>> {
        self.columns.iter_mut().try_for_each(|it| it.skip((rows.start - self.next) as usize))?;
        self.next = rows.end;
        let mut shaped = Vec::new();
        for first in rows.clone().step_by(self.batch_rows as usize) {
            let count = self.batch_rows.min(rows.end - first) as usize;
            for column in &mut self.columns {
                ensure!(column.read(count)? == count, "a column has fewer rows than the file says");
            }
            for (index, number) in (0..count).zip(first..) {
                shaped.clear();
                let row = self.row(index, number, &mut shaped);
                let place = || format!("row {}", number - self.file.groups[0].start + 1);
                if visit(row.with_context(place)?)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    fn row<'r>(&self, index: usize, number: u64, out: &'r mut Vec<u8>) -> Result<Row<'r>> {
        let Columns { operation, commit_time, data } = &*self.file.columns;
        let cell =
            |column: Option<usize>| column.map_or(Ok(None), |it| self.columns[it].cell(index));
        let is_change = self.file.place != Place::Load;
        let operation = match (cell(*operation)?.map(Cell::text), is_change) {
            (None | Some(Some(b"I")), false) => Operation::Load,
            (Some(Some(b"I")), true) => Operation::Insert,
            (Some(Some(b"U")), true) => Operation::Update,
            (Some(Some(b"D")), true) => Operation::Delete,
            (_, true) => bail!("its operation is not I, U or D"),
            (_, false) => bail!("its operation is not I, in a full load"),
        };
        let Identified { key, id_type, is_truncated } = match (self.mode, data) {
            (Mode::Documents(_), Data::Documents { document, id }) => {
                let id = id.map(|it| cell(Some(it))).transpose()?;
                self.mode.write_json(cell(Some(*document))?, id, out)?
            }
            (Mode::Table(flat), Data::Table(_)) => {
                if let Some((document, others)) = &self.doubtful {
                    let text = cell(Some(*document))?.and_then(Cell::text).unwrap_or_default();
                    ensure!(!text.starts_with(b"{"), schema::added_columns(others));
                }
                write::object(out, |out| {
                    self.ranked.iter().try_for_each(|&(rank, column)| {
                        cell(Some(column))?.map_or(Ok(()), |it| flat.write_cell(rank, it, out))
                    })
                })?;
                let (key, id_type) = (self.mode.key(out)?, flat::id_type(out)?);
                Identified { key, id_type, is_truncated: false }
            }
            _ => bail!("unknown layout: it is in document mode, and other files in table mode"),
        };
        let commit_time = commit_time.filter(|_| is_change);
        let committed = commit_time.map(|it| milliseconds(cell(Some(it))?)).transpose()?;
        Ok(Row { number, operation, committed, key, id_type, is_truncated, shaped: out })
    }
}

fn milliseconds(time: Option<Cell>) -> Result<i64> {
    if let Some(Cell::Time(nanoseconds)) = time {
        return Ok(nanoseconds.div_euclid(MILLISECOND).try_into()?);
    }
    let text = time.and_then(Cell::text).and_then(|it| str::from_utf8(it).ok());
    let time = text.and_then(|it| NaiveDateTime::parse_from_str(it, "%Y-%m-%d %H:%M:%S%.f").ok());
    Ok(time
        .context("its commit time is not like 2026-01-31 23:59:59.999999")?
        .and_utc()
        .timestamp_millis())
}
