//! Going back to a backup, without bringing back deleted people, spent quotas or old envelopes.
//!
//! Before a node's data is replaced, its deletions, counts and audit log are set aside with its secrets. When
//! the three nodes next meet they pool these, and apply them in one step.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use veilmatch_dedup::Catalogue;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::store::{Backup, Entry, Store};
use veilmatch_node::{Error, Result, config};

use super::carried_log::CarriedLog;
use crate::case::CaseKey;
use crate::cluster::Cluster;
use crate::node::config::NodeConfig;
use crate::node::state::cases::{OpenCase, found_same_entry};
use crate::node::state::records::erasure;
use crate::node::state::secrets::Secrets;
use crate::node::state::space::{EMPTY_DELETIONS, FOUND_SAME};
use crate::node::state::{
    Deletion, Marker, MarkerKey, PublicState, Usage, Verifications, empty_deletion_entry, id_hash,
};
use crate::operation::Operation;
use crate::organisation::owner_and_id;

/// More steps than a cluster can take in a second, since each waits for two writes to disk.
const STEPS_PER_SECOND: u64 = 1000;

/// What one node knew of the time since its backup.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Carried {
    /// Whether it had any record of that time.
    pub is_known: bool,
    /// Set if the node has since been repaired. That is no restore of the cluster, unless the others made one.
    pub is_from_repaired_node: bool,
    last_step: u64,
    deletions: BTreeMap<Fixed<32>, Deletion>,
    usage: BTreeMap<Vec<u8>, Usage>,
    verifications: BTreeMap<Vec<u8>, Verifications>,
    found_same: BTreeSet<Marker>,
    empty_deletions: BTreeSet<Marker>,
    /// It is not merged, since each node's is checked by itself.
    pub log: CarriedLog,
}

/// What a restore kept of the time since the backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Restored {
    /// This node's deletions and quota counts will be applied again.
    Kept {
        /// The deletions that carry their administrator's signature.
        deletions: usize,
        /// Those that carry none, and so will not be applied.
        unsigned: usize,
    },
    /// This node no longer has them. Another may.
    Lost,
}

/// Puts a backup in place of a stopped node's data.
pub fn restore(config_path: &Path, backup: &Path) -> Result<Restored> {
    let settings = NodeConfig::read(config_path)?;
    let owner = config::read::<Cluster>(&settings.cluster)?.store_owner(settings.node);
    let backup = Backup::open(&settings.data, settings.postgres.as_ref(), &owner, backup)?;
    let (backed_up, backup_step) = state_and_step(backup.contents())?;
    let mut secrets = Secrets::decode(backup.secret()?.as_deref());

    // An earlier restore's may not have been applied yet.
    let mut earlier = secrets.carried.take();
    let mut log = earlier.as_mut().map(Carried::take_log).unwrap_or_default();
    let mut carried = Carried::default();
    if let Some(store) = backup.present() {
        let mut read = || {
            let (state, last_step) = state_and_step(store)?;
            carried = Carried::since(backup_step, last_step, &state, secrets.marker_key.as_ref())?;
            log.read(store, state.audit_head()?, backed_up.audit_head()?.lines)
        };
        match read() {
            Ok(()) | Err(Error::Corrupt(_)) => {}
            Err(error) => return Err(error),
        }
    }
    carried.log = log;
    if let Some(earlier) = earlier {
        carried.is_known = earlier.is_known;
        carried.merge(earlier);
    }
    let restored = carried.summary();
    secrets.carried = Some(carried);
    secrets.sealing.clear();
    backup.restore(&secrets.encode())?;
    Ok(restored)
}

fn state_and_step(store: &Store) -> Result<(PublicState, u64)> {
    let state = PublicState::read(store)?;
    let step = if state.is_version_1() {
        store.committed()?.step
    } else {
        state.calendar()?.step
    };
    Ok((state, step))
}

impl Carried {
    pub fn take_log(&mut self) -> CarriedLog {
        std::mem::take(&mut self.log)
    }

    /// What a state at `last_step` has of the time since a backup.
    pub fn since(
        backup_step: u64,
        last_step: u64,
        state: &PublicState,
        key: Option<&MarkerKey>,
    ) -> Result<Self> {
        let deletions = if state.is_version_1() {
            Some(state.version_1_deletions()?)
        } else if let Some(key) = key {
            Some(state.deletions_after(backup_step, key)?)
        } else {
            None
        };
        let is_known = deletions.is_some() && last_step > backup_step;
        let since = deletions
            .into_iter()
            .flatten()
            .filter(|deletion| deletion.step > backup_step);
        Ok(Self {
            is_known,
            is_from_repaired_node: false,
            last_step,
            deletions: since.map(|deletion| (deletion.id_hash, deletion)).collect(),
            usage: state.all_usage()?.into_iter().collect(),
            verifications: state.all_verifications()?.into_iter().collect(),
            found_same: state.markers_in(FOUND_SAME).collect(),
            empty_deletions: state.markers_in(EMPTY_DELETIONS).collect(),
            log: CarriedLog::default(),
        })
    }

    fn summary(&self) -> Restored {
        if !self.is_known {
            return Restored::Lost;
        }
        let deletions = self
            .deletions
            .values()
            .filter(|deletion| deletion.order.is_some())
            .count();
        Restored::Kept {
            deletions,
            unsigned: self.deletions.len() - deletions,
        }
    }

