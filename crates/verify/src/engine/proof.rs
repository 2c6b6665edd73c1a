//! Proves that each side of each collection was still while it was compared.
//!
//! "Same" means that there was a moment at which both sides held the same data. That moment is when
//! the last comparison has ended. A side is known to hold then what was read from it if:
//!
//! - its change streams, read past that moment, name no write since the stop time; or
//! - its version is what it was before the scan; or
//! - a second reading, begun after that moment, gives the checksums of the first; or
//! - the user says so.
//!
//! They are tried in that order, which is that of their cost. A count of writes is no proof, since
//! some writes are not counted, but one that has moved shows a write.
//!
//! Where both sides have the same TTL rule, the deletion of an expired document is no write. No event
//! says whether a deleted document had expired. So its key is rechecked, or else the side is read a
//! second time, against checksums that leave out what has expired by then.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context as _, Error, Result};

use super::pair::Pair;
use super::refresh::Known;
use super::scheduler::Scheduler;
use super::streams::{Clocks, Latest};
use super::{Context, Mode};
use crate::endpoint::feed::{Coverage, NotPrimary, Time};
use crate::endpoint::{Metadata, Version};
use crate::guard::Guard;
use crate::journal::{Collection, Id};
use crate::model::verdict::{Proof, Stillness};
use crate::model::{Aspect, Code, Namespace, Remark, Remarks, Side, Sides};

const STOP_OR_FOLLOW: &str = "stop the writes and verify again, or use --follow";

/// What is known, at the end of a run, of whether the sides were still.
#[derive(Default)]
pub struct Proofs {
    /// The times at which writes were meant to have stopped.
    pub stopped: Clocks,
    /// An answer is absent if nothing depends on it, as when the other side has changed.
    pub stillness: BTreeMap<Id, Sides<Option<Stillness>>>,
    /// What else was noticed of a collection.
    pub of_collections: BTreeMap<Id, Remarks>,
    /// What was noticed of the run as a whole.
    pub of_run: Remarks,
    /// Whether a second reading disagreed with a scan from before the stop time.
    is_out_of_date: bool,
}

/// One side of one collection, for a job to ask its store about.
struct Question<'a> {
    id: Id,
    pair: Arc<Pair<'a>>,
    /// Its version from before the scan, unless the streams have already answered for it.
    scanned: Option<Version>,
}

/// What one side's store said.
struct Inspection {
    of_run: Vec<Remark>,
    versions: Vec<(Id, Versions)>,
    redefinitions: Vec<(Id, Vec<Remark>)>,
}

/// What a collection's versions show.
enum Versions {
    Nothing,
    Same,
    Written,
    Unreadable(Error),
}

