//! What the algorithm asks of an instruction set.

/// An instruction set. A value proves that this CPU has it, so the methods are safe.
///
/// Every method is `#[inline(always)]`, so that it is compiled inside the one
/// function that enables the CPU features. Closures would be compiled without
/// them, which is why the kernels use plain loops.
pub(super) trait Simd: Copy {
    type Vector: Copy;

    /// The bytes in a vector.
    const WIDTH: usize;

    /// The bytes of input in a block. If they fill fewer than its eight vectors,
    /// [`to_planes`](Self::to_planes) ignores the others.
    const BLOCK_LEN: usize = 8 * Self::WIDTH;

    /// The fewest blocks in a batch for which [`prefix_xor_of_four`](Self::prefix_xor_of_four) pays.
    const FOURS_FROM: usize = 4;

    /// [`load`](Self::load) reads a whole number of pieces of this size.
    const LOAD_UNIT: usize;

    /// A vector with `byte` in every place.
    fn splat(self, byte: u8) -> Self::Vector;

    /// As many units from the start of `bytes` as fit in a vector, then zeros.
    fn load(self, bytes: &[u8]) -> Self::Vector;

    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// `a ^ (b & !c)`.
    #[inline(always)]
    fn xor_and_not(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        self.xor(a, self.and(b, self.xor(c, self.splat(0xff))))
    }

    /// Slices a block so that vector `k` holds bit `k` of every byte. The order of
    /// the bits is the implementation's choice, and the same in every plane.
    fn to_planes(self, block: [Self::Vector; 8]) -> [Self::Vector; 8];

    /// Undoes [`to_planes`](Self::to_planes).
    fn to_bytes(self, planes: [Self::Vector; 8]) -> [Self::Vector; 8];

    /// For each position, the bit of `onto` XOR all earlier positions of `plane`.
    /// Second comes the parity of the whole plane, in every bit.
    fn prefix_xor(self, plane: Self::Vector, onto: Self::Vector) -> (Self::Vector, Self::Vector);

    /// For each position of four consecutive planes, `carry` XOR all earlier positions.
    /// `carry` has one value in every bit, and moves on to the end of the last plane.
    #[inline(always)]
    fn prefix_xor_of_four(
        self,
        mut planes: [Self::Vector; 4],
        carry: &mut Self::Vector,
    ) -> [Self::Vector; 4] {
        for plane in &mut planes {
            let (prefixes, parity) = self.prefix_xor(*plane, *carry);
            (*plane, *carry) = (prefixes, self.xor(*carry, parity));
        }
        planes
    }

    /// `a - b` for unsigned bytes, as 16-bit lanes: first for the low eight of every
    /// 16 bytes, then for the high eight.
    fn widening_sub(self, a: Self::Vector, b: Self::Vector) -> [Self::Vector; 2];

    /// Multiplies the signed 16-bit lanes of `a` and `b`, and adds two of the
    /// products to each 32-bit lane of `sums`.
    fn multiply_add(self, sums: Self::Vector, a: Self::Vector, b: Self::Vector) -> Self::Vector;

    /// The sum modulo 2^64 of all signed 32-bit lanes, where `limbs[n]` counts `2^(16 n)` times.
    fn sum_limbs(self, limbs: [Self::Vector; 4]) -> u64;
}

/// The pairs of vectors whose indices differ only in bit 0, bit 1 and bit 2.
const PAIRS: [[(usize, usize); 4]; 3] = [
    [(0, 1), (2, 3), (4, 5), (6, 7)],
    [(0, 2), (1, 3), (4, 6), (5, 7)],
    [(0, 4), (1, 5), (2, 6), (3, 7)],
];

/// An instruction set that makes bit planes with shifts and masks.
pub(super) trait SwapBits: Simd {
    /// In every byte, exchanges the bits `mask << SHIFT` of `a` with the bits `mask` of `b`.
    fn swap_bits<const SHIFT: i32>(
        self,
        a: Self::Vector,
        b: Self::Vector,
        mask: u8,
    ) -> (Self::Vector, Self::Vector);

    /// Exchanges bit `k` of each byte of vector `i` with bit `i` of that byte of vector `k`.
    ///
    /// This is its own inverse. Input order runs through bit 0 of every byte of a
    /// plane, then through bit 1 of every byte, and so on.
    #[inline(always)]
    fn transpose_bits(self, mut rows: [Self::Vector; 8]) -> [Self::Vector; 8] {
        for (a, b) in PAIRS[0] {
            (rows[a], rows[b]) = self.swap_bits::<1>(rows[a], rows[b], 0x55);
        }
        for (a, b) in PAIRS[1] {
            (rows[a], rows[b]) = self.swap_bits::<2>(rows[a], rows[b], 0x33);
        }
        for (a, b) in PAIRS[2] {
            (rows[a], rows[b]) = self.swap_bits::<4>(rows[a], rows[b], 0x0f);
        }
        rows
    }
}
