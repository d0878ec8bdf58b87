//! Getting in step after a restart or a broken link.

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{PartyId, RepairMasks};
use veilmatch_kernels::Prg;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::store::Position;
use veilmatch_node::{Error, Result, config};

use super::engine::Engine;
use super::mesh::Mesh;
use super::replica::Replica;
use super::slice::{empty_slice, load_slice};
use super::{PROTOCOL_VERSION, link_error};
use crate::config::{APPROVAL_FILE, Approval};
use crate::secrets::SealingKeys;
use crate::state::space::RECORDS;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Standing {
    pub position: Position,
    /// The state's digest, or what is wrong with it.
    pub state: Result<Fixed<32>, String>,
    /// The peer whose repair this node's operator has approved.
    pub approves: Option<u16>,
}

impl Engine {
    /// Reads the store, unless the replica already holds it. Damage is noted, for a repair to mend.
    pub fn load(&mut self) -> Result<()> {
        if self.loaded {
            return Ok(());
        }
        self.report(Some("it is loading its shares".to_owned()));
        // The old shares go first, to make room.
        self.replica = Replica::new(empty_slice(&self.shared));
        self.sealing_keys = SealingKeys::default();
        self.damage = match self.read_store() {
            Err(Error::Corrupt(damage)) => Some(damage),
            other => other.map(|()| None)?,
        };
        self.loaded = true;
        Ok(())
    }

    fn read_store(&mut self) -> Result<()> {
        self.replica.position = self.store.committed()?;
        self.store.prepared()?;
        self.replica.party.slice = load_slice(&self.shared, &self.store)?;
        self.store.read_spaces(u16::from(RECORDS) + 1..256, |entry| self.replica.apply(&entry))?;
        let party = &self.replica.party;
        let is_whole = party.slice.digest() == party.catalogue.slice_digest(0);
        is_whole
            .then_some(())
            .ok_or_else(|| Error::Corrupt("its records are not those that are listed".to_owned()))
    }

    /// One attempt to agree with the peers on the state. Says what is in the way, if anything.
    pub fn get_in_step(&mut self, mesh: &Mesh) -> Result<Option<String>> {
        self.cluster(mesh)?;
        if self.damage.is_none() && self.store.committed()? != self.replica.position {
            self.loaded = false;
            return Err(Error::Storage("its store was changed while it could not be reached".to_owned()));
        }
        let settings =
            (PROTOCOL_VERSION, self.cluster_id, self.shared.parameters.fingerprint(), self.shared.shard.of);
        let greetings = mesh.exchange((settings, self.replica.position))?;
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
        let state = self.damage.clone().map_or_else(|| Ok(self.replica.digest()), Err);
        let standings = mesh.exchange(Standing { position: self.replica.position, state, approves })?;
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
}
