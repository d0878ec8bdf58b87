//! Spreading a party's work over threads.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use veilmatch_cuda::Card;
use veilmatch_kernels::Backend;
use veilmatch_kernels::threads::{cores, map_on};

/// One chunk computes while another's messages are copied and a third waits for a peer.
const CHUNKS_PER_CARD: usize = 3;

/// How a party uses its machine. The parties need not agree on any of it.
#[derive(Clone, Copy, Debug)]
pub struct Workers {
    /// The CPU's instruction set.
    pub backend: Backend,
    /// The cards that scan, each its own part of the gallery. With none, the CPU does.
    pub cards: &'static [Card],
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
    /// The logarithm of the shelves, which lets one person's scan still be split up.
    pub shelf_bits: u8,
}

impl ChunkSize {
    /// Enough to make a round's fixed cost small, and few enough for the bit planes to stay in cache.
    const CPU: Self = Self { comparison_bits: 19, shelf_bits: 6 };
    /// Enough for a kernel to outlast its launch.
    const CARD: Self = Self { comparison_bits: 25, shelf_bits: 8 };

    pub(crate) fn shelves(self) -> usize {
        1 << self.shelf_bits
    }

    /// How many shelves of this many comparisons make a chunk. As a power of two, it divides every
    /// party's [`Self::shelves`], so that no chunk lies on two cards.
    pub(crate) fn step(self, per_shelf: usize) -> usize {
        1 << ((1 << self.comparison_bits) / per_shelf.max(1)).clamp(1, self.shelves()).ilog2()
    }
}

impl Default for Workers {
    /// The best instruction set on every core, for a link with no delay.
    fn default() -> Self {
        let threads = cores();
        Self {
            backend: Backend::best(),
            cards: &[],
            threads,
            chunk: ChunkSize::CPU,
            chunks_in_flight: threads,
        }
    }
}

impl Workers {
    /// These cards, unchecked. [`crate::Hardware::workers`] checks them first.
    pub fn on_cards(cards: &'static [Card]) -> Self {
        Self {
            cards,
            chunk: ChunkSize::CARD,
            chunks_in_flight: CHUNKS_PER_CARD * cards.len(),
            ..Self::default()
        }
    }

    pub(crate) fn expect_delay(&mut self, round: Duration) {
        // A chunk computes for about 5 ms and then waits out about 35 rounds. Memory sets the cap.
        let waiting = (round.as_micros() as usize * 35 / 5000).min(6);
        self.chunks_in_flight = match self.cards.len() {
            0 => self.threads * (2 + waiting),
            cards => cards * (CHUNKS_PER_CARD + waiting),
        };
    }

    /// Maps `jobs` on every thread, keeping their order.
    pub fn map<J: Send, T: Send>(
        &self,
        jobs: impl IntoIterator<Item = J>,
        work: impl Fn(J) -> T + Sync,
    ) -> Vec<T> {
        map_on(self.threads, jobs.into_iter().collect(), work)
    }
}

/// Lends a few things to many threads.
pub(crate) struct Pool<T> {
    idle: Mutex<Vec<T>>,
    returned: Condvar,
}

impl<T> Pool<T> {
    pub fn new(things: Vec<T>) -> Self {
        Self { idle: Mutex::new(things), returned: Condvar::new() }
    }

    /// Waits for a free thing and uses it.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        struct Loan<'a, T>(&'a Pool<T>, Option<T>);
        impl<T> Drop for Loan<'_, T> {
            fn drop(&mut self) {
                self.0.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(self.1.take());
                self.0.returned.notify_one();
            }
        }
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let thing = self
            .returned
            .wait_while(idle, |idle| idle.is_empty())
            .unwrap_or_else(PoisonError::into_inner)
            .pop();
        work(Loan(self, thing).1.as_mut().expect("the wait ends only when one is idle"))
    }
}
