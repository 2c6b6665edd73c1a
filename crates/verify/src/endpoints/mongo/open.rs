//! Learns what there is to know about a collection, in a few round trips.

use std::panic::resume_unwind;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::thread;

use anyhow::{Result, ensure};
use bson::{Timestamp, doc};

use super::connection::{LONGEST_OUTAGE, text};
use super::operator::Operator;
use super::ranges::Layout;
use super::table::Collection;
use super::writes::WriteCounts;
use super::{Deployment, WIRE_VERSION_6_0, WIRE_VERSION_8_0};
use crate::endpoint::{
    Facts, Identity, KeyOrder, Listing, Metadata, Reading, Stalled, Transient, Version,
};
use crate::endpoints::definition::{BUCKETS_PREFIX, Options};
use crate::model::raw;

pub fn open<'a>(
    deployment: &'a Deployment,
    listing: &Listing,
    reading: &Reading,
) -> Result<Collection<'a>> {
    let mut collection = Collection::new(deployment, listing, reading)?;
    let measure = || {
        if collection.is_view() {
            return Ok((Facts::default(), Vec::new()));
        }
        let kept_size = collection.kept_size()?;
        let nodes = collection.survey()?;
        anyhow::Ok((collection.size(kept_size, &nodes)?, nodes))
    };
    // One query has the shard keys of all the collections that were listed together.
    let define = || collection.definition_with(|| deployment.shard_key(&listing.namespace));
    // Through a mongos and for a time series, each half takes two requests, so they overlap.
    let ((size, nodes), metadata) =
        if deployment.connection.is_router() || collection.is_time_series() {
            thread::scope(|scope| {
                let defined = scope.spawn(define);
                anyhow::Ok((measure()?, defined.join().unwrap_or_else(|it| resume_unwind(it))?))
            })?
        } else {
            (measure()?, define()?)
        };
    collection.learn(size, &nodes, metadata.into())?;
    Ok(collection)
}

fn identity(deployment: &Deployment, listing: &Listing, nodes: &[Vec<u8>]) -> Result<Identity> {
    let process = &deployment.process;
    // A restore can keep a UUID, so it takes the node too to know a collection.
    let uuid = raw::field(&listing.record, "uuid")?.map(|it| it.to_hex()).unwrap_or_default();
    let hosts = nodes.iter().map(|node| text(node, "host")).collect::<Result<Vec<_>>>()?;
    let name = listing.namespace.to_string();
    let places = hosts.iter().map(Option::as_deref).chain([process.as_deref()]).flatten();
    let process = process.clone().filter(|_| !deployment.connection.is_router());
    Ok(Identity::new(places.map(|place| [place, &name, &uuid].join(" ")), process))
}

impl<'a> Collection<'a> {
    /// A collection that no server has been asked about yet, so it has no facts.
    pub fn new(deployment: &'a Deployment, listing: &Listing, reading: &Reading) -> Result<Self> {
        let options = Options::of(&listing.record)?;
        let layout = match options.time_field() {
            Some(field) if !reading.buckets => Layout::TimeSeries(field),
            _ if options.has("clusteredIndex") || reading.buckets => Layout::Clustered,
            _ => Layout::Indexed,
        };
        let mut namespace = listing.namespace.clone();
        if reading.buckets {
            namespace.collection.insert_str(0, BUCKETS_PREFIX);
        }
        Ok(Self {
            deployment,
            listing: listing.clone(),
            namespace,
            method: deployment.method_for(reading),
            hashed_here: OnceLock::new(),
            facts: Facts::default(),
            writes_at_opening: WriteCounts::default(),
            refuses_tokens: AtomicBool::new(false),
            has_normalized_numbers: AtomicBool::new(false),
            layout,
        })
    }

    /// Sets its facts, from [`Self::size`], the rows of [`Self::nodes`] and its definition.
    pub fn learn(&mut self, size: Facts, nodes: &[Vec<u8>], metadata: Arc<Metadata>) -> Result<()> {
        let record = &self.listing.record;
        let identity = identity(self.deployment, &self.listing, nodes)?;
        let key_order = KeyOrder { collation: Options::collation(record)? };
        self.writes_at_opening = WriteCounts::of(nodes)?;
        self.facts = Facts {
            key_order: (!self.method.reading.buckets).then_some(key_order),
            keeps_order: Options::of(record)?.has("capped"),
            expires_capped: !self.deployment.is_older_than(WIRE_VERSION_8_0),
            uuid: raw::field(record, "uuid")?.map(|it| it.to_hex()).unwrap_or_default(),
            version: Version {
                contents: None,
                writes: self.writes_at_opening.describe(identity.process.as_deref()),
            },
            identity,
            metadata,
            ..size
        };
        Ok(())
    }

    /// A row from each node that holds some of the collection, even if that is nothing yet.
    ///
    /// These are the nodes that will hash it, so each also answers the known-answer query.
    pub fn nodes(
        &self,
        on_primary: bool,
        operator: Option<&Operator>,
    ) -> Result<(Vec<Vec<u8>>, Option<Timestamp>)> {
        // Never ask for `storageStats`: it opens the file of every index.
        let mut wanted = doc! { "latencyStats": {} };
        // 5.0 refuses to count a time series here.
        if !self.is_time_series() || !self.deployment.is_older_than(WIRE_VERSION_6_0) {
            wanted.insert("count", doc! {});
        }
        let mut row = doc! {
            "_id": { "host": "$host", "shard": "$shard" },
            "host": { "$first": "$host" },
            "shard": { "$first": "$shard" },
            "writes": { "$first": "$latencyStats.writes.ops" },
            "count": { "$first": "$count" },
        };
        if let Some(operator) = operator {
            // Inside `$group`, as in a digest: an engine can get that wrong and `$project` right.
            row.insert("known", doc! { "$first": operator.known_answer_query()? });
        }
        let mut query = self.pipeline(
            None,
            [doc! { "$collStats": wanted }, doc! { "$group": row }],
            on_primary,
        )?;
        if !on_primary {
            query.command.append(bson::raw::cstr!("maxTimeMS"), LONGEST_OUTAGE.as_millis() as i64);
        }
        let (rows, time) = self.deployment.connection.collect(query)?;
        ensure!(!rows.is_empty(), "no server has statistics for it");
        operator.map_or(Ok(()), |operator| rows.iter().try_for_each(|row| operator.check(row)))?;
        Ok((rows, time))
    }

    /// Asks the primaries about the collection, and tries the operator where it will be read.
    fn survey(&self) -> Result<Vec<Vec<u8>>> {
        let reads_secondaries = self.deployment.connection.reads_secondaries;
        let (nodes, time) =
            self.probe(|operator| self.nodes(true, operator.filter(|_| !reads_secondaries)))?;
        self.catch_up(time)?;
        Ok(nodes)
    }

    /// Makes later reads see what the primaries had at a time, and waits until a member does.
    pub fn catch_up(&self, time: Option<Timestamp>) -> Result<()> {
        self.deployment.read_no_earlier_than(time);
        if self.deployment.connection.reads_secondaries {
            self.probe(|operator| self.nodes(false, operator))?;
        }
        Ok(())
    }

    /// Asks again at once if the operator fails, since opening afresh would forget that it did.
    pub fn probe<T>(&self, ask: impl Fn(Option<&Operator>) -> Result<T>) -> Result<T> {
        self.hashing(&ask).or_else(|error| {
            if error.is::<Transient>() && !error.is::<Stalled>() {
                self.hashing(&ask)
            } else {
                Err(error)
            }
        })
    }
}
