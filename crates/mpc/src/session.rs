//! Fresh keys for one computation.

use veilmatch_kernels::device::Parcel;
use veilmatch_kernels::{Prg, Secret};
use zeroize::{Zeroize, Zeroizing};

use crate::{Error, Link, Message, PartyId, PeerFault, Stream, Wire};

type Key = Zeroizing<[u8; 32]>;

/// The stream that keys are agreed on.
const HANDSHAKE: Stream = 0;

/// One party's keys for one computation: one with each peer, and one that all three know.
pub struct Session<'a> {
    link: &'a dyn Link,
    me: PartyId,
    /// With the next party, and then the previous one.
    pair_keys: [Key; 2],
    common_key: Key,
    next_stream: Stream,
    limits: [u8; 2],
    between_cards: Option<&'a dyn Link<Parcel>>,
}

/// What a party would like, which the others need not share.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// Two limits of the caller's. Each is settled at the least of the three parties'.
    pub limits: [u8; 2],
    /// How work is spread over this party's cards, if it has any. Cards talk directly only if all
    /// three parties give the same.
    pub cards: Option<[u8; 2]>,
}

/// A stream that is set aside for one [`Wire`].
pub struct Ticket(Stream);

/// What one party sends another to start a session.
struct Offer<'a> {
    context: &'a [u8],
    limits: &'a [u8],
    cards: &'a [u8],
    common_part: &'a [u8],
    pair_part: &'a [u8],
}

impl<'a> Offer<'a> {
    fn encode(&self) -> Secret<u8> {
        Secret::concat(&[
            self.context,
            self.limits,
            self.cards,
            self.common_part,
            self.pair_part,
        ])
    }

    fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        let offer = Self {
            context: bytes.split_off(..32)?,
            limits: bytes.split_off(..2)?,
            cards: bytes.split_off(..2)?,
            common_part: bytes.split_off(..32)?,
            pair_part: bytes.split_off(..32)?,
        };
        bytes.is_empty().then_some(offer)
    }
}

fn mix(key: &mut Key, part: &[u8]) {
    for (byte, part) in key.iter_mut().zip(part) {
        *byte ^= part;
    }
}

impl<'a> Session<'a> {
    /// Agrees on keys to which every holder contributes, and checks that all three parties have
    /// the same `context`. Nothing carries over from an earlier session, so no restart can replay
    /// a pad, and nobody could know the coins when the inputs were chosen.
    pub fn agree(
        link: &'a dyn Link,
        me: PartyId,
        context: &[u8; 32],
        rng: &mut Prg,
    ) -> Result<Self, Error> {
        Self::negotiate(link, me, context, Terms::default(), rng)
    }

    /// The same, and settles these terms.
    pub fn negotiate(
        link: &'a dyn Link,
        me: PartyId,
        context: &[u8; 32],
        terms: Terms,
        rng: &mut Prg,
    ) -> Result<Self, Error> {
        let between_cards = terms.cards.and(link.between_cards());
        let cards = between_cards.and(terms.cards).unwrap_or_default();
        let mut session = Self {
            link,
            me,
            pair_keys: Default::default(),
            common_key: Key::default(),
            next_stream: HANDSHAKE + 1,
            limits: terms.limits,
            between_cards,
        };

        let common_part = &rng.uniform::<u8>(32);
        mix(&mut session.common_key, common_part);
        for (peer, key) in me.peers().into_iter().zip(&mut session.pair_keys) {
            let pair_part = &rng.uniform::<u8>(32);
            mix(key, pair_part);
            let offer = Offer {
                context,
                limits: &terms.limits,
                cards: &cards,
                common_part,
                pair_part,
            };
            link.send(peer, HANDSHAKE, Message::from_bytes(&offer.encode()))?;
        }

        for (peer, key) in me.peers().into_iter().zip(&mut session.pair_keys) {
            let message = link.receive(peer, HANDSHAKE)?;
            let offer = Offer::decode(message.view()).filter(|offer| offer.context == context);
            let Some(offer) = offer else {
                return Err(Error::Peer(peer, PeerFault::Disagreement));
            };
            mix(&mut session.common_key, offer.common_part);
            mix(key, offer.pair_part);
            for (limit, &theirs) in session.limits.iter_mut().zip(offer.limits) {
                *limit = theirs.min(*limit);
            }
            if offer.cards != cards {
                session.between_cards = None;
            }
        }
        Ok(session)
    }

    /// The link that it runs on.
    pub fn link(&self) -> &'a dyn Link {
        self.link
    }

    /// A public name, the same at all three parties and in no other session.
    pub fn tag(&self) -> [u8; 32] {
        blake3::derive_key("veilmatch dedup protocol 1 session tag", &*self.common_key)
    }

    /// What [`Terms::limits`] were settled at.
    pub fn limits(&self) -> [u8; 2] {
        self.limits
    }

    /// The next stream. Every party must ask for its wires and tickets in the same order.
    pub fn wire(&mut self) -> Wire<'a> {
        let ticket = self.ticket();
        self.redeem(ticket)
    }

    /// Sets the next stream aside, for another thread to redeem.
    pub fn ticket(&mut self) -> Ticket {
        let stream = self.next_stream;
        self.next_stream = stream.checked_add(1).expect("no session has 2³² streams");
        Ticket(stream)
    }

    /// The wire of a ticket's stream. A ticket cannot be copied, so no pad is drawn twice.
    pub fn redeem(&self, Ticket(stream): Ticket) -> Wire<'a> {
        let generator = |key: &Key| {
            let mut derived = blake3::keyed_hash(key, &stream.to_le_bytes());
            let generator = Prg::from_key(
                derived
                    .as_bytes()
                    .first_chunk()
                    .expect("a hash has 32 bytes"),
            );
            derived.zeroize();
            generator
        };
        Wire {
            link: self.link,
            me: self.me,
            stream,
            pads: self.pair_keys.each_ref().map(generator),
            coins: generator(&self.common_key),
            between_cards: self.between_cards,
        }
    }
}
