//! What `bsonhash verify` costs in traffic, memory and time, each figure beside its target.
//!
//! `cargo bench --bench verify` takes several minutes and about 10 GB of memory. With `-- quick`
//! it uses a tenth of the data, and `-- equal`, `-- different` or `-- large` runs one section.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use bson::{RawArrayBuf, RawDocumentBuf, doc, rawdoc};
use bsonhash_testbed::{Build, Deployment, Setup, scratch_folder};
use bsonhash_testdata::generated::{Ids, document, id};
use mongodb::sync::Client;

const MB: f64 = 1e6;
const MEMORY_TARGET: f64 = 100.0;

struct Server {
    deployment: Deployment,
    setup: Setup,
    client: Client,
}

impl Server {
    fn start() -> Result<Self> {
        let setup = Setup::new(&Build::standard()?)
            .with_operator()
            .mongod_args(["--wiredTigerCacheSizeGB=4"]);
        let deployment = setup.standalone()?;
        Ok(Self { client: deployment.client()?, deployment, setup })
    }

    fn load(&self, database: &str, documents: impl Iterator<Item = RawDocumentBuf>) -> Result<()> {
        let mut documents = documents.peekable();
        while documents.peek().is_some() {
            let mut batch = RawArrayBuf::new();
            while batch.as_bytes().len() < 1 << 20
                && let Some(document) = documents.next()
            {
                batch.push(document);
            }
            let insert = rawdoc! { "insert": "c", "documents": batch };
            let reply = self.client.database(database).run_raw_command(insert).run()?;
            ensure!(!reply.contains_key("writeErrors"), "{reply}");
        }
        Ok(())
    }

    /// Restarts, so that no memory is left over from loading, and reads the data and its index
    /// into the cache. What the server grows by after this is what a run makes it allocate.
    fn settle(&mut self, databases: &[&str]) -> Result<()> {
        self.deployment.nodes[0].stop()?;
        self.deployment.nodes[0].restart(&self.setup)?;
        self.client = self.deployment.client()?;
        for database in databases {
            let every_document = doc! { "count": "c", "query": { "absent": 1 }, "hint": "_id_" };
            self.client.database(database).run_command(every_document).run()?;
        }
        Ok(())
    }

    fn traffic(&self) -> Result<f64> {
        let status = self.client.database("admin").run_command(doc! { "serverStatus": 1 }).run()?;
        let network = status.get_document("network")?;
        Ok((network.get_i64("bytesIn")? + network.get_i64("bytesOut")?) as f64)
    }

    fn pid(&self) -> u32 {
        self.deployment.nodes[0].pid()
    }
}

/// A line of a process's status, in MB.
fn memory(pid: u32, name: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(name)).context("it has ended")?;
    Ok(line.trim_matches(|it: char| !it.is_ascii_digit()).parse::<f64>()? * 1024.0 / MB)
}

/// The CPU seconds of every child that has been waited for.
fn children_cpu() -> Result<f64> {
    const TICKS: f64 = 100.0;
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    fields.skip(13).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / TICKS)).sum()
}

struct Cost {
    seconds: f64,
    /// Of the verifier and both servers. Other load on the machine changes this much less.
    cpu_seconds: f64,
    /// The verifier's peak, in MB.
    memory: f64,
    /// The most that either server grew by, in MB.
    server_memory: f64,
    /// Bytes to and from both servers.
    traffic: f64,
}

struct Bench([Server; 2]);

impl Bench {
    /// Loads both servers at once. `make` is told whether a document is for the target.
    fn load(
        &self,
        database: &str,
        count: u64,
        make: impl Fn(u64, bool) -> RawDocumentBuf + Sync,
    ) -> Result<()> {
        let load = |is_target: bool| {
            self.0[usize::from(is_target)].load(database, (0..count).map(|n| make(n, is_target)))
        };
        thread::scope(|scope| {
            let target = scope.spawn(|| load(true));
            load(false).and(target.join().expect("loading does not panic"))
        })
    }

    fn settle(&mut self, databases: &[&str]) -> Result<()> {
        self.0.iter_mut().try_for_each(|server| server.settle(databases))
    }

    fn drop_database(&self, name: &str) -> Result<()> {
        Ok(self.0.iter().try_for_each(|server| server.client.database(name).drop().run())?)
    }

