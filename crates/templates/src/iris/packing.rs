//! Between bits that lie row by row, as open-iris packs them, and words that lie column by column.

use std::array::from_fn;

use veilmatch_kernels::{Kernel, Secret};
use zeroize::optimization_barrier;

use super::Layout;

const WINDOW: usize = size_of::<u64>();
/// How many squares of cells are transposed side by side.
const SQUARES: usize = 8;

#[repr(align(64))]
struct CacheAligned<T>(T);

/// How many bits move at once: the most of a cell that never straddles a byte.
fn run_bits(layout: Layout) -> usize {
    1 << layout.cell_bits().trailing_zeros().min(3)
}

/// For each word of a column, where each of its runs starts in the packed first column.
fn run_starts(layout: Layout) -> Vec<Vec<usize>> {
    let cell = layout.cell_bits();
    let run = run_bits(layout);
    let starts: Vec<_> = (0..layout.channels())
        .step_by(run)
        .map(|channel| channel / cell * layout.columns() * cell + channel % cell)
        .collect();
    starts.chunks(64 / run).map(<[_]>::to_vec).collect()
}

pub(super) fn unpack(layout: Layout, packed: &[u8]) -> Secret<u64> {
    let rows_are_whole_bytes = (layout.columns() * layout.cell_bits()).is_multiple_of(8);
    match layout.cell_bits() {
        1 if rows_are_whole_bytes => gather_squares::<64>(layout, packed),
        2 if rows_are_whole_bytes => gather_squares::<32>(layout, packed),
        4 if rows_are_whole_bytes => gather_squares::<16>(layout, packed),
        ..=8 => gather::<8>(layout, packed),
        _ => gather::<1>(layout, packed),
    }
}

pub(super) fn pack(layout: Layout, words: &[u64]) -> Secret<u8> {
    let stream = if layout.cell_bits() <= 8 {
        scatter::<8>(layout, words)
    } else {
        scatter::<1>(layout, words)
    };
    let mut packed = Secret::zeroed(layout.bytes());
    Kernel::best().update(&mut packed, &stream[..layout.bytes()], |_, byte: u8| {
        byte.reverse_bits()
    });
    packed
}