impl<'a> Scheduler<'_, 'a> {
    /// Finds out whether the sides have been still since `stopped`. Returns nothing if `may_repeat`
    /// and another round would make up for work that turns out to be out of date.
    pub(super) fn prove(&mut self, stopped: Clocks, may_repeat: bool) -> Result<Option<Proofs>> {
        let mut proofs = Proofs { stopped, ..Proofs::default() };
        let mut ends = self.read_streams_to_the_end()?;
        let compared_until = Sides::new(|side| *ends[side].as_ref().unwrap_or(&None));
        let is_late = |change: fn(Latest) -> Time| {
            self.streams.latest.keys().any(|name| !self.late(name, stopped, change).is_empty())
        };
        let has_late_keys = (is_late(|it| it.chunk_move) && Guard::RecheckLateMoves.is_on())
            || (is_late(|it| it.deletion) && Guard::RecheckLateDeletes.is_on());
        if has_late_keys && self.journal.head_of_queue()?.is_some() {
            // A chunk can move, or a document expire, just before the end. A write during these
            // rechecks shows next.
            self.may_compare = true;
            self.empty_the_queue()?;
            ends = self.read_streams_to_the_end()?;
        }
        let mut stored = self.journal.collections()?;
        self.note_late_writes(&stored, &mut proofs);
        stored.retain(|it| self.collections.get(&it.id).is_some_and(|known| known.pair.is_some()));
        for collection in &stored {
            self.ask_streams(collection, &ends, &mut proofs);
        }
        if may_repeat && self.must_repeat(&proofs)? {
            return Ok(None);
        }

        let ends = ends.map(|_, end| end.ok().flatten());
        self.ask_stores(&stored, ends, &mut proofs)?;
        if self.read_again(&stored, ends, may_repeat, &mut proofs)? {
            // The proof holds without this, but whoever acts on it would want to know of a write.
            self.read_streams_to_the_end()?;
        }
        drop(stored);
        self.note_late_writes(&self.journal.collections()?, &mut proofs);
        for (id, side, has_written) in self.judge_last_deletes(compared_until)? {
            match has_written {
                Ok(false) => {}
                Ok(true) => proofs.answer(id, side, Stillness::Changed(self.written())),
                Err(error) => proofs.answer(id, side, Stillness::Unknown(format!("{error:#}"))),
            }
        }
        let repeats = may_repeat && self.must_repeat(&proofs)?;
        Ok((!repeats).then_some(proofs))
    }

    /// Whether some of the work is out of date for a reason other than a late write, as when a chunk
    /// has moved or history was lost.
    fn must_repeat(&self, proofs: &Proofs) -> Result<bool> {
        let is_void = |it: &Collection| {
            it.uuids.is_none() && it.failure.is_none() && !proofs.has_changed(it.id)
        };
        Ok(proofs.is_out_of_date
            || self.streams.gaps != Sides::default()
            || self.journal.collections()?.iter().any(is_void))
    }

    /// Lets the comparisons under way end, and reads the streams past that moment. Returns each
    /// side's time at it.
    fn read_streams_to_the_end(&mut self) -> Result<Sides<Result<Option<Time>>>> {
        self.may_compare = false;
        self.run_until(|scheduler| Ok(scheduler.scan.is_idle() && scheduler.rechecks.is_idle()))?;
        let ends = self.read_clocks()?;
        if Guard::CatchUpAfterFinishing.is_on() {
            self.catch_up(Sides::new(|side| *ends[side].as_ref().unwrap_or(&None)))?;
        }
        Ok(ends)
    }

    fn written(&self) -> String {
        match self.mode {
            Mode::UntilCutover(..) => {
                "written to after the cutover began; stop the writes and cut over again".into()
            }
            _ => format!("written to during the run; {STOP_OR_FOLLOW}"),
        }
    }

    /// The sides on which a collection has had such a change since the stop time.
    pub(super) fn late(
        &self,
        name: &Namespace,
        stopped: Clocks,
        change: fn(Latest) -> Time,
    ) -> Vec<Side> {
        let latest = self.streams.latest.get(name).copied().unwrap_or_default();
        let is_late = |side: &Side| stopped[*side].is_some_and(|time| change(latest[*side]) > time);
        Side::BOTH.into_iter().filter(is_late).collect()
    }

    fn note_late_writes(&self, stored: &[Collection], proofs: &mut Proofs) {
        let ids = BTreeMap::from_iter(stored.iter().map(|it| (&it.names.target, it.id)));
        for name in self.streams.latest.keys().filter(|_| Guard::LateWrites.is_on()) {
            let known = ids.get(name).and_then(|id| self.collections.get(id));
            let write: fn(Latest) -> Time = match known.is_some_and(Known::can_expire) {
                true => |latest| latest.write,
                false => |latest| latest.write.max(latest.deletion),
            };
            for side in self.late(name, proofs.stopped, write) {
                match ids.get(name) {
                    Some(id) => proofs.answer(*id, side, Stillness::Changed(self.written())),
                    None => proofs
                        .of_run
                        .add(Code::Written, format!("{name}: {side}: {}", self.written())),
                }
            }
        }
    }

    /// Answers for the sides of a collection whose streams can.
    fn ask_streams(
        &self,
        collection: &Collection,
        ends: &Sides<Result<Option<Time>>>,
        proofs: &mut Proofs,
    ) {
        let (id, known) = (collection.id, &self.collections[&collection.id]);
        let moved = self.late(&collection.names.target, proofs.stopped, |latest| latest.chunk_move);
        let deleted = self.late(&collection.names.target, proofs.stopped, |latest| latest.deletion);
        for side in Side::BOTH {
            let has_gap = self.streams.gaps[side].is_some() && Guard::StreamGaps.is_on();
            let hides_orphans = moved.contains(&side)
                && !collection.method.rechecks()
                && Guard::MovedChunks.is_on();
            let hides_deletes = deleted.contains(&side)
                && !collection.method.rechecks()
                && Guard::UncheckedDeletes.is_on();
            let is_covered = known.coverage[side] == Coverage::Complete
                && !(has_gap || hides_orphans || hides_deletes);
            let is_fresh = known.is_fresh || !Guard::IdleOnlyIfFresh.is_on();
            let answer = match &ends[side] {
                Ok(None) => continue,
                Ok(Some(_)) if is_covered => Stillness::Still(Proof::ChangeStream),
                // An oplog that has not grown at all covers even what streams do not show.
                Ok(end) if *end == proofs.stopped[side] && is_fresh => {
                    Stillness::Still(Proof::SameVersion)
                }
                Ok(Some(_)) => continue,
                Err(error) if error.is::<NotPrimary>() => Stillness::Changed(
                    "its primary changed, and the URI leads only to the old one; verify again"
                        .into(),
                ),
                Err(error) => Stillness::Unknown(format!("{error:#}")),
            };
            proofs.answer(id, side, answer);
        }
    }

    /// Reads the catalogs and the definitions again, and the versions of what has no answer yet.
    fn ask_stores(
        &mut self,
        stored: &[Collection],
        ends: Clocks,
        proofs: &mut Proofs,
    ) -> Result<()> {
        let mut questions = Sides::<Vec<_>>::default();
        for &Collection { id, .. } in stored.iter().filter(|it| it.failure.is_none()) {
            let Some(pair) = &self.collections[&id].pair else { continue };
            self.journal.versions(id)?.map(|side, version| {
                let scanned = proofs.is_open(id, side).then_some(version);
                questions[side].push(Question { id, pair: pair.clone(), scanned });
            });
        }
        let (context, stopped) = (self.context, proofs.stopped);
        let (catalogs, listed_at) = (self.catalogs.listed.clone(), self.catalogs.versions.clone());
        let inspections = self.call(move || {
            context.runtime.both(|side| {
                let version = context.version(side);
                let is_idle = (ends[side].is_some() && ends[side] == stopped[side])
                    || (version.is_some() && version == listed_at[side]);
                let lists_again = !is_idle && Guard::CatalogAgain.is_on();
                let of_run =
                    if lists_again { catalogs[side].changes(context, side) } else { Vec::new() };
                let versions = compare_versions(context, side, &questions[side], &version);
                let reads_again = !is_idle && Guard::DefinitionsAgain.is_on();
                let to_read = if reads_again { &questions[side][..] } else { &[] };
                Inspection {
                    of_run,
                    versions,
                    redefinitions: redefinitions(context, side, to_read),
                }
            })
        })?;
        for (side, inspection) in
            Side::BOTH.into_iter().zip([inspections.source, inspections.target])
        {
            proofs.of_run.extend(inspection.of_run);
            for (id, remarks) in inspection.redefinitions.into_iter().filter(|it| !it.1.is_empty())
            {
                proofs.of_collections.entry(id).or_default().extend(remarks);
            }
            for (id, versions) in inspection.versions {
                let answer = match versions {
                    Versions::Nothing => continue,
                    Versions::Same => Stillness::Still(Proof::SameVersion),
                    Versions::Written => Stillness::Changed(self.written()),
                    Versions::Unreadable(error) => Stillness::Unknown(format!("{error:#}")),
                };
                proofs.answer(id, side, answer);
            }
        }
        Ok(())
    }

    /// Answers for the rest by a second reading, or by the user's word. Returns whether it read.
    fn read_again(
        &mut self,
        stored: &[Collection],
        ends: Clocks,
        may_repeat: bool,
        proofs: &mut Proofs,
    ) -> Result<bool> {
        // A check that proves less than "same" is not worth a second reading.
        if self.remarks_on_depth().iter().any(|remark| remark.code.weakens_every_collection()) {
            return Ok(false);
        }
        let mut open = Vec::new();
        for collection in stored.iter().filter(|it| it.failure.is_none() && it.uuids.is_some()) {
            let is_open = |side: &Side| {
                proofs.is_open(collection.id, *side) && !proofs.has_changed(collection.id)
            };
            open.extend(Side::BOTH.into_iter().filter(is_open).map(|side| (collection.id, side)));
        }
        if self.context.settings.assume_no_writes || !Guard::SecondReading.is_on() {
            open.drain(..)
                .for_each(|(id, side)| proofs.answer(id, side, Stillness::Still(Proof::Assumed)));
        }
        for &(id, side) in &open {
            let end = ends[side].filter(|_| !self.streams.are_abandoned(side));
            if let (Some(feed), Some(end)) = (self.context.endpoints[side].feed(), end) {
                feed.read_after(end);
            }
            let incomplete = match &self.collections[&id].coverage[side] {
                Coverage::Incomplete(why) => Some(why),
                Coverage::Complete | Coverage::Absent => None,
            };
            if let Some(why) = self.streams.gaps[side].as_ref().or(incomplete) {
                proofs
                    .of_run
                    .add(Code::ReadTwice, format!("{side}: read twice to prove it still: {why}"));
            }
        }
        for ((id, side), is_same) in self.read_a_second_time(&open)? {
            let answer = match is_same {
                Ok(true) => Stillness::Still(Proof::SecondReading),
                Ok(false) => Stillness::Changed(self.written()),
                Err(error) => Stillness::Unknown(format!("{error:#}")),
            };
            // A scan from before the stop time may only have missed an earlier write.
            if matches!(answer, Stillness::Changed(_))
                && may_repeat
                && !self.collections[&id].is_fresh
            {
                self.journal.void_scan(id)?;
                proofs.is_out_of_date = true;
            }
            proofs.answer(id, side, answer);
        }
        Ok(!open.is_empty())
    }
}

