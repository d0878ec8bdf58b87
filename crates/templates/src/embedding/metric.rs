//! Metrics as exact integer scores, and the plaintext matcher on those.

use std::ops::RangeInclusive;

use veilmatch_kernels::Secret;

use super::MetricError;

/// Which side of a comparison a vector is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Freshly captured.
    Probe,
    /// Enrolled.
    Reference,
}

/// A vector as integers.
#[derive(Clone, Debug)]
pub struct Encoded {
    /// What goes into the inner product.
    pub entries: Secret<i64>,
    /// What this side alone adds to the score.
    pub offset: i64,
}

impl Encoded {
    /// The inner product plus both offsets. A higher score is a closer match.
    pub fn score(&self, other: &Self) -> i128 {
        let product: i128 = self
            .entries
            .iter()
            .zip(other.entries.iter())
            .map(|(&a, &b)| i128::from(a) * i128::from(b))
            .sum();
        product + i128::from(self.offset) + i128::from(other.offset)
    }
}

/// A way of scoring two vectors that the private protocols can compute. Implement it for a metric
/// of your own; everything but the threshold is public.
pub trait Metric: Sync {
    /// How many entries an encoded vector has.
    fn width(&self) -> usize;

    /// What the size of an encoded entry stays within.
    fn largest_entry(&self, role: Role) -> i64;

    /// Every score that two encoded vectors can have. A score outside it would be decided wrongly.
    fn scores(&self) -> RangeInclusive<i128>;

    /// Encodes a vector, or says why it is out of bounds.
    fn encode(&self, role: Role, vector: &[f64]) -> Result<Encoded, MetricError>;

    /// The lowest score that matches at this threshold.
    fn cutoff(&self, threshold: f64) -> Result<i128, MetricError>;
}
