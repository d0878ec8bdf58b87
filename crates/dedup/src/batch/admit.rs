//! Settling the requests that need no search, and making the rest ready for one.

use veilmatch_mpc::{Error, Session};
use veilmatch_templates::iris::{IdError, MAX_ID_BYTES, Refusal, check_id};

use super::Party;
use crate::{Action, Handling, ID_SEPARATOR, Listing, Record, Request, Verdict, Views};

/// A request that passed admission and is not settled by its id alone.
pub(super) struct Entrant<'a> {
    /// Its place in the batch.
    pub index: usize,
    pub action: Action,
    pub handling: &'a Handling,
    /// The slot that its id already has.
    pub slot: Option<usize>,
    pub record: Record,
    other_view: Option<Record>,
    /// The record in that slot, where the request is about it.
    pub stored: Option<Record>,
}

impl Entrant<'_> {
    /// Whether it is compared with everyone.
    pub fn searches(&self) -> bool {
        matches!(self.action, Action::Enrol | Action::Check | Action::Replace)
    }

    /// Whether it is stored if it matches nobody.
    pub fn joins(&self) -> bool {
        matches!(
            self.action,
            Action::Enrol | Action::Replace | Action::Import
        )
    }

    /// Whether it would add an id that is enrolled already.
    fn is_repeat(&self) -> bool {
        matches!(self.action, Action::Enrol | Action::Import) && self.slot.is_some()
    }

    pub fn views(&self) -> Views<'_> {
        std::iter::once(&self.record)
            .chain(&self.other_view)
            .collect()
    }
}

impl Party<'_> {
    /// Each request's verdict if it has one already, and those that have none.
    pub(super) fn admit<'r>(
        &self,
        session: &mut Session<'_>,
        requests: &'r [(Request, Handling)],
    ) -> Result<(Vec<Option<Verdict>>, Vec<Entrant<'r>>), Error> {
        let shares: Vec<_> = requests.iter().map(|(request, _)| &request.share).collect();
        let mut verdicts = Vec::new();
        let mut entrants = Vec::new();
        let matcher = self.matcher();
        for (index, admitted) in matcher.admit(session, &shares)?.into_iter().enumerate() {
            let (request, handling) = &requests[index];
            let admitted = match &handling.appeal {
                Some(appeal) => Ok(appeal.record.clone()),
                None => admitted,
            };
            let slot = self.gallery.catalogue.checked_slot_of(&request.id)?;
            let listed = slot.and_then(|slot| self.gallery.catalogue.at(slot));
            match admitted
                .and_then(|record| check_against(request, &record, listed).map(|()| record))
            {
                Err(refusal) => verdicts.push(Some(Verdict::Rejected(refusal))),
                Ok(record) => {
                    verdicts.push(None);
                    let is_compared = request.action != Action::Import;
                    let other_view = is_compared.then(|| matcher.other_view(&record)).flatten();
                    entrants.push(Entrant {
                        index,
                        action: request.action,
                        handling,
                        slot,
                        record,
                        other_view,
                        stored: None,
                    });
                }
            }
        }
        self.fetch_stored(&mut entrants)?;

        let repeats: Vec<_> = entrants
            .extract_if(.., |entrant| entrant.is_repeat())
            .collect();
        let pairs: Vec<_> = repeats
            .iter()
            .filter_map(|repeat| Some((&repeat.record, repeat.stored.as_ref()?)))
            .collect();
        for (repeat, is_same) in repeats.iter().zip(matcher.are_equal(session, &pairs)?) {
            let verdict = if is_same {
                Verdict::AlreadyStored
            } else {
                Verdict::Rejected(Refusal::IdInUse)
            };
            verdicts[repeat.index] = Some(verdict);
        }
        Ok((verdicts, entrants))
    }

    /// Gives each verification, replacement and repeat the record of its id.
    fn fetch_stored(&self, entrants: &mut [Entrant<'_>]) -> Result<(), Error> {
        let mut wanting: Vec<_> = entrants
            .iter_mut()
            .filter(|entrant| entrant.action != Action::Check && entrant.slot.is_some())
            .collect();
        let slots: Vec<_> = wanting.iter().filter_map(|entrant| entrant.slot).collect();
        for (entrant, record) in wanting
            .iter_mut()
            .zip(self.gallery.records_at(self.shards, &slots)?)
        {
            entrant.stored = Some(record);
        }
        Ok(())
    }
}

pub(super) fn check_listed_id(id: &str) -> Result<(), IdError> {
    if id.len() > MAX_ID_BYTES {
        return Err(IdError::TooLong);
    }
    id.splitn(2, ID_SEPARATOR).try_for_each(check_id)
}

/// What is public can refuse a request: its id, and which kinds it and that id's record have.
fn check_against(
    request: &Request,
    record: &Record,
    listed: Option<&Listing>,
) -> Result<(), Refusal> {
    check_listed_id(&request.id).map_err(|fault| Refusal::Unfit(fault.to_string()))?;
    if !matches!(request.action, Action::Verify | Action::Replace) {
        return Ok(());
    }
    let stored = listed.ok_or(Refusal::UnknownId)?.parts();
    let sent = record.parts();
    let shares_a_kind = (sent.face && stored.face) || (sent.has_irises() && stored.has_irises());
    if request.action == Action::Verify && !shares_a_kind {
        return Err(Refusal::NothingToCompare);
    }
    let drops_a_kind = (stored.face && !sent.face) || (stored.has_irises() && !sent.has_irises());
    if request.action == Action::Replace && drops_a_kind {
        return Err(Refusal::DropsAKind);
    }
    Ok(())
}
