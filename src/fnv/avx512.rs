//! The AVX-512 kernel: 512-byte blocks, sliced and scanned with GFNI.
//!
//! A plane keeps input order from byte to byte. Within a byte, the earliest
//! position is the top bit, because that is how GFNI transposes. A *word* is
//! 8 bytes of a vector, and a *lane* is 16.
//!
//! Short input gets *narrow* blocks of 128 bytes. Their planes fill one lane, and are
//! repeated in the others, so a prefix XOR does not wait for a permute across lanes.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::algorithm;
use super::simd::Simd;

cpufeatures::new!(cpu, "avx512f", "avx512bw", "avx512vbmi", "gfni", "bmi2");

/// Proof that the CPU and the operating system support this kernel.
/// `NARROW` chooses the size of its blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx512<const NARROW: bool = false>(());

impl Avx512 {
    /// The length from which this kernel beats the byte loop, on Intel and AMD cores alike.
    pub(super) const CUTOFF: usize = 96;

    #[inline]
    pub(super) fn detect() -> Option<Self> {
        cpu::get().then_some(Self(()))
    }

    #[inline]
    pub(super) fn hash(self, bytes: &[u8]) -> u64 {
        #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,gfni,bmi2")]
        fn any(simd: Avx512, bytes: &[u8]) -> u64 {
            if let Some(hash) = algorithm::hash_short::<_, 2>(Avx512::<true>(()), bytes) {
                return hash;
            }
            algorithm::hash_short::<_, 2>(simd, bytes).unwrap_or_else(|| long(simd, bytes))
        }
        #[target_feature(enable = "avx512f,avx512bw,avx512vbmi,gfni,bmi2")]
        #[inline(never)]
        fn long(simd: Avx512, bytes: &[u8]) -> u64 {
            algorithm::hash_long::<_, 12>(simd, bytes)
        }
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { any(self, bytes) }
    }
}

impl<const NARROW: bool> Avx512<NARROW> {
    /// In each 8-byte word, bit `7 - i` of byte `j` becomes the parity of
    /// `rows[i] & selectors[j]`.
    #[inline(always)]
    fn parities(self, rows: __m512i, selectors: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { _mm512_gf2p8affine_epi64_epi8::<0>(selectors, rows) }
    }

    /// Picks from the 128 bytes of `a` and `b`.
    #[inline(always)]
    fn pick(self, a: __m512i, b: __m512i, indices: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { _mm512_permutex2var_epi8(a, indices, b) }
    }

    /// Exchanges lane `i` of vector `j` with lane `j` of vector `i`.
    #[inline(always)]
    fn transpose_lanes(self, [a, b, c, d]: [__m512i; 4]) -> [__m512i; 4] {
        const EVEN: i32 = 0b10_00_10_00;
        const ODD: i32 = 0b11_01_11_01;
        // SAFETY: `self` proves that the CPU has the features.
        unsafe {
            let ab = [_mm512_shuffle_i64x2::<EVEN>(a, b), _mm512_shuffle_i64x2::<ODD>(a, b)];
            let cd = [_mm512_shuffle_i64x2::<EVEN>(c, d), _mm512_shuffle_i64x2::<ODD>(c, d)];
            [
                _mm512_shuffle_i64x2::<EVEN>(ab[0], cd[0]),
                _mm512_shuffle_i64x2::<EVEN>(ab[1], cd[1]),
                _mm512_shuffle_i64x2::<ODD>(ab[0], cd[0]),
                _mm512_shuffle_i64x2::<ODD>(ab[1], cd[1]),
            ]
        }
    }

    /// Lane 0 of `a`, lane 1 of `b`, and so on.
    #[inline(always)]
    fn join_lanes(self, [a, b, c, d]: [__m512i; 4]) -> __m512i {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe {
            let joined = _mm512_mask_blend_epi64(0b0000_1100, a, b);
            let joined = _mm512_mask_blend_epi64(0b0011_0000, joined, c);
            _mm512_mask_blend_epi64(0b1100_0000, joined, d)
        }
    }

