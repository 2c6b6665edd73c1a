//! Reads one collection of a deployment.

use std::ops::ControlFlow;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use bson::{Bson, doc};

use super::Deployment;
use super::commands::{HASH, Piece, Pieces, TIME};
use super::connection::Query;
use super::failure::{self, Refused};
use super::operator::{self, Operator, WrongAnswer};
use super::ranges::Layout;
use super::writes::WriteCounts;
use crate::endpoint::batch::Member;
use crate::endpoint::feed::Time;
use crate::endpoint::stored_order::StoredOrder;
use crate::endpoint::{
    Account, Content, Digest, DocumentSink, Endpoint, Entry, EntrySink, Facts, Listing, Metadata,
    Part, Reading, ScanSink, Served, Table, Transient, Version,
};
use crate::endpoints::definition::BUCKETS_PREFIX;
use crate::model::{Namespace, Value, raw};

const CONTINUE: Result<ControlFlow<()>> = Ok(ControlFlow::Continue(()));

/// How a collection is read and hashed.
pub struct Method {
    pub reading: Reading,
    /// How a server applies the rules, or why it cannot.
    pub operator: Result<Operator, String>,
}

pub struct Collection<'a> {
    pub deployment: &'a Deployment,
    pub listing: Listing,
    /// What is read: the listed collection, or its buckets.
    pub namespace: Namespace,
    pub method: Arc<Method>,
    pub layout: Layout,
    /// Why this collection is no longer hashed in the server.
    pub hashed_here: Arc<OnceLock<String>>,
    /// The cluster time that its documents are read at, if that is not the present.
    pub snapshot: Option<Time>,
    /// Whether the server has refused to give resume tokens for it.
    pub refuses_tokens: AtomicBool,
    /// Whether documents have been hashed in the client to compare their numbers by value.
    pub has_normalized_numbers: AtomicBool,
    pub facts: Facts,
    pub writes_at_opening: WriteCounts,
}

