//! Proves that a standalone was still, from WiredTiger's count of committed transactions.
//!
//! Every change to a document or a definition is such a transaction, and a read is rolled back.

use anyhow::Result;
use bson::{Document, doc};

use super::Deployment;
use super::connection::{number, text};
use crate::model::raw;

/// The sections that `serverStatus` gives unless told not to, apart from those that are needed.
/// A server ignores a name that it does not know.
const UNWANTED_SECTIONS: &str = "\
    activeIndexBuilds asserts batchedDeletes catalogStats changeStreamPreImages \
    collectionCatalog connections electionMetrics extra_info featureCompatibilityVersion fle \
    flowControl freeMonitoring ftdcCollectionMetrics incrementalRollout indexBuilds \
    indexBulkBuilder indexStats intentRegistry internalTransactions locks \
    logicalSessionRecordCache metrics network opLatencies opReadConcernCounters opWorkingTime \
    oplogTruncation oplogTruncationThread otelMetrics profiler \
    querySettings queues readConcernCounters recoveryOplogApplier repl replicatedFastCount \
    scramCache searchTaskExecutorMetrics security shardSplits spillWiredTiger startupInfo \
    storageEngine tcmalloc tenantMigrations trafficRecording transactions transportSecurity \
    twoPhaseCommitCoordinator";

/// Two start times that are closer than this belong to one process. No server restarts so fast.
const START_PRECISION_MILLIS: u64 = 250;

/// What one `serverStatus` says.
struct Status {
    /// The host and the process id, which a restart can leave as they were.
    process: String,
    /// When the process started, to within a tick of the server's coarse clock.
    started_millis: u64,
    /// Absent if it was not asked for, with another engine, or with the engine's statistics off.
    commits: Option<u64>,
    /// The inserts, updates and deletes that it has been sent. An engine can be set to clear its
    /// statistics whenever they are read, and two of its counts can then be equal by chance.
    operations: u64,
    active_writers: u64,
}

impl Status {
    /// Gives `None` if a figure is missing.
    fn of(reply: &Document) -> Result<Option<Self>> {
        let bytes = reply.to_vec()?;
        let figure = |path: &[&str]| {
            let mut parent = &bytes[..];
            for name in &path[..path.len() - 1] {
                parent = raw::field(parent, name).ok()??.bytes;
            }
            number(parent, path.last()?).ok()?
        };
        let status = || {
            let now = reply.get_datetime("localTime").ok()?.timestamp_millis() as u64;
            Some(Self {
                process: format!("{} {}", text(&bytes, "host").ok()??, figure(&["pid"])?),
                started_millis: now.checked_sub(figure(&["uptimeMillis"])?)?,
                commits: figure(&["wiredTiger", "transaction", "transactions committed"]),
                operations: ["opcounters", "opcountersRepl"]
                    .into_iter()
                    .flat_map(|section| {
                        ["insert", "update", "delete"].map(|kind| figure(&[section, kind]))
                    })
                    .sum::<Option<u64>>()?,
                active_writers: figure(&["globalLock", "activeClients", "writers"])?,
            })
        };
        Ok(status())
    }

    /// Whether a later status shows that every commit that this one counts has become visible.
    ///
    /// WiredTiger counts a commit just before it makes it, while the writer still holds its lock.
    /// A server lists its writers before it reads the count, so one status cannot show this.
    fn is_settled_by(&self, later: &Self) -> bool {
        self.process == later.process
            && self.started_millis.abs_diff(later.started_millis) < START_PRECISION_MILLIS
            && later.active_writers == 0
    }
}

impl Deployment {
    /// A text that is equal at two moments only if one process committed nothing between them.
    ///
    /// Gives `None` if the deployment is not a standalone, if it will not tell, or if a write is
    /// under way. Two `None`s prove nothing. Nor does a text that differs: it counts commits to
    /// any database, and those that a server makes for itself.
    pub fn commit_count(&self) -> Result<Option<String>> {
        if !is_standalone(&self.connection.hello) {
            return Ok(None);
        }
        let Some(first) = self.status(true)? else { return Ok(None) };
        // A server commits as it starts, so a count of zero has been cleared.
        let Some(commits @ 1..) = first.commits else { return Ok(None) };
        // This comes between the two statuses, so that it is known to be from the same process.
        let hello = self.connection.admin_command(doc! { "isMaster": 1 })?;
        let is_settled = self.status(false)?.is_some_and(|second| first.is_settled_by(&second));
        // 4.2 has no id for its process.
        let start = super::topology::process(&hello)
            .unwrap_or_else(|| (first.started_millis / START_PRECISION_MILLIS).to_string());
        Ok((is_settled && is_standalone(&hello))
            .then(|| format!("{} {start} {commits} {}", first.process, first.operations)))
    }

    /// The engine's statistics come only as a whole, and take some 50 KB.
    fn status(&self, with_commits: bool) -> Result<Option<Status>> {
        let mut command = doc! { "serverStatus": 1, "wiredTiger": with_commits };
        command.extend(UNWANTED_SECTIONS.split(' ').map(|name| (name.to_owned(), false.into())));
        // Any failure will do for "cannot tell". With its statistics off, 4.2 reports a lost cursor,
        // which would otherwise be retried.
        let reply = self.connection.admin_command(command).ok();
        reply.as_ref().map_or(Ok(None), Status::of)
    }
}

/// A member that has no configuration yet says `isreplicaset` in place of its set's name.
fn is_standalone(hello: &Document) -> bool {
    !super::topology::is_router(hello)
        && !hello.contains_key("setName")
        && !hello.contains_key("isreplicaset")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(started_millis: u64, active_writers: u64) -> Status {
        Status {
            process: "host 1".into(),
            started_millis,
            commits: None,
            operations: 0,
            active_writers,
        }
    }

    #[test]
    fn a_count_stands_only_if_the_same_process_has_no_writer_afterwards() {
        let first = status(1000, 1);
        assert!(first.is_settled_by(&status(1010, 0)));
        assert!(!first.is_settled_by(&status(1000, 1)));
        assert!(!first.is_settled_by(&status(2000, 0)));
    }

    #[test]
    fn a_status_without_the_engine_s_statistics_has_no_count() {
        let counters = doc! { "insert": 1, "update": 2, "delete": 3 };
        let mut reply = doc! {
            "host": "host", "pid": 1_i64, "localTime": bson::DateTime::from_millis(5000),
            "uptimeMillis": 4000_i64, "globalLock": { "activeClients": { "writers": 0 } },
            "opcounters": &counters, "opcountersRepl": &counters,
            "wiredTiger": { "error": "unable to retrieve statistics" },
        };
        assert_eq!(Status::of(&reply).unwrap().unwrap().commits, None);
        reply.insert("wiredTiger", doc! { "transaction": { "transactions committed": 7 } });
        let read = Status::of(&reply).unwrap().unwrap();
        assert_eq!((read.commits, read.operations, read.started_millis), (Some(7), 12, 1000));
    }
}
