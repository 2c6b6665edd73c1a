//! What verifying DynamoDB and Parquet costs, against simply reading both sides.
//!
//! `cargo bench --features aws --bench stores` takes about five minutes. After `--`, any of
//! `dynamodb`, `parquet` and `memory` runs only that.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use bson::{Bson, Document, RawDocumentBuf, doc, rawdoc};
use bsonhash_testbed::aws::{self, Dynalite};
use bsonhash_testbed::figures::{Target, chosen, show};
use bsonhash_testbed::usage::Usage;
use bsonhash_testbed::{Build, Deployment, Setup, insert, scratch_folder};
use bsonhash_testdata::generated::{Ids, document, id};
use mongodb::sync::Client;
use parquet::file::reader::SerializedFileReader;
use serde_json::{Value, json};

const ROWS: u64 = 1_000_000;
const ROWS_IN_A_FILE: u64 = 250_000;
/// Fewer, since `dynalite` is most of the time, and slow to fill.
const ITEMS: u64 = 100_000;
/// The command's default number of workers.
const WORKERS: i32 = 4;
const RUNS: usize = 3;

fn main() -> Result<()> {
    if let [_, read, uri, other] = &Vec::from_iter(env::args())[..]
        && read == "read"
    {
        return read_both(uri, other);
    }
    let sections = chosen::<fn(&Bench) -> Result<()>>(&[
        ("parquet", Bench::parquet),
        ("dynamodb", Bench::dynamodb),
        ("memory", Bench::memory),
    ])?;
    let setup = Setup::new(&Build::standard()?).mongod_args(["--wiredTigerCacheSizeGB=4"]);
    let bench = Bench(setup.standalone()?);
    sections.into_iter().try_for_each(|section| section(&bench))
}

/// The baseline: both sides at once, with nothing converted, hashed or compared.
fn read_both(uri: &str, other: &str) -> Result<()> {
    thread::scope(|scope| {
        let other = scope.spawn(|| match other.starts_with("dynamodb://") {
            true => read_table(),
            false => read_files(Path::new(other)),
        });
        let database = Client::with_uri_str(uri)?.default_database().context("no database")?;
        let mut documents = database.collection::<RawDocumentBuf>("orders").find(doc! {}).run()?;
        let count = documents.try_fold(0, |count, it| it.map(|_| count + 1))?;
        ensure!(other.join().expect("reading does not panic")? == count, "the counts differ");
        Ok(())
    })
}

fn read_files(folder: &Path) -> Result<usize> {
    let mut count = 0;
    for file in walkdir::WalkDir::new(folder).min_depth(3) {
        for row in SerializedFileReader::new(File::open(file?.path())?)? {
            count += row.map(|_| 1)?;
        }
    }
    Ok(count)
}

fn read_table() -> Result<usize> {
    use bsonhash_verify::endpoints::aws::{configuration, wait};
    let client = aws_sdk_dynamodb::Client::new(&wait(configuration().load()));
    let read = |segment| {
        let scan = client.scan().table_name("orders").consistent_read(true);
        let mut pages = scan.segment(segment).total_segments(WORKERS).into_paginator().send();
        let pages = std::iter::from_fn(|| wait(pages.next()));
        pages.map(|page| Ok(page?.items().len())).sum::<Result<usize>>()
    };
    thread::scope(|scope| {
        let readers = Vec::from_iter((0..WORKERS).map(|it| scope.spawn(move || read(it))));
        let counts = readers.into_iter().map(|it| it.join().expect("reading does not panic"));
        counts.sum()
    })
}

fn order(index: u64) -> RawDocumentBuf {
    document(index, 200, Ids::Ordered)
}

fn relaxed(index: u64) -> Value {
    Bson::from(Document::try_from(order(index)).expect("it is valid")).into_relaxed_extjson()
}

fn column(name: &str, kind: &str, cells: impl Iterator<Item = impl Into<Value>>) -> Value {
    json!([name, kind, Value::from_iter(cells)])
}

fn document_mode(rows: &[u64]) -> Vec<Value> {
    vec![column("_doc", "string", rows.iter().map(|it| relaxed(*it).to_string()))]
}

fn table_mode(rows: &[u64]) -> Vec<Value> {
    let rows = || rows.iter().copied();
    vec![
        column("oid__id", "string", rows().map(|it| id(it, Ids::Ordered).to_hex())),
        column("n", "int64", rows()),
        column("name", "string", rows().map(|it| format!("user-{it}"))),
        column("at", "timestamp[us]", rows().map(|it| it * 1_000_000)),
        column("rank", "double", rows().map(|it| it as f64 / 8.0)),
        column("on", "bool", rows().map(|it| it.is_multiple_of(3))),
        column("array_items", "string", rows().map(|it| relaxed(it)["items"].to_string())),
    ]
}

fn full_load(count: u64, columns: fn(&[u64]) -> Vec<Value>) -> impl Iterator<Item = Value> {
    (0..count / ROWS_IN_A_FILE).map(move |file| {
        let rows = Vec::from_iter(file * ROWS_IN_A_FILE..(file + 1) * ROWS_IN_A_FILE);
        json!({ "path": format!("shop/orders/LOAD{:08X}.parquet", file + 1), "columns": columns(&rows) })
    })
}

struct Bench(Deployment);

