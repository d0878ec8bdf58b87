//! A table of fixed size, from which whoever knows the slots in it can read their ids.
//!
//! Every id is XORed into a few rows of bytes, at places that follow from its slot, and its length
//! likewise into rows of their own. A reader finds a cell that holds one byte alone, takes that byte
//! out of the other rows, and repeats: first for the lengths, then for the text.
//!
//! That stalls at once if the rows are over three quarters full. So smaller tiers hold ever thinner
//! samples of the slots, and some ids can be read however many there are.

use veilmatch_templates::iris::MAX_ID_BYTES;

use super::admit::check_listed_id;

const ROWS: usize = 4;
const _: () = assert!(MAX_ID_BYTES <= u8::MAX as usize);

struct Tier {
    /// It holds one slot in two to this power.
    sample_bits: u32,
    length_bytes: usize,
    text_bytes: usize,
}

const TIERS: [Tier; 4] = [
    Tier {
        sample_bits: 0,
        length_bytes: 8 << 10,
        text_bytes: 128 << 10,
    },
    Tier {
        sample_bits: 4,
        length_bytes: 1 << 10,
        text_bytes: 16 << 10,
    },
    Tier {
        sample_bits: 8,
        length_bytes: 256,
        text_bytes: 4 << 10,
    },
    Tier {
        sample_bits: 12,
        length_bytes: 256,
        text_bytes: 4 << 10,
    },
];

/// The size of a table, which is whole words.
pub(crate) fn bytes() -> usize {
    TIERS
        .iter()
        .map(|tier| tier.length_bytes + tier.text_bytes)
        .sum()
}

/// Each tier, with its rows of lengths and its rows of text.
fn tiers(mut table: &mut [u8]) -> impl Iterator<Item = (&Tier, &mut [u8], &mut [u8])> {
    let mut next = move |bytes| table.split_off_mut(..bytes).expect("a whole table");
    TIERS
        .iter()
        .map(move |tier| (tier, next(tier.length_bytes), next(tier.text_bytes)))
}

/// Where a slot's id goes.
pub(crate) struct Place {
    rarity: u32,
    /// How far along each row, as fractions of 2¹⁶.
    length: [u16; ROWS],
    text: [u16; ROWS],
}

impl Place {
    pub fn of(slot: usize) -> Self {
        let hash = blake3::hash(&(slot as u64).to_le_bytes());
        let [length, text, sample, _]: [[u16; ROWS]; 4] = bytemuck::cast(*hash.as_bytes());
        Self {
            rarity: sample[0].leading_zeros(),
            length,
            text,
        }
    }

    fn is_in(&self, tier: &Tier) -> bool {
        self.rarity >= tier.sample_bits
    }
}

/// Where a run of `len` bytes starts in each of the rows.
fn starts(rows: &[u8], fractions: [u16; ROWS], len: usize) -> [usize; ROWS] {
    let width = rows.len() / ROWS;
    std::array::from_fn(|row| {
        row * width + ((usize::from(fractions[row]) * (width - len + 1)) >> 16)
    })
}

/// XORs an id into a table if `mask` is all ones, and in the same time does nothing if it is zero.
pub(crate) fn add(table: &mut [u8], place: &Place, id: &str, mask: u8) {
    let add_run = |rows: &mut [u8], fractions, run: &[u8]| {
        for start in starts(rows, fractions, run.len()) {
            rows[start..]
                .iter_mut()
                .zip(run)
                .for_each(|(cell, byte)| *cell ^= byte & mask);
        }
    };
    for (_, lengths, text) in tiers(table).take_while(|(tier, ..)| place.is_in(tier)) {
        add_run(lengths, place.length, &[id.len() as u8]);
        add_run(text, place.text, id.as_bytes());
    }
}

/// As many ids as can be read, in the order of `slots`, which are all those that the table holds.
pub(crate) fn read(table: &mut [u8], slots: &[usize]) -> Vec<String> {
    let places: Vec<Place> = slots.iter().copied().map(Place::of).collect();
    let mut ids = vec![None; slots.len()];
    for (tier, lengths, text) in tiers(table) {
        let (held, found): (Vec<_>, Vec<_>) = places
            .iter()
            .zip(&mut ids)
            .filter(|(place, _)| place.is_in(tier))
            .unzip();
        for (found, id) in found.into_iter().zip(read_tier(lengths, text, &held)) {
            *found = found.take().or(id);
        }
    }
    ids.into_iter().flatten().collect()
}

