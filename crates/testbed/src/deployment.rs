//! Standalones, replica sets and sharded clusters.

use std::time::Duration;

use anyhow::{Result, ensure};
use bson::doc;
use mongodb::sync::Client;

use crate::node::Role;
use crate::{Node, Setup, wait_for};

/// Running servers. They end when this is dropped.
pub struct Deployment {
    /// What clients connect to: a standalone, a set's members with the primary first, or a mongos.
    pub nodes: Vec<Node>,
    /// A sharded cluster's shards, which are called `shard0`, `shard1` and so on.
    pub shards: Vec<Deployment>,
    /// A sharded cluster's config servers.
    pub config: Option<Box<Deployment>>,
    set_name: Option<String>,
}

impl Setup {
    /// One `mongod`.
    pub fn standalone(&self) -> Result<Deployment> {
        Deployment::of_one(Node::spawn(self, Role::Mongod(Vec::new()))?)
    }

    /// A replica set of this many members.
    pub fn replica_set(&self, members: usize) -> Result<Deployment> {
        Deployment::replica_set(&vec![self.clone(); members])
    }

    /// A `mongos`, a config server and this many shards of one member.
    pub fn sharded(&self, shards: usize) -> Result<Deployment> {
        Deployment::sharded(self, &vec![vec![self.clone()]; shards])
    }
}

impl Deployment {
    /// A replica set with a member for each setup. The first is primary until [`Self::elect`]
    /// chooses another.
    pub fn replica_set(members: &[Setup]) -> Result<Self> {
        let mut set = Self::spawn_set("set", members, &[])?;
        set.initiate(false)?;
        set.wait_until_healthy()?;
        Ok(set)
    }

    /// A sharded cluster whose `mongos` and config server follow `router`, with a replica set for
    /// each list in `shards`.
    pub fn sharded(router: &Setup, shards: &[Vec<Setup>]) -> Result<Self> {
        let mut config = Self::spawn_set("config", std::slice::from_ref(router), &["--configsvr"])?;
        let spawn_shard = |(index, members): (usize, &Vec<Setup>)| {
            Self::spawn_set(&format!("shard{index}"), members, &["--shardsvr"])
        };
        let mut shards = shards.iter().enumerate().map(spawn_shard).collect::<Result<Vec<_>>>()?;
        config.initiate(true)?;
        shards.iter_mut().try_for_each(|shard| shard.initiate(false))?;
        config.wait_until_healthy()?;

        let role = Role::Mongos { config_servers: config.seed_list() };
        let mut cluster = Self::of_one(Node::spawn(router, role)?)?;
        let admin = cluster.client()?.database("admin");
        for shard in &shards {
            shard.wait_until_healthy()?;
            let add = doc! {"addShard": shard.seed_list(), "name": &shard.set_name};
            wait_for("a shard to be added", || Ok(admin.run_command(add.clone()).run()?))?;
        }
        (cluster.shards, cluster.config) = (shards, Some(Box::new(config)));
        Ok(cluster)
    }

    /// The connection string. It has options, so more can follow after `&`.
    pub fn uri(&self) -> String {
        match &self.set_name {
            Some(name) => self.nodes[0].setup().uri(&self.hosts(), &format!("replicaSet={name}")),
            None => self.nodes[0].setup().uri(&self.hosts(), "appName=testbed"),
        }
    }

    /// A new client of the whole deployment.
    pub fn client(&self) -> Result<Client> {
        Ok(Client::with_uri_str(self.uri())?)
    }

    /// Writes everything to disk, which leaves the servers nothing to do while they are measured.
    pub fn checkpoint(&self) -> Result<()> {
        self.client()?.database("admin").run_command(doc! {"fsync": 1}).run()?;
        Ok(())
    }

    /// Every server, with the shards' and the config servers.
    pub fn all_nodes(&mut self) -> impl Iterator<Item = &mut Node> {
        let parts = self.shards.iter_mut().chain(self.config.as_deref_mut());
        self.nodes.iter_mut().chain(parts.flat_map(|part| &mut part.nodes))
    }

    /// The CPU time that all the processes have used, with the shards' and the config servers'.
    pub fn cpu_time(&self) -> Result<Duration> {
        let parts = self.shards.iter().chain(self.config.as_deref());
        self.nodes.iter().map(Node::cpu_time).chain(parts.map(Self::cpu_time)).sum()
    }

    /// Waits until a replica set has a primary and its other members are secondaries.
    pub fn wait_until_healthy(&self) -> Result<()> {
        let clients = self.nodes.iter().map(Node::client).collect::<Result<Vec<_>>>()?;
        wait_for("a healthy replica set", || {
            let mut primaries = 0;
            for client in &clients {
                let state = client.database("admin").run_command(doc! {"isMaster": 1}).run()?;
                let is_primary = state.get_bool("ismaster")?;
                ensure!(is_primary || state.get_bool("secondary")?, "a member is not up: {state}");
                primaries += usize::from(is_primary);
            }
            ensure!(primaries == 1, "{primaries} primaries");
            Ok(())
        })
    }

    fn of_one(mut node: Node) -> Result<Self> {
        node.wait_until_listening()?;
        Ok(Self { nodes: vec![node], shards: Vec::new(), config: None, set_name: None })
    }

    fn spawn_set(name: &str, members: &[Setup], role: &[&str]) -> Result<Self> {
        let spawn = |setup| {
            let arguments = ["--replSet", name].into_iter().chain(role.iter().copied());
            Node::spawn(setup, Role::Mongod(arguments.map(str::to_owned).collect()))
        };
        let nodes = members.iter().map(spawn).collect::<Result<_>>()?;
        Ok(Self { nodes, shards: Vec::new(), config: None, set_name: Some(name.to_owned()) })
    }

    fn initiate(&mut self, is_config_set: bool) -> Result<()> {
        self.nodes.iter_mut().try_for_each(Node::wait_until_listening)?;
        let member = |(id, node): (i32, &Node)| doc! {"_id": id, "host": node.address()};
        let members: Vec<_> = (0..).zip(&self.nodes).map(member).collect();
        // With a day's timeout, elections happen only when a test asks, however busy the machine.
        let settings = doc! {"electionTimeoutMillis": 86_400_000, "heartbeatIntervalMillis": 250};
        let config = doc! {
            "_id": &self.set_name, "configsvr": is_config_set, "members": members,
            "settings": settings,
        };
        let admin = self.nodes[0].client()?.database("admin");
        admin.run_command(doc! {"replSetInitiate": config}).run()?;
        self.elect(0)
    }

    /// Makes a replica set's member the primary. Nothing else starts an election.
    pub fn elect(&self, member: usize) -> Result<()> {
        let admin = self.nodes[member].client()?.database("admin");
        wait_for("an election", || {
            let state = admin.run_command(doc! {"isMaster": 1}).run()?;
            if !state.get_bool("ismaster")? {
                admin.run_command(doc! {"replSetStepUp": 1}).run()?;
                anyhow::bail!("the member is not yet writable: {state}");
            }
            Ok(())
        })
    }

    fn hosts(&self) -> String {
        self.nodes.iter().map(Node::address).collect::<Vec<_>>().join(",")
    }

    fn seed_list(&self) -> String {
        format!("{}/{}", self.set_name.as_deref().unwrap_or_default(), self.hosts())
    }
}
