//! Boolean gates between two holders, with the third party as helper.
//!
//! The holders have XOR shares of every bit, 32 to a word. The helper deals what a gate needs and
//! receives nothing. It runs the same code on shares that are all zero.

use veilmatch_kernels::Backend;
use veilmatch_kernels::device::Span;

use crate::processor::Processor;
use crate::session::Wire;
use crate::{Error, PartyId};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    First,
    Second,
    Helper,
}

pub(crate) struct Circuit<'a, D = Backend> {
    pub wire: Wire<'a>,
    pub device: D,
    pub first: PartyId,
    pub second: PartyId,
    pub helper: PartyId,
    pub role: Role,
}

impl<'a, D: Processor> Circuit<'a, D> {
    /// Each `turn` moves the roles on by one party.
    pub fn new(wire: Wire<'a>, device: D, turn: usize) -> Self {
        let first = PartyId::ALL[turn % 3];
        let role = [Role::First, Role::Second, Role::Helper][(wire.me().index() + 3 - first.index()) % 3];
        Self { wire, device, first, second: first.next(), helper: first.previous(), role }
    }

    /// For a holder, the other one.
    pub fn other(&self) -> PartyId {
        if self.role == Role::First { self.second } else { self.first }
    }

    pub fn send(&self, to: PartyId, message: D::Buffer) -> Result<(), Error> {
        self.device.send(&self.wire, to, message)
    }

    pub fn receive(&self, from: PartyId, words: usize) -> Result<D::Buffer, Error> {
        self.device.receive(&self.wire, from, words)
    }

    pub fn pad(&mut self, peer: PartyId, words: usize) -> D::Buffer {
        self.wire.draw(peer, |pads| self.device.uniform(pads, words))
    }

    pub fn pad_below(&mut self, peer: PartyId, modulus: u16, words: usize) -> D::Buffer {
        self.wire.draw(peer, |pads| self.device.below(pads, modulus, words))
    }

    /// Turns three-party XOR shares into the holders' shares.
    pub fn gather(&mut self, mut share: D::Buffer) -> Result<D::Buffer, Error> {
        let len = share.words();
        let addend = match self.role {
            Role::First => self.pad(self.helper, len),
            Role::Second => self.receive(self.helper, len)?,
            Role::Helper => self.pad(self.first, len),
        };
        self.device.xor(&mut share, &addend);
        if self.role == Role::Helper {
            self.send(self.second, std::mem::replace(&mut share, self.device.zeros(len)))?;
        }
        Ok(share)
    }

    /// Hides the holders' shares from the helper, who knows every other pad in them.
    pub fn release(mut self, mut share: D::Buffer) -> Result<crate::Words, Error> {
        if self.role != Role::Helper {
            let pad = self.pad(self.other(), share.words());
            self.device.xor(&mut share, &pad);
        }
        self.device.download(share).map_err(Error::Hardware)
    }

    /// The holders' shares of uniform bits that no party knows: each lacks one of the three pads.
    pub fn random(&mut self, len: usize) -> D::Buffer {
        let mut share = self.device.zeros(len);
        for peer in self.wire.me().peers() {
            let pad = self.pad(peer, len);
            if self.role == Role::First || self.role == Role::Second && peer == self.helper {
                self.device.xor(&mut share, &pad);
            }
        }
        share
    }

    /// Shares of the sum, over `N` terms, of the first holder's bits times the second holder's.
    /// It takes one round, and two bits a term plus one.
    fn cross<const N: usize>(&mut self, own: [&D::Span; N]) -> Result<D::Buffer, Error> {
        let len = own[0].words();
        let term = |term: usize| term * len..(term + 1) * len;
        if self.role == Role::Helper {
            let [first_pads, second_pads] = [self.first, self.second].map(|holder| self.pad(holder, N * len));
            let mut dealt = self.pad(self.first, len);
            (0..N).for_each(|n| {
                self.device.xor_product(&mut dealt, &first_pads[term(n)], &second_pads[term(n)])
            });
            self.send(self.second, dealt)?;
            return Ok(self.device.zeros(len));
        }

        let mut padded = self.pad(self.helper, N * len);
        let pads = (self.role == Role::First).then(|| self.device.copy(&padded));
        (0..N).for_each(|n| self.device.xor(&mut padded[term(n)], own[n]));
        self.send(self.other(), padded)?;
        let mut share = match self.role {
            Role::First => self.pad(self.helper, len),
            _ => self.receive(self.helper, len)?,
        };
        let theirs = self.receive(self.other(), N * len)?;
        for (n, own) in own.into_iter().enumerate() {
            self.device.xor_product(
                &mut share,
                pads.as_ref().map_or(own, |pads| &pads[term(n)]),
                &theirs[term(n)],
            );
        }
        Ok(share)
    }

    pub fn and(&mut self, x: &D::Span, y: &D::Span) -> Result<D::Buffer, Error> {
        let mut product = self.cross(if self.role == Role::First { [x, y] } else { [y, x] })?;
        self.device.xor_product(&mut product, x, y);
        Ok(product)
    }

    /// The OR of the rows of `len` words that make up `rows`, as a tree.
    pub fn any(&mut self, mut rows: D::Buffer, len: usize) -> Result<D::Buffer, Error> {
        let mut count = rows.words() / len;
        while count > 1 {
            let (kept, folded) = (0..count / 2 * len, count.div_ceil(2) * len..count * len);
            let mut added = self.and(&rows[kept.clone()], &rows[folded.clone()])?;
            self.device.xor(&mut added, &rows[folded]);
            self.device.xor(&mut rows[kept], &added);
            count = count.div_ceil(2);
        }
        Ok(self.device.copy(&rows[0..len]))
    }

    /// The top bit of the sum of two numbers, one from each holder, by a ripple carry. `planes`
    /// are the numbers' `width` bits, lowest first; there are at least two.
    pub fn top_bit(&mut self, mut planes: D::Buffer, width: usize) -> Result<D::Buffer, Error> {
        let len = planes.words() / width;
        let bit = |bit: usize| bit * len..(bit + 1) * len;
        let mut carry = self.cross([&planes[bit(0)]])?;
        for middle in 1..width - 1 {
            // The next carry is (x ⊕ c)(y ⊕ c) ⊕ c, whose local part is the own bit times the own carry.
            let mut next = self.device.zeros(len);
            self.device.xor_product(&mut next, &planes[bit(middle)], &carry);
            self.device.xor(&mut planes[bit(middle)], &carry);
            carry = self.cross([&planes[bit(middle)], &carry])?;
            self.device.xor(&mut carry, &next);
        }
        self.device.xor(&mut carry, &planes[bit(width - 1)]);
        Ok(carry)
    }
}
