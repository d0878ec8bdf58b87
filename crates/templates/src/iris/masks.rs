//! Noticing masks in which 1 means noise.
//!
//! Read the wrong way round, such a mask selects the eyelids, which an encoder fills alike for
//! everyone. Strangers then match, and the irises are never compared.

use std::collections::VecDeque;

use veilmatch_kernels::Backend;

use super::PackedEye;
use super::fault::Fault;

/// How many earlier eyes each is compared with.
const REMEMBERED: usize = 4;
/// Fewer bits say nothing.
const LEAST_BITS: usize = 256;

/// The latest eyes that would be usable with their masks inverted.
#[derive(Default)]
pub(super) struct MaskWatch(VecDeque<PackedEye>);

/// How many bits of some part of a code are set.
#[derive(Clone, Copy)]
struct Tally {
    set: usize,
    of: usize,
}

impl Tally {
    fn is_uniform(self) -> bool {
        self.of >= LEAST_BITS && self.set.min(self.of - self.set) * 20 < self.of
    }

    fn is_random(self) -> bool {
        self.of >= LEAST_BITS && self.set.min(self.of - self.set) * 5 > self.of * 2
    }

    fn is_almost_clear(self) -> bool {
        self.of >= LEAST_BITS && self.set * 50 < self.of
    }
}

impl MaskWatch {
    pub fn check(&mut self, eye: &PackedEye) -> Result<(), Fault> {
        let ones = count([&eye.mask], |[mask]| mask);
        // Inverted, this eye would have under 40% of its bits, which is too few by default.
        if ones * 5 > eye.layout.bits() * 3 {
            return Ok(());
        }
        let valid = Tally { set: count([&eye.code, &eye.mask], |[code, mask]| code & mask), of: ones };
        let masked =
            Tally { set: count([&eye.code], |[code]| code) - valid.set, of: 8 * eye.mask.len() - ones };
        if !masked.is_random() {
            return Ok(());
        }
        if valid.is_uniform() {
            return Err(Fault::InvertedMask(
                "the code is blank where the mask is 1, and like an iris where it is 0",
            ));
        }
        if self.0.iter().any(|earlier| shares_only_a_fill(eye, earlier)) {
            return Err(Fault::InvertedMask(
                "this eye and an earlier one are the same where their masks are 1, and unrelated where they are 0",
            ));
        }
        self.0.truncate(REMEMBERED - 1);
        self.0.push_front(eye.clone());
        Ok(())
    }
}

/// Two captures of one iris differ in a tenth of their bits or more, and two copies of a capture in none.
fn shares_only_a_fill(ours: &PackedEye, theirs: &PackedEye) -> bool {
    let differing_where_masks_are = |value: u64| {
        let both = move |our_mask: u64, their_mask: u64| !(our_mask ^ value) & !(their_mask ^ value);
        Tally {
            set: count(
                [&ours.code, &theirs.code, &ours.mask, &theirs.mask],
                |[our_code, their_code, our_mask, their_mask]| {
                    (our_code ^ their_code) & both(our_mask, their_mask)
                },
            ),
            of: count([&ours.mask, &theirs.mask], |[our_mask, their_mask]| both(our_mask, their_mask)),
        }
    };
    differing_where_masks_are(u64::MAX).is_almost_clear() && differing_where_masks_are(0).is_random()
}

/// How many bits `select` sets, over inputs of one length.
fn count<const N: usize>(inputs: [&[u8]; N], select: impl Fn([u64; N]) -> u64) -> usize {
    let length = inputs[0].len();
    let words = inputs.map(|input| &input.as_chunks::<8>().0[..length / 8]);
    let mut total = 0usize;
    Backend::best().run(
        #[inline(always)]
        || {
            for index in 0..length / 8 {
                let selected = select(words.map(|words| u64::from_ne_bytes(words[index])));
                total = total.wrapping_add(selected.count_ones() as usize);
            }
        },
    );
    for index in length / 8 * 8..length {
        total += (select(inputs.map(|input| input[index].into())) as u8).count_ones() as usize;
    }
    total
}
