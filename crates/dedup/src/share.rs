//! Splitting a person into Shamir shares of degree 1.

use veilmatch_kernels::{Backend, Prg, Secret};
use veilmatch_templates::iris::{Person, Refusal, Template};

use crate::{Parameters, PartyId};

/// One party's share of a person. Alone, it shows only which eyes there are.
///
/// An eye is the code as 1, -1 or 0 for masked, then the mask, each column by column.
#[derive(Clone, Debug)]
pub struct PersonShare {
    /// Left, then right.
    pub eyes: [Option<Secret<u16>>; 2],
}

impl PersonShare {
    /// Checks that a person is fit to be matched, and gives each party's share.
    pub fn split(parameters: &Parameters, person: &Person, rng: &mut Prg) -> Result<[Self; 3], Refusal> {
        parameters.rules().admit(parameters.layout(), person)?;
        let (field, backend) = (parameters.field(), Backend::best());
        let mut shares = PartyId::ALL.map(|_| Self { eyes: [None, None] });
        for (side, eye) in person.present_eyes() {
            let slopes = rng.below(field.prime(), parameters.share_len());
            let mut values = encode(parameters, backend, eye);
            for share in &mut shares {
                backend.update(&mut values, &slopes, |value, slope| field.add(value, slope));
                share.eyes[side as usize] = Some(values.clone());
            }
        }
        Ok(shares)
    }

    /// Whether each eye has the right number of residues.
    pub(crate) fn is_well_formed(&self, parameters: &Parameters) -> bool {
        let fits = |eye: &Secret<u16>| {
            eye.len() == parameters.share_len()
                && eye.iter().copied().max() < Some(parameters.field().prime())
        };
        self.eyes.iter().flatten().all(fits)
    }
}

fn encode(parameters: &Parameters, backend: Backend, eye: &Template) -> Secret<u16> {
    let (layout, minus_two) = (parameters.layout(), parameters.field().prime() - 2);
    let [code_channels, mask_channels] = parameters.channels();
    let mask_step = parameters.mask_weight() - 1;
    let mut values = Secret::zeroed(parameters.share_len());
    let (codes, masks) = values.split_at_mut(layout.bits());
    let columns = codes.chunks_exact_mut(code_channels).zip(masks.chunks_exact_mut(mask_channels));
    backend.run(
        #[inline(always)]
        || {
            for (column, (codes, masks)) in columns.enumerate() {
                let (set, valid) = eye.column(column);
                for ((codes, set), valid) in codes.chunks_mut(64).zip(set).zip(valid) {
                    for (bit, code) in codes.iter_mut().enumerate() {
                        let [set, valid] = [set, valid].map(|word| (word >> (bit & 63) & 1) as u16);
                        *code = valid.wrapping_add(minus_two & set.wrapping_neg());
                    }
                }
                for (masks, valid) in masks.chunks_mut(64 >> mask_step).zip(valid) {
                    for (bit, mask) in masks.iter_mut().enumerate() {
                        *mask = (valid >> (bit << mask_step & 63) & 1) as u16;
                    }
                }
            }
        },
    );
    values
}

/// The share of an eye's mirror image: columns reflected, and imaginary code bits negated.
pub(crate) fn mirrored(parameters: &Parameters, eye: &[u16]) -> Secret<u16> {
    let (layout, field) = (parameters.layout(), parameters.field());
    let mut image = Secret::zeroed(eye.len());
    for (start, channels) in [0, layout.bits()].into_iter().zip(parameters.channels()) {
        for column in 0..layout.columns() {
            let source = &eye[start + layout.mirrored_column(column) * channels..][..channels];
            image[start + column * channels..][..channels].copy_from_slice(source);
        }
    }
    image[..layout.bits()].iter_mut().skip(1).step_by(2).for_each(|value| *value = field.sub(0, *value));
    image
}
