//! A replica set as the check is given it, and what it asks of each member.

use anyhow::{Error, Result};
use serde::Serialize;

use crate::endpoint::Endpoint;
use crate::endpoint::feed::Time;
use crate::model::Remarks;

/// A replica set, or one shard of a cluster.
pub struct ReplicaSet {
    /// Its name.
    pub name: String,
    /// Its members that hold data. Where no majority agrees, the first is the reference.
    pub members: Vec<Member>,
    /// The version of the configuration that lists those members.
    pub config_version: i64,
    /// What the report must say about that list. It has a problem if the list may be incomplete.
    pub remarks: Remarks,
}

/// A member that holds data.
pub struct Member {
    /// Its host and port in the set's configuration.
    pub address: String,
    /// What it was when the check began.
    pub role: Role,
    /// The version of its server, if that could be asked.
    pub version: Option<String>,
    /// False if it is configured to have no index but that on `_id`.
    pub builds_indexes: bool,
    /// A connection to it alone, or why it cannot be checked.
    pub server: Result<Box<dyn Server>, String>,
}

/// A member's part in its set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It takes the writes.
    Primary,
    /// Clients can see it, and it is not known to be the primary.
    Secondary,
    /// Clients cannot see it.
    Hidden,
}

/// One member's server. Any method can fail with [`crate::endpoint::Transient`].
pub trait Server: Send + Sync {
    /// Its own collections.
    fn endpoint(&self) -> &dyn Endpoint;

    /// How far it has replicated. This fails unless it is a primary or a secondary.
    fn position(&self) -> Result<Position>;

    /// Whether one of its reads failed because its history no longer reaches back to the snapshot.
    fn is_snapshot_too_old(&self, error: &Error) -> bool;
}

/// How far a member has replicated.
#[derive(Clone, Copy, Debug)]
pub struct Position {
    /// The time of the last write that it has applied.
    pub applied: Time,
    /// The latest time that it can give a snapshot at, or `None` if it has no snapshot reads.
    pub committed: Option<Time>,
    /// The version of the set's configuration that it has.
    pub config_version: i64,
}
