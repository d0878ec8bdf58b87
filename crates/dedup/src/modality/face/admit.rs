//! Checks on faces, before they go near the gallery. Only verdicts are opened.
//!
//! A face arrives as bits, so its entries are in range and the same in both primes. What is left is its
//! length, since a long vector would match many people and a short one nobody. The station sends by how
//! much the squared length is off, as one more number of 12 bits, and the parties test
//!
//! ```text
//! Σ entry² − 1,024² − that number = 0
//! ```
//!
//! modulo three primes. The left side is below 2³⁵ in size and their product above 2³⁷, so it then holds
//! over the integers, and no vector gets in by wrapping.

use veilmatch_kernels::{Field, Secret};
use veilmatch_mpc::{AdditiveShare, Error, MaskedBits, PartyId, ShamirShare, Wire};
use veilmatch_templates::face::SQUARED_LENGTH;
use veilmatch_templates::iris::Refusal;

use super::{Faces, OFFSET, WIDTH, fields, stored_len};
use crate::Record;
use crate::modality::{copies_differ, repeats};

/// For the test of length alone.
const THIRD_PRIME: u16 = 65521;

type Admitted = Result<[ShamirShare; 2], Refusal>;

impl Faces {
    /// Each face's spectrum in both primes, or why it is refused.
    pub(super) fn admit_faces(
        &self,
        wire: &mut Wire<'_>,
        faces: &[&MaskedBits],
    ) -> Result<Vec<Admitted>, Error> {
        if faces.is_empty() {
            return Ok(Vec::new());
        }
        // Copies that differ make junk below, which is dropped unseen.
        let differing = wire.compare_copies(faces)?;
        let [p, q] = fields();
        let third = Field::new(THIRD_PRIME).expect("it is a prime");
        let mut numbers = Vec::new();
        let mut are_unit = vec![true; faces.len()];
        for (field, dealer) in [p, q, third].into_iter().zip(PartyId::ALL) {
            let mut shares = wire.shamir_of_bits::<WIDTH>(field, faces, dealer)?;
            // A constant is its own share.
            let offset = field.element(OFFSET.into());
            let mut residuals = Vec::new();
            for (face, differs) in shares.iter_mut().zip(&differing) {
                for number in face.iter_mut() {
                    *number = field.sub(*number, offset);
                }
                // Length that was hidden in the padding must not count.
                face[self.rules.length()..stored_len(&self.rules)].fill(0);
                // Zeros after the one value give the opening its repeats.
                let mut residual = AdditiveShare::zeroed(repeats(field));
                if differs.is_none() {
                    residual[0] = self.length_residual(field, face);
                }
                residuals.push(residual);
            }
            for (is_unit, vanishes) in are_unit
                .iter_mut()
                .zip(wire.open_all_zero(field, &residuals)?)
            {
                *is_unit &= vanishes;
            }
            numbers.push(shares);
        }

        Ok(self.workers.map(0..faces.len(), |face| {
            if let Some(party) = differing[face] {
                return Err(copies_differ(party));
            }
            if !are_unit[face] {
                return Err(Refusal::NotAUnitVector);
            }
            Ok([0, 1].map(|prime| {
                let entries = &numbers[prime][face][..stored_len(&self.rules)];
                ShamirShare(self.correlators[prime].transform(entries))
            }))
        }))
    }

    /// This party's term of the value that must be zero. It is of degree 2, so the Lagrange weight makes it additive.
    fn length_residual(&self, field: Field, numbers: &[u16]) -> u16 {
        let (entries, claimed) = numbers.split_at(stored_len(&self.rules));
        let squares = field.dot(self.workers.kernel, entries, entries);
        let expected = field.add(field.element(SQUARED_LENGTH.into()), claimed[0]);
        field.mul(
            field.sub(squares, expected),
            field.element(self.me.lagrange()),
        )
    }

    /// Whether each pair's faces are the very same. Entries are within 1,024 of zero, so one prime tells.
    pub(super) fn same_faces(
        &self,
        mut wire: Wire<'_>,
        pairs: &[(&Record, &Record)],
    ) -> Result<Vec<bool>, Error> {
        let [field, _] = fields();
        let len = stored_len(&self.rules);
        let lagrange = field.element(self.me.lagrange());
        let coefficients = wire.coins().below(field.prime(), repeats(field) * len);
        let combination = |record: &Record, repeat: usize| match &record.face {
            Some([face, _]) => field.dot(
                self.workers.kernel,
                face,
                &coefficients[repeat * len..][..len],
            ),
            None => 0,
        };
        let differences = self.workers.map(pairs, |(new, stored)| {
            AdditiveShare(Secret::from_fn(repeats(field), |repeat| {
                let difference = field.sub(combination(new, repeat), combination(stored, repeat));
                field.mul(difference, lagrange)
            }))
        });
        wire.open_all_zero(field, &differences)
    }
}
