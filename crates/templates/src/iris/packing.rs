//! Between bits that lie row by row, as open-iris packs them, and words that lie column by column.

use veilmatch_kernels::Secret;

use super::Layout;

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
    let (starts, run) = (run_starts(layout), run_bits(layout));
    // With the first bit lowest, a run is in the order that a word has it.
    let reversed = Secret::from_fn(packed.len(), |index| packed[index].reverse_bits());
    let mut words = Secret::zeroed(layout.columns() * starts.len());
    for (column, words) in words.chunks_exact_mut(starts.len()).enumerate() {
        for (word, starts) in words.iter_mut().zip(&starts) {
            *word = starts.iter().rfold(0, |word: u64, start| {
                let index = start + column * layout.cell_bits();
                word << run | u64::from(reversed[index / 8]) >> (index % 8) & ((1 << run) - 1)
            });
        }
    }
    words
}

pub(super) fn pack(layout: Layout, words: &[u64]) -> Secret<u8> {
    let (starts, run) = (run_starts(layout), run_bits(layout));
    let mut packed = Secret::<u8>::zeroed(layout.bytes());
    for (column, words) in words.chunks_exact(starts.len()).enumerate() {
        for (&word, starts) in words.iter().zip(&starts) {
            starts.iter().fold(word, |word, start| {
                let index = start + column * layout.cell_bits();
                packed[index / 8] |= ((word & ((1 << run) - 1)) << (index % 8)) as u8;
                word >> run
            });
        }
    }
    packed.iter_mut().for_each(|byte| *byte = byte.reverse_bits());
    packed
}
