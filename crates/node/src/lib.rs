//! What every veilmatch service needs: keys, TLS, HTTP, storage, metrics and configuration.
//!
//! The features `server` and `postgres` are on by default. A client needs neither.

#[cfg(feature = "server")]
pub mod body;
pub mod channel;
pub mod client;
pub mod config;
pub mod encoding;
pub mod files;
pub mod keys;
#[cfg(feature = "server")]
pub mod metrics;
#[cfg(feature = "server")]
pub mod operations;
mod problem;
pub mod process;
pub mod progress;
#[cfg(feature = "server")]
mod room;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "server")]
pub mod store;
pub mod tls;

use std::sync::Arc;

pub use problem::{Kind, Problem};

/// Why a service or its client could not go on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The user can fix it by changing a file or an argument.
    #[error("{0}")]
    Input(String),
    /// The other end cannot be reached, or cannot work just now. Trying again may help.
    #[error("{0}")]
    Unavailable(String),
    /// The other end said no.
    #[error("{0}")]
    Refused(Problem),
    /// Data could not be read or written.
    #[error("{0}")]
    Storage(String),
    /// Stored data, or an answer, is not what was written.
    #[error("{0}")]
    Corrupt(String),
    /// The other end broke the protocol. The service's own error type says how.
    #[error("{0}")]
    Peer(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// A fault in what the user gave.
    pub fn input(fault: impl std::error::Error) -> Self {
        Self::Input(fault.to_string())
    }

    /// A fault of the other end.
    pub fn peer(fault: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Peer(Arc::new(fault))
    }
}

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;
