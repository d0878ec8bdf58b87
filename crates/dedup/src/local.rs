//! All three parties, and the station, in one process.

use std::cell::RefCell;

use veilmatch_kernels::Prg;
use veilmatch_kernels::threads::map_on;
use veilmatch_templates::iris::{Outcome, Person};

use crate::link::{Link, Words};
use crate::{
    Action, Batch, Change, Error, MatchShare, MemoryLink, Parameters, Party, PartyId, PersonShare, Record,
    Request, Search, Shard, Siblings, Slice, Verdict, Workers,
};

/// Runs `work` for each of three parties at once, on threads of their own.
pub fn on_each_party<I: Send, T: Send>(
    inputs: [I; 3],
    work: impl Fn(PartyId, I) -> Result<T, Error> + Sync,
) -> Result<[T; 3], Error> {
    let mut results =
        map_on(3, PartyId::ALL.into_iter().zip(inputs).collect(), |(id, input)| work(id, input)).into_iter();
    let mut next = || results.next().expect("three results");
    Ok([next()?, next()?, next()?])
}

/// The real protocol with every role in this process. It is for trying and testing: one process
/// holds all three shares, so it protects nothing.
pub struct LocalCluster<L = MemoryLink> {
    parameters: Parameters,
    workers: Workers,
    /// Each party's shard 0, and its other shards.
    pub(crate) parties: [(Party, Vec<Slice>); 3],
    /// For each shard.
    links: Vec<[L; 3]>,
    rng: Prg,
}

/// A party's other shards, which scan one after another.
struct InTurn<'a, L> {
    me: PartyId,
    slices: &'a [Slice],
    links: &'a [[L; 3]],
    rng: RefCell<Prg>,
}

impl<L: Link> Siblings for InTurn<'_, L> {
    fn finish(&self, shard: usize, search: &Search<'_>) -> Result<Vec<Words>, Error> {
        self.slices[shard - 1].scan(&self.links[shard][self.me.index()], search, &mut self.rng.borrow_mut())
    }

    fn record(&self, slot: usize) -> Result<Option<Record>, Error> {
        Ok(self.slices[Shard::holding(slot, self.links.len()).number - 1].records(&[slot])?.remove(0))
    }
}

fn store((party, slices): &mut (Party, Vec<Slice>), changes: &[Change]) -> Result<(), Error> {
    slices.iter_mut().try_for_each(|slice| slice.store(changes))?;
    party.store(changes)
}

impl LocalCluster {
    /// An empty cluster that uses every core.
    pub fn new(parameters: Parameters) -> Self {
        Self::sharded(parameters, Workers::default(), 1)
    }

    /// An empty cluster whose parties have this many shards each, which must be at least one.
    pub fn sharded(parameters: Parameters, workers: Workers, shards: usize) -> Self {
        Self::with(
            parameters,
            [workers; 3],
            (0..shards).map(|_| MemoryLink::triple()).collect(),
            Prg::from_os(),
        )
    }
}

impl<L: Link> LocalCluster<L> {
    /// An empty cluster with a shard for each set of links.
    pub fn with(parameters: Parameters, workers: [Workers; 3], links: Vec<[L; 3]>, rng: Prg) -> Self {
        Self::of_slices(parameters, links, rng, |id, shard| {
            Slice::new(id, shard, parameters, workers[id.index()])
        })
    }

    /// The same, with each party's empty slices from `slice`.
    ///
    /// # Panics
    /// If there are no links.
    pub fn of_slices(
        parameters: Parameters,
        links: Vec<[L; 3]>,
        rng: Prg,
        mut slice: impl FnMut(PartyId, Shard) -> Slice,
    ) -> Self {
        let parties = PartyId::ALL.map(|id| {
            let mut slices = (0..links.len()).map(|number| slice(id, Shard { number, of: links.len() }));
            (Party::leading(slices.next().expect("a shard")), slices.collect())
        });
        Self { parameters, workers: parties[0].0.slice.scanner.workers, parties, links, rng }
    }

    /// How many people are enrolled.
    pub fn enrolled(&self) -> usize {
        self.parties[0].0.catalogue.enrolled()
    }

