//! Eyes that travel as masked bits, and become Shamir shares at the parties.
//!
//! For each residue of an eye there is one bit: for the code, whether it is set and valid, and for the
//! mask, the mask. The code is then its mask less twice its bit. A bit that is set where the mask is
//! clear gives −2, which admission refuses as it does any other value that is no code.

use veilmatch_kernels::{Kernel, Prg, Secret};
use veilmatch_mpc::{Error, MaskedBits, PartyId, ShamirShare, Wire};
use veilmatch_templates::iris::{Person, Refusal};

use super::{Iris, encode};
use crate::modality::copies_differ;
use crate::{Parameters, PersonShare};

/// At a station: adds a person's eyes to their three shares.
pub(in crate::modality) fn mask(
    parameters: &Parameters,
    person: &Person,
    shares: &mut [PersonShare; 3],
    rng: &mut Prg,
) {
    for (side, eye) in person.present_eyes() {
        let residues = encode::residues(parameters, eye);
        let (codes, masks) = residues.split_at(parameters.layout().bits());
        let mut flags = Secret::<u8>::zeroed(8 * parameters.masked_eye_len());
        let (set, valid) = flags[..residues.len()].split_at_mut(codes.len());
        let kernel = Kernel::best();
        kernel.update(set, codes, |_, code| u8::from(code > 1));
        kernel.update(valid, masks, |_, mask| mask as u8);

        // The product gathers the lowest bits of eight bytes in its top one.
        let mut bits = Secret::zeroed(parameters.masked_eye_len());
        kernel.update(&mut bits, flags.as_chunks().0, |_, flags| {
            (u64::from_le_bytes(flags).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
        });
        for (share, eye) in shares.iter_mut().zip(MaskedBits::split(bits, rng)) {
            share.masked_eyes[side as usize] = Some(eye);
        }
    }
}

impl Iris {
    /// For each share that has masked eyes, one that has them as Shamir shares, or why there is none.
    pub(in crate::modality) fn unmask(
        &self,
        wire: &mut Wire<'_>,
        shares: &[Option<&PersonShare>],
    ) -> Result<Vec<Result<Option<PersonShare>, Refusal>>, Error> {
        let mut places = Vec::new();
        let mut eyes = Vec::new();
        for (index, share) in shares.iter().enumerate() {
            for side in 0..2 {
                if let Some(eye) = share.and_then(|share| share.masked_eyes[side].as_ref()) {
                    places.push((index, side));
                    eyes.push(eye);
                }
            }
        }
        let mut unmasked = vec![Ok(None); shares.len()];
        if eyes.is_empty() {
            return Ok(unmasked);
        }

        let differing = wire.compare_copies(&eyes)?;
        // Party 1 has the most else to do.
        let bits = wire.shamir_of_bits::<1>(self.parameters.field(), &eyes, PartyId::ALL[0])?;
        let eyes = self.workers.map(bits, |bits| self.eye_of(&bits));
        for (((index, side), differs), eye) in places.into_iter().zip(differing).zip(eyes) {
            if let Some(party) = differs {
                unmasked[index] = Err(copies_differ(party));
            } else if let Ok(share) = &mut unmasked[index] {
                share.get_or_insert_with(PersonShare::default).eyes[side] = Some(eye);
            }
        }
        Ok(unmasked)
    }

    fn eye_of(&self, bits: &[u16]) -> ShamirShare {
        let field = self.parameters.field();
        let bits = &bits[..self.parameters.share_len()];
        let codes = self.parameters.layout().bits();
        let mut eye = self.with_masks_for_codes(bits);
        self.workers
            .kernel
            .update(&mut eye[..codes], &bits[..codes], |mask, set| {
                field.sub(mask, field.add(set, set))
            });
        ShamirShare(eye)
    }
}
