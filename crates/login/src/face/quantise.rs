//! Embeddings as short integer vectors.

use veilmatch_kernels::Secret;
use veilmatch_templates::embedding::unit_vector;

use crate::Error;
use crate::context::Transcript;

const SCALE: f64 = 600.0;
/// No vector is longer than 602, so no score is above this.
pub(crate) const MAX_SQUARE: i64 = 602 * 602;
/// Taking the largest square away this many times leaves nothing of any number up to that.
pub(crate) const PADDING: usize = 8;
/// How far rounding may move a vector along a direction that others share. It moves a real-valued
/// embedding by 0.29, as a standard deviation.
const MAX_DRIFT: f64 = 1.0;

/// The lowest inner product that is accepted at a cosine threshold.
pub fn face_cutoff(threshold: f64) -> i64 {
    (threshold * SCALE * SCALE - 1e-6).ceil() as i64
}

/// The direction of `vector` at length 600, rounded. The plaintext matcher takes inner products of these.
pub fn quantise(vector: &[f64]) -> Result<Secret<i64>, Error> {
    if !vector.iter().all(|entry| entry.is_finite()) {
        return Err(Error::Input("it holds NaN or infinity".to_owned()));
    }
    let unit = unit_vector(vector).map_err(Error::input)?;
    let mut roundings = (0..).map(|attempt| rounded(&unit, attempt));
    Ok(roundings
        .find(|rounded| is_faithful(rounded, &unit))
        .expect("most dithered roundings are faithful"))
}

/// Attempt 0 rounds to the nearest. Where entries take few values, as whole numbers do, they then all
/// err the same way. So later attempts add a dither, which follows from the vector and is unlike any other's.
fn rounded(unit: &[f64], attempt: u64) -> Secret<i64> {
    let mut dither = Secret::<i32>::zeroed(unit.len());
    if attempt > 0 {
        let seed = Transcript::new("dither")
            .with(bytemuck::cast_slice(unit))
            .with(&attempt.to_le_bytes());
        seed.fill(dither.view_mut());
    }
    Secret::from_fn(unit.len(), |i| {
        (unit[i] * SCALE + f64::from(dither[i]) / 2f64.powi(32)).round() as i64
    })
}

/// Whether a rounding is short enough, with errors that do not add up in a score. They would along
/// what a similar vector shares with this one: its direction, its signs or its mean.
fn is_faithful(rounded: &[i64], unit: &[f64]) -> bool {
    let drift = |direction: fn(f64) -> f64| {
        let errors = rounded
            .iter()
            .zip(unit)
            .map(|(&whole, exact)| whole as f64 - exact * SCALE);
        let along: f64 = errors
            .zip(unit)
            .map(|(error, &entry)| error * direction(entry))
            .sum();
        let length = unit
            .iter()
            .map(|&entry| direction(entry).powi(2))
            .sum::<f64>()
            .sqrt();
        along.abs() / length
    };
    let sign = |entry: f64| f64::from(i8::from(entry > 0.0) - i8::from(entry < 0.0));
    let largest = drift(|entry| entry).max(drift(sign)).max(drift(|_| 1.0));
    (largest <= MAX_DRIFT) & (square(rounded) <= MAX_SQUARE)
}

fn square(vector: &[i64]) -> i64 {
    vector.iter().map(|entry| entry * entry).sum()
}

/// The vector with entries added that make its length exactly 602.
pub(crate) fn padded(vector: &[i64]) -> Secret<i64> {
    let mut missing = MAX_SQUARE - square(vector);
    let padding = Secret::from_fn(PADDING, |_| {
        let root = (missing as f64).sqrt() as i64;
        missing -= root * root;
        root
    });
    Secret::concat(&[vector, &padding])
}

#[cfg(test)]
mod tests {
    use veilmatch_kernels::Prg;

    use super::*;

    #[test]
    fn padding_closes_every_gap_and_no_vector_is_too_long() {
        let mut missing: Vec<i64> = (0..=MAX_SQUARE).collect();
        (0..PADDING).for_each(|_| {
            missing
                .iter_mut()
                .for_each(|gap| *gap -= gap.isqrt().pow(2))
        });
        assert!(missing.iter().all(|&gap| gap == 0));
        for length in 64..=4096 {
            assert_eq!(
                square(&padded(&quantise(&vec![3.0; length]).unwrap())),
                MAX_SQUARE
            );
        }
    }

    #[test]
    fn a_rounding_that_is_too_long_is_not_taken_even_if_it_does_not_drift() {
        let unit = unit_vector(&[1.0; 64]).unwrap();
        let spread = |error: i64| [75 + error, 75 - error].repeat(32);
        assert!(is_faithful(&spread(6), &unit));
        assert!(!is_faithful(&spread(7), &unit));
    }

    #[test]
    fn whole_number_embeddings_score_their_cosine() {
        let alphabets: [Vec<i32>; 8] = [
            vec![-1, 1],
            vec![0, 1],
            vec![-1, 0, 1],
            vec![0, 0, 0, 0, 0, 0, -1, 1],
            vec![-3, -1, 1, 3],
            vec![1, 2, 3],
            (-8..8).collect(),
            (0..256).collect(),
        ];
        let mut rng = Prg::from_key(&[1; 16]);
        let mut worst = 0f64;
        for alphabet in alphabets {
            for length in (64..=4096).step_by(32) {
                let mut draw = || {
                    let letters = rng.below(alphabet.len() as u16, length);
                    Secret::from_fn(length, |i| f64::from(alphabet[usize::from(letters[i])]))
                };
                let template = draw();
                let other = draw();
                for tenths_kept in [0, 6, 9, 10] {
                    let kept = length * tenths_kept / 10;
                    let pair = [&template[..], &[&template[..kept], &other[kept..]].concat()];
                    let [x, y] = pair.map(|vector| unit_vector(vector).unwrap());
                    let cosine: f64 = x.iter().zip(y.iter()).map(|(x, y)| x * y).sum();
                    let [x, y] = pair.map(|vector| quantise(vector).unwrap());
                    let score: i64 = x.iter().zip(y.iter()).map(|(x, y)| x * y).sum();
                    let error = (score as f64 / (SCALE * SCALE) - cosine).abs();
                    assert!(
                        error < 0.005,
                        "{length} entries of {alphabet:?}, at {cosine}: {error}"
                    );
                    worst = worst.max(error);
                }
            }
        }
        println!("the largest error is {worst:.4}");
    }
}
