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

mod cluster;
mod envelope;
mod node;
pub mod setup;
mod station;

pub use envelope::{Answer, Envelope, MAX_LIFETIME, Operation, Status};
pub use node::{ServeOptions, serve};
pub use station::{ClusterStatus, Station};
