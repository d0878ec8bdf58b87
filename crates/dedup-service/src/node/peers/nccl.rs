//! Cards' messages by NCCL, card to card.
//!
//! The three nodes' cards of one number have a communicator, and each has a thread that moves in
//! step with the other two. In a *round*, each tells its peers over TLS the stream and length of
//! every payload that it has ready, and then all of those cross at once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;

use veilmatch_cuda::{Card, Communicator, CommunicatorId, Queue, SealKey};
use veilmatch_dedup::{Error as LinkError, Inbox, Link, Message, PartyId, PeerFault, Stream};
use veilmatch_kernels::Prg;
use veilmatch_kernels::device::{Device, Parcel, Span};
use veilmatch_node::Result;
use veilmatch_node::channel::MAX_MESSAGE;

use crate::node::peers::connections::{CONTROL, Connections};
use crate::node::{IDLE_TICK, LEADER};

pub(crate) struct CardLink {
    connections: Arc<Connections>,
    inbox: Arc<Inbox<Parcel>>,
    couriers: Vec<(&'static Card, Sender<Event>)>,
}

enum Event {
    Parcel(PartyId, Stream, Parcel),
    /// A peer's stream and length for each payload of its next round.
    Notice(PartyId, Result<Message, LinkError>),
}

/// One card's thread.
struct Courier {
    connections: Arc<Connections>,
    /// The stream for its keys and notices.
    stream: Stream,
    queue: Queue,
    peers: [Peer; 2],
}

struct Peer {
    id: PartyId,
    sealing: SealKey,
    opening: SealKey,
    outbox: Vec<(Stream, Parcel)>,
    notices: VecDeque<Message>,
}

impl CardLink {
    /// All three nodes call this together.
    pub fn open(connections: &Arc<Connections>, cards: &'static [Card]) -> Result<Self> {
        let mut link = Self {
            connections: connections.clone(),
            inbox: Arc::default(),
            couriers: Vec::new(),
        };
        let (joined, joinings) = mpsc::channel();
        for (card, stream) in cards.iter().zip((0..CONTROL).rev()) {
            let (sender, events) = mpsc::channel();
            let connections = connections.clone();
            let inbox = link.inbox.clone();
            let joined = joined.clone();
            link.couriers.push((card, sender.clone()));
            thread::spawn(move || {
                let work = || {
                    let (courier, communicator) = Courier::meet(&connections, card, stream)?;
                    joined.send(()).ok();
                    courier.listen(&sender);
                    courier.run(communicator, &events, &inbox)
                };
                let Err(error) = work();
                inbox.close(error.clone());
                connections.close(error);
            });
        }
        // NCCL waits for a peer to join for ever, so a thread that is doing so may be abandoned.
        for _ in cards {
            while joinings.recv_timeout(IDLE_TICK) == Err(RecvTimeoutError::Timeout) {
                connections.check_open()?;
            }
        }
        Ok(link)
    }
}

fn seal_key(words: &[u32], peer: PartyId) -> Result<SealKey, LinkError> {
    words
        .try_into()
        .map(SealKey::new)
        .map_err(|_| LinkError::Peer(peer, PeerFault::Malformed))
}

/// Sends a peer the key that payloads for it will be sealed with.
fn offer_key(
    connections: &Connections,
    peer: PartyId,
    stream: Stream,
) -> Result<SealKey, LinkError> {
    let words = Prg::from_os().uniform::<u32>(8);
    connections.send(peer, stream, words.clone())?;
    seal_key(&words, peer)
}

/// Node 1 makes the id, and tells the others.
fn agree_on_communicator(
    connections: &Connections,
    stream: Stream,
) -> Result<CommunicatorId, LinkError> {
    if connections.me != LEADER {
        let words = connections.receive(LEADER, stream)?;
        return (*words)
            .try_into()
            .map(CommunicatorId)
            .map_err(|_| LinkError::Peer(LEADER, PeerFault::Malformed));
    }
    let id = CommunicatorId::new()?;
    for peer in LEADER.peers() {
        connections.send(peer, stream, id.0[..].into())?;
    }
    Ok(id)
}

impl Peer {
    /// Waits for the key that the peer offers in return.
    fn keyed(
        connections: &Connections,
        id: PartyId,
        stream: Stream,
        sealing: SealKey,
    ) -> Result<Self, LinkError> {
        let opening = seal_key(&connections.receive(id, stream)?, id)?;
        Ok(Self {
            id,
            sealing,
            opening,
            outbox: Vec::new(),
            notices: VecDeque::new(),
        })
    }
}

impl Courier {
    /// Agrees on a fresh key for each direction, and joins the communicator.
    fn meet(
        connections: &Arc<Connections>,
        card: &'static Card,
        stream: Stream,
    ) -> Result<(Self, Communicator), LinkError> {
        let [next, previous] = connections.me.peers();
        let for_next = offer_key(connections, next, stream)?;
        let for_previous = offer_key(connections, previous, stream)?;
        let peers = [
            Peer::keyed(connections, next, stream, for_next)?,
            Peer::keyed(connections, previous, stream, for_previous)?,
        ];
        let queue = Queue::new(card);
        let id = agree_on_communicator(connections, stream)?;
        let communicator = Communicator::join(&queue, id, connections.me.index(), 3)?;

        // NCCL connects two cards at their first transfer, and that too cannot be interrupted.
        let word = queue.zeros(1);
        let ranks = connections.me.peers().map(PartyId::index);
        let sends = ranks.map(|rank| (rank, &*word));
        let receives = ranks.map(|rank| (rank, 1));
        let joined = communicator.exchange(&queue, &sends, &receives, || connections.check_link());
        let (communicator, _) = joined?;
        Ok((
            Self {
                connections: connections.clone(),
                stream,
                queue,
                peers,
            },
            communicator,
        ))
    }

