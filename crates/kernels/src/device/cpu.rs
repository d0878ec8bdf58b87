//! The steps on a CPU, which other devices are checked against.

use std::convert::Infallible;

use super::{Affine, Device, Fraction, MOST_TERMS, Parcel, SQUARE, SQUARE_LINES, Span, Term};
use crate::{Field, Kernel, LANES, Line, Prg, Secret, transpose};

type Words = Secret<u32>;

impl Span for [u32] {
    fn words(&self) -> usize {
        self.len()
    }
}

impl Fraction {
    /// The fractional part of the product with a 16-bit `factor`, short by under two units of 2⁻³².
    #[inline(always)]
    fn times(self, factor: u32) -> u32 {
        factor
            .wrapping_mul(self.high)
            .wrapping_add(factor.wrapping_mul(self.low.into()) >> 16)
    }
}

fn halves(words: &[u32]) -> &[u16] {
    bytemuck::cast_slice(words)
}

fn halves_mut(words: &mut [u32]) -> &mut [u16] {
    bytemuck::cast_slice_mut(words)
}

impl Device for Kernel {
    type Span = [u32];
    type Buffer = Words;
    type Error = Infallible;
    const IS_CARD: bool = false;

    fn zeros(&self, words: usize) -> Words {
        Words::zeroed(words)
    }

    fn placeholder(&self, words: usize) -> Words {
        Words::zeroed(words)
    }

    fn copy(&self, source: &[u32]) -> Words {
        source.into()
    }

    fn upload(&self, words: Words) -> Words {
        words
    }

    fn download(&self, buffer: Words) -> Result<Words, Infallible> {
        Ok(buffer)
    }

    fn export(&self, buffer: Words) -> Result<Parcel, Infallible> {
        Ok(Box::new(buffer))
    }

    fn import(&self, parcel: Parcel) -> Option<Words> {
        Some(*parcel.downcast().ok()?)
    }

    fn uniform(&self, prg: &mut Prg, words: usize) -> Words {
        prg.uniform(words)
    }

    fn uniform_twice(&self, prg: &mut Prg, words: [usize; 2]) -> [Words; 2] {
        words.map(|words| prg.uniform(words))
    }

    fn below(&self, prg: &mut Prg, bound: u16, words: usize) -> Words {
        let mut residues = Words::zeroed(words);
        prg.fill_below(bound, residues.view_mut());
        residues
    }

