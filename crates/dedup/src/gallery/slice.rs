//! The records that one shard of a party holds.

use std::time::Duration;

use veilmatch_kernels::{LANES, Spill};
use veilmatch_mpc::{Error, PartyId};

use super::block::Overflow;
use super::catalogue::Fingerprint;
use super::{Block, Change, Record, Shard};
use crate::modality::Matcher;
use crate::{Parameters, Workers};

/// One shard's shares, which it scans together with the same shard of the other two parties.
pub struct Slice {
    shard: Shard,
    pub(crate) matcher: Matcher,
    pub(crate) blocks: Vec<Block>,
    digest: Fingerprint,
    overflow: Option<Overflow>,
}

impl Slice {
    /// An empty slice, all in memory.
    pub fn new(party: PartyId, shard: Shard, parameters: Parameters, workers: Workers) -> Self {
        Self {
            shard,
            matcher: Matcher::new(party, parameters, workers),
            blocks: Vec::new(),
            digest: Fingerprint::default(),
            overflow: None,
        }
    }

    /// Keeps at most this many bytes of shares in memory, and streams the rest from `spill`.
    pub fn streaming(self, memory: usize, spill: Spill) -> Self {
        Self {
            overflow: Some(Overflow {
                spill,
                room: memory,
            }),
            ..self
        }
    }

    pub(crate) fn shard(&self) -> Shard {
        self.shard
    }

    /// A hash of which sharings are in which slots. It covers no share.
    pub fn digest(&self) -> &[u8; 32] {
        &self.digest.0
    }

    /// Keeps enough of a scan in flight to cover a link on which each round takes this long.
    pub fn expect_delay(&mut self, round: Duration) {
        self.matcher.expect_delay(round);
    }

    /// Makes those of the changes that are in this slice. After a failure it must be loaded afresh.
    ///
    /// # Panics
    /// If an eye does not have [`Parameters::share_len`] residues, or a face [`Parameters::face_share_len`].
    pub fn store(&mut self, changes: &[Change]) -> Result<(), Error> {
        for run in changes.chunk_by(|a, b| a.slot / LANES == b.slot / LANES) {
            if let Some(number) = self.block_of(run[0].slot) {
                self.store_in_block(number, run)?;
            }
        }
        while self.blocks.pop_if(|block| block.is_empty()).is_some() {}
        Ok(())
    }

    fn store_in_block(&mut self, number: usize, changes: &[Change]) -> Result<(), Error> {
        if self.blocks.len() <= number {
            self.blocks.resize_with(number + 1, Block::default);
        }
        let block = &mut self.blocks[number];
        let disk = self.overflow.as_mut().map(|overflow| (overflow, number));
        let mut lanes = Vec::new();
        for change in changes {
            lanes.push((
                change.slot % LANES,
                change.person.as_ref().map(|(_, record)| record),
            ));
        }

        let before: [_; LANES] = std::array::from_fn(|lane| block.occupant(lane));
        block.put(&self.matcher.correlators(), &lanes, disk)?;
        let first_slot = changes[0].slot / LANES * LANES;
        for (lane, before) in before.into_iter().enumerate() {
            let after = block.occupant(lane);
            if after != before {
                for (sharing, parts) in before.into_iter().chain(after) {
                    self.digest.toggle(first_slot + lane, sharing, parts, "");
                }
            }
        }
        Ok(())
    }

    /// The record in each slot where this slice has one. Neighbours share one reading of their block.
    pub fn records(&self, slots: &[usize]) -> Result<Vec<Option<Record>>, Error> {
        let runs = self
            .matcher
            .workers
            .map(slots.chunk_by(|a, b| a / LANES == b / LANES), |run| {
                let Some(block) = self
                    .block_of(run[0])
                    .and_then(|number| self.blocks.get(number))
                else {
                    return Ok(vec![None; run.len()]);
                };
                let lanes: Vec<_> = run.iter().map(|slot| slot % LANES).collect();
                block.records(&self.matcher.correlators(), &lanes)
            });
        let mut records = Vec::new();
        for run in runs {
            records.extend(run?);
        }
        Ok(records)
    }

    fn block_of(&self, slot: usize) -> Option<usize> {
        let is_here = Shard::holding(slot, self.shard.of) == self.shard;
        is_here.then_some(slot / LANES / self.shard.of)
    }
}
