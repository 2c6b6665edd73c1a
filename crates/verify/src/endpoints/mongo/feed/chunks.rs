//! The `$chunks` stream: names the documents of each chunk that moves to another shard.
//!
//! A move makes no change event. But if the new shard still holds an orphan in that range, the
//! orphan becomes a document that queries show. A position's token has each collection's version.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bson::oid::ObjectId;
use serde::{Deserialize, Serialize};

use super::WIRE_VERSION_5_0;
use super::routing::{Chunk, FIRST_MAJOR, Routed};
use super::tail::{Tail, results};
use crate::endpoint::feed::{Batch, Change, Cursor, Effect, HistoryLost, Interest, Position, Time};
use crate::endpoints::mongo::Deployment;
use crate::model::{Namespace, raw};

/// How often the routing table is read while the engine is not waiting for it.
const POLL_EVERY: Duration = Duration::from_secs(5);

/// What a position remembers of the routing table.
#[derive(Serialize, Deserialize)]
struct Token {
    cluster: Option<ObjectId>,
    /// By the collection's full name.
    versions: BTreeMap<String, Version>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Version {
    /// In hexadecimal.
    uuid: String,
    major: u32,
}

/// Something that the routing table showed, and that the engine has yet to hear all of.
struct Move {
    namespace: Namespace,
    time: Time,
    /// The chunk, or `None` if the whole collection was copied.
    chunk: Option<Chunk>,
}

pub struct ChunkCursor<'a> {
    deployment: &'a Deployment,
    interest: Interest<'a>,
    cluster: Option<ObjectId>,
    /// The versions at the last poll. Before the first, moves are known by their times.
    versions: Option<BTreeMap<String, Version>>,
    /// The time up to which the last poll saw every move.
    polled_through: Time,
    polled_at: Instant,
    /// Whether `position` has yet to get the last poll's versions.
    has_new_versions: bool,
    moves: VecDeque<Move>,
    /// The documents of the first of `moves`, once they have been asked for.
    documents: Option<Tail<'a>>,
    /// It gets the last poll's token only when `moves` is empty, so that a restart repeats them.
    position: Position,
    through: Time,
}

impl<'a> ChunkCursor<'a> {
    pub fn open(
        deployment: &'a Deployment,
        from: &Position,
        interest: Interest<'a>,
    ) -> Result<Self> {
        let cluster = deployment.cluster_id()?;
        let token = from.token.as_deref().map(Token::decode).transpose()?;
        if let Some((then, now)) = token.as_ref().and_then(|it| it.cluster).zip(cluster) {
            ensure!(then == now, HistoryLost);
        }
        let mut cursor = Self {
            deployment,
            interest,
            cluster,
            versions: token.map(|it| it.versions),
            polled_through: from.time,
            polled_at: Instant::now(),
            has_new_versions: false,
            moves: VecDeque::new(),
            documents: None,
            position: from.clone(),
            through: from.time.previous(),
        };
        // A move is dated a little before it commits, so the versions are taken before any
        // document is read.
        let time = from.time.max(deployment.streams.clock.latest());
        let collections = cursor.poll(time)?;
        if deployment.is_older_than(WIRE_VERSION_5_0) && !collections.is_empty() {
            for collection in deployment.one_for_each_shard(time, &collections)? {
                deployment.try_majority_read(&collection.namespace)?;
            }
        }
        Ok(cursor)
    }

