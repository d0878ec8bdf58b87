//! Getting the two sums of each comparison in a chunk. It needs no message: a party multiplies its own shares.

use veilmatch_kernels::device::Device;
use veilmatch_kernels::{Correlator, Kernel, LANES, Probes, Scratch, Secret, Tile};
use veilmatch_mpc::{AdditivePairs, Error};

use crate::Workers;
use crate::gallery::StoredTile;
use crate::pool::Pool;

/// Some probes, and the tiles to meet them, each with the first of its lines in a row of counts.
pub struct ProbesAndTiles<'a, P> {
    /// What knows the shape of both.
    pub correlator: &'a Correlator,
    /// What [`Counter::probes`] made.
    pub probes: &'a P,
    /// A tile takes one line for each probe.
    pub tiles: Vec<(&'a StoredTile, usize)>,
}

/// One chunk's comparisons. Their counts are a row of lines for each shift.
pub struct CountsWanted<'a, P> {
    /// The number of the chunk's first block, which says which card has its tiles.
    pub first_block: usize,
    /// For the records' left eyes and then their right ones, or for their faces modulo each prime.
    pub sides: [ProbesAndTiles<'a, P>; 2],
    /// How many rows there are.
    pub shifts: usize,
    /// How many lines a row has.
    pub lines: usize,
}

/// Correlates probes with tiles on some kind of device.
pub trait Counter: Sync {
    /// Where the counts end up, and the threshold then runs.
    type Device: Device;
    /// Spectra that are ready to be correlated.
    type Probes: Send + Sync;

    /// Prepares spectra as probes, whose counts come out multiplied by `factor`.
    fn probes(
        &self,
        correlator: &Correlator,
        spectra: &[&[u16]],
        factor: u16,
    ) -> Result<Self::Probes, Error>;

    /// A chunk's counts, and the device that they are on. It fails if a tile is damaged.
    fn count(
        &self,
        wanted: CountsWanted<'_, Self::Probes>,
    ) -> Result<(Self::Device, AdditivePairs<Self::Device>), Error>;
}

/// One thread's working memory.
struct ThreadScratch {
    products: Scratch,
    /// Room for a tile from disk.
    tile: Option<Tile>,
}

/// Counts on the CPU, for correlators of one shape.
pub(super) struct OnCpu {
    kernel: Kernel,
    /// One for each thread. Holding one is the right to compute, which staggers the chunks in flight.
    scratch: Pool<ThreadScratch>,
}

impl OnCpu {
    pub fn new(correlator: &Correlator, workers: &Workers) -> Self {
        let scratch = (0..workers.threads.max(1)).map(|_| ThreadScratch {
            products: correlator.scratch(),
            tile: None,
        });
        Self {
            kernel: workers.kernel,
            scratch: Pool::new(scratch.collect()),
        }
    }
}

impl Counter for OnCpu {
    type Device = Kernel;
    type Probes = Probes;

    fn probes(
        &self,
        correlator: &Correlator,
        spectra: &[&[u16]],
        factor: u16,
    ) -> Result<Probes, Error> {
        Ok(correlator.probes(spectra, factor))
    }

    fn count(&self, wanted: CountsWanted<'_, Probes>) -> Result<(Kernel, AdditivePairs), Error> {
        self.scratch.with(|scratch| {
            let mut counts = Secret::<u32>::zeroed(wanted.shifts * wanted.lines * LANES);
            for side in wanted.sides {
                for (stored, first_line) in side.tiles {
                    let tile = stored.tile(side.correlator, &mut scratch.tile)?;
                    let lines = &mut counts.view_mut()[first_line..];
                    side.correlator.correlate(
                        side.probes,
                        tile,
                        &mut scratch.products,
                        lines,
                        wanted.lines,
                    )?;
                }
            }
            Ok((self.kernel, AdditivePairs(counts)))
        })
    }
}
