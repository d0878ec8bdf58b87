//! Comparing a group's eyes with a run of blocks, at every rotation.

use veilmatch_kernels::LANES;
use veilmatch_kernels::device::{Device, SQUARE_LINES};
use veilmatch_mpc::{Circuit, Error, HolderBits, Wire, XorShare};
use veilmatch_templates::iris::{EyeRule, SideRule};

use super::Iris;
use crate::modality::scan::{self, Comparer};
use crate::modality::{Counter, CountsWanted, ProbesAndTiles, Views};
use crate::{ChunkSize, Workers};

/// Eyes that are ready to be correlated.
struct ProbeSet<P> {
    probes: P,
    count: usize,
}

/// For a left and a right eye, its place in its [`ProbeSet`] if it is there.
type Places = [Option<usize>; 2];

/// Some people's eyes.
pub(in crate::modality) struct Group<P> {
    /// One set for both sides of a record, or a set for each.
    sets: Vec<ProbeSet<P>>,
    /// For each person, for each view.
    places: Vec<Vec<Places>>,
}

impl<P> Group<P> {
    fn against(&self, side: usize) -> &ProbeSet<P> {
        &self.sets[side % self.sets.len()]
    }
}

type Chunk<'a, P> = scan::Chunk<'a, Group<P>>;

/// Where a chunk's comparisons are in a row of counts. Every tile gets a line for each probe.
struct Lines {
    /// For each block and side, its first line if it has any.
    firsts: Vec<[Option<usize>; 2]>,
    total: usize,
}

impl<P> Chunk<'_, P> {
    fn lines(&self) -> Lines {
        let mut lines = Lines {
            firsts: vec![[None; 2]; self.blocks.len()],
            total: 0,
        };
        for (block, firsts) in self.blocks.iter().zip(&mut lines.firsts) {
            for (side, first) in firsts.iter_mut().enumerate() {
                let probes = self.group.against(side).count;
                if block.tiles[side].is_some() && probes > 0 {
                    *first = Some(lines.total);
                    lines.total += probes;
                }
            }
        }
        lines
    }
}

impl Comparer for Iris {
    type Group<P: Send + Sync> = Group<P>;

    fn workers(&self) -> &Workers {
        &self.workers
    }

    fn chunk_size(&self, size: ChunkSize) -> ChunkSize {
        size
    }

    fn comparisons<P: Send + Sync>(&self, group: &Group<P>) -> usize {
        (group.against(0).count + group.against(1).count) * LANES * self.shifts()
    }

    fn group<C: Counter>(
        &self,
        counter: &C,
        people: &[Views<'_>],
    ) -> Result<Group<C::Probes>, Error> {
        let set_count = if self.parameters.rules().sides == SideRule::Any {
            1
        } else {
            2
        };
        let mut spectra: Vec<Vec<&[u16]>> = vec![Vec::new(); set_count];
        let mut places = Vec::new();
        for views in people {
            let of_views = views.iter().map(|view| {
                [0, 1].map(|side| {
                    let set = &mut spectra[side % set_count];
                    set.push(view.eyes[side].as_ref()?);
                    Some(set.len() - 1)
                })
            });
            places.push(of_views.collect());
        }
        // With this factor, the product of two Shamir shares is an additive share.
        let lagrange = self.parameters.field().element(self.me.lagrange());
        let mut sets = Vec::new();
        for spectra in spectra {
            sets.push(ProbeSet {
                probes: counter.probes(&self.correlator, &spectra, lagrange)?,
                count: spectra.len(),
            });
        }
        Ok(Group { sets, places })
    }

    fn decide_chunk<C: Counter>(
        &self,
        counter: &C,
        wire: Wire<'_>,
        turn: usize,
        chunk: &Chunk<'_, C::Probes>,
    ) -> Result<XorShare, Error> {
        let lines = chunk.lines();
        if lines.total == 0 {
            return Ok(XorShare::zeroed(
                chunk.group.places.len() * chunk.blocks.len(),
            ));
        }
        let row = lines.total.next_multiple_of(SQUARE_LINES);
        let sides = [0, 1].map(|side| {
            let blocks = chunk.blocks.iter().zip(&lines.firsts);
            let tiles =
                blocks.filter_map(|(block, firsts)| block.tiles[side].as_ref().zip(firsts[side]));
            ProbesAndTiles {
                correlator: &self.correlator,
                probes: &chunk.group.against(side).probes,
                tiles: tiles.collect(),
            }
        });
        let wanted = CountsWanted {
            first_block: chunk.first_block,
            sides,
            shifts: self.shifts(),
            lines: row,
        };
        let (device, counts) = counter.count(wanted)?;

        let mut circuit = Circuit::new(wire, device, turn);
        let at_each_shift = self.threshold.matches(&mut circuit, counts)?;
        let eye_matches = circuit.any(at_each_shift, row)?;
        let matches = self.apply_eye_rule(&mut circuit, chunk, &lines, &eye_matches)?;
        circuit.release(matches)
    }
}

impl Iris {
    fn shifts(&self) -> usize {
        let layout = self.parameters.layout();
        self.parameters.rules().shifts(layout).len()
    }

    /// From whether each pair of eyes matches to whether each person and record do.
    ///
    /// A *pairing* is one view of the person, laid against the record either straight or with the
    /// sides crossed. Its two eyes are combined by the rule, and any pairing is enough.
    fn apply_eye_rule<D: Device, P>(
        &self,
        circuit: &mut Circuit<'_, D>,
        chunk: &Chunk<'_, P>,
        lines: &Lines,
        eye_matches: &HolderBits<D>,
    ) -> Result<HolderBits<D>, Error> {
        let rules = self.parameters.rules();
        let people = &chunk.group.places;
        let crossings = if rules.sides == SideRule::Any { 2 } else { 1 };
        let mut left_lines = Vec::new();
        let mut right_lines = Vec::new();
        let mut one_is_enough = Vec::new();
        for view in 0..people[0].len() {
            for crossed in 0..crossings {
                for places in people.iter().map(|views| views[view]) {
                    let needs_both =
                        rules.eyes == EyeRule::Both && places.iter().all(Option::is_some);
                    for (block, firsts) in chunk.blocks.iter().zip(&lines.firsts) {
                        let line = |eye: usize| Some(firsts[eye ^ crossed]? + places[eye]?);
                        left_lines.push(line(0));
                        right_lines.push(line(1));
                        let two_eyed_records = block.present[0] & block.present[1];
                        one_is_enough.push(if needs_both {
                            !two_eyed_records
                        } else {
                            u32::MAX
                        });
                    }
                }
            }
        }
        let left = circuit.lines(eye_matches, &left_lines);
        let right = circuit.lines(eye_matches, &right_lines);
        let pairings = circuit.or_else_and(&one_is_enough, &left, &right)?;
        circuit.any(pairings, people.len() * chunk.blocks.len())
    }
}
