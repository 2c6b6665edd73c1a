//! Differences that the user knows of and accepts. They are listed, and do not count.

use std::collections::BTreeSet;

use crate::model::report::Kind;
use crate::model::{Pattern, Side, Sides, Value};

/// Some differences that do not count, and why.
#[derive(Clone, Debug)]
pub struct Acceptance {
    /// The collections, by their names on the source.
    pub pattern: Pattern,
    /// What may differ in them.
    pub subject: Subject,
    /// Why, in the user's words.
    pub reason: String,
    /// Where the user wrote it, as in `shop.toml, line 7`.
    pub origin: String,
}

/// What an acceptance names.
#[derive(Clone, Debug)]
pub enum Subject {
    /// That only this side has the collection.
    Collection(Side),
    /// How a property differs. It is named as in the diff file: `index NAME`, `option NAME` or
    /// `shard key`.
    Property(String, Tolerance),
    /// That these documents differ.
    Documents(ListedKeys),
}

/// How a property of a definition may differ.
#[derive(Clone, Debug)]
pub enum Tolerance {
    /// In any way, which includes that a side lacks it.
    Any,
    /// Only in that the other side lacks it.
    OnlyOn(Side),
    /// Only at this dotted path within it, or below that.
    At(String),
}

/// The keys of documents, by the way in which each may differ.
#[derive(Clone, Debug, Default)]
pub struct ListedKeys {
    /// The target may lack these.
    pub missing: BTreeSet<Value>,
    /// The source may lack these.
    pub extra: BTreeSet<Value>,
    /// These may have other contents.
    pub changed: BTreeSet<Value>,
}

/// Stands between an index or an option and a path within it.
pub(crate) const PATH_SEPARATOR: &str = ": ";

/// One difference between two definitions. Names can hold dots and colons, so acceptances are
/// matched against these parts, and never against the text that reports join them into.
#[derive(Clone, Debug)]
pub(crate) struct PropertyDifference {
    pub property: String,
    /// The names and positions that lead to it. It is empty if the property differs as a whole.
    pub path: Vec<String>,
    pub values: Sides<Option<Value>>,
}

impl PropertyDifference {
    /// The property that says whether a side has a collection, and of which type.
    pub const COLLECTION: &str = "collection";

    pub fn whole(property: &str, values: Sides<Option<Value>>) -> Self {
        Self { property: property.into(), path: Vec::new(), values }
    }

    /// The side that has the property, if the other lacks it.
    pub fn only_on(&self) -> Option<Side> {
        let lacking = Side::BOTH.into_iter().find(|side| self.values[*side].is_none());
        lacking.filter(|_| self.path.is_empty()).map(Side::other)
    }

    /// What reports call it.
    pub fn name(&self) -> String {
        match &self.path[..] {
            [] => self.property.clone(),
            path => format!("{}{PATH_SEPARATOR}{}", self.property, path.join(".")),
        }
    }
}

impl From<PropertyDifference> for Kind {
    fn from(difference: PropertyDifference) -> Self {
        Self::Metadata { property: difference.name(), values: difference.values }
    }
}

impl Subject {
    pub(crate) fn covers_property(&self, difference: &PropertyDifference) -> bool {
        let PropertyDifference { property, path, .. } = difference;
        match self {
            Self::Collection(side) => {
                property == PropertyDifference::COLLECTION && difference.only_on() == Some(*side)
            }
            Self::Property(named, tolerance) if named == property => match tolerance {
                Tolerance::Any => true,
                Tolerance::OnlyOn(side) => difference.only_on() == Some(*side),
                Tolerance::At(named) => (1..=path.len()).any(|end| path[..end].join(".") == *named),
            },
            Self::Property(..) | Self::Documents(_) => false,
        }
    }

    pub(crate) fn covers_document(&self, difference: &Kind) -> bool {
        let Self::Documents(listed) = self else { return false };
        match difference {
            Kind::Missing(key) => listed.missing.contains(&key.0),
            Kind::Extra(key) => listed.extra.contains(&key.0),
            Kind::Changed { key, .. } => listed.changed.contains(&key.0),
            Kind::Metadata { .. } | Kind::Expired(_) => false,
        }
    }

    pub(crate) fn keys(&self) -> Option<&ListedKeys> {
        if let Self::Documents(listed) = self { Some(listed) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn difference(property: &str, path: &[&str], has: [bool; 2]) -> PropertyDifference {
        PropertyDifference {
            property: property.into(),
            path: path.iter().map(|step| step.to_string()).collect(),
            values: Sides::new(|side| has[side as usize].then(|| Value::of(side as i32))),
        }
    }

    #[test]
    fn an_acceptance_covers_only_what_it_names() {
        let differences = [
            difference("index a", &[], [true, false]),
            difference("index a", &[], [false, true]),
            difference("index a", &[], [true, true]),
            difference("index a", &["weights", "b"], [true, false]),
            difference("index a", &["weights", "b.c"], [true, true]),
            difference("index a: weights.b", &[], [true, false]),
            difference("index ab", &[], [true, false]),
            difference("collection", &[], [true, false]),
            difference("collection", &[], [true, true]),
        ];
        let covered = |subject: Subject| {
            Vec::from_iter(
                (0..differences.len()).filter(|at| subject.covers_property(&differences[*at])),
            )
        };
        let index = |tolerance| Subject::Property("index a".into(), tolerance);
        assert_eq!(covered(index(Tolerance::Any)), [0, 1, 2, 3, 4]);
        assert_eq!(covered(index(Tolerance::OnlyOn(Side::Source))), [0]);
        assert_eq!(covered(index(Tolerance::At("weights".into()))), [3, 4]);
        assert_eq!(covered(index(Tolerance::At("weights.b".into()))), [3]);
        assert!(covered(index(Tolerance::At("weight".into()))).is_empty());
        assert_eq!(covered(Subject::Collection(Side::Source)), [7]);
        assert!(covered(Subject::Collection(Side::Target)).is_empty());
    }
}
