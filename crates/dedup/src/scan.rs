//! Comparing people with shelves of records, down to one shared bit per person and record.

use std::ops::Range;
use std::sync::OnceLock;

use veilmatch_kernels::device::BLOCK_LINES;
use veilmatch_kernels::threads::map_on;
use veilmatch_kernels::{Correlator, LANES};
use veilmatch_templates::iris::{EyeRule, SideRule};

use crate::circuit::Circuit;
use crate::engine::{Bench, Engine, OnCards, OnCpu};
use crate::link::{Words, closing_on_failure};
use crate::processor::Processor;
use crate::session::{Session, Wire};
use crate::shelf::Shelf;
use crate::threshold::Threshold;
use crate::workers::Pool;
use crate::{Error, Parameters, PartyId, Views, Workers};

/// People whose probes share one pass over a tile.
const GROUP: usize = 32;

pub(crate) struct Scanner {
    pub me: PartyId,
    pub parameters: Parameters,
    pub correlator: Correlator,
    pub workers: Workers,
    threshold: Threshold,
    /// One for each thread. Holding it is the right to compute, which staggers the chunks in flight.
    benches: Pool<Bench>,
}

/// Some people, and the shelves to compare them with.
pub(crate) struct Sweep<'a> {
    pub people: &'a [Views<'a>],
    pub shelves: Vec<&'a Shelf>,
}

/// Up to [`GROUP`] people, ready to be correlated.
struct Group<P> {
    /// One set for both sides of a record, or a set for each, and how many probes it has.
    sets: Vec<(P, usize)>,
    /// For each person, view and eye: its place in its set.
    places: Vec<Vec<[Option<usize>; 2]>>,
}

impl<P> Group<P> {
    fn against(&self, side: usize) -> &(P, usize) {
        &self.sets[side % self.sets.len()]
    }
}

/// Comparisons that go through the threshold together.
struct Chunk<'a, P> {
    group: &'a Group<P>,
    shelves: &'a [&'a Shelf],
    /// Where its results go: these rows, from this shelf on.
    rows: Range<usize>,
    first_shelf: usize,
}

impl Scanner {
    pub fn new(me: PartyId, parameters: Parameters, workers: Workers) -> Self {
        let (layout, field) = (parameters.layout(), parameters.field());
        let shifts = parameters.rules().shifts(layout);
        let correlator =
            Correlator::new(workers.backend, field, layout.columns(), parameters.channels(), shifts)
                .expect("the field was chosen for its root of unity");
        let benches = Pool::new((0..workers.threads.max(1)).map(|_| (correlator.scratch(), None)).collect());
        Self { me, parameters, correlator, threshold: Threshold::new(&parameters), workers, benches }
    }

    fn shifts(&self) -> usize {
        self.parameters.rules().shifts(self.parameters.layout()).len()
    }

