//! The step that no request asks for: it logs edits of the cluster files, and erases cases that have expired.
//!
//! The nodes look for such work before every batch, and when they are idle.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use veilmatch_dedup::{MAX_BATCH, PartyId};
use veilmatch_node::Result;
use veilmatch_node::encoding::{Fixed, digest, encode};
use veilmatch_node::process::now;

use super::peers::Peers;
use super::replication::Exchange;
use super::state::audit::NewPage;
use super::state::members::Charter;
use super::state::replica::NodeReplica;
use super::state::tag_of_public_step;
use crate::audit::Event;
use crate::case::CaseKey;
use crate::cluster::Cluster;

/// What one node has to say each time.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Bulletin {
    nonce: Fixed<16>,
    time: u64,
    charter: Fixed<32>,
    /// The node whose repair it has seen since the last time.
    repaired: Option<u16>,
}

#[derive(Default)]
pub(super) struct Housekeeping {
    /// The cluster file as it was last seen, and its charter's digest.
    last: Option<(Arc<Cluster>, Fixed<32>)>,
    pub repaired: Option<PartyId>,
}

impl Housekeeping {
    /// Takes a step if there is anything to do. Requests are then judged by this same `cluster`.
    pub fn run(
        &mut self,
        peers: &Peers,
        cluster: &Arc<Cluster>,
        replica: &mut NodeReplica,
    ) -> Result<()> {
        let bulletins = peers.exchange(Bulletin {
            nonce: Fixed::random(),
            time: now(),
            charter: self.charter_digest(cluster),
            repaired: self.repaired.map(PartyId::point),
        })?;
        let state = &replica.state.public;
        // The middle one, so that no node's clock can end a case early.
        let mut times = bulletins.each_ref().map(|bulletin| bulletin.time);
        times.sort_unstable();
        let time = times[1];
        let tag = digest("veilmatch dedup housekeeping 1", &[&encode(&bulletins)]);
        let mut log = NewPage::after(state.audit_head()?, tag);
        let event = |operation: &str, outcome: &str| Event {
            time,
            operation: operation.to_owned(),
            outcome: outcome.to_owned(),
            ..Event::default()
        };

        let mut entries = Vec::new();
        if let Some(node) = bulletins.iter().find_map(|bulletin| bulletin.repaired) {
            let detail = format!("node {node}");
            log.add(Event {
                detail,
                ..event("repair", "done")
            });
        }
        if state.charter_digests()? != Some(bulletins.map(|bulletin| bulletin.charter)) {
            let charters = peers.exchange(Charter::of(cluster))?;
            entries.extend(state.adopt(&charters, time, &mut log)?);
        }
        for case in state.cases_from(CaseKey::default()).take(MAX_BATCH) {
            let case = case?;
            if !case.has_expired(time) {
                break;
            }
            entries.extend(case.closing());
            log.add_about(&case.id, "", event("expire", "closed"));
        }
        entries.extend(log.entries());

        if !entries.is_empty() {
            replica.take_step(peers, &tag_of_public_step(&tag, &entries), &entries)?;
        }
        self.repaired = None;
        Ok(())
    }

    fn charter_digest(&mut self, cluster: &Arc<Cluster>) -> Fixed<32> {
        self.last.take_if(|(seen, _)| !Arc::ptr_eq(seen, cluster));
        let digest_now = || (cluster.clone(), Charter::of(cluster).digest());
        self.last.get_or_insert_with(digest_now).1
    }
}
