//! The commands that read a collection: what each selects, from which member, and as of when.

use std::sync::atomic::Ordering::SeqCst;

use anyhow::Result;
use bson::raw::cstr;
use bson::{Document, RawArrayBuf, RawDocumentBuf, Timestamp, doc, rawdoc};

use super::connection::Query;
use super::operator::Operator;
use super::ranges::Layout;
use super::table::Collection;
use crate::endpoint::Part;
use crate::endpoint::feed::Time;
use crate::model::{Value, raw};

/// What a batch of whole documents aims at.
const BATCH_BYTES: u64 = 1 << 20;
/// What the results of [`Collection::hashes`] call a document's hash, and a measurement's time.
pub const HASH: &str = "h";
pub const TIME: &str = "t";

/// One of the queries that make up a part.
pub struct Piece<'a> {
    pub condition: Option<Value>,
    /// The exact points that it is meant to match, if it is for points.
    pub points: Option<&'a [Value]>,
    /// All of the part's points, if keys that only compare equal to them are wanted too.
    pub near: Option<&'a [Value]>,
    /// Whether finding nothing is harmless, even if that is because the collection is absent.
    pub may_be_absent: bool,
    /// Whether a query with no condition must use no index, even for the user's filter.
    pub is_in_stored_order: bool,
}

impl Piece<'_> {
    pub const WHOLE: Self = Self {
        condition: None,
        points: None,
        near: None,
        may_be_absent: false,
        is_in_stored_order: false,
    };
}

pub type Pieces<'a> = Box<dyn Iterator<Item = Piece<'a>> + 'a>;

impl Collection<'_> {
    pub fn pieces<'p>(&'p self, part: &'p Part) -> Result<Pieces<'p>> {
        let is_routed = self.deployment.connection.is_router();
        let of_range = |condition| Piece { condition: Some(condition), ..Piece::WHOLE };
        Ok(match part {
            Part::Range(None, None) => Box::new([Piece::WHOLE].into_iter()),
            Part::Range(from, to) => Box::new(
                self.layout.range(from.as_ref(), to.as_ref(), is_routed)?.into_iter().map(of_range),
            ),
            Part::Points(points) => {
                Box::new(self.layout.points(points, is_routed).map(|(it, points)| Piece {
                    condition: Some(it),
                    points: Some(points),
                    ..Piece::WHOLE
                }))
            }
        })
    }

    /// A piece's condition and the user's filter.
    fn filter(&self, piece: &Piece) -> Result<RawDocumentBuf> {
        let filter = self.method.reading.filter.clone().map(Value::of);
        let mut conditions: Vec<_> = piece.condition.clone().into_iter().chain(filter).collect();
        let joined = match conditions.len() {
            0 => return Ok(RawDocumentBuf::new()),
            1 => conditions.remove(0),
            _ => raw::object([("$and", raw::array(conditions))]),
        };
        Ok(RawDocumentBuf::from_bytes(joined.bytes)?)
    }

    /// Adds what every read has. The read concern is never left to a default, since with
    /// `available` a shard's secondary returns its orphans.
    pub fn read(
        &self,
        mut command: RawDocumentBuf,
        piece: Option<&Piece>,
        on_primary: bool,
    ) -> Query<'_> {
        // A write that is rolled back makes no change event, so a run with streams never reads one.
        let floor = self.deployment.floor.load(SeqCst);
        let floor = (floor > 0 && piece.is_some()).then(|| Timestamp::from(Time(floor)));
        let mut read_concern =
            rawdoc! { "level": if floor.is_some() { "majority" } else { "local" } };
        let lags = floor.is_some() || !on_primary && self.deployment.connection.reads_secondaries;
        if let Some(time) = (*self.deployment.not_before.lock()).max(floor).filter(|_| lags) {
            read_concern.append(cstr!("afterClusterTime"), time);
        }
        if let Some(time) = self.snapshot {
            read_concern = rawdoc! { "level": "snapshot", "atClusterTime": Timestamp::from(time) };
        }
        command.append(cstr!("readConcern"), read_concern);
        match piece.map(|it| (&it.condition, it.is_in_stored_order)) {
            Some((Some(_), _)) if self.layout == Layout::Indexed => {
                command.append(cstr!("hint"), rawdoc! { "_id": 1 })
            }
            Some((None, is_in_stored_order)) if is_in_stored_order || self.facts.keeps_order => {
                command.append(cstr!("hint"), rawdoc! { "$natural": 1 })
            }
            _ => {}
        }
        Query { on_primary, ..Query::on_primary(&self.namespace.database, command) }
    }

    /// A pipeline over a piece, or else over the collection as it is, without the user's filter.
    pub fn pipeline(
        &self,
        piece: Option<&Piece>,
        stages: impl IntoIterator<Item = Document>,
        on_primary: bool,
    ) -> Result<Query<'_>> {
        let mut pipeline = RawArrayBuf::new();
        if let Some(filter) =
            piece.map(|it| self.filter(it)).transpose()?.filter(|it| !it.is_empty())
        {
            pipeline.push(rawdoc! { "$match": filter });
        }
        for stage in stages {
            pipeline.push(RawDocumentBuf::try_from(&stage)?);
        }
        let name = self.namespace.collection.as_str();
        let command = rawdoc! { "aggregate": name, "pipeline": pipeline, "cursor": {}, "allowDiskUse": false };
        Ok(self.read(command, piece, on_primary))
    }

    /// A query for a piece's documents as they are stored.
    pub fn find(&self, piece: &Piece) -> Result<Query<'_>> {
        self.find_at_most(piece, u32::MAX, None)
    }

    /// A `find` with at most that many results in a batch. With the operator they are those of
    /// [`Self::hashes`], but with no field ignored.
    pub fn find_at_most(
        &self,
        piece: &Piece,
        most: u32,
        operator: Option<&Operator>,
    ) -> Result<Query<'_>> {
        let fitting = (BATCH_BYTES / self.facts.document_size()).clamp(1, 5000) as u32;
        let batch_size = if operator.is_some() { most } else { fitting.min(most) };
        let name = self.namespace.collection.as_str();
        let mut command =
            rawdoc! { "find": name, "filter": self.filter(piece)?, "batchSize": batch_size as i32 };
        if let Some(operator) = operator {
            command
                .append(cstr!("projection"), RawDocumentBuf::try_from(&self.projection(operator))?);
        }
        let (is_large, is_bulk) = (operator.is_none(), piece.points.is_none());
        Ok(Query { batch_size, is_large, is_bulk, ..self.read(command, Some(piece), false) })
    }

    /// A query for a piece's `_id`s and hashes.
    pub fn hashes(&self, piece: &Piece, operator: &Operator) -> Result<Query<'_>> {
        let stages =
            operator.strip().into_iter().chain([doc! { "$project": self.projection(operator) }]);
        self.pipeline(Some(piece), stages, false)
    }

    /// The fields of an entry, beside `_id`.
    fn projection(&self, operator: &Operator) -> Document {
        let mut fields = doc! { HASH: operator.hash("$$ROOT") };
        if let Layout::TimeSeries(time) = &self.layout {
            fields.insert(TIME, format!("${time}"));
        }
        fields.extend(
            operator
                .expiry_aliases
                .iter()
                .map(|(name, alias)| (alias.clone(), format!("${name}").into())),
        );
        fields
    }
}
