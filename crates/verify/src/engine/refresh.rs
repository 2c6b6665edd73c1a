//! Reads the catalogs, opens collections, compares their definitions, and decides whose scans must
//! start, or start again.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;

use anyhow::{Error, Result, bail};
use parking_lot::Mutex;

use super::acceptance::InDefinitions;
use super::catalog::{self, Catalog, Match};
use super::expiry::ServerClocks;
use super::pair::{Pair, Tables};
use super::plan::Hints;
use super::scheduler::Scheduler;
use super::{Context, Mode};
use crate::diff::definitions;
use crate::endpoint::feed::Coverage;
use crate::endpoint::{Account, Content, Listing, Reading, Version};
use crate::guard::Guard;
use crate::journal::{Collection, Id, Method, ScanStart};
use crate::model::acceptance::PropertyDifference;
use crate::model::report::Kind;
use crate::model::{Code, Criteria, Namespace, Remarks, Side, Sides};

/// How many problems `status` is told of.
const MOST_PROBLEMS: usize = 20;
/// How many collections are opened before any is recorded. Opening takes memory that is then reused.
const OPENED_AT_ONCE: usize = 1024;

/// Which collections a refresh opens.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Those that are new, have changed or have failed.
    Touched,
    All,
}

/// Which scans a refresh starts again, among those that rechecks cannot bring up to date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rescan {
    /// None, since writes go on.
    Never,
    /// Those that are known to be out of date. A second reading tests the others.
    Changed,
    /// Those too that the streams do not cover, since writes have only just stopped.
    ChangedOrUncovered,
}

/// What the refreshes so far have seen of the two catalogs.
#[derive(Default)]
pub struct Catalogs {
    /// The latest listings.
    pub listed: Arc<Sides<Catalog>>,
    /// Each endpoint's version from before every collection was last opened.
    pub versions: Sides<Option<String>>,
    /// What concerns no one collection.
    pub remarks: Remarks,
    /// The collections that must be opened again, by their names on the target.
    pub touched: BTreeSet<Namespace>,
    /// What the streams leave out, as far as the user has been told.
    told: BTreeSet<String>,
    /// Whether a refresh has ended. What is dropped after that does not make a rule a mistake.
    has_been_read: bool,
}

/// A collection as it was last opened.
pub struct Known<'a> {
    pub names: Sides<Namespace>,
    pub listings: Sides<Option<Arc<Listing>>>,
    /// Absent if it has no documents to compare, or could not be opened.
    pub pair: Option<Arc<Pair<'a>>>,
    /// How much of its changes each side's streams show.
    pub coverage: Sides<Coverage>,
    pub remarks: Remarks,
    /// How each side was read, once the pair has been closed.
    pub accounts: Option<Box<Sides<Account>>>,
    pub hints: Hints,
    /// Whether its scan began after the sides' stop times were taken.
    pub is_fresh: bool,
    /// Whether it was digested whole, and its ranges are only read to find where it differs.
    pub is_narrowed: bool,
}

impl Known<'_> {
    /// Whether it is open, and both sides have a TTL rule in common.
    pub fn can_expire(&self) -> bool {
        self.pair.as_ref().is_some_and(|pair| pair.can_expire())
    }

    /// How each side was read, if it was.
    pub fn accounts(&self) -> Option<Sides<Account>> {
        let of_pair =
            self.pair.as_ref().map(|pair| Sides::new(|side| pair.readers[side].table.account()));
        of_pair.or_else(|| self.accounts.as_deref().cloned())
    }

    /// Frees what the open tables hold, such as temporary files, until the next refresh of it.
    pub fn close(&mut self) {
        (self.accounts, self.pair) = (self.accounts().map(Box::new), None);
    }
}

/// A collection to open, and its [`Reading::compared_before`].
type Chosen = (Match, Option<Vec<u8>>);

/// What opening a collection gave.
struct Opened<'a> {
    matched: Match,
    pair: Option<Arc<Pair<'a>>>,
    differences: Vec<Kind>,
    accepted: InDefinitions,
    remarks: Remarks,
}

