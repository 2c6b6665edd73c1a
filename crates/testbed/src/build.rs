//! A set of server binaries.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::tools;

/// The version that tests use unless they have a reason for another.
pub const STANDARD_VERSION: &str = "8.0.23";

/// conda-forge's newest release of each series that the module supports.
pub const NEWEST_OF_EACH_SERIES: [&str; 6] =
    ["4.2.15", "5.0.3", "6.0.16", "7.0.34", STANDARD_VERSION, "8.3.7"];

/// A `mongod`, and the `mongos` beside it.
#[derive(Clone, Debug)]
pub struct Build {
    mongod: PathBuf,
}

impl Build {
    /// The `mongod` that `BSONHASH_MONGOD` names, or else conda-forge's [`STANDARD_VERSION`], or
    /// without a conda client the one on the `PATH`.
    pub fn standard() -> Result<Self> {
        match env::var_os("BSONHASH_MONGOD") {
            Some(mongod) => Self::at(Path::new(&mongod)),
            None if tools::conda_client().is_some() => Self::version(STANDARD_VERSION),
            None => Self::at(Path::new("mongod")).context(
                "no server: put micromamba, mamba, conda or mongod on the PATH, \
                 or set BSONHASH_MONGOD",
            ),
        }
    }

    /// conda-forge's build of `version`.
    pub fn version(version: &str) -> Result<Self> {
        Self::at(&tools::install("mongodb", version)?.join("bin/mongod"))
    }

    /// [`Self::version`] for a test, which without a conda client is left out.
    pub fn version_for_test(version: &str) -> Option<Self> {
        let is_available = tools::can_install(&format!("a test on MongoDB {version}"));
        is_available.then(|| Self::version(version).expect("conda-forge has the version"))
    }

    /// The `mongod` at a path, or of that name on the `PATH`.
    pub fn at(mongod: &Path) -> Result<Self> {
        let found = which::which(mongod).with_context(|| mongod.display().to_string())?;
        Ok(Self { mongod: found })
    }

    /// The path of `mongod`.
    pub fn mongod(&self) -> PathBuf {
        self.mongod.clone()
    }

    /// The path that `mongos` has if the build includes it.
    pub fn mongos(&self) -> PathBuf {
        self.mongod.with_file_name("mongos")
    }
}
