//! Embeddings as short integer vectors.

use veilmatch_kernels::Secret;
use veilmatch_templates::embedding::unit_vector;

use crate::Error;

const SCALE: f64 = 600.0;
/// No vector is longer than 602, so no score is above this.
pub(crate) const MAX_SQUARE: i64 = 602 * 602;
/// Taking the largest square away this many times leaves nothing of any number up to that.
pub(crate) const PADDING: usize = 8;

/// The lowest inner product that is accepted at a cosine threshold.
pub fn face_cutoff(threshold: f64) -> i64 {
    (threshold * SCALE * SCALE - 1e-6).ceil() as i64
}

/// The direction of `vector` at length 600, rounded. The plaintext matcher takes inner products of these.
pub fn quantise(vector: &[f64]) -> Result<Secret<i64>, Error> {
    if !vector.iter().all(|entry| entry.is_finite()) {
        return Err(Error::Input("it holds NaN or infinity".to_owned()));
    }
    let unit = unit_vector(vector).map_err(Error::Input)?;
    // Rounding makes a vector too long only if it is far from any real embedding.
    let scales = (0..).map(|shrunk| SCALE - f64::from(shrunk));
    let mut rounded = scales.map(|scale| Secret::from_fn(unit.len(), |i| (unit[i] * scale).round() as i64));
    Ok(rounded.find(|vector| square(vector) <= MAX_SQUARE).expect("scale zero is short enough"))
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
    use super::*;

    #[test]
    fn padding_closes_every_gap_and_long_vectors_shrink() {
        let mut missing: Vec<i64> = (0..=MAX_SQUARE).collect();
        (0..PADDING).for_each(|_| missing.iter_mut().for_each(|gap| *gap -= gap.isqrt().pow(2)));
        assert!(missing.iter().all(|&gap| gap == 0));
        for length in 64..=4096 {
            assert_eq!(square(&padded(&quantise(&vec![3.0; length]).unwrap())), MAX_SQUARE);
        }
    }
}
