//! The link between a party's shard 0 and one of its other shards.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilmatch_dedup::Message as Frame;
use veilmatch_kernels::Secret;
use veilmatch_node::channel::Channel;
use veilmatch_node::encoding::{decode_message, encode};
use veilmatch_node::progress::{Activity, Progress};
use veilmatch_node::{Result, tls};

use crate::node::error::Interruption;
use crate::problem::PeerFault;

/// What shard 0 says.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    /// Hold the slice with this digest, and connect to the other parties.
    Join([u8; 32]),
    /// The attachments are the people's views, of which each has `views`.
    Search {
        tag: [u8; 32],
        digests: Vec<[u8; 32]>,
        views: usize,
    },
    /// These slots have changed. Each has an attachment: its record, or nothing.
    Store(Vec<usize>),
}

/// What another shard says.
#[derive(Serialize, Deserialize)]
pub(crate) enum Report {
    Hello {
        shard: usize,
        of: usize,
        /// The fingerprint of its layout and rules.
        rules: [u32; 12],
    },
    Waiting(String),
    /// The stored slice is not the one that was asked for.
    Damaged(String),
    Ready,
    /// The attachments are the people's rows.
    Rows,
}

/// A public message, and its secret attachments.
pub(crate) type Message<T> = (T, Vec<Secret<u8>>);

/// A message's first frame. Frames are padded, so it gives the length of each attachment.
#[derive(Serialize, Deserialize)]
pub(crate) struct Head<T> {
    pub message: T,
    pub lengths: Vec<usize>,
}

pub(crate) struct ShardLink {
    channel: Channel,
    incoming: Receiver<Result<Frame>>,
    progress: Progress,
}

impl ShardLink {
    /// Must be called within the Tokio runtime.
    pub fn open(stream: tls::Stream, progress: Progress) -> Self {
        let (arrived, incoming) = mpsc::channel();
        let ended = arrived.clone();
        let channel = Channel::open(
            stream,
            progress.clone(),
            move |_, frame| drop(arrived.send(Ok(frame))),
            move |reason| drop(ended.send(Err(Interruption::LinkDown(reason).into()))),
        );
        Self {
            channel,
            incoming,
            progress,
        }
    }

    /// Sends a frame for the message, then one for each attachment.
    pub fn tell(&self, message: &impl Serialize, attachments: &[&[u8]]) {
        let lengths: Vec<usize> = attachments.iter().map(|bytes| bytes.len()).collect();
        self.channel
            .send(0, Frame::from_bytes(&encode(&Head { message, lengths })));
        for attachment in attachments {
            self.channel.send(0, Frame::from_bytes(attachment));
        }
    }

    /// The next message, unless none starts within `wait`.
    pub fn hear<T: DeserializeOwned>(&self, wait: Duration) -> Result<Option<Message<T>>> {
        let Some(frame) = self.frame(wait)? else {
            return Ok(None);
        };
        let Head { message, lengths } = decode_message(frame.view())?;
        let mut attachments = Vec::new();
        for length in lengths {
            let frame = self.frame(Duration::MAX)?.unwrap_or_default();
            let Some(bytes) = frame.view::<u8>().get(..length) else {
                return Err(PeerFault::ShortAttachment.into());
            };
            attachments.push(Secret::from(bytes));
        }
        Ok(Some((message, attachments)))
    }

    pub fn farewell(&self, reason: &str) {
        self.channel.farewell(reason);
    }

    fn frame(&self, wait: Duration) -> Result<Option<Frame>> {
        match self
            .progress
            .during(Activity::Waiting, || self.incoming.recv_timeout(wait))
        {
            Ok(frame) => frame.map(Some),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(Interruption::Closed.into()),
        }
    }
}
