//! The `$oplog` stream: reads oplogs for the writes that make no change event up to MongoDB 6.0.
//!
//! The server does the filtering, so as a rule nothing is sent. A position is one time for every
//! shard. Its token is empty, and marks that the entries at that time have been read.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bson::{RawDocumentBuf, Timestamp, rawdoc};

use super::clock::time_field;
use super::entries::{self, Write};
use super::tail::Route;
use super::{BATCH_CHANGES, IsWanted, WIRE_VERSION_6_0, majority, unless_refused};
use crate::endpoint::feed::{Batch, Change, Cursor, HistoryLost, Position, Time};
use crate::endpoints::mongo::Deployment;
use crate::endpoints::mongo::connection::text;
use crate::model::{Namespace, Value, raw};

/// How often the oplogs are read while the engine is not waiting for them.
const POLL_EVERY: Duration = Duration::from_secs(1);
/// How long to pause when the engine is waiting and a majority has nothing new.
const AWAITED_PAUSE: Duration = Duration::from_millis(2);
/// How many seconds of oplog the first query covers.
const FIRST_WINDOW: u64 = 16;
/// A backlog is read in windows that are sized to take about this long.
const WINDOW_TAKES: Duration = Duration::from_millis(500);

pub struct OplogCursor<'a> {
    deployment: &'a Deployment,
    is_wanted: IsWanted<'a>,
    /// The oplogs, by the name of their shard.
    oplogs: BTreeMap<String, Route<'a>>,
    position: Position,
    through: Time,
    /// The last time that a majority of every set was seen to have.
    end: Time,
    /// How many seconds of oplog the next query covers.
    window: u64,
    polled_at: Instant,
}

impl Deployment {
    /// Whether the user can read the set's oplog, or that of every shard.
    pub(super) fn can_read_oplogs(&self) -> Result<bool> {
        if !self.connection.is_router() {
            return Ok(unless_refused(last_committed(&self.connection.reader_route()))?.is_some());
        }
        // A shard that is out of reach, or does not know the user, counts as unreadable.
        let Ok(oplogs) = self.shard_routes(self.streams.clock.latest()) else { return Ok(false) };
        Ok(thread::scope(|scope| {
            let tries = oplogs.values().map(|oplog| scope.spawn(|| last_committed(oplog).is_ok()));
            Vec::from_iter(tries).into_iter().all(|it| it.join().unwrap_or(false))
        }))
    }

    fn oplogs(&self, time: Time) -> Result<BTreeMap<String, Route<'_>>> {
        if self.connection.is_router() {
            self.shard_routes(time)
        } else {
            Ok(BTreeMap::from([(String::new(), self.connection.reader_route())]))
        }
    }

    /// The present names of the followed collections that have these UUIDs.
    fn names_of(&self, mut uuids: Vec<&Value>) -> Result<BTreeMap<Value, Namespace>> {
        let mut names = BTreeMap::new();
        uuids.sort();
        uuids.dedup();
        if uuids.is_empty() {
            return Ok(names);
        }
        let among = raw::object([("$in", raw::array(uuids.iter().map(|it| it.borrowed())))]);
        let filter = RawDocumentBuf::from_bytes(raw::object([("info.uuid", among)]).bytes)?;
        for database in self.followed_databases()? {
            let command = rawdoc! { "listCollections": 1, "filter": filter.clone() };
            for entry in self.connection.primary_route().collect(&database, command)? {
                let info = raw::field(&entry, "info")?.context("a collection has no info")?;
                let uuid = raw::field(info.bytes, "uuid")?.context("a collection has no UUID")?;
                let name = text(&entry, "name")?.context("a collection has no name")?;
                names.insert(uuid.owned(), Namespace::new(&database, &name));
            }
        }
        Ok(names)
    }
}

impl<'a> OplogCursor<'a> {
    pub fn open(
        deployment: &'a Deployment,
        from: &Position,
        is_wanted: IsWanted<'a>,
    ) -> Result<Self> {
        Ok(Self {
            deployment,
            is_wanted,
            oplogs: deployment.oplogs(from.time)?,
            position: from.clone(),
            through: if from.token.is_some() { from.time } else { from.time.previous() },
            end: from.time,
            window: FIRST_WINDOW,
            polled_at: Instant::now(),
        })
    }

    /// Finds how far every oplog can be read.
    fn find_end(&mut self, awaited: Option<Time>) -> Result<Time> {
        let deployment = self.deployment;
        let mut end = Time(u64::MAX);
        if deployment.connection.is_router() {
            // The list of shards is known to be whole only up to the time that it is read after.
            end = awaited.unwrap_or_default().max(deployment.streams.clock.committed());
            let oplogs = deployment.oplogs(end)?;
            ensure!(self.oplogs.keys().all(|shard| oplogs.contains_key(shard)), HistoryLost);
            self.oplogs = oplogs;
        }
        for oplog in self.oplogs.values() {
            end = end.min(last_committed(oplog)?);
        }
        Ok(end)
    }

