//! Noticing masks in which 1 means noise.
//!
//! Read the wrong way round, such a mask selects the eyelids, which an encoder fills alike for
//! everyone. Strangers then match, and the irises are never compared.

use std::collections::VecDeque;

use veilmatch_kernels::{Kernel, Secret};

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
    fn within(part: &[u8], bits: &[u8]) -> Self {
        Self {
            set: ones(&combined(part, bits, |part, bits| part & bits)),
            of: ones(part),
        }
    }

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
        // Inverted, this eye would have under 40% of its bits, which is too few by default.
        if ones(&eye.mask) * 5 > eye.layout.bits() * 3 {
            return Ok(());
        }
        let valid = Tally::within(&eye.mask, &eye.code);
        let masked = Tally {
            set: ones(&eye.code) - valid.set,
            of: 8 * eye.mask.len() - valid.of,
        };
        if !masked.is_random() {
            return Ok(());
        }
        if valid.is_uniform() {
            return Err(Fault::InvertedMask(
                "the code is blank where the mask is 1, and like an iris where it is 0",
            ));
        }
        if self
            .0
            .iter()
            .any(|earlier| shares_only_a_fill(eye, earlier))
        {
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
    let differing = combined(&ours.code, &theirs.code, |ours, theirs| ours ^ theirs);
    let both_ones = combined(&ours.mask, &theirs.mask, |ours, theirs| ours & theirs);
    if !Tally::within(&both_ones, &differing).is_almost_clear() {
        return false;
    }
    let both_zeros = combined(&ours.mask, &theirs.mask, |ours, theirs| !(ours | theirs));
    Tally::within(&both_zeros, &differing).is_random()
}

fn combined(first: &[u8], second: &[u8], combine: impl Fn(u8, u8) -> u8) -> Secret<u8> {
    let mut result = Secret::from(first);
    Kernel::best().update(&mut result, second, combine);
    result
}

fn ones(bytes: &[u8]) -> usize {
    let (words, rest) = bytes.as_chunks();
    let in_words = Kernel::best().run(
        #[inline(always)]
        move || {
            let mut total = 0u64;
            for &word in words {
                total = total.wrapping_add(u64::from_ne_bytes(word).count_ones().into());
            }
            total as usize
        },
    );
    in_words
        + rest
            .iter()
            .map(|byte| byte.count_ones() as usize)
            .sum::<usize>()
}
