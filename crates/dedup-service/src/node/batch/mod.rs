//! Deciding a batch of requests: each node judges them, they agree on which go ahead, and those are carried out.

pub mod proposal;
mod tasks;
pub mod validation;

use veilmatch_kernels::threads;
use veilmatch_node::encoding::{Fixed, digest};
use veilmatch_node::process::now;
use veilmatch_node::store::Entry;
use veilmatch_node::{Error, Problem, Result};

use self::proposal::Results;
use self::tasks::{Accepted, Draft};
use self::validation::{Task, Validator};
use super::Shared;
use super::maintenance::backup::old_shares;
use super::peers::Peers;
use super::replication::Exchange;
use super::state::MarkerKey;
use super::state::replica::NodeReplica;
use super::state::secrets::SealingKeys;
use crate::cluster::Cluster;
use crate::envelope::{Delivery, Header};
use crate::operation::Status;
use crate::problem::PeerFault;
use crate::reply::Reply;

/// How far node 1's clock may be from another node's, in seconds.
const MAX_CLOCK_SKEW: u64 = 300;

/// The requests that node 1 proposed, as one node has them.
pub(crate) struct Requests<'a> {
    pub nonce: Fixed<16>,
    pub time: u64,
    pub deliveries: &'a [&'a Delivery],
}

/// All that deciding a batch reads. It changes none of it.
pub(crate) struct BatchContext<'a> {
    pub shared: &'a Shared,
    pub peers: &'a Peers,
    pub cluster: &'a Cluster,
    pub replica: &'a NodeReplica,
    pub sealing_keys: &'a SealingKeys,
    pub marker_key: &'a MarkerKey,
}

/// A batch whose replies must wait until its step is committed.
pub(crate) struct Decided<'a> {
    /// Tells this attempt at the step from any other.
    pub tag: Fixed<32>,
    /// The step, unless the batch changes nothing.
    pub entries: Option<Vec<Entry>>,
    pub backs_up: bool,
    /// For each request of the batch.
    refusals: Vec<Option<Problem>>,
    /// For each that has no refusal.
    replies: Vec<(&'a Header, Reply)>,
    /// What the reply to a search is padded for.
    match_bytes: [usize; 2],
}

impl BatchContext<'_> {
    /// Decides as many of the first requests as every node can take in one batch.
    pub fn decide<'a>(&self, requests: &Requests<'a>) -> Result<Decided<'a>> {
        let skew = requests.time.abs_diff(now());
        if skew > MAX_CLOCK_SKEW {
            return Err(Error::Input(format!(
                "its clock is {skew} seconds from that of node 1"
            )));
        }
        let state = &self.replica.state;
        let tag = requests.digest(&self.replica.position().history);
        let mut draft = Draft::after(&state.public, requests.time, self.marker_key)?;
        let validator = Validator::new(
            self.shared,
            self.cluster,
            state,
            self.marker_key,
            draft.calendar.time,
        );

        let rulings = validator.rule_on(requests.deliveries)?;
        let own = threads::map(
            requests.deliveries.iter().zip(rulings),
            |(delivery, ruling)| {
                accept(
                    self.shared,
                    self.sealing_keys,
                    &validator,
                    delivery,
                    ruling?,
                )
            },
        );
        let refusals = agree_on_refusals(self.peers, tag, &own)?;
        let mut accepted = Vec::new();
        for (request, refusal) in own.into_iter().zip(&refusals) {
            if refusal.is_none()
                && let Ok(request) = request
            {
                accepted.push(request);
            }
        }

        let backs_up = accepted.iter().any(|request| request.task == Task::BackUp);
        let replies = tasks::carry_out(self, &validator, accepted, &mut draft)?;
        let match_bytes = state.gallery.match_share_bytes();
        Ok(Decided {
            tag,
            entries: draft.finish(),
            backs_up,
            refusals,
            replies,
            match_bytes,
        })
    }
}

