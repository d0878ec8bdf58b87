//! Rounded Gaussian samples in constant time, by Box and Muller's method.
//!
//! The logarithm, sine and cosine are fixed polynomials, so nothing branches or indexes on a sample,
//! no operand is subnormal, and the loop vectorises. Tails end at 8.5 deviations.

use std::f64::consts::{FRAC_PI_2, LN_2, SQRT_2};

use crate::{Kernel, Secret, WidePrg};

/// Past this deviation a double's precision would show in the low bits, so two samples are combined.
const WIDE: f64 = (1 << 18) as f64;
const RUN: usize = 512;
const ONE: u64 = 1f64.to_bits();

/// A number from 1 to 2 with the low 52 of these bits.
#[inline(always)]
fn mantissa(bits: u64) -> f64 {
    f64::from_bits(ONE | bits & ((1 << 52) - 1))
}

/// The integer nearest to a value below 2⁵¹ in size, with no branch or library call.
#[inline(always)]
pub fn round(value: f64) -> i64 {
    const ROUNDER: f64 = (3u64 << 51) as f64;
    (value + ROUNDER)
        .to_bits()
        .wrapping_sub(ROUNDER.to_bits())
        .cast_signed()
}

#[inline(always)]
fn polynomial<const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    let mut sum = coefficients[N - 1];
    let mut index = N - 1;
    while index > 0 {
        index -= 1;
        sum = sum * x + coefficients[index];
    }
    sum
}

/// Taylor coefficients in x² of the cosine (from 0) or of sin(x)/x (from 1).
const fn alternating_factorials(from: usize) -> [f64; 9] {
    let mut series = [1.0; 9];
    let mut term = 1;
    while term < 9 {
        series[term] = -series[term - 1] / ((2 * term + from) * (2 * term + from - 1)) as f64;
        term += 1;
    }
    series
}

/// Two independent standard normal values from two random words.
#[inline(always)]
fn normal_pair(radial: u64, angular: u64) -> (f64, f64) {
    const ATANH: [f64; 10] = [
        1.0,
        1.0 / 3.0,
        0.2,
        1.0 / 7.0,
        1.0 / 9.0,
        1.0 / 11.0,
        1.0 / 13.0,
        1.0 / 15.0,
        1.0 / 17.0,
        1.0 / 19.0,
    ];
    // A uniform value strictly between 0 and 1, as 2^-halvings times a factor near 1.
    let uniform = (mantissa(radial) - (1.0 - f64::EPSILON / 2.0)).to_bits();
    let halvings = (SQRT_2.to_bits() - 1).wrapping_sub(uniform) >> 52;
    let factor = f64::from_bits(uniform.wrapping_add(halvings << 52));
    let ratio = (factor - 1.0) / (factor + 1.0);
    let halvings = f64::from_bits(((1u64 << 52) as f64).to_bits() | halvings) - (1u64 << 52) as f64;
    let radius = (2.0 * LN_2 * halvings - 4.0 * ratio * polynomial(ratio * ratio, ATANH)).sqrt();

    // An angle within an eighth of a turn of the axis; two more bits swap and reflect the axes.
    let angle = (mantissa(angular) - 1.5) * FRAC_PI_2;
    let cosine = (radius * polynomial(angle * angle, const { alternating_factorials(0) }))
        .to_bits()
        ^ angular & 1 << 63;
    let sine =
        (radius * angle * polynomial(angle * angle, const { alternating_factorials(1) })).to_bits();
    let swap = (cosine ^ sine) & (angular >> 62 & 1).wrapping_neg();
    (f64::from_bits(cosine ^ swap), f64::from_bits(sine ^ swap))
}

