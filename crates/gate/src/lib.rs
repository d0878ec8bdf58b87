//! Two-party matching of a probe against references, where neither side sees the other's vectors.
//!
//! A [`Dealer`], who alone knows the threshold, makes one-time [`Material`] for each query. With it a
//! [`Sensor`] and a [`Holder`] of references get shares of the result in one exchange, or two
//! [`Server`]s do so on inputs that neither owns. [`dealerless`] needs no third party. Everyone is
//! trusted to follow the protocol. [`LocalGate`] plays every role in one process:
//!
//! ```
//! use veilmatch_gate::{LocalGate, Reveal, Setup};
//! use veilmatch_templates::embedding::{Embeddings, MetricKind, MetricSpec, StandardMetric};
//!
//! let gallery = Embeddings::from_rows(&[[1.0, 0.0, 0.0], [0.0, 2.0, 1.0]])?;
//! let metric = StandardMetric::new(&MetricSpec::new(MetricKind::Cosine, 3))?;
//! let mut gate = LocalGate::new(&metric, 0.9, &gallery, Reveal::Matches, Setup::Dealer)?;
//! assert_eq!(gate.query(&[0.1, 4.0, 2.1])?.matches, Some(vec![1]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod dealer;
pub mod dealerless;
mod fss;
mod gallery;
mod local;
mod online;
mod plan;
mod result;
mod ring;

pub use dealer::{Dealer, GalleryMask, Material};
pub use gallery::Gallery;
pub use local::{LocalGate, Setup};
pub use online::{Holder, ProbeMask, Query, Ready, Sensor, Server, Step, Tally, Waiting};
pub use plan::{Plan, Reveal};
pub use result::{Decision, Share};

/// Why a match could not be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A vector, threshold or metric is out of bounds.
    #[error("{0}")]
    Input(String),
    /// A message or material is not of this plan, or not for this party.
    #[error("{0} does not fit this gate's plan")]
    Malformed(&'static str),
}

impl Error {
    fn input(cause: impl std::error::Error) -> Self {
        Self::Input(cause.to_string())
    }
}
