//! A million repairs, against the driver's own bulk replace of as many documents.
//!
//! `cargo bench --bench repair [-- sets|standalones] [--quick]`. `BSONHASH_REPAIRS` gives another
//! number. A repair's time includes reading the diff file, the undo file's syncs and every check. A
//! tenth as many repairs come first, to show that memory does not grow with their number.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use bson::{Document, RawDocumentBuf, doc};
use bsonhash_testbed::figures::{Target, chosen, scaled, show};
use bsonhash_testbed::usage::Usage;
use bsonhash_testbed::{Build, Deployment, Setup, insert, scratch_folder};
use bsonhash_testdata::generated::{Ids, document, id};
use mongodb::Namespace;
use mongodb::options::ReplaceOneModel;
use mongodb::sync::Client;

const REPAIRS: u64 = 1_000_000;
const DOCUMENT_BYTES: usize = 200;
/// How many replacements the driver is given at once.
const BULK: usize = 10_000;

/// A document with one more field, which has that version.
fn version_of(index: u64, version: i32) -> RawDocumentBuf {
    let mut document = document(index, DOCUMENT_BYTES, Ids::Ordered);
    document.append(bson::raw::cstr!("version"), version);
    document
}

/// The seconds that the driver takes, without those for making the documents.
fn bulk_replace(client: &Client, count: u64, version: i32) -> Result<f64> {
    let model = |index| {
        let model = ReplaceOneModel::builder().namespace(Namespace::new("shop", "c"));
        let model = model.filter(doc! { "_id": id(index, Ids::Ordered) });
        Ok(model.replacement(Document::try_from(version_of(index, version))?).build())
    };
    let mut seconds = 0.0;
    for first in (0..count).step_by(BULK) {
        let models =
            (first..count.min(first + BULK as u64)).map(model).collect::<Result<Vec<_>>>()?;
        let (expected, started) = (models.len(), Instant::now());
        let result = client.bulk_write(models).ordered(false).run()?;
        seconds += started.elapsed().as_secs_f64();
        ensure!(
            result.modified_count as usize == expected,
            "the driver left documents as they were"
        );
    }
    Ok(seconds)
}

fn bsonhash(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bsonhash"));
    command.arg(subcommand);
    command
}

fn measure(kind: &str, start: fn(&Setup) -> Result<Deployment>) -> Result<()> {
    let most = env::var("BSONHASH_REPAIRS").map_or(Ok(scaled(REPAIRS)), |it| it.parse())?;
    let setup = Setup::new(&Build::standard()?);
    let sides = [start(&setup)?, start(&setup)?];
    let uris = sides.each_ref().map(Deployment::uri);
    for side in &sides {
        insert(&side.client()?.database("shop"), "c", (0..most).map(|index| version_of(index, 0)))?;
    }
    for count in [most / 10, most] {
        let folder = scratch_folder()?;
        let (diff, undo) = (folder.path().join("diff"), folder.path().join("undo"));
        let verify = || {
            let output = bsonhash("verify").args(&uris).arg("--diff-file").arg(&diff).output()?;
            anyhow::Ok(output.status.code())
        };
        sides.iter().try_for_each(Deployment::checkpoint)?;
        let bulk_seconds = bulk_replace(&sides[1].client()?, count, 1)?;
        ensure!(verify()? == Some(1), "the sides do not differ");
        sides[1].checkpoint()?;
        let mut repair = bsonhash("repair");
        repair
            .args(&uris)
            .arg("--keys-from")
            .arg(&diff)
            .arg("--apply")
            .arg("--undo-file")
            .arg(&undo);
        let usage = Usage::of(&mut repair, &[])?;
        ensure!(usage.status.success() && verify()? == Some(0), "the repair is not complete");

        let what = |figure| format!("{kind}, {count} documents: {figure}");
        let target = if count == most { Target::AtLeast(0.5) } else { Target::None };
        show(&what("the driver's bulk replace"), count as f64 / bulk_seconds, "/s", Target::None);
        show(&what("repair"), count as f64 / usage.seconds, "/s", Target::None);
        show(&what("repair's rate over the driver's"), bulk_seconds / usage.seconds, "x", target);
        show(&what("repair's peak memory"), usage.memory, "MB", Target::None);
    }
    Ok(())
}

fn main() -> Result<()> {
    let sections = chosen::<fn() -> Result<()>>(&[
        ("sets", || measure("Replica sets", |setup| setup.replica_set(1))),
        ("standalones", || measure("Standalones", Setup::standalone)),
    ])?;
    sections.into_iter().try_for_each(|section| section())
}
