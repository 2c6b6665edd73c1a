//! Checks that the members of a replica set hold the same documents and definitions, while writes
//! go on.
//!
//! Each set is checked by itself:
//!
//! 1. The `roster` waits until every member has caught up, and gives up on those that do not.
//! 2. The members' catalogs are listed (`catalog`). Each collection is opened (`replicas`), and its
//!    `definitions` are compared.
//! 3. Its `documents` are compared in `pieces`, each at a fresh cluster time on every member.
//! 4. The catalogs are listed again, and the findings go to [`crate::model::verdict`] (`report`).
//!
//! Some reads cannot be made at a cluster time: those of definitions, and of whatever a server
//! refuses a snapshot of. `settle` says what such live readings prove.

mod catalog;
mod coverage;
mod definitions;
mod documents;
mod explain;
mod order;
mod pieces;
mod replica_set;
mod replicas;
pub mod report;
mod roster;
mod settle;
mod vote;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::Result;

use self::catalog::Catalog;
pub use self::replica_set::{Member, Position, ReplicaSet, Role, Server};
use self::replicas::Replicas;
use self::report::{MemberDifference, Report, SetReport};
use self::roster::Roster;
use crate::model::namespace::Scope;
use crate::model::{Remarks, Settings, Sides};
use crate::runtime::{Machine, Runtime};

/// How many of a cluster's shards are checked at once.
const SETS_AT_ONCE: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// Hears from a check as it goes.
pub trait Observer: Sync {
    /// The check is about to read about this many more documents, on all members together.
    fn planned(&self, documents: u64);

    /// It has read this many more documents.
    fn advanced(&self, documents: u64);

    /// Something happened that whoever watches the check should know.
    fn said(&self, text: &str);

    /// It found a difference. An error ends the check without a verdict.
    fn found(&self, difference: MemberDifference) -> Result<()>;
}

/// A check that is ready to be made.
pub struct Check<'a> {
    /// One replica set, or each shard of a cluster.
    pub sets: &'a [ReplicaSet],
    /// The one database that the check is limited to.
    pub database: Option<&'a str>,
    /// What to compare. Its workers are for each set, and its rate limit is for each member.
    pub settings: &'a Settings,
    /// How long a member can take to catch up with the others.
    pub catch_up_timeout: Duration,
}

/// What the checks of all the sets share.
struct Context<'a> {
    check: &'a Check<'a>,
    scope: Scope,
    observer: &'a dyn Observer,
    runtime: &'a dyn Runtime,
}

impl Check<'_> {
    /// Compares the members. Trouble with a member or a collection goes in the report; an error
    /// means that there is no verdict at all.
    pub fn run(&self, observer: &dyn Observer) -> Result<Report> {
        self.run_on(observer, &Machine::default())
    }

    pub(crate) fn run_on(&self, observer: &dyn Observer, runtime: &dyn Runtime) -> Result<Report> {
        let began = runtime.wall_clock();
        let scope = Scope::new(&self.settings.comparison.selection, Sides::new(|_| self.database))?;
        let context = Context { check: self, scope, observer, runtime };
        let sets = runtime.map(SETS_AT_ONCE, self.sets, |set| check_set(&context, set));
        Ok(Report::new(&context, began, sets.into_iter().collect::<Result<_>>()?))
    }
}

fn check_set(context: &Context, set: &ReplicaSet) -> Result<SetReport> {
    let (roster, mut remarks) = (Roster::new(context, set), Remarks::default());
    let catalog = Catalog::read(&roster, &mut remarks);
    let collections = roster.share(&Vec::from_iter(&catalog.collections), |(name, listings)| {
        let replicas = Replicas::open(&roster, name, listings)?;
        definitions::compare(&replicas)?;
        Ok(replicas)
    })?;
    // From here on, snapshots are at times when these collections exist.
    roster.catch_up();

    let documents = collections.iter().map(Replicas::documents_on_all_members).sum();
    context.observer.planned(documents);
    let plans = roster.share(&collections, |replicas| Ok(pieces::plan(replicas)))?;
    let mut planned = Vec::new();
    for (replicas, plan) in collections.iter().zip(&plans) {
        planned.extend(plan.iter().map(|piece| (replicas, piece)));
    }
    roster.share(&planned, |(replicas, piece)| {
        let pieces = pieces::refine(replicas, piece);
        pieces.iter().try_for_each(|piece| documents::compare(replicas, piece))
    })?;
    roster.share(&collections, coverage::check)?;

    let redefined = catalog.redefined(&roster, &mut remarks);
    Ok(SetReport::new(&roster, collections, &redefined, remarks))
}