/// The id at each place where it can be read. Nothing, unless every length can be.
fn read_tier(lengths: &mut [u8], text: &mut [u8], places: &[&Place]) -> Vec<Option<String>> {
    let cells: Vec<_> = places
        .iter()
        .map(|place| starts(lengths, place.length, 1))
        .collect();
    let Some(lengths) = peel(lengths, &cells)
        .into_iter()
        .collect::<Option<Vec<u8>>>()
    else {
        return Vec::new();
    };
    let mut cells = Vec::new();
    for (place, &length) in places.iter().zip(&lengths) {
        let starts = starts(text, place.text, length.into());
        cells.extend((0..usize::from(length)).map(|offset| starts.map(|start| start + offset)));
    }
    let bytes = peel(text, &cells);
    let mut rest = &bytes[..];
    let next_id = |length: u8| {
        let id: Option<Vec<u8>> = rest
            .split_off(..usize::from(length))?
            .iter()
            .copied()
            .collect();
        String::from_utf8(id?)
            .ok()
            .filter(|id| check_listed_id(id).is_ok())
    };
    lengths.into_iter().map(next_id).collect()
}

/// Each byte that can be read from the rows, given the cells that every byte in them went into.
fn peel(rows: &mut [u8], cells: &[[usize; ROWS]]) -> Vec<Option<u8>> {
    if cells.is_empty() {
        return Vec::new();
    }
    // For each cell, how many bytes it holds, and the XOR of their numbers.
    let mut loads = vec![0u32; rows.len()];
    let mut numbers = vec![0u32; rows.len()];
    for (own, number) in cells.iter().zip(0..) {
        for &cell in own {
            loads[cell] += 1;
            numbers[cell] ^= number;
        }
    }
    let mut bytes = vec![None; cells.len()];
    let mut pending = cells.as_flattened().to_vec();
    while let Some(alone) = pending.pop() {
        if loads[alone] != 1 {
            continue;
        }
        let number = numbers[alone];
        let byte = rows[alone];
        bytes[number as usize] = Some(byte);
        for cell in cells[number as usize] {
            rows[cell] ^= byte;
            loads[cell] -= 1;
            numbers[cell] ^= number;
            pending.push(cell);
        }
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of `count` ids of this length are read back. Each trial uses other slots.
    fn named(count: usize, length: usize, trial: usize) -> usize {
        let slots: Vec<usize> = (0..count).map(|number| 100 * number + trial).collect();
        let ids: Vec<String> = (0..count)
            .map(|number| format!("{number:0>length$}"))
            .collect();
        let mut table = vec![0; bytes()];
        for (&slot, id) in slots.iter().zip(&ids) {
            add(&mut table, &Place::of(slot), id, u8::MAX);
        }
        let found = read(&mut table, &slots);
        assert!(found.is_sorted() && found.iter().all(|id| ids.binary_search(id).is_ok()));
        found.len()
    }

    #[test]
    fn every_id_is_read_up_to_the_stated_capacity() {
        for (count, length) in [
            (1, 1),
            (2, 255),
            (5000, 4),
            (5000, 18),
            (2500, 36),
            (352, 255),
        ] {
            for trial in 0..20 {
                assert_eq!(
                    named(count, length, trial),
                    count,
                    "{length} bytes, trial {trial}"
                );
            }
        }
    }

    #[test]
    fn past_its_capacity_it_gives_some_ids_and_no_false_one() {
        for (count, length, least) in [
            (3200, 36, 150),
            (8000, 8, 400),
            (500, 255, 15),
            (15_000, 36, 30),
            (200_000, 14, 25),
        ] {
            assert!(
                (least..count).contains(&named(count, length, 0)),
                "{count} ids of {length} bytes"
            );
        }
    }

    #[test]
    fn what_is_no_id_is_not_shown() {
        let mut table = vec![0; bytes()];
        for (slot, id) in ["a\u{1b}[2J", "é", " "].into_iter().enumerate() {
            add(&mut table, &Place::of(slot), id, u8::MAX);
        }
        assert_eq!(read(&mut table, &[0, 1, 2, 3]), ["é"]);
    }
}
