//! Login as a service: a server that issues tokens, the devices that log in, and its operators.
//!
//! Without the feature `server`, the crate is a device's or an operator's.

#[cfg(feature = "server")]
mod accounts;
#[cfg(feature = "server")]
mod api;
mod client;
#[cfg(feature = "server")]
mod config;
mod messages;
#[cfg(feature = "server")]
mod readiness;
#[cfg(feature = "server")]
mod token;
#[cfg(test)]
mod vectors;

#[cfg(feature = "server")]
pub use api::serve;
pub use client::Client;
#[cfg(feature = "server")]
pub use config::init;
pub use messages::{Change, Verdict};
