//! Brings one batch of keys to their goal, in rounds of read, decide, save and write.
//!
//! A key that was written goes into the next round too. That round's read checks the bytes, and also
//! closes a race with a copier:
//!
//! 1. We read that the target lacks a document, and read version 1 on the source.
//! 2. The source gets version 2. The copier's update finds nothing on the target, and is dropped.
//! 3. We insert version 1, and no copier will ever correct it.
//!
//! The next round finds version 2 on the source, and writes it. The target is always read first, so
//! the source's document is no older than anything that a copier had put on the target.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use bsonhash_verify::endpoint::{Stalled, Transient};
use bsonhash_verify::model::Value;
use bsonhash_verify::suspects::{Holding, Lookup};

use crate::change::{Change, Digest, Documents, Fate, digest};
use crate::report::{Action, Outcome, Reason};
use crate::undo::{Place, UndoFile};

/// How many times a key is written before it is left. A replacement in two steps takes two.
const MOST_WRITES: u32 = 8;
/// How many rounds in a row can lose their write to a passing failure, such as an election.
const MOST_FAILURES: u32 = 8;

/// One side of a collection.
pub trait Reader: Sync {
    /// What it holds under the first of some keys, and at least under one.
    fn fetch(&self, keys: &[Value]) -> Result<Vec<Holding>>;
}

impl Reader for Lookup<'_> {
    fn fetch(&self, keys: &[Value]) -> Result<Vec<Holding>> {
        Lookup::fetch(self, keys)
    }
}

/// The documents in a holding, or why they are not known.
pub fn known(holding: Holding) -> Result<Documents, Reason> {
    match holding {
        Holding::Absent => Ok(Documents::new()),
        Holding::Unknown(why) => Err(Reason::Inexact(why)),
        Holding::Documents(mut documents) => {
            documents.sort();
            Ok(documents)
        }
    }
}

/// The target's collection.
pub trait Writer: Sync {
    /// How it would make a change, or why it cannot. This sends nothing.
    fn method(&self, change: &Change) -> Result<Method, Reason>;

    /// Makes each change if its condition holds. Each fate starts as [`Fate::NotMade`], and must be
    /// true after an error too.
    fn write(&self, changes: &[Change], fates: &mut [Fate]) -> Result<()>;
}

/// How a change is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    AtOnce,
    /// The old document is deleted in one round, and the new one inserted in the next.
    InTwoSteps,
}

/// Whether the run writes other keys meanwhile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Shared,
    /// A change in two steps needs this. Another document could take a unique value of the deleted
    /// one, which could then not be put back.
    Exclusive,
}

/// Decides what the target should hold.
pub trait Goal: Sync {
    /// What it needs to know of a key.
    type Note: Send;
    /// Whether it puts back what the target once held. The undo file is then told which keys are
    /// back. A change is only saved if it takes two steps, so that a later run knows of the gap.
    const IS_RESTORING: bool;

    /// What the target should hold under the first of some keys, given what it holds, or why it must
    /// be left as it is. It answers for at least one.
    fn wanted(&self, cases: &[Case<Self::Note>]) -> Result<Vec<Result<Documents, Reason>>>;
}

/// A key as a goal sees it.
pub struct Case<'a, N> {
    pub key: &'a Value,
    pub note: &'a N,
    /// What the target holds, or between two steps what it held before the first.
    pub held: &'a [Vec<u8>],
    /// What this run has written, or may have.
    pub own: &'a [Own],
}

/// A document that this run has written.
#[derive(Clone, Copy, Debug)]
pub struct Own {
    pub digest: Digest,
    /// Whether the target would have none in its place without this run.
    pub is_inserted: bool,
}

/// A key that has yet to end.
pub struct Task<N> {
    pub key: Value,
    note: N,
    writes: u32,
    /// The first action that may have been made.
    action: Option<Action>,
    own: Vec<Own>,
    /// The documents that the first of two steps has deleted.
    removed: Option<Documents>,
    /// Why its goal has been given up.
    refusal: Option<Reason>,
}

impl<N> Task<N> {
    pub fn new(key: Value, note: N) -> Self {
        Self { key, note, writes: 0, action: None, own: Vec::new(), removed: None, refusal: None }
    }

