//! Knows the true history, and holds each run to three things.
//!
//! 1. **"Same" is true.** The sides were equal at some moment after the run began, or its cutover
//!    did, and after every document had been read once. So a write behind the scan is not excused
//!    by the sides having been equal before it.
//! 2. **On still data it finds exactly the differences,** and gives a verdict unless the faults were
//!    more than its retries are meant to outlast.
//! 3. **It ends,** within three minutes of a side's going silent for good.
//!
//! A document that has expired by the end of a run, under a rule that both sides have, is left out
//! of all three. Its deletion is no write. If it was inserted between two runs, the later one may
//! doubt its collection's count, which has it while the earlier scan does not.
//!
//! One thing is beyond any second reading, and is excused: a change that no stream shows and no
//! counter counts, and that is undone before the second reading. For example:
//!
//! 1. The scan reads document 1 as A on both sides.
//! 2. `$merge` changes it to B on the source, which is a standalone.
//! 3. The scan ends. The sides differ at this moment.
//! 4. It is changed back to A, and the second reading finds A.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::config::{Accepted, Config};
use super::store::{Data, Document, EXPIRING, KEYS, NAMES, Name, Traits, namespace};
use super::world::STALL_TIMEOUT;
use crate::model::expiry::Date;
use crate::model::report::{Difference, Kind, Report};
use crate::model::verdict::{Proof, Verdict};
use crate::model::{Code, Level, Side, Sides};

/// The longest that a run may take to end, beyond the delays that were put in its way.
const LONGEST_RUN: Duration = Duration::from_secs(180);
const NEVER: Date = Date::MAX;

fn date(time: Duration) -> Date {
    time.as_millis() as Date
}

/// A part of a collection that can change by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    Existence,
    Options,
    Indexes,
    Document(u8),
}

#[derive(Default)]
pub struct Checker {
    /// The present run's. What it leaves out or accepts is no difference.
    pub config: Config,
    /// The true differences now.
    differences: Vec<TrueDifference>,
    /// The documents that a run could rightly have found to differ, and that may have expired since.
    lost_before_expiry: BTreeSet<String>,
    has_begun: bool,
    /// Whether there is nothing to compare and no difference, which no run can give a verdict on.
    is_empty: bool,
    /// Every key that any run has read.
    read: BTreeSet<(Side, Name, u8)>,
    /// The values that were overwritten without a counter counting it.
    overwritten: BTreeSet<(Side, Name, Slot, u32)>,
    /// Whether one of those has come back.
    has_round_trip: Sides<bool>,
    /// Whether a document that can expire was inserted after the first run began.
    has_expiring_insert: bool,
    window: Window,
}

#[derive(Debug)]
struct TrueDifference {
    /// What differs, as [`summary`] words it.
    line: String,
    /// When every document that it is about has expired.
    expires: Date,
    is_one_sided: bool,
}

/// What has happened since a run or its cutover began.
#[derive(Default)]
struct Window {
    began: Duration,
    /// From this date on, the sides count as having been equal at some moment since a document was
    /// last read anew.
    equal_from: Date,
    has_writes: bool,
    /// Whether something happened that rightly keeps a run from a verdict.
    is_upset: bool,
    errors: u32,
    stalls: u32,
    moves: u32,
    lost_histories: u32,
    /// The time that slow and stalled requests have taken, apart from those to a dead side.
    delays: Duration,
    dead_since: Option<Duration>,
}

