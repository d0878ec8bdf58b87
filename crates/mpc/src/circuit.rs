//! Boolean gates between two holders, with the third party as helper.
//!
//! The holders have XOR shares of every bit. The helper deals what a gate needs and receives nothing.
//! Below, `+` is XOR and `·` is AND, and a subscript says which holder's share is meant.

use veilmatch_kernels::device::{Device, Span, Term};
use veilmatch_kernels::{Kernel, Secret};

use crate::{Addend, Error, HolderBits, PartyId, Wire, XorShare};

/// What a party does in one circuit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// It holds shares, and draws what the helper would deal it from their common pads.
    First,
    /// It holds shares, and is sent the helper's corrections.
    Second,
    /// It deals.
    Helper,
}

/// One party's end of a circuit, whose vectors are on a device.
pub struct Circuit<'a, D = Kernel> {
    /// Its conversation.
    pub wire: Wire<'a>,
    /// What computes.
    pub device: D,
    /// Who has [`Duty::First`].
    pub first: PartyId,
    /// Who has [`Duty::Second`].
    pub second: PartyId,
    /// Who has [`Duty::Helper`].
    pub helper: PartyId,
    pub(crate) duty: Duty,
}

/// What one round computes, as this holder sees it. Every vector in it has one length.
struct Round<'a, S: ?Sized> {
    /// This holder's side of each product with the other holder, as vectors to be XORed.
    factors: &'a [&'a [&'a S]],
    /// What it adds by itself.
    local: &'a [Term<'a, S>],
    /// Shares to put after the result, unchanged.
    appended: Option<&'a S>,
}

impl<'a, D: Device> Circuit<'a, D> {
    /// Each `turn` moves the duties on by one party, which evens out work and traffic.
    pub fn new(wire: Wire<'a>, device: D, turn: usize) -> Self {
        let first = PartyId::ALL[turn % 3];
        let duty = match wire.me() {
            me if me == first => Duty::First,
            me if me == first.next() => Duty::Second,
            _ => Duty::Helper,
        };
        Self {
            wire,
            device,
            first,
            second: first.next(),
            helper: first.previous(),
            duty,
        }
    }

    pub(crate) fn other_holder(&self) -> PartyId {
        if self.duty == Duty::First {
            self.second
        } else {
            self.first
        }
    }

    pub(crate) fn send(&self, to: PartyId, message: D::Buffer) -> Result<(), Error> {
        self.wire.send_from(&self.device, to, message)
    }

    pub(crate) fn receive(&self, from: PartyId, words: usize) -> Result<D::Buffer, Error> {
        self.wire.receive_on(&self.device, from, words)
    }

    pub(crate) fn pad(&mut self, peer: PartyId, words: usize) -> D::Buffer {
        self.wire
            .draw(peer, |pads| self.device.uniform(pads, words))
    }

    fn two_pads(&mut self, peer: PartyId, words: [usize; 2]) -> [D::Buffer; 2] {
        self.wire
            .draw_several(peer, |pads| self.device.uniform_twice(pads, words))
    }

    pub(crate) fn pad_below(&mut self, peer: PartyId, modulus: u16, words: usize) -> D::Buffer {
        self.wire
            .draw(peer, |pads| self.device.below(pads, modulus, words))
    }

    /// What the helper has in place of a share of this many words.
    fn no_share(&self, words: usize) -> HolderBits<D> {
        HolderBits(self.device.placeholder(words))
    }

    pub(crate) fn xor(&self, x: &D::Span, y: &D::Span) -> D::Buffer {
        self.device.sums(&[&[Term::Bits(x), Term::Bits(y)]])
    }

    /// Hands the helper's share to the second holder, under a pad that the first one adds too.
    pub fn gather(&mut self, share: XorShare) -> Result<HolderBits<D>, Error> {
        let len = share.len();
        let addend = match self.duty {
            Duty::First => self.pad(self.helper, len),
            Duty::Second => self.receive(self.helper, len)?,
            Duty::Helper => self.pad(self.first, len),
        };
        let sum = self.xor(&self.device.upload(share.0), &addend);
        if self.duty == Duty::Helper {
            self.send(self.second, sum)?;
            return Ok(self.no_share(len));
        }
        Ok(HolderBits(sum))
    }

