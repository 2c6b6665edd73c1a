//! Reads a cluster's routing table, in `config.collections` and `config.chunks`, to find moves.
//!
//! Each chunk has a version of two numbers, and the greatest is the collection's. A move takes the
//! next major number, and gives the moved chunk the minor number 0. A split or merge takes the next
//! minor numbers. So no chunk has moved while the major number stays, and a chunk that has moved
//! has a greater one than the collection had before, whatever became of the chunk afterwards.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use bson::oid::ObjectId;
use bson::{RawDocument, RawDocumentBuf, Timestamp, rawdoc};

use super::clock::time_field;
use super::{IsWanted, majority, unless_refused};
use crate::endpoint::feed::Time;
use crate::endpoints::definition::is_user_collection;
use crate::endpoints::mongo::Deployment;
use crate::endpoints::mongo::connection::text;
use crate::model::{Namespace, Value, raw};

/// The major version of a collection in which no chunk has ever moved.
pub const FIRST_MAJOR: u32 = 1;

/// A collection in the routing table.
pub struct Routed {
    pub namespace: Namespace,
    /// Resharding, `moveCollection` and `unshardCollection` all change it.
    pub uuid: Value,
    /// When it got its present UUID and shard key. Servers record that from 5.0.
    pub created: Option<Time>,
    pub major: u32,
}

/// A range of shard keys.
pub struct Chunk {
    pub min: Value,
    pub max: Value,
    version: Timestamp,
    /// About when it came to its shard. Up to 6.0, a merge also sets this.
    pub arrived: Time,
}

impl Routed {
    /// The field by which its chunks refer to it, and that field's value.
    fn reference(&self) -> (&'static str, Value) {
        match self.created {
            Some(_) => ("uuid", self.uuid.clone()),
            None => ("ns", Value::of(self.namespace.to_string())),
        }
    }
}

