//! Comparing a batch's people with every shard's slice, and with each other.

use veilmatch_kernels::{LANES, Prg, Secret};
use veilmatch_mpc::{Circuit, Error, Link, Session, XorShare, closing_on_failure};

use super::resolve::{Candidate, Members};
use super::{Arrival, Entrant, Party, open_session};
use crate::gallery::Block;
use crate::modality::Sweep;
use crate::{Action, Record, Search, Slice};

/// An entrant's shares of whom it matches.
pub(super) struct Matches<'a> {
    pub entrant: &'a Entrant<'a>,
    /// A bit for each slot or, for a verification, the one bit.
    enrolled: XorShare,
    /// An XOR share of a bit for each request of the batch.
    in_batch: Members,
}

impl Search<'_> {
    /// At a shard past 0: for each person, shares of a word for each of the slice's blocks, whose bits
    /// say which of its records match. It fails unless the slice is as the search expects it.
    pub fn run(
        &self,
        slice: &Slice,
        link: &dyn Link,
        rng: &mut Prg,
    ) -> Result<Vec<XorShare>, Error> {
        closing_on_failure(link, || {
            let shard = slice.shard().number;
            if self.digests.get(shard) != Some(slice.digest()) {
                return Err(Error::Stale(shard));
            }
            let mut context =
                blake3::Hasher::new_derive_key("veilmatch dedup protocol 1 shard context");
            context.update(&self.tag);
            context.update(slice.digest());
            context.update(&(shard as u64).to_le_bytes());
            let mut session = open_session(slice, link, &context, rng)?;
            let sweep = Sweep {
                people: self.people,
                blocks: slice.blocks.iter().collect(),
            };
            slice.matcher.score(&mut session, &[sweep])
        })
    }
}

