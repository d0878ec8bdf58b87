//! Everything that a short run sends and answers, for comparing two kinds of hardware.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use veilmatch_kernels::Prg;
use veilmatch_mpc::{Link, Message, Stream};
use veilmatch_templates::iris::Person;

use crate::{Action, Error, LocalCluster, MemoryLink, Parameters, PartyId, Verdict, Workers};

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
        let links = PartyId::ALL.map(|me| Recorder {
            me,
            link: ends.next().expect("three ends"),
            log: &log,
        });
        let mut cluster =
            LocalCluster::with(parameters, workers, vec![links], Prg::from_key(&[0; 16]));
        let answers = batches
            .iter()
            .map(|batch| cluster.submit(batch))
            .collect::<Result<Vec<_>, _>>()?
            .concat();
        drop(cluster);
        let log = log.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(Self {
            answers,
            messages: log
                .into_iter()
                .map(|(key, hasher)| (key, hasher.finalize()))
                .collect(),
        })
    }

    /// A hash of all the messages, in hexadecimal.
    pub fn digest(&self) -> String {
        let mut hasher = blake3::Hasher::new();
        for ((from, to, stream), messages) in &self.messages {
            hasher.update(&[from.index() as u8, to.index() as u8]);
            hasher.update(&stream.to_le_bytes());
            hasher.update(messages.as_bytes());
        }
        hasher.finalize().to_string()
    }
}

struct Recorder<'a> {
    me: PartyId,
    link: MemoryLink,
    log: &'a Mutex<BTreeMap<Conversation, blake3::Hasher>>,
}

impl Link for Recorder<'_> {
    fn send(&self, to: PartyId, stream: Stream, message: Message) -> Result<(), Error> {
        let hash = blake3::hash(message.view());
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        log.entry((self.me, to, stream))
            .or_default()
            .update(hash.as_bytes());
        self.link.send(to, stream, message)
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Message, Error> {
        self.link.receive(from, stream)
    }

    fn close(&self, reason: Error) {
        self.link.close(reason);
    }
}
