//! Comparing people with shelves of records, down to one shared bit per person and record.

use std::ops::Range;
use std::sync::OnceLock;

use veilmatch_kernels::threads::map_on;
use veilmatch_kernels::{Correlator, LANES, Line, Probes, Scratch, Secret};
use veilmatch_templates::iris::{EyeRule, SideRule};

use crate::circuit::Circuit;
use crate::gallery::Shelf;
use crate::link::{Error, Words, closing_on_failure};
use crate::session::Session;
use crate::threshold::{self, BLOCK_LINES, Threshold};
use crate::workers::Pool;
use crate::{Parameters, PartyId, Record, Workers};

/// People whose probes share one sweep of the gallery.
const GROUP: usize = 32;
/// Comparisons that go through the threshold together: enough to make a round's fixed cost small,
/// few enough that their bit planes stay in cache.
const CHUNK_COMPARISONS: usize = 1 << 19;
/// Lets one person's scan still be split among threads.
const CHUNK_SHELVES: usize = 64;

/// A person as given and, where the rules ask for it, in a mirror.
pub(crate) type Views<'a> = Vec<&'a Record>;

pub(crate) struct Scanner {
    parameters: Parameters,
    pub correlator: Correlator,
    threshold: Threshold,
    pub workers: Workers,
    /// One for each thread. Holding it is the right to compute, which staggers the chunks in flight.
    scratch: Pool<Scratch>,
}

/// Some people, and the shelves to compare them with.
pub(crate) struct Sweep<'a> {
    pub people: &'a [Views<'a>],
    pub shelves: Vec<&'a Shelf>,
}

/// Up to [`GROUP`] people, ready to be correlated.
struct Group {
    /// One set for both sides of a record, or a set for each.
    probes: Vec<Probes>,
    /// For each person, view and eye: its place in its set.
    places: Vec<Vec<[Option<usize>; 2]>>,
}

impl Group {
    fn against(&self, side: usize) -> &Probes {
        &self.probes[side % self.probes.len()]
    }
}

impl Scanner {
    pub fn new(parameters: Parameters, workers: Workers) -> Self {
        let (layout, field) = (parameters.layout(), parameters.field());
        let shifts = parameters.rules().shifts(layout);
        let correlator =
            Correlator::new(workers.backend, field, layout.columns(), parameters.channels(), shifts)
                .expect("the field was chosen for its root of unity");
        let scratch = Pool::new((0..workers.threads.max(1)).map(|_| correlator.scratch()).collect());
        Self { parameters, correlator, threshold: Threshold::new(&parameters), workers, scratch }
    }

    fn shifts(&self) -> usize {
        self.parameters.rules().shifts(self.parameters.layout()).len()
    }

