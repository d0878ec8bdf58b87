//! Deciding a batch of requests, with the results of deciding them one at a time.
//!
//! | Step | What each party then holds | What is opened |
//! |---|---|---|
//! | [`admit`] | A Shamir share of each person who goes on | Who is rejected, and who is stored already |
//! | [`search`] | An XOR share of a bit for each person and record | Nothing |
//! | [`resolve`] | Everyone's verdict | One bit for each person |
//! | [`reveal`] | An XOR share of whom each duplicate matches, for the requester alone | Nothing |
//! | [`shortlist`] | The same in brief, for a slow link or a case | Nothing |

mod admit;
mod id_table;
mod resolve;
mod reveal;
mod search;
mod shortlist;

use veilmatch_kernels::Prg;
use veilmatch_mpc::{Circuit, Error, Link, Session, Wire, closing_on_failure};

use self::admit::Entrant;
use self::resolve::{Members, Resolution, resolve};
pub use self::reveal::MatchShare;
use self::search::Matches;
pub use self::shortlist::Shortlist;
use crate::modality::Matcher;
use crate::reshare::refreshed;
use crate::{
    Action, Appeal, Batch, Case, Change, Decision, Gallery, Handling, OtherShards, Parameters,
    Record, Request, Reveal, Slice, Verdict, Workers,
};

/// One of the three parties at work: its gallery, and its links to its peers and its other shards.
/// It changes nothing. The caller stores what it gives, and must do so before asking for more.
pub struct Party<'a> {
    pub(crate) gallery: &'a Gallery,
    pub(crate) link: &'a dyn Link,
    pub(crate) shards: &'a dyn OtherShards,
}

/// A request whose person is to be stored.
struct Arrival {
    /// Its place in the batch.
    index: usize,
    slot: usize,
}

impl<'a> Party<'a> {
    /// A party with this gallery. One without other shards gives `&()` for them.
    pub fn new(gallery: &'a Gallery, link: &'a dyn Link, shards: &'a dyn OtherShards) -> Self {
        Self {
            gallery,
            link,
            shards,
        }
    }

    fn matcher(&self) -> &Matcher {
        &self.gallery.slice.matcher
    }

    pub(crate) fn parameters(&self) -> &Parameters {
        &self.gallery.slice.matcher.parameters
    }

    pub(crate) fn workers(&self) -> &Workers {
        &self.gallery.slice.matcher.workers
    }

    /// Decides a batch, together with the other two parties.
    pub fn decide(&self, batch: &Batch, rng: &mut Prg) -> Result<Vec<Decision>, Error> {
        closing_on_failure(self.link, || {
            if self.gallery.slice.digest() != self.gallery.catalogue.slice_digest(0) {
                return Err(Error::Damaged);
            }
            let requests = batch.requests();
            let mut session = self.session(requests, rng)?;
            let (verdicts, entrants) = self.admit(&mut session, requests)?;
            let matches = self.search(&mut session, &entrants)?;

            let mut circuit = Circuit::new(session.wire(), self.workers().kernel, 0);
            let candidates: Vec<_> = matches.iter().map(Matches::candidate).collect();
            let imports = entrants
                .iter()
                .filter(|entrant| entrant.action == Action::Import);
            let imported = Members::of(imports.map(|entrant| entrant.index));
            let Resolution { matched, stored } =
                resolve(&mut circuit, &candidates, imported, self.workers())?;

            let mut decisions: Vec<_> = verdicts
                .into_iter()
                .map(|verdict| Decision::of(verdict.unwrap_or(Verdict::NoMatch)))
                .collect();
            let duplicates: Vec<_> = matches
                .iter()
                .filter(|found| matched.contains(found.entrant.index))
                .collect();
            for found in &duplicates {
                decisions[found.entrant.index].verdict = Verdict::Match;
            }
            let arrivals = self.assign_slots(&entrants, stored);
            self.name_matches(
                &mut circuit.wire,
                requests,
                &duplicates,
                &arrivals,
                &mut decisions,
            )?;

            let newcomers = entrants
                .into_iter()
                .filter(|entrant| stored.contains(entrant.index));
            for (entrant, Arrival { index, slot }) in newcomers.zip(arrivals) {
                let me = circuit.wire.me();
                let coins = circuit.wire.coins();
                // A refresh may have passed this slot and not yet reached the case.
                let record = match entrant.handling.appeal {
                    Some(_) => refreshed(self.parameters().field(), me, entrant.record, coins),
                    None => Record {
                        sharing: coins.uniform(1)[0],
                        ..entrant.record
                    },
                };
                decisions[index].verdict = Verdict::Stored;
                decisions[index].change = Some(Change {
                    slot,
                    person: Some((requests[index].0.id.clone(), record)),
                });
            }
            Ok(decisions)
        })
    }

