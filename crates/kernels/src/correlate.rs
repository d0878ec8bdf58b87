//! Cyclic correlation of many probes with many records, by number-theoretic transform.
//!
//! A signal is two planes of `[column][channel]` residues, and its spectrum has the same shape with
//! frequencies for columns. Correlating costs one multiplication per stored element, and then an
//! inverse transform at the wanted shifts alone. That runs in two stages: frequency
//! `group + groups · k` contributes to shift `r` by a factor that splits into one in `k` and
//! `r mod radix`, and one in `group` and `r`.

use std::ops::Range;
use std::sync::Arc;

use crate::arena::{Arena, Block};
use crate::checksum::{self, Checksums, Damaged};
use crate::product::{Form, Multiplier, Rows, Steps};
use crate::{Field, Kernel, LANES, Line, Secret};

/// One value for each of a signal's two planes.
pub type Planes<T> = [T; 2];

/// Probes handled at a time, so that their intermediate results stay in the second-level cache.
const PROBE_BLOCK: usize = 32;

/// Transforms and correlates signals of one shape.
pub struct Correlator {
    kernel: Kernel,
    field: Field,
    multiplier: Multiplier,
    columns: usize,
    channels: Planes<usize>,
    shifts: Range<isize>,
    /// Of a root of unity.
    powers: Vec<u16>,
    radix: usize,
    groups: usize,
    forward: Rows,
    first_stage: Rows,
    /// For each row of the first stage, a row for each shift that uses it.
    second_stage: Vec<Rows>,
    tiles: Arc<Arena>,
}

/// The spectra of [`LANES`] records, interleaved in the order that a scan reads them.
pub struct Tile {
    lines: Block,
    pub(crate) checksums: Checksums,
}

/// A correlation as two plain matrix products. A tile is, for each plane and place, a line for each
/// pair of channels, in centred residues.
pub struct Recipe {
    /// The field.
    pub field: Field,
    /// How many channels each plane has.
    pub channels: Planes<usize>,
    /// For each plane and place, where the channels that meet it start in a probe's spectrum.
    pub opposites: Planes<Vec<usize>>,
    /// For each shift, the weight of each place's sum over the channels.
    pub inverse: Vec<Vec<u16>>,
}

/// Spectra prepared for correlating with tiles.
pub struct Probes {
    count: usize,
    blocks: Vec<Planes<Rows>>,
}

/// Working memory for one thread's correlations.
pub struct Scratch {
    products: Secret<Line>,
    partial: Secret<Line>,
    /// For each place of a group, the sum of its lines.
    line_sums: Secret<[Line; 2]>,
    /// One line: the checksums of what has been read of the tile.
    read: Secret<Line>,
}

impl Correlator {
    /// A correlator for up to `columns` consecutive `shifts`. None if `columns` does not divide
    /// the prime less one.
    pub fn new(
        kernel: Kernel,
        field: Field,
        columns: usize,
        channels: Planes<usize>,
        shifts: Range<isize>,
    ) -> Option<Self> {
        assert!((1..=columns).contains(&shifts.len()) && !channels.contains(&0));
        let root = field.root_of_unity(columns)?;
        let powers: Vec<u16> = (0..columns)
            .map(|exponent| field.pow(root, exponent))
            .collect();
        let inverse_power = |shift: usize, frequency| {
            inverse_power(&powers, shifts.start + shift as isize, frequency)
        };
        let radix = cheapest_radix(columns, channels[0].div_ceil(2), shifts.len());
        let groups = columns / radix;
        let classes = radix.min(shifts.len());
        let multiplier = Multiplier::new(kernel, field);
        let second_stage = |class: usize| {
            let height = (shifts.len() - class).div_ceil(radix);
            multiplier.table(height, groups, |row, group| {
                inverse_power(class + row * radix, group)
            })
        };
        Some(Self {
            forward: multiplier.table(columns, columns, |frequency, column| {
                powers[frequency * column % columns]
            }),
            first_stage: multiplier
                .table(classes, radix, |class, k| inverse_power(class, groups * k)),
            second_stage: (0..classes).map(second_stage).collect(),
            tiles: Arena::new(columns * (channels[0].div_ceil(2) + channels[1].div_ceil(2))),
            kernel,
            field,
            multiplier,
            columns,
            channels,
            shifts,
            powers,
            radix,
            groups,
        })
    }

