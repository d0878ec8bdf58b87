//! Records side by side, laid out for scanning.

use std::cell::OnceCell;
use std::sync::OnceLock;

use veilmatch_cuda::CardTile;
use veilmatch_kernels::{Correlator, LANES, Secret, Spill, Spilled, Tile};

use crate::Error;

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
pub(crate) struct Shelf {
    /// For each side, a rack if any slot has that eye.
    pub racks: [Option<Rack>; 2],
    /// For each side, a bit for each slot that has that eye.
    pub present: [u32; 2],
    /// The complement of `present`, kept apart so that a flipped bit in either shows.
    absent: [u32; 2],
    sharings: [u64; LANES],
}

impl Default for Shelf {
    fn default() -> Self {
        Self { racks: [None, None], present: [0; 2], absent: [u32::MAX; 2], sharings: [0; LANES] }
    }
}

/// A tile, wherever it is kept.
pub(crate) struct Rack {
    place: Place,
    /// A copy that stays on a card until the tile changes.
    pub on_card: OnceLock<CardTile>,
}

enum Place {
    Memory(Tile),
    Disk(Spilled),
}

impl Rack {
    /// The tile, which is read into `spare` if it is on disk.
    pub fn tile<'a>(
        &'a self,
        correlator: &Correlator,
        spare: &'a mut Option<Tile>,
    ) -> Result<&'a Tile, Error> {
        match &self.place {
            Place::Memory(tile) => Ok(tile),
            Place::Disk(spilled) => {
                let tile = spare.get_or_insert_with(|| correlator.tile());
                spilled.read(tile)?;
                Ok(tile)
            }
        }
    }

    fn into_tile(self, correlator: &Correlator) -> Result<Tile, Error> {
        match self.place {
            Place::Memory(tile) => Ok(tile),
            Place::Disk(spilled) => {
                let mut tile = correlator.tile();
                spilled.read(&mut tile)?;
                Ok(tile)
            }
        }
    }
}

impl Shelf {
    /// Fails if what says which lanes are present has been damaged. The tiles are checked as they are read.
    pub fn check(&self) -> Result<(), Error> {
        let is_sound = |side: usize| {
            self.present[side] == !self.absent[side]
                && self.racks[side].is_some() == (self.present[side] != 0)
        };
        if is_sound(0) && is_sound(1) { Ok(()) } else { Err(Error::Damaged) }
    }

    pub fn is_empty(&self) -> bool {
        self.racks.iter().all(Option::is_none)
    }

    /// The sharing and the eyes in a lane, if it is occupied.
    pub fn occupant(&self, lane: usize) -> Option<(u64, [bool; 2])> {
        let eyes = self.present.map(|present| present >> lane & 1 == 1);
        eyes.contains(&true).then_some((self.sharings[lane], eyes))
    }

    /// The records in some lanes, where there are any.
    pub fn records(&self, correlator: &Correlator, lanes: &[usize]) -> Result<Vec<Option<Record>>, Error> {
        self.check()?;
        let (mut spare, mut eyes) = (None, vec![[None, None]; lanes.len()]);
        for (side, rack) in self.racks.iter().enumerate() {
            let is_present = |lane: &usize| self.present[side] >> lane & 1 == 1;
            let Some(rack) = rack.as_ref().filter(|_| lanes.iter().any(is_present)) else { continue };
            let spectra = correlator.load(rack.tile(correlator, &mut spare)?, lanes)?;
            for ((eyes, lane), spectrum) in eyes.iter_mut().zip(lanes).zip(spectra) {
                eyes[side] = is_present(lane).then_some(spectrum);
            }
        }
        let record = |(eyes, &lane)| self.occupant(lane).map(|(sharing, _)| Record { eyes, sharing });
        Ok(eyes.into_iter().zip(lanes).map(record).collect())
    }

    /// Fills or empties some lanes. With `disk`, the shelf is that one of a spill's.
    pub fn put(
        &mut self,
        correlator: &Correlator,
        lanes: &[(usize, Option<&Record>)],
        disk: Option<(&Spill, usize)>,
    ) -> Result<(), Error> {
        self.check()?;
        for (side, (rack, present)) in self.racks.iter_mut().zip(&mut self.present).enumerate() {
            let (blank, mut spectra) = (OnceCell::new(), Vec::new());
            for &(lane, record) in lanes {
                match record.and_then(|record| record.eyes[side].as_deref()) {
                    Some(eye) => {
                        spectra.push((lane, eye));
                        *present |= 1 << lane;
                        self.absent[side] &= !(1 << lane);
                    }
                    None if *present >> lane & 1 == 1 => {
                        spectra.push((lane, &blank.get_or_init(|| vec![0; correlator.signal_len()])[..]));
                        *present &= !(1 << lane);
                        self.absent[side] |= 1 << lane;
                    }
                    None => {}
                }
            }
            if spectra.is_empty() {
                continue;
            }
            let mut tile =
                rack.take().map_or_else(|| Ok(correlator.tile()), |rack| rack.into_tile(correlator))?;
            correlator.store(&mut tile, &spectra);
            let place = match disk {
                None => Place::Memory(tile),
                // Written even when it is now empty, to erase what the file held.
                Some((spill, shelf)) => Place::Disk(spill.write(2 * shelf + side, &tile)?),
            };
            *rack = (*present != 0).then(|| Rack { place, on_card: OnceLock::new() });
        }
        for &(lane, record) in lanes {
            self.sharings[lane] = record.map_or(0, |record| record.sharing);
        }
        Ok(())
    }
}

#[cfg(test)]
impl Shelf {
    /// The words that say which lanes are present.
    pub fn bookkeeping(&mut self) -> impl Iterator<Item = &mut u32> {
        self.present.iter_mut().chain(&mut self.absent)
    }

    /// The words of a tile that is in memory.
    pub fn words(&mut self, side: usize) -> &mut [u32] {
        match &mut self.racks[side] {
            Some(Rack { place: Place::Memory(tile), .. }) => tile.words_mut(),
            _ => panic!("the tile is not in memory"),
        }
    }
}
