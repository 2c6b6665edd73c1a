//! Lists both sides' collections and matches them by name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Context, listed};
use crate::endpoint::{Content, Listing};
use crate::model::acceptance::PropertyDifference;
use crate::model::{Code, Namespace, Remark, Remarks, Side, Sides, Value, tool_data};

const NOTHING_SHARED: &str = "no selected collection has the same name on both sides; if the copy \
    was given other names, match them with --rename, as in 'shop.*=store.*'";

/// The selected collections of one side.
#[derive(Default)]
pub struct Catalog {
    collections: BTreeMap<Namespace, Arc<Listing>>,
    /// The databases that could not be listed, and why.
    unreadable: BTreeMap<String, String>,
    /// Patterns for the tools' own data that the side has, and that is left out.
    pub tool_data: BTreeSet<String>,
}

/// A collection under its two names.
pub struct Match {
    pub names: Sides<Namespace>,
    pub listings: Sides<Option<Arc<Listing>>>,
    /// Whether a side that seems to lack it may only have failed to list it.
    is_hidden: bool,
}

impl Catalog {
    pub fn read(context: &Context, side: Side) -> Result<Self> {
        let (endpoint, scope) = (context.endpoints[side], context.scope);
        context.request(side, || endpoint.refresh())?;
        let databases = scope.databases(side, || context.request(side, || endpoint.databases()))?;
        let databases = Vec::from_iter(databases);
        let lists = context.each(&databases, |name| context.request(side, || endpoint.list(name)));
        let is_selected = |listing: &Listing| scope.target_name(side, &listing.namespace).is_some();
        let mut catalog = Self::default();
        for (database, list) in databases.into_iter().zip(lists) {
            match list {
                Ok(list) => {
                    let tools = list
                        .iter()
                        .filter(|it| !is_selected(it))
                        .filter_map(|it| scope.left_out_as_a_tool_s(&it.namespace));
                    catalog
                        .tool_data
                        .extend(tools.map(|tool| format!("{database}.{}", tool.collection)));
                    let list = list.into_iter().filter(is_selected);
                    catalog.collections.extend(list.map(|it| (it.namespace.clone(), it.into())));
                }
                Err(error) => catalog.unreadable.extend([(database, format!("{error:#}"))]),
            }
        }
        Ok(catalog)
    }

    /// Whether every database could be listed.
    pub fn is_whole(&self) -> bool {
        self.unreadable.is_empty()
    }

    fn problems(&self, side: Side) -> impl Iterator<Item = Remark> {
        self.unreadable.iter().map(move |(name, why)| {
            Code::ReadFailed.says(format!("{side}: cannot list database {name}: {why}"))
        })
    }

    /// Lists the side again, and remarks on what was created, dropped or altered meanwhile.
    pub fn changes(&self, context: &Context, side: Side) -> Vec<Remark> {
        let later = match Self::read(context, side) {
            Ok(later) => later,
            Err(error) => return vec![Code::ReadFailed.says(format!("{side}: {error:#}"))],
        };
        let (before, after) = (&self.collections, &later.collections);
        let is_listed = |name: &&Namespace| {
            [self, &later].iter().all(|catalog| !catalog.unreadable.contains_key(&name.database))
        };
        let names = before.keys().chain(after.keys()).filter(is_listed);
        let changes = names.filter(|name| before.get(name) != after.get(name)).map(|name| {
            let text = format!("{side}: {name} was created, dropped or altered during the run");
            Code::Redefined.says(text)
        });
        changes.chain(later.problems(side)).collect()
    }
}

/// Every selected collection, by its name on the source, and remarks on the selection as a whole.
pub fn matches(context: &Context, catalogs: &Sides<Catalog>) -> Result<(Vec<Match>, Remarks)> {
    let (Sides { source, target }, scope) = (catalogs, context.scope);
    let mut by_target = BTreeMap::new();
    for (name, listing) in &source.collections {
        let renamed = scope.renamed(name);
        let earlier = by_target.insert(renamed.clone(), (name.clone(), Some(listing.clone())));
        if let Some((other, _)) = earlier {
            ensure!(other == *name, "{other} and {name} would both be {renamed} on the target");
        }
    }
    for name in target.collections.keys() {
        let origin = scope.source_name(Side::Target, name).unwrap_or_else(|| name.clone());
        by_target.entry(name.clone()).or_insert((origin, None));
    }
    for name in listed::one_sided(context) {
        by_target.entry(scope.renamed(name)).or_insert((name.clone(), None));
    }
    let mut matches = Vec::new();
    for (target_name, (source_name, listing)) in by_target {
        let listings =
            Sides { source: listing, target: target.collections.get(&target_name).cloned() };
        let names = Sides { source: source_name, target: target_name };
        let is_unreadable = |side| catalogs[side].unreadable.contains_key(&names[side].database);
        matches.push(Match {
            is_hidden: Side::BOTH.into_iter().any(is_unreadable),
            names,
            listings,
        });
    }
    matches.sort_by(|a, b| a.names.source.cmp(&b.names.source));

    let mut remarks = Remarks::default();
    remarks.extend(Side::BOTH.into_iter().flat_map(|side| catalogs[side].problems(side)));
    if remarks.problem().is_none() {
        check_selection(context, &matches, &mut remarks);
    }
    Ok((matches, remarks))
}

