//! Doing work at once, again, and no faster than allowed.

use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::Result;
use backon::{BlockingRetryable, ExponentialBuilder};
use parking_lot::Mutex;

use crate::model::endpoint::{Stalled, Transient};

/// Maps items on that many threads, starting them in order.
pub fn in_parallel<'a, T: Sync, R: Send>(
    workers: NonZeroUsize,
    items: &'a [T],
    work: impl Fn(&'a T) -> R + Sync,
) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let worker = || {
        let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indexes.map_while(|index| Some((index, work(items.get(index)?)))).collect::<Vec<_>>()
    };
    let mut results = thread::scope(|scope| {
        let others: Vec<_> =
            (1..workers.get().min(items.len())).map(|_| scope.spawn(worker)).collect();
        let mut results = worker();
        for other in others {
            results.extend(other.join().unwrap_or_else(|it| panic::resume_unwind(it)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Tries again after a [`Transient`] failure, for long enough to outlast an election.
///
/// Each attempt must start from nothing, so that no two are mixed.
pub fn retry<T>(attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let pauses =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(50)).with_max_times(8);
    let mut stalls = 0;
    let is_repeated = |error: &anyhow::Error| {
        stalls += u32::from(error.is::<Stalled>());
        error.is::<Transient>() && stalls < Stalled::TRIES
    };
    attempt.retry(pauses).when(is_repeated).call()
}

/// Holds one side's workers to a number of documents a second.
pub struct Throttle {
    rate: Option<NonZeroU64>,
    /// When what has been read so far is paid for.
    paid_at: Mutex<Instant>,
}

impl Throttle {
    /// The most unused time that can be made up for in a burst.
    const SLACK: Duration = Duration::from_secs(1);

    pub fn new(rate: Option<NonZeroU64>) -> Self {
        Self { rate, paid_at: Mutex::new(Instant::now()) }
    }

    /// Waits out the cost of documents that were just read.
    pub fn pay(&self, documents: u64) {
        let Some(rate) = self.rate else { return };
        let now = Instant::now();
        let mut paid_at = self.paid_at.lock();
        *paid_at = (*paid_at).max(now.checked_sub(Self::SLACK).unwrap_or(now))
            + Duration::from_secs_f64(documents as f64 / rate.get() as f64);
        let wait = paid_at.saturating_duration_since(now);
        drop(paid_at);
        thread::sleep(wait);
    }
}