    /// For each person of each sweep, three-party XOR shares of a word for each shelf, whose bits
    /// say which of its records match.
    pub fn scan(
        &self,
        session: &mut Session<'_>,
        me: PartyId,
        sweeps: &[Sweep<'_>],
    ) -> Result<Vec<Words>, Error> {
        let parts: Vec<_> = sweeps
            .iter()
            .flat_map(|sweep| sweep.people.chunks(GROUP).map(|people| (people, &sweep.shelves)))
            .collect();
        let groups = self.workers.map(&parts, |(people, _)| self.group(me, people));

        let mut rows = Vec::new();
        let mut chunks: Vec<(&Group, &[&Shelf], _)> = Vec::new();
        let mut targets: Vec<(Range<usize>, usize)> = Vec::new();
        for (group, (people, shelves)) in groups.iter().zip(&parts) {
            let per_shelf = (group.against(0).count() + group.against(1).count()) * LANES * self.shifts();
            let step = (CHUNK_COMPARISONS / per_shelf).clamp(1, CHUNK_SHELVES);
            for (index, shelves) in shelves.chunks(step).enumerate() {
                chunks.push((group, shelves, session.ticket()));
                targets.push((rows.len()..rows.len() + people.len(), index * step));
            }
            rows.extend(people.iter().map(|_| Words::zeroed(shelves.len())));
        }

        let failure = OnceLock::new();
        let jobs = chunks.into_iter().enumerate().collect();
        let results = map_on(self.workers.chunks_in_flight, jobs, |(turn, (group, shelves, ticket))| {
            failure.get().cloned().map_or(Ok(()), Err)?;
            let circuit = Circuit::new(session.redeem(ticket), self.workers.backend, turn);
            closing_on_failure(session.link(), || self.chunk(circuit, group, shelves))
                .map_err(|error| failure.get_or_init(|| error).clone())
        });
        for (result, (people, first_shelf)) in results.into_iter().zip(targets) {
            let result = result?;
            for (words, row) in result.chunks_exact(result.len() / people.len()).zip(&mut rows[people]) {
                row[first_shelf..][..words.len()].copy_from_slice(words);
            }
        }
        Ok(rows)
    }

    fn group(&self, me: PartyId, people: &[Views<'_>]) -> Group {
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
        let lagrange = self.parameters.field().element(me.lagrange());
        Group {
            probes: sets.iter().map(|spectra| self.correlator.probes(spectra, lagrange)).collect(),
            places,
        }
    }

    /// A word for each person and shelf, person by person.
    fn chunk(&self, mut circuit: Circuit<'_>, group: &Group, shelves: &[&Shelf]) -> Result<Words, Error> {
        // Every tile that exists gets a line for each probe, and each shift repeats that row.
        let mut lines = 0;
        let mut first_line = |shelf: &Shelf, side: usize| {
            shelf.tiles[side].as_ref()?;
            lines += group.against(side).count();
            Some(lines - group.against(side).count())
        };
        let first_lines: Vec<_> =
            shelves.iter().map(|shelf| [0, 1].map(|side| first_line(shelf, side))).collect();
        if lines == 0 {
            return Ok(Words::zeroed(group.places.len() * shelves.len()));
        }
        let row = lines.next_multiple_of(BLOCK_LINES);
        let counts = self.scratch.with(|scratch| {
            let mut counts = Secret::<Line>::zeroed(self.shifts() * row);
            for (shelf, first_lines) in shelves.iter().zip(&first_lines) {
                for (side, (tile, first)) in shelf.tiles.iter().zip(first_lines).enumerate() {
                    if let (Some(tile), &Some(first)) = (tile, first) {
                        self.correlator.correlate(
                            group.against(side),
                            tile,
                            scratch,
                            &mut counts[first..],
                            row,
                        );
                    }
                }
            }
            counts
        });

        let at_each_shift = self.threshold.matches(&mut circuit, counts)?;
        let mut eye_matches = circuit.any(at_each_shift, row)?;
        threshold::order_by_line(&mut eye_matches);
        let matches = self.apply_eye_rule(&mut circuit, group, shelves, |shelf, side, place| {
            first_lines[shelf][side].zip(place).map_or(0, |(first, place)| eye_matches[first + place])
        })?;
        Ok(circuit.release(matches))
    }

    /// Combines `eye_match(shelf, the record's side, the probe's place)` over eyes, sides and views.
    fn apply_eye_rule(
        &self,
        circuit: &mut Circuit<'_>,
        group: &Group,
        shelves: &[&Shelf],
        eye_match: impl Fn(usize, usize, Option<usize>) -> u32,
    ) -> Result<Words, Error> {
        let rules = self.parameters.rules();
        // A pairing is a view of the person, either straight or crossed against the record.
        let crossings = if rules.sides == SideRule::Any { 2 } else { 1 };
        let row = group.places.len() * shelves.len();
        let len = group.places[0].len() * crossings * row;
        let locate = |index: usize| {
            let (pairing, person, shelf) = (index / row, index % row / shelves.len(), index % shelves.len());
            (group.places[person][pairing / crossings], pairing % crossings, shelf)
        };
        let [mut left, right] = [0, 1].map(|eye| {
            Words::from_fn(len, |index| {
                let (places, crossed, shelf) = locate(index);
                eye_match(shelf, eye ^ crossed, places[eye])
            })
        });
        // OR is AND plus XOR, so the rule only decides where the XOR is left out.
        let both = circuit.and(&left, &right)?;
        for (index, word) in left.iter_mut().enumerate() {
            let (places, _, shelf) = locate(index);
            let two_eyed = rules.eyes == EyeRule::Both && places.iter().all(Option::is_some);
            let needs_both = if two_eyed { shelves[shelf].present[0] & shelves[shelf].present[1] } else { 0 };
            *word = both[index] ^ (*word ^ right[index]) & !needs_both;
        }
        circuit.any(left, row)
    }
}
