//! The primitives for AVX2, and for AVX-512 with VNNI.
#![allow(unsafe_op_in_unsafe_fn)]

use std::arch::asm;
use std::arch::x86_64::*;

use super::Multiplier;
use super::tiled::{Job, Vector, multiply};

#[target_feature(enable = "avx2")]
pub(super) unsafe fn multiply_avx2(multiplier: &Multiplier, job: &Job) {
    multiply::<Avx2>(multiplier, job);
}

#[target_feature(enable = "avx512bw,avx512vnni")]
pub(super) unsafe fn multiply_avx512(multiplier: &Multiplier, job: &Job) {
    multiply::<Avx512>(multiplier, job);
}

// These three are assembly because the compiler takes their intrinsics apart: the first into a
// multiply and an add, and the others into widening shuffles. Both slow a scan markedly.

#[inline]
#[target_feature(enable = "avx512vnni")]
unsafe fn vpdpwssd(mut sums: __m512i, a: __m512i, b: __m512i) -> __m512i {
    asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sums, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
    sums
}

#[inline]
#[target_feature(enable = "avx512bw")]
unsafe fn vpmulhuw_512(mut a: __m512i, b: __m512i) -> __m512i {
    asm!("vpmulhuw {0}, {0}, {1}", inout(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags));
    a
}

#[inline]
#[target_feature(enable = "avx2")]
unsafe fn vpmulhuw_256(mut a: __m256i, b: __m256i) -> __m256i {
    asm!("vpmulhuw {0}, {0}, {1}", inout(ymm_reg) a, in(ymm_reg) b, options(pure, nomem, nostack, preserves_flags));
    a
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx2(__m256i);

impl Vector for Avx2 {
    type Sums = __m256i;
    const WORDS: usize = 8;

    #[inline(always)]
    unsafe fn splat(word: u32) -> Self {
        Self(_mm256_set1_epi32(word.cast_signed()))
    }

    #[inline(always)]
    unsafe fn xor(self, other: Self) -> Self {
        Self(_mm256_xor_si256(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn wrapping_add(self, other: Self) -> Self {
        Self(_mm256_add_epi32(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn sums(self) -> Self::Sums {
        self.0
    }

    #[inline(always)]
    unsafe fn multiply_add(sums: Self::Sums, a: Self, b: Self) -> Self::Sums {
        _mm256_add_epi32(sums, _mm256_madd_epi16(a.0, b.0))
    }

    #[inline(always)]
    unsafe fn total(sums: Self::Sums) -> Self {
        Self(sums)
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        [
            Self(_mm256_blend_epi16::<0xaa>(
                self.0,
                _mm256_slli_epi32::<16>(other.0),
            )),
            Self(_mm256_blend_epi16::<0xaa>(
                _mm256_srli_epi32::<16>(self.0),
                other.0,
            )),
        ]
    }

    #[inline(always)]
    unsafe fn halves_mul_low(self, other: Self) -> Self {
        Self(_mm256_mullo_epi16(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn halves_mul_high_unsigned(self, other: Self) -> Self {
        Self(vpmulhuw_256(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn halves_sub(self, other: Self) -> Self {
        Self(_mm256_sub_epi16(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn halves_sub_mod(self, other: Self, modulus: Self) -> Self {
        let no_borrow = _mm256_cmpeq_epi16(_mm256_max_epu16(self.0, other.0), self.0);
        Self(_mm256_add_epi16(
            self.halves_sub(other).0,
            _mm256_andnot_si256(no_borrow, modulus.0),
        ))
    }

    #[inline(always)]
    unsafe fn prefetch(address: *const u32) {
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
struct Avx512(__m512i);

impl Vector for Avx512 {
    type Sums = __m512i;
    const WORDS: usize = 16;
    const MANY_REGISTERS: bool = true;

    #[inline(always)]
    unsafe fn splat(word: u32) -> Self {
        Self(_mm512_set1_epi32(word.cast_signed()))
    }

    #[inline(always)]
    unsafe fn xor(self, other: Self) -> Self {
        Self(_mm512_xor_si512(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn wrapping_add(self, other: Self) -> Self {
        Self(_mm512_add_epi32(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn sums(self) -> Self::Sums {
        self.0
    }

    #[inline(always)]
    unsafe fn multiply_add(sums: Self::Sums, a: Self, b: Self) -> Self::Sums {
        vpdpwssd(sums, a.0, b.0)
    }

    #[inline(always)]
    unsafe fn total(sums: Self::Sums) -> Self {
        Self(sums)
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        [
            Self(_mm512_mask_blend_epi16(
                0xaaaa_aaaa,
                self.0,
                _mm512_slli_epi32::<16>(other.0),
            )),
            Self(_mm512_mask_blend_epi16(
                0xaaaa_aaaa,
                _mm512_srli_epi32::<16>(self.0),
                other.0,
            )),
        ]
    }

    #[inline(always)]
    unsafe fn halves_mul_low(self, other: Self) -> Self {
        Self(_mm512_mullo_epi16(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn halves_mul_high_unsigned(self, other: Self) -> Self {
        Self(vpmulhuw_512(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn halves_sub(self, other: Self) -> Self {
        Self(_mm512_sub_epi16(self.0, other.0))
    }

    #[inline(always)]
    unsafe fn halves_sub_mod(self, other: Self, modulus: Self) -> Self {
        let difference = self.halves_sub(other).0;
        Self(_mm512_mask_add_epi16(
            difference,
            _mm512_cmplt_epu16_mask(self.0, other.0),
            difference,
            modulus.0,
        ))
    }

    #[inline(always)]
    unsafe fn prefetch(address: *const u32) {
        Avx2::prefetch(address);
    }
}
