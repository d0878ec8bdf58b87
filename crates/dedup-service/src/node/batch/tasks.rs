//! Carrying out the requests that all three nodes accept.

use std::collections::HashSet;

use veilmatch_dedup::{Decision, Handling, PersonShare};
use veilmatch_node::Result;

use super::BatchContext;
use super::draft::Draft;
use super::validation::{Task, Validator};
use crate::cluster::StationEntry;
use crate::envelope::Part;
use crate::node::maintenance::backup;
use crate::node::replication::Exchange;
use crate::operation::Status;
use crate::reply::{Contents, Reply};

/// A request that a node accepts.
pub(crate) struct Accepted<'a> {
    pub part: &'a Part,
    pub station: &'a StationEntry,
    /// Whom it is about, as they are listed.
    pub id: String,
    pub task: Task,
    /// A reviewer's, for a decision.
    pub reason: String,
    /// This node's share and what the protocol is to do with it, if the task has an action.
    pub input: Option<(PersonShare, Handling)>,
    /// What a task that only reads has read.
    pub contents: Option<Contents>,
}

/// A reply to each request, given the protocol's decisions. Nothing changes until the draft is committed.
pub(super) fn carry_out(
    context: &BatchContext<'_>,
    validator: &Validator<'_>,
    accepted: Vec<Accepted<'_>>,
    decisions: Vec<Decision>,
    draft: &mut Draft,
) -> Result<Vec<Reply>> {
    let mut decisions = decisions.into_iter();
    let mut next_decision = || {
        decisions
            .next()
            .expect("a decision for each task with an action")
    };
    let mut replies = Vec::new();
    let forgotten = forget(context, &accepted, draft)?;
    for mut request in accepted {
        let mut reply = match &request.task {
            Task::Decide(_) | Task::Confirm => {
                draft.settle(validator, &request, next_decision())?
            }
            Task::Appeal(case) => draft.settle_appeal(validator, &request, case, next_decision()),
            Task::Uphold(case) => draft.uphold(validator, &request, case),
            Task::NoCase => Reply::because(Status::Absent, NO_CASE),
            Task::Repeat(first) => {
                first.repeated(validator.is_superseded(&request.part.header, first)?)
            }
            Task::Recall(first) => first.repeated(false).with_matches(&mut next_decision()),
            Task::Delete => draft.delete(validator, &request)?,
            Task::Forget if forgotten.contains(&request.id) => {
                draft.log(&request, Reply::new(Status::Forgotten))
            }
            Task::Forget => Reply::new(Status::Absent),
            Task::BackUp => {
                let reply = backup::write(
                    context.shared,
                    context.peers,
                    context.replica,
                    &mut draft.calendar,
                )?;
                draft.log(&request, reply)
            }
            Task::Refresh { drop_keys } => {
                let reply = draft.start_refresh(validator.state, *drop_keys)?;
                draft.log(&request, reply)
            }
            Task::ListCases { .. } | Task::ReadAudit { .. } => Reply::of(request.contents.take()),
        };
        if reply.earlier.is_none() && reply.contents.is_none() {
            draft.remember(validator.marker_key, request.part, &reply);
        }
        reply.organisation = request.station.organisation.clone();
        replies.push(reply);
    }
    Ok(replies)
}

/// Erases the ids that are to be forgotten, and returns those that any node's log had.
fn forget(
    context: &BatchContext<'_>,
    accepted: &[Accepted<'_>],
    draft: &mut Draft,
) -> Result<Vec<String>> {
    let requests = accepted
        .iter()
        .filter(|request| request.task == Task::Forget);
    let ids: HashSet<&str> = requests.map(|request| &*request.id).collect();
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let found = draft.forget(&context.replica.state.public, &context.replica.store, &ids)?;
    Ok(context.peers.exchange(found)?.concat())
}

const NO_CASE: &str =
    "no such case is open: it was decided, has expired, or was opened again with new matches";
