//! The checks that only this node can make, on its own share and its own disk.

use std::cell::LazyCell;

use veilmatch_dedup::{Appeal, Handling, PersonShare, Reveal};
use veilmatch_kernels::threads;
use veilmatch_node::{Error, Problem, Result};

use super::BatchContext;
use super::tasks::Accepted;
use super::validation::{Ruling, Task, Validator};
use crate::envelope::Delivery;
use crate::node::Shared;
use crate::node::maintenance::backup::old_shares;
use crate::node::state::cases::stored_record;
use crate::node::state::secrets::SealingKeys;
use crate::problem::ProblemKind;

impl BatchContext<'_> {
    /// Each request with all that its task needs, or why this node refuses it.
    pub(super) fn accept<'a>(
        &self,
        validator: &Validator<'a>,
        deliveries: &[&'a Delivery],
        rulings: Vec<Ruling>,
    ) -> Result<Vec<Result<Accepted<'a>, Problem>>> {
        let Self {
            shared,
            sealing_keys,
            ..
        } = self;
        let mut requests = threads::map(deliveries.iter().zip(rulings), |(delivery, ruling)| {
            open(shared, sealing_keys, validator, delivery, ruling?)
        });
        let changed_at = LazyCell::new(|| validator.state.changes_by_slot(validator.catalogue));
        for outcome in &mut requests {
            let Ok(request) = outcome else { continue };
            match self.read_for(request, || changed_at.as_deref().map_err(Error::clone)) {
                Ok(()) => {}
                Err(Error::Corrupt(cause)) => {
                    let detail = format!("its store is damaged, and needs a repair: {cause}");
                    *outcome = Err(Problem::of(ProblemKind::Refused, detail));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(requests)
    }

    /// Gives a request what its task needs from the store.
    fn read_for<'c>(
        &self,
        request: &mut Accepted<'_>,
        changed_at: impl FnOnce() -> Result<&'c [u64]>,
    ) -> Result<()> {
        match &request.task {
            Task::Appeal(case) => {
                let appeal = Appeal {
                    record: stored_record(&self.replica.store, &self.shared.parameters, case.key)?,
                    reviewed: case.reviewed(&self.shared.parameters, changed_at()?),
                };
                let handling = Handling {
                    wants_shortlist: true,
                    opens_case: true,
                    appeal: Some(appeal),
                };
                request.input = Some((PersonShare::default(), handling));
            }
            Task::ListCases { after } => {
                request.contents = Some(self.read_cases(&request.station.organisation, *after)?);
            }
            Task::ReadAudit { line } => request.contents = Some(self.read_audit(*line)?),
            _ => {}
        }
        Ok(())
    }
}

/// Opens what a request carries.
fn open<'a>(
    shared: &Shared,
    keys: &SealingKeys,
    validator: &Validator<'a>,
    delivery: &'a Delivery,
    task: Task,
) -> Result<Accepted<'a>, Problem> {
    let part = &delivery.part;
    let header = &part.header;
    let mut request = Accepted {
        part,
        station: part.sender(validator.cluster)?,
        id: validator.subject(header)?,
        task,
        reason: String::new(),
        input: None,
        contents: None,
    };
    match &request.task {
        Task::Refresh { .. } => old_shares(shared).map_or(Ok(()), Err)?,
        Task::Appeal(_) | Task::Uphold(_) => request.reason = part.reason()?,
        task if task.action().is_some() => {
            let key = keys.of_epoch(header.epoch);
            let share = part.open(&shared.parameters, shared.me.index(), key)?;
            validator.check_parts(delivery, &share)?;
            let handling = Handling {
                wants_shortlist: delivery.is_brief && shared.parameters.reveal() == Reveal::Ids,
                opens_case: validator.opens_case(header, &request.id, task)?,
                appeal: None,
            };
            request.input = Some((share, handling));
        }
        _ => {}
    }
    Ok(request)
}
