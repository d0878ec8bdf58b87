//! The exact test `differing < t · common`, on shared counts.
//!
//! Each comparison has two counts modulo p. The low one, `dot`, is agreeing bits less differing
//! ones. The high one, `overlap`, is the stored mask bits in common, each of which covers `weight`
//! code bits. So `common = weight · overlap`, and `differing = (common − dot)/2`.

use veilmatch_kernels::Field;
use veilmatch_kernels::device::Device;
use veilmatch_mpc::{AdditivePairs, Circuit, Error, Form, HolderBits};
use veilmatch_templates::Proportion;

use crate::Parameters;

pub(crate) struct Threshold {
    field: Field,
    /// b, where a/b is t times the weight, in lowest terms.
    denominator: u16,
    /// Negative where the codes are close.
    close: Form,
    /// Negative where the overlap is below the minimum, if there is one.
    short: Option<Form>,
}

impl Threshold {
    pub fn new(parameters: &Parameters) -> Self {
        let field = parameters.field();
        let weight = parameters.mask_weight();
        let one = i64::from(Proportion::ONE);
        let scaled = i64::from(parameters.rules().threshold.millionths()) * weight as i64;
        let b = (1..=one).find(|b| b * scaled % one == 0).unwrap_or(one);
        let a = b * scaled / one;
        let p = i64::from(field.prime());
        let half = i64::from(field.inverse(2));

        // The value is b·differing − a·overlap, modulo b·p. Both terms are below b·p/2, as the form needs.
        // b·differing needs `differing` only modulo p. a·overlap needs the overlap itself, which is
        // the sum of the holders' shares less p for each wrap.
        let close = Form::new(b * p, [-b * half, b * half * weight as i64 - a, a * p], 0);
        let minimum = parameters
            .rules()
            .min_overlap
            .of(parameters.layout().bits())
            .div_ceil(weight);
        let short = (minimum > 0).then(|| Form::high_below(field, minimum));
        Self {
            field,
            denominator: b as u16,
            close,
            short,
        }
    }

    /// Whether each comparison is a match.
    pub fn matches<D: Device>(
        &self,
        circuit: &mut Circuit<'_, D>,
        counts: AdditivePairs<D>,
    ) -> Result<HolderBits<D>, Error> {
        let counts = circuit.hand_over(self.field, counts)?;
        let wraps = circuit.wraps(self.field, &counts, self.denominator)?;
        let close = self.close.addend(circuit, &counts, &wraps);
        let short = self
            .short
            .as_ref()
            .map(|form| form.addend(circuit, &counts, &wraps));
        // These are the largest vectors, and the rounds below are where a chunk waits.
        drop(counts);
        drop(wraps);

        let is_close = circuit.top_bit(close)?;
        let Some(short) = short else {
            return Ok(is_close);
        };
        let is_short = circuit.top_bit(short)?;
        circuit.and_not(&is_close, &is_short)
    }
}

#[cfg(test)]
mod tests;
