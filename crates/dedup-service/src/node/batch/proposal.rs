//! What node 1 asks of the other two, and what they answer.

use serde::{Deserialize, Serialize};
use veilmatch_node::Problem;
use veilmatch_node::encoding::{Bytes, Fixed};

use crate::reply::Receipt;

/// What node 1 asks the others to do next. The nonce tells this attempt at a step from any other.
#[derive(Serialize, Deserialize)]
pub(crate) enum Proposal<P> {
    Idle,
    Requests {
        nonce: Fixed<16>,
        time: u64,
        parts: Vec<P>,
    },
    Refresh {
        nonce: Fixed<16>,
    },
}

/// One node's result for each request of a batch: its sealed reply, or why there is none.
pub(crate) type Results = Vec<Result<Bytes, Problem>>;

/// For each request, all three replies or else the first problem.
pub(crate) fn receipts([first, second, third]: [Results; 3]) -> Vec<Receipt> {
    let mut receipts = Vec::new();
    for ((first, second), third) in first.into_iter().zip(second).zip(third) {
        let all_three = || Ok([first?, second?, third?]);
        receipts.push(match all_three() {
            Ok(replies) => Receipt::Replies(replies),
            Err(problem) => Receipt::Problem(problem),
        });
    }
    receipts
}
