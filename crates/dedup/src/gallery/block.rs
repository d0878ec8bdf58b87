//! Records part by part, laid out for scanning.

use std::any::Any;
use std::cell::OnceCell;
use std::sync::OnceLock;

use veilmatch_kernels::{Correlator, LANES, Spill, Spilled, Tile};
use veilmatch_mpc::{Error, ShamirShare};

use super::{Parts, Record};

/// A tile for each eye, and then these two for the face.
pub(crate) const FACE_TILES: [usize; 2] = [2, 3];
const TILES: usize = 4;

/// [`LANES`] slots. A missing part is all zeros, which match nothing: a wholly masked eye, or a face of no length.
pub(crate) struct Block {
    /// Each is there if any slot has that part.
    pub tiles: [Option<StoredTile>; TILES],
    /// For each tile, a bit for each slot that has that part.
    pub present: [u32; TILES],
    /// The complement of `present`, kept apart so that a flipped bit in either shows.
    absent: [u32; TILES],
    sharings: [u64; LANES],
}

impl Default for Block {
    fn default() -> Self {
        Self {
            tiles: Default::default(),
            present: [0; TILES],
            absent: [u32::MAX; TILES],
            sharings: [0; LANES],
        }
    }
}

/// One part of a block's records, in memory or on disk.
pub struct StoredTile {
    place: Place,
    /// An accelerator's own copy, which stays until the tile changes.
    pub copy: OnceLock<Box<dyn Any + Send + Sync>>,
}

enum Place {
    Memory(Tile),
    Disk(Spilled),
}

/// Where the tiles that memory has no room for are kept. A tile stays where it first went.
pub(crate) struct Overflow {
    pub spill: Spill,
    /// How many more bytes of tiles memory may take.
    pub room: usize,
}

impl Overflow {
    /// Puts a changed tile where it was, or a new one where there is room. One that is no longer `needed`
    /// gives its room back, or is written all the same, to erase what the file held.
    fn place(
        &mut self,
        tile: Tile,
        offset: usize,
        was_in_memory: Option<bool>,
        needed: bool,
    ) -> Result<Place, Error> {
        let size = size_of_val(tile.words());
        if was_in_memory == Some(true) {
            self.room += size;
        }
        if was_in_memory == Some(false) || self.room < size {
            return Ok(Place::Disk(self.spill.write(offset, &tile)?));
        }
        if needed {
            self.room -= size;
        }
        Ok(Place::Memory(tile))
    }
}

impl StoredTile {
    fn is_in_memory(&self) -> bool {
        matches!(self.place, Place::Memory(_))
    }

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
        for part in 0..TILES {
            let has_any = self.present[part] != 0;
            if self.present[part] != !self.absent[part] || self.tiles[part].is_some() != has_any {
                return Err(Error::Damaged);
            }
        }
        Ok(())
    }

    /// The size of a block that has a tile for each of these.
    fn bytes(correlators: &[&Correlator]) -> usize {
        correlators
            .iter()
            .map(|correlator| correlator.tile_bytes())
            .sum()
    }

    pub fn is_empty(&self) -> bool {
        self.tiles.iter().all(Option::is_none)
    }

    fn has(&self, part: usize, lane: usize) -> bool {
        self.present[part] >> lane & 1 == 1
    }

    /// A bit for each slot that has both a face and an iris.
    pub fn with_both_kinds(&self) -> u32 {
        (self.present[0] | self.present[1]) & self.present[FACE_TILES[0]]
    }

    /// The sharing and the parts in a lane, if it is occupied.
    pub fn occupant(&self, lane: usize) -> Option<(u64, Parts)> {
        let parts = Parts {
            eyes: [self.has(0, lane), self.has(1, lane)],
            face: self.has(FACE_TILES[0], lane),
        };
        (parts.has_irises() || parts.face).then_some((self.sharings[lane], parts))
    }

    /// The records in some lanes, where there are any. Each tile has its own correlator.
    pub fn records(
        &self,
        correlators: &[&Correlator],
        lanes: &[usize],
    ) -> Result<Vec<Option<Record>>, Error> {
        self.check()?;
        let mut shares = vec![[const { None }; TILES]; lanes.len()];
        for (part, (stored, correlator)) in self.tiles.iter().zip(correlators).enumerate() {
            let Some(stored) = stored else { continue };
            if !lanes.iter().any(|&lane| self.has(part, lane)) {
                continue;
            }
            let spectra = correlator.load(stored.tile(correlator, &mut None)?, lanes)?;
            for ((shares, &lane), spectrum) in shares.iter_mut().zip(lanes).zip(spectra) {
                shares[part] = self.has(part, lane).then_some(ShamirShare(spectrum));
            }
        }
        let record = |(&lane, [left, right, first, second]): (&usize, [Option<_>; TILES])| {
            let (sharing, _) = self.occupant(lane)?;
            Some(Record {
                eyes: [left, right],
                face: first.zip(second).map(Into::into),
                sharing,
            })
        };
        Ok(lanes.iter().zip(shares).map(record).collect())
    }

    /// Fills or empties some lanes. With `disk`, the block is the one of that number in a spill.
    pub fn put(
        &mut self,
        correlators: &[&Correlator],
        lanes: &[(usize, Option<&Record>)],
        mut disk: Option<(&mut Overflow, usize)>,
    ) -> Result<(), Error> {
        self.check()?;
        for (part, correlator) in correlators.iter().enumerate() {
            let blank = OnceCell::new();
            let mut spectra: Vec<(usize, &[u16])> = Vec::new();
            for &(lane, record) in lanes {
                if let Some(share) = record.and_then(|record| record.shares()[part]) {
                    spectra.push((lane, share));
                    self.present[part] |= 1 << lane;
                    self.absent[part] &= !(1 << lane);
                } else if self.has(part, lane) {
                    spectra.push((lane, blank.get_or_init(|| vec![0; correlator.signal_len()])));
                    self.present[part] &= !(1 << lane);
                    self.absent[part] |= 1 << lane;
                }
            }
            if spectra.is_empty() {
                continue;
            }
            let stored = self.tiles[part].take();
            let was_in_memory = stored.as_ref().map(StoredTile::is_in_memory);
            let mut tile = match stored {
                Some(stored) => stored.into_tile(correlator)?,
                None => correlator.tile(),
            };
            correlator.store(&mut tile, &spectra);
            let place = match &mut disk {
                None => Place::Memory(tile),
                Some((overflow, block)) => {
                    let offset =
                        *block * Self::bytes(correlators) + Self::bytes(&correlators[..part]);
                    overflow.place(tile, offset, was_in_memory, self.present[part] != 0)?
                }
            };
            if self.present[part] != 0 {
                self.tiles[part] = Some(StoredTile {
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
    pub fn words(&mut self, part: usize) -> &mut [u32] {
        match &mut self.tiles[part] {
            Some(StoredTile {
                place: Place::Memory(tile),
                ..
            }) => tile.words_mut(),
            _ => panic!("the tile is not in memory"),
        }
    }
}
