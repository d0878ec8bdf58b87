//! The link between a party's shard 0 and one of its other shards.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilmatch_dedup::Words;
use veilmatch_kernels::Secret;
use veilmatch_node::channel::Channel;
use veilmatch_node::encoding::{decode, encode};
use veilmatch_node::progress::{Activity, Progress};
use veilmatch_node::{Error, Result, tls};

/// What shard 0 says.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    /// Hold the slice with this digest, and connect to the other parties.
    Join([u8; 32]),
    /// The attachments are the people's views, of which each has `views`.
    Search { tag: [u8; 32], digests: Vec<[u8; 32]>, views: usize },
    /// These slots have changed. Each has an attachment: its record, or nothing.
    Store(Vec<usize>),
}

/// What another shard says.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Hello {
        shard: usize,
        of: usize,
    },
    Waiting(String),
    /// The stored slice is not the one that was asked for.
    Damaged(String),
    Ready,
    /// The attachments are the people's rows.
    Rows,
}

/// A public message, and its secret attachments.
pub(super) type Message<T> = (T, Vec<Secret<u8>>);

pub(super) struct Tether {
    channel: Channel,
    incoming: Receiver<Result<Words, String>>,
    progress: Progress,
}

impl Tether {
    /// Must be called within the Tokio runtime.
    pub fn open(stream: tls::Stream, progress: Progress) -> Self {
        let (arrived, incoming) = mpsc::channel();
        let ended = arrived.clone();
        let channel = Channel::open(
            stream,
            progress.clone(),
            move |_, frame| drop(arrived.send(Ok(frame))),
            move |reason| drop(ended.send(Err(reason))),
        );
        Self { channel, incoming, progress }
    }

    /// Sends a frame for the message, then one for each attachment.
    pub fn tell(&self, message: &impl Serialize, attachments: &[&[u8]]) {
        let lengths: Vec<usize> = attachments.iter().map(|bytes| bytes.len()).collect();
        for frame in [&encode(&(message, lengths))[..]].iter().chain(attachments) {
            self.channel.send(0, Words::from_bytes(frame));
        }
    }

    /// The next message, unless none starts within `wait`.
    pub fn hear<T: DeserializeOwned>(&self, wait: Duration) -> Result<Option<Message<T>>> {
        let Some(frame) = self.frame(wait)? else { return Ok(None) };
        let (message, lengths): (T, Vec<usize>) = decode(frame.view())?;
        let attachment = |length: usize| {
            let frame = self.frame(Duration::MAX)?.unwrap_or_default();
            frame
                .view()
                .get(..length)
                .map(Secret::from)
                .ok_or_else(|| Error::Unavailable("it sent too little".to_owned()))
        };
        Ok(Some((message, lengths.into_iter().map(attachment).collect::<Result<_>>()?)))
    }

    pub fn farewell(&self, reason: &str) {
        self.channel.farewell(reason);
    }

    fn frame(&self, wait: Duration) -> Result<Option<Words>> {
        match self.progress.during(Activity::Waiting, || self.incoming.recv_timeout(wait)) {
            Ok(frame) => frame.map(Some).map_err(Error::Unavailable),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => {
                Err(Error::Unavailable("the connection was closed".to_owned()))
            }
        }
    }
}
