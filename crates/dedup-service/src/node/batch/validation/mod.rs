//! Each node's own judgement of the requests that are proposed to it.

mod casework;

use std::collections::HashMap;

use veilmatch_dedup::{Action, Batch, Catalogue, Parameters, PersonShare, Reveal};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::{Problem, Result};

use crate::case::CaseKey;
use crate::cluster::{Biometric, Cluster, Permission, StationEntry};
use crate::envelope::{Delivery, Header, MAX_LIFETIME};
use crate::node::Shared;
use crate::node::state::cases::OpenCase;
use crate::node::state::replica::NodeState;
use crate::node::state::{
    Calendar, FirstAnswer, HOUR, MarkerKey, PublicState, VERIFICATION_DAYS, Verifications,
};
use crate::operation::{Operation, Status};
use crate::problem::ProblemKind;

/// For how long a station that lost a reply can have the matching ids again, free of its quota.
const RECALL_TIME: u64 = HOUR;

/// What is to be done about a request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Task {
    /// The protocol decides it.
    Decide(Action),
    /// It would replace a record that has changed since it was sealed. That is refused, unless the
    /// record has these very templates already.
    Confirm,
    /// It was handled before, and gets the same answer.
    Repeat(FirstAnswer),
    /// The same for a duplicate whose station is owed the matching ids, which no node keeps.
    Recall(FirstAnswer),
    /// A reviewer finds a case's person different from their matches.
    Appeal(OpenCase),
    /// A reviewer finds them the same as one.
    Uphold(OpenCase),
    /// A decision names no case that is open.
    NoCase,
    ListCases {
        after: CaseKey,
    },
    ReadAudit {
        line: u64,
    },
    Delete,
    Forget,
    BackUp,
    Refresh {
        drop_keys: bool,
    },
}

impl Task {
    /// What the protocol does with the person, if the task needs that.
    pub fn action(&self) -> Option<Action> {
        match self {
            Self::Decide(action) => Some(*action),
            // For an id that is enrolled, an import only tests for the same templates.
            Self::Confirm => Some(Action::Import),
            Self::Recall(_) => Some(Action::Check),
            Self::Appeal(_) => Some(Action::Enrol),
            _ => None,
        }
    }

    /// Whether it can be carried out between searches.
    fn goes_with_searches(&self) -> bool {
        self.action().is_some() || matches!(self, Self::Uphold(_) | Self::NoCase)
    }

    /// Whether its answer may count against the station's quotas.
    pub fn is_metered(&self) -> bool {
        matches!(
            self,
            Self::Confirm
                | Self::Decide(Action::Enrol | Action::Check | Action::Verify | Action::Replace)
        )
    }
}

/// A request's task, or why it is refused.
pub(crate) type Ruling = Result<Task, Problem>;

/// All that a ruling depends on.
pub(crate) struct Validator<'a> {
    pub cluster: &'a Cluster,
    pub parameters: Parameters,
    pub state: &'a PublicState,
    pub catalogue: &'a Catalogue,
    pub marker_key: &'a MarkerKey,
    pub time: u64,
}

/// The most that a station's earlier requests in this batch can add to its counts.
#[derive(Default)]
struct Pending {
    answers: u64,
    searches: u64,
}

/// A request that has its task.
struct Ruled<'a> {
    header: &'a Header,
    id: String,
    task: Task,
}

enum Quota {
    Allows,
    Refuses(Problem),
    /// It depends on how the earlier requests in the batch end.
    Unknown,
}

impl<'a> Validator<'a> {
    pub fn new(
        shared: &Shared,
        cluster: &'a Cluster,
        state: &'a NodeState,
        marker_key: &'a MarkerKey,
        time: u64,
    ) -> Self {
        Self {
            cluster,
            parameters: shared.parameters,
            state: &state.public,
            catalogue: &state.gallery.catalogue,
            marker_key,
            time,
        }
    }

    /// Rulings on as many of the first requests as can share a batch.
    pub fn rule_on(&self, deliveries: &[&Delivery]) -> Result<Vec<Ruling>> {
        let calendar = self.state.calendar()?;
        let mut rulings = Vec::new();
        let mut accepted = Vec::new();
        let mut pending = HashMap::<PublicKey, Pending>::new();
        for delivery in deliveries {
            let header = &delivery.part.header;
            let station = match delivery.part.sender(self.cluster) {
                Ok(station) => station,
                Err(problem) => {
                    rulings.push(Err(problem));
                    continue;
                }
            };
            let id = self.subject(header)?;
            // An earlier request about the same id could change the ruling.
            if accepted.iter().any(|earlier: &Ruled<'_>| earlier.id == id) {
                break;
            }
            let mut ruling = self.task_for(station, delivery, &id, &calendar)?;
            if let Ok(task) = &ruling {
                let request = Ruled {
                    header,
                    id,
                    task: task.clone(),
                };
                if !shares_batch(&accepted, &request) {
                    break;
                }
                match self.quota(
                    station,
                    &request,
                    pending.entry(header.station).or_default(),
                )? {
                    Quota::Allows => accepted.push(request),
                    Quota::Refuses(problem) => ruling = Err(problem),
                    Quota::Unknown => break,
                }
            }
            rulings.push(ruling);
        }
        Ok(rulings)
    }

