//! Login as a service: a server that issues tokens, the devices that log in, and its operators.

mod accounts;
mod api;
mod client;
mod config;
mod messages;
mod readiness;
mod token;

pub use api::serve;
pub use client::Client;
pub use config::init;
pub use messages::{Change, Verdict};