    /// The number of residues in a signal or a spectrum.
    pub fn signal_len(&self) -> usize {
        self.columns * (self.channels[0] + self.channels[1])
    }

    /// The spectrum of `signal`.
    pub fn transform(&self, signal: &[u16]) -> Secret<u16> {
        assert_eq!(signal.len(), self.signal_len());
        let field = self.field;
        let pairs = self.columns.div_ceil(2);
        let mut spectrum = Secret::zeroed(signal.len());
        let mut result = Secret::<Line>::zeroed(self.columns);
        for (plane, channels) in self.channels.into_iter().enumerate() {
            // One product takes the even channels of a run and the other the odd ones.
            for first in (0..channels).step_by(2 * LANES) {
                let run = |column: usize| {
                    let all = self.column(plane, column);
                    all.start + first..all.end.min(all.start + first + 2 * LANES)
                };
                let mut lines = Secret::<Line>::zeroed(2 * pairs);
                let (even, odd) = lines.split_at_mut(pairs);
                let mut staged = Secret::<Line>::zeroed(2 * pairs);
                for (column, line) in staged.iter_mut().enumerate().take(self.columns) {
                    let halves = &mut bytemuck::cast_slice_mut(&mut line.0)[..run(column).len()];
                    self.kernel
                        .update(halves, &signal[run(column)], |_, value| field.centre(value));
                }
                for (pair, columns) in staged.as_chunks::<2>().0.iter().enumerate() {
                    self.kernel.combine(
                        &mut even[pair].0,
                        &columns[0].0,
                        &columns[1].0,
                        |_, a, b| a & 0xffff | b << 16,
                    );
                    self.kernel.combine(
                        &mut odd[pair].0,
                        &columns[0].0,
                        &columns[1].0,
                        |_, a, b| a >> 16 | b & !0xffff,
                    );
                }
                self.multiplier.multiply(
                    &self.forward,
                    [(0, even), (0, odd)],
                    Form::Reduced,
                    &mut result,
                    Steps::once(1),
                    None,
                );
                for (frequency, line) in result.iter().enumerate() {
                    spectrum[run(frequency)]
                        .copy_from_slice(&bytemuck::cast_slice(&line.0)[..run(frequency).len()]);
                }
            }
        }
        spectrum
    }

    /// The size of a tile.
    pub fn tile_bytes(&self) -> usize {
        self.lines(1, self.columns - 1).end * size_of::<Line>()
    }

    /// A tile of all-zero spectra.
    pub fn tile(&self) -> Tile {
        Tile {
            lines: self.tiles.block(),
            checksums: Checksums::of_zeros(2 * self.columns),
        }
    }

