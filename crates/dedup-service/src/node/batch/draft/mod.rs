//! What each request does to the state, and what its station is told.

use std::collections::BTreeMap;

use veilmatch_dedup::{Decision, Verdict};
use veilmatch_node::Result;
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::Entry;
use veilmatch_templates::iris::Refusal;

use super::validation::{Task, Validator, record_changed};
use crate::envelope::{Header, MAX_LIFETIME, Part};
use crate::node::state::records::{entries_of, erasure};
use crate::node::state::{
    Calendar, Deletion, FirstAnswer, MarkerKey, PublicState, Usage, Verifications, change_entry,
    id_hash,
};
use crate::operation::{Operation, Status};
use crate::reply::Reply;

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

    /// Keeps a request's answer, for when its envelope comes again.
    pub fn remember(&mut self, marker_key: &MarkerKey, part: &Part, reply: &Reply) {
        let Calendar { step, time, .. } = self.calendar;
        let envelope = Some(marker_key.mark_envelope(part));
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

    /// Stores and counts what the protocol decided.
    pub fn settle(
        &mut self,
        validator: &Validator<'_>,
        header: &Header,
        task: &Task,
        decision: Decision,
    ) -> Result<Reply> {
        if let Some(change) = &decision.change {
            self.entries
                .extend(entries_of(&validator.parameters, change));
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
    pub fn delete(&mut self, validator: &Validator<'_>, order: &Part) -> Result<Reply> {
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

    pub fn start_refresh(&mut self, drop_keys: bool) -> Reply {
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

fn reply_to(operation: Operation, verdict: Verdict) -> Reply {
    let status = match verdict {
        // It may be a node's doing, and so says nothing of the person.
        Verdict::Rejected(refusal @ Refusal::CopiesDiffer(_)) => {
            return Reply::because(Status::Refused, refusal);
        }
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

#[cfg(test)]
mod tests;
