//! Fresh keys for one batch, and the pads and openings that they give.

use std::ops::Range;

use veilmatch_cuda::Parcel;
use veilmatch_kernels::{Field, Prg, Secret};
use zeroize::{Zeroize, Zeroizing};

use crate::link::{Link, Stream, Words};
use crate::{ChunkSize, Error, PartyId, Workers};

type Key = Zeroizing<[u8; 32]>;

/// One party's keys for one batch: one with each peer, and one that all three know.
pub struct Session<'a> {
    link: &'a dyn Link,
    me: PartyId,
    pair_keys: [Key; 2],
    common_key: Key,
    next_stream: Stream,
    chunk: ChunkSize,
    between_cards: Option<&'a dyn Link<Parcel>>,
}

/// One stream of a session. It has pads of its own, and there is no way to get it twice.
pub struct Wire<'a> {
    link: &'a dyn Link,
    me: PartyId,
    stream: Stream,
    pads: [Prg; 2],
    coins: Prg,
    between_cards: Option<&'a dyn Link<Parcel>>,
}

/// A stream that is set aside for one [`Wire`].
pub(crate) struct Ticket(Stream);

impl<'a> Session<'a> {
    /// Agrees on keys to which every holder contributes, and checks that all three parties have
    /// the same `context`. Nothing carries over from an earlier session, so no restart can replay
    /// a pad, and nobody could know the coins when the batch was made.
    pub fn agree(link: &'a dyn Link, me: PartyId, context: &[u8; 32], rng: &mut Prg) -> Result<Self, Error> {
        Self::negotiate(link, me, context, &Workers::default(), rng)
    }

    /// Also settles on a size of chunk, and on whether the parties' cards talk directly.
    pub(crate) fn negotiate(
        link: &'a dyn Link,
        me: PartyId,
        context: &[u8; 32],
        workers: &Workers,
        rng: &mut Prg,
    ) -> Result<Self, Error> {
        let (mut chunk, mut between_cards) =
            (workers.chunk, link.between_cards().filter(|_| !workers.cards.is_empty()));
        // Where these are equal, each chunk is on cards of the same number.
        let direct = between_cards.map_or([0; 2], |_| [workers.cards.len() as u8, chunk.shelf_bits]);
        let terms = [chunk.comparison_bits, chunk.shelf_bits, direct[0], direct[1]];
        let common = rng.uniform::<u8>(32);
        let offers = me.peers().map(|_| Secret::concat(&[context, &terms, &common, &rng.uniform(32)]));
        for (peer, offer) in me.peers().into_iter().zip(&offers) {
            link.send(peer, 0, Words::from_bytes(offer))?;
        }
        let mut common_key = Key::default();
        let mut pair_keys = [Key::default(), Key::default()];
        let mix =
            |key: &mut Key, part: &[u8]| key.iter_mut().zip(part).for_each(|(byte, part)| *byte ^= part);
        mix(&mut common_key, &common);
        for ((peer, ours), key) in me.peers().into_iter().zip(&offers).zip(&mut pair_keys) {
            let theirs = link.receive(peer, 0)?;
            let theirs = theirs.view::<u8>();
            if theirs.len() != ours.len() || !theirs.starts_with(context) {
                return Err(Error::Disagreement(peer));
            }
            chunk.comparison_bits = chunk.comparison_bits.min(theirs[32]);
            chunk.shelf_bits = chunk.shelf_bits.min(theirs[33]);
            between_cards = between_cards.filter(|_| theirs[34..36] == direct);
            mix(&mut common_key, &theirs[36..68]);
            mix(key, &theirs[68..]);
            mix(key, &ours[68..]);
        }
        Ok(Self { link, me, pair_keys, common_key, next_stream: 1, chunk, between_cards })
    }

    /// The next stream. Every party must ask for its wires in the same order.
    pub fn wire(&mut self) -> Wire<'a> {
        let ticket = self.ticket();
        self.redeem(ticket)
    }

    pub(crate) fn link(&self) -> &'a dyn Link {
        self.link
    }

    /// The same at all three parties, and in no other session.
    pub(crate) fn tag(&self) -> [u8; 32] {
        blake3::derive_key("veilmatch dedup protocol 1 session tag", &*self.common_key)
    }

    pub(crate) fn chunk(&self) -> ChunkSize {
        self.chunk
    }

    pub(crate) fn ticket(&mut self) -> Ticket {
        let stream = self.next_stream;
        self.next_stream = stream.checked_add(1).expect("no slice has 2³² chunks");
        Ticket(stream)
    }

    pub(crate) fn redeem(&self, Ticket(stream): Ticket) -> Wire<'a> {
        let generator = |key: &Key| {
            let mut derived = blake3::keyed_hash(key, &stream.to_le_bytes());
            let generator = Prg::from_key(derived.as_bytes().first_chunk().expect("a hash has 32 bytes"));
            derived.zeroize();
            generator
        };
        let pads = self.pair_keys.each_ref().map(generator);
        Wire {
            link: self.link,
            me: self.me,
            stream,
            pads,
            coins: generator(&self.common_key),
            between_cards: self.between_cards,
        }
    }
}