    /// Replaces the records in some lanes of a tile. Together, they take one pass over it.
    pub fn store(&self, tile: &mut Tile, spectra: &[(usize, &[u16])]) {
        let field = self.field;
        let mut centred = self
            .channels
            .map(|channels| Secret::<u32>::zeroed(spectra.len() * channels.div_ceil(2)));
        let mut checksums = Secret::<u32>::zeroed(spectra.len());
        for (plane, place) in self.places() {
            let column = self.column(plane, self.frequency(place));
            let lines = &mut tile.lines[self.lines(plane, place)];
            // Every record is read before any is used, so that the waits for memory overlap.
            let rows = centred[plane].chunks_exact_mut(lines.len());
            self.kernel.run(
                #[inline(always)]
                move || {
                    for (row, (_, spectrum)) in rows.zip(spectra) {
                        let halves: &mut [u16] = bytemuck::cast_slice_mut(row);
                        for (half, &value) in halves.iter_mut().zip(&spectrum[column.clone()]) {
                            *half = field.centre(value);
                        }
                    }
                },
            );
            let rows = centred[plane].chunks_exact(lines.len());
            for ((row, &(lane, _)), checksum) in rows.zip(spectra).zip(checksums.iter_mut()) {
                for (line, &pair) in lines.iter_mut().zip(row) {
                    line.0[lane] = pair;
                }
                checksum::add_words(checksum, self.piece(plane, place), row);
            }
        }
        for (&(lane, _), &checksum) in spectra.iter().zip(checksums.iter()) {
            tile.checksums.set(lane, checksum);
        }
    }

    /// The spectra of the records in some lanes of a tile, if they are what was stored.
    pub fn load(&self, tile: &Tile, lanes: &[usize]) -> Result<Vec<Secret<u16>>, Damaged> {
        let field = self.field;
        let mut spectra = vec![Secret::zeroed(self.signal_len()); lanes.len()];
        let mut centred = self
            .channels
            .map(|channels| Secret::<u32>::zeroed(channels.div_ceil(2)));
        let mut checksums = Secret::<u32>::zeroed(lanes.len());
        for (plane, place) in self.places() {
            let column = self.column(plane, self.frequency(place));
            let lines = &tile.lines[self.lines(plane, place)];
            for ((&lane, spectrum), checksum) in
                lanes.iter().zip(&mut spectra).zip(checksums.iter_mut())
            {
                centred[plane]
                    .iter_mut()
                    .zip(lines)
                    .for_each(|(pair, line)| *pair = line.0[lane]);
                checksum::add_words(checksum, self.piece(plane, place), &centred[plane]);
                let halves = &centred[plane].view()[..column.len()];
                self.kernel
                    .update(&mut spectrum[column.clone()], halves, |_, half| {
                        field.uncentre(half)
                    });
            }
        }
        for (&lane, &checksum) in lanes.iter().zip(checksums.iter()) {
            tile.checksums.check_lane(lane, checksum)?;
        }
        Ok(spectra)
    }

    /// Prepares spectra as probes, whose correlations come out multiplied by `factor`.
    pub fn probes(&self, spectra: &[&[u16]], factor: u16) -> Probes {
        let factor = self
            .field
            .mul(factor, self.field.inverse(self.columns as u16));
        let prepare = |block: &[&[u16]], plane: usize| {
            let mut rows =
                self.multiplier
                    .rows(self.columns, [block.len(), self.channels[plane]], factor);
            for place in 0..self.columns {
                let opposite = self.opposite(plane, place);
                self.multiplier.set(
                    &mut rows,
                    place,
                    block.iter().map(|spectrum| &spectrum[opposite.clone()]),
                );
            }
            rows
        };
        let blocks = spectra
            .chunks(PROBE_BLOCK)
            .map(|block| [0, 1].map(|plane| prepare(block, plane)));
        Probes {
            count: spectra.len(),
            blocks: blocks.collect(),
        }
    }

    /// What another device needs to give the results of [`Self::correlate`] from the same tiles.
    pub fn recipe(&self) -> Recipe {
        let field = self.field;
        let places = 0..self.columns;
        let scale = field.inverse(self.columns as u16);
        let weight = |shift, place| {
            field.mul(
                inverse_power(&self.powers, shift, self.frequency(place)),
                scale,
            )
        };
        Recipe {
            field,
            channels: self.channels,
            opposites: [0, 1].map(|plane| {
                places
                    .clone()
                    .map(|place| self.opposite(plane, place).start)
                    .collect()
            }),
            inverse: self
                .shifts
                .clone()
                .map(|shift| places.clone().map(|place| weight(shift, place)).collect())
                .collect(),
        }
    }

