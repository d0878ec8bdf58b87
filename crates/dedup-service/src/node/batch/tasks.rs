//! Carrying out the requests that all three nodes accept.

use veilmatch_dedup::{Decision, PersonShare};
use veilmatch_node::Result;

use super::BatchContext;
use super::draft::Draft;
use super::validation::{Task, Validator};
use crate::envelope::{Header, Part};
use crate::node::maintenance::backup;
use crate::reply::Reply;

/// A request that all three nodes accept.
pub(crate) struct Accepted<'a> {
    pub part: &'a Part,
    pub task: Task,
    /// This node's share, if the task has an action.
    pub share: Option<PersonShare>,
}

/// A reply to each request, given the protocol's decisions. Nothing changes until the draft is committed.
pub(super) fn carry_out<'a>(
    context: &BatchContext<'_>,
    validator: &Validator<'_>,
    accepted: Vec<Accepted<'a>>,
    decisions: Vec<Decision>,
    draft: &mut Draft,
) -> Result<Vec<(&'a Header, Reply)>> {
    let mut decisions = decisions.into_iter();
    let mut next_decision = || {
        decisions
            .next()
            .expect("a decision for each task with an action")
    };
    let mut replies = Vec::new();
    for Accepted { part, task, .. } in accepted {
        let header = &part.header;
        let reply = match &task {
            Task::Decide(_) | Task::Confirm => {
                draft.settle(validator, header, &task, next_decision())?
            }
            Task::Repeat(first) => first.repeated(validator.is_superseded(header, first)?),
            Task::Recall(first) => first.repeated(false).with_matches(next_decision().matches),
            Task::Delete => draft.delete(validator, part)?,
            Task::BackUp => backup::write(
                context.shared,
                context.peers,
                context.replica,
                &mut draft.calendar,
            )?,
            Task::Refresh { drop_keys } => draft.start_refresh(*drop_keys),
        };
        if reply.earlier.is_none() {
            draft.remember(validator.marker_key, part, &reply);
        }
        replies.push((header, reply));
    }
    Ok(replies)
}
