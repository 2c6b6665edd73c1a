//! `verify --state` on ordered `_id`s: 1 GB in 20 ranges, on servers with a cache of 256 MB.

use anyhow::Result;
use bsonhash_testbed::figures::{Target, scaled};
use bsonhash_testdata::generated::Ids;

use super::data::generate;
use super::db_hash;
use super::pair::Pair;
use super::side::Side;
use crate::score::Scores;

pub fn run(scores: &mut Scores) -> Result<()> {
    let (pair, count) = (Pair::of(Side::standalone)?, scaled(500_000));
    pair.load(generate(count, 2000, Ids::Ordered))?;
    pair.shrink_caches()?;
    let what = "`verify --state`, 2 KB, 4 times the cache, Ordered `_id`s".into();
    let range_size = format!("--range-size={}", count / 20);
    db_hash::score(scores, &pair, what, Target::AtLeast(1.8), || {
        pair.verify_with_state(&[&range_size], 0)
    })
}
