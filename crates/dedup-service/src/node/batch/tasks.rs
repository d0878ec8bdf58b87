//! What each accepted request does to the state, and what its station is told.

use std::collections::BTreeMap;

use veilmatch_dedup::{Batch, Decision, Party, PersonShare, Request, Verdict};
use veilmatch_kernels::Prg;
use veilmatch_node::Result;
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::Entry;

use super::BatchContext;
use crate::envelope::{Header, MAX_LIFETIME, Part};
use crate::node::batch::validation::{Task, Validator, record_changed};
use crate::node::error::link_error;
use crate::node::maintenance::backup;
use crate::node::state::records::{entries_of, erasure};
use crate::node::state::{
    Calendar, Deletion, FirstAnswer, MarkerKey, PublicState, Usage, Verifications, change_entry,
    id_hash,
};
use crate::operation::{Operation, Status};
use crate::reply::Reply;

/// A request that all three nodes accept.
pub(crate) struct Accepted<'a> {
    pub part: &'a Part,
    pub task: Task,
    /// This node's share, if the task has an action.
    pub share: Option<PersonShare>,
}

/// The step that a batch is making.
pub(crate) struct Draft {
    pub calendar: Calendar,
    entries: Vec<Entry>,
    usage: BTreeMap<PublicKey, Usage>,
    has_new_answers: bool,
}

impl Draft {
    pub fn after(state: &PublicState, time: u64, marker_key: &MarkerKey) -> Result<Self> {
        let mut calendar = state.calendar()?;
        calendar.step += 1;
        calendar.time = calendar.time.max(time);
        calendar.marker_key_tag = Some(marker_key.tag());
        let entries = state.forgettable(calendar.time)?;
        Ok(Self {
            calendar,
            entries,
            usage: BTreeMap::new(),
            has_new_answers: false,
        })
    }

    /// The step's entries, unless every request was refused or had been answered before.
    pub fn finish(mut self) -> Option<Vec<Entry>> {
        self.entries.extend(
            self.usage
                .iter()
                .map(|(station, usage)| usage.entry(station)),
        );
        self.entries.push(self.calendar.entry());
        self.has_new_answers.then_some(self.entries)
    }

    fn remember(&mut self, part: &Part, reply: &Reply) {
        let Calendar { step, time, .. } = self.calendar;
        let envelope = Some(part.digest());
        let first = FirstAnswer {
            status: reply.status,
            reason: reply.reason.clone(),
            step,
            time,
            envelope,
        };
        self.entries.push(first.entry(&part.header));
        self.has_new_answers = true;
    }

    fn settle(
        &mut self,
        validator: &Validator<'_>,
        header: &Header,
        task: &Task,
        decision: Decision,
    ) -> Result<Reply> {
        if let Some(change) = &decision.change {
            self.entries.extend(entries_of(change));
            self.entries
                .push(change_entry(change.slot, Some(self.calendar.step)));
        }
        let reply = match task {
            Task::Confirm if matches!(decision.verdict, Verdict::AlreadyStored) => {
                return Ok(Reply::new(Status::Replaced));
            }
            Task::Confirm => Reply::because(Status::Refused, record_changed()),
            _ => reply_to(header.operation, decision.verdict).with_matches(decision.matches),
        };
        if task.is_metered() && reply.status != Status::Enrolled {
            self.count(validator, header, reply.status)?;
        }
        Ok(reply)
    }

    fn count(&mut self, validator: &Validator<'_>, header: &Header, status: Status) -> Result<()> {
        let time = self.calendar.time;
        let usage = self
            .usage
            .entry(header.station)
            .or_insert(validator.state.usage(&header.station, time)?);
        usage.answers_today += 1;
        if header.operation != Operation::Verify {
            usage.searches += 1;
        } else if status != Status::Rejected {
            let key = Verifications::key(&header.station, &validator.marker_key.mark(&header.id));
            let mut verifications = validator.state.verifications(&key, time)?;
            verifications.count += 1;
            self.entries.push(verifications.entry(&key));
        }
        Ok(())
    }

    /// The marker also stops any envelope that was sealed earlier from enrolling the id.
    fn delete(&mut self, validator: &Validator<'_>, order: &Part) -> Result<Reply> {
        let id = &order.header.id;
        let slot = validator.catalogue.slot_of(id);
        // A later order for the same id is the one that a restore needs.
        if validator.last_change(id)? <= order.header.step {
            let deletion = Deletion {
                step: self.calendar.step,
                id_hash: id_hash(id),
                order: Some(order.about("")),
            };
            self.entries.push(deletion.entry(validator.marker_key));
        }
        self.entries.extend(slot.into_iter().flat_map(erasure));
        Ok(Reply::new(if slot.is_some() {
            Status::Deleted
        } else {
            Status::Absent
        }))
    }

    fn start_refresh(&mut self, drop_keys: bool) -> Reply {
        self.calendar.epoch += 1;
        self.calendar.refresh_from = Some(0);
        self.calendar.previous_epoch_until = if drop_keys {
            0
        } else {
            self.calendar.time + MAX_LIFETIME
        };
        Reply::new(Status::Done)
    }
}

/// A reply to each request. Nothing changes until the draft is committed.
pub(super) fn carry_out<'a>(
    context: &BatchContext<'_>,
    validator: &Validator<'_>,
    mut accepted: Vec<Accepted<'a>>,
    draft: &mut Draft,
) -> Result<Vec<(&'a Header, Reply)>> {
    let mut decisions = run_protocol(context, &mut accepted)?.into_iter();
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
            draft.remember(part, &reply);
        }
        replies.push((header, reply));
    }
    Ok(replies)
}

/// Runs the protocol on the requests that need it, taking their shares.
fn run_protocol(
    context: &BatchContext<'_>,
    accepted: &mut [Accepted<'_>],
) -> Result<Vec<Decision>> {
    if accepted.iter().all(|request| request.share.is_none()) {
        return Ok(Vec::new());
    }
    let mut batch = Batch::default();
    for request in accepted {
        if let Some(action) = request.task.action()
            && let Some(share) = request.share.take()
        {
            let id = request.part.header.id.clone();
            batch
                .push(Request { action, id, share })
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

fn reply_to(operation: Operation, verdict: Verdict) -> Reply {
    let status = match verdict {
        Verdict::Rejected(refusal) => return Reply::because(Status::Rejected, refusal),
        Verdict::Match if operation == Operation::Verify => Status::Verified,
        Verdict::Match => Status::Duplicate,
        Verdict::NoMatch if operation == Operation::Verify => Status::Mismatch,
        Verdict::NoMatch => Status::Unique,
        Verdict::Stored if operation == Operation::Replace => Status::Replaced,
        Verdict::Stored | Verdict::AlreadyStored => Status::Enrolled,
    };
    Reply::new(status)
}
