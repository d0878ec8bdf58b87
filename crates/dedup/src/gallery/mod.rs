//! Who is enrolled, and one party's shares of them. Nothing here talks to another party: a record
//! comes in as it was stored, whether from a batch that is committed, a restart or a repair.

mod block;
mod catalogue;
mod shards;
mod slice;

use veilmatch_kernels::Field;
use veilmatch_mpc::{Error, PartyId, ShamirShare};

pub use self::block::StoredTile;
pub(crate) use self::block::{Block, FACE_TILES};
pub(crate) use self::catalogue::Parts;
pub use self::catalogue::{Catalogue, Listing};
pub use self::shards::{MAX_SHARDS, OtherShards, Search, Shard};
pub use self::slice::Slice;
use crate::modality::face;
use crate::{Parameters, Workers};

/// One party's share of a person as it is kept: each part's spectrum.
#[derive(Clone, Debug, Default)]
pub struct Record {
    /// Left, then right.
    pub eyes: [Option<ShamirShare>; 2],
    /// Modulo each of two primes.
    pub face: Option<[ShamirShare; 2]>,
    /// Public, and the same at every party that holds a share from this very sharing. A party with
    /// an older share of the same id is thereby caught before it can spoil an answer.
    pub sharing: u64,
}

impl Record {
    /// Which parts it has. That is public.
    pub(crate) fn parts(&self) -> Parts {
        Parts {
            eyes: self.eyes.each_ref().map(Option::is_some),
            face: self.face.is_some(),
        }
    }

    /// Its shares, in the order of a block's tiles.
    pub(crate) fn shares(&self) -> [Option<&ShamirShare>; 4] {
        let [left, right] = self.eyes.each_ref().map(Option::as_ref);
        let face = |prime: usize| self.face.as_ref().map(|face| &face[prime]);
        [left, right, face(0), face(1)]
    }

    /// The shares that it has, each with its field, where the eyes' is `iris_field`.
    pub(crate) fn shares_mut(
        &mut self,
        iris_field: Field,
    ) -> impl Iterator<Item = (&mut ShamirShare, Field)> {
        let eyes = self.eyes.iter_mut().flatten();
        let face = self.face.iter_mut().flatten().zip(face::fields());
        eyes.map(move |eye| (eye, iris_field)).chain(face)
    }
}

/// A slot's new contents: a person's id and record, or nothing.
#[derive(Clone, Debug)]
pub struct Change {
    /// The slot.
    pub slot: usize,
    /// Who is now in it.
    pub person: Option<(String, Record)>,
}

/// What a party's shard 0 holds. Any other shard has only a [`Slice`].
pub struct Gallery {
    /// Who is enrolled, over all shards.
    pub catalogue: Catalogue,
    /// The shares that this shard holds.
    pub slice: Slice,
}

impl Gallery {
    /// That of a party of one shard, with nobody enrolled.
    pub fn new(party: PartyId, parameters: Parameters, workers: Workers) -> Self {
        Self::with_slice(Slice::new(
            party,
            Shard { number: 0, of: 1 },
            parameters,
            workers,
        ))
    }

    /// That of a shard 0 with this slice. Its catalogue starts empty.
    pub fn with_slice(slice: Slice) -> Self {
        Self {
            catalogue: Catalogue::new(slice.shard().of),
            slice,
        }
    }

    /// Makes some changes. The other shards' slices must be given them too.
    pub fn store(&mut self, changes: &[Change]) -> Result<(), Error> {
        for change in changes {
            let listing = change
                .person
                .as_ref()
                .map(|(id, record)| Listing::of(id, record));
            self.catalogue.set(change.slot, listing);
        }
        self.slice.store(changes)
    }

    /// The records that the catalogue lists in these slots, from whichever shards hold them.
    pub fn records_at(
        &self,
        shards: &dyn OtherShards,
        slots: &[usize],
    ) -> Result<Vec<Record>, Error> {
        let mut records = Vec::new();
        for (&slot, own) in slots.iter().zip(self.slice.records(slots)?) {
            let shard = Shard::holding(slot, self.slice.shard().of).number;
            let record = if shard == 0 {
                own
            } else {
                shards.record(slot)?
            };
            match record.zip(self.catalogue.checked_at(slot)?) {
                Some((record, listing)) if listing.describes(&record) => records.push(record),
                // This shard's slice and the catalogue change together, so only damage sets them apart.
                _ if shard == 0 => return Err(Error::Damaged),
                _ => return Err(Error::Stale(shard)),
            }
        }
        Ok(records)
    }
}
