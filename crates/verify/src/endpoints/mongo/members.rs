//! Finds the members of a replica set or of a cluster's shards, and connects to each one directly.
//!
//! `hello` leaves out hidden members, so the list comes from `replSetGetConfig`. Any member can
//! answer that, so a set needs no primary to be checked.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use anyhow::{Context, Error, Result, bail, ensure};
use bson::{Bson, Document, doc};
use mongodb::options::{ClientOptions, ServerAddress};

use super::connection::{Connection, RUNTIME, plain};
use super::failure::{Refused, SNAPSHOT_TOO_OLD, advise_if_denied};
use super::{Deployment, MongoSettings, WIRE_VERSION_5_0, topology, uri};
use crate::endpoint::Endpoint;
use crate::endpoint::feed::Time;
use crate::members::{Member, Position, ReplicaSet, Role, Server};
use crate::model::{Code, Remarks};
use crate::runtime::{Machine, Runtime};

/// How many servers are connected to at once.
const CONNECTING: NonZeroUsize = NonZeroUsize::new(8).unwrap();

const SHARD_ADVICE: &str = "a shard's members do not know the users that were created through \
    mongos, so the URI's user must also exist on each shard";

/// What a URI leads to.
pub struct ReplicaSets {
    /// The replica set, or each shard of the cluster.
    pub sets: Vec<ReplicaSet>,
    /// The database in the URI's path.
    pub database: Option<String>,
    /// The mongos that listed the shards, if the URI leads to a cluster.
    router: Option<Deployment>,
    shard_names: BTreeSet<String>,
}

impl ReplicaSets {
    /// Lists a cluster's shards again, and gives what the report must say if they have changed.
    /// Chunks may have moved to a new shard, whose members were not compared.
    pub fn recheck_shards(&self) -> Remarks {
        let mut remarks = Remarks::default();
        let Some(router) = &self.router else { return remarks };
        // The connection has been idle for the whole check, and may have been closed.
        match list_shards(router).or_else(|_| list_shards(router)) {
            Ok(shards) => {
                for name in shard_names(&shards).symmetric_difference(&self.shard_names) {
                    let change = if self.shard_names.contains(name) { "removed" } else { "added" };
                    remarks
                        .add(Code::Redefined, format!("shard {name} was {change} during the run"));
                }
            }
            Err(error) => remarks.add_failure(&error.context("cannot list the shards again")),
        }
        remarks
    }
}

/// Connects to every member that holds data. One that cannot be reached is listed with the reason.
///
/// `address` may hold a password, so no error repeats it.
pub fn connect_members(address: &str, settings: &MongoSettings) -> Result<ReplicaSets> {
    let options = RUNTIME.block_on(uri::parse(address))?.options;
    let connector = Connector { options: &options, settings };
    let seeds = connector.connect_all(options.hosts.iter().map(ServerAddress::to_string));
    let first = first_reached(&seeds)?;
    let database = options.default_database.clone().filter(|name| name != "admin");
    if first.connection.is_router() {
        let shards = list_shards(first)?;
        let sets = in_parallel(&shards, |shard| connector.shard(shard));
        let router = seeds.into_values().flatten().find(|server| server.connection.is_router());
        return Ok(ReplicaSets { sets, database, router, shard_names: shard_names(&shards) });
    }
    let name = set_name(first).map(str::to_owned)?;
    if let Some(wanted) = options.repl_set_name.as_ref().filter(|wanted| **wanted != name) {
        bail!("the URI's replicaSet is {wanted}, and its hosts are members of {name}");
    }
    let sets = vec![connector.replica_set(&name, seeds)?];
    Ok(ReplicaSets { sets, database, router: None, shard_names: BTreeSet::new() })
}

fn list_shards(router: &Deployment) -> Result<Vec<Document>> {
    let reply = router.connection.admin_command(doc! { "listShards": 1 });
    let advice = "listing the shards takes the listShards action, which clusterMonitor has";
    let reply = reply.map_err(|error| advise_if_denied(error, advice))?;
    Ok(topology::documents(&reply, "shards").cloned().collect())
}

fn shard_names(shards: &[Document]) -> BTreeSet<String> {
    shards.iter().map(|shard| shard.get_str("_id").unwrap_or_default().into()).collect()
}

