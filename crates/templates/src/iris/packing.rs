//! Between bits that lie row by row, as open-iris packs them, and words that lie column by column.

use std::array::from_fn;

use veilmatch_kernels::{Backend, Secret};

use super::Layout;

const WINDOW: usize = size_of::<u64>();
/// How many squares of cells are transposed at once.
const SQUARES: usize = 8;

/// How many bits move at once: the most of a cell that never straddles a byte.
fn run_bits(layout: Layout) -> usize {
    1 << layout.cell_bits().trailing_zeros().min(3)
}

/// For each word of a column, where each of its runs starts in the packed first column.
fn run_starts(layout: Layout) -> Vec<Vec<usize>> {
    let (cell, run) = (layout.cell_bits(), run_bits(layout));
    let starts: Vec<_> = (0..layout.channels())
        .step_by(run)
        .map(|channel| channel / cell * layout.columns() * cell + channel % cell)
        .collect();
    starts.chunks(64 / run).map(<[_]>::to_vec).collect()
}

pub(super) fn unpack(layout: Layout, packed: &[u8]) -> Secret<u64> {
    if (layout.columns() * layout.cell_bits()).is_multiple_of(8) {
        match layout.cell_bits() {
            1 => return transpose::<64>(layout, packed),
            2 => return transpose::<32>(layout, packed),
            4 => return transpose::<16>(layout, packed),
            8 => return transpose::<8>(layout, packed),
            _ => {}
        }
    }
    // With the first bit lowest, a run is in the order that a word has it.
    let mut stream = Secret::<u8>::zeroed(packed.len() + WINDOW);
    Backend::best().update(&mut stream[..packed.len()], packed, |_, byte| byte.reverse_bits());
    if layout.cell_bits() <= 8 { gather::<8>(layout, &stream) } else { gather::<1>(layout, &stream) }
}

pub(super) fn pack(layout: Layout, words: &[u64]) -> Secret<u8> {
    let stream =
        if layout.cell_bits() <= 8 { scatter::<8>(layout, words) } else { scatter::<1>(layout, words) };
    let mut packed = Secret::zeroed(layout.bytes());
    Backend::best().update(&mut packed, &stream[..layout.bytes()], |_, byte: u8| byte.reverse_bits());
    packed
}

/// For rows of whole bytes, with `SIDE` cells to a word. A word from each of `SIDE` rows makes a square
/// of cells, whose transpose is a word for each of `SIDE` columns. A vector holds a row of several squares.
fn transpose<const SIDE: usize>(layout: Layout, packed: &[u8]) -> Secret<u64> {
    let row_bytes = layout.columns() * layout.cell_bits() / 8;
    let column_words = layout.channels().div_ceil(64);
    let mut words = Secret::zeroed(layout.columns() * column_words);
    let mut squares = [[0u64; SQUARES]; SIDE];
    Backend::best().run(
        #[inline(always)]
        || {
            for (word, rows) in packed.chunks(SIDE * row_bytes).enumerate() {
                for (strip, columns) in words.chunks_mut(SQUARES * SIDE * column_words).enumerate() {
                    let start = strip * SQUARES * WINDOW;
                    squares = [[0; SQUARES]; SIDE];
                    for (vector, row) in squares.iter_mut().zip(rows.chunks_exact(row_bytes)) {
                        let part = &row[start..row_bytes.min(start + SQUARES * WINDOW)];
                        bytemuck::bytes_of_mut(vector)[..part.len()].copy_from_slice(part);
                    }
                    for bits in squares.as_flattened_mut() {
                        *bits = u64::from_be(*bits).reverse_bits();
                    }
                    swap_corners::<SIDE, 32>(&mut squares);
                    swap_corners::<SIDE, 16>(&mut squares);
                    swap_corners::<SIDE, 8>(&mut squares);
                    swap_corners::<SIDE, 4>(&mut squares);
                    swap_corners::<SIDE, 2>(&mut squares);
                    swap_corners::<SIDE, 1>(&mut squares);
                    for (square, columns) in (0..SQUARES).zip(columns.chunks_mut(SIDE * column_words)) {
                        for (column, vector) in columns.chunks_exact_mut(column_words).zip(&squares) {
                            column[word] = vector[square];
                        }
                    }
                }
            }
        },
    );
    squares = [[0; SQUARES]; SIDE];
    zeroize::optimization_barrier(&squares);
    words
}

