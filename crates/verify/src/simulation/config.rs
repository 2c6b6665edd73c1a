//! What the user of a run leaves out, compares by value and accepts. It changes from one run to the
//! next, on one state.

use anyhow::Result;
use fastrand::Rng;

use super::store::{Data, Document, EXPIRING, KEYS, NAMES, Name, namespace};
use crate::model::{
    Acceptance, Comparison, Criteria, ListedKeys, NamespaceRule, Pattern, Side, Sides, Subject,
    Tolerance, Value,
};
use crate::suspects::Suspects;

#[derive(Clone, Debug, Default)]
pub struct Config {
    /// Whether the target stores some of the source's longs as doubles. No run changes this.
    pub has_doubles: bool,
    pub excluded: Option<Name>,
    /// The collections whose numbers are compared by value.
    by_value: Vec<Name>,
    accepted: Vec<(Name, Accepted)>,
    /// The keys of the diff file that the run is limited to, if there is one. It has no properties.
    listed: Option<Vec<(Name, Value)>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepted {
    OnlyOn(Side),
    Property(&'static str),
    Missing(u8),
    Extra(u8),
    Changed(u8),
}

impl Config {
    /// The config of the run with that number. Its rules are all for collections that there are.
    /// The second run most often leaves one out, which the first has scanned and the third takes back.
    pub fn next(&self, run: u32, random: &mut Rng, data: Sides<&Data>, hot_keys: u8) -> Self {
        let exists = |name: &Name| data.source.contains_key(name) || data.target.contains_key(name);
        let mut names = Vec::from_iter(NAMES.into_iter().filter(exists));
        let excludes = random.u8(..8) < if run == 2 { 6 } else { 1 };
        let excluded = random.choice(names.clone()).filter(|_| excludes);
        names.retain(|name| Some(*name) != excluded);
        let by_value = Vec::from_iter(names.iter().copied().filter(|_| random.u8(..4) > 0));
        let mut accepted = Vec::new();
        for name in names {
            let key = random.u8(..hot_keys);
            let choices = [
                Accepted::OnlyOn(Side::Source),
                Accepted::OnlyOn(Side::Target),
                Accepted::Property("options"),
                Accepted::Property("indexes"),
                Accepted::Missing(key),
                Accepted::Extra(key),
                Accepted::Changed(key),
            ];
            accepted
                .extend(choices.into_iter().filter(|_| random.u8(..3) == 0).map(|it| (name, it)));
        }
        Self { has_doubles: self.has_doubles, excluded, by_value, accepted, listed: None }
    }

    /// For a run with `--keys-from`, on about half of the keys that the source's collections can have.
    pub fn with_diff_file(random: &mut Rng, source: &Data) -> Self {
        let ids = |key| [Value::of(i32::from(key)), Value::of(f64::from(key))];
        let of_collection = |name| (0..KEYS).flat_map(ids).map(move |id| (name, id));
        let listed = source.keys().copied().flat_map(of_collection).filter(|_| random.bool());
        Self { listed: Some(listed.collect()), ..Self::default() }
    }

    pub fn diff_file(&self) -> Option<Result<Suspects>> {
        let line = |(name, id): &(Name, Value)| {
            format!(r#"{{"namespace":"{}","kind":"changed","key":{id}}}"#, namespace(name))
        };
        Some(Suspects::parse(String::from_iter(self.listed.as_ref()?.iter().map(line)).as_bytes()))
    }

    pub fn has_diff_file(&self) -> bool {
        self.listed.is_some()
    }

    pub fn selects_key(&self, name: Name, id: Value) -> bool {
        self.listed.as_ref().is_none_or(|listed| listed.contains(&(name, id)))
    }

    pub fn comparison(&self) -> Comparison {
        let pattern = |name: Name| namespace(name).to_string().parse::<Pattern>().unwrap();
        let (mut comparison, mut criteria) = (Comparison::default(), Criteria::default());
        criteria.rules.compare_numbers_by_value();
        comparison.selection.exclude.extend(self.excluded.map(pattern));
        comparison.namespace_rules.extend(self.by_value.iter().map(|name| NamespaceRule {
            pattern: pattern(name),
            criteria: criteria.clone(),
            reason: None,
            origin: "a rule".into(),
        }));
        comparison.acceptances.extend(self.accepted.iter().map(|(name, accepted)| Acceptance {
            pattern: pattern(name),
            subject: accepted.subject(),
            reason: "it is known".into(),
            origin: "an acceptance".into(),
        }));
        comparison
    }

    pub fn selects(&self, name: Name) -> bool {
        self.excluded != Some(name)
            && self.listed.as_ref().is_none_or(|listed| listed.iter().any(|it| it.0 == name))
    }

    pub fn accepts(&self, name: Name, difference: Accepted) -> bool {
        self.accepted.contains(&(name, difference))
    }

    /// Whether the target's copy of a document has a double for its value.
    pub fn is_retyped(&self, name: Name, document: Document) -> bool {
        self.has_doubles && name != EXPIRING && document.value.is_multiple_of(3)
    }

    /// Whether a faithful copy of a document counts as changed.
    pub fn tells_from_its_copy(&self, name: Name, document: Document) -> bool {
        self.is_retyped(name, document) && !self.by_value.contains(&name)
    }
}

impl Accepted {
    /// A key is accepted as an int, and so not as the double of the same value.
    fn subject(self) -> Subject {
        let (keys, none) = (|key: u8| [Value::of(i32::from(key))].into(), ListedKeys::default());
        match self {
            Self::OnlyOn(side) => Subject::Collection(side),
            Self::Property(name) => Subject::Property(name.into(), Tolerance::Any),
            Self::Missing(key) => Subject::Documents(ListedKeys { missing: keys(key), ..none }),
            Self::Extra(key) => Subject::Documents(ListedKeys { extra: keys(key), ..none }),
            Self::Changed(key) => Subject::Documents(ListedKeys { changed: keys(key), ..none }),
        }
    }
}
