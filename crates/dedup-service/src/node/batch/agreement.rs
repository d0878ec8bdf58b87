//! Agreeing on which requests go ahead: those that no node refuses.

use serde::{Deserialize, Serialize};
use veilmatch_node::encoding::Fixed;
use veilmatch_node::{Problem, Result};

use crate::node::replication::Exchange;
use crate::problem::PeerFault;

/// What one node makes of a proposed batch.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Judgement {
    /// The digest of what it was proposed.
    pub tag: Fixed<32>,
    /// For each request that it can take in one batch, why it refuses that, if it does.
    pub refusals: Vec<Option<Problem>>,
}

/// For each request, why any node refuses it. The batch ends where the shortest node's does.
pub(super) fn agree_on_refusals(
    peers: &impl Exchange,
    own: Judgement,
) -> Result<Vec<Option<Problem>>> {
    let tag = own.tag;
    let heard = peers.exchange(own)?;
    if heard.iter().any(|theirs| theirs.tag != tag) {
        return Err(PeerFault::OtherBatch.into());
    }
    let lists = heard.map(|judgement| judgement.refusals);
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
