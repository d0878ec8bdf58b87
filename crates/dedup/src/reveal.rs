//! Telling the requester, and nobody else, whom a duplicate matches.
//!
//! The requester gets a bit for each slot. It must not get the other slots' ids, and the parties
//! must not learn which ids to send. So every id, times its shared bit, is added into a few cells of
//! a small table, and the requester peels off the ids of the slots that it knows are there.

use veilmatch_templates::iris::MAX_ID_BYTES;

use crate::link::Words;
use crate::session::Wire;

const ID_WORDS: usize = MAX_ID_BYTES.div_ceil(4);
const ROWS: usize = 4;
const CELLS_PER_ROW: usize = 64;

/// One party's XOR share of who matched. Any two parties' shares are uniformly random.
#[derive(Debug)]
pub struct MatchShare {
    /// A bit for each slot.
    pub slots: Words,
    /// The table of ids.
    pub ids: Words,
}

/// Where a slot's id goes: the first word of one cell in each row.
fn cells(slot: usize) -> [usize; ROWS] {
    let hash = blake3::hash(&(slot as u64).to_le_bytes());
    std::array::from_fn(|row| {
        (row * CELLS_PER_ROW + usize::from(hash.as_bytes()[row]) % CELLS_PER_ROW) * ID_WORDS
    })
}

fn add(table: &mut [u32], slot: usize, id: &[u32], mask: u32) {
    for cell in cells(slot) {
        table[cell..].iter_mut().zip(id).for_each(|(word, id)| *word ^= id & mask);
    }
}

fn open(shares: [&Words; 3], len: usize) -> Words {
    Words::from_fn(len, |index| {
        shares.iter().filter_map(|share| share.get(index)).fold(0, |sum, word| sum ^ word)
    })
}

impl MatchShare {
    pub(crate) fn new<'a>(
        wire: &mut Wire<'_>,
        mut slots: Words,
        id_at: impl Fn(usize) -> Option<&'a str>,
    ) -> Self {
        let mut ids = Words::zeroed(ROWS * CELLS_PER_ROW * ID_WORDS);
        for (slot, id) in (0..32 * slots.len()).filter_map(|slot| Some((slot, id_at(slot)?))) {
            add(
                &mut ids,
                slot,
                &Words::from_bytes(id.as_bytes()),
                (slots[slot / 32] >> (slot % 32) & 1).wrapping_neg(),
            );
        }
        wire.rerandomise(&mut slots);
        wire.rerandomise(&mut ids);
        Self { slots, ids }
    }

    /// The slots that matched.
    pub(crate) fn slots(shares: [&Self; 3]) -> Vec<usize> {
        let bits = open(shares.map(|share| &share.slots), shares[0].slots.len());
        (0..32 * bits.len()).filter(|slot| bits[slot / 32] >> (slot % 32) & 1 == 1).collect()
    }

    /// The ids that matched, in slot order. With over a hundred or so, some come as `(record N)`.
    pub fn ids(shares: [&Self; 3]) -> Vec<String> {
        let mut table = open(shares.map(|share| &share.ids), ROWS * CELLS_PER_ROW * ID_WORDS);
        let mut found: Vec<_> =
            Self::slots(shares).into_iter().map(|slot| (slot, cells(slot), None)).collect();
        let mut load = vec![0usize; table.len()];
        found.iter().flat_map(|&(_, cells, _)| cells).for_each(|cell| load[cell] += 1);
        while let Some((entry, cell)) = found.iter_mut().filter(|(.., id)| id.is_none()).find_map(|entry| {
            let alone = entry.1.into_iter().find(|&cell| load[cell] == 1)?;
            Some((entry, alone))
        }) {
            let id = Words::from(&table[cell..][..ID_WORDS]);
            add(&mut table, entry.0, &id, u32::MAX);
            entry.1.into_iter().for_each(|cell| load[cell] -= 1);
            entry.2 = Some(String::from_utf8_lossy(id.view()).replace(char::is_control, ""));
        }
        found.into_iter().map(|(slot, _, id)| id.unwrap_or_else(|| format!("(record {slot})"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use veilmatch_kernels::Prg;

    use super::*;
    use crate::{MemoryLink, Session, on_each_party};

    #[test]
    fn the_requester_reads_the_matching_ids_and_no_others() {
        let ids: Vec<String> = (0..3200).map(|slot| format!("{slot}{}", "é".repeat(slot % 125))).collect();
        for step in [3200, 1000, 40, 5] {
            let mut bits = [1, 2, 2].map(|seed| Prg::from_key(&[seed; 16]).uniform::<u32>(100));
            bits[0].fill(0);
            (7..3200).step_by(step).for_each(|slot| bits[0][slot / 32] |= 1 << (slot % 32));
            let links = MemoryLink::triple();
            let shares = on_each_party(bits, |me, bits| {
                let mut wire = Session::agree(&links[me.index()], me, &[0; 32], &mut Prg::from_os())?.wire();
                Ok(MatchShare::new(&mut wire, bits, |slot| Some(&ids[slot])))
            });
            let shares = shares.unwrap();
            let expected = (7..3200)
                .step_by(step)
                .map(|slot| if step > 5 { ids[slot].clone() } else { format!("(record {slot})") });
            assert_eq!(MatchShare::ids(shares.each_ref()), expected.collect::<Vec<_>>());
            assert!(shares.iter().all(|share| share.ids.iter().filter(|&&word| word == 0).count() < 2));
        }
    }
}
