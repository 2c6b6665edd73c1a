//! The time by which expiry is judged, and the checks that allow for it.

use std::collections::BTreeMap;
use std::mem;

use anyhow::{Context as _, Result};

use super::pair::Pair;
use super::scheduler::Scheduler;
use super::streams::Clocks;
use super::unit;
use crate::endpoint::Part;
use crate::endpoint::feed::{Change, Effect};
use crate::journal::Id;
use crate::model::expiry::Date;
use crate::model::{Code, Remark, Side, Sides};

/// By how many milliseconds one server's clock can be ahead of the other's, and still be believed.
const MOST_SKEW: i64 = 60_000;
/// A count of documents is first given this many milliseconds to finish.
const TIME_TO_COUNT: i64 = 2000;

/// The clocks of the sides that are servers, read at one time.
#[derive(Clone, Copy, Default)]
pub struct ServerClocks {
    earlier: Date,
    later: Date,
}

impl ServerClocks {
    pub fn read(pair: &Pair) -> Result<Self> {
        let Sides { source, target } = pair.both(|reader| {
            reader.table.served().map(|_| reader.ask_server(|table| table.date())).transpose()
        })?;
        let dates = source.or(target).zip(target.or(source));
        let (one, other) = dates.context("neither side is a server")?;
        Ok(Self { earlier: one.min(other), later: one.max(other) })
    }

    /// A document that expires by this date may be gone. A clock that is far ahead deletes
    /// documents before their time, and that is loss.
    pub fn now(self) -> Date {
        self.later.min(self.earlier.saturating_add(MOST_SKEW))
    }

    /// A note, if one clock is too far ahead to be believed.
    pub fn remark(self) -> Option<Remark> {
        (self.now() < self.later).then(|| {
            Code::ClockSkew.says(
                "the servers' clocks are over a minute apart, so documents that only the later one \
                has expired count as differences",
            )
        })
    }
}

/// Counts, on each side, the documents that cannot have expired before both counts had ended.
pub fn count_unexpired(pair: &Pair) -> Result<Sides<u64>> {
    let (mut now, mut allowed) = (ServerClocks::read(pair)?.now(), TIME_TO_COUNT);
    loop {
        let (began, deadline) = (now, now.saturating_add(allowed));
        let counts = pair.both(|reader| reader.count_alive_at(deadline))?;
        now = ServerClocks::read(pair)?.now();
        if now <= deadline {
            return Ok(counts);
        }
        allowed = 2 * (now - began);
    }
}

impl Scheduler<'_, '_> {
    /// Finds out, for each side of a collection with deletes after a time, whether one was of a
    /// document that the other side still has, and that has not expired.
    ///
    /// The proof holds without this, but whoever acts on it would want to know of such a write.
    pub(super) fn judge_last_deletes(
        &mut self,
        after: Clocks,
    ) -> Result<Vec<(Id, Side, Result<bool>)>> {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        for (side, Change { namespace, time, effect }) in mem::take(&mut self.streams.last_deletes)
        {
            let name = self.context.scope.target_name(side, &namespace);
            if let (Some(name), Effect::Deleted(key), true) =
                (name, effect, Some(time) > after[side])
            {
                keys.entry((name, side)).or_default().push(key);
            }
        }
        let mut questions = Vec::new();
        for (id, known) in self.collections.iter().filter(|(_, known)| known.can_expire()) {
            for side in Side::BOTH {
                let deleted = keys.remove(&(known.names.target.clone(), side)).map(Part::points);
                questions.extend(known.pair.clone().zip(deleted).map(|it| (*id, side, it)));
            }
        }
        if questions.is_empty() {
            return Ok(Vec::new());
        }
        let context = self.context;
        self.call(move || {
            context.each(&questions, |(id, side, (pair, keys))| {
                (*id, *side, unit::has_one_sided(pair, keys))
            })
        })
    }
}
