//! Matrix products over a 16-bit field: the one kernel behind the scan and both transforms.
//!
//! Operands are centred residues, two to a 32-bit word, so that one instruction multiplies two
//! pairs and adds them to a 32-bit sum. Before a sum can overflow, whatever its operands, it is
//! *folded*: its halves are weighted by two small numbers, which shrinks it and multiplies it by a
//! known constant. The left operand is scaled beforehand to cancel those constants.

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(test)]
mod tests;
mod tiled;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::backend::Isa;
use crate::{Backend, Field, Secret};

/// How many columns a product has, on every back end.
pub const LANES: usize = 32;

/// Two 16-bit residues for each of [`LANES`] columns, the first in each word's low half.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [u32; LANES]);

/// Sums carry this offset, which lets a fold read their low half as signed.
const SUM_OFFSET: u32 = 0x8000;

/// Which representatives a product's results take.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// Nearest to zero, ready to be multiplied again.
    Centred,
    /// From zero to the prime.
    Reduced,
}

/// Multiplies matrices over one field on one back end.
#[derive(Clone, Copy)]
pub(crate) struct Multiplier {
    backend: Backend,
    field: Field,
    /// Small weights for a sum's low and high halves; the second is 2¹⁶ times the first.
    fold: [i16; 2],
    /// How many pairs of products fit in a sum on top of a folded one.
    pairs_per_fold: usize,
    /// 1/prime modulo 2¹⁶, for the closing Montgomery reduction.
    prime_inverse: u16,
}

/// The left operand of a product: rows of one width, centred and scaled.
pub(crate) struct Rows {
    pairs: usize,
    /// What each column is multiplied by as it is stored.
    scales: Vec<u16>,
    words: Secret<u32>,
}

/// One product: some rows times a matrix of [`LANES`] columns, whose rows are paired in lines.
pub(crate) type Product<'a> = (&'a [u32], &'a [Line]);

impl Multiplier {
    pub(crate) fn new(backend: Backend, field: Field) -> Self {
        let prime = field.prime();
        let weight = |fold: &[i16; 2]| i64::from(fold[0]) + i64::from(fold[1]).abs();
        let fold = (1..prime.min(512))
            .map(|low| [low, field.centre(field.reduce(u32::from(low) << 16))].map(u16::cast_signed))
            .min_by_key(weight)
            .expect("the prime is above 1");
        let room = i64::from(i32::MAX) - i64::from(SUM_OFFSET) - (weight(&fold) << 15);
        let pairs_per_fold = (room / (2 * i64::from(prime / 2).pow(2))) as usize;
        // Each Newton step doubles the number of correct low bits, from three.
        let prime_inverse =
            (0..3).fold(prime, |x, _| x.wrapping_mul(2u16.wrapping_sub(prime.wrapping_mul(x))));
        Self { backend, field, fold, pairs_per_fold, prime_inverse }
    }

    /// `count` rows of `width` zeros. Products with them come out multiplied by `factor`.
    pub(crate) fn rows(&self, count: usize, width: usize, factor: u16) -> Rows {
        let (field, pairs) = (self.field, width.div_ceil(2));
        let unfold = field.inverse(self.fold[0].cast_unsigned());
        let folds = pairs.div_ceil(self.pairs_per_fold);
        let scale = |column: usize| {
            let later_folds = folds - column / 2 / self.pairs_per_fold;
            field.mul(field.reduce(u32::from(factor) << 16), field.pow(unfold, later_folds))
        };
        Rows { pairs, scales: (0..width).map(scale).collect(), words: Secret::zeroed(count * pairs) }
    }

    /// The rows whose entries `entry(row, column)` gives.
    pub(crate) fn table(&self, count: usize, width: usize, entry: impl Fn(usize, usize) -> u16) -> Rows {
        let mut rows = self.rows(count, width, 1);
        for row in 0..count {
            self.set_row(&mut rows, row, &Secret::from_fn(width, |column| entry(row, column)));
        }
        rows
    }

    pub(crate) fn set_row(&self, rows: &mut Rows, row: usize, values: &[u16]) {
        let field = self.field;
        let target = &mut rows.words.view_mut()[2 * row * rows.pairs..][..values.len()];
        self.backend
            .combine(target, values, &rows.scales, |_, value, scale| field.centre(field.mul(value, scale)));
    }

    /// Computes two products of one height. Row `r` of the first goes to the low halves of
    /// `out[r * stride]`, and of the second to its high halves.
    #[inline]
    pub(crate) fn multiply(
        &self,
        products: [Product<'_>; 2],
        form: Form,
        out: &mut [impl Pod],
        stride: usize,
    ) {
        let out: &mut [[u32; LANES]] = bytemuck::cast_slice_mut(out);
        let [(first_rows, first_lines), (second_rows, second_lines)] = products;
        let (pairs, height) = (first_lines.len(), first_rows.len() / first_lines.len());
        assert!(second_lines.len() == pairs && second_rows.len() == first_rows.len());
        assert!(
            height
                .checked_sub(1)
                .and_then(|last| last.checked_mul(stride))
                .is_some_and(|last| last < out.len())
        );
        let job = tiled::Job {
            rows: [first_rows.as_ptr(), second_rows.as_ptr()],
            lines: [first_lines.as_ptr().cast(), second_lines.as_ptr().cast()],
            out: out.as_mut_ptr().cast(),
            stride: stride * LANES,
            pairs,
            height,
            form,
        };
        // SAFETY: the assertions above put the job in bounds, and a `Backend` proves its features.
        unsafe {
            match self.backend.isa() {
                Isa::Portable => tiled::multiply::<portable::Portable>(self, &job),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2 => x86::multiply_avx2(self, &job),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512 => x86::multiply_avx512(self, &job),
                #[cfg(target_arch = "aarch64")]
                Isa::Neon => tiled::multiply::<neon::Neon>(self, &job),
            }
        }
    }
}

impl Rows {
    pub(crate) fn get(&self, rows: Range<usize>) -> &[u32] {
        &self.words[rows.start * self.pairs..rows.end * self.pairs]
    }
}