    /// Whom a known station's request is about, as they are listed.
    pub fn subject(&self, header: &Header) -> Result<String> {
        let station = self.cluster.station(Some(header.station))?;
        if header.operation.is_decision()
            && let Some(case) = self.case_named(station, &header.id)?
        {
            return Ok(case.id);
        }
        Ok(station.organisation.listed(&header.id))
    }

    fn task_for(
        &self,
        station: &StationEntry,
        delivery: &Delivery,
        id: &str,
        calendar: &Calendar,
    ) -> Result<Ruling> {
        let header = &delivery.part.header;
        // The nodes would store and log different things.
        if !self.state.agree_on_station(&station.key)? {
            let detail =
                "the nodes' cluster files give this station different names or organisations";
            return Ok(Err(Problem::of(ProblemKind::Forbidden, detail)));
        }
        if let Some(problem) = untimely(header, calendar, self.time) {
            return Ok(Err(problem));
        }
        let opens = calendar.opens_epoch(header.epoch, self.time);
        if let Some(first) = self.state.first_answer(header)? {
            return Ok(self.repeat(delivery, first, opens));
        }
        if header.operation.action().is_some() && !opens {
            return Ok(Err(sealed_before(
                ProblemKind::Stale,
                "a refresh dropped its keys",
            )));
        }
        let slot = self.catalogue.slot_of(id);
        let last_change = self.last_change(id)?;
        let is_outdated = last_change > header.step;
        let is_deleted = slot.is_none() && last_change > 0;
        Ok(match header.operation {
            Operation::Enrol | Operation::Import
                if is_deleted && self.state.has_deleted_someone(&self.marker_key.mark(id))? =>
            {
                let (command, _) = header.operation.command();
                let detail = format!(
                    "this id was deleted; to store the person again on purpose, use `{command} --anew`"
                );
                Err(Problem::of(ProblemKind::Deleted, detail))
            }
            operation if operation.stores() && is_deleted && is_outdated => {
                Err(sealed_before(ProblemKind::Deleted, "this id was deleted"))
            }
            Operation::Replace if is_outdated => Ok(Task::Confirm),
            Operation::Delete if is_outdated && slot.is_some() => Err(record_changed()),
            Operation::Backup if calendar.refresh_from.is_some() => Err(Problem::of(
                ProblemKind::Refreshing,
                "a backup must wait until the refresh is done",
            )),
            Operation::Enrol | Operation::EnrolAnew => Ok(Task::Decide(Action::Enrol)),
            Operation::Check => Ok(Task::Decide(Action::Check)),
            Operation::Verify => Ok(Task::Decide(Action::Verify)),
            Operation::Replace => Ok(Task::Decide(Action::Replace)),
            Operation::Import | Operation::ImportAnew => Ok(Task::Decide(Action::Import)),
            Operation::Delete => Ok(Task::Delete),
            Operation::Forget => self.rule_on_forgetting(id)?,
            Operation::Same | Operation::Different => self.rule_on_decision(station, header)?,
            Operation::Cases | Operation::Audit => self.rule_on_reading(delivery),
            Operation::Backup => Ok(Task::BackUp),
            Operation::Refresh => Ok(Task::Refresh { drop_keys: false }),
            Operation::RefreshDroppingKeys => Ok(Task::Refresh { drop_keys: true }),
        })
    }

    fn repeat(&self, delivery: &Delivery, first: FirstAnswer, opens: bool) -> Ruling {
        match first.envelope {
            None => return Ok(Task::Repeat(first)),
            Some(marker) if marker == self.marker_key.mark_envelope(&delivery.part) => {}
            // Its shares would be searched for free.
            Some(_) => {
                return Err(Problem::of(
                    ProblemKind::Replayed,
                    "another envelope had this request's number",
                ));
            }
        }
        // A courier could tell a duplicate from the time that the search takes.
        let may_recall = delivery.by_its_station && opens && self.time <= first.time + RECALL_TIME;
        let names_ids =
            first.status == Status::Duplicate && self.parameters.reveal() == Reveal::Ids;
        Ok(
            if may_recall && names_ids && delivery.part.header.operation.searches() {
                Task::Recall(first)
            } else {
                Task::Repeat(first)
            },
        )
    }

    /// The step at which an id was last stored or deleted, or 0.
    pub fn last_change(&self, id: &str) -> Result<u64> {
        match self.catalogue.slot_of(id) {
            Some(slot) => self.state.changed_at(slot),
            None => self.state.deleted_at(&self.marker_key.mark(id)),
        }
    }

    /// Whether what a request did to its record has since been undone or overwritten.
    pub fn is_superseded(&self, header: &Header, first: &FirstAnswer) -> Result<bool> {
        if header.operation.is_decision() {
            return Ok(false);
        }
        let id = self.subject(header)?;
        let is_enrolled = self.catalogue.slot_of(&id).is_some();
        Ok(match first.status {
            Status::Enrolled | Status::Replaced => {
                !is_enrolled || self.last_change(&id)? > first.step
            }
            Status::Deleted | Status::Absent => is_enrolled,
            _ => false,
        })
    }