impl Collection<'_> {
    pub fn is_view(&self) -> bool {
        self.listing.content == Content::Nothing
    }

    pub fn is_time_series(&self) -> bool {
        self.listing.content == Content::Measurements
    }

    /// The collection that holds its data. For a time series, that is the one with the buckets.
    pub fn stored_name(&self) -> String {
        let prefix = if self.is_time_series() { BUCKETS_PREFIX } else { "" };
        format!("{prefix}{}", self.listing.namespace.collection)
    }

    fn why_hashed_here(&self) -> Option<&String> {
        let failed = self.deployment.hashed_here.get().or(self.hashed_here.get());
        failed.or(self.method.operator.as_ref().err())
    }

    /// The operator, unless the collection is hashed in the client.
    pub fn usable_operator(&self) -> Option<&Operator> {
        self.method.operator.as_ref().ok().filter(|_| self.why_hashed_here().is_none())
    }

    /// Reads with the operator if it can be used. If it fails, that is never taken for an answer:
    /// the next attempt hashes in the client.
    pub fn hashing<T>(&self, read: impl FnOnce(Option<&Operator>) -> Result<T>) -> Result<T> {
        let Some(operator) = self.usable_operator() else { return read(None) };
        let would_recur_in_client = |refused: &Refused| {
            refused.is_about_access() || (self.snapshot.is_some() && refused.is_about_snapshot())
        };
        read(Some(operator)).map_err(|error| {
            let (scope, why) = match error.downcast_ref::<Refused>() {
                None if error.is::<WrongAnswer>() => {
                    (&self.deployment.hashed_here, WrongAnswer.to_string())
                }
                Some(refused) if failure::is_unknown_operator(refused.code) => (
                    &self.deployment.hashed_here,
                    "a server does not have the $bsonHash operator".into(),
                ),
                Some(refused) if !would_recur_in_client(refused) => (
                    &*self.hashed_here,
                    format!("the server refused to hash (error {})", refused.code),
                ),
                _ => return error,
            };
            Transient(scope.get_or_init(|| why).clone()).into()
        })
    }

    /// [`Self::hashing`], for keys and hashes. A server cannot hash numbers by their values.
    pub fn hashing_entries<T>(
        &self,
        read: impl FnOnce(Option<&Operator>) -> Result<T>,
    ) -> Result<T> {
        if !self.method.reading.rules.compares_numbers_by_value() {
            return self.hashing(read);
        }
        self.has_normalized_numbers.store(true, Relaxed);
        read(None)
    }

    /// Visits the results of a piece's query.
    fn query<'q>(
        &self,
        piece: &Piece,
        query: impl Fn() -> Result<Query<'q>>,
        mut visit: impl FnMut(&[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut count_results = || {
            let mut results = 0;
            self.deployment.connection.query(query()?, |result| {
                results += 1;
                visit(result)
            })?;
            Ok(results)
        };
        let may_be_empty = piece.may_be_absent || self.facts.documents == 0;
        if may_be_empty { count_results() } else { self.unless_absent(count_results) }.map(drop)
    }

    /// Visits a part's documents as they are stored, or with the operator their hashes. Each comes
    /// with its key and locator.
    fn visit(
        &self,
        pieces: Pieces,
        operator: Option<&Operator>,
        mut visit: impl FnMut(Entry<&[u8]>, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let point_field = match (&self.layout, operator) {
            (Layout::TimeSeries(_), Some(_)) => TIME,
            (layout, _) => layout.field(),
        };
        let (mut position, mut flow) = (0, ControlFlow::Continue(()));
        for piece in pieces {
            let query = || operator.map_or_else(|| self.find(&piece), |it| self.hashes(&piece, it));
            self.query(&piece, query, |result| {
                position += 1;
                if let Some(entry) = self.entry(result, point_field, &piece, position)? {
                    flow = visit(entry, result)?;
                }
                Ok(flow)
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// A result's key and locator, unless it only resembles the points that were asked for.
    ///
    /// A measurement is found again by its time, which is also its key if it has no `_id`.
    fn entry<'r>(
        &self,
        result: &'r [u8],
        point_field: &str,
        piece: &Piece,
        position: u64,
    ) -> Result<Option<Entry<&'r [u8]>>> {
        let point = raw::field(result, point_field)?.unwrap_or(Value::NULL);
        let is_near = || piece.near.is_some_and(|all| !point.is_among(all));
        if piece.points.is_some_and(|points| !point.is_among(points) && !is_near()) {
            return Ok(None);
        }
        let (key, locator) = match self.layout {
            Layout::TimeSeries(_) => {
                let time = point.bytes.try_into().context("a measurement has no time")?;
                (raw::field(result, "_id")?.unwrap_or(point), u64::from_le_bytes(time))
            }
            _ => (point, position),
        };
        Ok(Some(Entry::new(key, 0, locator)))
    }

    fn digest_in_server(&self, operator: &Operator, part: &Part) -> Result<Digest> {
        let mut digest = Digest::default();
        for piece in self.pieces(part)? {
            let stages = operator.digest_stages(Bson::Null).chain([operator.proof_stage()?]);
            let query = self.pipeline(Some(&piece), stages, false)?;
            for result in self.deployment.connection.collect(query)?.0 {
                let Digest { count, sum } = operator.read_digest(&result)?;
                digest.count += count;
                digest.sum += sum;
            }
        }
        Ok(digest)
    }

    /// The entry for a document, or with the operator for a result of [`Self::hashes`].
    pub fn hashed_entry<'r>(
        &self,
        result: &[u8],
        operator: Option<&Operator>,
        key: Value<&'r [u8]>,
        locator: u64,
    ) -> Result<Entry<&'r [u8]>> {
        let rules = &self.method.reading.rules;
        let (hash, expires) = match operator {
            Some(Operator { expiry_aliases, .. }) => (
                operator::read_hash(raw::field(result, HASH)?)?,
                rules.expiry.of_fields(&|name| raw::field(result, &expiry_aliases[name]))?,
            ),
            None => (rules.hash(result)?, rules.expiry.of(result)?),
        };
        Ok(Entry { key, hash, locator, expires })
    }

    fn entries_of(&self, pieces: Pieces, sink: &mut EntrySink) -> Result<()> {
        self.hashing_entries(|operator| {
            self.visit(pieces, operator, |Entry { key, locator, .. }, result| {
                sink(self.hashed_entry(result, operator, key, locator)?)?;
                CONTINUE
            })
        })
    }
}

impl Table for Collection<'_> {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn count(&self) -> Result<u64> {
        self.unless_absent(|| self.count_documents(self.can_count_by_index()))
    }

    fn digest(&self, part: &Part, read: &dyn Fn(u64)) -> Result<Digest> {
        self.hashing(|operator| match (operator, part) {
            (Some(operator), Part::Range(..)) => {
                self.digest_in_server(operator, part).inspect(|it| read(it.count))
            }
            _ => Digest::of(read, |add| {
                // A digest that is wrong only leads on to the entries.
                let pieces = self.pieces(part)?.map(|piece| Piece { may_be_absent: true, ..piece });
                self.visit(Box::new(pieces), None, |_, document| {
                    add(self.method.reading.rules.term(document)?);
                    CONTINUE
                })
            }),
        })
    }

    fn entries(&self, part: &Part, sink: &mut EntrySink) -> Result<()> {
        self.entries_of(self.pieces(part)?, sink)
    }

    fn documents(&self, wanted: &[Entry<&[u8]>], sink: &mut DocumentSink) -> Result<()> {
        let point = |entry: &Entry<&[u8]>| match self.layout {
            Layout::TimeSeries(_) => Value::of(bson::DateTime::from_millis(entry.locator as i64)),
            _ => entry.key.owned(),
        };
        self.visit(
            self.pieces(&Part::points(wanted.iter().map(point)))?,
            None,
            |entry, document| sink(entry.key, document),
        )
    }

    fn version(&self) -> Result<Version> {
        Ok(Version { contents: None, writes: self.write_count()? })
    }

    fn account(&self) -> Account {
        let for_numbers = self.has_normalized_numbers.load(Relaxed);
        let for_numbers = for_numbers.then(|| "a server cannot compare numbers by value".into());
        Account {
            hashed_here: self.why_hashed_here().cloned().or(for_numbers),
            remarks: Vec::new(),
        }
    }

    fn served(&self) -> Option<&dyn Served> {
        Some(self)
    }

    fn at(&self, time: Time) -> Result<Option<Box<dyn Table + '_>>> {
        // An empty result is always checked, since the collection may have been filled and dropped.
        let facts = Facts { documents: self.facts.documents.max(1), ..self.facts.clone() };
        Ok(Some(Box::new(Collection {
            snapshot: Some(time),
            hashed_here: self.hashed_here.clone(),
            facts,
            ..Collection::new(self.deployment, &self.listing, &self.method.reading)?
        })))
    }

    /// A batch would not know that the server had refused to hash this collection.
    fn batch_member(&self) -> Option<Member<'_>> {
        let is_plain = self.listing.content == Content::Documents && !self.method.reading.buckets;
        let member =
            Member { listing: &self.listing, reading: &self.method.reading, facts: &self.facts };
        (is_plain && self.hashed_here.get().is_none()).then_some(member)
    }

    fn can_digest_in_batch(&self) -> bool {
        self.deployment.batches().is_some() && self.can_digest_in_union()
    }

    /// A time series is stored in buckets, and read by time.
    fn stored_order(&self) -> Option<&dyn StoredOrder> {
        (self.listing.content == Content::Documents).then_some(self)
    }
}

