//! Compares a whole collection by a pass over each side in its own stored order.

use std::sync::Arc;

use anyhow::{Context as _, Error, Result};

use super::entries::{ComparedEntries, blank_sums, compare_logs};
use super::{KindSink, Outcome};
use crate::engine::pair::Pair;
use crate::engine::pass::{Cancelled, Checkpoint, Pass, StartedTooOften};
use crate::engine::plan;
use crate::engine::sieve::Damaged;
use crate::journal::{KeyLogs, PassState, Unit};
use crate::model::{Side, Sides};
use crate::sort::spool::NoRoom;

/// How often a pass may start again before the collection is read in ranges.
const MOST_RESTARTS: u32 = 2;

/// What a unit needs if it is read in passes.
pub struct Passes {
    pub checkpoint: Arc<Checkpoint>,
    pub logs: Arc<KeyLogs>,
}

pub fn compare_passes(
    pair: &Pair,
    unit: &Unit,
    Passes { checkpoint, logs }: &Passes,
    found: &mut KindSink,
) -> Result<ComparedEntries> {
    let logs = Sides::new(|side| logs.get(unit.id, side)).transpose()?;
    let (in_order, batch_size) = (plan::keeps_order(pair), plan::batch_size(pair));
    let most_restarts = (!in_order).then_some(MOST_RESTARTS);
    let mut sums = pair.context.runtime.both(|side| {
        let reader = &pair.readers[side];
        let pass =
            Pass { reader, checkpoint, blank: blank_sums(pair, reader), batch_size, most_restarts };
        pass.run(Some(&mut logs[side].lock())).inspect_err(|_| checkpoint.cancel())
    });
    // One side's failure calls off the other's pass, and is the one to tell of.
    if sums.source.as_ref().is_err_and(Error::is::<Cancelled>) {
        sums.target = Ok(sums.target.context(Side::Target)?);
    }
    let (sums, logs) = (sums.transpose()?, Sides::new(|side| logs[side].lock()));
    let (logs, sums) = (Sides::new(|side| &*logs[side]), Sides::new(|side| &sums[side]));
    compare_logs(pair, logs, sums, in_order, found)
}

/// Falls back to ranges, if passes have failed in a way that they would again.
pub fn give_up_passes(pair: &Pair, passes: &Passes, error: Error) -> Result<Outcome> {
    if !(error.is::<StartedTooOften>() || error.is::<NoRoom>() || error.is::<Damaged>()) {
        return Err(error);
    }
    Side::BOTH.into_iter().for_each(|side| passes.checkpoint.publish(side, PassState::default()));
    let Some(ranges) = plan::instead_of_passes(pair)? else { return Err(error) };
    pair.context.observer.said(&format!("{error:#}; reading the collection in ranges"));
    Ok(Outcome::Divided(ranges))
}
