//! The records that one shard of a party holds.

use std::ops::Range;
use std::time::Duration;

use veilmatch_kernels::{LANES, Prg, Spill};

use crate::link::{Link, Words, closing_on_failure};
use crate::scan::{Scanner, Sweep};
use crate::session::Session;
use crate::shelf::Shelf;
use crate::{Error, Parameters, PartyId, Record, Search, Workers};

/// The most shards that a party may have.
pub const MAX_SHARDS: usize = 1024;

/// One of a party's shards. They take the shelves of 32 slots in turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 0.
    pub number: usize,
    /// How many the party has.
    pub of: usize,
}

impl Shard {
    /// The shard that holds a slot.
    pub fn holding(slot: usize, of: usize) -> Self {
        Self { number: slot / LANES % of, of }
    }

    /// The slots of each of its shelves, without end.
    pub fn shelves(self) -> impl Iterator<Item = Range<usize>> {
        (self.number..).step_by(self.of).map(|shelf| shelf * LANES..(shelf + 1) * LANES)
    }
}

/// A slot's new contents: a person's id and record, or nothing.
#[derive(Clone, Debug)]
pub struct Change {
    /// The slot.
    pub slot: usize,
    /// Who is now in it.
    pub person: Option<(String, Record)>,
}

/// A hash of a set of records' public parts, which does not depend on their order.
#[derive(Clone, Default)]
pub(crate) struct Fingerprint(pub [u8; 32]);

impl Fingerprint {
    /// Adds a record, or takes it out again.
    pub fn toggle(&mut self, slot: usize, sharing: u64, eyes: [bool; 2], id: &str) {
        let parts =
            [&(slot as u64).to_le_bytes()[..], &sharing.to_le_bytes(), &eyes.map(u8::from), id.as_bytes()];
        self.0
            .iter_mut()
            .zip(blake3::hash(&parts.concat()).as_bytes())
            .for_each(|(byte, part)| *byte ^= part);
    }
}

/// One shard's shares, which it scans together with the same shard of the other two parties.
pub struct Slice {
    shard: Shard,
    pub(crate) scanner: Scanner,
    pub(crate) shelves: Vec<Shelf>,
    digest: Fingerprint,
    /// Where the shelves from some number on are kept.
    spill: Option<(Spill, usize)>,
}

impl Slice {
    /// An empty slice, all in memory.
    pub fn new(party: PartyId, shard: Shard, parameters: Parameters, workers: Workers) -> Self {
        let scanner = Scanner::new(party, parameters, workers);
        Self { shard, scanner, shelves: Vec::new(), digest: Fingerprint::default(), spill: None }
    }

    /// Keeps at most this many bytes of shares in memory, and streams the rest from `spill`.
    pub fn streaming(self, memory: usize, spill: Spill) -> Self {
        let shelf_bytes = 2 * self.scanner.correlator.tile_bytes();
        Self { spill: Some((spill, memory / shelf_bytes)), ..self }
    }

    /// Which slice this is.
    pub(crate) fn shard(&self) -> Shard {
        self.shard
    }

    /// A hash of which sharings are in which slots. It covers no share.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest.0
    }

    /// Keeps enough of a scan in flight to cover a link on which each round takes this long.
    pub fn expect_delay(&mut self, round: Duration) {
        self.scanner.workers.expect_delay(round);
    }

    /// Makes those of the changes that are in this slice. After a failure it must be loaded afresh.
    ///
    /// # Panics
    /// If an eye does not have [`Parameters::share_len`] residues.
    pub fn store(&mut self, changes: &[Change]) -> Result<(), Error> {
        for run in changes.chunk_by(|a, b| a.slot / LANES == b.slot / LANES) {
            let Some(number) = self.shelf_of(run[0].slot) else { continue };
            self.shelves.resize_with(self.shelves.len().max(number + 1), Shelf::default);
            let disk =
                self.spill.as_ref().and_then(|(spill, first)| Some((spill, number.checked_sub(*first)?)));
            let lanes: Vec<_> = run
                .iter()
                .map(|change| (change.slot % LANES, change.person.as_ref().map(|(_, record)| record)))
                .collect();

            let shelf = &mut self.shelves[number];
            let before: [_; LANES] = std::array::from_fn(|lane| shelf.occupant(lane));
            shelf.put(&self.scanner.correlator, &lanes, disk)?;
            for (lane, before) in
                before.into_iter().enumerate().filter(|&(lane, before)| before != shelf.occupant(lane))
            {
                for (sharing, eyes) in before.into_iter().chain(shelf.occupant(lane)) {
                    self.digest.toggle(run[0].slot / LANES * LANES + lane, sharing, eyes, "");
                }
            }
        }
        while self.shelves.pop_if(|shelf| shelf.is_empty()).is_some() {}
        Ok(())
    }

    /// The record in each slot where this slice has one. Neighbours share one reading of their shelf.
    pub fn records(&self, slots: &[usize]) -> Result<Vec<Option<Record>>, Error> {
        let runs = self.scanner.workers.map(slots.chunk_by(|a, b| a / LANES == b / LANES), |run| {
            let lanes: Vec<_> = run.iter().map(|slot| slot % LANES).collect();
            let shelf = self.shelf_of(run[0]).and_then(|number| self.shelves.get(number));
            shelf.unwrap_or(&Shelf::default()).records(&self.scanner.correlator, &lanes)
        });
        Ok(runs.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }

    /// For each person, re-randomised XOR shares of a word for each shelf, whose bits say which of
    /// its records match. It fails unless the slice is as the search expects it.
    pub fn scan(&self, link: &dyn Link, search: &Search<'_>, rng: &mut Prg) -> Result<Vec<Words>, Error> {
        closing_on_failure(link, || {
            self.check(search.digests.get(self.shard.number))?;
            let mut hasher = blake3::Hasher::new_derive_key("veilmatch dedup protocol 1 shard context");
            hasher
                .update(&search.tag)
                .update(self.digest())
                .update(&(self.shard.number as u64).to_le_bytes());
            let mut session = self.session(link, hasher.finalize().as_bytes(), rng)?;
            let sweep = Sweep { people: search.people, shelves: self.shelves.iter().collect() };
            self.scanner.scan(&mut session, &[sweep])
        })
    }

    pub(crate) fn check(&self, expected: Option<&[u8; 32]>) -> Result<(), Error> {
        (expected == Some(self.digest())).then_some(()).ok_or(Error::Stale(self.shard.number))
    }

    pub(crate) fn session<'a>(
        &self,
        link: &'a dyn Link,
        context: &[u8; 32],
        rng: &mut Prg,
    ) -> Result<Session<'a>, Error> {
        Session::negotiate(link, self.scanner.me, context, &self.scanner.workers, rng)
    }

    fn shelf_of(&self, slot: usize) -> Option<usize> {
        (Shard::holding(slot, self.shard.of) == self.shard).then_some(slot / LANES / self.shard.of)
    }
}
