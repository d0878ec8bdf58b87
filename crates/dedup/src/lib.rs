//! Deduplication of irises and faces by three parties, none of which sees a template.
//!
//! A capture station splits a person into three [`PersonShare`]s. Each party's [`Gallery`] holds one
//! share of everyone enrolled, and its [`Party`] decides batches of [`Request`]s by talking to the other two over a
//! [`Link`]. The parties are trusted to follow the protocol and not to pool what they hold.
//! [`LocalCluster`] runs all three in one process:
//!
//! ```
//! use veilmatch_dedup::{LocalCluster, Parameters, Reveal};
//! use veilmatch_templates::iris::{Layout, Outcome, Rules, Synthesizer};
//!
//! let people = Synthesizer::new(Layout::OPEN_IRIS, 1);
//! let parameters = Parameters::new(Layout::OPEN_IRIS, Rules::default(), Reveal::Ids)?;
//! let mut cluster = LocalCluster::new(parameters);
//!
//! let outcomes = cluster.enrol(&[people.person(1), people.person(2), people.again(1, 3)])?;
//! assert_eq!(outcomes[1], Outcome::Enrolled);
//! assert_eq!(outcomes[2], Outcome::Duplicate(vec!["synthetic-0001".into()]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod accelerator;
mod batch;
#[cfg(test)]
mod damage_tests;
mod gallery;
mod local;
mod modality;
mod parameters;
mod pool;
#[cfg(test)]
mod privacy_tests;
mod request;
mod reshare;
mod transcript;
mod workers;

pub use accelerator::Backend;
pub use batch::{MatchShare, Party, Shortlist};
pub use gallery::{
    Catalogue, Change, Gallery, Listing, MAX_SHARDS, OtherShards, Record, Search, Shard, Slice,
};
pub use local::LocalCluster;
pub use modality::{PersonShare, Views};
pub use parameters::{Parameters, Reveal, SettingsError};
pub use request::{
    Action, Appeal, Batch, Case, Decision, Handling, ID_SEPARATOR, MAX_BATCH, Request, Verdict,
};
pub use reshare::RepairMasks;
pub use transcript::Transcript;
pub use veilmatch_mpc::{
    Cause, Error, Inbox, Link, MaskedBits, MemoryLink, Message, PartyId, PeerFault, ReplicatedBits,
    SEED_BYTES, ShamirShare, Stream, XorShare, on_each_party,
};
pub use workers::{ChunkSize, Workers};
