//! Shares in the store, and loading a shard's slice of them.

use std::time::Instant;

use veilmatch_dedup::{Change, Listing, Parameters, Record, Slice};
use veilmatch_kernels::Spill;
use veilmatch_node::encoding::{decode_prefix, encode};
use veilmatch_node::store::{Entry, Store};
use veilmatch_node::{Error, Result, files};

use super::{Shared, link_error};
use crate::eyes::{pack_eyes, unpack_eyes};

/// The store's space for shares, by slot. It is the only one that differs from node to node.
pub(super) const RECORDS: u8 = 1;
/// Who is in each slot, which shard 0 needs for every shard's records.
pub(super) const LISTINGS: u8 = 6;

fn slot_key(slot: usize) -> [u8; 4] {
    (slot as u32).to_be_bytes()
}

pub(super) fn slot_of(key: &[u8]) -> Result<usize> {
    let key = key.try_into().map_err(|_| Error::Corrupt("a record has no slot".to_owned()))?;
    Ok(u32::from_be_bytes(key) as usize)
}

/// A change as it is stored: its record, then its listing.
pub(super) fn entries_of(Change { slot, person }: &Change) -> [Entry; 2] {
    let key = slot_key(*slot);
    let Some((id, record)) = person else {
        return [RECORDS, LISTINGS].map(|space| Entry::removal(space, &key));
    };
    let value = pack_eyes(&encode(&(id, record.sharing)), &record.eyes);
    [
        Entry { space: RECORDS, key: key.to_vec(), value: Some(value) },
        Entry::set(LISTINGS, &key, &Listing::of(id, record)),
    ]
}

pub(super) fn read_record(parameters: &Parameters, value: &[u8]) -> Result<(String, Record)> {
    let ((id, sharing), packed) = decode_prefix(value)?;
    let eyes = unpack_eyes(parameters, packed)
        .ok_or_else(|| Error::Corrupt("a record has the wrong size".to_owned()))?;
    Ok((id, Record { eyes, sharing }))
}

/// The changes that the records among these entries make.
pub(super) fn changes_in(parameters: &Parameters, entries: &[Entry]) -> Result<Vec<Change>> {
    let change = |entry: &Entry| {
        let person = entry.value.as_ref().map(|value| read_record(parameters, value)).transpose()?;
        Ok(Change { slot: slot_of(&entry.key)?, person })
    };
    entries.iter().filter(|entry| entry.space == RECORDS).map(change).collect()
}

pub(super) fn stored_record(store: &Store, parameters: &Parameters, slot: usize) -> Result<Option<Record>> {
    store.get(RECORDS, &slot_key(slot))?.map(|value| Ok(read_record(parameters, &value)?.1)).transpose()
}

pub(super) fn empty_slice(shared: &Shared) -> Slice {
    Slice::new(shared.me, shared.shard, shared.parameters, shared.workers)
}

/// This shard's slice as the store has it.
pub(super) fn load_slice(shared: &Shared, store: &Store) -> Result<Slice> {
    let (started, mut slice, mut people) = (Instant::now(), empty_slice(shared), 0);
    if let Some(memory) = shared.memory {
        slice = slice.streaming(memory, Spill::new(files::scratch(&shared.data)?));
    }
    let end = store.last_key(RECORDS)?.map_or(Ok(0), |key| slot_of(&key).map(|last| last + 1))?;
    for slots in shared.shard.shelves().take_while(|slots| slots.start < end) {
        if shared.is_stopping() {
            return Err(super::shutting_down());
        }
        let changes = changes_in(
            &shared.parameters,
            &store.range(RECORDS, &slot_key(slots.start)..&slot_key(slots.end))?,
        )?;
        slice.store(&changes).map_err(link_error)?;
        people += changes.len();
    }
    tracing::info!(people, milliseconds = started.elapsed().as_millis() as u64, "loaded");
    Ok(slice)
}
