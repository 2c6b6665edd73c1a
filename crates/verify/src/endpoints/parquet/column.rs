//! One column of a Parquet file, a batch of cells at a time.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::data_type::{ByteArray, FixedLenByteArray, Int96};
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;

use super::window::Window;

/// In nanoseconds, the unit of [`Cell::Time`].
pub const MILLISECOND: i128 = 1_000_000;
const DAY: i128 = 86_400_000 * MILLISECOND;

/// A value that is not null.
#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Boolean(bool),
    Integer(i64),
    Double(f64),
    /// Digits, and how many of them follow the point.
    Decimal(i128, i32),
    /// Nanoseconds since 1970.
    Time(i128),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
}

/// What a column's stored values stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Itself,
    Unsigned,
    Text,
    /// With that scale.
    Decimal(i32),
    /// In units of that many nanoseconds.
    Time(i128),
}

impl Meaning {
    pub fn of(column: &ColumnDescriptor) -> Result<Self> {
        use ConvertedType as Older;
        let name = &column.path().parts()[0];
        let is_flat = column.path().parts().len() == 1 && column.max_rep_level() == 0;
        ensure!(is_flat, "its column {name} is nested, and DMS writes none that are");
        Ok(match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(time)), _) => Self::Time(match time.unit {
                TimeUnit::MILLIS => MILLISECOND,
                TimeUnit::MICROS => 1000,
                TimeUnit::NANOS => 1,
            }),
            (_, Older::TIMESTAMP_MILLIS) => Self::Time(MILLISECOND),
            (_, Older::TIMESTAMP_MICROS) => Self::Time(1000),
            (_, Older::DATE) => Self::Time(DAY),
            (_, Older::UTF8 | Older::JSON | Older::ENUM) => Self::Text,
            (_, Older::DECIMAL) => Self::Decimal(column.type_scale()),
            (_, Older::UINT_8 | Older::UINT_16 | Older::UINT_32 | Older::UINT_64) => Self::Unsigned,
            (_, Older::INT_8 | Older::INT_16 | Older::INT_32 | Older::INT_64)
            | (None | Some(LogicalType::Unknown | LogicalType::Uuid), Older::NONE) => Self::Itself,
            _ => bail!("its column {name} has a type that no MongoDB value becomes"),
        })
    }

    fn integer(self, signed: i64, unsigned: u64) -> Cell<'static> {
        match self {
            Self::Unsigned => Cell::Decimal(unsigned.into(), 0),
            Self::Decimal(scale) => Cell::Decimal(signed.into(), scale),
            Self::Time(unit) => Cell::Time(i128::from(signed) * unit),
            Self::Itself | Self::Text => Cell::Integer(signed),
        }
    }

    fn bytes(self, bytes: &[u8]) -> Result<Cell<'_>> {
        Ok(match self {
            Self::Text => Cell::Text(bytes),
            Self::Decimal(scale) => {
                let sign = bytes.first().map_or(0, |it| i128::from(*it as i8 >> 7));
                let shift =
                    |sum: i128, byte: &u8| sum.checked_mul(256)?.checked_add((*byte).into());
                let digits = bytes.iter().try_fold(sign, shift);
                Cell::Decimal(digits.context("a decimal has more than 38 digits")?, scale)
            }
            _ => Cell::Bytes(bytes),
        })
    }
}

/// The batch's values that are not null. Only the column's own type is used.
#[derive(Default)]
struct Values {
    booleans: Vec<bool>,
    ints: Vec<i32>,
    longs: Vec<i64>,
    times: Vec<Int96>,
    floats: Vec<f32>,
    doubles: Vec<f64>,
    arrays: Vec<ByteArray>,
    fixed_arrays: Vec<FixedLenByteArray>,
}

pub struct Column {
    reader: ColumnReader,
    stored_as: Type,
    meaning: Meaning,
    values: Values,
    /// 0 for each null row of the batch. Empty if the column can have none.
    levels: Vec<i16>,
    /// Each row's place among the values.
    places: Vec<Option<usize>>,
}

