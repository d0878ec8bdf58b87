//! Correlating probes with tiles, as `kernels/scan.cu` describes.

use veilmatch_kernels::device::{Device, Span};
use veilmatch_kernels::{Checksums, Field, LANES, Planes, Recipe, Secret, Tile};

use crate::memory::Finished;
use crate::{Buffer, CardSpan, Error, Queue};

/// As the kernels have them: the rows and columns of one step of a warp's product, and its words.
const BAND: usize = 32;
const STEP_COLUMNS: usize = 16;
const STEP_WORDS: usize = 512;

/// A copy of a tile on a card.
pub(crate) struct CardTile {
    words: Finished,
    checksums: Checksums,
    /// Whether the card has room to keep it. Otherwise it is for one use.
    pub may_stay: bool,
}

/// Spectra prepared on a card, with the inverse transform that follows them.
pub(crate) struct CardProbes {
    pub count: usize,
    rows: Planes<Finished>,
    inverse: Finished,
    /// How many lines each place of a tile has.
    lines: Planes<usize>,
    places: usize,
    shifts: usize,
    field: Field,
}

impl Queue {
    /// Copies a tile to the card.
    pub(crate) fn tile(&self, tile: &Tile) -> Result<CardTile, Error> {
        let words = self.write(tile.words());
        let may_stay = self.stream.call(|_| self.card.has_room()) == Some(true);
        Ok(CardTile {
            words: self.finished(words)?,
            checksums: tile.checksums().clone(),
            may_stay,
        })
    }

    /// Prepares spectra as probes, whose correlations come out multiplied by `factor`.
    pub(crate) fn probes(
        &self,
        recipe: &Recipe,
        spectra: &[&[u16]],
        factor: u16,
    ) -> Result<CardProbes, Error> {
        let field = recipe.field;
        let places = recipe.opposites[0].len();
        let shifts = recipe.inverse.len();
        let [first, second] = {
            let source = self.residues(spectra);
            [0, 1].map(|plane| {
                self.prepare(
                    field,
                    &source,
                    &recipe.opposites[plane],
                    recipe.channels[plane],
                    factor,
                )
            })
        };
        let weights: Vec<&[u16]> = recipe.inverse.iter().map(Vec::as_slice).collect();
        let inverse = self.prepare(field, &self.residues(&weights), &[0], places, 1);
        Ok(CardProbes {
            count: spectra.len(),
            rows: [self.finished(first)?, self.finished(second)?],
            inverse: self.finished(inverse)?,
            lines: recipe.channels.map(|channels| channels.div_ceil(2)),
            places,
            shifts,
            field,
        })
    }

    fn residues(&self, rows: &[&[u16]]) -> Residues {
        let width = rows.first().map_or(0, |row| row.len());
        assert!(rows.iter().all(|row| row.len() == width));
        let words = self.write(&Secret::from_bytes(Secret::concat(rows).view()));
        Residues {
            words,
            rows: rows.len(),
            width,
        }
    }

    /// One left operand for each of `starts`, from that column of every row on.
    fn prepare(
        &self,
        field: Field,
        source: &Residues,
        starts: &[usize],
        columns: usize,
        factor: u16,
    ) -> Buffer {
        assert!(source.rows == 0 || starts.iter().all(|start| start + columns <= source.width));
        let out = self.allocate(
            starts.len() * source.rows.div_ceil(BAND) * columns.div_ceil(STEP_COLUMNS) * STEP_WORDS,
        );
        let starts = self.write(&starts.iter().map(|&start| start as u32).collect::<Vec<_>>());
        let addresses = [&out, &source.words, &starts].map(|buffer| buffer.address());
        let numbers = wide([
            source.rows,
            source.width,
            columns,
            factor.into(),
            field.prime().into(),
        ]);
        // SAFETY: the assertion keeps its reads within the source.
        unsafe { self.launch("prepare", out.words(), &[&addresses[..], &numbers].concat()) };
        out
    }

    /// Correlates every probe with each tile, whose results go to the lines from the one given on.
    /// `counts` has a row of lines for each shift. It waits until that is done, so the tiles may then go.
    /// It fails if a tile is not what was stored.
    ///
    /// # Panics
    /// If the tiles or the probes are on another card.
    pub(crate) fn correlate(
        &self,
        probes: &CardProbes,
        tiles: &[(&CardTile, usize)],
        counts: &mut CardSpan,
    ) -> Result<(), veilmatch_dedup::Error> {
        assert!(
            probes.inverse.is_on(self.card)
                && tiles.iter().all(|(tile, _)| tile.words.is_on(self.card))
        );
        let CardProbes {
            count,
            lines,
            places,
            shifts,
            ..
        } = *probes;
        let pairs = places.div_ceil(2);
        let stride = counts.words() / LANES / shifts;
        let prime = probes.field.prime().into();
        let tile_words = places * (lines[0] + lines[1]) * LANES;
        assert!(
            tiles
                .iter()
                .all(|(tile, first)| tile.words.words() == tile_words && first + count <= stride)
        );
        if count == 0 || tiles.is_empty() {
            return Ok(());
        }
        let addresses: Vec<u64> = tiles.iter().map(|(tile, _)| tile.words.address()).collect();
        let first_lines: Vec<u32> = tiles.iter().map(|&(_, first)| first as u32).collect();
        let addresses = self.write(bytemuck::cast_slice(&addresses));
        let first_lines = self.write(&first_lines);

        // What lies between the two products is kept no larger than the result.
        let sum_words = 2 * pairs * count * LANES;
        let most = (counts.words() / sum_words).clamp(1, tiles.len());
        let sums = self.allocate(most * sum_words);
        let checksum_words = count.div_ceil(BAND) * LANES;
        let checksums = self.zeros(tiles.len() * checksum_words);
        for start in (0..tiles.len()).step_by(most) {
            let end = tiles.len().min(start + most);
            let taken = end - start;
            let signals = taken * count;
            for plane in 0..2 {
                let buffers = [
                    &sums[plane * pairs * signals * LANES..sums.words()],
                    &checksums[start * checksum_words..end * checksum_words],
                    &probes.rows[plane],
                    &addresses[2 * start..2 * end],
                ]
                .map(CardSpan::address);
                let in_tile = [plane * places, plane * places * lines[0], lines[plane]];
                let numbers = [taken, count, places, prime];
                let parameters = [&buffers[..], &wide(in_tile), &wide(numbers)].concat();
                let warps = taken * pairs * count.div_ceil(BAND);
                // SAFETY: the tiles have the probes' shape, and `sums` has room for this many.
                unsafe { self.launch("place_sums", warps * LANES, &parameters) };
            }
            let buffers =
                [&*counts, &probes.inverse, &sums, &first_lines[start..end]].map(CardSpan::address);
            let numbers = wide([signals, count, pairs, shifts, stride, prime]);
            let warps = signals * shifts.div_ceil(BAND);
            // SAFETY: the assertion keeps each tile's lines within a row of `counts`.
            unsafe { self.launch("invert", warps * LANES, &[&buffers[..], &numbers].concat()) };
        }

        let checksums = self.download(checksums)?;
        for ((tile, _), of_bands) in tiles.iter().zip(checksums.chunks_exact(checksum_words)) {
            for found in of_bands.as_chunks().0 {
                tile.checksums.check(found)?;
            }
        }
        Ok(())
    }
}

/// Numbers as a kernel takes them.
fn wide<const N: usize>(numbers: [usize; N]) -> [u64; N] {
    numbers.map(|number| number as u64)
}

/// Rows of residues on a card.
struct Residues {
    words: Buffer,
    rows: usize,
    width: usize,
}
