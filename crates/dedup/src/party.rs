//! One of the three parties.

use std::time::Duration;

use veilmatch_kernels::{LANES, Prg};
use veilmatch_templates::iris::{Refusal, check_id};

use crate::admission::Admission;
use crate::circuit::Circuit;
use crate::gallery::{Gallery, Shelf};
use crate::link::{Error, Link, Words, closing_on_failure};
use crate::resolve::{Candidate, Members, resolve};
use crate::scan::{Scanner, Sweep, Views};
use crate::session::Session;
use crate::{
    Action, Batch, Decision, MatchShare, Parameters, PartyId, PersonShare, Record, Request, Reveal, Verdict,
    Workers, reshare, share,
};

/// Holds one share of everyone enrolled, and decides requests together with the other two parties.
pub struct Party {
    id: PartyId,
    parameters: Parameters,
    scanner: Scanner,
    gallery: Gallery,
}

/// A request that passed admission and is not settled by its id alone.
struct Entrant {
    /// Its place in the batch.
    index: usize,
    action: Action,
    /// The slot that its id already has.
    slot: Option<usize>,
    record: Record,
    mirrored: Option<Record>,
}

impl Entrant {
    fn searches(&self) -> bool {
        matches!(self.action, Action::Enrol | Action::Check | Action::Replace)
    }

    fn joins(&self) -> bool {
        matches!(self.action, Action::Enrol | Action::Replace | Action::Import)
    }

    fn views(&self) -> Views<'_> {
        std::iter::once(&self.record).chain(&self.mirrored).collect()
    }
}

/// An entrant's shares of who they match.
struct Matches<'a> {
    entrant: &'a Entrant,
    enrolled: Words,
    in_batch: Members,
}

impl Party {
    /// A party with nobody enrolled.
    pub fn new(id: PartyId, parameters: Parameters, workers: Workers) -> Self {
        Self { id, parameters, scanner: Scanner::new(parameters, workers), gallery: Gallery::default() }
    }

    /// Keeps enough of a scan in flight to cover a link on which each round takes this long.
    pub fn expect_delay(&mut self, round: Duration) {
        // A chunk computes for about 5 ms and then waits out about 35 rounds. Memory sets the cap.
        let waiting = (round.as_micros() as usize * 35 / 5000).min(6);
        let workers = &mut self.scanner.workers;
        workers.chunks_in_flight = workers.threads * (2 + waiting);
    }

    /// How many people are enrolled.
    pub fn enrolled(&self) -> usize {
        self.gallery.len()
    }

    /// Who is in a slot.
    pub fn id_at(&self, slot: usize) -> Option<&str> {
        self.gallery.id(slot)
    }

    /// The slot of an enrolled id.
    pub fn slot_of(&self, id: &str) -> Option<usize> {
        self.gallery.slot(id)
    }

    /// The occupied slots from `first` on, lowest first.
    pub fn slots_from(&self, first: usize) -> impl Iterator<Item = usize> {
        (first..self.gallery.shelves().len() * LANES).filter(|&slot| self.id_at(slot).is_some())
    }

    /// The id and record in a slot.
    pub fn record_at(&self, slot: usize) -> Option<(&str, Record)> {
        Some((self.id_at(slot)?, self.gallery.record(&self.scanner.correlator, slot)))
    }

    /// A hash that parties share exactly when they hold the same sharings in the same slots.
    pub fn digest(&self) -> &[u8; 32] {
        self.gallery.digest()
    }

    /// Fresh shares for these slots, which do not combine with the old ones. Nothing changes until
    /// the caller stores them.
    pub fn refreshed(
        &self,
        link: &dyn Link,
        slots: &[usize],
        rng: &mut Prg,
    ) -> Result<Vec<(usize, &str, Record)>, Error> {
        closing_on_failure(link, || {
            let mut wire = Session::agree(link, self.id, &self.context(&[]), rng)?.wire();
            let jobs = slots.iter().map(|&slot| (slot, wire.coins().fork()));
            let records = self.scanner.workers.map(jobs, |(slot, mut coins)| {
                let (id, record) = self.record_at(slot)?;
                Some((slot, id, reshare::refreshed(&self.parameters, self.id, record, &mut coins)))
            });
            Ok(records.into_iter().flatten().collect())
        })
    }

    /// Stores a record that [`Self::decide`] gave, now or before a restart.
    ///
    /// # Panics
    /// If an eye does not have [`Parameters::share_len`] residues.
    pub fn store(&mut self, slot: usize, id: &str, record: &Record) {
        self.gallery.store(&self.scanner.correlator, slot, id, record);
    }

    /// Erases a record, and says whether there was one.
    pub fn remove(&mut self, id: &str) -> bool {
        self.gallery.remove(&self.scanner.correlator, id)
    }

