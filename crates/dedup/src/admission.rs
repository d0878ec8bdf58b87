//! Checks on shares, before they go near the gallery. Only verdicts are opened.

use veilmatch_kernels::device::{BLOCK_LINES, Device};
use veilmatch_kernels::{LANES, Secret};
use veilmatch_templates::iris::Refusal;

use crate::circuit::Circuit;
use crate::session::{Session, Wire};
use crate::threshold::Form;
use crate::{Error, MAX_BATCH, Parameters, PersonShare, Record, Workers};

pub(crate) struct Admission<'a> {
    pub parameters: &'a Parameters,
    pub workers: Workers,
}

impl Admission<'_> {
    /// For each share, why it is refused, if it is.
    pub fn refusals(
        &self,
        session: &mut Session<'_>,
        shares: &[&PersonShare],
    ) -> Result<Vec<Option<Refusal>>, Error> {
        let mut wire = session.wire();
        let mut passed = self.agreed_shapes(&mut wire, shares)?;
        let (field, backend, me) = (self.parameters.field(), self.workers.backend, wire.me());

        // Shares lie on a line where the first, less twice the second, plus the third is zero.
        // Those that do have squares of degree 2, which the Lagrange weights make additive.
        let [second_difference, lagrange] =
            [[1, -2, 1][me.index()], me.lagrange()].map(|weight| field.element(weight));
        let [for_lines, for_residuals] = [(); 2].map(|()| self.combinations(&mut wire));
        let sums = self.workers.map(&passed, |share| {
            let eyes = [0, 1].map(|side| share.and_then(|share| share.eyes[side].as_deref()));
            let residuals = eyes.map(|eye| Some(self.residuals(eye?)));
            let mut sums = self.combine(&for_lines, eyes, second_difference);
            let more = self.combine(&for_residuals, residuals.each_ref().map(Option::as_deref), lagrange);
            backend.update(&mut sums, &more, |sum, more| field.add(sum, more));
            sums
        });
        for (share, vanishes) in passed.iter_mut().zip(wire.open_all_zero(field, &sums)?) {
            *share = share.filter(|_| vanishes);
        }

        let enough = self.enough_valid_bits(Circuit::new(wire, backend, 0), &passed)?;
        let refusal = |(share, enough): (&Option<_>, bool)| match share {
            None => Some(Refusal::NotATemplate),
            Some(_) => (!enough).then_some(Refusal::TooFewValidBits),
        };
        Ok(passed.iter().zip(enough).map(refusal).collect())
    }

    /// The shares that every party finds well formed, with the same eyes.
    fn agreed_shapes<'s>(
        &self,
        wire: &mut Wire<'_>,
        shares: &[&'s PersonShare],
    ) -> Result<Vec<Option<&'s PersonShare>>, Error> {
        let shapes = Secret::from_fn(shares.len(), |i| {
            let [left, right] = shares[i].eyes.each_ref().map(|eye| u32::from(eye.is_some()));
            (left | right << 1) * u32::from(shares[i].is_well_formed(self.parameters))
        });
        let [next, previous] = wire.exchange(&shapes)?;
        let agreed = |i: usize| shapes[i] != 0 && shapes[i] == next[i] && shapes[i] == previous[i];
        Ok((0..shares.len()).map(|i| agreed(i).then_some(shares[i])).collect())
    }

    /// Whether each pair of records is the same person's very same templates.
    pub fn same_records(
        &self,
        session: &mut Session<'_>,
        pairs: &[(&Record, &Record)],
    ) -> Result<Vec<bool>, Error> {
        if pairs.is_empty() {
            return Ok(Vec::new());
        }
        let (mut wire, field) = (session.wire(), self.parameters.field());
        let (combinations, lagrange) = (self.combinations(&mut wire), field.element(wire.me().lagrange()));
        let same_eyes = |(new, stored): &(&Record, &Record)| {
            (0..2).all(|side| new.eyes[side].is_some() == stored.eyes[side].is_some())
        };
        let sums = self.workers.map(pairs, |pair @ (new, stored)| {
            // Where the eyes differ the answer is already public, and no one eye's may be opened.
            let differences = [0, 1].map(|side| {
                let mut difference = new.eyes[side].clone().filter(|_| same_eyes(pair))?;
                self.workers
                    .backend
                    .update(&mut difference, stored.eyes[side].as_ref()?, |a, b| field.sub(a, b));
                Some(difference)
            });
            self.combine(&combinations, differences.each_ref().map(Option::as_deref), lagrange)
        });
        let vanishing = wire.open_all_zero(field, &sums)?;
        Ok(pairs.iter().zip(vanishing).map(|(pair, vanishes)| vanishes && same_eyes(pair)).collect())
    }

    /// Random coefficients for both eyes, repeated until a cheat passes with probability 2⁻⁶⁴.
    /// With n repeats, they and the opening each let it pass with probability p⁻ⁿ.
    fn combinations(&self, wire: &mut Wire<'_>) -> Vec<[Secret<u16>; 2]> {
        let prime = self.parameters.field().prime();
        let repeats = 64u32.div_ceil((prime / 2).ilog2());
        (0..repeats)
            .map(|_| [(); 2].map(|()| wire.coins().below(prime, self.parameters.share_len())))
            .collect()
    }

    fn combine(
        &self,
        combinations: &[[Secret<u16>; 2]],
        eyes: [Option<&[u16]>; 2],
        factor: u16,
    ) -> Secret<u16> {
        let field = self.parameters.field();
        Secret::from_fn(combinations.len(), |repeat| {
            let eyes = eyes.into_iter().zip(&combinations[repeat]);
            let sums = eyes
                .filter_map(|(eye, coefficients)| Some(field.dot(self.workers.backend, eye?, coefficients)));
            field.mul(sums.fold(0, |total, sum| field.add(total, sum)), factor)
        })
    }

    /// `code² - mask` and `mask² - mask`, which are all zero exactly for a template.
    fn residuals(&self, eye: &[u16]) -> Secret<u16> {
        let (field, bits) = (self.parameters.field(), self.parameters.layout().bits());
        let masks = &eye[bits..];
        let mut residuals = Secret::from(eye);
        if self.parameters.rules().paired_masks {
            self.workers.backend.update(
                bytemuck::cast_slice_mut(&mut residuals[..bits]),
                masks,
                |_, mask| [mask; 2],
            );
        } else {
            residuals[..bits].copy_from_slice(masks);
        }
        self.workers
            .backend
            .update(&mut residuals, eye, |mask, value| field.sub(field.mul(value, value), mask));
        residuals
    }

    /// Whether every eye of each person has the minimum of valid bits.
    fn enough_valid_bits(
        &self,
        mut circuit: Circuit<'_>,
        shares: &[Option<&PersonShare>],
    ) -> Result<Vec<bool>, Error> {
        const SIDE_LINES: usize = MAX_BATCH.div_ceil(LANES);
        let (field, bits) = (self.parameters.field(), self.parameters.layout().bits());
        let minimum = self.parameters.rules().min_valid.of(bits).div_ceil(self.parameters.mask_weight());
        if minimum == 0 {
            return Ok(vec![true; shares.len()]);
        }
        let lagrange = field.element(circuit.wire.me().lagrange());
        let mut counts = Secret::zeroed((2 * SIDE_LINES).next_multiple_of(BLOCK_LINES) * LANES);
        for (index, side) in (0..shares.len()).flat_map(|index| [(index, 0), (index, 1)]) {
            // A constant is its own share, and a missing eye must not count against anyone.
            let eye = shares[index].and_then(|share| share.eyes[side].as_ref());
            let count =
                eye.map_or(minimum as u32, |eye| eye[bits..].iter().map(|&mask| u32::from(mask)).sum());
            counts[side * SIDE_LINES * LANES + index] =
                u32::from(field.mul(field.reduce(count), lagrange)) << 16;
        }
        let short = Form::short_of(field, minimum).negative(&mut circuit, field, counts)?;
        let by_line = circuit.device.lines(&short, &(0..2 * SIDE_LINES).map(Some).collect::<Vec<_>>());
        let either_short = circuit.any(by_line, SIDE_LINES)?;
        let opened = circuit.wire.open_bits(either_short)?;
        Ok((0..shares.len()).map(|index| opened[index / LANES] >> (index % LANES) & 1 == 0).collect())
    }
}
