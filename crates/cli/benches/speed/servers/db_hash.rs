//! The server's own `dbHash`, as a rival to `verify`.

use anyhow::Result;
use bson::doc;
use bsonhash_testbed::figures::Target;

use super::pair::Pair;
use crate::score::Scores;

/// The servers' CPU seconds for `dbHash` on both sides and for `verify`, and a line of detail.
pub fn race(pair: &Pair, verify: impl Fn() -> Result<()>) -> Result<([f64; 2], String)> {
    let db_hash =
        || pair.on_both(|side| Ok(side.database.run_command(doc! {"dbHash": 1}).run()?));
    let [theirs, ours] = pair.least_costs(3, [&|| db_hash().map(drop), &verify])?;
    let detail = format!(
        "{:.2} s of server CPU against {:.2} s; {:.2} s elapsed",
        ours.server_cpu, theirs.server_cpu, ours.elapsed
    );
    Ok(([theirs.server_cpu, ours.server_cpu], detail))
}

/// Scores how many times less server CPU `verify` takes than `dbHash`.
pub fn score(
    scores: &mut Scores,
    pair: &Pair,
    what: String,
    target: Target,
    verify: impl Fn() -> Result<()>,
) -> Result<()> {
    let ([theirs, ours], detail) = race(pair, verify)?;
    let what = format!("{what}, against `dbHash`");
    scores.add(what, theirs / ours, target, &detail).is_headline = true;
    Ok(())
}