/// In every block of `2 * HALF` cells each way, swaps the two corners that are off the diagonal.
#[inline(always)]
fn swap_corners<const SIDE: usize, const HALF: usize>(squares: &mut [[u64; SQUARES]; SIDE]) {
    if HALF >= SIDE {
        return;
    }
    let shift = HALF * (64 / SIDE);
    let first_halves = u64::MAX / ((1 << shift) + 1);
    for block in squares.chunks_exact_mut(2 * HALF) {
        let (upper, lower) = block.split_at_mut(HALF);
        for (upper, lower) in upper.as_flattened_mut().iter_mut().zip(lower.as_flattened_mut()) {
            let change = (*upper >> shift ^ *lower) & first_halves;
            *upper ^= change << shift;
            *lower ^= change;
        }
    }
}

/// A window on the stream holds one run of each of `COLUMNS` neighbouring columns.
fn gather<const COLUMNS: usize>(layout: Layout, stream: &[u8]) -> Secret<u64> {
    let (starts, run, cell) = (run_starts(layout), run_bits(layout), layout.cell_bits());
    let mut words = Secret::zeroed(layout.columns() * starts.len());
    Backend::best().run(
        #[inline(always)]
        || {
            for (block, words) in words.chunks_mut(COLUMNS * starts.len()).enumerate() {
                for (word, own_starts) in starts.iter().enumerate() {
                    let mut gathered = [0; COLUMNS];
                    for index in own_starts.iter().rev().map(|start| start + block * COLUMNS * cell) {
                        let window =
                            u64::from_le_bytes(*stream[index / 8..].first_chunk().expect("it is padded"))
                                >> (index % 8);
                        for (column, bits) in gathered.iter_mut().enumerate() {
                            *bits = *bits << run | window >> (column * cell % 64) & ((1 << run) - 1);
                        }
                    }
                    words
                        .chunks_exact_mut(starts.len())
                        .zip(gathered)
                        .for_each(|(column, bits)| column[word] = bits);
                }
            }
        },
    );
    words
}

/// Undoes [`gather`].
fn scatter<const COLUMNS: usize>(layout: Layout, words: &[u64]) -> Secret<u8> {
    let (starts, run, cell) = (run_starts(layout), run_bits(layout), layout.cell_bits());
    let mut stream = Secret::<u8>::zeroed(layout.bytes() + WINDOW);
    Backend::best().run(
        #[inline(always)]
        || {
            for (block, words) in words.chunks(COLUMNS * starts.len()).enumerate() {
                for (word, own_starts) in starts.iter().enumerate() {
                    let mut left: [u64; COLUMNS] =
                        from_fn(|column| words.get(column * starts.len() + word).copied().unwrap_or(0));
                    for index in own_starts.iter().map(|start| start + block * COLUMNS * cell) {
                        let mut window = 0;
                        for (column, bits) in left.iter_mut().enumerate() {
                            window |= (*bits & ((1 << run) - 1)) << (column * cell % 64);
                            *bits >>= run;
                        }
                        let bytes = stream[index / 8..].first_chunk_mut().expect("it is padded");
                        *bytes = (u64::from_le_bytes(*bytes) | window << (index % 8)).to_le_bytes();
                    }
                }
            }
        },
    );
    stream
}

#[cfg(test)]
mod tests {
    use veilmatch_kernels::Prg;

    use super::*;

    #[test]
    fn every_bit_goes_where_its_row_column_and_cell_say_and_comes_back() {
        for (rows, columns, cell) in (1..=18)
            .chain([64, 70])
            .flat_map(|cell| [(3, 8, cell), (8, 13, cell), (24, 1, cell), (67, 520, cell)])
        {
            let layout = Layout::new(rows, columns, cell).unwrap();
            let packed = Prg::from_key(&[1; 16]).uniform::<u8>(layout.bytes());
            let words = unpack(layout, &packed);
            for index in 0..layout.bits() {
                let (column, channel) =
                    (index / cell % columns, index / cell / columns * cell + index % cell);
                let word = words[column * layout.channels().div_ceil(64) + channel / 64];
                assert_eq!(
                    word >> (channel % 64) & 1 == 1,
                    packed[index / 8] << (index % 8) >= 0x80,
                    "{layout}"
                );
            }
            assert_eq!(*pack(layout, &words), *packed, "{layout}");
        }
    }
}
