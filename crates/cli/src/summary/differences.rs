//! Chooses what a report says of its differences: a count for each cause, and some examples.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bsonhash_verify::model::report::{Change, Difference, FieldChange, Kind};
use bsonhash_verify::model::{Namespace, Side};
use indicatif::HumanCount;

use super::causes::{Cause, Causes, Example, Sighting};
use super::{Collection, Databases, SCREENFUL, databases};
use crate::text::{self, counted};

/// What a cause is about. Each has its own table and its share of the report, so that a flood of
/// field names cannot hide one missing index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Database,
    Definition,
    Document,
    Field,
}

/// Takes differences one at a time, and keeps only what a report can show.
#[derive(Default)]
pub struct Differences {
    total: u64,
    /// A number for each collection that has any.
    collections: BTreeMap<Namespace, usize>,
    /// The collections that a side lacks. They wait until it is known whether it lacks their whole
    /// database.
    absent: BTreeMap<(Databases, Side), Vec<(Difference, Sighting)>>,
    causes: BTreeMap<Subject, Causes>,
    /// The differences that repeat least: each after how many earlier ones had its rarest cause.
    least_repeated: BTreeMap<(u64, u64), Arc<Example>>,
}

/// What a report says of some differences.
pub struct Summary {
    /// A line for each cause, or none if the examples leave nothing out.
    pub causes: Vec<String>,
    /// Lines of detail, each after its age in seconds.
    pub examples: Vec<(u64, String)>,
    /// How many differences those leave out.
    pub unshown: u64,
    /// The databases of which one side has no collection.
    pub absent_databases: BTreeSet<Databases>,
}

impl Differences {
    pub fn is_empty(&self) -> bool {
        self.total == 0
    }

    pub fn add(&mut self, difference: &Difference, age_seconds: u64) {
        let collection = self.collections.get(&difference.namespace).copied();
        let collection = collection.unwrap_or_else(|| {
            self.collections.insert(difference.namespace.clone(), self.collections.len());
            self.collections.len() - 1
        });
        let sighting = Sighting { number: self.total, collection, age_seconds };
        self.total += 1;
        match side_without_collection(&difference.kind) {
            Some(side) => {
                let names = (&difference.namespace, difference.target_namespace.as_ref());
                let absent = self.absent.entry((databases(names), side)).or_default();
                absent.push((difference.clone(), sighting));
            }
            None => self.count_difference(difference, sighting),
        }
    }

    fn count_difference(&mut self, difference: &Difference, sighting: Sighting) {
        self.count(causes_of(&difference.kind), sighting, || Example {
            number: sighting.number,
            age_seconds: sighting.age_seconds,
            namespace: difference.namespace.clone(),
            key: difference.kind.key().map(text::brief),
            line: text::difference(difference),
            differences: 1,
        });
    }

    /// Counts a database that a side lacks as one difference, in place of its collections.
    fn count_database(&mut self, names: &Databases, side: Side, absent: &[(Difference, Sighting)]) {
        let (first, sighting) = &absent[0];
        let (differences, lack) = (absent.len() as u64, text::lacked_by(side));
        let cause = (Subject::Database, format!("database is {lack}"));
        self.count(vec![cause], *sighting, || Example {
            number: sighting.number,
            age_seconds: sighting.age_seconds,
            namespace: first.namespace.clone(),
            key: None,
            line: format!(
                "database {}: each of its {} in scope is {lack}",
                if side == Side::Target { &names.0 } else { &names.1 },
                counted(differences, "collection")
            ),
            differences,
        });
    }

    /// Few differences become examples, so `example` is called only if this one does.
    fn count(
        &mut self,
        causes: Vec<(Subject, String)>,
        sighting: Sighting,
        example: impl FnOnce() -> Example,
    ) {
        let example = LazyCell::new(|| Arc::new(example()));
        let repeats = causes.into_iter().map(|(subject, wording)| {
            self.causes.entry(subject).or_default().count(wording, sighting, || example.clone())
        });
        let rank = (repeats.min().unwrap_or(0), sighting.number);
        let kept = &mut self.least_repeated;
        if kept.len() < SCREENFUL || kept.last_key_value().is_some_and(|(last, _)| rank < *last) {
            kept.insert(rank, example.clone());
        }
        if kept.len() > SCREENFUL {
            kept.pop_last();
        }
    }

