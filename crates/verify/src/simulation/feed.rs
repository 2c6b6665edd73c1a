//! A simulated store's change streams. They lag, come in small batches, and can lose their history.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};

use super::endpoint::Connection;
use super::store::{Kind, Logged, SERIES, namespace};
use crate::endpoint::feed::{
    Batch, Change, Coverage, Cursor, Effect, Feed, HistoryLost, Interest, Position, Time,
};
use crate::endpoint::{Listing, Transient};

const CHANGES: &str = "*";
const CHUNKS: &str = "$chunks";

impl Feed for Connection<'_> {
    fn now(&self) -> Result<Time> {
        self.ask("its time", |world| Ok(world.stores[self.side].now()))
    }

    fn streams(&self, _databases: Option<&BTreeSet<String>>) -> Result<Vec<String>> {
        let chunks = (self.traits.kind == Kind::Cluster).then_some(CHUNKS);
        Ok([CHANGES].into_iter().chain(chunks).map(String::from).collect())
    }

    fn coverage(&self, listing: &Listing) -> Coverage {
        match (listing.namespace.collection == SERIES, self.traits.has_silent_writes) {
            (true, _) => Coverage::Absent,
            (false, true) => Coverage::Incomplete("some writes make no event".into()),
            (false, false) => Coverage::Complete,
        }
    }

    fn open<'a>(
        &'a self,
        stream: &str,
        from: &Position,
        interest: Interest<'a>,
    ) -> Result<Box<dyn Cursor + 'a>> {
        self.ask("a stream", |world| {
            ensure!(self.traits.allows_streams, "not authorized");
            let store = &world.stores[self.side];
            let next = match &from.token {
                Some(token) => token.parse()?,
                None => store.oplog.partition_point(|(time, ..)| *time < from.time),
            };
            let (is_for_chunks, position) = (stream == CHUNKS, from.clone());
            Ok(Box::new(Tail {
                connection: self,
                is_for_chunks,
                needs_moved_keys: interest.needs_moved_keys,
                process: store.process,
                next,
                position,
            }) as _)
        })
    }

    fn read_after(&self, time: Time) {
        self.floor.fetch_max(time.0, Relaxed);
    }

    fn read_unconfirmed(&self) {
        self.reads_primary.store(true, Relaxed);
    }

    fn headroom(&self, _stream: &str, _time: Time) -> Result<Option<u64>> {
        self.ask("its headroom", |_| Ok(Some(600)))
    }
}

struct Tail<'a> {
    connection: &'a Connection<'a>,
    is_for_chunks: bool,
    needs_moved_keys: bool,
    /// A restart kills the cursor.
    process: u32,
    /// The index in the oplog of the next entry.
    next: usize,
    position: Position,
}

impl Cursor for Tail<'_> {
    fn next_batch(&mut self, _awaited: Option<Time>) -> Result<Batch> {
        let side = self.connection.side;
        self.connection.ask("changes", |world| {
            let store = &world.stores[side];
            ensure!(store.process == self.process, Transient("the cursor is gone".into()));
            ensure!(self.position.time >= store.oldest, HistoryLost);
            let (sent, mut changes) = (store.now(), Vec::new());
            if world.weather.stuck_streams == Some(side) || world.random.u8(..5) == 0 {
                return Ok(Batch {
                    changes,
                    position: self.position.clone(),
                    through: Time(0),
                    sent,
                });
            }
            let end = store.oplog.len().min(self.next + world.random.usize(1..6));
            for (time, name, logged) in &store.oplog[self.next..end] {
                let effect = match logged.clone() {
                    Logged::Document(key) => Effect::Document(key),
                    Logged::Deleted(key) => Effect::Deleted(key),
                    Logged::Moved(key) => Effect::Moved(key.filter(|_| self.needs_moved_keys)),
                    Logged::Redefined => Effect::Redefined,
                    Logged::Replaced => Effect::Replaced,
                };
                if matches!(effect, Effect::Moved(_)) == self.is_for_chunks {
                    changes.push(Change { namespace: namespace(name), time: *time, effect });
                }
            }
            // A transaction's changes share one time, so a batch can end in the middle of them.
            let (time, through) = match store.oplog.get(end) {
                Some(_) => (store.oplog[end - 1].0, Time(store.oplog[end - 1].0.0 - 1)),
                None => (sent, sent),
            };
            (self.next, self.position) = (end, Position { time, token: Some(end.to_string()) });
            Ok(Batch { changes, position: self.position.clone(), through, sent })
        })
    }
}
