//! Checking and hashing whole documents, against the `bson` crate's traversal and the `fnv` crate.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bson::{RawBsonRef, RawDocument};
use bsonhash::{Algorithm, FieldOrder, Options, hash};
use bsonhash_testbed::figures::Target;
use bsonhash_testdata::Sample;
use bsonhash_testdata::generated::{Ids, document};

use crate::kernel::fnv_crate;
use crate::library::Library;
use crate::score::{Scores, elapsed, least, size_name};

fn traverse(document: &RawDocument) -> bson::error::Result<()> {
    document.iter().try_for_each(|field| match black_box(field?.1) {
        RawBsonRef::Document(nested) => traverse(nested),
        RawBsonRef::Array(items) => traverse(RawDocument::from_bytes(items.as_bytes())?),
        RawBsonRef::JavaScriptCodeWithScope(code) => traverse(code.scope),
        _ => Ok(()),
    })
}

fn with_other_crates(document: &[u8]) -> Option<[u8; 8]> {
    RawDocument::from_bytes(document).and_then(traverse).ok()?;
    Some(fnv_crate(document).to_le_bytes())
}

/// At least a few hundred kilobytes, so that the clock's own cost does not show.
fn time<T>(documents: &[Vec<u8>], work: impl Fn(&[u8]) -> T) -> Result<Duration> {
    let passes = 200_000_usize.div_ceil(documents.iter().map(Vec::len).sum()) as u32;
    let pass = || documents.iter().for_each(|it| _ = black_box(work(black_box(it))));
    let start = Instant::now();
    (0..passes).for_each(|_| pass());
    Ok(start.elapsed() / passes)
}

pub fn run(scores: &mut Scores) -> Result<()> {
    let library = Library::build_and_load()?;
    let generated = [200, 2000, 50_000].map(|size| Sample {
        name: size_name(size),
        documents: (0..500_000 / size as u64)
            .map(|it| document(it, size, Ids::Ordered).into_bytes())
            .collect(),
    });
    let data = bsonhash_testdata::folder("the benchmark on real documents");
    let real = data.iter().flat_map(|folder| bsonhash_testdata::samples(folder));

    let mut slowest_ignoring = (0.0, String::new());
    for Sample { name, documents } in generated.into_iter().chain(real) {
        ensure!(documents.iter().all(|it| library.hash(it) == with_other_crates(it)), "{name}");
        let [theirs, rust, c] = least(
            20,
            [
                &mut || time(&documents, with_other_crates),
                &mut || time(&documents, |it| hash(it, Options::default())),
                &mut || time(&documents, |it| library.hash(it)),
            ],
        )?;
        let bytes: usize = documents.iter().map(Vec::len).sum();
        let mean = bytes / documents.len();
        let detail = format!(
            "{mean} B each; Rust {:.2}×, C {:.2}×; {:.1} GB/s",
            theirs / rust,
            theirs / c,
            bytes as f64 / rust / 1e9
        );
        let target = Target::AtLeast(if mean < 1900 { 2.0 } else { 4.0 });
        let what = format!("Walk and hash, {name}, against `bson` and `fnv`");
        scores.add(what, theirs / rust.max(c), target, &detail).is_headline = name.ends_with('B');

        for algorithm in Algorithm::ALL {
            let [exact, ignoring] =
                FieldOrder::ALL.map(|field_order| Options { algorithm, field_order });
            let [exact, ignoring] = least(
                20,
                [&mut || time(&documents, |it| hash(it, black_box(exact))), &mut || {
                    time(&documents, |it| hash(it, black_box(ignoring)))
                }],
            )?;
            if ignoring / exact > slowest_ignoring.0 {
                slowest_ignoring =
                    (ignoring / exact, format!("{} on {name}", algorithm.name().to_str()?));
            }
        }
    }
    let (ratio, case) = slowest_ignoring;
    scores.add(
        "Time of `fieldOrder: \"ignore\"` over exact, on the worst of those".into(),
        ratio,
        Target::AtMost(4.0),
        &case,
    );
    worst_cases(scores)
}

/// A server cannot interrupt a hash, so no document that it can store may take long.
fn worst_cases(scores: &mut Scores) -> Result<()> {
    const ALLOWED_SECONDS: f64 = 0.5;
    let options = Options { field_order: FieldOrder::Ignore, ..Options::default() };
    let mut slowest = (0.0, "");
    for (name, document) in bsonhash_testdata::worst_cases::documents(16 << 20) {
        let [seconds] = least(3, [&mut || elapsed(|| Ok(hash(black_box(&document), options)?))])?;
        if seconds > slowest.0 {
            slowest = (seconds, name);
        }
    }
    let (seconds, name) = slowest;
    scores.add(
        format!("Time of `fieldOrder: \"ignore\"` on the worst 16 MiB, over {ALLOWED_SECONDS} s"),
        seconds / ALLOWED_SECONDS,
        Target::AtMost(1.0),
        &format!("{seconds:.2} s; {name}"),
    );
    Ok(())
}