    /// Queues the moves since the last poll, which include all up to a time.
    fn poll(&mut self, time: Time) -> Result<Vec<Routed>> {
        let deployment = self.deployment;
        let collections = deployment.routed_collections(time, &self.interest.is_wanted)?;
        let mut versions = BTreeMap::new();
        for collection in &collections {
            let name = collection.namespace.to_string();
            let mut version =
                Version { uuid: hex::encode(&collection.uuid.bytes), major: collection.major };
            let known = self.versions.as_ref().and_then(|versions| versions.get(&name));
            let is_same = known.is_some_and(|known| known.uuid == version.uuid);
            let major = known.filter(|_| is_same).map_or(FIRST_MAJOR, |known| known.major);

            let chunks = if known.is_some() && !is_same || collection.major < major {
                // A version goes back when the cluster is restored from a backup.
                ensure!(!is_same || collection.major == 0, HistoryLost);
                version.major = version.major.max(FIRST_MAJOR);
                vec![None]
            } else if collection.major == major {
                Vec::new()
            } else if self.versions.is_some() {
                let chunks = deployment.moved_since_version(time, collection, major)?;
                chunks.into_iter().map(Some).collect()
            } else {
                let chunks = deployment.moved_since_time(time, collection, self.position.time)?;
                chunks.into_iter().map(Some).collect()
            };
            // The move committed after the last poll, whatever its date.
            let earliest = self.polled_through.next();
            self.moves.extend(chunks.into_iter().map(|chunk| {
                let date = chunk.as_ref().map(|it| it.arrived).or(collection.created);
                let time = date.unwrap_or_default().max(earliest);
                Move { namespace: collection.namespace.clone(), time, chunk }
            }));
            versions.insert(name, version);
        }

        if !self.moves.is_empty() {
            // Whoever hears of a move reads after the position's time, and must then see the move.
            let now = deployment.read_clock()?;
            deployment.reach(now)?;
            self.position.time = self.position.time.max(now);
        }
        (self.versions, self.polled_through) = (Some(versions), time);
        (self.polled_at, self.has_new_versions) = (Instant::now(), true);
        Ok(collections)
    }

    /// The next batch of the first queued move's documents.
    fn next_documents(&mut self) -> Result<Vec<Change>> {
        while let Some(Move { namespace, time, chunk }) = self.moves.front() {
            let change = |effect| Change { namespace: namespace.clone(), time: *time, effect };
            if let (None, Some(chunk), true) =
                (&self.documents, chunk, self.interest.needs_moved_keys)
            {
                self.documents =
                    self.deployment.open_chunk(namespace, chunk, self.position.time)?;
            }
            let Some(documents) = &mut self.documents else {
                let changes = vec![change(Effect::Moved(None))];
                self.moves.pop_front();
                return Ok(changes);
            };
            match documents.pull()? {
                Some(reply) => {
                    let moved =
                        |document| Ok(change(Effect::Moved(Some(raw::id(document)?.owned()))));
                    let changes = results(reply.as_raw_document())?.map(|it| moved(it?));
                    let changes = changes.collect::<Result<Vec<_>>>()?;
                    if !changes.is_empty() {
                        return Ok(changes);
                    }
                }
                None => {
                    self.documents = None;
                    self.moves.pop_front();
                }
            }
        }
        Ok(Vec::new())
    }
}

impl Cursor for ChunkCursor<'_> {
    fn next_batch(&mut self, awaited: Option<Time>) -> Result<Batch> {
        let committed = self.deployment.streams.clock.committed();
        let awaited = awaited.filter(|time| *time > self.polled_through);
        if self.moves.is_empty() && (awaited.is_some() || self.polled_at.elapsed() >= POLL_EVERY) {
            self.poll(awaited.unwrap_or(committed).max(self.polled_through))?;
        }
        let changes = self.next_documents()?;
        if self.moves.is_empty() && std::mem::take(&mut self.has_new_versions) {
            let token = Token {
                cluster: self.cluster,
                versions: self.versions.clone().unwrap_or_default(),
            };
            self.position.token = Some(token.encode()?);
            self.position.time = self.position.time.max(self.polled_through.min(committed));
            self.through = self.polled_through;
        }
        let position = self.position.clone();
        Ok(Batch { changes, sent: position.time, position, through: self.through })
    }
}

impl Token {
    fn decode(digits: &str) -> Result<Self> {
        Ok(bson::deserialize_from_slice(&hex::decode(digits)?)?)
    }

    fn encode(&self) -> Result<String> {
        Ok(hex::encode(bson::serialize_to_vec(self)?))
    }
}
