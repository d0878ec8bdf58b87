//! A gate's four roles as separate processes, after Bódi and Mayrhofer.
//!
//! The *dealer* knows the threshold and stocks the others with one-time material. A *sensor* captures
//! faces. An *identity agent* holds references. The *verifier* alone learns each result.

mod agent;
mod dealer;
mod door;
mod member;
mod messages;
mod readiness;
mod sensor;
mod serve;
mod sessions;
mod setup;
mod stock;
#[cfg(test)]
mod tests;
mod verifier;
mod verifier_store;

pub use sensor::DoorSensor;
pub use serve::serve;
pub use setup::{NewDoor, init_local};
pub use verifier::Event;
