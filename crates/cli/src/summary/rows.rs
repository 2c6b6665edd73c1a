//! Chooses the rows of a table of collections.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Collection, Databases, HANDFUL, SCREENFUL, databases};
use crate::text::{self, counted};

/// How much a collection's state asks of the reader, from most to least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attention {
    Different,
    Failed,
    Unfinished,
    InDoubt,
    None,
}

/// Each row's name, and the collections that it sums up, which are all in one state.
///
/// Up to a screenful, each collection has its own. Past that, each state lists its largest
/// collections and has one row for the rest, and so does each of the `absent` databases.
pub fn rows<'a, C: Collection>(
    collections: &'a [C],
    absent: &BTreeSet<Databases>,
) -> Vec<(String, Vec<&'a C>)> {
    if collections.len() <= SCREENFUL {
        return collections.iter().map(own_row).collect();
    }
    let mut by_state = BTreeMap::<_, Vec<_>>::new();
    let mut by_database = BTreeMap::<_, Vec<_>>::new();
    for collection in collections {
        let (state, names) = (collection.attention(), databases(collection.names()));
        match absent.contains(&names) {
            true => by_database.entry((state, names.0)).or_default().push(collection),
            false => by_state.entry(state).or_default().push(own_row(collection)),
        }
    }
    for ((state, database), members) in by_database {
        let name = format!("{database}.* ({})", counted(members.len() as u64, "collection"));
        by_state.entry(state).or_default().push((name, members));
    }

    let mut rows = Vec::new();
    for (state, mut listed) in by_state {
        listed.sort_by_cached_key(|(_, members)| {
            Reverse(members.iter().map(|it| it.size()).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1)))
        });
        let most = match state {
            Attention::Different => SCREENFUL,
            Attention::None => 0,
            _ => HANDFUL,
        };
        if listed.len() > most + 1 {
            let rest = Vec::from_iter(listed.drain(most..).flat_map(|(_, members)| members));
            let noun =
                if rest.len() == collections.len() { "collection" } else { "other collection" };
            listed.push((counted(rest.len() as u64, noun), rest));
        }
        rows.append(&mut listed);
    }
    rows
}

fn own_row<C: Collection>(collection: &C) -> (String, Vec<&C>) {
    let (source, target) = collection.names();
    (text::names(source, target), vec![collection])
}