    /// Fresh keys, if the parties agree on everything public that the result depends on.
    pub(crate) fn session(
        &self,
        requests: &[(Request, Handling)],
        rng: &mut Prg,
    ) -> Result<Session<'a>, Error> {
        let mut context =
            blake3::Hasher::new_derive_key("veilmatch dedup protocol 1 batch context");
        context.update(bytemuck::bytes_of(&self.parameters().fingerprint()));
        context.update(self.gallery.catalogue.digest());
        context.update(&(self.gallery.slice.shard().of as u64).to_le_bytes());
        for (request, handling) in requests {
            context.update(&[request.action as u8]);
            context.update(blake3::hash(request.id.as_bytes()).as_bytes());
            if handling.wants_shortlist || handling.opens_case {
                context.update(&[
                    u8::MAX,
                    handling.wants_shortlist.into(),
                    handling.opens_case.into(),
                ]);
            }
            if let Some(Appeal { record, reviewed }) = &handling.appeal {
                context.update(&record.sharing.to_le_bytes());
                context.update(blake3::hash(bytemuck::cast_slice(reviewed)).as_bytes());
            }
        }
        open_session(&self.gallery.slice, self.link, &context, rng)
    }

    /// A replacement keeps its slot, and anyone else gets the lowest that is free.
    fn assign_slots(&self, entrants: &[Entrant<'_>], stored: Members) -> Vec<Arrival> {
        let mut free_slots = self.gallery.catalogue.free_slots();
        let mut arrivals = Vec::new();
        for entrant in entrants
            .iter()
            .filter(|entrant| stored.contains(entrant.index))
        {
            let slot = entrant
                .slot
                .or_else(|| free_slots.next())
                .expect("free slots have no end");
            arrivals.push(Arrival {
                index: entrant.index,
                slot,
            });
        }
        arrivals
    }

    /// Gives the decision of each search that found a duplicate this party's share of whom it matches.
    fn name_matches(
        &self,
        wire: &mut Wire<'_>,
        requests: &[(Request, Handling)],
        duplicates: &[&Matches<'_>],
        arrivals: &[Arrival],
        decisions: &mut [Decision],
    ) -> Result<(), Error> {
        let new_ids: Vec<_> = arrivals
            .iter()
            .map(|arrival| (arrival.slot, &*requests[arrival.index].0.id))
            .collect();
        let those_that = |wants: &dyn Fn(&Handling) -> bool| -> (Vec<_>, Vec<_>) {
            let searches = duplicates.iter().filter(|found| found.entrant.searches());
            searches
                .filter(|found| wants(found.entrant.handling))
                .map(|found| (found.entrant, found.by_slot(arrivals)))
                .unzip()
        };

        let reveals_ids = self.parameters().reveal() == Reveal::Ids;
        let (entrants, rows) = those_that(&|handling| reveals_ids && !handling.wants_shortlist);
        let shares = reveal::match_shares(self.gallery, wire, &rows, &new_ids)?;
        for (entrant, share) in entrants.into_iter().zip(shares) {
            decisions[entrant.index].matches = Some(share);
        }

        let (entrants, rows) =
            those_that(&|handling| handling.wants_shortlist || handling.opens_case);
        let shares = shortlist::shares(self.gallery, wire, &rows, &new_ids)?;
        for (entrant, mut shortlist) in entrants.into_iter().zip(wire.replicate(shares)?) {
            let decision = &mut decisions[entrant.index];
            if entrant.handling.opens_case {
                let record = Record {
                    sharing: wire.coins().uniform(1)[0],
                    ..entrant.record.clone()
                };
                decision.case = Some(Case {
                    record,
                    shortlist: shortlist.clone(),
                });
            }
            if entrant.handling.wants_shortlist {
                wire.rerandomise(&mut shortlist.own);
                decision.shortlist = Some(shortlist.own);
            }
        }
        Ok(())
    }
}

fn open_session<'a>(
    slice: &Slice,
    link: &'a dyn Link,
    context: &blake3::Hasher,
    rng: &mut Prg,
) -> Result<Session<'a>, Error> {
    Session::negotiate(
        link,
        slice.matcher.me,
        context.finalize().as_bytes(),
        slice.matcher.workers.terms(),
        rng,
    )
}
