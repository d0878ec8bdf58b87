//! All the links between one shard of the three nodes: the hosts', and any between cards.

pub mod connections;
pub mod dialler;
#[cfg(feature = "cuda")]
mod nccl;

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_dedup::{Error as LinkError, Link, Message, PartyId, Stream};
#[cfg(feature = "cuda")]
use veilmatch_kernels::device::Parcel;
use veilmatch_node::{Error, Result};

use crate::node::Shared;
use crate::node::config::Transport;
#[cfg(feature = "cuda")]
use crate::node::error::link_error;
use crate::node::peers::connections::Connections;
#[cfg(feature = "cuda")]
use crate::node::peers::nccl::CardLink;
use crate::node::replication::Exchange;

/// Live links to both peers. When one ends, everything starts afresh.
pub(crate) struct Peers {
    connections: Arc<Connections>,
    #[cfg(feature = "cuda")]
    cards: Option<CardLink>,
}

impl Peers {
    pub fn new(connections: Connections) -> Self {
        Self {
            connections: Arc::new(connections),
            #[cfg(feature = "cuda")]
            cards: None,
        }
    }

    /// Joins the nodes' cards if they are set to use NCCL, and finds how long a round takes.
    pub fn warm_up(&mut self, shared: &Shared) -> Result<Duration> {
        const ROUNDS: u32 = 6;
        let cards = if shared.transport == Transport::Nccl {
            shared.workers.cards()
        } else {
            0
        };
        // This round also brings the nodes level.
        let counts = self.exchange(cards)?;
        if counts != [cards; 3] {
            return Err(Error::input(format!(
                "NCCL needs as many cards at every node, and they offer it {counts:?}"
            )));
        }
        let started = Instant::now();
        for _ in 0..ROUNDS {
            self.exchange(())?;
        }
        let round = started.elapsed() / ROUNDS;
        #[cfg(feature = "cuda")]
        if cards > 0 {
            let cards = veilmatch_cuda::cards().map_err(|error| link_error(error.into()))?;
            self.cards = Some(CardLink::open(&self.connections, cards)?);
        }
        Ok(round)
    }
}

impl Exchange for Peers {
    fn exchange<T: Serialize + DeserializeOwned + Clone>(&self, own: T) -> Result<[T; 3]> {
        self.tell_both(&own)?;
        let hear = |node| {
            if node == self.me {
                Ok(own.clone())
            } else {
                self.hear(node)
            }
        };
        let [first, second, third] = PartyId::ALL.map(hear);
        Ok([first?, second?, third?])
    }
}

impl Deref for Peers {
    type Target = Connections;

    fn deref(&self) -> &Connections {
        &self.connections
    }
}

impl Link for Peers {
    fn send(&self, to: PartyId, stream: Stream, message: Message) -> Result<(), LinkError> {
        self.connections.send(to, stream, message)
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Message, LinkError> {
        self.connections.receive(from, stream)
    }

    fn close(&self, reason: LinkError) {
        self.connections.close(reason);
    }

    #[cfg(feature = "cuda")]
    fn between_cards(&self) -> Option<&dyn Link<Parcel>> {
        self.cards.as_ref().map(|cards| cards as _)
    }
}

impl Drop for Peers {
    /// The threads of a link between cards keep the connections until they close.
    fn drop(&mut self) {
        self.close(LinkError::LinkDown("the connection was closed".to_owned()));
    }
}
