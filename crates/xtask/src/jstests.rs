//! `cargo xtask jstests`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bsonhash_testbed::jstests::{self, Topology};
use bsonhash_testbed::{Build, Setup};

/// Run the jstests on a standalone, a replica set and a sharded cluster
#[derive(clap::Args)]
pub struct Jstests {
    /// A mongod with the operator built in; sharded tests run if a mongos is beside it
    #[arg(long, value_name = "PATH")]
    mongod: Option<PathBuf>,

    /// The mongod is a stock one: preload the module
    #[arg(long, requires = "mongod")]
    preload: bool,

    /// Use conda-forge's builds of these versions, with the module
    #[arg(long, value_name = "VERSION", value_delimiter = ',', conflicts_with = "mongod")]
    versions: Vec<String>,

    /// Run only the tests whose path contains this
    #[arg(default_value = "", hide_default_value = true)]
    filter: String,
}

impl Jstests {
    pub fn run(self) -> Result<()> {
        let builds = match &self.mongod {
            Some(mongod) => vec![Build::at(mongod)?],
            None if self.versions.is_empty() => vec![Build::standard()?],
            None => self.versions.iter().map(|it| Build::version(it)).collect::<Result<_>>()?,
        };
        let (mut passed, mut failed) = (0, 0);
        for build in builds {
            println!("{}", build.mongod().display());
            let mut setup = Setup::new(&build);
            if self.preload || self.mongod.is_none() {
                setup = setup.with_operator();
            }
            for topology in Topology::ALL {
                if topology == Topology::Sharded && !build.mongos().exists() {
                    println!("NOT RUN: the sharded tests need {}", build.mongos().display());
                    continue;
                }
                jstests::run(&setup, topology, &self.filter, |outcome| {
                    println!("{outcome}");
                    *(if outcome.passed { &mut passed } else { &mut failed }) += 1;
                })?;
            }
        }
        println!("{passed} passed, {failed} failed");
        ensure!(failed == 0, "some tests failed");
        ensure!(passed > 0, "no test's path contains {:?}", self.filter);
        Ok(())
    }
}
