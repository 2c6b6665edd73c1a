//! FNV-1a without its byte-to-byte dependency, for any vector width.
//!
//! The definition is `hash = (hash ^ byte) * P`, modulo 2^64. Each step waits for
//! the multiply before it, about four cycles a byte. Two facts remove the wait and
//! leave the result unchanged.
//!
//! **The hash is a dot product, once its low bytes are known.** The XOR touches
//! only the hash's low byte. Call that `low`, and let `mixed = low ^ byte`. Then
//! `hash ^ byte = hash + (mixed - low)`, and `n` steps come to
//!
//! ```text
//! (hash + sum of (mixed[i] - low[i]) * P^-i) * P^n
//! ```
//!
//! `P` is odd, so it has an inverse, and the weights `P^-i` are constants. A zero
//! byte adds nothing to the sum, so a short block can be padded with zeros.
//!
//! **The low bytes can be found one bit at a time, at all positions at once.** They
//! follow `low[i + 1] = mixed[i] * 0xb3` modulo 256, whatever the rest of the hash
//! holds. Bit `k` of a product with an odd number is bit `k` of the operand, XOR a
//! `spill` that depends only on the operand's lower bits. So in bit `k`,
//!
//! ```text
//! low[i + 1] = low[i] ^ byte[i] ^ spill[i]
//! ```
//!
//! which is a prefix XOR of values that are known once the lower bits are.
//!
//! A *block* is eight vectors of input, or equally eight *planes*, where plane `k`
//! is one vector with bit `k` of every byte. A *stride* is a few blocks, worked on
//! side by side because each plane has to wait for the one below it.
//!
//! ```text
//! for each stride:
//!     slice the bytes into planes
//!     for k in 0..8:
//!         mixed[k] = prefix_xor(byte[k] ^ spill(mixed[..k])) ^ byte[k]
//!     turn the planes of mixed back into bytes
//!     hash = (hash + dot(mixed - low, weights)) * P^len
//! ```

use core::hint::black_box;

use super::simd::Simd;
use super::tables::{MAX_STRIDE, POWERS, WEIGHTS};
use super::{OFFSET_BASIS, byte_loop};

const PRIME_LOW_BYTE: u8 = 0xb3;

/// Eight vectors: consecutive bytes, or their bit planes.
type Block<S> = [<S as Simd>::Vector; 8];

/// After a whole stride, the byte loop is quicker than another block for fewer bytes than this.
const SHORT_TAIL: usize = 56;

/// A `for` loop of at most eight turns, written out.
/// The compiler finds these loops too large to unroll, and would keep the vectors in memory.
macro_rules! unrolled {
    (for $index:ident in 0..$count:tt $body:block) => {
        const { assert!($count <= 8) };
        unrolled!($index, [0, 1, 2, 3, 4, 5, 6, 7], $count, $body);
    };
    ($index:ident, [$($value:literal),*], $count:tt, $body:block) => {$(
        if const { $value < $count } {
            let $index: usize = $value;
            $body
        }
    )*};
}

/// FNV-1a-64 of `bytes`, in strides of `BLOCKS` blocks.
#[inline(always)]
pub(super) fn hash<S: Simd, const BLOCKS: usize>(simd: S, bytes: &[u8]) -> u64 {
    let block_len = 8 * S::WIDTH;

    // Bytes that `load` cannot take go first, where the CPU overlaps them with the slicing.
    let (head, mut rest) = bytes.split_at(bytes.len() % S::LOAD_UNIT);
    let mut state = State::new(simd, byte_loop(OFFSET_BASIS, head));

    while let Some((stride, after)) = rest.split_at_checked(BLOCKS * block_len) {
        state.absorb::<BLOCKS>(stride);
        rest = after;
    }
    // What is left gets the narrowest stride that holds it.
    if rest.len() > 2 * block_len {
        state.absorb::<BLOCKS>(rest);
    } else if rest.len() > block_len {
        state.absorb::<2>(rest);
    } else if rest.len() < SHORT_TAIL && bytes.len() >= BLOCKS * block_len {
        return byte_loop(state.hash, rest);
    } else {
        state.absorb::<1>(rest);
    }
    state.hash
}

/// The hash between strides.
struct State<S: Simd> {
    simd: S,
    hash: u64,
    /// Each bit of the hash's low byte, filling a vector. With these at hand, a
    /// stride does not wait for the dot product of the one before.
    low_bits: [S::Vector; 8],
}

impl<S: Simd> State<S> {
    #[inline(always)]
    fn new(simd: S, hash: u64) -> Self {
        let mut low_bits = [simd.splat(0); 8];
        for (bit, vector) in low_bits.iter_mut().enumerate() {
            *vector = fill_with_bit(simd, hash as u8, bit);
        }
        Self { simd, hash, low_bits }
    }

