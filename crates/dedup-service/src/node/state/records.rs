//! Shares as the store holds them.

use veilmatch_dedup::{Change, Listing, Parameters, Record};
use veilmatch_kernels::Secret;
use veilmatch_node::encoding::{decode_prefix, encode};
use veilmatch_node::store::{Entry, Store};
use veilmatch_node::{Error, Result};

use crate::node::error::Inconsistency;
use crate::node::state::space::{LISTINGS, RECORDS};
use crate::node::state::{change_entry, slot_key};
use crate::packing::{Misfit, pack_record, unpack_record};
use crate::problem::PeerFault;

#[derive(Debug, thiserror::Error)]
#[error(
    "{}; put back the table that the stored faces were enrolled under",
    Misfit::OtherFaces
)]
struct FacesChanged;

pub(crate) fn slot_of(key: &[u8]) -> Result<usize> {
    let key = key.try_into().map_err(|_| Inconsistency::NoSlot)?;
    Ok(u32::from_be_bytes(key) as usize)
}

/// A change as it is stored: its record, then its listing.
pub(crate) fn entries_of(parameters: &Parameters, Change { slot, person }: &Change) -> [Entry; 2] {
    let key = slot_key(*slot);
    let Some((id, record)) = person else {
        return removals(*slot);
    };
    let value = record_value(parameters, id, record);
    [
        Entry {
            space: RECORDS,
            key: key.to_vec(),
            value: Some(value),
        },
        Entry::set(LISTINGS, &key, &Listing::of(id, record)),
    ]
}

pub(crate) fn record_value(parameters: &Parameters, id: &str, record: &Record) -> Secret<u8> {
    pack_record(parameters, &encode(&(id, record.sharing)), record)
}

fn removals(slot: usize) -> [Entry; 2] {
    [RECORDS, LISTINGS].map(|space| Entry::removal(space, &slot_key(slot)))
}

/// The entries that leave nothing of a slot's record.
pub(crate) fn erasure(slot: usize) -> [Entry; 3] {
    let [record, listing] = removals(slot);
    [record, listing, change_entry(slot, None)]
}

pub(crate) fn read_record(parameters: &Parameters, value: &[u8]) -> Result<(String, Record)> {
    let ((id, sharing), packed) = decode_prefix(value)?;
    match unpack_record(parameters, packed, sharing) {
        Ok(record) => Ok((id, record)),
        Err(Misfit::Size) => Err(Inconsistency::RecordSize.into()),
        // The store is sound, and a repair would not help.
        Err(Misfit::OtherFaces) => Err(Error::input(FacesChanged)),
    }
}

/// Like [`read_record`], for one that came from another node or shard.
pub(crate) fn read_sent_record(parameters: &Parameters, value: &[u8]) -> Result<(String, Record)> {
    read_record(parameters, value).map_err(|_| PeerFault::UnreadableRecord.into())
}

/// The change that a record's entry makes.
pub(crate) fn change_of(parameters: &Parameters, entry: &Entry) -> Result<Change> {
    let person = match &entry.value {
        Some(value) => Some(read_record(parameters, value)?),
        None => None,
    };
    let slot = slot_of(&entry.key)?;
    Ok(Change { slot, person })
}

/// The changes that the records among these entries make.
pub(crate) fn changes_in(parameters: &Parameters, entries: &[Entry]) -> Result<Vec<Change>> {
    let records = entries.iter().filter(|entry| entry.space == RECORDS);
    records.map(|entry| change_of(parameters, entry)).collect()
}

pub(crate) fn stored_record(
    store: &Store,
    parameters: &Parameters,
    slot: usize,
) -> Result<Option<Record>> {
    let Some(value) = store.get(RECORDS, &slot_key(slot))? else {
        return Ok(None);
    };
    let (_, record) = read_record(parameters, &value)?;
    Ok(Some(record))
}
