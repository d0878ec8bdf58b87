//! The metrics that come with veilmatch.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use veilmatch_kernels::{Secret, round};

use super::cholesky::square_root;
use super::{Centre, Encoded, MAX_LENGTH, Metric, MetricError, Role, Vectors, check_vector};

/// The metrics that come with veilmatch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MetricKind {
    /// Cosine similarity, at or above the threshold.
    Cosine,
    /// Inner product, at or above the threshold.
    Dot,
    /// Distance, not squared, at or below the threshold.
    Euclidean,
    /// Differing entries of vectors of zeros and ones, at or below the threshold.
    Hamming,
    /// The root of (x - y)ᵀ·M·(x - y), at or below the threshold.
    Mahalanobis,
}

/// The public facts from which a [`StandardMetric`]'s scale follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MetricSpec {
    /// Which metric.
    pub kind: MetricKind,
    /// How many entries a vector has.
    pub length: usize,
    /// The limit on an entry's size. Cosine and Hamming need none.
    pub bound: Option<f64>,
    /// Whether every entry is a whole number, which makes dot and Euclidean scores exact.
    #[serde(default)]
    pub whole_numbers: bool,
    /// The smallest distance threshold that must hold to 0.5%. By default, the bound.
    pub finest_threshold: Option<f64>,
    /// Mahalanobis's M, row by row.
    pub matrix: Option<Vec<Vec<f64>>>,
    /// What cosine takes from each raw vector first. A metric without one is encoded without this
    /// field, so that its door's terms stay the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub centre: Option<Centre>,
}

impl MetricSpec {
    /// A metric with nothing optional given.
    pub fn new(kind: MetricKind, length: usize) -> Self {
        Self {
            kind,
            length,
            bound: None,
            whole_numbers: false,
            finest_threshold: None,
            matrix: None,
            centre: None,
        }
    }

    /// Fills in what is not given from the data and the threshold themselves. That is for a process
    /// that sees them all: between parties, these figures are public.
    pub fn fitted(mut self, sets: &[&dyn Vectors], threshold: f64) -> Self {
        if !matches!(self.kind, MetricKind::Cosine | MetricKind::Hamming) {
            let mut largest = 0f64;
            let mut whole = true;
            for row in sets
                .iter()
                .flat_map(|set| (0..set.count()).map(|index| set.row(index)))
            {
                largest = row
                    .iter()
                    .fold(largest, |largest, entry| largest.max(entry.abs()));
                whole = whole && row.iter().all(|entry| entry.fract() == 0.0);
            }
            let bound = *self
                .bound
                .get_or_insert(if largest > 0.0 { largest } else { 1.0 });
            self.whole_numbers = whole && bound < 1e6;
            self.finest_threshold = Some(if threshold > 0.0 && threshold.is_finite() {
                threshold
            } else {
                bound / 1024.0
            });
        }
        self
    }

    /// As [`Self::fitted`], where the probes are yet to come. They get four times the gallery's room, and
    /// need not be whole numbers.
    pub fn fitted_to_gallery(self, gallery: &dyn Vectors, threshold: f64) -> Self {
        let stated_bound = self.bound;
        let fitted = self.fitted(&[gallery], threshold);
        Self {
            bound: stated_bound.or(fitted.bound.map(|bound| 4.0 * bound)),
            whole_numbers: false,
            ..fitted
        }
    }
}

/// One of the [`MetricKind`]s at a fixed scale.
///
/// Cosine is scored as the distance between unit vectors, so that equal directions always match.
/// Cutoffs give way by about six deviations of the rounding error, so that a pair exactly at the
/// threshold matches.
#[derive(Clone, Debug)]
pub struct StandardMetric {
    kind: MetricKind,
    length: usize,
    bound: f64,
    /// Whether entries are whole numbers and are left as they are.
    exact: bool,
    scale: f64,
    /// The rows of a matrix whose square is Mahalanobis's.
    factor: Vec<Vec<f64>>,
    centre: Option<Centre>,
    /// The longest that a scaled vector can be before rounding, and its largest entry.
    reach: f64,
    largest: f64,
}