impl<'a> Scheduler<'_, 'a> {
    pub(super) fn refresh(&mut self, extent: Extent, rescan: Rescan) -> Result<()> {
        // This is taken first, so that a change during the refresh calls for another.
        let mut due = mem::take(&mut self.catalogs.touched);
        for collection in self.journal.collections()? {
            if collection.uuids.is_none() || collection.failure.is_some() {
                self.lag.compare_whole(&collection.names.target);
                due.insert(collection.names.target);
            }
        }
        let context = self.context;
        let (versions, listed) = self.call(move || list(context))??;
        let (matches, remarks) = catalog::matches(context, &listed)?;
        let is_whole = listed.source.is_whole() && listed.target.is_whole();
        // A diff file leaves out collections that rules are rightly for.
        let checks_rules = is_whole && !self.catalogs.has_been_read && context.suspects.is_none();
        if checks_rules {
            catalog::refuse_idle_rules(context, &matches)?;
        }
        if is_whole {
            let names = BTreeSet::from_iter(matches.iter().map(|it| &it.names.target));
            self.journal.retain(&names)?;
            self.collections.retain(|_, known| names.contains(&known.names.target));
        }

        let known = BTreeMap::from_iter(self.collections.values().map(|it| (&it.names.target, it)));
        let is_due = |matched: &Match| {
            let name = &matched.names.target;
            let is_as_listed = known.get(name).is_some_and(|it| it.listings == matched.listings);
            extent == Extent::All || due.contains(name) || !is_as_listed
        };
        let chosen = Vec::from_iter(matches.into_iter().filter(is_due).map(|matched| {
            let compared_before = self.lag.compared_before(&matched.names.target);
            (matched, compared_before)
        }));
        let mut may_be_hopeless = matches!(self.mode, Mode::UntilCutover(..))
            && rescan == Rescan::Never
            && self.journal.is_blank()?;
        if may_be_hopeless {
            refuse_to_follow(remarks.problem())?;
        }
        let (mut chosen, mut opened) = (chosen.into_iter().peekable(), Vec::new());
        while chosen.peek().is_some() {
            let some = Vec::from_iter(chosen.by_ref().take(OPENED_AT_ONCE));
            opened.extend(self.call(move || open_all(context, some))?);
            may_be_hopeless &= opened.iter().all(|it| it.remarks.problem().is_some());
            if !may_be_hopeless {
                opened.drain(..).try_for_each(|opened| self.record(opened, &versions, rescan))?;
            }
        }
        // Any that are left have all failed.
        refuse_to_follow(opened.first().and_then(|it| it.remarks.problem()))?;
        if checks_rules {
            self.refuse_unknown_properties()?;
        }
        self.catalogs.has_been_read = true;

        if extent == Extent::All {
            self.catalogs.versions = versions;
        }
        (self.catalogs.listed, self.catalogs.remarks) = (listed.into(), remarks);
        self.activity.problems = self.problems().take(MOST_PROBLEMS).collect();
        self.scan.look_again();
        self.rechecks.look_again();
        self.delete_old_logs()
    }

    fn problems(&self) -> impl Iterator<Item = String> {
        let of_collections = self.collections.values().filter_map(|known| {
            Some(format!("{}: {}", known.names.target, known.remarks.problem()?))
        });
        let of_run = self.catalogs.remarks.texts(crate::model::Level::Problem).map(String::from);
        of_run.chain(of_collections)
    }

    /// Brings the journal in step with a collection that was just opened.
    fn record(
        &mut self,
        opened: Opened<'a>,
        versions: &Sides<Option<String>>,
        rescan: Rescan,
    ) -> Result<()> {
        let Opened { matched, pair, differences, accepted, remarks } = opened;
        let Match { names, listings, .. } = matched;
        let stored = self.journal.enrol(&names)?;
        self.record_acceptances(stored.id, &names, accepted)?;
        let coverage = Sides::new(|side| self.coverage(side, listings[side].as_deref()));
        let before = self.collections.remove(&stored.id);
        let mut known = Known {
            names,
            listings,
            pair,
            coverage,
            remarks,
            accounts: None,
            hints: before.as_ref().map(|it| it.hints).unwrap_or_default(),
            is_fresh: before.as_ref().is_some_and(|it| it.is_fresh),
            is_narrowed: before.is_some_and(|it| it.is_narrowed),
        };
        if let (None, Some(why)) = (&known.pair, known.remarks.problem()) {
            // Failing to open it is no reason to throw its scan away.
            self.journal.set_aside(stored.id, why)?;
        } else {
            let start = self.scan_start(&known, versions);
            known.hints.has_rechecks = start.method == Method::Recheck;
            let starts = self.must_start(&stored, &known, &start, rescan)?;
            self.found_in_definitions(stored.id, &known, differences, starts)?;
            if starts {
                self.start_scan(&stored, &mut known, &start)?;
            } else {
                self.journal.resume(stored.id, &start)?;
            }
        }
        self.collections.insert(stored.id, known);
        Ok(())
    }

    fn coverage(&mut self, side: Side, listing: Option<&Listing>) -> Coverage {
        let feed = self.context.endpoints[side].feed().filter(|_| self.streams.are_read[side]);
        let coverage = feed.zip(listing).map_or(Coverage::Absent, |(feed, it)| feed.coverage(it));
        let Coverage::Incomplete(why) = &coverage else { return coverage };
        if self.context.settings.assume_no_writes || !Guard::IncompleteStreams.is_on() {
            return Coverage::Complete;
        }
        let warning = format!(
            "{side}: {why}; until then a cutover reads everything again, twice, unless --assume-no-writes is given"
        );
        if matches!(self.mode, Mode::UntilCutover(..)) && self.catalogs.told.insert(warning.clone())
        {
            self.say(&warning);
        }
        coverage
    }

    fn scan_start(&self, known: &Known, versions: &Sides<Option<String>>) -> ScanStart {
        let Some(pair) = &known.pair else {
            let (uuids, versions) = Default::default();
            return ScanStart { method: Method::None, uuids, versions, documents: 0 };
        };
        let (facts, coverage) = (pair.facts(), &known.coverage);
        let either = |holds: &dyn Fn(Side) -> bool| Side::BOTH.into_iter().any(holds);
        // One capped side is enough: it can drop its oldest documents to make room, with no event.
        let can_recheck = self.mode.journal().is_some()
            && !either(&|side| facts[side].keeps_order || coverage[side] == Coverage::Absent);
        let method = match (can_recheck, either(&|side| coverage[side] != Coverage::Complete)) {
            (true, false) => Method::Recheck,
            (true, true) => Method::RecheckAndRescan,
            (false, false) => Method::Rescan,
            (false, true) => Method::Blind,
        };
        let mut uuids = format!("{} {}", facts.source.uuid, facts.target.uuid);
        // Without rechecks, only a new scan can judge the documents again under other TTL rules.
        if !method.rechecks() && Guard::JudgeExpiryAgain.is_on() {
            uuids += &pair.reading.rules.expiry.to_string();
        }
        let comparison = &self.context.settings.comparison;
        let criteria = comparison.criteria_for(&known.names.source);
        if criteria != comparison.common_criteria() && Guard::RescanNewRules.is_on() {
            uuids += &format!("{}{}", Criteria::MARK, criteria.identity());
        }
        ScanStart {
            method,
            uuids,
            versions: Sides::new(|side| match coverage[side] {
                Coverage::Complete => Version::default(),
                _ => facts[side].version.clone().or_contents(&versions[side]),
            }),
            documents: pair.documents(),
        }
    }

    /// Whether a collection has no scan that still holds.
    fn must_start(
        &self,
        stored: &Collection,
        known: &Known,
        start: &ScanStart,
        rescan: Rescan,
    ) -> Result<bool> {
        let Some(uuids) = &stored.uuids else { return Ok(true) };
        let assumes_no_writes = self.context.settings.assume_no_writes;
        // A scan stays of use when the streams cover less, or the user vouches for what they miss.
        let keeps_method = match (stored.method, start.method) {
            (Method::Recheck, Method::RecheckAndRescan) => true,
            (Method::RecheckAndRescan, Method::Recheck) => assumes_no_writes,
            (before, now) => before == now,
        };
        if !keeps_method || (*uuids != start.uuids && Guard::RescanNewUuid.is_on()) {
            return Ok(true);
        }
        if rescan == Rescan::Never || stored.method == Method::None {
            return Ok(false);
        }
        let has_changed = stored.changed && start.method != Method::Recheck;
        let versions = self.journal.versions(stored.id)?;
        let is_overwritten = |side| versions[side].is_overwritten_at(&start.versions[side]);
        let is_unwatched = rescan == Rescan::ChangedOrUncovered && start.method.is_uncovered();
        // A second reading needs checksums, and a state of format 1 has none.
        let scanned = self.journal.scanned(stored.id)?;
        let needs_second_reading = |side: Side| {
            known.coverage[side] != Coverage::Complete
                && !versions[side].holds_at(&start.versions[side])
        };
        let is_unprovable = scanned.lacks_checksums
            && !assumes_no_writes
            && Side::BOTH.into_iter().any(needs_second_reading);
        // A document that the last run found to differ may have expired since.
        let may_have_expired = known.can_expire()
            && !start.method.rechecks()
            && !known.is_fresh
            && scanned.unfinished == 0
            && self.journal.has_differing_documents(stored.id)?;
        Ok((has_changed && Guard::RescanChanged.is_on())
            || (Side::BOTH.into_iter().any(is_overwritten) && Guard::WriteCounts.is_on())
            || (is_unwatched && Guard::RescanUncovered.is_on())
            || is_unprovable
            || may_have_expired
            || stored.is_unsteady(&scanned))
    }

    fn start_scan(
        &mut self,
        stored: &Collection,
        known: &mut Known,
        start: &ScanStart,
    ) -> Result<()> {
        (known.is_fresh, known.is_narrowed) = (true, false);
        let has_discarded = self.journal.start_scan(stored.id, start, self.wall_clock())?;
        if has_discarded && known.pair.is_some() && self.mode.journal().is_some() {
            let criteria = |uuids: &str| uuids.split_once(Criteria::MARK).map(|it| it.1.to_owned());
            let why = match &stored.uuids {
                Some(uuids) if criteria(uuids) != criteria(&start.uuids) => {
                    "since its rules have changed"
                }
                _ => "since it may have changed in ways that no stream showed as keys",
            };
            self.say(&format!("{}: verifying again, {why}", known.names.source));
        }
        Ok(())
    }

    /// A collection's open tables. Without them it is set aside.
    pub(super) fn pair(&mut self, id: Id) -> Result<Option<Arc<Pair<'a>>>> {
        let pair = self.collections.get(&id).and_then(|known| known.pair.clone());
        if pair.is_none() {
            self.journal.set_aside(id, "it could not be opened")?;
            self.scan.look_again();
        }
        Ok(pair)
    }

    /// Stops work on a collection that could not be read, until the next refresh.
    pub(super) fn set_aside(&mut self, id: Id, error: &Error) -> Result<()> {
        if let (Some(known), Some(_)) = (self.collections.get(&id), self.mode.journal()) {
            self.say(&format!("{}: {error:#}", known.names.source));
        }
        self.journal.set_aside(id, &format!("{error:#}"))
    }
}

