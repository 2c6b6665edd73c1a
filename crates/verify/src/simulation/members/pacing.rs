//! Scripted histories that hold the check to how much it reads at once, and how fast.

use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;

use bson::{RawDocumentBuf, rawdoc};
use fastrand::Rng;

use super::history::{History, KEYS, MemberHistory, START};
use super::server::World;
use crate::members::report::Report;
use crate::model::verdict::Verdict;
use crate::model::{Code, Comparison, Settings};
use crate::runtime::Runtime;

/// The rate limit, which with one worker is also the size of a piece.
const RATE: u64 = 2;

/// Two healthy members that have these keys.
fn pair_with(keys: impl Iterator<Item = i32> + Clone) -> History {
    let member =
        || MemberHistory { base: keys.clone().map(|key| (key, 0)).collect(), ..Default::default() };
    History { members: vec![member(), member()], window: Some(300_000), ..Default::default() }
}

fn check_slowly(history: History, filter: Option<RawDocumentBuf>) -> (Arc<World>, Report) {
    let settings = Settings {
        comparison: Comparison { filter, ..Default::default() },
        workers: NonZeroUsize::MIN,
        rate_limit: NonZeroU64::new(RATE),
        range_size: None,
        assume_no_writes: false,
    };
    let (world, report, _) = super::run(history, &settings, Rng::with_seed(0)).unwrap();
    assert_eq!(report.verdict, Verdict::Same, "{report:?}");
    (world, report)
}

#[test]
fn documents_that_a_filter_leaves_out_count_against_the_rate_limit() {
    let history = pair_with((0..KEYS).step_by(2));
    let (world, report) = check_slowly(history, Some(rawdoc! { "value": 1 }));
    let (read, milliseconds) = (world.reads.lock()[0], world.clock.wall_clock() - START);
    assert!(read > 0 && read * 1000 <= RATE * milliseconds, "{read} in {milliseconds} ms");
    assert_eq!(*world.largest_read.lock(), RATE);
    let remarks = &report.replica_sets[0].collections[0].remarks;
    assert!(remarks.iter().any(|remark| remark.code == Code::NotCompared), "{remarks:?}");
}

#[test]
fn a_last_range_that_has_grown_is_cut_again() {
    // These inserts come while the first range is being paid for.
    let oplog = (KEYS / 2..KEYS).map(|key| (key, vec![(START + 1000, Some(0))])).collect();
    let (world, report) = check_slowly(History { oplog, ..pair_with(0..4) }, None);
    assert_eq!(report.replica_sets[0].collections[0].documents["0"], 16);
    assert_eq!(*world.largest_read.lock(), 4);
}
