//! A connection to a deployment's primary, for a caller that also sends commands of its own. It
//! shares the handling of URIs, stalls and errors. This crate itself only reads.

use anyhow::{Error, Result, ensure};
use bson::doc;
use mongodb::Client;

use super::connection::{RUNTIME, classified, plain};
use super::ranges::{Layout, has_odd_keys};
use super::request::{Reply, Request};
use super::{Deployment, MongoSettings, ReadFrom, WIRE_VERSION_5_0, topology};
use crate::endpoint::Endpoint;
use crate::model::{Namespace, Value};
use crate::request_log::Outcome;

/// A deployment whose reads all go to its primary, or through a mongos to the shards' primaries.
pub struct Primary(Deployment);

/// The result of a caller's own operation, whose size is not known here.
struct Unmeasured<T>(T);

impl<T> Reply for Unmeasured<T> {
    fn measure(&self) -> Option<Outcome> {
        None
    }
}

impl Primary {
    /// Connects, whatever the URI's read preference. No error repeats the URI's secrets.
    pub fn connect(uri: &str, settings: &MongoSettings) -> Result<Self> {
        let settings = MongoSettings { read_from: Some(ReadFrom::Primary), ..settings.clone() };
        let deployment = Deployment::connect(uri, &settings)?;
        ensure!(
            !deployment.connection.reads_secondaries,
            "this member is a secondary; name its primary, or leave out directConnection"
        );
        Ok(Self(deployment))
    }

    /// The deployment, to read from.
    pub fn endpoint(&self) -> &dyn Endpoint {
        &self.0
    }

    /// Whether it is a sharded cluster.
    pub fn is_router(&self) -> bool {
        self.0.connection.is_router()
    }

    /// Whether it is a shard or a config server, reached without a mongos.
    pub fn is_part_of_cluster(&self) -> bool {
        // The greeting needs no privilege. A config server's has the first of these fields, a shard's
        // before 5.0 the second, and a later shard's the third.
        let marks = ["configsvr", "$configServerState", "isImplicitDefaultMajorityWC"];
        !self.is_router() && marks.iter().any(|mark| self.0.connection.hello.contains_key(mark))
    }

    /// Whether it is a lone server, outside any replica set.
    pub fn is_standalone(&self) -> bool {
        self.0.feed().is_none()
    }

    /// Whether it is MongoDB 4.x.
    pub fn is_before_5_0(&self) -> bool {
        self.0.is_older_than(WIRE_VERSION_5_0)
    }

    /// What it is known by: the hosts in its URI, its members, and the process that greeted us. Two
    /// URIs that spell one deployment's address differently still share some of these.
    pub fn names(&self) -> Vec<String> {
        let connection = &self.0.connection;
        let mut names = topology::visible_members(&connection.hello);
        names.extend(connection.hosts.split(',').map(String::from));
        names.extend(connection.srv_name.clone());
        names.extend(topology::process(&connection.hello));
        names
    }

    /// A new client with the URI's settings, which servers list under that application's name.
    pub fn client(&self, application: &str) -> Result<Client> {
        let mut options = self.0.connection.options.clone();
        options.app_name = Some(application.into());
        options.selection_criteria = None;
        RUNTIME.block_on(async { Client::with_options(options) }).map_err(plain)
    }

    /// Waits for an operation on a collection, and abandons it as [stalled](crate::endpoint::Stalled)
    /// after the stall timeout. Messages call it `what`.
    pub fn wait<T>(
        &self,
        what: &str,
        name: &Namespace,
        operation: impl Future<Output = T>,
    ) -> Result<T> {
        let request = Request::short(&name.database, &doc! { what: &name.collection });
        let operation = async { Ok(Unmeasured(operation.await)) };
        let outcome = RUNTIME.block_on(self.0.connection.within_deadline(&request, operation))?;
        Ok(outcome.map_err(plain)?.0)
    }

    /// One of the driver's errors in few words. It is [transient](crate::endpoint::Transient) if
    /// trying again may cure it. It has the server's message, which for a write can quote a document.
    pub fn explain(error: mongodb::error::Error) -> Error {
        classified(error)
    }

    /// Whether a value holds an array with other keys than "0", "1" and so on. Such a value must not
    /// be put in a query, since a server can then seek it in an index for ever.
    pub fn is_unsafe_in_query(value: &Value) -> bool {
        has_odd_keys(value)
    }

    /// Queries that between them find the documents with these `_id`s, and those whose `_id`s a
    /// server holds equal to them.
    pub fn queries_for(&self, keys: &[Value], is_clustered: bool) -> Vec<Value> {
        let layout = if is_clustered { Layout::Clustered } else { Layout::Indexed };
        layout.points(keys, self.is_router()).map(|(query, _)| query).collect()
    }
}
