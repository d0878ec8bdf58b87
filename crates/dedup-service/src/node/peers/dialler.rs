//! Making connections. A shard dials the same shard of the nodes with lower numbers, and its own shard 0.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use veilmatch_dedup::PartyId;
use veilmatch_node::keys::PublicKey;
use veilmatch_node::tls::{self, Endpoint};
use veilmatch_node::{Error, Result};

use crate::node::Shared;
use crate::node::error::Interruption;
use crate::node::peers::Peers;
use crate::node::peers::connections::Connections;
use crate::node::shards::link::ShardLink;

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Connections that have come in, and that the engine has not taken yet.
#[derive(Default)]
struct Arrivals {
    /// Each node's latest.
    peers: [Option<(PublicKey, tls::Stream)>; 3],
    shards: Vec<ShardLink>,
}

pub(crate) struct Dialler {
    shared: Arc<Shared>,
    endpoint: Endpoint,
    addresses: BTreeMap<u16, String>,
    runtime: Handle,
    arrivals: Mutex<Arrivals>,
}

impl Dialler {
    pub fn new(
        shared: Arc<Shared>,
        endpoint: Endpoint,
        addresses: BTreeMap<u16, String>,
        runtime: Handle,
    ) -> Self {
        Self {
            shared,
            endpoint,
            addresses,
            runtime,
            arrivals: Mutex::default(),
        }
    }

    fn arrivals(&self) -> MutexGuard<'_, Arrivals> {
        self.arrivals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a connection whose other end has proved that it holds `key`.
    pub fn welcome(&self, key: PublicKey, stream: tls::Stream) {
        let shared = &self.shared;
        let nodes = shared.nodes().ok();
        match nodes.iter().flatten().position(|node| node.key == key) {
            Some(index) if index > shared.me.index() => {
                self.arrivals().peers[index] = Some((key, stream))
            }
            _ if key == shared.key.public() && shared.shard.number == 0 => self
                .arrivals()
                .shards
                .push(ShardLink::open(stream, shared.progress.clone())),
            _ => return,
        }
        // Whoever dials has lost its old connection, which an idle engine has yet to notice.
        shared.pending.wake();
    }

    /// The connections that this party's other shards have made since this was last asked.
    pub fn new_shards(&self) -> Vec<ShardLink> {
        std::mem::take(&mut self.arrivals().shards)
    }

    /// Connects to this party's shard 0.
    pub fn link_to_coordinator(&self) -> Result<ShardLink> {
        let stream = self.dial(self.shared.me, 0, self.shared.key.public());
        let stream = stream.map_err(Interruption::NoCoordinator)?;
        let _entered = self.runtime.enter();
        Ok(ShardLink::open(stream, self.shared.progress.clone()))
    }

    /// Waits for both peers, telling `waiting` what is missing meanwhile, unless that fails.
    pub fn connect(&self, mut waiting: impl FnMut(String) -> Result<()>) -> Result<Peers> {
        let started = Instant::now();
        let mut connections = Connections::new(
            self.shared.me,
            self.shared.metrics.peer_bytes.clone(),
            self.shared.progress.clone(),
        );
        while !self.shared.is_stopping() {
            let mut missing = Vec::new();
            for peer in self.shared.me.peers() {
                if connections.key_of(peer).is_none() {
                    match self.reach(peer) {
                        Ok((key, stream)) => {
                            let _entered = self.runtime.enter();
                            connections.attach(peer, key, stream);
                        }
                        Err(error) => {
                            missing.push(format!("waiting for node {}: {error}", peer.point()))
                        }
                    }
                }
            }
            connections.check_open()?;
            if missing.is_empty() {
                return Ok(Peers::new(connections));
            }
            waiting(missing.join("; "))?;
            std::thread::sleep((started.elapsed() / 4).min(LONGEST_PAUSE));
        }
        Err(Interruption::ShuttingDown.into())
    }

    fn reach(&self, peer: PartyId) -> Result<(PublicKey, tls::Stream)> {
        let key = self.shared.nodes()?[peer.index()].key;
        if peer > self.shared.me {
            let arrival = self.arrivals().peers[peer.index()].take();
            return Ok(arrival.ok_or(Interruption::NotConnected)?);
        }
        Ok((key, self.dial(peer, self.shared.shard.number, key)?))
    }

    fn dial(&self, node: PartyId, shard: usize, key: PublicKey) -> Result<tls::Stream> {
        let entry = &self.shared.nodes()?[node.index()];
        let address = match self.addresses.get(&node.point()) {
            Some(private) if shard == 0 => Some(private.as_str()),
            _ => entry.address_of(shard),
        };
        let Some(address) = address else {
            return Err(Error::input(format!(
                "the cluster file has no shard {shard} any more"
            )));
        };
        self.runtime.block_on(self.endpoint.dial_peer(address, key))
    }
}