/// A window on the stream holds one run of each of `COLUMNS` neighbouring columns.
fn gather<const COLUMNS: usize>(layout: Layout, packed: &[u8]) -> Secret<u64> {
    // With the first bit lowest, a run is in the order that a word has it.
    let mut stream = Secret::<u8>::zeroed(packed.len() + WINDOW);
    Kernel::best().update(&mut stream[..packed.len()], packed, |_, byte| {
        byte.reverse_bits()
    });
    let starts = run_starts(layout);
    let run = run_bits(layout);
    let cell = layout.cell_bits();
    let mut words = Secret::zeroed(layout.columns() * starts.len());
    Kernel::best().run(
        #[inline(always)]
        || {
            for (block, words) in words.chunks_mut(COLUMNS * starts.len()).enumerate() {
                for (word, own_starts) in starts.iter().enumerate() {
                    let mut gathered = [0; COLUMNS];
                    for index in own_starts
                        .iter()
                        .rev()
                        .map(|start| start + block * COLUMNS * cell)
                    {
                        let window = window_at(&stream, index / 8) >> (index % 8);
                        for (column, bits) in gathered.iter_mut().enumerate() {
                            *bits =
                                *bits << run | window >> (column * cell % 64) & ((1 << run) - 1);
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

/// [`gather`] for the usual layouts, whose words hold exactly `CELLS` cells. A word from each of `CELLS`
/// rows is then a square of cells, and its transpose is a word for each of `CELLS` columns.
fn gather_squares<const CELLS: usize>(layout: Layout, packed: &[u8]) -> Secret<u64> {
    let row_bytes = layout.columns() * layout.cell_bits() / 8;
    let column_words = layout.channels().div_ceil(64);
    let mut words = Secret::zeroed(layout.columns() * column_words);
    Kernel::best().run(
        #[inline(always)]
        || {
            let CacheAligned(squares) = &mut CacheAligned([[0; SQUARES]; CELLS]);
            for word in 0..column_words {
                let strips = words.chunks_mut(SQUARES * CELLS * column_words);
                for (strip, columns) in strips.enumerate() {
                    for (row, windows) in (word * CELLS..layout.rows()).zip(&mut *squares) {
                        *windows = windows_at(packed, row * row_bytes + strip * SQUARES * WINDOW);
                    }
                    transpose(squares);
                    place_columns(squares, &mut columns[word..], column_words);
                    // Wiped row by row, which is quicker at this size than a call to `memset`.
                    for row in &mut *squares {
                        *row = [0; SQUARES];
                        optimization_barrier(row);
                    }
                }
            }
        },
    );
    words
}

/// The words from this byte on, each with its first bit lowest. Past the end they are zero.
#[inline(always)]
fn windows_at(packed: &[u8], start: usize) -> [u64; SQUARES] {
    let rest = &packed[start..];
    let mut bytes = match rest.first_chunk() {
        Some(whole) => *whole,
        None => padded(rest),
    };
    for byte in &mut bytes {
        *byte = byte.reverse_bits();
    }
    let windows: [u64; SQUARES] = bytemuck::cast(bytes);
    windows.map(u64::from_le)
}

#[inline(never)]
fn padded(short: &[u8]) -> [u8; SQUARES * WINDOW] {
    let mut bytes = [0; _];
    bytes[..short.len()].copy_from_slice(short);
    bytes
}

/// Swaps each square's upper right and lower left quarters, then those of every quarter, and so on.
#[inline(always)]
fn transpose<const CELLS: usize>(squares: &mut [[u64; SQUARES]; CELLS]) {
    swap_quarters::<CELLS, 32>(squares);
    swap_quarters::<CELLS, 16>(squares);
    swap_quarters::<CELLS, 8>(squares);
    swap_quarters::<CELLS, 4>(squares);
    swap_quarters::<CELLS, 2>(squares);
    swap_quarters::<CELLS, 1>(squares);
}

/// One step of [`transpose`], for quarters that are `BITS` wide. None is narrower than a cell.
#[inline(always)]
fn swap_quarters<const CELLS: usize, const BITS: usize>(squares: &mut [[u64; SQUARES]; CELLS]) {
    let rows = BITS * CELLS / 64;
    if rows == 0 {
        return;
    }
    let left_halves = u64::MAX / ((1 << BITS) + 1);
    for both in squares.chunks_exact_mut(2 * rows) {
        let (uppers, lowers) = both.split_at_mut(rows);
        for (upper, lower) in uppers.iter_mut().zip(lowers) {
            let differing: [u64; SQUARES] =
                from_fn(|square| (upper[square] >> BITS ^ lower[square]) & left_halves);
            *upper = from_fn(|square| upper[square] ^ differing[square] << BITS);
            *lower = from_fn(|square| lower[square] ^ differing[square]);
            // This has the compiler vectorise across the squares, and not across the rows.
            optimization_barrier(upper);
        }
    }
}

/// Puts the transposed squares' words `step` apart, for as many columns as there are.
/// Inlined, it would use gather instructions, which are slower than plain moves.
#[inline(never)]
fn place_columns<const CELLS: usize>(
    squares: &[[u64; SQUARES]; CELLS],
    columns: &mut [u64],
    step: usize,
) {
    for (square, columns) in (0..SQUARES).zip(columns.chunks_mut(CELLS * step)) {
        // The usual case is quicker for its known length.
        if step == 1
            && let Some(whole) = columns.as_mut_array::<CELLS>()
        {
            *whole = from_fn(|column| squares[column][square]);
            continue;
        }
        for (word, row) in columns.iter_mut().step_by(step).zip(squares) {
            *word = row[square];
        }
    }
}

#[inline(always)]
fn window_at(stream: &[u8], byte: usize) -> u64 {
    u64::from_le_bytes(*stream[byte..].first_chunk().expect("it is padded"))
}

/// Undoes [`gather`].
fn scatter<const COLUMNS: usize>(layout: Layout, words: &[u64]) -> Secret<u8> {
    let starts = run_starts(layout);
    let run = run_bits(layout);
    let cell = layout.cell_bits();
    let mut stream = Secret::<u8>::zeroed(layout.bytes() + WINDOW);
    Kernel::best().run(
        #[inline(always)]
        || {
            for (block, words) in words.chunks(COLUMNS * starts.len()).enumerate() {
                for (word, own_starts) in starts.iter().enumerate() {
                    let mut left: [u64; COLUMNS] = from_fn(|column| {
                        words
                            .get(column * starts.len() + word)
                            .copied()
                            .unwrap_or(0)
                    });
                    for index in own_starts
                        .iter()
                        .map(|start| start + block * COLUMNS * cell)
                    {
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
        for (rows, columns, cell) in (1..=18).chain([64, 70]).flat_map(|cell| {
            [
                (3, 8, cell),
                (8, 13, cell),
                (24, 1, cell),
                (67, 72, cell),
                (5, 520, cell),
            ]
        }) {
            let layout = Layout::new(rows, columns, cell).unwrap();
            let packed = Prg::from_key(&[1; 16]).uniform::<u8>(layout.bytes());
            let words = unpack(layout, &packed);
            for index in 0..layout.bits() {
                let column = index / cell % columns;
                let channel = index / cell / columns * cell + index % cell;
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
