//! Compares the order of a capped collection's documents between members.
//!
//! A key that is trimmed and inserted again is the oldest on a member that was read early, and the
//! newest on one that was read late. So one live reading proves no difference in order.

use anyhow::Result;

use super::documents::{self, Scan};
use super::pieces::Piece;
use super::replicas::Replicas;
use super::roster::{ByMember, MemberId};
use super::settle::Observed;
use super::vote::{Dissent, dissents};
use crate::diff::merge::{Mismatch, merge};
use crate::model::report::Kind;
use crate::model::{Code, Sides, Value};
use crate::sort::Sorter;

/// How many live readings in a row must show the same disorder. Trimming can put a key out of place
/// in two: once as the oldest that is left, and once as the one that was inserted again.
const SAME_READINGS: u32 = 3;
/// Each reading is a scan of the whole collection, so there are few.
const MOST_READINGS: u32 = 5;

/// Some members have their common documents in another order than the reference.
struct Disorder {
    dissent: Dissent,
    /// Where each side has the first document that is out of order.
    positions: Sides<Value>,
    /// That document's key. Unlike its position, it stays the same while older ones are trimmed.
    key: Option<Value>,
}

impl Disorder {
    fn identity(&self) -> (&Sides<Vec<MemberId>>, &Option<Value>) {
        (&self.dissent.members, &self.key)
    }
}

/// Reports the members that have another order. `reading` is the first scan of the collection.
pub fn compare(replicas: &Replicas, mut reading: Observed<Scan>) -> Result<()> {
    let (mut earlier, mut streak) = (Vec::<Disorder>::new(), 0);
    for readings in 1..=MOST_READINGS {
        let found = disorders(&reading.members)?;
        let is_repeat =
            found.iter().map(Disorder::identity).eq(earlier.iter().map(Disorder::identity));
        streak = if is_repeat { streak + 1 } else { 1 };
        if found.is_empty() || reading.is_snapshot || streak == SAME_READINGS {
            return found.into_iter().try_for_each(|Disorder { dissent, positions, .. }| {
                let (property, values) = ("document order".into(), positions.map(|_, it| Some(it)));
                replicas.report(&dissent, Kind::Metadata { property, values })
            });
        }
        earlier = found;
        if readings < MOST_READINGS {
            reading = documents::scan(replicas, &Piece::whole(replicas), &|_| ());
        }
    }
    let text = "the order of its documents changed too often to be compared without a snapshot";
    replicas.remark(Code::Written, text);
    Ok(())
}

fn disorders(scans: &ByMember<Scan>) -> Result<Vec<Disorder>> {
    let first_out_of_order = |members: Sides<MemberId>| {
        let (streams, mut found) = (members.map(|_, it| scans[&it].sorted()).transpose()?, None);
        merge(streams, Some(Sorter::default()), &mut |mismatch| {
            if let Mismatch::Order(positions) = mismatch {
                found = Some(positions);
            }
            Ok(())
        })?;
        anyhow::Ok(found)
    };
    // Each member stands for its order by the first member that has that order.
    let mut orders = ByMember::<MemberId>::new();
    for &member in scans.keys() {
        let mut order = member;
        for (&earlier, _) in orders.iter().filter(|(earlier, order)| earlier == order) {
            if first_out_of_order(Sides { source: earlier, target: member })?.is_none() {
                order = earlier;
                break;
            }
        }
        orders.insert(member, order);
    }
    let mut found = Vec::new();
    for dissent in dissents(&orders) {
        let members = dissent.representatives();
        if let Some(positions) = first_out_of_order(members)? {
            let key = scans[&members.source].key_at(&positions.source)?;
            found.push(Disorder { dissent, positions, key });
        }
    }
    Ok(found)
}