impl Served for Collection<'_> {
    /// Options that no shard's catalog gave are those of the listing that it was opened with, so a
    /// change to them shows only in a new listing.
    fn definition(&self) -> Result<Metadata> {
        self.definition_with(|| self.deployment.read_shard_key(&self.listing.namespace))
    }

    fn date(&self) -> Result<i64> {
        let reply = self.deployment.connection.admin_command(doc! { "isMaster": 1 })?;
        let date = reply.get_datetime("localTime").context("the server did not give its time")?;
        Ok(date.timestamp_millis())
    }

    fn count_without_index(&self) -> Result<u64> {
        self.count_documents(false)
    }

    fn fits_ranges(&self) -> Result<bool> {
        Ok(!self.is_beyond_ranges()?)
    }

    fn split(&self, range: &Part, ranges: u64) -> Result<Vec<Value>> {
        if *range == Part::WHOLE { self.bounds(ranges) } else { self.bounds_within(range, ranges) }
    }

    fn sample(&self, size: u64) -> Result<Vec<Value>> {
        self.random_points(size)
    }

    fn entries_near(&self, part: &Part, sink: &mut EntrySink) -> Result<()> {
        let near = if let Part::Points(points) = part { Some(&points[..]) } else { None };
        // Keys are rechecked only where a stream would show a rename.
        let pieces = self.pieces(part)?.map(|piece| Piece { near, may_be_absent: true, ..piece });
        self.entries_of(Box::new(pieces), sink)
    }

    fn each_document(&self, part: &Part, sink: &mut ScanSink) -> Result<()> {
        self.visit(self.pieces(part)?, None, sink)
    }
}
