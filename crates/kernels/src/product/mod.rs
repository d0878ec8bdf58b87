//! Matrix products over a 16-bit field: the one kernel behind the scan and both transforms.
//!
//! Operands are centred residues, two to a 32-bit word, so that one instruction multiplies two
//! pairs and adds them to a 32-bit sum. Before a sum can overflow, whatever its operands, it is
//! *folded*: its halves are weighted by two small numbers, which shrinks it, and shifts and
//! scales it by known constants. Each sum's start and the left operand's scale cancel those.

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(test)]
mod tests;
mod tiled;
#[cfg(target_arch = "x86_64")]
mod x86;

use bytemuck::{Pod, Zeroable};

use crate::kernel::Isa;
use crate::{Field, Kernel, Secret};

/// How many columns a product has, on every back end.
pub const LANES: usize = 32;

/// Two 16-bit residues for each of [`LANES`] columns, the first in each word's low half.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [u32; LANES]);

/// A fold flips this bit to read a sum's low half as signed, which takes this much off the sum.
const LOW_SIGN: u32 = 0x8000;

/// Which representatives a product's results take.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// Near enough to zero to be multiplied again.
    Small,
    /// From zero to the prime.
    Reduced,
}

/// Multiplies matrices over one field on one back end.
#[derive(Clone, Copy)]
pub(crate) struct Multiplier {
    kernel: Kernel,
    field: Field,
    /// Small weights for a sum's low and high halves; the second is 2¹⁶ times the first.
    fold: [i16; 2],
    /// How many pairs of products fit in a sum on top of a folded one.
    pairs_per_fold: usize,
    /// Whether the prime is so near 2¹⁶ that only the very nearest representative is small enough.
    is_tight: bool,
    /// 1/prime modulo 2¹⁶, for the closing Montgomery reduction.
    prime_inverse: u16,
}

/// Left operands: matrices of one shape, centred and scaled. Each lies pair by pair, so that a
/// product finds neighbouring rows' entries side by side.
pub(crate) struct Rows {
    height: usize,
    pairs: usize,
    /// What each column is multiplied by as it is stored.
    scales: Vec<u16>,
    /// What each sum starts from.
    start: u32,
    words: Secret<u32>,
}

/// One product: a left operand by its number, times a matrix of [`LANES`] columns whose rows are
/// paired in lines.
pub(crate) type Product<'a> = (usize, &'a [Line]);

/// How a pair of products is repeated, and where the results go. Steps count lines.
#[derive(Clone, Copy)]
pub(crate) struct Steps {
    pub repeats: usize,
    /// From one repeat's right operands to the next's.
    pub input: usize,
    /// From one repeat's results to the next's.
    pub output: usize,
    /// From one row of results to the next.
    pub row: usize,
}

impl Steps {
    pub fn once(row: usize) -> Self {
        Self {
            repeats: 1,
            input: 0,
            output: 0,
            row,
        }
    }
}

impl Multiplier {
    pub(crate) fn new(kernel: Kernel, field: Field) -> Self {
        let prime = field.prime();
        let weight = |fold: &[i16; 2]| i64::from(fold[0]) + i64::from(fold[1]).abs();
        let fold = (1..prime.min(512))
            .map(|low| {
                [low, field.centre(field.reduce(u32::from(low) << 16))].map(u16::cast_signed)
            })
            .min_by_key(weight)
            .expect("the prime is above 1");
        let half = i64::from(prime / 2);
        let slack = weight(&fold) / 2 + 1;
        let room = i64::from(i32::MAX) - (weight(&fold) << 15).max(prime.into());
        let loosely = room / (2 * half * (half + slack));
        let is_tight = half + slack > i64::from(i16::MAX) || loosely == 0;
        let pairs_per_fold = if is_tight {
            room / (2 * half * half)
        } else {
            loosely
        } as usize;
        // Each Newton step doubles the number of correct low bits, from three.
        let prime_inverse = (0..3).fold(prime, |x, _| {
            x.wrapping_mul(2u16.wrapping_sub(prime.wrapping_mul(x)))
        });
        Self {
            kernel,
            field,
            fold,
            pairs_per_fold,
            is_tight,
            prime_inverse,
        }
    }

