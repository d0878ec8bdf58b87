//! What opens and closes a case, and what is written in the audit log.

use std::collections::{BTreeSet, HashSet};

use veilmatch_dedup::Decision;
use veilmatch_node::Result;
use veilmatch_node::keys::PublicKey;
use veilmatch_node::store::Store;

use super::{Draft, reply_to};
use crate::audit::Event;
use crate::case::CaseKey;
use crate::node::batch::tasks::Accepted;
use crate::node::batch::validation::Validator;
use crate::node::state::cases::{OpenCase, found_same_entry};
use crate::node::state::{PublicState, audit};
use crate::operation::{Operation, Status};
use crate::reply::Reply;

const FOUND_SAME: &str = "a reviewer found this id to be of someone who is enrolled; `enroll --anew` asks for another review";

impl Draft {
    /// Keeps an enrolment's case or ends it, as its decision requires.
    pub(super) fn follow_enrolment(
        &mut self,
        validator: &Validator<'_>,
        request: &Accepted<'_>,
        decision: &Decision,
        reply: &mut Reply,
    ) -> Result<()> {
        let marker = validator.marker_key.mark(&request.id);
        let was_found_same = validator.state.was_found_same(&marker)?;
        if was_found_same && (decision.change.is_some() || decision.case.is_some()) {
            self.entries.push(found_same_entry(&marker, false));
        } else if was_found_same && reply.status == Status::Duplicate {
            reply.reason = Some(FOUND_SAME.to_owned());
        }

        if decision.change.is_some()
            && let Some(case) = validator.state.case_of(&request.id)?
        {
            self.entries.extend(case.closing());
            let event = Event {
                operation: "supersede".to_owned(),
                ..self.event(request, Status::Closed)
            };
            self.page.add_about(&case.id, "", event);
        }
        let Some(shares) = &decision.case else {
            return Ok(());
        };
        let station = request.station;
        let case = self.new_case(validator, &request.id, station.key, &station.name);
        self.entries
            .extend(case.opening(&validator.parameters, shares));
        Ok(())
    }

    /// The next case that this step opens.
    fn new_case(
        &mut self,
        validator: &Validator<'_>,
        id: &str,
        station: PublicKey,
        name: &str,
    ) -> OpenCase {
        let key = CaseKey {
            step: self.calendar.step,
            place: self.cases_opened,
        };
        self.cases_opened += 1;
        OpenCase {
            key,
            id: id.to_owned(),
            station,
            station_name: name.to_owned(),
            opened: self.calendar.time,
            earlier_in_step: self.slots_filled.clone(),
            rules: validator.parameters.fingerprint(),
            is_reopened: false,
        }
    }

    /// A decision that a person is different. If they match someone newer, the case opens again.
    pub fn settle_appeal(
        &mut self,
        validator: &Validator<'_>,
        request: &Accepted<'_>,
        case: &OpenCase,
        mut decision: Decision,
    ) -> Reply {
        let mut reply =
            reply_to(Operation::Enrol, decision.verdict.clone()).with_matches(&mut decision);
        reply.about = Some(case.id.clone());
        if let Some(change) = &decision.change {
            self.entries.extend(case.closing());
            self.store(validator, change);
        } else if let Some(shares) = &decision.case {
            self.entries.extend(case.closing());
            let reopened = OpenCase {
                is_reopened: true,
                ..self.new_case(validator, &case.id, case.station, &case.station_name)
            };
            self.entries
                .extend(reopened.opening(&validator.parameters, shares));
            let token = reopened.key.token(&validator.cluster.id);
            reply.reason = Some(format!(
                "they have matches that were not reviewed, so the case is open again as {token}"
            ));
        }
        self.log(request, reply)
    }

    /// A decision that a person is the same as one of their matches.
    pub fn uphold(
        &mut self,
        validator: &Validator<'_>,
        request: &Accepted<'_>,
        case: &OpenCase,
    ) -> Reply {
        self.entries.extend(case.closing());
        let marker = validator.marker_key.mark(&case.id);
        self.entries.push(found_same_entry(&marker, true));
        let reply = Reply {
            about: Some(case.id.clone()),
            ..Reply::new(Status::Closed)
        };
        self.log(request, reply)
    }

    fn event(&self, request: &Accepted<'_>, status: Status) -> Event {
        let (command, detail) = request.part.header.operation.command();
        Event {
            time: self.calendar.time,
            station: request.station.name.clone(),
            organisation: request.station.organisation.to_string(),
            operation: command.to_owned(),
            outcome: status.to_string(),
            detail: detail.to_owned(),
        }
    }

    /// Logs how a request ended, and hands its reply back.
    pub fn log(&mut self, request: &Accepted<'_>, reply: Reply) -> Reply {
        let mut event = self.event(request, reply.status);
        match request.part.header.operation {
            Operation::Backup => {
                event.detail = reply.reason.clone().unwrap_or_default();
                self.page.add(event);
            }
            Operation::Refresh | Operation::RefreshDroppingKeys | Operation::Forget => {
                self.page.add(event)
            }
            _ => self.page.add_about(&request.id, &request.reason, event),
        }
        reply
    }

    /// Erases these ids from the audit log, and returns those that it had.
    pub fn forget(
        &mut self,
        state: &PublicState,
        store: &Store,
        ids: &HashSet<&str>,
    ) -> Result<Vec<String>> {
        let mut found = BTreeSet::new();
        let pages = audit::erase(store, state.audit_head()?, |_, id| {
            found.extend(ids.get(id).copied());
            ids.contains(id)
        })?;
        self.entries.extend(pages);
        Ok(found.into_iter().map(str::to_owned).collect())
    }
}
