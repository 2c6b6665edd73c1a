//! Checks on DynamoDB's items, against a plain model of NimoShake's conversions.

use arbitrary::{Result, Unstructured};
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, KeySchemaElement, KeyType, ScalarAttributeType,
    TableDescription,
};
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, RawDocumentBuf, bson};

use super::generate::{several, twins};
use crate::endpoint::form::Form;
use crate::endpoints::dynamodb::conversion::Conversion;
use crate::endpoints::dynamodb::item::{self, Item, KeySchema};
use crate::endpoints::{Convert, DynamoDbSettings};
use crate::model::{Side, Sides};

/// An item and a document have equal forms just when the document is a faithful copy of it.
pub fn items(input: &[u8]) -> Result<()> {
    let u = &mut Unstructured::new(input);
    let convert = *u.choose(&[Convert::Raw, Convert::Change, Convert::MChange])?;
    let settings = DynamoDbSettings {
        convert,
        id_prefix: "pre".into(),
        accept_lost_precision: u.arbitrary()?,
        page_size: None,
    };
    let learns_from: usize = u.int_in_range(0..=2)?;
    let earlier = item(u, 1)?;
    let [item, twin] = twins(u, |u| {
        let mut item = item(u, 3)?;
        item.insert("key".into(), AttributeValue::N(number(u)?));
        Ok(item)
    })?;
    let encoded = [&earlier, &item].map(|it| {
        let mut bytes = Vec::new();
        item::encode(it, &mut bytes).unwrap();
        bytes
    });
    let conversion = Conversion::new(&settings, key(), &encoded[..learns_from]).unwrap();
    let mut reversed = item.clone();
    for attribute in reversed.values_mut() {
        if let AttributeValue::L(list) = attribute {
            list.reverse();
        }
    }

    for original in [&item, &twin, &reversed] {
        let document = copy_map(original, convert);
        let is_faithful = holds_map(&item, &document, convert);
        let target = RawDocumentBuf::try_from(document.as_document().unwrap()).unwrap();
        let documents = Sides { source: &encoded[1][..], target: target.as_bytes() };
        let reconciled = conversion.reconcile(documents).unwrap();
        assert_eq!(reconciled.source == reconciled.target, is_faithful, "{item:?} {document}");
        let [source, target] = Side::BOTH.map(|side| {
            let mut shaped = Vec::new();
            (conversion.shape(side, documents[side], &mut shaped).unwrap(), shaped)
        });
        assert_eq!(source.0 == target.0, item["key"] == original["key"]);
        assert!(source.1 != target.1 || is_faithful, "{item:?} {document}");
    }
    Ok(())
}

fn key() -> KeySchema {
    let part = KeySchemaElement::builder().attribute_name("key").key_type(KeyType::Hash);
    let kind =
        AttributeDefinition::builder().attribute_name("key").attribute_type(ScalarAttributeType::N);
    let table = TableDescription::builder().key_schema(part.build().unwrap());
    KeySchema::of(&table.attribute_definitions(kind.build().unwrap()).build()).unwrap()
}

/// One that no conversion rounds.
fn number(u: &mut Unstructured) -> Result<String> {
    Ok((f64::from(u.arbitrary::<i8>()?) / 2.0).to_string())
}

fn item(u: &mut Unstructured, depth: u8) -> Result<Item> {
    let field = |u: &mut Unstructured| {
        Ok((u.choose(&["a", "b", "S", "L", "0"])?.to_string(), attribute(u, depth)?))
    };
    Ok(several(u, 3, field)?.into_iter().collect())
}

