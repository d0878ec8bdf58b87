//! Comparing a batch's people with every shard's slice, and with each other.

use veilmatch_kernels::LANES;

use crate::link::Words;
use crate::resolve::{Candidate, Members};
use crate::scan::Sweep;
use crate::session::Session;
use crate::shelf::Shelf;
use crate::{Action, Error, Party, Record, Search, Siblings, Views};

/// A request that passed admission and is not settled by its id alone.
pub(crate) struct Entrant {
    /// Its place in the batch.
    pub index: usize,
    pub action: Action,
    /// The slot that its id already has.
    pub slot: Option<usize>,
    pub record: Record,
    pub mirrored: Option<Record>,
    /// The record in that slot, where the request is about it.
    pub stored: Option<Record>,
}

impl Entrant {
    pub fn searches(&self) -> bool {
        matches!(self.action, Action::Enrol | Action::Check | Action::Replace)
    }

    pub fn joins(&self) -> bool {
        matches!(self.action, Action::Enrol | Action::Replace | Action::Import)
    }

    pub fn views(&self) -> Views<'_> {
        std::iter::once(&self.record).chain(&self.mirrored).collect()
    }
}

/// An entrant's shares of who they match.
pub(crate) struct Matches<'a> {
    pub entrant: &'a Entrant,
    pub enrolled: Words,
    pub in_batch: Members,
}

impl Party {
    /// Compares searchers with the gallery and the batch, and verifiers with their claimed records.
    pub(crate) fn search<'a>(
        &self,
        session: &mut Session<'_>,
        siblings: &dyn Siblings,
        entrants: &'a [Entrant],
    ) -> Result<Vec<Matches<'a>>, Error> {
        let searchers: Vec<&Entrant> = entrants.iter().filter(|entrant| entrant.searches()).collect();
        let verifiers: Vec<&Entrant> =
            entrants.iter().filter(|entrant| entrant.action == Action::Verify).collect();
        let last_searcher = searchers.last().map_or(0, |searcher| searcher.index);
        let newcomers = self.shelve(entrants, |entrant| {
            (entrant.joins() && entrant.index < last_searcher).then_some(&entrant.record)
        })?;
        let claimed = self.shelve(entrants, |entrant| entrant.stored.as_ref())?;

        let [searcher_views, verifier_views] = [&searchers, &verifiers]
            .map(|people| people.iter().map(|person| person.views()).collect::<Vec<_>>());
        let shards = 0..self.slice.shard().of;
        let search = Search {
            tag: session.tag(),
            digests: shards.clone().map(|shard| *self.catalogue.slice_digest(shard)).collect(),
            people: &searcher_views,
        };
        let others = if searchers.is_empty() { 0..0 } else { 1..shards.end };
        if !others.is_empty() {
            siblings.begin(&search)?;
        }
        let own = &self.slice.shelves;
        let sweeps = [
            Sweep { people: &searcher_views, shelves: own.iter().chain(&newcomers).collect() },
            Sweep { people: &verifier_views, shelves: claimed.iter().collect() },
        ];
        let rows = self.scanner().scan(session, &sweeps)?;
        let mut slices = vec![rows[..searchers.len()].iter().map(|row| row[..own.len()].into()).collect()];
        for shard in others {
            slices.push(siblings.finish(shard, &search)?);
        }
        let mut gallery = self.merge(&slices, searchers.len())?.into_iter();

        let as_members = |words: &[u32]| {
            words.iter().rfold(0, |members: Members, &word| members << LANES | Members::from(word))
        };
        let to_matches = |(entrant, row): (&'a Entrant, Words)| match entrant.slot {
            _ if entrant.action == Action::Verify => {
                let own = (as_members(&row) >> entrant.index & 1) as u32;
                Matches { entrant, enrolled: [own][..].into(), in_batch: 0 }
            }
            slot => {
                let mut enrolled = gallery.next().expect("a row for each searcher");
                if let Some(replaced) = slot.filter(|_| entrant.action == Action::Replace) {
                    enrolled[replaced / LANES] &= !(1 << (replaced % LANES));
                }
                Matches { entrant, enrolled, in_batch: as_members(&row[own.len()..]) }
            }
        };
        let mut matches: Vec<_> = searchers.into_iter().chain(verifiers).zip(rows).map(to_matches).collect();
        matches.sort_by_key(|found| found.entrant.index);
        Ok(matches)
    }

    /// Each person's row over the whole gallery, from each shard's rows over its slice.
    fn merge(&self, slices: &[Vec<Words>], people: usize) -> Result<Vec<Words>, Error> {
        let mut merged = vec![Words::zeroed(self.catalogue.shelves()); people];
        for (shard, rows) in slices.iter().enumerate() {
            let shelves = self.catalogue.shelves_at(shard);
            if rows.len() != people || rows.iter().any(|row| row.len() != shelves) {
                return Err(Error::Stale(shard));
            }
            for (whole, row) in merged.iter_mut().zip(rows) {
                whole
                    .iter_mut()
                    .skip(shard)
                    .step_by(slices.len())
                    .zip(row.iter())
                    .for_each(|(to, word)| *to = *word);
            }
        }
        Ok(merged)
    }

    /// Shelves on which an entrant's slot is its place in the batch.
    fn shelve<'a>(
        &self,
        entrants: &'a [Entrant],
        record: impl Fn(&'a Entrant) -> Option<&'a Record> + Sync,
    ) -> Result<Vec<Shelf>, Error> {
        let count = entrants.last().map_or(0, |last| last.index / LANES + 1);
        let shelves = self.scanner().workers.map(0..count, |number| {
            let here = entrants.iter().filter(|entrant| entrant.index / LANES == number);
            let lanes: Vec<_> = here.map(|entrant| (entrant.index % LANES, record(entrant))).collect();
            let mut shelf = Shelf::default();
            shelf.put(&self.scanner().correlator, &lanes, None)?;
            Ok(shelf)
        });
        shelves.into_iter().collect()
    }
}

impl Matches<'_> {
    pub fn candidate(&self) -> Candidate<'_> {
        Candidate {
            index: self.entrant.index,
            joins: self.entrant.joins(),
            certain: &self.enrolled,
            in_batch: self.in_batch,
        }
    }

    /// A bit for each slot, given the place in the batch and the slot of everyone being stored.
    pub fn by_slot(&self, stored: &[(usize, usize)]) -> Words {
        let earlier = stored.iter().filter(|&&(index, _)| index < self.entrant.index);
        let len = earlier.clone().map(|&(_, slot)| slot / LANES + 1).fold(self.enrolled.len(), usize::max);
        let mut bits = Words::from_fn(len, |word| self.enrolled.get(word).copied().unwrap_or(0));
        for &(index, slot) in earlier {
            bits[slot / LANES] ^= ((self.in_batch >> index & 1) as u32) << (slot % LANES);
        }
        bits
    }
}
