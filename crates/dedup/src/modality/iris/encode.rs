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

/// The spectrum of an eye's mirror image: columns reflected, and imaginary code bits negated. Both are linear.
///
/// Where the image's column c is the eye's column m − c, its frequency f is ω^(f·m) times the eye's −f.
pub(super) fn mirrored(parameters: &Parameters, spectrum: &ShamirShare) -> ShamirShare {
    let layout = parameters.layout();
    let columns = layout.columns();
    let field = parameters.field();
    let root = field
        .root_of_unity(columns)
        .expect("the field was chosen for it");
    let turn = field.pow(root, layout.mirrored_column(0));
    let mut image = ShamirShare::zeroed(spectrum.len());
    for (start, channels) in [0, layout.bits()].into_iter().zip(parameters.channels()) {
        let mut factor = 1;
        for frequency in 0..columns {
            let opposite = (columns - frequency) % columns;
            let source = &spectrum[start + opposite * channels..][..channels];
            let target = &mut image[start + frequency * channels..][..channels];
            Kernel::best().update(target, source, |_, value| field.mul(value, factor));
            factor = field.mul(factor, turn);
        }
    }
    for imaginary in image[..layout.bits()].iter_mut().skip(1).step_by(2) {
        *imaginary = parameters.field().sub(0, *imaginary);
    }
    image
}
