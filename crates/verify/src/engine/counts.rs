//! Checks of a still collection's counts, which insure against a gap in the scan or in a stream.

use std::sync::Arc;

use anyhow::Result;

use super::pair::Pair;
use super::plan;
use crate::guard::Guard;
use crate::journal::Scanned;
use crate::model::report::Tally;
use crate::model::{Code, Remarks, Side, Sides};

/// Up to this many documents are counted in no time.
const CHEAP_TO_COUNT: u64 = 100_000;
pub const EARLIER_COUNT: &str = "the count is the scan's, without later changes";

/// A collection whose counts are to be checked.
pub struct Check<'a> {
    pub pair: Arc<Pair<'a>>,
    pub scanned: Scanned,
    pub differences: Tally,
    /// Whether documents were written after the scan had read them.
    pub has_changed: bool,
    /// Whether streams had to show every write, as they do while following.
    pub was_followed: bool,
}

impl Check<'_> {
    /// Returns how many documents each side has, and remarks on what does not add up.
    pub fn run(&self) -> (Sides<u64>, Remarks) {
        let (mut documents, mut remarks) = (self.scanned.documents, Remarks::default());
        let mut check = || {
            if self.has_changed {
                documents = self.recount(&mut remarks)?;
            }
            // Adding up ranges can take a count of everything, for which a cutover has no time.
            if self.has_changed || self.was_followed {
                self.check_totals()
            } else {
                self.check_ranges()
            }
        };
        match check() {
            Ok(mismatch) => remarks.extend(mismatch.map(|text| Code::CountMismatch.says(text))),
            Err(error) => remarks.add_failure(&error),
        }
        (documents, remarks)
    }

    fn recount(&self, remarks: &mut Remarks) -> Result<Sides<u64>> {
        let (facts, scanned) = (self.pair.facts(), self.scanned.documents);
        let is_cheap = |side: Side| facts[side].documents <= CHEAP_TO_COUNT || scanned[side] == 0;
        for side in Side::BOTH.into_iter().filter(|side| !facts[*side].counted && !is_cheap(*side))
        {
            remarks.add(Code::EarlierCount, format!("{side}: {EARLIER_COUNT}"));
        }
        self.pair.both(|reader| match (reader.facts().counted, is_cheap(reader.side)) {
            (true, _) => Ok(reader.facts().documents),
            (false, true) => reader.count(),
            (false, false) => Ok(scanned[reader.side]),
        })
    }

    /// Checks that neither ranges nor resume tokens left a gap: what was read must add up to the
    /// collection's count.
    fn check_ranges(&self) -> Result<Option<String>> {
        let has_ranges = self.scanned.units > 1;
        if !(has_ranges || plan::is_worth_passes(&self.pair)) || !Guard::RangesAddUp.is_on() {
            return Ok(None);
        }
        let mismatches = self.pair.both(|reader| {
            let (side, facts, read) =
                (reader.side, reader.facts(), self.scanned.documents[reader.side]);
            let needs_count = if facts.counted {
                facts.documents != read
            } else {
                has_ranges && plan::can_read_whole(&self.pair)
            };
            let count = if needs_count {
                reader.ask_server(|table| table.count_without_index())?
            } else {
                read
            };
            let have_expired = count < read && self.pair.can_expire();
            Ok((count != read && !have_expired)
                .then(|| format!("{side}: it has {count} documents, but {read} were read")))
        })?;
        Ok(mismatches.source.or(mismatches.target))
    }

    /// Checks that the sides' counts differ by just the missing and extra documents, where both
    /// stores keep counts. Where documents expire, each count moves by itself and shows nothing.
    fn check_totals(&self) -> Result<Option<String>> {
        let (facts, found) = (self.pair.facts(), self.differences);
        let add_up =
            |counts: Sides<u64>| counts.source + found.extra == counts.target + found.missing;
        if !(facts.source.counted && facts.target.counted)
            || self.pair.can_expire()
            || add_up(facts.map(|_, it| it.documents))
        {
            return Ok(None);
        }
        // A kept count can be wrong after a crash.
        let counts = self.pair.both(|reader| reader.count())?;
        Ok((!add_up(counts)).then(|| {
            format!(
                "the source has {} documents and the target {}, which no change stream explains; \
                the next run on this state verifies it again",
                counts.source, counts.target
            )
        }))
    }
}