    /// Working memory for [`Self::correlate`].
    pub fn scratch(&self) -> Scratch {
        Scratch {
            products: Secret::zeroed(PROBE_BLOCK * 2 * self.radix.div_ceil(2)),
            partial: Secret::zeroed(
                PROBE_BLOCK * 2 * self.second_stage.len() * self.groups.div_ceil(2),
            ),
            line_sums: Secret::zeroed(self.radix.div_ceil(2)),
            read: Secret::zeroed(1),
        }
    }

    /// Correlates every probe with every record of a tile. `out[shift · stride + probe]` gets, for
    /// each record, the two planes' sums of `probe[column - shift] · record[column]`. It fails if
    /// what it read is not what was stored.
    pub fn correlate(
        &self,
        probes: &Probes,
        tile: &Tile,
        scratch: &mut Scratch,
        out: &mut [[u32; LANES]],
        stride: usize,
    ) -> Result<(), Damaged> {
        let group_pairs = self.groups.div_ceil(2);
        for (block, first) in probes.blocks.iter().zip((0..).step_by(PROBE_BLOCK)) {
            let count = PROBE_BLOCK.min(probes.count - first);
            // The last reading vouches for those before it.
            let is_last = first + count == probes.count;
            scratch.read.view_mut::<u32>().fill(0);
            for (plane, rows) in block.iter().enumerate() {
                self.partial_inverses(plane, rows, count, tile, scratch, is_last);
            }
            if is_last {
                tile.checksums.check(&scratch.read[0].0)?;
            }
            for (class, rows) in self.second_stage.iter().enumerate() {
                let partial = |plane| (0, &scratch.partial[self.partial_at(plane, class, count)..]);
                let steps = Steps {
                    repeats: count,
                    input: group_pairs,
                    output: 1,
                    row: self.radix * stride,
                };
                self.multiplier.multiply(
                    rows,
                    [partial(0), partial(1)],
                    Form::Reduced,
                    &mut out[class * stride + first..],
                    steps,
                    None,
                );
            }
        }
        Ok(())
    }

    /// Multiplies one plane of a block of probes with a tile, and runs the inverse's first stage.
    fn partial_inverses(
        &self,
        plane: usize,
        probes: &Rows,
        count: usize,
        tile: &Tile,
        scratch: &mut Scratch,
        with_checksums: bool,
    ) {
        let radix_pairs = self.radix.div_ceil(2);
        let group_pairs = self.groups.div_ceil(2);
        for group_pair in 0..group_pairs {
            // An odd last group, or frequency, is paired with stale or repeated values that the
            // next stage multiplies by zero.
            for group in 2 * group_pair..self.groups.min(2 * group_pair + 2) {
                for pair in 0..radix_pairs {
                    let product = |k: usize| {
                        let place = group * self.radix + k.min(self.radix - 1);
                        (place, &tile.lines[self.lines(plane, place)])
                    };
                    let out = &mut scratch.products[group % 2 * radix_pairs + pair..];
                    self.multiplier.multiply(
                        probes,
                        [product(2 * pair), product(2 * pair + 1)],
                        Form::Small,
                        out,
                        Steps::once(2 * radix_pairs),
                        with_checksums.then(|| &mut scratch.line_sums[pair]),
                    );
                }
                if with_checksums {
                    let sums = &scratch.line_sums.as_flattened()[..self.radix];
                    let first = self.piece(plane, group * self.radix);
                    checksum::add_pieces(self.kernel, &mut scratch.read[0], first, sums);
                }
            }
            let even = &scratch.products[..];
            let odd = &scratch.products[radix_pairs..];
            let steps = Steps {
                repeats: count,
                input: 2 * radix_pairs,
                output: group_pairs,
                row: count * group_pairs,
            };
            let out = &mut scratch.partial[self.partial_at(plane, 0, count) + group_pair..];
            self.multiplier.multiply(
                &self.first_stage,
                [(0, even), (0, odd)],
                Form::Small,
                out,
                steps,
                None,
            );
        }
    }

