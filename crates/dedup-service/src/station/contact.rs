//! Reaching the three nodes, and waiting for them.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{sleep, timeout};
use veilmatch_node::{Error, Problem, Result};

use super::error::NoAnswer;
use super::sealing::{NodeKeys, Sealing};
use super::{RETRY_PAUSE, Station, timestamp};
use crate::RELEASE;
use crate::envelope::Envelope;
use crate::problem::PeerFault;
use crate::reply::{NodeStatus, Receipt};

const WATCH_EVERY: Duration = Duration::from_secs(1);
/// Three statuses a second would take a good part of a slow link.
const SLOW_WATCH_EVERY: Duration = Duration::from_secs(10);

/// How the cluster stands.
#[derive(Clone, Debug, Serialize)]
pub struct ClusterStatus {
    /// Whether all three nodes answer and can take requests.
    pub ready: bool,
    /// How many people are enrolled. Only an administrator is told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enrolled: Option<usize>,
    /// How many refreshes have started.
    pub epoch: u64,
    /// It rises with each batch of requests, and leaps at a restore.
    pub step: u64,
    /// Whether the last refresh is still under way.
    pub refreshing: bool,
    #[serde(skip)]
    pub(super) refreshed: Option<usize>,
    /// What a station sealed without having heard from the cluster since this time must be sealed again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reseal_before: Option<Timestamp>,
    /// What keeps it from being ready.
    pub problems: Vec<String>,
}

impl Station {
    /// Gives node 1 the envelopes, and waits for a receipt for each. It also gives how long the nodes took.
    pub(super) async fn post(
        &self,
        envelopes: &[&Envelope],
        is_brief: bool,
    ) -> Result<(Vec<Receipt>, Duration)> {
        if envelopes.is_empty() {
            return Ok(Default::default());
        }
        let leader = &self.nodes[0];
        let path = if is_brief {
            "/v1/requests?brief"
        } else {
            "/v1/requests"
        };
        let (receipts, time): (Vec<Receipt>, _) = self
            .pool
            .post(&leader.address, leader.key, path, &envelopes)
            .await?;
        if receipts.len() != envelopes.len() {
            return Err(PeerFault::MissingReceipts.into());
        }
        Ok((receipts, time))
    }

    /// A scan takes as long as it takes, so this gives up on the cluster's health, not on a clock.
    pub(super) async fn while_ready<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let watch = async {
            loop {
                sleep(if self.pace.is_slow() {
                    SLOW_WATCH_EVERY
                } else {
                    WATCH_EVERY
                })
                .await;
                if let Err(error @ Error::Unavailable(_)) =
                    self.when_ready(Instant::now(), None).await
                {
                    return error;
                }
            }
        };
        tokio::select! {
            outcome = work => Ok(outcome),
            error = watch => Err(error),
        }
    }

    /// Waits for the cluster to be ready, until patience that began to run at `since` is spent.
    pub(super) async fn when_ready(
        &self,
        since: Instant,
        mut trouble: Option<String>,
    ) -> Result<(ClusterStatus, Sealing)> {
        loop {
            if let Some(trouble) = trouble {
                if since.elapsed() >= self.patience {
                    let seconds = self.patience.as_secs();
                    return Err(NoAnswer::GaveUp { seconds, trouble }.into());
                }
                sleep(RETRY_PAUSE).await;
            }
            let (status, sealing) = self.survey().await?;
            if let Some(sealing) = sealing {
                return Ok((status, sealing));
            }
            trouble = Some(status.problems.join("; "));
        }
    }

    /// The status, and the keys to seal to if the cluster is ready.
    pub(super) async fn survey(&self) -> Result<(ClusterStatus, Option<Sealing>)> {
        let ask = async |node: usize| {
            let status = timeout(
                self.patience.max(WATCH_EVERY),
                self.pool.get::<NodeStatus>(
                    &self.nodes[node].address,
                    self.nodes[node].key,
                    "/v1/status",
                ),
            );
            status.await.map_err(|_| NoAnswer::Silence)?
        };
        let started = Instant::now();
        let (first, second, third) = tokio::join!(ask(0), ask(1), ask(2));
        if first.is_ok() && second.is_ok() && third.is_ok() {
            self.pace.note_status(started.elapsed());
        }
        let mut nodes = Vec::new();
        let mut problems = Vec::new();
        let mut releases = Vec::new();
        for (number, answer) in (1..).zip([first, second, third]) {
            let trouble = match answer {
                Ok(node) => {
                    let release = node.release.as_deref().unwrap_or("0.1.0");
                    releases.push((number, release.to_owned()));
                    nodes.push_mut(node).trouble.clone()
                }
                Err(Error::Refused(problem)) => {
                    return Err(Error::Refused(Problem {
                        detail: format!("node {number}: {problem}"),
                        ..problem
                    }));
                }
                Err(error) => Some(error.to_string()),
            };
            problems.extend(trouble.map(|trouble| format!("node {number}: {trouble}")));
        }
        let latest = nodes.iter().max_by_key(|node| node.step);
        let epoch = latest.map_or(0, |node| node.epoch);
        let step = latest.map_or(0, |node| node.step);
        let enrolled = latest.and_then(|node| node.enrolled);
        let refreshed = nodes.iter().filter_map(|node| node.refreshed).max();
        let reseal_before = nodes.iter().filter_map(|node| node.reseal_before).max();
        let reseal_before = reseal_before.map(timestamp);
        if problems.is_empty() && nodes.iter().any(|node| node.epoch != epoch) {
            problems.push("the nodes are changing epoch".to_owned());
        }
        let keys: Vec<_> = nodes
            .iter()
            .filter_map(|node| node.hybrid_key.clone())
            .collect();
        let keys = <[_; 3]>::try_from(keys).ok();
        if problems.is_empty() && keys.is_none() {
            problems.push("a node has no key that this station can seal to".to_owned());
        }
        if !problems.is_empty() && releases.iter().any(|(_, release)| release != RELEASE) {
            let named = releases
                .iter()
                .map(|(node, release)| format!("node {node} runs {release}"));
            let named: Vec<_> = named.collect();
            problems.push(format!(
                "this station runs veilmatch {RELEASE}, {}",
                named.join(", ")
            ));
        }
        let ready = problems.is_empty();
        let refreshing = nodes.iter().any(|node| node.refreshing);
        let sealing = keys.filter(|_| ready).map(|keys| Sealing {
            cluster: self.cluster,
            epoch,
            step,
            keys: NodeKeys::Hybrid(keys),
        });
        Ok((
            ClusterStatus {
                ready,
                enrolled,
                epoch,
                step,
                refreshing,
                refreshed,
                reseal_before,
                problems,
            },
            sealing,
        ))
    }
}