impl Party<'_> {
    /// Compares searchers with the gallery and the batch, and verifiers with their claimed records.
    pub(super) fn search<'e>(
        &self,
        session: &mut Session<'_>,
        entrants: &'e [Entrant<'e>],
    ) -> Result<Vec<Matches<'e>>, Error> {
        let searchers: Vec<_> = entrants
            .iter()
            .filter(|entrant| entrant.searches())
            .collect();
        let verifiers: Vec<_> = entrants
            .iter()
            .filter(|entrant| entrant.action == Action::Verify)
            .collect();
        let mut searcher_views: Vec<_> =
            searchers.iter().map(|searcher| searcher.views()).collect();
        // Only the last of a batch can be a replacement. The record that it replaces is searched for too.
        let replaced = searchers.last().and_then(|last| last.stored.as_ref());
        let replaced_in_mirror = replaced.and_then(|record| self.matcher().other_view(record));
        if let Some(record) = replaced {
            searcher_views.push(std::iter::once(record).chain(&replaced_in_mirror).collect());
        }
        let verifier_views: Vec<_> = verifiers.iter().map(|verifier| verifier.views()).collect();

        // Only those who come before a searcher can count against one.
        let last_searcher = searchers.last().map_or(0, |searcher| searcher.index);
        let newcomers = self.blocks_by_place(entrants, |entrant| {
            (entrant.joins() && entrant.index < last_searcher).then_some(&entrant.record)
        })?;
        let claimed = self.blocks_by_place(entrants, |entrant| {
            entrant
                .stored
                .as_ref()
                .filter(|_| entrant.action == Action::Verify)
        })?;

        let shards = self.gallery.slice.shard().of;
        let digests = (0..shards)
            .map(|shard| *self.gallery.catalogue.slice_digest(shard))
            .collect();
        let search = Search {
            tag: session.tag(),
            digests,
            people: &searcher_views,
        };
        let other_shards = if searchers.is_empty() {
            0..0
        } else {
            1..shards
        };
        if !other_shards.is_empty() {
            self.shards.begin(&search)?;
        }
        let own_blocks = &self.gallery.slice.blocks;
        let sweeps = [
            Sweep {
                people: &searcher_views,
                blocks: own_blocks.iter().chain(&newcomers).collect(),
            },
            Sweep {
                people: &verifier_views,
                blocks: claimed.iter().collect(),
            },
        ];
        let rows = self.matcher().score(session, &sweeps)?;
        let (searcher_rows, verifier_rows) = rows.split_at(searcher_views.len());

        let own_part = |row: &XorShare| XorShare(row[..own_blocks.len()].into());
        let mut by_shard = vec![searcher_rows.iter().map(own_part).collect()];
        for shard in other_shards {
            by_shard.push(self.shards.finish(shard, &search)?);
        }
        let mut merged = self.merge(&by_shard, searcher_views.len())?;
        if replaced.is_some() {
            let of_old = merged.pop().expect("the replaced record has a row");
            let of_new = merged.pop().expect("the replacement has a row");
            merged.push(self.first_but_not_second(session, [of_new, of_old])?);
        }

        let mut matches = Vec::new();
        for ((entrant, row), mut enrolled) in searchers.into_iter().zip(searcher_rows).zip(merged) {
            // Every party clears its share of the bit, so a replacement does not match its own record.
            if let Some(slot) = entrant.slot.filter(|_| entrant.action == Action::Replace) {
                enrolled[slot / LANES] &= !(1 << (slot % LANES));
            }
            if let Some(appeal) = &entrant.handling.appeal {
                for (word, reviewed) in enrolled.iter_mut().zip(&appeal.reviewed) {
                    *word &= !reviewed;
                }
            }
            matches.push(Matches {
                entrant,
                enrolled,
                in_batch: Members::from_words(&row[own_blocks.len()..]),
            });
        }
        for (entrant, row) in verifiers.into_iter().zip(verifier_rows) {
            let own_bit = Members::from_words(row).bit(entrant.index);
            matches.push(Matches {
                entrant,
                enrolled: XorShare([own_bit][..].into()),
                in_batch: Members::NONE,
            });
        }
        matches.sort_by_key(|found| found.entrant.index);
        Ok(matches)
    }

    /// The records that one of two rows matches and the next does not. Nothing is opened.
    fn first_but_not_second(
        &self,
        session: &mut Session<'_>,
        [first, second]: [XorShare; 2],
    ) -> Result<XorShare, Error> {
        let mut circuit = Circuit::new(session.wire(), self.workers().kernel, 0);
        let first = circuit.gather(first)?;
        let second = circuit.gather(second)?;
        let difference = circuit.and_not(&first, &second)?;
        circuit.release(difference)
    }

    /// Each person's row over the whole gallery, from each shard's rows over its slice.
    fn merge(&self, by_shard: &[Vec<XorShare>], people: usize) -> Result<Vec<XorShare>, Error> {
        let catalogue = &self.gallery.catalogue;
        let mut merged = vec![XorShare::zeroed(catalogue.blocks()); people];
        for (shard, rows) in by_shard.iter().enumerate() {
            let blocks = catalogue.blocks_at(shard);
            if rows.len() != people || rows.iter().any(|row| row.len() != blocks) {
                return Err(Error::Stale(shard));
            }
            for (whole, row) in merged.iter_mut().zip(rows) {
                for (block, word) in row.iter().enumerate() {
                    whole[block * by_shard.len() + shard] = *word;
                }
            }
        }
        Ok(merged)
    }

    /// Blocks in which a record's slot is its entrant's place in the batch.
    fn blocks_by_place<'e>(
        &self,
        entrants: &'e [Entrant<'e>],
        record: impl Fn(&'e Entrant<'e>) -> Option<&'e Record> + Sync,
    ) -> Result<Vec<Block>, Error> {
        let correlators = self.matcher().correlators();
        let count = entrants.last().map_or(0, |last| last.index / LANES + 1);
        let blocks = self.workers().map(0..count, |number| {
            let here = entrants
                .iter()
                .filter(|entrant| entrant.index / LANES == number);
            let lanes: Vec<_> = here
                .map(|entrant| (entrant.index % LANES, record(entrant)))
                .collect();
            let mut block = Block::default();
            block.put(&correlators, &lanes, None)?;
            Ok(block)
        });
        blocks.into_iter().collect()
    }
}

impl Matches<'_> {
    pub fn candidate(&self) -> Candidate<'_> {
        Candidate {
            index: self.entrant.index,
            joins: self.entrant.joins(),
            certain: &self.enrolled,
            in_batch: self.in_batch,
        }
    }

    /// A bit for each slot, now that it is known who in the batch is stored, and where.
    pub fn by_slot(&self, arrivals: &[Arrival]) -> XorShare {
        let earlier = || {
            arrivals
                .iter()
                .filter(|arrival| arrival.index < self.entrant.index)
        };
        let len = earlier()
            .map(|arrival| arrival.slot / LANES + 1)
            .fold(self.enrolled.len(), usize::max);
        let mut bits = Secret::from_fn(len, |word| self.enrolled.get(word).copied().unwrap_or(0));
        for arrival in earlier() {
            bits[arrival.slot / LANES] ^=
                self.in_batch.bit(arrival.index) << (arrival.slot % LANES);
        }
        XorShare(bits)
    }
}
