//! Numbered streams of messages between two peers, over one TLS connection.
//!
//! A frame is its stream and its length in words, each 32 bits with the low byte first, then the words.
//! A side with nothing to send sends heartbeats, which say how it has stalled if it has.

use std::io::{self, IoSlice};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use veilmatch_kernels::Secret;

use crate::progress::Progress;
use crate::tls::within;

/// The longest message, in bytes.
pub const MAX_MESSAGE: usize = 256 << 20;
/// The highest stream that callers may use.
pub const LAST_STREAM: u32 = u32::MAX - 3;

const HEARTBEAT: u32 = u32::MAX;
const FAREWELL: u32 = u32::MAX - 1;
/// The heartbeat of a side that is busy reading from a disk.
const READING: u32 = u32::MAX - 2;
const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
/// How long a peer may be silent before it is taken for dead.
const SILENCE: Duration = Duration::from_secs(10);
/// The most that must arrive within one such silence.
const PIECE: usize = 256 << 10;

type Frame = (u32, Secret<u32>);

/// The sending side. Dropping it closes the connection once everything has been sent.
pub struct Channel(mpsc::UnboundedSender<Frame>);

impl Channel {
    /// Starts carrying messages on the current Tokio runtime. `on_close` is told why that ended.
    pub fn open(
        connection: impl AsyncRead + AsyncWrite + Send + 'static,
        progress: Progress,
        on_message: impl Fn(u32, Secret<u32>) + Send + 'static,
        on_close: impl FnOnce(String) + Send + 'static,
    ) -> Self {
        let (sender, outgoing) = mpsc::unbounded_channel();
        let (reader, writer) = tokio::io::split(connection);
        let writing = tokio::spawn(write_frames(writer, outgoing, progress.clone()));
        tokio::spawn(async move {
            // The reader has the last word: after a failed write, the peer's farewell may still be on its way.
            let ending = read_frames(reader, progress, on_message).await;
            let reason = ending.unwrap_or_else(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => "the connection was closed".to_owned(),
                _ => error.to_string(),
            });
            writing.abort();
            on_close(reason);
        });
        Self(sender)
    }

    /// Queues a message. One that cannot be sent shows as the channel closing.
    pub fn send(&self, stream: u32, message: Secret<u32>) {
        self.0.send((stream, message)).ok();
    }

    /// Tells the peer why this side is leaving.
    pub fn farewell(&self, reason: &str) {
        self.send(FAREWELL, Secret::from_bytes(reason.as_bytes()));
    }
}

async fn write_frames(
    writer: impl AsyncWrite,
    mut outgoing: mpsc::UnboundedReceiver<Frame>,
    progress: Progress,
) -> io::Result<()> {
    let mut writer = std::pin::pin!(writer);
    let heartbeat = |_| {
        if progress.is_reading() {
            return Some((READING, Secret::default()));
        }
        let stall = progress.own_stall().unwrap_or_default();
        Some((HEARTBEAT, Secret::from_bytes(stall.as_bytes())))
    };
    while let Some((stream, message)) = tokio::time::timeout(HEARTBEAT_EVERY, outgoing.recv())
        .await
        .unwrap_or_else(heartbeat)
    {
        let header = [stream, message.len() as u32].map(u32::to_le_bytes);
        let mut parts = &mut [
            IoSlice::new(header.as_flattened()),
            IoSlice::new(message.view()),
        ][..];
        while !parts.is_empty() {
            let written = writer.write_vectored(parts).await?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            IoSlice::advance_slices(&mut parts, written);
        }
        writer.flush().await?;
    }
    writer.shutdown().await
}

/// Reads until the peer's farewell, and returns that.
async fn read_frames(
    reader: impl AsyncRead,
    progress: Progress,
    on_message: impl Fn(u32, Secret<u32>),
) -> io::Result<String> {
    let mut reader = std::pin::pin!(reader);
    loop {
        let header = within(SILENCE, reader.read_u64_le()).await?;
        let stream = header as u32;
        let words = (header >> 32) as usize;
        if words > MAX_MESSAGE / size_of::<u32>() {
            return Err(io::Error::other("it sent an oversized message"));
        }
        let mut message = Secret::<u32>::zeroed(words);
        for piece in message.view_mut().chunks_mut(PIECE) {
            within(SILENCE, reader.read_exact(piece)).await?;
        }
        match stream {
            HEARTBEAT if message.is_empty() => {}
            HEARTBEAT => progress.hear_of_stall(text_of(&message)),
            READING => progress.hear_of_reading(),
            FAREWELL => return Ok(text_of(&message)),
            stream => on_message(stream, message),
        }
    }
}

fn text_of(message: &Secret<u32>) -> String {
    String::from_utf8_lossy(message.view()).replace(char::is_control, "")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(bytes: &[u8]) -> (Vec<(u32, Vec<u32>)>, io::Result<String>) {
        let frames = std::sync::Mutex::new(Vec::new());
        let reading = read_frames(bytes, Progress::new(String::new()), |stream, message| {
            frames.lock().unwrap().push((stream, message.to_vec()))
        });
        let end = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap()
            .block_on(reading);
        (frames.into_inner().unwrap(), end)
    }

    /// A message on stream 7, and then a farewell.
    const FRAMES: &[u8] =
        b"\x07\0\0\0\x02\0\0\0\x01\0\0\0\x02\x03\0\0\xfe\xff\xff\xff\x01\0\0\0bye\0";

    #[tokio::test]
    async fn frames_are_written_as_pinned() {
        let (sender, outgoing) = mpsc::unbounded_channel();
        let channel = Channel(sender);
        channel.send(7, vec![1, 0x302].into());
        channel.farewell("bye");
        drop(channel);
        let mut written = Vec::new();
        write_frames(&mut written, outgoing, Progress::new(String::new()))
            .await
            .unwrap();
        assert_eq!(written, FRAMES);
    }

    #[test]
    fn pinned_frames_are_read_past_heartbeats_and_an_oversized_one_is_refused() {
        let heartbeats = b"\xff\xff\xff\xff\0\0\0\0\xfd\xff\xff\xff\0\0\0\0";
        let (frames, end) = read(&[heartbeats, FRAMES].concat());
        assert_eq!(frames, [(7, vec![1, 0x302])]);
        assert_eq!(end.unwrap(), "bye");
        let (_, end) = read(b"\x07\0\0\0\x01\0\0\x04");
        assert_eq!(end.unwrap_err().to_string(), "it sent an oversized message");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn only_whole_frames_are_delivered(words in prop::collection::vec(any::<u32>(), 0..9), cut in 0..60usize, junk in any::<[u8; 8]>()) {
            let frame = Secret::concat(&[&[7, words.len() as u32], &words[..]]);
            let bytes = [frame.view(), &junk[..]].concat();
            let (frames, end) = read(&bytes[..cut.min(bytes.len())]);
            prop_assert_eq!(frames, Vec::from_iter((cut >= 4 * frame.len()).then_some((7, words))));
            prop_assert!(end.is_err());
        }
    }
}