    /// The same key, for another try.
    pub fn again(self) -> Self {
        Self { own: self.own, ..Self::new(self.key, self.note) }
    }

    fn learn(&mut self, write: &Write, change: Change, fate: Fate) {
        if !fate.may_be_made() {
            if let Fate::Refused(reason) = fate {
                self.refusal.get_or_insert(reason);
            }
            return;
        }
        self.action.get_or_insert(write.action);
        if !change.is_restoring && !change.after.is_empty() {
            let is_inserted = change.before.is_empty()
                || self.own.iter().any(|it| it.is_inserted && it.digest == digest(&change.before));
            self.own.push(Own { digest: digest(&change.after), is_inserted });
        }
        if write.step == Step::First {
            self.removed = Some(change.before);
        }
    }
}

/// What a change is for.
#[derive(Clone, Copy)]
struct Write {
    action: Action,
    step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    Only,
    First,
    Second,
}

enum Next {
    End(Outcome),
    Write(Write, Change),
}

/// Works on one collection.
pub struct Rounds<'a, G> {
    pub goal: &'a G,
    pub reader: &'a dyn Reader,
    pub writer: &'a dyn Writer,
    /// Where old documents are saved. Without that it is a dry run, so nothing is written unsaved.
    pub undo: Option<(&'a UndoFile, &'a Place)>,
    /// Once this is set, only the keys that have been written are seen to their end.
    pub is_stopping: &'a AtomicBool,
}

