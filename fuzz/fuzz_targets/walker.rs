//! The walk agrees with the `bson` crate, and ignoring field order ignores exactly that.
#![no_main]

use bsonhash::{Element, FieldOrder, Options, elements, hash, validate};

#[path = "../../tests/documents/oracle.rs"]
mod oracle;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    check(body);
    // Random bytes are seldom framed as a document.
    check(&frame(body));
});

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 5).to_le_bytes(), body, &[0]].concat()
}

fn check(bytes: &[u8]) {
    oracle::assert_agrees(bytes);
    let ignoring = Options { field_order: FieldOrder::Ignore, ..Options::default() };
    let digest = hash(bytes, ignoring);
    assert_eq!(digest.map(drop), validate(bytes));
    if let Err(error) = digest {
        return assert!(error.offset <= bytes.len());
    }
    let mut fields: Vec<Element> = elements(bytes).unwrap().map(Result::unwrap).collect();
    fields.sort_by_key(|field| field.name);
    let sorted: Vec<u8> = fields.iter().flat_map(|field| field.bytes).copied().collect();
    assert_eq!(hash(&frame(&sorted), ignoring), digest);
}
