//! Narrows a difference between two definitions down to the paths at which they differ.

use std::collections::{BTreeMap, BTreeSet};

use bsonhash::{Element, elements};

use crate::model::raw::{ARRAY, OBJECT};
use crate::model::{Side, Sides, Value};

/// Two definitions that differ in more places than this are better shown whole.
const MOST_PATHS: usize = 20;
/// A path ends after this many steps, which bounds the recursion and the bytes compared.
const MOST_STEPS: usize = 32;

/// One place at which two definitions differ.
pub struct Part {
    /// Names and positions.
    pub path: Vec<String>,
    /// What each side has there.
    pub values: Sides<Option<Value>>,
}

/// A name or a position, and what each side has at it.
type Step<'a> = (String, Sides<Option<Value<&'a [u8]>>>);

/// The places at which two values differ. Gives `None` if they are better shown whole, and never
/// an empty list.
pub fn split(values: Sides<Value<&[u8]>>) -> Option<Vec<Part>> {
    let mut parts = Vec::new();
    collect(steps(values)?, &mut Vec::new(), &mut parts);
    (parts.len() <= MOST_PATHS).then_some(parts)
}

fn collect(differing: Vec<Step>, path: &mut Vec<String>, parts: &mut Vec<Part>) {
    for (name, values) in differing {
        if parts.len() > MOST_PATHS {
            return;
        }
        path.push(name);
        // An index's key is short, and its fields mean little apart.
        let goes_on = path.len() < MOST_STEPS && *path != ["key"];
        let both = values.source.zip(values.target).filter(|_| goes_on);
        match both.and_then(|(source, target)| steps(Sides { source, target })) {
            Some(inner) => collect(inner, path, parts),
            None => {
                let values = values.map(|_, value| value.map(|value| value.owned()));
                parts.push(Part { path: path.clone(), values });
            }
        }
        path.pop();
    }
}

/// The fields or items that differ, unless the two values cannot be told apart by them.
fn steps<'a>(values: Sides<Value<&'a [u8]>>) -> Option<Vec<Step<'a>>> {
    let children = || {
        let list = |side: Side| elements(values[side].bytes).ok()?.collect::<Result<_, _>>().ok();
        Some(Sides { source: list(Side::Source)?, target: list(Side::Target)? })
    };
    let steps = match (values.source.kind, values.target.kind) {
        (OBJECT, OBJECT) => differing_fields(&children()?)?,
        (ARRAY, ARRAY) => differing_items(&children()?),
        _ => return None,
    };
    (!steps.is_empty()).then_some(steps)
}

/// Gives `None` if a name repeats, or if the names that both have come in another order.
fn differing_fields<'a>(fields: &Sides<Vec<Element<'a>>>) -> Option<Vec<Step<'a>>> {
    let by_name = Sides::new(|side| {
        BTreeMap::from_iter(fields[side].iter().map(|field| (field.name, Value::from(*field))))
    });
    let shared = |side: Side| {
        let other = &by_name[side.other()];
        fields[side].iter().map(|field| field.name).filter(move |name| other.contains_key(name))
    };
    let has_repeats = Side::BOTH.into_iter().any(|side| by_name[side].len() < fields[side].len());
    if has_repeats || !shared(Side::Source).eq(shared(Side::Target)) {
        return None;
    }
    let names = BTreeSet::from_iter(by_name.source.keys().chain(by_name.target.keys()));
    let steps = names.into_iter().map(|name| {
        (String::from_utf8_lossy(name).into(), Sides::new(|side| by_name[side].get(name).copied()))
    });
    Some(steps.filter(|(_, values)| values.source != values.target).collect())
}

/// Pairs up the items that only one side has, so that one more item does not shift all the others.
/// A step has the item's position on the source, or on the target if the source has no item for it.
fn differing_items<'a>(items: &Sides<Vec<Element<'a>>>) -> Vec<Step<'a>> {
    let own = Sides::new(|side| unmatched(&items[side], &items[side.other()]));
    let step = |pair: usize| {
        let found = Sides::new(|side| own[side].get(pair).copied());
        let (position, _) = found.source.or(found.target)?;
        Some((position.to_string(), found.map(|_, item| item.map(|(_, value)| value))))
    };
    (0..).map_while(step).collect()
}

