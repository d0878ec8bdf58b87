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

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use veilmatch_node::Error;
    use veilmatch_node::encoding::{Bytes, decode, encode};

    use super::*;

    /// What nodes 2 and 3 say to node 1.
    struct Others([Judgement; 2]);

    impl Exchange for Others {
        fn exchange<T: Serialize + DeserializeOwned + Clone>(&self, own: T) -> Result<[T; 3]> {
            let [second, third] = decode(&encode(&self.0))?;
            Ok([own, second, third])
        }
    }

    fn judgement(tag: u8, refuses: &[bool]) -> Judgement {
        let refusal = |&refuses: &bool| refuses.then(|| Problem::malformed("no"));
        Judgement {
            tag: Bytes([tag; 32]),
            refusals: refuses.iter().map(refusal).collect(),
        }
    }

    #[test]
    fn one_nodes_refusal_is_enough_and_the_shortest_batch_is_the_batch() {
        let own = judgement(1, &[false, false, true, false]);
        let second = judgement(1, &[false, false, true]);
        let third = judgement(1, &[false, true, true, true]);
        let refusals = agree_on_refusals(&Others([second, third]), own).unwrap();
        let details: Vec<_> = refusals
            .iter()
            .map(|refusal| Some(&*refusal.as_ref()?.detail))
            .collect();
        assert_eq!(details, [None, Some("node 3: no"), Some("no")]);
    }

    #[test]
    fn nodes_that_were_proposed_different_batches_decide_nothing() {
        let others = Others([judgement(1, &[false]), judgement(2, &[false])]);
        let Err(Error::Peer(fault)) = agree_on_refusals(&others, judgement(1, &[false])) else {
            panic!("the batch went ahead");
        };
        assert_eq!(fault.downcast_ref(), Some(&PeerFault::OtherBatch));
    }
}
