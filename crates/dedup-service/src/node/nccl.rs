//! Cards' messages by NCCL, card to card.
//!
//! The three nodes' cards of one number have a communicator, and each has a thread that moves in
//! step with the other two. In a *round*, each tells its peers over TLS the stream and length of
//! every payload that it has ready, and then all of those cross at once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;

use veilmatch_cuda::{Card, Communicator, CommunicatorId, Parcel, Queue, SealKey};
use veilmatch_dedup::{Error as LinkError, Inbox, Link, PartyId, Stream, Words};
use veilmatch_kernels::Prg;
use veilmatch_kernels::device::{Device, Span};
use veilmatch_node::Result;
use veilmatch_node::channel::MAX_MESSAGE;

use super::wires::{CONTROL, Wires};
use super::{IDLE_TICK, LEADER};

pub(super) struct CardLink {
    wires: Arc<Wires>,
    inbox: Arc<Inbox<Parcel>>,
    couriers: Vec<(&'static Card, Sender<Event>)>,
}

enum Event {
    Parcel(PartyId, Stream, Parcel),
    /// A peer's stream and length for each payload of its next round.
    Notice(PartyId, Result<Words, LinkError>),
}

/// One card's thread.
struct Courier {
    wires: Arc<Wires>,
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
    notices: VecDeque<Words>,
}

impl CardLink {
    /// All three nodes call this together.
    pub fn open(wires: &Arc<Wires>, cards: &'static [Card]) -> Result<Self> {
        let (mut link, (joined, joinings)) =
            (Self { wires: wires.clone(), inbox: Arc::default(), couriers: Vec::new() }, mpsc::channel());
        for (card, stream) in cards.iter().zip((0..CONTROL).rev()) {
            let ((sender, events), wires, inbox, joined) =
                (mpsc::channel(), wires.clone(), link.inbox.clone(), joined.clone());
            link.couriers.push((card, sender.clone()));
            thread::spawn(move || {
                let Err(error) = Courier::meet(&wires, card, stream).and_then(|(courier, communicator)| {
                    joined.send(()).ok();
                    courier.listen(&sender);
                    courier.run(communicator, &events, &inbox)
                });
                inbox.close(error.clone());
                wires.close(error);
            });
        }
        // NCCL waits for a peer to join for ever, so a thread that is doing so may be abandoned.
        for _ in cards {
            while joinings.recv_timeout(IDLE_TICK) == Err(RecvTimeoutError::Timeout) {
                wires.check_open()?;
            }
        }
        Ok(link)
    }
}

impl Courier {
    /// Agrees on a fresh key for each direction, and joins the communicator.
    fn meet(
        wires: &Arc<Wires>,
        card: &'static Card,
        stream: Stream,
    ) -> Result<(Self, Communicator), LinkError> {
        let [next, previous] = wires.me.peers().map(|id| {
            let own = Prg::from_os().uniform::<u32>(8);
            wires.send(id, stream, own.clone()).map(|()| (id, own))
        });
        let [next, previous] = [next?, previous?].map(|(id, own)| {
            let key =
                |words: &Words| (**words).try_into().map(SealKey::new).map_err(|_| LinkError::Malformed(id));
            let (sealing, opening) = (key(&own)?, key(&wires.receive(id, stream)?)?);
            Ok::<_, LinkError>(Peer { id, sealing, opening, outbox: Vec::new(), notices: VecDeque::new() })
        });
        let (peers, queue) = ([next?, previous?], Queue::new(card));
        let id = if wires.me == LEADER {
            let id = CommunicatorId::new().map_err(LinkError::Hardware)?;
            peers.iter().try_for_each(|peer| wires.send(peer.id, stream, id.0[..].into())).map(|()| id)?
        } else {
            CommunicatorId(
                (*wires.receive(LEADER, stream)?).try_into().map_err(|_| LinkError::Malformed(LEADER))?,
            )
        };

        // NCCL connects two cards at their first transfer, and that too cannot be interrupted.
        let (word, ranks) = (queue.zeros(1), wires.me.peers().map(PartyId::index));
        let joined = Communicator::join(&queue, id, wires.me.index(), 3).and_then(|communicator| {
            communicator.exchange(
                &queue,
                &ranks.map(|rank| (rank, &*word)),
                &ranks.map(|rank| (rank, 1)),
                || is_open(wires),
            )
        });
        let (communicator, _) = joined.map_err(LinkError::Hardware)?;
        Ok((Self { wires: wires.clone(), stream, queue, peers }, communicator))
    }

