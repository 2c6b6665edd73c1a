//! Picks keys at random: to cut a collection into even ranges, or to compare only some.

use anyhow::Result;
use bson::{Document, doc};

use super::commands::Piece;
use super::ranges;
use super::table::Collection;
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
        Ok(evenly(self.points(None, [pick(size), self.point_only(), by_point()])?, ranges))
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
        let results = self.deployment.connection.collect(self.pipeline(piece, stages, false)?)?.0;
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
