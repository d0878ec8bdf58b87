//! ChaCha20-Poly1305 on the card, for payloads that leave it by NCCL.

use veilmatch_kernels::device::{Device, Span};
use veilmatch_kernels::{LANES, Secret};

use crate::{Buffer, CardSpan, Error, Queue};

/// How much longer a sealed payload is than the plain one.
const TAG_WORDS: usize = 4;
/// Enough blocks for each thread of the hash to repay its two exponentiations.
const WORDS_PER_THREAD: usize = 256;

/// One end of a key that seals one direction's payloads, in order. It counts them for their
/// nonces, so none is used twice and a payload that is replayed or out of turn does not open.
pub struct SealKey {
    key: Secret<u32>,
    count: u64,
}

impl SealKey {
    /// The key must be fresh.
    pub fn new(key: &[u32; 8]) -> Self {
        Self {
            key: key[..].into(),
            count: 0,
        }
    }

    /// The key, and the nonce: `label` and then the count.
    fn next(&mut self, queue: &Queue, label: u32) -> Buffer {
        let nonce = [label, self.count as u32, (self.count >> 32) as u32];
        self.count += 1;
        queue.upload(Secret::concat(&[&self.key, &nonce]))
    }

    /// The ciphertext and then the tag, which also covers `label`.
    pub fn seal(&mut self, queue: &Queue, label: u32, plain: &CardSpan) -> Buffer {
        let secrets = self.next(queue, label);
        let words = plain.words();
        let mut sealed = queue.allocate(words + TAG_WORDS);
        apply_pad(queue, &secrets, plain, &mut sealed[0..words]);
        queue.clear(&mut sealed[words..words + TAG_WORDS]);
        xor_tag(queue, &secrets, &mut sealed);
        sealed
    }

    /// The payload, if it is the next one that was sealed, and under this label.
    pub fn open(&mut self, queue: &Queue, label: u32, mut sealed: Buffer) -> Result<Buffer, Error> {
        let secrets = self.next(queue, label);
        let words = sealed.words().checked_sub(TAG_WORDS).ok_or(Error::Forged)?;
        xor_tag(queue, &secrets, &mut sealed);
        let difference = queue.download(queue.copy(&sealed[words..words + TAG_WORDS]))?;
        if difference.iter().fold(0, |any, word| any | word) != 0 {
            return Err(Error::Forged);
        }
        let mut plain = queue.allocate(words);
        apply_pad(queue, &secrets, &sealed[0..words], &mut plain);
        Ok(plain)
    }
}

fn apply_pad(queue: &Queue, secrets: &CardSpan, text: &CardSpan, out: &mut CardSpan) {
    let words = text.words();
    // SAFETY: both callers give `out` the length of `text`.
    unsafe {
        queue.launch(
            "chacha",
            words.div_ceil(16),
            &[
                out.address(),
                text.address(),
                words as u64,
                secrets.address(),
            ],
        )
    };
}

/// XORs the tag of a payload's ciphertext into its last words.
fn xor_tag(queue: &Queue, secrets: &CardSpan, sealed: &mut CardSpan) {
    let words = sealed.words() - TAG_WORDS;
    let sums = queue.zeros(10);
    let threads = (words / WORDS_PER_THREAD + 1).next_multiple_of(LANES);
    let tag = sealed[words..words + TAG_WORDS].address();
    // SAFETY: there are five sums of 64 bits, and the threads are whole warps.
    unsafe {
        queue.launch(
            "poly_parts",
            threads,
            &[
                sums.address(),
                sealed.address(),
                words as u64,
                secrets.address(),
            ],
        );
        queue.launch("poly_tag", 1, &[tag, sums.address(), secrets.address()]);
    }
}