impl Proofs {
    /// Records an answer. A change, once seen, stands.
    fn answer(&mut self, id: Id, side: Side, answer: Stillness) {
        let known = &mut self.stillness.entry(id).or_default()[side];
        if !matches!(known, Some(Stillness::Changed(_))) {
            *known = Some(answer);
        }
    }

    fn is_open(&self, id: Id, side: Side) -> bool {
        self.stillness.get(&id).is_none_or(|answers| answers[side].is_none())
    }

    /// Whether either side of a collection is known to have changed.
    pub fn has_changed(&self, id: Id) -> bool {
        self.stillness.get(&id).is_some_and(|answers| {
            Side::BOTH.into_iter().any(|side| matches!(answers[side], Some(Stillness::Changed(_))))
        })
    }
}

/// Compares the versions of the collections that the streams have not answered for. `of_endpoint` is
/// the version of the whole store now, which saves asking for the tables'.
fn compare_versions<'a>(
    context: &Context<'a>,
    side: Side,
    questions: &[Question<'a>],
    of_endpoint: &Option<String>,
) -> Vec<(Id, Versions)> {
    let of_endpoint = Version::default().or_contents(of_endpoint);
    let open = questions.iter().filter_map(|question| Some((question, question.scanned.as_ref()?)));
    let (same, to_ask): (Vec<_>, Vec<_>) =
        open.partition(|(_, scanned)| scanned.holds_at(&of_endpoint));
    let versions = context.ask_each(
        side,
        &Vec::from_iter(to_ask.iter().map(|(question, _)| &*question.pair)),
        |store, members| store.versions(members),
        |reader| reader.ask(|table| table.version()),
        |_, version| version,
    );
    let compared = to_ask.into_iter().zip(versions).map(|((question, scanned), now)| {
        let pair = &question.pair;
        // A copier repeats the source's expiry as deletes, and those are counted. A second reading
        // tells them from writes, unless the user's word stands in for that.
        let counts_writes =
            Guard::WriteCounts.is_on() && (!pair.can_expire() || context.settings.assume_no_writes);
        let versions = match now {
            Err(error) => Versions::Unreadable(error),
            Ok(now) if scanned.holds_at(&now) => Versions::Same,
            Ok(now) if counts_writes && pair.facts()[side].version.is_overwritten_at(&now) => {
                Versions::Written
            }
            Ok(_) => Versions::Nothing,
        };
        (question.id, versions)
    });
    same.into_iter().map(|(question, _)| (question.id, Versions::Same)).chain(compared).collect()
}

