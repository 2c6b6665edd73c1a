//! Tasks for people who work on bsonhash, run as `cargo xtask`.

mod jstests;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    Jstests(jstests::Jstests),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Jstests(task) => task.run(),
    }
}
