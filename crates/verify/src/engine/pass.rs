//! Reads one side of a whole collection in stored order, for however long that takes.
//!
//! A pass is one job with one cursor. After each batch it notes a mark: the server's resume token,
//! and the sums and the length of the log up to there. After a failure, or in a later process, it
//! cuts the log back to the latest mark that the server accepts, and goes on. Without such a mark it
//! starts again.

use std::cell::RefCell;
use std::num::NonZeroU32;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context as _, Error, Result, ensure};
use parking_lot::Mutex;

use super::reader::{Progress, Reader};
use crate::endpoint::stored_order::{BatchSink, CannotResume};
use crate::endpoint::{Entry, Transient};
use crate::guard::Guard;
use crate::journal::{EntrySums, Mark, PassState};
use crate::model::{Side, Sides};
use crate::sort::log::Log;

/// How often a pass makes its progress safe, and hands it to the scheduler.
const CHECKPOINT_EVERY: Duration = Duration::from_secs(1);
/// At this many marks every other one is dropped, so that those left reach ever further back.
const MOST_MARKS: usize = 8;

/// What the two passes over a unit share with the scheduler.
#[derive(Default)]
pub struct Checkpoint {
    /// How far each side has safely come, and whether the journal has yet to hear of that.
    states: Mutex<(Sides<PassState>, bool)>,
    is_cancelled: AtomicBool,
}

impl Checkpoint {
    pub fn new(states: Sides<PassState>) -> Self {
        Self { states: Mutex::new((states, false)), is_cancelled: AtomicBool::new(false) }
    }

    pub fn state(&self, side: Side) -> PassState {
        self.states.lock().0[side].clone()
    }

    pub fn publish(&self, side: Side, state: PassState) {
        let (states, is_new) = &mut *self.states.lock();
        (states[side], *is_new) = (state, true);
    }

    /// The states, if they have changed since the last call.
    pub fn take_news(&self) -> Option<Sides<PassState>> {
        let (states, is_new) = &mut *self.states.lock();
        std::mem::take(is_new).then(|| states.clone())
    }

    /// Ends both passes after their present batches.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }
}

/// A pass was ended from outside.
#[derive(Debug, thiserror::Error)]
#[error("its scan was called off")]
pub struct Cancelled;

/// A pass has had to start again so often that it may never end.
#[derive(Debug, thiserror::Error)]
#[error("its scan in stored order keeps being interrupted, and cannot be resumed")]
pub struct StartedTooOften;

pub struct Pass<'p, 'a> {
    pub reader: &'p Reader<'a>,
    pub checkpoint: &'p Checkpoint,
    /// The sums over no entries.
    pub blank: EntrySums,
    pub batch_size: NonZeroU32,
    /// How often it may start again, if there is another way to read the collection.
    pub most_restarts: Option<u32>,
}

/// Where a pass is.
struct Position<'l> {
    state: PassState,
    sums: EntrySums,
    log: Option<&'l mut Log>,
    batch_began: Duration,
    checkpoint_at: Duration,
}

struct Sink<'s, 'l, 'a>(&'s Pass<'s, 'a>, RefCell<Position<'l>>);

impl Pass<'_, '_> {
    /// Reads what is left, into `log` if there is one. Returns the sums over all entries.
    pub fn run(&self, log: Option<&mut Log>) -> Result<EntrySums> {
        let (context, side) = (self.reader.context, self.reader.side);
        let (state, now) = (self.checkpoint.state(side), context.runtime.now());
        let position =
            Position { state, sums: self.blank.clone(), log, batch_began: now, checkpoint_at: now };
        let sink = Sink(self, position.into());
        let (mut furthest, mut interruption) = (0, None::<Error>);
        loop {
            // Retries are counted afresh whenever the pass has got further than ever before.
            let mut earlier = interruption.take();
            interruption = context.request(side, || {
                earlier.take().map_or(Ok(()), Err)?;
                let outcome = sink.read_the_rest();
                let read = sink.1.borrow().state.documents();
                match outcome {
                    Err(error) if error.is::<Transient>() && read > furthest => {
                        furthest = read;
                        Ok(Some(error))
                    }
                    outcome => outcome.map(|()| None),
                }
            })?;
            if interruption.is_none() {
                return Ok(sink.1.into_inner().sums);
            }
        }
    }
}

