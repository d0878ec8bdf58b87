//! Checks on shares, before they go near the gallery. Only verdicts are opened.
//!
//! Shares of something that is not a template could match everyone or no one. Each check takes a
//! random combination of values that must all be zero, with coins drawn after the shares arrived.

use veilmatch_kernels::device::SQUARE_LINES;
use veilmatch_kernels::{LANES, Secret};
use veilmatch_mpc::{AdditivePairs, AdditiveShare, Circuit, Error, Form, ShamirShare, Wire};
use veilmatch_templates::iris::Refusal;

use super::Iris;
use crate::modality::repeats;
use crate::{MAX_BATCH, PersonShare, Record};

/// For each repeat of a test, a coefficient for every residue of each eye.
type Combinations = Vec<[Secret<u16>; 2]>;

/// A value for every residue of each eye that there is.
type Values<'a> = [Option<&'a Secret<u16>>; 2];

impl Iris {
    /// For each share, why it is refused, if it is.
    pub(super) fn refusals(
        &self,
        mut wire: Wire<'_>,
        shares: &[Option<&PersonShare>],
    ) -> Result<Vec<Option<Refusal>>, Error> {
        let has_eyes = |share: &&PersonShare| share.eyes.iter().any(Option::is_some);
        let mut passed: Vec<_> = shares.iter().map(|share| share.filter(has_eyes)).collect();
        if passed.iter().all(Option::is_none) {
            return Ok(vec![None; shares.len()]);
        }
        let are_templates = self.are_templates(&mut wire, &passed)?;
        for (share, &is_template) in passed.iter_mut().zip(&are_templates) {
            *share = share.filter(|_| is_template);
        }
        let have_enough = self.have_enough_valid_bits(wire, &passed)?;
        let refusal = |(is_template, has_enough): (bool, bool)| {
            if !is_template {
                return Some(Refusal::NotATemplate);
            }
            (!has_enough).then_some(Refusal::TooFewValidBits)
        };
        Ok(are_templates
            .into_iter()
            .zip(have_enough)
            .map(refusal)
            .collect())
    }

    /// Whether an eye is the right number of residues.
    pub(in crate::modality) fn fits(&self, eye: &ShamirShare) -> bool {
        let prime = self.parameters.field().prime();
        eye.len() == self.parameters.share_len() && eye.iter().copied().max() < Some(prime)
    }

    /// Whether the three parties' shares lie on lines, whose secrets are a code and its mask.
    ///
    /// They lie on a line exactly if y₁ − 2·y₂ + y₃ = 0. If they do, their squares lie on a parabola,
    /// so the Lagrange weights make the residuals additive. One test covers the sum of both.
    fn are_templates(
        &self,
        wire: &mut Wire<'_>,
        shares: &[Option<&PersonShare>],
    ) -> Result<Vec<bool>, Error> {
        let field = self.parameters.field();
        let second_difference = field.element([1, -2, 1][self.me.index()]);
        let lagrange = field.element(self.me.lagrange());
        let for_lines = self.combinations(wire);
        let for_residuals = self.combinations(wire);
        let sums = self.workers.map(shares, |share| {
            let eyes = [0, 1].map(|side| share.and_then(|share| share.eyes[side].as_deref()));
            let residuals = eyes.map(|eye| eye.map(|eye| self.residuals(eye)));
            let mut sums = self.combine(&for_lines, eyes, second_difference);
            let more = self.combine(
                &for_residuals,
                residuals.each_ref().map(Option::as_ref),
                lagrange,
            );
            self.workers
                .kernel
                .update(&mut sums, &more, |sum, more| field.add(sum, more));
            sums
        });
        wire.open_all_zero(field, &sums)
    }

    /// A copy of an eye in which each residue of the code is replaced by its mask's.
    pub(super) fn with_masks_for_codes(&self, eye: &[u16]) -> Secret<u16> {
        let bits = self.parameters.layout().bits();
        let masks = &eye[bits..];
        let mut copy = Secret::from(eye);
        if self.parameters.rules().paired_masks {
            let pairs = bytemuck::cast_slice_mut(&mut copy[..bits]);
            self.workers
                .kernel
                .update(pairs, masks, |_, mask| [mask; 2]);
        } else {
            copy[..bits].copy_from_slice(masks);
        }
        copy
    }

    /// `code² − mask` and `mask² − mask`, which are all zero exactly for a template.
    fn residuals(&self, eye: &[u16]) -> Secret<u16> {
        let field = self.parameters.field();
        let mut residuals = self.with_masks_for_codes(eye);
        self.workers
            .kernel
            .update(&mut residuals, eye, |mask, value| {
                field.sub(field.mul(value, value), mask)
            });
        residuals
    }