/// Each endpoint's version, and then its catalog.
fn list(context: &Context) -> Result<(Sides<Option<String>>, Sides<Catalog>)> {
    let read = |side| Ok((context.version(side), Catalog::read(context, side)?));
    let read = context.runtime.both(read).transpose()?;
    Ok((Sides::new(|side| read[side].0.clone()), read.map(|_, (_, catalog)| catalog)))
}

fn open_all<'a>(context: &'a Context<'a>, chosen: Vec<Chosen>) -> Vec<Opened<'a>> {
    let tables = open_in_batches(context, &chosen);
    let opened = context.each(&Vec::from_iter(chosen.iter().zip(tables)), |(chosen, tables)| {
        let (mut differences, mut remarks) = (Vec::new(), Remarks::default());
        let (tables, mut accepted) = (mem::take(&mut *tables.lock()), InDefinitions::default());
        let pair = open(context, chosen, tables, &mut differences, &mut accepted, &mut remarks);
        let pair = pair.inspect_err(|error| remarks.add_failure(error)).ok().flatten();
        let differences = accepted.sift(context, &chosen.0.names.source, differences);
        (pair.map(Arc::new), differences, accepted, remarks)
    });
    let opened = chosen.into_iter().zip(opened);
    opened
        .map(|((matched, _), (pair, differences, accepted, remarks))| Opened {
            matched,
            pair,
            differences,
            accepted,
            remarks,
        })
        .collect()
}

