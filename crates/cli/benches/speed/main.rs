//! Every speed target beside what this machine gives, from one run.
//!
//! `cargo bench --bench speed [-- [--quick] SECTION...]`. A whole run also draws `docs/speed.svg`.
//! `--quick` gives the servers a tenth of the data, to try a section out. The targets are for the
//! full size.

mod chart;
mod documents;
mod kernel;
mod library;
mod score;
mod servers;
mod sum;

use anyhow::Result;
use bsonhash_testbed::figures;
use score::Scores;

type Section = fn(&mut Scores) -> Result<()>;

const SECTIONS: [(&str, Section); 10] = [
    ("kernel", kernel::run),
    ("documents", documents::run),
    ("sum", sum::run),
    ("shapes", servers::shapes::run),
    ("differences", servers::differences::run),
    ("collections", servers::collections::run),
    ("state", servers::state::run),
    ("scattered", servers::scattered::run),
    ("shards", servers::shards::run),
    ("cache", servers::cache::run),
];

fn main() -> Result<()> {
    let sections = figures::chosen(&SECTIONS)?;
    let mut scores = Scores::start();
    sections.iter().try_for_each(|section| section(&mut scores))?;
    println!("\n{} of {} targets missed", scores.missed(), scores.with_targets());
    if sections.len() == SECTIONS.len() && !figures::is_quick() {
        chart::draw(&scores, concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/speed.svg"))?;
    }
    Ok(())
}