impl<G: Goal> Rounds<'_, G> {
    /// Sees each task to its end, and gives it to `end`. Returns those that need an exclusive turn.
    pub fn settle(
        &self,
        tasks: Vec<Task<G::Note>>,
        turn: Turn,
        mut end: impl FnMut(Task<G::Note>, Outcome) -> Result<()>,
    ) -> Result<Vec<Task<G::Note>>> {
        // Written keys go to the front, so that they are checked at once.
        let mut queue = VecDeque::from(tasks);
        let (mut failures, mut waiting) = (0, Vec::new());
        loop {
            if self.is_stopping.load(Relaxed) {
                queue.retain(|task| task.writes > 0);
            }
            if queue.is_empty() {
                return Ok(waiting);
            }
            let (mut written, mut changes, mut undone) = (Vec::new(), Vec::new(), Vec::new());
            let states = self.read(&mut queue)?;
            for ((held, wanted), task) in
                states.into_iter().zip(std::iter::from_fn(|| queue.pop_front()))
            {
                match self.next(&task, held, wanted) {
                    Next::End(outcome) => {
                        if G::IS_RESTORING && !matches!(outcome, Outcome::Left(_)) {
                            undone.push(task.key.clone());
                        }
                        end(task, outcome)?;
                    }
                    Next::Write(write, _) if self.undo.is_none() => {
                        end(task, Outcome::Done(write.action))?;
                    }
                    Next::Write(Write { step: Step::First, .. }, _) if turn == Turn::Shared => {
                        waiting.push(task);
                    }
                    Next::Write(write, change) => {
                        written.push((task, write));
                        changes.push(change);
                    }
                }
            }
            if let Some((file, place)) = self.undo.filter(|_| !undone.is_empty()) {
                file.mark_undone(place, &undone)?;
            }
            let Some(undo) = self.undo.filter(|_| !changes.is_empty()) else { continue };
            let is_saved = |(_, write): &(_, Write)| !G::IS_RESTORING || write.step != Step::Only;
            let is_saved = Vec::from_iter(written.iter().map(is_saved));
            let fates = self.save_and_write(undo, &changes, &is_saved, &mut failures)?;
            for (((mut task, write), change), fate) in
                written.into_iter().zip(changes).zip(fates).rev()
            {
                task.writes += u32::from(failures == 0 || task.writes == 0);
                task.learn(&write, change, fate);
                queue.push_front(task);
            }
        }
    }

    /// What the target holds under the first keys of the queue, and then what it should hold.
    fn read(&self, queue: &mut VecDeque<Task<G::Note>>) -> Result<Vec<(Known, Known)>> {
        let keys = Vec::from_iter(queue.iter().map(|task| task.key.clone()));
        let held = Vec::from_iter(self.reader.fetch(&keys)?.into_iter().map(known));
        for (task, held) in queue.iter_mut().zip(&held) {
            // The gap between two steps is over once the target has a document again.
            task.removed.take_if(|_| held.as_ref().is_ok_and(|held| !held.is_empty()));
        }
        let cases = queue.iter().zip(&held).map(|(task, held)| Case {
            key: &task.key,
            note: &task.note,
            held: task.removed.as_deref().or(held.as_deref().ok()).unwrap_or_default(),
            own: &task.own,
        });
        let wanted = self.goal.wanted(&Vec::from_iter(cases))?;
        ensure!(!wanted.is_empty(), "a side answered for no key");
        Ok(held.into_iter().zip(wanted).collect())
    }

    fn next(&self, task: &Task<G::Note>, held: Known, wanted: Known) -> Next {
        let before = match held {
            Ok(held) => held,
            Err(reason) => return Next::End(Outcome::Left(reason)),
        };
        let give_up = |reason| match &task.removed {
            // The second step has failed, so the first is taken back.
            Some(removed) if task.writes < 2 * MOST_WRITES => {
                let (key, after) = (task.key.clone(), removed.clone());
                let change = Change { key, before: Vec::new(), after, is_restoring: true };
                Next::Write(Write { action: Action::Replace, step: Step::Second }, change)
            }
            Some(_) => Next::End(Outcome::Left(Reason::Inexact(ONLY_IN_UNDO_FILE))),
            None => Next::End(Outcome::Left(reason)),
        };
        let after = match (wanted, &task.refusal) {
            (Ok(wanted), _) if wanted == before => {
                return Next::End(task.action.map_or(Outcome::Unneeded, Outcome::Done));
            }
            (_, Some(reason)) => return give_up(reason.clone()),
            (Err(reason), _) => return give_up(reason),
            _ if task.writes >= MOST_WRITES => return give_up(Reason::KeepsChanging),
            (Ok(wanted), None) => wanted,
        };
        let change = Change { key: task.key.clone(), before, after, is_restoring: G::IS_RESTORING };
        let write = |step| Write { action: change.action(), step };
        match self.writer.method(&change) {
            Err(reason) => give_up(reason),
            Ok(_) if task.removed.is_some() => Next::Write(write(Step::Second), change),
            Ok(Method::AtOnce) => Next::Write(write(Step::Only), change),
            Ok(Method::InTwoSteps) => {
                Next::Write(write(Step::First), Change { after: Vec::new(), ..change })
            }
        }
    }

    /// Writes changes once the undo file has them, and then tells it what became of them.
    fn save_and_write(
        &self,
        (file, place): (&UndoFile, &Place),
        changes: &[Change],
        is_saved: &[bool],
        failures: &mut u32,
    ) -> Result<Vec<Fate>> {
        let saved = Vec::from_iter(chosen(changes, is_saved));
        let batch = (!saved.is_empty()).then(|| file.save(place, &saved)).transpose()?;
        let mut fates = vec![Fate::NotMade; changes.len()];
        let written = self.writer.write(changes, &mut fates);
        batch.map(|batch| file.conclude(batch, chosen(&fates, is_saved))).transpose()?;
        let Err(error) = written.with_context(|| format!("target: {}", place.name)) else {
            *failures = 0;
            return Ok(fates);
        };
        *failures += 1;
        let most = if error.is::<Stalled>() { Stalled::TRIES } else { MOST_FAILURES };
        if !error.is::<Transient>() || *failures >= most {
            return Err(error);
        }
        tracing::warn!("{error:#}; reading again");
        // The error may have cut short a second try at what was refused.
        Ok(fates.into_iter().map(|it| if it.may_be_made() { it } else { Fate::NotMade }).collect())
    }
}

/// Some documents, or why a key is left.
type Known = Result<Documents, Reason>;

const ONLY_IN_UNDO_FILE: &str = "it was deleted to make way for another document, and the server \
    then refused both; the undo file has the old one";

fn chosen<'a, T>(items: &'a [T], is_chosen: &'a [bool]) -> impl Iterator<Item = &'a T> {
    items.iter().zip(is_chosen).filter_map(|(item, is_chosen)| is_chosen.then_some(item))
}
