//! Takes a collection's keys through the rounds, in batches and on several threads.
//!
//! A unique index can refuse a document until another has given up its value. `_id: 1` waits for
//! `_id: 1.0` to go, for one. So the keys that are likely to be deleted come first, and the keys that
//! a unique index refuses are tried again at the end. A key that takes two steps waits until no
//! other is being written.

use std::num::NonZeroUsize;
use std::panic::resume_unwind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Error, Result, ensure};
use bsonhash_verify::model::Namespace;
use parking_lot::{Mutex, RwLock};

use crate::report::{Observer, Outcome, Reason, Tally};
use crate::rounds::{Goal, Rounds, Task, Turn};

/// The most keys in a batch. The simulation has few keys, and needs several batches.
const BATCH_KEYS: usize = if cfg!(test) { 5 } else { 1000 };
/// A batch ends once its keys take this many bytes.
const BATCH_BYTES: usize = 1 << 20;
/// The most batches of refused keys that are kept for another try, and the most such tries.
const MOST_DEFERRED: usize = 10;
const MOST_TRIES: usize = 10;

/// How a run is driven, and who hears of it.
#[derive(Clone, Copy)]
pub struct Control<'a> {
    /// How many batches are worked on at once.
    pub workers: NonZeroUsize,
    /// Set it to end the run with an error, once the writes under way have been checked. A run that
    /// fails sets it too.
    pub is_stopping: &'a AtomicBool,
    /// Hears of each key.
    pub observer: &'a dyn Observer,
}

/// A collection's keys.
pub trait Keys<N>: Sync {
    /// The keys that are likely to be deleted, or else all the others.
    fn tasks(&self, are_deleted: bool) -> impl Iterator<Item = Result<Task<N>>> + Send;
}

/// The items of a list that is read in pages. `page` gives those after an item, and none at the end.
pub fn paged<T: Clone + Send>(
    page: impl Fn(Option<&T>) -> Result<Vec<T>> + Send,
) -> impl Iterator<Item = Result<T>> + Send {
    let (mut last, mut items) = (None, Vec::new().into_iter());
    std::iter::from_fn(move || {
        if items.len() == 0 {
            items = match page(last.as_ref()) {
                Ok(page) => page.into_iter(),
                Err(error) => return Some(Err(error)),
            };
            last = items.as_slice().last().cloned().or(last.take());
        }
        items.next().map(Ok)
    })
}

struct Progress<N> {
    tally: Tally,
    deferred: Vec<Task<N>>,
    deferred_bytes: usize,
}

/// Sees every key of a collection to its end.
pub fn run<G: Goal>(
    rounds: &Rounds<G>,
    keys: &impl Keys<G::Note>,
    name: &Namespace,
    control: Control,
) -> Result<Tally> {
    let progress =
        Mutex::new(Progress { tally: Tally::default(), deferred: Vec::new(), deferred_bytes: 0 });
    let end = |task: Task<G::Note>, outcome: Outcome, may_defer: bool| {
        let mut progress = progress.lock();
        let has_room = progress.deferred.len() < MOST_DEFERRED * BATCH_KEYS
            && progress.deferred_bytes < MOST_DEFERRED * BATCH_BYTES;
        if may_defer && has_room && matches!(outcome, Outcome::Left(Reason::Duplicate(_))) {
            progress.deferred_bytes += task.key.bytes.len();
            progress.deferred.push(task.again());
            return Ok(());
        }
        progress.tally.add(&outcome);
        control.observer.ended(name, &task.key, &outcome)
    };
    for are_deleted in [true, false] {
        pass(rounds, keys.tasks(are_deleted), control, |task, outcome| end(task, outcome, true))?;
    }
    let mut waiting_before = usize::MAX;
    for tries in 1.. {
        let deferred = std::mem::take(&mut progress.lock().deferred);
        progress.lock().deferred_bytes = 0;
        if deferred.is_empty() {
            break;
        }
        // The try after one that has helped no key is the last, and reports each refusal.
        let may_defer = deferred.len() < waiting_before && tries < MOST_TRIES;
        waiting_before = deferred.len();
        let tasks = deferred.into_iter().rev().map(Ok);
        pass(rounds, tasks, control, |task, outcome| end(task, outcome, may_defer))?;
    }
    Ok(progress.into_inner().tally)
}

fn pass<G: Goal>(
    rounds: &Rounds<G>,
    tasks: impl Iterator<Item = Result<Task<G::Note>>> + Send,
    control: Control,
    end: impl Fn(Task<G::Note>, Outcome) -> Result<()> + Sync,
) -> Result<()> {
    let tasks = Mutex::new(tasks.fuse());
    let turns = RwLock::new(());
    let stop_all = |_: &Error| control.is_stopping.store(true, Relaxed);
    let work = || {
        while !control.is_stopping.load(Relaxed) {
            let batch = next_batch(&mut *tasks.lock())?;
            if batch.is_empty() {
                break;
            }
            let shared = turns.read();
            let waiting = rounds.settle(batch, Turn::Shared, &end)?;
            drop(shared);
            let _exclusive = (!waiting.is_empty()).then(|| turns.write());
            for task in waiting {
                // After an error between two steps, the others must stop before they get their turn.
                rounds.settle(vec![task], Turn::Exclusive, &end).inspect_err(stop_all)?;
            }
        }
        anyhow::Ok(())
    };
    let work_or_stop_all = || work().inspect_err(stop_all);
    thread::scope(|scope| {
        let others = (1..control.workers.get()).map(|_| scope.spawn(work_or_stop_all));
        let others = Vec::from_iter(others);
        let own = work_or_stop_all();
        let join = |worker: thread::ScopedJoinHandle<_>| {
            worker.join().unwrap_or_else(|panic| resume_unwind(panic))
        };
        others.into_iter().map(join).fold(own, Result::and)
    })?;
    ensure!(!control.is_stopping.load(Relaxed), "interrupted; the same command finishes the job");
    Ok(())
}

fn next_batch<N>(tasks: &mut impl Iterator<Item = Result<Task<N>>>) -> Result<Vec<Task<N>>> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH_KEYS
        && bytes < BATCH_BYTES
        && let Some(task) = tasks.next().transpose()?
    {
        bytes += task.key.bytes.len();
        batch.push(task);
    }
    Ok(batch)
}
