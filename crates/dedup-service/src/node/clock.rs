//! The nodes' clocks must agree, since node 1's time decides what has expired, and never goes back.

use veilmatch_dedup::PartyId;

/// How far another node's clock may be from node 1's, in seconds.
const MAX_SKEW: u64 = 300;

#[derive(Debug, thiserror::Error)]
#[error("the clock of node {node} is {seconds} seconds from that of node 1")]
pub(crate) struct Skew {
    node: u16,
    seconds: u64,
}

/// Fails if a node's time is too far from node 1's.
pub(crate) fn check(node: PartyId, time: u64, leaders_time: u64) -> Result<(), Skew> {
    let seconds = time.abs_diff(leaders_time);
    if seconds > MAX_SKEW {
        let node = node.point();
        return Err(Skew { node, seconds });
    }
    Ok(())
}
