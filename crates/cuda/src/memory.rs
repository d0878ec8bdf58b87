//! Words in a card's memory.

use std::ops::{Deref, DerefMut, Index, IndexMut, Range};
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cudarc::driver::result;
use veilmatch_kernels::device::Span;

use crate::queue::{Queue, Stream};
use crate::{Card, Error};

const WORD: usize = size_of::<u32>();
/// Kernels may write whole vectors of this size.
const VECTOR: usize = 16;
/// The address of a placeholder, or of a buffer that could not be allocated. That one's queue has
/// failed, and does nothing more.
const NOWHERE: u64 = 1;

/// Borrowed words on a card. A reference to one carries their address and number, and since its
/// elements have no size, the host never reads through it.
#[repr(transparent)]
pub struct CardSpan([()]);

impl CardSpan {
    fn at<'a>(address: u64, words: usize) -> &'a mut Self {
        let raw = ptr::slice_from_raw_parts_mut(
            ptr::without_provenance_mut::<()>(address as usize),
            words,
        );
        // SAFETY: any address but zero is valid for a value of no size.
        unsafe { &mut *(raw as *mut Self) }
    }

    pub(crate) fn address(&self) -> u64 {
        self.0.as_ptr().addr() as u64
    }

    /// Its words in fours, for a kernel that takes them so.
    pub(crate) fn quads(&self) -> usize {
        assert!((self.words() * WORD).is_multiple_of(VECTOR));
        assert!(self.address() == NOWHERE || self.address().is_multiple_of(VECTOR as u64));
        self.words() * WORD / VECTOR
    }

    fn part<'a>(&self, range: Range<usize>) -> &'a mut Self {
        Self::at(
            self.address() + (WORD * range.start) as u64,
            self.0[range].len(),
        )
    }
}

impl Span for CardSpan {
    fn words(&self) -> usize {
        self.0.len()
    }
}

impl Index<Range<usize>> for CardSpan {
    type Output = Self;

    fn index(&self, range: Range<usize>) -> &Self {
        self.part(range)
    }
}

impl IndexMut<Range<usize>> for CardSpan {
    fn index_mut(&mut self, range: Range<usize>) -> &mut Self {
        self.part(range)
    }
}

/// Words that one queue works on. They are wiped and freed in that queue's order, at the latest when it ends.
pub struct Buffer {
    address: u64,
    words: usize,
    stream: Arc<Stream>,
}

/// Finished words, which any queue of their card may read or take over.
pub struct Finished(Buffer);

fn allocated_bytes(words: usize) -> usize {
    (WORD * words.max(1)).next_multiple_of(VECTOR)
}

/// Memory whose buffers have been dropped. A stream works in order, so it may use that again at once.
#[derive(Default)]
pub(crate) struct Spares(Mutex<Vec<Allocation>>);

struct Allocation {
    address: u64,
    bytes: usize,
}

impl Spares {
    fn lock(&self) -> MutexGuard<'_, Vec<Allocation>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The latest of this size, which is the likeliest to be in cache.
    fn take(&self, bytes: usize) -> Option<u64> {
        let mut spares = self.lock();
        let latest = spares.iter().rposition(|spare| spare.bytes == bytes)?;
        Some(spares.remove(latest).address)
    }
}

impl Stream {
    fn allocate(&self, bytes: usize) -> Option<u64> {
        if let Some(spares) = &self.spares
            && let Some(address) = spares.take(bytes)
        {
            return Some(address);
        }
        // SAFETY: its buffer releases it, once.
        self.call(|raw| unsafe { result::malloc_async(raw, bytes) })
    }

    fn release(&self, allocation: Allocation) {
        match &self.spares {
            Some(spares) => spares.lock().push(allocation),
            None => self.wipe_and_free(allocation),
        }
    }

    pub(crate) fn free_spares(&self) {
        if let Some(spares) = &self.spares {
            for spare in spares.lock().drain(..) {
                self.wipe_and_free(spare);
            }
        }
    }

    fn wipe_and_free(&self, Allocation { address, bytes }: Allocation) {
        // SAFETY: the allocation is this long, and both calls follow all that was queued on it.
        self.call_anyway(|raw| unsafe {
            let wiped = result::memset_d8_async(address, 0, bytes, raw);
            result::free_async(address, raw).and(wiped)
        });
    }
}

impl Queue {
    /// Words that the caller must have a kernel fill.
    pub(crate) fn allocate(&self, words: usize) -> Buffer {
        let address = self.stream.allocate(allocated_bytes(words));
        Buffer {
            address: address.unwrap_or(NOWHERE),
            words,
            stream: self.stream.clone(),
        }
    }

    /// A number of words, with no memory behind it.
    pub(crate) fn unallocated(&self, words: usize) -> Buffer {
        Buffer {
            address: NOWHERE,
            words,
            stream: self.stream.clone(),
        }
    }

    pub(crate) fn clear(&self, span: &mut CardSpan) {
        // SAFETY: a span lies within a live buffer.
        self.stream.call(|raw| unsafe {
            result::memset_d8_async(span.address(), 0, WORD * span.words(), raw)
        });
    }

    pub(crate) fn duplicate(&self, source: &CardSpan) -> Buffer {
        let copy = self.allocate(source.words());
        // SAFETY: both are this long.
        self.stream.call(|raw| unsafe {
            result::memcpy_dtod_async(copy.address, source.address(), WORD * copy.words, raw)
        });
        copy
    }

    pub(crate) fn write(&self, words: &[u32]) -> Buffer {
        let buffer = self.allocate(words.len());
        // SAFETY: both are this long, and the copy is over before `words` can go.
        self.stream
            .call(|raw| unsafe { result::memcpy_htod_async(buffer.address, words, raw) });
        self.finish().ok();
        buffer
    }

    pub(crate) fn read(&self, source: &CardSpan, words: &mut [u32]) -> Result<(), Error> {
        assert_eq!(source.words(), words.len());
        // SAFETY: as above.
        self.stream
            .call(|raw| unsafe { result::memcpy_dtoh_async(words, source.address(), raw) });
        self.finish()
    }

    /// Waits until a buffer is finished, so that it can leave this queue.
    pub(crate) fn finished(&self, mut buffer: Buffer) -> Result<Finished, Error> {
        self.finish()?;
        buffer.stream = self.card.home.clone();
        Ok(Finished(buffer))
    }

    /// Takes over finished words, unless they are on another card.
    pub(crate) fn take_over(&self, Finished(mut buffer): Finished) -> Option<Buffer> {
        (buffer.stream.context == self.card.context).then(|| {
            buffer.stream = self.stream.clone();
            buffer
        })
    }
}

impl Finished {
    /// Whether it is in this card's memory.
    pub fn is_on(&self, card: &Card) -> bool {
        self.0.stream.context == card.context
    }
}

impl Deref for Buffer {
    type Target = CardSpan;

    fn deref(&self) -> &CardSpan {
        CardSpan::at(self.address, self.words)
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut CardSpan {
        CardSpan::at(self.address, self.words)
    }
}

impl Deref for Finished {
    type Target = CardSpan;

    fn deref(&self) -> &CardSpan {
        &self.0
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.address != NOWHERE {
            self.stream.release(Allocation {
                address: self.address,
                bytes: allocated_bytes(self.words),
            });
        }
    }
}
