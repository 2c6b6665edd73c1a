//! Every kernel that this CPU has equals the `fnv` crate.
#![no_main]

use std::hash::Hasher;

use bsonhash::fnv::Kernel;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&skip, rest)) = input.split_first() else { return };
    let bytes = rest.get(usize::from(skip % 64)..).unwrap_or(rest);
    let mut oracle = fnv::FnvHasher::default();
    oracle.write(bytes);
    assert_eq!(bsonhash::fnv1a_64(bytes), oracle.finish());
    for kernel in Kernel::available() {
        assert_eq!(kernel.hash(bytes), oracle.finish());
        assert_eq!(kernel.hash_without_cutoff(bytes), oracle.finish());
    }
});
