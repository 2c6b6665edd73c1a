//! Every kernel that this CPU can run, against the `fnv` crate.

use std::hash::Hasher;
use std::iter;

use bsonhash::fnv::{Kernel, fnv1a_64};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PRIME: u64 = 0x0000_0100_0000_01b3;

/// The longest stride of any kernel. Every block and vector width divides it.
const STRIDE: usize = 1024;

/// The longest batch of any kernel.
const BATCH: usize = 6 * STRIDE;

fn oracle(bytes: &[u8]) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(bytes);
    hasher.finish()
}

#[track_caller]
fn assert_hash(bytes: &[u8], expected: u64) {
    let input = (bytes.len(), bytes.as_ptr());
    assert_eq!(fnv1a_64(bytes), expected, "fnv1a_64 of {input:?}");
    for kernel in Kernel::available() {
        let name = kernel.name();
        assert_eq!(kernel.hash(bytes), expected, "{name:?} of {input:?}");
        assert_eq!(
            kernel.hash_without_cutoff(bytes),
            expected,
            "{name:?}, no cutoff, of {input:?}"
        );
    }
}

#[track_caller]
fn assert_matches_oracle(bytes: &[u8]) {
    assert_hash(bytes, oracle(bytes));
}

/// Bytes with no short period, so that swapped vectors or blocks show up.
fn noise(len: usize) -> Vec<u8> {
    (0..len).map(|index| (oracle(&index.to_le_bytes()) >> 32) as u8).collect()
}

#[test]
fn known_answers() {
    assert_hash(b"", 0xcbf2_9ce4_8422_2325);
    assert_hash(b"a", 0xaf63_dc4c_8601_ec8c);
    assert_hash(b"foo", 0xdcb2_7518_fed9_d577);
    assert_hash(b"foobar", 0x8594_4171_f739_67e8);
    assert_hash(b"\0", 0xaf63_bd4c_8601_b7df);
    assert_hash(b"foobar\0", 0x3453_1ca7_168b_8f38);
}

#[test]
fn the_kernels_are_those_that_std_detects() {
    let mut expected = Vec::new();
    #[cfg(target_arch = "x86_64")]
    {
        use std::is_x86_feature_detected as has;
        let avx512 = has!("avx512bw") && has!("avx512vbmi");
        expected.extend((avx512 && has!("gfni") && has!("bmi2")).then_some(c"avx512"));
        expected.extend(has!("avx2").then_some(c"avx2"));
    }
    expected
        .extend(cfg!(all(target_arch = "aarch64", target_endian = "little")).then_some(c"neon"));
    expected.push(c"scalar");

    assert_eq!(Kernel::available().map(Kernel::name).collect::<Vec<_>>(), expected);
    assert_eq!(Kernel::best().name(), expected[0]);
}

#[test]
fn every_length_up_to_three_batches() {
    let bytes = noise(2 * BATCH);
    for len in 0..=bytes.len() {
        assert_matches_oracle(&bytes[..len]);
    }
}

#[test]
fn every_alignment_beside_every_vector_edge() {
    let bytes = noise(2 * STRIDE + 128);
    for edge in (16..=2 * STRIDE).step_by(16) {
        for start in 0..64 {
            for len in edge - 1..=edge + 1 {
                assert_matches_oracle(&bytes[start..][..len]);
            }
        }
    }
}

#[test]
fn a_document_of_the_largest_size() {
    assert_matches_oracle(&noise(65_521).repeat(257));
}

#[test]
fn runs_of_each_byte() {
    for byte in 0..=u8::MAX {
        assert_matches_oracle(&[byte; BATCH + 77]);
    }
}

#[test]
fn one_byte_among_zeros_at_every_position() {
    for len in [128, 256, STRIDE, 2 * STRIDE + 64] {
        for position in 0..len {
            let mut bytes = vec![0; len];
            bytes[position] = 1 << (position % 8);
            assert_matches_oracle(&bytes);
        }
    }
}

/// The kernels add up `(mixed - low) * limb` in 32 bits, for each signed 16-bit limb
/// of the weights `PRIME^-position`. These inputs push every such term one way.
#[test]
fn bytes_that_push_the_sums_towards_overflow() {
    // Newton's method doubles the correct bits with each step.
    let refine = |x: u64| x.wrapping_mul(2u64.wrapping_sub(PRIME.wrapping_mul(x)));
    let inverse = (0..6).fold(1, |x, _| refine(x));
    assert_eq!(inverse.wrapping_mul(PRIME), 1);
    let weights = iter::successors(Some(1u64), |weight| Some(weight.wrapping_mul(inverse)));

    for stride in [STRIDE / 2, STRIDE] {
        for (limb, upwards) in (0..4).flat_map(|limb| [(limb, true), (limb, false)]) {
            let mut low = oracle(b"") as u8;
            let steer = |weight: u64| {
                // The bias stands for what negative limbs borrow from those above.
                let biased = weight.wrapping_add(0x8000_8000_8000_8000);
                let positive = (biased >> (16 * limb)) as u16 >= 0x8000;
                let mixed: u8 = if positive == upwards { 0xff } else { 0 };
                let byte = low ^ mixed;
                low = mixed.wrapping_mul(PRIME as u8);
                byte
            };
            let positions = weights.clone().take(stride).cycle().take(4 * STRIDE);
            assert_matches_oracle(&positions.map(steer).collect::<Vec<u8>>());
        }
    }
}

/// A read outside the input would end this test with a segmentation fault.
#[cfg(unix)]
#[test]
fn input_beside_unreadable_pages() {
    use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

    let size = rustix::param::page_size();
    // SAFETY: a new mapping aliases nothing, and the slice covers only its middle
    // page, which is made accessible and stays mapped while the slice is in use.
    let (mapping, page) = unsafe {
        let anywhere = std::ptr::null_mut();
        let mapping =
            mmap_anonymous(anywhere, 3 * size, ProtFlags::empty(), MapFlags::PRIVATE).unwrap();
        let middle = mapping.byte_add(size);
        mprotect(middle, size, MprotectFlags::READ | MprotectFlags::WRITE).unwrap();
        (mapping, std::slice::from_raw_parts_mut(middle.cast::<u8>(), size))
    };
    page.copy_from_slice(&noise(size));

    for len in 0..=4 * STRIDE {
        assert_matches_oracle(&page[..len]);
        assert_matches_oracle(&page[size - len..]);
    }
    // SAFETY: `page` is not used again.
    unsafe { munmap(mapping, 3 * size) }.unwrap();
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(0x1b3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_bytes(bytes in vec(any::<u8>(), 0..2 * BATCH), skip in 0..64usize) {
        assert_matches_oracle(&bytes[skip.min(bytes.len())..]);
    }

    #[test]
    fn random_runs(runs in vec((prop_oneof![Just(0), Just(0xff), any::<u8>()], 1..200usize), 0..80)) {
        let bytes: Vec<u8> = runs.into_iter().flat_map(|(byte, len)| iter::repeat_n(byte, len)).collect();
        assert_matches_oracle(&bytes);
    }
}
