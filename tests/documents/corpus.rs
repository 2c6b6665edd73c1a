//! MongoDB's official BSON corpus.

use bsonhash::{hash, validate};
use serde_json::Value;

use crate::common::every_option;
use crate::digests::plain_fnv;

/// The corpus calls these errors, but servers from 4.2 to 8.3 store them, so they must hash.
fn is_stored_by_servers(description: &str) -> bool {
    description.contains("UTF-8") || description.starts_with("subtype 0x02 length")
}

#[test]
fn valid_cases_hash_and_broken_ones_are_refused() {
    let Some(data) = bsonhash_testdata::folder("the BSON corpus") else { return };
    let (mut valid, mut refused, mut stored) = (0, 0, 0);
    for path in bsonhash_testdata::files(&data.join("bson-corpus")) {
        let file: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        let cases = |kind: &str| file[kind].as_array().cloned().unwrap_or_default();
        let bytes = |value: &Value| value.as_str().map(|digits| hex::decode(digits).unwrap());

        for case in cases("valid") {
            valid += 1;
            for form in ["canonical_bson", "degenerate_bson", "converted_bson"] {
                let Some(document) = bytes(&case[form]) else { continue };
                let digest = hash(&document, Default::default()).expect(form);
                assert_eq!(digest.as_bytes(), plain_fnv(&document), "{case}");
                assert!(every_option().all(|options| hash(&document, options).is_ok()), "{case}");
            }
        }
        for case in cases("decodeErrors") {
            let is_accepted = validate(&bytes(&case["bson"]).unwrap()).is_ok();
            let description = case["description"].as_str().unwrap();
            assert_eq!(is_accepted, is_stored_by_servers(description), "{case}");
            *(if is_accepted { &mut stored } else { &mut refused }) += 1;
        }
    }
    assert_eq!((valid, refused, stored), (728, 68, 7));
}
