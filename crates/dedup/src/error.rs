//! Why a batch can fail.

use veilmatch_cuda::ScanFailure;
use veilmatch_kernels::{Damaged, Unreadable};

use crate::PartyId;

/// Why a batch was not decided. The link it ran on is of no further use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The channel failed.
    #[error("the link between the parties is down: {0}")]
    LinkDown(String),
    /// A peer is not in step.
    #[error("{0} has other rules, another gallery or another batch")]
    Disagreement(PartyId),
    /// A peer broke the protocol.
    #[error("{0} sent a message of the wrong size")]
    Malformed(PartyId),
    /// One of this party's shards is not in step.
    #[error("shard {0} does not hold the records that it should")]
    Stale(usize),
    /// This party's card or database failed.
    #[error("{0}")]
    Hardware(String),
    /// The file that this party's shares are streamed from failed. Its slice must be loaded afresh.
    #[error("the disk that shares are streamed from failed: {0}")]
    Disk(String),
    /// A share that this party holds has changed by itself. Its slice must be loaded afresh.
    #[error("a share is damaged, and is being loaded again")]
    Damaged,
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

impl From<Damaged> for Error {
    fn from(_: Damaged) -> Self {
        Self::Damaged
    }
}

impl From<Unreadable> for Error {
    fn from(error: Unreadable) -> Self {
        match error {
            Unreadable::Disk(error) => error.into(),
            Unreadable::Damaged(_) => Self::Damaged,
        }
    }
}

impl From<ScanFailure> for Error {
    fn from(failure: ScanFailure) -> Self {
        match failure {
            ScanFailure::Card(cause) => Self::Hardware(cause),
            ScanFailure::Damaged(_) => Self::Damaged,
        }
    }
}