/// Does the same to a column's reader and values, whatever their type.
macro_rules! typed {
    ($column:ident, |$reader:ident, $values:pat_param| $work:expr) => {
        typed!(@ $column, $reader, $values, $work,
            BoolColumnReader booleans, Int32ColumnReader ints, Int64ColumnReader longs,
            Int96ColumnReader times, FloatColumnReader floats, DoubleColumnReader doubles,
            ByteArrayColumnReader arrays, FixedLenByteArrayColumnReader fixed_arrays)
    };
    (@ $column:ident, $reader:ident, $values:pat_param, $work:expr, $($kind:ident $field:ident),*) => {
        match &mut $column.reader {
            $(ColumnReader::$kind($reader) => {
                let $values = &mut $column.values.$field;
                $work
            })*
        }
    };
}

impl Column {
    pub fn open(
        file: &Window,
        group: &RowGroupMetaData,
        index: usize,
        stride: u64,
    ) -> Result<Self> {
        let chunk = group.column(index);
        let (start, length) = chunk.byte_range();
        let window = Arc::new(file.fork(start.saturating_add(length), stride));
        let pages = SerializedPageReader::new(window, chunk, group.num_rows().try_into()?, None)?;
        Ok(Self {
            reader: get_column_reader(chunk.column_descr_ptr(), Box::new(pages)),
            stored_as: chunk.column_type(),
            meaning: Meaning::of(chunk.column_descr())?,
            values: Values::default(),
            levels: Vec::new(),
            places: Vec::new(),
        })
    }

    pub fn skip(&mut self, rows: usize) -> Result<()> {
        let skipped = typed!(self, |reader, _| reader.skip_records(rows))?;
        ensure!(skipped == rows, "a column has fewer rows than the file says");
        Ok(())
    }

    /// Reads the next batch, and says how many rows it has.
    pub fn read(&mut self, at_most: usize) -> Result<usize> {
        self.levels.clear();
        let (rows, ..) = typed!(self, |reader, values| {
            values.clear();
            reader.read_records(at_most, Some(&mut self.levels), None, values)
        })?;
        let mut places = 0..;
        let is_null = |row| self.levels.get(row) == Some(&0);
        self.places.clear();
        self.places.extend((0..rows).map(|row| if is_null(row) { None } else { places.next() }));
        Ok(rows)
    }

    pub fn cell(&self, row: usize) -> Result<Option<Cell<'_>>> {
        let (Some(at), Self { values, meaning, .. }) = (self.places[row], self) else {
            return Ok(None);
        };
        Ok(Some(match self.stored_as {
            Type::BOOLEAN => Cell::Boolean(values.booleans[at]),
            Type::INT32 => meaning.integer(values.ints[at].into(), (values.ints[at] as u32).into()),
            Type::INT64 => meaning.integer(values.longs[at], values.longs[at] as u64),
            Type::INT96 => {
                let time = values.times[at];
                let rest = i128::from(
                    time.to_nanos().wrapping_sub(time.to_millis().wrapping_mul(1_000_000)),
                );
                Cell::Time(i128::from(time.to_millis()) * MILLISECOND + rest)
            }
            Type::FLOAT => Cell::Double(values.floats[at].into()),
            Type::DOUBLE => Cell::Double(values.doubles[at]),
            Type::BYTE_ARRAY => meaning.bytes(values.arrays[at].data())?,
            Type::FIXED_LEN_BYTE_ARRAY => meaning.bytes(values.fixed_arrays[at].data())?,
        }))
    }
}

impl<'a> Cell<'a> {
    /// Some writers leave text unmarked.
    pub fn text(self) -> Option<&'a [u8]> {
        match self {
            Self::Text(text) | Self::Bytes(text) => Some(text),
            _ => None,
        }
    }
}
