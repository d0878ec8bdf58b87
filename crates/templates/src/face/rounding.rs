//! Rounding a unit vector to whole numbers whose squared length the parties admit.
//!
//! Rounding to the nearest would now and then miss the band, and always would for a vector of ±1. So
//! the point at which magnitudes round up is moved until the length is right. A fixed dither below
//! every other bit keeps any two entries from rounding up together.

use veilmatch_kernels::{Kernel, Secret};

use super::{MAX_FACE_LENGTH, SQUARED_LENGTH};

/// A magnitude has this many bits of its own after the point, and then the dither.
const OWN_BITS: u32 = 8;
const DITHER_BITS: u32 = MAX_FACE_LENGTH.ilog2();
const POINT: u32 = OWN_BITS + DITHER_BITS;

/// It takes the same steps whatever the entries are.
pub(super) fn round(unit: &[f64]) -> Secret<i16> {
    let scale = f64::from(SQUARED_LENGTH.isqrt() << OWN_BITS);
    let magnitudes = Secret::from_fn(unit.len(), |index| {
        // An odd multiplier permutes the indices.
        let dither = (index * 2531 % MAX_FACE_LENGTH) as u32;
        ((unit[index].abs() * scale) as u32) << DITHER_BITS | dither
    });
    let excess = |bias: u32| {
        let squares = Kernel::best().run(
            #[inline(always)]
            || {
                magnitudes.iter().fold(0u32, |sum, magnitude| {
                    let rounded = magnitude.wrapping_add(bias) >> POINT;
                    sum.wrapping_add(rounded.wrapping_mul(rounded))
                })
            },
        );
        squares.cast_signed() - SQUARED_LENGTH
    };

    // With no bias every magnitude rounds down, and with a whole unit every one rounds up. In between
    // the length grows by one entry's step at a time, which is at most 2,049.
    let mut bias = 0;
    for bit in (0..POINT).rev() {
        bias |= u32::from(excess(bias | 1 << bit) <= 0) << bit;
    }
    bias += u32::from(excess(bias + 1) < -excess(bias));

    Secret::from_fn(unit.len(), |index| {
        let magnitude = ((magnitudes[index] + bias) >> POINT) as i16;
        magnitude * (1 - 2 * i16::from(unit[index] < 0.0))
    })
}
