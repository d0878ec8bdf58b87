//! Records side by side, laid out for scanning.

use std::any::Any;
use std::cell::OnceCell;
use std::sync::OnceLock;

use veilmatch_kernels::{Correlator, LANES, Spill, Spilled, Tile};
use veilmatch_mpc::{Error, ShamirShare};

use super::Record;

/// [`LANES`] slots. A missing eye is all zeros: a share of a wholly masked eye, which matches nothing.
pub(crate) struct Block {
    /// For each side, a tile if any slot has that eye.
    pub tiles: [Option<StoredTile>; 2],
    /// For each side, a bit for each slot that has that eye.
    pub present: [u32; 2],
    /// The complement of `present`, kept apart so that a flipped bit in either shows.
    absent: [u32; 2],
    sharings: [u64; LANES],
}

impl Default for Block {
    fn default() -> Self {
        Self {
            tiles: [None, None],
            present: [0; 2],
            absent: [u32::MAX; 2],
            sharings: [0; LANES],
        }
    }
}

/// One side's eyes of a block, in memory or on disk.
pub struct StoredTile {
    place: Place,
    /// An accelerator's own copy, which stays until the tile changes.
    pub copy: OnceLock<Box<dyn Any + Send + Sync>>,
}

enum Place {
    Memory(Tile),
    Disk(Spilled),
}

impl StoredTile {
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

impl Block {
    /// Fails if what says which lanes are present has been damaged. The tiles are checked as they are read.
    pub fn check(&self) -> Result<(), Error> {
        for side in 0..2 {
            let has_any = self.present[side] != 0;
            if self.present[side] != !self.absent[side] || self.tiles[side].is_some() != has_any {
                return Err(Error::Damaged);
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.tiles.iter().all(Option::is_none)
    }

    fn has(&self, side: usize, lane: usize) -> bool {
        self.present[side] >> lane & 1 == 1
    }

    /// The sharing and the sides in a lane, if it is occupied.
    pub fn occupant(&self, lane: usize) -> Option<(u64, [bool; 2])> {
        let sides = [self.has(0, lane), self.has(1, lane)];
        sides
            .contains(&true)
            .then_some((self.sharings[lane], sides))
    }

    /// The records in some lanes, where there are any.
    pub fn records(
        &self,
        correlator: &Correlator,
        lanes: &[usize],
    ) -> Result<Vec<Option<Record>>, Error> {
        self.check()?;
        let eyeless = |&lane: &usize| {
            self.occupant(lane).map(|(sharing, _)| Record {
                eyes: [None, None],
                sharing,
            })
        };
        let mut records: Vec<_> = lanes.iter().map(eyeless).collect();
        let mut spare = None;
        for (side, stored) in self.tiles.iter().enumerate() {
            let Some(stored) = stored else { continue };
            if !lanes.iter().any(|&lane| self.has(side, lane)) {
                continue;
            }
            let spectra = correlator.load(stored.tile(correlator, &mut spare)?, lanes)?;
            for ((record, &lane), spectrum) in records.iter_mut().zip(lanes).zip(spectra) {
                if let Some(record) = record {
                    record.eyes[side] = self.has(side, lane).then_some(ShamirShare(spectrum));
                }
            }
        }
        Ok(records)
    }

    /// Fills or empties some lanes. With `disk`, the block is the one of that number in a spill.
    pub fn put(
        &mut self,
        correlator: &Correlator,
        lanes: &[(usize, Option<&Record>)],
        disk: Option<(&Spill, usize)>,
    ) -> Result<(), Error> {
        self.check()?;
        let blank = OnceCell::new();
        for side in 0..2 {
            let mut spectra: Vec<(usize, &[u16])> = Vec::new();
            for &(lane, record) in lanes {
                if let Some(eye) = record.and_then(|record| record.eyes[side].as_ref()) {
                    spectra.push((lane, eye));
                    self.present[side] |= 1 << lane;
                    self.absent[side] &= !(1 << lane);
                } else if self.has(side, lane) {
                    spectra.push((lane, blank.get_or_init(|| vec![0; correlator.signal_len()])));
                    self.present[side] &= !(1 << lane);
                    self.absent[side] |= 1 << lane;
                }
            }
            if spectra.is_empty() {
                continue;
            }
            let mut tile = match self.tiles[side].take() {
                Some(stored) => stored.into_tile(correlator)?,
                None => correlator.tile(),
            };
            correlator.store(&mut tile, &spectra);
            let place = match disk {
                None => Place::Memory(tile),
                // Written even when it is now empty, to erase what the file held.
                Some((spill, block)) => Place::Disk(spill.write(2 * block + side, &tile)?),
            };
            if self.present[side] != 0 {
                self.tiles[side] = Some(StoredTile {
                    place,
                    copy: OnceLock::new(),
                });
            }
        }
        for &(lane, record) in lanes {
            self.sharings[lane] = record.map_or(0, |record| record.sharing);
        }
        Ok(())
    }
}

#[cfg(test)]
impl Block {
    /// The words that say which lanes are present.
    pub fn bookkeeping(&mut self) -> impl Iterator<Item = &mut u32> {
        self.present.iter_mut().chain(&mut self.absent)
    }

    /// The words of a tile that is in memory.
    pub fn words(&mut self, side: usize) -> &mut [u32] {
        match &mut self.tiles[side] {
            Some(StoredTile {
                place: Place::Memory(tile),
                ..
            }) => tile.words_mut(),
            _ => panic!("the tile is not in memory"),
        }
    }
}