    /// The first stage's results lie by plane, class of shift, probe and pair of groups.
    fn partial_at(&self, plane: usize, class: usize, probes: usize) -> usize {
        (plane * self.second_stage.len() + class) * probes * self.groups.div_ceil(2)
    }

    /// Every plane and place of a tile. Places order the frequencies group by group.
    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..2).flat_map(|plane| (0..self.columns).map(move |place| (plane, place)))
    }

    fn piece(&self, plane: usize, place: usize) -> usize {
        plane * self.columns + place
    }

    fn frequency(&self, place: usize) -> usize {
        place / self.radix + place % self.radix * self.groups
    }

    /// The channels of a probe that meet one place of a tile.
    fn opposite(&self, plane: usize, place: usize) -> Range<usize> {
        self.column(plane, (self.columns - self.frequency(place)) % self.columns)
    }

    /// Where a signal keeps one column's channels.
    fn column(&self, plane: usize, column: usize) -> Range<usize> {
        span(self.channels, self.columns, plane, column)
    }

    /// Where a tile keeps one place's channels.
    fn lines(&self, plane: usize, place: usize) -> Range<usize> {
        span(
            self.channels.map(|channels| channels.div_ceil(2)),
            self.columns,
            plane,
            place,
        )
    }
}

impl Tile {
    /// The tile as it lies in memory.
    pub fn words(&self) -> &[u32] {
        bytemuck::cast_slice(&self.lines)
    }

    /// What the checksums of [`Self::words`] must be.
    pub fn checksums(&self) -> &Checksums {
        &self.checksums
    }

    /// The mutable form of [`Self::words`]. The checksums stay as they are, so a change is damage.
    pub fn words_mut(&mut self) -> &mut [u32] {
        bytemuck::cast_slice_mut(&mut self.lines)
    }
}

fn inverse_power(powers: &[u16], shift: isize, frequency: usize) -> u16 {
    powers[(-shift * frequency as isize).rem_euclid(powers.len() as isize) as usize]
}

fn span(widths: Planes<usize>, columns: usize, plane: usize, column: usize) -> Range<usize> {
    let start = plane * columns * widths[0] + column * widths[plane];
    start..start + widths[plane]
}