/// The longest that a scaled vector may be, so that scores fit 64 bits.
const MAX_REACH: f64 = 1e9;

/// A vector of nothing but zeros, where a direction is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a zero vector has no direction, so it has no cosine")]
pub struct ZeroVector;

/// The vector scaled to length 1.
pub fn unit_vector(vector: &[f64]) -> Result<Secret<f64>, ZeroVector> {
    // Dividing by the largest entry first keeps the squares from overflowing or vanishing.
    let largest = vector
        .iter()
        .fold(0f64, |largest, entry| largest.max(entry.abs()));
    if largest == 0.0 {
        return Err(ZeroVector);
    }
    let mut unit = Secret::from_fn(vector.len(), |i| vector[i] / largest);
    let inverse = unit
        .iter()
        .map(|entry| entry * entry)
        .sum::<f64>()
        .sqrt()
        .recip();
    unit.iter_mut().for_each(|entry| *entry *= inverse);
    Ok(unit)
}

impl StandardMetric {
    /// Derives the scale, or says why no 64-bit ring can hold the scores.
    pub fn new(spec: &MetricSpec) -> Result<Self, MetricError> {
        let kind = spec.kind;
        let length = spec.length;
        let root = (spec.length as f64).sqrt();
        if !(1..=MAX_LENGTH).contains(&length) {
            return Err(MetricError::Length);
        }
        let positive = |name: &'static str, value: Option<f64>| match value {
            Some(value) if (1e-100..1e100).contains(&value) => Ok(value),
            _ => Err(MetricError::NotPositive(name)),
        };
        let bound = match kind {
            MetricKind::Cosine => spec.bound.unwrap_or(f64::MAX),
            MetricKind::Hamming => 1.0,
            _ => positive("bound on the entries", spec.bound)?,
        };
        let takes_matrix = kind == MetricKind::Mahalanobis;
        let factor = match &spec.matrix {
            Some(matrix) if takes_matrix => square_root(matrix, length)?,
            Some(_) => return Err(MetricError::StrayMatrix),
            None if takes_matrix => return Err(MetricError::NoMatrix),
            None => Vec::new(),
        };
        let centre = spec.centre.clone();
        if let Some(centre) = &centre {
            if kind != MetricKind::Cosine {
                return Err(MetricError::StrayCentre);
            }
            centre.check_length(length)?;
        }
        let exact = kind == MetricKind::Hamming
            || spec.whole_numbers && matches!(kind, MetricKind::Dot | MetricKind::Euclidean);
        // Rounding moves a distance by at most the root of the length.
        let (scale, limits) = match kind {
            _ if exact => (1.0, vec![bound; length]),
            MetricKind::Cosine => ((700.0 * root.max(8.0)).floor(), vec![1.0]),
            MetricKind::Dot => (
                (0.99 * MAX_REACH / (bound * root)).log2().floor().exp2(),
                vec![bound; length],
            ),
            _ => {
                let finest = positive("finest threshold", spec.finest_threshold.or(spec.bound))?;
                let through =
                    |row: &Vec<f64>| bound * row.iter().map(|weight| weight.abs()).sum::<f64>();
                let limits = if factor.is_empty() {
                    vec![bound; length]
                } else {
                    factor.iter().map(through).collect()
                };
                (200.0 * (root + allowance(length)) / finest, limits)
            }
        };
        let reach = scale * limits.iter().map(|limit| limit * limit).sum::<f64>().sqrt();
        if reach + root > MAX_REACH {
            return Err(MetricError::Overflow);
        }
        let largest = scale * limits.into_iter().fold(0.0, f64::max);
        Ok(Self {
            kind,
            length,
            bound,
            exact,
            scale,
            factor,
            centre,
            reach,
            largest,
        })
    }
}

/// Six deviations of the rounding error in a distance, or its worst case if that is less.
fn allowance(length: usize) -> f64 {
    (length as f64).sqrt().min(2.5)
}

impl Metric for StandardMetric {
    fn width(&self) -> usize {
        self.length
    }

    fn largest_entry(&self, role: Role) -> i64 {
        (self.largest.ceil() as i64 + i64::from(!self.exact))
            << u8::from(role == Role::Reference && self.kind != MetricKind::Dot)
    }

