//! Messages that wait for their reader, and links that are nothing more.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, Thread};

use veilmatch_kernels::device::Parcel;

use crate::{Error, Link, Message, PartyId, Stream};

/// Sorts arriving messages by sender and stream, for any kind of [`Link`].
pub struct Inbox<M = Message>(Mutex<Queues<M>>);

impl<M> Default for Inbox<M> {
    fn default() -> Self {
        Self(Mutex::new(Queues {
            messages: HashMap::new(),
            waiting: HashMap::new(),
            closed: None,
        }))
    }
}

struct Queues<M> {
    messages: HashMap<(PartyId, Stream), VecDeque<M>>,
    waiting: HashMap<(PartyId, Stream), Thread>,
    closed: Option<Error>,
}

impl<M> Queues<M> {
    fn check_open(&self) -> Result<(), Error> {
        match &self.closed {
            Some(reason) => Err(reason.clone()),
            None => Ok(()),
        }
    }
}

impl<M> Inbox<M> {
    fn lock(&self) -> MutexGuard<'_, Queues<M>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a message that has arrived, unless the inbox is closed.
    pub fn deliver(&self, from: PartyId, stream: Stream, message: M) -> Result<(), Error> {
        let mut queues = self.lock();
        queues.check_open()?;
        queues
            .messages
            .entry((from, stream))
            .or_default()
            .push_back(message);
        let waiter = queues.waiting.remove(&(from, stream));
        drop(queues);
        if let Some(waiter) = waiter {
            waiter.unpark();
        }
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
            queues.check_open()?;
            queues.waiting.insert((from, stream), thread::current());
            drop(queues);
            thread::park();
        }
    }

    /// Fails if the inbox is closed.
    pub fn check_open(&self) -> Result<(), Error> {
        self.lock().check_open()
    }

    /// Fails every wait, now and later, with the first reason given.
    pub fn close(&self, reason: Error) {
        let mut queues = self.lock();
        queues.closed.get_or_insert(reason);
        queues
            .waiting
            .drain()
            .for_each(|(_, thread)| thread.unpark());
    }
}

/// A link between parties in one process.
pub struct MemoryLink {
    words: End<Message>,
    parcels: End<Parcel>,
}

struct End<M> {
    me: PartyId,
    inboxes: Arc<[Inbox<M>; 3]>,
}

impl MemoryLink {
    /// The three ends, in party order.
    pub fn triple() -> [Self; 3] {
        let words = Arc::<[Inbox; 3]>::default();
        let parcels = Arc::<[Inbox<Parcel>; 3]>::default();
        PartyId::ALL.map(|me| Self {
            words: End {
                me,
                inboxes: words.clone(),
            },
            parcels: End {
                me,
                inboxes: parcels.clone(),
            },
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
        self.inboxes
            .iter()
            .for_each(|inbox| inbox.close(reason.clone()));
    }
}

impl Link for MemoryLink {
    fn send(&self, to: PartyId, stream: Stream, message: Message) -> Result<(), Error> {
        self.words.send(to, stream, message)
    }

    fn receive(&self, from: PartyId, stream: Stream) -> Result<Message, Error> {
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