    /// `count` matrices of zeros. Products with them come out multiplied by `factor`.
    pub(crate) fn rows(&self, count: usize, [height, width]: [usize; 2], factor: u16) -> Rows {
        let field = self.field;
        let pairs = width.div_ceil(2);
        let unfold = field.inverse(self.fold[0].cast_unsigned());
        let folds = pairs.div_ceil(self.pairs_per_fold);
        let scale = |column: usize| {
            let later_folds = folds - column / 2 / self.pairs_per_fold;
            field.mul(
                field.reduce(u32::from(factor) << 16),
                field.pow(unfold, later_folds),
            )
        };
        // Working back from the reduction, which adds half the prime to the high half.
        let lifted = field.sub(0, field.reduce(u32::from(field.prime() / 2) << 16));
        let start = (0..folds).fold(lifted, |after, _| {
            field.add(field.mul(after, unfold), field.reduce(LOW_SIGN))
        });
        Rows {
            height,
            pairs,
            scales: (0..width).map(scale).collect(),
            start: start.into(),
            words: Secret::zeroed(count * height * pairs),
        }
    }

    /// The one matrix whose entries `entry(row, column)` gives.
    pub(crate) fn table(
        &self,
        height: usize,
        width: usize,
        entry: impl Fn(usize, usize) -> u16,
    ) -> Rows {
        let mut rows = self.rows(1, [height, width], 1);
        let entries = Secret::from_fn(height * width, |at| entry(at / width, at % width));
        self.set(&mut rows, 0, entries.chunks(width));
        rows
    }

    /// Fills one of the matrices, row by row.
    pub(crate) fn set<'a>(
        &self,
        rows: &mut Rows,
        number: usize,
        values: impl Iterator<Item = &'a [u16]>,
    ) {
        let field = self.field;
        let size = rows.height * rows.pairs;
        let mut scaled = Secret::<u32>::zeroed(rows.pairs);
        for (row, values) in values.enumerate() {
            self.kernel.combine(
                &mut scaled.view_mut()[..values.len()],
                values,
                &rows.scales,
                |_, value, scale| field.centre(field.mul(value, scale)),
            );
            for (entries, &pair) in rows.words[number * size..][..size]
                .chunks_exact_mut(rows.height)
                .zip(&*scaled)
            {
                entries[row] = pair;
            }
        }
    }

    /// Computes two products. The first goes to the low halves of `out`, and the second to the high.
    /// `line_sums` get the sum of each right operand's lines, just as they were read.
    #[inline]
    pub(crate) fn multiply(
        &self,
        rows: &Rows,
        products: [Product<'_>; 2],
        form: Form,
        out: &mut [impl Pod],
        steps: Steps,
        line_sums: Option<&mut [Line; 2]>,
    ) {
        let &Rows {
            height,
            pairs,
            start,
            ..
        } = rows;
        let last = |count: usize, step: usize| count.strict_sub(1).strict_mul(step);
        let out: &mut [[u32; LANES]] = bytemuck::cast_slice_mut(out);
        assert!(
            pairs > 0
                && last(steps.repeats, steps.output).strict_add(last(height, steps.row))
                    < out.len()
        );
        let job = tiled::Job {
            rows: products.map(|(number, _)| {
                rows.words[number * height * pairs..][..height * pairs].as_ptr()
            }),
            lines: products.map(|(_, lines)| {
                lines[..last(steps.repeats, steps.input).strict_add(pairs)]
                    .as_ptr()
                    .cast()
            }),
            out: out.as_mut_ptr().cast(),
            line_sums: line_sums.map_or(std::ptr::null_mut(), |sums| sums.as_mut_ptr().cast()),
            steps,
            start,
            pairs,
            height,
            form,
        };
        // SAFETY: the assertions above put the job in bounds, and a `Kernel` proves its features.
        unsafe {
            match self.kernel.isa() {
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
