//! What shard 0 of a party asks of its other shards.

use crate::link::Words;
use crate::{Error, Record};

/// A person as given and, where the rules ask for it, in a mirror.
pub type Views<'a> = Vec<&'a Record>;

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
pub trait Siblings {
    /// Lets them start on a search while shard 0 does its own part.
    fn begin(&self, _search: &Search<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// What [`crate::Slice::scan`] gave at one of them.
    fn finish(&self, shard: usize, search: &Search<'_>) -> Result<Vec<Words>, Error>;

    /// The record in a slot that one of them holds.
    fn record(&self, slot: usize) -> Result<Option<Record>, Error>;
}

impl Siblings for () {
    fn finish(&self, shard: usize, _: &Search<'_>) -> Result<Vec<Words>, Error> {
        Err(Error::Stale(shard))
    }

    fn record(&self, _: usize) -> Result<Option<Record>, Error> {
        Ok(None)
    }
}
