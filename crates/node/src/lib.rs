//! What every veilmatch service needs: keys, TLS, HTTP, storage, metrics and configuration.
//!
//! The features `server` and `postgres` are on by default. A client needs neither.

#[cfg(feature = "server")]
pub mod body;
pub mod channel;
pub mod client;
pub mod config;
pub mod encoding;
mod error;
pub mod files;
pub mod hybrid;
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

pub use error::{AnyError, Cause, Error, Result};
pub use problem::{Kind, Problem};
