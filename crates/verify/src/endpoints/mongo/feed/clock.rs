//! A deployment's time, and its elections.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bson::oid::ObjectId;
use bson::{Document, RawDocument, Timestamp, doc};
use parking_lot::Mutex;

use crate::endpoint::Transient;
use crate::endpoint::feed::{NotPrimary, Time};
use crate::endpoints::mongo::Deployment;
use crate::model::raw;

/// How often shards are asked again to move on to the same time.
const HASTEN_EVERY: Duration = Duration::from_millis(250);

/// The times that a deployment has given.
#[derive(Default)]
pub struct Clock {
    /// The last answer to `now`.
    latest: AtomicU64,
    /// The latest time that a majority of every replica set is known to have.
    committed: AtomicU64,
    elections: Mutex<Elections>,
    /// The time that shards were last asked to move past, and when.
    hastened: Mutex<Option<(Time, Instant)>>,
}

/// The `electionId`s that primaries have given. They grow with the set's term.
#[derive(Default)]
struct Elections {
    first: Option<ObjectId>,
    latest: Option<ObjectId>,
}

impl Clock {
    pub fn latest(&self) -> Time {
        Time(self.latest.load(SeqCst))
    }

    pub fn committed(&self) -> Time {
        Time(self.committed.load(SeqCst))
    }

    pub fn note_committed(&self, time: Time) {
        self.committed.fetch_max(time.0, SeqCst);
    }

    pub fn election(&self) -> Option<ObjectId> {
        self.elections.lock().latest
    }
}

impl Deployment {
    /// Whether a replica set has held an election between the first reading of its time and the last.
    pub fn primary_changed(&self) -> bool {
        let elections = self.streams.clock.elections.lock();
        elections.first != elections.latest
    }

    /// A time that no write so far comes after.
    pub(super) fn read_clock(&self) -> Result<Time> {
        let time = if self.connection.is_router() {
            // A router knows only the times that it has heard of, and this has it ask every shard.
            let ask = doc! { "listDatabases": 1, "nameOnly": true, "authorizedDatabases": true };
            let reply = self.connection.admin_command(ask)?;
            reply.get_document("$clusterTime").and_then(|it| it.get_timestamp("clusterTime"))
        } else {
            let reply = self.greet_primary()?;
            if !reply.get_bool("ismaster")? {
                // A direct connection stays with a member that steps down, whose time can then lag.
                ensure!(!self.connection.is_pinned, NotPrimary);
                bail!(Transient("the primary has stepped down".into()));
            }
            reply.get_timestamp("operationTime")
        };
        let time = Time::from(time.context("the server did not give its time")?);
        self.streams.clock.latest.store(time.0, SeqCst);
        Ok(time)
    }

    /// Asks a replica set's primary to describe itself, and notes its election.
    pub(super) fn greet_primary(&self) -> Result<Document> {
        let reply = self.connection.admin_command(doc! { "isMaster": 1 })?;
        if let Ok(election) = reply.get_object_id("electionId") {
            let mut elections = self.streams.clock.elections.lock();
            elections.first.get_or_insert(election);
            elections.latest = Some(election);
        }
        Ok(reply)
    }

    /// Has every shard's oplog move past a time. `heard` is a time that the router has given.
    ///
    /// A router's stream waits for every shard, and an idle one writes a no-op only every ten
    /// seconds. Asked to read at a time that it has not reached, it writes one at once.
    pub(super) fn hasten(&self, awaited: Time, heard: Time) {
        if !self.connection.is_router() {
            return;
        }
        let mut hastened = self.streams.clock.hastened.lock();
        if hastened.is_some_and(|(time, at)| time >= awaited && at.elapsed() < HASTEN_EVERY) {
            return;
        }
        // A router refuses a time that its clock has not reached. The first no-op moves that on.
        // After a failure the streams only take longer.
        if heard > awaited || self.reach(awaited).is_ok_and(|clock| clock > awaited) {
            let _ = self.reach(awaited.next());
        }
        *hastened = Some((awaited, Instant::now()));
    }
}

impl Time {
    pub(super) fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub(super) fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(u64::from(timestamp.time) << 32 | u64::from(timestamp.increment))
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        Self { time: (time.0 >> 32) as u32, increment: time.0 as u32 }
    }
}

/// A timestamp in a document that may also hold users' values.
pub fn time_field(document: &[u8], name: &str) -> Result<Time> {
    let value = raw::field(document, name)?.with_context(|| format!("a reply has no {name}"))?;
    Ok(Time(u64::from_le_bytes(value.bytes.try_into()?)))
}

/// The server's clock when it sent a reply.
pub fn sent_at(reply: &RawDocument) -> Option<Time> {
    let time = reply.get_document("$clusterTime").and_then(|it| it.get_timestamp("clusterTime"));
    time.ok().map(Time::from)
}
