//! Boolean gates between two holders, with the third party as helper.
//!
//! The holders have XOR shares of every bit, 32 to a word. The helper deals what a gate needs and
//! receives nothing. It runs the same code on shares that are all zero.

use veilmatch_kernels::Backend;

use crate::link::{Error, PartyId, Words};
use crate::session::Wire;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    First,
    Second,
    Helper,
}

pub(crate) struct Circuit<'a> {
    pub wire: Wire<'a>,
    pub backend: Backend,
    pub first: PartyId,
    pub second: PartyId,
    pub helper: PartyId,
    pub role: Role,
}

impl<'a> Circuit<'a> {
    /// Each `turn` moves the roles on by one party.
    pub fn new(wire: Wire<'a>, backend: Backend, turn: usize) -> Self {
        let first = PartyId::ALL[turn % 3];
        let role = [Role::First, Role::Second, Role::Helper][(wire.me().index() + 3 - first.index()) % 3];
        Self { wire, backend, first, second: first.next(), helper: first.previous(), role }
    }

    /// Turns three-party XOR shares into the holders' shares.
    pub fn gather(&mut self, mut share: Words) -> Result<Words, Error> {
        let len = share.len();
        let addend = match self.role {
            Role::First => self.wire.pad(self.helper, len),
            Role::Second => self.wire.receive(self.helper, len)?,
            Role::Helper => self.wire.pad(self.first, len),
        };
        self.xor_into(&mut share, &addend);
        if self.role == Role::Helper {
            self.wire.send(self.second, std::mem::replace(&mut share, Words::zeroed(len)))?;
        }
        Ok(share)
    }

    /// Hides the holders' shares from the helper, who knows every other pad in them.
    pub fn release(mut self, mut share: Words) -> Words {
        if self.role != Role::Helper {
            let other = if self.role == Role::First { self.second } else { self.first };
            let pad = self.wire.pad(other, share.len());
            self.xor_into(&mut share, &pad);
        }
        share
    }

    /// The holders' shares of uniform bits that no party knows: each lacks one of the three pads.
    pub fn random(&mut self, len: usize) -> Words {
        let mut share = Words::zeroed(len);
        for peer in self.wire.me().peers() {
            let pad = self.wire.pad(peer, len);
            if self.role == Role::First || self.role == Role::Second && peer == self.helper {
                self.xor_into(&mut share, &pad);
            }
        }
        share
    }

    pub fn xor_into(&self, target: &mut [u32], source: &[u32]) {
        self.backend.update(target, source, |a, b| a ^ b);
    }

    fn xor_product_into(&self, target: &mut [u32], x: &[u32], y: &[u32]) {
        self.backend.combine(target, x, y, |sum, x, y| sum ^ x & y);
    }

    /// Shares of the sum, over `N` terms, of the first holder's bits times the second holder's.
    /// It takes one round, and two bits a term plus one.
    fn cross<const N: usize>(&mut self, own: [&[u32]; N]) -> Result<Words, Error> {
        let len = own[0].len();
        let term = |term: usize| term * len..(term + 1) * len;
        if self.role == Role::Helper {
            let [first_pads, second_pads] =
                [self.first, self.second].map(|holder| self.wire.pad(holder, N * len));
            let mut dealt = self.wire.pad(self.first, len);
            (0..N)
                .for_each(|n| self.xor_product_into(&mut dealt, &first_pads[term(n)], &second_pads[term(n)]));
            self.wire.send(self.second, dealt)?;
            return Ok(Words::zeroed(len));
        }

        let mut padded = self.wire.pad(self.helper, N * len);
        let pads = (self.role == Role::First).then(|| padded.clone());
        (0..N).for_each(|n| self.xor_into(&mut padded[term(n)], own[n]));
        let other = if self.role == Role::First { self.second } else { self.first };
        self.wire.send(other, padded)?;
        let mut share = match self.role {
            Role::First => self.wire.pad(self.helper, len),
            _ => self.wire.receive(self.helper, len)?,
        };
        let theirs = self.wire.receive(other, N * len)?;
        for (n, own) in own.into_iter().enumerate() {
            self.xor_product_into(
                &mut share,
                pads.as_ref().map_or(own, |pads| &pads[term(n)]),
                &theirs[term(n)],
            );
        }
        Ok(share)
    }

    pub fn and(&mut self, x: &[u32], y: &[u32]) -> Result<Words, Error> {
        let mut product = self.cross(if self.role == Role::First { [x, y] } else { [y, x] })?;
        self.xor_product_into(&mut product, x, y);
        Ok(product)
    }

    /// The OR of the rows of `len` words that make up `rows`, as a tree.
    pub fn any(&mut self, mut rows: Words, len: usize) -> Result<Words, Error> {
        let mut count = rows.len() / len;
        while count > 1 {
            let (kept, folded) = rows[..count * len].split_at_mut(count.div_ceil(2) * len);
            let kept = &mut kept[..folded.len()];
            let both = self.and(kept, folded)?;
            self.backend.combine(kept, folded, &both, |x, y, both| x ^ y ^ both);
            count = count.div_ceil(2);
        }
        Ok(rows[..len].into())
    }

    /// The top bit of the sum of two numbers, one from each holder, by a ripple carry. `planes`
    /// are the numbers' bits, lowest first; there are at least two.
    pub fn top_bit(&mut self, planes: Vec<Words>) -> Result<Words, Error> {
        let mut planes = planes.into_iter();
        let (lowest, top) = planes.next().zip(planes.next_back()).expect("two planes");
        let mut carry = self.cross([&lowest])?;
        for mut plane in planes {
            // The next carry is (x ⊕ c)(y ⊕ c) ⊕ c, whose local part is the own bit times the own carry.
            self.xor_into(&mut plane, &carry);
            let mixed = self.cross([&plane, &carry])?;
            self.backend.combine(&mut carry, &plane, &mixed, |carry, sum, mixed| mixed ^ carry & !sum);
        }
        self.xor_into(&mut carry, &top);
        Ok(carry)
    }
}