    /// Checks each person against all who were enrolled before, and enrols those who are unique.
    pub fn enrol(&mut self, people: &[Person]) -> Result<Vec<Outcome>, Error> {
        let outcome = |(verdict, matches)| match verdict {
            Verdict::Match => Outcome::Duplicate(matches),
            Verdict::Rejected(refusal) => Outcome::Rejected(refusal),
            Verdict::Stored | Verdict::AlreadyStored | Verdict::NoMatch => Outcome::Enrolled,
        };
        let requests: Vec<_> = people.iter().map(|person| (Action::Enrol, person)).collect();
        Ok(self.submit(&requests)?.into_iter().map(outcome).collect())
    }

    /// Erases a record, and says whether there was one.
    pub fn delete(&mut self, id: &str) -> Result<bool, Error> {
        let removal =
            Vec::from_iter(self.parties[0].0.catalogue.slot_of(id).map(|slot| Change { slot, person: None }));
        self.parties.iter_mut().try_for_each(|party| store(party, &removal))?;
        Ok(!removal.is_empty())
    }

    /// Handles requests in order. Each gets its verdict and, where those are revealed, matching ids.
    pub fn submit(
        &mut self,
        mut requests: &[(Action, &Person)],
    ) -> Result<Vec<(Verdict, Vec<String>)>, Error> {
        let mut answers = Vec::with_capacity(requests.len());
        while !requests.is_empty() {
            let earlier =
                |count: usize| requests[..count].iter().map(|(action, person)| (*action, person.id.as_str()));
            let count = (0..requests.len())
                .take_while(|&next| Batch::has_room(earlier(next), &requests[next].1.id))
                .count();
            answers.extend(self.submit_batch(requests.split_off(..count).unwrap_or_default())?);
        }
        Ok(answers)
    }

    fn submit_batch(&mut self, requests: &[(Action, &Person)]) -> Result<Vec<(Verdict, Vec<String>)>, Error> {
        let jobs = requests.iter().map(|(_, person)| (person, self.rng.fork()));
        let splits = self
            .workers
            .map(jobs, |(person, mut rng)| PersonShare::split(&self.parameters, person, &mut rng));
        let mut batches: [Batch; 3] = Default::default();
        let mut refusals = Vec::new();
        for (&(action, person), split) in requests.iter().zip(splits) {
            refusals.push(split.as_ref().err().cloned());
            for (batch, share) in batches.iter_mut().zip(split.into_iter().flatten()) {
                batch
                    .push(Request { action, id: person.id.clone(), share })
                    .expect("the batch was cut to fit");
            }
        }
        let mut decided = self.decide(batches)?.into_iter();
        let answer = |refusal: Option<_>| {
            refusal.map(|refusal| (Verdict::Rejected(refusal), Vec::new())).or_else(|| decided.next())
        };
        Ok(refusals.into_iter().filter_map(answer).collect())
    }

    /// Has each party decide its batch and store the result.
    pub fn decide(&mut self, batches: [Batch; 3]) -> Result<Vec<(Verdict, Vec<String>)>, Error> {
        let inputs = self.parties.each_mut().map(|party| (party, self.rng.fork()));
        let [first, second, third] = on_each_party(inputs, |id, (party, mut rng)| {
            let siblings = InTurn { me: id, slices: &party.1, links: &self.links, rng: rng.fork().into() };
            let decided =
                party.0.decide(&self.links[0][id.index()], &siblings, &batches[id.index()], &mut rng);
            // The others may be waiting for this party on any shard's link.
            let mut decisions = decided.inspect_err(|error| {
                self.links.iter().for_each(|links| links[id.index()].close(error.clone()))
            })?;
            store(
                party,
                &decisions.iter_mut().filter_map(|decision| decision.change.take()).collect::<Vec<_>>(),
            )?;
            Ok(decisions)
        })?;
        let id_at = |slot| Some(self.parties[0].0.catalogue.at(slot)?.id().to_owned());
        let answers = first.into_iter().zip(second).zip(third).map(|((first, second), third)| {
            let slots = match (&first.matches, &second.matches, &third.matches) {
                (Some(first), Some(second), Some(third)) => MatchShare::slots([first, second, third]),
                _ => Vec::new(),
            };
            (first.verdict, slots.into_iter().filter_map(id_at).collect())
        });
        Ok(answers.collect())
    }
}
