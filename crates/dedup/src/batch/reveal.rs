//! Telling the requester, and nobody else, whom a duplicate matches.
//!
//! The requester gets a bit for each slot. It must not get the other slots' ids, and the parties
//! must not learn which ids to send. So every id, times its shared bit, is added into a table, from
//! which the requester reads the ids of the slots that it knows are there.

use veilmatch_kernels::LANES;
use veilmatch_mpc::{Error, Message, Wire, XorShare};

use super::id_table::{self, Place};
use crate::{Gallery, Listing, MAX_BATCH, Reveal};

/// Every gallery up to this size gives shares of one size.
const LEAST_SLOTS: usize = 1 << 16;
/// The slots that go into the tables between two messages, which show that a party is at work.
const PIECE: usize = 1 << 16;

/// One party's XOR share of who matched. Any two parties' shares are uniformly random.
#[derive(Debug)]
pub struct MatchShare {
    /// A bit for each slot.
    pub slots: XorShare,
    /// The table of ids.
    pub ids: XorShare,
}

fn bit(words: &[u32], slot: usize) -> u8 {
    (words[slot / LANES] >> (slot % LANES) & 1) as u8
}

fn table_words() -> usize {
    id_table::bytes() / size_of::<u32>()
}

impl MatchShare {
    /// The slots that matched.
    pub(crate) fn slots(shares: [&Self; 3]) -> Vec<usize> {
        let bits = XorShare::combine(shares.map(|share| &share.slots));
        (0..LANES * bits.len())
            .filter(|&slot| bit(&bits, slot) == 1)
            .collect()
    }

    /// How many records matched, whether or not [`Self::ids`] names them all.
    pub fn count(shares: [&Self; 3]) -> usize {
        Self::slots(shares).len()
    }

    /// The ids that matched, in slot order. That is all of them, up to 5,000 ids and 90,000 bytes of
    /// ids together. Far past either, it is a sample.
    pub fn ids(shares: [&Self; 3]) -> Vec<String> {
        let mut table = XorShare::combine(shares.map(|share| &share.ids));
        if table.len() != table_words() {
            return Vec::new();
        }
        id_table::read(table.view_mut(), &Self::slots(shares))
    }
}

impl Gallery {
    /// The sizes in bytes of `slots` and `ids` in every [`MatchShare`] of the next batch, or zeros
    /// where ids are not revealed. They change only when a gallery of over 65,000 doubles.
    pub fn match_share_bytes(&self) -> [usize; 2] {
        match self.slice.matcher.parameters.reveal() {
            Reveal::Bit => [0, 0],
            Reveal::Ids => [
                self.slots_in_reach().next_power_of_two().max(LEAST_SLOTS) / 8,
                id_table::bytes(),
            ],
        }
    }

    /// No slot from this one on is occupied by the end of the next batch.
    fn slots_in_reach(&self) -> usize {
        self.catalogue.blocks() * LANES + MAX_BATCH
    }
}

/// A share for each row of shared bits by slot. `arrivals` are the slots and ids that the batch stores.
pub(super) fn match_shares(
    gallery: &Gallery,
    wire: &mut Wire<'_>,
    rows: &[XorShare],
    arrivals: &[(usize, &str)],
) -> Result<Vec<MatchShare>, Error> {
    if rows.is_empty() {
        return Ok(Vec::new());
    }
    let slot_words = gallery.match_share_bytes()[0] / size_of::<u32>();
    let empty_share = |row: &XorShare| {
        let mut slots = XorShare::zeroed(slot_words);
        slots[..row.len()].copy_from_slice(row);
        MatchShare {
            slots,
            ids: XorShare::zeroed(table_words()),
        }
    };
    let mut shares: Vec<_> = rows.iter().map(empty_share).collect();
    let end = gallery.slots_in_reach();
    for first in (0..end).step_by(PIECE) {
        if first > 0 {
            wire.exchange(&Message::zeroed(1))?;
        }
        let mut people = Vec::new();
        for slot in first..end.min(first + PIECE) {
            let arriving = || {
                arrivals
                    .iter()
                    .find(|&&(taken, _)| taken == slot)
                    .map(|&(_, id)| id)
            };
            let id = gallery
                .catalogue
                .checked_at(slot)?
                .map(Listing::id)
                .or_else(arriving);
            people.extend(id.map(|id| (slot, Place::of(slot), id)));
        }
        // An id is public, so its product with a share of a bit is a share of the id or of zeros.
        gallery.slice.matcher.workers.map(&mut shares, |share| {
            for (slot, place, id) in &people {
                id_table::add(
                    share.ids.view_mut(),
                    place,
                    id,
                    bit(&share.slots, *slot).wrapping_neg(),
                );
            }
        });
    }
    for share in &mut shares {
        wire.rerandomise(&mut share.slots);
        wire.rerandomise(&mut share.ids);
    }
    Ok(shares)
}