    fn scores(&self) -> RangeInclusive<i128> {
        let norm = self.reach
            + if self.exact {
                0.0
            } else {
                (self.length as f64).sqrt() / 2.0
            };
        let square = (norm * norm * (1.0 + 1e-9)).ceil() as i128;
        match self.kind {
            MetricKind::Dot => -square..=square,
            MetricKind::Hamming => -(self.length as i128)..=0,
            _ => -4 * square..=0,
        }
    }

    fn encode(&self, role: Role, vector: &[f64]) -> Result<Encoded, MetricError> {
        let all = |test: &dyn Fn(f64) -> bool| vector.iter().all(|&entry| test(entry));
        if vector.len() != self.length {
            return Err(MetricError::MixedLengths {
                found: vector.len(),
                in_use: self.length,
            });
        } else if self.kind == MetricKind::Hamming && !all(&|entry| entry == 0.0 || entry == 1.0) {
            return Err(MetricError::NotBits);
        } else if !vector
            .iter()
            .fold(true, |within, entry| within & (entry.abs() <= self.bound))
        {
            return Err(if all(&f64::is_finite) {
                MetricError::OutOfBound(self.bound)
            } else {
                MetricError::NotFinite
            });
        } else if self.exact && !all(&|entry| entry.fract() == 0.0) {
            return Err(MetricError::NotWhole);
        }
        check_vector(self.kind, vector)?;
        let mapped = match self.kind {
            _ if let Some(centre) = &self.centre => centre.apply(vector)?,
            MetricKind::Cosine => unit_vector(vector)?,
            MetricKind::Mahalanobis => Secret::from_fn(self.length, |row| {
                self.factor[row]
                    .iter()
                    .zip(vector)
                    .map(|(a, b)| a * b)
                    .sum()
            }),
            _ => vector.into(),
        };
        let mut entries = Secret::from_fn(self.length, |i| round(mapped[i] * self.scale));
        let square: i64 = entries.iter().map(|entry| entry * entry).sum();
        if self.kind == MetricKind::Dot {
            return Ok(Encoded { entries, offset: 0 });
        }
        // Minus the squared distance is twice the inner product less both squares.
        entries
            .iter_mut()
            .for_each(|entry| *entry <<= u8::from(role == Role::Reference));
        Ok(Encoded {
            entries,
            offset: -square,
        })
    }

    fn cutoff(&self, threshold: f64) -> Result<i128, MetricError> {
        let slack = if self.exact {
            0.0
        } else {
            allowance(self.length)
        };
        let within = |distance: f64| {
            -((distance * self.scale + slack).powi(2) * (1.0 + 4.0 * f64::EPSILON)).floor()
        };
        let too_fine = || {
            Err(MetricError::TooFine {
                threshold,
                bound: self.bound,
            })
        };
        let cutoff = match self.kind {
            _ if !threshold.is_finite() => {
                return Err(MetricError::ThresholdNotFinite);
            }
            MetricKind::Cosine if threshold.abs() > 1.0 => {
                return Err(MetricError::NotACosine(threshold));
            }
            MetricKind::Cosine => within((2.0 - 2.0 * threshold).sqrt()),
            MetricKind::Dot
                if threshold != 0.0
                    && 100.0 * slack * self.reach > threshold.abs() * self.scale * self.scale =>
            {
                return too_fine();
            }
            MetricKind::Dot => (threshold * self.scale * self.scale - slack * self.reach).ceil(),
            _ if threshold < 0.0 => {
                return Err(MetricError::NegativeDistance(threshold));
            }
            MetricKind::Hamming if threshold.fract() != 0.0 => {
                return Err(MetricError::NotACount {
                    threshold,
                    length: self.length,
                });
            }
            MetricKind::Hamming => -threshold,
            _ if !self.exact
                && threshold > 0.0
                && threshold * self.scale < 199.0 * ((self.length as f64).sqrt() + slack) =>
            {
                return too_fine();
            }
            _ => within(threshold),
        };
        Ok(cutoff as i128)
    }
}
