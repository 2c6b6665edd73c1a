//! Compares one unit, or some keys: first digests, then keys and hashes, then documents.

mod entries;
mod passes;

use anyhow::{Result, ensure};

use self::entries::compare_entries;
pub use self::entries::{has_one_sided, recheck};
pub use self::passes::Passes;
use self::passes::{compare_passes, give_up_passes};
use super::pair::Pair;
use super::plan::{self, Hints, Step};
use super::reader::Progress;
use super::{expiry, listed};
use crate::endpoint::{Digest, Part, Vanished};
use crate::journal::{Checksum, Unit, UnitResult};
use crate::model::report::Kind;
use crate::model::{Sides, Value};

const OTHER_BUCKETS: &str = "the time series has other buckets on each side, and a dump's buckets \
    cannot be read as measurements; restore the dump and verify that";

/// Receives differences.
pub type KindSink<'a> = dyn FnMut(Kind) -> Result<()> + 'a;

/// What became of a unit.
pub enum Outcome {
    /// It was too large, and these ranges take its place.
    Divided(Vec<Part>),
    /// Its digests differ, and these ranges will show where.
    Narrowed(Vec<Part>),
    Compared(UnitResult),
}

pub fn compare(
    pair: &Pair,
    unit: &Unit,
    hints: Hints,
    progress: Progress,
    passes: &Passes,
    found: &mut KindSink,
) -> Result<Outcome> {
    let (documents, checksums) = match plan::step(pair, unit, hints)? {
        Step::Divide(ranges) => return Ok(Outcome::Divided(ranges)),
        Step::Digest => return compare_digests(pair, &unit.part, progress, found),
        Step::Count => (compare_counts(pair, found)?, None),
        Step::Sample(size) => {
            // Both sides are sampled, since the source's keys would never find an extra document.
            let Sides { source, target } = pair.both(|reader| reader.sample(size))?;
            let keys = Part::points(source.into_iter().chain(target));
            (compare_entries(pair, &keys, progress, found)?.documents, None)
        }
        Step::LookUp(suspects, keys) => {
            let compare = |page: &Part| Ok(compare_entries(pair, page, progress, found)?.documents);
            (listed::each_page(suspects, keys, compare)?, None)
        }
        Step::Passes => match compare_passes(pair, unit, passes, found) {
            Ok(compared) => (compared.documents, Some(compared.checksums)),
            Err(error) => return give_up_passes(pair, passes, error),
        },
        Step::Entries => {
            let compared = compare_entries(pair, &unit.part, progress, found)?;
            (compared.documents, Some(compared.checksums))
        }
    };
    Ok(Outcome::Compared(UnitResult { documents, checksums, is_unsteady: false }))
}

/// The count that a server keeps can be wrong after a crash, so both sides count for real.
fn compare_counts(pair: &Pair, found: &mut KindSink) -> Result<Sides<u64>> {
    let mut counts = pair.both(|reader| reader.count())?;
    pair.context.observer.advanced(plan::documents_to_glance_at(pair));
    if counts.source != counts.target && pair.can_expire() {
        counts = expiry::count_unexpired(pair)?;
    }
    if counts.source != counts.target {
        ensure!(!pair.reading.buckets, OTHER_BUCKETS);
        let values = counts.map(|_, count| Some(Value::of(count as i64)));
        found(Kind::Metadata { property: "document count".into(), values })?;
    }
    Ok(counts)
}

fn compare_digests(
    pair: &Pair,
    part: &Part,
    progress: Progress,
    found: &mut KindSink,
) -> Result<Outcome> {
    let digests = pair.both(|reader| reader.digest(part, progress))?;
    let checksums = Some(digests.map(|_, digest| Checksum::Digest(digest)));
    let compared = |documents, is_unsteady| {
        Outcome::Compared(UnitResult { documents, checksums, is_unsteady })
    };
    if digests.source == digests.target {
        return Ok(compared(digests.map(|_, digest| digest.count), false));
    }
    ensure!(!pair.reading.buckets, OTHER_BUCKETS);
    let located = plan::narrow(pair, part).and_then(|ranges| match ranges {
        Some(ranges) => Ok(Outcome::Narrowed(ranges)),
        None => {
            let read = compare_entries(pair, part, Progress::Uncounted, found)?;
            if !pair.is_lenient {
                return Ok(compared(read.documents, !read.differ));
            }
            // Such digests can differ for good, so a second reading is held to the entries instead.
            let is_recounted = read.documents != digests.map(|_, digest| digest.count);
            let is_exact = !pair.reading.rules.compares_numbers_by_value();
            Ok(Outcome::Compared(UnitResult {
                documents: read.documents,
                checksums: Some(read.checksums),
                is_unsteady: (is_exact && !read.differ) || (is_recounted && !pair.can_expire()),
            }))
        }
    });
    if located.as_ref().is_err_and(|error| !error.is::<Vanished>()) && pair.is_exact() {
        // The difference stands even if the documents behind it cannot be found.
        let text = |digest: Digest| format!("{} documents, {:x}", digest.count, digest.sum);
        let values = digests.map(|_, digest| Some(Value::of(text(digest))));
        found(Kind::Metadata { property: "digest".into(), values })?;
    }
    located
}
