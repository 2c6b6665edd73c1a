//! Checks on what reads an export.

use arbitrary::{Result, Unstructured};
use bson::Decimal128;
use bson::spec::ElementType;
use chrono::DateTime;

use super::generate::{self, Node, document, fields, has_dollar_name, nodes, several, twins};
use crate::endpoints::aws::{number, write};
use crate::endpoints::parquet::column::Meaning;
use crate::endpoints::parquet::flat::Flat;
use crate::endpoints::parquet::json::{from_bson, from_text, wrap_non_finite};
use crate::endpoints::parquet::layout::Place;
use crate::endpoints::parquet::truncated;
use crate::model::raw::{self, OBJECT};
use crate::model::{Rules, Value};

/// A value, without what JSON cannot carry: above all, the type of an int, a long or a double.
fn meaning(value: &Value) -> String {
    match value.parse() {
        Some(bson::Bson::Int32(it)) => it.to_string(),
        Some(bson::Bson::Int64(it)) => it.to_string(),
        Some(bson::Bson::Double(it)) if it.fract() == 0.0 => format!("{it:.0}"),
        Some(bson::Bson::Double(it)) => it.to_string(),
        // JSON sorts the first's options, and the second's scope can hold numbers.
        _ if value.is(ElementType::RegularExpression) => {
            let mut parts = Vec::from_iter(value.bytes.split(|it| *it == 0).map(<[u8]>::to_vec));
            parts[1].sort();
            format!("/{parts:?}/")
        }
        _ if value.is(ElementType::JavaScriptCodeWithScope) => "code with a scope".into(),
        _ => format!("{value:?}"),
    }
}

/// The reader agrees with `serde_json` and the `bson` crate, and the form keeps every value.
pub fn json(input: &[u8]) -> Result<()> {
    let read = |text: &[u8]| write::value(|out| from_text(text, out));
    let shape = |value: &Value| write::value(|out| from_bson(value.borrowed(), out)).unwrap();
    let wrapped = str::from_utf8(input).map(wrap_non_finite);
    let strict = wrapped.as_ref().map_or(input, |text| text.as_bytes());
    let parse = serde_json::from_slice::<serde_json::Value>;
    assert!(strict == input || parse(input).is_err(), "JSON was rewritten");
    assert!(truncated::stand_in(input).is_none() || read(input).is_err());
    match (read(input), parse(strict)) {
        (Ok(ours), Ok(_)) => bsonhash::validate(&raw::object([("", ours)]).bytes).unwrap(),
        (Err(ours), Ok(_)) => assert!(ours.to_string().contains("NUL"), "{ours}"),
        (ours, Err(_)) => assert!(ours.is_err()),
    }

    let document = document(&mut Unstructured::new(input))?;
    let shaped = shape(&document);
    let meanings =
        |it| Vec::from_iter(nodes(it).into_iter().map(|it| (meaning(&it.value), it.path)));
    assert_eq!(meanings(&shaped), meanings(&document));
    if document.survives_json() && !has_dollar_name(&document) {
        let tree = document.parse().unwrap();
        for dialect in [tree.clone().into_canonical_extjson(), tree.into_relaxed_extjson()] {
            let text = dialect.to_string();
            // The crate writes every later date as the end of that year.
            assert!(
                read(text.as_bytes()).unwrap() == shaped || text.contains("9999-12-31"),
                "{text}"
            );
        }
    }
    Ok(())
}

/// Every spelling of a number has one encoding, which gives back exactly that number.
pub fn numbers(input: &[u8]) -> Result<()> {
    let parse = |text: &str| write::value(|out| number::parse(text, out));
    let stored = |it: Value| write::value(|out| Ok(number::normalize(it.borrowed(), out))).unwrap();
    let text = String::from_utf8_lossy(input);
    let Ok(encoded) = parse(&text) else {
        assert!(exactly(&text).is_none_or(|(_, exponent)| exponent.abs() > 1 << 30));
        return Ok(());
    };
    let (digits, exponent) = exactly(&text).unwrap();
    let back = number::text(encoded.borrowed()).unwrap();
    assert_eq!(exactly(&back).unwrap(), (digits.clone(), exponent));
    if exponent.abs() < 1 << 30 {
        assert_eq!(parse(&format!("{digits}00.0e{}", exponent - 2)).unwrap(), encoded);
    }
    if let Ok(decimal) = text.parse::<Decimal128>() {
        assert_eq!(stored(Value::of(decimal)), parse(&decimal.to_string()).unwrap());
    }
    Ok(())
}

