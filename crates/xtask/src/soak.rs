//! `cargo xtask soak`.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bson::{Document, doc};
use bsonhash::{Algorithm, FieldOrder, Options};
use bsonhash_testbed::{Build, STANDARD_VERSION, Setup};
use fastrand::Rng;
use mongodb::error::ErrorKind;
use mongodb::sync::{Client, Collection};

/// Load a server with good, bad, killed and timed-out queries, and check its answers and heap
#[derive(clap::Args)]
pub struct Soak {
    /// How long to run
    #[arg(long, default_value_t = 600)]
    seconds: u64,

    /// conda-forge's build of this version
    #[arg(long, default_value = STANDARD_VERSION)]
    version: String,
}

const CLIENTS: u64 = 16;
const DOCUMENTS: i32 = 2000;
/// The drift of the server's own caches. At a few hundred thousand queries, a leak in each exceeds it.
const MOST_GROWTH: i64 = 4 << 20;
const TIMED_OUT: i32 = 50;
/// The codes of an operation, a cursor or a plan that was killed.
const KILLED: [i32; 4] = [11601, 237, 43, 175];

type Tally = BTreeMap<&'static str, u64>;

impl Soak {
    pub fn run(self) -> Result<()> {
        let mut server =
            Setup::new(&Build::version(&self.version)?).with_operator().standalone()?;
        let client = Client::with_uri_str(format!("{}&maxPoolSize={}", server.uri(), CLIENTS + 1))?;
        let collection = client.database("soak").collection("documents");
        collection.insert_many((0..DOCUMENTS).map(document)).run()?;

        let end = Instant::now() + Duration::from_secs(self.seconds);
        let (heap, tallies) = thread::scope(|scope| {
            let collection = &collection;
            let spawn =
                |seed| scope.spawn(move || query_until(end, collection, Rng::with_seed(seed)));
            let clients: Vec<_> = (0..CLIENTS).map(spawn).collect();
            let heap = kill_and_watch_until(end, &client);
            let join =
                |client: thread::ScopedJoinHandle<_>| client.join().expect("no client panics");
            (heap, clients.into_iter().map(join).collect::<Result<Vec<Tally>>>())
        });
        let node = &mut server.nodes[0];
        ensure!(node.is_running(), "the server crashed:\n{}", node.log_tail());

        let (heap, tallies) = (heap?, tallies?);
        for outcome in ["right", "refused", "timed out", "killed"] {
            let count: u64 = tallies.iter().filter_map(|tally| tally.get(outcome)).sum();
            println!("{count:>10} queries {outcome}");
            ensure!(count > 0, "no query was {outcome}, so that went untested");
        }
        // The first quarter warms the server's caches. Medians leave out passing peaks.
        let quarter = heap.len() / 4;
        let (early, late) = (median(&heap[quarter..2 * quarter]), median(&heap[3 * quarter..]));
        println!("{:>10} KiB of heap early, {} KiB late", early >> 10, late >> 10);
        ensure!(late - early <= MOST_GROWTH, "the heap grew");
        Ok(())
    }
}

fn document(id: i32) -> Document {
    doc! {"_id": id, "text": "soak".repeat(id as usize % 700), "part": {"n": id, "list": [id, "x"]}}
}

fn median(samples: &[i64]) -> i64 {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted[sorted.len() / 2]
}

/// Kills a running query ten times a second, and returns the server's allocated bytes each time.
fn kill_and_watch_until(end: Instant, client: &Client) -> Result<Vec<i64>> {
    let (admin, mut heap) = (client.database("admin"), Vec::new());
    while Instant::now() < end {
        let running = admin.run_command(doc! {"currentOp": 1, "ns": "soak.documents"}).run()?;
        if let Some(operation) =
            running.get_array("inprog")?.first().and_then(|it| it.as_document())
        {
            admin.run_command(doc! {"killOp": 1, "op": operation.get("opid")}).run()?;
        }
        let status = admin.run_command(doc! {"serverStatus": 1}).run()?;
        let in_use = status
            .get_document("tcmalloc")?
            .get_document("generic")?
            .get("current_allocated_bytes");
        heap.push(bson::deserialize_from_bson(
            in_use.context("the allocator has no count")?.clone(),
        )?);
        thread::sleep(Duration::from_millis(100));
    }
    Ok(heap)
}

