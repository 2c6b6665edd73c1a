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

use super::simd::Simd;
use super::tables::{MAX_STRIDE, POWERS, WEIGHTS};
use super::{OFFSET_BASIS, byte_loop};

/// Eight vectors: consecutive bytes, or their bit planes.
type Block<S> = [<S as Simd>::Vector; 8];

/// A `for` loop over the blocks of a stride, written out. The compiler finds these
/// loops too large to unroll, and would keep the planes in memory.
macro_rules! for_each_block {
    ($block:ident in 0..$count:ident, $body:block) => {
        const { assert!($count <= 4) };
        for_each_block!($block in [0, 1, 2, 3] below $count, $body);
    };
    ($block:ident in [$($index:literal),*] below $count:ident, $body:block) => {$(
        let $block: usize = $index;
        if $block < $count $body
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
    if rest.len() > 2 * block_len {
        state.absorb::<BLOCKS>(rest);
    } else if rest.len() > block_len {
        state.absorb::<2>(rest);
    } else if !rest.is_empty() {
        state.absorb::<1>(rest);
    }
    state.hash
}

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
            *vector = simd.splat(((hash >> bit) as u8 & 1).wrapping_neg());
        }
        Self { simd, hash, low_bits }
    }

    /// Hashes up to `BLOCKS` blocks. Only the last stride may be short, because
    /// its padding runs on into `low_bits`.
    #[inline(always)]
    fn absorb<const BLOCKS: usize>(&mut self, stride: &[u8]) {
        const { assert!(BLOCKS * 8 * S::WIDTH <= MAX_STRIDE) };
        let simd = self.simd;

        let mut solvers = [Solver::new(simd); BLOCKS];
        for_each_block!(block in 0..BLOCKS, {
            let mut bytes = [simd.splat(0); 8];
            for (index, vector) in bytes.iter_mut().enumerate() {
                *vector = load_at(simd, stride, (8 * block + index) * S::WIDTH);
            }
            solvers[block].input = simd.to_planes(bytes);
        });

        self.solve_plane::<0, BLOCKS>(&mut solvers);
        self.solve_plane::<1, BLOCKS>(&mut solvers);
        self.solve_plane::<2, BLOCKS>(&mut solvers);
        self.solve_plane::<3, BLOCKS>(&mut solvers);
        self.solve_plane::<4, BLOCKS>(&mut solvers);
        self.solve_plane::<5, BLOCKS>(&mut solvers);
        self.solve_plane::<6, BLOCKS>(&mut solvers);
        self.solve_plane::<7, BLOCKS>(&mut solvers);

        let mut dot_product = DotProduct::new(simd);
        for_each_block!(block in 0..BLOCKS, {
            for (index, &mixed) in simd.to_bytes(solvers[block].mixed).iter().enumerate() {
                let offset = (8 * block + index) * S::WIDTH;
                if offset < stride.len() {
                    let low = simd.xor(mixed, load_at(simd, stride, offset));
                    dot_product.add(mixed, low, offset);
                }
            }
        });
        let power = POWERS[stride.len().min(MAX_STRIDE)];
        self.hash = self.hash.wrapping_add(dot_product.total()).wrapping_mul(power);
    }

    #[inline(always)]
    fn solve_plane<const K: usize, const BLOCKS: usize>(
        &mut self,
        solvers: &mut [Solver<S>; BLOCKS],
    ) {
        for_each_block!(block in 0..BLOCKS, {
            solvers[block].solve_plane::<K>(self.simd, &mut self.low_bits[K]);
        });
    }
}

/// The vector at `offset` in `bytes`, with zeros past the end.
#[inline(always)]
fn load_at<S: Simd>(simd: S, bytes: &[u8], offset: usize) -> S::Vector {
    // Even an empty masked load is slow at an unmapped address, so stay on the input.
    simd.load(bytes.get(offset..).unwrap_or(&bytes[..0]))
}

/// Finds the planes of `mixed` for one block, lowest first.
///
/// The spill comes from multiplying by `0xb3` with two ripple-carry adders:
/// `triple = mixed + (mixed << 1)`, then `triple + (triple << 4) + (mixed << 7)`.
#[derive(Clone, Copy)]
struct Solver<S: Simd> {
    input: Block<S>,
    mixed: Block<S>,
    triple: Block<S>,
    triple_carry: S::Vector,
    product_carry: S::Vector,
}

impl<S: Simd> Solver<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        let zero = simd.splat(0);
        Self {
            input: [zero; 8],
            mixed: [zero; 8],
            triple: [zero; 8],
            triple_carry: zero,
            product_carry: zero,
        }
    }

    #[inline(always)]
    fn solve_plane<const K: usize>(&mut self, simd: S, low_bit: &mut S::Vector) {
        let mixed_1 = Self::shifted(simd, &self.mixed, 1, K);
        let triple_4 = Self::shifted(simd, &self.triple, 4, K);
        let mixed_7 = Self::shifted(simd, &self.mixed, 7, K);

        let triple_spill = simd.xor(mixed_1, self.triple_carry);
        let product_spill = simd.xor(simd.xor(triple_4, mixed_7), self.product_carry);
        let flips = simd.xor(self.input[K], simd.xor(triple_spill, product_spill));
        let low = simd.prefix_xor(flips, low_bit);

        self.mixed[K] = simd.xor(low, self.input[K]);
        self.triple[K] = simd.xor(self.mixed[K], triple_spill);
        self.triple_carry = simd.majority(self.mixed[K], mixed_1, self.triple_carry);
        self.product_carry = simd.majority(self.triple[K], triple_4, self.product_carry);
    }

    /// Plane `k` of `value << shift`.
    #[inline(always)]
    fn shifted(simd: S, value: &Block<S>, shift: usize, k: usize) -> S::Vector {
        if k < shift { simd.splat(0) } else { value[k - shift] }
    }
}

/// The sum of `(mixed[i] - low[i]) * P^-i` over a stride, in 16-bit limbs.
struct DotProduct<S: Simd> {
    simd: S,
    /// One running sum for each row of [`WEIGHTS`].
    sums: [[S::Vector; 4]; 2],
}

impl<S: Simd> DotProduct<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        // No 32-bit lane overflows, even if every product is as large as can be.
        const {
            let products_per_lane = MAX_STRIDE / (S::WIDTH / 4);
            assert!(products_per_lane * 255 * (1 << 15) <= i32::MAX as usize);
        }
        Self { simd, sums: [[simd.splat(0); 4]; 2] }
    }

    #[inline(always)]
    fn add(&mut self, mixed: S::Vector, low: S::Vector, offset: usize) {
        let simd = self.simd;
        let differences = simd.widening_sub(mixed, low);
        for (half, sums) in self.sums.iter_mut().enumerate() {
            for (limb, sum) in sums.iter_mut().enumerate() {
                let weights = load_at(simd, &WEIGHTS.0[half][limb], offset);
                *sum = simd.multiply_add(*sum, differences[half], weights);
            }
        }
    }

    #[inline(always)]
    fn total(self) -> u64 {
        let [mut limbs, other_half] = self.sums;
        for (limb, sum) in limbs.iter_mut().enumerate() {
            *sum = self.simd.add(*sum, other_half[limb]);
        }
        self.simd.sum_limbs(limbs)
    }
}
