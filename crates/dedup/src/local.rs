//! All three parties, and the station, in one process.

use std::cell::RefCell;

use veilmatch_kernels::Prg;
use veilmatch_mpc::{Error, Link, MemoryLink, PartyId, XorShare, on_each_party};
use veilmatch_templates::iris::{Outcome, Person};

use crate::{
    Action, Batch, Change, Decision, Gallery, MatchShare, OtherShards, Parameters, Party,
    PersonShare, Record, Request, Search, Shard, Slice, Verdict, Workers,
};

/// The real protocol with every role in this process. It is for trying and testing: one process
/// holds all three shares, so it protects nothing.
pub struct LocalCluster<L = MemoryLink> {
    parameters: Parameters,
    workers: Workers,
    pub(crate) parties: [Holdings; 3],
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

impl<L: Link> OtherShards for InTurn<'_, L> {
    fn finish(&self, shard: usize, search: &Search<'_>) -> Result<Vec<XorShare>, Error> {
        search.run(
            &self.slices[shard - 1],
            &self.links[shard][self.me.index()],
            &mut self.rng.borrow_mut(),
        )
    }

    fn record(&self, slot: usize) -> Result<Option<Record>, Error> {
        Ok(
            self.slices[Shard::holding(slot, self.links.len()).number - 1]
                .records(&[slot])?
                .remove(0),
        )
    }
}

/// All that one party holds.
pub(crate) struct Holdings {
    pub gallery: Gallery,
    /// Of its shards from 1 on.
    pub slices: Vec<Slice>,
}

impl Holdings {
    fn store(&mut self, changes: &[Change]) -> Result<(), Error> {
        for slice in &mut self.slices {
            slice.store(changes)?;
        }
        self.gallery.store(changes)
    }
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
    pub fn with(
        parameters: Parameters,
        workers: [Workers; 3],
        links: Vec<[L; 3]>,
        rng: Prg,
    ) -> Self {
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
            let mut slices = (0..links.len()).map(|number| {
                slice(
                    id,
                    Shard {
                        number,
                        of: links.len(),
                    },
                )
            });
            let gallery = Gallery::with_slice(slices.next().expect("a shard"));
            Holdings {
                gallery,
                slices: slices.collect(),
            }
        });
        Self {
            parameters,
            workers: parties[0].gallery.slice.matcher.workers,
            parties,
            links,
            rng,
        }
    }

    /// How many people are enrolled.
    pub fn enrolled(&self) -> usize {
        self.parties[0].gallery.catalogue.enrolled()
    }

    /// Checks each person against all who were enrolled before, and enrols those who are unique.
    pub fn enrol(&mut self, people: &[Person]) -> Result<Vec<Outcome>, Error> {
        let outcome = |(verdict, matches)| match verdict {
            Verdict::Match => Outcome::Duplicate(matches),
            Verdict::Rejected(refusal) => Outcome::Rejected(refusal),
            Verdict::Stored | Verdict::AlreadyStored | Verdict::NoMatch => Outcome::Enrolled,
        };
        let requests: Vec<_> = people
            .iter()
            .map(|person| (Action::Enrol, person))
            .collect();
        Ok(self.submit(&requests)?.into_iter().map(outcome).collect())
    }

    /// Erases a record, and says whether there was one.
    pub fn delete(&mut self, id: &str) -> Result<bool, Error> {
        let Some(slot) = self.parties[0].gallery.catalogue.slot_of(id) else {
            return Ok(false);
        };
        for party in &mut self.parties {
            party.store(&[Change { slot, person: None }])?;
        }
        Ok(true)
    }

    /// Handles requests in order. Each gets its verdict and, where those are revealed, matching ids.
    pub fn submit(
        &mut self,
        mut requests: &[(Action, &Person)],
    ) -> Result<Vec<(Verdict, Vec<String>)>, Error> {
        let mut answers = Vec::with_capacity(requests.len());
        while !requests.is_empty() {
            let earlier = |count: usize| {
                requests[..count]
                    .iter()
                    .map(|(action, person)| (*action, person.id.as_str()))
            };
            let count = (0..requests.len())
                .take_while(|&next| Batch::has_room(earlier(next), &requests[next].1.id))
                .count();
            answers.extend(self.submit_batch(requests.split_off(..count).unwrap_or_default())?);
        }
        Ok(answers)
    }

    fn submit_batch(
        &mut self,
        requests: &[(Action, &Person)],
    ) -> Result<Vec<(Verdict, Vec<String>)>, Error> {
        let jobs = requests.iter().map(|(_, person)| (person, self.rng.fork()));
        let splits = self.workers.map(jobs, |(person, mut rng)| {
            PersonShare::split(&self.parameters, person, &mut rng)
        });
        let mut batches: [Batch; 3] = Default::default();
        let mut refusals = Vec::new();
        for (&(action, person), split) in requests.iter().zip(splits) {
            refusals.push(split.as_ref().err().cloned());
            for (batch, share) in batches.iter_mut().zip(split.into_iter().flatten()) {
                batch
                    .push(Request {
                        action,
                        id: person.id.clone(),
                        share,
                    })
                    .expect("the batch was cut to fit");
            }
        }
        let mut decided = self.decide(batches)?.into_iter();
        let answer = |refusal: Option<_>| {
            refusal
                .map(|refusal| (Verdict::Rejected(refusal), Vec::new()))
                .or_else(|| decided.next())
        };
        Ok(refusals.into_iter().filter_map(answer).collect())
    }

    /// Has each party decide its batch and store the result.
    pub fn decide(&mut self, batches: [Batch; 3]) -> Result<Vec<(Verdict, Vec<String>)>, Error> {
        let inputs = self
            .parties
            .each_mut()
            .map(|party| (party, self.rng.fork()));
        let [first, second, third] = on_each_party(inputs, |me, (holdings, mut rng)| {
            let shards = InTurn {
                me,
                slices: &holdings.slices,
                links: &self.links,
                rng: rng.fork().into(),
            };
            let party = Party::new(&holdings.gallery, &self.links[0][me.index()], &shards);
            let mut decisions =
                party
                    .decide(&batches[me.index()], &mut rng)
                    .inspect_err(|error| {
                        // The others may be waiting for this party on any shard's link.
                        for links in &self.links {
                            links[me.index()].close(error.clone());
                        }
                    })?;
            let changes: Vec<_> = decisions
                .iter_mut()
                .filter_map(|decision| decision.change.take())
                .collect();
            holdings.store(&changes)?;
            Ok(decisions)
        })?;
        let answer = |index: usize| {
            let ids = self.matching_ids([&first[index], &second[index], &third[index]]);
            (first[index].verdict.clone(), ids)
        };
        Ok((0..first.len()).map(answer).collect())
    }

    /// This process has the catalogue, so it needs only the slots.
    fn matching_ids(&self, decisions: [&Decision; 3]) -> Vec<String> {
        let [Some(first), Some(second), Some(third)] =
            decisions.map(|decision| decision.matches.as_ref())
        else {
            return Vec::new();
        };
        let catalogue = &self.parties[0].gallery.catalogue;
        let listings = MatchShare::slots([first, second, third])
            .into_iter()
            .filter_map(|slot| catalogue.at(slot));
        listings.map(|listing| listing.id().to_owned()).collect()
    }
}
