//! Names the fields in which two documents differ.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use bsonhash::{Element, Elements, FieldOrder, elements, type_name};

use crate::model::raw::{ARRAY, OBJECT};
use crate::model::report::{Change, FieldChange};
use crate::model::{Rules, Sides, Value};

/// The most changes that are named in a document.
const MOST_CHANGES: usize = 20;
/// The most fields of an object that are held in memory to match them by name.
const MOST_FIELDS: usize = 10_000;

/// Where two well-formed documents differ under the rules. Empty only if they do not.
pub fn changes(documents: Sides<&[u8]>, rules: &Rules) -> Result<Vec<FieldChange>> {
    let (source, target) = (rules.strip(documents.source)?, rules.strip(documents.target)?);
    let mut walk = Walk { field_order: rules.field_order, changes: Vec::new() };
    let [source, target] =
        [&source, &target].map(|bytes| Value { kind: OBJECT, bytes: &bytes[..] });
    walk.values("", Some(source), Some(target))?;
    if walk.changes.is_empty() && rules.hash(documents.source)? != rules.hash(documents.target)? {
        walk.record("", Change::Value, Sides::new(|_| Some(OBJECT)));
    }
    Ok(walk.changes)
}

/// Whether a server and the client could disagree on what is left of this document.
pub fn repeats_ignored_name(document: &[u8], rules: &Rules) -> bool {
    rules.ignored_fields().iter().any(|name| {
        let fields = elements(document).into_iter().flatten().flatten();
        fields.filter(|it| it.name == name.as_bytes()).count() > 1
    })
}

struct Walk {
    field_order: FieldOrder,
    changes: Vec<FieldChange>,
}

impl Walk {
    fn record(&mut self, path: &str, change: Change, kinds: Sides<Option<u8>>) {
        if self.changes.len() < MOST_CHANGES {
            let types = Sides::new(|side| kinds[side].and_then(type_name));
            self.changes.push(FieldChange { path: path.into(), change, types });
        } else if self.changes.len() == MOST_CHANGES {
            let types = Sides::default();
            self.changes.push(FieldChange { path: String::new(), change: Change::More, types });
        }
    }

    fn values(
        &mut self,
        path: &str,
        source: Option<Value<&[u8]>>,
        target: Option<Value<&[u8]>>,
    ) -> Result<()> {
        let kinds = Sides { source: source.map(|it| it.kind), target: target.map(|it| it.kind) };
        match (source, target) {
            _ if source == target => {}
            (_, None) => self.record(path, Change::Missing, kinds),
            (None, _) => self.record(path, Change::Extra, kinds),
            _ if kinds.source != kinds.target => self.record(path, Change::Type, kinds),
            (Some(source), Some(target)) if source.is_nested() => {
                let walk = if source.kind == ARRAY { Self::arrays } else { Self::objects };
                walk(self, path, elements(source.bytes)?, elements(target.bytes)?)?;
            }
            _ => self.record(path, Change::Value, kinds),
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
        if source == target || self.changes.len() > MOST_CHANGES {
            return Ok(());
        }
        let dot = if parent.is_empty() { "" } else { "." };
        let path = format!("{parent}{dot}{}", String::from_utf8_lossy(name));
        if let (Some(source), Some(target)) = (source, target)
            && source.name != target.name
        {
            self.record(
                &path,
                Change::ArrayKey,
                Sides { source: Some(source.kind), target: Some(target.kind) },
            );
        }
        self.values(&path, source.map(Value::from), target.map(Value::from))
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

    fn objects(&mut self, path: &str, source: Elements, target: Elements) -> Result<()> {
        let (mut source, mut target) = (source.peekable(), target.peekable());
        while let (Some(&Ok(ours)), Some(&Ok(theirs))) = (source.peek(), target.peek())
            && ours.name == theirs.name
        {
            self.field(path, ours.name, Some(ours), Some(theirs))?;
            source.next();
            target.next();
        }

        // From here on, the nth field of a name goes with the other side's nth.
        let objects = Sides::new(|_| Some(OBJECT));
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