impl Sink<'_, '_, '_> {
    fn read_the_rest(&self) -> Result<()> {
        let Self(pass, position) = self;
        let table = pass.reader.table.stored_order().context("it has no stored order")?;
        loop {
            let token = self.rewind()?;
            if position.borrow().state.is_done {
                return Ok(());
            }
            let Err(error) = table.scan(token.as_deref(), pass.batch_size, self) else { break };
            let marks = &mut position.borrow_mut().state.marks;
            let first_void = match error.downcast::<CannotResume>()? {
                CannotResume::DocumentGone => marks.len().saturating_sub(1),
                CannotResume::ServerGone => 0,
            };
            marks[first_void..].iter_mut().for_each(|mark| mark.token = None);
        }
        let mut position = position.borrow_mut();
        position.mark(None);
        position.state.is_done = true;
        self.save(&mut position)
    }

    /// Goes back to the latest mark that can be resumed from, and returns its token.
    fn rewind(&self) -> Result<Option<String>> {
        let (pass, position) = (self.0, &mut *self.1.borrow_mut());
        let Position { state, log, .. } = position;
        let kept = log.as_ref().map_or(0, |log| log.length());
        let had_begun = !state.marks.is_empty();
        state.is_done &= state.marks.last().is_some_and(|mark| mark.log_length <= kept);
        if !state.is_done {
            state.marks.retain(|mark| mark.token.is_some() && mark.log_length <= kept);
        }
        let mark = state.marks.last().cloned();
        if mark.is_none() && had_begun {
            state.restarts += 1;
            ensure!(pass.most_restarts.is_none_or(|most| state.restarts <= most), StartedTooOften);
            let side = pass.reader.side;
            let text =
                format!("{side}: a scan in stored order cannot be resumed, and starts again");
            pass.reader.context.observer.said(&text);
        }
        if let Some(log) = log.as_mut().filter(|_| Guard::RewindLog.is_on()) {
            log.truncate(mark.as_ref().map_or(0, |mark| mark.log_length))?;
        }
        position.sums = mark.as_ref().map_or(&pass.blank, |mark| &mark.sums).clone();
        position.batch_began = pass.reader.context.runtime.now();
        if had_begun {
            // The marks that were dropped must not be taken for what the log has from now on.
            self.save(position)?;
        }
        Ok(mark.and_then(|mark| mark.token))
    }

    fn save(&self, position: &mut Position) -> Result<()> {
        let pass = self.0;
        position.log.iter_mut().try_for_each(|log| log.sync())?;
        pass.checkpoint.publish(pass.reader.side, position.state.clone());
        position.checkpoint_at = pass.reader.context.runtime.now() + CHECKPOINT_EVERY;
        Ok(())
    }
}

impl Position<'_> {
    fn mark(&mut self, token: Option<String>) {
        let marks = &mut self.state.marks;
        if marks.len() == MOST_MARKS {
            *marks = marks.drain(..).skip(1).step_by(2).collect();
        }
        let log_length = self.log.as_ref().map_or(0, |log| log.length());
        marks.push(Mark { token, log_length, sums: self.sums.clone() });
    }
}

impl BatchSink for Sink<'_, '_, '_> {
    fn push(&self, entry: Entry<&[u8]>) -> Result<()> {
        let position = &mut *self.1.borrow_mut();
        let entry = Entry { locator: position.sums.total.count + 1, ..entry };
        position.sums.add(entry);
        position.log.iter_mut().try_for_each(|log| log.push(entry))
    }

    fn end_batch(&self, token: Option<String>) -> Result<()> {
        let (pass, position) = (self.0, &mut *self.1.borrow_mut());
        let (context, before) = (pass.reader.context, position.state.documents());
        let now = context.runtime.now();
        position.mark(token);
        if now >= position.checkpoint_at {
            self.save(position)?;
        }
        pass.reader.pay(position.sums.total.count - before, Progress::Counted);
        context.back_off(now - position.batch_began);
        position.batch_began = context.runtime.now();
        ensure!(!context.runtime.has_ended(), "the run has ended");
        ensure!(!pass.checkpoint.is_cancelled.load(Relaxed), Cancelled);
        Ok(())
    }
}
