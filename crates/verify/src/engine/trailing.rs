//! Follows an export for as long as it is written to.
//!
//! An export is always behind its source, so the sides are never still and the run is never "same".
//! After a first comparison, each round compares the documents that new files touch. A difference
//! counts once no file has had news of it for the longest allowed lag. The source's change stream
//! shows the changes that are never exported. A round that fails because a store did not answer is
//! made again.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::Signal;
use super::refresh::{Extent, Rescan};
use super::scheduler::Scheduler;
use crate::model::report::Report;
use crate::model::verdict::Findings;
use crate::model::{Code, Remarks, Side, Sides};

/// The export is listed ten times within the allowed lag, between these limits.
const PAUSES: (Duration, Duration) = (Duration::from_millis(200), Duration::from_secs(30));
/// How many times one round lists the sides, if collections keep being replaced while it does.
const MOST_LISTINGS: u32 = 3;

impl Scheduler<'_, '_> {
    pub(super) fn trail(&mut self, max_lag: Duration, is_stopped: Signal) -> Result<Report> {
        self.say("following; Ctrl-C ends the run with a report after one more comparison");
        self.list_and_catch_up()?;
        if let Some(why) = self.catalogs.remarks.problem() {
            return self.conclude_trailing(Err(anyhow!("{why}")));
        }
        self.context.keep_trying(true);
        let mut outcome = self.compare_what_is_new();
        let (mut is_last, mut told) = (false, String::new());
        while !is_last {
            let lacked_an_answer = self.take_unanswered();
            match &outcome {
                Ok(()) => self.tell_how_things_stand(&mut told),
                // A store that did not answer may come back. Any other failure would only recur.
                Err(error) if lacked_an_answer => {
                    self.say(&format!("{error:#}; still following"));
                    told.clear();
                    self.void_failed_scans()?;
                }
                Err(_) => break,
            }
            let until = self.now() + (max_lag / 10).clamp(PAUSES.0, PAUSES.1);
            self.run_until(|scheduler| {
                Ok(scheduler.is_due(until, scheduler.now()) || is_stopped()?)
            })?;
            is_last = is_stopped()?;
            self.context.keep_trying(!is_last);
            let listed_at = self.now();
            outcome = self.list_and_catch_up().and_then(|()| self.compare_what_is_new());
            if let (Ok(()), Some(too_old)) = (&outcome, listed_at.checked_sub(max_lag)) {
                self.report_overdue(too_old)?;
            }
        }
        self.conclude_trailing(outcome)
    }

    /// Whether a request to either side has had no answer since the last call.
    fn take_unanswered(&self) -> bool {
        Side::BOTH.map(|side| self.context.endpoints[side].take_unanswered()).contains(&true)
    }

    /// Has the next round compare each failed collection afresh, without what was found of it so far.
    fn void_failed_scans(&mut self) -> Result<()> {
        let mut failed = self.journal.collections()?.into_iter().filter(|it| it.failure.is_some());
        failed.try_for_each(|collection| self.journal.void_scan(collection.id))
    }

    /// Reads the source's changes after the export is listed, and not again until it is compared.
    /// So the change behind each listed row is expected before that row can settle it, and no later
    /// change is settled by an earlier row.
    fn list_and_catch_up(&mut self) -> Result<()> {
        self.may_compare = false;
        for _ in 0..MOST_LISTINGS {
            // If the refresh fails, the next one must still open these.
            let touched = self.catalogs.touched.clone();
            let refreshed = self.refresh(Extent::Touched, Rescan::Never);
            refreshed.inspect_err(|_| self.catalogs.touched.extend(touched))?;
            let now = self.read_clocks()?.transpose()?;
            self.catch_up(now)?;
            self.streams.latest.clear();
            let stored = self.journal.collections()?;
            if stored.iter().all(|it| it.uuids.is_some() || it.failure.is_some()) {
                break;
            }
        }
        Ok(())
    }

    fn compare_what_is_new(&mut self) -> Result<()> {
        self.finish_the_scan()?;
        let mut failure = None;
        for collection in self.journal.collections()? {
            let (name, known) =
                (&collection.names.target, self.collections.get_mut(&collection.id));
            if let Some(why) = collection.failure {
                failure.get_or_insert(format!("{}: {why}", collection.names.source));
            } else if let (Some(known), Some(_)) = (known, collection.uuids) {
                let documents = self.journal.scanned(collection.id)?.documents;
                self.lag.settle(name, known, documents, self.context.runtime.now())?;
                known.close();
            }
        }
        match failure {
            Some(why) => bail!("{why}"),
            None => Ok(()),
        }
    }

    fn report_overdue(&mut self, too_old: Duration) -> Result<()> {
        for (target, kind) in self.lag.take_overdue(too_old) {
            let source = self
                .context
                .scope
                .source_name(Side::Target, &target)
                .unwrap_or_else(|| target.clone());
            self.report(&Sides { source, target }, [kind])?;
        }
        Ok(())
    }

    /// Says how things stand, unless that is what was `told` last.
    fn tell_how_things_stand(&self, told: &mut String) {
        let failures: u64 = self.tallies.values().map(|(_, tally)| tally.total()).sum();
        let (waiting, repaired) = (self.lag.waiting(), self.lag.repaired);
        let status = format!(
            "{waiting} waiting for the export, {failures} failed, {repaired} of those repaired since"
        );
        if status != *told {
            let now = bson::DateTime::from_millis((self.wall_clock() / 1000 * 1000) as i64);
            self.say(&format!("{}: {status}", now.try_to_rfc3339_string().unwrap_or_default()));
            *told = status;
        }
    }

    fn conclude_trailing(&mut self, outcome: Result<()>) -> Result<Report> {
        let mut remarks = Remarks::default();
        if let Err(error) = outcome {
            remarks.add_failure(&error);
        }
        remarks.add(
            Code::Trailing,
            match self.lag.waiting() {
                0 => "the source can have changed since it was last followed".into(),
                count => {
                    format!("{count} documents were out of step, for less than --max-lag so far")
                }
            },
        );
        if self.lag.repaired > 0 {
            remarks.add(
                Code::Repaired,
                format!("{} of the failures were repaired later", self.lag.repaired),
            );
        }
        let mut tallies = std::mem::take(&mut self.tallies);
        let mut collections = Vec::new();
        for collection in self.journal.collections()? {
            let differences =
                tallies.remove(&collection.names.target).map(|it| it.1).unwrap_or_default();
            collections.push((
                Some(collection.id),
                collection.names,
                differences,
                collection.failure,
            ));
        }
        // A collection that was dropped keeps its failures.
        collections.extend(tallies.into_values().map(|(names, tally)| (None, names, tally, None)));
        let findings = collections.into_iter().map(|(id, names, differences, failure)| {
            let mut remarks = Remarks::default();
            remarks.extend(failure.map(|why| Code::ReadFailed.says(why)));
            let documents = self.lag.first_count(&names.target);
            (id, Findings { names, documents, differences, remarks, stillness: Sides::default() })
        });
        self.judge(remarks, findings.collect())
    }
}
