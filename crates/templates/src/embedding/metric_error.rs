//! Why a metric refuses its settings, a vector or a threshold.

use super::{CentreError, MAX_LENGTH, NotAnEmbedding, ZeroVector};

/// Why a [`Metric`](super::Metric) refuses its settings, a vector or a threshold.
#[derive(Debug, thiserror::Error)]
pub enum MetricError {
    /// The length is 0, or too great.
    #[error("a vector must have 1 to {MAX_LENGTH} entries")]
    Length,
    /// This setting is missing, or not above zero.
    #[error("this metric needs a {0} above zero")]
    NotPositive(&'static str),
    /// Mahalanobis distance has no matrix.
    #[error("Mahalanobis distance needs a matrix")]
    NoMatrix,
    /// Another metric has one.
    #[error("only Mahalanobis distance takes a matrix")]
    StrayMatrix,
    /// The matrix does not suit vectors of this length.
    #[error("the matrix must be {0} by {0} and finite, for vectors of {0} entries")]
    MatrixShape(usize),
    /// The matrix gives some vector a negative square.
    #[error("the matrix is not positive semi-definite, so it gives no distance")]
    Indefinite,
    /// A metric other than cosine has a centre.
    #[error("only cosine takes a centre")]
    StrayCentre,
    /// The centre does not suit the vectors.
    #[error(transparent)]
    Centre(#[from] CentreError),
    /// No 64-bit ring can hold the scores.
    #[error("the bound is too large beside the threshold: scores would not fit 64 bits")]
    Overflow,

    /// The vector has another length than the metric.
    #[error("mixed lengths: it has {found} entries, where {in_use} are in use")]
    MixedLengths {
        /// The vector's.
        found: usize,
        /// The metric's.
        in_use: usize,
    },
    /// Under Hamming distance, an entry is neither 0 nor 1.
    #[error("Hamming distance needs entries of 0 or 1")]
    NotBits,
    /// An entry is larger than this bound.
    #[error("an entry is outside the bound {0}")]
    OutOfBound(f64),
    /// An entry is NaN or infinity.
    #[error("it holds NaN or infinity")]
    NotFinite,
    /// An entry has a fraction, where the metric is for whole numbers.
    #[error("an entry is not a whole number, as the metric promises")]
    NotWhole,
    /// The vector would make strangers match.
    #[error(transparent)]
    NotAnEmbedding(#[from] NotAnEmbedding),
    /// The vector has no cosine.
    #[error(transparent)]
    ZeroVector(#[from] ZeroVector),

    /// The threshold is NaN or infinity.
    #[error("the threshold must be a finite number")]
    ThresholdNotFinite,
    /// The threshold is no cosine.
    #[error("a cosine threshold is a similarity from -1 to 1, not {0}")]
    NotACosine(f64),
    /// The threshold is no distance.
    #[error("a distance threshold cannot be negative, as {0} is")]
    NegativeDistance(f64),
    /// A Hamming threshold has a fraction.
    #[error(
        "a Hamming threshold is a count of differing entries, not {threshold}; \
         for a share, multiply it by the length, {length}, and round down"
    )]
    NotACount {
        /// The threshold.
        threshold: f64,
        /// How many entries a vector has.
        length: usize,
    },
    /// Rounding would drown the threshold.
    #[error("the threshold {threshold} is too small to resolve beside entries of up to {bound}")]
    TooFine {
        /// The threshold.
        threshold: f64,
        /// The limit on an entry's size.
        bound: f64,
    },

    /// What a metric of your own refuses.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}
