//! One of the three parties.

use veilmatch_kernels::Prg;
use veilmatch_templates::iris::{Refusal, check_id};

use crate::admission::Admission;
use crate::circuit::Circuit;
use crate::link::{Link, closing_on_failure};
use crate::resolve::resolve;
use crate::scan::Scanner;
use crate::search::{Entrant, Matches};
use crate::session::Session;
use crate::{
    Action, Batch, Catalogue, Change, Decision, Error, Listing, Parameters, PartyId, PersonShare, Record,
    Request, Reveal, Shard, Siblings, Slice, Verdict, Workers, reshare, share,
};

/// Decides requests together with the other two parties. It is its party's shard 0: it knows who
/// is enrolled, and has any other shards scan their slices.
pub struct Party {
    /// Who is enrolled, over all shards.
    pub catalogue: Catalogue,
    /// The shares that this shard holds.
    pub slice: Slice,
}

impl Party {
    /// A party of one shard, with nobody enrolled.
    pub fn new(id: PartyId, parameters: Parameters, workers: Workers) -> Self {
        Self::leading(Slice::new(id, Shard { number: 0, of: 1 }, parameters, workers))
    }

    /// The party whose shard 0 has this slice. Its catalogue starts empty.
    pub fn leading(slice: Slice) -> Self {
        Self { catalogue: Catalogue::new(slice.shard().of), slice }
    }

    pub(crate) fn scanner(&self) -> &Scanner {
        &self.slice.scanner
    }

    /// Makes changes that [`Self::decide`] or [`Self::refreshed`] gave, or erases records. The
    /// other shards' slices must be given them too.
    pub fn store(&mut self, changes: &[Change]) -> Result<(), Error> {
        for Change { slot, person } in changes {
            self.catalogue.set(*slot, person.as_ref().map(|(id, record)| Listing::of(id, record)));
        }
        self.slice.store(changes)
    }

    /// The records that the catalogue lists in these slots, from whichever shards hold them.
    pub fn records_at(&self, siblings: &dyn Siblings, slots: &[usize]) -> Result<Vec<Record>, Error> {
        let listed = |(&slot, own): (&usize, Option<Record>)| {
            let shard = Shard::holding(slot, self.slice.shard().of).number;
            let record = if shard == 0 { own } else { siblings.record(slot)? };
            let listing = self.catalogue.checked_at(slot)?;
            let is_listed = |record: &Record| listing.is_some_and(|listing| listing.describes(record));
            // This shard's slice and the catalogue change together, so only damage sets them apart.
            record.filter(is_listed).ok_or(if shard == 0 { Error::Damaged } else { Error::Stale(shard) })
        };
        slots.iter().zip(self.slice.records(slots)?).map(listed).collect()
    }

    /// Fresh shares for these slots, which do not combine with the old ones. Nothing changes until
    /// the caller stores them.
    pub fn refreshed(
        &self,
        link: &dyn Link,
        siblings: &dyn Siblings,
        slots: &[(usize, &Listing)],
        rng: &mut Prg,
    ) -> Result<Vec<Change>, Error> {
        closing_on_failure(link, || {
            let Scanner { me, parameters, workers, .. } = self.scanner();
            let mut wire = self.slice.session(link, &self.context(&[]), rng)?.wire();
            let records =
                self.records_at(siblings, &slots.iter().map(|&(slot, _)| slot).collect::<Vec<_>>())?;
            let jobs = slots
                .iter()
                .zip(records)
                .map(|(&(slot, listing), record)| (slot, listing, record, wire.coins().fork()));
            Ok(workers.map(jobs, |(slot, listing, record, mut coins)| Change {
                slot,
                person: Some((
                    listing.id().to_owned(),
                    reshare::refreshed(parameters, *me, record, &mut coins),
                )),
            }))
        })
    }

    /// Decides a batch, as if its requests came one at a time. Nothing changes until the caller
    /// stores the changes in the decisions, which it must do before the next batch.
    pub fn decide(
        &self,
        link: &dyn Link,
        siblings: &dyn Siblings,
        batch: &Batch,
        rng: &mut Prg,
    ) -> Result<Vec<Decision>, Error> {
        closing_on_failure(link, || {
            let requests = batch.requests();
            self.slice.check(Some(self.catalogue.slice_digest(0))).or(Err(Error::Damaged))?;
            let mut session = self.slice.session(link, &self.context(requests), rng)?;
            let (mut decisions, entrants) = self.admit(&mut session, siblings, requests)?;
            let matches = self.search(&mut session, siblings, &entrants)?;

            let mut circuit = Circuit::new(session.wire(), self.scanner().workers.backend, 0);
            let candidates: Vec<_> = matches.iter().map(Matches::candidate).collect();
            let imports = entrants.iter().filter(|entrant| entrant.action == Action::Import);
            let (matched, stored) = resolve(
                &mut circuit,
                &candidates,
                imports.map(|entrant| 1 << entrant.index).sum(),
                &self.scanner().workers,
            )?;

            let mut free_slots = self.catalogue.free_slots();
            let newcomers = entrants.iter().filter(|entrant| stored >> entrant.index & 1 == 1);
            let slots: Vec<_> = newcomers
                .filter_map(|entrant| Some((entrant.index, entrant.slot.or_else(|| free_slots.next())?)))
                .collect();
            let mut named = Vec::new();
            for found in matches.iter().filter(|found| matched >> found.entrant.index & 1 == 1) {
                decisions[found.entrant.index].verdict = Verdict::Match;
                if self.scanner().parameters.reveal() == Reveal::Ids && found.entrant.searches() {
                    named.push(found);
                }
            }
            let rows: Vec<_> = named.iter().map(|found| found.by_slot(&slots)).collect();
            let arrivals: Vec<_> = slots.iter().map(|&(index, slot)| (slot, &*requests[index].id)).collect();
            for (found, share) in named.iter().zip(self.match_shares(&mut circuit.wire, &rows, &arrivals)?) {
                decisions[found.entrant.index].matches = Some(share);
            }
            let newcomers = entrants.into_iter().filter(|entrant| stored >> entrant.index & 1 == 1);
            for (entrant, (index, slot)) in newcomers.zip(slots) {
                let record = Record { sharing: circuit.wire.coins().uniform(1)[0], ..entrant.record };
                let change = Change { slot, person: Some((requests[index].id.clone(), record)) };
                decisions[index] = Decision { verdict: Verdict::Stored, change: Some(change), matches: None };
            }
            Ok(decisions)
        })
    }

