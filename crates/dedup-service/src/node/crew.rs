//! Shard 0's side of its party's other shards.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use veilmatch_dedup::{Catalogue, Error as LinkError, Parameters, Record, Search, Shard, Siblings, Words};
use veilmatch_node::store::{Entry, Store};
use veilmatch_node::{Error, Result};

use super::tether::{Order, Report, Tether};
use crate::eyes::pack_eyes;
use crate::records::{slot_of, stored_record};
use crate::state::space::RECORDS;

/// The shards that are with shard 0 for as long as one mesh lasts. Without it, they start afresh.
pub(super) struct Crew {
    shards: usize,
    /// Those that have yet to say which they are.
    strangers: Vec<Tether>,
    /// By number, each with what it is waiting for.
    members: BTreeMap<usize, (Tether, Option<String>)>,
    /// What has been found wrong with their records in the store.
    pub damage: Cell<Option<String>>,
}

fn lost(shard: usize, cause: impl std::fmt::Display) -> String {
    format!("the link to its shard {shard} ended: {cause}")
}

impl Crew {
    pub fn new(shards: usize) -> Self {
        Self { shards, strangers: Vec::new(), members: BTreeMap::new(), damage: Cell::default() }
    }

    /// Takes in new connections and hears from the rest. Says what is in the way, if anything, and
    /// fails if a shard finds the store damaged.
    pub fn muster(&mut self, arrivals: Vec<Tether>, catalogue: &Catalogue) -> Result<Option<String>> {
        for tether in std::mem::take(&mut self.strangers).into_iter().chain(arrivals) {
            match tether.hear(Duration::ZERO) {
                Ok(None) => self.strangers.push(tether),
                Ok(Some((Report::Hello { shard, of }, _)))
                    if of == self.shards && (1..of).contains(&shard) =>
                {
                    tether.tell(&Order::Join(*catalogue.slice_digest(shard)), &[]);
                    self.members.insert(shard, (tether, Some("it is loading its shares".to_owned())));
                }
                _ => tether.farewell(&format!("its cluster file gives it {} shards", self.shards)),
            }
        }
        for shard in 1..self.shards {
            while let Some((tether, waiting)) = self.members.get_mut(&shard) {
                match tether.hear(Duration::ZERO) {
                    Ok(None) => break,
                    Ok(Some((Report::Ready, _))) => *waiting = None,
                    Ok(Some((Report::Waiting(reason), _))) => *waiting = Some(reason),
                    Ok(Some((Report::Damaged(damage), _))) => return Err(self.note(Error::Corrupt(damage))),
                    _ => drop(self.members.remove(&shard)),
                }
            }
        }
        Ok((1..self.shards).find_map(|shard| match self.members.get(&shard) {
            Some((_, waiting)) => waiting.as_ref().map(|reason| format!("shard {shard}: {reason}")),
            None => Some(format!("shard {shard} has not connected")),
        }))
    }

    /// Fails if a shard has gone since it was ready.
    pub fn check(&self) -> Result<()> {
        self.members.iter().try_for_each(|(&shard, (tether, _))| {
            match tether.hear::<Report>(Duration::ZERO) {
                Ok(None) => Ok(()),
                Ok(Some(_)) => Err(Error::Unavailable(lost(shard, "it spoke out of turn"))),
                Err(error) => Err(Error::Unavailable(lost(shard, error))),
            }
        })
    }

    /// Passes the records of a committed step on to the shards that hold them. One that misses
    /// this has the wrong digest, and scans nothing until it has reloaded.
    pub fn store(&self, entries: &[Entry]) -> Result<()> {
        let mut parcels = BTreeMap::<usize, (Vec<usize>, Vec<&[u8]>)>::new();
        for entry in entries.iter().filter(|entry| entry.space == RECORDS) {
            let slot = slot_of(&entry.key)?;
            let (slots, records) = parcels.entry(Shard::holding(slot, self.shards).number).or_default();
            slots.push(slot);
            records.push(entry.value.as_deref().unwrap_or_default());
        }
        for (shard, (slots, records)) in parcels {
            self.members.get(&shard).inspect(|(tether, _)| tether.tell(&Order::Store(slots), &records));
        }
        Ok(())
    }

    fn note(&self, error: Error) -> Error {
        if let Error::Corrupt(damage) = &error {
            self.damage.set(Some(damage.clone()));
        }
        error
    }

    pub fn dismiss(&mut self, reason: &str) {
        std::mem::take(&mut self.members).values().for_each(|(tether, _)| tether.farewell(reason));
    }
}

/// The crew for searches, and the store for single records.
pub(super) struct Others<'a> {
    pub crew: &'a Crew,
    pub store: &'a Store,
    pub parameters: &'a Parameters,
}

impl Siblings for Others<'_> {
    fn begin(&self, search: &Search<'_>) -> Result<(), LinkError> {
        let packed: Vec<_> = search.people.iter().flatten().map(|view| pack_eyes(&[], &view.eyes)).collect();
        let views = packed.len() / search.people.len();
        let (order, packed) = (
            Order::Search { tag: search.tag, digests: search.digests.clone(), views },
            packed.iter().map(|eyes| eyes.view()).collect::<Vec<_>>(),
        );
        self.crew.members.values().for_each(|(tether, _)| tether.tell(&order, &packed));
        Ok(())
    }

    fn finish(&self, shard: usize, _: &Search<'_>) -> Result<Vec<Words>, LinkError> {
        let (tether, _) = self.crew.members.get(&shard).ok_or(LinkError::Stale(shard))?;
        match tether.hear(Duration::MAX).map_err(|error| LinkError::LinkDown(lost(shard, error)))? {
            Some((Report::Rows, rows)) => Ok(rows.iter().map(|row| Words::from_bytes(row)).collect()),
            _ => Err(LinkError::Stale(shard)),
        }
    }

    fn record(&self, slot: usize) -> Result<Option<Record>, LinkError> {
        let missing = || Error::Corrupt("a record that is listed is missing".to_owned());
        let record =
            stored_record(self.store, self.parameters, slot).and_then(|record| record.ok_or_else(missing));
        record.map(Some).map_err(|error| LinkError::Hardware(self.crew.note(error).to_string()))
    }
}
