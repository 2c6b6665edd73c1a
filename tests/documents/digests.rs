use std::hash::Hasher;

use bsonhash::{Digest, Options, hash, hash_trusted};
use proptest::prelude::*;

use crate::common::*;

pub fn plain_fnv(bytes: &[u8]) -> [u8; 8] {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish().to_le_bytes()
}

#[test]
fn the_published_vectors_hold() {
    let vectors: Vec<serde_json::Value> =
        serde_json::from_str(include_str!("../../docs/vectors.json")).unwrap();
    assert!(!vectors.is_empty());
    for vector in vectors {
        let bytes = hex::decode(vector["bson"].as_str().unwrap()).unwrap();
        for options in every_option() {
            let names = [options.algorithm.name(), options.field_order.name()];
            let column = names.map(|name| name.to_str().unwrap()).join(" ");
            let digest = hash(&bytes, options).unwrap();
            let ours = serde_json::json!({"digest": format!("{digest:x}"), "term": digest.term().to_string()});
            assert_eq!(ours, vector[&column], "{column} of {}", vector["document"]);
        }
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_default_is_the_fnv_crates_hash_of_the_bytes(generated in any_document()) {
        let bytes = generated.to_vec().unwrap();
        prop_assert_eq!(hash(&bytes, Options::default()), Ok(Digest::Short(plain_fnv(&bytes))));
        for options in every_option() {
            let digest = hash(&bytes, options).unwrap();
            prop_assert_eq!(hash_trusted(&bytes, options), Ok(digest));
            prop_assert_eq!(Digest::from_bytes(digest.as_bytes()), Some(digest));
        }
    }
}

#[test]
fn sums_of_terms_catch_swapped_values_that_sums_of_hashes_miss() {
    let digest = |id, flag| {
        hash(&document(&[int("_id", id), element(0x08, b"flag", &[flag])]), Options::default())
    };
    let missed = |number: fn(Digest) -> u64| {
        let sum = |id, flag| {
            number(digest(id, flag).unwrap())
                .wrapping_add(number(digest(id + 1, 1 - flag).unwrap()))
        };
        (0..20_000).filter(|&id| sum(id, 0) == sum(id, 1)).count()
    };
    assert!(missed(|digest| u64::from_le_bytes(digest.as_bytes().try_into().unwrap())) > 0);
    assert_eq!(missed(|digest| digest.term()), 0);
}
