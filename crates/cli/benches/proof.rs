//! What proving both sides still adds to a run, on each kind of deployment.
//!
//! `cargo bench --bench proof`. A run is timed against the two digests alone, sent at once on open
//! connections. So each figure also holds the run's start and its reading of the catalogs.

use std::process::Command;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bson::{Document, doc};
use bsonhash_testbed::figures::{Target, chosen, show};
use bsonhash_testbed::{Build, Deployment, Setup, insert};
use bsonhash_testdata::generated::{Ids, document, id};
use mongodb::sync::Client;

const DOCUMENTS: u64 = 1_000_000;
const ROUNDS: usize = 7;
/// The pause between two writes to another database.
const WRITE_EVERY: Duration = Duration::from_millis(10);

fn seconds(work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let started = Instant::now();
    work().map(|()| started.elapsed().as_secs_f64())
}

fn on_both(clients: &[Client; 2], work: impl Fn(&Client) -> Result<()> + Sync) -> Result<()> {
    thread::scope(|scope| {
        let target = scope.spawn(|| work(&clients[1]));
        work(&clients[0]).and(target.join().expect("a request does not panic"))
    })
}

fn digest(client: &Client) -> Result<()> {
    let term = doc! { "$bsonHashTerm": { "input": "$$ROOT", "algorithm": "fnv1a_64" } };
    let totals =
        doc! { "$group": { "_id": null, "count": { "$sum": 1 }, "sum": { "$sum": term } } };
    let rows = client.database("shop").collection::<Document>("c").aggregate([totals]).run()?;
    ensure!(rows.count() == 1, "there is no digest");
    Ok(())
}

fn verify(sides: &[Deployment; 2]) -> Result<()> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
    let output = command
        .arg("verify")
        .args(sides.iter().map(Deployment::uri))
        .arg("--include=shop.*")
        .output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    Ok(())
}

/// The two take turns, and each one's best round counts.
fn race(what: &str, sides: &[Deployment; 2], clients: &[Client; 2], target: Target) -> Result<()> {
    let (mut bare, mut whole) = (f64::INFINITY, f64::INFINITY);
    for _ in 0..ROUNDS {
        bare = bare.min(seconds(|| on_both(clients, digest))?);
        whole = whole.min(seconds(|| verify(sides))?);
    }
    show(&format!("{what}: time beyond the digests' {bare:.2} s"), whole - bare, "s", target);
    Ok(())
}

fn measure(kind: &str, start: fn(&Setup) -> Result<Deployment>, target: Target) -> Result<()> {
    let setup = Setup::new(&Build::standard()?).with_operator();
    let sides = [start(&setup)?, start(&setup)?];
    let clients = [sides[0].client()?, sides[1].client()?];
    on_both(&clients, |client| {
        let admin = client.database("admin");
        if admin.run_command(doc! { "isMaster": 1 }).run()?.contains_key("msg") {
            let middle = doc! { "_id": id(DOCUMENTS / 2, Ids::Ordered) };
            for command in [
                doc! { "enableSharding": "shop", "primaryShard": "shard0" },
                doc! { "shardCollection": "shop.c", "key": { "_id": 1 } },
                doc! { "split": "shop.c", "middle": &middle },
                doc! { "moveChunk": "shop.c", "find": middle, "to": "shard1" },
                doc! { "balancerStop": 1 },
            ] {
                admin.run_command(command).run()?;
            }
        }
        insert(
            &client.database("shop"),
            "c",
            (0..DOCUMENTS).map(|n| document(n, 200, Ids::Ordered)),
        )
    })?;
    race(&format!("{kind}, idle"), &sides, &clients, target)?;

    let has_ended = AtomicBool::new(false);
    let write = |client: &Client| {
        while !has_ended.load(Relaxed) {
            client.database("other").collection("c").insert_one(doc! {}).run()?;
            thread::sleep(WRITE_EVERY);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let writers = scope.spawn(|| on_both(&clients, write));
        let raced = race(&format!("{kind}, writing to another database"), &sides, &clients, target);
        has_ended.store(true, Relaxed);
        raced.and(writers.join().expect("a write does not panic"))
    })
}

fn main() -> Result<()> {
    let sections = chosen::<fn() -> Result<()>>(&[
        ("sets", || measure("Replica sets", |setup| setup.replica_set(1), Target::AtMost(0.2))),
        ("standalones", || measure("Standalones", Setup::standalone, Target::None)),
        ("clusters", || measure("Clusters of two shards", |setup| setup.sharded(2), Target::None)),
    ])?;
    sections.into_iter().try_for_each(|section| section())
}
