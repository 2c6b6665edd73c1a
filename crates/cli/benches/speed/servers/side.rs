//! One deployment with the operator: starting it, filling it and reading its counters.

use anyhow::{Context, Result, ensure};
use bson::{Bson, Document, RawDocumentBuf, doc};
use bsonhash_testbed::figures::scaled;
use bsonhash_testbed::{Build, Deployment, Setup, insert_unordered, wait_for};
use mongodb::sync::{Client, Database};

pub const DATABASE: &str = "bench";
pub const COLLECTION: &str = "c";

/// The WiredTiger cache that data is loaded with, in bytes. A small one makes loading slow.
const LARGE_CACHE: u64 = 4 << 30;

/// The WiredTiger cache of the sections whose data must not fit in it, in bytes.
pub fn small_cache() -> u64 {
    scaled(256 << 20)
}

pub struct Side {
    pub deployment: Deployment,
    pub client: Client,
    pub database: Database,
}

impl Side {
    pub fn standalone() -> Result<Self> {
        Self::new(setup()?.standalone()?)
    }

    /// A standalone that closes idle files within seconds, so that it can hold more collections than
    /// it may have files open.
    pub fn with_few_open_files() -> Result<Self> {
        let parameters = ["IdleTime=2", "ScanInterval=1", "Minimum=250"];
        let arguments =
            parameters.map(|it| format!("--setParameter=wiredTigerFileHandleClose{it}"));
        Self::new(setup()?.mongod_args(arguments).standalone()?)
    }

    /// A replica set of one member.
    pub fn replica_set() -> Result<Self> {
        Self::new(setup()?.replica_set(1)?)
    }

    /// A cluster whose balancer is off, so that no chunk moves during a measurement.
    pub fn sharded(shards: usize) -> Result<Self> {
        let side = Self::new(setup()?.sharded(shards)?)?;
        admin(&side.client, doc! {"balancerStop": 1})?;
        Ok(side)
    }

    fn new(deployment: Deployment) -> Result<Self> {
        let client = deployment.client()?;
        Ok(Self { database: client.database(DATABASE), client, deployment })
    }

    /// Replaces the data with one collection, which a cluster shards by hashed `_id`.
    pub fn load(&self, documents: impl Iterator<Item = RawDocumentBuf>) -> Result<()> {
        self.database.drop().run()?;
        self.resize_cache(LARGE_CACHE)?;
        if !self.deployment.shards.is_empty() {
            let namespace = format!("{DATABASE}.{COLLECTION}");
            admin(&self.client, doc! {"shardCollection": namespace, "key": {"_id": "hashed"}})?;
        }
        insert_unordered(&self.database, COLLECTION, documents)?;
        self.deployment.checkpoint()
    }

    /// Resizes the cache of each server that holds data, and waits until it has evicted the excess.
    pub fn resize_cache(&self, bytes: u64) -> Result<()> {
        let servers = match &self.deployment.shards[..] {
            [] => vec![self.client.clone()],
            shards => shards.iter().map(Deployment::client).collect::<Result<_>>()?,
        };
        let size = format!("cache_size={bytes}");
        servers.iter().try_for_each(|server| {
            admin(server, doc! {"setParameter": 1, "wiredTigerEngineRuntimeConfig": &size})?;
            wait_for("the cache to shrink", || {
                let held = cached_bytes(&admin(server, doc! {"serverStatus": 1})?)?;
                ensure!(held <= bytes as f64, "it holds {held} bytes");
                Ok(())
            })
        })
    }

    /// The bytes that the server which clients connect to has received and sent.
    pub fn traffic(&self) -> Result<f64> {
        let status = admin(&self.client, doc! {"serverStatus": 1})?;
        let network = status.get_document("network")?;
        Ok(number(network, "bytesIn")? + number(network, "bytesOut")?)
    }
}

/// The bytes in the cache, from the reply to `serverStatus` or `collStats`.
pub fn cached_bytes(statistics: &Document) -> Result<f64> {
    let cache = statistics.get_document("wiredTiger")?.get_document("cache")?;
    number(cache, "bytes currently in the cache")
}

/// A counter, whose type depends on how large it is.
fn number(counters: &Document, name: &str) -> Result<f64> {
    match counters.get(name) {
        Some(&Bson::Int32(count)) => Some(count.into()),
        Some(&Bson::Int64(count)) => Some(count as f64),
        other => other.and_then(Bson::as_f64),
    }
    .with_context(|| format!("the server has no counter called {name:?}"))
}

fn admin(client: &Client, command: Document) -> Result<Document> {
    Ok(client.database("admin").run_command(command).run()?)
}

fn setup() -> Result<Setup> {
    // Checkpoints would add their CPU to whatever happens to be running.
    Ok(Setup::new(&Build::standard()?).with_operator().mongod_args(["--syncdelay=3600"]))
}
