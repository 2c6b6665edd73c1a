//! What the jstests cannot send from a shell.

use bson::{RawBsonRef, RawDocument};
use bsonhash::operator::{Failure, Operator, parse_arguments};
use bsonhash::{Options, hash};

use crate::common::*;

#[test]
fn a_repeated_argument_is_refused() {
    let arguments = document(&[int("input", 1), int("input", 2)]);
    assert_eq!(
        parse_arguments(0x03, &arguments),
        Err(Failure::RepeatedArgument { name: b"input" })
    );
}

#[test]
fn an_error_text_is_short_ascii_whatever_the_argument() {
    let arguments = document(&[element(0x0a, &[0xff; 10_000], b"")]);
    let text = parse_arguments(0x03, &arguments).unwrap_err().to_string();
    assert!(text.is_ascii() && text.len() < 300 && text.contains(r"'\xff\xff"), "{text}");
}

#[test]
fn results_are_bson_that_the_bson_crate_reads() {
    let input = document(&[int("a", 1)]);
    let read = |operator: Operator, options, kind| {
        let bytes = operator.evaluate(options, kind, &input).unwrap().0;
        let result = RawDocument::from_bytes(&bytes[..bytes[0].into()]).unwrap();
        match result.get("").unwrap().unwrap() {
            RawBsonRef::Binary(binary) if u8::from(binary.subtype) == 0 => {
                hex::encode(binary.bytes)
            }
            RawBsonRef::Decimal128(decimal) => decimal.to_string(),
            other => format!("{other:?}"),
        }
    };
    for options in every_option() {
        let digest = hash(&input, options).unwrap();
        assert_eq!(read(Operator::Hash, options, 0x03), format!("{digest:x}"));
        assert_eq!(read(Operator::Term, options, 0x03), digest.term().to_string());
    }
    assert_eq!(read(Operator::Hash, Options::default(), 0x00), "Null");
}
