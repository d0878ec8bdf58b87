//! Comparing people with blocks of records, down to one shared bit per person and record.
//!
//! The work is cut into *chunks*, each a group of people against a run of blocks. A chunk has a wire
//! of its own, so many can be under way, and one's rounds hide behind another's arithmetic.

use std::ops::Range;
use std::sync::OnceLock;

use veilmatch_kernels::device::{Device, SQUARE_LINES};
use veilmatch_kernels::threads::map_on;
use veilmatch_kernels::{Correlator, LANES};
use veilmatch_mpc::{Circuit, Error, HolderBits, Session, Wire, XorShare, closing_on_failure};
use veilmatch_templates::iris::{EyeRule, SideRule};

use super::{Counter, CountsWanted, Iris, ProbesAndTiles};
use crate::ChunkSize;
use crate::gallery::Block;
use crate::modality::{Sweep, Views};

/// People whose probes share one pass over a tile.
const GROUP: usize = 32;

/// A scan that is ready to run on some kind of device.
pub struct IrisScan<'a, 'link> {
    pub(super) iris: &'a Iris,
    pub(super) session: &'a mut Session<'link>,
    pub(super) sweeps: &'a [Sweep<'a>],
}

/// Eyes that are ready to be correlated.
struct ProbeSet<P> {
    probes: P,
    count: usize,
}

/// For a left and a right eye, its place in its [`ProbeSet`] if it is there.
type Places = [Option<usize>; 2];

/// Up to [`GROUP`] people.
struct Group<P> {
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

/// Comparisons that go through the threshold together.
struct Chunk<'a, P> {
    group: &'a Group<P>,
    blocks: &'a [&'a Block],
    /// Where its results go: these rows, from this block on.
    rows: Range<usize>,
    first_block: usize,
}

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

impl<'a> IrisScan<'a, '_> {
    /// What knows the shape of the tiles.
    pub fn correlator(&self) -> &'a Correlator {
        &self.iris.correlator
    }

    /// This party's own largest chunk. No chunk crosses a multiple of its blocks.
    pub fn largest_chunk(&self) -> ChunkSize {
        self.iris.workers.chunk
    }

    /// Runs it, together with the other two parties.
    pub fn run(self, counter: &impl Counter) -> Result<Vec<XorShare>, Error> {
        let Self {
            iris,
            session,
            sweeps,
        } = self;
        let mut parts = Vec::new();
        for sweep in sweeps {
            parts.extend(
                sweep
                    .people
                    .chunks(GROUP)
                    .map(|people| (people, &sweep.blocks)),
            );
        }
        let groups = iris
            .workers
            .map(&parts, |(people, _)| iris.group(counter, people));
        let groups = groups.into_iter().collect::<Result<Vec<_>, _>>()?;

        let size = ChunkSize::from_limits(session.limits());
        let mut rows = Vec::new();
        let mut chunks = Vec::new();
        for (group, (people, blocks)) in groups.iter().zip(parts) {
            let probes = group.against(0).count + group.against(1).count;
            let step = size.blocks_for(probes * LANES * iris.shifts());
            for (number, blocks) in blocks.chunks(step).enumerate() {
                let rows = rows.len()..rows.len() + people.len();
                chunks.push(Chunk {
                    group,
                    blocks,
                    rows,
                    first_block: number * step,
                });
            }
            rows.extend(people.iter().map(|_| XorShare::zeroed(blocks.len())));
        }
        // Every group meets a block at about the same time, so a disk is read once for the batch.
        chunks.sort_by_key(|chunk| chunk.first_block);

        let failure = OnceLock::<Error>::new();
        let jobs = chunks
            .iter()
            .map(|chunk| (chunk, session.ticket()))
            .enumerate()
            .collect();
        let results = map_on(
            iris.workers.chunks_in_flight,
            jobs,
            |(turn, (chunk, ticket))| {
                if let Some(error) = failure.get() {
                    return Err(error.clone());
                }
                let decide = || iris.decide_chunk(counter, session.redeem(ticket), turn, chunk);
                closing_on_failure(session.link(), decide)
                    .map_err(|error| failure.get_or_init(|| error).clone())
            },
        );
        for (result, chunk) in results.into_iter().zip(chunks) {
            for (words, row) in result?
                .chunks_exact(chunk.blocks.len())
                .zip(&mut rows[chunk.rows])
            {
                row[chunk.first_block..][..words.len()].copy_from_slice(words);
            }
        }
        Ok(rows)
    }
}

impl Iris {
    fn shifts(&self) -> usize {
        self.parameters
            .rules()
            .shifts(self.parameters.layout())
            .len()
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
                probes: counter.probes(&spectra, lagrange)?,
                count: spectra.len(),
            });
        }
        Ok(Group { sets, places })
    }

    /// A word for each person and block, person by person.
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
