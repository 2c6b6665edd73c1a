//! How far back a deployment's oplog goes, and whether it is still the one that a position is in.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bson::raw::cstr;
use bson::{RawDocument, Timestamp, rawdoc};

use super::changes::explained;
use super::clock::time_field;
use super::events::Token;
use super::tail::results;
use super::unless_denied;
use crate::endpoint::feed::{HistoryLost, Position, Time};
use crate::endpoints::mongo::Deployment;

/// A stream that only tries how far back the oplog goes is not left to read all of it.
const LONGEST_TRY: Duration = Duration::from_secs(1);
/// How far back to try streams, in seconds, where the oplog cannot be read.
const REACHES: [u64; 7] = [604_800, 259_200, 86_400, 21_600, 3600, 600, 60];
/// How many seconds apart the clocks that date a cluster's log of changes are allowed to be.
const CLOCK_SKEW: u64 = 3600;

impl Deployment {
    /// Fails with [`HistoryLost`] where a server resumes a stream although the oplog that it needs
    /// is gone: that of a set which was restored from a backup, or, before 8.0, that of a shard
    /// which was removed. The stream must be open, so that the member has reached the position.
    pub(super) fn check_continuity(&self, from: &Position) -> Result<()> {
        let Some(token) = Token::of(from)? else { return Ok(()) };
        if self.connection.is_router() {
            ensure!(unless_denied(self.lost_a_shard(from.time))? != Some(true), HistoryLost);
            return Ok(());
        }
        match self.oplog_entry(Some(from.time))? {
            Some(time) => ensure!(time == from.time, HistoryLost),
            // A set that is made anew counts its terms from the start, which any role can see.
            None => {
                let election = self.greet_primary()?.get_object_id("electionId").ok();
                ensure!(election.is_none() || election >= token.election, HistoryLost);
            }
        }
        Ok(())
    }

    /// How many seconds of oplog there are from before a time, at least.
    pub(super) fn oplog_headroom(&self, database: Option<&str>, time: Time) -> Result<Option<u64>> {
        if let Some(oldest) = self.oplog_entry(None)? {
            return Ok(Some(time.seconds_since(oldest)));
        }
        for reach in REACHES {
            match self.first_change(database, time.minus_seconds(reach)) {
                // An oplog that has never wrapped lets a stream start at any time.
                Ok(first) if reach == REACHES[0] => {
                    return Ok(first.map(|it| time.seconds_since(it)));
                }
                Ok(_) => return Ok(Some(reach)),
                Err(error) if error.is::<HistoryLost>() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Some(0))
    }

    /// Whether a shard was removed since a time. The log has no index, so it is read from its end.
    fn lost_a_shard(&self, since: Time) -> Result<bool> {
        let command = rawdoc! {
            "find": "changelog",
            "sort": { "$natural": -1 },
            "projection": { "what": 1, "time": 1 },
        };
        let mut found = false;
        self.connection.primary_route().visit("config", command, |entry| {
            let entry = RawDocument::from_bytes(entry)?;
            let time = entry.get_datetime("time")?;
            found = time >= since.date() && entry.get_str("what")? == "removeShard";
            Ok(!found && time >= since.minus_seconds(CLOCK_SKEW).date())
        })?;
        Ok(found)
    }

    /// The time of the oplog's first entry from a time on, or `None` if it cannot be read.
    fn oplog_entry(&self, from: Option<Time>) -> Result<Option<Time>> {
        if self.connection.is_router() {
            return Ok(None);
        }
        let mut command = rawdoc! { "find": "oplog.rs", "projection": { "ts": 1 }, "limit": 1, "singleBatch": true };
        if let Some(from) = from.map(Timestamp::from) {
            command.append(cstr!("filter"), rawdoc! { "ts": { "$gte": from } });
            command.append(cstr!("oplogReplay"), true);
        }
        let entries = unless_denied(self.connection.reader_route().collect("local", command))?;
        entries.unwrap_or_default().first().map(|it| time_field(it, "ts")).transpose()
    }

    /// The time of the first change from a time on, if one is found at once.
    fn first_change(&self, database: Option<&str>, from: Time) -> Result<Option<Time>> {
        let mut tail = self.open_stream(database, &Position::at(from), from, 1)?;
        let started = Instant::now();
        while let Some(reply) = tail.pull().map_err(explained)? {
            if let Some(event) = results(reply.as_raw_document())?.next() {
                return time_field(event?, "clusterTime").map(Some);
            }
            if started.elapsed() >= LONGEST_TRY {
                break;
            }
        }
        Ok(None)
    }
}