    /// In every bit, the parity of the plane's earlier words. Second comes that of all its words.
    #[inline(always)]
    fn scan_words(self, byte_parities: __m512i) -> (__m512i, __m512i) {
        let all = self.splat(0xff);
        // SAFETY: `self` proves that the CPU has the features.
        unsafe {
            if NARROW {
                let earlier = _mm512_bslli_epi128::<8>(byte_parities);
                let other = _mm512_shuffle_epi32::<_MM_PERM_BADC>(byte_parities);
                (self.parities(earlier, all), self.parities(self.xor(byte_parities, other), all))
            } else {
                // Each byte gets a bit for every word.
                let gathered = _mm512_permutexvar_epi8(FIRST_BYTE_OF_EACH_WORD, byte_parities);
                let word_parities = self.parities(gathered, all);
                (self.parities(word_parities, BEFORE_WORD), self.parities(word_parities, all))
            }
        }
    }
}

/// A constant vector, given a formula for the byte at each index.
macro_rules! vector {
    (|$index:ident| $byte:expr) => {{
        let mut bytes = [0u8; 64];
        let mut $index = 0u8;
        while $index < 64 {
            bytes[$index as usize] = $byte;
            $index += 1;
        }
        // SAFETY: any 64 bytes are a valid vector.
        unsafe { transmute::<[u8; 64], __m512i>(bytes) }
    }};
}

const EVERY_EIGHTH_BYTE: __m512i = vector!(|i| i % 16 * 8);
/// Picks plane 0, 1, 2 or 3 for each lane.
const LOWER_PLANES: __m512i = vector!(|i| i % 16 * 8 + i / 16);
/// Picks plane 4, 5, 6 or 7 for each lane.
const UPPER_PLANES: __m512i = vector!(|i| i % 16 * 8 + i / 16 + 4);
/// Undoes those two, but from plane 7 down, because `parities` puts its first row in the top bit.
const WORDS_OF_PLANES: [__m512i; 2] =
    [vector!(|i| (7 - i % 8) * 16 + i / 8), vector!(|i| (7 - i % 8) * 16 + i / 8 + 8)];
const FIRST_BYTE_OF_EACH_WORD: __m512i = vector!(|i| i % 8 * 8);

const BITS_UPWARDS: __m512i = vector!(|i| 0x01 << (i % 8));
const BITS_DOWNWARDS: __m512i = vector!(|i| 0x80 >> (i % 8));
/// Selects the positions before this byte's place in its word.
const BEFORE_BYTE: __m512i = vector!(|i| !(0xff >> (i % 8)));
/// Selects the positions before this word's place in the vector.
const BEFORE_WORD: __m512i = vector!(|i| !(0xff >> (i / 8)));

// Truth tables of the three operands of a ternary logic instruction. Naming the
// instruction stops the compiler from regrouping the operands into a longer chain.
const A: i32 = 0b1111_0000;
const B: i32 = 0b1100_1100;
const C: i32 = 0b1010_1010;

impl<const NARROW: bool> Simd for Avx512<NARROW> {
    type Vector = __m512i;
    const WIDTH: usize = 64;
    const BLOCK_LEN: usize = if NARROW { 128 } else { 512 };
    const LOAD_UNIT: usize = 1;

    #[inline(always)]
    fn splat(self, byte: u8) -> __m512i {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { _mm512_set1_epi8(byte as i8) }
    }

    #[inline(always)]
    fn load(self, bytes: &[u8]) -> __m512i {
        // SAFETY: `self` proves the features, and the mask admits only bytes of the slice.
        unsafe {
            let mask = _bzhi_u64(u64::MAX, bytes.len().min(64) as u32);
            _mm512_maskz_loadu_epi8(mask, bytes.as_ptr().cast())
        }
    }

    #[inline(always)]
    fn xor(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { _mm512_xor_si512(a, b) }
    }

    #[inline(always)]
    fn and(self, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { _mm512_and_si512(a, b) }
    }

    #[inline(always)]
    fn xor_and_not(self, a: __m512i, b: __m512i, c: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { _mm512_ternarylogic_epi64::<{ A ^ (B & !C) }>(a, b, c) }
    }

