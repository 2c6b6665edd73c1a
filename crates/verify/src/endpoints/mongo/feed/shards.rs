//! Direct connections to a cluster's shards, since a router cannot read their oplogs.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use bson::{RawDocument, rawdoc};
use mongodb::Client;
use mongodb::options::ClientOptions;
use parking_lot::Mutex;

use super::majority;
use super::tail::Route;
use crate::endpoint::feed::Time;
use crate::endpoints::mongo::Deployment;
use crate::endpoints::mongo::connection::{RUNTIME, plain};

/// How long to look for a shard. Often only routers can reach them, and every run then waits this long.
const SEARCH: Duration = Duration::from_secs(1);

/// A client for each shard, by its `host` in `config.shards`.
#[derive(Default)]
pub struct Clients(Mutex<BTreeMap<String, Client>>);

impl Deployment {
    /// A route to each shard that the cluster has at a time or later, by the shard's name.
    pub(super) fn shard_routes(&self, time: Time) -> Result<BTreeMap<String, Route<'_>>> {
        let command = majority::after(
            time,
            rawdoc! { "find": "shards", "maxTimeMS": majority::LONGEST_WAIT_MS },
        );
        let entries = self.connection.primary_route().collect("config", command)?;
        let mut clients = self.streams.shards.0.lock();
        let (mut current, mut routes) = (BTreeMap::new(), BTreeMap::new());
        for entry in &entries {
            let entry = RawDocument::from_bytes(entry)?;
            let host = entry.get_str("host")?;
            let client = match clients.get(host) {
                Some(client) => client.clone(),
                None => connect(self.connection.options.clone(), host)?,
            };
            current.insert(host.to_owned(), client.clone());
            let route = Route {
                connection: &self.connection,
                client,
                preference: self.connection.preference.clone(),
            };
            routes.insert(entry.get_str("_id")?.to_owned(), route);
        }
        *clients = current;
        Ok(routes)
    }
}

/// A client with the URI's credentials and TLS settings. `host` is `SET/HOST,HOST`.
fn connect(router: ClientOptions, host: &str) -> Result<Client> {
    let (set, members) = host.split_once('/').context("a shard is not a replica set")?;
    // The router's options are not reused whole, since they can name SRV records to poll.
    let mut options = ClientOptions::default();
    options.hosts = members.split(',').map(str::parse).collect::<Result<_, _>>().map_err(plain)?;
    options.repl_set_name = Some(set.to_owned());
    options.server_selection_timeout = Some(SEARCH);
    options.connect_timeout = router.connect_timeout;
    options.app_name = router.app_name;
    options.credential = router.credential;
    options.tls = router.tls;
    let _runtime = RUNTIME.enter();
    Client::with_options(options).map_err(plain)
}