    /// Sums them up in at most `room` causes and as many examples. `collections` is all that were
    /// compared.
    pub fn summarize(mut self, collections: &[impl Collection], room: usize) -> Summary {
        let absent_databases = self.count_absent(collections);
        let known: usize = self.causes.values().map(Causes::len).sum();
        let has_forgotten = self.causes.values().any(|causes| causes.has_forgotten);
        let causes = self.take_commonest(room);

        // Each cause shows before any shows twice.
        let firsts = causes.iter().map(|(_, _, cause)| &cause.example);
        let mut numbers = BTreeSet::new();
        let examples = firsts.chain(self.least_repeated.values());
        let mut examples = Vec::from_iter(examples.filter(|it| numbers.insert(it.number)));
        examples.truncate(room);
        let unshown = self.total - examples.iter().map(|it| it.differences).sum::<u64>();

        let mut lines = Vec::new();
        if unshown == 0 {
            examples.sort_by_key(|it| (Reverse(it.age_seconds), it.number));
        } else {
            // One absent database is said once, among the examples.
            let told = causes.iter().filter(|it| it.0 != Subject::Database || it.2.count > 1);
            lines.extend(told.map(|(subject, text, cause)| line(*subject, text, cause)));
            let others = (known - causes.len()) as u64;
            let bound = if has_forgotten { "at least " } else { "" };
            lines.extend(
                (others > 0).then(|| format!("and {bound}{}", counted(others, "other cause"))),
            );
        }
        let examples = examples.iter().map(|it| (it.age_seconds, it.line.clone())).collect();
        Summary { causes: lines, examples, unshown, absent_databases }
    }

    /// Counts the collections that a side lacks, and returns the databases that it lacks whole.
    fn count_absent(&mut self, collections: &[impl Collection]) -> BTreeSet<Databases> {
        let mut sizes = BTreeMap::<_, usize>::new();
        for collection in collections {
            *sizes.entry(databases(collection.names())).or_default() += 1;
        }
        let mut whole = BTreeSet::new();
        for ((names, side), absent) in std::mem::take(&mut self.absent) {
            if absent.len() > 1 && sizes.get(&names) == Some(&absent.len()) {
                self.count_database(&names, side, &absent);
                whole.insert(names);
            } else {
                for (difference, sighting) in &absent {
                    self.count_difference(difference, *sighting);
                }
            }
        }
        whole
    }

    /// The commonest causes, by subject. The subjects take turns to fill the room.
    fn take_commonest(&mut self, room: usize) -> Vec<(Subject, String, Cause)> {
        let mut turns = BTreeMap::new();
        for (subject, causes) in &mut self.causes {
            for (turn, (wording, cause)) in causes.take_commonest(room).into_iter().enumerate() {
                turns.insert((turn, *subject), (*subject, wording, cause));
            }
        }
        let mut causes = Vec::from_iter(turns.into_values().take(room));
        causes.sort_by_key(|(subject, ..)| *subject);
        causes
    }
}

/// The side that lacks a collection, if that is the difference.
fn side_without_collection(kind: &Kind) -> Option<Side> {
    let Kind::Metadata { property, values } = kind else { return None };
    Side::BOTH.into_iter().find(|side| property == "collection" && values[*side].is_none())
}

/// What a difference has in common with others like it, in words that name no key or value.
fn causes_of(kind: &Kind) -> Vec<(Subject, String)> {
    let of_document = |wording: &str| vec![(Subject::Document, wording.into())];
    match kind {
        Kind::Missing(_) => of_document(text::lacked_by(Side::Target)),
        Kind::Extra(_) => of_document(text::lacked_by(Side::Source)),
        Kind::Expired(_) => of_document("expired on one side"),
        Kind::Changed { fields, .. } if fields.is_empty() => {
            of_document("changed, with no fields named")
        }
        Kind::Changed { fields, .. } => {
            let named = fields.iter().filter(|field| field.change != Change::More);
            named.map(|field| (Subject::Field, field_cause(field))).collect()
        }
        Kind::Metadata { property, values } => {
            let lacking = Side::BOTH.into_iter().find(|side| values[*side].is_none());
            let wording = match lacking.filter(|_| !text::is_within_definition(property)) {
                Some(side) => format!("{} is {}", text::cut(property), text::lacked_by(side)),
                None => format!("{} differs", text::cut(property)),
            };
            vec![(Subject::Definition, wording)]
        }
    }
}

/// A change with `*` for each number in its path, so that an array's items share a cause.
fn field_cause(field: &FieldChange) -> String {
    let is_number = |name: &str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_digit());
    let names = field.path.split('.').map(|name| if is_number(name) { "*" } else { name });
    text::field(&FieldChange { path: Vec::from_iter(names).join("."), ..*field })
}

fn line(subject: Subject, wording: &str, cause: &Cause) -> String {
    let Example { namespace, key, .. } = &*cause.example;
    let key = key.as_deref().unwrap_or_default();
    let bound = if cause.is_exact { "" } else { "at least " };
    let (count, collections) = (cause.count, cause.collections());
    let such_as = if cause.is_exact && count == 1 { "," } else { ", such as" };
    let extent = match subject {
        Subject::Database => {
            format!("{}{such_as} {}", counted(count, "database"), namespace.database)
        }
        Subject::Definition => {
            format!("{}{such_as} {namespace}", counted(collections, "collection"))
        }
        _ if collections == 1 => {
            format!("{} in {namespace}{such_as} {key}", counted(count, "document"))
        }
        _ => format!(
            "{} in {} collections{such_as} {key} in {namespace}",
            counted(count, "document"),
            HumanCount(collections)
        ),
    };
    format!("{wording}: {bound}{extent}")
}

#[cfg(test)]
mod tests;
