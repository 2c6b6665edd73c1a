//! What the names in a collection's folder say: which files are the full load, and in what order
//! the changes came.

use chrono::{NaiveDate, NaiveDateTime};
use object_store::ObjectMeta;

use crate::endpoints::stores::PARQUET_SUFFIX;

/// A file's place in the order that files apply in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Load,
    Change {
        /// When it was written, in milliseconds.
        time: i64,
        /// The rest of the second's fraction, and any counter.
        finer: (String, u64),
        /// Its folder's date, since one batch can fall on both sides of midnight.
        partition: Option<NaiveDateTime>,
    },
}

/// Whether an object holds no data: a folder's marker, or what a tool or a desktop leaves behind.
pub fn is_clutter(object: &ObjectMeta) -> bool {
    let name = object.location.filename().unwrap_or_default();
    name.starts_with('.') || (object.size == 0 && !name.ends_with(PARQUET_SUFFIX))
}

/// Whether a folder beside the databases is one of DMS's own.
pub fn is_control_folder(name: &str) -> bool {
    is_control_table(name) || name == "s3_validation_failures"
}

/// Whether a collection's name is that of a control table, such as `awsdms_status`. A task's
/// `ControlSchema` can put those in a folder of any name, even a database's.
pub fn is_control_table(name: &str) -> bool {
    name.starts_with("awsdms_")
}

impl Place {
    /// Of the file at a path within a collection's folder, if DMS could have written it.
    pub fn of(path: &str) -> Option<Self> {
        let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
        let date: String = folders.chars().filter(|it| !"/-_".contains(*it)).collect();
        let name = name.strip_suffix(PARQUET_SUFFIX).filter(|_| is_digits(&date))?;
        // A codec's name can come before the suffix.
        let name = name.split_once('.').map_or(name, |(name, _)| name);
        if let Some((segment, counter)) = name.split_once("LOAD") {
            let number = segment.strip_prefix("SEGMENT").and_then(|it| it.strip_suffix('_'));
            let is_load = (segment.is_empty() || number.is_some_and(is_digits))
                && u64::from_str_radix(counter, 16).is_ok();
            return is_load.then_some(Self::Load);
        }
        let (time, rest) = name.split_at_checked("YYYYMMDD-HHMMSS".len())?;
        let time = NaiveDateTime::parse_from_str(time, "%Y%m%d-%H%M%S").ok()?;
        let (fraction, counter) = rest.split_once(['-', '_']).unwrap_or((rest, "0"));
        let fraction = is_digits(fraction).then(|| format!("{fraction:0<9}"))?;
        Some(Self::Change {
            time: time.and_utc().timestamp_millis() + fraction[..3].parse::<i64>().ok()?,
            finer: (fraction, counter.parse().ok()?),
            partition: partition(&date, time),
        })
    }

    pub fn time(&self) -> Option<i64> {
        match self {
            Self::Load => None,
            Self::Change { time, .. } => Some(*time),
        }
    }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|it| it.is_ascii_digit())
}

/// Nothing says which of DMS's sequences a folder is in, so it takes the nearest reading.
fn partition(digits: &str, near: NaiveDateTime) -> Option<NaiveDateTime> {
    let number = |start, length| digits.get(start..start + length)?.parse::<u32>().ok();
    let read = |[year, month, day]: [usize; 3]| {
        let (day, hour) = (number(day, 2).unwrap_or(1), number(8, 2).unwrap_or(0));
        NaiveDate::from_ymd_opt(number(year, 4)? as i32, number(month, 2)?, day)?
            .and_hms_opt(hour, 0, 0)
    };
    [[0, 4, 6], [2, 0, 6], [4, 2, 0]]
        .into_iter()
        .filter_map(read)
        .min_by_key(|it| (*it - near).abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_apply_by_their_names_whatever_their_folders() {
        let places = [
            "SEGMENT2_LOAD0000000A.gzip.parquet",
            "31/12/2025/20251231-235959999.parquet",
            "31122025/20260101-000000100.parquet",
            "01012026/20260101-000000100.parquet",
            "01-2026-01/20260101-0000001001.parquet",
            "2026/01/01/00/20260101-0000001001-2.parquet",
            "2026_01/20260101-0000001001-10.parquet",
            "20260101-000001.parquet",
        ];
        let places = places.map(|it| Place::of(it).expect(it));
        assert!(places.is_sorted_by(|a, b| a < b), "{places:#?}");
    }

    #[test]
    fn other_names_are_unknown() {
        let names = ["LOAD00000001.csv", "old/LOAD00000001.parquet", "part-0.parquet"];
        let more = ["LOAD.parquet", "20261301-000000000.parquet", "20260101-000000 (1).parquet"];
        assert_eq!(names.iter().chain(&more).find(|it| Place::of(it).is_some()), None);
    }
}
