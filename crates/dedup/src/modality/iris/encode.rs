//! An eye as residues.
//!
//! A code bit c under a mask bit m becomes m·(1 − 2c): 1, −1, or 0 where it is masked. The inner
//! product of two codes is then their agreeing bits less their differing ones, and that of two masks
//! is their overlap. The code comes first and then the mask, each column by column.

use veilmatch_kernels::{Kernel, Secret};
use veilmatch_mpc::ShamirShare;
use veilmatch_templates::iris::Template;

use crate::Parameters;

pub(super) fn residues(parameters: &Parameters, eye: &Template) -> Secret<u16> {
    let minus_two = parameters.field().prime() - 2;
    let [code_channels, mask_channels] = parameters.channels();
    // Where masks are paired, only every second mask bit is kept.
    let mask_shift = parameters.mask_weight() - 1;
    let mut values = Secret::zeroed(parameters.share_len());
    let (codes, masks) = values.split_at_mut(parameters.layout().bits());
    let columns = codes
        .chunks_exact_mut(code_channels)
        .zip(masks.chunks_exact_mut(mask_channels));
    Kernel::best().run(
        #[inline(always)]
        || {
            for (column, (codes, masks)) in columns.enumerate() {
                let (set, valid) = eye.column(column);
                for ((codes, set), valid) in codes.chunks_mut(64).zip(set).zip(valid) {
                    for (bit, code) in codes.iter_mut().enumerate() {
                        // A template's set bits are all valid, so this is 0, 1, or 1 + (p − 2).
                        let is_set = (set >> (bit & 63) & 1) as u16;
                        let is_valid = (valid >> (bit & 63) & 1) as u16;
                        *code = is_valid.wrapping_add(minus_two & is_set.wrapping_neg());
                    }
                }
                for (masks, valid) in masks.chunks_mut(64 >> mask_shift).zip(valid) {
                    for (bit, mask) in masks.iter_mut().enumerate() {
                        *mask = (valid >> (bit << mask_shift & 63) & 1) as u16;
                    }
                }
            }
        },
    );
    values
}

/// The share of an eye's mirror image: columns reflected, and imaginary code bits negated. Both are linear.
pub(super) fn mirrored(parameters: &Parameters, eye: &ShamirShare) -> ShamirShare {
    let layout = parameters.layout();
    let mut image = ShamirShare::zeroed(eye.len());
    for (start, channels) in [0, layout.bits()].into_iter().zip(parameters.channels()) {
        for column in 0..layout.columns() {
            let source = &eye[start + layout.mirrored_column(column) * channels..][..channels];
            image[start + column * channels..][..channels].copy_from_slice(source);
        }
    }
    for imaginary in image[..layout.bits()].iter_mut().skip(1).step_by(2) {
        *imaginary = parameters.field().sub(0, *imaginary);
    }
    image
}
