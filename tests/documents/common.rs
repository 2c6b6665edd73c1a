//! Documents for the core's tests, built without the code under test.

use bson::spec::BinarySubtype;
use bson::{Binary, Bson, Document, JavaScriptCodeWithScope, Regex, Timestamp};
use bsonhash::{Algorithm, FieldOrder, Options};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

pub fn seeded(cases: u32) -> Config {
    let rng_seed = RngSeed::Fixed(0xb50);
    Config { cases, rng_seed, failure_persistence: None, ..Config::default() }
}

pub fn every_option() -> impl Iterator<Item = Options> {
    FieldOrder::ALL
        .into_iter()
        .flat_map(|field_order| Algorithm::ALL.map(|algorithm| Options { algorithm, field_order }))
}

pub fn element(kind: u8, name: &[u8], value: &[u8]) -> Vec<u8> {
    [&[kind], name, &[0], value].concat()
}

pub fn int(name: &str, value: i32) -> Vec<u8> {
    element(0x10, name.as_bytes(), &value.to_le_bytes())
}

pub fn document(elements: &[Vec<u8>]) -> Vec<u8> {
    let body = elements.concat();
    [&(body.len() as u32 + 5).to_le_bytes()[..], &body, &[0]].concat()
}

/// Documents of every type, deprecated ones included.
pub fn any_document() -> impl Strategy<Value = Document> {
    let text = || "[a-c\u{0}é]{0,40}";
    let leaf = prop_oneof![
        any::<f64>().prop_map(Bson::Double),
        text().prop_map(Bson::String),
        text().prop_map(Bson::Symbol),
        text().prop_map(Bson::JavaScriptCode),
        (any::<u8>(), vec(any::<u8>(), 0..300)).prop_map(|(subtype, bytes)| {
            Bson::Binary(Binary { subtype: BinarySubtype::from(subtype), bytes })
        }),
        any::<[u8; 12]>().prop_map(|bytes| Bson::ObjectId(bytes.into())),
        any::<[u8; 16]>().prop_map(|bytes| bson::Decimal128::from_bytes(bytes).into()),
        any::<bool>().prop_map(Bson::Boolean),
        any::<i32>().prop_map(Bson::Int32),
        any::<i64>().prop_map(Bson::Int64),
        any::<i64>().prop_map(|millis| bson::DateTime::from_millis(millis).into()),
        any::<(u32, u32)>().prop_map(|(time, increment)| Timestamp { time, increment }.into()),
        ("[a-c.*]{0,12}", "i?m?").prop_map(|(pattern, options)| {
            let (pattern, options) = (pattern.try_into().unwrap(), options.try_into().unwrap());
            Bson::RegularExpression(Regex { pattern, options })
        }),
        text().prop_map(|name| {
            let id = serde_json::json!({"$oid": "56e1fc72e0c917e9c4714161"});
            Bson::try_from(serde_json::json!({"$dbPointer": {"$ref": name, "$id": id}})).unwrap()
        }),
        proptest::sample::select(vec![Bson::Null, Bson::Undefined, Bson::MinKey, Bson::MaxKey]),
    ];
    let value = leaf.prop_recursive(5, 40, 6, move |inner| {
        prop_oneof![
            fields(inner.clone()).prop_map(Bson::Document),
            vec(inner.clone(), 0..6).prop_map(Bson::Array),
            (text(), fields(inner)).prop_map(|(code, scope)| JavaScriptCodeWithScope {
                code,
                scope
            }
            .into()),
        ]
    });
    fields(value)
}

fn fields(value: impl Strategy<Value = Bson>) -> impl Strategy<Value = Document> {
    vec(("[a-d]{0,18}", value), 0..7).prop_map(Document::from_iter)
}
