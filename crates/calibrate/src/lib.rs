//! From a labelled sample to error rates and a threshold. It works in the clear.

mod average;
mod changes;
mod faces;
mod pairs;
mod plot;
mod rates;

pub use changes::Changes;
pub use faces::{Centring, FaceSample};
pub use pairs::Pairs;
pub use plot::plot;
pub use rates::{Goal, Rates, Report};
use veilmatch_templates::InputError;
use veilmatch_templates::embedding::{CentreError, MetricError, RowsError, ZeroVector};

/// Why a sample cannot be calibrated.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There are more templates than are served.
    #[error("a sample may have {most} templates, not {0}", most = pairs::MAX_SAMPLES)]
    TooLarge(usize),
    /// There are no pairs of one person, or none of two.
    #[error("the sample needs at least two people, and someone with two captures")]
    NoPairs,
    /// There are too few people to fit a centre to.
    #[error("a centre takes at least {least} people to fit, not {0}", least = faces::MIN_PEOPLE_FOR_CENTRE)]
    TooFewPeople(usize),
    /// The metric is not served.
    #[error("whiten the embeddings, and calibrate their Euclidean distance")]
    Mahalanobis,
    /// The centre does not suit the embeddings.
    #[error(transparent)]
    Centre(#[from] CentreError),
    /// A vector is no embedding, or the work would not fit in memory.
    #[error(transparent)]
    Input(#[from] InputError),
    /// The metric refuses the threshold or a vector.
    #[error(transparent)]
    Metric(#[from] MetricError),
    /// A vector has no cosine.
    #[error(transparent)]
    ZeroVector(#[from] ZeroVector),
    /// The vectors make no table.
    #[error(transparent)]
    Rows(#[from] RowsError),
}
