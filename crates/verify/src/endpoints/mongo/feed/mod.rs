//! A deployment's changes, cut down to keys.
//!
//! Change streams show nearly all of them. Two further streams show the rest:
//!
//! - [`oplog`] has the writes that make no event up to MongoDB 6.0.
//! - [`chunks`] has the documents of chunks that moved, since a move can uncover an orphan.

mod changes;
mod chunks;
mod clock;
mod entries;
mod events;
mod history;
mod majority;
mod moved;
mod oplog;
mod routing;
mod shards;
mod tail;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use parking_lot::Mutex;

use self::changes::ChangeCursor;
use self::chunks::ChunkCursor;
use self::oplog::OplogCursor;
use super::failure::Refused;
use super::{Deployment, WIRE_VERSION_5_0, WIRE_VERSION_6_0, WIRE_VERSION_7_0, unless_refused};
use crate::endpoint::feed::{Coverage, Cursor, Feed, Interest, Position, Time};
use crate::endpoint::{Content, Endpoint, Listing};
use crate::endpoints::definition::is_user_database;
use crate::model::Namespace;

/// The name of the change stream on every database.
const ALL_DATABASES: &str = "*";
/// The names of the two further streams. No database's name has a `$`.
const OPLOG: &str = "$oplog";
const CHUNKS: &str = "$chunks";
/// About the most changes in one batch.
const BATCH_CHANGES: u32 = 5000;

const CONFIG_IS_UNREADABLE: &str = "a chunk that moves can uncover an orphaned document with no \
    change event; to have moves followed, grant the read role on the config database";
const OPLOG_IS_UNREADABLE: &str = "up to MongoDB 6.0 an atomic applyOps makes no change event; to \
    have it followed, grant the read role on the local database";
const SHARDS_ARE_UNREADABLE: &str = "up to MongoDB 6.0 an atomic applyOps on a shard makes no \
    change event; to have it followed, let this machine reach each shard, and create the user \
    there too, with the read role on the local database";

/// Tells whether the engine wants a collection's changes.
type IsWanted<'a> = Box<dyn Fn(&Namespace) -> bool + Send + 'a>;

/// What a deployment's streams have in common.
#[derive(Default)]
pub struct Shared {
    clock: clock::Clock,
    shards: shards::Clients,
    plan: Mutex<Plan>,
}

/// What [`Feed::streams`] found.
#[derive(Default)]
struct Plan {
    /// The databases that the run names, if it names them.
    databases: Option<BTreeSet<String>>,
    /// Why some changes cannot be seen.
    gap: Option<&'static str>,
}

impl Feed for Deployment {
    fn now(&self) -> Result<Time> {
        self.read_clock()
    }

    fn streams(&self, databases: Option<&BTreeSet<String>>) -> Result<Vec<String>> {
        let databases: Option<BTreeSet<_>> =
            databases.map(|names| names.iter().filter(|it| has_stream(it)).cloned().collect());
        let mut names = match &databases {
            Some(names) if names.is_empty() => return Ok(Vec::new()),
            Some(names) => Vec::from_iter(names.iter().cloned()),
            None => vec![ALL_DATABASES.to_owned()],
        };

        let mut plan = Plan { databases, ..Plan::default() };
        let is_router = self.connection.is_router();
        if is_router {
            if self.can_read_routing()? {
                names.push(CHUNKS.into());
            } else {
                plan.gap = Some(CONFIG_IS_UNREADABLE);
            }
        }
        if plan.gap.is_none() && self.is_older_than(WIRE_VERSION_7_0) {
            if self.can_read_oplogs()? {
                names.push(OPLOG.into());
            } else {
                plan.gap =
                    Some(if is_router { SHARDS_ARE_UNREADABLE } else { OPLOG_IS_UNREADABLE });
            }
        }
        *self.streams.plan.lock() = plan;
        Ok(names)
    }

    fn coverage(&self, listing: &Listing) -> Coverage {
        let Namespace { database, collection } = &listing.namespace;
        let has_events = listing.content == Content::Documents
            && has_stream(database)
            && !collection.starts_with("system.");
        match self.streams.plan.lock().gap {
            _ if !has_events => Coverage::Absent,
            Some(why) => Coverage::Incomplete(why.into()),
            None => Coverage::Complete,
        }
    }

    fn open<'a>(
        &'a self,
        stream: &str,
        from: &Position,
        interest: Interest<'a>,
    ) -> Result<Box<dyn Cursor + 'a>> {
        Ok(match stream {
            OPLOG => Box::new(OplogCursor::open(self, from, interest.is_wanted)?),
            CHUNKS => Box::new(ChunkCursor::open(self, from, interest)?),
            _ => Box::new(ChangeCursor::open(self, database_of(stream), from, interest.is_wanted)?),
        })
    }

    fn read_after(&self, time: Time) {
        self.floor.fetch_max(time.0, SeqCst);
    }

    fn read_unconfirmed(&self) {
        self.floor.store(0, SeqCst);
    }

    fn headroom(&self, stream: &str, time: Time) -> Result<Option<u64>> {
        match stream {
            // The oplog's headroom is that of the change streams, and chunks need no history.
            OPLOG | CHUNKS => Ok(None),
            _ => self.oplog_headroom(database_of(stream), time),
        }
    }
}

impl Deployment {
    /// The databases whose changes are followed.
    fn followed_databases(&self) -> Result<Vec<String>> {
        let named = self.streams.plan.lock().databases.clone();
        match named {
            Some(names) => Ok(names.into_iter().collect()),
            None => self.databases(),
        }
    }
}

/// Whether a change stream shows a database. Up to 8.0 a server puts the name in a regular
/// expression, and leaves braces unescaped.
fn has_stream(database: &str) -> bool {
    database != "admin" && is_user_database(database) && !database.contains('{')
}

/// The one database that a change stream is on, if it is not on all.
fn database_of(stream: &str) -> Option<&str> {
    Some(stream).filter(|name| *name != ALL_DATABASES)
}

/// Gives `None` if the user may not read what was asked for.
fn unless_denied<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.downcast_ref().is_some_and(Refused::is_about_access) => Ok(None),
        outcome => outcome.map(Some),
    }
}
