//! One party's shares of everyone enrolled, laid out for scanning.

use std::collections::{BTreeSet, HashMap};

use veilmatch_kernels::{Correlator, LANES, Secret, Tile};

/// One party's share of a person as it is kept: each eye's spectrum.
#[derive(Clone, Debug)]
pub struct Record {
    /// Left, then right.
    pub eyes: [Option<Secret<u16>>; 2],
    /// Public, and the same at every party that holds a share from this very sharing. A party with
    /// an older share of the same id is thereby caught before it can spoil an answer.
    pub sharing: u64,
}

/// [`LANES`] slots. A missing eye is all zeros: a share of a wholly masked eye, which matches nothing.
#[derive(Default)]
pub(crate) struct Shelf {
    /// For each side, a tile if any slot has that eye.
    pub tiles: [Option<Tile>; 2],
    /// For each side, a bit for each slot that has that eye.
    pub present: [u32; 2],
}

impl Shelf {
    pub fn put(&mut self, correlator: &Correlator, lane: usize, record: &Record) {
        for ((tile, present), eye) in self.tiles.iter_mut().zip(&mut self.present).zip(&record.eyes) {
            let occupied = *present >> lane & 1 == 1;
            *present = *present & !(1 << lane) | u32::from(eye.is_some()) << lane;
            match (eye, &mut *tile) {
                (Some(eye), tile) => {
                    correlator.store(tile.get_or_insert_with(|| correlator.tile()), lane, eye)
                }
                (None, tile) if *present == 0 => *tile = None,
                (None, Some(tile)) if occupied => {
                    correlator.store(tile, lane, &vec![0; correlator.signal_len()])
                }
                (None, _) => {}
            }
        }
    }
}

/// Records by id. Everything a scan depends on follows from who is in which slot, not from the
/// order they came in, so a party that has reloaded agrees with those that have not.
#[derive(Default)]
pub(crate) struct Gallery {
    shelves: Vec<Shelf>,
    /// Each slot's id and sharing.
    ids: Vec<Option<(String, u64)>>,
    slots: HashMap<String, usize>,
    vacant: BTreeSet<usize>,
    digest: [u8; 32],
}

impl Gallery {
    pub fn shelves(&self) -> &[Shelf] {
        &self.shelves
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// A hash of who is in which slot with which eyes and sharing. It covers no share.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest
    }

    pub fn slot(&self, id: &str) -> Option<usize> {
        self.slots.get(id).copied()
    }

    pub fn id(&self, slot: usize) -> Option<&str> {
        Some(&self.ids.get(slot)?.as_ref()?.0)
    }

    /// Every free slot, lowest first.
    pub fn free_slots(&self) -> impl Iterator<Item = usize> {
        self.vacant.iter().copied().chain(self.ids.len()..)
    }

    pub fn record(&self, correlator: &Correlator, slot: usize) -> Record {
        let (shelf, lane) = (&self.shelves[slot / LANES], slot % LANES);
        let eye = |side: usize| shelf.tiles[side].as_ref().filter(|_| shelf.present[side] >> lane & 1 == 1);
        Record {
            eyes: [0, 1].map(|side| eye(side).map(|tile| correlator.load(tile, lane))),
            sharing: self.ids[slot].as_ref().map_or(0, |&(_, sharing)| sharing),
        }
    }

    /// Puts `id` in `slot`, in place of any earlier record of either.
    pub fn store(&mut self, correlator: &Correlator, slot: usize, id: &str, record: &Record) {
        for evicted in [Some(id.to_owned()), self.id(slot).map(str::to_owned)].into_iter().flatten() {
            self.remove(correlator, &evicted);
        }
        self.vacant.extend(self.ids.len()..slot);
        self.vacant.remove(&slot);
        self.ids.resize(self.ids.len().max(slot + 1), None);
        self.ids[slot] = Some((id.to_owned(), record.sharing));
        self.slots.insert(id.to_owned(), slot);
        self.shelve(correlator, slot, record);
        self.toggle_in_digest(slot);
    }

    pub fn remove(&mut self, correlator: &Correlator, id: &str) -> bool {
        let Some(slot) = self.slots.remove(id) else { return false };
        self.toggle_in_digest(slot);
        self.ids[slot] = None;
        self.vacant.insert(slot);
        self.shelve(correlator, slot, &Record { eyes: [None, None], sharing: 0 });
        true
    }

    fn shelve(&mut self, correlator: &Correlator, slot: usize, record: &Record) {
        self.shelves.resize_with(self.shelves.len().max(slot / LANES + 1), Shelf::default);
        self.shelves[slot / LANES].put(correlator, slot % LANES, record);
        while self.shelves.pop_if(|shelf| shelf.present == [0, 0]).is_some() {}
    }

    fn toggle_in_digest(&mut self, slot: usize) {
        let Some((id, sharing)) = &self.ids[slot] else { return };
        let eyes = self.shelves[slot / LANES].present.map(|present| (present >> (slot % LANES) & 1) as u8);
        let hash = blake3::hash(
            &[&(slot as u64).to_le_bytes()[..], &sharing.to_le_bytes(), &eyes, id.as_bytes()].concat(),
        );
        self.digest.iter_mut().zip(hash.as_bytes()).for_each(|(byte, part)| *byte ^= part);
    }
}
