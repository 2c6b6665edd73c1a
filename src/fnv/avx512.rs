//! The AVX-512 kernel: 512-byte blocks, sliced and scanned with GFNI.
//!
//! A plane keeps input order from byte to byte. Within a byte, the earliest
//! position is the top bit, because that is how GFNI transposes.

use core::arch::x86_64::*;
use core::mem::transmute;

use super::algorithm;
use super::simd::Simd;

cpufeatures::new!(cpu, "avx512f", "avx512bw", "avx512vbmi", "gfni", "bmi2");

/// Proof that the CPU and the operating system support this kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx512(());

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
        fn with_features(simd: Avx512, bytes: &[u8]) -> u64 {
            algorithm::hash::<_, 2>(simd, bytes)
        }
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { with_features(self, bytes) }
    }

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

const EVEN_BYTES: __m512i = vector!(|i| 2 * i);
const ODD_BYTES: __m512i = vector!(|i| 2 * i + 1);
const ZIP_LOW_HALVES: __m512i = vector!(|i| i / 2 + i % 2 * 64);
const ZIP_HIGH_HALVES: __m512i = vector!(|i| 32 + i / 2 + i % 2 * 64);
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

impl Simd for Avx512 {
    type Vector = __m512i;
    const WIDTH: usize = 64;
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
    fn xor_and(self, a: __m512i, b: __m512i, c: __m512i) -> __m512i {
        // SAFETY: `self` proves that the CPU has the features.
        unsafe { _mm512_ternarylogic_epi64::<{ A ^ (B & C) }>(a, b, c) }
    }

    #[inline(always)]
    fn to_planes(self, mut block: [__m512i; 8]) -> [__m512i; 8] {
        // Byte `k` of each word collects that word's bits `k`.
        for vector in &mut block {
            *vector = self.parities(*vector, BITS_UPWARDS);
        }
        // Three splits into even and odd bytes bring every eighth byte together.
        for _ in 0..3 {
            let before = block;
            for pair in 0..4 {
                let (a, b) = (before[2 * pair], before[2 * pair + 1]);
                block[pair] = self.pick(a, b, EVEN_BYTES);
                block[pair + 4] = self.pick(a, b, ODD_BYTES);
            }
        }
        block
    }

    #[inline(always)]
    fn to_bytes(self, mut planes: [__m512i; 8]) -> [__m512i; 8] {
        // `parities` puts its first row in the top bit.
        planes.reverse();
        for _ in 0..3 {
            let before = planes;
            for pair in 0..4 {
                let (a, b) = (before[pair], before[pair + 4]);
                planes[2 * pair] = self.pick(a, b, ZIP_LOW_HALVES);
                planes[2 * pair + 1] = self.pick(a, b, ZIP_HIGH_HALVES);
            }
        }
        for vector in &mut planes {
            *vector = self.parities(*vector, BITS_DOWNWARDS);
        }
        planes
    }

    /// Scans on three levels: 8 bits to a byte, 8 bytes to a word, 8 words.
    #[inline(always)]
    fn prefix_xor(self, plane: __m512i, onto: __m512i) -> (__m512i, __m512i) {
        let all = self.splat(0xff);
        // Each byte gets a bit for every byte of its word, then a bit for every word.
        let byte_parities = self.parities(plane, all);
        // SAFETY: `self` proves that the CPU has the features.
        let gathered = unsafe { _mm512_permutexvar_epi8(FIRST_BYTE_OF_EACH_WORD, byte_parities) };
        let word_parities = self.parities(gathered, all);

        let earlier_bits = self.parities(BEFORE_BYTE, plane);
        let earlier_bytes = self.parities(byte_parities, BEFORE_BYTE);
        let earlier_words = self.parities(word_parities, BEFORE_WORD);
        // SAFETY: `self` proves that the CPU has the features.
        let within_word = unsafe {
            _mm512_ternarylogic_epi64::<{ A ^ B ^ C }>(onto, earlier_bits, earlier_bytes)
        };
        (self.xor(within_word, earlier_words), self.parities(word_parities, all))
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