fn differences(Sides { source, target }: Sides<&Data>, config: &Config) -> Vec<TrueDifference> {
    let mut found = Vec::new();
    for name in NAMES.into_iter().filter(|name| config.selects(name)) {
        let mut add = |what: String, expires| {
            let is_one_sided = what.starts_with("missing") || what.starts_with("extra");
            let line = format!("{} {what}", namespace(name));
            found.push(TrueDifference { line, expires, is_one_sided });
        };
        let (source, target) = match (source.get(name), target.get(name)) {
            (Some(source), Some(target)) => (source, target),
            (None, None) => continue,
            (source, _) => {
                let side = if source.is_some() { Side::Source } else { Side::Target };
                if !config.accepts(name, Accepted::OnlyOn(side)) {
                    add("collection".into(), NEVER);
                }
                continue;
            }
        };
        let definitions = [
            ("options", source.options, target.options),
            ("indexes", source.indexes, target.indexes),
        ];
        definitions
            .iter()
            .filter(|(_, ours, theirs)| ours != theirs && !config.has_diff_file())
            .filter(|(property, ..)| !config.accepts(name, Accepted::Property(property)))
            .for_each(|it| add(it.0.into(), NEVER));
        let can_expire = name == EXPIRING && source.ttl_seconds() == target.ttl_seconds();
        for key in 0..KEYS {
            let [on_source, on_target] =
                [source, target].map(|it| it.expiry(key).filter(|_| can_expire).unwrap_or(NEVER));
            let mut add = |kind: &str, accepted, document: &Document, expires| {
                let is_accepted = !document.has_double_id && config.accepts(name, accepted);
                if !is_accepted && config.selects_key(name, document.id(key)) {
                    add(format!("{kind} {}", document.id(key)), expires);
                }
            };
            match (source.documents.get(&key), target.documents.get(&key)) {
                (Some(ours), Some(theirs)) if ours.has_double_id == theirs.has_double_id => {
                    if ours != theirs || config.tells_from_its_copy(name, *ours) {
                        add("changed", Accepted::Changed(key), ours, on_source.max(on_target));
                    }
                }
                (ours, theirs) => {
                    ours.iter()
                        .for_each(|it| add("missing", Accepted::Missing(key), it, on_source));
                    theirs.iter().for_each(|it| add("extra", Accepted::Extra(key), it, on_target));
                }
            }
        }
    }
    found.sort_by(|a, b| a.line.cmp(&b.line));
    found
}

pub fn summary(Difference { namespace, kind, .. }: &Difference) -> String {
    match kind {
        Kind::Missing(key) => format!("{namespace} missing {}", key.0),
        Kind::Extra(key) => format!("{namespace} extra {}", key.0),
        Kind::Changed { key, .. } => format!("{namespace} changed {}", key.0),
        Kind::Expired(key) => format!("{namespace} expired {}", key.0),
        Kind::Metadata { property, .. } => format!("{namespace} {property}"),
    }
}

impl Checker {
    /// Call this as a run begins, and again as its cutover does.
    pub fn begin_window(&mut self, now: Duration) {
        // Requests that are under way can already have used up some of their retries.
        let Window { errors, stalls, is_upset, dead_since, .. } = self.window;
        let (equal_from, dead_since) = (self.equal_from(), dead_since.map(|_| now));
        self.window = Window {
            began: now,
            equal_from,
            errors,
            stalls,
            is_upset,
            dead_since,
            ..Window::default()
        };
    }

    /// Call this as a process starts.
    pub fn begin_run(&mut self, now: Duration) {
        self.window = Window::default();
        self.begin_window(now);
        self.has_begun = true;
        self.note_losses(now);
    }

    pub fn note_commit(&mut self, data: Sides<&Data>, now: Duration) {
        self.differences = differences(data, &self.config);
        let is_shared = |name| self.config.selects(name) && data.target.contains_key(name);
        self.is_empty = self.differences.is_empty() && !data.source.keys().copied().any(is_shared);
        self.window.equal_from = self.window.equal_from.min(self.equal_from());
        self.note_losses(now);
    }

    /// Call this for any commit that does more than delete what has expired.
    pub fn note_write(&mut self) {
        self.window.has_writes = true;
    }

    fn note_losses(&mut self, now: Duration) {
        let lost = self.differences.iter().filter(|it| self.has_begun && it.expires != NEVER);
        let lost = lost.filter(|it| !it.is_one_sided || it.expires > date(now));
        self.lost_before_expiry.extend(lost.map(|it| it.line.clone()));
    }

    /// When all that differs now will have expired.
    fn equal_from(&self) -> Date {
        self.differences.iter().map(|it| it.expires).max().unwrap_or(Date::MIN)
    }

    pub fn note_change(
        &mut self,
        side: Side,
        name: Name,
        slot: Slot,
        [before, after]: [u32; 2],
        is_uncounted: bool,
    ) {
        if before != after {
            self.has_expiring_insert |= self.has_begun
                && name == EXPIRING
                && matches!(slot, Slot::Document(_))
                && before == 0;
            self.has_round_trip[side] |= self.overwritten.contains(&(side, name, slot, after));
            self.overwritten.extend(is_uncounted.then_some((side, name, slot, before)));
        }
    }

