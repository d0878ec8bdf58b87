//! All three parties, and the station, in one process.

use veilmatch_kernels::Prg;
use veilmatch_kernels::threads::map_on;
use veilmatch_templates::iris::{Outcome, Person};

use crate::link::{Error, Link, MemoryLink};
use crate::{Action, Batch, MatchShare, Parameters, Party, PartyId, PersonShare, Request, Verdict, Workers};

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
    parties: [Party; 3],
    links: [L; 3],
    rng: Prg,
}

impl LocalCluster {
    /// An empty cluster that uses every core.
    pub fn new(parameters: Parameters) -> Self {
        Self::with(parameters, Workers::default(), MemoryLink::triple(), Prg::from_os())
    }
}

impl<L: Link> LocalCluster<L> {
    /// An empty cluster over these links.
    pub fn with(parameters: Parameters, workers: Workers, links: [L; 3], rng: Prg) -> Self {
        Self {
            parameters,
            workers,
            parties: PartyId::ALL.map(|id| Party::new(id, parameters, workers)),
            links,
            rng,
        }
    }

    /// How many people are enrolled.
    pub fn enrolled(&self) -> usize {
        self.parties[0].enrolled()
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
    pub fn delete(&mut self, id: &str) -> bool {
        self.parties.each_mut().map(|party| party.remove(id))[0]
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
            let batch = &batches[id.index()];
            let mut decisions = party.decide(&self.links[id.index()], batch, &mut rng)?;
            for (request, decision) in batch.requests().iter().zip(&mut decisions) {
                decision.record.take().inspect(|(slot, record)| party.store(*slot, &request.id, record));
            }
            Ok(decisions)
        })?;
        let answers = first.into_iter().zip(second).zip(third).map(|((first, second), third)| {
            let slots = match (&first.matches, &second.matches, &third.matches) {
                (Some(first), Some(second), Some(third)) => MatchShare::slots([first, second, third]),
                _ => Vec::new(),
            };
            (
                first.verdict,
                slots.into_iter().filter_map(|slot| self.parties[0].id_at(slot)).map(str::to_owned).collect(),
            )
        });
        Ok(answers.collect())
    }
}
