//! Which of a collection's documents are compared: all, or only those that some changes touch.

use std::collections::HashSet;

use object_store::ObjectMeta;
use object_store::path::Path;

use super::file::File;
use super::folders::identity;
use super::layout::Place;
use crate::endpoints::ParquetSettings;

/// How long after a file is named a change in it can have been committed.
const LONGEST_BATCH_MILLISECONDS: i64 = 24 * 3600 * 1000;

pub enum Wanted {
    All,
    /// Those with a change from the first time up to the second, in milliseconds since 1970.
    Between(i64, i64),
    /// Those with a change in one of these files.
    InFiles(HashSet<Path>),
}

impl Wanted {
    /// What the settings ask for.
    pub fn at_first(settings: &ParquetSettings) -> Self {
        match [settings.since, settings.until].map(|time| time.map(|it| it.timestamp_millis())) {
            [None, None] => Self::All,
            [since, until] => Self::Between(since.unwrap_or(i64::MIN), until.unwrap_or(i64::MAX)),
        }
    }

    /// What is new since the objects with these identities were compared, unless one of those has
    /// gone or a full load has come.
    pub fn since(compared: &[u8], files: &[(Place, &ObjectMeta)]) -> Option<Self> {
        let mut compared = HashSet::<&[u8]>::from_iter(compared.chunks(8));
        let new = Vec::from_iter(
            files.iter().filter(|(_, object)| !compared.remove(&identity(object)[..])),
        );
        let has_only_grown =
            compared.is_empty() && new.iter().all(|(place, _)| *place != Place::Load);
        has_only_grown
            .then(|| Self::InFiles(new.iter().map(|(_, it)| it.location.clone()).collect()))
    }

    pub fn is_all(&self) -> bool {
        matches!(self, Self::All)
    }

    /// Whether a row is one of the changes to compare.
    pub fn selects(&self, file: &File, committed: Option<i64>) -> bool {
        match self {
            Self::All => false,
            Self::Between(since, until) => {
                committed.or(file.place.time()).is_some_and(|time| (*since..*until).contains(&time))
            }
            Self::InFiles(new) => new.contains(&file.object.location),
        }
    }

    /// Keeps the files that hold the wanted changes, and the later ones that may override them.
    pub fn narrow(&self, files: &mut Vec<(Place, &ObjectMeta)>, has_commit_times: bool) {
        let earliest = match self {
            Self::All => return,
            Self::Between(since, _) if has_commit_times => {
                since.saturating_sub(LONGEST_BATCH_MILLISECONDS)
            }
            Self::Between(since, _) => *since,
            Self::InFiles(new) => {
                let new = files.iter().filter(|(_, object)| new.contains(&object.location));
                new.filter_map(|(place, _)| place.time()).min().unwrap_or(i64::MAX)
            }
        };
        files.retain(|(place, _)| place.time().is_some_and(|time| time >= earliest));
    }
}