    pub fn note_read(&mut self, side: Side, name: Name, key: u8) {
        if self.read.insert((side, name, key)) {
            self.window.equal_from = self.equal_from();
        }
    }

    pub fn note_upset(&mut self) {
        self.window.is_upset = true;
    }

    pub fn note_error(&mut self) {
        self.window.errors += 1;
    }

    pub fn note_move(&mut self) {
        self.window.moves += 1;
    }

    pub fn note_lost_history(&mut self) {
        self.window.lost_histories += 1;
    }

    pub fn note_delay(&mut self, delay: Duration) {
        self.window.delays += delay;
    }

    pub fn note_stall(&mut self, is_for_good: bool, now: Duration) {
        if is_for_good {
            self.window.dead_since.get_or_insert(now);
            self.window.is_upset = true;
        } else {
            self.window.stalls += 1;
            self.window.delays += STALL_TIMEOUT;
        }
    }

    /// What a run that ends now must find.
    pub fn differences(&self, now: Duration) -> Vec<&str> {
        let counts = |it: &&TrueDifference| !it.is_one_sided || it.expires > date(now);
        self.differences.iter().filter(counts).map(|it| it.line.as_str()).collect()
    }

    /// Whether nothing has happened that the engine's retries are not meant to outlast.
    pub fn is_calm(&self) -> bool {
        let Window { is_upset, errors, stalls, moves, lost_histories, .. } = self.window;
        !is_upset && errors <= 5 && stalls == 0 && moves + lost_histories <= 1
            || !is_upset && errors <= 5 && stalls == 1 && moves + lost_histories == 0
    }

    /// Holds a run to its time, whatever it ended with.
    pub fn check_end(&self, now: Duration) -> Result<()> {
        let Window { began, delays, dead_since, .. } = self.window;
        let took = now - dead_since.unwrap_or(began);
        // Backing off from a slow side multiplies the time that its requests take.
        ensure!(took <= LONGEST_RUN + delays * 32, "it took {took:?} to end");
        Ok(())
    }

    /// Holds a report, or the lack of one, against the truth.
    pub fn check(
        &self,
        outcome: &Result<Report>,
        mut found: Vec<String>,
        traits: Sides<Traits>,
        has_flaw: bool,
        now: Duration,
    ) -> Result<()> {
        let is_still = !self.window.has_writes && !has_flaw;
        let must_conclude = is_still && self.is_calm() && !self.is_empty;
        let report = match outcome {
            Ok(report) => report,
            Err(error) if must_conclude => {
                anyhow::bail!("there is no verdict on still data: {error:#}")
            }
            Err(_) => return Ok(()),
        };
        ensure!(
            report.verdict != Verdict::Same || !self.config.has_diff_file(),
            "it said \"same\" after comparing only a diff file's keys"
        );
        let is_excused = |side: Side| {
            let by_streams_alone =
                report.endpoints[side].proved_still_by == [Proof::ChangeStream].into();
            self.has_round_trip[side] && !(by_streams_alone && traits[side].shows_definitions)
        };
        ensure!(
            report.verdict != Verdict::Same
                || self.window.equal_from <= date(now)
                || Side::BOTH.into_iter().any(is_excused),
            "it said \"same\", and the sides differ in {:?}",
            self.differences
        );

        let all_remarks = report.collections.iter().map(|it| &it.remarks).chain([&report.remarks]);
        let doubts = all_remarks
            .flat_map(|remarks| remarks.iter())
            .filter(|it| it.code.level() != Level::Note && it.code != Code::ListedOnly);
        let doubts = Vec::from_iter(doubts);
        let may_miscount = |code| code == Code::CountMismatch && self.has_expiring_insert;
        let is_sure = doubts.iter().all(|doubt| may_miscount(doubt.code));
        ensure!(is_sure || !must_conclude, "it has doubts about still data: {doubts:?}");
        let expected = self.differences(now);
        found.retain(|line| {
            expected.contains(&&line[..]) || !self.lost_before_expiry.contains(line)
        });
        found.sort();
        ensure!(
            !(is_still && doubts.is_empty()) || found == expected,
            "it found {found:?} in still data that differs in {expected:?}",
        );
        Ok(())
    }
}