    fn quota(
        &self,
        station: &StationEntry,
        Ruled { header, id, task }: &Ruled<'_>,
        pending: &mut Pending,
    ) -> Result<Quota> {
        if !task.is_metered() {
            return Ok(Quota::Allows);
        }
        let refuses = |what: String| {
            Ok(Quota::Refuses(Problem::of(
                ProblemKind::Quota,
                format!("station {} {what}", station.name),
            )))
        };
        let usage = self.state.usage(&header.station, self.time)?;
        let is_search = header.operation != Operation::Verify;
        if is_search && usage.searches >= station.matches {
            let limit = station.matches;
            return refuses(format!(
                "is stopped after {limit} answers, until the operators raise its `matches`"
            ));
        }
        if usage.answers_today >= station.answers_per_day {
            return refuses(format!(
                "has had its {} answers for today",
                station.answers_per_day
            ));
        }
        if !is_search {
            let key = Verifications::key(&header.station, &self.marker_key.mark(id));
            let limit = station.verifications;
            if self.state.verifications(&key, self.time)?.count >= limit {
                return refuses(format!(
                    "has had its {limit} verifications of this id in {VERIFICATION_DAYS} days"
                ));
            }
        }
        if usage.answers_today + pending.answers >= station.answers_per_day
            || is_search && usage.searches + pending.searches >= station.matches
        {
            return Ok(Quota::Unknown);
        }
        pending.answers += 1;
        pending.searches += u64::from(is_search);
        Ok(Quota::Allows)
    }

    /// A record with one eye would let its person enrol again with the other, and likewise for a face.
    pub fn check_parts(&self, delivery: &Delivery, share: &PersonShare) -> Result<(), Problem> {
        let stores = delivery.part.header.operation.stores();
        let has_eye = |side: usize| share.eyes[side].is_some() || share.masked_eyes[side].is_some();
        // To be compared, one eye will do. With none, whoever has only irises on record would go unseen.
        let lacks_eye = |side: usize| !has_eye(side) && (stores || !has_eye(1 - side));
        let lacks = |part: &&Biometric| match part {
            Biometric::Left => lacks_eye(0),
            Biometric::Right => lacks_eye(1),
            Biometric::Face => share.face.is_none(),
        };
        let station = delivery.part.sender(self.cluster)?;
        let part = match self.cluster.requires.iter().find(lacks) {
            None => return Ok(()),
            Some(Biometric::Left) => "left eye",
            Some(Biometric::Right) => "right eye",
            Some(Biometric::Face) => "face",
        };
        if station.has(Permission::Exception) {
            return Ok(());
        }
        let lack = format!(
            "station {} lacks the permission \"exception\"",
            station.name
        );
        Err(Problem::of(
            ProblemKind::Incomplete,
            format!("the person has no {part}, and {lack}"),
        ))
    }
}

/// Searches and decisions share a batch. So do deletions, and so do ids to forget. Any other task has one to itself.
fn shares_batch(accepted: &[Ruled<'_>], Ruled { header, id, task }: &Ruled<'_>) -> bool {
    if accepted
        .iter()
        .any(|earlier| earlier.header.request == header.request)
    {
        return false;
    }
    let is_repeat = |task: &Task| matches!(task, Task::Repeat(_));
    if is_repeat(task) {
        return true;
    }
    let Some(first) = accepted.iter().find(|earlier| !is_repeat(&earlier.task)) else {
        return true;
    };
    if matches!(task, Task::Delete | Task::Forget) {
        return first.task == *task;
    }
    let searches = accepted
        .iter()
        .filter_map(|earlier| Some((earlier.task.action()?, &*earlier.id)));
    first.task.goes_with_searches() && task.goes_with_searches() && Batch::has_room(searches, id)
}

fn untimely(header: &Header, calendar: &Calendar, time: u64) -> Option<Problem> {
    if header.expires < time {
        let detail = "the envelope has expired; seal it again, and check the station's clock";
        return Some(Problem::of(ProblemKind::Expired, detail));
    }
    if header.expires - time > MAX_LIFETIME {
        return Some(Problem::malformed(
            "the envelope expires too far ahead; check the station's clock",
        ));
    }
    if header.step < calendar.restored_at {
        return Some(sealed_before(
            ProblemKind::Restored,
            "the cluster was restored from a backup",
        ));
    }
    if header.step > calendar.step {
        return Some(Problem::malformed(
            "the envelope names a step that the cluster has not reached",
        ));
    }
    None
}

pub(crate) fn record_changed() -> Problem {
    sealed_before(ProblemKind::Changed, "this id's record last changed")
}

fn sealed_before(kind: ProblemKind, event: &str) -> Problem {
    let advice = "run `status` while online, and seal the request again";
    Problem::of(
        kind,
        format!("the envelope was sealed before {event}; {advice}"),
    )
}

#[cfg(test)]
mod tests;
