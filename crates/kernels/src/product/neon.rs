//! The primitives for Arm's NEON.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::aarch64::*;

use super::tiled::Vector;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Neon(uint16x8_t);

impl Vector for Neon {
    /// A sum for each half; neighbours are added only when the total is wanted.
    type Sums = [int32x4_t; 2];
    const WORDS: usize = 4;

    #[inline(always)]
    unsafe fn splat(word: u32) -> Self {
        Self(vreinterpretq_u16_u32(vdupq_n_u32(word)))
    }

    #[inline(always)]
    unsafe fn xor(self, other: Self) -> Self {
        Self(veorq_u16(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn wrapping_add(self, other: Self) -> Self {
        Self(vreinterpretq_u16_u32(vaddq_u32(
            vreinterpretq_u32_u16(self.0),
            vreinterpretq_u32_u16(other.0),
        )))
    }

    #[inline(always)]
    unsafe fn sums(self) -> Self::Sums {
        let words = vreinterpretq_s32_u16(self.0);
        let zero = vdupq_n_s32(0);
        [vzip1q_s32(words, zero), vzip2q_s32(words, zero)]
    }

    #[inline(always)]
    unsafe fn multiply_add(sums: Self::Sums, a: Self, b: Self) -> Self::Sums {
        let a = vreinterpretq_s16_u16(a.0);
        let b = vreinterpretq_s16_u16(b.0);
        [
            vmlal_s16(sums[0], vget_low_s16(a), vget_low_s16(b)),
            vmlal_high_s16(sums[1], a, b),
        ]
    }

    #[inline(always)]
    unsafe fn total(sums: Self::Sums) -> Self {
        Self(vreinterpretq_u16_s32(vpaddq_s32(sums[0], sums[1])))
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        [
            Self(vtrn1q_u16(self.0, other.0)),
            Self(vtrn2q_u16(self.0, other.0)),
        ]
    }

    #[inline(always)]
    unsafe fn halves_mul_low(self, other: Self) -> Self {
        Self(vmulq_u16(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn halves_mul_high_unsigned(self, other: Self) -> Self {
        let first = vmull_u16(vget_low_u16(self.0), vget_low_u16(other.0));
        let second = vmull_high_u16(self.0, other.0);
        Self(vuzp2q_u16(
            vreinterpretq_u16_u32(first),
            vreinterpretq_u16_u32(second),
        ))
    }

    #[inline(always)]
    unsafe fn halves_sub(self, other: Self) -> Self {
        Self(vsubq_u16(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn halves_sub_mod(self, other: Self, modulus: Self) -> Self {
        Self(vaddq_u16(
            self.halves_sub(other).0,
            vandq_u16(vcltq_u16(self.0, other.0), modulus.0),
        ))
    }
}
