//! A node's copy, in memory, of what its store holds.

use veilmatch_dedup::{Party, Slice};
use veilmatch_node::Result;
use veilmatch_node::encoding::{Fixed, decode, digest, encode};
use veilmatch_node::store::{Entry, Position};

use crate::records::slot_of;
use crate::state::PublicState;
use crate::state::space::LISTINGS;

pub(super) struct Replica {
    pub party: Party,
    pub position: Position,
    pub public: PublicState,
}

impl Replica {
    /// A replica with this slice, to which the other entries have yet to be applied.
    pub fn new(slice: Slice) -> Self {
        Self { party: Party::leading(slice), position: Position::START, public: PublicState::default() }
    }

    /// Records are left to the slices.
    pub fn apply(&mut self, entry: &Entry) -> Result<()> {
        if entry.space == LISTINGS {
            let listing = entry.value.as_deref().map(decode).transpose()?;
            self.party.catalogue.set(slot_of(&entry.key)?, listing);
        }
        self.public.apply(entry);
        Ok(())
    }

    /// The same at nodes whose states fit together. It covers no share.
    pub fn digest(&self) -> Fixed<32> {
        digest(
            "veilmatch dedup state 1",
            &[&encode(&self.position), self.party.catalogue.digest(), &encode(&self.public)],
        )
    }
}
