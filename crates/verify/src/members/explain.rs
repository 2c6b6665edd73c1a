//! Reports the documents that members disagree on, and fetches the changed ones to name their fields.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;

use super::documents::Hashes;
use super::replicas::Replicas;
use super::roster::MemberId;
use super::settle::{Holdings, Observed};
use super::vote::{Dissent, dissents};
use crate::diff::fields;
use crate::endpoint::{Entry, Table};
use crate::model::report::{Key, Kind};
use crate::model::{Side, Sides, Value};

/// Fetching from a member stops once this many bytes of its documents are in memory.
const HELD_BYTES: usize = 2 << 20;

/// A key under which members have different documents.
#[derive(Clone)]
pub struct Disagreement {
    pub key: Value,
    pub hashes: Holdings<Hashes>,
}

/// A document that both sides of a dissent have.
struct Changed<'d> {
    seen: &'d Disagreement,
    dissent: Dissent,
}

/// Documents by their keys.
type Fetched = BTreeMap<Value, Vec<u8>>;

pub fn report(replicas: &Replicas, disagreements: Vec<Disagreement>) -> Result<()> {
    let mut changed = Vec::new();
    for seen in &disagreements {
        for dissent in dissents(&seen.hashes) {
            let copies = dissent.of(&seen.hashes).map(|_, own| own.as_ref().map_or(0, Vec::len));
            let key = Key(seen.key.clone());
            match copies.target.cmp(&copies.source) {
                Ordering::Less => replicas.report(&dissent, Kind::Missing(key))?,
                Ordering::Greater => replicas.report(&dissent, Kind::Extra(key))?,
                Ordering::Equal => changed.push(Changed { seen, dissent }),
            }
        }
    }
    // Each round reports as many as fit in memory, until one can fetch none.
    let mut left = usize::MAX;
    while !changed.is_empty() && changed.len() < left {
        left = changed.len();
        changed = report_fields(replicas, changed)?;
    }
    for Changed { seen, dissent } in changed {
        let kind = Kind::Changed { key: Key(seen.key.clone()), fields: Vec::new() };
        replicas.report(&dissent, kind)?;
    }
    Ok(())
}

/// Reports the documents that can be fetched now, and returns the others.
fn report_fields<'d>(replicas: &Replicas, changed: Vec<Changed<'d>>) -> Result<Vec<Changed<'d>>> {
    let rules = &replicas.reading.rules;
    let Observed { members: fetched, is_snapshot } =
        replicas.read(|member, table| fetch(replicas, member, table, &changed));
    let mut unfetched = Vec::new();
    for Changed { seen, dissent } in changed {
        let members = dissent.representatives();
        let documents = members.map(|_, member| fetched.get(&member)?.get(&seen.key));
        let Sides { source: Some(source), target: Some(target) } = documents else {
            unfetched.push(Changed { seen, dissent });
            continue;
        };
        let documents = Sides { source: &source[..], target: &target[..] };
        // Live documents that have changed since may differ by a write that one member has yet to apply.
        let is_as_seen = |side: Side| {
            let hash = rules.hash(documents[side]).ok();
            seen.hashes[&members[side]].iter().flatten().any(|seen| Some(*seen) == hash)
        };
        let is_comparable = is_snapshot || Side::BOTH.into_iter().all(is_as_seen);
        let fields = fields::under_rules(documents, rules)?;
        // A server and the client can hash such a document differently.
        if fields.is_empty() && fields::repeats_ignored_name(source, rules) {
            continue;
        }
        let fields = if is_comparable { fields } else { Vec::new() };
        replicas.report(&dissent, Kind::Changed { key: Key(seen.key.clone()), fields })?;
    }
    Ok(unfetched)
}

/// As many of a member's documents as fit in memory. All members are asked for the same keys, so
/// that the first ones come from each.
fn fetch(
    replicas: &Replicas,
    member: MemberId,
    table: &dyn Table,
    changed: &[Changed],
) -> Result<Fetched> {
    let wanted = changed.iter().map(|it| Entry::new(it.seen.key.borrowed(), 0, 0));
    let (wanted, mut fetched, mut bytes) = (Vec::from_iter(wanted), Fetched::new(), 0);
    table.documents(&wanted, &mut |key, document| {
        bytes += document.len();
        fetched.insert(key.owned(), document.to_vec());
        Ok(if bytes < HELD_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    replicas.roster.pay(member, fetched.len() as u64);
    Ok(fetched)
}