    fn sums(&self, sums: &[&[Term<'_, [u32]>]]) -> Words {
        let len = |terms: &[Term<'_, [u32]>]| terms[0].factors()[0].len();
        let mut results = Words::zeroed(sums.iter().map(|terms| len(terms)).sum());
        let mut rest = &mut results[..];
        for terms in sums {
            let sum = rest
                .split_off_mut(..len(terms))
                .expect("there is room for each");
            match terms.len() {
                1 => sum_of::<1>(*self, sum, terms),
                2 => sum_of::<2>(*self, sum, terms),
                3 => sum_of::<3>(*self, sum, terms),
                4 => sum_of::<4>(*self, sum, terms),
                5 => sum_of::<5>(*self, sum, terms),
                MOST_TERMS => sum_of::<MOST_TERMS>(*self, sum, terms),
                count => panic!("a sum of {count} terms"),
            }
        }
        results
    }

    fn add(&self, field: Field, target: &mut [u32], source: &[u32]) {
        self.update(halves_mut(target), halves(source), |a, b| field.add(a, b));
    }

    fn subtract(&self, field: Field, target: &mut [u32], source: &[u32]) {
        self.update(halves_mut(target), halves(source), |a, b| field.sub(a, b));
    }

    fn narrow(&self, residues: &[u32]) -> Words {
        let mut bytes = Words::zeroed(residues.len() / 2);
        self.update(bytes.view_mut::<u8>(), halves(residues), |_, residue| {
            residue as u8
        });
        bytes
    }

    fn widen(&self, bytes: &[u32]) -> Words {
        let mut residues = Words::zeroed(2 * bytes.len());
        self.update(
            residues.view_mut::<u16>(),
            bytemuck::cast_slice(bytes),
            |_, byte: u8| byte.into(),
        );
        residues
    }

    fn above(&self, pairs: &[u32], limit: u16) -> Words {
        let mut bits = Words::zeroed(pairs.len() / SQUARE_LINES);
        self.run(
            #[inline(always)]
            || {
                for (words, square) in bits
                    .view_mut::<[u32; LANES]>()
                    .iter_mut()
                    .zip(pairs.as_chunks::<SQUARE>().0)
                {
                    let mut gathered = [0; LANES];
                    for line in square.as_chunks::<LANES>().0 {
                        for (word, pair) in gathered.iter_mut().zip(line) {
                            *word =
                                *word >> 1 | u32::from(limit).wrapping_sub(pair >> 16) & 1 << 31;
                        }
                    }
                    *words = gathered;
                }
            },
        );
        bits
    }

    fn complement(&self, modulus: u16, residues: &mut [u32], bits: &[u32]) {
        with_bits(*self, halves_mut(residues), [bits], |residue, [bit]| {
            bit.wrapping_sub(residue)
                .wrapping_add(modulus & u16::from(bit < residue).wrapping_neg())
        });
    }

    fn either(&self, modulus: u16, is_second: bool, dealt: &mut [u32], bits: [&[u32]; 4]) {
        let second_mask = u16::from(is_second);
        with_bits(
            *self,
            halves_mut(dealt),
            bits,
            |dealt, [own, pad, sent, received]| {
                // The first holder's term is own·received, and the second's is ±pad·received.
                let factor = own ^ second_mask & (own ^ pad);
                let own_term = negate_if(factor & received, second_mask & sent);
                let dealt_term = negate_if(dealt, sent ^ received);
                (2 * modulus)
                    .wrapping_add(own)
                    .wrapping_sub(own_term)
                    .wrapping_sub(dealt_term)
            },
        );
    }

    fn fractions(
        &self,
        weights: [Fraction; 2],
        [firsts, seconds]: [&[u32]; 2],
        mut addends: Words,
        subtracts: bool,
    ) -> Words {
        let sign = if subtracts { u32::MAX } else { 1 };
        let term =
            move |side: usize, pair: u32| weights[side].times((pair & 0xffff) + (pair >> 16));
        self.combine(&mut addends, firsts, seconds, |addend, first, second| {
            let own = term(0, first).wrapping_add(term(1, second));
            own.wrapping_add(addend.wrapping_mul(sign))
        });
        addends
    }

    fn planes(&self, function: &Affine, pairs: &[u32], wraps: &[u32]) -> Words {
        let Affine {
            weights: [low, high, wrap],
            offset,
            width,
        } = *function;
        let len = pairs.len() / SQUARE_LINES;
        let mut planes = Words::zeroed(width * len);
        let mut square = Secret::<Line>::zeroed(SQUARE_LINES);
        let square = &mut square.view_mut::<[[u32; LANES]; SQUARE_LINES]>()[0];
        self.run(
            #[inline(always)]
            || {
                for (index, (pairs, wraps)) in pairs
                    .as_chunks::<SQUARE>()
                    .0
                    .iter()
                    .zip(halves(wraps).as_chunks::<SQUARE>().0)
                    .enumerate()
                {
                    for ((fraction, &pair), &wraps) in
                        square.as_flattened_mut().iter_mut().zip(pairs).zip(wraps)
                    {
                        let terms = low
                            .times(pair & 0xffff)
                            .wrapping_add(high.times(pair >> 16));
                        *fraction = terms
                            .wrapping_add(wrap.times(wraps.into()))
                            .wrapping_add(offset);
                    }
                    transpose(square);
                    for (plane, bits) in square[32 - width..].iter().enumerate() {
                        planes[plane * len + index * LANES..][..LANES].copy_from_slice(bits);
                    }
                }
            },
        );
        planes
    }

    fn lines(&self, bits: &[u32], lines: &[Option<usize>]) -> Words {
        let mut by_line = Words::from(bits);
        by_line
            .view_mut::<[[u32; 1]; 32]>()
            .iter_mut()
            .for_each(transpose);
        Words::from_fn(lines.len(), |index| {
            lines[index].map_or(0, |line| by_line[line])
        })
    }
}

/// Sets `sum` to the XOR of `N` terms, in one pass.
fn sum_of<const N: usize>(kernel: Kernel, sum: &mut [u32], terms: &[Term<'_, [u32]>]) {
    let factors: [[&[u32]; 2]; N] = std::array::from_fn(|term| terms[term].factors());
    kernel.run(
        #[inline(always)]
        move || {
            // This also tells the compiler that the loop needs no checks.
            for [x, y] in factors {
                assert!(x.len() == sum.len() && y.len() == sum.len());
            }
            for (index, word) in sum.iter_mut().enumerate() {
                let mut total = 0;
                for [x, y] in factors {
                    total ^= x[index] & y[index];
                }
                *word = total;
            }
        },
    );
}

/// -value if the bit is set, modulo 2¹⁶, without a branch.
#[inline(always)]
fn negate_if(value: u16, bit: u16) -> u16 {
    (value ^ bit.wrapping_neg()).wrapping_add(bit)
}

/// Sets each value to `f` of itself and its bit in each of `vectors`.
#[inline(always)]
fn with_bits<const N: usize>(
    kernel: Kernel,
    values: &mut [u16],
    vectors: [&[u32]; N],
    f: impl Fn(u16, [u16; N]) -> u16,
) {
    kernel.run(
        #[inline(always)]
        move || {
            // Half a square at a time, so that the bits too fit 16-bit lanes.
            for (index, lines) in values
                .as_chunks_mut::<{ SQUARE / 2 }>()
                .0
                .iter_mut()
                .enumerate()
            {
                let mut halves = [[0u16; LANES]; N];
                for (halves, vector) in halves.iter_mut().zip(vectors) {
                    for (half, word) in halves.iter_mut().zip(&vector[index / 2 * LANES..][..LANES])
                    {
                        *half = (word >> (index % 2 * 16)) as u16;
                    }
                }
                for (shift, line) in lines.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                    for (lane, value) in line.iter_mut().enumerate() {
                        let mut bits = [0; N];
                        for (bit, halves) in bits.iter_mut().zip(&halves) {
                            *bit = halves[lane] >> (shift & 15) & 1;
                        }
                        *value = f(*value, bits);
                    }
                }
            }
        },
    );
}