/// Reads one side's definitions again, and remarks on each aspect that is no longer as it was.
fn redefinitions<'a>(
    context: &Context<'a>,
    side: Side,
    questions: &[Question<'a>],
) -> Vec<(Id, Vec<Remark>)> {
    let can_change = |question: &&Question| {
        question.pair.readers[side].table.served().is_some()
            && !known_aspects(&question.pair, side).is_empty()
    };
    let (ids, pairs): (Vec<_>, Vec<_>) =
        questions.iter().filter(can_change).map(|it| (it.id, &*it.pair)).unzip();
    let remarks = context.ask_each(
        side,
        &pairs,
        |store, members| store.definitions(members),
        |reader| reader.ask_server(|table| table.definition()),
        |pair, later| changed_aspects(pair, side, later),
    );
    ids.into_iter().zip(remarks).collect()
}

/// The aspects that are compared, and that a side showed when it was opened.
fn known_aspects(pair: &Pair, side: Side) -> Vec<Aspect> {
    let aspects = &pair.facts()[side].metadata.aspects;
    let is_known = |aspect: &Aspect| matches!(aspects.get(aspect), Some(Ok(_)));
    pair.context.settings.comparison.aspects().filter(is_known).collect()
}

fn changed_aspects(pair: &Pair, side: Side, later: Result<Metadata>) -> Vec<Remark> {
    let later = match later.context(side) {
        Ok(later) => later,
        Err(error) => return vec![Code::ReadFailed.says(format!("{error:#}"))],
    };
    let remark = |aspect: Aspect| match later.aspects.get(&aspect) {
        Some(Err(why)) => {
            Some(Code::ReadFailed.says(format!("{side}: cannot read {aspect}: {why}")))
        }
        now if now == pair.facts()[side].metadata.aspects.get(&aspect) => None,
        _ => Some(
            Code::Redefined.says(format!("{side}: {aspect} changed during the run; verify again")),
        ),
    };
    known_aspects(pair, side).into_iter().filter_map(remark).collect()
}
