//! Whom a duplicate matches, in a few kilobytes that do not grow with the gallery.
//!
//! It is an invertible Bloom filter. Each record makes a *cell* of a check, its slot and its id, and that
//! cell, times the record's shared bit, is XORed into one place in each of four rows. The reader takes
//! out any cell whose check fits, and repeats until the table is empty.

use veilmatch_kernels::LANES;
use veilmatch_mpc::{Error, Message, Wire, XorShare};

use crate::{Gallery, Listing};

const ROWS: usize = 4;
/// In each row.
const PLACES: usize = 32;
const FOLDED_PLACES: usize = 8;
/// A table starts with two words for the salt of its checks, and one for the places in a row.
const HEAD_WORDS: usize = 3;
/// A cell has a word for its check, a word for its slot, and a byte for its id's length.
const CELL_HEAD_BYTES: usize = 9;
/// The slots whose cells are made at a time, so that they stay in the cache.
const PIECE: usize = 1 << 12;
/// The slots between two messages, which show that a party is at work.
const BETWEEN_MESSAGES: usize = 1 << 18;

/// The ids that matched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shortlist {
    /// In slot order.
    pub ids: Vec<String>,
    /// Whether that is all of them. Up to ten, it is false for one list in 20,000, and at 100 for most.
    pub is_whole: bool,
}

impl Shortlist {
    /// The size in bytes of a share, where no id is longer than `longest_id` bytes.
    pub fn share_bytes(longest_id: usize, is_folded: bool) -> usize {
        let places = if is_folded { FOLDED_PLACES } else { PLACES };
        size_of::<u32>() * (HEAD_WORDS + ROWS * places * cell_words(longest_id))
    }

    /// A share of the same list in a quarter of the size, for a reader who can ask again if it is not whole.
    /// Two ids are too many for one such list in 4,000, and 25 for most.
    pub fn fold(share: &XorShare) -> XorShare {
        let (head, cells) = share.split_at(HEAD_WORDS);
        let row_words = cells.len() / ROWS;
        let folded_words = row_words / PLACES * FOLDED_PLACES;
        let mut folded = XorShare::zeroed(HEAD_WORDS + ROWS * folded_words);
        folded[..HEAD_WORDS].copy_from_slice(head);
        folded[2] ^= (PLACES ^ FOLDED_PLACES) as u32;
        for (index, word) in cells.iter().enumerate() {
            folded[HEAD_WORDS + index / row_words * folded_words + index % folded_words] ^= word;
        }
        folded
    }

    /// Reads the list that the three parties' shares stand for.
    pub fn open(shares: [&XorShare; 3]) -> Self {
        let mut table = XorShare::combine(shares);
        let Some((&mut [low, high, places], cells)) = table.split_first_chunk_mut() else {
            return Self::default();
        };
        let salt: u64 = bytemuck::cast([low, high]);
        let places = places as usize;
        if ![PLACES, FOLDED_PLACES].contains(&places) {
            return Self::default();
        }
        let width = cells.len() / (ROWS * places);
        if width < cell_words(1) || cells.len() != ROWS * places * width {
            return Self::default();
        }

        let mut found = Vec::new();
        // A table that is not of this making could give cells for ever.
        while found.len() < ROWS * PLACES
            && let Some(cell) = cells.chunks(width).find_map(|cell| Cell::read(salt, cell))
        {
            add(cells, places, &cell.words, cell.hash, u32::MAX);
            found.push((cell.slot, cell.id));
        }
        found.sort();
        Self {
            ids: found.into_iter().map(|(_, id)| id).collect(),
            is_whole: cells.iter().all(|&word| word == 0),
        }
    }
}

fn cell_words(longest_id: usize) -> usize {
    (CELL_HEAD_BYTES + longest_id).div_ceil(size_of::<u32>())
}

/// Three copies of it are an XOR sharing of it.
fn empty_table(salt: u64, cell_words: usize) -> XorShare {
    let mut table = XorShare::zeroed(HEAD_WORDS + ROWS * PLACES * cell_words);
    table[..HEAD_WORDS].copy_from_slice(&[salt as u32, (salt >> 32) as u32, PLACES as u32]);
    table
}

/// A cell that was alone in its place.
struct Cell {
    words: Vec<u32>,
    hash: u64,
    slot: u32,
    id: String,
}

impl Cell {
    fn read(salt: u64, words: &[u32]) -> Option<Self> {
        let hash = hash(salt, &words[1..]);
        let (&length, text) = bytemuck::cast_slice::<u32, u8>(&words[2..]).split_first()?;
        if length == 0 || words[0] != check(hash) {
            return None;
        }
        Some(Self {
            words: words.to_vec(),
            hash,
            slot: words[1],
            id: str::from_utf8(text.get(..length.into())?).ok()?.to_owned(),
        })
    }
}

/// Fills a cell of zeros, and returns its hash.
fn write(cell: &mut [u32], salt: u64, slot: usize, id: &str) -> u64 {
    cell[1] = slot as u32;
    let text: &mut [u8] = bytemuck::cast_slice_mut(&mut cell[2..]);
    text[0] = id.len() as u8;
    text[1..][..id.len()].copy_from_slice(id.as_bytes());
    let hash = hash(salt, &cell[1..]);
    cell[0] = check(hash);
    hash
}

