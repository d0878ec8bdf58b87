//! The channel between the parties.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};

use veilmatch_cuda::Parcel;
use veilmatch_kernels::Secret;

/// A message, or a vector of bits packed 32 to a word.
pub type Words = Secret<u32>;

/// Names one of the conversations that run side by side on a link.
pub type Stream = u32;

/// One of the three parties. People count them from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PartyId(u8);

impl PartyId {
    /// The parties in order.
    pub const ALL: [Self; 3] = [Self(0), Self(1), Self(2)];

    /// 0, 1 or 2.
    pub fn index(self) -> usize {
        self.0.into()
    }

    /// The party after this one, in a ring.
    pub fn next(self) -> Self {
        Self((self.0 + 1) % 3)
    }

    /// The party before this one, in a ring.
    pub fn previous(self) -> Self {
        self.next().next()
    }

    /// The other two: next, then previous.
    pub fn peers(self) -> [Self; 2] {
        [self.next(), self.previous()]
    }

    /// Where this party's shares lie on their polynomials.
    pub fn point(self) -> u16 {
        u16::from(self.0) + 1
    }

    /// The weight that turns a share of degree up to 2 into an additive one.
    pub(crate) fn lagrange(self) -> i64 {
        [3, -3, 1][self.index()]
    }
}

impl fmt::Display for PartyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "party {}", self.point())
    }
}

/// Why a batch was not decided. The link it ran on is of no further use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The channel failed.
    #[error("the link between the parties is down: {0}")]
    LinkDown(String),
    /// A peer is not in step.
    #[error("{0} has other rules, another gallery or another batch")]
    Disagreement(PartyId),
    /// A peer broke the protocol.
    #[error("{0} sent a message of the wrong size")]
    Malformed(PartyId),
    /// One of this party's shards is not in step.
    #[error("shard {0} does not hold the records that it should")]
    Stale(usize),
    /// This party's card or database failed.
    #[error("{0}")]
    Hardware(String),
    /// The file that this party's shares are streamed from failed. Its slice must be loaded afresh.
    #[error("the disk that shares are streamed from failed: {0}")]
    Disk(String),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

/// One party's private, reliable channel to the other two. Each stream keeps its order.
pub trait Link<M = Words>: Sync {
    /// Sends without waiting for the peer to receive.
    fn send(&self, to: PartyId, stream: Stream, message: M) -> Result<(), Error>;

    /// Waits for the next message. One thread at a time waits on a stream.
    fn receive(&self, from: PartyId, stream: Stream) -> Result<M, Error>;

    /// Ends the link, so that nobody at either end waits for ever.
    fn close(&self, reason: Error);

    /// A way for cards' messages to bypass the hosts, if there is one. It closes with this link.
    fn between_cards(&self) -> Option<&dyn Link<Parcel>> {
        None
    }
}

/// Sorts arriving messages by sender and stream, for any kind of [`Link`].
pub struct Inbox<M = Words>(Mutex<Queues<M>>);

impl<M> Default for Inbox<M> {
    fn default() -> Self {
        Self(Mutex::new(Queues { messages: HashMap::new(), waiting: HashMap::new(), closed: None }))
    }
}

struct Queues<M> {
    messages: HashMap<(PartyId, Stream), VecDeque<M>>,
    waiting: HashMap<(PartyId, Stream), Thread>,
    closed: Option<Error>,
}

impl<M> Inbox<M> {
    fn lock(&self) -> MutexGuard<'_, Queues<M>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a message that has arrived, unless the inbox is closed.
    pub fn deliver(&self, from: PartyId, stream: Stream, message: M) -> Result<(), Error> {
        let mut queues = self.lock();
        queues.closed.clone().map_or(Ok(()), Err)?;
        queues.messages.entry((from, stream)).or_default().push_back(message);
        let waiter = queues.waiting.remove(&(from, stream));
        drop(queues);
        waiter.inspect(|thread| thread.unpark());
        Ok(())
    }

    /// Waits for a message. Those delivered before a close are still handed out.
    pub fn take(&self, from: PartyId, stream: Stream) -> Result<M, Error> {
        loop {
            let mut queues = self.lock();
            if let Some(mut queue) = queues.messages.remove(&(from, stream))
                && let Some(message) = queue.pop_front()
            {
                if !queue.is_empty() {
                    queues.messages.insert((from, stream), queue);
                }
                return Ok(message);
            }
            queues.closed.clone().map_or(Ok(()), Err)?;
            queues.waiting.insert((from, stream), thread::current());
            drop(queues);
            thread::park();
        }
    }

    /// Fails if the inbox is closed.
    pub fn check_open(&self) -> Result<(), Error> {
        self.lock().closed.clone().map_or(Ok(()), Err)
    }

    /// Fails every wait, now and later, with the first reason given.
    pub fn close(&self, reason: Error) {
        let mut queues = self.lock();
        queues.closed.get_or_insert(reason);
        queues.waiting.drain().for_each(|(_, thread)| thread.unpark());
    }
}

/// A link between parties in one process.
pub struct MemoryLink {
    words: End<Words>,
    parcels: End<Parcel>,
}

struct End<M> {
    me: PartyId,
    inboxes: Arc<[Inbox<M>; 3]>,
}

impl MemoryLink {
    /// The three ends, in party order.
    pub fn triple() -> [Self; 3] {
        let (words, parcels) = (Arc::<[Inbox; 3]>::default(), Arc::<[Inbox<Parcel>; 3]>::default());
        PartyId::ALL.map(|me| Self {
            words: End { me, inboxes: words.clone() },
            parcels: End { me, inboxes: parcels.clone() },
        })
    }
}

impl<M: Send> Link<M> for End<M> {
    fn send(&self, to: PartyId, stream: Stream, message: M) -> Result<(), Error> {
        self.inboxes[to.index()].deliver(self.me, stream, message)
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<M, Error> {
        self.inboxes[self.me.index()].take(from, stream)
    }

    fn close(&self, reason: Error) {
        self.inboxes.iter().for_each(|inbox| inbox.close(reason.clone()));
    }
}

impl Link for MemoryLink {
    fn send(&self, to: PartyId, stream: Stream, message: Words) -> Result<(), Error> {
        self.words.send(to, stream, message)
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Words, Error> {
        self.words.receive(from, stream)
    }

    fn close(&self, reason: Error) {
        self.parcels.close(reason.clone());
        self.words.close(reason);
    }

    fn between_cards(&self) -> Option<&dyn Link<Parcel>> {
        Some(&self.parcels)
    }
}

/// Runs `work`, and closes the link if it fails or panics.
pub(crate) fn closing_on_failure<T>(
    link: &dyn Link,
    work: impl FnOnce() -> Result<T, Error>,
) -> Result<T, Error> {
    struct Guard<'a>(&'a dyn Link);
    impl Drop for Guard<'_> {
        fn drop(&mut self) {
            if thread::panicking() {
                self.0.close(Error::LinkDown("a party panicked".to_owned()));
            }
        }
    }
    let _guard = Guard(link);
    work().inspect_err(|error| link.close(error.clone()))
}
