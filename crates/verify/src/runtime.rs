//! Time and threads, behind traits so that the simulation can stand in for both.

use std::num::{NonZeroU64, NonZeroUsize};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, Scope};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use parking_lot::{Condvar, Mutex};

use crate::model::{Side, Sides};

/// How many events can wait for the scheduler. Jobs that find differences faster than they can be
/// stored then wait too, which keeps memory flat.
const WAITING_EVENTS: usize = 4;

/// What the scheduler and its jobs need from the machine.
pub trait Runtime: Sync {
    /// The time since some fixed moment. It never goes back.
    fn now(&self) -> Duration;

    /// Milliseconds since 1970, for what other processes will read.
    fn wall_clock(&self) -> u64;

    /// Waits that long, or until the run ends.
    fn sleep(&self, time: Duration);

    /// Whether the run has ended, so that nobody waits for a job's result.
    fn has_ended(&self) -> bool;

    /// Calls `task` with each number below `count`, on up to that many threads, and waits for all.
    fn run_all(&self, threads: usize, count: usize, task: &(dyn Fn(usize) + Sync));
}

impl dyn Runtime + '_ {
    /// Maps items on up to that many threads.
    pub fn map<'i, T: Sync, R: Send>(
        &self,
        threads: NonZeroUsize,
        items: &'i [T],
        work: impl Fn(&'i T) -> R + Sync,
    ) -> Vec<R> {
        let results = Vec::from_iter(items.iter().map(|_| Mutex::new(None)));
        let task = |index: usize| {
            let result = work(&items[index]);
            *results[index].lock() = Some(result);
        };
        self.run_all(threads.get(), items.len(), &task);
        results.into_iter().map(|it| it.into_inner().expect("every task has run")).collect()
    }

    /// Works on both sides at the same time.
    pub fn both<R: Send>(&self, work: impl Fn(Side) -> R + Sync) -> Sides<R> {
        const TWO: NonZeroUsize = NonZeroUsize::new(2).unwrap();
        let mut results = self.map(TWO, &Side::BOTH, |side| work(*side)).into_iter();
        Sides::new(|_| results.next().expect("there are two sides"))
    }
}

/// Sends an event to the scheduler. It fails once the run has ended.
pub type Emit<'e, E> = dyn Fn(E) -> Result<()> + 'e;

/// Work that can wait for a store. It may send events on the way, and ends with one.
pub type Job<'a, E> = Box<dyn FnOnce(&Emit<E>) -> E + Send + 'a>;

/// Runs the scheduler's jobs, and hands it their events.
pub trait Executor<'a, E> {
    /// Starts a job at once.
    fn spawn(&mut self, job: Job<'a, E>);

    /// Waits for the next event, until a time on [`Runtime::now`]'s clock.
    fn next_event(&mut self, deadline: Duration) -> Result<Option<E>>;
}

/// The real clock and real threads.
pub struct Machine {
    started: Instant,
    has_ended: Mutex<bool>,
    ended: Condvar,
}

impl Default for Machine {
    fn default() -> Self {
        Self { started: Instant::now(), has_ended: Mutex::new(false), ended: Condvar::new() }
    }
}

impl Machine {
    /// Gives `schedule` an executor with a thread for each job, and then waits for those threads.
    pub fn with_threads<'a, E: Send + 'a, T>(
        &'a self,
        schedule: impl FnOnce(&mut dyn Executor<'a, E>) -> T,
    ) -> T {
        thread::scope(|scope| {
            let (sender, events) = sync_channel(WAITING_EVENTS);
            schedule(&mut Threads { machine: self, scope, sender, events })
        })
    }
}

/// Milliseconds since 1970.
pub fn wall_clock() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as u64)
}

impl Runtime for Machine {
    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn wall_clock(&self) -> u64 {
        wall_clock()
    }

    fn sleep(&self, time: Duration) {
        self.ended.wait_while_for(&mut self.has_ended.lock(), |has_ended| !*has_ended, time);
    }

    fn has_ended(&self) -> bool {
        *self.has_ended.lock()
    }

    fn run_all(&self, threads: usize, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let next = AtomicUsize::new(0);
        let worker = || {
            let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            indexes.take_while(|index| *index < count).for_each(task);
        };
        thread::scope(|scope| {
            for _ in 1..threads.min(count) {
                scope.spawn(worker);
            }
            worker();
        });
    }
}

struct Threads<'scope, 'a, E> {
    machine: &'a Machine,
    scope: &'scope Scope<'scope, 'a>,
    /// A job's panic is sent on, or the scheduler would wait for that job for ever.
    sender: SyncSender<thread::Result<E>>,
    events: Receiver<thread::Result<E>>,
}

impl<'a, E: Send + 'a> Executor<'a, E> for Threads<'_, 'a, E> {
    fn spawn(&mut self, job: Job<'a, E>) {
        let sender = self.sender.clone();
        self.scope.spawn(move || {
            let emit = |event| {
                ensure!(sender.send(Ok(event)).is_ok(), "the run has ended");
                Ok(())
            };
            // Nobody listens if the run has ended.
            let _ = sender.send(panic::catch_unwind(AssertUnwindSafe(|| job(&emit))));
        });
    }

    fn next_event(&mut self, deadline: Duration) -> Result<Option<E>> {
        let event = self.events.recv_timeout(deadline.saturating_sub(self.machine.now())).ok();
        Ok(event.transpose().unwrap_or_else(|cause| panic::resume_unwind(cause)))
    }
}

impl<E> Drop for Threads<'_, '_, E> {
    fn drop(&mut self) {
        *self.machine.has_ended.lock() = true;
        self.machine.ended.notify_all();
    }
}

/// Holds the readers of one side to a number of documents a second.
pub struct Throttle {
    rate: Option<NonZeroU64>,
    /// When what has been read so far is paid for.
    paid_at: Mutex<Duration>,
}

impl Throttle {
    /// The most unused time that can be made up for in a burst.
    const SLACK: Duration = Duration::from_secs(1);

    pub fn new(rate: Option<NonZeroU64>, runtime: &dyn Runtime) -> Self {
        Self { rate, paid_at: Mutex::new(runtime.now()) }
    }

    /// Waits out the cost of documents that were just read.
    pub fn pay(&self, documents: u64, runtime: &dyn Runtime) {
        let Some(rate) = self.rate else { return };
        let now = runtime.now();
        let mut paid_at = self.paid_at.lock();
        *paid_at = (*paid_at).max(now.saturating_sub(Self::SLACK))
            + Duration::from_secs_f64(documents as f64 / rate.get() as f64);
        let wait = paid_at.saturating_sub(now);
        drop(paid_at);
        runtime.sleep(wait);
    }
}
