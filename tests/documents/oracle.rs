//! The `bson` crate as a judge of structure. The fuzzer shares this file.

use bson::error::ErrorKind;
use bson::spec::ElementType;
use bson::{RawBsonRef, RawDocument};
use bsonhash::{Cause, validate};

/// The crate checks lazily, so this makes it parse every value at every depth.
fn traverse(document: &RawDocument) -> bson::error::Result<()> {
    for element in document.iter_elements() {
        let element = element?;
        // It has been framed. Parsing would check an old subtype's inner length, as servers do not.
        if element.element_type() == ElementType::Binary {
            continue;
        }
        match element.value()? {
            RawBsonRef::Document(nested) => traverse(nested)?,
            RawBsonRef::Array(array) => traverse(RawDocument::from_bytes(array.as_bytes())?)?,
            RawBsonRef::JavaScriptCodeWithScope(code) => traverse(code.scope)?,
            _ => {}
        }
    }
    Ok(())
}

pub fn assert_agrees(bytes: &[u8]) {
    match (validate(bytes), RawDocument::from_bytes(bytes).and_then(traverse)) {
        // Servers store invalid UTF-8.
        (Ok(()), Err(theirs)) => {
            assert!(
                matches!(theirs.kind, ErrorKind::Utf8Encoding { .. }),
                "{theirs}: {bytes:02x?}"
            );
        }
        (Err(ours), Ok(())) => assert_eq!(ours.cause, Cause::TooDeep, "{bytes:02x?}"),
        _ => {}
    }
}