    #[inline(always)]
    fn to_planes(self, mut block: [__m512i; 8]) -> [__m512i; 8] {
        // Byte `k` of each word collects that word's bits `k`.
        for vector in &mut block {
            *vector = self.parities(*vector, BITS_UPWARDS);
        }
        let [a, b, c, d, e, f, g, h] = block;
        if NARROW {
            for (k, plane) in block.iter_mut().enumerate() {
                *plane = self.pick(a, b, self.xor(EVERY_EIGHTH_BYTE, self.splat(k as u8)));
            }
            return block;
        }
        // Each pair of vectors holds one lane of every plane.
        let (mut lower, mut upper) = ([a; 4], [a; 4]);
        for (pair, (first, second)) in [(a, b), (c, d), (e, f), (g, h)].into_iter().enumerate() {
            lower[pair] = self.pick(first, second, LOWER_PLANES);
            upper[pair] = self.pick(first, second, UPPER_PLANES);
        }
        let ([a, b, c, d], [e, f, g, h]) =
            (self.transpose_lanes(lower), self.transpose_lanes(upper));
        [a, b, c, d, e, f, g, h]
    }

    #[inline(always)]
    fn to_bytes(self, mut planes: [__m512i; 8]) -> [__m512i; 8] {
        let [a, b, c, d, e, f, g, h] = planes;
        let (lower, upper) = if NARROW {
            ([self.join_lanes([a, b, c, d]); 4], [self.join_lanes([e, f, g, h]); 4])
        } else {
            (self.transpose_lanes([a, b, c, d]), self.transpose_lanes([e, f, g, h]))
        };
        for (index, vector) in planes.iter_mut().enumerate() {
            let words = self.pick(lower[index / 2], upper[index / 2], WORDS_OF_PLANES[index % 2]);
            *vector = self.parities(words, BITS_DOWNWARDS);
        }
        planes
    }

    /// Scans on three levels: 8 bits to a byte, 8 bytes to a word, then the words.
    #[inline(always)]
    fn prefix_xor(self, plane: __m512i, onto: __m512i) -> (__m512i, __m512i) {
        // Each byte gets a bit for every byte of its word.
        let byte_parities = self.parities(plane, self.splat(0xff));
        let (earlier_words, parity) = self.scan_words(byte_parities);
        let earlier_bits = self.parities(BEFORE_BYTE, plane);
        let earlier_bytes = self.parities(byte_parities, BEFORE_BYTE);
        // SAFETY: `self` proves that the CPU has the features.
        let within_word = unsafe {
            _mm512_ternarylogic_epi64::<{ A ^ B ^ C }>(onto, earlier_bits, earlier_bytes)
        };
        (self.xor(within_word, earlier_words), parity)
    }

    #[inline(always)]
    fn widening_sub(self, a: __m512i, b: __m512i) -> [__m512i; 2] {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe {
            let plus_minus = _mm512_set1_epi16(i16::from_le_bytes([1, -1i8 as u8]));
            [
                _mm512_maddubs_epi16(_mm512_unpacklo_epi8(a, b), plus_minus),
                _mm512_maddubs_epi16(_mm512_unpackhi_epi8(a, b), plus_minus),
            ]
        }
    }

    #[inline(always)]
    fn multiply_add(self, sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { _mm512_add_epi32(sums, _mm512_madd_epi16(a, b)) }
    }

    #[inline(always)]
    fn sum_limbs(self, limbs: [__m512i; 4]) -> u64 {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe {
            let mut total = _mm512_setzero_si512();
            for (limb, lanes) in limbs.into_iter().enumerate() {
                let even = _mm512_srai_epi64::<32>(_mm512_slli_epi64::<32>(lanes));
                let pairs = _mm512_add_epi64(even, _mm512_srai_epi64::<32>(lanes));
                let shift = _mm512_set1_epi64(16 * limb as i64);
                total = _mm512_add_epi64(total, _mm512_sllv_epi64(pairs, shift));
            }
            _mm512_reduce_add_epi64(total) as u64
        }
    }
}
