//! Cards as dedup's accelerator, and checking one before it is trusted.

use veilmatch_dedup::accelerator::{Accelerator, Counter, CountsWanted, Scan};
use veilmatch_dedup::{Action, Backend, Error as ScanError, Parameters, Transcript, Workers};
use veilmatch_kernels::{Correlator, LANES};
use veilmatch_mpc::{AdditivePairs, XorShare};
use veilmatch_templates::iris::Synthesizer;

use crate::correlate::{CardProbes, CardTile};
use crate::{Card, Error, Queue, cards};

/// Workers on the hardware that a user asks for. `warn` is told why cards that are present go unused.
pub fn workers(
    wanted: Backend,
    parameters: Parameters,
    warn: impl FnOnce(Error),
) -> Result<Workers, Error> {
    if wanted == Backend::Cpu {
        return Ok(Workers::default());
    }
    match checked_cards(parameters) {
        Ok(cards) => Ok(unchecked_workers(cards)),
        Err(error) if wanted == Backend::Cuda => Err(error),
        Err(error) => {
            if !error.is_absence() {
                warn(error);
            }
            Ok(Workers::default())
        }
    }
}

/// Workers on these cards. [`workers`] checks them first.
pub fn unchecked_workers(cards: &'static [Card]) -> Workers {
    // Cards last as long as the process, and so does this handle on them.
    Workers::on(Box::leak(Box::new(Cards(cards))))
}

fn checked_cards(parameters: Parameters) -> Result<&'static [Card], Error> {
    let cards = cards()?;
    for card in cards {
        check(card, parameters)?;
    }
    Ok(cards)
}

/// One card, in every duty, must send what the CPU does.
fn check(card: &'static Card, parameters: Parameters) -> Result<(), Error> {
    let people = Synthesizer::new(parameters.layout(), 1);
    let mut batch = [people.person(1), people.person(2), people.again(1, 3)];
    if let Some(rules) = parameters.faces() {
        for (person, number) in batch.iter_mut().zip([1, 2, 2]) {
            person.face = Some(rules.synthetic_face(number));
        }
    }
    let requests: Vec<_> = batch.iter().map(|person| (Action::Enrol, person)).collect();
    let transcript = |workers| {
        Transcript::of(parameters, [workers; 3], &[&requests]).map_err(Error::CheckFailed)
    };

    let on_card = unchecked_workers(std::slice::from_ref(card));
    let on_cpu = Workers {
        accelerator: None,
        ..on_card
    };
    if transcript(on_card)? != transcript(on_cpu)? {
        return Err(Error::WrongResults(card.to_string()));
    }
    Ok(())
}

struct Cards(&'static [Card]);

impl std::fmt::Debug for Cards {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Accelerator for Cards {
    fn cards(&self) -> usize {
        self.0.len()
    }

    fn scan(&self, scan: Scan<'_, '_>) -> Result<Vec<XorShare>, ScanError> {
        let blocks_per_card = scan.largest_chunk().blocks();
        scan.run(&OnCards {
            cards: self.0,
            blocks_per_card,
        })
    }
}

struct OnCards {
    cards: &'static [Card],
    /// The cards take runs of this many blocks in turn.
    blocks_per_card: usize,
}

impl Counter for OnCards {
    type Device = Queue;
    /// A copy for each card.
    type Probes = Vec<CardProbes>;

    fn probes(
        &self,
        correlator: &Correlator,
        spectra: &[&[u16]],
        factor: u16,
    ) -> Result<Self::Probes, ScanError> {
        let recipe = correlator.recipe();
        let on_each = self
            .cards
            .iter()
            .map(|card| Queue::new(card).probes(&recipe, spectra, factor));
        Ok(on_each.collect::<Result<_, _>>()?)
    }

    fn count(
        &self,
        wanted: CountsWanted<'_, Self::Probes>,
    ) -> Result<(Queue, AdditivePairs<Queue>), ScanError> {
        let card = wanted.first_block / self.blocks_per_card % self.cards.len();
        let queue = Queue::for_chunk(&self.cards[card]);
        let mut counts = queue.allocate(wanted.shifts * wanted.lines * LANES);
        let filled = wanted
            .sides
            .iter()
            .map(|side| side.tiles.len() * side.probes[card].count);
        if filled.sum::<usize>() < wanted.lines {
            queue.clear(&mut counts);
        }
        let mut spare = None;
        for side in wanted.sides {
            // A tile stays on its card from its first use, while there is room. The rest are streamed.
            let mut resident = Vec::new();
            let mut streamed = Vec::new();
            for (stored, first_line) in side.tiles {
                if stored.copy.get().is_none() {
                    let copy = queue.tile(stored.tile(side.correlator, &mut spare)?)?;
                    if !copy.may_stay {
                        streamed.push((copy, first_line));
                        continue;
                    }
                    // Another chunk may have made one meanwhile, which is as good.
                    stored.copy.set(Box::new(copy)).ok();
                }
                let copy = stored
                    .copy
                    .get()
                    .and_then(|copy| copy.downcast_ref::<CardTile>());
                resident.push((copy.expect("a slice has one accelerator"), first_line));
            }
            resident.extend(
                streamed
                    .iter()
                    .map(|(copy, first_line)| (copy, *first_line)),
            );
            queue.correlate(&side.probes[card], &resident, &mut counts)?;
        }
        Ok((queue, AdditivePairs(counts)))
    }
}
