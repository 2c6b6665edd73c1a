//! The `bson` crate as a judge of structure. The fuzzer shares this file.

use bson::{RawBsonRef, RawDocument};
use bsonhash::{Cause, validate};

/// The crate checks lazily, so this makes it parse every value at every depth.
fn traverse(document: &RawDocument) -> bson::error::Result<()> {
    document.iter_elements().try_for_each(|element| match element?.value()? {
        RawBsonRef::Document(nested) => traverse(nested),
        RawBsonRef::Array(array) => traverse(RawDocument::from_bytes(array.as_bytes())?),
        RawBsonRef::JavaScriptCodeWithScope(code) => traverse(code.scope),
        _ => Ok(()),
    })
}

/// Faults of meaning, which servers store and we therefore accept.
fn is_about_meaning(error: &bson::error::Error) -> bool {
    let text = error.to_string().to_lowercase();
    text.contains("utf-8") || text.contains("old binary subtype")
}

pub fn assert_agrees(bytes: &[u8]) {
    match (validate(bytes), RawDocument::from_bytes(bytes).and_then(traverse)) {
        (Ok(()), Err(theirs)) => assert!(is_about_meaning(&theirs), "{theirs}: {bytes:02x?}"),
        (Err(ours), Ok(())) => assert_eq!(ours.cause, Cause::TooDeep, "{bytes:02x?}"),
        _ => {}
    }
}
