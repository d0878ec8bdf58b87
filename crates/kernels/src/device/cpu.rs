//! The steps on a CPU, which other devices are checked against.

use super::{Affine, BLOCK, BLOCK_LINES, Device, Fraction, Span};
use crate::{Backend, Field, LANES, Line, Prg, Secret, transpose};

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
        factor.wrapping_mul(self.high).wrapping_add(factor.wrapping_mul(self.low.into()) >> 16)
    }
}

fn halves(words: &[u32]) -> &[u16] {
    bytemuck::cast_slice(words)
}

fn halves_mut(words: &mut [u32]) -> &mut [u16] {
    bytemuck::cast_slice_mut(words)
}

impl Device for Backend {
    type Span = [u32];
    type Buffer = Words;

    fn zeros(&self, words: usize) -> Words {
        Words::zeroed(words)
    }

    fn copy(&self, source: &[u32]) -> Words {
        source.into()
    }

    fn upload(&self, words: Words) -> Words {
        words
    }

    fn download(&self, buffer: Words) -> Result<Words, String> {
        Ok(buffer)
    }

    fn uniform(&self, prg: &mut Prg, words: usize) -> Words {
        prg.uniform(words)
    }

    fn below(&self, prg: &mut Prg, bound: u16, words: usize) -> Words {
        let mut residues = Words::zeroed(words);
        prg.fill_below(bound, residues.view_mut());
        residues
    }

    fn xor(&self, target: &mut [u32], source: &[u32]) {
        self.update(target, source, |a, b| a ^ b);
    }

    fn xor_product(&self, target: &mut [u32], x: &[u32], y: &[u32]) {
        self.combine(target, x, y, |sum, x, y| sum ^ x & y);
    }

    fn add(&self, field: Field, target: &mut [u32], source: &[u32]) {
        self.update(halves_mut(target), halves(source), |a, b| field.add(a, b));
    }

    fn subtract(&self, field: Field, target: &mut [u32], source: &[u32]) {
        self.update(halves_mut(target), halves(source), |a, b| field.sub(a, b));
    }

    fn narrow(&self, residues: &[u32]) -> Words {
        let mut bytes = Words::zeroed(residues.len() / 2);
        self.update(bytes.view_mut::<u8>(), halves(residues), |_, residue| residue as u8);
        bytes
    }

    fn widen(&self, bytes: &[u32]) -> Words {
        let mut residues = Words::zeroed(2 * bytes.len());
        self.update(residues.view_mut::<u16>(), bytemuck::cast_slice(bytes), |_, byte: u8| byte.into());
        residues
    }

    fn above(&self, counts: &[u32], limit: u16) -> Words {
        let mut bits = Words::zeroed(counts.len() / BLOCK_LINES);
        self.run(
            #[inline(always)]
            || {
                for (words, block) in
                    bits.view_mut::<[u32; LANES]>().iter_mut().zip(counts.as_chunks::<BLOCK>().0)
                {
                    let mut gathered = [0; LANES];
                    for line in block.as_chunks::<LANES>().0 {
                        for (word, pair) in gathered.iter_mut().zip(line) {
                            *word = *word >> 1 | u32::from(limit).wrapping_sub(pair >> 16) & 1 << 31;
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
            bit.wrapping_sub(residue).wrapping_add(modulus & u16::from(bit < residue).wrapping_neg())
        });
    }

    fn either(&self, modulus: u16, is_second: bool, dealt: &mut [u32], bits: [&[u32]; 4]) {
        // The OR is the first + the second - their product. Twice the modulus keeps it positive.
        let second = u16::from(is_second);
        with_bits(*self, halves_mut(dealt), bits, |dealt, [own, pad, sent, received]| {
            let negate_if = |value: u16, bit: u16| (value ^ bit.wrapping_neg()).wrapping_add(bit);
            let own_term = negate_if(received & (own ^ second & (own ^ pad)), second & sent);
            (2 * modulus)
                .wrapping_add(own)
                .wrapping_sub(own_term)
                .wrapping_sub(negate_if(dealt, sent ^ received))
        });
    }

    fn planes(&self, function: &Affine, counts: &[u32], wraps: &[u32]) -> Words {
        let (Affine { weights: [dot, overlap, wrap], offset, width }, len) =
            (*function, counts.len() / BLOCK_LINES);
        let mut planes = Words::zeroed(width * len);
        let mut block = Secret::<Line>::zeroed(BLOCK_LINES);
        let block = &mut block.view_mut::<[[u32; LANES]; BLOCK_LINES]>()[0];
        self.run(
            #[inline(always)]
            || {
                for (index, (counts, wraps)) in
                    counts.as_chunks::<BLOCK>().0.iter().zip(halves(wraps).as_chunks::<BLOCK>().0).enumerate()
                {
                    for ((fraction, &pair), &wraps) in
                        block.as_flattened_mut().iter_mut().zip(counts).zip(wraps)
                    {
                        let terms = dot.times(pair & 0xffff).wrapping_add(overlap.times(pair >> 16));
                        *fraction = terms.wrapping_add(wrap.times(wraps.into())).wrapping_add(offset);
                    }
                    transpose(block);
                    for (plane, bits) in block[32 - width..].iter().enumerate() {
                        planes[plane * len + index * LANES..][..LANES].copy_from_slice(bits);
                    }
                }
            },
        );
        planes
    }

    fn lines(&self, bits: &[u32], lines: &[Option<usize>]) -> Words {
        let mut by_line = Words::from(bits);
        by_line.view_mut::<[[u32; 1]; 32]>().iter_mut().for_each(transpose);
        Words::from_fn(lines.len(), |index| lines[index].map_or(0, |line| by_line[line]))
    }
}

/// Sets each value to `f` of itself and its bit in each of `vectors`.
#[inline(always)]
fn with_bits<const N: usize>(
    backend: Backend,
    values: &mut [u16],
    vectors: [&[u32]; N],
    f: impl Fn(u16, [u16; N]) -> u16,
) {
    backend.run(
        #[inline(always)]
        move || {
            // Half a block at a time, so that the bits too fit 16-bit lanes.
            for (index, lines) in values.as_chunks_mut::<{ BLOCK / 2 }>().0.iter_mut().enumerate() {
                let mut halves = [[0u16; LANES]; N];
                for (halves, vector) in halves.iter_mut().zip(vectors) {
                    for (half, word) in halves.iter_mut().zip(&vector[index / 2 * LANES..][..LANES]) {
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
