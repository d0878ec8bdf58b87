//! One conversation of a session: its messages, pads and coins.

use veilmatch_kernels::device::{Device, Parcel, Span};
use veilmatch_kernels::{Field, Prg, Secret};

use crate::{AdditiveShare, Error, Link, Message, PartyId, PeerFault, Stream, XorShare};

/// One stream of a session. It has pads of its own, and there is no way to get it twice.
pub struct Wire<'a> {
    pub(crate) link: &'a dyn Link,
    pub(crate) me: PartyId,
    pub(crate) stream: Stream,
    /// With the next party, and then the previous one.
    pub(crate) pads: [Prg; 2],
    pub(crate) coins: Prg,
    pub(crate) between_cards: Option<&'a dyn Link<Parcel>>,
}

impl Wire<'_> {
    /// Whose end this is.
    pub fn me(&self) -> PartyId {
        self.me
    }

    /// Sends a message to a peer.
    pub fn send(&self, to: PartyId, message: Message) -> Result<(), Error> {
        self.link.send(to, self.stream, message)
    }

    /// Receives a message of exactly this many words.
    pub fn receive(&self, from: PartyId, words: usize) -> Result<Message, Error> {
        let message = self.link.receive(from, self.stream)?;
        if message.len() != words {
            return Err(Error::Peer(from, PeerFault::Malformed));
        }
        Ok(message)
    }

    /// Sends `ours` to both peers, and returns the next party's and the previous one's.
    pub fn exchange(&self, ours: &Message) -> Result<[Message; 2], Error> {
        for peer in self.me.peers() {
            self.send(peer, ours.clone())?;
        }
        let next = self.receive(self.me.next(), ours.len())?;
        let previous = self.receive(self.me.previous(), ours.len())?;
        Ok([next, previous])
    }

    /// Sends a device's words. Nothing leaves a device on which a step has failed, since that step
    /// may have been a pad.
    pub(crate) fn send_from<D: Device>(
        &self,
        device: &D,
        to: PartyId,
        words: D::Buffer,
    ) -> Result<(), Error> {
        match self.between_cards {
            Some(link) if D::IS_CARD => link.send(
                to,
                self.stream,
                device.export(words).map_err(Error::device)?,
            ),
            _ => self.send(to, device.download(words).map_err(Error::device)?),
        }
    }

    /// Receives exactly this many words on a device.
    pub(crate) fn receive_on<D: Device>(
        &self,
        device: &D,
        from: PartyId,
        words: usize,
    ) -> Result<D::Buffer, Error> {
        match self.between_cards {
            Some(link) if D::IS_CARD => match device.import(link.receive(from, self.stream)?) {
                Some(message) if message.words() == words => Ok(message),
                _ => Err(Error::Peer(from, PeerFault::Malformed)),
            },
            _ => Ok(device.upload(self.receive(from, words)?)),
        }
    }

    /// Uniform words that only this party and `peer` know.
    pub fn pad(&mut self, peer: PartyId, words: usize) -> Secret<u32> {
        self.draw(peer, |pads| pads.uniform(words))
    }

    /// Uniform residues that only this party and `peer` know.
    pub(crate) fn pad_below(&mut self, peer: PartyId, modulus: u16, len: usize) -> Secret<u16> {
        self.draw(peer, |pads| pads.below(modulus, len))
    }

    /// Draws from the generator that only this party and `peer` have.
    pub(crate) fn draw<T: 'static>(
        &mut self,
        peer: PartyId,
        draw: impl FnOnce(&mut Prg) -> T,
    ) -> T {
        let [pad] = self.draw_several(peer, |pads| [draw(pads)]);
        pad
    }

    /// The same, for pads that are drawn in one step.
    pub(crate) fn draw_several<T: 'static, const N: usize>(
        &mut self,
        peer: PartyId,
        draw: impl FnOnce(&mut Prg) -> [T; N],
    ) -> [T; N] {
        let mut pads = draw(&mut self.pads[usize::from(peer != self.me.next())]);
        for pad in &mut pads {
            self.link.on_pad(peer, pad);
        }
        pads
    }

    /// Randomness that all three parties know, and nobody else.
    pub fn coins(&mut self) -> &mut Prg {
        &mut self.coins
    }

    /// Adds a fresh share of zero: each pair's pad goes into two shares, and so cancels.
    pub fn rerandomise(&mut self, share: &mut XorShare) {
        for peer in self.me.peers() {
            let pad = self.pad(peer, share.len());
            for (word, pad) in share.iter_mut().zip(pad.iter()) {
                *word ^= pad;
            }
        }
    }

    /// Adds a fresh share of zero: of each pair, one party adds their pad and the other subtracts it.
    pub(crate) fn rerandomise_sum(&mut self, field: Field, share: &mut AdditiveShare) {
        let plus = self.pad_below(self.me.next(), field.prime(), share.len());
        let minus = self.pad_below(self.me.previous(), field.prime(), share.len());
        for (index, term) in share.iter_mut().enumerate() {
            *term = field.add(*term, field.sub(plus[index], minus[index]));
        }
    }

    /// Opens some bits to all three parties, and nothing about any one share of them.
    pub fn open_bits(&mut self, mut share: XorShare) -> Result<Secret<u32>, Error> {
        self.rerandomise(&mut share);
        let [next, previous] = self.exchange(&share)?.map(XorShare);
        Ok(XorShare::combine([&share, &next, &previous]))
    }
}
