//! A repair, from its checks of the two sides to each collection's report.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bsonhash_verify::endpoint::Endpoint;
use bsonhash_verify::endpoints::Primary;
use bsonhash_verify::model::{LeftOut, Namespace, Sides, Value};
use bsonhash_verify::suspects::{Finder, Listed, Lookup, Suspects};

use crate::definitions;
use crate::goals::AsOnSource;
use crate::mongo::Deployment;
use crate::passes::{self, Control};
use crate::refusals;
use crate::report::{CollectionReport, Observer, Outcome, Tally};
use crate::rounds::Rounds;
use crate::undo::{Access, UndoFile};

/// Makes the target's listed documents equal to the source's.
pub struct Repair<'a> {
    /// A deployment's primary, or a dump. It is only ever read.
    pub source: &'a dyn Endpoint,
    /// The deployment that is written to.
    pub target: &'a Primary,
    /// What the diff file lists.
    pub suspects: &'a Suspects,
    /// Where the target's old documents are saved. Without it, nothing is written.
    pub undo_file: Option<&'a Path>,
    /// Whether a document that only the target has is deleted.
    pub deletes_extra: bool,
    /// What the comparison left out, beyond what the diff file records.
    pub left_out: LeftOut,
}

impl Repair<'_> {
    /// Nothing is written until every listed collection has been opened and checked on both sides.
    pub fn run(&self, control: Control) -> Result<Vec<CollectionReport>> {
        let target = Deployment::new(self.target)?;
        let collections = self.open()?;
        let undo_file =
            self.undo_file.map(|path| UndoFile::open(path, Access::Create, &target.identity()));
        let undo_file = undo_file.transpose()?;
        if undo_file.is_some() {
            target.abort_abandoned_transactions();
        }
        let repair = |(listed, lookups): (&Listed, _)| {
            self.repair(listed, lookups, &target, undo_file.as_ref(), control)
        };
        collections.into_iter().map(repair).collect()
    }

    fn open(&self) -> Result<Vec<(&Listed, Sides<Lookup<'_>>)>> {
        let endpoints = Sides { source: self.source, target: self.target.endpoint() };
        let described = endpoints.map(|_, endpoint| endpoint.describe());
        ensure!(
            described.source == described.target || !self.suspects.has_source(&described.target),
            "the diff file was made with {} as its source, and the source is never written to; give \
             the source first and the target second",
            described.target
        );
        let mut finders = Sides::new(|side| Finder::new(endpoints[side], side));
        let mut collections = Vec::new();
        for listed in self.suspects.collections() {
            let Sides { source, target } =
                Sides::new(|side| finders[side].open_by_name(&listed.names[side]));
            let lookups = Sides { source: source?, target: target? };
            ensure!(
                lookups.source.table().is_some()
                    || lookups.target.table().is_some()
                    || listed.properties.contains("collection"),
                "{} is in the diff file, and on neither side; check the addresses",
                listed.names.source
            );
            collections.push((listed, lookups));
        }
        // After a rename within one deployment, one pair's target can be another pair's source.
        let sources =
            collections.iter().map(|(listed, lookups)| (&listed.names.source, &lookups.source));
        let sources = BTreeMap::from_iter(sources);
        for (listed, lookups) in &collections {
            let name = &listed.names.target;
            let tables =
                sources.get(name).and_then(|source| source.table()).zip(lookups.target.table());
            ensure!(
                !tables.is_some_and(|(source, target)| {
                    source.facts().identity.overlaps(&target.facts().identity)
                }),
                "the source's {name} and the target's are one and the same collection, and the \
                 source is never written to"
            );
        }
        Ok(collections)
    }

    fn repair(
        &self,
        listed: &Listed,
        mut lookups: Sides<Lookup>,
        target: &Deployment,
        undo_file: Option<&UndoFile>,
        control: Control,
    ) -> Result<CollectionReport> {
        let both = Sides::new(|side| &lookups[side]);
        let report = CollectionReport {
            names: listed.names.clone(),
            definitions: definitions::to_put_right(
                self.suspects,
                listed,
                both,
                self.target.is_router(),
            )
            .with_context(|| listed.names.target.to_string())?,
            ..CollectionReport::default()
        };
        if listed.keys == 0 {
            return Ok(report);
        }
        if let Some(why) = refusals::of_comparing(both, self.left_out.or(listed.left_out)) {
            let tally = Tally { left: listed.keys, ..Tally::default() };
            return Ok(CollectionReport { tally, refusal: Some(why), ..report });
        }
        lookups.source.load(self.suspects, listed)?;
        let (writer, refusal) =
            (target.collection(&lookups.target)?, refusals::of_writing(&lookups.target));
        let goal = AsOnSource {
            suspects: self.suspects,
            listed,
            source: &lookups.source,
            deletes_extra: self.deletes_extra,
            past: undo_file.and_then(|file| file.past(&writer.place)),
        };
        let rounds = Rounds {
            goal: &goal,
            reader: &lookups.target,
            writer: &writer,
            undo: undo_file.filter(|_| refusal.is_none()).zip(Some(&writer.place)),
            is_stopping: control.is_stopping,
        };
        let name = &listed.names.target;
        if refusal.is_none() {
            return Ok(CollectionReport {
                tally: passes::run(&rounds, &goal, name, control)?,
                ..report
            });
        }
        // A dry run shows whether anything in the refused collection still differs.
        let Tally { unneeded, .. } =
            passes::run(&rounds, &goal, name, Control { observer: &Nobody, ..control })?;
        let tally = Tally { unneeded, left: listed.keys - unneeded, ..Tally::default() };
        Ok(CollectionReport { tally, refusal: refusal.filter(|_| tally.left > 0), ..report })
    }
}

struct Nobody;

impl Observer for Nobody {
    fn ended(&self, _: &Namespace, _: &Value, _: &Outcome) -> Result<()> {
        Ok(())
    }
}
