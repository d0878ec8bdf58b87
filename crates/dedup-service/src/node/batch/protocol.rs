//! Where the service hands its shares to the three-party protocol.

use veilmatch_dedup::{Batch, Decision, Party, Request};
use veilmatch_kernels::Prg;
use veilmatch_node::Result;

use super::BatchContext;
use super::tasks::Accepted;
use crate::node::error::link_error;

/// Runs the protocol on the requests that need it, taking their shares.
pub(super) fn run_protocol(
    context: &BatchContext<'_>,
    accepted: &mut [Accepted<'_>],
) -> Result<Vec<Decision>> {
    if accepted.iter().all(|request| request.input.is_none()) {
        return Ok(Vec::new());
    }
    let mut batch = Batch::default();
    for request in accepted {
        if let Some(action) = request.task.action()
            && let Some((share, handling)) = request.input.take()
        {
            let id = request.id.clone();
            batch
                .push_with(Request { action, id, share }, handling)
                .expect("validation cut the batch to fit");
        }
    }
    let replica = context.replica;
    let shards = replica.other_shards();
    let party = Party::new(&replica.state.gallery, context.peers, &shards);
    party
        .decide(&batch, &mut Prg::from_os())
        .map_err(link_error)
}