    /// Both holders add a pad that the helper lacks, since it knows every other one in their shares.
    pub fn release(mut self, HolderBits(share): HolderBits<D>) -> Result<XorShare, Error> {
        if self.duty == Duty::Helper {
            return Ok(XorShare::zeroed(share.words()));
        }
        let pad = self.pad(self.other_holder(), share.words());
        let padded = self.device.download(self.xor(&share, &pad));
        padded.map(XorShare).map_err(Error::device)
    }

    /// Opens some bits to all three parties.
    pub fn open(&mut self, HolderBits(share): HolderBits<D>) -> Result<Secret<u32>, Error> {
        // Zeros from the helper make it a three-party share, and opening pads that afresh.
        let share = match self.duty {
            Duty::Helper => Secret::zeroed(share.words()),
            _ => self.device.download(share).map_err(Error::device)?,
        };
        self.wire.open_bits(XorShare(share))
    }

    /// Uniform bits that no party knows: the sum of all three pairs' pads, of which each lacks one.
    pub fn random(&mut self, len: usize) -> HolderBits<D> {
        let [with_next, with_previous] = self.wire.me().peers().map(|peer| self.pad(peer, len));
        HolderBits(match self.duty {
            Duty::First => self.xor(&with_next, &with_previous),
            // The second holder's next party is the helper.
            Duty::Second => with_next,
            Duty::Helper => self.device.placeholder(len),
        })
    }

    /// A word for each of these lines of a vector that is in squares. No line gives zeros.
    pub fn lines(&self, bits: &HolderBits<D>, lines: &[Option<usize>]) -> HolderBits<D> {
        if self.duty == Duty::Helper {
            return self.no_share(lines.len());
        }
        HolderBits(self.device.lines(&bits.0, lines))
    }

    /// One round: shares of Σ aₙ·bₙ, where the first holder knows each aₙ and the second each bₙ,
    /// plus both holders' local terms. It costs two bits a product, and one more.
    ///
    /// The holders have pads uₙ and vₙ with the helper, who deals them shares of Σ uₙ·vₙ. They swap
    /// aₙ + uₙ and bₙ + vₙ. Then a·b = u·(b + v) + b·(a + u) + u·v, of which the first holder has the
    /// first term and the second holder the second.
    ///
    /// Each party takes three steps of its device, since on a card each is a launch.
    fn round(&mut self, round: Round<'_, D::Span>) -> Result<HolderBits<D>, Error> {
        let len = round.factors[0][0].words();
        let count = round.factors.len();
        let nth = |n: usize| n * len..(n + 1) * len;
        if self.duty == Duty::Helper {
            let [first_pads, first_share] = self.two_pads(self.first, [count * len, len]);
            let second_pads = self.pad(self.second, count * len);
            let mut dealt = vec![Term::Bits(&*first_share)];
            dealt.extend((0..count).map(|n| Term::And(&first_pads[nth(n)], &second_pads[nth(n)])));
            self.send(self.second, self.device.sums(&[&dealt]))?;
            return Ok(self.no_share(len + round.appended.map_or(0, Span::words)));
        }

        let (pads, drawn_share) = if self.duty == Duty::First {
            let [pads, share] = self.two_pads(self.helper, [count * len, len]);
            (pads, Some(share))
        } else {
            (self.pad(self.helper, count * len), None)
        };
        let mut padded = Vec::new();
        for (n, parts) in round.factors.iter().enumerate() {
            let mut terms = vec![Term::Bits(&pads[nth(n)])];
            terms.extend(parts.iter().map(|&part| Term::Bits(part)));
            padded.push(terms);
        }
        let padded: Vec<_> = padded.iter().map(Vec::as_slice).collect();
        self.send(self.other_holder(), self.device.sums(&padded))?;

        let dealt = match drawn_share {
            Some(share) => share,
            None => self.receive(self.helper, len)?,
        };
        let theirs = self.receive(self.other_holder(), count * len)?;
        let mut share = vec![Term::Bits(&*dealt)];
        for (n, parts) in round.factors.iter().enumerate() {
            match self.duty {
                Duty::First => share.push(Term::And(&pads[nth(n)], &theirs[nth(n)])),
                _ => share.extend(parts.iter().map(|&part| Term::And(part, &theirs[nth(n)]))),
            }
        }
        share.extend(round.local);
        Ok(HolderBits(match round.appended {
            Some(appended) => self.device.sums(&[&share, &[Term::Bits(appended)]]),
            None => self.device.sums(&[&share]),
        }))
    }

