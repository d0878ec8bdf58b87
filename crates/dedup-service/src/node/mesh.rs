//! All the links between one shard of the three nodes: the hosts', and any between cards.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use veilmatch_cuda::Parcel;
use veilmatch_dedup::{Error as LinkError, Link, PartyId, Stream, Words};
use veilmatch_node::{Error, Result};

use super::Shared;
use super::nccl::CardLink;
use super::wires::Wires;
use crate::config::Transport;

/// Live links to both peers. When one ends, everything starts afresh.
pub(super) struct Mesh {
    wires: Arc<Wires>,
    cards: Option<CardLink>,
}

impl Mesh {
    pub fn new(wires: Wires) -> Self {
        Self { wires: Arc::new(wires), cards: None }
    }

    /// Joins the nodes' cards if they are set to use NCCL, and finds how long a round takes.
    pub fn warm_up(&mut self, shared: &Shared) -> Result<Duration> {
        const ROUNDS: u32 = 6;
        let cards = if shared.transport == Transport::Nccl { shared.workers.cards } else { &[] };
        // This round also brings the nodes level.
        let counts = self.exchange(cards.len())?;
        if counts != [cards.len(); 3] {
            return Err(Error::Input(format!(
                "NCCL needs as many cards at every node, and they offer it {counts:?}"
            )));
        }
        let started = Instant::now();
        (0..ROUNDS).try_for_each(|_| self.exchange(()).map(drop))?;
        let round = started.elapsed() / ROUNDS;
        self.cards = (!cards.is_empty()).then(|| CardLink::open(&self.wires, cards)).transpose()?;
        Ok(round)
    }
}

impl Deref for Mesh {
    type Target = Wires;

    fn deref(&self) -> &Wires {
        &self.wires
    }
}

impl Link for Mesh {
    fn send(&self, to: PartyId, stream: Stream, message: Words) -> Result<(), LinkError> {
        self.wires.send(to, stream, message)
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Words, LinkError> {
        self.wires.receive(from, stream)
    }

    fn close(&self, reason: LinkError) {
        self.wires.close(reason);
    }

    fn between_cards(&self) -> Option<&dyn Link<Parcel>> {
        self.cards.as_ref().map(|cards| cards as _)
    }
}

impl Drop for Mesh {
    /// The threads of a link between cards keep the wires until they close.
    fn drop(&mut self) {
        self.close(LinkError::LinkDown("the connection was closed".to_owned()));
    }
}
