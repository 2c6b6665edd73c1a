//! Powers of the FNV prime `P` modulo 2^64, computed by `build.rs`.

/// The most bytes that one dot product covers.
pub(super) const MAX_STRIDE: usize = 1024;

/// `POWERS[n]` is `P^n`.
pub(super) static POWERS: [u64; MAX_STRIDE + 1] = include!(concat!(env!("OUT_DIR"), "/powers.rs"));

/// The weight `P^-i` of each position `i`, as four signed 16-bit limbs, lowest first.
///
/// Every instruction set widens bytes in groups of 16: the first eight go to one
/// vector and the last eight to another. Row `[half][limb]` holds that limb,
/// little-endian, for the positions in that half of each group. So at any vector
/// width, the weights of the input at some offset are at the same offset in the rows.
#[repr(align(64))]
pub(super) struct Weights(pub(super) [[[u8; MAX_STRIDE]; 4]; 2]);

pub(super) static WEIGHTS: Weights = Weights(include!(concat!(env!("OUT_DIR"), "/weights.rs")));
