//! A clock that only moves when every job is waiting, and jobs that take turns on one thread.
//!
//! Each job is a coroutine. It runs until it sleeps, which every simulated request does, and the one
//! with the earliest wake-up goes next. So jobs interleave as threads would, and in the same way
//! each time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Result, ensure};
use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

use crate::runtime::{Executor, Job, Runtime};

const STACK_BYTES: usize = 512 << 10;

thread_local! {
    /// Suspends the task that is running on this thread, until a time.
    static RUNNING: Cell<Option<NonNull<Yielder<(), Duration>>>> = const { Cell::new(None) };
    /// The stacks of finished tasks. Mapping a new one would cost more than most tasks do.
    static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Clock {
    microseconds: AtomicU64,
    has_ended: AtomicBool,
}

impl Clock {
    /// Moves the clock forward to a time. A task that calls this waits for the others meanwhile.
    pub fn wait_until(&self, time: Duration) {
        if let Some(yielder) = RUNNING.take() {
            // SAFETY: a task sets this pointer to its own yielder whenever it starts or resumes, and
            // `Task::step` restores the outer one after. So it is that of the task that runs now.
            unsafe { yielder.as_ref() }.suspend(time);
            RUNNING.set(Some(yielder));
        }
        self.microseconds.fetch_max(time.as_nanos().div_ceil(1000) as u64, Relaxed);
    }
}

impl Runtime for Clock {
    fn now(&self) -> Duration {
        Duration::from_micros(self.microseconds.load(Relaxed))
    }

    fn wall_clock(&self) -> u64 {
        self.now().as_millis() as u64
    }

    fn sleep(&self, time: Duration) {
        if !self.has_ended() {
            self.wait_until(self.now() + time);
        }
    }

    fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    fn run_all(&self, threads: usize, count: usize, task: &(dyn Fn(usize) + Sync)) {
        if threads.min(count) <= 1 {
            return (0..count).for_each(task);
        }
        let next = Cell::new(0);
        let worker = || {
            while next.get() < count {
                task(next.replace(next.get() + 1));
            }
        };
        let mut tasks = Tasks::default();
        (0..threads.min(count)).for_each(|_| tasks.spawn(worker, self.now()));
        while tasks.step(self, Duration::MAX) {}
    }
}

struct Task {
    coroutine: Coroutine<(), Duration, ()>,
    wakes_at: Duration,
}

/// Tasks that may borrow for `'a`.
#[derive(Default)]
struct Tasks<'a> {
    waiting: Vec<Task>,
    borrows: PhantomData<Cell<&'a ()>>,
}

impl<'a> Tasks<'a> {
    fn spawn(&mut self, work: impl FnOnce() + 'a, now: Duration) {
        let stack = STACKS.with_borrow_mut(Vec::pop);
        let stack =
            stack.unwrap_or_else(|| DefaultStack::new(STACK_BYTES).expect("a stack is mapped"));
        let body = move |yielder: &Yielder<(), Duration>, ()| {
            RUNNING.set(Some(yielder.into()));
            work();
        };
        // SAFETY: `work` borrows for `'a`. The coroutine never leaves this value, which cannot
        // outlive `'a`, and whose `Drop` makes the borrow checker hold that for dropping it too.
        let coroutine = unsafe { Coroutine::with_stack_unchecked(stack, body) };
        self.waiting.push(Task { coroutine, wakes_at: now });
    }

    /// Runs the task that wakes first, until it sleeps again. Returns false if none wakes by then.
    fn step(&mut self, clock: &Clock, deadline: Duration) -> bool {
        let first = self.waiting.iter().enumerate().min_by_key(|(_, task)| task.wakes_at);
        let Some((index, _)) = first.filter(|(_, task)| task.wakes_at <= deadline) else {
            return false;
        };
        let mut task = self.waiting.remove(index);
        clock.wait_until(task.wakes_at);
        let outer = RUNNING.take();
        let outcome = task.coroutine.resume(());
        RUNNING.set(outer);
        match outcome {
            CoroutineResult::Yield(wakes_at) => self.waiting.push(Task { wakes_at, ..task }),
            CoroutineResult::Return(()) => {
                STACKS.with_borrow_mut(|it| it.push(task.coroutine.into_stack()))
            }
        }
        true
    }
}

impl Drop for Tasks<'_> {
    fn drop(&mut self) {
        self.waiting.clear();
    }
}

/// Why a simulated run was cut short.
#[derive(Debug, thiserror::Error)]
pub enum Interrupted {
    #[error("killed")]
    Killed,
    #[error("it was still running at the simulation's deadline")]
    Hung,
}

/// Runs one process's jobs.
pub struct Process<'a, E> {
    clock: &'a Clock,
    tasks: Tasks<'a>,
    events: Rc<RefCell<VecDeque<E>>>,
    /// How many more times the scheduler may wait before it is killed.
    waits_left: u64,
    deadline: Duration,
}

impl<'a, E> Process<'a, E> {
    pub fn new(clock: &'a Clock, kill_after: Option<u64>, deadline: Duration) -> Self {
        clock.has_ended.store(false, Relaxed);
        let waits_left = kill_after.unwrap_or(u64::MAX);
        Self { clock, tasks: Tasks::default(), events: Rc::default(), waits_left, deadline }
    }

    /// Waits for the jobs that are left, as a real run waits for its threads.
    pub fn exit(mut self) {
        self.clock.has_ended.store(true, Relaxed);
        while self.tasks.step(self.clock, Duration::MAX) {}
    }
}

impl<'a, E: 'a> Executor<'a, E> for Process<'a, E> {
    fn spawn(&mut self, job: Job<'a, E>) {
        let events = self.events.clone();
        let work = move || {
            let emit = |event| {
                events.borrow_mut().push_back(event);
                Ok(())
            };
            let last = job(&emit);
            events.borrow_mut().push_back(last);
        };
        self.tasks.spawn(work, self.clock.now());
    }

    fn next_event(&mut self, deadline: Duration) -> Result<Option<E>> {
        self.waits_left = self.waits_left.checked_sub(1).ok_or(Interrupted::Killed)?;
        ensure!(self.clock.now() < self.deadline, Interrupted::Hung);
        while self.events.borrow().is_empty() && self.tasks.step(self.clock, deadline) {}
        let event = self.events.borrow_mut().pop_front();
        if event.is_none() {
            self.clock.wait_until(deadline);
        }
        Ok(event)
    }
}
