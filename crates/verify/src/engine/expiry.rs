//! The time by which expiry is judged, and counts that leave out what may have expired.

use anyhow::{Context as _, Result};

use super::pair::Pair;
use crate::model::expiry::Date;
use crate::model::{Code, Remark, Sides};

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
