//! Reads of what a majority of members have, and checks that a deployment can serve them.

use std::time::Duration;

use anyhow::{Context, Result};
use bson::raw::cstr;
use bson::{RawDocumentBuf, Timestamp, rawdoc};

use super::WIRE_VERSION_5_0;
use super::clock::sent_at;
use crate::endpoint::feed::{Position, Time};
use crate::endpoints::mongo::Deployment;
use crate::model::Namespace;

/// How long a stream waits to open, for a majority to have the writes up to its start.
pub const LONGEST_WAIT: Duration = Duration::from_secs(3);
pub const LONGEST_WAIT_MS: i64 = LONGEST_WAIT.as_millis() as i64;

/// Makes a command read what a majority has, once that includes every write up to a time.
pub fn after(time: Time, mut command: RawDocumentBuf) -> RawDocumentBuf {
    let concern = rawdoc! { "level": "majority", "afterClusterTime": Timestamp::from(time) };
    command.append(cstr!("readConcern"), concern);
    command
}

impl Deployment {
    /// Waits until a majority of every replica set has the writes up to a time, and gives the
    /// server's clock. A change stream is the one read that any of our roles can send to all shards.
    pub(super) fn reach(&self, time: Time) -> Result<Time> {
        let database = self.streams.plan.lock().databases.iter().flatten().next().cloned();
        let mut tail = self.open_stream(database.as_deref(), &Position::at(time), time, 1)?;
        let Some(reply) = tail.pull()? else { return Ok(time) };
        Ok(sent_at(reply.as_raw_document()).unwrap_or(time))
    }

    /// Before 5.0 a server can run with `enableMajorityReadConcern` off. It then serves change
    /// streams, but no other majority read. This asks the server that holds each database.
    pub(super) fn check_majority_reads(&self, database: Option<&str>) -> Result<()> {
        if !self.is_older_than(WIRE_VERSION_5_0) {
            return Ok(());
        }
        let databases = match database {
            None if self.connection.is_router() => self.followed_databases()?,
            database => vec![database.unwrap_or("admin").to_owned()],
        };
        // The collection need not exist.
        databases.iter().try_for_each(|it| self.try_majority_read(&Namespace::new(it, "bsonhash")))
    }

    /// Reads one key from each server that holds some of a collection.
    pub(super) fn try_majority_read(&self, namespace: &Namespace) -> Result<()> {
        let command = rawdoc! {
            "find": namespace.collection.as_str(),
            "projection": { "_id": 1 },
            "limit": 1,
            "readConcern": { "level": "majority" },
            "maxTimeMS": LONGEST_WAIT_MS,
        };
        let read = self.connection.reader_route().collect(&namespace.database, command);
        read.map(drop).context("cannot read with the majority read concern")
    }
}
