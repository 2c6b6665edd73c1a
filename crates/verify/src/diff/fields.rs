//! Names the fields in which two documents differ.

use std::collections::{HashMap, VecDeque};
use std::ops::ControlFlow;

use anyhow::Result;
use bsonhash::{Element, Elements, FieldOrder, elements, type_name};

use crate::model::raw::{ARRAY, OBJECT};
use crate::model::report::{Change, FieldChange};
use crate::model::{Rules, Sides, Value};

/// The most changes that are named in a document.
const MOST_CHANGES: usize = 20;
/// The most fields of an object that are held in memory to match them by name.
const MOST_FIELDS: usize = 10_000;

/// What each side has at a path.
pub type Fields<'a> = Sides<Option<Value<&'a [u8]>>>;

/// Where two well-formed documents differ under the rules. Empty only if they do not.
pub fn changes(documents: Sides<&[u8]>, rules: &Rules) -> Result<Vec<FieldChange>> {
    let mut changes = Vec::new();
    each_change(documents, rules, |path, change, values| {
        if changes.len() == MOST_CHANGES {
            let types = Sides::default();
            changes.push(FieldChange { path: String::new(), change: Change::More, types });
            return ControlFlow::Break(());
        }
        let types = values.map(|_, value| value.and_then(|value| type_name(value.kind)));
        changes.push(FieldChange { path: path.into(), change, types });
        ControlFlow::Continue(())
    })?;
    Ok(changes)
}

/// Visits each place where two well-formed documents differ under the rules, with its dotted path
/// and both sides' values, until `visit` has enough. It visits none only if they do not differ.
pub fn each_change(
    documents: Sides<&[u8]>,
    rules: &Rules,
    visit: impl FnMut(&str, Change, Fields) -> ControlFlow<()>,
) -> Result<()> {
    let (source, target) = (rules.strip(documents.source)?, rules.strip(documents.target)?);
    let mut walk = Walk { field_order: rules.field_order, visit, last_answer: None };
    let [source, target] =
        [&source, &target].map(|bytes| Some(Value { kind: OBJECT, bytes: &bytes[..] }));
    walk.values("", source, target)?;
    if walk.last_answer.is_none()
        && rules.hash(documents.source)? != rules.hash(documents.target)?
    {
        walk.record("", Change::Value, Sides { source, target });
    }
    Ok(())
}

/// Whether a server and the client could disagree on what is left of this document.
pub fn repeats_ignored_name(document: &[u8], rules: &Rules) -> bool {
    rules.ignored_fields().iter().any(|name| {
        let fields = elements(document).into_iter().flatten().flatten();
        fields.filter(|it| it.name == name.as_bytes()).count() > 1
    })
}

struct Walk<V> {
    field_order: FieldOrder,
    visit: V,
    /// What `visit` last returned, if it has been called.
    last_answer: Option<ControlFlow<()>>,
}

impl<V: FnMut(&str, Change, Fields) -> ControlFlow<()>> Walk<V> {
    fn is_done(&self) -> bool {
        self.last_answer == Some(ControlFlow::Break(()))
    }

    fn record(&mut self, path: &str, change: Change, values: Fields) {
        if !self.is_done() {
            self.last_answer = Some((self.visit)(path, change, values));
        }
    }

    fn values(
        &mut self,
        path: &str,
        source: Option<Value<&[u8]>>,
        target: Option<Value<&[u8]>>,
    ) -> Result<()> {
        let values = Sides { source, target };
        match (source, target) {
            _ if source == target => {}
            (_, None) => self.record(path, Change::Missing, values),
            (None, _) => self.record(path, Change::Extra, values),
            (Some(source), Some(target)) => match source.kind {
                kind if kind != target.kind => self.record(path, Change::Type, values),
                ARRAY => self.arrays(path, elements(source.bytes)?, elements(target.bytes)?)?,
                OBJECT => self.objects(path, Sides { source, target })?,
                _ => self.record(path, Change::Value, values),
            },
        }
        Ok(())
    }

