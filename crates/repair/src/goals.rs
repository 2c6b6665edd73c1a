//! What the target should hold: the source's documents, or what it held before a repair.

use std::slice;

use anyhow::Result;
use bsonhash_verify::model::Sides;
use bsonhash_verify::suspects::{Listed, Suspect, Suspects};

use crate::change::{Documents, digest};
use crate::passes::{Keys, paged};
use crate::report::Reason;
use crate::rounds::{Case, Goal, Reader, Task, known};
use crate::undo::Past;

const PAGE_KEYS: usize = 1000;
/// An undo answers for no more keys at once when their old documents take this many bytes.
const RESTORED_BYTES: usize = 8 << 20;

/// The source's documents under the keys of a diff file.
pub struct AsOnSource<'a> {
    pub suspects: &'a Suspects,
    pub listed: &'a Listed,
    pub source: &'a dyn Reader,
    pub deletes_extra: bool,
    /// What earlier runs with the same undo file have written to this collection.
    pub past: Option<Past<'a>>,
}

impl Keys<Suspect> for AsOnSource<'_> {
    fn tasks(&self, are_deleted: bool) -> impl Iterator<Item = Result<Task<Suspect>>> + Send {
        paged(|after| self.suspects.keys(self.listed, after, PAGE_KEYS))
            .filter(move |suspect| {
                suspect.as_ref().map_or(true, |it| it.kinds.extra == are_deleted)
            })
            .map(|suspect| suspect.map(|suspect| Task::new(suspect.key.clone(), suspect)))
    }
}

impl Goal for AsOnSource<'_> {
    type Note = Suspect;
    const IS_RESTORING: bool = false;

    fn wanted(&self, cases: &[Case<Suspect>]) -> Result<Vec<Result<Documents, Reason>>> {
        let keys = Vec::from_iter(cases.iter().map(|case| case.key.clone()));
        let decide = |(holding, case)| {
            let Ok(wanted) = &holding else { return Ok(holding) };
            Ok(self.objection(case, wanted)?.map_or(holding, Err))
        };
        let holdings = self.source.fetch(&keys)?.into_iter().map(known);
        holdings.zip(cases).map::<Result<Result<Documents, Reason>>, _>(decide).collect()
    }
}

impl AsOnSource<'_> {
    /// Why the target must not be given the source's documents.
    fn objection(&self, case: &Case<Suspect>, wanted: &Documents) -> Result<Option<Reason>> {
        if case.held == wanted {
            return Ok(None);
        }
        if wanted.len() > 1 {
            return Ok(Some(Reason::Inexact("the source has several documents with this _id")));
        }
        let own = |document: &Vec<u8>| {
            case.own.iter().rfind(|own| own.digest == digest(slice::from_ref(document)))
        };
        // Taking back our own insert deletes nothing that the target had.
        let is_theirs = |document: &&Vec<u8>| !own(document).is_some_and(|own| own.is_inserted);
        let theirs = Vec::from_iter(case.held.iter().filter(is_theirs));
        if wanted.is_empty() && !theirs.is_empty() && !case.note.kinds.extra {
            return Ok(Some(Reason::NotListedAsExtra));
        }
        if theirs.len() > wanted.len() && !self.deletes_extra {
            return Ok(Some(Reason::NeedsDelete));
        }
        let Some(source) = wanted.first().filter(|_| !theirs.is_empty()) else { return Ok(None) };
        for target in theirs {
            if own(target).is_some() || case.note.accounts_for(Sides { source, target })? {
                return Ok(None);
            }
        }
        // A run that was killed before its check can have left a stale document of its own.
        let is_earlier_write = self.past.map(|past| past.has_written(case.key, case.held));
        Ok((is_earlier_write.transpose()? != Some(true)).then_some(Reason::Unlisted))
    }
}

/// What the target held before the changes in an undo file.
pub struct AsBefore<'a>(pub Past<'a>);

impl Keys<()> for AsBefore<'_> {
    fn tasks(&self, are_deleted: bool) -> impl Iterator<Item = Result<Task<()>>> + Send {
        paged(move |after| self.0.keys(are_deleted, after, PAGE_KEYS))
            .map(|entry| entry.map(|entry| Task::new(entry.key, ())))
    }
}

impl Goal for AsBefore<'_> {
    type Note = ();
    const IS_RESTORING: bool = true;

    fn wanted(&self, cases: &[Case<()>]) -> Result<Vec<Result<Documents, Reason>>> {
        let (mut wanted, mut bytes) = (Vec::new(), 0);
        for case in cases {
            if bytes > RESTORED_BYTES {
                break;
            }
            let original = self.0.original(case.key, case.held)?;
            bytes += original.iter().flatten().map(Vec::len).sum::<usize>();
            wanted.push(original.ok_or(Reason::ChangedSince));
        }
        Ok(wanted)
    }
}
