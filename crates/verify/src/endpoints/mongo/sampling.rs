//! Picks keys at random: to cut a collection into even ranges, or to compare only some.
//!
//! A pipeline that starts with `$sample` reads only the documents that it picks. But a server from
//! 5.0 can store a top-level field named `$pt`, and until 8.3 it aborts if `$sample` picks such a
//! document whole. On those servers the keys come from a pass over the index instead.

use anyhow::Result;
use bson::raw::cstr;
use bson::{Bson, Document, RawDocumentBuf, doc, rawdoc};

use super::commands::Piece;
use super::connection::Query;
use super::ranges::{self, Layout};
use super::table::Collection;
use super::{WIRE_VERSION_5_0, WIRE_VERSION_8_3};
use crate::endpoint::Part;
use crate::model::{Value, raw};

/// Up to this many bytes, a sample is taken from a scan.
const SCANNED_BYTES: u64 = 32 << 20;
/// Keys that are sampled for each range, to even out their sizes.
const SAMPLES_PER_RANGE: u64 = 8;
/// The most keys that a server sorts to split a collection, however large that is.
const MOST_SAMPLES: u64 = 50_000;
/// To sample a twentieth of a collection or more, a server reads and sorts all of it.
const LEAST_DOCUMENTS_PER_SAMPLE: u64 = 25;

impl Collection<'_> {
    pub fn is_beyond_ranges(&self) -> Result<bool> {
        let Some(condition) = self.layout.beyond_ranges() else { return Ok(false) };
        let piece = Piece { condition: Some(condition), ..Piece::WHOLE };
        Ok(!self.points(Some(&piece), [self.point_only(), doc! { "$limit": 1 }])?.is_empty())
    }

    /// Bounds that cut the whole collection into about that many ranges.
    pub fn bounds(&self, ranges: u64) -> Result<Vec<Value>> {
        let size = (ranges * SAMPLES_PER_RANGE)
            .min(MOST_SAMPLES)
            .min(self.facts.documents / LEAST_DOCUMENTS_PER_SAMPLE);
        if size == 0 {
            return Ok(Vec::new());
        }
        let points = if self.can_sample_documents() {
            self.points(None, [pick(size), self.point_only(), by_point()])?
        } else if let Some(bounds) = self.step_through_index(ranges)? {
            return Ok(bounds);
        } else {
            self.sample_keys([pick(size), by_point()])?
        };
        Ok(evenly(points, ranges))
    }

    /// Whether `$sample` is safe as a pipeline's first stage.
    fn can_sample_documents(&self) -> bool {
        self.is_time_series()
            || self.deployment.is_older_than(WIRE_VERSION_5_0)
            || !self.deployment.is_older_than(WIRE_VERSION_8_3)
    }

    /// Exact bounds, each found by skipping a range's worth of index entries. That takes a short
    /// query for each, and costs under half of what a sample of all the keys does.
    ///
    /// It gives nothing through a mongos, to which the shards would send every key, or if it meets a
    /// key that cannot be a bound.
    fn step_through_index(&self, ranges: u64) -> Result<Option<Vec<Value>>> {
        if self.layout != Layout::Indexed || self.deployment.connection.is_router() {
            return Ok(None);
        }
        let step = self.facts.documents.div_ceil(ranges.min(MOST_SAMPLES));
        let mut bounds = Vec::<Value>::new();
        while (bounds.len() as u64 + 1) * step < self.facts.documents {
            let mut command = rawdoc! {
                "find": self.namespace.collection.as_str(),
                "hint": { "_id": 1 },
                "projection": { "_id": 1 },
                "skip": step as i64,
                "limit": 1,
            };
            // Unlike `$gte`, `min` goes on into the keys of other types.
            if let Some(last) = bounds.last() {
                let min = raw::object([("_id", last.borrowed())]).bytes;
                command.append(cstr!("min"), RawDocumentBuf::from_bytes(min)?);
            }
            match self.ids(self.read(command, None, false))?.pop() {
                Some(key) if ranges::can_bound(&key) => bounds.push(key),
                Some(_) => return Ok(None),
                None => break,
            }
        }
        Ok(Some(bounds))
    }

    /// Runs stages on every `_id`, with nothing else of its document.
    fn sample_keys(&self, stages: impl IntoIterator<Item = Document>) -> Result<Vec<Value>> {
        // Without a `$match`, a server would move `$sample` to the front.
        let all = doc! { "$match": { "_id": { "$gte": Bson::MinKey } } };
        let mut command = doc! {
            "aggregate": &self.namespace.collection,
            "pipeline": Vec::from_iter([all, self.point_only()].into_iter().chain(stages)),
            "cursor": {},
            "allowDiskUse": false,
            // An orphan's key will do, and a shard would fetch every document to leave those out.
            "readConcern": { "level": "available" },
        };
        if self.layout == Layout::Indexed && !self.facts.keeps_order {
            command.insert("hint", doc! { "_id": 1 });
        }
        let query = Query::on_primary(&self.namespace.database, (&command).try_into()?);
        self.ids(Query { on_primary: false, ..query })
    }

    /// Reads the range's keys, and cuts up the query of it that has the most.
    pub fn bounds_within(&self, range: &Part, ranges: u64) -> Result<Vec<Value>> {
        let size = (ranges * SAMPLES_PER_RANGE).min(MOST_SAMPLES);
        let mut most = Vec::new();
        for piece in self.pieces(range)? {
            let points = self.points(Some(&piece), [self.point_only(), pick(size), by_point()])?;
            most = std::cmp::max_by_key(most, points, Vec::len);
        }
        Ok(evenly(most, ranges))
    }

    pub fn random_points(&self, size: u64) -> Result<Vec<Value>> {
        if !self.can_sample_documents() {
            return self.sample_keys([pick(size)]);
        }
        // As a first stage, `$sample` descends the storage engine's tree, and can overlook all that
        // was appended to a page. A small collection has few pages, and is cheap to read instead.
        let scan = doc! { "$match": { self.layout.field(): { "$exists": true } } };
        let scan = (self.facts.bytes <= SCANNED_BYTES).then_some(scan);
        self.points(None, scan.into_iter().chain([pick(size), self.point_only()]))
    }

    /// Keeps of each document only its point, as `_id`.
    fn point_only(&self) -> Document {
        doc! { "$project": { "_id": format!("${}", self.layout.field()) } }
    }

    fn points(
        &self,
        piece: Option<&Piece>,
        stages: impl IntoIterator<Item = Document>,
    ) -> Result<Vec<Value>> {
        self.ids(self.pipeline(piece, stages, false)?)
    }

    /// The `_id` of each result of a query.
    pub fn ids(&self, query: Query) -> Result<Vec<Value>> {
        let results = self.deployment.connection.collect(query)?.0;
        results.iter().map(|it| Ok(raw::id(it)?.owned())).collect()
    }
}

fn pick(size: u64) -> Document {
    doc! { "$sample": { "size": size as i64 } }
}

fn by_point() -> Document {
    doc! { "$sort": { "_id": 1 } }
}

/// Bounds that cut sorted points into about that many equal parts.
fn evenly(mut points: Vec<Value>, ranges: u64) -> Vec<Value> {
    points.retain(ranges::can_bound);
    let step = (points.len() / ranges as usize).max(1);
    let mut bounds: Vec<_> =
        points.into_iter().skip(step - 1).step_by(step).take(ranges as usize - 1).collect();
    bounds.dedup();
    bounds
}
