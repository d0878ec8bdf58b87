//! The product's loops, written once over an instruction set's few primitives.
#![allow(unsafe_op_in_unsafe_fn)]

use super::{Form, LANES, LOW_SIGN, Multiplier, Steps};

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
    unsafe fn wrapping_add(self, other: Self) -> Self;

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

/// Two products, repeated.
pub(super) struct Job {
    pub rows: [*const u32; 2],
    pub lines: [*const u32; 2],
    pub out: *mut u32,
    /// Null, or a line for each product, which gets the sum of its right operand's lines.
    pub line_sums: *mut u32,
    pub steps: Steps,
    pub start: u32,
    pub pairs: usize,
    pub height: usize,
    pub form: Form,
}

const CACHE_LINE: usize = 16;
/// How far ahead of the right operand to prefetch, in words.
const PREFETCH_DISTANCE: usize = 64 * LANES;

/// # Safety
/// The CPU has `V`'s features, and the job's pointers are valid for its lengths.
#[inline(always)]
pub(super) unsafe fn multiply<V: Vector>(multiplier: &Multiplier, job: &Job) {
    let mut row = 0;
    if !job.line_sums.is_null() {
        // The first band waits on memory, so the additions cost it next to nothing.
        row += tallest_band::<V, true>(multiplier, job, row);
    }
    while row < job.height {
        row += tallest_band::<V, false>(multiplier, job, row);
    }
}

/// Computes as many rows from `row` on as suit the registers, and returns how many.
#[inline(always)]
unsafe fn tallest_band<V: Vector, const SUM_LINES: bool>(
    multiplier: &Multiplier,
    job: &Job,
    row: usize,
) -> usize {
    match job.height - row {
        8.. if V::MANY_REGISTERS => band::<V, 8, 2, SUM_LINES>(multiplier, job, row),
        5 | 9.. => band::<V, 5, 2, SUM_LINES>(multiplier, job, row),
        4.. => band::<V, 4, 2, SUM_LINES>(multiplier, job, row),
        3 => band::<V, 3, 2, SUM_LINES>(multiplier, job, row),
        // Few rows wait on memory, which is quickest read in order.
        2 if 4 * V::WORDS == LANES => band::<V, 2, 4, SUM_LINES>(multiplier, job, row),
        1 if 4 * V::WORDS == LANES => band::<V, 1, 4, SUM_LINES>(multiplier, job, row),
        2 => band::<V, 2, 2, SUM_LINES>(multiplier, job, row),
        _ => band::<V, 1, 2, SUM_LINES>(multiplier, job, row),
    }
}

/// Computes `ROWS` rows of both products, `WIDTH` vectors at a time, and returns `ROWS`.
#[inline(always)]
unsafe fn band<V: Vector, const ROWS: usize, const WIDTH: usize, const SUM_LINES: bool>(
    multiplier: &Multiplier,
    job: &Job,
    first_row: usize,
) -> usize {
    let &Job {
        pairs,
        height,
        steps,
        start,
        ..
    } = job;
    let &Multiplier {
        field,
        fold,
        pairs_per_fold,
        is_tight,
        prime_inverse,
        ..
    } = multiplier;
    let halves = |half: u16| V::splat(u32::from(half) * 0x1_0001);
    let modulus = field.prime();
    let half = field.prime() / 2;
    let stride = steps.row * LANES;

    for pass in 0..2 * steps.repeats * LANES / (WIDTH * V::WORDS) {
        let product = pass % 2;
        let words = pass / 2 * WIDTH * V::WORDS;
        let repeat = words / LANES;
        let lane = words % LANES;
        let mut entries = job.rows[product].add(first_row);
        let mut line = job.lines[product].add(repeat * steps.input * LANES + lane);
        let end = line.wrapping_add(pairs * LANES);
        let mut sums = [[V::splat(start).sums(); WIDTH]; ROWS];
        let mut line_sum = [V::splat(0); WIDTH];
        loop {
            let fold_at = end.min(line.wrapping_add(pairs_per_fold * LANES));
            loop {
                let columns = line.cast::<[V; WIDTH]>().read();
                for word in (0..WIDTH * V::WORDS).step_by(CACHE_LINE) {
                    V::prefetch(line.wrapping_add(PREFETCH_DISTANCE + word));
                }
                if SUM_LINES {
                    for (sum, column) in line_sum.iter_mut().zip(columns) {
                        *sum = sum.wrapping_add(column);
                    }
                }
                for (row, sums) in sums.iter_mut().enumerate() {
                    let entry = V::splat(entries.add(row).read());
                    for (sum, column) in sums.iter_mut().zip(columns) {
                        *sum = V::multiply_add(*sum, column, entry);
                    }
                }
                (line, entries) = (line.wrapping_add(LANES), entries.wrapping_add(height));
                if line == fold_at {
                    break;
                }
            }
            for sum in sums.as_flattened_mut() {
                let signed = V::total(*sum).xor(V::splat(LOW_SIGN));
                *sum = V::multiply_add(V::splat(0).sums(), signed, V::splat(bytemuck::cast(fold)));
            }
            if line == end {
                break;
            }
        }

        if SUM_LINES {
            job.line_sums
                .add(product * LANES + lane)
                .cast::<[V; WIDTH]>()
                .write(line_sum);
        }

        let out = job
            .out
            .add(repeat * steps.output * LANES + first_row * stride + lane);
        macro_rules! finish {
            (|$high:ident, $multiple:ident| $result:expr) => {
                for (row, sums) in sums.into_iter().enumerate() {
                    for (side, sum) in sums.into_iter().enumerate() {
                        let out = out.add(row * stride).cast::<V>().add(side);
                        let [low, high] = out.read_unaligned().interleave(V::total(sum));
                        let $high = high.halves_sub(halves(half.wrapping_neg()));
                        let $multiple = low
                            .halves_mul_low(halves(prime_inverse))
                            .halves_mul_high_unsigned(halves(modulus));
                        out.write_unaligned($result);
                    }
                }
            };
        }
        match job.form {
            // Parked here until its partner is ready, so that one reduction serves both.
            _ if product == 0 => {
                for (row, sums) in sums.into_iter().enumerate() {
                    for (side, sum) in sums.into_iter().enumerate() {
                        out.add(row * stride)
                            .cast::<V>()
                            .add(side)
                            .write_unaligned(V::total(sum));
                    }
                }
            }
            Form::Reduced => {
                finish!(|high, multiple| high.halves_sub_mod(multiple, halves(modulus)))
            }
            Form::Small if is_tight => finish!(|high, multiple| high
                .halves_sub_mod(multiple, halves(modulus))
                .halves_sub_mod(halves(half + 1), halves(modulus))
                .halves_sub(halves(half))),
            Form::Small => finish!(|high, multiple| high.halves_sub(multiple)),
        }
    }
    ROWS
}