/// The outcome of connecting to each of some addresses.
type Servers = BTreeMap<String, Result<Deployment>>;

/// Reaches servers with a URI's credentials and TLS settings.
struct Connector<'a> {
    options: &'a ClientOptions,
    settings: &'a MongoSettings,
}

impl Connector<'_> {
    fn connect_all(&self, addresses: impl IntoIterator<Item = String>) -> Servers {
        let addresses = Vec::from_iter(addresses);
        let servers = in_parallel(&addresses, |address| {
            let options = uri::for_one_server(self.options, address.parse().map_err(plain)?);
            Deployment::over(Connection::to_one_server(options, self.settings)?, self.settings)
        });
        addresses.into_iter().zip(servers).collect()
    }

    /// A shard that cannot be reached has no members, and a problem.
    fn shard(&self, shard: &Document) -> ReplicaSet {
        let host = shard.get_str("host").unwrap_or_default();
        let name = host.split_once('/').map_or(host, |(name, _)| name);
        let seeds = self.connect_all(topology::shard_members(shard));
        self.replica_set(name, seeds).unwrap_or_else(|error| {
            let mut remarks = Remarks::default();
            remarks.add_failure(&error);
            if self.options.credential.is_some() {
                remarks.add(Code::NotCompared, SHARD_ADVICE);
            }
            ReplicaSet { name: name.into(), members: Vec::new(), config_version: 0, remarks }
        })
    }

    fn replica_set(&self, name: &str, mut servers: Servers) -> Result<ReplicaSet> {
        set_name(first_reached(&servers)?)?;
        let mut remarks = Remarks::default();
        // A seed can be out of date, so the members that it names are asked too.
        let mut config = newest_config(name, &servers, &mut remarks)?;
        loop {
            let unknown = data_members(&config).map(host).filter(|it| !servers.contains_key(it));
            let added = self.connect_all(Vec::from_iter(unknown));
            if added.is_empty() {
                break;
            }
            servers.extend(added);
            config = newest_config(name, &servers, &mut remarks)?;
        }
        let member = |entry| member(name, entry, servers.remove(&host(entry)));
        let mut members = Vec::from_iter(data_members(&config).map(member));
        members.sort_by_key(|member| member.role);
        for member in members.iter().filter(|member| !member.builds_indexes) {
            let text =
                format!("{} builds no indexes, so its own were not compared", member.address);
            remarks.add(Code::NotCompared, text);
        }
        let config_version = integer(&config, "version");
        Ok(ReplicaSet { name: name.into(), members, config_version, remarks })
    }
}

fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    (&Machine::default() as &dyn Runtime).map(CONNECTING, items, work)
}

fn first_reached(servers: &Servers) -> Result<&Deployment> {
    let errors = servers.values().filter_map(|server| server.as_ref().err());
    let errors = BTreeSet::from_iter(errors.map(|error| format!("{error:#}")));
    let reached = || servers.values().flatten();
    // A member may be running as a standalone for maintenance.
    let first = reached().find(|server| set_name(server).is_ok()).or_else(|| reached().next());
    first.ok_or_else(|| Error::msg(Vec::from_iter(errors).join("; ")))
}

fn set_name(server: &Deployment) -> Result<&str> {
    let name = server.connection.hello.get_str("setName").ok();
    name.with_context(|| format!("{} is not a member of a replica set", server.connection.hosts))
}

/// The newest configuration that any server has. If none will show it, this makes one of the
/// members that `hello` lists, and `remarks` gets a problem.
fn newest_config(name: &str, servers: &Servers, remarks: &mut Remarks) -> Result<Document> {
    let in_set = servers.values().flatten().filter(|it| set_name(it).is_ok_and(|it| it == name));
    let (in_set, mut configs, mut failure) = (Vec::from_iter(in_set), Vec::new(), None);
    for server in &in_set {
        match server.connection.admin_command(doc! { "replSetGetConfig": 1 }) {
            Ok(reply) => configs.push(reply.get_document("config")?.clone()),
            Err(error) => failure = Some(error),
        }
    }
    if let Some(config) = configs.into_iter().max_by_key(|config| integer(config, "version")) {
        return Ok(config);
    }
    let failure = failure.with_context(|| format!("no server is a member of {name}"))?;
    let advice = "that takes the replSetGetConfig action, which clusterMonitor has";
    remarks.add_failure(&advise_if_denied(failure, advice).context("cannot list hidden members"));
    let hello = &in_set[0].connection.hello;
    let members = topology::visible_members(hello).into_iter().map(|host| doc! { "host": host });
    Ok(doc! { "version": integer(hello, "setVersion"), "members": Vec::from_iter(members) })
}