    fn field(
        &mut self,
        parent: &str,
        name: &[u8],
        source: Option<Element>,
        target: Option<Element>,
    ) -> Result<()> {
        if source == target || self.is_done() {
            return Ok(());
        }
        let dot = if parent.is_empty() { "" } else { "." };
        let path = format!("{parent}{dot}{}", String::from_utf8_lossy(name));
        let values = Sides { source, target }.map(|_, element| element.map(Value::from));
        if source.zip(target).is_some_and(|(source, target)| source.name != target.name) {
            self.record(&path, Change::ArrayKey, values);
        }
        self.values(&path, values.source, values.target)
    }

    fn arrays(&mut self, path: &str, mut source: Elements, mut target: Elements) -> Result<()> {
        for index in 0u32.. {
            match (source.next().transpose()?, target.next().transpose()?) {
                (None, None) => break,
                (source, target) if source == target => {}
                (source, target) => {
                    self.field(path, index.to_string().as_bytes(), source, target)?
                }
            }
        }
        Ok(())
    }

    fn objects(&mut self, path: &str, objects: Sides<Value<&[u8]>>) -> Result<()> {
        let mut source = elements(objects.source.bytes)?.peekable();
        let mut target = elements(objects.target.bytes)?.peekable();
        while let (Some(&Ok(ours)), Some(&Ok(theirs))) = (source.peek(), target.peek())
            && ours.name == theirs.name
        {
            self.field(path, ours.name, Some(ours), Some(theirs))?;
            source.next();
            target.next();
        }

        // From here on, the nth field of a name goes with the other side's nth.
        let objects = objects.map(|_, object| Some(object));
        let mut rest: Vec<_> =
            target.take(MOST_FIELDS).map(|it| it.map(Some)).collect::<Result<_, _>>()?;
        if rest.len() == MOST_FIELDS {
            self.record(path, Change::Value, objects);
            return Ok(());
        }
        let mut positions = HashMap::<_, VecDeque<_>>::new();
        for (position, element) in rest.iter().flatten().enumerate() {
            positions.entry(element.name).or_default().push_back(position);
        }
        let (mut previous, mut reordered) = (0, false);
        for ours in source {
            let ours = ours?;
            let position = positions.get_mut(ours.name).and_then(VecDeque::pop_front);
            reordered |= position.is_some_and(|it| it < previous);
            previous = position.unwrap_or(previous);
            self.field(path, ours.name, Some(ours), position.and_then(|it| rest[it].take()))?;
        }
        for theirs in rest.into_iter().flatten() {
            self.field(path, theirs.name, None, Some(theirs))?;
        }
        if reordered && self.field_order == FieldOrder::Exact {
            self.record(path, Change::FieldOrder, objects);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bson::{RawDocumentBuf, rawdoc};

    use super::*;

    fn named(source: &RawDocumentBuf, target: &RawDocumentBuf) -> Vec<(String, Change)> {
        let documents = Sides { source: source.as_bytes(), target: target.as_bytes() };
        let changes = changes(documents, &Rules::default()).unwrap();
        changes.into_iter().map(|it| (it.path, it.change)).collect()
    }

    #[test]
    fn names_each_kind_of_change() {
        let source =
            rawdoc! { "a": [1, { "b": 2 }, 3], "gone": 1, "o": { "x": 1, "y": 2 }, "v": 1 };
        let target = rawdoc! { "a": [1, { "b": 2.0 }], "o": { "y": 2, "x": 1 }, "v": 2, "new": 1 };
        let expected = [
            ("a.1.b", Change::Type),
            ("a.2", Change::Missing),
            ("gone", Change::Missing),
            ("o", Change::FieldOrder),
            ("v", Change::Value),
            ("new", Change::Extra),
        ];
        assert_eq!(named(&source, &target), expected.map(|(path, change)| (path.into(), change)));
    }

    #[test]
    fn says_when_it_leaves_changes_out() {
        let [source, target] =
            [0, 1].map(|item| rawdoc! { "a": bson::RawArrayBuf::from_iter([item; 99]) });
        let changes = named(&source, &target);
        assert_eq!(changes.len(), MOST_CHANGES + 1);
        assert_eq!(changes[MOST_CHANGES].1, Change::More);
    }
}
