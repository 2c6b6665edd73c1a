//! Checks on what reads or renders documents.

use arbitrary::{Result, Unstructured};
use bson::{Bson, RawBson};

use super::generate::{self, document, fields, nodes, several, twins};
use crate::diff::fields::changes;
use crate::endpoints::definition::normalize;
use crate::model::report::Change;
use crate::model::{Rules, Sides, Value, raw};

/// Every value renders as JSON, and one that claims to survive that comes back from it.
pub fn rendering(input: &[u8]) -> Result<()> {
    let document = document(&mut Unstructured::new(input))?;
    let values = fields(&document.bytes).into_iter().map(Value::from);
    for value in values.chain([document.borrowed()]) {
        let json: serde_json::Value = serde_json::from_str(&value.to_string()).unwrap();
        if value.survives_json() {
            let read = RawBson::try_from(Bson::try_from(json).unwrap()).unwrap();
            assert_eq!(Value::of(read).borrowed(), value);
        }
    }
    Ok(())
}

fn ignoring(paths: &[String]) -> (Rules, Vec<&String>) {
    let mut rules = Rules::default();
    let accepted = paths.iter().filter(|path| rules.ignore_field(path).is_ok()).collect();
    (rules, accepted)
}

/// The differ names a change just where the hashes differ, and one side's missing is the other's extra.
pub fn differ(input: &[u8]) -> Result<()> {
    let u = &mut Unstructured::new(input);
    let (mut rules, _) = ignoring(&several(u, 1, generate::path)?);
    if u.arbitrary()? {
        rules.ignore_field_order();
    }
    let (shuffle, [a, b]) = (u.arbitrary::<u8>()?, twins(u, document)?);
    let mut shuffled = fields(&b.bytes);
    let count = shuffled.len();
    shuffled.rotate_left(usize::from(shuffle) % count.max(1));
    let b = raw::object(shuffled.into_iter().map(|it| (it.name, Value::from(it))));

    let [forth, back] = [[&a, &b], [&b, &a]].map(|[source, target]| {
        changes(Sides { source: &source.bytes, target: &target.bytes }, &rules).unwrap()
    });
    assert_eq!(forth.is_empty(), rules.hash(&a.bytes).unwrap() == rules.hash(&b.bytes).unwrap());
    let [mut missing, mut extra] =
        [(&forth, Change::Missing), (&back, Change::Extra)].map(|(all, kind)| {
            Vec::from_iter(all.iter().filter(|it| it.change == kind).map(|it| &it.path))
        });
    missing.sort();
    extra.sort();
    assert!(missing == extra || forth.iter().any(|it| it.change == Change::More));
    Ok(())
}

/// Ignoring paths takes out what is at them, and nothing else.
pub fn ignored_paths(input: &[u8]) -> Result<()> {
    let u = &mut Unstructured::new(input);
    let (paths, document) = (several(u, 4, generate::path)?, document(u)?);
    let (rules, accepted) = ignoring(&paths);
    assert_eq!(ignoring(&rules.ignored_fields()).0, rules);

    let mut expected = nodes(&document);
    expected.retain(|node| {
        let names = Vec::from_iter(node.path.iter().flatten().map(String::as_str));
        !accepted.iter().any(|path| names.starts_with(&Vec::from_iter(path.split('.'))))
    });
    let stripped = Value { bytes: rules.strip(&document.bytes).unwrap().into(), ..document };
    assert_eq!(nodes(&stripped), expected);
    Ok(())
}

/// A definition's normal form is stable, and keeps a query's bytes and every unknown field's meaning.
pub fn definitions(input: &[u8]) -> Result<()> {
    const OPTIONS: [&str; 8] =
        ["unknown", "validator", "v", "unique", "collation", "timeseries", "key", "locale"];
    let u = &mut Unstructured::new(input);
    let option = *u.choose(&OPTIONS)?;
    let [a, b] = twins(u, |u| {
        let document = document(u)?;
        let first = fields(&document.bytes).first().map(|it| Value::from(*it).owned());
        Ok(first.filter(|_| u.arbitrary().unwrap_or(false)).unwrap_or(document))
    })?;
    let [normal_a, normal_b] =
        [&a, &b].map(|it| normalize(&raw::object([(option, it.borrowed())]).bytes).unwrap());
    assert_eq!(normalize(&raw::object(normal_a.clone()).bytes).unwrap(), normal_a);
    if normal_a == normal_b && option == "validator" {
        assert_eq!(a, b);
    } else if normal_a == normal_b && option == "unknown" {
        let [a, b] = [a, b].map(|it| nodes(&raw::object([("", it)])));
        assert_eq!(a.len(), b.len());
        for (a, b) in a.iter().zip(&b) {
            let numbers = a.value.number().zip(b.value.number());
            assert!(a == b || (a.path == b.path && numbers.is_some_and(|(a, b)| a == b)));
        }
    }
    Ok(())
}