    /// For each person of each sweep, three-party XOR shares of a word for each shelf, whose bits
    /// say which of its records match. It fails if anything that it read was damaged.
    pub fn scan(&self, session: &mut Session<'_>, sweeps: &[Sweep<'_>]) -> Result<Vec<Words>, Error> {
        let Self { correlator, benches, workers, .. } = self;
        let check = || sweeps.iter().flat_map(|sweep| &sweep.shelves).try_for_each(|shelf| shelf.check());
        // Before, since the shelves decide the sizes of the messages, and again once they have been used.
        check()?;
        let rows = if workers.cards.is_empty() {
            self.scan_on(&OnCpu { backend: workers.backend, correlator, benches }, session, sweeps)
        } else {
            self.scan_on(&OnCards::new(workers, correlator), session, sweeps)
        };
        check().and(rows)
    }

    fn scan_on(
        &self,
        engine: &impl Engine,
        session: &mut Session<'_>,
        sweeps: &[Sweep<'_>],
    ) -> Result<Vec<Words>, Error> {
        let parts: Vec<_> = sweeps
            .iter()
            .flat_map(|sweep| sweep.people.chunks(GROUP).map(|people| (people, &sweep.shelves)))
            .collect();
        let groups = self.workers.map(&parts, |(people, _)| self.group(engine, people));

        let (mut rows, mut chunks) = (Vec::new(), Vec::new());
        for (group, (people, shelves)) in groups.iter().zip(&parts) {
            let group = group.as_ref().map_err(Error::clone)?;
            let step =
                session.chunk().step((group.against(0).1 + group.against(1).1) * LANES * self.shifts());
            for (shelves, first_shelf) in shelves.chunks(step).zip((0..).step_by(step)) {
                chunks.push(Chunk {
                    group,
                    shelves,
                    rows: rows.len()..rows.len() + people.len(),
                    first_shelf,
                });
            }
            rows.extend(people.iter().map(|_| Words::zeroed(shelves.len())));
        }
        // Every group meets a shelf at about the same time, so a disk is read once for the batch.
        chunks.sort_by_key(|chunk| chunk.first_shelf);

        let failure = OnceLock::new();
        let jobs = chunks.iter().map(|chunk| (chunk, session.ticket())).enumerate().collect();
        let results = map_on(self.workers.chunks_in_flight, jobs, |(turn, (chunk, ticket))| {
            failure.get().cloned().map_or(Ok(()), Err)?;
            closing_on_failure(session.link(), || self.chunk(engine, session.redeem(ticket), turn, chunk))
                .map_err(|error| failure.get_or_init(|| error).clone())
        });
        for (result, chunk) in results.into_iter().zip(chunks) {
            for (words, row) in result?.chunks_exact(chunk.shelves.len()).zip(&mut rows[chunk.rows]) {
                row[chunk.first_shelf..][..words.len()].copy_from_slice(words);
            }
        }
        Ok(rows)
    }

    fn group<E: Engine>(&self, engine: &E, people: &[Views<'_>]) -> Result<Group<E::Probes>, Error> {
        let mut sets: Vec<Vec<&[u16]>> =
            vec![Vec::new(); if self.parameters.rules().sides == SideRule::Any { 1 } else { 2 }];
        let mut places = Vec::new();
        for views in people {
            let of_views = views.iter().map(|view| {
                [0, 1].map(|side| {
                    let set = side % sets.len();
                    sets[set].push(view.eyes[side].as_ref()?);
                    Some(sets[set].len() - 1)
                })
            });
            places.push(of_views.collect());
        }
        // With this factor, the products of two sharings are additive shares.
        let lagrange = self.parameters.field().element(self.me.lagrange());
        let sets = sets.iter().map(|spectra| Ok((engine.probes(spectra, lagrange)?, spectra.len())));
        Ok(Group { sets: sets.collect::<Result<_, Error>>()?, places })
    }

    /// A word for each person and shelf, person by person.
    fn chunk<E: Engine>(
        &self,
        engine: &E,
        wire: Wire<'_>,
        turn: usize,
        chunk: &Chunk<'_, E::Probes>,
    ) -> Result<Words, Error> {
        let Chunk { group, shelves, first_shelf, .. } = *chunk;
        // Every tile that exists gets a line for each probe, and each shift repeats that row.
        let mut lines = 0;
        let mut first_line = |shelf: &Shelf, side: usize| {
            let count =
                shelf.racks[side].as_ref().map(|_| group.against(side).1).filter(|&count| count > 0)?;
            lines += count;
            Some(lines - count)
        };
        let first_lines: Vec<_> =
            shelves.iter().map(|shelf| [0, 1].map(|side| first_line(shelf, side))).collect();
        if lines == 0 {
            return Ok(Words::zeroed(group.places.len() * shelves.len()));
        }
        let row = lines.next_multiple_of(BLOCK_LINES);
        let sides = [0, 1].map(|side| {
            let racks = shelves.iter().zip(&first_lines);
            (
                &group.against(side).0,
                racks.filter_map(|(shelf, first)| shelf.racks[side].as_ref().zip(first[side])).collect(),
            )
        });
        let (device, counts) = engine.count(first_shelf, sides, [self.shifts(), row])?;

        let mut circuit = Circuit::new(wire, device, turn);
        let at_each_shift = self.threshold.matches(&mut circuit, counts)?;
        let eye_matches = circuit.any(at_each_shift, row)?;
        let matches = self.apply_eye_rule(&mut circuit, chunk, &eye_matches, |shelf, side, place| {
            Some(first_lines[shelf][side]? + place?)
        })?;
        circuit.release(matches)
    }

    /// Combines the lines `line(shelf, the record's side, the probe's place)` over eyes, sides and views.
    fn apply_eye_rule<D: Processor, P>(
        &self,
        circuit: &mut Circuit<'_, D>,
        Chunk { group, shelves, .. }: &Chunk<'_, P>,
        eye_matches: &D::Span,
        line: impl Fn(usize, usize, Option<usize>) -> Option<usize>,
    ) -> Result<D::Buffer, Error> {
        let rules = self.parameters.rules();
        // A pairing is a view of the person, either straight or crossed against the record.
        let crossings = if rules.sides == SideRule::Any { 2 } else { 1 };
        let mut cells = Vec::new();
        for (view, crossed) in
            (0..group.places[0].len() * crossings).map(|pairing| (pairing / crossings, pairing % crossings))
        {
            for places in &group.places {
                cells.extend((0..shelves.len()).map(|shelf| (places[view], crossed, shelf)));
            }
        }
        let [mut left, right] = [0, 1].map(|eye| {
            let lines = cells.iter().map(|&(places, crossed, shelf)| line(shelf, eye ^ crossed, places[eye]));
            circuit.device.lines(eye_matches, &lines.collect::<Vec<_>>())
        });
        let one_is_enough = circuit.device.upload(Words::from_fn(cells.len(), |index| {
            let (places, _, shelf) = cells[index];
            let two_eyed = rules.eyes == EyeRule::Both && places.iter().all(Option::is_some);
            !if two_eyed { shelves[shelf].present[0] & shelves[shelf].present[1] } else { 0 }
        }));
        // OR is AND plus XOR, so the rule only decides where the XOR is left out.
        let mut pairings = circuit.and(&left, &right)?;
        circuit.device.xor(&mut left, &right);
        circuit.device.xor_product(&mut pairings, &left, &one_is_enough);
        circuit.any(pairings, group.places.len() * shelves.len())
    }
}
