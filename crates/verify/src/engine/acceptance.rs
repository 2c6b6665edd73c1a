//! Takes the differences that the user accepts out of those that count, and lists them.
//!
//! Definitions are compared whenever a collection is opened, so their accepted differences are taken
//! out then. Those of documents stay in the journal, and are taken out as they are reported. So an
//! acceptance can be given or withdrawn between two runs on one state, without a new scan.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};

use super::Context;
use super::scheduler::Scheduler;
use crate::endpoint::Metadata;
use crate::journal::Id;
use crate::model::acceptance::PropertyDifference;
use crate::model::report::{Kind, Tally};
use crate::model::verdict::Findings;
use crate::model::{Code, Namespace, Remarks, Side, Sides, Subject};

/// The most accepted differences in one note, so that a report can leave some of many notes out.
const IN_A_NOTE: usize = 5;

/// The place of an acceptance in [`crate::model::Comparison::acceptances`].
type Place = usize;

/// What was accepted, by each collection's name on the target.
pub type Acceptances = BTreeMap<Namespace, Accepted>;

/// What was accepted in one collection.
#[derive(Default)]
pub struct Accepted {
    definitions: InDefinitions,
    /// Each document's difference in words.
    documents: BTreeSet<(Place, String)>,
    tally: Tally,
}

/// What became of the acceptances when a collection's definitions were compared.
#[derive(Default)]
pub struct InDefinitions {
    /// Each accepted difference in words.
    accepted: Vec<(Place, String)>,
    /// The acceptances that name an index or an option that neither side has.
    absent: Vec<Place>,
}

impl InDefinitions {
    /// Returns the differences that count, and keeps the others.
    pub fn sift(
        &mut self,
        context: &Context,
        source: &Namespace,
        differences: Vec<PropertyDifference>,
    ) -> Vec<Kind> {
        let mut left = Vec::new();
        for difference in differences {
            let acceptances = context.settings.comparison.acceptances_for(source);
            let covering = acceptances.filter(|(_, it)| it.subject.covers_property(&difference));
            let before = self.accepted.len();
            self.accepted.extend(covering.map(|(place, _)| (place, in_words(&difference))));
            left.extend((self.accepted.len() == before).then(|| difference.into()));
        }
        left
    }

    /// Notes the acceptances that name a property which is in neither definition.
    pub fn note_absent(&mut self, context: &Context, source: &Namespace, both: Sides<&Metadata>) {
        for (place, acceptance) in context.settings.comparison.acceptances_for(source) {
            if let Subject::Property(name, _) = &acceptance.subject
                && !Side::BOTH.into_iter().any(|side| both[side].may_have(name))
            {
                self.absent.push(place);
            }
        }
    }
}

fn in_words(difference: &PropertyDifference) -> String {
    let name = difference.name();
    let Sides { source, target } = Sides::new(|side| {
        difference.values[side].as_ref().map_or("unset".into(), |it| it.to_string())
    });
    match difference.only_on() {
        Some(side) if name == PropertyDifference::COLLECTION => format!("it is only on the {side}"),
        Some(side) => format!("{name} is only on the {side}"),
        None => format!("{name} is {source} on the source and {target} on the target"),
    }
}

impl Scheduler<'_, '_> {
    /// Keeps what was accepted on opening a collection, and tells `status` which documents to skip.
    pub(super) fn record_acceptances(
        &mut self,
        id: Id,
        names: &Sides<Namespace>,
        definitions: InDefinitions,
    ) -> Result<()> {
        let acceptances =
            Vec::from_iter(self.context.settings.comparison.acceptances_for(&names.source));
        if acceptances.is_empty() {
            return Ok(());
        }
        self.acceptances.entry(names.target.clone()).or_default().definitions = definitions;
        let listed = Vec::from_iter(acceptances.iter().filter_map(|(_, it)| it.subject.keys()));
        if listed.is_empty() { Ok(()) } else { self.journal.accept_documents(id, &listed) }
    }

