//! Rulings that bear on cases and the audit log.

use veilmatch_dedup::Action;
use veilmatch_node::{Problem, Result};

use super::{Ruling, Task, Validator};
use crate::case::CaseKey;
use crate::cluster::StationEntry;
use crate::envelope::{Delivery, Header};
use crate::node::state::cases::OpenCase;
use crate::operation::Operation;
use crate::problem::ProblemKind;

impl Validator<'_> {
    /// The open case of its own organisation that a decision names, by token or else by id.
    pub(super) fn case_named(
        &self,
        station: &StationEntry,
        name: &str,
    ) -> Result<Option<OpenCase>> {
        let case = match CaseKey::from_token(name, &self.cluster.id) {
            Some(key) => self.state.case(key)?,
            None => self.state.case_of(&station.organisation.listed(name))?,
        };
        Ok(case.filter(|case| station.organisation.owns(&case.id)))
    }

    pub(super) fn rule_on_decision(
        &self,
        station: &StationEntry,
        header: &Header,
    ) -> Result<Ruling> {
        let Some(case) = self.case_named(station, &header.id)? else {
            return Ok(Ok(Task::NoCase));
        };
        // By name too, or a new key would get round it.
        if case.station == station.key || case.station_name == station.name {
            let detail = format!(
                "station {} opened this case, so another must decide it",
                station.name
            );
            return Ok(Err(Problem::of(ProblemKind::Forbidden, detail)));
        }
        // The same command again, or another reviewer's, would pass matches that its sender has not seen.
        if case.is_reopened
            && header.operation == Operation::Different
            && CaseKey::from_token(&header.id, &self.cluster.id).is_none()
        {
            let detail = "this case was opened again with new matches; see them with `cases`, and give its token in place of the id";
            return Ok(Err(Problem::of(ProblemKind::Changed, detail)));
        }
        Ok(Ok(if header.operation == Operation::Same {
            Task::Uphold(case)
        } else {
            Task::Appeal(case)
        }))
    }

    pub(super) fn rule_on_forgetting(&self, id: &str) -> Result<Ruling> {
        if self.catalogue.slot_of(id).is_some() || self.state.case_of(id)?.is_some() {
            let detail = "this id is enrolled or has an open case; delete it first";
            return Ok(Err(Problem::of(ProblemKind::Refused, detail)));
        }
        Ok(Ok(Task::Forget))
    }

    /// The envelope's id says where to start.
    pub(super) fn rule_on_reading(&self, delivery: &Delivery) -> Ruling {
        let header = &delivery.part.header;
        // Nothing remembers a reading, so anyone else could have it done again and again.
        if !delivery.by_its_station {
            return Err(Problem::of(
                ProblemKind::Forbidden,
                "a station must send this itself",
            ));
        }
        let task = match (header.operation, &*header.id) {
            (Operation::Audit, line) => line.parse().ok().map(|line| Task::ReadAudit { line }),
            (_, "") => Some(Task::ListCases {
                after: CaseKey::default(),
            }),
            (_, token) => {
                CaseKey::from_token(token, &self.cluster.id).map(|after| Task::ListCases { after })
            }
        };
        task.ok_or_else(|| Problem::malformed("the envelope's id does not say where to start"))
    }

    /// Whether a request opens a case if it turns out a duplicate.
    pub fn opens_case(&self, header: &Header, id: &str, task: &Task) -> Result<bool> {
        if *task != Task::Decide(Action::Enrol) || self.state.case_of(id)?.is_some() {
            return Ok(false);
        }
        Ok(header.operation.is_anew() || !self.state.was_found_same(&self.marker_key.mark(id))?)
    }
}