    /// Turns the peers' notices into events, up to the failure that ends the connections.
    fn listen(&self, events: &Sender<Event>) {
        for peer in self.connections.me.peers() {
            let connections = self.connections.clone();
            let stream = self.stream;
            let events = events.clone();
            thread::spawn(move || {
                let mut is_open = true;
                while is_open {
                    let notice = connections.receive(peer, stream);
                    is_open = notice.is_ok();
                    events.send(Event::Notice(peer, notice)).ok();
                }
            });
        }
    }

    fn run(
        mut self,
        mut communicator: Communicator,
        events: &Receiver<Event>,
        inbox: &Inbox<Parcel>,
    ) -> Result<std::convert::Infallible, LinkError> {
        loop {
            self.wait_until(events, |peers| {
                peers
                    .iter()
                    .any(|peer| !peer.outbox.is_empty() || !peer.notices.is_empty())
            })?;
            let mut sealed = Vec::new();
            for peer in &mut self.peers {
                let mut notice = Vec::new();
                for (stream, parcel) in peer.outbox.drain(..) {
                    let plain = self
                        .queue
                        .import(parcel)
                        .expect("it was sent to its own card's courier");
                    let payload = peer.sealing.seal(&self.queue, stream, &plain);
                    notice.extend([stream, payload.words() as u32]);
                    self.connections.sent.inc_by(4 * payload.words() as u64);
                    sealed.push((peer.id.index(), payload));
                }
                self.connections.send(peer.id, self.stream, notice.into())?;
            }

            self.wait_until(events, |peers| {
                peers.iter().all(|peer| !peer.notices.is_empty())
            })?;
            let mut expected = Vec::new();
            for (side, peer) in self.peers.iter_mut().enumerate() {
                for &[stream, words] in peer.notices.pop_front().unwrap_or_default().as_chunks().0 {
                    let words = words as usize;
                    if words > MAX_MESSAGE / 4 {
                        return Err(LinkError::Peer(peer.id, PeerFault::Malformed));
                    }
                    expected.push((side, stream, (peer.id.index(), words)));
                }
            }
            let sends: Vec<_> = sealed
                .iter()
                .map(|(rank, payload)| (*rank, &**payload))
                .collect();
            let receives: Vec<_> = expected.iter().map(|&(.., transfer)| transfer).collect();
            let received;
            (communicator, received) =
                communicator.exchange(&self.queue, &sends, &receives, || {
                    self.connections.check_link()
                })?;
            for ((side, stream, _), payload) in expected.into_iter().zip(received) {
                let peer = &mut self.peers[side];
                let plain = peer.opening.open(&self.queue, stream, payload)?;
                let parcel = self.queue.export(plain)?;
                inbox.deliver(peer.id, stream, parcel)?;
            }
        }
    }

    /// Takes every event that is waiting, and more until the condition holds.
    fn wait_until(
        &mut self,
        events: &Receiver<Event>,
        holds: impl Fn(&[Peer; 2]) -> bool,
    ) -> Result<(), LinkError> {
        let side = |peer: PartyId| usize::from(peer != self.connections.me.next());
        loop {
            let event = if holds(&self.peers) {
                events.try_recv().ok()
            } else {
                events.recv().ok()
            };
            let Some(event) = event else { return Ok(()) };
            match event {
                Event::Parcel(to, stream, parcel) => {
                    self.peers[side(to)].outbox.push((stream, parcel))
                }
                Event::Notice(from, notice) => self.peers[side(from)].notices.push_back(notice?),
            }
        }
    }
}

impl Link<Parcel> for CardLink {
    fn send(&self, to: PartyId, stream: Stream, parcel: Parcel) -> Result<(), LinkError> {
        let (_, courier) = self
            .couriers
            .iter()
            .find(|(card, _)| card.holds(&parcel))
            .expect("a courier for each card");
        // A courier that has gone has closed the inbox.
        courier.send(Event::Parcel(to, stream, parcel)).ok();
        self.inbox.check_open()
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Parcel, LinkError> {
        self.inbox.take(from, stream)
    }

    fn close(&self, reason: LinkError) {
        self.connections.close(reason);
    }
}
