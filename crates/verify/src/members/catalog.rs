//! Lists the selected collections on every member.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};

use super::roster::{MemberId, Roster};
use super::settle::{Outcome, Readings, settle_all};
use crate::endpoint::{Endpoint, Listing};
use crate::model::{Code, Namespace, Remarks, Side};

pub struct Catalog {
    /// Each collection that some member has.
    pub collections: BTreeMap<Namespace, Outcome<Listing>>,
}

impl Catalog {
    pub fn read(roster: &Roster, remarks: &mut Remarks) -> Self {
        roster.catch_up();
        let first = list_all(roster, remarks);
        let mut collections = settle_all(roster, first, || list_all(roster, remarks));
        collections.retain(|_, outcome| match outcome {
            Outcome::Agreed(listings) => listings.values().any(Option::is_some),
            _ => true,
        });
        Self { collections }
    }

    /// Lists the members again, and gives the collections that were created, dropped or altered
    /// meanwhile. A rename can have taken documents to a name that had been read already.
    pub fn redefined(&self, roster: &Roster, remarks: &mut Remarks) -> BTreeSet<Namespace> {
        roster.catch_up();
        let mut redefined = BTreeSet::new();
        for (member, later) in list_all(roster, remarks) {
            let names = self.collections.keys().chain(later.keys());
            let has_changed = |name: &&Namespace| self.has_changed(member, name, later.get(name));
            redefined.extend(names.filter(has_changed).cloned());
        }
        redefined
    }

    fn has_changed(&self, member: MemberId, name: &Namespace, later: Option<&Listing>) -> bool {
        match self.collections.get(name) {
            Some(Outcome::Agreed(listings) | Outcome::Different(listings)) => {
                listings.get(&member).is_some_and(|earlier| earlier.as_ref() != later)
            }
            Some(Outcome::Unsettled) | None => true,
        }
    }
}

/// Lists each member. One that fails is left out, and `remarks` gets a problem.
fn list_all(roster: &Roster, remarks: &mut Remarks) -> Readings<Namespace, Listing> {
    let mut readings = Readings::new();
    for (member, list) in roster.ask(&roster.present(), |_, it| list(roster, it.endpoint())) {
        match list {
            Ok(list) => _ = readings.insert(member, list),
            Err(error) => {
                remarks.add(Code::ReadFailed, format!("{}: {error:#}", roster.address(member)))
            }
        }
    }
    readings
}

fn list(roster: &Roster, endpoint: &dyn Endpoint) -> Result<BTreeMap<Namespace, Listing>> {
    let (scope, mut selected) = (&roster.context.scope, BTreeMap::new());
    for database in scope.databases(Side::Source, || endpoint.databases())? {
        let list = endpoint.list(&database);
        for listing in list.with_context(|| format!("cannot list database {database}"))? {
            if scope.source_name(Side::Source, &listing.namespace).is_some() {
                selected.insert(listing.namespace.clone(), listing);
            }
        }
    }
    Ok(selected)
}