/// Comparing nothing is never a pass, so a pattern that finds nothing is a problem.
fn check_selection(context: &Context, matches: &[Match], remarks: &mut Remarks) {
    let selection = &context.settings.comparison.selection;
    for pattern in selection.include.iter().chain(selection.rename.iter().map(|it| &it.from)) {
        if !matches.iter().any(|it| pattern.matches(&it.names.source)) {
            let text = format!("{pattern} matches no selected collection on either side");
            remarks.add(Code::NothingSelected, text);
        }
    }
    let is_shared = |it: &Match| it.listings.source.is_some() && it.listings.target.is_some();
    for unshared in matches.iter().filter(|it| !is_shared(it)) {
        let hint = tool_data::hint(&unshared.names.source.database);
        remarks.extend(hint.map(|hint| Code::ToolData.says(hint)));
    }
    listed::remark_on_absent(context, matches, remarks);
    let is_limited = context.suspects.is_some();
    if matches.is_empty() && remarks.problem().is_none() {
        let why = match is_limited {
            true => "the diff file lists nothing of the selected collections",
            false => "neither side has a collection to compare",
        };
        remarks.add(Code::NothingSelected, why);
    } else if !matches.is_empty() && !is_limited && !matches.iter().any(is_shared) {
        // With every collection accepted on its own side, no difference is left to fail the run.
        let is_accepted = |matched: &Match| {
            let comparison = &context.settings.comparison;
            let mut acceptances = comparison.acceptances_for(&matched.names.source);
            let difference = matched.types();
            acceptances.any(|(_, acceptance)| acceptance.subject.covers_property(&difference))
        };
        let is_hopeless = matches.iter().all(is_accepted);
        let code = if is_hopeless { Code::NothingSelected } else { Code::NothingShared };
        remarks.add(code, NOTHING_SHARED);
    }
}

/// Fails if a rule or an acceptance is for no collection, since that is a mistake in its pattern.
pub fn refuse_idle_rules(context: &Context, matches: &[Match]) -> Result<()> {
    let comparison = &context.settings.comparison;
    let rules = comparison.namespace_rules.iter().map(|it| (&it.pattern, &it.origin));
    let acceptances = comparison.acceptances.iter().map(|it| (&it.pattern, &it.origin));
    for (pattern, origin) in rules.chain(acceptances) {
        ensure!(
            matches.iter().any(|it| pattern.matches(&it.names.source)),
            "{origin}: {pattern} matches no selected collection on either side"
        );
    }
    Ok(())
}

impl Match {
    /// The type of collection that each side has, if it has one.
    fn types(&self) -> PropertyDifference {
        let types =
            Sides::new(|side| self.listings[side].as_ref().map(|it| Value::of(it.content.name())));
        PropertyDifference::whole(PropertyDifference::COLLECTION, types)
    }

    /// Both listings, if they can be compared. A side that lacks the collection, or that has another
    /// type of collection, is added to `differences`.
    pub fn comparable(
        &self,
        differences: &mut Vec<PropertyDifference>,
    ) -> Result<Option<Sides<&Listing>>> {
        ensure!(!self.is_hidden, "its database could not be listed");
        let types = self.types();
        let is_same_type = types.values.source == types.values.target;
        differences.extend((!is_same_type).then_some(types));
        let Sides { source: Some(source), target: Some(target) } = &self.listings else {
            return Ok(None);
        };
        let is_readable =
            |it: &Listing| matches!(it.content, Content::Documents | Content::Measurements);
        let is_comparable = is_same_type || (is_readable(source) && is_readable(target));
        Ok(is_comparable.then_some(Sides { source, target }))
    }
}