/// The items that have no equal among `others`, with their positions.
fn unmatched<'a>(items: &[Element<'a>], others: &[Element<'a>]) -> Vec<(usize, Value<&'a [u8]>)> {
    let mut unused = BTreeMap::new();
    for other in others {
        *unused.entry(Value::from(*other)).or_insert(0) += 1;
    }
    let is_unmatched = |(_, item): &(usize, Value<&'a [u8]>)| {
        let count = unused.entry(*item).or_insert(0);
        *count -= 1;
        *count < 0
    };
    items.iter().map(|item| Value::from(*item)).enumerate().filter(is_unmatched).collect()
}

#[cfg(test)]
mod tests {
    use bson::{RawBson, RawDocumentBuf, rawdoc};

    use super::*;
    use crate::model::raw;

    /// Each part as `PATH SOURCE TARGET`.
    fn parts(source: RawDocumentBuf, target: RawDocumentBuf) -> Option<Vec<String>> {
        let (source, target) = (Value::of(source), Value::of(target));
        let parts = split(Sides { source: source.borrowed(), target: target.borrowed() })?;
        let line = |Part { path, values }| {
            let shown = values.map(|_, value| value.map_or("-".into(), |it| it.to_string()));
            format!("{} {} {}", path.join("."), shown.source, shown.target).replace('"', "")
        };
        Some(parts.into_iter().map(line).collect())
    }

    #[test]
    fn only_what_differs_is_shown() {
        let source = rawdoc! { "a": { "b": "x", "c": "same" }, "gone": true };
        let target = rawdoc! { "a": { "b": "y", "c": "same" }, "new": true };
        assert_eq!(parts(source, target).unwrap(), ["a.b x y", "gone true -", "new - true"]);
    }

    #[test]
    fn an_item_does_not_shift_the_others() {
        let with =
            |items: &[&str]| rawdoc! { "r": RawBson::Array(items.iter().copied().collect()) };
        let source = || with(&["a", "b", "c"]);
        assert_eq!(parts(source(), with(&["b", "c"])).unwrap(), ["r.0 a -"]);
        assert_eq!(parts(source(), with(&["a", "b", "b", "c"])).unwrap(), ["r.2 - b"]);
        assert_eq!(parts(source(), with(&["b", "c", "d"])).unwrap(), ["r.0 a d"]);
        assert_eq!(parts(source(), with(&["c", "b", "a"])).unwrap(), ["r [a,b,c] [c,b,a]"]);
    }

    #[test]
    fn a_key_another_order_and_a_repeated_name_are_shown_whole() {
        let key = |kind: &str| rawdoc! { "key": { "a": kind } };
        assert_eq!(parts(key("2d"), key("text")).unwrap(), ["key {a:2d} {a:text}"]);
        let source = || rawdoc! { "s": { "a": "x", "b": "y" } };
        let reordered = rawdoc! { "s": { "b": "y", "a": "x" } };
        assert_eq!(parts(source(), reordered).unwrap(), ["s {a:x,b:y} {b:y,a:x}"]);
        let repeated = rawdoc! { "s": { "a": "z", "a": "x", "b": "y" } };
        assert_eq!(parts(source(), repeated).unwrap(), ["s {a:x,b:y} {a:z,a:x,b:y}"]);
    }

    #[test]
    fn there_is_a_limit_to_the_paths_and_to_their_length() {
        let document = |value: Value| RawDocumentBuf::from_bytes(value.bytes).unwrap();
        let wide =
            |count: usize| document(raw::object((0..count).map(|n| (n.to_string(), Value::of(1)))));
        assert_eq!(parts(wide(MOST_PATHS), wide(0)).unwrap().len(), MOST_PATHS);
        assert_eq!(parts(wide(MOST_PATHS + 1), wide(0)), None);

        let deep =
            |end: i32| (0..2000).fold(Value::of(end), |inner, _| raw::object([("a", inner)]));
        let (source, target) = (deep(1), deep(2));
        let found = split(Sides { source: source.borrowed(), target: target.borrowed() }).unwrap();
        assert_eq!(found[0].path.len(), MOST_STEPS);
    }
}
