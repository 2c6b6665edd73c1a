//! Runs the jstests suite with the legacy shell.

use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::{Deployment, Setup, tools};

/// A kind of deployment that the suite runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topology {
    /// One `mongod`.
    Standalone,
    /// One `mongod` that demands authentication.
    Authenticated,
    /// A primary and a secondary.
    ReplicaSet,
    /// A `mongos` with two shards.
    Sharded,
}

impl Topology {
    /// The whole suite.
    pub const ALL: [Self; 4] =
        [Self::Standalone, Self::Authenticated, Self::ReplicaSet, Self::Sharded];

    fn start(self, setup: &Setup) -> Result<Deployment> {
        match self {
            Self::Standalone => setup.standalone(),
            Self::Authenticated => setup.clone().args(["--auth"]).standalone(),
            Self::ReplicaSet => setup.replica_set(2),
            // A merged change stream waits until every idle shard has written something.
            Self::Sharded => {
                setup.clone().mongod_args(["--setParameter=periodicNoopIntervalSecs=1"]).sharded(2)
            }
        }
    }

    /// Folders and files under `jstests`.
    fn tests(self) -> &'static [&'static str] {
        match self {
            Self::Standalone => &["core"],
            Self::Authenticated => &["auth"],
            Self::ReplicaSet => &["replset", "core/stored_definitions.js"],
            Self::Sharded => &[
                "core",
                "sharding",
                "replset/transactions.js",
                "replset/change_streams.js",
                "replset/query_settings.js",
            ],
        }
    }
}

/// One test file's run.
pub struct Outcome {
    /// Where it ran.
    pub topology: Topology,
    /// Its path from the repository's root.
    pub test: PathBuf,
    /// Whether every assertion held.
    pub passed: bool,
    output: String,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verdict = if self.passed { "ok" } else { "FAILED" };
        write!(f, "{verdict:6} {:?}: {}", self.topology, self.test.display())?;
        let mut shown: Vec<_> = self
            .output
            .lines()
            .filter(|line| !self.passed || line.starts_with("NOT RUN"))
            .collect();
        shown.dedup();
        shown.iter().try_for_each(|line| write!(f, "\n         {line:.400}"))
    }
}

/// Starts `topology`, and runs each of its tests whose path contains `filter` in a database of its
/// own, handing the outcomes to `report`.
pub fn run(
    setup: &Setup,
    topology: Topology,
    filter: &str,
    mut report: impl FnMut(Outcome),
) -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut tests = Vec::new();
    for entry in topology.tests() {
        let path = Path::new("jstests").join(entry);
        if path.extension().is_some() {
            tests.push(path);
        } else {
            for file in root.join(&path).read_dir()? {
                tests.push(path.join(file?.file_name()));
            }
        }
    }
    tests.retain(|test| test.to_string_lossy().contains(filter));
    tests.sort();
    if tests.is_empty() {
        return Ok(());
    }

    let shell = tools::legacy_shell()?;
    let mut deployment = topology.start(setup)?;
    for test in tests {
        let database = test.file_stem().and_then(OsStr::to_str).unwrap_or_default();
        let output = Command::new(&shell)
            .args(["--norc", "--quiet", &format!("{}/{database}", deployment.nodes[0].address())])
            .arg(&test)
            .current_dir(&root)
            .stdin(Stdio::null())
            .output()?;
        let passed = output.status.success();
        let output = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        report(Outcome { topology, test, passed, output });
    }
    for node in deployment.all_nodes() {
        ensure!(node.is_running(), "a server ended during the tests:\n{}", node.log_tail());
    }
    Ok(())
}
