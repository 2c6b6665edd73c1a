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
//! is one vector with bit `k` of every byte. Each plane has to wait for the one
//! below it, so a *batch* of blocks is worked on side by side. A *stride* is as
//! much of a batch as the table of weights covers.
//!
//! ```text
//! for each batch:
//!     slice each block into planes
//!     for k in 0..8, and for each block:
//!         mixed[k] = prefix_xor(byte[k] ^ spill(mixed[..k])) ^ byte[k]
//!     for each stride:
//!         turn the planes of mixed back into bytes
//!         hash = (hash + dot(mixed - low, weights)) * P^len
//! ```
//!
//! [`hash_short`] keeps one small batch in registers, which gives the answer soonest.
//! [`hash_long`] keeps large batches on the stack, which gives the CPU more to do at once.
//! Each kernel gives it a function of its own, so that short input does not reserve that stack.

use core::hint::black_box;

use arrayvec::ArrayVec;

use super::simd::Simd;
use super::tables::{MAX_STRIDE, POWERS, WEIGHTS, Weights};
use super::{OFFSET_BASIS, byte_loop};

/// Eight vectors: consecutive bytes, or their bit planes.
type Block<S> = [<S as Simd>::Vector; 8];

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

/// FNV-1a-64 of `bytes`, or `None` if that takes more than `BLOCKS` blocks.
#[inline(always)]
pub(super) fn hash_short<S: Simd, const BLOCKS: usize>(simd: S, bytes: &[u8]) -> Option<u64> {
    const { assert!(BLOCKS <= 4 && BLOCKS * S::BLOCK_LEN <= MAX_STRIDE) };
    let (head, rest) = split_head::<S>(bytes);
    if rest.len() > BLOCKS * S::BLOCK_LEN {
        return None;
    }
    let state = State::new(simd, head);
    Some(if rest.len() == MAX_STRIDE {
        // A whole stride compiles without checks of length.
        state.finish_in_registers::<BLOCKS>(rest)
    } else if rest.len() <= S::BLOCK_LEN {
        state.finish_in_registers::<1>(rest)
    } else if rest.len() <= 2 * S::BLOCK_LEN {
        state.finish_in_registers::<2>(rest)
    } else if rest.len() <= 3 * S::BLOCK_LEN {
        state.finish_in_registers::<3>(rest)
    } else {
        state.finish_in_registers::<4>(rest)
    })
}

/// FNV-1a-64 of `bytes`, in batches of at most `BLOCKS` blocks.
#[inline(always)]
pub(super) fn hash_long<S: Simd, const BLOCKS: usize>(simd: S, bytes: &[u8]) -> u64 {
    const { assert!(BLOCKS >= 2) };
    let (head, mut rest) = split_head::<S>(bytes);
    let mut state = State::new(simd, head);
    while !rest.is_empty() {
        // A small batch is slow, so one that is not the last leaves a third of its room unused.
        let is_last = rest.len() <= BLOCKS * S::BLOCK_LEN;
        let len = if is_last { rest.len() } else { BLOCKS * 2 / 3 * S::BLOCK_LEN };
        let (batch, after) = rest.split_at(len);
        state.absorb_on_stack::<BLOCKS>(batch);
        rest = after;
    }
    state.hash
}

/// Splits off the bytes for the byte loop: those too few to be worth another block, or else
/// those that `load` cannot take. They go first, where the CPU overlaps them with the slicing.
#[inline(always)]
fn split_head<S: Simd>(bytes: &[u8]) -> (&[u8], &[u8]) {
    // Beyond one stride, another block also needs another dot product.
    let worth_a_block = if bytes.len() < MAX_STRIDE { 8 } else { 40 };
    let spare = bytes.len() % S::BLOCK_LEN;
    bytes.split_at(if spare < worth_a_block { spare } else { bytes.len() % S::LOAD_UNIT })
}

/// `bytes` without its first `count`, or empty if it has no more.
#[inline(always)]
fn skip(bytes: &[u8], count: usize) -> &[u8] {
    // Even an empty masked load is slow at an unmapped address, so stay on the input.
    bytes.get(count..).unwrap_or(&bytes[..0])
}

/// The hash between batches.
struct State<S: Simd> {
    simd: S,
    hash: u64,
    /// Each bit of the hash's low byte, filling a vector. With these at hand, a
    /// batch does not wait for the dot products of the one before.
    low_bits: [S::Vector; 8],
}

impl<S: Simd> State<S> {
    /// The state after `head`.
    #[inline(always)]
    fn new(simd: S, head: &[u8]) -> Self {
        let hash = byte_loop(OFFSET_BASIS, head);
        let mut low_bits = [simd.splat(0); 8];
        for (bit, vector) in low_bits.iter_mut().enumerate() {
            *vector = simd.splat((hash as u8 >> bit & 1).wrapping_neg());
        }
        Self { simd, hash, low_bits }
    }

