//! What a run looks like from outside. These types are also the JSON of `bsonhash status`.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::{Connection, Row};
use serde::{Deserialize, Serialize};

use super::database::{all, get, one};
use super::differences::{self, COLUMNS, DEFINITIONS, IS_EXPIRED};
use super::{Concluded, Method};
use crate::diff::definitions::is_held_by_copier;
use crate::model::report::Difference;
use crate::model::{Namespace, Sides};
use crate::runtime::wall_clock;

/// How many differences are listed.
const LISTED: usize = 20;

/// What a run last said of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Activity {
    /// Its process.
    pub pid: u32,
    /// Whether it waits for a cutover.
    pub follow: bool,
    /// What it is doing.
    pub phase: Phase,
    /// When it said so, in milliseconds since 1970.
    pub updated_at: u64,
    /// How each side is doing.
    #[serde(flatten)]
    pub sides: Sides<SideActivity>,
    /// What stands in the way of a verdict, and concerns no one collection.
    pub problems: BTreeSet<String>,
}

/// What a run is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// Opening the streams and reading the catalogs.
    #[default]
    Starting,
    /// Scanning and rechecking, until a cutover.
    Following,
    /// Reading both streams up to the present.
    Draining,
    /// Comparing all definitions.
    Surveying,
    /// Finishing the scan and the rechecks.
    Finishing,
    /// Making sure that nothing was written meanwhile.
    Confirming,
}

/// How one side is doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SideActivity {
    /// What it is.
    pub endpoint: String,
    /// How far its streams are behind, if it has any.
    pub lag_seconds: Option<u64>,
    /// How much of its oplog is older than the streams' positions, at least.
    pub headroom_seconds: Option<u64>,
    /// Why a stream cannot be read just now.
    pub stream_error: Option<String>,
    /// The request that it has just left unanswered, until it answers that one.
    pub stall: Option<String>,
    /// Why the run is backing off from it.
    pub strain: Option<String>,
}

/// A state as it stands.
#[derive(Debug, Serialize)]
pub struct Status {
    /// Whether a `verify` holds the state. If not, the rest is as it was left.
    pub running: bool,
    /// The last run's exit status, if it reached a verdict.
    pub exit_code: Option<u8>,
    /// How long ago the run was last heard from.
    pub silent_seconds: u64,
    /// What it said then.
    #[serde(flatten)]
    pub activity: Activity,
    /// Whether every collection has been scanned, and all that changed can be rechecked.
    pub scanned: bool,
    /// Changes that wait for their rechecks.
    pub pending_rechecks: u64,
    /// How long the oldest has waited.
    pub recheck_lag_seconds: u64,
    /// Each collection, by name.
    pub collections: Vec<CollectionStatus>,
    /// The differences that have stood longest.
    pub oldest_differences: Vec<AgedDifference>,
    /// The first of the definitions that look as a copier keeps them until it commits.
    pub held_by_copier: Vec<Difference>,
    /// When history was lost.
    pub notes: Vec<String>,
    /// How its differences were told apart.
    #[serde(skip)]
    pub(super) aging: Aging,
}

/// Tells lasting differences from those that may yet clear by themselves.
#[derive(Clone, Copy, Debug)]
pub(super) struct Aging {
    /// A difference that was found after this time may be replication lag.
    lasting: u64,
    /// Whether a copier may still be at work.
    is_following: bool,
}

impl Aging {
    /// Reads a row that has [`COLUMNS`], `since` and [`NAMES`].
    pub fn read(self, row: &Row) -> Result<AgedDifference> {
        let (difference, since) = (difference(row)?, row.get("since")?);
        let held_by_copier = self.is_following && is_held_by_copier(&difference.kind);
        Ok(AgedDifference {
            difference,
            age_seconds: seconds_since(since),
            pending: held_by_copier || since > self.lasting,
            held_by_copier,
        })
    }
}

