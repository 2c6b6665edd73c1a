//! Whether a deployment is keeping up with its own work. It takes no privilege to tell.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use bson::{Document, doc};
use futures_util::future::join_all;
use mongodb::Client;
use mongodb::options::{ClientOptions, ServerAddress};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::connection::RUNTIME;
use super::request::Request;
use super::{Deployment, topology};
use crate::endpoint::Health;

/// A member that takes longer to describe itself is left out.
const MEMBER_TIMEOUT: Duration = Duration::from_millis(500);

/// A client for each member that has been asked, by its address.
#[derive(Default)]
pub struct Members(Mutex<BTreeMap<String, Client>>);

impl Deployment {
    pub(super) fn read_health(&self) -> Result<Health> {
        let started = Instant::now();
        // Unlike a ping, this waits its turn for the storage engine, and on every shard.
        let command = doc! { "listDatabases": 1, "nameOnly": true, "authorizedDatabases": true };
        self.connection.probe("admin", command)?;
        let response = started.elapsed();
        let sets = self.replica_sets().unwrap_or_default();
        let lags = RUNTIME.block_on(join_all(sets.iter().map(|set| self.lag(set))));
        Ok(Health {
            response,
            replication_lag: lags.into_iter().flatten().max().unwrap_or_default(),
        })
    }

    /// The members of each replica set. Hidden and delayed ones are meant to lag, and are not listed.
    fn replica_sets(&self) -> Result<Vec<Vec<String>>> {
        if !self.connection.is_router() {
            let hello = self.connection.probe("admin", doc! { "isMaster": 1 })?;
            return Ok(vec![topology::visible_members(&hello)]);
        }
        let command = doc! { "find": "shards", "batchSize": i32::MAX, "singleBatch": true };
        let reply = self.connection.probe("config", command)?;
        let shards = topology::documents(reply.get_document("cursor")?, "firstBatch");
        Ok(shards.map(topology::shard_members).collect())
    }

    /// How far the last write of the furthest secondary is behind the primary's.
    async fn lag(&self, set: &[String]) -> Option<Duration> {
        if set.len() < 2 {
            return None;
        }
        let hellos = join_all(set.iter().map(|address| self.hello_of(address))).await;
        let last_writes = |role| {
            let members =
                hellos.iter().flatten().filter(move |it| it.get_bool(role).unwrap_or(false));
            members.filter_map(|it| {
                it.get_document("lastWrite").ok()?.get_datetime("lastWriteDate").ok()
            })
        };
        last_writes("ismaster").max()?.checked_duration_since(*last_writes("secondary").min()?)
    }

    async fn hello_of(&self, address: &str) -> Option<Document> {
        let known = self.members.0.lock().get(address).cloned();
        let client = match known {
            Some(client) => client,
            None => {
                let client = self.member(ServerAddress::parse(address).ok()?)?;
                self.members.0.lock().insert(address.into(), client.clone());
                client
            }
        };
        let admin = client.database("admin");
        let command = doc! { "isMaster": 1 };
        let (request, started) = (Request::short("admin", &command), Instant::now());
        let reply = timeout(MEMBER_TIMEOUT, admin.run_command(command)).await.ok();
        request.log(address, started, reply.as_ref());
        reply?.ok()
    }

    /// A client that sends no credentials.
    fn member(&self, address: ServerAddress) -> Option<Client> {
        let options = ClientOptions::builder()
            .hosts(vec![address])
            .direct_connection(true)
            .tls(self.connection.tls.clone())
            .app_name("bsonhash".to_owned());
        Client::with_options(options.build()).ok()
    }
}
