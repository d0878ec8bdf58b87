//! Getting in step after a restart or a broken link, and rebuilding a node that cannot.

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{Change, Link, MAX_BATCH, PartyId, RepairMasks};
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::{Bytes, Fixed, Hidden};
use veilmatch_node::store::{Entry, Position};
use veilmatch_node::{Error, Result, config, files};

use super::PROTOCOL_VERSION;
use super::engine::Engine;
use super::ledger::Ledger;
use super::mesh::{Mesh, link_error};
use super::records::{RECORDS, empty_slice, entries_of, load_slice, read_record, slot_of};
use crate::setup::{APPROVAL_FILE, Approval};

#[derive(Clone, Serialize, Deserialize)]
struct Standing {
    position: Position,
    /// The state's digest, or what is wrong with it.
    state: Result<Fixed<32>, String>,
    /// The peer whose repair this node's operator has approved.
    approves: Option<u16>,
}

/// Entries on their way to a node under repair. Records in it are masked.
type Parcel = Vec<(u8, Vec<u8>, Hidden)>;

impl Engine {
    /// Reads the store, unless the ledger already holds it. Damage is noted, for a repair to mend.
    pub fn load(&mut self) -> Result<()> {
        if self.loaded {
            return Ok(());
        }
        self.report(Some("it is loading its shares".to_owned()));
        // The old shares go first, to make room.
        self.ledger = Ledger::new(empty_slice(&self.shared));
        self.damage = match self.read_store() {
            Err(Error::Corrupt(damage)) => Some(damage),
            other => other.map(|()| None)?,
        };
        self.loaded = true;
        Ok(())
    }

    fn read_store(&mut self) -> Result<()> {
        self.ledger.position = self.store.committed()?;
        self.store.prepared()?;
        self.ledger.party.slice = load_slice(&self.shared, &self.store)?;
        self.store.read_spaces(u16::from(RECORDS) + 1..256, |entry| self.ledger.apply(&entry))?;
        let party = &self.ledger.party;
        let is_whole = party.slice.digest() == party.catalogue.slice_digest(0);
        is_whole
            .then_some(())
            .ok_or_else(|| Error::Corrupt("its records are not those that are listed".to_owned()))
    }

    /// One attempt to agree with the peers on the state. Says what is in the way, if anything.
    pub fn get_in_step(&mut self, mesh: &Mesh) -> Result<Option<String>> {
        self.cluster(mesh)?;
        if self.damage.is_none() && self.store.committed()? != self.ledger.position {
            self.loaded = false;
            return Err(Error::Storage("its store was changed while it could not be reached".to_owned()));
        }
        let settings =
            (PROTOCOL_VERSION, self.cluster_id, self.shared.parameters.fingerprint(), self.shared.shard.of);
        let greetings = mesh.exchange((settings, self.ledger.position))?;
        if let Some(other) = greetings.iter().position(|(theirs, _)| *theirs != settings) {
            return Ok(Some(format!(
                "node {} has other rules or another number of shards, or is of another cluster or release",
                other + 1
            )));
        }
        // An open step commits if any node committed it, which none does before all have prepared.
        if self.damage.is_none()
            && let Some((prepared, entries)) = self.store.prepared()?
            && greetings.iter().any(|&(_, committed)| committed == prepared)
        {
            self.commit(prepared, &entries)?;
        }

        let approval = config::read::<Approval>(&self.shared.data.join(APPROVAL_FILE)).ok();
        let is_approved =
            |peer: &PartyId| mesh.key_of(*peer).map(|key| Approval { node: peer.point(), key }) == approval;
        let approves = self.shared.me.peers().into_iter().find(is_approved).map(PartyId::point);
        let state = self.damage.clone().map_or_else(|| Ok(self.ledger.digest()), Err);
        let standings = mesh.exchange(Standing { position: self.ledger.position, state, approves })?;
        let agree = |[a, b]: [PartyId; 2]| {
            standings[a.index()].state.is_ok() && standings[a.index()].state == standings[b.index()].state
        };
        if PartyId::ALL.iter().all(|node| agree(node.peers())) {
            return self.store.abort().map(|()| None);
        }
        let Some(lost) = PartyId::ALL.into_iter().find(|node| agree(node.peers())) else {
            let [first, second, third] = standings.map(|standing| {
                standing.state.map_or_else(|damage| damage, |_| format!("step {}", standing.position.step))
            });
            return Ok(Some(format!(
                "no two nodes have the same data ({first}; {second}; {third}); restore one backup on all three"
            )));
        };

        let (odd, survivor, number) =
            (&standings[lost.index()], &standings[lost.next().index()], lost.point());
        let (step, agreed) = (odd.position.step, survivor.position.step);
        if step > agreed {
            // Its data may be the only copy of the newest records, so it is never overwritten.
            return Ok(Some(format!(
                "node {number} is at step {step}, ahead of the others at {agreed}; they may have lost data"
            )));
        }
        if lost.peers().iter().any(|peer| standings[peer.index()].approves != Some(number)) {
            let fault = odd
                .state
                .clone()
                .err()
                .unwrap_or(format!("its data, at step {step}, is not that of the others at {agreed}"));
            return Ok(Some(format!(
                "node {number} needs a repair, which both other operators must approve: {fault}"
            )));
        }
        self.report(Some(format!("node {number} is being repaired")));
        let masks =
            RepairMasks::agree(mesh, &self.shared.parameters, self.shared.me, lost, &mut Prg::from_os())
                .map_err(link_error)?;
        if self.shared.me == lost {
            self.be_repaired(mesh, &masks, survivor.position)?
        } else {
            self.repair(mesh, masks, lost)?
        }
        self.report(Some(format!("node {number} has been repaired")));
        self.get_in_step(mesh)
    }

