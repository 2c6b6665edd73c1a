//! Checks on what reads or renders documents.

use arbitrary::{Result, Unstructured};
use bson::{Bson, RawBson};

use super::generate::{self, document, fields, nodes, several, twins};
use crate::diff::fields::changes;
use crate::endpoints::definition::{Options, normalize};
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

/// A definition's normal form is stable, and keeps the meaning of every value that a query compares
/// and of every unknown option.
pub fn definitions(input: &[u8]) -> Result<()> {
    const OPTIONS: [&str; 10] = [
        "unknown",
        "validator",
        "pipeline",
        "collation",
        "timeseries",
        "clusteredIndex",
        "storageEngine",
        "key",
        "partialFilterExpression",
        "wildcardProjection",
    ];
    let u = &mut Unstructured::new(input);
    let option = *u.choose(&OPTIONS)?;
    let [a, b] = twins(u, |u| definition(u, 5))?;
    for normal_form in [normal_options, normal_index] {
        let normal = normal_form(&raw::object([(option, a.borrowed())]));
        assert_eq!(normal_form(&normal), normal);
    }

    let as_unknown = |value: &Value| raw::object([("unknown", value.borrowed())]);
    let as_compared = |value: &Value| {
        let condition = raw::object([("$eq", raw::array([value.borrowed()]))]);
        raw::object([("validator", raw::object([("a", condition)]))])
    };
    for wrap in [as_unknown, as_compared] {
        if normal_options(&wrap(&a)) == normal_options(&wrap(&b)) {
            let [a, b] = [&a, &b].map(|it| nodes(&raw::object([("", it.borrowed())])));
            assert_eq!(a.len(), b.len());
            for (a, b) in a.iter().zip(&b) {
                assert!(a == b || (a.path == b.path && are_equal_numbers(&a.value, &b.value)));
            }
        }
    }
    Ok(())
}

/// A value whose names are mostly operators, stages and keywords, in any arrangement.
fn definition(u: &mut Unstructured, depth: u8) -> Result<Value> {
    const NAMES: &str = "a b $and $or $nor $not $eq $gt $in $type $exists $regex $options \
        $elemMatch $expr $literal $cond $jsonSchema properties enum items oneOf bsonType $match \
        $project $lookup $unwind pipeline locale granularity";
    let names = Vec::from_iter(NAMES.split(' '));
    Ok(match u.int_in_range(0..=5)? {
        1..=3 if depth > 0 => {
            raw::object(several(u, 3, |u| Ok((*u.choose(&names)?, definition(u, depth - 1)?)))?)
        }
        4 if depth > 0 => raw::array(several(u, 3, |u| definition(u, depth - 1))?),
        _ => {
            let document = document(u)?;
            let first = fields(&document.bytes).first().map(|it| Value::from(*it).owned());
            first.unwrap_or(document)
        }
    })
}

fn normal_options(options: &Value) -> Value {
    let entry = raw::object([("options", options.borrowed())]);
    let properties = Options::of(&entry.bytes).unwrap().into_properties();
    raw::object(properties.iter().map(|(name, value)| (&name["option ".len()..], value.borrowed())))
}

fn normal_index(specification: &Value) -> Value {
    raw::object(normalize(&specification.bytes).unwrap())
}

/// Whether both are numbers, and have the same nearest double.
fn are_equal_numbers(a: &Value, b: &Value) -> bool {
    let nearest = |value: &Value| match value.parse()? {
        Bson::Decimal128(decimal) => decimal.to_string().parse().ok(),
        _ => value.number(),
    };
    nearest(a)
        .zip(nearest(b))
        .is_some_and(|(a, b): (f64, f64)| a == b || (a.is_nan() && b.is_nan()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn seeded_definitions_have_a_stable_normal_form() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..3000 {
            let input = Vec::from_iter((0..300).map(|_| random.u8(..)));
            super::definitions(&input).unwrap();
        }
    }
}
