//! The source, the target and the disk, and all that goes on between two of a run's steps.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::{fmt, io};

use anyhow::Result;
use bson::rawdoc;
use bsonhash_verify::endpoint::Transient;
use bsonhash_verify::model::{Side, Value, raw};
use bsonhash_verify::suspects::Holding;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use super::checker::{Checker, Phase, Rare};
use crate::change::{Change, Documents, Fate};
use crate::report::Reason;
use crate::rounds::{Method, Reader, Writer};
use crate::undo::Disk;

const KEYS: i32 = 12;

/// A collection. A key that has no document has no entry.
pub type Store = BTreeMap<Value, Documents>;

/// Who else writes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Company {
    /// Nobody. The target has a unique index and a validator.
    Nobody,
    /// An application writes to the source, and a copier replays that late.
    Copier,
    /// An application writes to the target.
    Application,
}

#[derive(Debug)]
pub struct Killed;

impl fmt::Display for Killed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the process was killed")
    }
}

/// A write to the source that the copier has yet to replay.
struct Replay {
    key: Value,
    documents: Documents,
    /// An update that finds no document is dropped.
    is_update: bool,
}

pub struct World {
    rng: Rng,
    pub company: Company,
    pub source: Store,
    pub target: Store,
    backlog: VecDeque<Replay>,
    /// Each document has a version of its own.
    versions: i32,
    disk: Vec<u8>,
    synced: usize,
    /// The process is killed once this many steps have passed.
    steps_left: u32,
    /// How many replies in a row have been lost.
    lost_replies: u32,
    pub checker: Checker,
}

fn flag(document: &[u8], name: &str) -> bool {
    raw::field(document, name).unwrap().unwrap().bytes == [1]
}

pub fn is_invalid(document: &[u8]) -> bool {
    flag(document, "invalid")
}

/// Whether a unique index keeps a document out of a store: the one on `u`, or the one on `_id`, to
/// which `1` and `1.0` are equal.
pub fn is_duplicate(store: &Store, key: &Value, document: &[u8]) -> bool {
    let shares = |other: &Vec<u8>, name| {
        raw::field(other, name).unwrap() == raw::field(document, name).unwrap()
    };
    let mut others = store.iter().filter(|(other, _)| *other != key).flat_map(|(_, it)| it);
    others.any(|other| shares(other, "u") || shares(other, "n"))
}

fn put(store: &mut Store, key: &Value, mut documents: Documents) {
    documents.sort();
    _ = if documents.is_empty() { store.remove(key) } else { store.insert(key.clone(), documents) };
}

impl World {
    pub fn planted(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let company =
            *rng.choice(&[Company::Nobody, Company::Copier, Company::Application]).unwrap();
        let mut world = Self {
            checker: Checker::new(rng.bool()),
            rng,
            company,
            source: Store::new(),
            target: Store::new(),
            backlog: VecDeque::new(),
            versions: 0,
            disk: Vec::new(),
            synced: 0,
            steps_left: 0,
            lost_replies: 0,
        };
        for n in 0..KEYS {
            world.plant(n);
        }
        world.checker.expect_back(world.target.clone());
        let is_extra =
            |(key, held): &(&Value, &Documents)| held.len() > 1 || !world.source.contains_key(key);
        world.checker.extra = world.target.iter().filter(is_extra).map(|it| it.0.clone()).collect();
        world
    }

    fn plant(&mut self, n: i32) {
        let (key, has_constraints) = (Value::of(n), self.company == Company::Nobody);
        let source = vec![self.document(&key, n, 2 * n)];
        // The target's document can have the unique value that the source's next one needs.
        let is_in_the_way = self.rng.bool();
        let u = if is_in_the_way { 2 * (n + 1) } else { 2 * n + 1 };
        let other = self.document(&key, n, u);
        let (source, target_key, target) = match self.rng.u8(..5) {
            0 => (source, key.clone(), vec![]),
            1 => (vec![], key.clone(), vec![other]),
            3 if has_constraints => {
                let double = Value::of(f64::from(n));
                (source, double.clone(), vec![self.document(&double, n, u)])
            }
            4 if !is_large(n) => {
                (source, key.clone(), vec![other, self.document(&key, n, 100 + n)])
            }
            _ => (source, key.clone(), vec![other]),
        };
        put(&mut self.source, &key, source);
        put(&mut self.target, &target_key, target);
    }

