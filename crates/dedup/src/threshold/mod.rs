//! Exact comparisons of shared counts.
//!
//! The input is three-party additive shares modulo p of two counts per comparison: `dot`, which is
//! agreeing bits less differing ones, and `overlap`, the stored mask bits in common. To find the
//! sign of a value shared modulo m, each holder writes its share as a fraction of m in 32-bit fixed
//! point, where wrapping is reduction, and a ripple carry adds just enough of the top bits.
//!
//! Comparisons come in blocks of 32 lines. Within a block, bit `line` of word `lane` stands for one.

use veilmatch_kernels::{Field, LANES, Line, Secret, transpose};
use veilmatch_templates::Proportion;

use crate::Parameters;
use crate::circuit::{Circuit, Role};
use crate::link::{Error, Words};

/// Lines that are bit-sliced together. Inputs are whole blocks.
pub(crate) const BLOCK_LINES: usize = 32;
const BLOCK: usize = BLOCK_LINES * LANES;

/// A public multiple of 1/modulus, to 48 bits.
#[derive(Clone, Copy)]
struct Fraction {
    high: u32,
    low: u16,
}

impl Fraction {
    fn new(numerator: i64, modulus: i64) -> Self {
        let fixed = (i128::from(numerator.rem_euclid(modulus)) << 48) / i128::from(modulus);
        Self { high: (fixed >> 16) as u32, low: fixed as u16 }
    }

    /// The fractional part of the product with a 16-bit `factor`, short by under two units of 2⁻³².
    #[inline(always)]
    fn times(self, factor: u32) -> u32 {
        factor.wrapping_mul(self.high).wrapping_add(factor.wrapping_mul(self.low.into()) >> 16)
    }
}

/// An affine function of `dot`, `overlap` and the overlap's wraps, whose sign is wanted.
pub(crate) struct Form {
    weights: [Fraction; 3],
    /// What the first holder adds.
    offset: u32,
    /// How many top bits are summed.
    width: usize,
}

impl Form {
    /// The most by which the holders' six products and the constant fall short, together.
    const ROUNDING: u64 = 13;

    /// The value must be at least -modulus/2 and at most modulus/2 - 3/2.
    fn new(modulus: i64, weights: [i64; 3], constant: i64) -> Self {
        // Truncation loses under two units and rounding a little more. Adding one unit and that
        // little keeps zero non-negative; one step of the value must outweigh it to keep -1 negative.
        let slack = |width: usize| (1 << (32 - width)) + Self::ROUNDING;
        let width = (2..32)
            .find(|&width| slack(width) * modulus.unsigned_abs() < 1 << 32)
            .expect("a modulus below 2²⁶");
        let offset = Fraction::new(constant, modulus).high.wrapping_add(slack(width) as u32);
        Self { weights: weights.map(|weight| Fraction::new(weight, modulus)), offset, width }
    }

    /// Negative where the overlap is below `minimum`, which is at least 1.
    pub fn short_of(field: Field, minimum: usize) -> Self {
        Self::new(field.prime().into(), [0, 1, 0], -(minimum as i64))
    }
}

/// The test `differing < t · common`, with the minimum overlap.
pub(crate) struct Threshold {
    field: Field,
    /// The denominator of t times the mask weight, in lowest terms.
    denominator: u16,
    close: Form,
    short: Option<Form>,
}

impl Threshold {
    pub fn new(parameters: &Parameters) -> Self {
        let (field, rules, weight) = (parameters.field(), parameters.rules(), parameters.mask_weight());
        let (scaled, one) =
            (i64::from(rules.threshold.millionths()) * weight as i64, i64::from(Proportion::ONE));
        let b = (1..=one).find(|b| b * scaled % one == 0).unwrap_or(one);
        let (a, p, half) = (b * scaled / one, i64::from(field.prime()), i64::from(field.inverse(2)));
        // b·differing - a·overlap modulo b·p, where differing = (weight·overlap - dot)/2 modulo p.
        let close = Form::new(b * p, [-b * half, b * half * weight as i64 - a, a * p], 0);
        let minimum = rules.min_overlap.of(parameters.layout().bits()).div_ceil(weight);
        Self {
            field,
            denominator: b as u16,
            close,
            short: (minimum > 0).then(|| Form::short_of(field, minimum)),
        }
    }

