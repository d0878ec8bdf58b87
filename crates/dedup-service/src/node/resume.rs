//! What nodes that agree on their state settle before they take requests.

use std::time::Instant;

use veilmatch_node::Result;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::process::now;
use veilmatch_node::store::Entry;

use super::engine::Engine;
use super::mesh::Mesh;
use crate::restore::Carried;
use crate::secrets::Secrets;
use crate::state::space::LISTINGS;
use crate::state::{MarkerKey, upgrade};

impl Engine {
    pub fn resume(&mut self, mesh: &Mesh) -> Result<()> {
        self.settle_backup()?;
        let mut secrets = Secrets::read(&self.store)?;
        self.agree_on_marker_key(mesh, &mut secrets)?;
        if self.replica.public.is_version_1() {
            self.upgrade_state(mesh)?;
        }
        self.drop_unreadable_markers(mesh)?;

        let was_restored = secrets.carried.is_some();
        let carried = mesh.exchange(secrets.carried.take())?;
        if carried.iter().flatten().any(|carried| !carried.is_from_repaired_node) {
            let mut pooled = Carried::default();
            carried.into_iter().flatten().for_each(|carried| pooled.merge(carried));
            self.finish_restore(mesh, pooled)?;
        }
        if was_restored {
            secrets.write(&mut self.store)?;
        }
        Ok(())
    }

    /// Takes the key that the state is marked with, or else any that a node has, or else a new one.
    fn agree_on_marker_key(&mut self, mesh: &Mesh, secrets: &mut Secrets) -> Result<()> {
        let wanted = self.replica.public.calendar()?.marker_key_tag;
        let held = secrets.marker_key.as_ref().map(MarkerKey::tag);
        let offer = secrets.marker_key.clone().unwrap_or_else(MarkerKey::generate);
        let mut offers = mesh.exchange((offer, held.is_none()))?;
        offers.sort_by_key(|(key, is_new)| (Some(key.tag()) != wanted, *is_new));
        let [(key, _), ..] = offers;
        if held != Some(key.tag()) {
            secrets.marker_key = Some(key.clone());
            secrets.write(&mut self.store)?;
        }
        self.marker_key = key;
        Ok(())
    }

    fn upgrade_state(&mut self, mesh: &Mesh) -> Result<()> {
        // A move or a repair writes every row again, so the earliest of the three is the nearest.
        let [mut written, second, third] = mesh.exchange(self.store.written_at(LISTINGS)?)?;
        for other in [second, third] {
            for ((_, step), (_, theirs)) in written.iter_mut().zip(other) {
                *step = theirs.min(*step);
            }
        }
        let step = self.replica.position.step;
        let entries = upgrade::entries(&self.replica.public, step, &written, &self.marker_key)?;
        self.take_step_together(mesh, &entries)
    }

    /// The key is in no backup, so three nodes that all start again from backups have lost it.
    fn drop_unreadable_markers(&mut self, mesh: &Mesh) -> Result<()> {
        let mut calendar = self.replica.public.calendar()?;
        if calendar.marker_key_tag.is_none_or(|tag| tag == self.marker_key.tag()) {
            return Ok(());
        }
        calendar.marker_key_tag = Some(self.marker_key.tag());
        // Without the markers, any envelope so far could bring a deleted person back.
        calendar.step += 1;
        calendar.restored_at = calendar.step;
        let mut entries = self.replica.public.forget_deletions();
        entries.push(calendar.entry());
        self.take_step_together(mesh, &entries)
    }

    /// A deletion is applied again only if all three nodes find that it stands.
    fn finish_restore(&mut self, mesh: &Mesh, carried: Carried) -> Result<()> {
        let state = &self.replica.public;
        let deleted = carried.deleted_slots(state, &self.replica.party.catalogue, &*self.cluster(mesh)?)?;
        let [(time, first), (_, second), (_, third)] = mesh.exchange((now(), deleted))?;
        let findings = first.iter().zip(second).zip(third);
        let agreed = findings.filter(|((first, second), third)| first.1 && second.1 && third.1);
        let erased: Vec<usize> = agreed.map(|((&(slot, _), _), _)| slot).collect();

        if !carried.is_known {
            tracing::warn!("no node has the deletions and quota counts since the backup");
        }
        if erased.len() < first.len() {
            let people = first.len() - erased.len();
            tracing::warn!(
                people,
                "deleted people are back, for want of a present administrator's signature"
            );
        }
        tracing::info!(deleted_again = erased.len(), "restored");
        let entries = carried.entries(state, &erased, time, &self.marker_key)?;
        self.take_step_together(mesh, &entries)
    }

    /// Takes a step that every node has worked out by itself.
    fn take_step_together(&mut self, mesh: &Mesh, entries: &[Entry]) -> Result<()> {
        let [nonce, ..] = mesh.exchange(Fixed::<16>::random())?;
        self.take_step(mesh, &nonce, entries, Instant::now())
    }
}