    fn document(&mut self, key: &Value, n: i32, u: i32) -> Vec<u8> {
        self.versions += 1;
        let invalid = self.company == Company::Nobody && self.rng.u8(..8) == 0;
        // A field that the diff file does not list can come to differ.
        let unlisted = self.steps_left > 0 && self.rng.bool();
        let fields = rawdoc! {
            "n": n, "v": self.versions, "u": u, "invalid": invalid, "large": is_large(n), "x": unlisted,
        };
        let fields = bsonhash::elements(fields.as_bytes()).unwrap().flatten();
        let fields = fields.map(|field| (field.name, Value::from(field)));
        raw::object([(&b"_id"[..], key.borrowed())].into_iter().chain(fields)).bytes
    }

    pub fn diff_file(&self) -> String {
        let fields = ["v", "u", "invalid"].map(|path| json!({ "path": path, "change": "value" }));
        let line = |key, kind| json!({ "namespace": "a.b", "kind": kind, "key": key });
        let mut lines = Vec::new();
        for key in self.source.keys() {
            lines
                .push(line(key, if self.target.contains_key(key) { "changed" } else { "missing" }));
            lines.last_mut().unwrap()["fields"] = json!(self.target.get(key).map(|_| &fields));
        }
        lines.extend(self.checker.extra.iter().map(|key| line(key, "extra")));
        lines.iter().map(|line| format!("{line}\n")).collect()
    }

    /// Starts a process, which may be killed.
    pub fn start(&mut self, phase: Phase) {
        self.checker.phase = phase;
        self.checker.gap = None;
        self.steps_left = if self.rng.u8(..3) == 0 { u32::MAX } else { self.rng.u32(1..60) };
    }

    /// Lets the others act, unless the process is dead.
    fn step(&mut self) -> io::Result<()> {
        if self.steps_left == 1 && self.rng.bool() {
            self.lose_power();
        }
        self.steps_left = self.steps_left.saturating_sub(1);
        if self.steps_left == 0 {
            return Err(io::Error::other(Killed.to_string()));
        }
        let n = self.rng.i32(0..KEYS);
        let key = Value::of(n);
        match self.company {
            Company::Copier if self.rng.u8(..3) == 0 => {
                let is_update = self.source.contains_key(&key);
                let is_delete = is_update && self.rng.u8(..3) == 0;
                let documents = Vec::from_iter((!is_delete).then(|| self.document(&key, n, n)));
                put(&mut self.source, &key, documents.clone());
                self.backlog.push_back(Replay { key, documents, is_update });
            }
            Company::Application if self.rng.u8(..8) == 0 => {
                let documents = vec![self.document(&key, n, n)];
                self.checker.application_wrote(&key, &documents);
                put(&mut self.target, &key, documents);
            }
            _ => {}
        }
        if self.rng.u8(..3) == 0 {
            self.drain();
        }
        Ok(())
    }

    /// Lets the copier catch up.
    pub fn drain(&mut self) {
        while let Some(Replay { key, documents, is_update }) = self.backlog.pop_front() {
            if !is_update || self.target.contains_key(&key) {
                put(&mut self.target, &key, documents);
            }
        }
    }

    /// What was not synced is cut short, or reads as zeros.
    fn lose_power(&mut self) {
        let (size, kept) = (self.disk.len(), self.rng.usize(self.synced..=self.disk.len()));
        self.disk.truncate(kept);
        if self.synced > 0 && self.rng.bool() {
            self.disk.resize(size, 0);
        }
        self.checker
            .reached
            .extend((self.synced < kept && kept < size).then_some(Rare::TornRecord));
    }

