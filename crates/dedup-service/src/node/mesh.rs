//! The links between the nodes. Each node dials those with lower numbers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use veilmatch_dedup::{Error as LinkError, Inbox, Link, PartyId, Stream, Words};
use veilmatch_node::channel::{Channel, LAST_STREAM};
use veilmatch_node::encoding::{decode, encode};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::tls::{self, Endpoint};
use veilmatch_node::{Error, Result};

use super::Shared;

/// The stream that the nodes coordinate on, beside the protocol's own.
const CONTROL: Stream = LAST_STREAM;
const REDIAL_PAUSE: Duration = Duration::from_millis(50);

/// For each node, the connection that it made last, if the engine has not taken it yet.
type Arrivals = Arc<Mutex<[Option<(PublicKey, tls::Stream)>; 3]>>;

pub(super) struct Dialler {
    shared: Arc<Shared>,
    endpoint: Endpoint,
    addresses: BTreeMap<u16, String>,
    runtime: Handle,
    arrivals: Arrivals,
}

/// Live connections to both peers. When either ends, both do, and everything starts afresh.
pub(super) struct Mesh {
    me: PartyId,
    peers: [Option<(PublicKey, Channel)>; 3],
    inbox: Arc<Inbox>,
    sent: Counter,
}

pub(super) fn link_error(error: LinkError) -> Error {
    Error::Unavailable(match error {
        LinkError::LinkDown(reason) => reason,
        other => other.to_string(),
    })
}

impl Dialler {
    /// Also gives what the server must call with each peer's connection.
    pub fn new(
        shared: Arc<Shared>,
        endpoint: Endpoint,
        addresses: BTreeMap<u16, String>,
        runtime: Handle,
    ) -> (Self, impl Fn(PublicKey, tls::Stream) + Clone + Send + 'static) {
        let dialler =
            Self { shared: shared.clone(), endpoint, addresses, runtime, arrivals: Arrivals::default() };
        let arrivals = dialler.arrivals.clone();
        let on_peer = move |key, stream| {
            let nodes = shared.cluster.current().ok().and_then(|cluster| cluster.three_nodes().ok());
            if let Some(index) = nodes
                .iter()
                .flatten()
                .position(|node| node.key == key)
                .filter(|&index| index > shared.me.index())
            {
                arrivals.lock().unwrap_or_else(PoisonError::into_inner)[index] = Some((key, stream));
            }
        };
        (dialler, on_peer)
    }

    /// Waits for both peers, telling `waiting` what is missing meanwhile.
    pub fn connect(&self, mut waiting: impl FnMut(String)) -> Result<Mesh> {
        let me = self.shared.me;
        let mut mesh = Mesh {
            me,
            peers: Default::default(),
            inbox: Arc::default(),
            sent: self.shared.metrics.peer_bytes.clone(),
        };
        while !self.shared.is_stopping() {
            let mut missing = Vec::new();
            for peer in me.peers() {
                if mesh.peers[peer.index()].is_none() {
                    match self.reach(peer) {
                        Ok((key, stream)) => {
                            mesh.peers[peer.index()] = Some((key, self.open(&mesh.inbox, peer, stream)))
                        }
                        Err(error) => missing.push(format!("waiting for node {}: {error}", peer.point())),
                    }
                }
            }
            mesh.inbox.check_open().map_err(link_error)?;
            if missing.is_empty() {
                return Ok(mesh);
            }
            waiting(missing.join("; "));
            std::thread::sleep(REDIAL_PAUSE);
        }
        Err(Error::Unavailable("it is shutting down".to_owned()))
    }

    fn reach(&self, peer: PartyId) -> Result<(PublicKey, tls::Stream)> {
        let node = &self.shared.cluster.current()?.three_nodes().map_err(Error::Input)?[peer.index()];
        if peer > self.shared.me {
            let arrival = self.arrivals.lock().unwrap_or_else(PoisonError::into_inner)[peer.index()].take();
            return arrival
                .ok_or_else(|| Error::Unavailable("it has not connected with the key on file".to_owned()));
        }
        let address = self.addresses.get(&peer.point()).unwrap_or(&node.address);
        Ok((node.key, self.runtime.block_on(self.endpoint.dial_peer(address, node.key))?))
    }

    fn open(&self, inbox: &Arc<Inbox>, peer: PartyId, stream: tls::Stream) -> Channel {
        let (_entered, delivering, closing) = (self.runtime.enter(), inbox.clone(), inbox.clone());
        Channel::open(
            stream,
            move |stream, message| drop(delivering.deliver(peer, stream, message)),
            move |reason| {
                closing
                    .close(LinkError::LinkDown(format!("the link to node {} ended: {reason}", peer.point())))
            },
        )
    }
}

impl Mesh {
    /// The key that a peer proved.
    pub fn key_of(&self, peer: PartyId) -> Option<PublicKey> {
        self.peers[peer.index()].as_ref().map(|&(key, _)| key)
    }

    pub fn tell(&self, peer: PartyId, message: &impl Serialize) -> Result<()> {
        self.send(peer, CONTROL, Words::from_bytes(&encode(message))).map_err(link_error)
    }

    pub fn hear<T: DeserializeOwned>(&self, peer: PartyId) -> Result<T> {
        decode(self.receive(peer, CONTROL).map_err(link_error)?.view())
    }

    /// How long a round takes. The first of these only brings the nodes level.
    pub fn delay(&self) -> Result<Duration> {
        const ROUNDS: u32 = 6;
        self.exchange(())?;
        let started = Instant::now();
        (0..ROUNDS).try_for_each(|_| self.exchange(()).map(drop))?;
        Ok(started.elapsed() / ROUNDS)
    }

    /// Every node says one thing and hears the others'. The result is in node order.
    pub fn exchange<T: Serialize + DeserializeOwned + Clone>(&self, own: T) -> Result<[T; 3]> {
        self.me.peers().into_iter().try_for_each(|peer| self.tell(peer, &own))?;
        let [first, second, third] =
            PartyId::ALL.map(|node| if node == self.me { Ok(own.clone()) } else { self.hear(node) });
        Ok([first?, second?, third?])
    }
}

impl Link for Mesh {
    fn send(&self, to: PartyId, stream: Stream, message: Words) -> Result<(), LinkError> {
        self.inbox.check_open()?;
        self.sent.inc_by(size_of_val(&*message) as u64);
        self.peers[to.index()].as_ref().expect("a mesh has both peers").1.send(stream, message);
        Ok(())
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Words, LinkError> {
        self.inbox.take(from, stream)
    }

    fn close(&self, reason: LinkError) {
        self.inbox.close(reason.clone());
        self.peers
            .iter()
            .flatten()
            .for_each(|(_, channel)| channel.farewell(&link_error(reason.clone()).to_string()));
    }
}