/// One collection as it stands.
#[derive(Debug, Serialize)]
pub struct CollectionStatus {
    /// Its name on the source.
    pub namespace: Namespace,
    /// Its name on the target, if that is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target_namespace: Option<Namespace>,
    /// Its state.
    pub state: Standing,
    /// How many documents its larger side has.
    pub documents: u64,
    /// Whether that is an estimate, and not what the scan counted in data that has not changed.
    pub documents_are_estimated: bool,
    /// How much of it the scan has covered. It is 100 only when all is.
    pub scanned_percent: u64,
    /// Changes that wait for their rechecks.
    pub pending_rechecks: u64,
    /// Differences that may be replication lag.
    pub pending_differences: u64,
    /// Differences that have stayed for longer.
    pub lasting_differences: u64,
    /// The age of the oldest of either kind.
    pub oldest_difference_seconds: Option<u64>,
    /// Definitions that look as a copier keeps them until it commits. A cutover demands the real ones.
    pub held_by_copier: u64,
    /// Documents that only one side has, and that are past their expiry.
    pub expired: u64,
    /// Whether a cutover would read all of it again.
    pub rescan_at_cutover: bool,
    /// Why work on it has stopped.
    pub problem: Option<String>,
}

/// A collection's state while a run goes on. None is a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// It cannot be read just now.
    Failing,
    /// A difference has stayed for longer than replication lag explains.
    Different,
    /// The scan has not covered it yet.
    Scanning,
    /// It has changes to recheck, or differences that may be lag or that a copier will undo.
    Pending,
    /// No difference is known.
    Equal,
}

/// A difference, and for how long it has stood.
#[derive(Debug, Serialize)]
pub struct AgedDifference {
    /// What differs.
    #[serde(flatten)]
    pub difference: Difference,
    /// Its age.
    pub age_seconds: u64,
    /// Whether it may still be replication lag.
    pub pending: bool,
    /// Whether it is a definition that looks as a copier keeps it until it commits.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub held_by_copier: bool,
}

fn seconds_since(time: u64) -> u64 {
    wall_clock().saturating_sub(time) / 1000
}

/// `copy_lag` is how many seconds a write may take to reach the target.
pub fn read(sql: &Connection, running: bool, is_starting: bool, copy_lag: u64) -> Result<Status> {
    let activity: Activity = get(sql, "activity")?.filter(|_| !is_starting).unwrap_or_default();
    let concluded: Option<Concluded> = get(sql, "conclusion")?.filter(|_| !is_starting);
    let oldest: Option<u64> = one(sql, "SELECT min(since) FROM changes", [])?;
    let recheck_lag_seconds = oldest.map_or(0, seconds_since);
    // The write that clears a difference may also be on its way through this run.
    let Sides { source, target } = &activity.sides;
    let own_lag = source.lag_seconds.max(target.lag_seconds).unwrap_or(0) + recheck_lag_seconds;
    let is_following = activity.follow && concluded.is_none();
    let lasting = match is_following {
        true => wall_clock().saturating_sub(copy_lag.saturating_add(own_lag).saturating_mul(1000)),
        // SQLite's integers are signed.
        false => i64::MAX as u64,
    };
    let held = if is_following { held_by_copier(sql)? } else { Vec::new() };
    let held_ids = serde_json::to_string(&Vec::from_iter(held.iter().map(|(id, _)| id)))?;
    let differences = format!(
        "WITH sorted AS (SELECT *, {IS_EXPIRED} AS expired,
            finder = {DEFINITIONS} AND collection || ' ' || hex(key) IN
                (SELECT value FROM json_each(?1)) AS held
        FROM differences)"
    );
    let collections =
        all(sql, &format!("{differences} {COLLECTIONS}"), (&held_ids, lasting), |row| {
            collection(row, activity.follow)
        })?;
    let listed = format!(
        "{differences} SELECT {COLUMNS}, since, {NAMES}
        FROM (SELECT * FROM sorted WHERE NOT (expired OR held) ORDER BY since LIMIT ?2)
        JOIN collections c ON c.id = collection ORDER BY since"
    );
    let aging = Aging { lasting, is_following };
    let oldest_differences = all(sql, &listed, (&held_ids, LISTED), |row| aging.read(row))?;
    let heard = concluded.as_ref().map_or(activity.updated_at, |it| it.at);
    let is_scanned = |it: &CollectionStatus| it.scanned_percent == 100 && it.problem.is_none();
    Ok(Status {
        running,
        exit_code: concluded.map(|it| it.conclusion.exit_code),
        silent_seconds: if heard == 0 { 0 } else { seconds_since(heard) },
        scanned: activity.phase != Phase::Starting && collections.iter().all(is_scanned),
        activity,
        pending_rechecks: collections.iter().map(|it| it.pending_rechecks).sum(),
        recheck_lag_seconds,
        collections,
        oldest_differences,
        held_by_copier: held.into_iter().take(LISTED).map(|(_, held)| held).collect(),
        notes: get(sql, "notes")?.unwrap_or_default(),
        aging,
    })
}