impl Bench {
    fn uri(&self) -> String {
        self.0.uri().replacen("/?", "/shop?", 1)
    }

    fn load(&self, count: u64, make: impl Fn(u64) -> RawDocumentBuf) -> Result<()> {
        let shop = self.0.client()?.database("shop");
        shop.drop().run()?;
        insert(&shop, "orders", (0..count).map(make))
    }

    /// The command must succeed.
    fn run(&self, command: &mut Command) -> Result<Usage> {
        let usage = Usage::of(command, &[self.0.nodes[0].pid()])?;
        ensure!(usage.status.success(), "{command:?} failed");
        Ok(usage)
    }

    fn compare(&self, name: &str, [mut reading, mut verifying]: [Command; 2]) -> Result<()> {
        let pair = |_| Ok([self.run(&mut reading)?, self.run(&mut verifying)?]);
        let runs = (0..RUNS).map(pair).collect::<Result<Vec<_>>>()?;
        let least = |of: fn(Usage) -> f64| {
            [0, 1].map(|side| runs.iter().map(|it| of(it[side])).fold(f64::MAX, f64::min))
        };
        let ([read, verify], [read_cpu, verify_cpu]) =
            (least(|it| it.seconds), least(|it| it.cpu_seconds));
        let what = format!("{name}: {verify:.2} s against {read:.2} s");
        show(&what, verify / read, "times", Target::AtMost(1.5));
        show(&format!("{name}: CPU"), verify_cpu / read_cpu, "times", Target::None);
        let memory = runs.iter().map(|it| it[1].memory).fold(0.0, f64::max);
        show(&format!("{name}: memory"), memory, "MB", Target::Under(200.0));
        Ok(())
    }

    /// The plain reader's command, and the verifier's.
    fn commands(&self, other: &str) -> Result<[Command; 2]> {
        let mut reading = Command::new(env::current_exe()?);
        reading.args(["read", &self.uri(), other]);
        let mut sides = [self.uri(), other.into()];
        if other.starts_with("dynamodb://") {
            sides.reverse();
        }
        let mut verifying = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
        verifying.arg("verify").args(sides);
        Ok([reading, verifying])
    }

    fn parquet(&self) -> Result<()> {
        self.load(ROWS, order)?;
        for (name, mode) in [("document", document_mode as fn(&_) -> _), ("table", table_mode)] {
            let folder = scratch_folder()?;
            aws::write_parquet(folder.path(), full_load(ROWS, mode))?;
            let commands = self.commands(&folder.path().to_string_lossy())?;
            self.compare(&format!("Parquet in {name} mode, {ROWS} rows"), commands)?;
        }
        Ok(())
    }

    fn dynamodb(&self) -> Result<()> {
        let note = |index: u64| format!("{index:080}");
        self.load(ITEMS, |it| {
            let (price, note) = (it as f64 + 0.25, note(it));
            rawdoc! { "user": format!("user-{}", it / 10), "n": it as f64, "on": true, "tags": ["b", "a"], "item": { "price": price, "note": note } }
        })?;
        let server = Dynalite::start()?;
        let items = (0..ITEMS).map(|it| {
            json!({
                "user": { "S": format!("user-{}", it / 10) }, "n": { "N": it.to_string() },
                "on": { "BOOL": true }, "tags": { "SS": ["a", "b"] },
                "item": { "M": { "price": { "N": format!("{it}.25") }, "note": { "S": note(it) } } },
            })
        });
        server.fill("orders", &[("user", "S"), ("n", "N")], items)?;
        for (how, flags) in [("read once", &["--assume-no-writes"][..]), ("read twice", &[])] {
            let mut commands = self.commands(&format!("dynamodb://{}", aws::REGION))?;
            for command in &mut commands {
                aws::confine(command, server.address());
            }
            commands[1].args(flags);
            self.compare(&format!("DynamoDB, {ITEMS} items, {how}"), commands)?;
        }
        Ok(())
    }

    /// Each size has a change to every hundredth row, so that the sort is measured too.
    fn memory(&self) -> Result<()> {
        let narrow = |rows: &[u64]| {
            let names = rows.iter().map(|it| format!("user-{it}"));
            vec![column("_id", "int64", rows.iter().copied()), column("name", "string", names)]
        };
        let measure = |count: u64| {
            self.load(count, |it| rawdoc! { "_id": it as i64, "name": format!("user-{it}") })?;
            let changed = Vec::from_iter((0..count).step_by(100));
            let operations = column("Op", "string", changed.iter().map(|_| "U"));
            let columns = [vec![operations], narrow(&changed)].concat();
            let changes =
                json!({ "path": "shop/orders/20260101-000000000.parquet", "columns": columns });
            let folder = scratch_folder()?;
            aws::write_parquet(folder.path(), full_load(count, narrow).chain([changes]))?;
            let [_, mut verifying] = self.commands(&folder.path().to_string_lossy())?;
            (0..RUNS)
                .try_fold(0.0, |most, _| anyhow::Ok(self.run(&mut verifying)?.memory.max(most)))
        };
        let (small, large) = (measure(ROWS)?, measure(10 * ROWS)?);
        let what = format!("Parquet, ten times the rows: {large:.1} MB against {small:.1} MB");
        show(&what, large / small, "times", Target::AtMost(1.1));
        Ok(())
    }
}
