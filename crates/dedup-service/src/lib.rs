//! Iris deduplication as a service: three nodes that organisations run, and the stations that use them.
//!
//! ```no_run
//! use veilmatch_dedup_service::{Operation, Station};
//! use veilmatch_templates::iris::Synthesizer;
//!
//! let station = Station::open("cluster/client.toml".as_ref(), Station::DEFAULT_PATIENCE)?;
//! let person = Synthesizer::new(station.parameters().layout(), 1).person(1);
//! for answer in station.ask(Operation::Enrol, &[person])? {
//!     println!("{:?}", answer.status);
//! }
//! # Ok::<(), veilmatch_node::Error>(())
//! ```

#[cfg(test)]
mod attack_model;
mod cluster;
mod config;
mod envelope;
mod eyes;
pub mod maintenance;
mod node;
mod operation;
mod records;
mod reply;
mod restore;
mod secrets;
pub mod setup;
mod state;
mod station;

pub use envelope::{Envelope, MAX_LIFETIME};
#[cfg(feature = "fuzzing")]
pub use node::fuzzing::fuzz_target;
pub use node::{ServeOptions, serve};
pub use operation::{Answer, Operation, Status};
pub use station::{ClusterStatus, Station};
