//! What a sensor and the other roles post to each other, in the compact form.

use serde::{Deserialize, Serialize};
use veilmatch_node::Kind;
use veilmatch_node::encoding::{Fixed, Hidden};
use veilmatch_node::keys::PublicKey;

/// Names one query's material at both parties, and its session.
pub(crate) type SessionId = Fixed<16>;
pub(crate) type Materials = Vec<(SessionId, Hidden)>;

/// The most pieces that a sensor may hold for one agent.
pub(crate) const MAX_STOCK: usize = 1024;

/// An agent's references as they are now.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Edition {
    /// Changes with the references and with the door's terms.
    pub version: Fixed<32>,
    pub references: usize,
}

/// A sensor asks the dealer for material.
#[derive(Serialize, Deserialize)]
pub(crate) struct Order {
    pub agent: String,
    pub edition: Edition,
    pub count: usize,
}

/// A sensor's next move in a session with an agent.
#[derive(Serialize, Deserialize)]
pub(crate) enum Move {
    /// Has the agent spend its half, before anything is masked with the sensor's.
    Claim(Edition),
    Query(Hidden),
    Tally(u64),
    Abort,
}

/// An agent's answer to a move.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Countermove {
    pub masked: Option<Hidden>,
    pub tally: Option<u64>,
}

/// What both parties must tell the verifier alike.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Subject {
    pub session: SessionId,
    pub sensor: PublicKey,
    pub agent: PublicKey,
    pub terms: Fixed<32>,
    pub references: usize,
}

/// A party's share of the result, or none if it gave up.
#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub subject: Subject,
    pub share: Option<Hidden>,
}

/// Refusals after which a sensor starts its session again.
#[derive(Clone, Copy)]
pub(crate) enum Retry {
    /// The material is used up.
    Spent,
    /// The references are others now.
    Changed,
}

impl Kind for Retry {
    fn status_and_name(self) -> (u16, &'static str) {
        match self {
            Self::Spent => (409, "spent"),
            Self::Changed => (409, "changed"),
        }
    }
}