    /// Hashes up to `BLOCKS` blocks. Only the last stride may be short, because
    /// its padding runs on into `low_bits`.
    #[inline(always)]
    fn absorb<const BLOCKS: usize>(&mut self, stride: &[u8]) {
        const { assert!(BLOCKS * 8 * S::WIDTH <= MAX_STRIDE) };
        let simd = self.simd;

        let mut solvers = [Solver::new(simd, [simd.splat(0); 8]); BLOCKS];
        unrolled!(for block in 0..BLOCKS {
            let mut bytes = [simd.splat(0); 8];
            for (index, vector) in bytes.iter_mut().enumerate() {
                *vector = load_at(simd, stride, (8 * block + index) * S::WIDTH);
            }
            solvers[block] = Solver::new(simd, simd.to_planes(bytes));
        });

        unrolled!(for k in 0..8 {
            unrolled!(for block in 0..BLOCKS {
                solvers[block].solve_plane(simd, k, &mut self.low_bits[k]);
            });
        });

        let sum = dot_product(simd, stride, &solvers);
        let power = POWERS[stride.len().min(MAX_STRIDE)];
        self.hash = self.hash.wrapping_add(sum).wrapping_mul(power);
    }
}

/// The vector at `offset` in `bytes`, with zeros past the end.
#[inline(always)]
fn load_at<S: Simd>(simd: S, bytes: &[u8], offset: usize) -> S::Vector {
    // Even an empty masked load is slow at an unmapped address, so stay on the input.
    simd.load(bytes.get(offset..).unwrap_or(&bytes[..0]))
}

/// Finds the planes of `mixed` for one block, lowest first.
#[derive(Clone, Copy)]
struct Solver<S: Simd> {
    input: Block<S>,
    mixed: Block<S>,
    /// `input ^ product`, where `product` is `0xb3` times the planes of `mixed` found
    /// so far. In the next plane to solve, that is `byte ^ spill`: where `low` flips.
    flips: Block<S>,
}

impl<S: Simd> Solver<S> {
    #[inline(always)]
    fn new(simd: S, input: Block<S>) -> Self {
        Self { input, mixed: [simd.splat(0); 8], flips: input }
    }

    /// Finds plane `k`, and moves `low_bit` from the block's start to its end.
    #[inline(always)]
    fn solve_plane(&mut self, simd: S, k: usize, low_bit: &mut S::Vector) {
        let (mixed, parity) = simd.prefix_xor(self.flips[k], simd.xor(*low_bit, self.input[k]));
        self.mixed[k] = mixed;
        *low_bit = simd.xor(*low_bit, parity);

        // One row of long multiplication: where `mixed` is set, `product += 0xb3 << k`.
        // Which bits that would change is worked out while the prefix XOR is under way.
        let mut carry = simd.xor(self.flips[k], self.input[k]);
        for higher in k + 1..8 {
            let product = simd.xor(self.flips[higher], self.input[higher]);
            let addend = fill_with_bit(simd, PRIME_LOW_BYTE << k, higher);
            let changes = simd.xor(addend, carry);
            self.flips[higher] = simd.xor_and(self.flips[higher], mixed, changes);
            carry = simd.xor(simd.and(product, changes), simd.and(addend, carry));
        }
    }
}

/// A vector with every bit equal to bit `k` of `byte`.
#[inline(always)]
fn fill_with_bit<S: Simd>(simd: S, byte: u8, k: usize) -> S::Vector {
    simd.splat((byte >> k & 1).wrapping_neg())
}

/// The sum of `(mixed[i] - low[i]) * P^-i` over a stride, worked in 16-bit limbs.
#[inline(always)]
fn dot_product<S: Simd, const BLOCKS: usize>(
    simd: S,
    stride: &[u8],
    solvers: &[Solver<S>; BLOCKS],
) -> u64 {
    // No 32-bit lane overflows, even if every product is as large as can be.
    const {
        let products_per_lane = MAX_STRIDE / (S::WIDTH / 4);
        assert!(products_per_lane * 255 * (1 << 15) <= i32::MAX as usize);
    }
    // If it can see the weights, the compiler copies them to the stack ahead of the main loop.
    let weights = black_box(&WEIGHTS);

    let mut sums = [simd.splat(0); 4];
    unrolled!(for block in 0..BLOCKS {
        let mixed = simd.to_bytes(solvers[block].mixed);
        unrolled!(for index in 0..8 {
            let offset = (8 * block + index) * S::WIDTH;
            if offset >= stride.len() {
                return simd.sum_limbs(sums);
            }
            let low = simd.xor(mixed[index], load_at(simd, stride, offset));
            for (half, &differences) in simd.widening_sub(mixed[index], low).iter().enumerate() {
                for (limb, sum) in sums.iter_mut().enumerate() {
                    let limbs = load_at(simd, &weights.0[half][limb], offset);
                    *sum = simd.multiply_add(*sum, differences, limbs);
                }
            }
        });
    });
    simd.sum_limbs(sums)
}