    /// Takes the later deletion of each id, and the higher of each count.
    pub fn merge(&mut self, other: Self) {
        self.is_known |= other.is_known;
        self.last_step = self.last_step.max(other.last_step);
        for (id_hash, deletion) in other.deletions {
            if self
                .deletions
                .get(&id_hash)
                .is_none_or(|known| known.step < deletion.step)
            {
                self.deletions.insert(id_hash, deletion);
            }
        }
        self.found_same.extend(other.found_same);
        self.empty_deletions.extend(other.empty_deletions);
        self.merge_counts(other.usage, other.verifications);
    }

    fn merge_counts(
        &mut self,
        usage: impl IntoIterator<Item = (Vec<u8>, Usage)>,
        verifications: impl IntoIterator<Item = (Vec<u8>, Verifications)>,
    ) {
        for (station, usage) in usage {
            let known = self.usage.entry(station).or_default();
            *known = known.merged(usage);
        }
        for (key, verifications) in verifications {
            let known = self.verifications.entry(key).or_default();
            *known = known.merged(verifications);
        }
    }

    /// For each restored record that was deleted since, its slot and whether the deletion stands: an
    /// administrator signed it, and after the record last changed.
    pub fn deleted_slots(
        &self,
        state: &PublicState,
        catalogue: &Catalogue,
        cluster: &Cluster,
    ) -> Result<Vec<(usize, bool)>> {
        let mut slots = Vec::new();
        for (slot, listing) in catalogue.listed_from(0) {
            let Some(deletion) = self.deletions.get(&id_hash(listing.id())) else {
                continue;
            };
            let changed_at = state.changed_at(slot)?;
            let stands = deletion.order.as_ref().is_some_and(|order| {
                let order = order.about(owner_and_id(listing.id()).1);
                let is_owners = order
                    .sender(cluster)
                    .is_ok_and(|station| station.organisation.owns(listing.id()));
                let is_deletion = order.header.operation == Operation::Delete;
                is_deletion && order.header.step >= changed_at && is_owners
            });
            slots.push((slot, stands));
        }
        Ok(slots)
    }

    /// The restored cases whose shares have been erased since, by a deletion or a reviewer.
    fn erased_cases(&self, state: &PublicState, key: &MarkerKey) -> Result<Vec<OpenCase>> {
        let mut erased = Vec::new();
        for case in state.cases_from(CaseKey::default()) {
            let case = case?;
            let deletion = self.deletions.get(&id_hash(&case.id));
            if deletion.is_some_and(|deletion| deletion.step > case.key.step)
                || self.found_same.contains(&key.mark(&case.id))
            {
                erased.push(case);
            }
        }
        Ok(erased)
    }

    /// The entries that erase these slots, put back the markers and counts, and leap past the step
    /// of every envelope so far. No node need remember that step, so the clock bounds it.
    pub fn entries(
        mut self,
        state: &PublicState,
        erased: &[usize],
        time: u64,
        key: &MarkerKey,
    ) -> Result<Vec<Entry>> {
        let mut calendar = state.calendar()?;
        calendar.step = 1 + calendar
            .step
            .max(self.last_step)
            .max(time * STEPS_PER_SECOND);
        calendar.restored_at = calendar.step;
        calendar.time = calendar.time.max(time);
        calendar.previous_epoch_until = 0;

        self.merge_counts(state.all_usage()?, state.all_verifications()?);
        let mut entries = vec![calendar.entry()];
        entries.extend(erased.iter().flat_map(|&slot| erasure(slot)));
        entries.extend(
            self.erased_cases(state, key)?
                .iter()
                .flat_map(OpenCase::closing),
        );
        entries.extend(
            self.found_same
                .iter()
                .map(|marker| found_same_entry(marker, true)),
        );
        for marker in self.deletions.keys().map(|id_hash| key.mark_hash(id_hash)) {
            entries.push(empty_deletion_entry(
                &marker,
                self.empty_deletions.contains(&marker),
            ));
        }
        entries.extend(self.deletions.values().map(|deletion| deletion.entry(key)));
        entries.extend(
            self.usage
                .iter()
                .map(|(station, usage)| usage.entry(station)),
        );
        entries.extend(
            self.verifications
                .iter()
                .map(|(key, verifications)| verifications.entry(key)),
        );
        Ok(entries)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Permission;
    use crate::envelope::Header;
    use crate::node::fixture::Node;

    /// Whether this order, if a node carried it past a restore, would delete "kept" again.
    fn stands(node: &Node, order: Header) -> bool {
        let deletion = Deletion {
            step: 60,
            id_hash: id_hash("kept"),
            order: Some(node.deliver(order).part.about("")),
        };
        let carried = Carried {
            deletions: [(deletion.id_hash, deletion)].into(),
            ..Carried::default()
        };
        let slots = carried.deleted_slots(&node.state, &node.catalogue, &node.cluster);
        slots.unwrap() == [(0, true)]
    }

    #[test]
    fn only_an_administrators_order_to_delete_this_very_record_stands() {
        let node = Node::permissive();
        let order = |step| Header {
            step,
            ..node.header(Operation::Delete, "kept")
        };
        assert!(stands(&node, order(30)));
        assert!(!stands(&node, order(29)));
        assert!(!stands(&node, node.header(Operation::Check, "kept")));
        assert!(!stands(&node, node.header(Operation::Delete, "another")));

        let node = Node::new(&[Permission::Enrol]);
        assert!(!stands(&node, node.header(Operation::Delete, "kept")));
    }
}
