//! Iris deduplication by three parties, none of which sees a template.
//!
//! A capture station splits a person into three [`PersonShare`]s. Each [`Party`] holds one share of
//! everyone enrolled, and decides batches of [`Request`]s by talking to the other two over a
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

mod admission;
mod catalogue;
mod circuit;
#[cfg(test)]
mod damage_tests;
mod engine;
mod error;
mod hardware;
mod id_table;
mod inbox;
mod link;
mod local;
mod parameters;
mod party;
mod party_id;
#[cfg(test)]
mod privacy_tests;
mod processor;
mod request;
mod reshare;
mod resolve;
mod reveal;
mod scan;
mod search;
mod session;
mod share;
mod shelf;
mod siblings;
mod slice;
mod threshold;
mod transcript;
mod workers;

pub use catalogue::{Catalogue, Listing};
pub use error::Error;
pub use hardware::Hardware;
pub use inbox::{Inbox, MemoryLink};
pub use link::{Link, Stream, Words};
pub use local::{LocalCluster, on_each_party};
pub use parameters::{Parameters, Reveal, SettingsError};
pub use party::Party;
pub use party_id::PartyId;
pub use request::{Action, Batch, Decision, MAX_BATCH, Request, Verdict};
pub use reshare::RepairMasks;
pub use reveal::MatchShare;
pub use session::{Session, Wire};
pub use share::PersonShare;
pub use shelf::Record;
pub use siblings::{Search, Siblings, Views};
pub use slice::{Change, MAX_SHARDS, Shard, Slice};
pub use transcript::Transcript;
pub use workers::{ChunkSize, Workers};