impl Requests<'_> {
    /// What this node was proposed, to compare with what the others were.
    pub fn digest(&self, history: &Fixed<32>) -> Fixed<32> {
        let mut envelopes = Vec::new();
        for delivery in self.deliveries {
            envelopes.extend(delivery.part.digest().0);
            envelopes.push(delivery.by_its_station.into());
        }
        digest(
            "veilmatch dedup proposal 2",
            &[history, &self.time.to_le_bytes(), &self.nonce, &envelopes],
        )
    }
}

/// The checks that only this node can make, on its own disk and its own share.
fn accept<'a>(
    shared: &Shared,
    keys: &SealingKeys,
    validator: &Validator<'_>,
    delivery: &'a Delivery,
    task: Task,
) -> Result<Accepted<'a>, Problem> {
    if let Task::Refresh { .. } = task
        && let Some(problem) = old_shares(shared)
    {
        return Err(problem);
    }
    let part = &delivery.part;
    if task.action().is_none() {
        return Ok(Accepted {
            part,
            task,
            share: None,
        });
    }
    let share = part.open(
        &shared.parameters,
        shared.me.index(),
        keys.of_epoch(part.header.epoch),
    )?;
    validator.check_eyes(delivery, &share)?;
    Ok(Accepted {
        part,
        task,
        share: Some(share),
    })
}

/// A request goes ahead only if no node refuses it. The batch ends where the shortest node's does.
fn agree_on_refusals(
    peers: &Peers,
    tag: Fixed<32>,
    own: &[Result<Accepted<'_>, Problem>],
) -> Result<Vec<Option<Problem>>> {
    let own: Vec<_> = own
        .iter()
        .map(|request| request.as_ref().err().cloned())
        .collect();
    let heard = peers.exchange((tag, own))?;
    if heard.iter().any(|(theirs, _)| *theirs != tag) {
        return Err(PeerFault::OtherBatch.into());
    }
    let lists = heard.map(|(_, refusals)| refusals);
    let count = lists.iter().map(Vec::len).min().unwrap_or(0);
    let refusals_of = |index: usize| lists.each_ref().map(|list| list[index].as_ref());
    Ok((0..count).map(refusals_of).map(first_refusal).collect())
}

/// It names its node, unless all three refuse.
fn first_refusal(refusals: [Option<&Problem>; 3]) -> Option<Problem> {
    let node = refusals.iter().position(Option::is_some)?;
    let problem = refusals[node]?.clone();
    if refusals.iter().all(Option::is_some) {
        return Some(problem);
    }
    Some(Problem {
        detail: format!("node {}: {problem}", node + 1),
        ..problem
    })
}

impl Decided<'_> {
    pub fn handled(&self) -> usize {
        self.replies.len()
    }

    pub fn refused(&self) -> usize {
        self.refusals.len() - self.handled()
    }

    /// Seals each reply to its station, and counts each request in the metrics.
    pub fn seal(self, shared: &Shared, deliveries: &[&Delivery]) -> Results {
        let seal = |(header, reply): (&Header, Reply)| {
            if reply.earlier.is_none() {
                shared.metrics.count(header.operation, reply.status);
            }
            // Whoever carries a reply must not learn the verdict from its length.
            let padding = if header.operation.searches() {
                self.match_bytes
            } else {
                [0, 0]
            };
            reply.seal(header, &shared.key, padding)
        };
        let mut sealed = threads::map(self.replies, seal).into_iter();
        let mut results = Vec::new();
        for (delivery, refusal) in deliveries.iter().zip(self.refusals) {
            let Some(problem) = refusal else {
                results.push(Ok(sealed
                    .next()
                    .expect("a reply for each accepted request")));
                continue;
            };
            let header = &delivery.part.header;
            shared.metrics.count(header.operation, Status::Refused);
            tracing::warn!(station = %header.station, problem = problem.kind, "refused");
            results.push(Err(problem));
        }
        results
    }
}