    /// The hash after a last batch of `BLOCKS` blocks.
    #[inline(always)]
    fn finish_in_registers<const BLOCKS: usize>(mut self, batch: &[u8]) -> u64 {
        let simd = self.simd;

        let mut solvers = [Solver::new(simd, &[]); BLOCKS];
        unrolled!(for block in 0..BLOCKS {
            solvers[block] = Solver::new(simd, skip(batch, block * S::BLOCK_LEN));
        });

        unrolled!(for k in 0..8 {
            unrolled!(for block in 0..BLOCKS {
                solvers[block].solve_plane(k, &mut self.low_bits[k]);
            });
        });

        let mut dot = DotProduct::new(simd);
        unrolled!(for block in 0..BLOCKS {
            dot.add_block(block, batch, solvers[block].planes);
        });
        dot.advance(self.hash, batch.len())
    }

    /// Hashes up to `BLOCKS` blocks. Only the last batch may end inside a block,
    /// because its padding runs on into `low_bits`.
    #[inline(always)]
    fn absorb_on_stack<const BLOCKS: usize>(&mut self, batch: &[u8]) {
        let simd = self.simd;

        // There is room for every block, so no push fails. Whole blocks, and whole
        // strides below, have code of their own, which compiles without checks of length.
        let mut solvers = ArrayVec::<Solver<S>, BLOCKS>::new();
        let mut blocks = batch.chunks_exact(S::BLOCK_LEN);
        for block in &mut blocks {
            let _ = solvers.try_push(Solver::new(simd, block));
        }
        if !blocks.remainder().is_empty() {
            let _ = solvers.try_push(Solver::new(simd, blocks.remainder()));
        }

        // Blocks are solved four at a time where that pays, and any left over one at a time.
        let (fours, singles) = if solvers.len() >= S::FOURS_FROM {
            solvers.as_chunks_mut()
        } else {
            (&mut [][..], &mut solvers[..])
        };
        unrolled!(for k in 0..8 {
            for four in &mut *fours {
                Solver::solve_plane_of_four(four, k, &mut self.low_bits[k]);
            }
            for solver in &mut *singles {
                solver.solve_plane(k, &mut self.low_bits[k]);
            }
        });

        let blocks_per_stride = MAX_STRIDE / S::BLOCK_LEN;
        let mut rest = batch;
        for stride in solvers.chunks(blocks_per_stride) {
            let mut dot = DotProduct::new(simd);
            if rest.len() >= MAX_STRIDE && stride.len() == blocks_per_stride {
                const { assert!(MAX_STRIDE / S::BLOCK_LEN <= 8) };
                unrolled!(for block in 0..8 {
                    if block < blocks_per_stride {
                        dot.add_block(block, rest, stride[block].planes);
                    }
                });
            } else {
                for (block, solver) in stride.iter().enumerate() {
                    dot.add_block(block, rest, solver.planes);
                }
            }
            self.hash = dot.advance(self.hash, rest.len().min(MAX_STRIDE));
            rest = skip(rest, MAX_STRIDE);
        }
    }
}

/// Finds the planes of `mixed` for one block, lowest first.
///
/// The spills come from `0xb3 = 17 * 3 + 128`. Multiplying by it takes two additions with
/// a carry, and a third that reaches only the top bit:
///
/// ```text
/// times_17 = mixed + (mixed << 4)
/// product  = times_17 + (times_17 << 1) + (mixed << 7)
/// ```
///
/// In each plane, an addition's spill is its shifted operand XOR its carry.
#[derive(Clone, Copy)]
struct Solver<S: Simd> {
    simd: S,
    /// The planes of `mixed` that are solved, then those of the input.
    planes: Block<S>,
    /// `byte ^ spill` in the next plane to solve: where `low` flips.
    flips: S::Vector,
    /// The first addition's spill in the next plane to solve, if that is plane 5 or 6.
    spill_17: S::Vector,
    /// The plane of `times_17` below that one.
    below_17: S::Vector,
}

impl<S: Simd> Solver<S> {
    /// Slices the block at the start of `bytes`, with zeros past their end.
    #[inline(always)]
    fn new(simd: S, bytes: &[u8]) -> Self {
        let zero = simd.splat(0);
        let mut block = [zero; 8];
        for (index, vector) in block.iter_mut().enumerate() {
            *vector = simd.load(skip(bytes, index * S::WIDTH));
        }
        let planes = simd.to_planes(block);
        Self { simd, planes, flips: planes[0], spill_17: zero, below_17: zero }
    }

