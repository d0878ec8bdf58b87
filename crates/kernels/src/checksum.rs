//! Noticing that a record in a tile has changed by itself.
//!
//! A tile is read in pieces, one for each plane and place. A lane's checksum is the sum, over the
//! pieces, of a one-to-one scramble of the sum of its words there. So any change to one word changes
//! it for certain, and it costs about one addition a word. The card's `checksums` kernel is the same.

use crate::{Kernel, LANES, Line, Secret};

/// A record is not what was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a tile fails its checksum")]
pub struct Damaged;

/// A checksum for each lane of a tile. Each stands alone, so storing one record hides nothing in another.
#[derive(Clone)]
pub struct Checksums(Secret<u32>);

/// What a piece adds to a lane's checksum, given the sum of the lane's words in it.
#[inline(always)]
fn term(piece: usize, sum: u32) -> u32 {
    let salted = sum.wrapping_add((piece as u32).wrapping_add(1).wrapping_mul(0x9e37_79b9));
    let spread = (salted ^ salted >> 16).wrapping_mul(0x7feb_352d);
    spread ^ spread >> 15
}

/// Adds one lane's words in a piece to its checksum.
#[inline]
pub(crate) fn add_words(checksum: &mut u32, piece: usize, words: &[u32]) {
    let sum = words.iter().copied().fold(0, u32::wrapping_add);
    *checksum = checksum.wrapping_add(term(piece, sum));
}

/// Adds the pieces from `first` on to every lane's checksum, given the sum of each piece's lines.
#[inline]
pub(crate) fn add_pieces(kernel: Kernel, checksums: &mut Line, first: usize, sums: &[Line]) {
    kernel.run(
        #[inline(always)]
        move || {
            // A copy, which the compiler knows to overlap nothing, and so vectorises.
            let mut totals = checksums.0;
            for (sums, piece) in sums.iter().zip(first..) {
                for (total, &sum) in totals.iter_mut().zip(&sums.0) {
                    *total = total.wrapping_add(term(piece, sum));
                }
            }
            checksums.0 = totals;
        },
    );
}

impl Checksums {
    /// Those of a tile of zeros that has this many pieces.
    pub(crate) fn of_zeros(pieces: usize) -> Self {
        let checksum = (0..pieces)
            .map(|piece| term(piece, 0))
            .fold(0, u32::wrapping_add);
        Self(Secret::from_fn(LANES, |_| checksum))
    }

    pub(crate) fn set(&mut self, lane: usize, checksum: u32) {
        self.0[lane] = checksum;
    }

    pub(crate) fn check_lane(&self, lane: usize, found: u32) -> Result<(), Damaged> {
        if self.0[lane] == found {
            Ok(())
        } else {
            Err(Damaged)
        }
    }

    /// Fails unless `found` has every lane's checksum.
    pub fn check(&self, found: &[u32; LANES]) -> Result<(), Damaged> {
        let pairs = self.0.iter().zip(found);
        match pairs.fold(0, |differences, (own, found)| differences | own ^ found) {
            0 => Ok(()),
            _ => Err(Damaged),
        }
    }
}