/// The tables that batches can open, for each of the chosen collections.
fn open_in_batches<'a>(context: &'a Context<'a>, chosen: &[Chosen]) -> Vec<Mutex<Tables<'a>>> {
    let tables = Vec::from_iter(chosen.iter().map(|_| Mutex::new(Tables::default())));
    let wanted: Vec<(_, _, Reading)> = (chosen.iter().zip(&tables))
        .filter_map(|((matched, compared_before), tables)| {
            let listings = matched.comparable(&mut Vec::new()).ok()??;
            Some((tables, listings, Pair::reading(context, listings, compared_before.clone())))
        })
        .collect();
    context.runtime.both(|side| {
        let of_side = Vec::from_iter(wanted.iter().map(|(_, listings, it)| (listings[side], it)));
        let opened = context.ask_in_batches(
            side,
            &of_side,
            |(listing, _)| &listing.namespace.database,
            |store, batch| store.open_each(batch),
        );
        wanted.iter().zip(opened).for_each(|((tables, ..), table)| tables.lock()[side] = table);
    });
    tables
}

/// Opens a collection and compares its definitions. Returns the pair if it has documents too.
fn open<'a>(
    context: &'a Context<'a>,
    (matched, compared_before): &Chosen,
    tables: Tables<'a>,
    differences: &mut Vec<PropertyDifference>,
    accepted: &mut InDefinitions,
    remarks: &mut Remarks,
) -> Result<Option<Pair<'a>>> {
    let Some(listings) = matched.comparable(differences)? else { return Ok(None) };
    let reading = Pair::reading(context, listings, compared_before.clone());
    let pair = Pair::open(context, listings, reading, tables)?;
    let (facts, comparison) = (pair.facts(), &context.settings.comparison);
    context.observer.estimated(&matched.names.source, facts.map(|_, it| it.documents));
    if facts.source.identity.overlaps(&facts.target.identity) {
        remarks
            .add(Code::SameCollection, "the source and the target are one and the same collection");
        return Ok(None);
    }
    let metadata = facts.map(|_, it| &*it.metadata);
    differences.extend(definitions::compare(metadata, comparison, context.scope, remarks));
    accepted.note_absent(context, &matched.names.source, metadata);
    remarks.extend(pair.opened_at.and_then(ServerClocks::remark));
    if pair.reading.buckets {
        remarks.add(Code::TimeSeries, "compared and counted as buckets, not as measurements");
    } else if pair.reading.rules.field_order
        != comparison.criteria_for(&matched.names.source).rules.field_order
    {
        remarks
            .add(Code::TimeSeries, "a time series does not keep field order, so that was ignored");
    }
    Ok((listings.source.content != Content::Nothing).then_some(pair))
}

/// A mistake in the command should be told now, and not at the cutover a week later.
fn refuse_to_follow(problem: Option<&str>) -> Result<()> {
    problem.map_or(Ok(()), |why| bail!("cannot follow: {why}"))
}