    /// The holders' shares of whether each comparison is a match.
    pub fn matches(&self, circuit: &mut Circuit<'_>, mut counts: Secret<Line>) -> Result<Words, Error> {
        hand_over(circuit, self.field, &mut counts)?;
        let wraps = self.wraps(circuit, counts.view())?;
        let close = bit_planes(circuit, &self.close, counts.view(), &wraps);
        let short = self.short.as_ref().map(|form| bit_planes(circuit, form, counts.view(), &wraps));
        drop((counts, wraps));

        let close = circuit.top_bit(close)?;
        let Some(short) = short else { return Ok(close) };
        let short = circuit.top_bit(short)?;
        let mut matches = circuit.and(&close, &short)?;
        circuit.xor_into(&mut matches, &close);
        Ok(matches)
    }

    /// Additive shares, modulo the denominator, of whether the holders' shares of the overlap add
    /// up past p. The overlap is below p/2, so they do exactly when either is above p/2.
    fn wraps(&self, circuit: &mut Circuit<'_>, counts: &[u32]) -> Result<Secret<u16>, Error> {
        let (backend, modulus, len) = (circuit.backend, self.denominator, counts.len());
        if circuit.role == Role::Helper {
            let mut both_pads = circuit.wire.pad(circuit.first, len / 32);
            backend.update(&mut both_pads, &circuit.wire.pad(circuit.second, len / 32), |a, b| a & b);
            let mut dealt = circuit.wire.pad_below(circuit.first, modulus, len);
            with_bits(circuit, &mut dealt, [&both_pads], |first_share, [product]| {
                product
                    .wrapping_sub(first_share)
                    .wrapping_add(modulus & u16::from(product < first_share).wrapping_neg())
            });
            circuit.wire.send(circuit.second, self.narrow(circuit, &dealt))?;
            return Ok(Secret::default());
        }

        let high = above(circuit, counts, self.field.prime() / 2);
        let pad = circuit.wire.pad(circuit.helper, len / 32);
        let mut ours = pad.clone();
        circuit.xor_into(&mut ours, &high);
        let is_first = circuit.role == Role::First;
        let other = if is_first { circuit.second } else { circuit.first };
        circuit.wire.send(other, ours.clone())?;
        let mut share = if is_first {
            circuit.wire.pad_below(circuit.helper, modulus, len)
        } else {
            self.widen(circuit, len)?
        };
        let theirs = circuit.wire.receive(other, len / 32)?;

        // Either is high = the first + the second - their product. Twice the modulus keeps it positive.
        let second = u16::from(!is_first);
        with_bits(circuit, &mut share, [&high, &pad, &ours, &theirs], |dealt, [high, pad, ours, theirs]| {
            let negate_if = |value: u16, bit: u16| (value ^ bit.wrapping_neg()).wrapping_add(bit);
            let own_term = negate_if(theirs & (high ^ second & (high ^ pad)), second & ours);
            (2 * modulus)
                .wrapping_add(high)
                .wrapping_sub(own_term)
                .wrapping_sub(negate_if(dealt, ours ^ theirs))
        });
        Ok(share)
    }

    /// Dealt shares travel as bytes where they fit.
    fn narrow(&self, circuit: &Circuit<'_>, dealt: &Secret<u16>) -> Words {
        if self.denominator > 256 {
            return Words::from_bytes(dealt.view());
        }
        let mut message = Words::zeroed(dealt.len() / 4);
        circuit.backend.update(message.view_mut::<u8>(), dealt, |_, share| share as u8);
        message
    }

    fn widen(&self, circuit: &Circuit<'_>, len: usize) -> Result<Secret<u16>, Error> {
        if self.denominator > 256 {
            return Ok(circuit.wire.receive(circuit.helper, len / 2)?.view().into());
        }
        let mut dealt = Secret::zeroed(len);
        circuit.backend.update(
            &mut dealt,
            circuit.wire.receive(circuit.helper, len / 4)?.view::<u8>(),
            |_, byte| byte.into(),
        );
        Ok(dealt)
    }
}

