//! Deduplication as a service: three nodes that organisations run, and the stations that use them.
//!
//! The features `server`, `postgres` and `cuda` are on by default. A station needs none of them.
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
mod audit;
mod case;
mod cluster;
mod envelope;
#[cfg(feature = "server")]
mod node;
mod operation;
mod organisation;
mod packing;
mod problem;
mod reply;
pub mod setup;
mod station;

pub use case::{BadReason, CASE_DAYS, MAX_REASON_BYTES, check_reason};
pub use envelope::{Envelope, MAX_LIFETIME};
#[cfg(feature = "fuzzing")]
pub use node::fuzzing::fuzz_target;
#[cfg(feature = "server")]
pub use node::maintenance::commands as maintenance;
#[cfg(feature = "server")]
pub use node::{ServeOptions, serve};
pub use operation::{Answer, Operation, Status};
pub use organisation::{BadOrganisation, Organisation};
pub use problem::{PeerFault, ProblemKind};
pub use station::{
    AuditCursor, AuditEntry, AuditFilter, Case, ClusterStatus, Finding, Review, Ruling,
    SealedReceipt, Station,
};

const RELEASE: &str = env!("CARGO_PKG_VERSION");
