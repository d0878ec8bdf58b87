//! Choosing between the CPU and graphics cards, and checking a card before it is trusted.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use veilmatch_cuda::{Card, Unusable};
use veilmatch_kernels::Prg;
use veilmatch_templates::iris::{Person, Synthesizer};

use crate::link::{Error, Link, MemoryLink, Stream, Words};
use crate::{Action, LocalCluster, Parameters, PartyId, Verdict, Workers};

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

/// Everything that a seeded run sent and answered. Hardware must make no difference to it.
#[derive(PartialEq, Eq)]
pub struct Transcript {
    /// Each request's verdict and matching ids.
    pub answers: Vec<(Verdict, Vec<String>)>,
    messages: BTreeMap<Conversation, blake3::Hash>,
}

/// A sender, a receiver and a stream.
type Conversation = (PartyId, PartyId, Stream);

impl Transcript {
    /// Runs these batches through a new cluster. Its randomness is fixed, so use synthetic people.
    pub fn of(
        parameters: Parameters,
        workers: [Workers; 3],
        batches: &[&[(Action, &Person)]],
    ) -> Result<Self, Error> {
        let log = Mutex::default();
        let mut ends = MemoryLink::triple().into_iter();
        let links = PartyId::ALL.map(|me| Recorder { me, link: ends.next().expect("three ends"), log: &log });
        let mut cluster = LocalCluster::with(parameters, workers, vec![links], Prg::from_key(&[0; 16]));
        let answers =
            batches.iter().map(|batch| cluster.submit(batch)).collect::<Result<Vec<_>, _>>()?.concat();
        drop(cluster);
        let log = log.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(Self {
            answers,
            messages: log.into_iter().map(|(key, hasher)| (key, hasher.finalize())).collect(),
        })
    }
}

struct Recorder<'a> {
    me: PartyId,
    link: MemoryLink,
    log: &'a Mutex<BTreeMap<Conversation, blake3::Hasher>>,
}

impl Link for Recorder<'_> {
    fn send(&self, to: PartyId, stream: Stream, message: Words) -> Result<(), Error> {
        let hash = blake3::hash(message.view());
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        log.entry((self.me, to, stream)).or_default().update(hash.as_bytes());
        self.link.send(to, stream, message)
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Words, Error> {
        self.link.receive(from, stream)
    }

    fn close(&self, reason: Error) {
        self.link.close(reason);
    }
}
