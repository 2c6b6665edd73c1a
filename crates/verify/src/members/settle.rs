//! Draws conclusions from live readings, which each member gives at a moment of its own.
//!
//! Members that agree are the same. Applying an oplog entry twice changes nothing, so a member that
//! had some value early still has it by the time at which another member was seen with it.
//!
//! Members that disagree may only have been read on either side of a write, so they are read again.
//! Before each reading they all catch up. A member that gives one value before and after catching up
//! had that value at the time that all have passed, unless it changed and changed back. A
//! disagreement therefore counts only once it has been exactly the same many times in a row.

use std::collections::BTreeMap;
use std::time::Duration;

use super::roster::{ByMember, Roster};
use super::vote::agree;
use crate::guard::Guard;

/// After this many readings, whatever is still changing stays unsettled.
const MOST_READINGS: u32 = 30;
const PAUSE: Duration = Duration::from_millis(5);

/// What each member has under some keys. A key that a member lacks is left out.
pub type Readings<K, V> = ByMember<BTreeMap<K, V>>;

/// What the members have under one key, where `None` is nothing.
pub type Holdings<V> = ByMember<Option<V>>;

pub enum Outcome<V> {
    Agreed(Holdings<V>),
    Different(Holdings<V>),
    /// It kept changing, and the members were never seen to agree.
    Unsettled,
}

/// A reading of all members.
pub struct Observed<T> {
    pub members: ByMember<T>,
    /// Whether they were all read at one cluster time.
    pub is_snapshot: bool,
}

/// How many live readings in a row must be the same before they are believed.
pub fn confirmations() -> u32 {
    if Guard::MembersConfirm.is_on() { 10 } else { 1 }
}

/// Reads some keys until each has an outcome. `read` must make the members catch up before a reading
/// that is not a snapshot.
pub fn settle<K: Ord + Clone, V: PartialEq>(
    roster: &Roster,
    mut open: Vec<K>,
    mut read: impl FnMut(&[K]) -> Observed<BTreeMap<K, V>>,
) -> BTreeMap<K, Outcome<V>> {
    let (mut outcomes, mut streaks) = (BTreeMap::new(), BTreeMap::new());
    for _ in 0..MOST_READINGS {
        if open.is_empty() {
            break;
        }
        let Observed { mut members, is_snapshot } = read(&open);
        for key in std::mem::take(&mut open) {
            let holdings = take(&mut members, &key);
            let streak = match streaks.remove(&key) {
                Some((earlier, streak)) if earlier == holdings => streak + 1,
                _ => 1,
            };
            if agree(&holdings) {
                outcomes.insert(key, Outcome::Agreed(holdings));
            } else if is_snapshot || streak == confirmations() {
                outcomes.insert(key, Outcome::Different(holdings));
            } else {
                streaks.insert(key.clone(), (holdings, streak));
                open.push(key);
            }
        }
        if !open.is_empty() {
            roster.context.runtime.sleep(PAUSE);
        }
    }
    outcomes.extend(open.into_iter().map(|key| (key, Outcome::Unsettled)));
    outcomes
}

/// Settles every key that a live reading has, and reads again only if the members disagree on some.
pub fn settle_all<K: Ord + Clone, V: PartialEq>(
    roster: &Roster,
    first: Readings<K, V>,
    mut read: impl FnMut() -> Readings<K, V>,
) -> BTreeMap<K, Outcome<V>> {
    let mut keys = Vec::from_iter(first.values().flat_map(BTreeMap::keys).cloned());
    keys.sort();
    keys.dedup();
    let mut first = Some(first);
    settle(roster, keys, |_| {
        let members = first.take().unwrap_or_else(|| {
            roster.catch_up();
            read()
        });
        Observed { members, is_snapshot: false }
    })
}

fn take<K: Ord, V>(readings: &mut Readings<K, V>, key: &K) -> Holdings<V> {
    readings.iter_mut().map(|(member, reading)| (*member, reading.remove(key))).collect()
}
