//! The C ABI answers as the Rust API does, and stays inside the buffers that it is given.
#![no_main]

use std::ffi::CStr;
use std::mem::MaybeUninit;

use bsonhash::capi::header::*;
use bsonhash::{Algorithm, FieldOrder, Options};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(([algorithm, order, capacity, op, kind], body)) = input.split_first_chunk() else {
        return;
    };
    let options =
        bsonhash_options { algorithm: (algorithm % 4).into(), field_order: (order % 3).into() };
    let framed = [&(body.len() as u32 + 5).to_le_bytes(), body, &[0]].concat();
    for bytes in [body, &framed] {
        check_hashing(bytes, options, usize::from(capacity % 40));
        check_operators(bytes, options, (op % 3).into(), *kind);
    }
});

fn check_hashing(bytes: &[u8], options: bsonhash_options, capacity: usize) {
    let (mut digest, mut len, mut offset) = (vec![0; capacity], 0, usize::MAX);
    // SAFETY: every pointer comes from a live buffer of the stated size.
    let status = unsafe {
        let (input, output) = (bytes.as_ptr(), digest.as_mut_ptr());
        bsonhash_document(input, bytes.len(), options, output, capacity, &mut len, &mut offset)
    };
    let algorithm = Algorithm::ALL.get(options.algorithm as usize);
    let field_order = FieldOrder::ALL.get(options.field_order as usize);
    let Some((&algorithm, &field_order)) = algorithm.zip(field_order) else {
        return assert_eq!(status, BSONHASH_BAD_ARGUMENT);
    };
    match bsonhash::hash(bytes, Options { algorithm, field_order }) {
        Ok(hash) if hash.as_bytes().len() > capacity => assert_eq!(status, BSONHASH_SHORT_BUFFER),
        Ok(hash) => assert_eq!((status, &digest[..len]), (BSONHASH_OK, hash.as_bytes())),
        Err(error) => {
            // SAFETY: the text is static and ends in NUL.
            let text = unsafe { CStr::from_ptr(bsonhash_status_text(status)) };
            assert_eq!((text, offset), (error.cause.text(), error.offset));
        }
    }
}

fn check_operators(bytes: &[u8], options: bsonhash_options, op: u32, kind: u8) {
    let (input, len) = (bytes.as_ptr(), bytes.len());
    let check = |status, failure: &bsonhash_failure| {
        let message = failure.message.map(|byte| byte as u8);
        let message = CStr::from_bytes_until_nul(&message).unwrap().to_bytes();
        assert_eq!(status != BSONHASH_OK, failure.code != 0 && !message.is_empty());
        // A message that fills the buffer has been cut short.
        assert!(message.is_ascii() && message.len() + 1 < failure.message.len());
    };
    let (mut parsed, mut failure) = (options, bsonhash_failure { code: 0, message: [0; _] });
    // SAFETY: every pointer comes from a live buffer of the stated size.
    let status =
        unsafe { bsonhash_operator_parse(op, kind, input, len, &mut parsed, &mut failure) };
    check(status, &failure);

    let (mut output, mut failure) =
        (MaybeUninit::uninit(), bsonhash_failure { code: 0, ..failure });
    // SAFETY: as above.
    let status = unsafe {
        bsonhash_operator_evaluate(op, parsed, kind, input, len, output.as_mut_ptr(), &mut failure)
    };
    check(status, &failure);
    if status == BSONHASH_OK {
        // SAFETY: a success writes the output.
        let bson = unsafe { output.assume_init() }.bson;
        bsonhash::validate(&bson[..bson[0].into()]).unwrap();
    }
}