/// The columns that name a difference's collection.
pub(super) const NAMES: &str = "source_name, nullif(target_name, source_name) AS other_name";

fn difference(row: &Row) -> Result<Difference> {
    let (namespace, target_namespace) = (row.get("source_name")?, row.get("other_name")?);
    Ok(Difference {
        namespace,
        target_namespace,
        kind: differences::decode(row)?,
        provenance: None,
    })
}

/// The differences between definitions that a copier may be about to undo, each after a text that
/// identifies its row.
fn held_by_copier(sql: &Connection) -> Result<Vec<(String, Difference)>> {
    let query = format!(
        "SELECT collection || ' ' || hex(key), {COLUMNS}, {NAMES}
        FROM differences JOIN collections c ON c.id = collection
        WHERE finder = {DEFINITIONS} ORDER BY source_name, key"
    );
    let mut held = all(sql, &query, [], |row| Ok((row.get(0)?, difference(row)?)))?;
    held.retain(|(_, difference)| is_held_by_copier(&difference.kind));
    Ok(held)
}

const COLLECTIONS: &str = "SELECT source_name, nullif(target_name, source_name), method, changed,
        c.documents, failure, iif(uuids IS NULL, 0, coalesce(percent, 100)),
        coalesce(queued, 0), coalesce(found - lasting, 0), coalesce(lasting, 0), oldest,
        coalesce(held, 0), coalesce(expired, 0), coalesce(counted, 0)
    FROM collections c
    LEFT JOIN (SELECT collection, max(sum(source_count), sum(target_count)) AS counted,
            iif(min(done), 100,
                min(99, 100 * sum(iif(done, documents, (source_count + target_count) / 2))
                     / max(1, sum(documents)))) AS percent
        FROM units GROUP BY 1) u ON u.collection = c.id
    LEFT JOIN (SELECT collection, sum(count) AS queued FROM changes GROUP BY 1) q
        ON q.collection = c.id
    LEFT JOIN (SELECT collection, sum(held) AS held, sum(expired) AS expired,
            count(*) FILTER (WHERE NOT (expired OR held)) AS found,
            count(*) FILTER (WHERE NOT (expired OR held) AND since <= ?2) AS lasting,
            min(since) FILTER (WHERE NOT (expired OR held)) AS oldest
        FROM sorted GROUP BY 1) d ON d.collection = c.id
    ORDER BY 1, 2";

fn collection(row: &Row, follow: bool) -> Result<CollectionStatus> {
    let (method, changed): (Method, bool) = (row.get(2)?, row.get(3)?);
    let mut status = CollectionStatus {
        namespace: row.get(0)?,
        target_namespace: row.get(1)?,
        state: Standing::Equal,
        documents: row.get(4)?,
        documents_are_estimated: true,
        held_by_copier: row.get(11)?,
        expired: row.get(12)?,
        problem: row.get(5)?,
        scanned_percent: row.get(6)?,
        pending_rechecks: row.get(7)?,
        pending_differences: row.get(8)?,
        lasting_differences: row.get(9)?,
        oldest_difference_seconds: row.get::<_, Option<u64>>(10)?.map(seconds_since),
        rescan_at_cutover: follow && (method.is_uncovered() || method == Method::Rescan && changed),
    };
    // No stream tells of changes to a time series, but its scan is closer than its store's estimate.
    if status.scanned_percent == 100 && !changed {
        (status.documents, status.documents_are_estimated) =
            (row.get(13)?, status.rescan_at_cutover);
    }
    if status.rescan_at_cutover && !method.rechecks() {
        // Nothing rechecks these before the cutover, so their age says nothing.
        status.pending_differences += std::mem::take(&mut status.lasting_differences);
    }
    let states = [
        (status.problem.is_some(), Standing::Failing),
        (status.lasting_differences > 0, Standing::Different),
        (status.scanned_percent < 100, Standing::Scanning),
        (status.pending_rechecks + status.pending_differences > 0, Standing::Pending),
        (status.rescan_at_cutover || status.held_by_copier > 0, Standing::Pending),
    ];
    status.state = states.into_iter().find(|it| it.0).map_or(Standing::Equal, |it| it.1);
    Ok(status)
}
