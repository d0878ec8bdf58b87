//! What a node holds: its shares, its secrets, and the [`PublicState`] that all three have alike.
//!
//! The state changes only by applying entries, whether they come from a batch, a restart or a repair.
//! Each kind of entry has a module that reads it, and makes the entries that change it.

mod answers;
mod calendar;
mod changes;
mod public;
mod quotas;
pub(crate) mod records;
pub(crate) mod replica;
pub(crate) mod secrets;
pub(crate) mod slice;
pub(crate) mod upgrade;

pub(crate) use self::answers::FirstAnswer;
pub(crate) use self::calendar::Calendar;
pub(crate) use self::changes::{Deletion, Marker, MarkerKey, change_entry, id_hash};
pub(crate) use self::public::PublicState;
pub(crate) use self::quotas::{Usage, VERIFICATION_DAYS, Verifications};

/// The store's spaces.
pub(crate) mod space {
    /// Shares, by slot. It is the only space that differs from node to node.
    pub const RECORDS: u8 = 1;
    pub const ANSWERS: u8 = 2;
    pub const USAGE: u8 = 3;
    pub const DELETIONS: u8 = 4;
    pub const CALENDAR: u8 = 5;
    /// Who is in each slot, which shard 0 needs for every shard's records.
    pub const LISTINGS: u8 = 6;
    pub const CHANGES: u8 = 7;
    pub const VERIFICATIONS: u8 = 8;
}

pub(crate) const HOUR: u64 = 3600;
pub(crate) const DAY: u64 = 24 * HOUR;

/// Slots sort as their keys do.
pub(crate) fn slot_key(slot: usize) -> [u8; 4] {
    (slot as u32).to_be_bytes()
}
