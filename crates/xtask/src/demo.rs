//! `cargo demo`.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bson::{Bson, Decimal128, Document, RawDocumentBuf, doc};
use bsonhash::{Digest, Options};
use bsonhash_testbed::{Build, Deployment, Setup};
use mongodb::sync::Collection;

/// Start a real mongod with the operator, show what it does, then verify a copy of its data
#[derive(clap::Args)]
pub struct Demo {}

const ORDERS: i32 = 20_000;

impl Demo {
    pub fn run(self) -> Result<()> {
        let setup = Setup::new(&Build::standard()?).with_operator();
        let source = start(&setup)?;
        let shop = source.client()?.database("shop");
        show_number_types(&shop.collection("numbers"))?;
        hash_orders(&shop.collection("orders"))?;

        let target = start(&setup)?;
        let copy = target.client()?.database("shop");
        for name in shop.list_collection_names().run()? {
            let documents = shop.collection::<RawDocumentBuf>(&name).find(doc! {}).run()?;
            let documents = documents.collect::<Result<Vec<_>, _>>()?;
            copy.collection::<RawDocumentBuf>(&name).insert_many(documents).run()?;
        }
        println!("It now holds a copy of the data.");
        verify(&source, &target, 0)?;

        println!("\nOn the copy, order 1234's cents become a double of the same value.");
        let to_double = vec![doc! {"$set": {"cents": {"$toDouble": "$cents"}}}];
        copy.collection::<Document>("orders").update_one(doc! {"_id": 1234}, to_double).run()?;
        verify(&source, &target, 1)
    }
}

fn start(setup: &Setup) -> Result<Deployment> {
    let server = setup.standalone()?;
    let log = server.nodes[0].log();
    let said = log.lines().find(|line| line.starts_with("bsonhash: "));
    let said = said.context("the server ignored LD_PRELOAD")?;
    let ready = said.strip_prefix("bsonhash: ready: ").context(said.to_owned())?;
    println!("\nAt {}, {ready}.", server.nodes[0].address());
    Ok(server)
}

fn verify(source: &Deployment, target: &Deployment, expected: i32) -> Result<()> {
    let uris = [source, target].map(|it| format!("mongodb://{}", it.nodes[0].address()));
    println!("\n$ bsonhash verify {}", uris.join(" "));
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts that watch this package's variables would run again if they inherited them.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|it| name.to_string_lossy().starts_with(it))
        {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    let status =
        cargo.args(["run", "--quiet", "--bin", "bsonhash", "verify"]).args(uris).status()?;
    ensure!(status.code() == Some(expected), "verify should exit with {expected}, not {status}");
    Ok(())
}

fn hash_of_root() -> Document {
    doc! {"$bsonHash": {"input": "$$ROOT", "algorithm": "fnv1a_64"}}
}

fn digest_in(row: &Document) -> Result<Digest> {
    Digest::from_bytes(row.get_binary_generic("hash")?).context("the hash has a wrong length")
}

fn show_number_types(numbers: &Collection<Document>) -> Result<()> {
    let ones = [
        ("1", Bson::Int32(1)),
        ("NumberLong(1)", Bson::Int64(1)),
        ("1.0", Bson::Double(1.0)),
        ("NumberDecimal(1)", "1".parse::<Decimal128>()?.into()),
    ];
    println!("\nOne document, with n of four types, under {}:\n", hash_of_root());
    println!("  {:18}{:19}$toHashedIndexKey", "n", "$bsonHash");
    let mut distinct = BTreeSet::new();
    for (label, n) in &ones {
        numbers.replace_one(doc! {"_id": 0}, doc! {"n": n}).upsert(true).run()?;
        let project = |hash: Document| -> Result<Document> {
            let mut rows = numbers.aggregate([doc! {"$project": {"hash": hash}}]).run()?;
            Ok(rows.next().context("the document is gone")??)
        };
        let ours = format!("{:x}", digest_in(&project(hash_of_root())?)?);
        // 4.2 has no such operator.
        let theirs =
            project(doc! {"$toHashedIndexKey": "$$ROOT"}).and_then(|row| Ok(row.get_i64("hash")?));
        println!("  {label:18}{ours:19}{}", theirs.map_or("-".into(), |hash| hash.to_string()));
        distinct.insert(ours);
    }
    ensure!(distinct.len() == ones.len(), "the four hashes should differ");
    Ok(())
}

fn order(id: i32) -> Document {
    let line = |n: i32| doc! {"sku": format!("SKU-{:05}", (id * 31 + n) % 9973), "quantity": n + 1};
    let lines: Vec<_> = (0..8 + id % 20).map(line).collect();
    doc! {"_id": id, "customer": format!("customer-{}", id % 997), "cents": i64::from(id) * 37, "lines": lines}
}

/// These documents are long enough for the vector kernel.
fn hash_orders(orders: &Collection<Document>) -> Result<()> {
    orders.insert_many((0..ORDERS).map(order)).run()?;
    let (mut count, mut bytes) = (0, 0);
    for row in orders.aggregate([doc! {"$project": {"hash": hash_of_root()}}]).run()? {
        let row = row?;
        let stored = order(row.get_i32("_id")?).to_vec()?;
        ensure!(digest_in(&row)? == bsonhash::hash(&stored, Options::default())?, "{row} is wrong");
        (count, bytes) = (count + 1, bytes + stored.len());
    }
    println!(
        "\nThe server hashed {count} orders ({} MB), each as this client does.",
        bytes / 1_000_000
    );
    Ok(())
}
