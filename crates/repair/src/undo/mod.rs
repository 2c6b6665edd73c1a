//! The undo file: the target's old documents, saved before each write. `docs/repair.md` has its
//! format.
//!
//! It is only ever added to. A run that finishes the job of a killed one goes on in the same file, so
//! that one undo takes back both.

mod disk;
mod frames;
mod history;
mod records;
#[cfg(test)]
mod tests;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bsonhash_verify::model::{Namespace, Value};

pub use self::disk::{Access, Disk};
use self::frames::Frames;
use self::history::History;
pub use self::history::Past;
use self::records::Record;
use crate::change::{Change, Fate};

/// The deployment that an undo file is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// What messages call it.
    pub description: String,
    /// What it is known by. Another deployment has none of these.
    pub names: Vec<String>,
}

/// A collection of the target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub name: Namespace,
    /// Tells it from an earlier or later collection of the same name.
    pub uuid: String,
}

/// Names the changes that were saved together, by their record's offset in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Batch(u64);

/// An open undo file, which no other process can write meanwhile.
pub struct UndoFile {
    frames: Frames,
    /// What it held when it was opened.
    history: History,
}

impl UndoFile {
    pub fn open(path: &Path, access: Access, target: &Target) -> Result<Self> {
        let open = || Self::on(Box::new(disk::open(path, access)?), access, target);
        open().with_context(|| format!("cannot use the undo file {}", path.display()))
    }

    /// Reads and checks all of the file. An empty one is begun, if it may be created.
    pub fn on(disk: Box<dyn Disk>, access: Access, target: &Target) -> Result<Self> {
        let mut history = History::new()?;
        let mut has_target = false;
        let frames = Frames::read(disk, |offset, payload| {
            match Record::parse(payload).with_context(|| frames::damaged_at(offset))? {
                Record::Target(recorded) => {
                    ensure!(
                        recorded.names.iter().any(|name| target.names.contains(name)),
                        "it was made for another target, {}",
                        recorded.description
                    );
                    has_target = true;
                }
                _ if !has_target => bail!(frames::damaged_at(offset)),
                Record::Changes(place, changes) => history.add(Batch(offset), place, &changes)?,
                Record::Fates(batch, fates) => history.conclude(batch, fates)?,
                Record::Undone(place, keys) => history.forget(&place, &keys)?,
            }
            Ok(())
        })?;
        history.finish()?;
        if !has_target && access == Access::Create {
            frames.append(&records::target(target))?;
        }
        Ok(Self { frames, history })
    }

    /// Returns once the old documents of some changes are safely on disk.
    pub fn save(&self, place: &Place, changes: &[&Change]) -> Result<Batch> {
        self.frames.append(&records::changes(place, changes)).map(Batch)
    }

    /// Notes which changes of a batch were made. Until then, any of them may have been.
    pub fn conclude<'a>(&self, batch: Batch, fates: impl Iterator<Item = &'a Fate>) -> Result<()> {
        self.frames.append(&records::fates(batch, fates)).map(drop)
    }

    /// Notes that some keys are back, so that no later undo takes back their changes again.
    pub fn mark_undone(&self, place: &Place, keys: &[Value]) -> Result<()> {
        self.frames.append(&records::undone(place, keys)).map(drop)
    }

    /// The collections that earlier runs have written to.
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.history.places()
    }

    /// What earlier runs have written to a collection, if anything.
    pub fn past(&self, place: &Place) -> Option<Past<'_>> {
        self.history.of(place, &self.frames)
    }
}
