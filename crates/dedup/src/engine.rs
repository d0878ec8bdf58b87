//! Getting the counts of a chunk's comparisons, on the CPU or on cards.

use veilmatch_cuda::{Card, CardProbes, Queue};
use veilmatch_kernels::device::Device;
use veilmatch_kernels::{Backend, Correlator, LANES, Probes, Recipe, Scratch, Tile};

use crate::Error;
use crate::link::Words;
use crate::processor::Processor;
use crate::shelf::Rack;
use crate::workers::{Pool, Workers};

/// One side of a chunk: some probes, and the racks to meet them, each with its first line in a row.
pub(crate) type Side<'a, P> = (&'a P, Vec<(&'a Rack, usize)>);

/// A device, and its counts.
type Counted<D> = (D, <D as Device>::Buffer);

pub(crate) trait Engine: Sync {
    type Device: Processor;
    type Probes: Send + Sync;

    /// Prepares spectra as probes, whose counts come out multiplied by `factor`.
    fn probes(&self, spectra: &[&[u16]], factor: u16) -> Result<Self::Probes, Error>;

    /// A row of `lines` lines for each of `shifts`, on the device that has this shelf.
    fn count(
        &self,
        first_shelf: usize,
        sides: [Side<'_, Self::Probes>; 2],
        size: [usize; 2],
    ) -> Result<Counted<Self::Device>, Error>;
}

/// A thread's working memory, with room for a tile from disk.
pub(crate) type Bench = (Scratch, Option<Tile>);

pub(crate) struct OnCpu<'a> {
    pub backend: Backend,
    pub correlator: &'a Correlator,
    pub benches: &'a Pool<Bench>,
}

impl Engine for OnCpu<'_> {
    type Device = Backend;
    type Probes = Probes;

    fn probes(&self, spectra: &[&[u16]], factor: u16) -> Result<Probes, Error> {
        Ok(self.correlator.probes(spectra, factor))
    }

    fn count(
        &self,
        _: usize,
        sides: [Side<'_, Probes>; 2],
        [shifts, lines]: [usize; 2],
    ) -> Result<Counted<Backend>, Error> {
        self.benches.with(|(scratch, spare)| {
            let mut counts = Words::zeroed(shifts * lines * LANES);
            for (probes, racks) in sides {
                for (rack, first) in racks {
                    let tile = rack.tile(self.correlator, spare)?;
                    self.correlator.correlate(
                        probes,
                        tile,
                        scratch,
                        &mut counts.view_mut()[first..],
                        lines,
                    )?;
                }
            }
            Ok((self.backend, counts))
        })
    }
}

pub(crate) struct OnCards<'a> {
    cards: &'static [Card],
    /// How many shelves in a row are on one card.
    run: usize,
    correlator: &'a Correlator,
    recipe: Recipe,
}

impl<'a> OnCards<'a> {
    pub fn new(workers: &Workers, correlator: &'a Correlator) -> Self {
        Self { cards: workers.cards, run: workers.chunk.shelves(), correlator, recipe: correlator.recipe() }
    }
}

impl Engine for OnCards<'_> {
    type Device = Queue;
    /// A copy for each card.
    type Probes = Vec<CardProbes>;

    fn probes(&self, spectra: &[&[u16]], factor: u16) -> Result<Self::Probes, Error> {
        let on_each = self.cards.iter().map(|card| Queue::new(card).probes(&self.recipe, spectra, factor));
        on_each.collect::<Result<_, _>>().map_err(Error::Hardware)
    }

    fn count(
        &self,
        first_shelf: usize,
        sides: [Side<'_, Self::Probes>; 2],
        [shifts, lines]: [usize; 2],
    ) -> Result<Counted<Queue>, Error> {
        let (card, mut spare) = (first_shelf / self.run % self.cards.len(), None);
        let queue = Queue::new(&self.cards[card]);
        let mut counts = queue.zeros(shifts * lines * LANES);
        for (probes, racks) in sides {
            // A tile stays on its card from its first use, while there is room. The rest are streamed.
            let (mut tiles, mut streamed) = (Vec::new(), Vec::new());
            for (rack, first) in racks {
                if let Some(copy) = rack.on_card.get() {
                    tiles.push((copy, first));
                    continue;
                }
                let tile = rack.tile(self.correlator, &mut spare)?;
                match queue.tile(self.recipe.field, tile).map_err(Error::Hardware)? {
                    copy if copy.may_stay => tiles.push((rack.on_card.get_or_init(|| copy), first)),
                    copy => streamed.push((copy, first)),
                }
            }
            let tiles: Vec<_> =
                tiles.into_iter().chain(streamed.iter().map(|(copy, first)| (copy, *first))).collect();
            queue.correlate(&probes[card], &tiles, &mut counts)?;
        }
        Ok((queue, counts))
    }
}
