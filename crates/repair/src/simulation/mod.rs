//! Runs the real rounds, goals and undo file against stores and a disk in memory.
//!
//! A seed decides the planted differences, each write of a copier or an application, each lost reply,
//! and the step at which the process is killed or the power fails. `checker` knows the true history.
//! `BSONHASH_FIRST_SEED` and `BSONHASH_SIMULATED_SEEDS` choose the seeds.

mod checker;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{env, fs};

use anyhow::Result;
use bsonhash_verify::model::{Namespace, Side, Value};
use bsonhash_verify::suspects::Suspects;
use parking_lot::Mutex;

use self::checker::{Phase, Rare};
use self::world::{Company, Killed, Shared, SideOf, World};
use crate::goals::{AsBefore, AsOnSource};
use crate::passes::{self, Control, Keys};
use crate::report::{Observer, Outcome};
use crate::rounds::{Goal, Rounds};
use crate::undo::{Access, Place, Target, UndoFile};

const SEEDS: u64 = 400;

type Outcomes = BTreeMap<Value, Outcome>;

impl Observer for Mutex<Outcomes> {
    fn ended(&self, _: &Namespace, key: &Value, outcome: &Outcome) -> Result<()> {
        assert!(self.lock().insert(key.clone(), outcome.clone()).is_none(), "{key} ended twice");
        Ok(())
    }
}

struct Simulation {
    world: Shared,
    suspects: Suspects,
    place: Place,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let world = World::planted(seed);
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, world.diff_file()).unwrap();
        Self {
            world: Shared(Arc::new(world.into())),
            suspects: Suspects::read(file.path()).unwrap(),
            place: Place { name: Namespace::new("a", "b"), uuid: String::new() },
        }
    }

    fn undo_file(&self, access: Access) -> Result<UndoFile> {
        let target = Target { description: "memory".into(), names: vec!["memory".into()] };
        UndoFile::on(Box::new(self.world.clone()), access, &target)
    }

    fn pursue<G: Goal + Keys<G::Note>>(
        &self,
        goal: &G,
        file: Option<&UndoFile>,
    ) -> Result<Outcomes> {
        let (is_stopping, outcomes) = (&AtomicBool::new(false), Mutex::default());
        let reader = &SideOf(self.world.clone(), Side::Target);
        let undo = file.zip(Some(&self.place));
        let rounds = Rounds { goal, reader, writer: &self.world, undo, is_stopping };
        let control = Control { workers: NonZeroUsize::MIN, is_stopping, observer: &outcomes };
        passes::run(&rounds, goal, &self.place.name, control)?;
        Ok(outcomes.into_inner())
    }

    fn repair(&self, applies: bool) -> Result<Outcomes> {
        let file = applies.then(|| self.undo_file(Access::Create)).transpose()?;
        let deletes_extra = self.world.0.lock().checker.deletes_extra;
        let goal = AsOnSource {
            suspects: &self.suspects,
            listed: &self.suspects.collections()[0],
            source: &SideOf(self.world.clone(), Side::Source),
            deletes_extra,
            past: file.as_ref().and_then(|file| file.past(&self.place)),
        };
        self.pursue(&goal, file.as_ref())
    }

    fn undo(&self) -> Result<Outcomes> {
        let file = self.undo_file(Access::Append)?;
        let past = file.past(&self.place);
        past.map_or(Ok(Outcomes::new()), |past| self.pursue(&AsBefore(past), Some(&file)))
    }

    /// Runs a command again after each kill, until it ends.
    fn finish(&self, phase: Phase, command: impl Fn() -> Result<Outcomes>) -> Outcomes {
        loop {
            self.world.0.lock().start(phase);
            match command() {
                Ok(outcomes) => return outcomes,
                Err(error) => {
                    assert!(format!("{error:#}").contains(&Killed.to_string()), "{error:#}")
                }
            }
        }
    }

    fn play(&self) -> BTreeSet<Rare> {
        self.finish(Phase::DryRun, || self.repair(false));
        for _ in 0..2 {
            let outcomes = self.finish(Phase::Repair, || self.repair(true));
            assert_eq!(outcomes.len() as u64, self.suspects.collections()[0].keys);
            let world = &mut *self.world.0.lock();
            world.drain();
            world.checker.check_repair(&world.source, &world.target, &outcomes, world.company);
        }
        for _ in 0..2 {
            let outcomes = self.finish(Phase::Undo, || self.undo());
            let world = &mut *self.world.0.lock();
            if world.company != Company::Copier {
                world.checker.check_undo(&world.target, &outcomes, world.company);
            }
            // A copier now writes what the repair did. The next undo must not take that back.
            if world.company == Company::Nobody {
                world.target = world.source.clone();
                world.checker.expect_back(world.source.clone());
            }
        }
        self.world.0.lock().checker.reached.clone()
    }
}

#[test]
fn every_repair_and_undo_keeps_its_promises() {
    let number = |name, default| env::var(name).map_or(default, |it| it.parse::<u64>().unwrap());
    let (first, seeds) =
        (number("BSONHASH_FIRST_SEED", 0), number("BSONHASH_SIMULATED_SEEDS", SEEDS));
    let mut reached = BTreeSet::new();
    for seed in first..first + seeds {
        println!("seed {seed}");
        reached.extend(Simulation::new(seed).play());
    }
    if seeds >= SEEDS {
        assert_eq!(reached, BTreeSet::from(Rare::ALL));
    }
}
