//! A checksum that two readings can agree on although documents expired between them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Date;

/// An interval is at most one part in 2 to this power as long as its distance from the start.
const PRECISION_BITS: u32 = 4;
/// Documents that live for this many seconds after the start, which is 48 days, share one interval.
const HORIZON: u64 = 1 << 22;
const NEVER: u64 = u64::MAX;

/// One sum for each interval of time, over the documents that expire in it.
///
/// The first reading cannot know when the second will end, and so which documents may be gone by
/// then. The intervals are a second long at first, and grow with their distance from the start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    start: Date,
    /// The sums, by the seconds from the start to the end of their intervals.
    sums: BTreeMap<u64, u64>,
}

impl Timeline {
    pub fn new(start: Date) -> Self {
        Self { start, sums: BTreeMap::new() }
    }

    /// An empty one with the same intervals.
    pub fn blank(&self) -> Self {
        Self::new(self.start)
    }

    pub fn add(&mut self, expires: Option<Date>, term: u64) {
        let sum = self.sums.entry(expires.map_or(NEVER, |date| self.interval(date))).or_default();
        *sum = sum.wrapping_add(term);
    }

    fn interval(&self, date: Date) -> u64 {
        let seconds = u64::try_from(date.saturating_sub(self.start)).unwrap_or(0).div_ceil(1000);
        if seconds > HORIZON {
            return NEVER;
        }
        seconds.next_multiple_of(1 << seconds.max(1).ilog2().saturating_sub(PRECISION_BITS))
    }

    /// How long after `now` every document in which two readings differ will have expired. Returns
    /// nothing if they differ beyond the present interval, which expiry cannot explain.
    pub fn agrees_after(&self, later: &Self, now: Date) -> Option<Duration> {
        let intervals = self.sums.keys().chain(later.sums.keys());
        let differing = intervals.filter(|end| self.sums.get(end) != later.sums.get(end));
        let Some(&last) = differing.max() else { return Some(Duration::ZERO) };
        (last != NEVER && last <= self.interval(now)).then(|| {
            let wait = self.start.saturating_add(last as i64 * 1000).saturating_sub(now);
            Duration::from_millis(wait.try_into().unwrap_or(0))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_document_may_be_gone_once_it_has_expired_and_never_long_before() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let (start, scale) = (random.i64(..1 << 40), 1 << random.u32(..31));
            let (now, expires) = (start + random.i64(0..scale), start + random.i64(-scale..scale));
            let (mut first, second) = (Timeline::new(start), Timeline::new(start));
            first.add(Some(expires), 7);
            match first.agrees_after(&second, now).map(|wait| wait.as_millis() as i64) {
                Some(wait) => assert!(expires <= now + wait && wait <= 1000 + (now - start) / 16),
                None => assert!(expires > now),
            }
        }
    }

    #[test]
    fn a_document_that_never_expires_must_stay() {
        let mut first = Timeline::new(0);
        first.add(None, 7);
        assert_eq!(first.agrees_after(&first.blank(), i64::MAX), None);
        assert_eq!(first.agrees_after(&first, 0), Some(Duration::ZERO));
    }
}
