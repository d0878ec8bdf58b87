//! What nodes that agree on their state settle before they take requests.

use std::time::Instant;

use serde::{Deserialize, Serialize};
use veilmatch_node::Result;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::process::now;
use veilmatch_node::store::Entry;

use super::backup;
use super::carried_log::{self, CarriedLog};
use crate::audit::Event;
use crate::node::Shared;
use crate::node::maintenance::restore::Carried;
use crate::node::peers::Peers;
use crate::node::replication::Exchange;
use crate::node::state::audit::NewPage;
use crate::node::state::replica::NodeReplica;
use crate::node::state::secrets::Secrets;
use crate::node::state::space::LISTINGS;
use crate::node::state::{MarkerKey, tag_of_public_step, upgrade};

/// The marker key that one node has, or else would have the cluster use.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KeyOffer {
    pub key: MarkerKey,
    pub is_new: bool,
}

/// What one node makes of the deletions that were carried past a restore.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RestoreVote {
    pub time: u64,
    /// Each slot whose record was deleted, and whether that stands.
    pub deleted: Vec<(usize, bool)>,
}

/// Finishes whatever a backup, an upgrade or a restore has left, and returns the cluster's marker key.
pub(crate) fn resume(
    shared: &Shared,
    peers: &Peers,
    replica: &mut NodeReplica,
) -> Result<MarkerKey> {
    backup::settle(shared, replica)?;
    let mut secrets = Secrets::read(&replica.store)?;
    let marker_key = agree_on_marker_key(peers, replica, &mut secrets)?;
    let was_restored = secrets.carried.is_some();

    let mut steps = CatchUp {
        shared,
        peers,
        replica,
        marker_key: &marker_key,
    };
    if steps.replica.state.public.is_version_1() {
        steps.upgrade_state()?;
    }
    steps.drop_unreadable_markers()?;
    let mut carried = peers.exchange(secrets.carried.take())?;
    if carried
        .iter()
        .flatten()
        .any(|carried| !carried.is_from_repaired_node)
    {
        let logs = carried
            .each_mut()
            .map(|carried| carried.as_mut().map(Carried::take_log).unwrap_or_default());
        let mut pooled = Carried::default();
        for carried in carried.into_iter().flatten() {
            pooled.merge(carried);
        }
        steps.finish_restore(pooled, &logs)?;
    }
    if was_restored {
        secrets.write(&mut replica.store)?;
    }
    Ok(marker_key)
}

/// Takes the key that the state is marked with, or else any that a node has, or else a new one.
fn agree_on_marker_key(
    peers: &Peers,
    replica: &mut NodeReplica,
    secrets: &mut Secrets,
) -> Result<MarkerKey> {
    let wanted = replica.state.public.calendar()?.marker_key_tag;
    let held = secrets.marker_key.as_ref().map(MarkerKey::tag);
    let mut offers = peers.exchange(KeyOffer {
        key: secrets
            .marker_key
            .clone()
            .unwrap_or_else(MarkerKey::generate),
        is_new: held.is_none(),
    })?;
    offers.sort_by_key(|offer| (Some(offer.key.tag()) != wanted, offer.is_new));
    let [KeyOffer { key, .. }, ..] = offers;
    if held != Some(key.tag()) {
        secrets.marker_key = Some(key.clone());
        secrets.write(&mut replica.store)?;
    }
    Ok(key)
}

/// The steps that no station asked for, which every node works out by itself.
struct CatchUp<'a> {
    shared: &'a Shared,
    peers: &'a Peers,
    replica: &'a mut NodeReplica,
    marker_key: &'a MarkerKey,
}

impl CatchUp<'_> {
    fn upgrade_state(&mut self) -> Result<()> {
        // A move or a repair writes every row again, so the earliest of the three is the nearest.
        let [mut written, second, third] = self
            .peers
            .exchange(self.replica.store.written_at(LISTINGS)?)?;
        for other in [second, third] {
            for ((_, step), (_, theirs)) in written.iter_mut().zip(other) {
                *step = theirs.min(*step);
            }
        }
        let step = self.replica.position().step;
        let entries =
            upgrade::entries(&self.replica.state.public, step, &written, self.marker_key)?;
        self.take_step_together(&entries)
    }

    /// The key is in no backup, so three nodes that all start again from backups have lost it.
    fn drop_unreadable_markers(&mut self) -> Result<()> {
        let mut calendar = self.replica.state.public.calendar()?;
        if calendar
            .marker_key_tag
            .is_none_or(|tag| tag == self.marker_key.tag())
        {
            return Ok(());
        }
        calendar.marker_key_tag = Some(self.marker_key.tag());
        // Without the markers, any envelope so far could bring a deleted person back.
        calendar.step += 1;
        calendar.restored_at = calendar.step;
        let mut entries = self.replica.state.public.forget_markers();
        entries.push(calendar.entry());
        self.take_step_together(&entries)
    }

    /// A deletion is applied again only if all three nodes find that it stands.
    fn finish_restore(&mut self, carried: Carried, logs: &[CarriedLog; 3]) -> Result<()> {
        let state = &self.replica.state.public;
        let cluster = self.shared.cluster_with(self.peers)?;
        let deleted =
            carried.deleted_slots(state, &self.replica.state.gallery.catalogue, &cluster)?;
        let votes = self.peers.exchange(RestoreVote {
            time: now(),
            deleted,
        })?;
        let [leaders, ..] = &votes;
        let mut erased = Vec::new();
        for (index, &(slot, _)) in leaders.deleted.iter().enumerate() {
            let stands = |vote: &RestoreVote| vote.deleted.get(index) == Some(&(slot, true));
            if votes.iter().all(stands) {
                erased.push(slot);
            }
        }

        if !carried.is_known {
            tracing::warn!("no node has the deletions and quota counts since the backup");
        }
        let people = leaders.deleted.len() - erased.len();
        if people > 0 {
            tracing::warn!(
                people,
                "deleted people are back, for want of a present administrator's signature"
            );
        }
        tracing::info!(deleted_again = erased.len(), "restored");
        let mut entries = carried.entries(state, &erased, leaders.time, self.marker_key)?;

        let kept = carried_log::keep(&self.replica.store, state.audit_head()?, logs)?;
        // Its one line is about nobody, so it needs no salt.
        let mut page = NewPage::after(kept.head, kept.head.hash);
        page.add(Event {
            time: leaders.time,
            operation: "restore".to_owned(),
            outcome: "done".to_owned(),
            detail: format!("to step {}; {}", state.calendar()?.step, kept.provenance),
            ..Event::default()
        });
        entries.extend(kept.entries);
        entries.extend(page.entries());
        self.take_step_together(&entries)
    }

    fn take_step_together(&mut self, entries: &[Entry]) -> Result<()> {
        let [nonce, ..] = self.peers.exchange(Fixed::<16>::random())?;
        self.replica.take_timed_step(
            self.shared,
            self.peers,
            &tag_of_public_step(&nonce, entries),
            entries,
            Instant::now(),
        )
    }
}
