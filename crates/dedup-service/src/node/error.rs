//! Why a node stops work for a time, and what it can find wrong with its own data.

use veilmatch_dedup::Error as LinkError;
use veilmatch_node::Error;

/// Why a node cannot go on just now. It comes inside [`Error::Unavailable`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum Interruption {
    #[error("it is shutting down")]
    ShuttingDown,
    #[error("the node stopped after an internal error")]
    Crashed,
    /// In the words of whichever node has stalled.
    #[error("{0}")]
    Stalled(String),
    #[error("the key of node {0} has changed")]
    KeyChanged(u16),
    #[error("it has not connected with the key on file")]
    NotConnected,
    #[error("the connection was closed")]
    Closed,
    /// In the words of the link's other end, or of the system.
    #[error("{0}")]
    LinkDown(String),
    #[error("waiting for shard 0: {0}")]
    NoCoordinator(#[source] Error),
    #[error("the link to shard 0 ended: {0}")]
    CoordinatorLost(#[source] Error),
    #[error("the link to its shard {shard} ended: {source}")]
    ShardLost { shard: usize, source: Error },
}

impl From<Interruption> for Error {
    fn from(interruption: Interruption) -> Self {
        Self::unavailable(interruption)
    }
}

/// Stored data that passes its checksums and yet makes no sense. It comes inside [`Error::Corrupt`].
#[derive(Debug, thiserror::Error)]
pub(crate) enum Inconsistency {
    #[error("a record has no slot")]
    NoSlot,
    #[error("a record has the wrong size")]
    RecordSize,
    #[error("a record that is listed is missing")]
    MissingRecord,
    #[error("its records are not those that are listed")]
    OtherRecords,
    #[error("the records of shard {0} are not those that are listed")]
    OtherRecordsInShard(usize),
    #[error("the shares of an open case are missing")]
    MissingCase,
    #[error("a deletion is under another key")]
    DeletionKey,
    #[error("a deletion has no hash")]
    DeletionHash,
    #[error("a request has an unknown status")]
    UnknownStatus(#[source] serde_json::Error),
}

impl From<Inconsistency> for Error {
    fn from(inconsistency: Inconsistency) -> Self {
        Self::corrupt(inconsistency)
    }
}

/// The protocol's error as the service's.
pub(crate) fn link_error(error: LinkError) -> Error {
    match error {
        LinkError::LinkDown(reason) => Interruption::LinkDown(reason).into(),
        LinkError::Device(_) | LinkError::Storage(_) | LinkError::Disk(_) => Error::storage(error),
        LinkError::Peer(..) => Error::peer(error),
        _ => Error::unavailable(error),
    }
}
