//! The primitives in plain Rust: the meaning that every other back end must reproduce.

use std::array::from_fn;

use super::tiled::Vector;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Portable([u16; 8]);

impl Portable {
    #[inline(always)]
    fn zip(self, other: Self, f: impl Fn(u16, u16) -> u16) -> Self {
        Self(from_fn(|i| f(self.0[i], other.0[i])))
    }
}

impl Vector for Portable {
    type Sums = [i32; 4];
    const WORDS: usize = 4;

    #[inline(always)]
    unsafe fn splat(word: u32) -> Self {
        Self(bytemuck::cast([word; 4]))
    }

    #[inline(always)]
    unsafe fn xor(self, other: Self) -> Self {
        self.zip(other, |a, b| a ^ b)
    }

    #[inline(always)]
    unsafe fn wrapping_add(self, other: Self) -> Self {
        let [a, b]: [[u32; 4]; 2] = bytemuck::cast([self.0, other.0]);
        Self(bytemuck::cast::<[u32; 4], _>(from_fn(|i| {
            a[i].wrapping_add(b[i])
        })))
    }

    #[inline(always)]
    unsafe fn sums(self) -> [i32; 4] {
        bytemuck::cast(self.0)
    }

    #[inline(always)]
    unsafe fn multiply_add(sums: [i32; 4], a: Self, b: Self) -> [i32; 4] {
        let products: [i32; 8] =
            from_fn(|i| i32::from(a.0[i].cast_signed()) * i32::from(b.0[i].cast_signed()));
        from_fn(|i| sums[i].wrapping_add(products[2 * i].wrapping_add(products[2 * i + 1])))
    }

    #[inline(always)]
    unsafe fn total(sums: [i32; 4]) -> Self {
        Self(bytemuck::cast(sums))
    }

    #[inline(always)]
    unsafe fn interleave(self, other: Self) -> [Self; 2] {
        from_fn(|half| Self(from_fn(|i| [self, other][i % 2].0[i / 2 * 2 + half])))
    }

    #[inline(always)]
    unsafe fn halves_mul_low(self, other: Self) -> Self {
        self.zip(other, u16::wrapping_mul)
    }

    #[inline(always)]
    unsafe fn halves_mul_high_unsigned(self, other: Self) -> Self {
        self.zip(other, |a, b| ((u32::from(a) * u32::from(b)) >> 16) as u16)
    }

    #[inline(always)]
    unsafe fn halves_sub(self, other: Self) -> Self {
        self.zip(other, u16::wrapping_sub)
    }

    #[inline(always)]
    unsafe fn halves_sub_mod(self, other: Self, modulus: Self) -> Self {
        let borrowed = self.zip(other, |a, b| u16::from(a < b).wrapping_neg());
        self.zip(other, u16::wrapping_sub)
            .zip(borrowed.zip(modulus, |a, b| a & b), u16::wrapping_add)
    }
}
