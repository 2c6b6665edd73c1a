//! Lists both sides' collections and matches them by name.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::Run;
use super::findings::Findings;
use crate::model::endpoint::{Content, Listing};
use crate::model::report::Remarks;
use crate::model::{Namespace, Side, Sides, Value};

const NOTHING_SHARED: &str = "no selected collection has the same name on both sides; if the copy \
    was given other names, match them with --rename, as in 'shop.*=store.*'";

/// The selected collections of both sides.
pub struct Catalog(Sides<Listed>);

#[derive(Default)]
struct Listed {
    collections: BTreeMap<Namespace, Listing>,
    /// The databases that could not be listed, and why.
    unreadable: BTreeMap<String, String>,
}

/// A collection under its two names.
pub struct Match<'a> {
    pub names: Sides<Namespace>,
    listings: Sides<Option<&'a Listing>>,
    /// Whether a side that seems to lack it may only be hiding it.
    hidden: bool,
}

impl Catalog {
    pub fn read(run: &Run) -> Result<Self> {
        Sides::at_once(|side| Listed::read(run, side)).transpose().map(Self)
    }

    /// Every selected collection, by its name on the source.
    pub fn matches(&self, run: &Run, remarks: &mut Remarks) -> Result<Vec<Match<'_>>> {
        let Sides { source, target } = &self.0;
        let mut by_target = BTreeMap::new();
        for (name, listing) in &source.collections {
            let renamed = run.scope.renamed(name);
            let earlier = by_target.insert(renamed.clone(), (name.clone(), Some(listing)));
            if let Some((other, _)) = earlier {
                ensure!(other == *name, "{other} and {name} would both be {renamed} on the target");
            }
        }
        for name in target.collections.keys() {
            let origin = run.scope.source_name(Side::Target, name).unwrap_or_else(|| name.clone());
            by_target.entry(name.clone()).or_insert((origin, None));
        }
        let mut matches = Vec::new();
        for (target_name, (source_name, listing)) in by_target {
            let listings = Sides { source: listing, target: target.collections.get(&target_name) };
            let names = Sides { source: source_name, target: target_name };
            let unreadable = |side| self.0[side].unreadable.contains_key(&names[side].database);
            matches.push(Match { hidden: Side::BOTH.into_iter().any(unreadable), names, listings });
        }
        matches.sort_by(|a, b| a.names.source.cmp(&b.names.source));
        remarks.problems.extend(self.problems(run, &matches));
        if self.is_whole() && !matches.is_empty() && !matches.iter().any(Match::is_shared) {
            remarks.notes.insert(NOTHING_SHARED.into());
        }
        Ok(matches)
    }

    /// Comparing nothing is never a pass, so a pattern that finds nothing is a problem.
    fn problems(&self, run: &Run, matches: &[Match]) -> Vec<String> {
        let mut problems = self.unreadable();
        if !problems.is_empty() {
            return problems;
        }
        let selection = &run.settings.selection;
        for pattern in selection.include.iter().chain(selection.rename.iter().map(|it| &it.from)) {
            if !matches.iter().any(|it| pattern.matches(&it.names.source)) {
                problems.push(format!("{pattern} matches no selected collection on either side"));
            }
        }
        if matches.is_empty() && problems.is_empty() {
            problems.push("neither side has a collection to compare".into());
        }
        problems
    }

    /// Whether every database could be listed.
    pub fn is_whole(&self) -> bool {
        self.unreadable().is_empty()
    }

    fn unreadable(&self) -> Vec<String> {
        let of = |side| {
            let databases = self.0[side].unreadable.iter();
            databases.map(move |(name, why)| format!("{side}: cannot list database {name}: {why}"))
        };
        Side::BOTH.into_iter().flat_map(of).collect()
    }

    /// Reads the catalogs again, and remarks on what was created, dropped or altered meanwhile.
    pub fn check_for_changes(&self, run: &Run, remarks: &mut Remarks) {
        let later = match Self::read(run) {
            Ok(later) => later,
            Err(error) => return remarks.problems.extend([format!("{error:#}")]),
        };
        remarks.problems.extend(later.unreadable());
        for side in Side::BOTH {
            let (before, after) = (&self.0[side].collections, &later.0[side].collections);
            let is_listed =
                |name: &&Namespace| !later.0[side].unreadable.contains_key(&name.database);
            let names = before.keys().chain(after.keys()).filter(is_listed);
            let changed = names.filter(|name| before.get(name) != after.get(name));
            remarks.caveats.extend(changed.map(|name| {
                format!("{side}: {name} was created, dropped or altered during the run")
            }));
        }
    }
}

impl Listed {
    fn read(run: &Run, side: Side) -> Result<Self> {
        let (endpoint, scope) = (run.endpoints[side], &run.scope);
        let databases =
            Vec::from_iter(scope.databases(side, || run.retry(side, || endpoint.databases()))?);
        let lists = run.each(&databases, |database| run.retry(side, || endpoint.list(database)));
        let selected = |it: &Listing| scope.target_name(side, &it.namespace).is_some();
        let mut listed = Self::default();
        for (database, list) in databases.into_iter().zip(lists) {
            match list {
                Ok(list) => {
                    let list = list.into_iter().filter(selected);
                    listed.collections.extend(list.map(|it| (it.namespace.clone(), it)));
                }
                Err(error) => listed.unreadable.extend([(database, format!("{error:#}"))]),
            }
        }
        Ok(listed)
    }
}

impl<'a> Match<'a> {
    fn is_shared(&self) -> bool {
        self.listings.source.is_some() && self.listings.target.is_some()
    }

    pub fn listings(&self) -> Sides<Option<Listing>> {
        Sides::new(|side| self.listings[side].cloned())
    }

    /// Both listings, if they can be compared. Otherwise it reports why not.
    pub fn on_both_sides(&self, findings: &Findings) -> Option<Sides<&'a Listing>> {
        let types = Sides::new(|side| {
            self.listings[side].map(|listing| match listing.content {
                Content::Documents => "collection",
                Content::Measurements | Content::Buckets => "timeseries",
                Content::Nothing => "view",
            })
        });
        if self.hidden {
            findings.problem("its database could not be listed".into());
            return None;
        }
        if types.source != types.target {
            findings.metadata("collection".into(), Sides::new(|side| types[side].map(Value::of)));
        }
        let listings = Sides { source: self.listings.source?, target: self.listings.target? };
        let readable =
            |it: &Listing| matches!(it.content, Content::Documents | Content::Measurements);
        let comparable = types.source == types.target
            || (readable(listings.source) && readable(listings.target));
        comparable.then_some(listings)
    }
}