fn attribute(u: &mut Unstructured, depth: u8) -> Result<AttributeValue> {
    let text = |u: &mut Unstructured| Ok(u.choose(&["", "x", "y", "1"])?.to_string());
    let set = |u: &mut Unstructured, member: fn(&mut Unstructured) -> Result<String>| {
        let mut members = vec![member(u)?, member(u)?];
        members.dedup();
        Ok(members)
    };
    Ok(match u.int_in_range(0..=9)? {
        1 => AttributeValue::S(text(u)?),
        2 => AttributeValue::N(number(u)?),
        3 => AttributeValue::B(Blob::new(text(u)?)),
        4 => AttributeValue::Bool(u.arbitrary()?),
        5 => AttributeValue::Ss(set(u, text)?),
        6 => AttributeValue::Ns(set(u, number)?),
        7 => AttributeValue::Bs(set(u, number)?.into_iter().map(Blob::new).collect()),
        8 if depth > 0 => AttributeValue::L(several(u, 3, |u| attribute(u, depth - 1))?),
        9 if depth > 0 => AttributeValue::M(item(u, depth - 1)?),
        _ => AttributeValue::Null(true),
    })
}

fn copy_map(item: &Item, convert: Convert) -> Bson {
    Bson::Document(item.iter().map(|(name, it)| (name.clone(), copy(it, convert))).collect())
}

fn copy(attribute: &AttributeValue, convert: Convert) -> Bson {
    let binary = |it: &Blob| {
        Bson::from(Binary { subtype: BinarySubtype::Generic, bytes: it.as_ref().into() })
    };
    let number = |it: &String| match (convert, it.parse::<i64>()) {
        (Convert::Raw, _) => Bson::from(it),
        (Convert::Change, Ok(integer)) => integer.into(),
        (Convert::Change, Err(_)) => Bson::Decimal128(it.parse().unwrap()),
        (Convert::MChange, _) => Bson::Double(it.parse().unwrap()),
    };
    let (name, value) = match attribute {
        AttributeValue::S(it) => ("S", it.into()),
        AttributeValue::N(it) => ("N", number(it)),
        AttributeValue::Bool(it) => ("BOOL", (*it).into()),
        AttributeValue::Null(_) if convert == Convert::MChange => ("NULL", Bson::Null),
        AttributeValue::Null(_) => ("NULL", true.into()),
        // A copy need not keep a set's order.
        AttributeValue::Ss(it) => ("SS", it.iter().rev().collect()),
        AttributeValue::Ns(it) => ("NS", it.iter().rev().map(number).collect()),
        AttributeValue::Bs(it) => ("BS", it.iter().rev().map(binary).collect()),
        AttributeValue::B(it) if !it.as_ref().is_empty() => ("B", binary(it)),
        AttributeValue::L(it) if !it.is_empty() => {
            ("L", it.iter().map(|it| copy(it, convert)).collect())
        }
        AttributeValue::M(it) if !it.is_empty() => ("M", copy_map(it, convert)),
        _ => return if convert == Convert::Raw { bson!({}) } else { Bson::Null },
    };
    if convert == Convert::Raw { bson!({ name: value }) } else { value }
}

fn holds_map(item: &Item, value: &Bson, convert: Convert) -> bool {
    value.as_document().is_some_and(|fields| {
        let is_held = |(name, it)| fields.get(name).is_some_and(|field| holds(it, field, convert));
        fields.len() == item.len() && item.iter().all(is_held)
    })
}

/// Whether a value is the attribute's copy, but for the order of fields and of sets.
fn holds(attribute: &AttributeValue, value: &Bson, convert: Convert) -> bool {
    let expected = copy(attribute, convert);
    let (expected, value) = match (&expected, value) {
        (Bson::Document(ours), Bson::Document(theirs)) if convert == Convert::Raw => {
            match (ours.iter().next(), theirs.iter().next()) {
                (Some(ours), Some(theirs)) if ours.0 == theirs.0 => (ours.1, theirs.1),
                (ours, theirs) => return ours == theirs,
            }
        }
        pair => pair,
    };
    match (attribute, expected, value) {
        (AttributeValue::M(item), Bson::Document(_), _) => holds_map(item, value, convert),
        (AttributeValue::L(list), Bson::Array(_), Bson::Array(items)) => {
            list.len() == items.len() && list.iter().zip(items).all(|it| holds(it.0, it.1, convert))
        }
        (_, Bson::Array(set), Bson::Array(items)) => {
            set.len() == items.len() && set.iter().all(|it| items.contains(it))
        }
        _ => expected == value,
    }
}
