//! A migration under faults, whose verdict must be exactly the writes that its copier dropped.
//!
//! `BSONHASH_SEEDS=20` runs that many seeds instead of one, from `BSONHASH_FIRST_SEED` or 0. A seed
//! fixes the writes and the order of the faults, and not how they interleave.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::{Duration, Instant};

use bson::doc;
use bsonhash_testbed::{Deployment, wait_for};
use fastrand::Rng;

use super::{Run, forgetful, wrap_oplog};
use crate::sharding::{cluster, shard};
use crate::support::*;

/// The first is sharded on the cluster.
const COLLECTIONS: [&str; 2] = ["a", "b"];
const DOCUMENTS: i32 = 900;
const WRITERS: i32 = 2;
const FLAGS: [&str; 3] = ["--follow", "--range-size=50", "--rate-limit=1000"];

/// The value of `n` under each key.
type Model = BTreeMap<(&'static str, i32), i32>;

#[derive(Clone, Copy)]
struct Write {
    key: (&'static str, i32),
    /// Nothing for a delete.
    value: Option<i32>,
}

impl Write {
    /// It can be repeated, so it is tried until it is known to have worked.
    fn apply(self, place: &Place) {
        let (collection, id) = (place.collection(self.key.0), doc! { "_id": self.key.1 });
        let write = || match self.value {
            Some(n) => collection
                .update_one(id.clone(), doc! { "$set": { "n": n } })
                .upsert(true)
                .run()
                .map(drop),
            None => collection.delete_one(id.clone()).run().map(drop),
        };
        wait_for("a write", || Ok(write()?)).unwrap();
    }

    fn record(self, model: &mut Model) {
        match self.value {
            Some(n) => model.insert(self.key, n),
            None => model.remove(&self.key),
        };
    }
}

/// A write, when the copier is to apply it, and whether it drops it instead.
type Copy = (Write, Instant, bool);

/// Writes to keys of its own. Some writes come back to a few hot keys, so a later copy can make up
/// for a dropped one.
fn write(place: &Place, writer: i32, mut random: Rng, going: &AtomicBool, copier: &Sender<Copy>) {
    let lag = Duration::from_millis(random.u64(200..2000));
    while going.load(Relaxed) {
        let span = if random.u8(..4) == 0 { 10 } else { DOCUMENTS * 3 / 2 / WRITERS };
        let key = (COLLECTIONS[random.usize(..2)], random.i32(0..span) * WRITERS + writer);
        let write = Write { key, value: (random.u8(..4) > 0).then(|| random.i32(..)) };
        write.apply(place);
        copier.send((write, Instant::now() + lag, random.u8(..25) == 0)).unwrap();
        thread::sleep(Duration::from_millis(10));
    }
}

/// Gives the differences that it has left, and how many writes it saw.
fn copy(place: &Place, writes: Receiver<Copy>) -> (Vec<String>, usize) {
    let filled =
        COLLECTIONS.into_iter().flat_map(|name| (0..DOCUMENTS).map(move |n| ((name, n), n)));
    let (mut source, mut count) = (Model::from_iter(filled), 0);
    let mut target = source.clone();
    for (write, due, is_dropped) in writes {
        count += 1;
        write.record(&mut source);
        if !is_dropped {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            write.apply(place);
            write.record(&mut target);
        }
    }
    let differences =
        BTreeSet::from_iter(source.keys().chain(target.keys())).into_iter().filter_map(|key| {
            let kind = match (source.get(key), target.get(key)) {
                (source, target) if source == target => return None,
                (_, None) => "missing",
                (None, _) => "extra",
                _ => "changed",
            };
            Some(format!("{} {kind} {}", key.0, key.1))
        });
    (differences.collect(), count)
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    StepDown,
    StepDownOnAShard,
    MoveChunk,
    WrapOplog,
}

fn step_down(set: &Deployment) {
    let hello = Place::at(&set.nodes[0].uri(), "admin").run(doc! { "isMaster": 1 });
    set.elect(usize::from(hello.get_bool("ismaster").unwrap())).unwrap();
}

fn migrate(seed: u64, set: &Deployment, cluster: &Deployment) {
    let (mut random, name) = (Rng::with_seed(seed), format!("seed{seed}"));
    let (source, target) = if seed.is_multiple_of(2) { (set, cluster) } else { (cluster, set) };
    let (case, router) = (Case::between(source, target, &name), Place::new(cluster, &name));
    shard(&router, "a", "_id", DOCUMENTS * 2 / 3);
    router.admin(doc! { "split": format!("{name}.a"), "middle": { "_id": DOCUMENTS / 3 } });
    case.both(|side| COLLECTIONS.map(|collection| side.insert(collection, numbered(DOCUMENTS))));

    use Fault::*;
    let mut faults = [Kill, Kill, StepDown, StepDownOnAShard, MoveChunk, WrapOplog];
    random.shuffle(&mut faults);
    let (mut run, going, (copier, writes)) = (Run::new(&case), AtomicBool::new(true), channel());
    let (expected, count) = thread::scope(|scope| {
        let _stop = Stop(&going);
        for writer in 0..WRITERS {
            let (random, copier, case, going) = (random.fork(), copier.clone(), &case, &going);
            scope.spawn(move || write(&case.source, writer, random, going, &copier));
        }
        drop(copier);
        let copying = scope.spawn(|| copy(&case.target, writes));
        run.start(&FLAGS);
        for fault in faults {
            thread::sleep(Duration::from_millis(random.u64(100..2000)));
            match fault {
                Kill | WrapOplog => {
                    run.kill();
                    if matches!(fault, WrapOplog) {
                        wrap_oplog(if random.bool() { set } else { &cluster.shards[1] });
                    }
                    run.start(&FLAGS);
                }
                StepDown => step_down(set),
                StepDownOnAShard => step_down(&cluster.shards[0]),
                MoveChunk => {
                    let command = doc! { "moveChunk": format!("{name}.a"), "find": { "_id": 0 }, "to": "shard1" };
                    let admin = router.client.database("admin");
                    wait_for("a migration", || Ok(admin.run_command(command.clone()).run()?))
                        .unwrap();
                }
            }
        }
        // These last writes can only be found through the streams.
        run.wait("the scan", |status| status["scanned"] == true && status["notes"][0].is_string());
        thread::sleep(Duration::from_secs(2));
        going.store(false, Relaxed);
        copying.join().unwrap()
    });
    assert!(!expected.is_empty(), "the copier dropped none of {count} writes");
    run.cutover().expect(&expected).says("was lost").never_says("written to");
    println!("seed {seed}: {faults:?}; {count} writes, {} differences", expected.len());
}

/// Ends the writers if the test fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

#[test]
fn the_verdict_is_exactly_the_dropped_writes() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, seeds): (u64, u64) =
        (number("BSONHASH_FIRST_SEED", 0), number("BSONHASH_SEEDS", 1));
    let set = forgetful().replica_set(2).unwrap();
    let cluster = cluster(&[vec![loaded(), loaded()], vec![forgetful()]]);
    (first..first + seeds).for_each(|seed| migrate(seed, &set, &cluster));
}