    fn repair(&mut self, mesh: &Mesh, mut masks: RepairMasks<'_>, lost: PartyId) -> Result<()> {
        let party = &self.ledger.party;
        let (mut listed, mut public) = (party.catalogue.listed_from(0), self.ledger.public_entries());
        let mut next_parcel = || -> Result<Parcel> {
            let (slots, listings): (Vec<_>, Vec<_>) = listed.by_ref().take(MAX_BATCH).unzip();
            let records =
                party.records_at(&self.others(), &slots).inspect_err(|error| mesh.close(error.clone()));
            let masked = slots.into_iter().zip(listings).zip(records.map_err(link_error)?).map(
                |((slot, listing), record)| {
                    let [record, _listing] = entries_of(&Change {
                        slot,
                        person: Some((listing.id().to_owned(), masks.part(record))),
                    });
                    record
                },
            );
            let entries = masked.chain(&mut public).take(MAX_BATCH);
            Ok(entries
                .map(|entry| (entry.space, entry.key, Bytes(entry.value.unwrap_or_default())))
                .collect())
        };
        let mut parcel: Parcel = next_parcel()?;
        loop {
            self.cluster(mesh)?;
            mesh.tell(lost, &parcel)?;
            let was_last = parcel.is_empty();
            // Made while the lost node stores the one before.
            parcel = next_parcel()?;
            mesh.hear::<bool>(lost)?;
            if was_last {
                return files::remove_where(&self.shared.data, |name| name == APPROVAL_FILE);
            }
        }
    }

    /// Until the last parcel the store stays at the start, so an interrupted repair just begins again.
    fn be_repaired(&mut self, mesh: &Mesh, masks: &RepairMasks<'_>, position: Position) -> Result<()> {
        self.loaded = false;
        self.store.reset()?;
        loop {
            let [first, second] = self.shared.me.peers().map(|peer| mesh.hear::<Parcel>(peer));
            let (first, second) = (first?, second?);
            let differ = || Error::Unavailable("the surviving nodes sent different data".to_owned());
            let count = Some(first.len()).filter(|&count| count == second.len()).ok_or_else(differ)?;
            let entries = first.into_iter().zip(second).map(|parts| {
                let [first, second] = <[_; 2]>::from(parts).map(|(space, key, value)| Entry {
                    space,
                    key,
                    value: Some(value.0),
                });
                if first.key != second.key {
                    return Err(differ());
                }
                if first.space != RECORDS {
                    return (first.value.as_deref() == second.value.as_deref())
                        .then(|| vec![first])
                        .ok_or_else(differ);
                }
                let [own, other] = [&first, &second].map(|part| {
                    read_record(&self.shared.parameters, part.value.as_deref().unwrap_or_default())
                });
                let ((id, own), (_, other)) = (own?, other?);
                let person = Some((id, masks.join(own, &other).ok_or_else(differ)?));
                Ok(entries_of(&Change { slot: slot_of(&first.key)?, person }).into())
            });
            let entries: Vec<Entry> = entries.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
            self.store.stage(position, &entries)?;
            if count == 0 {
                self.store.prepare(position, &[])?;
                self.store.commit()?;
            }
            self.shared.me.peers().into_iter().try_for_each(|peer| mesh.tell(peer, &true))?;
            if count == 0 {
                return self.load();
            }
        }
    }
}
