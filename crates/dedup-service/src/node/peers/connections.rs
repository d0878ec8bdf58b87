//! TLS connections between one shard of the three nodes.

use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use serde::Serialize;
use serde::de::DeserializeOwned;
use veilmatch_dedup::{Error as LinkError, Inbox, Link, Message, PartyId, Stream};
use veilmatch_node::channel::{Channel, LAST_STREAM};
use veilmatch_node::encoding::{decode_message, encode_padded};
use veilmatch_node::keys::PublicKey;
use veilmatch_node::progress::{Activity, Progress};
use veilmatch_node::{Result, tls};

use crate::node::error::link_error;

/// The stream that the nodes coordinate on, beside the protocol's own.
pub(crate) const CONTROL: Stream = LAST_STREAM;

/// TLS connections to the peers. When either ends, both do.
pub(crate) struct Connections {
    pub me: PartyId,
    peers: [Option<(PublicKey, Channel)>; 3],
    inbox: Arc<Inbox>,
    pub sent: Counter,
    progress: Progress,
}

impl Connections {
    pub fn new(me: PartyId, sent: Counter, progress: Progress) -> Self {
        Self {
            me,
            peers: Default::default(),
            inbox: Arc::default(),
            sent,
            progress,
        }
    }

    /// Must be called within the Tokio runtime.
    pub fn attach(&mut self, peer: PartyId, key: PublicKey, stream: tls::Stream) {
        let delivering = self.inbox.clone();
        let closing = self.inbox.clone();
        let channel = Channel::open(
            stream,
            self.progress.clone(),
            move |stream, message| drop(delivering.deliver(peer, stream, message)),
            move |reason| {
                closing.close(LinkError::LinkDown(format!(
                    "the link to node {} ended: {reason}",
                    peer.point()
                )))
            },
        );
        self.peers[peer.index()] = Some((key, channel));
    }

    /// The key that a peer proved.
    pub fn key_of(&self, peer: PartyId) -> Option<PublicKey> {
        self.peers[peer.index()].as_ref().map(|&(key, _)| key)
    }

    /// Whether they were closed because this shard can no longer rely on the shares that it holds.
    pub fn must_reload(&self) -> bool {
        matches!(
            self.inbox.check_open(),
            Err(LinkError::Disk(_) | LinkError::Damaged)
        )
    }

    pub fn check_link(&self) -> Result<(), LinkError> {
        self.inbox.check_open()
    }

    pub fn check_open(&self) -> Result<()> {
        self.check_link().map_err(link_error)
    }

    pub fn tell(&self, peer: PartyId, message: &impl Serialize) -> Result<()> {
        self.send(peer, CONTROL, encode_padded(message))
            .map_err(link_error)
    }

    pub fn hear<T: DeserializeOwned>(&self, peer: PartyId) -> Result<T> {
        let message = self
            .progress
            .during(Activity::Waiting, || self.receive(peer, CONTROL));
        decode_message(message.map_err(link_error)?.view())
    }

    pub fn tell_both(&self, message: &impl Serialize) -> Result<()> {
        for peer in self.me.peers() {
            self.tell(peer, message)?;
        }
        Ok(())
    }
}

impl Link for Connections {
    fn send(&self, to: PartyId, stream: Stream, message: Message) -> Result<(), LinkError> {
        self.inbox.check_open()?;
        self.progress.advance();
        self.sent.inc_by(size_of_val(&*message) as u64);
        let (_, channel) = self.peers[to.index()]
            .as_ref()
            .expect("both peers are attached before use");
        channel.send(stream, message);
        Ok(())
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Message, LinkError> {
        self.inbox.take(from, stream)
    }

    fn close(&self, reason: LinkError) {
        self.inbox.close(reason.clone());
        let reason = link_error(reason).to_string();
        for (_, channel) in self.peers.iter().flatten() {
            channel.farewell(&reason);
        }
    }
}
