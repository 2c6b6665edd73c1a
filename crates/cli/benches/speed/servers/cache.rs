//! How much of an application's data stays in WiredTiger's cache while `verify` reads past it.
//!
//! The working set is another collection, of half the cache. It is idle during the run, which is
//! the worst case. The verified collection is three times the cache.

use anyhow::Result;
use bson::doc;
use bsonhash_testbed::figures::Target;
use bsonhash_testbed::insert;
use bsonhash_testdata::generated::Ids;

use super::data::generate;
use super::pair::Pair;
use super::side::{COLLECTION, DATABASE, Side, cached_bytes, small_cache};
use crate::score::{Scores, elapsed};

const APPLICATION: &str = "application";
const SIZE: usize = 2000;

pub fn run(scores: &mut Scores) -> Result<()> {
    let pair = Pair::of(Side::standalone)?;
    let fit_in_cache = small_cache() / SIZE as u64;
    let working_set = generate(fit_in_cache / 2, SIZE, Ids::Ordered);
    pair.on_both(|side| {
        insert(&side.client.database(APPLICATION), COLLECTION, working_set.clone())
    })?;
    let count = 3 * fit_in_cache;
    let range_size = format!("--range-size={}", count / 20);
    for ids in [Ids::Ordered, Ids::Random] {
        pair.load(generate(count, SIZE, ids))?;
        pair.shrink_caches()?;
        for (how, flags) in [
            ("the operator, whole", &[][..]),
            ("the operator, in 20 ranges", &[range_size.as_str()]),
            ("`--client-hashing`, whole", &["--client-hashing"]),
            ("`--client-hashing`, in 20 ranges", &["--client-hashing", &range_size]),
        ] {
            measure(
                scores,
                &pair,
                format!("Working set left in the cache, {ids:?} `_id`s, {how}"),
                flags,
            )?;
        }
    }
    Ok(())
}

/// Scores the mean of the two sides. Eviction is erratic, so the detail gives each.
fn measure(scores: &mut Scores, pair: &Pair, what: String, flags: &[&str]) -> Result<()> {
    let include = format!("--include={DATABASE}.*");
    let before = pair.on_both(warm)?;
    let time = elapsed(|| pair.verify(&[flags, &[&include]].concat(), 0))?;
    let after = pair.on_both(working_set_in_cache)?;
    let [source, target] = [0, 1].map(|side| 100.0 * after[side] / before[side]);
    let detail = format!(
        "{source:.0}% of {:.0} MB on the source, {target:.0}% of {:.0} MB on the target; {:.2} s elapsed",
        before[0] / 1e6,
        before[1] / 1e6,
        time.as_secs_f64()
    );
    scores.add_in("%", what, source.midpoint(target), Target::None, &detail);
    Ok(())
}

/// Reads the working set until it has displaced the last run's pages. Returns its bytes in the cache.
fn warm(side: &Side) -> Result<f64> {
    for _ in 0..8 {
        let scan = doc! {"count": COLLECTION, "query": {"absent": 1}};
        side.client.database(APPLICATION).run_command(scan).run()?;
    }
    working_set_in_cache(side)
}

fn working_set_in_cache(side: &Side) -> Result<f64> {
    cached_bytes(
        &side.client.database(APPLICATION).run_command(doc! {"collStats": COLLECTION}).run()?,
    )
}
