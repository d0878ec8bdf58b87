//! Shard 0's side of its party's other shards.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use veilmatch_dedup::{
    Catalogue, Cause, Error as LinkError, Parameters, Record, Search, Shard, XorShare,
};
use veilmatch_node::store::{Entry, Store};
use veilmatch_node::{Error, Result};

use crate::node::error::{Inconsistency, Interruption};
use crate::node::replication::Damage;
use crate::node::shards::link::{Order, Report, ShardLink};
use crate::node::state::records::{slot_of, stored_record};
use crate::node::state::space::RECORDS;
use crate::packing::pack_record;
use crate::problem::PeerFault;

/// The shards that are with shard 0 for as long as its links to the peers last. Then they start afresh.
pub(crate) struct ShardCoordinator {
    shards: usize,
    /// The fingerprint of the layout and rules, which every shard must have.
    rules: [u32; 12],
    /// Those that have yet to say which they are.
    unnamed: Vec<ShardLink>,
    /// By number.
    members: BTreeMap<usize, Member>,
    /// What has been found wrong with their records in the store.
    damage: Cell<Option<Damage>>,
}

struct Member {
    link: ShardLink,
    /// What it is waiting for, until it is ready.
    waiting: Option<String>,
}

impl ShardCoordinator {
    pub fn new(shards: usize, parameters: &Parameters) -> Self {
        Self {
            shards,
            rules: parameters.fingerprint(),
            unnamed: Vec::new(),
            members: BTreeMap::new(),
            damage: Cell::default(),
        }
    }

    /// Takes in new connections and hears from the rest. Says what is in the way, if anything, and
    /// fails if a shard finds the store damaged.
    pub fn gather(
        &mut self,
        arrivals: Vec<ShardLink>,
        catalogue: &Catalogue,
    ) -> Result<Option<String>> {
        for link in std::mem::take(&mut self.unnamed)
            .into_iter()
            .chain(arrivals)
        {
            match link.hear(Duration::ZERO) {
                Ok(None) => self.unnamed.push(link),
                Ok(Some((Report::Hello { shard, rules, .. }, _))) if rules != self.rules => {
                    link.farewell(&format!("shard {shard} was started under other rules than shard 0; restart both with one cluster file"));
                }
                Ok(Some((Report::Hello { shard, of, .. }, _)))
                    if of == self.shards && (1..of).contains(&shard) =>
                {
                    link.tell(&Order::Join(*catalogue.slice_digest(shard)), &[]);
                    let waiting = Some("it is loading its shares".to_owned());
                    self.members.insert(shard, Member { link, waiting });
                }
                _ => link.farewell(&format!("its cluster file gives it {} shards", self.shards)),
            }
        }
        for shard in 1..self.shards {
            while let Some(Member { link, waiting }) = self.members.get_mut(&shard) {
                match link.hear(Duration::ZERO) {
                    Ok(None) => break,
                    Ok(Some((Report::Ready, _))) => *waiting = None,
                    Ok(Some((Report::Waiting(reason), _))) => *waiting = Some(reason),
                    Ok(Some((Report::Damaged(damage), _))) => {
                        return Err(self.note(Error::corrupt(Damage(damage))));
                    }
                    _ => drop(self.members.remove(&shard)),
                }
            }
        }
        for shard in 1..self.shards {
            let Some(member) = self.members.get(&shard) else {
                return Ok(Some(format!("shard {shard} has not connected")));
            };
            if let Some(reason) = &member.waiting {
                return Ok(Some(format!("shard {shard}: {reason}")));
            }
        }
        Ok(None)
    }

    /// Fails if a shard has gone since it was ready.
    pub fn check(&self) -> Result<()> {
        for (&shard, member) in &self.members {
            match member.link.hear::<Report>(Duration::ZERO) {
                Ok(None) => {}
                Ok(Some(_)) => return Err(PeerFault::ShardOutOfTurn(shard).into()),
                Err(source) => return Err(Interruption::ShardLost { shard, source }.into()),
            }
        }
        Ok(())
    }

    /// Passes the records of a committed step on to the shards that hold them. One that misses
    /// this has the wrong digest, and scans nothing until it has reloaded.
    pub fn store(&self, entries: &[Entry]) -> Result<()> {
        let mut parcels = BTreeMap::<usize, (Vec<usize>, Vec<&[u8]>)>::new();
        for entry in entries.iter().filter(|entry| entry.space == RECORDS) {
            let slot = slot_of(&entry.key)?;
            let (slots, records) = parcels
                .entry(Shard::holding(slot, self.shards).number)
                .or_default();
            slots.push(slot);
            records.push(entry.value.as_deref().unwrap_or_default());
        }
        for (shard, (slots, records)) in parcels {
            if let Some(member) = self.members.get(&shard) {
                member.link.tell(&Order::Store(slots), &records);
            }
        }
        Ok(())
    }

    fn note(&self, error: Error) -> Error {
        if let Error::Corrupt(damage) = &error {
            self.damage.set(Some(Damage(damage.to_string())));
        }
        error
    }

    pub fn take_damage(&mut self) -> Option<Damage> {
        self.damage.take()
    }

    pub fn disconnect(&mut self, reason: &str) {
        for member in std::mem::take(&mut self.members).values() {
            member.link.farewell(reason);
        }
    }
}

/// The coordinator for searches, and the store for single records.
pub(crate) struct RemoteShards<'a> {
    pub coordinator: &'a ShardCoordinator,
    pub store: &'a Store,
    pub parameters: &'a Parameters,
}

impl veilmatch_dedup::OtherShards for RemoteShards<'_> {
    fn begin(&self, search: &Search<'_>) -> Result<(), LinkError> {
        let packed: Vec<_> = search
            .people
            .iter()
            .flatten()
            .map(|view| pack_record(self.parameters, &[], view))
            .collect();
        let views = packed.len() / search.people.len();
        let order = Order::Search {
            tag: search.tag,
            digests: search.digests.clone(),
            views,
        };
        let attachments: Vec<&[u8]> = packed.iter().map(|record| record.view()).collect();
        for member in self.coordinator.members.values() {
            member.link.tell(&order, &attachments);
        }
        Ok(())
    }

    fn finish(&self, shard: usize, _: &Search<'_>) -> Result<Vec<XorShare>, LinkError> {
        let Some(Member { link, .. }) = self.coordinator.members.get(&shard) else {
            return Err(LinkError::Stale(shard));
        };
        let lost =
            |source| LinkError::LinkDown(Interruption::ShardLost { shard, source }.to_string());
        match link.hear(Duration::MAX).map_err(lost)? {
            Some((Report::Rows, rows)) => {
                Ok(rows.iter().map(|row| XorShare::from_bytes(row)).collect())
            }
            _ => Err(LinkError::Stale(shard)),
        }
    }

    fn record(&self, slot: usize) -> Result<Option<Record>, LinkError> {
        let error = match stored_record(self.store, self.parameters, slot) {
            Ok(Some(record)) => return Ok(Some(record)),
            Ok(None) => Inconsistency::MissingRecord.into(),
            Err(error) => error,
        };
        Err(LinkError::Storage(Cause::new(self.coordinator.note(error))))
    }
}
