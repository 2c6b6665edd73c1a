//! Tests of what is reported of two definitions, and under which name.

use bson::{RawBson, RawDocumentBuf, rawdoc};

use super::*;
use crate::model::report::Key;

/// A collection whose indexes and options are the fields of that document.
fn collection(properties: RawDocumentBuf) -> Metadata {
    let all = bsonhash::elements(properties.as_bytes()).unwrap().map(|field| {
        let field = field.unwrap();
        (String::from_utf8_lossy(field.name).into_owned(), Value::from(field).owned())
    });
    let (indexes, options) = all.partition(|(name, _)| is_index(name));
    let aspects = [(Aspect::Indexes, Ok(indexes)), (Aspect::Options, Ok(options))];
    Metadata { aspects: aspects.into(), ..Metadata::default() }
}

/// The differences, and whether a rewrite was noted.
fn compared(source: &Metadata, target: &Metadata) -> (Vec<Kind>, bool) {
    let (metadata, mut remarks) = (Sides { source, target }, Remarks::default());
    let mut differences = Vec::new();
    for aspect in [Aspect::Indexes, Aspect::Options] {
        let properties = metadata.map(|_, it| it.aspects[&aspect].as_ref().unwrap());
        differences.extend(compare_properties(
            properties,
            metadata,
            &Comparison::default(),
            &mut remarks,
        ));
    }
    let is_noted = remarks.iter().any(|remark| remark.code == Code::Rewritten);
    (differences.into_iter().map(Kind::from).collect(), is_noted)
}

/// The differing properties, and then "noted" if a rewrite was.
fn found(source: RawDocumentBuf, target: RawDocumentBuf) -> Vec<String> {
    let (differences, is_noted) = compared(&collection(source), &collection(target));
    let property = |difference| match difference {
        Kind::Metadata { property, .. } => property,
        other => panic!("{other:?}"),
    };
    differences.into_iter().map(property).chain(is_noted.then(|| "noted".into())).collect()
}

#[test]
fn a_difference_is_named_by_its_path() {
    let with = |n: i32| {
        rawdoc! {
            "index t": { "key": { "_fts": "text" }, "weights": { "a": 1, "b": n } },
            "option size": n,
            "option validator": { "$or": [{ "a": 1 }, { "b": { "$gt": n } }] },
            "shard key": { "key": { "a": n } },
        }
    };
    let expected =
        ["index t: weights.b", "option size", "option validator: $or.1.b.$gt", "shard key"];
    assert_eq!(found(with(2), with(3)), expected);
    assert_eq!(
        found(with(2), rawdoc! {}),
        ["index t", "option size", "option validator", "shard key"]
    );
    assert_eq!(found(with(2), with(2)), [""; 0]);
}

#[test]
fn an_unfinished_or_uneven_index_is_reported_whole() {
    let index = || rawdoc! { "index i": { "key": { "a": 1 } } };
    let building = rawdoc! { "index i": { "incomplete": true, "key": { "a": 1 } } };
    assert_eq!(found(index(), building.clone()), ["index i"]);
    assert_eq!(found(building.clone(), building), ["index i"]);

    let uneven = Metadata { uneven: ["index i".into()].into(), ..collection(index()) };
    let (differences, _) = compared(&uneven, &uneven);
    assert!(matches!(&differences[..], [Kind::Metadata { property, .. }] if property == "index i"));
}