    /// Everything public that the result depends on.
    fn context(&self, requests: &[Request]) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_derive_key("veilmatch dedup protocol 1 batch context");
        hasher
            .update(bytemuck::bytes_of(&self.scanner().parameters.fingerprint()))
            .update(self.catalogue.digest());
        hasher.update(&(self.slice.shard().of as u64).to_le_bytes());
        for request in requests {
            hasher.update(&[request.action as u8]).update(blake3::hash(request.id.as_bytes()).as_bytes());
        }
        hasher.finalize().into()
    }

    /// Settles what can be settled without a search. The entrants' verdicts start as no match.
    fn admit(
        &self,
        session: &mut Session<'_>,
        siblings: &dyn Siblings,
        requests: &[Request],
    ) -> Result<(Vec<Decision>, Vec<Entrant>), Error> {
        let admission = Admission { parameters: &self.scanner().parameters, workers: self.scanner().workers };
        let shares: Vec<&PersonShare> = requests.iter().map(|request| &request.share).collect();
        let mut verdicts: Vec<_> = admission
            .refusals(session, &shares)?
            .into_iter()
            .map(|refusal| refusal.map(Verdict::Rejected))
            .collect();
        for (request, verdict) in requests.iter().zip(&mut verdicts) {
            let slot = self.catalogue.checked_slot_of(&request.id)?;
            if let Err(fault) = check_id(&request.id) {
                verdict.get_or_insert(Verdict::Rejected(Refusal::Unfit(fault)));
            } else if matches!(request.action, Action::Verify | Action::Replace) && slot.is_none() {
                verdict.get_or_insert(Verdict::Rejected(Refusal::UnknownId));
            }
        }
        let admitted = requests.iter().enumerate().filter(|&(index, _)| verdicts[index].is_none());
        let mut entrants =
            self.scanner().workers.map(admitted, |(index, request)| self.entrant(index, request));

        let about_a_record =
            entrants.iter_mut().filter(|entrant| !matches!(entrant.action, Action::Check | Action::Replace));
        let (slots, places): (Vec<_>, Vec<_>) =
            about_a_record.filter_map(|entrant| Some((entrant.slot?, &mut entrant.stored))).unzip();
        for (place, record) in places.into_iter().zip(self.records_at(siblings, &slots)?) {
            *place = Some(record);
        }

        let is_repeat = |entrant: &mut Entrant| {
            matches!(entrant.action, Action::Enrol | Action::Import) && entrant.slot.is_some()
        };
        let repeats: Vec<Entrant> = entrants.extract_if(.., is_repeat).collect();
        let pairs: Vec<_> =
            repeats.iter().filter_map(|repeat| Some((&repeat.record, repeat.stored.as_ref()?))).collect();
        for (repeat, same) in repeats.iter().zip(admission.same_records(session, &pairs)?) {
            verdicts[repeat.index] =
                Some(if same { Verdict::AlreadyStored } else { Verdict::Rejected(Refusal::IdInUse) });
        }
        let decision = |verdict: Option<_>| Decision {
            verdict: verdict.unwrap_or(Verdict::NoMatch),
            change: None,
            matches: None,
        };
        Ok((verdicts.into_iter().map(decision).collect(), entrants))
    }

    fn entrant(&self, index: usize, Request { action, id, share }: &Request) -> Entrant {
        let correlator = &self.scanner().correlator;
        let record = Record {
            eyes: share.eyes.each_ref().map(|eye| Some(correlator.transform(eye.as_ref()?))),
            sharing: 0,
        };
        let mirror_of = |side: usize| {
            Some(
                correlator
                    .transform(&share::mirrored(&self.scanner().parameters, share.eyes[side].as_ref()?)),
            )
        };
        let mirrored = (self.scanner().parameters.rules().mirror && *action != Action::Import)
            .then(|| Record { eyes: [1, 0].map(mirror_of), sharing: 0 });
        Entrant { index, action: *action, slot: self.catalogue.slot_of(id), record, mirrored, stored: None }
    }
}
