//! A node's state in memory, and the entries that it is stored as.
//!
//! State changes only by applying entries, whether they come from a batch, a restart or a repair.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilmatch_dedup::{Change, Party, Slice};
use veilmatch_node::Result;
use veilmatch_node::encoding::{Fixed, decode, digest, encode};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::{Entry, Position};

use super::records::{LISTINGS, RECORDS, entries_of, slot_of};
use crate::envelope::{Header, MAX_LIFETIME};
use crate::operation::{Status, word};

// The store's other spaces, which are the same at every node.
const HANDLED: u8 = 2;
const USAGE: u8 = 3;
const DELETIONS: u8 = 4;
const CALENDAR: u8 = 5;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Calendar {
    /// The last batch's time. It never goes back, so a forgotten request stays expired.
    pub time: u64,
    pub epoch: u64,
    /// The first slot that the epoch's refresh has yet to reach.
    pub refresh_from: Option<usize>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Usage {
    day: u64,
    pub answers_today: u64,
    pub matches: u64,
}

#[derive(Serialize, Deserialize)]
struct Deletion {
    step: u64,
    /// When every envelope from before it has expired.
    kept_until: u64,
}

pub(super) struct Ledger {
    pub party: Party,
    pub position: Position,
    public: BTreeMap<(u8, Vec<u8>), Vec<u8>>,
}

impl Ledger {
    /// A ledger with this slice, to which the other entries have yet to be applied.
    pub fn new(slice: Slice) -> Self {
        Self { party: Party::leading(slice), position: Position::START, public: BTreeMap::new() }
    }

    /// Records are left to the slices.
    pub fn apply(&mut self, entry: &Entry) -> Result<()> {
        match (entry.space, &entry.value) {
            (RECORDS, _) => {}
            (LISTINGS, listing) => {
                self.party.catalogue.set(slot_of(&entry.key)?, listing.as_deref().map(decode).transpose()?)
            }
            (space, Some(value)) => drop(self.public.insert((space, entry.key.clone()), value.to_vec())),
            (space, None) => drop(self.public.remove(&(space, entry.key.clone()))),
        }
        Ok(())
    }

    /// The same at nodes whose states fit together. It covers no share.
    pub fn digest(&self) -> Fixed<32> {
        digest(
            "veilmatch dedup state 1",
            &[&encode(&self.position), self.party.catalogue.digest(), &encode(&self.public)],
        )
    }

    /// Every entry that is not about a slot.
    pub fn public_entries(&self) -> impl Iterator<Item = Entry> {
        self.public.iter().map(|((space, key), value)| Entry {
            space: *space,
            key: key.clone(),
            value: Some(value[..].into()),
        })
    }

    fn get<T: DeserializeOwned>(&self, space: u8, key: &[u8]) -> Result<Option<T>> {
        self.public.get(&(space, key.to_vec())).map(|value| decode(value)).transpose()
    }

    fn space(&self, space: u8) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.public
            .range((space, Vec::new())..(space + 1, Vec::new()))
            .map(|((_, key), value)| (&key[..], &value[..]))
    }

    pub fn calendar(&self) -> Result<Calendar> {
        Ok(self.get(CALENDAR, &[])?.unwrap_or_default())
    }

    pub fn usage(&self, station: &PublicKey, time: u64) -> Result<Usage> {
        let usage: Usage = self.get(USAGE, station)?.unwrap_or_default();
        Ok(if usage.day == time / DAY { usage } else { Usage { day: time / DAY, answers_today: 0, ..usage } })
    }

    /// How this very request ended, if it was handled before.
    pub fn handled(&self, header: &Header) -> Result<Option<Status>> {
        let name: Option<String> = self.get(HANDLED, &request_key(header))?;
        Ok(name.map(|name| serde_json::from_value(name.into()).unwrap_or(Status::Done)))
    }

    /// Whether the request's person was deleted after its station last heard from the cluster.
    pub fn deleted_since(&self, header: &Header) -> Result<bool> {
        Ok(self
            .get(DELETIONS, &id_key(&header.id))?
            .is_some_and(|deletion: Deletion| header.step < deletion.step))
    }

    /// Removals of what is kept only to stop envelopes that have now expired.
    pub fn forgettable(&self, time: u64) -> Result<Vec<Entry>> {
        // Deletions are in no order of time, so they are gone through once an hour.
        let is_due = time / HOUR != self.calendar()?.time / HOUR;
        let requests = self.space(HANDLED).take_while(|(key, _)| **key < time.to_be_bytes()[..]);
        let deletions = self
            .space(DELETIONS)
            .take_while(|_| is_due)
            .filter(|(_, value)| decode(value).is_ok_and(|deletion: Deletion| deletion.kept_until < time));
        Ok(requests
            .map(|(key, _)| Entry::removal(HANDLED, key))
            .chain(deletions.map(|(key, _)| Entry::removal(DELETIONS, key)))
            .collect())
    }

    /// The entries that erase a person, and that stop any envelope sealed earlier from enrolling them.
    pub fn deletion(&self, id: &str, time: u64) -> impl Iterator<Item = Entry> + use<> {
        let deletion = Deletion { step: self.position.step + 1, kept_until: time + MAX_LIFETIME };
        let removal = self.party.catalogue.slot_of(id).map(|slot| entries_of(&Change { slot, person: None }));
        removal.into_iter().flatten().chain([Entry::set(DELETIONS, &id_key(id), &deletion)])
    }
}