    /// Decides a batch, as if its requests came one at a time. Nothing changes until the caller
    /// stores the records in the decisions, which it must do before the next batch.
    pub fn decide(&self, link: &dyn Link, batch: &Batch, rng: &mut Prg) -> Result<Vec<Decision>, Error> {
        closing_on_failure(link, || {
            let requests = batch.requests();
            let mut session = Session::agree(link, self.id, &self.context(requests), rng)?;
            let (mut decisions, entrants) = self.admit(&mut session, requests)?;
            let matches = self.search(&mut session, &entrants)?;

            let mut circuit = Circuit::new(session.wire(), self.scanner.workers.backend, 0);
            let candidates: Vec<_> = matches.iter().map(Matches::candidate).collect();
            let imports = entrants.iter().filter(|entrant| entrant.action == Action::Import);
            let (matched, stored) =
                resolve(&mut circuit, &candidates, imports.map(|entrant| 1 << entrant.index).sum())?;

            let mut free_slots = self.gallery.free_slots();
            let newcomers = entrants.iter().filter(|entrant| stored >> entrant.index & 1 == 1);
            let slots: Vec<_> = newcomers
                .filter_map(|entrant| Some((entrant.index, entrant.slot.or_else(|| free_slots.next())?)))
                .collect();
            for found in matches.iter().filter(|found| matched >> found.entrant.index & 1 == 1) {
                let decision = &mut decisions[found.entrant.index];
                decision.verdict = Verdict::Match;
                if self.parameters.reveal() == Reveal::Ids && found.entrant.searches() {
                    let arriving = |slot| {
                        slots
                            .iter()
                            .find(|&&(_, taken)| taken == slot)
                            .map(|&(index, _)| requests[index].id.as_str())
                    };
                    let id_at = |slot| self.id_at(slot).or_else(|| arriving(slot));
                    decision.matches = Some(MatchShare::new(&mut circuit.wire, found.by_slot(&slots), id_at));
                }
            }
            let newcomers = entrants.into_iter().filter(|entrant| stored >> entrant.index & 1 == 1);
            for (entrant, (index, slot)) in newcomers.zip(slots) {
                let record = Record { sharing: circuit.wire.coins().uniform(1)[0], ..entrant.record };
                decisions[index] =
                    Decision { verdict: Verdict::Stored, record: Some((slot, record)), matches: None };
            }
            Ok(decisions)
        })
    }

    /// Everything public that the result depends on.
    fn context(&self, requests: &[Request]) -> [u8; 32] {
        let mut hasher = blake3::Hasher::new_derive_key("veilmatch dedup protocol 1 batch context");
        hasher.update(bytemuck::bytes_of(&self.parameters.fingerprint())).update(self.gallery.digest());
        for request in requests {
            hasher.update(&[request.action as u8]).update(blake3::hash(request.id.as_bytes()).as_bytes());
        }
        hasher.finalize().into()
    }

    /// Settles what can be settled without a search. The entrants' verdicts start as no match.
    fn admit(
        &self,
        session: &mut Session<'_>,
        requests: &[Request],
    ) -> Result<(Vec<Decision>, Vec<Entrant>), Error> {
        let admission = Admission { parameters: &self.parameters, workers: self.scanner.workers };
        let shares: Vec<&PersonShare> = requests.iter().map(|request| &request.share).collect();
        let mut verdicts: Vec<_> = admission
            .refusals(session, &shares)?
            .into_iter()
            .map(|refusal| refusal.map(Verdict::Rejected))
            .collect();
        for (request, verdict) in requests.iter().zip(&mut verdicts) {
            if let Err(fault) = check_id(&request.id) {
                verdict.get_or_insert(Verdict::Rejected(Refusal::Unfit(fault)));
            } else if matches!(request.action, Action::Verify | Action::Replace)
                && self.slot_of(&request.id).is_none()
            {
                verdict.get_or_insert(Verdict::Rejected(Refusal::UnknownId));
            }
        }
        let admitted = requests.iter().enumerate().filter(|&(index, _)| verdicts[index].is_none());
        let mut entrants =
            self.scanner.workers.map(admitted, |(index, request)| self.entrant(index, request));

        let is_repeat = |entrant: &mut Entrant| {
            matches!(entrant.action, Action::Enrol | Action::Import) && entrant.slot.is_some()
        };
        let repeats: Vec<Entrant> = entrants.extract_if(.., is_repeat).collect();
        let pairs: Vec<_> =
            repeats.iter().filter_map(|repeat| Some((&repeat.record, self.stored_record(repeat)?))).collect();
        for (repeat, same) in repeats.iter().zip(admission.same_records(session, &pairs)?) {
            verdicts[repeat.index] =
                Some(if same { Verdict::AlreadyStored } else { Verdict::Rejected(Refusal::IdInUse) });
        }
        let decision = |verdict: Option<_>| Decision {
            verdict: verdict.unwrap_or(Verdict::NoMatch),
            record: None,
            matches: None,
        };
        Ok((verdicts.into_iter().map(decision).collect(), entrants))
    }