#[test]
fn only_the_index_that_a_server_adds_to_a_time_series_is_excused() {
    let series = || rawdoc! { "option timeseries": { "metaField": "m", "timeField": "t" } };
    let with = |mut collection: RawDocumentBuf, name: &str, index: RawDocumentBuf| {
        collection.append(<&bson::raw::CStr>::try_from(name).unwrap(), index);
        collection
    };
    let (name, added) = ("index m_1_t_1", || rawdoc! { "key": { "m": 1, "t": 1 } });
    assert_eq!(found(series(), with(series(), name, added())), ["noted"]);
    assert_eq!(found(with(series(), name, added()), series()), [name]);
    assert_eq!(found(series(), with(series(), "index mine", added())), ["index mine"]);
    assert_eq!(found(rawdoc! {}, with(rawdoc! {}, name, added())), [name]);
    assert_eq!(found(rawdoc! {}, with(series(), name, added())), [name, "option timeseries"]);

    let french = || rawdoc! { "collation": { "locale": "fr" }, "key": { "m": 1, "t": 1 } };
    let others = [
        rawdoc! { "key": { "m": 1, "t": -1 } },
        rawdoc! { "expireAfterSeconds": 1, "key": { "m": 1, "t": 1 } },
        french(),
    ];
    for other in others {
        assert_eq!(found(series(), with(series(), name, other)), [name]);
    }
    let collated = || with(series(), "option collation", rawdoc! { "locale": "fr" });
    for index in [added(), french()] {
        assert_eq!(found(collated(), with(collated(), name, index)), ["noted"]);
    }
}

#[test]
fn only_the_sphere_versions_that_a_restore_changes_are_excused() {
    let version = |n: i32| rawdoc! { "index s": { "2dsphereIndexVersion": n } };
    for newer in [1, 3, 4] {
        assert_eq!(found(rawdoc! { "index s": {} }, version(newer)), ["noted"]);
    }
    assert_eq!(found(version(3), version(4)), ["noted"]);
    for (source, target) in [(1, 3), (2, 3), (3, 1), (3, 5)] {
        assert_eq!(found(version(source), version(target)), ["index s: 2dsphereIndexVersion"]);
    }
    let hidden = rawdoc! { "index s": { "2dsphereIndexVersion": 4, "hidden": true } };
    assert_eq!(found(version(3), hidden), ["index s: hidden", "noted"]);
}

#[test]
fn what_a_copier_holds_is_told_from_its_nearest_faults() {
    let is_held = |property: &str, source: RawBson, target: RawBson| {
        let values = Sides { source, target }
            .map(|_, value| (value != RawBson::Null).then(|| Value::of(value)));
        is_held_by_copier(&Kind::Metadata { property: property.into(), values })
    };
    let (none, on) = (|| RawBson::Null, || RawBson::Boolean(true));
    for expiry in ["index a: b: expireAfterSeconds", "option expireAfterSeconds"] {
        assert!(is_held(expiry, 60.into(), i32::MAX.into()));
        assert!(!is_held(expiry, 60.into(), 61.into()));
        assert!(!is_held(expiry, 60.into(), none()));
        assert!(!is_held(expiry, none(), i32::MAX.into()));
        assert!(!is_held(expiry, i32::MAX.into(), 60.into()));
    }
    for flag in ["index i: unique", "index i: hidden"] {
        assert!(is_held(flag, on(), none()));
        assert!(!is_held(flag, none(), on()));
    }
    assert!(is_held("index i: prepareUnique", on(), none()));
    assert!(is_held("index i: prepareUnique", none(), on()));
    assert!(is_held("option size", 4096.into(), (1_i64 << 50).into()));
    assert!(!is_held("option size", 4096.into(), 8192.into()));
    for other in
        ["index i: sparse", "index i: partialFilterExpression.unique", "option validator: unique"]
    {
        assert!(!is_held(other, on(), none()));
    }
    assert!(!is_held("index i: unique", rawdoc! { "key": { "a": 1 } }.into(), none()));
    assert!(!is_held_by_copier(&Kind::Missing(Key(Value::of(1)))));
}

#[test]
fn every_difference_that_a_copier_causes_is_held() {
    let source = collection(rawdoc! {
        "index i": { "expireAfterSeconds": 60, "hidden": true, "key": { "a": 1 }, "unique": true },
    });
    let target = collection(rawdoc! {
        "index i": { "expireAfterSeconds": i32::MAX, "key": { "a": 1 }, "prepareUnique": true },
    });
    let (differences, _) = compared(&source, &target);
    assert_eq!(Vec::from_iter(differences.iter().map(is_held_by_copier)), [true; 4]);
}