#[cfg(test)]
mod tests {
    use veilmatch_kernels::{Prg, Secret};
    use veilmatch_mpc::Session;
    use veilmatch_templates::iris::{Layout, Rules};

    use super::*;
    use crate::{MemoryLink, Parameters, PartyId, Record, Workers, on_each_party};

    fn id(slot: usize) -> String {
        format!("{slot}{}", "é".repeat(slot % 20))
    }

    fn gallery(me: PartyId, reveal: Reveal, enrolled: usize) -> Gallery {
        let parameters = Parameters::new(Layout::IRIS_MPC, Rules::default(), reveal).unwrap();
        let mut gallery = Gallery::new(me, parameters, Workers::default());
        for slot in 0..enrolled {
            gallery.catalogue.set(
                slot,
                Some(Listing::of(
                    &id(slot),
                    &Record {
                        eyes: [None, None],
                        sharing: 0,
                        face: None,
                    },
                )),
            );
        }
        gallery
    }

    #[test]
    fn the_requester_reads_the_matching_ids_and_no_others() {
        const ENROLLED: usize = PIECE + 100;
        let mut matching: Vec<usize> = (7..ENROLLED).step_by(25).collect();
        matching.push(ENROLLED);
        let mut rows = [1, 2]
            .map(|seed| Prg::from_key(&[seed; 16]).uniform::<u32>(ENROLLED / LANES + 1))
            .map(XorShare)
            .to_vec();
        rows.push(XorShare(Secret::from_fn(rows[0].len(), |word| {
            rows[0][word] ^ rows[1][word]
        })));
        matching
            .iter()
            .for_each(|slot| rows[0][slot / LANES] ^= 1 << (slot % LANES));

        let shares = on_each_party(MemoryLink::triple(), |me, link| {
            let gallery = gallery(me, Reveal::Ids, ENROLLED);
            let mut wire = Session::agree(&link, me, &[0; 32], &mut Prg::from_os())?.wire();
            let arrivals = [(ENROLLED, &*id(ENROLLED)), (ENROLLED + 1, "a stranger")];
            let share =
                match_shares(&gallery, &mut wire, &rows[me.index()..][..1], &arrivals)?.remove(0);
            assert_eq!(
                [&share.slots, &share.ids].map(|words| 4 * words.len()),
                gallery.match_share_bytes()
            );
            Ok(share)
        });
        let shares = shares.unwrap();
        assert_eq!(MatchShare::count(shares.each_ref()), matching.len());
        assert_eq!(
            MatchShare::ids(shares.each_ref()),
            matching.iter().copied().map(id).collect::<Vec<_>>()
        );

        let mut theirs_alone = Secret::<u32>::zeroed(table_words());
        for &slot in &matching {
            id_table::add(
                theirs_alone.view_mut(),
                &Place::of(slot),
                &id(slot),
                u8::MAX,
            );
        }
        assert!(*XorShare::combine(shares.each_ref().map(|share| &share.ids)) == *theirs_alone);
        for words in shares.iter().flat_map(|share| [&share.slots, &share.ids]) {
            assert!(
                words.iter().filter(|&&word| word == 0).count() < 2,
                "a share is not masked"
            );
        }
    }

    #[test]
    fn the_size_of_a_share_shows_only_the_gallerys_order_of_magnitude() {
        let bytes =
            |reveal, enrolled| gallery(PartyId::ALL[0], reveal, enrolled).match_share_bytes();
        let sizes = [0, 1, 65_000, 66_000, 130_000].map(|enrolled| bytes(Reveal::Ids, enrolled));
        assert_eq!(
            sizes,
            [8192, 8192, 8192, 16_384, 16_384].map(|slots| [slots, 165_376])
        );
        assert_eq!(bytes(Reveal::Bit, 1), [0, 0]);
    }
}