    fn cpu(&self) -> Result<f64> {
        let servers = self.0.iter().map(|server| server.deployment.nodes[0].cpu_time());
        Ok(servers.sum::<Result<Duration>>()?.as_secs_f64() + children_cpu()?)
    }

    /// One run, which must find exactly that many differences.
    fn run(&self, database: &str, flags: &[&str], differences: u64) -> Result<Cost> {
        let traffic = || self.0.iter().map(Server::traffic).sum::<Result<f64>>();
        let servers = || {
            anyhow::Ok([memory(self.0[0].pid(), "RssAnon")?, memory(self.0[1].pid(), "RssAnon")?])
        };
        let folder = scratch_folder()?;
        let diff_file = folder.path().join("diff");
        let mut command = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
        command.arg("verify").args(self.0.iter().map(|server| server.deployment.uri()));
        command
            .arg(format!("--include={database}.*"))
            .arg("--diff-file")
            .arg(&diff_file)
            .args(flags);

        // Asking for the traffic is traffic too, so that is measured and taken off.
        let (unasked, traffic_before) = (traffic()?, traffic()?);
        let (servers_before, cpu_before, started) = (servers()?, self.cpu()?, Instant::now());
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let (mut peak, mut server_memory) = (0.0, 0.0_f64);
        while child.try_wait()?.is_none() {
            peak = memory(child.id(), "VmHWM").unwrap_or(peak);
            let growth =
                servers()?.into_iter().zip(servers_before).map(|(now, before)| now - before);
            server_memory = growth.fold(server_memory, f64::max);
            thread::sleep(Duration::from_millis(5));
        }
        let (seconds, cpu_seconds) = (started.elapsed().as_secs_f64(), self.cpu()? - cpu_before);
        ensure!(
            child.wait()?.code() == Some(i32::from(differences > 0)),
            "the verdict on {database} is wrong"
        );
        let found = fs::read(diff_file)?.iter().filter(|&&byte| byte == b'\n').count() as u64;
        ensure!(found == differences, "found {found} differences in {database}, of {differences}");
        let traffic = traffic()? - traffic_before - (traffic_before - unasked);
        Ok(Cost { seconds, cpu_seconds, memory: peak, server_memory, traffic })
    }

    /// Shows how much more the second run takes than the first, at the best of three. They take
    /// turns, so that other load hits both alike.
    fn race(&self, what: &str, runs: [(&str, &[&str], u64); 2], target: f64) -> Result<()> {
        let (mut wall, mut cpu) = ([f64::INFINITY; 2], [f64::INFINITY; 2]);
        for turn in [0, 1].repeat(3) {
            let (database, flags, differences) = runs[turn];
            let cost = self.run(database, flags, differences)?;
            wall[turn] = wall[turn].min(cost.seconds);
            cpu[turn] = cpu[turn].min(cost.cpu_seconds);
        }
        show(&format!("{what}: time"), wall[1] / wall[0], "times", Some(target));
        show(&format!("{what}: CPU"), cpu[1] / cpu[0], "times", Some(target));
        Ok(())
    }
}

fn show(what: &str, figure: f64, unit: &str, target: Option<f64>) {
    let target = target
        .map(|most| format!("at most {most}: {}", if figure <= most { "met" } else { "MISSED" }));
    println!("{what:<72} {figure:>9.3} {unit:<5} {}", target.unwrap_or_default());
}

fn show_memory(what: &str, cost: &Cost, target: f64) {
    show(&format!("{what}: the verifier's memory"), cost.memory, "MB", Some(target));
    show(&format!("{what}: a server's extra memory"), cost.server_memory, "MB", None);
    show(&format!("{what}: time"), cost.seconds, "s", None);
    show(&format!("{what}: CPU"), cost.cpu_seconds, "s", None);
}

fn order(n: u64) -> RawDocumentBuf {
    document(n, 200, Ids::Ordered)
}

