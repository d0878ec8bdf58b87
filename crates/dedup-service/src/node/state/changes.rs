//! When each record last changed, and who has been deleted.
//!
//! A deleted id is kept only as a *marker*: its hash under a key that is in no backup. The
//! administrator's signature would confirm a guess too, so it is encrypted under that key.

use serde::{Deserialize, Serialize};
use veilmatch_kernels::Prg;
use veilmatch_node::Result;
use veilmatch_node::encoding::{Bytes, Fixed, Hidden, decode, digest, encode};
use veilmatch_node::keys::DeterministicKey;
use veilmatch_node::store::Entry;

use super::space::{CHANGES, DELETIONS, EMPTY_DELETIONS, FOUND_SAME};
use super::{PublicState, slot_key};
use crate::envelope::Part;
use crate::node::error::Inconsistency;

/// Stands for an id.
pub(crate) type Marker = Fixed<32>;

/// The secret that all three nodes mark ids with.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MarkerKey(Hidden);

/// One id's last deletion, as a holder of the marker key sees it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Deletion {
    pub step: u64,
    pub id_hash: Fixed<32>,
    /// The administrator's signed request, without its id. Version 1 kept none.
    pub order: Option<Part>,
}

#[derive(Serialize, Deserialize)]
struct StoredDeletion {
    step: u64,
    encrypted: Bytes,
}

pub(crate) fn id_hash(id: &str) -> Fixed<32> {
    digest("veilmatch dedup deleted id 1", &[id.as_bytes()])
}

impl MarkerKey {
    pub fn generate() -> Self {
        Self(Bytes(Prg::from_os().uniform(32)))
    }

    pub fn tag(&self) -> Fixed<32> {
        digest("veilmatch dedup marker key tag 1", &[&self.0])
    }

    pub fn mark(&self, id: &str) -> Marker {
        self.mark_hash(&id_hash(id))
    }

    pub fn mark_hash(&self, id_hash: &Fixed<32>) -> Marker {
        digest("veilmatch dedup marker 1", &[&self.0, id_hash])
    }

    /// Stands for an envelope. All else in an order to delete can be known, so its plain digest
    /// would confirm a guess at its id.
    pub fn mark_envelope(&self, part: &Part) -> Fixed<32> {
        digest(
            "veilmatch dedup envelope marker 1",
            &[&self.0, &part.digest()],
        )
    }

    fn cipher(&self) -> DeterministicKey {
        DeterministicKey::derive("veilmatch dedup deletion 1", &self.0)
    }

    fn open(&self, stored: &StoredDeletion) -> Result<Deletion> {
        let Some(plain) = self.cipher().decrypt(&stored.encrypted) else {
            return Err(Inconsistency::DeletionKey.into());
        };
        decode(&plain)
    }
}

impl Deletion {
    pub fn entry(&self, key: &MarkerKey) -> Entry {
        let stored = StoredDeletion {
            step: self.step,
            encrypted: key.cipher().encrypt(encode(self)),
        };
        Entry::set(DELETIONS, &key.mark_hash(&self.id_hash), &stored)
    }
}

/// Notes the step at which a slot's record changed, or that the slot is now empty.
pub(crate) fn change_entry(slot: usize, step: Option<u64>) -> Entry {
    match step {
        Some(step) => Entry::set(CHANGES, &slot_key(slot), &step),
        None => Entry::removal(CHANGES, &slot_key(slot)),
    }
}

/// Notes whether every deletion of an id so far has found nobody.
pub(crate) fn empty_deletion_entry(marker: &Marker, is_empty: bool) -> Entry {
    if is_empty {
        Entry::set(EMPTY_DELETIONS, marker, &())
    } else {
        Entry::removal(EMPTY_DELETIONS, marker)
    }
}

impl PublicState {
    /// Whether someone was ever deleted under an id. A mistyped deletion bars nobody.
    pub fn has_deleted_someone(&self, marker: &Marker) -> Result<bool> {
        Ok(self.deleted_at(marker)? > 0 && self.get::<()>(EMPTY_DELETIONS, marker)?.is_none())
    }

    /// The step at which a request last changed the record in a slot. A refresh is no change.
    pub fn changed_at(&self, slot: usize) -> Result<u64> {
        Ok(self.get(CHANGES, &slot_key(slot))?.unwrap_or(0))
    }

    /// The step of an id's last deletion, or 0.
    pub fn deleted_at(&self, marker: &Marker) -> Result<u64> {
        let stored: Option<StoredDeletion> = self.get(DELETIONS, marker)?;
        Ok(stored.map_or(0, |stored| stored.step))
    }

    pub fn deletions_after(&self, step: u64, key: &MarkerKey) -> Result<Vec<Deletion>> {
        let stored = self.all::<StoredDeletion>(DELETIONS)?;
        let later = stored.iter().filter(|(_, stored)| stored.step > step);
        later.map(|(_, stored)| key.open(stored)).collect()
    }

    /// The keys of a space that is keyed by markers.
    pub fn markers_in(&self, space: u8) -> impl Iterator<Item = Marker> {
        self.in_space(space)
            .filter_map(|(key, _)| key.try_into().ok().map(Bytes))
    }

    /// Removals of every marker, for when the key that they are under is lost.
    pub fn forget_markers(&self) -> Vec<Entry> {
        let removals = |space| {
            self.in_space(space)
                .map(move |(key, _)| Entry::removal(space, key))
        };
        [DELETIONS, EMPTY_DELETIONS, FOUND_SAME]
            .into_iter()
            .flat_map(removals)
            .collect()
    }
}