    /// Whether a document's difference is accepted. If so, it is kept for the report.
    pub(super) fn accept(&mut self, names: &Sides<Namespace>, difference: &Kind) -> bool {
        let acceptances = self.context.settings.comparison.acceptances.iter().enumerate();
        let covering = Vec::from_iter(acceptances.filter(|(_, acceptance)| {
            acceptance.subject.covers_document(difference)
                && acceptance.pattern.matches(&names.source)
        }));
        let Some(key) = difference.key().filter(|_| !covering.is_empty()) else { return false };
        let words = match difference {
            Kind::Missing(_) => format!("{key} is missing from the target"),
            Kind::Extra(_) => format!("{key} is extra on the target"),
            _ => format!("{key} changed"),
        };
        let accepted = self.acceptances.entry(names.target.clone()).or_default();
        // A key accepts one document, although many measurements of a time series can share it.
        if accepted.documents.contains(&(covering[0].0, words.clone())) {
            return false;
        }
        accepted.documents.extend(covering.iter().map(|(place, _)| (*place, words.clone())));
        accepted.tally.add(difference);
        true
    }

    /// A collection's documents that differ, and were accepted.
    pub(super) fn accepted_documents(&self, target: &Namespace) -> Tally {
        self.acceptances.get(target).map(|accepted| accepted.tally).unwrap_or_default()
    }

    /// Fails if an acceptance names an index or an option that none of its collections has.
    pub(super) fn refuse_unknown_properties(&self) -> Result<()> {
        for (place, acceptance) in self.context.settings.comparison.acceptances.iter().enumerate() {
            let Subject::Property(name, _) = &acceptance.subject else { continue };
            let names = self.collections.values().map(|known| &known.names);
            let mut names = names.filter(|it| acceptance.pattern.matches(&it.source)).peekable();
            let lacks_it = |names: &Sides<Namespace>| {
                let accepted = self.acceptances.get(&names.target);
                accepted.is_some_and(|it| it.definitions.absent.contains(&place))
            };
            if names.peek().is_some() && names.all(lacks_it) {
                bail!("{}: neither side of {} has {name}", acceptance.origin, acceptance.pattern);
            }
        }
        Ok(())
    }

    /// Remarks on what each collection had accepted, and on the acceptances that were not needed.
    /// Returns a phrase for the verdict's scope, if anything was accepted.
    pub(super) fn list_accepted<'f>(
        &self,
        findings: impl Iterator<Item = &'f mut Findings>,
        of_run: &mut Remarks,
    ) -> Option<String> {
        let acceptances = &self.context.settings.comparison.acceptances;
        let mut used = BTreeSet::new();
        for found in findings {
            let Some(accepted) = self.acceptances.get(&found.names.target) else { continue };
            let mut by_acceptance = BTreeMap::<_, BTreeSet<_>>::new();
            for (place, words) in accepted.definitions.accepted.iter().chain(&accepted.documents) {
                by_acceptance.entry(*place).or_default().insert(words.as_str());
            }
            for (place, words) in by_acceptance {
                for some in Vec::from_iter(words).chunks(IN_A_NOTE) {
                    let (what, why) = (some.join(", "), &acceptances[place].reason);
                    found.remarks.add(Code::Accepted, format!("accepted that {what} ({why})"));
                }
                used.insert(place);
            }
        }
        let is_unused = |place: &Place| !used.contains(place) && self.context.suspects.is_none();
        for (_, unused) in acceptances.iter().enumerate().filter(|(place, _)| is_unused(place)) {
            let (origin, pattern) = (&unused.origin, &unused.pattern);
            let text = format!("{origin}: no difference that it accepts was found in {pattern}");
            of_run.add(Code::UnusedAcceptance, text);
        }
        (!used.is_empty()).then(|| "apart from the accepted differences in the notes".into())
    }
}