/// The holders' shares of whether `form`, which has no use for wraps, is negative.
pub(crate) fn negative(
    circuit: &mut Circuit<'_>,
    field: Field,
    form: &Form,
    mut counts: Secret<Line>,
) -> Result<Words, Error> {
    hand_over(circuit, field, &mut counts)?;
    let planes = bit_planes(circuit, form, counts.view(), &Secret::zeroed(counts.len() * LANES));
    circuit.top_bit(planes)
}

/// Reorders whole blocks of result bits, so that each line has a word and each lane a bit.
pub(crate) fn order_by_line(bits: &mut Words) {
    bits.view_mut::<[[u32; 1]; 32]>().iter_mut().for_each(transpose);
}

/// The helper gives its shares to the second holder, under a pad that the first one takes off.
fn hand_over(circuit: &mut Circuit<'_>, field: Field, counts: &mut Secret<Line>) -> Result<(), Error> {
    let (backend, counts) = (circuit.backend, counts.view_mut::<u16>());
    match circuit.role {
        Role::First => {
            let pad = circuit.wire.pad_below(circuit.helper, field.prime(), counts.len());
            backend.update(counts, &pad, |count, pad| field.sub(count, pad));
        }
        Role::Second => {
            let handed = circuit.wire.receive(circuit.helper, counts.len() / 2)?;
            backend.update(counts, handed.view(), |count, handed| field.add(count, handed));
        }
        Role::Helper => {
            let pad = circuit.wire.pad_below(circuit.first, field.prime(), counts.len());
            let mut handed = Words::zeroed(counts.len() / 2);
            backend.combine(handed.view_mut::<u16>(), counts, &pad, |_, count, pad| field.add(count, pad));
            circuit.wire.send(circuit.second, handed)?;
        }
    }
    Ok(())
}

/// Whether each share of the overlap is above `limit`.
fn above(circuit: &Circuit<'_>, counts: &[u32], limit: u16) -> Words {
    let mut bits = Words::zeroed(counts.len() / 32);
    circuit.backend.run(
        #[inline(always)]
        || {
            for (words, block) in bits.view_mut::<[u32; LANES]>().iter_mut().zip(counts.chunks_exact(BLOCK)) {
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

/// Sets each value to `f` of itself and its bit in each of `vectors`.
#[inline(always)]
fn with_bits<const N: usize>(
    circuit: &Circuit<'_>,
    values: &mut [u16],
    vectors: [&Words; N],
    f: impl Fn(u16, [u16; N]) -> u16,
) {
    circuit.backend.run(
        #[inline(always)]
        move || {
            // Half a block at a time, so that the bits too fit 16-bit lanes.
            for (index, lines) in values.chunks_exact_mut(BLOCK / 2).enumerate() {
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

/// The top bits of this holder's share of `form`, lowest first.
fn bit_planes(circuit: &Circuit<'_>, form: &Form, counts: &[u32], wraps: &[u16]) -> Vec<Words> {
    let mut planes: Vec<Words> = (0..form.width).map(|_| Words::zeroed(counts.len() / 32)).collect();
    if circuit.role == Role::Helper {
        return planes;
    }
    let offset = if circuit.role == Role::First { form.offset } else { 0 };
    let [dot, overlap, wrap] = form.weights;
    let mut block = Secret::<Line>::zeroed(BLOCK_LINES);
    let block = &mut block.view_mut::<[[u32; LANES]; BLOCK_LINES]>()[0];
    circuit.backend.run(
        #[inline(always)]
        || {
            for (index, (counts, wraps)) in
                counts.chunks_exact(BLOCK).zip(wraps.chunks_exact(BLOCK)).enumerate()
            {
                for ((fraction, &pair), &wraps) in block.as_flattened_mut().iter_mut().zip(counts).zip(wraps)
                {
                    let terms = dot.times(pair & 0xffff).wrapping_add(overlap.times(pair >> 16));
                    *fraction = terms.wrapping_add(wrap.times(wraps.into())).wrapping_add(offset);
                }
                transpose(block);
                for (plane, bits) in planes.iter_mut().zip(&block[32 - form.width..]) {
                    plane[index * LANES..][..LANES].copy_from_slice(bits);
                }
            }
        },
    );
    planes
}

#[cfg(test)]
mod tests;
