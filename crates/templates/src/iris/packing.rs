//! Between bits that lie row by row, as open-iris packs them, and words that lie column by column.

use std::array::from_fn;

use veilmatch_kernels::{Kernel, Secret};

use super::Layout;

const WINDOW: usize = size_of::<u64>();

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
    // With the first bit lowest, a run is in the order that a word has it.
    let mut stream = Secret::<u8>::zeroed(packed.len() + WINDOW);
    Kernel::best().update(&mut stream[..packed.len()], packed, |_, byte| {
        byte.reverse_bits()
    });
    let rows_are_whole_bytes = (layout.columns() * layout.cell_bits()).is_multiple_of(8);
    match layout.cell_bits() {
        1 if rows_are_whole_bytes => gather_cells::<64>(layout, &stream),
        2 if rows_are_whole_bytes => gather_cells::<32>(layout, &stream),
        4 if rows_are_whole_bytes => gather_cells::<16>(layout, &stream),
        ..=8 => gather::<8>(layout, &stream),
        _ => gather::<1>(layout, &stream),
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
fn gather<const COLUMNS: usize>(layout: Layout, stream: &[u8]) -> Secret<u64> {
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
                        let window = window_at(stream, index / 8) >> (index % 8);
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

/// [`gather`] for the usual layouts, whose windows hold exactly `CELLS` cells. Every shift is then a constant.
fn gather_cells<const CELLS: usize>(layout: Layout, stream: &[u8]) -> Secret<u64> {
    let row_bytes = layout.columns() * layout.cell_bits() / 8;
    let column_words = layout.channels().div_ceil(64);
    let mut words = Secret::zeroed(layout.columns() * column_words);
    Kernel::best().run(
        #[inline(always)]
        || {
            let cell = 64 / CELLS;
            for word in 0..column_words {
                let rows = word * CELLS..layout.rows().min((word + 1) * CELLS);
                for (block, columns) in words.chunks_mut(CELLS * column_words).enumerate() {
                    let mut gathered = [0; CELLS];
                    for row in rows.clone().rev() {
                        let window = window_at(stream, row * row_bytes + block * WINDOW);
                        for (column, bits) in gathered.iter_mut().enumerate() {
                            *bits = *bits << cell | window >> (column * cell) & ((1 << cell) - 1);
                        }
                    }
                    if let Ok(whole) = <&mut [u64; CELLS]>::try_from(&mut *columns)
                        && column_words == 1
                    {
                        *whole = gathered;
                        continue;
                    }
                    for (column, &bits) in columns.chunks_mut(column_words).zip(&gathered) {
                        column[word] = bits;
                    }
                }
            }
        },
    );
    words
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
        for (rows, columns, cell) in (1..=18)
            .chain([64, 70])
            .flat_map(|cell| [(3, 8, cell), (8, 13, cell), (24, 1, cell), (67, 72, cell)])
        {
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
