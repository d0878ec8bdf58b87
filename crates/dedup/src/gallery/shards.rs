//! How a party's gallery is split, and what its shard 0 asks of the other shards.

use std::ops::Range;

use veilmatch_kernels::LANES;
use veilmatch_mpc::{Error, XorShare};

use crate::{Record, Views};

/// The most shards that a party may have.
pub const MAX_SHARDS: usize = 1024;

/// One of a party's shards. They take the blocks of 32 slots in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 0.
    pub number: usize,
    /// How many the party has.
    pub of: usize,
}

impl Shard {
    /// The shard that holds a slot.
    pub fn holding(slot: usize, of: usize) -> Self {
        Self {
            number: slot / LANES % of,
            of,
        }
    }

    /// The slots of each of its blocks, without end.
    pub fn blocks(self) -> impl Iterator<Item = Range<usize>> {
        (self.number..)
            .step_by(self.of)
            .map(|block| block * LANES..(block + 1) * LANES)
    }
}

/// People to compare with every shard's slice.
pub struct Search<'a> {
    /// The same at all three parties for this batch, and for no other.
    pub tag: [u8; 32],
    /// For each shard, what its slice's digest must be.
    pub digests: Vec<[u8; 32]>,
    /// This party's shares of the people.
    pub people: &'a [Views<'a>],
}

/// A party's shards from number 1 on, wherever they run. `()` is none at all.
pub trait OtherShards {
    /// Lets them start on a search while shard 0 does its own part.
    fn begin(&self, _search: &Search<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// What [`Search::run`] gave at one of them.
    fn finish(&self, shard: usize, search: &Search<'_>) -> Result<Vec<XorShare>, Error>;

    /// The record in a slot that one of them holds.
    fn record(&self, slot: usize) -> Result<Option<Record>, Error>;
}

impl OtherShards for () {
    fn finish(&self, shard: usize, _: &Search<'_>) -> Result<Vec<XorShare>, Error> {
        Err(Error::Stale(shard))
    }

    fn record(&self, _: usize) -> Result<Option<Record>, Error> {
        Ok(None)
    }
}