/// A decimal number as signed digits with no zero at either end, and their power of ten.
fn exactly(text: &str) -> Option<(String, i128)> {
    text.parse::<f64>().ok().filter(|_| !text.contains(['n', 'N']))?;
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let places = mantissa.split_once('.').map_or(0, |it| it.1.len());
    let mut exponent = i128::from(exponent.parse::<i32>().ok()?) - places as i128;
    let mut digits = mantissa.replace(['.', '+', '-'], "").trim_start_matches('0').to_owned();
    if digits.is_empty() {
        return Some(("0".into(), 0));
    }
    while digits.ends_with('0') {
        digits.pop();
        exponent += 1;
    }
    Some((if text.starts_with('-') { format!("-{digits}") } else { digits }, exponent))
}

/// Change files apply in the order of their times and counters, after the load, in any folders.
pub fn dms_names(input: &[u8]) -> Result<()> {
    const FOLDERS: [&str; 5] = ["", "%Y/%m/%d/", "%d%m%Y/", "%m-%Y-%d/", "%Y_%m_%d_%H/"];
    let name = String::from_utf8_lossy(input);
    assert!(Place::of(&name).is_none() || name.ends_with(".parquet"));

    let [a, b] = twins(&mut Unstructured::new(input), |u| {
        let (time, counter) = (u.int_in_range(0..=4_000_000_000_000)?, u.arbitrary::<u8>()?);
        let format = format!("{}%Y%m%d-%H%M%S%3f-{counter}.parquet", u.choose(&FOLDERS)?);
        let name = DateTime::from_timestamp_millis(time).unwrap().format(&format).to_string();
        let place = Place::of(&name).expect(&name);
        assert!(place.time() == Some(time) && place > Place::Load, "{name}");
        Ok(((time, counter), place))
    })?;
    assert!(a.0 == b.0 || a.0.cmp(&b.0) == a.1.cmp(&b.1));
    Ok(())
}

/// Whatever the columns, no value drops out of a row, and a changed one changes the row.
pub fn table_mode(input: &[u8]) -> Result<()> {
    let u = &mut Unstructured::new(input);
    let mut columns =
        several(u, 6, |u| Ok((generate::path(u)?, *u.choose(&[Meaning::Text, Meaning::Itself])?)))?;
    columns.sort_by(|a, b| a.0.cmp(&b.0));
    columns.dedup_by(|a, b| a.0 == b.0);
    let flat = Flat::new(columns, &Rules::default()).unwrap();
    let [(a, row_a), (b, row_b)] = twins(u, document)?.map(|document| {
        let mut row = Vec::new();
        flat.write_document(&document.bytes, &mut row).unwrap();
        bsonhash::validate(&row).unwrap();
        flat.key(&row).unwrap();
        let nodes = nodes(&document);
        let needs_cell = |it: &&Node| {
            !it.path.contains(&None) && ![OBJECT, write::NULL].contains(&it.value.kind)
        };
        assert!(fields(&row).len() >= nodes.iter().filter(needs_cell).count());
        (nodes, row)
    });
    let outline =
        |nodes: &[Node]| Vec::from_iter(nodes.iter().map(|it| (it.path.clone(), it.value.kind)));
    if row_a == row_b && outline(&a) == outline(&b) {
        // docs/s3.md says what cells cannot carry of these.
        use ElementType::{Binary, Decimal128, RegularExpression, Timestamp};
        let lossy = [Binary, Decimal128, RegularExpression, Timestamp].map(|it| it as u8);
        for (a, b) in a.iter().zip(&b).filter(|it| !lossy.contains(&it.0.value.kind)) {
            assert_eq!(meaning(&a.value), meaning(&b.value));
        }
    }
    Ok(())
}
