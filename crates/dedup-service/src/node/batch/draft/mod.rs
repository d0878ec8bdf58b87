//! What each request does to the state, and what its station is told.

mod casework;

use std::collections::BTreeMap;

use veilmatch_dedup::{Change, Decision, Verdict};
use veilmatch_node::Result;
use veilmatch_node::encoding::Fixed;
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::Entry;
use veilmatch_templates::iris::Refusal;

use super::tasks::Accepted;
use super::validation::{Task, Validator, record_changed};
use crate::case::CaseKey;
use crate::envelope::{MAX_LIFETIME, Part};
use crate::node::state::audit::NewPage;
use crate::node::state::cases::refresh_entry;
use crate::node::state::records::{entries_of, erasure};
use crate::node::state::{
    Calendar, Deletion, FirstAnswer, MarkerKey, PublicState, Usage, Verifications, change_entry,
    empty_deletion_entry, id_hash,
};
use crate::operation::{Operation, Status};
use crate::reply::Reply;

/// The step that a batch is making.
pub(crate) struct Draft {
    pub calendar: Calendar,
    entries: Vec<Entry>,
    usage: BTreeMap<PublicKey, Usage>,
    has_new_answers: bool,
    page: NewPage,
    slots_filled: Vec<usize>,
    cases_opened: u8,
}

impl Draft {
    pub fn after(
        state: &PublicState,
        time: u64,
        marker_key: &MarkerKey,
        tag: Fixed<32>,
    ) -> Result<Self> {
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
            page: NewPage::after(state.audit_head()?, tag),
            slots_filled: Vec::new(),
            cases_opened: 0,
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
        self.entries.extend(self.page.entries());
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

    /// Stores, counts and logs what the protocol decided.
    pub fn settle(
        &mut self,
        validator: &Validator<'_>,
        request: &Accepted<'_>,
        mut decision: Decision,
    ) -> Result<Reply> {
        let operation = request.part.header.operation;
        let mut reply = match request.task {
            Task::Confirm if matches!(decision.verdict, Verdict::AlreadyStored) => {
                return Ok(Reply::new(Status::Replaced));
            }
            Task::Confirm => Reply::because(Status::Refused, record_changed()),
            _ => reply_to(operation, decision.verdict.clone()).with_matches(&mut decision),
        };
        if request.task.is_metered() && reply.status != Status::Enrolled {
            self.count(validator, request, reply.status)?;
        }
        if operation.stores() {
            self.follow_enrolment(validator, request, &decision, &mut reply)?;
        }
        if let Some(change) = &decision.change {
            self.store(validator, change);
        }
        if decision.change.is_none() && decision.case.is_none() {
            return Ok(reply);
        }
        Ok(self.log(request, reply))
    }

    fn store(&mut self, validator: &Validator<'_>, change: &Change) {
        self.entries
            .extend(entries_of(&validator.parameters, change));
        self.entries
            .push(change_entry(change.slot, Some(self.calendar.step)));
        self.slots_filled.push(change.slot);
    }

    fn count(
        &mut self,
        validator: &Validator<'_>,
        request: &Accepted<'_>,
        status: Status,
    ) -> Result<()> {
        let header = &request.part.header;
        let time = self.calendar.time;
        let usage = self
            .usage
            .entry(header.station)
            .or_insert(validator.state.usage(&header.station, time)?);
        usage.answers_today += 1;
        if header.operation != Operation::Verify {
            usage.searches += 1;
        } else if status != Status::Rejected {
            let key = Verifications::key(&header.station, &validator.marker_key.mark(&request.id));
            let mut verifications = validator.state.verifications(&key, time)?;
            verifications.count += 1;
            self.entries.push(verifications.entry(&key));
        }
        Ok(())
    }

    /// The marker stops the id from being stored again, unless that is asked for anew.
    pub fn delete(&mut self, validator: &Validator<'_>, request: &Accepted<'_>) -> Result<Reply> {
        let Accepted {
            id, part: order, ..
        } = request;
        let case = validator.state.case_of(id)?;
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
        self.entries
            .extend(case.iter().flat_map(|case| case.closing()));
        let status = if slot.is_some() || case.is_some() {
            Status::Deleted
        } else {
            Status::Absent
        };
        let marker = validator.marker_key.mark(id);
        let is_empty = status == Status::Absent && !validator.state.has_deleted_someone(&marker)?;
        self.entries.push(empty_deletion_entry(&marker, is_empty));
        Ok(self.log(request, Reply::new(status)))
    }

    pub fn start_refresh(&mut self, state: &PublicState, drop_keys: bool) -> Result<Reply> {
        let oldest = state.cases_from(CaseKey::default()).next().transpose()?;
        self.entries
            .push(refresh_entry(oldest.map(|case| case.key)));
        self.calendar.epoch += 1;
        self.calendar.refresh_from = Some(0);
        self.calendar.previous_epoch_until = if drop_keys {
            0
        } else {
            self.calendar.time + MAX_LIFETIME
        };
        Ok(Reply::new(Status::Done))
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
