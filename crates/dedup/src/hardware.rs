//! Choosing between the CPU and graphics cards, and checking a card before it is trusted.

use serde::{Deserialize, Serialize};
use veilmatch_cuda::{Card, Unusable};
use veilmatch_templates::iris::Synthesizer;

use crate::{Action, Parameters, Transcript, Workers};

/// What a party scans on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hardware {
    /// The cards, if there are any and they pass their check. Otherwise the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// Every visible NVIDIA card.
    Cuda,
}

impl Hardware {
    /// Workers on this hardware. `warn` is told why cards that are present go unused.
    pub fn workers(self, parameters: Parameters, warn: impl FnOnce(String)) -> Result<Workers, String> {
        let checked = || {
            let cards = veilmatch_cuda::cards()?;
            cards.iter().try_for_each(|card| check(card, parameters))?;
            Ok(Workers::on_cards(cards))
        };
        match (self, (self != Self::Cpu).then(checked)) {
            (_, Some(Ok(workers))) => return Ok(workers),
            (Self::Cuda, Some(Err(cause))) => {
                return Err(format!("the cuda back end cannot be used: {cause}"));
            }
            (_, Some(Err(Unusable::Faulty(cause)))) => warn(format!("using the CPU, not the GPU: {cause}")),
            _ => {}
        }
        Ok(Workers::default())
    }
}

/// One card, in every role, must send what the CPU does.
fn check(card: &'static Card, parameters: Parameters) -> Result<(), Unusable> {
    let people = Synthesizer::new(parameters.layout(), 1);
    let batch = [people.person(1), people.person(2), people.again(1, 3)];
    let steps: Vec<_> = batch.iter().map(|person| (Action::Enrol, person)).collect();
    let on_card = Workers::on_cards(std::slice::from_ref(card));
    let [expected, found] = [Workers { cards: &[], ..on_card }, on_card]
        .map(|workers| Transcript::of(parameters, [workers; 3], &[&steps]));
    match found {
        Err(error) => Err(Unusable::Faulty(error.to_string())),
        Ok(_) if found != expected => {
            Err(Unusable::Faulty(format!("the {card} does not give the CPU's results")))
        }
        Ok(_) => Ok(()),
    }
}
