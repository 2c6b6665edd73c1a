//! The NEON kernel: 128-byte blocks, sliced with shifts and masks.

use core::arch::aarch64::*;

use super::algorithm;
use super::simd::{Simd, SwapBits};

/// `build.rs` includes this kernel only for targets where every CPU has NEON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Neon;

impl Neon {
    /// The length from which this kernel beats the byte loop in models of the Neoverse cores.
    pub(super) const CUTOFF: usize = 192;

    #[inline(never)]
    pub(super) fn hash(self, bytes: &[u8]) -> u64 {
        #[inline(never)]
        fn long(simd: Neon, bytes: &[u8]) -> u64 {
            algorithm::hash_long::<_, 24>(simd, bytes)
        }
        algorithm::hash_short::<_, 4>(self, bytes).unwrap_or_else(|| long(self, bytes))
    }
}

impl SwapBits for Neon {
    #[inline(always)]
    fn swap_bits<const SHIFT: i32>(
        self,
        a: uint8x16_t,
        b: uint8x16_t,
        mask: u8,
    ) -> (uint8x16_t, uint8x16_t) {
        let mask = self.splat(mask);
        // SAFETY: the target has NEON.
        unsafe {
            (vbslq_u8(mask, a, vshlq_n_u8::<SHIFT>(b)), vbslq_u8(mask, vshrq_n_u8::<SHIFT>(a), b))
        }
    }
}

impl Simd for Neon {
    type Vector = uint8x16_t;
    const WIDTH: usize = 16;
    const LOAD_UNIT: usize = 16;

    #[inline(always)]
    fn splat(self, byte: u8) -> uint8x16_t {
        // SAFETY: the target has NEON.
        unsafe { vdupq_n_u8(byte) }
    }

    #[inline(always)]
    fn load(self, bytes: &[u8]) -> uint8x16_t {
        let unit = bytes.first_chunk().unwrap_or(&[0; 16]);
        // SAFETY: the target has NEON, and `unit` has the 16 bytes loaded.
        unsafe { vld1q_u8(unit.as_ptr()) }
    }

    #[inline(always)]
    fn xor(self, a: uint8x16_t, b: uint8x16_t) -> uint8x16_t {
        // SAFETY: the target has NEON.
        unsafe { veorq_u8(a, b) }
    }

    #[inline(always)]
    fn and(self, a: uint8x16_t, b: uint8x16_t) -> uint8x16_t {
        // SAFETY: the target has NEON.
        unsafe { vandq_u8(a, b) }
    }

    #[inline(always)]
    fn to_planes(self, block: [uint8x16_t; 8]) -> [uint8x16_t; 8] {
        self.transpose_bits(block)
    }

    #[inline(always)]
    fn to_bytes(self, planes: [uint8x16_t; 8]) -> [uint8x16_t; 8] {
        self.transpose_bits(planes)
    }

    /// Scans the eight rows of bits from byte to byte, then adds the earlier rows' totals.
    #[inline(always)]
    fn prefix_xor(self, plane: uint8x16_t, onto: uint8x16_t) -> (uint8x16_t, uint8x16_t) {
        // SAFETY: the target has NEON.
        unsafe {
            let zero = self.splat(0);
            let mut scan = self.xor(plane, vextq_u8::<15>(zero, plane));
            scan = self.xor(scan, vextq_u8::<14>(zero, scan));
            scan = self.xor(scan, vextq_u8::<12>(zero, scan));
            scan = self.xor(scan, vextq_u8::<8>(zero, scan));
            let earlier_in_row = self.xor(scan, self.xor(plane, onto));

            // A carry-less product with 0xfe XORs each bit into all higher bits.
            let row_totals = vdupq_laneq_u8::<15>(scan);
            let earlier_rows =
                vreinterpretq_u8_p8(vmulq_p8(vreinterpretq_p8_u8(row_totals), vdupq_n_p8(0xfe)));
            let parity = vtstq_u8(self.xor(earlier_rows, row_totals), self.splat(0x80));
            (self.xor(earlier_in_row, earlier_rows), parity)
        }
    }

    #[inline(always)]
    fn widening_sub(self, a: uint8x16_t, b: uint8x16_t) -> [uint8x16_t; 2] {
        // SAFETY: the target has NEON.
        unsafe {
            [
                vreinterpretq_u8_u16(vsubl_u8(vget_low_u8(a), vget_low_u8(b))),
                vreinterpretq_u8_u16(vsubl_high_u8(a, b)),
            ]
        }
    }

    #[inline(always)]
    fn multiply_add(self, sums: uint8x16_t, a: uint8x16_t, b: uint8x16_t) -> uint8x16_t {
        // SAFETY: the target has NEON.
        unsafe {
            let (a, b) = (vreinterpretq_s16_u8(a), vreinterpretq_s16_u8(b));
            let sums = vmlal_s16(vreinterpretq_s32_u8(sums), vget_low_s16(a), vget_low_s16(b));
            vreinterpretq_u8_s32(vmlal_high_s16(sums, a, b))
        }
    }

    #[inline(always)]
    fn sum_limbs(self, limbs: [uint8x16_t; 4]) -> u64 {
        let mut total = 0u64;
        for (limb, lanes) in limbs.into_iter().enumerate() {
            // SAFETY: the target has NEON.
            let sum = unsafe { vaddlvq_s32(vreinterpretq_s32_u8(lanes)) };
            total = total.wrapping_add((sum as u64) << (16 * limb));
        }
        total
    }
}
