//! Spreading a party's work over threads.

use std::time::Duration;

use veilmatch_kernels::Kernel;
use veilmatch_kernels::threads::{cores, map, map_on};
use veilmatch_mpc::Terms;

use crate::accelerator::Accelerator;

/// One chunk computes while another's messages are copied and a third waits for a peer.
const CHUNKS_PER_CARD: usize = 3;

/// How a party uses its machine. The parties need not agree on any of it.
#[derive(Clone, Copy, Debug)]
pub struct Workers {
    /// The CPU's instruction set.
    pub kernel: Kernel,
    /// What scans, if the CPU does not.
    pub accelerator: Option<&'static dyn Accelerator>,
    /// How many threads compute at once.
    pub threads: usize,
    /// The largest chunk that suits this party. A scan uses the least of the three parties'.
    pub chunk: ChunkSize,
    /// How many chunks of a scan may be under way. More hide more of the link's delay, at up to
    /// 8 MB each on a CPU.
    pub chunks_in_flight: usize,
}

/// The most that goes through the threshold together, as powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkSize {
    /// The logarithm of the comparisons.
    pub comparison_bits: u8,
    /// The logarithm of the blocks, which lets one person's scan still be split up.
    pub block_bits: u8,
}

impl ChunkSize {
    /// Enough to make a round's fixed cost small, and few enough for the bit planes to stay in cache.
    const CPU: Self = Self {
        comparison_bits: 19,
        block_bits: 6,
    };
    /// Enough for a kernel to outlast its launch.
    const CARD: Self = Self {
        comparison_bits: 25,
        block_bits: 8,
    };

    pub(crate) fn from_limits([comparison_bits, block_bits]: [u8; 2]) -> Self {
        Self {
            comparison_bits,
            block_bits,
        }
    }

    /// The most blocks.
    pub fn blocks(self) -> usize {
        1 << self.block_bits
    }

    /// How many blocks of this many comparisons make a chunk. As a power of two, it divides every
    /// party's [`Self::blocks`], so that no chunk lies on two cards.
    pub(crate) fn blocks_for(self, per_block: usize) -> usize {
        let fitting = (1 << self.comparison_bits) / per_block.max(1);
        1 << fitting.clamp(1, self.blocks()).ilog2()
    }
}

impl Default for Workers {
    /// The best instruction set on every core, for a link with no delay.
    fn default() -> Self {
        let threads = cores();
        Self {
            kernel: Kernel::best(),
            accelerator: None,
            threads,
            chunk: ChunkSize::CPU,
            chunks_in_flight: threads,
        }
    }
}

impl Workers {
    /// An accelerator, with chunks that suit cards.
    pub fn on(accelerator: &'static dyn Accelerator) -> Self {
        Self {
            accelerator: Some(accelerator),
            chunk: ChunkSize::CARD,
            chunks_in_flight: CHUNKS_PER_CARD * accelerator.cards(),
            ..Self::default()
        }
    }

    /// How many cards scan.
    pub fn cards(&self) -> usize {
        self.accelerator.map_or(0, Accelerator::cards)
    }

    pub(crate) fn terms(&self) -> Terms {
        let ChunkSize {
            comparison_bits,
            block_bits,
        } = self.chunk;
        // Where these are equal at all three parties, each chunk is on cards of the same number.
        let cards = self
            .accelerator
            .map(|accelerator| [accelerator.cards() as u8, block_bits]);
        Terms {
            limits: [comparison_bits, block_bits],
            cards,
        }
    }

    pub(crate) fn expect_delay(&mut self, round: Duration) {
        // A chunk computes for about 5 ms and then waits out about 35 rounds. Memory sets the cap.
        let waiting = (round.as_micros() as usize * 35 / 5000).min(6);
        self.chunks_in_flight = match self.cards() {
            0 => self.threads * (2 + waiting),
            cards => cards * (CHUNKS_PER_CARD + waiting),
        };
    }

    /// Maps `jobs` on every thread, keeping their order. None may wait for a peer.
    pub fn map<J: Send, T: Send>(
        &self,
        jobs: impl IntoIterator<Item = J>,
        work: impl Fn(J) -> T + Sync,
    ) -> Vec<T> {
        if self.threads < cores() {
            return map_on(self.threads, jobs.into_iter().collect(), work);
        }
        map(jobs, work)
    }
}
