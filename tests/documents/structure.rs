use bsonhash::{Cause, Error, MAX_DEPTH, MAX_SIZE, elements, hash, hash_trusted, validate};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::common::*;

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn fields_are_framed_as_the_bson_crate_frames_them(generated in any_document()) {
        let bytes = generated.to_vec().unwrap();
        prop_assert_eq!(validate(&bytes), Ok(()));
        let ours: Vec<_> = elements(&bytes).unwrap().map(Result::unwrap).collect();
        prop_assert_eq!(ours.len(), generated.len());
        for (ours, (name, value)) in ours.iter().zip(&generated) {
            prop_assert_eq!((ours.kind, ours.name), (value.element_type() as u8, name.as_bytes()));
            prop_assert_eq!(ours.bytes, element(ours.kind, ours.name, ours.value));
            let alone = bson::doc! {name: value}.to_vec().unwrap();
            prop_assert_eq!(document(&[ours.bytes.to_vec()]), alone);
        }
    }

    #[test]
    fn damage_is_judged_as_the_bson_crate_judges_it(
        generated in any_document(),
        damage in proptest::collection::vec((any::<Index>(), prop_oneof![0..20_u8, any::<u8>()]), 20),
    ) {
        for (at, byte) in damage {
            let mut bytes = generated.to_vec().unwrap();
            *at.get_mut(&mut bytes) = byte;
            crate::oracle::assert_agrees(&bytes);
            for options in every_option() {
                prop_assert_eq!(hash(&bytes, options).map(drop), validate(&bytes));
            }
        }
    }

    #[test]
    fn every_prefix_is_truncated(generated in any_document(), cut in any::<Index>()) {
        let bytes = generated.to_vec().unwrap();
        let offset = cut.index(bytes.len());
        let expected = Err(Error { cause: Cause::Truncated, offset });
        for options in every_option() {
            prop_assert_eq!(hash(&bytes[..offset], options), expected);
            prop_assert_eq!(hash_trusted(&bytes[..offset], options), expected);
        }
    }
}

#[test]
fn each_fault_has_its_cause_and_offset() {
    let field = |kind, value: &[u8]| document(&[element(kind, b"a", value)]);
    let cases = [
        (b"\x04\0\0\0".to_vec(), Cause::BadLength, 0),
        (b"\xff\xff\xff\xff\0".to_vec(), Cause::BadLength, 0),
        (b"\x05\0\0\0\x01".to_vec(), Cause::MissingTerminator, 4),
        (b"\x05\0\0\0\0\0".to_vec(), Cause::TrailingBytes, 5),
        (b"\x06\0\0\0\0\0".to_vec(), Cause::EarlyTerminator, 4),
        (b"\x07\0\0\0\x0aa\0".to_vec(), Cause::Overrun, 5),
        (field(0x14, b""), Cause::UnknownType, 4),
        (field(0x08, b"\x02"), Cause::BadBoolean, 7),
        (field(0x10, b"\0\0\0"), Cause::Overrun, 7),
        (field(0x02, b"\0\0\0\0"), Cause::BadLength, 7),
        (field(0x02, b"\x02\0\0\0xy"), Cause::MissingTerminator, 12),
        (field(0x02, b"\xff\xff\xff\x7fx\0"), Cause::Overrun, 7),
        (field(0x05, b"\xff\xff\xff\xff\0"), Cause::BadLength, 7),
        (field(0x0b, b"x\0"), Cause::Overrun, 9),
        (field(0x03, &field(0x08, b"\x07")), Cause::BadBoolean, 14),
        (field(0x0f, b"\x0f\0\0\0\x01\0\0\0\0\x05\0\0\0\0\0"), Cause::BadLength, 7),
    ];
    for (bytes, cause, offset) in cases {
        assert_eq!(validate(&bytes), Err(Error { cause, offset }), "{bytes:x?}");
    }
}

#[test]
fn the_field_iterator_ends_after_a_fault() {
    let bytes = document(&[int("a", 1), element(0x14, b"b", b""), int("c", 1)]);
    let verdicts: Vec<_> = elements(&bytes).unwrap().map(|field| field.is_ok()).collect();
    assert_eq!(verdicts, [true, false]);
}

fn nested(depth: usize) -> Vec<u8> {
    let opening = |below: usize| [&(5 + 7 * below as u32).to_le_bytes()[..], b"\x03\0"].concat();
    let mut bytes: Vec<u8> = (1..depth).rev().flat_map(opening).collect();
    bytes.extend(b"\x05\0\0\0");
    bytes.resize(bytes.len() + depth, 0);
    bytes
}

#[test]
fn depth_is_limited_and_needs_no_more_stack_than_the_header_says() {
    let check = || {
        for options in every_option() {
            assert!(hash(&nested(MAX_DEPTH), options).is_ok());
            let too_deep = Err(Error { cause: Cause::TooDeep, offset: 6 * MAX_DEPTH - 2 });
            assert_eq!(hash(&nested(MAX_DEPTH + 1), options), too_deep);
            assert_eq!(hash(&nested(200_000), options), too_deep);
        }
    };
    // The header's 64 KiB, and room for the thread's own frames.
    std::thread::Builder::new().stack_size(80 << 10).spawn(check).unwrap().join().unwrap();
}

#[test]
fn size_is_limited() {
    let of_size = |size: usize| {
        let mut bytes = vec![0; size];
        bytes[..4].copy_from_slice(&(size as u32).to_le_bytes());
        bytes[4] = 0x05;
        bytes[6..10].copy_from_slice(&(size as u32 - 12).to_le_bytes());
        bytes
    };
    assert_eq!(validate(&of_size(MAX_SIZE)), Ok(()));
    assert_eq!(validate(&of_size(MAX_SIZE + 1)), Err(Error { cause: Cause::TooLarge, offset: 0 }));
}
