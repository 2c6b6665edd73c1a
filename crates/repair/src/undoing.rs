//! An undo, from its checks of the target to each collection's report.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bsonhash_verify::endpoints::Primary;
use bsonhash_verify::model::{Side, Sides};
use bsonhash_verify::suspects::Finder;

use crate::goals::AsBefore;
use crate::mongo::Deployment;
use crate::passes::{self, Control};
use crate::refusals;
use crate::report::{CollectionReport, Tally};
use crate::rounds::Rounds;
use crate::undo::{Access, UndoFile};

/// Puts back what the target held before the repairs in an undo file.
pub struct Undo<'a> {
    /// The deployment that was repaired.
    pub target: &'a Primary,
    /// The file that those repairs were given.
    pub undo_file: &'a Path,
    /// Without this, nothing is written.
    pub applies: bool,
}

impl Undo<'_> {
    /// Nothing is written until the whole file has been checked, and each collection opened.
    pub fn run(&self, control: Control) -> Result<Vec<CollectionReport>> {
        let (target, endpoint) = (Deployment::new(self.target)?, self.target.endpoint());
        let access = if self.applies { Access::Append } else { Access::Read };
        let file = UndoFile::open(self.undo_file, access, &target.identity())?;
        let mut finder = Finder::new(endpoint, Side::Target);
        let mut collections = Vec::new();
        for place in file.places() {
            let past = file.past(place).context("a collection has no history")?;
            if past.count()? == 0 {
                continue;
            }
            ensure!(
                endpoint.database().is_none_or(|database| database == place.name.database),
                "the undo file has {}, and the target's address names another database",
                place.name
            );
            collections.push((place, AsBefore(past), finder.open_by_name(&place.name)?));
        }
        if self.applies {
            target.abort_abandoned_transactions();
        }

        let mut reports = Vec::new();
        for (place, goal, lookup) in collections {
            let refusal = match lookup.table() {
                Some(table) if table.facts().uuid == place.uuid => refusals::of_writing(&lookup),
                _ => Some("the collection that was repaired has been dropped or renamed since"),
            };
            let tally = if refusal.is_some() {
                Tally { left: goal.0.count()?, ..Tally::default() }
            } else {
                let rounds = Rounds {
                    goal: &goal,
                    reader: &lookup,
                    writer: &target.collection(&lookup)?,
                    undo: self.applies.then_some((&file, place)),
                    is_stopping: control.is_stopping,
                };
                passes::run(&rounds, &goal, &place.name, control)?
            };
            let names = Sides::new(|_| place.name.clone());
            reports.push(CollectionReport { names, tally, refusal, definitions: Vec::new() });
        }
        Ok(reports)
    }
}