    /// x·y plus some linear terms. x·y = x₁·y₁ + x₂·y₂ + x₁·y₂ + y₁·x₂, and the last two take a round.
    fn product_plus(
        &mut self,
        [x, y]: [&D::Span; 2],
        linear: &[Term<'_, D::Span>],
        appended: Option<&D::Span>,
    ) -> Result<HolderBits<D>, Error> {
        let [a, b] = if self.duty == Duty::First {
            [x, y]
        } else {
            [y, x]
        };
        let mut local = vec![Term::And(x, y)];
        local.extend(linear);
        self.round(Round {
            factors: &[&[a], &[b]],
            local: &local,
            appended,
        })
    }

    /// x AND y.
    pub fn and(&mut self, x: &HolderBits<D>, y: &HolderBits<D>) -> Result<HolderBits<D>, Error> {
        self.product_plus([&x.0, &y.0], &[], None)
    }

    /// x AND NOT y, which is x·y + x.
    pub fn and_not(
        &mut self,
        x: &HolderBits<D>,
        y: &HolderBits<D>,
    ) -> Result<HolderBits<D>, Error> {
        self.product_plus([&x.0, &y.0], &[Term::Bits(&x.0)], None)
    }

    /// x OR y where the public `choice` has a bit set, and x AND y elsewhere: x·y + choice·(x + y).
    pub fn or_else_and(
        &mut self,
        choice: &[u32],
        x: &HolderBits<D>,
        y: &HolderBits<D>,
    ) -> Result<HolderBits<D>, Error> {
        let choice = self.device.upload(choice.into());
        self.product_plus(
            [&x.0, &y.0],
            &[Term::And(&choice, &x.0), Term::And(&choice, &y.0)],
            None,
        )
    }

    /// The OR of the rows of `len` words that make up `rows`. Each round folds the last half of the
    /// rows onto the first, by x OR y = x·y + x + y, and keeps any middle row.
    pub fn any(&mut self, mut rows: HolderBits<D>, len: usize) -> Result<HolderBits<D>, Error> {
        let mut count = rows.0.words() / len;
        while count > 1 {
            let middle = count / 2 * len..count.div_ceil(2) * len;
            let x = &rows.0[0..middle.start];
            let y = &rows.0[middle.end..count * len];
            let middle = (!middle.is_empty()).then(|| &rows.0[middle]);
            rows = self.product_plus([x, y], &[Term::Bits(x), Term::Bits(y)], middle)?;
            count = count.div_ceil(2);
        }
        Ok(rows)
    }

    /// The top bit of the sum of two numbers, x from the first holder and y from the second, by a
    /// ripple carry. It takes a round for every bit but the top one.
    pub fn top_bit(&mut self, addend: Addend<D>) -> Result<HolderBits<D>, Error> {
        let Addend { planes, width } = addend;
        let len = planes.words() / width;
        let plane = |bit: usize| &planes[bit * len..(bit + 1) * len];
        let mut carry = self.round(Round {
            factors: &[&[plane(0)]],
            local: &[],
            appended: None,
        })?;
        for bit in 1..width - 1 {
            // The next carry is the majority of x, y and c, which is (x + c)·(y + c) + c. With
            // c = c₁ + c₂ that is (x + c₁)·(y + c₂) + c₁·c₂ + x·c₁ + y·c₂.
            let own = plane(bit);
            let own_carry = &*carry.0;
            let factors: [&[_]; 2] = [&[own, own_carry], &[own_carry]];
            carry = self.round(Round {
                factors: &factors,
                local: &[Term::And(own, own_carry)],
                appended: None,
            })?;
        }
        if self.duty == Duty::Helper {
            return Ok(carry);
        }
        Ok(HolderBits(self.xor(&carry.0, plane(width - 1))))
    }
}