    /// Reads the next window of every oplog.
    fn read_window(&mut self) -> Result<Vec<Change>> {
        let started = Instant::now();
        let mut until = self.end.min(Time(self.through.0.saturating_add(self.window << 32)));
        let mut writes = Vec::new();
        for oplog in self.oplogs.values() {
            let most = writes.len() + BATCH_CHANGES as usize;
            oplog.visit("local", self.query(until), |entry| {
                entries::read(entry, &mut writes)?;
                if writes.len() >= most {
                    until = time_field(entry, "ts")?;
                }
                Ok(writes.len() < most)
            })?;
            // Checked afterwards, since the oplog's start can be cut off at any moment.
            ensure!(reaches_back_to(oplog, self.position.time)?, HistoryLost);
            writes.retain(|write| write.change.time <= until);
        }
        let changes = self.changes_of(writes)?;

        if started.elapsed() > WINDOW_TAKES {
            self.window = self.window.div_ceil(2);
        } else if until < self.end {
            self.window = (self.window * 2).min(u64::from(u16::MAX));
        }
        self.through = until;
        self.position = Position { time: until, token: Some(String::new()) };
        Ok(changes)
    }

    fn query(&self, until: Time) -> RawDocumentBuf {
        let kinds = entries::silent_kinds(
            self.deployment.connection.is_router(),
            self.deployment.is_older_than(WIRE_VERSION_6_0),
        );
        let times =
            rawdoc! { "$gt": Timestamp::from(self.through), "$lte": Timestamp::from(until) };
        // Another member can answer than the one that gave the end, so this waits for that time.
        let command = rawdoc! { "find": "oplog.rs", "filter": { "ts": times, "$or": kinds }, "oplogReplay": true };
        majority::after(until, command)
    }

    /// An operation goes to the collection with its UUID, even if it names another.
    fn changes_of(&self, writes: Vec<Write>) -> Result<Vec<Change>> {
        let names = self.deployment.names_of(writes.iter().flat_map(|it| &it.uuid).collect())?;
        let named = |Write { change, uuid }| match uuid.and_then(|uuid| names.get(&uuid)) {
            Some(name) => Change { namespace: name.clone(), ..change },
            None => change,
        };
        Ok(writes.into_iter().map(named).filter(|it| (self.is_wanted)(&it.namespace)).collect())
    }
}

impl Cursor for OplogCursor<'_> {
    fn next_batch(&mut self, awaited: Option<Time>) -> Result<Batch> {
        let awaited = awaited.filter(|time| *time > self.through);
        if let Some(awaited) = awaited {
            self.deployment.hasten(awaited, self.deployment.streams.clock.committed());
        }
        let has_backlog = self.position.token.is_some() && self.through < self.end;
        let mut changes = Vec::new();
        if awaited.is_some() || has_backlog || self.polled_at.elapsed() >= POLL_EVERY {
            self.end = self.find_end(awaited)?;
            self.polled_at = Instant::now();
            if self.end > self.through {
                changes = self.read_window()?;
            } else if awaited.is_some() {
                thread::sleep(AWAITED_PAUSE);
            }
        }
        let position = self.position.clone();
        Ok(Batch { changes, position, through: self.through, sent: self.end })
    }
}

/// The time of the last entry that a majority of the set has.
fn last_committed(oplog: &Route) -> Result<Time> {
    time_field(&outermost_entry(oplog, -1)?, "ts")
}

/// Whether an oplog has all its entries from a time on. That of a new shard starts later.
fn reaches_back_to(oplog: &Route, time: Time) -> Result<bool> {
    let first = outermost_entry(oplog, 1)?;
    let message = raw::field(&first, "o")?.map(|it| text(it.bytes, "msg")).transpose()?.flatten();
    let is_no_op = text(&first, "op")?.as_deref() == Some("n");
    Ok(time_field(&first, "ts")? <= time
        || is_no_op && message.as_deref() == Some("initiating set"))
}

/// An oplog's first entry for a direction of 1, and its last for -1.
fn outermost_entry(oplog: &Route, direction: i32) -> Result<Vec<u8>> {
    let command = rawdoc! {
        "find": "oplog.rs",
        "sort": { "$natural": direction },
        "projection": { "ts": 1, "op": 1, "o.msg": 1 },
        "limit": 1,
        "singleBatch": true,
        "readConcern": { "level": "majority" },
        "maxTimeMS": majority::LONGEST_WAIT_MS,
    };
    oplog.collect("local", command)?.pop().context("the oplog is empty")
}
