//! A link that counts what crosses it.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use veilmatch_dedup::{Error, Link, MemoryLink, Message, PartyId, Stream};

/// What the three parties have sent.
#[derive(Default)]
pub(super) struct Traffic {
    /// By sender.
    pub bytes: [usize; 3],
    /// For each party and stream, the longest chain of messages that has reached it.
    depths: HashMap<(PartyId, Stream), usize>,
    /// The chain lengths of messages on their way.
    in_transit: HashMap<(PartyId, PartyId, Stream), VecDeque<usize>>,
}

impl Traffic {
    pub fn mean_bytes(&self) -> f64 {
        self.bytes.iter().sum::<usize>() as f64 / 3.0
    }

    /// Rounds from start to finish. The first two streams and the last run one after another, and
    /// those between them side by side.
    pub fn rounds(&self) -> usize {
        let last = self
            .depths
            .keys()
            .map(|&(_, stream)| stream)
            .max()
            .unwrap_or(0);
        let stage = |stream: Stream| if stream == last { 3 } else { stream.min(2) };
        let deepest = |of| {
            self.depths
                .iter()
                .filter(|((_, stream), _)| stage(*stream) == of)
                .map(|(_, &depth)| depth)
                .max()
        };
        (0..4).filter_map(deepest).sum()
    }
}

#[derive(Clone, Default)]
pub(super) struct Meter(Arc<Mutex<Traffic>>);

impl Meter {
    pub fn links(&self) -> [MeteredLink; 3] {
        let mut links = MemoryLink::triple().into_iter();
        PartyId::ALL.map(|me| MeteredLink {
            me,
            link: links.next().expect("three links"),
            meter: self.clone(),
        })
    }

    /// The traffic since this was last asked.
    pub fn take(&self) -> Traffic {
        std::mem::take(&mut self.lock())
    }

    fn lock(&self) -> MutexGuard<'_, Traffic> {
        self.0.lock().expect("counting does not panic")
    }
}

pub(super) struct MeteredLink {
    me: PartyId,
    link: MemoryLink,
    meter: Meter,
}

impl Link for MeteredLink {
    fn send(&self, to: PartyId, stream: Stream, message: Message) -> Result<(), Error> {
        let mut traffic = self.meter.lock();
        traffic.bytes[self.me.index()] += size_of_val(&*message);
        let depth = traffic
            .depths
            .get(&(self.me, stream))
            .map_or(1, |depth| depth + 1);
        traffic
            .in_transit
            .entry((self.me, to, stream))
            .or_default()
            .push_back(depth);
        drop(traffic);
        self.link.send(to, stream, message)
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Message, Error> {
        let message = self.link.receive(from, stream)?;
        let mut traffic = self.meter.lock();
        let arrived = traffic
            .in_transit
            .entry((from, self.me, stream))
            .or_default()
            .pop_front()
            .unwrap_or(0);
        let depth = traffic.depths.entry((self.me, stream)).or_default();
        *depth = arrived.max(*depth);
        Ok(message)
    }

    fn close(&self, reason: Error) {
        self.link.close(reason);
    }
}