    /// Finds plane `k`, and moves `low_bit` from the block's start to its end.
    #[inline(always)]
    fn solve_plane(&mut self, k: usize, low_bit: &mut S::Vector) {
        let simd = self.simd;
        let (mixed, parity) = simd.prefix_xor(self.flips, simd.xor(*low_bit, self.planes[k]));
        *low_bit = simd.xor(*low_bit, parity);
        self.record_plane(k, mixed);
    }

    /// Does what [`solve_plane`](Self::solve_plane) does, for four consecutive blocks.
    #[inline(always)]
    fn solve_plane_of_four(four: &mut [Self; 4], k: usize, low_bit: &mut S::Vector) {
        let simd = four[0].simd;
        let flips = [four[0].flips, four[1].flips, four[2].flips, four[3].flips];
        for (solver, low) in four.iter_mut().zip(simd.prefix_xor_of_four(flips, low_bit)) {
            solver.record_plane(k, simd.xor(low, solver.planes[k]));
        }
    }

    /// Keeps `mixed` as plane `k`, and works out the flips of the plane above.
    #[inline(always)]
    fn record_plane(&mut self, k: usize, mixed: S::Vector) {
        let simd = self.simd;
        let spill = simd.xor(self.flips, self.planes[k]);
        self.planes[k] = mixed;
        if k == 7 {
            return;
        }
        // The first addition has no carry before plane 5, so until then it needs no state.
        let (spill_17, below_17) = match k {
            5.. => (self.spill_17, self.below_17),
            _ => (self.shifted(k, 4), self.shifted(k, 1)),
        };
        let spill_3 = simd.xor(spill, spill_17);

        // First suppose that `mixed` is 0, so that this part need not wait for the prefix XOR.
        // The plane above then flips by its input, `mixed << 7`, and each addition's next spill.
        let next_17 = simd.xor_and_not(self.shifted(k + 1, 4), self.shifted(k, 4), spill_17);
        let others = simd.xor(simd.xor(self.planes[k + 1], self.shifted(k + 1, 7)), next_17);
        let flips = simd.xor_and_not(others, simd.xor(spill_17, below_17), spill_3);

        // Where `mixed` is 1, the product gains a 1 in this plane and the next, as `0xb3` ends in
        // two ones. That flips the next plane, unless a carry out of this one flips it back.
        self.flips = simd.xor_and_not(flips, mixed, spill);
        if k == 4 || k == 5 {
            self.spill_17 = simd.xor(next_17, simd.and(mixed, spill_17));
            self.below_17 = simd.xor(mixed, spill_17);
        }
    }

    /// Plane `k` of `mixed << shift`.
    #[inline(always)]
    fn shifted(&self, k: usize, shift: usize) -> S::Vector {
        if k >= shift { self.planes[k - shift] } else { self.simd.splat(0) }
    }
}

/// The sum of `(mixed[i] - low[i]) * P^-i` over a stride, worked in 16-bit limbs.
struct DotProduct<S: Simd> {
    simd: S,
    weights: &'static Weights,
    sums: [S::Vector; 4],
}

impl<S: Simd> DotProduct<S> {
    #[inline(always)]
    fn new(simd: S) -> Self {
        // No 32-bit lane overflows, even if every product is as large as can be.
        const {
            let products_per_lane = MAX_STRIDE / (S::WIDTH / 4);
            assert!(products_per_lane * 255 * (1 << 15) <= i32::MAX as usize);
        }
        // If it can see the weights, the compiler copies them to the stack ahead of the main loop.
        Self { simd, weights: black_box(&WEIGHTS), sums: [simd.splat(0); 4] }
    }

    /// Adds block number `block` of `stride`, given its planes of `mixed`.
    #[inline(always)]
    fn add_block(&mut self, block: usize, stride: &[u8], planes: Block<S>) {
        let simd = self.simd;
        // This changes no valid number, and shows the compiler that the weights are in bounds.
        let start = block * S::BLOCK_LEN % MAX_STRIDE;
        let bytes = skip(stride, start);
        let mixed = simd.to_bytes(planes);
        unrolled!(for index in 0..8 {
            let offset = index * S::WIDTH;
            if offset >= bytes.len().min(S::BLOCK_LEN) {
                return;
            }
            let low = simd.xor(mixed[index], simd.load(skip(bytes, offset)));
            for (half, &differences) in simd.widening_sub(mixed[index], low).iter().enumerate() {
                for (limb, sum) in self.sums.iter_mut().enumerate() {
                    let limbs = simd.load(skip(&self.weights.0[half][limb], start + offset));
                    *sum = simd.multiply_add(*sum, differences, limbs);
                }
            }
        });
    }

    /// Moves `hash` from the start of the stride to the end of its `len` bytes.
    #[inline(always)]
    fn advance(self, hash: u64, len: usize) -> u64 {
        let sum = self.simd.sum_limbs(self.sums);
        hash.wrapping_add(sum).wrapping_mul(POWERS[len.min(MAX_STRIDE)])
    }
}
