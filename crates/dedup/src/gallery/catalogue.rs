//! Who is in which slot. It is the same at all three parties, and holds no share.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use veilmatch_kernels::LANES;

use crate::{Error, Record, Shard};

/// What is public about a record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    id: String,
    sharing: u64,
    parts: Parts,
}

/// Which parts a record has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "[u8; 2]", try_from = "[u8; 2]")]
pub(crate) struct Parts {
    /// Left, then right.
    pub eyes: [bool; 2],
    pub face: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("a listing has an unknown part")]
pub(crate) struct UnknownPart;

impl Parts {
    pub fn has_irises(self) -> bool {
        self.eyes.contains(&true)
    }
}

/// A byte for each eye, whose lowest bit says that it is there. The first byte's next bit is the face's.
impl From<Parts> for [u8; 2] {
    fn from(Parts { eyes, face }: Parts) -> Self {
        [u8::from(eyes[0]) | u8::from(face) << 1, eyes[1].into()]
    }
}

impl TryFrom<[u8; 2]> for Parts {
    type Error = UnknownPart;

    fn try_from(bytes: [u8; 2]) -> Result<Self, UnknownPart> {
        let [first @ 0..=3, second @ 0..=1] = bytes else {
            return Err(UnknownPart);
        };
        Ok(Self {
            eyes: [first & 1 == 1, second == 1],
            face: first >> 1 == 1,
        })
    }
}

impl Listing {
    /// The listing of this person's record.
    pub fn of(id: &str, record: &Record) -> Self {
        Self {
            id: id.to_owned(),
            sharing: record.sharing,
            parts: record.parts(),
        }
    }

    /// Whose it is.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn parts(&self) -> Parts {
        self.parts
    }

    pub(crate) fn describes(&self, record: &Record) -> bool {
        self.sharing == record.sharing && self.parts == record.parts()
    }
}

/// A hash of a set of records' public parts, which does not depend on their order.
#[derive(Clone, Default)]
pub(super) struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    /// Adds a record, or takes it out again.
    pub fn toggle(&mut self, slot: usize, sharing: u64, parts: Parts, id: &str) {
        let fields = [
            &(slot as u64).to_le_bytes()[..],
            &sharing.to_le_bytes(),
            &<[u8; 2]>::from(parts),
            id.as_bytes(),
        ];
        for (byte, part) in self
            .0
            .iter_mut()
            .zip(blake3::hash(&fields.concat()).as_bytes())
        {
            *byte ^= part;
        }
    }
}

/// Everything here follows from who is in which slot, not from the order they came in, so a party
/// that has reloaded agrees with those that have not.
pub struct Catalogue {
    listings: Vec<Option<Listing>>,
    slots: HashMap<String, usize>,
    vacant: BTreeSet<usize>,
    /// How many ids there are of each length.
    lengths: BTreeMap<usize, usize>,
    digest: Fingerprint,
    slices: Vec<Fingerprint>,
}

impl Catalogue {
    pub(crate) fn new(shards: usize) -> Self {
        Self {
            listings: Vec::new(),
            slots: HashMap::new(),
            vacant: BTreeSet::new(),
            lengths: BTreeMap::new(),
            digest: Fingerprint::default(),
            slices: vec![Fingerprint::default(); shards],
        }
    }

    /// How many people are enrolled.
    pub fn enrolled(&self) -> usize {
        self.slots.len()
    }

    /// The length in bytes of the longest id.
    pub fn longest_id(&self) -> usize {
        let longest = self.lengths.iter().rfind(|&(_, &count)| count > 0);
        longest.map_or(0, |(&length, _)| length)
    }

    /// The slot of an enrolled id.
    pub fn slot_of(&self, id: &str) -> Option<usize> {
        self.slots.get(id).copied()
    }

    /// Who is in a slot.
    pub(crate) fn at(&self, slot: usize) -> Option<&Listing> {
        self.listings.get(slot)?.as_ref()
    }

    /// Who is in a slot. Each id is held twice, and this fails if damage has set the two apart.
    pub(crate) fn checked_at(&self, slot: usize) -> Result<Option<&Listing>, Error> {
        match self.at(slot) {
            Some(listing) if self.slot_of(&listing.id) != Some(slot) => Err(Error::Damaged),
            listing => Ok(listing),
        }
    }

    /// The slot of an enrolled id, checked likewise.
    pub(crate) fn checked_slot_of(&self, id: &str) -> Result<Option<usize>, Error> {
        match self.slot_of(id) {
            Some(slot) if self.at(slot).map(Listing::id) != Some(id) => Err(Error::Damaged),
            slot => Ok(slot),
        }
    }

    /// The occupied slots from `first` on, lowest first.
    pub fn listed_from(&self, first: usize) -> impl Iterator<Item = (usize, &Listing)> {
        (first..self.listings.len()).filter_map(|slot| Some((slot, self.at(slot)?)))
    }

    /// A hash that parties share exactly when they list the same sharings in the same slots.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest.0
    }

    /// What [`crate::Slice::digest`] must be at one shard.
    pub fn slice_digest(&self, shard: usize) -> &[u8; 32] {
        &self.slices[shard].0
    }

    /// Lists a person in a slot, or nobody.
    pub fn set(&mut self, slot: usize, listing: Option<Listing>) {
        self.vacant.extend(self.listings.len()..slot);
        self.listings
            .resize(self.listings.len().max(slot + 1), None);
        let former = self.listings[slot].take();
        for Listing { id, sharing, parts } in former.iter().chain(&listing) {
            let shard = Shard::holding(slot, self.slices.len()).number;
            self.slices[shard].toggle(slot, *sharing, *parts, "");
            self.digest.toggle(slot, *sharing, *parts, id);
        }
        if let Some(former) = former {
            self.slots.remove(&former.id);
            self.lengths
                .entry(former.id.len())
                .and_modify(|count| *count -= 1);
        }
        match &listing {
            Some(listing) => {
                self.slots.insert(listing.id.clone(), slot);
                *self.lengths.entry(listing.id.len()).or_default() += 1;
                self.vacant.remove(&slot)
            }
            None => self.vacant.insert(slot),
        };
        self.listings[slot] = listing;
        while self.listings.pop_if(|last| last.is_none()).is_some() {
            self.vacant.remove(&self.listings.len());
        }
    }

    /// How many blocks there are, over all shards.
    pub(crate) fn blocks(&self) -> usize {
        self.listings.len().div_ceil(LANES)
    }

    /// How many blocks one shard has, up to its last that anyone is in.
    pub(crate) fn blocks_at(&self, shard: usize) -> usize {
        let mut own = self
            .listings
            .chunks(LANES)
            .skip(shard)
            .step_by(self.slices.len());
        own.rposition(|block| block.iter().any(Option::is_some))
            .map_or(0, |last| last + 1)
    }

    /// Every free slot, lowest first.
    pub(crate) fn free_slots(&self) -> impl Iterator<Item = usize> {
        self.vacant.iter().copied().chain(self.listings.len()..)
    }
}

#[cfg(test)]
impl Catalogue {
    /// Changes a slot's id in its listing alone.
    pub(crate) fn garble(&mut self, slot: usize) {
        self.listings[slot].as_mut().unwrap().id.push('?');
    }
}