impl Wire<'_> {
    /// Whose end this is.
    pub fn me(&self) -> PartyId {
        self.me
    }

    /// The link and stream for a card's messages, if they bypass the hosts.
    pub(crate) fn between_cards(&self) -> Option<(&dyn Link<Parcel>, Stream)> {
        Some((self.between_cards?, self.stream))
    }

    /// Sends a message to a peer.
    pub fn send(&self, to: PartyId, message: Words) -> Result<(), Error> {
        self.link.send(to, self.stream, message)
    }

    /// Receives a message of exactly this many words.
    pub fn receive(&self, from: PartyId, words: usize) -> Result<Words, Error> {
        Some(self.link.receive(from, self.stream)?)
            .filter(|message| message.len() == words)
            .ok_or(Error::Malformed(from))
    }

    /// Uniform words that only this party and `peer` know.
    pub fn pad(&mut self, peer: PartyId, words: usize) -> Words {
        self.draw(peer, |pads| pads.uniform(words))
    }

    /// Uniform residues that only this party and `peer` know.
    pub(crate) fn pad_below(&mut self, peer: PartyId, modulus: u16, len: usize) -> Secret<u16> {
        self.draw(peer, |pads| pads.below(modulus, len))
    }

    /// Draws from the generator that only this party and `peer` have.
    pub(crate) fn draw<T: 'static>(&mut self, peer: PartyId, draw: impl FnOnce(&mut Prg) -> T) -> T {
        let pad = draw(&mut self.pads[usize::from(peer != self.me.next())]);
        #[cfg(test)]
        let pad = crate::privacy_tests::sabotage(peer, pad);
        pad
    }

    /// Randomness that all three parties know, and nobody else.
    pub(crate) fn coins(&mut self) -> &mut Prg {
        &mut self.coins
    }

    /// Sends `ours` to both peers and returns theirs.
    pub(crate) fn exchange(&self, ours: &Words) -> Result<[Words; 2], Error> {
        self.me.peers().into_iter().try_for_each(|peer| self.send(peer, ours.clone()))?;
        Ok([self.receive(self.me.next(), ours.len())?, self.receive(self.me.previous(), ours.len())?])
    }

    /// Adds a fresh sharing of zero to three-party XOR shares.
    pub fn rerandomise(&mut self, share: &mut [u32]) {
        for peer in self.me.peers() {
            let pad = self.pad(peer, share.len());
            share.iter_mut().zip(pad.iter()).for_each(|(word, pad)| *word ^= pad);
        }
    }

    /// Opens three-party XOR shares, and nothing about any one of them.
    pub fn open_bits(&mut self, mut share: Words) -> Result<Words, Error> {
        self.rerandomise(&mut share);
        let [next, previous] = self.exchange(&share)?;
        Ok(Words::from_fn(share.len(), |i| share[i] ^ next[i] ^ previous[i]))
    }

    /// Adds a fresh sharing of zero to additive shares.
    fn rerandomised(&mut self, field: Field, terms: &[u16]) -> Secret<u16> {
        let [plus, minus] = self.me.peers().map(|peer| self.pad_below(peer, field.prime(), terms.len()));
        Secret::from_fn(terms.len(), |i| field.add(terms[i], field.sub(plus[i], minus[i])))
    }

    /// Opens whether each list of additively shared values is all zero, and nothing else about it.
    /// A value would be an equation in somebody's template, and so would the news that it is zero.
    ///
    /// What is opened is each list times a secret random matrix. That is uniform unless the list is
    /// all zero, so one of n values passes wrongly with probability p⁻ⁿ.
    pub(crate) fn open_all_zero(&mut self, field: Field, lists: &[Secret<u16>]) -> Result<Vec<bool>, Error> {
        let terms = Secret::concat(&lists.iter().map(|list| &**list).collect::<Vec<_>>());
        let own = self.rerandomised(field, &terms);
        self.send(self.me.next(), Words::from_bytes(own.view()))?;
        let previous = self.receive(self.me.previous(), terms.len().div_ceil(2))?;

        // Both factors are now replicated, so each party has three of the nine products.
        let entries = lists.iter().map(|list| list.len().pow(2)).sum();
        let [with_next, with_previous] =
            self.me.peers().map(|peer| self.pad_below(peer, field.prime(), entries));
        let mut matrices = with_next.iter().zip(with_previous.iter());
        let mut products = Secret::zeroed(terms.len());
        let mut spans = Vec::new();
        for list in lists {
            let start = spans.last().map_or(0, |span: &Range<usize>| span.end);
            let span = start..start + list.len();
            for sum in &mut products[span.clone()] {
                for (column, (&with_next, &with_previous)) in span.clone().zip(&mut matrices) {
                    *sum = field.add(*sum, field.mul(own[column], field.add(with_next, with_previous)));
                    *sum = field.add(*sum, field.mul(previous.view()[column], with_next));
                }
            }
            spans.push(span);
        }

        let ours = self.rerandomised(field, &products);
        let theirs = self.exchange(&Words::from_bytes(ours.view()))?;
        let sum = |i: usize| {
            theirs.iter().map(|share| u32::from(share.view::<u16>()[i])).sum::<u32>() + u32::from(ours[i])
        };
        Ok(spans.into_iter().map(|mut span| span.all(|i| field.reduce(sum(i)) == 0)).collect())
    }
}
