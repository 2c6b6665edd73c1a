//! The AVX2 kernel: 256-byte blocks, sliced with shifts and masks.

use core::arch::x86_64::*;

use super::algorithm;
use super::simd::{Simd, SwapBits};

cpufeatures::new!(cpu, "avx2");

/// Proof that the CPU and the operating system support this kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx2(());

impl Avx2 {
    /// The length from which this kernel beats the byte loop, on Intel and AMD cores alike.
    pub(super) const CUTOFF: usize = 144;

    #[inline]
    pub(super) fn detect() -> Option<Self> {
        cpu::get().then_some(Self(()))
    }

    #[inline]
    pub(super) fn hash(self, bytes: &[u8]) -> u64 {
        #[target_feature(enable = "avx2")]
        fn any(simd: Avx2, bytes: &[u8]) -> u64 {
            algorithm::hash_short::<_, 4>(simd, bytes).unwrap_or_else(|| long(simd, bytes))
        }
        #[target_feature(enable = "avx2")]
        #[inline(never)]
        fn long(simd: Avx2, bytes: &[u8]) -> u64 {
            algorithm::hash_long::<_, 24>(simd, bytes)
        }
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe { any(self, bytes) }
    }

    /// Rearranges bytes within each half of a vector, in the same way for both.
    #[inline(always)]
    fn shuffle(self, bytes: __m256i, indices: [u8; 16]) -> __m256i {
        // SAFETY: `self` proves that the CPU has AVX2, and `indices` has the 16 bytes loaded.
        unsafe {
            let indices = _mm256_broadcastsi128_si256(_mm_loadu_si128(indices.as_ptr().cast()));
            _mm256_shuffle_epi8(bytes, indices)
        }
    }

    /// Deals out each run of four bytes, one to each result. Within a half, 32-bit lane `n`
    /// of a result comes from vector `n`.
    #[inline(always)]
    fn deal(self, mut vectors: [__m256i; 4]) -> [__m256i; 4] {
        for vector in &mut vectors {
            *vector = self.shuffle(*vector, [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15]);
        }
        let [a, b, c, d] = vectors;
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
            [
                _mm256_unpacklo_epi64(ab_low, cd_low),
                _mm256_unpackhi_epi64(ab_low, cd_low),
                _mm256_unpacklo_epi64(ab_high, cd_high),
                _mm256_unpackhi_epi64(ab_high, cd_high),
            ]
        }
    }

    /// Undoes [`deal`](Self::deal).
    #[inline(always)]
    fn undeal(self, [a, b, c, d]: [__m256i; 4]) -> [__m256i; 4] {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let (ab_low, ab_high) = (_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b));
            let (cd_low, cd_high) = (_mm256_unpacklo_epi8(c, d), _mm256_unpackhi_epi8(c, d));
            [
                _mm256_unpacklo_epi16(ab_low, cd_low),
                _mm256_unpackhi_epi16(ab_low, cd_low),
                _mm256_unpacklo_epi16(ab_high, cd_high),
                _mm256_unpackhi_epi16(ab_high, cd_high),
            ]
        }
    }

    /// Finishes a prefix XOR, given in every byte the rows' totals over that half of the plane.
    /// Returns `onto` XOR the earlier half and the earlier rows, then the plane's parity.
    #[inline(always)]
    fn scan_halves_and_rows(self, own_half: __m256i, onto: __m256i) -> (__m256i, __m256i) {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let other_half = _mm256_permute2x128_si256::<0x01>(own_half, own_half);
            let earlier_half = _mm256_blend_epi32::<0x0f>(other_half, self.splat(0));
            let earlier_in_row = self.xor(onto, earlier_half);

            let row_totals = self.xor(own_half, other_half);
            let through_row = self.scan_bits(row_totals);
            let parity = _mm256_cmpgt_epi8(self.splat(0), through_row);
            (self.xor(self.xor(earlier_in_row, row_totals), through_row), parity)
        }
    }

    /// Within each byte, the XOR of each bit and all lower bits.
    #[inline(always)]
    fn scan_bits(self, bytes: __m256i) -> __m256i {
        const NIBBLE_SCANS: [u8; 16] = [
            0x00, 0xff, 0xfe, 0x01, 0xfc, 0x03, 0x02, 0xfd, 0xf8, 0x07, 0x06, 0xf9, 0x04, 0xfb,
            0xfa, 0x05,
        ];
        // SAFETY: `self` proves that the CPU has AVX2, and the table has the 16 bytes loaded.
        unsafe {
            let low_table =
                _mm256_broadcastsi128_si256(_mm_loadu_si128(NIBBLE_SCANS.as_ptr().cast()));
            let high_table = _mm256_and_si256(_mm256_slli_epi16::<4>(low_table), self.splat(0xf0));
            let low = _mm256_and_si256(bytes, self.splat(0x0f));
            let high = _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), self.splat(0x0f));
            self.xor(_mm256_shuffle_epi8(low_table, low), _mm256_shuffle_epi8(high_table, high))
        }
    }
}

impl SwapBits for Avx2 {
    #[inline(always)]
    fn swap_bits<const SHIFT: i32>(self, a: __m256i, b: __m256i, mask: u8) -> (__m256i, __m256i) {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let unequal =
                _mm256_and_si256(self.xor(_mm256_srli_epi64::<SHIFT>(a), b), self.splat(mask));
            (self.xor(a, _mm256_slli_epi64::<SHIFT>(unequal)), self.xor(b, unequal))
        }
    }
}

