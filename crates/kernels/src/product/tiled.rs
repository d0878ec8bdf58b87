//! The product's loops, written once over an instruction set's few primitives.
#![allow(unsafe_op_in_unsafe_fn)]

use super::{Form, LANES, Multiplier, SUM_OFFSET};

/// A vector of 32-bit words, each also read as two 16-bit halves.
///
/// Every method needs the implementor's CPU features.
pub(super) trait Vector: Copy {
    /// Running 32-bit sums, one for each word.
    type Sums: Copy;
    const WORDS: usize;
    /// Whether there are registers for sixteen `Sums`, rather than eight.
    const MANY_REGISTERS: bool = false;

    unsafe fn splat(word: u32) -> Self;
    unsafe fn xor(self, other: Self) -> Self;

    unsafe fn sums(self) -> Self::Sums;
    /// Adds to each sum the products of `a`'s signed halves with `b`'s.
    unsafe fn multiply_add(sums: Self::Sums, a: Self, b: Self) -> Self::Sums;
    unsafe fn total(sums: Self::Sums) -> Self;

    /// The low halves of `self` beside those of `other`, and likewise the high halves.
    unsafe fn interleave(self, other: Self) -> [Self; 2];
    unsafe fn halves_mul_low(self, other: Self) -> Self;
    unsafe fn halves_mul_high_unsigned(self, other: Self) -> Self;
    unsafe fn halves_sub(self, other: Self) -> Self;
    /// Like `halves_sub`, but adds `modulus` where the unsigned subtraction borrows.
    unsafe fn halves_sub_mod(self, other: Self, modulus: Self) -> Self;

    /// Hints that a line will soon be read. Any address is allowed.
    #[inline(always)]
    unsafe fn prefetch(_address: *const u32) {}
}

/// Two products, with all lengths in words.
pub(super) struct Job {
    pub rows: [*const u32; 2],
    pub lines: [*const u32; 2],
    pub out: *mut u32,
    pub stride: usize,
    pub pairs: usize,
    pub height: usize,
    pub form: Form,
}

const CACHE_LINE: usize = 16;
/// How far ahead of both operands to prefetch, in words.
const PREFETCH_DISTANCE: usize = 64 * LANES;

/// # Safety
/// The CPU has `V`'s features, and the job's pointers are valid for its lengths.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(multiplier: &Multiplier, job: &Job) {
    let mut row = 0;
    while row < job.height {
        row += match job.height - row {
            8.. if V::MANY_REGISTERS => band::<V, 8>(multiplier, job, row),
            4.. => band::<V, 4>(multiplier, job, row),
            2.. => band::<V, 2>(multiplier, job, row),
            _ => band::<V, 1>(multiplier, job, row),
        };
    }
}

/// Computes `ROWS` rows of both products, two vectors wide at a time, and returns `ROWS`.
#[inline(always)]
unsafe fn band<V: Vector, const ROWS: usize>(multiplier: &Multiplier, job: &Job, first_row: usize) -> usize {
    let both_halves = |half: u16| u32::from(half) * 0x1_0001;
    let prime = multiplier.field.prime();
    let offset = V::splat(SUM_OFFSET);
    let weights = V::splat(bytemuck::cast(multiplier.fold));
    // The last fold also adds a bias, which keeps the high half between zero and the prime.
    let (bias, centre) = match job.form {
        Form::Centred => (u32::from(prime / 2) << 16, prime / 2),
        Form::Reduced => (u32::from(prime) << 15, 0),
    };

    for lane in (0..LANES).step_by(2 * V::WORDS) {
        for product in 0..2 {
            let rows = job.rows[product].add(first_row * job.pairs);
            let mut sums = [[offset.sums(); 2]; ROWS];
            let mut pair = 0;
            loop {
                let fold_at = job.pairs.min(pair + multiplier.pairs_per_fold);
                loop {
                    let line = job.lines[product].add(pair * LANES + lane);
                    let columns = line.cast::<[V; 2]>().read();
                    for offset in (0..2 * V::WORDS).step_by(CACHE_LINE) {
                        V::prefetch(line.wrapping_add(PREFETCH_DISTANCE + offset));
                    }
                    V::prefetch(rows.wrapping_add(PREFETCH_DISTANCE + pair * ROWS));
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let entry = V::splat(rows.add(row * job.pairs + pair).read());
                        for (sum, column) in sums.iter_mut().zip(columns) {
                            *sum = V::multiply_add(*sum, column, entry);
                        }
                    }
                    pair += 1;
                    if pair == fold_at {
                        break;
                    }
                }
                if pair == job.pairs {
                    break;
                }
                for sum in sums.as_flattened_mut() {
                    *sum = V::multiply_add(offset.sums(), V::total(*sum).xor(offset), weights);
                }
            }

            for (row, sums) in sums.into_iter().enumerate() {
                for (side, sum) in sums.into_iter().enumerate() {
                    let out = job.out.add((first_row + row) * job.stride + lane).cast::<V>().add(side);
                    let folded =
                        V::total(V::multiply_add(V::splat(bias).sums(), V::total(sum).xor(offset), weights));
                    if product == 0 {
                        // Parked here until its partner is ready, so that one reduction serves both.
                        out.write_unaligned(folded);
                    } else {
                        let [low, high] = out.read_unaligned().interleave(folded);
                        let modulus = V::splat(both_halves(prime));
                        let multiple = low.halves_mul_low(V::splat(both_halves(multiplier.prime_inverse)));
                        let reduced =
                            high.halves_sub_mod(multiple.halves_mul_high_unsigned(modulus), modulus);
                        out.write_unaligned(reduced.halves_sub(V::splat(both_halves(centre))));
                    }
                }
            }
        }
    }
    ROWS
}