    fn entrant(&self, index: usize, Request { action, id, share }: &Request) -> Entrant {
        let correlator = &self.scanner.correlator;
        let record = Record {
            eyes: share.eyes.each_ref().map(|eye| Some(correlator.transform(eye.as_ref()?))),
            sharing: 0,
        };
        let mirror_of = |side: usize| {
            Some(correlator.transform(&share::mirrored(&self.parameters, share.eyes[side].as_ref()?)))
        };
        let mirrored = (self.parameters.rules().mirror && *action != Action::Import)
            .then(|| Record { eyes: [1, 0].map(mirror_of), sharing: 0 });
        Entrant { index, action: *action, slot: self.slot_of(id), record, mirrored }
    }

    fn stored_record(&self, entrant: &Entrant) -> Option<Record> {
        Some(self.gallery.record(&self.scanner.correlator, entrant.slot?))
    }

    /// Compares searchers with the gallery and the batch, and verifiers with their claimed records.
    fn search<'a>(
        &self,
        session: &mut Session<'_>,
        entrants: &'a [Entrant],
    ) -> Result<Vec<Matches<'a>>, Error> {
        let searchers: Vec<&Entrant> = entrants.iter().filter(|entrant| entrant.searches()).collect();
        let verifiers: Vec<&Entrant> =
            entrants.iter().filter(|entrant| entrant.action == Action::Verify).collect();
        let last_searcher = searchers.last().map_or(0, |searcher| searcher.index);
        let newcomers = self.shelve(entrants, |entrant| {
            (entrant.joins() && entrant.index < last_searcher).then(|| entrant.record.clone())
        });
        let claimed = self.shelve(entrants, |entrant| {
            (entrant.action == Action::Verify).then(|| self.stored_record(entrant))?
        });

        let [searcher_views, verifier_views] = [&searchers, &verifiers]
            .map(|people| people.iter().map(|person| person.views()).collect::<Vec<_>>());
        let enrolled = self.gallery.shelves();
        let sweeps = [
            Sweep { people: &searcher_views, shelves: enrolled.iter().chain(&newcomers).collect() },
            Sweep { people: &verifier_views, shelves: claimed.iter().collect() },
        ];
        let rows = self.scanner.scan(session, self.id, &sweeps)?;

        let as_members = |words: &[u32]| {
            words.iter().rfold(0, |members: Members, &word| members << LANES | Members::from(word))
        };
        let to_matches = |(entrant, mut row): (&'a Entrant, Words)| match entrant.slot {
            _ if entrant.action == Action::Verify => {
                let own = (as_members(&row) >> entrant.index & 1) as u32;
                Matches { entrant, enrolled: [own][..].into(), in_batch: 0 }
            }
            slot => {
                if let Some(own) = slot.filter(|_| entrant.action == Action::Replace) {
                    row[own / LANES] &= !(1 << (own % LANES));
                }
                let (enrolled, in_batch) = row.split_at(enrolled.len());
                Matches { entrant, enrolled: enrolled.into(), in_batch: as_members(in_batch) }
            }
        };
        let mut matches: Vec<_> = searchers.into_iter().chain(verifiers).zip(rows).map(to_matches).collect();
        matches.sort_by_key(|found| found.entrant.index);
        Ok(matches)
    }

    /// Shelves on which an entrant's slot is its place in the batch.
    fn shelve(&self, entrants: &[Entrant], record: impl Fn(&Entrant) -> Option<Record> + Sync) -> Vec<Shelf> {
        let count = entrants.last().map_or(0, |last| last.index / LANES + 1);
        self.scanner.workers.map(0..count, |number| {
            let mut shelf = Shelf::default();
            for entrant in entrants.iter().filter(|entrant| entrant.index / LANES == number) {
                record(entrant)
                    .inspect(|record| shelf.put(&self.scanner.correlator, entrant.index % LANES, record));
            }
            shelf
        })
    }
}

impl Matches<'_> {
    fn candidate(&self) -> Candidate<'_> {
        Candidate {
            index: self.entrant.index,
            joins: self.entrant.joins(),
            certain: &self.enrolled,
            in_batch: self.in_batch,
        }
    }

    /// A bit for each slot, given the place in the batch and the slot of everyone being stored.
    fn by_slot(&self, stored: &[(usize, usize)]) -> Words {
        let earlier = stored.iter().filter(|&&(index, _)| index < self.entrant.index);
        let len = earlier.clone().map(|&(_, slot)| slot / LANES + 1).fold(self.enrolled.len(), usize::max);
        let mut bits = Words::from_fn(len, |word| self.enrolled.get(word).copied().unwrap_or(0));
        for &(index, slot) in earlier {
            bits[slot / LANES] ^= ((self.in_batch >> index & 1) as u32) << (slot % LANES);
        }
        bits
    }
}