    /// Turns the peers' notices into events, up to the failure that ends the wires.
    fn listen(&self, events: &Sender<Event>) {
        for peer in self.wires.me.peers() {
            let (wires, stream, events) = (self.wires.clone(), self.stream, events.clone());
            thread::spawn(move || {
                let mut is_open = true;
                while is_open {
                    let notice = wires.receive(peer, stream);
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
                peers.iter().any(|peer| !peer.outbox.is_empty() || !peer.notices.is_empty())
            })?;
            let mut sealed = Vec::new();
            for peer in &mut self.peers {
                let mut notice = Vec::new();
                for (stream, parcel) in peer.outbox.drain(..) {
                    let plain = self.queue.take_over(parcel).expect("it was sent to its own card's courier");
                    let payload = peer.sealing.seal(&self.queue, stream, &plain);
                    notice.extend([stream, payload.words() as u32]);
                    self.wires.sent.inc_by(4 * payload.words() as u64);
                    sealed.push((peer.id.index(), payload));
                }
                self.wires.send(peer.id, self.stream, notice.into())?;
            }

            self.wait_until(events, |peers| peers.iter().all(|peer| !peer.notices.is_empty()))?;
            let mut expected = Vec::new();
            for (side, peer) in self.peers.iter_mut().enumerate() {
                for &[stream, words] in peer.notices.pop_front().unwrap_or_default().as_chunks().0 {
                    let words = Some(words as usize).filter(|&words| words <= MAX_MESSAGE / 4);
                    expected.push((
                        side,
                        stream,
                        (peer.id.index(), words.ok_or(LinkError::Malformed(peer.id))?),
                    ));
                }
            }
            let sends: Vec<_> = sealed.iter().map(|(rank, payload)| (*rank, &**payload)).collect();
            let receives: Vec<_> = expected.iter().map(|&(.., transfer)| transfer).collect();
            let received;
            (communicator, received) = communicator
                .exchange(&self.queue, &sends, &receives, || is_open(&self.wires))
                .map_err(LinkError::Hardware)?;
            for ((side, stream, _), payload) in expected.into_iter().zip(received) {
                let opened = self.peers[side]
                    .opening
                    .open(&self.queue, stream, payload)
                    .and_then(|plain| self.queue.wrap(plain));
                inbox.deliver(self.peers[side].id, stream, opened.map_err(LinkError::Hardware)?)?;
            }
        }
    }

    /// Takes every event that is waiting, and more until the condition holds.
    fn wait_until(
        &mut self,
        events: &Receiver<Event>,
        holds: impl Fn(&[Peer; 2]) -> bool,
    ) -> Result<(), LinkError> {
        let side = |peer: PartyId| usize::from(peer != self.wires.me.next());
        while let Some(event) = if holds(&self.peers) { events.try_recv().ok() } else { events.recv().ok() } {
            match event {
                Event::Parcel(to, stream, parcel) => self.peers[side(to)].outbox.push((stream, parcel)),
                Event::Notice(from, notice) => self.peers[side(from)].notices.push_back(notice?),
            }
        }
        Ok(())
    }
}

fn is_open(wires: &Wires) -> Result<(), String> {
    wires.check_open().map_err(|error| error.to_string())
}

impl Link<Parcel> for CardLink {
    fn send(&self, to: PartyId, stream: Stream, parcel: Parcel) -> Result<(), LinkError> {
        let (_, courier) =
            self.couriers.iter().find(|(card, _)| parcel.is_on(card)).expect("a courier for each card");
        // A courier that has gone has closed the inbox.
        courier.send(Event::Parcel(to, stream, parcel)).ok();
        self.inbox.check_open()
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Parcel, LinkError> {
        self.inbox.take(from, stream)
    }

    fn close(&self, reason: LinkError) {
        self.wires.close(reason);
    }
}
