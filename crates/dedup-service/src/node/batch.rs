//! Carrying out a batch of requests.

use std::time::Instant;

use veilmatch_dedup::PersonShare;
use veilmatch_kernels::threads;
use veilmatch_node::encoding::{Fixed, digest};
use veilmatch_node::process::now;
use veilmatch_node::{Error, Problem, Result};

use super::backup::old_shares;
use super::engine::{Engine, Results};
use super::mesh::Mesh;
use super::tasks::{Accepted, Draft};
use super::validation::{Ruling, Task, Validator};
use crate::cluster::Cluster;
use crate::envelope::{Delivery, Header};
use crate::operation::Status;
use crate::reply::Reply;

/// How far node 1's clock may be from another node's, in seconds.
const MAX_CLOCK_SKEW: u64 = 300;

impl Engine {
    /// Results for as many of the first requests as every node can take in one batch.
    pub fn run_batch(
        &mut self,
        mesh: &Mesh,
        cluster: &Cluster,
        deliveries: &[&Delivery],
        time: u64,
        nonce: &Fixed<16>,
    ) -> Result<Results> {
        let started = Instant::now();
        let skew = time.abs_diff(now());
        if skew > MAX_CLOCK_SKEW {
            return Err(Error::Input(format!("its clock is {skew} seconds from that of node 1")));
        }
        let tag = self.proposal_digest(deliveries, time, nonce);
        let mut draft = Draft::after(&self.replica.public, time, &self.marker_key)?;
        let validator = self.validator(cluster, draft.calendar.time);
        let (refusals, accepted) = self.agree_on_requests(mesh, &validator, deliveries, tag)?;
        let headers: Vec<&Header> = accepted.iter().map(|request| &request.part.header).collect();

        // Whoever carries a reply must not learn the verdict from its length.
        let match_bytes = self.replica.party.match_share_bytes();
        let backs_up = accepted.iter().any(|request| request.task == Task::BackUp);
        let replies = self.carry_out(mesh, &validator, accepted, &mut draft)?;
        if let Some(entries) = draft.finish() {
            self.take_step(mesh, &tag, &entries, started)?;
            if backs_up {
                self.settle_backup()?;
            }
            self.follow_epoch()?;
            self.report(None);
        }
        tracing::info!(
            step = self.replica.position.step,
            handled = headers.len(),
            refused = refusals.len() - headers.len(),
            milliseconds = started.elapsed().as_millis() as u64,
            "batch"
        );

        let shared = &self.shared;
        let seal = |(header, reply): (&Header, Reply)| {
            if reply.earlier.is_none() {
                shared.metrics.count(header.operation, reply.status);
            }
            reply.seal(header, &shared.key, if header.operation.searches() { match_bytes } else { [0, 0] })
        };
        let mut sealed = threads::map(headers.into_iter().zip(replies), seal).into_iter();
        let result = |(delivery, refusal): (&&Delivery, Option<Problem>)| {
            let Some(problem) = refusal else {
                return Ok(sealed.next().expect("a reply for each accepted request"));
            };
            let header = &delivery.part.header;
            shared.metrics.count(header.operation, Status::Refused);
            tracing::warn!(station = %header.station, problem = problem.kind, "refused");
            Err(problem)
        };
        Ok(deliveries.iter().zip(refusals).map(result).collect())
    }

    pub fn validator<'a>(&'a self, cluster: &'a Cluster, time: u64) -> Validator<'a> {
        Validator {
            cluster,
            reveal: self.shared.parameters.reveal(),
            state: &self.replica.public,
            catalogue: &self.replica.party.catalogue,
            marker_key: &self.marker_key,
            time,
        }
    }

    /// What this node was proposed, to compare with what the others were.
    fn proposal_digest(&self, deliveries: &[&Delivery], time: u64, nonce: &Fixed<16>) -> Fixed<32> {
        let mut envelopes = Vec::new();
        for delivery in deliveries {
            envelopes.extend(delivery.part.digest().0);
            envelopes.push(delivery.by_its_station.into());
        }
        let history = &self.replica.position.history;
        digest("veilmatch dedup proposal 2", &[history, &time.to_le_bytes(), nonce, &envelopes])
    }

    /// A request goes ahead only if no node refuses it. Gives each one's refusal, and those that have none.
    fn agree_on_requests<'a>(
        &self,
        mesh: &Mesh,
        validator: &Validator<'_>,
        deliveries: &[&'a Delivery],
        tag: Fixed<32>,
    ) -> Result<(Vec<Option<Problem>>, Vec<Accepted<'a>>)> {
        let shared = &*self.shared;
        let keys = &self.sealing_keys;
        let open = |delivery: &Delivery| -> Result<PersonShare, Problem> {
            let key = keys.of_epoch(delivery.part.header.epoch);
            let share = delivery.part.open(&shared.parameters, shared.me.index(), key)?;
            validator.check_eyes(delivery, &share)?;
            Ok(share)
        };
        let accept = |(&delivery, ruling): (&&'a Delivery, Ruling)| {
            let task = ruling?;
            if let Task::Refresh { .. } = task
                && let Some(problem) = old_shares(shared)
            {
                return Err(problem);
            }
            let share = task.action().map(|_| open(delivery)).transpose()?;
            Ok(Accepted { part: &delivery.part, task, share })
        };
        let own = threads::map(deliveries.iter().zip(validator.rule_on(deliveries)?), accept);

        let own_refusals: Vec<_> = own.iter().map(|request| request.as_ref().err().cloned()).collect();
        let heard = mesh.exchange((tag, own_refusals))?;
        if heard.iter().any(|(theirs, _)| *theirs != tag) {
            return Err(Error::Unavailable("the nodes were proposed different batches".to_owned()));
        }
        let count = heard.iter().map(|(_, refusals)| refusals.len()).min().unwrap_or(0);
        let refusal_of = |index: usize| {
            let all: Vec<_> = heard.iter().map(|(_, refusals)| refusals[index].as_ref()).collect();
            let node = all.iter().position(Option::is_some)?;
            let problem = all[node]?.clone();
            if all.iter().all(Option::is_some) {
                return Some(problem);
            }
            Some(Problem { detail: format!("node {}: {problem}", node + 1), ..problem })
        };
        let refusals: Vec<_> = (0..count).map(refusal_of).collect();
        let unrefused = own.into_iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none());
        let accepted = unrefused.filter_map(|(request, _)| request.ok()).collect();
        Ok((refusals, accepted))
    }
}
