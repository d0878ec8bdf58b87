//! Records side by side, laid out for scanning.

use std::cell::OnceCell;
use std::io;
use std::sync::OnceLock;

use veilmatch_cuda::CardTile;
use veilmatch_kernels::{Correlator, LANES, Secret, Spill, Spilled, Tile};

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
    /// For each side, a rack if any slot has that eye.
    pub racks: [Option<Rack>; 2],
    /// For each side, a bit for each slot that has that eye.
    pub present: [u32; 2],
    sharings: [u64; LANES],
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
    pub fn tile<'a>(&'a self, correlator: &Correlator, spare: &'a mut Option<Tile>) -> io::Result<&'a Tile> {
        match &self.place {
            Place::Memory(tile) => Ok(tile),
            Place::Disk(spilled) => {
                let tile = spare.get_or_insert_with(|| correlator.tile());
                spilled.read(tile).map(|()| &*tile)
            }
        }
    }

    fn into_tile(self, correlator: &Correlator) -> io::Result<Tile> {
        match self.place {
            Place::Memory(tile) => Ok(tile),
            Place::Disk(spilled) => {
                let mut tile = correlator.tile();
                spilled.read(&mut tile).map(|()| tile)
            }
        }
    }
}

impl Shelf {
    /// The sharing and the eyes in a lane, if it is occupied.
    pub fn occupant(&self, lane: usize) -> Option<(u64, [bool; 2])> {
        let eyes = self.present.map(|present| present >> lane & 1 == 1);
        eyes.contains(&true).then_some((self.sharings[lane], eyes))
    }

    /// The records in some lanes, where there are any.
    pub fn records(&self, correlator: &Correlator, lanes: &[usize]) -> io::Result<Vec<Option<Record>>> {
        let (mut spare, mut eyes) = (None, vec![[None, None]; lanes.len()]);
        for (side, rack) in self.racks.iter().enumerate() {
            let is_present = |lane: &usize| self.present[side] >> lane & 1 == 1;
            let Some(rack) = rack.as_ref().filter(|_| lanes.iter().any(is_present)) else { continue };
            let spectra = correlator.load(rack.tile(correlator, &mut spare)?, lanes);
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
    ) -> io::Result<()> {
        for (side, (rack, present)) in self.racks.iter_mut().zip(&mut self.present).enumerate() {
            let (blank, mut spectra) = (OnceCell::new(), Vec::new());
            for &(lane, record) in lanes {
                match record.and_then(|record| record.eyes[side].as_deref()) {
                    Some(eye) => {
                        spectra.push((lane, eye));
                        *present |= 1 << lane;
                    }
                    None if *present >> lane & 1 == 1 => {
                        spectra.push((lane, &blank.get_or_init(|| vec![0; correlator.signal_len()])[..]));
                        *present &= !(1 << lane);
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
