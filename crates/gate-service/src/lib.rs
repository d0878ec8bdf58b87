//! A gate's four roles as separate processes, after Bódi and Mayrhofer.
//!
//! The *dealer* knows the threshold and stocks the others with one-time material. A *sensor* captures
//! faces. An *identity agent* holds references. The *verifier* alone learns each result.
//!
//! Without the feature `server`, the crate is a sensor's.

#![cfg_attr(
    not(feature = "server"),
    expect(dead_code, reason = "a client uses only its half of the shared types")
)]

#[cfg(feature = "server")]
mod agent;
#[cfg(feature = "server")]
mod dealer;
mod door;
#[cfg(feature = "server")]
mod listener;
mod member;
mod messages;
#[cfg(feature = "server")]
mod readiness;
mod sensor;
#[cfg(feature = "server")]
mod serve;
#[cfg(feature = "server")]
mod sessions;
#[cfg(feature = "server")]
mod setup;
mod stock;
#[cfg(all(test, feature = "server"))]
mod tests;
#[cfg(feature = "server")]
mod verifier;
#[cfg(feature = "server")]
mod verifier_store;

pub use sensor::DoorSensor;
#[cfg(feature = "server")]
pub use serve::serve;
#[cfg(feature = "server")]
pub use setup::{NewDoor, init_local};
#[cfg(feature = "server")]
pub use verifier::Event;