impl Deployment {
    /// Whether the user can read the routing table, and the log that tells of removed shards.
    pub(super) fn can_read_routing(&self) -> Result<bool> {
        for name in ["chunks", "collections", "changelog"] {
            let command = rawdoc! { "find": name, "projection": { "_id": 1 }, "limit": 1 };
            if unless_refused(self.connection.primary_route().collect("config", command))?.is_none()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The id that the cluster was given when it was made, if the user can read it.
    pub(super) fn cluster_id(&self) -> Result<Option<ObjectId>> {
        let read = self.connection.primary_route().collect("config", rawdoc! { "find": "version" });
        let Some(entry) = unless_refused(read)?.unwrap_or_default().pop() else { return Ok(None) };
        Ok(RawDocument::from_bytes(&entry)?.get_object_id("clusterId").ok())
    }

    /// The wanted collections in the routing table, as they are at a time or later.
    pub(super) fn routed_collections(
        &self,
        time: Time,
        is_wanted: &IsWanted,
    ) -> Result<Vec<Routed>> {
        let command = rawdoc! {
            "find": "collections",
            "filter": { "dropped": { "$ne": true }, "timeseriesFields": { "$exists": false } },
            "projection": { "uuid": 1, "timestamp": 1 },
            "maxTimeMS": majority::LONGEST_WAIT_MS,
        };
        let mut collections = Vec::new();
        for entry in self.read_config(time, command)? {
            let name = text(&entry, "_id")?.context("a sharded collection has no name")?;
            let Some((database, collection)) = name.split_once('.') else { continue };
            let namespace = Namespace::new(database, collection);
            if is_user_collection(collection) && is_wanted(&namespace) {
                let uuid = raw::field(&entry, "uuid")?.unwrap_or(Value::NULL).owned();
                let created = time_field(&entry, "timestamp").ok();
                collections.push(Routed { namespace, uuid, created, major: FIRST_MAJOR });
            }
        }

        let fields = BTreeSet::from_iter(collections.iter().map(|it| it.reference().0));
        let mut majors = BTreeMap::new();
        for field in fields {
            majors.extend(self.major_versions(time, field)?);
        }
        // One that has no chunks was dropped or resharded between the two queries.
        for collection in &mut collections {
            collection.major = majors.get(&collection.reference().1).copied().unwrap_or(0);
        }
        Ok(collections)
    }

    /// Every collection's major version. The server reads one index entry for each collection.
    fn major_versions(&self, time: Time, field: &str) -> Result<Vec<(Value, u32)>> {
        let command = bson::doc! {
            "aggregate": "chunks",
            "pipeline": [
                { "$sort": { field: -1, "lastmod": -1 } },
                { "$group": { "_id": format!("${field}"), "lastmod": { "$first": "$lastmod" } } },
            ],
            "cursor": {},
        };
        let entries = self.read_config(time, RawDocumentBuf::try_from(&command)?)?;
        let major = |entry| anyhow::Ok(Timestamp::from(time_field(entry, "lastmod")?).time);
        entries.iter().map(|entry| Ok((raw::id(entry)?.owned(), major(entry)?))).collect()
    }

    /// The chunks that can have moved since a collection had a major version.
    pub(super) fn moved_since_version(
        &self,
        time: Time,
        collection: &Routed,
        major: u32,
    ) -> Result<Vec<Chunk>> {
        let mut chunks = self.chunks_after(time, collection, major, None)?;
        // Each move also gives a new version to a chunk that stays. That one can be told from the
        // rest only if no moved chunk has been split, merged or moved again.
        let is_moved = |chunk: &Chunk| chunk.version.increment == 0;
        let intact: BTreeSet<_> =
            chunks.iter().filter(|it| is_moved(it)).map(|it| it.version.time).collect();
        if (major + 1..=collection.major).all(|major| intact.contains(&major)) {
            chunks.retain(is_moved);
        }
        Ok(chunks)
    }

    /// The chunks that can have moved since a time. The server reads all that were ever touched.
    pub(super) fn moved_since_time(
        &self,
        time: Time,
        collection: &Routed,
        since: Time,
    ) -> Result<Vec<Chunk>> {
        self.chunks_after(time, collection, FIRST_MAJOR, Some(since))
    }

    fn chunks_after(
        &self,
        time: Time,
        collection: &Routed,
        major: u32,
        arrived_since: Option<Time>,
    ) -> Result<Vec<Chunk>> {
        let at_least = |time: Timestamp| Value::of(rawdoc! { "$gte": time });
        let mut conditions = vec![
            collection.reference(),
            ("lastmod", at_least(Timestamp { time: major + 1, increment: 0 })),
        ];
        conditions.extend(arrived_since.map(|it| ("history.validAfter", at_least(it.into()))));
        let filter = RawDocumentBuf::from_bytes(raw::object(conditions).bytes)?;
        // In this order, a chunk that changes during the query is met again rather than missed.
        let command = rawdoc! { "find": "chunks", "filter": filter, "sort": { "lastmod": 1 } };
        self.read_config(time, command)?.iter().map(|entry| read_chunk(entry)).collect()
    }

    /// Some collections that between them have chunks on every shard that any of these has. Only
    /// for servers before 5.0, whose chunks have the collection's name.
    pub(super) fn one_for_each_shard<'c>(
        &self,
        time: Time,
        collections: &'c [Routed],
    ) -> Result<Vec<&'c Routed>> {
        let names = Vec::from_iter(collections.iter().map(|it| it.namespace.to_string()));
        let command = bson::doc! {
            "aggregate": "chunks",
            "pipeline": [
                { "$match": { "ns": { "$in": names } } },
                { "$group": { "_id": "$shard", "ns": { "$first": "$ns" } } },
            ],
            "cursor": {},
        };
        let entries = self.read_config(time, RawDocumentBuf::try_from(&command)?)?;
        let chosen = entries.iter().map(|it| text(it, "ns")).collect::<Result<BTreeSet<_>>>()?;
        Ok(collections
            .iter()
            .filter(|it| chosen.contains(&Some(it.namespace.to_string())))
            .collect())
    }

    fn read_config(&self, time: Time, command: RawDocumentBuf) -> Result<Vec<Vec<u8>>> {
        self.connection.primary_route().collect("config", majority::after(time, command))
    }
}

fn read_chunk(entry: &[u8]) -> Result<Chunk> {
    let bound =
        |name| anyhow::Ok(raw::field(entry, name)?.context("a chunk has no bounds")?.owned());
    let history = raw::field(entry, "history")?;
    let latest = history.map(|it| raw::field(it.bytes, "0")).transpose()?.flatten();
    Ok(Chunk {
        min: bound("min")?,
        max: bound("max")?,
        version: time_field(entry, "lastmod")?.into(),
        arrived: latest
            .map(|it| time_field(it.bytes, "validAfter"))
            .transpose()?
            .unwrap_or_default(),
    })
}
