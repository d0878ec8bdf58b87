//! Why a service or its client could not go on.

use std::io;
use std::sync::Arc;

use crate::Problem;

/// What went wrong, in the terms of the code that found it. `downcast_ref` gives its own type.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

/// An error of any type. Text converts to one too.
pub type AnyError = Box<dyn std::error::Error + Send + Sync>;

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a service or its client could not go on. The variant says whose fault it is, and so what may help.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The user can fix it by changing a file or an argument.
    #[error(transparent)]
    Input(Cause),
    /// The other end cannot be reached, or cannot work just now. Trying again may help.
    #[error(transparent)]
    Unavailable(Cause),
    /// The other end said no.
    #[error(transparent)]
    Refused(Problem),
    /// This host's data could not be read or written.
    #[error(transparent)]
    Storage(Cause),
    /// This host's data is not what was written.
    #[error(transparent)]
    Corrupt(Cause),
    /// The other end broke the protocol.
    #[error(transparent)]
    Peer(Cause),
}

impl Error {
    /// A fault in what the user gave: an error, or a sentence that says what to change.
    pub fn input(fault: impl Into<AnyError>) -> Self {
        Self::Input(fault.into().into())
    }

    /// Trouble that may pass.
    pub fn unavailable(cause: impl Into<AnyError>) -> Self {
        Self::Unavailable(cause.into().into())
    }

    /// A failure of this host's disk or database.
    pub fn storage(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Storage(Arc::new(cause))
    }

    /// Damage to this host's data.
    pub fn corrupt(damage: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Corrupt(Arc::new(damage))
    }

    /// A fault of the other end.
    pub fn peer(fault: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Peer(Arc::new(fault))
    }
}

/// Why the network cannot be used just now.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Outage {
    #[error("cannot start threads: {0}")]
    Threads(#[source] io::Error),
    #[cfg(feature = "server")]
    #[error("cannot listen on {address}: {source}")]
    Listen { address: String, source: io::Error },
    #[error("cannot reach {address}: {source}")]
    Unreachable { address: String, source: io::Error },
    #[error("lost the connection to {address}: {source}")]
    Lost { address: String, source: AnyError },
}

impl From<Outage> for Error {
    fn from(outage: Outage) -> Self {
        Self::unavailable(outage)
    }
}
