use std::collections::HashMap;

use bson::{Bson, Document};
use bsonhash::{Digest, FieldOrder, Options, hash};
use proptest::prelude::*;

use crate::common::*;

fn unordered(bytes: &[u8]) -> Digest {
    hash(bytes, Options { field_order: FieldOrder::Ignore, ..Options::default() }).unwrap()
}

/// `value` with the fields of every object sorted by `key`.
fn reordered<K: Ord>(value: &Bson, key: &impl Fn(&str) -> K) -> Bson {
    let fields = |object: &Document| {
        let mut fields: Vec<_> = object.iter().collect();
        fields.sort_by_key(|(name, _)| key(name));
        fields.into_iter().map(|(name, value)| (name.clone(), reordered(value, key))).collect()
    };
    match value {
        Bson::Document(object) => Bson::Document(fields(object)),
        Bson::Array(items) => items.iter().map(|item| reordered(item, key)).collect(),
        Bson::JavaScriptCodeWithScope(code) => {
            bson::JavaScriptCodeWithScope { scope: fields(&code.scope), ..code.clone() }.into()
        }
        other => other.clone(),
    }
}

fn bytes_of(value: &Bson) -> Vec<u8> {
    value.as_document().unwrap().to_vec().unwrap()
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn shuffling_fields_at_every_depth_changes_nothing(generated in any_document(), salt: u64) {
        let original = Bson::Document(generated);
        let shuffled = reordered(&original, &|name| bsonhash::fnv1a_64(format!("{salt}{name}").as_bytes()));
        prop_assert_eq!(unordered(&bytes_of(&original)), unordered(&bytes_of(&shuffled)));
    }
}

/// Every sequence of up to `longest` of `choices`.
fn sequences<T: Clone>(choices: &[T], longest: usize) -> Vec<Vec<T>> {
    let Some(shorter) = longest.checked_sub(1) else { return vec![vec![]] };
    let tails = sequences(choices, shorter);
    let extend = |head: &T| {
        tails.iter().map(|tail| [std::slice::from_ref(head), tail].concat()).collect::<Vec<_>>()
    };
    choices.iter().flat_map(extend).chain([vec![]]).collect()
}

/// Small documents built from few parts are where a weak way of combining hashes would collide.
#[test]
fn small_documents_are_equal_exactly_if_a_stable_sort_by_name_makes_them_so() {
    /// A value or element: its type, its bytes, and its bytes in canonical order.
    type Part = (u8, Vec<u8>, Vec<u8>);
    let named = |values: &[Part]| -> Vec<Part> {
        let name = |(kind, bytes, sorted): &Part| {
            [b"0", b"1"]
                .map(|name| (*kind, element(*kind, name, bytes), element(*kind, name, sorted)))
        };
        values.iter().flat_map(name).collect()
    };
    let container = |kind: u8, fields: &[Part]| -> Part {
        let (bytes, mut sorted): (Vec<_>, Vec<_>) =
            fields.iter().map(|(_, bytes, sorted)| (bytes.clone(), sorted.clone())).unzip();
        if kind == 0x03 {
            sorted.sort_by_key(|element| element[1]);
        }
        (kind, document(&bytes), document(&sorted))
    };

    let mut values: Vec<Part> = [0, 1].map(|flag| (0x08, vec![flag], vec![flag])).into();
    let flat = sequences(&named(&values), 6);
    for fields in sequences(&named(&values), 2) {
        values.extend([container(0x03, &fields), container(0x04, &fields)]);
    }
    let wrapped_arrays = flat.iter().map(|items| named(&[container(0x04, items)])[..1].to_vec());
    let roots = sequences(&named(&values), 2).into_iter().chain(wrapped_arrays).chain(flat.clone());

    let (mut by_digest, mut by_form) = (HashMap::new(), HashMap::new());
    for (_, bytes, sorted) in roots.map(|fields| container(0x03, &fields)) {
        let digest = unordered(&bytes);
        assert_eq!(by_digest.entry(digest).or_insert(sorted.clone()), &sorted);
        assert_eq!(by_form.entry(sorted).or_insert(digest), &digest);
    }
    assert!(by_digest.len() > 10_000, "{}", by_digest.len());
}

fn filler(count: usize) -> Vec<Vec<u8>> {
    (0..count).map(|index| int(&format!("field{index}"), 0)).collect()
}

#[test]
fn namesakes_keep_their_order_in_objects_of_up_to_256_fields() {
    let around = |count, first, last| {
        unordered(&document(&[vec![int("a", first)], filler(count), vec![int("a", last)]].concat()))
    };
    assert_ne!(around(254, 1, 2), around(254, 2, 1));
    assert_eq!(around(255, 1, 2), around(255, 2, 1));
}

/// The open objects then hold more names than the fold has room to remember.
#[test]
fn namesakes_keep_their_order_below_many_wide_objects() {
    let buried = |innermost: &[Vec<u8>], is_last: bool| {
        let wrap = |inner: Vec<u8>, _| {
            let mut fields = filler(250);
            fields.insert(if is_last { 250 } else { 0 }, element(0x03, b"inner", &inner));
            document(&fields)
        };
        unordered(&(0..8).fold(document(innermost), wrap))
    };
    let (one, two, other) = (int("a", 1), int("a", 2), int("b", 0));
    let expected = buried(&[one.clone(), other.clone(), two.clone()], false);
    assert_eq!(buried(&[other.clone(), one.clone(), two.clone()], true), expected);
    assert_ne!(buried(&[two, other, one], true), expected);
}

#[test]
fn a_very_wide_object_hashes_in_any_order() {
    let mut fields = filler(200_000);
    let forwards = unordered(&document(&fields));
    fields.reverse();
    assert_eq!(unordered(&document(&fields)), forwards);
    fields[100_000] = int("field99999", 1);
    assert_ne!(unordered(&document(&fields)), forwards);
}
