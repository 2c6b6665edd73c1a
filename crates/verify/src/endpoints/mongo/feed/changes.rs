//! Reads a change stream, on one database or on all of them.

use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result};
use bson::raw::cstr;
use bson::{RawDocument, Timestamp, rawdoc};

use super::clock::sent_at;
use super::events::{self, Token};
use super::tail::{Tail, results};
use super::{BATCH_CHANGES, IsWanted, WIRE_VERSION_6_0, majority};
use crate::endpoint::Transient;
use crate::endpoint::feed::{Batch, Change, Cursor, HistoryLost, Position, Time};
use crate::endpoints::mongo::Deployment;
use crate::endpoints::mongo::failure::{Refused, advise_if_denied};

/// How long a server holds back an empty reply. The end of a run waits this long at least once.
const QUIET: Duration = Duration::from_millis(5);
/// How long a router that has just given events is asked for more. It answers with none while its
/// shards prepare their next batches.
const REFILL: Duration = Duration::from_millis(100);
/// With this many events in a reply, more are probably waiting.
const BACKLOG_EVENTS: usize = 1000;
/// How a server says that a stream cannot go on from a position: 4.2's codes, then later ones.
const HISTORY_LOST: [i32; 5] = [40576, 40585, 40615, 280, 286];

pub struct ChangeCursor<'a> {
    deployment: &'a Deployment,
    database: Option<String>,
    is_wanted: IsWanted<'a>,
    tail: Tail<'a>,
    /// Whether the next reply is the one that opened the cursor, which has read no oplog.
    is_opening: bool,
    /// Whether the last reply had events.
    is_busy: bool,
    position: Position,
    through: Time,
    sent: Time,
}

impl<'a> ChangeCursor<'a> {
    pub fn open(
        deployment: &'a Deployment,
        database: Option<&str>,
        from: &Position,
        is_wanted: IsWanted<'a>,
    ) -> Result<Self> {
        let latest = deployment.streams.clock.latest();
        let tail = deployment.open_stream(database, from, from.time.max(latest), BATCH_CHANGES)?;
        deployment.connection.end_outage();
        deployment.check_continuity(from)?;
        deployment.check_majority_reads(database)?;
        Ok(Self {
            deployment,
            database: database.map(Into::into),
            is_wanted,
            tail,
            is_opening: true,
            is_busy: false,
            position: from.clone(),
            through: from.time.previous(),
            sent: from.time.max(latest),
        })
    }

    /// Asks the server for more, once.
    fn pull(&mut self) -> Result<Vec<Change>> {
        match self.tail.pull().map_err(explained)? {
            Some(reply) => self.read(reply.as_raw_document()),
            // A stream ends when its database is dropped.
            None => {
                let (database, from) = (self.database.as_deref(), &self.position);
                self.tail =
                    self.deployment.open_stream(database, from, from.time, BATCH_CHANGES)?;
                self.is_opening = true;
                Ok(Vec::new())
            }
        }
    }

    fn read(&mut self, reply: &RawDocument) -> Result<Vec<Change>> {
        let (mut changes, mut count) = (Vec::new(), 0);
        for event in results(reply)? {
            count += 1;
            events::read(event?, &mut changes)?;
        }
        // The engine rests after a batch with no changes, which would let a backlog grow.
        if count < BACKLOG_EVENTS {
            changes.retain(|change| (self.is_wanted)(&change.namespace));
        }

        let (connection, clock) = (&self.deployment.connection, &self.deployment.streams.clock);
        self.position = events::position(reply, clock.election())?;
        let time = self.position.time;
        // A transaction's changes share one time, so more can follow at the position's own,
        // unless a replica set has just read its oplog to the end.
        let is_at_end = count == 0 && !self.is_opening && !connection.is_router();
        self.through = self.through.max(if is_at_end { time } else { time.previous() });
        self.sent = sent_at(reply).unwrap_or(time);
        (self.is_opening, self.is_busy) = (false, count > 0);
        clock.note_committed(time);
        connection.end_outage();
        Ok(changes)
    }
}

impl Cursor for ChangeCursor<'_> {
    fn next_batch(&mut self, awaited: Option<Time>) -> Result<Batch> {
        if let Some(awaited) = awaited.filter(|time| *time > self.through) {
            self.deployment.hasten(awaited, self.sent);
        }
        let refills = self.is_busy && awaited.is_none() && self.deployment.connection.is_router();
        let started = Instant::now();
        let mut changes = self.pull()?;
        while refills && !self.is_busy && started.elapsed() < REFILL {
            changes = self.pull()?;
        }
        let position = self.position.clone();
        Ok(Batch { changes, position, through: self.through, sent: self.sent })
    }
}

impl Deployment {
    /// Opens a change stream, once a majority has every write up to `after`.
    pub(super) fn open_stream(
        &self,
        database: Option<&str>,
        from: &Position,
        after: Time,
        batch_size: u32,
    ) -> Result<Tail<'_>> {
        let mut options = match Token::of(from)? {
            // Unlike `resumeAfter`, this also goes on after a database was dropped.
            Some(token) => rawdoc! { "startAfter": token.resume },
            None => rawdoc! { "startAtOperationTime": Timestamp::from(from.time) },
        };
        if database.is_none() {
            options.append(cstr!("allChangesForCluster"), true);
        }
        if !self.is_older_than(WIRE_VERSION_6_0) {
            options.append(cstr!("showExpandedEvents"), true);
        }
        let keep = rawdoc! { "operationType": 1, "clusterTime": 1, "ns": 1, "to": 1, "documentKey._id": 1 };
        let command = rawdoc! {
            "aggregate": 1,
            "pipeline": [{ "$changeStream": options }, { "$project": keep }],
            "cursor": { "batchSize": 0 },
            "maxTimeMS": majority::LONGEST_WAIT_MS,
        };
        let (route, command) = (self.connection.reader_route(), majority::after(after, command));
        let started = Instant::now();
        match route.open(database.unwrap_or("admin"), command, batch_size, Some(QUIET)) {
            Ok(tail) => {
                self.streams.clock.note_committed(after);
                Ok(tail)
            }
            Err(error)
                if error.is::<Transient>() && started.elapsed() >= majority::LONGEST_WAIT =>
            {
                Err(error).context("are a majority of each replica set's members up to date?")
            }
            Err(error) => Err(explained(error)),
        }
    }
}

/// Says what a server's refusal of a change stream means.
pub fn explained(error: Error) -> Error {
    match error.downcast_ref::<Refused>() {
        Some(refused) if HISTORY_LOST.contains(&refused.code) => HistoryLost.into(),
        _ => advise_if_denied(
            error,
            "grant the changeStream and find actions, as the read role does",
        ),
    }
}
