//! What a seed decides for a replica set: its oplog, each member's lag and damage, and so what each
//! member holds at each moment. Times are in milliseconds.

use std::collections::BTreeMap;

use fastrand::Rng;

/// Documents have keys below this.
pub const KEYS: i32 = 24;
/// The key of a document that only one member has, and that its `_id` index lacks.
pub const UNINDEXED_KEY: i32 = 100;
/// When the check begins.
pub const START: u64 = 1_000_000;
/// Writes go on until then.
const LAST_WRITE: u64 = START + 10_000;

/// A collection: each document's key and its one other field.
pub type Documents = BTreeMap<i32, i64>;

#[derive(Default)]
pub struct History {
    /// For each key, when it was written and what it became. `None` is a delete.
    pub oplog: BTreeMap<i32, Vec<(u64, Option<i64>)>>,
    pub members: Vec<MemberHistory>,
    /// How far back a snapshot can be, or `None` if there are no snapshots.
    pub window: Option<u64>,
    /// When the build of an index begins. Each member then takes its own time.
    pub index_build: Option<u64>,
    /// When the collection is dropped.
    pub dropped: Option<u64>,
    /// Whether the order of its documents counts: see [`Self::position`].
    pub is_capped: bool,
    /// Whether it cannot be read in ranges, like a time series' buckets.
    pub lacks_key_order: bool,
    /// Whether its documents take gigabytes, so that no snapshot may be held over all of them.
    pub is_huge: bool,
}

#[derive(Default)]
pub struct MemberHistory {
    /// What it held before the oplog's first entry.
    pub base: Documents,
    pub lag: u64,
    pub build_time: u64,
    /// Whether it has an index that the others lack.
    pub has_extra_index: bool,
    /// When it stops replicating, and when it stops answering.
    pub stuck: Option<u64>,
    pub down: Option<u64>,
    /// It fails one request in this many.
    pub flakiness: Option<u32>,
}

impl History {
    pub fn new(rng: &mut Rng) -> Self {
        let base = Documents::from_iter((0..KEYS).step_by(2).map(|key| (key, 0)));
        let members = (0..rng.usize(2..=5)).map(|id| MemberHistory::new(rng, &base, id == 0));
        let members = members.collect();
        let mut oplog = BTreeMap::<_, Vec<_>>::new();
        if rng.u8(0..4) > 0 {
            // The upper keys are never written, so that damage to them lasts.
            let is_one_hot_key = rng.u8(0..15) == 0;
            let (keys, gap) = if is_one_hot_key { (1, 3) } else { (KEYS / 2, rng.u64(4..400)) };
            let mut time = START - 200;
            while time < LAST_WRITE {
                time += rng.u64(1..gap);
                let write = (time, (rng.u8(0..3) > 0).then_some(time as i64));
                oplog.entry(rng.i32(0..keys)).or_default().push(write);
            }
        }
        Self {
            oplog,
            members,
            window: [None, Some(5), Some(60), Some(300_000)][rng.usize(0..4)],
            index_build: moment(rng, 8),
            dropped: moment(rng, 15),
            is_capped: rng.u8(0..8) == 0,
            lacks_key_order: rng.u8(0..12) == 0,
            is_huge: rng.u8(0..6) == 0,
        }
    }

    /// The time up to which a member has applied the oplog. An idle primary's moves on too.
    pub fn applied(&self, member: usize, now: u64) -> u64 {
        let member = &self.members[member];
        now.min(member.stuck.unwrap_or(u64::MAX)) - member.lag
    }

    /// What a member holds once it has applied the oplog up to a time.
    pub fn documents(&self, member: usize, time: u64) -> Documents {
        let mut documents = self.members[member].base.clone();
        for (key, writes) in &self.oplog {
            match writes[..writes.partition_point(|(at, _)| *at <= time)].last() {
                Some((_, Some(value))) => documents.insert(*key, *value),
                Some((_, None)) => documents.remove(key),
                None => None,
            };
        }
        documents
    }

    /// A key's place in stored order at a time. While writes go on, the oldest key is trimmed and
    /// inserted again every so often.
    pub fn position(&self, key: i32, time: u64) -> u64 {
        let trimmed = if self.oplog.is_empty() { 0 } else { time.min(LAST_WRITE) / 200 };
        match key {
            UNINDEXED_KEY => KEYS as u64,
            _ => (key - trimmed as i32).rem_euclid(KEYS) as u64,
        }
    }

    pub fn is_dropped_at(&self, time: u64) -> bool {
        self.dropped.is_some_and(|dropped| dropped <= time)
    }
}

impl MemberHistory {
    fn new(rng: &mut Rng, base: &Documents, is_primary: bool) -> Self {
        let mut base = base.clone();
        for _ in 0..[0, 0, 0, 0, 0, 0, 1, 3][rng.usize(0..8)] {
            let key = rng.i32(0..KEYS);
            match rng.bool() {
                true => base.insert(key, -rng.i64(1..3)),
                false => base.remove(&key),
            };
        }
        base.extend((rng.u8(0..20) == 0).then(|| (UNINDEXED_KEY, -rng.i64(1..))));
        Self {
            base,
            lag: if is_primary { 0 } else { [0, 3, 30, 150][rng.usize(0..4)] },
            build_time: rng.u64(0..3000),
            has_extra_index: rng.u8(0..40) == 0,
            stuck: moment(rng, 25).filter(|_| !is_primary),
            down: moment(rng, 30),
            flakiness: (rng.u8(0..10) == 0).then_some(12),
        }
    }
}

/// In one case of so many, a time just before the check or early in it.
fn moment(rng: &mut Rng, rarity: u8) -> Option<u64> {
    (rng.u8(0..rarity) == 0).then(|| START - 200 + rng.u64(0..1200))
}