impl Simd for Avx2 {
    type Vector = __m256i;
    const WIDTH: usize = 32;
    // A shared scan takes less work but longer, so it needs another to run meanwhile.
    const FOURS_FROM: usize = 8;
    const LOAD_UNIT: usize = 16;

    #[inline(always)]
    fn splat(self, byte: u8) -> __m256i {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe { _mm256_set1_epi8(byte as i8) }
    }

    #[inline(always)]
    fn load(self, bytes: &[u8]) -> __m256i {
        // SAFETY: `self` proves that the CPU has AVX2, and each arm reads no more than it matched.
        unsafe {
            match bytes.len() {
                32.. => _mm256_loadu_si256(bytes.as_ptr().cast()),
                16.. => _mm256_zextsi128_si256(_mm_loadu_si128(bytes.as_ptr().cast())),
                _ => _mm256_setzero_si256(),
            }
        }
    }

    #[inline(always)]
    fn xor(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe { _mm256_xor_si256(a, b) }
    }

    #[inline(always)]
    fn and(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe { _mm256_and_si256(a, b) }
    }

    #[inline(always)]
    fn to_planes(self, block: [__m256i; 8]) -> [__m256i; 8] {
        self.transpose_bits(block)
    }

    #[inline(always)]
    fn to_bytes(self, planes: [__m256i; 8]) -> [__m256i; 8] {
        self.transpose_bits(planes)
    }

    /// Scans the eight rows of bits from byte to byte, then adds the earlier rows' totals.
    #[inline(always)]
    fn prefix_xor(self, plane: __m256i, onto: __m256i) -> (__m256i, __m256i) {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let mut scan = self.xor(plane, _mm256_slli_epi64::<8>(plane));
            scan = self.xor(scan, _mm256_slli_epi64::<16>(scan));
            scan = self.xor(scan, _mm256_slli_epi64::<32>(scan));
            let byte_7_to_upper_word = _mm256_unpacklo_epi64(self.splat(0x80), self.splat(7));
            scan = self.xor(scan, _mm256_shuffle_epi8(scan, byte_7_to_upper_word));

            let own_half = _mm256_shuffle_epi8(scan, self.splat(15));
            self.scan_halves_and_rows(own_half, self.xor(scan, self.xor(plane, onto)))
        }
    }

    /// Shrinks each plane to a quarter by XORing runs of four bytes, so that one scan
    /// serves all four planes. Each has its own 32-bit lane in both halves of that scan.
    #[inline(always)]
    fn prefix_xor_of_four(self, planes: [__m256i; 4], carry: &mut __m256i) -> [__m256i; 4] {
        let [first, second, third, fourth] = self.deal(planes);
        let first_two = self.xor(first, second);
        let runs = self.xor(first_two, self.xor(third, fourth));

        // SAFETY: `self` proves that the CPU has AVX2.
        let before_run = unsafe {
            let mut scan = self.xor(runs, _mm256_slli_epi32::<8>(runs));
            scan = self.xor(scan, _mm256_slli_epi32::<16>(scan));
            let own_half =
                self.shuffle(scan, [3, 3, 3, 3, 7, 7, 7, 7, 11, 11, 11, 11, 15, 15, 15, 15]);
            let (earlier_in_plane, parities) =
                self.scan_halves_and_rows(own_half, self.xor(scan, self.xor(runs, *carry)));

            let mut through_plane = self.xor(parities, _mm256_bslli_epi128::<4>(parities));
            through_plane = self.xor(through_plane, _mm256_bslli_epi128::<8>(through_plane));
            *carry = self.xor(*carry, _mm256_shuffle_epi32::<0xff>(through_plane));
            self.xor(self.xor(earlier_in_plane, parities), through_plane)
        };

        let before_third = self.xor(before_run, first_two);
        self.undeal([
            before_run,
            self.xor(before_run, first),
            before_third,
            self.xor(before_third, third),
        ])
    }

    #[inline(always)]
    fn widening_sub(self, a: __m256i, b: __m256i) -> [__m256i; 2] {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let plus_minus = _mm256_set1_epi16(i16::from_le_bytes([1, -1i8 as u8]));
            [
                _mm256_maddubs_epi16(_mm256_unpacklo_epi8(a, b), plus_minus),
                _mm256_maddubs_epi16(_mm256_unpackhi_epi8(a, b), plus_minus),
            ]
        }
    }

    #[inline(always)]
    fn multiply_add(self, sums: __m256i, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe { _mm256_add_epi32(sums, _mm256_madd_epi16(a, b)) }
    }

    #[inline(always)]
    fn sum_limbs(self, limbs: [__m256i; 4]) -> u64 {
        // SAFETY: `self` proves that the CPU has AVX2.
        unsafe {
            let mut total = _mm256_setzero_si256();
            for (limb, lanes) in limbs.into_iter().enumerate() {
                let signs = _mm256_srai_epi32::<31>(lanes);
                let pairs = _mm256_add_epi64(
                    _mm256_unpacklo_epi32(lanes, signs),
                    _mm256_unpackhi_epi32(lanes, signs),
                );
                let shift = _mm256_set1_epi64x(16 * limb as i64);
                total = _mm256_add_epi64(total, _mm256_sllv_epi64(pairs, shift));
            }
            let halves =
                _mm_add_epi64(_mm256_castsi256_si128(total), _mm256_extracti128_si256::<1>(total));
            _mm_cvtsi128_si64(_mm_add_epi64(halves, _mm_unpackhi_epi64(halves, halves))) as u64
        }
    }
}