fn query_until(end: Instant, collection: &Collection<Document>, mut rng: Rng) -> Result<Tally> {
    let mut tally = Tally::new();
    while Instant::now() < end {
        let (pipeline, expected) = random_query(&mut rng)?;
        let limit = Duration::from_millis(if rng.u8(..8) == 0 { 1 } else { 0 });
        let rows = collection.aggregate(pipeline.clone()).max_time(limit).run();
        let outcome = match rows.and_then(Iterator::collect::<Result<Vec<_>, _>>) {
            Ok(rows) if expected.as_ref() == Ok(&rows) => "right",
            Ok(rows) => bail!("{pipeline:?} gave {rows:?}, not {expected:?}"),
            Err(error) => match &*error.kind {
                ErrorKind::Command(it) if expected == Err(it.code) => "refused",
                ErrorKind::Command(it) if it.code == TIMED_OUT => "timed out",
                ErrorKind::Command(it) if KILLED.contains(&it.code) => "killed",
                _ => bail!("{pipeline:?} failed: {error}"),
            },
        };
        *tally.entry(outcome).or_default() += 1;
    }
    Ok(tally)
}

/// The rows that a query must give, or the code that it must fail with.
type Expected = Result<Vec<Document>, i32>;

fn random_query(rng: &mut Rng) -> Result<(Vec<Document>, Expected)> {
    let algorithm = rng.choice(Algorithm::ALL).context("there are algorithms")?;
    let field_order = rng.choice(FieldOrder::ALL).context("there are orders")?;
    let first = rng.i32(0..DOCUMENTS);
    let ids = first..DOCUMENTS.min(first + if rng.u8(..10) == 0 { 500 } else { 5 });
    // Stored bytes, a part of them, a computed document and a constant take different paths.
    let (input, of_id): (bson::Bson, fn(i32) -> Document) = match rng.u8(..4) {
        0 => ("$$ROOT".into(), document),
        1 => ("$part".into(), |id| doc! {"n": id, "list": [id, "x"]}),
        2 => {
            (doc! {"all": "$$ROOT", "id": "$_id"}.into(), |id| doc! {"all": document(id), "id": id})
        }
        _ => (doc! {"$literal": document(7)}.into(), |_| document(7)),
    };
    let mut arguments = doc! {
        "input": input,
        "algorithm": algorithm.name().to_str()?,
        "fieldOrder": field_order.name().to_str()?,
    };
    let (spoiled, refusal) = match rng.u8(..12) {
        0 => (doc! {"algorithm": "unknown".repeat(rng.usize(..500))}, Some(9)),
        1 => (doc! {"unknown": 1}, Some(9)),
        2 => (doc! {"input": "$text"}, Some(14)),
        3 => (doc! {"input": "a constant that is not a document"}, Some(14)),
        _ => (doc! {}, None),
    };
    arguments.extend(spoiled);

    let options = Options { algorithm, field_order };
    let digest = |id| Ok((id, bsonhash::hash(&of_id(id).to_vec()?, options)?));
    let digests = ids.clone().map(digest).collect::<Result<Vec<_>>>()?;
    let (stage, rows) = if rng.bool() {
        let binary = |bytes: &[u8]| bson::Binary { subtype: 0.into(), bytes: bytes.into() };
        let rows = digests.iter().map(|(id, it)| doc! {"_id": id, "hash": binary(it.as_bytes())});
        (doc! {"$project": {"hash": {"$bsonHash": arguments}}}, rows.collect())
    } else {
        let sum: u128 = digests.iter().map(|(_, it)| u128::from(it.term())).sum();
        let row = doc! {"_id": null, "sum": sum.to_string().parse::<bson::Decimal128>()?};
        (doc! {"$group": {"_id": null, "sum": {"$sum": {"$bsonHashTerm": arguments}}}}, vec![row])
    };
    let range = doc! {"$match": {"_id": {"$gte": ids.start, "$lt": ids.end}}};
    Ok((vec![range, stage], refusal.map_or(Ok(rows), Err)))
}
