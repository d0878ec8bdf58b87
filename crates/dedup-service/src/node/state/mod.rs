//! What a node holds: its shares, its secrets, and the [`PublicState`] that all three have alike.
//!
//! The state changes only by applying entries, whether they come from a batch, a restart or a repair.
//! Each kind of entry has a module that reads it, and makes the entries that change it.

mod answers;
pub(crate) mod audit;
mod calendar;
pub(crate) mod cases;
mod changes;
pub(crate) mod members;
mod public;
mod quotas;
pub(crate) mod records;
pub(crate) mod replica;
pub(crate) mod secrets;
pub(crate) mod slice;
pub(crate) mod upgrade;

use veilmatch_node::encoding::{Fixed, digest, encode};
use veilmatch_node::store::Entry;

pub(crate) use self::answers::FirstAnswer;
pub(crate) use self::calendar::Calendar;
pub(crate) use self::changes::{
    Deletion, Marker, MarkerKey, change_entry, empty_deletion_entry, id_hash,
};
pub(crate) use self::public::PublicState;
pub(crate) use self::quotas::{Usage, VERIFICATION_DAYS, Verifications};

/// The store's spaces.
pub(crate) mod space {
    /// Shares, by slot. Only this and the cases' shares differ from node to node.
    pub const RECORDS: u8 = 1;
    pub const ANSWERS: u8 = 2;
    pub const USAGE: u8 = 3;
    pub const DELETIONS: u8 = 4;
    pub const CALENDAR: u8 = 5;
    /// Who is in each slot, which shard 0 needs for every shard's records.
    pub const LISTINGS: u8 = 6;
    pub const CHANGES: u8 = 7;
    pub const VERIFICATIONS: u8 = 8;
    pub const CASES: u8 = 9;
    /// Each open case's key, by its id.
    pub const CASE_IDS: u8 = 10;
    pub const CASE_REFRESH: u8 = 11;
    pub const FOUND_SAME: u8 = 12;
    pub const MEMBERS: u8 = 13;
    pub const MEMBERS_DIGESTS: u8 = 14;
    pub const AUDIT_HEAD: u8 = 15;
    /// The markers of deletions that found nobody.
    pub const EMPTY_DELETIONS: u8 = 16;

    pub const CASE_RECORDS: u8 = 128;
    pub const CASE_SHORTLISTS: u8 = 129;
    pub const AUDIT_PAGES: u8 = 130;

    /// The spaces that shard 0 has in memory. The later ones are read when they are wanted.
    pub const IN_MEMORY: std::ops::Range<u16> = ANSWERS as u16..CASE_RECORDS as u16;
}

pub(crate) const HOUR: u64 = 3600;
pub(crate) const DAY: u64 = 24 * HOUR;

/// The tag of a step whose entries must be the same at all three nodes. If they are not, it is not committed.
pub(crate) fn tag_of_public_step(nonce: &[u8], entries: &[Entry]) -> Fixed<32> {
    let rows = entries
        .iter()
        .map(|entry| (entry.space, &entry.key, entry.value.as_deref()));
    digest(
        "veilmatch dedup public step 1",
        &[nonce, &encode(&rows.collect::<Vec<_>>())],
    )
}

/// Slots sort as their keys do.
pub(crate) fn slot_key(slot: usize) -> [u8; 4] {
    (slot as u32).to_be_bytes()
}
