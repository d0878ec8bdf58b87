//! A gate's four roles as separate processes, after Bódi and Mayrhofer.
//!
//! The *dealer* knows the threshold and stocks the others with one-time material. A *sensor* captures
//! faces. An *identity agent* holds references. The *verifier* alone learns each result.
//!
//! Without the feature `server`, the crate is a sensor's.

mod door;
mod member;
mod messages;
mod sensor;
#[cfg(feature = "server")]
mod server;
mod stock;
#[cfg(all(test, feature = "server"))]
mod tests;

pub use sensor::DoorSensor;
#[cfg(feature = "server")]
pub use server::{Event, NewDoor, init_local, serve};