pub(super) fn handled_entry(header: &Header, status: Status) -> Entry {
    Entry::set(HANDLED, &request_key(header), &word(status))
}

pub(super) fn usage_entry(station: &PublicKey, usage: &Usage) -> Entry {
    Entry::set(USAGE, station, usage)
}

pub(super) fn calendar_entry(calendar: &Calendar) -> Entry {
    Entry::set(CALENDAR, &[], calendar)
}

/// Expiry comes first, so that expired requests are the first in their space. Without the station,
/// one that carries another's envelope could claim its number, and be told how it ended.
fn request_key(header: &Header) -> Vec<u8> {
    [&header.expires.to_be_bytes()[..], &header.station, &header.request].concat()
}

fn id_key(id: &str) -> Fixed<32> {
    digest("veilmatch dedup deleted id 1", &[id.as_bytes()])
}

#[cfg(test)]
mod tests {
    use veilmatch_dedup::{Parameters, PartyId, Reveal, Shard, Workers};
    use veilmatch_templates::iris::{Layout, Rules};

    use super::*;
    use crate::Operation;

    fn empty() -> Ledger {
        let parameters = Parameters::new(Layout::IRIS_MPC, Rules::default(), Reveal::Bit).unwrap();
        Ledger::new(Slice::new(PartyId::ALL[0], Shard { number: 0, of: 1 }, parameters, Workers::default()))
    }

    #[test]
    fn a_station_cannot_claim_anothers_request_and_learn_how_it_ended() {
        let (mut ledger, [cluster, request], [station, reply_key, other]) =
            (empty(), [(); 2].map(|()| Fixed::random()), [(); 3].map(|()| Fixed::random()));
        let header = Header {
            version: 1,
            cluster,
            request,
            station,
            reply_key,
            operation: Operation::Check,
            id: "a".into(),
            epoch: 0,
            step: 0,
            expires: 9,
        };
        ledger.apply(&handled_entry(&header, Status::Duplicate)).unwrap();
        assert_eq!(ledger.handled(&header).unwrap(), Some(Status::Duplicate));
        assert_eq!(ledger.handled(&Header { station: other, ..header }).unwrap(), None);
    }

    #[test]
    fn a_deletion_is_forgotten_within_an_hour_of_its_last_envelopes_expiry() {
        let mut ledger = empty();
        let calendar = calendar_entry(&Calendar { time: MAX_LIFETIME, ..Calendar::default() });
        ledger.deletion("a", 0).chain([calendar]).for_each(|entry| ledger.apply(&entry).unwrap());
        assert_eq!([0, HOUR].map(|later| ledger.forgettable(MAX_LIFETIME + later).unwrap().len()), [0, 1]);
    }
}
