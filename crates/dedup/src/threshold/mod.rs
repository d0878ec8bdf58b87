//! Exact comparisons of shared counts.
//!
//! The input is three-party additive shares modulo p of two counts per comparison: `dot`, which is
//! agreeing bits less differing ones, and `overlap`, the stored mask bits in common. To find the
//! sign of a value shared modulo m, each holder writes its share as a fraction of m in 32-bit fixed
//! point, where wrapping is reduction, and a ripple carry adds just enough of the top bits.

use veilmatch_kernels::Field;
use veilmatch_kernels::device::{Affine, BLOCK_LINES, Fraction, Span};
use veilmatch_templates::Proportion;

use crate::circuit::{Circuit, Role};
use crate::processor::Processor;
use crate::{Error, Parameters};

fn fraction(numerator: i64, modulus: i64) -> Fraction {
    let fixed = (i128::from(numerator.rem_euclid(modulus)) << 48) / i128::from(modulus);
    Fraction { high: (fixed >> 16) as u32, low: fixed as u16 }
}

/// An affine function of `dot`, `overlap` and the overlap's wraps, whose sign is wanted.
pub(crate) struct Form(Affine);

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
        let offset = fraction(constant, modulus).high.wrapping_add(slack(width) as u32);
        Self(Affine { weights: weights.map(|weight| fraction(weight, modulus)), offset, width })
    }

    /// Negative where the overlap is below `minimum`, which is at least 1.
    pub fn short_of(field: Field, minimum: usize) -> Self {
        Self::new(field.prime().into(), [0, 1, 0], -(minimum as i64))
    }

    /// The top bits of this party's share of the value. Only the first holder adds the constant.
    fn planes<D: Processor>(&self, circuit: &Circuit<'_, D>, counts: &D::Span, wraps: &D::Span) -> D::Buffer {
        match circuit.role {
            Role::First => circuit.device.planes(&self.0, counts, wraps),
            Role::Second => circuit.device.planes(&Affine { offset: 0, ..self.0 }, counts, wraps),
            Role::Helper => circuit.device.zeros(self.0.width * counts.words() / BLOCK_LINES),
        }
    }

    /// The holders' shares of whether a form that has no use for wraps is negative.
    pub fn negative<D: Processor>(
        &self,
        circuit: &mut Circuit<'_, D>,
        field: Field,
        mut counts: D::Buffer,
    ) -> Result<D::Buffer, Error> {
        hand_over(circuit, field, &mut counts)?;
        let planes = self.planes(circuit, &counts, &circuit.device.zeros(counts.words() / 2));
        circuit.top_bit(planes, self.0.width)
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
    pub fn matches<D: Processor>(
        &self,
        circuit: &mut Circuit<'_, D>,
        mut counts: D::Buffer,
    ) -> Result<D::Buffer, Error> {
        hand_over(circuit, self.field, &mut counts)?;
        let wraps = self.wraps(circuit, &counts)?;
        let close = self.close.planes(circuit, &counts, &wraps);
        let short = self.short.as_ref().map(|form| (form.planes(circuit, &counts, &wraps), form.0.width));
        drop((counts, wraps));

        let close = circuit.top_bit(close, self.close.0.width)?;
        let Some((short, width)) = short else { return Ok(close) };
        let short = circuit.top_bit(short, width)?;
        let mut matches = circuit.and(&close, &short)?;
        circuit.device.xor(&mut matches, &close);
        Ok(matches)
    }

    /// Additive shares, modulo the denominator, of whether the holders' shares of the overlap add
    /// up past p. The overlap is below p/2, so they do exactly when either is above p/2.
    fn wraps<D: Processor>(
        &self,
        circuit: &mut Circuit<'_, D>,
        counts: &D::Span,
    ) -> Result<D::Buffer, Error> {
        let (modulus, residues, bits) = (self.denominator, counts.words() / 2, counts.words() / BLOCK_LINES);
        // Dealt shares travel as bytes where they fit.
        let is_narrow = modulus <= 256;
        if circuit.role == Role::Helper {
            let [first_pad, second_pad] =
                [circuit.first, circuit.second].map(|holder| circuit.pad(holder, bits));
            let mut product = circuit.device.zeros(bits);
            circuit.device.xor_product(&mut product, &first_pad, &second_pad);
            let mut dealt = circuit.pad_below(circuit.first, modulus, residues);
            circuit.device.complement(modulus, &mut dealt, &product);
            circuit.send(circuit.second, if is_narrow { circuit.device.narrow(&dealt) } else { dealt })?;
            return Ok(circuit.device.zeros(0));
        }

        let high = circuit.device.above(counts, self.field.prime() / 2);
        let pad = circuit.pad(circuit.helper, bits);
        let mut sent = circuit.device.copy(&pad);
        circuit.device.xor(&mut sent, &high);
        circuit.send(circuit.other(), circuit.device.copy(&sent))?;
        let mut share = match circuit.role {
            Role::First => circuit.pad_below(circuit.helper, modulus, residues),
            _ if is_narrow => circuit.device.widen(&*circuit.receive(circuit.helper, residues / 2)?),
            _ => circuit.receive(circuit.helper, residues)?,
        };
        let received = circuit.receive(circuit.other(), bits)?;
        circuit.device.either(
            modulus,
            circuit.role == Role::Second,
            &mut share,
            [&high, &pad, &sent, &received],
        );
        Ok(share)
    }
}

/// The helper gives its shares to the second holder, under a pad that the first one takes off.
fn hand_over<D: Processor>(
    circuit: &mut Circuit<'_, D>,
    field: Field,
    counts: &mut D::Span,
) -> Result<(), Error> {
    match circuit.role {
        Role::First => {
            let pad = circuit.pad_below(circuit.helper, field.prime(), counts.words());
            circuit.device.subtract(field, counts, &pad);
        }
        Role::Second => circuit.device.add(field, counts, &*circuit.receive(circuit.helper, counts.words())?),
        Role::Helper => {
            let mut handed = circuit.pad_below(circuit.first, field.prime(), counts.words());
            circuit.device.add(field, &mut handed, counts);
            circuit.send(circuit.second, handed)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests;
