//! Sorts only those of two sides' entries that may have no match.
//!
//! Keys are hashed into buckets, and each side sums the entries of each bucket. A bucket with equal
//! sums has the same entries on both sides. So a few differences among a billion documents take
//! two passes over each log, and a sort of some thousands of entries.

use anyhow::{Context as _, Result, ensure};
use bsonhash::fnv1a_64;

use super::Context;
use crate::endpoint::Entry;
use crate::journal::EntrySums;
use crate::journal::checksum::{mix, term};
use crate::model::Sides;
use crate::sort::log::Log;
use crate::sort::{Sorted, Sorter};

/// The sums of this many buckets fit in a processor's cache.
const MOST_BUCKETS: u64 = 1 << 16;

/// A log does not hold the entries that were read into it.
#[derive(Debug, thiserror::Error)]
#[error("the keys that were kept on disk fail their checksum")]
pub struct Damaged;

/// Each side's entries in the buckets that differ, in order. With `in_order` the order of the
/// entries counts too, and that takes all of them, unless nothing differs at all.
pub fn sift(
    context: &Context,
    logs: Sides<&Log>,
    sums: Sides<&EntrySums>,
    in_order: bool,
) -> Result<Sides<Sorted>> {
    let covers_order = !in_order || sums.source.has_order && sums.target.has_order;
    if sums.source.total == sums.target.total && covers_order {
        return Sides::new(|_| Sorter::default().finish()).transpose();
    }
    let buckets = sums.source.total.count.next_power_of_two().min(MOST_BUCKETS);
    let bucket = |entry: Entry<&[u8]>| (mix(fnv1a_64(entry.key.bytes)) & (buckets - 1)) as usize;
    let by_bucket = context.runtime.both(|side| {
        let (mut by_bucket, mut again) = (vec![0_u64; buckets as usize], sums[side].blank());
        let read = logs[side].each(|entry| {
            let sum = &mut by_bucket[bucket(entry)];
            *sum = sum.wrapping_add(term(entry, 0));
            again.add(entry);
            Ok(())
        });
        read.context(Damaged)?;
        ensure!(again == *sums[side], Damaged);
        Ok(by_bucket)
    });
    let Sides { source, target } = by_bucket.transpose()?;
    let differs = Vec::from_iter(source.iter().zip(&target).map(|(a, b)| in_order || a != b));
    let sorted = context.runtime.both(|side| {
        let mut sorter = Sorter::new_in(logs[side].folder());
        logs[side]
            .each(|entry| if differs[bucket(entry)] { sorter.push(entry) } else { Ok(()) })?;
        sorter.finish()
    });
    sorted.transpose()
}
