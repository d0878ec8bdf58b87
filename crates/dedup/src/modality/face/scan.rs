//! Comparing a group's faces with a run of blocks.

use veilmatch_kernels::LANES;
use veilmatch_kernels::device::SQUARE_LINES;
use veilmatch_mpc::{Circuit, Error, Wire, XorShare};

use super::{Faces, fields};
use crate::gallery::FACE_TILES;
use crate::modality::scan::{Chunk, Comparer};
use crate::modality::{Counter, CountsWanted, ProbesAndTiles, Views};
use crate::{ChunkSize, Workers};

/// A block of faces is about this many powers of two smaller than one of irises, and quicker to scan.
const SMALLER_BITS: u8 = 5;

/// Some people's faces.
pub(in crate::modality) struct Group<P> {
    /// For each prime.
    probes: [P; 2],
    count: usize,
    /// For each person, their place among the probes if they have a face.
    places: Vec<Option<usize>>,
}

impl Comparer for Faces {
    type Group<P: Send + Sync> = Group<P>;

    fn workers(&self) -> &Workers {
        &self.workers
    }

    fn chunk_size(&self, size: ChunkSize) -> ChunkSize {
        ChunkSize {
            block_bits: size.block_bits + SMALLER_BITS,
            ..size
        }
    }

    fn group<C: Counter>(
        &self,
        counter: &C,
        people: &[Views<'_>],
    ) -> Result<Group<C::Probes>, Error> {
        let mut faces = Vec::new();
        let mut places = Vec::new();
        for views in people {
            places.push(views[0].face.as_ref().map(|_| faces.len()));
            faces.extend(&views[0].face);
        }
        let [first, second] = [0, 1].map(|prime| {
            let spectra: Vec<&[u16]> = faces.iter().map(|face| &face[prime][..]).collect();
            // With this factor, the product of two Shamir shares is an additive share.
            let lagrange = fields()[prime].element(self.me.lagrange());
            counter.probes(&self.correlators[prime], &spectra, lagrange)
        });
        Ok(Group {
            probes: [first?, second?],
            count: faces.len(),
            places,
        })
    }

    fn comparisons<P: Send + Sync>(&self, group: &Group<P>) -> usize {
        group.count * LANES
    }

    fn decide_chunk<C: Counter>(
        &self,
        counter: &C,
        wire: Wire<'_>,
        turn: usize,
        chunk: &Chunk<'_, Group<C::Probes>>,
    ) -> Result<XorShare, Error> {
        let group = chunk.group;
        // Each block that has a face gets a line for each probe.
        let mut total = 0;
        let mut firsts = Vec::new();
        for block in chunk.blocks {
            let has_faces = block.tiles[FACE_TILES[0]].is_some();
            firsts.push(has_faces.then_some(total));
            total += usize::from(has_faces) * group.count;
        }
        if total == 0 {
            return Ok(XorShare::zeroed(group.places.len() * chunk.blocks.len()));
        }

        // The second prime's lines follow the first's.
        let half = total.next_multiple_of(SQUARE_LINES);
        let sides = [0, 1].map(|prime| {
            let tiles = chunk
                .blocks
                .iter()
                .zip(&firsts)
                .filter_map(|(block, &first)| {
                    Some((
                        block.tiles[FACE_TILES[prime]].as_ref()?,
                        prime * half + first?,
                    ))
                });
            ProbesAndTiles {
                correlator: &self.correlators[prime],
                probes: &group.probes[prime],
                tiles: tiles.collect(),
            }
        });
        let (device, scores) = counter.count(CountsWanted {
            first_block: chunk.first_block,
            sides,
            shifts: 1,
            lines: 2 * half,
        })?;

        let mut circuit = Circuit::new(wire, device, turn);
        let matches = self.threshold.test(&mut circuit, scores)?;
        let mut lines = Vec::new();
        for &place in &group.places {
            lines.extend(firsts.iter().map(|&first| Some(first? + place?)));
        }
        let words = circuit.lines(&matches, &lines);
        circuit.release(words)
    }
}