/// A configuration's entries for all members but the arbiters, which hold no data.
fn data_members(config: &Document) -> impl Iterator<Item = &Document> {
    topology::documents(config, "members").filter(|it| !it.get_bool("arbiterOnly").unwrap_or(false))
}

fn host(entry: &Document) -> String {
    entry.get_str("host").unwrap_or_default().into()
}

fn integer(document: &Document, name: &str) -> i64 {
    let number = |value: &Bson| value.as_i64().or(value.as_i32().map(i64::from));
    document.get(name).and_then(number).unwrap_or(0)
}

/// The member that an entry of the configuration describes.
fn member(set: &str, entry: &Document, server: Option<Result<Deployment>>) -> Member {
    let address = host(entry);
    let server = server.context("the configuration lists it twice").flatten();
    let reached = server.as_ref().ok().map(|server| &server.connection);
    let is_primary = reached.is_some_and(|it| it.hello.get_bool("ismaster").unwrap_or(false));
    let build = reached.and_then(|it| it.admin_command(doc! { "buildInfo": 1 }).ok());
    let delay = integer(entry, "secondaryDelaySecs").max(integer(entry, "slaveDelay"));
    let server = server.and_then(|deployment| {
        ensure!(delay == 0, "it is delayed by {delay} s on purpose");
        let server = MemberServer { deployment, set: set.into(), address: address.clone() };
        server.position_in(&server.deployment.connection.hello)?;
        Ok(Box::new(server) as Box<dyn Server>)
    });
    Member {
        role: match entry.get_bool("hidden") {
            Ok(true) => Role::Hidden,
            _ if is_primary && server.is_ok() => Role::Primary,
            _ => Role::Secondary,
        },
        version: build.and_then(|build| build.get_str("version").ok().map(Into::into)),
        builds_indexes: entry.get_bool("buildIndexes").unwrap_or(true),
        server: server.map_err(|error| format!("{error:#}")),
        address,
    }
}

/// A direct connection, and the member that it is meant to reach.
struct MemberServer {
    deployment: Deployment,
    set: String,
    address: String,
}

impl MemberServer {
    fn position_in(&self, hello: &Document) -> Result<Position> {
        let is_in_set = hello.get_str("setName").is_ok_and(|name| name == self.set);
        ensure!(is_in_set, "it is not running as a member of {}", self.set);
        // Two names can lead to one server, which would then be compared with itself.
        let own_name = hello.get_str("me")?;
        ensure!(own_name.eq_ignore_ascii_case(&self.address), "its address leads to {own_name}");
        ensure!(
            hello.get_bool("ismaster")? || hello.get_bool("secondary")?,
            "it is neither the primary nor a secondary, as during an initial sync or a rollback"
        );
        let last_write = hello.get_document("lastWrite").context("it has no last write")?;
        let time = |name| {
            let time = last_write.get_document(name).and_then(|it| it.get_timestamp("ts"));
            time.map(Time::from)
        };
        let applied = time("opTime")?;
        let committed = time("majorityOpTime").unwrap_or_default().min(applied);
        Ok(Position {
            applied,
            committed: (!self.deployment.is_older_than(WIRE_VERSION_5_0)).then_some(committed),
            config_version: integer(hello, "setVersion"),
        })
    }
}

impl Server for MemberServer {
    fn endpoint(&self) -> &dyn Endpoint {
        &self.deployment
    }

    fn position(&self) -> Result<Position> {
        self.position_in(&self.deployment.connection.admin_command(doc! { "isMaster": 1 })?)
    }

    fn is_snapshot_too_old(&self, error: &Error) -> bool {
        error.downcast_ref::<Refused>().is_some_and(|refused| refused.code == SNAPSHOT_TOO_OLD)
    }
}
