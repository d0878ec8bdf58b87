//! Why a computation can fail.

use std::sync::Arc;

use veilmatch_kernels::{Damaged, Unreadable};

use crate::PartyId;

/// Why a computation was not finished. The link that it ran on is of no further use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The channel failed, for the reason that its other end or the system gave.
    #[error("the link between the parties is down: {0}")]
    LinkDown(String),
    /// Another party is at fault. Every other variant is this party's own trouble.
    #[error("{0} {1}")]
    Peer(PartyId, PeerFault),
    /// One of this party's shards is not in step.
    #[error("shard {0} does not hold the records that it should")]
    Stale(usize),
    /// A card failed.
    #[error(transparent)]
    Device(Cause),
    /// The store that shares are read from failed.
    #[error(transparent)]
    Storage(Cause),
    /// The file that shares are streamed from failed. They must be loaded afresh.
    #[error("the disk that shares are streamed from failed: {0}")]
    Disk(#[source] Cause),
    /// A share has changed by itself. They must all be loaded afresh.
    #[error("a share is damaged, and is being loaded again")]
    Damaged,
}

/// What another party did wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PeerFault {
    /// It is not in step.
    #[error("has other rules, another gallery or another batch")]
    Disagreement,
    /// It broke the protocol.
    #[error("sent a message of the wrong size")]
    Malformed,
}

/// An error from below, which every thread that waits on a link can be given.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Cause(Arc<dyn std::error::Error + Send + Sync>);

impl Cause {
    /// Wraps an error.
    pub fn new(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self(Arc::new(error))
    }
}

/// Two causes are equal only if they are copies of one.
impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Cause {}

impl Error {
    /// A card's failure.
    pub fn device(error: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Device(Cause::new(error))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Disk(Cause::new(error))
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
