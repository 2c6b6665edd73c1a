//! What a run compares, and the description of it that a state folder is bound to.

use std::collections::BTreeSet;
use std::fmt;
use std::num::{NonZeroU64, NonZeroUsize};

use bson::RawDocumentBuf;
use serde::{Deserialize, Serialize};

use crate::model::namespace::{Scope, ScopeTerms};
use crate::model::{
    Acceptance, Criteria, LeftOut, Namespace, NamespaceRule, Rules, Selection, Sides,
};

/// What to compare, and how hard to work at it.
#[derive(Clone, Debug)]
pub struct Settings {
    /// What to compare.
    pub comparison: Comparison,
    /// How many units are compared at once.
    pub workers: NonZeroUsize,
    /// The most documents to read from each side in a second.
    pub rate_limit: Option<NonZeroU64>,
    /// About how many documents make a unit, instead of what takes some seconds.
    pub range_size: Option<NonZeroU64>,
    /// Take the user's word, instead of a second reading, that nothing wrote unseen.
    pub assume_no_writes: bool,
}

/// What a run compares. The default is every byte of every user collection.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    /// Which collections.
    pub selection: Selection,
    /// Which documents of every collection, as a MongoDB query.
    pub filter: Option<RawDocumentBuf>,
    /// What makes two documents of any collection the same.
    pub rules: Rules,
    /// Further filters and rules, for some collections. See [`Self::criteria_for`].
    pub namespace_rules: Vec<NamespaceRule>,
    /// The differences that are listed, and do not count.
    pub acceptances: Vec<Acceptance>,
    /// The parts of the definitions that do not count.
    pub ignored_aspects: BTreeSet<Aspect>,
    /// How closely to look at documents.
    pub depth: Depth,
    /// Whether a MongoDB 4.2 server may hash, although it cannot show an array's odd keys.
    pub accepts_renumbered_arrays: bool,
}

/// How closely a run looks at documents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Depth {
    /// At every byte of every one.
    #[default]
    Full,
    /// At that many from each side of each collection.
    Sample(u64),
    /// Only at how many there are.
    Counts,
}

/// A part of a collection's definition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Aspect {
    /// Its options, among them its validator, its collation and a view's pipeline.
    Options,
    /// Its indexes.
    Indexes,
    /// Its shard key.
    ShardKey,
}

impl fmt::Display for Aspect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Options => "options",
            Self::Indexes => "indexes",
            Self::ShardKey => "shard keys",
        })
    }
}

/// A comparison as a state folder stores it. Work that was done for one description says nothing
/// about another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    /// What each endpoint calls itself.
    pub endpoints: Sides<String>,
    pub terms: Terms,
    /// The terms in words. It is shown to the user, and never compared.
    pub summary: String,
    pub accepts_renumbered_arrays: bool,
}

/// What is selected and ignored in the whole run. The order of options counts only where it has an
/// effect. The rules for some namespaces are stored with each collection's scan instead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Terms {
    #[serde(flatten)]
    scope: ScopeTerms,
    /// The filter's BSON, in hexadecimal.
    filter: Option<String>,
    ignores_field_order: bool,
    ignored_fields: Vec<String>,
    /// Format 3 lacks it.
    #[serde(default)]
    numbers_by_value: bool,
    ignored_aspects: BTreeSet<Aspect>,
}

/// The first thing in which a stored description differs from a run's.
#[derive(Debug, thiserror::Error)]
#[error("its {what} is \"{bound}\", and this run's is \"{wanted}\"")]
pub(crate) struct Mismatch {
    pub what: &'static str,
    pub bound: String,
    pub wanted: String,
}

impl Description {
    /// The name and the text of each part.
    pub fn in_words(&self) -> [(&'static str, &str); 4] {
        [
            (
                "--accept-renumbered-arrays",
                if self.accepts_renumbered_arrays { "on" } else { "off" },
            ),
            ("source", &self.endpoints.source),
            ("target", &self.endpoints.target),
            ("scope", &self.summary),
        ]
    }

    /// What the whole run leaves out of documents.
    pub fn left_out(&self) -> LeftOut {
        let Terms { ignored_fields, filter, .. } = &self.terms;
        LeftOut { ignores_fields: !ignored_fields.is_empty(), has_filter: filter.is_some() }
    }

    pub fn mismatch(&self, wanted: &Self) -> Option<Mismatch> {
        let differs = [
            self.accepts_renumbered_arrays != wanted.accepts_renumbered_arrays,
            self.endpoints.source != wanted.endpoints.source,
            self.endpoints.target != wanted.endpoints.target,
            self.terms != wanted.terms,
        ];
        let part = differs.into_iter().position(|differs| differs)?;
        let ((what, bound), (_, wanted)) = (self.in_words()[part], wanted.in_words()[part]);
        Some(Mismatch { what, bound: bound.into(), wanted: wanted.into() })
    }
}

impl Comparison {
    /// The filter and the rules for a collection, by its name on the source: those of the whole run,
    /// together with those of every namespace rule that matches it.
    pub fn criteria_for(&self, source: &Namespace) -> Criteria {
        let mut criteria = self.common_criteria();
        let matching = self.namespace_rules.iter().filter(|rule| rule.pattern.matches(source));
        matching.for_each(|rule| criteria.add(&rule.criteria));
        criteria
    }

    /// The filter and the rules for a collection that no namespace rule matches.
    pub(crate) fn common_criteria(&self) -> Criteria {
        Criteria { filter: self.filter.clone(), rules: self.rules.clone() }
    }

    /// The acceptances for a collection, by its name on the source, each with its place among all.
    pub fn acceptances_for(
        &self,
        source: &Namespace,
    ) -> impl Iterator<Item = (usize, &Acceptance)> {
        self.acceptances.iter().enumerate().filter(move |(_, it)| it.pattern.matches(source))
    }

    /// The aspects of a definition that count.
    pub(crate) fn aspects(&self) -> impl Iterator<Item = Aspect> {
        let all = [Aspect::Options, Aspect::Indexes, Aspect::ShardKey];
        all.into_iter().filter(|aspect| !self.ignored_aspects.contains(aspect))
    }

    pub(crate) fn description(&self, scope: &Scope, endpoints: Sides<String>) -> Description {
        Description {
            endpoints,
            terms: Terms {
                scope: scope.terms(),
                filter: self.filter.as_ref().map(|filter| hex::encode(filter.as_bytes())),
                ignores_field_order: self.rules.ignores_field_order(),
                ignored_fields: self.rules.ignored_fields(),
                numbers_by_value: self.rules.compares_numbers_by_value(),
                ignored_aspects: self.ignored_aspects.clone(),
            },
            summary: self.summary(scope),
            accepts_renumbered_arrays: self.accepts_renumbered_arrays,
        }
    }

    /// What is selected and ignored, in words.
    pub(crate) fn summary(&self, scope: &Scope) -> String {
        let mut phrases = vec![scope.describe()];
        let aspects = self.ignored_aspects.iter().map(Aspect::to_string);
        phrases.extend(self.common_criteria().in_words(aspects));
        phrases.extend(self.namespace_rules.iter().map(NamespaceRule::to_string));
        phrases.join("; ")
    }
}