/// The divisor of `columns` that makes a correlation cheapest.
fn cheapest_radix(columns: usize, channel_pairs: usize, shifts: usize) -> usize {
    // Finishing a sum costs about as much as four multiply-adds.
    let sums = |count: usize, pairs: usize| count * (pairs + 4);
    let cost = |&radix: &usize| {
        let groups = columns / radix;
        sums(groups * radix.next_multiple_of(2), channel_pairs)
            + sums(
                groups.next_multiple_of(2) * radix.min(shifts),
                radix.div_ceil(2),
            )
            + sums(shifts, groups.div_ceil(2))
    };
    (1..=columns)
        .filter(|&radix| columns.is_multiple_of(radix))
        .min_by_key(cost)
        .unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Prg;

    #[test]
    fn every_flipped_bit_is_noticed_and_only_storing_its_own_lane_clears_it() {
        let mut prg = Prg::from_key(&[5; 16]);
        // Odd and even columns, channels that leave padding, and one block of probes or two.
        let shapes = [(53, 13, [3, 1], 1), (17, 4, [2, 2], PROBE_BLOCK + 1)];
        let every_band = [2, 3, 4, 5, 9].map(|count| (17, 1, [3, 1], count));
        for (prime, columns, channels, count) in shapes.into_iter().chain(every_band) {
            for kernel in Kernel::available() {
                let field = Field::new(prime).unwrap();
                let correlator = Correlator::new(kernel, field, columns, channels, 0..1).unwrap();
                let record = prg.below(prime, correlator.signal_len());
                let probes = correlator.probes(&vec![&record[..]; count], 1);
                let mut scratch = correlator.scratch();
                let mut out = vec![[0; LANES]; count];
                let mut scan = |tile: &Tile| {
                    correlator.correlate(&probes, tile, &mut scratch, &mut out, count)
                };
                let mut tile = correlator.tile();
                for word in 0..tile.words().len() {
                    let lane = word % LANES;
                    let neighbour = (lane + 1) % LANES;
                    for bit in 0..32 {
                        tile.words_mut()[word] ^= 1 << bit;
                        correlator.store(&mut tile, &[(neighbour, &record)]);
                        assert_eq!(
                            scan(&tile),
                            Err(Damaged),
                            "{kernel}, word {word}, bit {bit}"
                        );
                        assert!(correlator.load(&tile, &[neighbour, lane]).is_err());
                        correlator.store(&mut tile, &[(lane, &record)]);
                    }
                    assert_eq!(scan(&tile), Ok(()));
                }
            }
        }
    }

    #[test]
    fn correlations_equal_the_direct_sums() {
        let mut prg = Prg::from_key(&[4; 16]);
        let shapes = [
            (25601, 200, [64, 32], -15..16, 2),
            (36097, 256, [5, 5], -15..16, 1),
            (65521, 15, [131, 67], -7..8, PROBE_BLOCK + 1),
            (53, 13, [3, 1], -2..3, 2 * PROBE_BLOCK),
            (17, 8, [1, 1], -4..4, 3),
            (17, 1, [8, 4], 0..1, 3),
            (2689, 128, [4, 2], 0..1, 5),
        ];
        for (prime, columns, channels, shifts, count) in shapes {
            let field = Field::new(prime).unwrap();
            let len = columns * (channels[0] + channels[1]);
            let probes: Vec<_> = (0..count).map(|_| prg.below(prime, len)).collect();
            let records = [0, 9, LANES - 1].map(|lane| (lane, prg.below(prime, len)));
            for kernel in Kernel::available() {
                let correlator =
                    Correlator::new(kernel, field, columns, channels, shifts.clone()).unwrap();
                let mut tile = correlator.tile();
                for (lane, record) in &records {
                    correlator.store(&mut tile, &[(*lane, &correlator.transform(record))]);
                    assert_eq!(
                        *correlator.load(&tile, &[*lane]).unwrap()[0],
                        *correlator.transform(record)
                    );
                }
                let spectra: Vec<_> = probes
                    .iter()
                    .map(|probe| correlator.transform(probe))
                    .collect();
                let prepared = correlator.probes(
                    &spectra
                        .iter()
                        .map(|spectrum| &**spectrum)
                        .collect::<Vec<_>>(),
                    3,
                );
                let mut out = vec![[0; LANES]; shifts.len() * count];
                correlator
                    .correlate(&prepared, &tile, &mut correlator.scratch(), &mut out, count)
                    .unwrap();

                for (index, line) in out.iter().enumerate() {
                    let shift = shifts.start + (index / count) as isize;
                    let probe = &probes[index % count];
                    for (lane, record) in &records {
                        let direct = [0, 1].map(|plane| {
                            let terms = (0..columns).flat_map(|column| {
                                let from =
                                    (column as isize - shift).rem_euclid(columns as isize) as usize;
                                probe[correlator.column(plane, from)]
                                    .iter()
                                    .zip(&record[correlator.column(plane, column)])
                            });
                            field.element(
                                3 * terms
                                    .map(|(&a, &b)| i64::from(a) * i64::from(b))
                                    .sum::<i64>(),
                            )
                        });
                        assert_eq!(
                            line[*lane],
                            bytemuck::cast(direct),
                            "{kernel}, {columns} columns"
                        );
                    }
                    assert_eq!(line[1], 0, "an empty lane");
                }
            }
        }
    }
}