/// It hides nothing. It only has to spread the cells, under a salt that is drawn after the ids are chosen.
fn hash(salt: u64, words: &[u32]) -> u64 {
    let mix = |state: u64, &word: &u32| {
        let product = u128::from(state ^ u64::from(word)) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    mix(words.iter().fold(salt, mix), &0)
}

fn check(hash: u64) -> u32 {
    (hash >> 32) as u32
}

/// XORs a cell into its places if `mask` is all ones, and in the same time does nothing if it is zero.
fn add(cells: &mut [u32], places: usize, cell: &[u32], hash: u64, mask: u32) {
    for (row, byte) in hash.to_le_bytes()[..ROWS].iter().enumerate() {
        let place = row * places + (usize::from(*byte) & (places - 1));
        for (sum, word) in cells[place * cell.len()..].iter_mut().zip(cell) {
            *sum ^= word & mask;
        }
    }
}

/// A share for each row of shared bits by slot. `arrivals` are the slots and ids that the batch stores.
/// The shares are not masked.
pub(super) fn shares(
    gallery: &Gallery,
    wire: &mut Wire<'_>,
    rows: &[XorShare],
    arrivals: &[(usize, &str)],
) -> Result<Vec<XorShare>, Error> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let lengths = arrivals.iter().map(|(_, id)| id.len());
    let width = cell_words(lengths.fold(gallery.catalogue.longest_id(), usize::max));
    let salt: u64 = wire.coins().uniform(1)[0];
    let mut tables = vec![empty_table(salt, width); rows.len()];

    let id_at = |slot: usize| match gallery.catalogue.at(slot) {
        Some(listing) => Some(Listing::id(listing)),
        None => arrivals
            .iter()
            .find(|(at, _)| *at == slot)
            .map(|&(_, id)| id),
    };
    let end = LANES * rows.iter().map(|row| row.len()).max().unwrap_or(0);
    for first in (0..end).step_by(PIECE) {
        if first > 0 && first % BETWEEN_MESSAGES == 0 {
            wire.exchange(&Message::zeroed(1))?;
        }
        let mut cells = vec![0; width * PIECE.min(end - first)];
        let mut hashes = Vec::with_capacity(PIECE);
        for (slot, cell) in (first..).zip(cells.chunks_exact_mut(width)) {
            hashes.push(id_at(slot).map_or(0, |id| write(cell, salt, slot, id)));
        }
        let workers = &gallery.slice.matcher.workers;
        workers.map(tables.iter_mut().zip(rows), |(table, row)| {
            let slots = first..LANES * row.len();
            for (slot, (cell, &hash)) in slots.zip(cells.chunks_exact(width).zip(&hashes)) {
                let bit = row[slot / LANES] >> (slot % LANES) & 1;
                add(
                    &mut table[HEAD_WORDS..],
                    PLACES,
                    cell,
                    hash,
                    bit.wrapping_neg(),
                );
            }
        });
    }
    Ok(tables)
}

#[cfg(test)]
mod tests {
    use veilmatch_kernels::Prg;

    use super::*;

    fn id(slot: usize) -> String {
        format!("{slot}{}", "é".repeat(slot % 9))
    }

    fn list_of(slots: &[usize], salt: u64, is_folded: bool) -> Shortlist {
        let width = cell_words(24);
        let mut table = empty_table(salt, width);
        for &slot in slots {
            let mut cell = vec![0; width];
            let hash = write(&mut cell, salt, slot, &id(slot));
            add(&mut table[HEAD_WORDS..], PLACES, &cell, hash, u32::MAX);
        }
        if is_folded {
            table = Shortlist::fold(&table);
        }
        assert_eq!(
            size_of_val(&table[..]),
            Shortlist::share_bytes(24, is_folded)
        );
        Shortlist::open([&table; 3])
    }

    #[test]
    fn a_list_is_whole_or_says_that_it_is_not_and_never_names_a_stranger() {
        let salts = Prg::from_key(&[1; 16]).uniform::<u64>(300);
        for (count, is_folded, expected) in [
            (0, false, 300..=300),
            (10, false, 300..=300),
            (60, false, 295..=300),
            (100, false, 0..=150),
            (3, true, 298..=300),
            (25, true, 0..=150),
        ] {
            let slots: Vec<usize> = (0..count).map(|number| 3 * number).collect();
            let ids: Vec<_> = slots.iter().copied().map(id).collect();
            let mut whole = 0;
            for &salt in salts.iter() {
                let list = list_of(&slots, salt, is_folded);
                assert!(list.ids.iter().all(|id| ids.contains(id)));
                assert_eq!(list.is_whole, list.ids == ids);
                whole += usize::from(list.is_whole);
            }
            assert!(expected.contains(&whole), "{whole} of {count}");
        }
    }

    #[test]
    fn noise_of_any_size_names_nobody() {
        for words in [3, 4, 130, 387, 388] {
            let mut noise = XorShare(Prg::from_key(&[2; 16]).uniform(words));
            noise[2] = PLACES as u32;
            assert_eq!(Shortlist::open([&noise; 3]), Shortlist::default());
        }
        assert_eq!(
            Shortlist::open([&XorShare::default(); 3]),
            Shortlist::default()
        );
    }
}