    /// Whether each pair of records is of the very same templates: whether their difference is zero.
    pub(super) fn same_records(
        &self,
        mut wire: Wire<'_>,
        pairs: &[(&Record, &Record)],
    ) -> Result<Vec<bool>, Error> {
        let field = self.parameters.field();
        let lagrange = field.element(self.me.lagrange());
        let combinations = self.combinations(&mut wire);
        let sums = self.workers.map(pairs, |(new, stored)| {
            // Where the parts differ the answer is already public, and no one part's may be opened.
            if new.parts() != stored.parts() {
                return self.combine(&combinations, [None, None], lagrange);
            }
            let differences = [0, 1].map(|side| {
                let mut difference = new.eyes[side].clone()?;
                self.workers
                    .kernel
                    .update(&mut difference, stored.eyes[side].as_ref()?, |a, b| {
                        field.sub(a, b)
                    });
                Some(difference)
            });
            self.combine(
                &combinations,
                differences.each_ref().map(Option::as_deref),
                lagrange,
            )
        });
        let vanishing = wire.open_all_zero(field, &sums)?;
        let is_same = |((new, stored), vanishes): (&(&Record, &Record), bool)| {
            vanishes && new.parts() == stored.parts()
        };
        Ok(pairs.iter().zip(vanishing).map(is_same).collect())
    }

    fn combinations(&self, wire: &mut Wire<'_>) -> Combinations {
        let prime = self.parameters.field().prime();
        let repeats = repeats(self.parameters.field());
        let mut coefficients = || wire.coins().below(prime, self.parameters.share_len());
        (0..repeats)
            .map(|_| [coefficients(), coefficients()])
            .collect()
    }

    /// This party's term of each combination, where `weight` is what makes its values additive.
    fn combine(
        &self,
        combinations: &Combinations,
        values: Values<'_>,
        weight: u16,
    ) -> AdditiveShare {
        let field = self.parameters.field();
        AdditiveShare(Secret::from_fn(combinations.len(), |repeat| {
            let mut sum = 0;
            for (values, coefficients) in values.into_iter().zip(&combinations[repeat]) {
                if let Some(values) = values {
                    sum = field.add(sum, field.dot(self.workers.kernel, values, coefficients));
                }
            }
            field.mul(sum, weight)
        }))
    }

    /// Whether every eye of each person has the minimum of valid bits.
    fn have_enough_valid_bits(
        &self,
        wire: Wire<'_>,
        shares: &[Option<&PersonShare>],
    ) -> Result<Vec<bool>, Error> {
        const LINES_PER_SIDE: usize = MAX_BATCH.div_ceil(LANES);
        let field = self.parameters.field();
        let bits = self.parameters.layout().bits();
        let minimum = self
            .parameters
            .rules()
            .min_valid
            .of(bits)
            .div_ceil(self.parameters.mask_weight());
        if minimum == 0 {
            return Ok(vec![true; shares.len()]);
        }

        let lagrange = field.element(self.me.lagrange());
        let mut counts =
            Secret::zeroed((2 * LINES_PER_SIDE).next_multiple_of(SQUARE_LINES) * LANES);
        for (index, share) in shares.iter().enumerate() {
            for side in 0..2 {
                let count = match share.and_then(|share| share.eyes[side].as_ref()) {
                    // At most 2¹⁵ residues of 16 bits, so the sum fits.
                    Some(eye) => eye[bits..].iter().map(|&mask| u32::from(mask)).sum(),
                    // A constant is its own share, and a missing eye must not count against anyone.
                    None => minimum as u32,
                };
                let term = field.mul(field.reduce(count), lagrange);
                counts[side * LINES_PER_SIDE * LANES + index] = u32::from(term) << 16;
            }
        }

        let mut circuit = Circuit::new(wire, self.workers.kernel, 0);
        let counts = circuit.hand_over(field, AdditivePairs(counts))?;
        let is_short = Form::high_below(field, minimum).is_negative(&mut circuit, &counts)?;
        let lines: Vec<_> = (0..2 * LINES_PER_SIDE).map(Some).collect();
        let either_is_short = circuit.any(circuit.lines(&is_short, &lines), LINES_PER_SIDE)?;
        let opened = circuit.open(either_is_short)?;
        Ok((0..shares.len())
            .map(|index| opened[index / LANES] >> (index % LANES) & 1 == 0)
            .collect())
    }
}
