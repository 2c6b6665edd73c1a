//! `fieldOrder: "ignore"` on documents that repeat names, against a naive reading of docs/hash.md.

use std::collections::HashMap;

use bsonhash::{Algorithm, FieldOrder, Options, elements, hash, validate};
use bsonhash_testdata::worst_cases;
use proptest::prelude::*;
use proptest::test_runner::TestRng;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::common::*;

const OBJECT: u8 = 0x03;
const ARRAY: u8 = 0x04;
const INT: u8 = 0x10;
const SCOPE: u8 = 0x0f;

const IGNORE: Options = Options { algorithm: Algorithm::Xxh3, field_order: FieldOrder::Ignore };

fn mix(x: u64) -> u64 {
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

fn naive_fold(bytes: &[u8], is_array: bool) -> u128 {
    let fields: Vec<_> = elements(bytes).unwrap().map(Result::unwrap).collect();
    let mut namesakes = HashMap::new();
    let terms = fields.iter().zip(0..).map(|(field, position)| {
        let nested = match field.kind {
            OBJECT | ARRAY => Some(field.value),
            SCOPE => {
                let code_len = u32::from_le_bytes(field.value[4..8].try_into().unwrap());
                Some(&field.value[8 + code_len as usize..])
            }
            _ => None,
        };
        let hash = match nested {
            Some(nested) => {
                let head = &field.bytes[..field.bytes.len() - nested.len() + 4];
                let pair = [xxh3_128(head), naive_fold(nested, field.kind == ARRAY)];
                xxh3_128(pair.map(u128::to_le_bytes).as_flattened())
            }
            None => xxh3_128(field.bytes),
        };
        let rank = if is_array {
            position
        } else if fields.len() > 256 {
            0
        } else {
            *namesakes.entry(field.name).and_modify(|earlier| *earlier += 1).or_insert(0)
        };
        hash.wrapping_mul((mix(rank) | 1).into())
    });
    terms.fold(0, u128::wrapping_add)
}

fn agrees(bytes: &[u8]) -> bool {
    let expected = xxh3_64(&naive_fold(bytes, false).to_le_bytes());
    hash(bytes, IGNORE).unwrap().as_bytes() == expected.to_be_bytes()
}

/// Random fields, some of them nested, whose numbers all differ so that any wrong rank shows.
fn random_document(rng: &mut TestRng, depth: usize) -> Vec<u8> {
    let mut pick = |choices: &[u32]| choices[rng.next_u32() as usize % choices.len()];
    let count = pick(&[0, 1, 2, 3, 9, 100, 255, 256, 256, 257, 300]);
    let (letters, longest) = (pick(&[1, 2, 16, 255]), pick(&[0, 1, 3, 9]));
    let prefix = vec![b'a'; pick(&[0, 0, 7, 20]) as usize];
    let field = |_| {
        let mut name = prefix.clone();
        for _ in 0..rng.next_u32() % (longest + 1) {
            name.push((rng.next_u32() % letters + 1) as u8);
        }
        if depth > 0 && rng.next_u32() % count < 2 {
            let kind = if rng.next_u32().is_multiple_of(4) { ARRAY } else { OBJECT };
            element(kind, &name, &random_document(rng, depth - 1))
        } else {
            element(INT, &name, &rng.next_u32().to_le_bytes())
        }
    };
    document(&(0..count).map(field).collect::<Vec<_>>())
}

fn any_repeats(depth: usize) -> impl Strategy<Value = Vec<u8>> {
    Just(()).prop_perturb(move |(), mut rng| random_document(&mut rng, depth))
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn random_repeats_hash_as_defined(bytes in any_repeats(3)) {
        prop_assert!(agrees(&bytes));
    }

    /// Ranking reads ahead of the walk, so it meets the damage first.
    #[test]
    fn damage_gives_the_same_error_as_validation(mut bytes in any_repeats(1), at: usize, byte: u8) {
        let at = at % bytes.len();
        bytes[at] = byte;
        match validate(&bytes) {
            Ok(()) => prop_assert!(agrees(&bytes)),
            Err(error) => prop_assert_eq!(hash(&bytes, IGNORE), Err(error)),
        }
    }
}

#[test]
fn the_slowest_shapes_hash_as_defined() {
    for (name, bytes) in worst_cases::documents(128 << 10) {
        assert!(agrees(&bytes), "{name}");
    }
}

/// Each child is just under half of its parent, so every open object keeps its saved ranks.
#[test]
fn ranks_are_kept_across_the_deepest_run_of_small_children() {
    let wrap = |inner: Vec<u8>, _| {
        let padding = [&(inner.len() as u32).to_le_bytes()[..], &[0], &inner].concat();
        let mut fields: Vec<_> = (0..254).map(|value| int("a", value)).collect();
        fields.insert(1, element(OBJECT, b"a", &inner));
        fields.push(element(0x05, b"a", &padding));
        document(&fields)
    };
    assert!(agrees(&(0..12).fold(document(&[]), wrap)));
}

#[test]
fn different_names_with_the_same_tag_are_not_repeats() {
    let mut by_tag = HashMap::new();
    let collision = (0_u32..).map(|number| number.to_string()).find_map(|name| {
        Some((by_tag.insert(xxh3_64(name.as_bytes()) as u32, name.clone())?, name))
    });
    let (one, other) = collision.unwrap();
    assert!(agrees(&document(&[int(&one, 1), int(&other, 2)])));
    assert!(agrees(&document(&[int(&one, 1), int(&other, 2), int(&one, 3), int(&other, 4)])));
}
