//! The scan: which key ranges are done, and which are still to do.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::database::{all, from_json, one, run};
use super::{Checksum, EntrySums, Id, Journal};
use crate::endpoint::Part;
use crate::model::Sides;

/// A key range of a collection: what is compared, retried and checkpointed at once.
#[derive(Clone)]
pub struct Unit {
    pub id: Id,
    pub collection: Id,
    pub part: Part,
    /// About how many documents it has.
    pub documents: u64,
    /// How far each side has been read, if that is done in stored order.
    pub passes: Option<Box<Sides<PassState>>>,
}

/// How far one side's pass in stored order has come.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PassState {
    /// Some of the places that it has passed, and then the latest.
    pub marks: Vec<Mark>,
    pub is_done: bool,
    /// How often it has had to start again.
    pub restarts: u32,
}

impl PassState {
    /// How many documents it has read.
    pub fn documents(&self) -> u64 {
        self.marks.last().map_or(0, |mark| mark.sums.total.count)
    }
}

/// The end of a batch of a pass.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    /// What the store needs to go on from here, if it can.
    pub token: Option<String>,
    /// The length of the pass's log up to here.
    pub log_length: u64,
    pub sums: EntrySums,
}

/// What comparing a unit gave, apart from its differences.
pub struct UnitResult {
    /// How many documents were compared.
    pub documents: Sides<u64>,
    /// Absent if the unit was only counted or sampled.
    pub checksums: Option<Sides<Checksum>>,
    /// Whether its digests differed although its documents then did not.
    pub is_unsteady: bool,
}

/// What a collection's units add up to.
#[derive(Clone, Copy, Default)]
pub struct Scanned {
    pub units: u64,
    pub unfinished: u64,
    pub documents: Sides<u64>,
    /// Whether any unit is unsteady.
    pub is_unsteady: bool,
    /// Whether any finished unit has no checksums.
    pub lacks_checksums: bool,
}

/// The units of collections that are being worked on.
const WORKABLE: &str = "FROM units u CROSS JOIN collections c ON c.id = collection
    WHERE done = 0 AND uuids IS NOT NULL AND failure IS NULL";

impl Journal {
    /// The first units that are still to do, up to that many.
    pub(crate) fn next_units(&self, most: usize) -> Result<Vec<Unit>> {
        // Keys mostly rise, so what a collection has gained is taken to be in its last range.
        let query = format!(
            "SELECT u.id, collection, lower, upper, u.documents + CASE WHEN upper IS NULL
                THEN max(0, c.documents - (SELECT sum(documents) FROM units WHERE collection = c.id))
                ELSE 0 END, passes
            {WORKABLE} ORDER BY u.id"
        );
        self.database.read(|sql| {
            let mut query = sql.prepare_cached(&query)?;
            let units = query.query_and_then([], |row| {
                let (id, collection, lower, upper, documents, passes) = row.try_into()?;
                let (part, passes) = (Part::Range(lower, upper), from_json(passes)?);
                Ok(Unit { id, collection, part, documents, passes })
            })?;
            units.take(most).collect()
        })
    }

    /// Puts smaller units in the place of one, unless the scan has started again meanwhile.
    pub(crate) fn divide_unit(&self, unit: &Unit, parts: &[Part]) -> Result<()> {
        self.database.change(|sql| {
            if run(sql, "DELETE FROM units WHERE id = ?", [unit.id])? == 0 {
                return Ok(());
            }
            let documents = unit.documents.div_ceil(parts.len() as u64);
            let add = "INSERT INTO units (collection, lower, upper, documents) VALUES (?, ?, ?, ?)";
            for part in parts {
                let Part::Range(lower, upper) = part else { unreachable!("a unit has no points") };
                run(sql, add, (unit.collection, lower, upper, documents))?;
            }
            Ok(())
        })
    }

    /// Records how far a unit's passes have come. Returns false if the scan has started again.
    pub(crate) fn checkpoint_unit(&self, id: Id, passes: &Sides<PassState>) -> Result<bool> {
        let Sides { source, target } = Sides::new(|side| passes[side].documents());
        let values = (id, source, target, serde_json::to_string(passes)?);
        let statement =
            "UPDATE units SET source_count = ?2, target_count = ?3, passes = ?4 WHERE id = ?1";
        self.database.change(|sql| Ok(run(sql, statement, values)? > 0))
    }

    /// Deletes the logs of the units that are finished or gone. `running` may have no checkpoint yet.
    pub(crate) fn delete_old_logs(&self, running: impl Iterator<Item = Id>) -> Result<()> {
        let query = "SELECT id FROM units WHERE done = 0 AND passes IS NOT NULL";
        self.database.read(|sql| {
            let begun = all(sql, query, [], |row| Ok(row.get(0)?))?;
            self.key_logs.retain(&begun.into_iter().chain(running).collect())
        })
    }

    pub(crate) fn finish_unit(&self, id: Id, result: &UnitResult) -> Result<()> {
        let UnitResult { documents, checksums, is_unsteady } = result;
        let checksums = checksums.as_ref().map(serde_json::to_string).transpose()?;
        let values = (id, documents.source, documents.target, checksums, is_unsteady);
        let statement = "UPDATE units SET done = 1, source_count = ?2, target_count = ?3,
            checksums = ?4, unsteady = ?5, passes = NULL WHERE id = ?1";
        self.database.change(|sql| run(sql, statement, values).map(drop))
    }

    /// About how many documents are in the units that are still to do.
    pub(crate) fn documents_to_scan(&self) -> Result<u64> {
        let query = format!(
            "SELECT coalesce(sum(max(0, u.documents - (source_count + target_count) / 2)), 0) {WORKABLE}"
        );
        self.database.read(|sql| one(sql, &query, []))
    }

    pub(crate) fn scanned(&self, collection: Id) -> Result<Scanned> {
        let query = "SELECT count(*), total(NOT done), total(source_count), total(target_count),
            total(unsteady) > 0, total(done AND checksums IS NULL) > 0 FROM units WHERE collection = ?";
        self.database.read(|sql| {
            let (units, unfinished, source, target, is_unsteady, lacks_checksums): (
                _,
                f64,
                f64,
                f64,
                _,
                _,
            ) = sql.prepare_cached(query)?.query_row([collection], |row| row.try_into())?;
            let documents = Sides { source: source as u64, target: target as u64 };
            Ok(Scanned {
                units,
                unfinished: unfinished as u64,
                documents,
                is_unsteady,
                lacks_checksums,
            })
        })
    }

    /// Each of a collection's ranges, with its checksums if it has any.
    pub(crate) fn checksums(&self, collection: Id) -> Result<Vec<(Part, Option<Sides<Checksum>>)>> {
        let query = "SELECT lower, upper, checksums FROM units WHERE collection = ? ORDER BY id";
        self.database.read(|sql| {
            all(sql, query, [collection], |row| {
                let (lower, upper, checksums) = row.try_into()?;
                Ok((Part::Range(lower, upper), from_json(checksums)?))
            })
        })
    }
}
