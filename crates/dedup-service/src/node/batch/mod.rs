//! Processing a batch of requests, at each of the three nodes.
//!
//! 1. Node 1 sends the other two a [`proposal`].
//! 2. Each node judges every request by itself, in [`validation`], and opens its share, in [`accepting`].
//! 3. They come to an [`agreement`] on which requests go ahead.
//! 4. The three-party [`protocol`] decides those that come with a person.
//! 5. The [`tasks`] are carried out, into a [`draft`] of the next step, which the engine commits.

mod accepting;
pub mod agreement;
mod draft;
pub mod proposal;
mod protocol;
mod reading;
mod tasks;
pub mod validation;

use veilmatch_dedup::{Reveal, Shortlist, XorShare};
use veilmatch_kernels::threads;
use veilmatch_node::encoding::{Bytes, Fixed, digest};
use veilmatch_node::process::now;
use veilmatch_node::store::Entry;
use veilmatch_node::{Error, Problem, Result};

use self::agreement::{Judgement, agree_on_refusals};
use self::draft::Draft;
use self::proposal::Results;
use self::protocol::run_protocol;
use self::validation::{Task, Validator};
use super::peers::Peers;
use super::state::MarkerKey;
use super::state::replica::NodeReplica;
use super::state::secrets::SealingKeys;
use super::{Shared, clock};
use crate::cluster::Cluster;
use crate::envelope::Delivery;
use crate::operation::{Operation, Status};
use crate::reply::Reply;

/// The requests that node 1 proposed, as one node has them.
pub(crate) struct Requests<'a> {
    pub nonce: Fixed<16>,
    pub time: u64,
    pub deliveries: &'a [&'a Delivery],
}

/// All that processing a batch reads. It changes none of it.
pub(crate) struct BatchContext<'a> {
    pub shared: &'a Shared,
    pub peers: &'a Peers,
    pub cluster: &'a Cluster,
    pub replica: &'a NodeReplica,
    pub sealing_keys: &'a SealingKeys,
    pub marker_key: &'a MarkerKey,
}

/// A batch whose replies must wait until its step is committed.
pub(crate) struct Processed {
    /// Tells this attempt at the step from any other.
    pub tag: Fixed<32>,
    /// The step, unless the batch changes nothing.
    pub entries: Option<Vec<Entry>>,
    pub backs_up: bool,
    /// For each request of the batch.
    refusals: Vec<Option<Problem>>,
    /// For each that has no refusal.
    replies: Vec<Reply>,
    /// What replies are padded for: whole lists of matches, and the ids in a shortlist.
    match_bytes: [usize; 2],
    longest_id: usize,
}

impl BatchContext<'_> {
    /// Processes as many of the first requests as every node can take in one batch.
    pub fn process(&self, requests: &Requests<'_>) -> Result<Processed> {
        clock::check(self.shared.me, now(), requests.time).map_err(Error::input)?;
        let state = &self.replica.state;
        let tag = requests.digest(&self.replica.position().history);
        let mut draft = Draft::after(&state.public, requests.time, self.marker_key, tag)?;
        let validator = Validator::new(
            self.shared,
            self.cluster,
            state,
            self.marker_key,
            draft.calendar.time,
        );

        let rulings = validator.rule_on(requests.deliveries)?;
        let own = self.accept(&validator, requests.deliveries, rulings)?;
        let refusals = own
            .iter()
            .map(|request| request.as_ref().err().cloned())
            .collect();
        let refusals = agree_on_refusals(self.peers, Judgement { tag, refusals })?;
        let mut accepted = Vec::new();
        for (request, refusal) in own.into_iter().zip(&refusals) {
            if refusal.is_none()
                && let Ok(request) = request
            {
                accepted.push(request);
            }
        }

        let backs_up = accepted.iter().any(|request| request.task == Task::BackUp);
        let lengths = accepted.iter().map(|request| request.id.len());
        let longest_id = lengths.fold(state.gallery.catalogue.longest_id(), usize::max);
        let decisions = run_protocol(self, &mut accepted)?;
        let replies = tasks::carry_out(self, &validator, accepted, decisions, &mut draft)?;
        let match_bytes = state.gallery.match_share_bytes();
        Ok(Processed {
            tag,
            entries: draft.finish(),
            backs_up,
            refusals,
            replies,
            match_bytes,
            longest_id,
        })
    }
}

impl Requests<'_> {
    /// What this node was proposed, to compare with what the others were.
    pub fn digest(&self, history: &Fixed<32>) -> Fixed<32> {
        let mut envelopes = Vec::new();
        for delivery in self.deliveries {
            envelopes.extend(delivery.part.digest().0);
            envelopes.push(u8::from(delivery.by_its_station) | u8::from(delivery.is_brief) << 1);
        }
        digest(
            "veilmatch dedup proposal 2",
            &[history, &self.time.to_le_bytes(), &self.nonce, &envelopes],
        )
    }
}

impl Processed {
    pub fn handled(&self) -> usize {
        self.replies.len()
    }

    pub fn refused(&self) -> usize {
        self.refusals.len() - self.handled()
    }

    /// Seals each reply to its station, and counts each request in the metrics.
    pub fn seal(self, shared: &Shared, deliveries: &[&Delivery]) -> Results {
        let seal = |(delivery, mut reply): (&&Delivery, Reply)| {
            let header = &delivery.part.header;
            if reply.earlier.is_none() {
                shared.metrics.count(header.operation, reply.status);
            }
            // A station that sends its own search can ask again, so less will do at first.
            let is_folded = delivery.by_its_station && header.operation.searches();
            if is_folded && let Some(share) = &mut reply.shortlist {
                *share = Bytes(
                    Shortlist::fold(&XorShare::from_bytes(share))
                        .view()
                        .to_vec(),
                );
            }
            // Whoever carries a reply must not learn the verdict from its length.
            let may_name = header.operation.searches() && shared.parameters.reveal() == Reveal::Ids;
            let padding = if header.operation == Operation::Different {
                [
                    Shortlist::share_bytes(self.longest_id, false),
                    self.longest_id,
                ]
            } else if may_name && delivery.is_brief {
                [Shortlist::share_bytes(self.longest_id, is_folded), 0]
            } else if may_name {
                self.match_bytes
            } else {
                [0, 0]
            };
            reply.seal(header, &shared.key, padding)
        };
        let judged = deliveries.iter().zip(&self.refusals);
        let handled = judged
            .filter(|(_, refusal)| refusal.is_none())
            .map(|(delivery, _)| delivery);
        let mut sealed = threads::map(handled.zip(self.replies), seal).into_iter();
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