    fn apply(&mut self, change: &Change) -> Fate {
        let is_constrained = self.company == Company::Nobody;
        let mut added =
            change.after.iter().filter(|it| is_constrained && !change.before.contains(it));
        if *self.target.get(&change.key).unwrap_or(&Vec::new()) != change.before {
            self.checker.reached.insert(Rare::Overtaken);
            return Fate::NotMade;
        } else if !change.is_restoring && added.clone().any(|it| is_invalid(it)) {
            return Fate::Refused(Reason::Validator);
        } else if added.any(|it| is_duplicate(&self.target, &change.key, it)) {
            return Fate::Refused(Reason::Duplicate(None));
        }
        if is_constrained {
            self.checker.check_steps(change);
        }
        self.checker.check_write(change, &self.disk[..self.synced]);
        put(&mut self.target, &change.key, change.after.clone());
        Fate::Made
    }
}

fn is_large(n: i32) -> bool {
    n % 4 == 3
}

/// Whether a document can only be replaced in two steps.
pub fn takes_two_steps(document: &[u8]) -> bool {
    flag(document, "large")
}

#[derive(Clone)]
pub struct Shared(pub Arc<Mutex<World>>);

impl Shared {
    fn after_a_step(&self) -> io::Result<MutexGuard<'_, World>> {
        let mut world = self.0.lock();
        world.step().map(|()| world)
    }
}

pub struct SideOf(pub Shared, pub Side);

impl Reader for SideOf {
    fn fetch(&self, keys: &[Value]) -> Result<Vec<Holding>> {
        let world = &mut *self.0.after_a_step()?;
        let count =
            if world.rng.u8(..4) == 0 { world.rng.usize(1..=keys.len()) } else { keys.len() };
        let store = if self.1 == Side::Source { &world.source } else { &world.target };
        let holding = |key| store.get(key).cloned().map_or(Holding::Absent, Holding::Documents);
        Ok(keys[..count].iter().map(holding).collect())
    }
}

impl Writer for Shared {
    fn method(&self, change: &Change) -> Result<Method, Reason> {
        let is_large = change.before.iter().any(|it| takes_two_steps(it));
        Ok(if is_large && !change.after.is_empty() { Method::InTwoSteps } else { Method::AtOnce })
    }

    fn write(&self, changes: &[Change], fates: &mut [Fate]) -> Result<()> {
        let (is_lost, reached) = {
            let world = &mut *self.0.lock();
            let is_lost = world.lost_replies < 3 && world.rng.u8(..8) == 0;
            world.lost_replies = if is_lost { world.lost_replies + 1 } else { 0 };
            (is_lost, if is_lost { world.rng.usize(..=changes.len()) } else { changes.len() })
        };
        for (change, fate) in changes.iter().zip(&mut *fates).take(reached) {
            *fate = self.after_a_step()?.apply(change);
        }
        let mut world = self.after_a_step()?;
        if !is_lost {
            return Ok(());
        }
        // Some replies came before the loss, and some changes were never sent.
        let in_doubt = world.rng.usize(..=reached)..world.rng.usize(reached..=changes.len());
        fates[in_doubt].fill(Fate::Unknown);
        Err(Transient("the connection was lost".into()).into())
    }
}

impl Disk for Shared {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock().disk.len() as u64)
    }

    fn read(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.copy_from_slice(&self.0.lock().disk[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut world = self.after_a_step()?;
        assert_eq!(offset, world.disk.len() as u64, "the undo file is overwritten");
        world.disk.extend(bytes);
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut world = self.after_a_step()?;
        assert!(size >= world.synced as u64, "a synced record is cut off");
        world.disk.truncate(size as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let world = &mut *self.after_a_step()?;
        world.synced = world.disk.len();
        Ok(())
    }
}