/// Fills `samples` with integers of mean 0 and this deviation, which is from 1 to 2⁴⁸.
pub fn gaussian(kernel: Kernel, rng: &mut WidePrg, deviation: f64, samples: &mut [i64]) {
    let mut random = Secret::<u64>::zeroed(2 * RUN);
    let mut pairs = Secret::<i64>::zeroed(2 * RUN);
    // A wide sample is a coarse one times a step, plus a fine one broad enough to hide the steps.
    let shift = (deviation.log2() / 2.0) as u32;
    let step = f64::from(1u32 << shift);
    let is_wide = deviation > WIDE;
    let scales = if is_wide {
        [((deviation / step).powi(2) - 4.0).sqrt(), 2.0 * step]
    } else {
        [deviation; 2]
    };
    for samples in samples.chunks_mut(if is_wide { RUN } else { 2 * RUN }) {
        rng.fill(&mut random);
        let (radial, angular) = random.split_at(RUN);
        let (firsts, seconds) = pairs.split_at_mut(RUN);
        kernel.run(
            #[inline(always)]
            move || {
                for index in 0..RUN {
                    let (first, second) = normal_pair(radial[index], angular[index]);
                    (firsts[index], seconds[index]) =
                        (round(first * scales[0]), round(second * scales[1]));
                }
            },
        );
        let count = samples.len();
        match is_wide {
            true => kernel.combine(
                samples,
                &pairs[..count],
                &pairs[RUN..][..count],
                |_, coarse, fine| (coarse << shift).wrapping_add(fine),
            ),
            false => samples.copy_from_slice(&pairs[..count]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Prg;

    #[test]
    fn the_polynomials_are_as_good_as_the_library_functions() {
        let random = Prg::from_key(&[1; 16]).uniform::<[u64; 2]>(10_000);
        for &[radial, angular] in random.iter().chain(&[[0, 0], [u64::MAX, 1], [1, u64::MAX]]) {
            let (first, second) = normal_pair(radial, angular & (u64::MAX >> 2));
            let radius = (-2.0 * (mantissa(radial) - 1.0 + f64::EPSILON / 2.0).ln()).sqrt();
            let (sine, cosine) = ((mantissa(angular) - 1.5) * FRAC_PI_2).sin_cos();
            assert!(
                (first - radius * cosine).abs() < 1e-14 && (second - radius * sine).abs() < 1e-14,
                "{radial} {angular}"
            );
        }
    }

    /// The widths are those of the iris parameters, at both levels.
    #[test]
    fn samples_follow_the_distribution_at_every_width() {
        const COUNT: usize = 400_000;
        let chi_squared = |seen: &[f64], expected: &[f64]| {
            seen.iter()
                .zip(expected)
                .map(|(seen, expected)| (seen - expected).powi(2) / expected)
                .sum::<f64>()
        };
        for deviation in [
            91.0, 227.0, 257.0, 2.7e8, 5.4e8, 7.7e8, 1.5e9, 1.69e9, 2.16e9, 3.38e9, 4.32e9, 1.2e10,
        ] {
            let draw = |kernel| {
                let mut samples = vec![0; COUNT];
                gaussian(
                    kernel,
                    &mut Prg::from_key(&[deviation as u8; 16]).wide(),
                    deviation,
                    &mut samples,
                );
                samples
            };
            let samples = draw(Kernel::PORTABLE);
            assert!(
                Kernel::available()
                    .into_iter()
                    .all(|kernel| draw(kernel) == samples)
            );

            // 64 bins of an eighth of a deviation, and 64 for the lowest bits.
            let width = (deviation / 8.0).round();
            let density = |x: f64| {
                (-(x / deviation).powi(2) / 2.0).exp() / (deviation * std::f64::consts::TAU.sqrt())
            };
            let mass = |bin: i32| {
                (0..100)
                    .map(|step| {
                        density((f64::from(bin) + (f64::from(step) + 0.5) / 100.0) * width - 0.5)
                    })
                    .sum::<f64>()
                    * width
                    / 100.0
            };
            let mut bins = [0.0; 64];
            let mut lows = [0.0; 64];
            let mut expected = [0.0; 64];
            (-80..80).for_each(|bin: i32| {
                expected[(bin + 32).clamp(0, 63) as usize] += mass(bin) * COUNT as f64
            });
            for &sample in &samples {
                bins[(sample.div_euclid(width as i64) + 32).clamp(0, 63) as usize] += 1.0;
                lows[(sample & 63) as usize] += 1.0;
            }
            let correlation = samples
                .iter()
                .zip(&samples[RUN..])
                .map(|(&a, &b)| a as f64 * b as f64)
                .sum::<f64>()
                / (deviation.powi(2) * COUNT as f64);
            assert!(
                chi_squared(&bins, &expected) < 125.0
                    && chi_squared(&lows, &[COUNT as f64 / 64.0; 64]) < 125.0,
                "{deviation}"
            );
            assert!(correlation.abs() < 0.008, "{deviation}");
        }
    }
}