fn equal_data(bench: &mut Bench, count: u64) -> Result<()> {
    bench.load("small", count, |n, _| order(n))?;
    bench.load("large", 10 * count, |n, _| order(n))?;
    bench.settle(&["small", "large"])?;
    for (database, count) in [("small", count), ("large", 10 * count)] {
        let (what, cost) = (format!("{count} equal"), bench.run(database, &[], 0)?);
        show(&format!("{what}: traffic a document"), cost.traffic / count as f64, "B", Some(0.5));
        show_memory(&what, &cost, MEMORY_TARGET);
    }
    let in_client = bench.run("large", &["--client-hashing"], 0)?;
    show_memory(&format!("{} equal, hashed in the client", 10 * count), &in_client, MEMORY_TARGET);

    // A collection too large for one unit is read in ranges, which costs more for each document.
    let range_size = format!("--range-size={}", count / 4);
    let (whole, ranges): (&[&str], &[&str]) = (&[], &[&range_size]);
    for (how, first, second) in [
        ("both read whole", whole, whole),
        ("both in ranges", ranges, ranges),
        ("from whole to ranges", whole, ranges),
    ] {
        bench.race(
            &format!("ten times the data, {how}"),
            [("small", first, 0), ("large", second, 0)],
            11.0,
        )?;
    }
    let copy = bench.0[1].client.database("large").collection::<RawDocumentBuf>("c");
    copy.delete_one(doc! { "_id": id(count, Ids::Ordered) }).run()?;
    let (what, cost) = (format!("{} with one missing", 10 * count), bench.run("large", &[], 1)?);
    show(&format!("{what}: traffic a document"), cost.traffic / (10 * count) as f64, "B", None);
    show_memory(&what, &cost, MEMORY_TARGET);
    bench.drop_database("small").and(bench.drop_database("large"))
}

fn different_data(bench: &mut Bench, count: u64) -> Result<()> {
    let changed = |n| rawdoc! { "_id": id(n, Ids::Ordered), "order": order(n) };
    bench.load("equal", count, |n, _| order(n))?;
    bench.load("few", count, |n, is_target| {
        if is_target && n % (count / 10) == 7 { changed(n) } else { order(n) }
    })?;
    for (database, count) in [("tenth", count / 10), ("all", count)] {
        bench.load(
            database,
            count,
            |n, is_target| if is_target { changed(n) } else { order(n) },
        )?;
        bench.settle(&[database])?;
        show_memory(
            &format!("{count} all different"),
            &bench.run(database, &[], count)?,
            MEMORY_TARGET,
        );
    }
    let in_ranges =
        bench.run("all", &[&format!("--range-size={}", count / 8), "--client-hashing"], count)?;
    show_memory(
        &format!("{count} all different, in ranges, in the client"),
        &in_ranges,
        MEMORY_TARGET,
    );
    bench.race(
        "ten times the data, all different",
        [("tenth", &[], count / 10), ("all", &[], count)],
        11.0,
    )?;
    bench.race(
        &format!("10 differences in {count}, against none"),
        [("equal", &[], 0), ("few", &[], 10)],
        3.0,
    )?;
    ["equal", "few", "tenth", "all"].into_iter().try_for_each(|name| bench.drop_database(name))
}

fn large_documents(bench: &mut Bench, count: u64) -> Result<()> {
    const SIZE: usize = 15_000_000;
    const WORKERS: usize = 4;
    let padding = "x".repeat(SIZE);
    bench.load(
        "huge",
        count,
        |n, is_target| rawdoc! { "_id": n as i64, "padding": padding.as_str(), "copy": is_target },
    )?;
    // They do not fit in the cache, so the servers' memory would show only that filling.
    let three_each = MEMORY_TARGET + (3 * WORKERS * SIZE) as f64 / MB;
    let cost = bench.run("huge", &["--client-hashing"], count)?;
    show(
        &format!("{count} of 15 MB, all different, in the client: the verifier's memory"),
        cost.memory,
        "MB",
        Some(three_each),
    );
    Ok(())
}

fn main() -> Result<()> {
    let divisor = if env::args().any(|it| it == "quick") { 10 } else { 1 };
    let mut bench = Bench([Server::start()?, Server::start()?]);
    println!("Two standalones with the operator; documents of 200 B unless said otherwise.");
    type Section = fn(&mut Bench, u64) -> Result<()>;
    let sections: [(&str, Section, u64); 3] = [
        ("equal", equal_data, 500_000),
        ("different", different_data, 1_000_000),
        ("large", large_documents, 1000),
    ];
    let is_named = |name: &str| env::args().any(|it| it == name);
    let all = !sections.iter().any(|it| is_named(it.0));
    let mut chosen = sections.into_iter().filter(|it| all || is_named(it.0));
    chosen.try_for_each(|(_, section, count)| section(&mut bench, count / divisor))
}
