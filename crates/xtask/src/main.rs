//! Tasks for people who work on bsonhash, run as `cargo xtask`.

mod demo;
mod jstests;
mod soak;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Demo(demo::Demo),
    Jstests(jstests::Jstests),
    Soak(soak::Soak),
    /// Install a package from conda-forge if need be, and print its prefix
    Tool {
        package: String,
        version: String,
    },
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Demo(task) => task.run(),
        Task::Jstests(task) => task.run(),
        Task::Soak(task) => task.run(),
        Task::Tool { package, version } => {
            println!("{}", bsonhash_testbed::tools::install(&package, &version)?.display());
            Ok(())
        }
    }
}
