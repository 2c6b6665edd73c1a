//! Applies an update made of `$set` and `$unset`, which is how servers before 5.0 log every operator.
//!
//! A server visits the paths in the order of their names, so that is the order of new fields. It
//! passes over a path that runs into a value with no fields, since a later entry put that value there.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use bsonhash::elements;

use super::fields::{self, Room};
use crate::model::Value;
use crate::model::raw::{self, ARRAY, OBJECT};

/// A server refuses a longer path.
const MOST_NAMES: usize = 200;
const ORDER_DEPENDS: &str = "servers add such numbered fields in different orders";

/// An update's paths, as a tree of their names.
type Paths<'a> = BTreeMap<&'a [u8], Node<'a>>;

enum Node<'a> {
    Set(Value<&'a [u8]>),
    Unset,
    Below(Paths<'a>),
}

pub fn apply(document: &[u8], update: &[u8]) -> Result<Vec<u8>> {
    let mut paths = Paths::new();
    for operator in elements(update)? {
        let operator = operator?;
        let is_set = match (operator.name, operator.kind) {
            (b"$v", _) if Value::from(operator).number() == Some(1.0) => continue,
            (b"$set", OBJECT) => true,
            (b"$unset", OBJECT) => false,
            _ => bail!("an update's {} is not known", String::from_utf8_lossy(operator.name)),
        };
        for field in elements(operator.value)? {
            let node = if is_set { Node::Set(field?.into()) } else { Node::Unset };
            insert(&mut paths, field?.name, node)?;
        }
    }
    ensure!(!paths.is_empty(), "an update is empty");
    Ok(apply_to_object(document, &paths, &mut Room::default())?.bytes)
}

fn insert<'a>(mut paths: &mut Paths<'a>, path: &'a [u8], node: Node<'a>) -> Result<()> {
    let mut names = Vec::from_iter(path.split(|byte| *byte == b'.'));
    let is_plain = names.iter().all(|name| !matches!(name, [] | [b'$'] | [b'$', b'[', ..]));
    ensure!(is_plain && names.len() <= MOST_NAMES, "an update has a path that a server refuses");
    let last = names.pop().unwrap_or_default();
    for name in names {
        let Node::Below(below) = paths.entry(name).or_insert(Node::Below(Paths::new())) else {
            bail!("an update's paths conflict");
        };
        paths = below;
    }
    ensure!(paths.insert(last, node).is_none(), "an update's paths conflict");
    Ok(())
}

/// What a node leaves of a value, or makes where there is none.
fn changed(value: Option<Value<&[u8]>>, node: &Node, room: &mut Room) -> Result<Option<Value>> {
    const EMPTY: &[u8] = &[5, 0, 0, 0, 0];
    Ok(match (node, value) {
        (Node::Set(new), _) => Some(new.owned()),
        (Node::Unset, _) => None,
        (Node::Below(paths), None) => {
            Some(apply_to_object(EMPTY, paths, room)?).filter(|made| made.bytes != EMPTY)
        }
        (Node::Below(paths), Some(value)) => Some(match value.kind {
            OBJECT => apply_to_object(value.bytes, paths, room)?,
            ARRAY => apply_to_array(value.bytes, paths, room)?,
            _ => value.owned(),
        }),
    })
}

fn apply_to_object(object: &[u8], paths: &Paths, room: &mut Room) -> Result<Value> {
    let (mut result, mut unvisited) = (Vec::new(), BTreeMap::from_iter(paths));
    for field in fields::of_object(object)? {
        let value = match unvisited.remove(&field.name) {
            Some(node) => changed(Some(field.into()), node, room)?,
            None => Some(Value::from(field).owned()),
        };
        result.extend(value.map(|value| (field.name, value)));
    }
    let kept = result.len();
    for (name, node) in unvisited {
        result.extend(changed(None, node, room)?.map(|value| (*name, value)));
    }
    // 4.2 puts "10" before "9", and 5.0 after it.
    let numbers = result[kept..].iter().filter_map(|(name, _)| fields::index(name));
    ensure!(numbers.is_sorted(), ORDER_DEPENDS);
    Ok(raw::object(result))
}

fn apply_to_array(array: &[u8], paths: &Paths, room: &mut Room) -> Result<Value> {
    let mut items = fields::of_array(array)?;
    let length = items.len();
    for (name, node) in paths {
        let Some(index) = fields::index(name) else {
            ensure!(!name.iter().all(u8::is_ascii_digit), "an update has an odd array index");
            continue;
        };
        let old = items[..length].get(index).map(Value::borrowed);
        match changed(old, node, room)? {
            // An unset item keeps its place.
            None if index < length => items[index] = Value::NULL.owned(),
            None => {}
            Some(new) => {
                // Having set item 10 first, 4.2 finds a null at 9 and cannot descend into it.
                let is_padding = (length..items.len()).contains(&index);
                ensure!(!is_padding || matches!(node, Node::Set(_)), ORDER_DEPENDS);
                fields::pad(&mut items, index.saturating_add(1), room)?;
                items[index] = new;
            }
        }
    }
    Ok(raw::array(items))
}
