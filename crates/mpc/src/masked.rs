//! Taking bits in from a client, who sends little more than the bits themselves.
//!
//! The client gives each pair of parties a seed, and all three the bits XORed with the three seeds'
//! streams. Whatever it sends, the parties then hold shares of *some* bits, so a number made of them is
//! in range and the same in every field.

use veilmatch_kernels::{Field, Kernel, Prg, Secret};

use crate::{Error, Message, PartyId, ShamirShare, Wire};

/// How long a seed is.
pub const SEED_BYTES: usize = 32;

/// One party's part of some bits. It lacks one seed, so alone it shows only how many bits there are.
#[derive(Clone, Debug)]
pub struct MaskedBits {
    /// The seed that it shares with the next party, and then the one with the previous.
    pub seeds: Secret<u8>,
    /// The same at all three parties. The lowest bit of a byte comes first.
    pub masked: Secret<u8>,
}

/// XORs a seed's stream into `bytes`.
fn apply_stream(seed: &[u8], bytes: &mut [u8]) {
    let mut stream = Secret::<u8>::zeroed(bytes.len());
    let mut hasher = blake3::Hasher::new_derive_key("veilmatch masked bits 1 stream");
    hasher.update(seed).finalize_xof().fill(&mut stream);
    zeroize::Zeroize::zeroize(&mut hasher);
    Kernel::best().update(bytes, &stream, |byte, pad| byte ^ pad);
}

/// Each bit as a residue: 1 for a zero, and −1 for a one.
fn signs(field: Field, bytes: &[u8]) -> Secret<u16> {
    let minus_two = field.prime() - 2;
    let mut signs = Secret::<u16>::zeroed(8 * bytes.len());
    Kernel::best().update(signs.view_mut::<[u16; 8]>(), bytes, |_, byte| {
        std::array::from_fn(|bit| 1 + (minus_two & u16::from(byte >> bit & 1).wrapping_neg()))
    });
    signs
}

impl MaskedBits {
    /// Each party's part of these bits.
    pub fn split(mut bits: Secret<u8>, rng: &mut Prg) -> [Self; 3] {
        // Seed i is that of party i and the next.
        let seeds = rng.wide().uniform::<[u8; SEED_BYTES]>(3);
        for seed in seeds.iter() {
            apply_stream(seed, &mut bits);
        }
        PartyId::ALL.map(|party| Self {
            seeds: Secret::concat(&[&seeds[party.index()], &seeds[party.previous().index()]]),
            masked: bits.clone(),
        })
    }

    /// The seeds with the next party and the previous one.
    fn seed_pair(&self) -> [&[u8]; 2] {
        self.seeds.split_at(self.seeds.len() / 2).into()
    }

    /// What the party on one side must have too. It tells that party nothing new if it has.
    fn digest(&self, side: usize) -> [u32; 8] {
        let mut hasher = blake3::Hasher::new_derive_key("veilmatch masked bits 1 comparison");
        hasher.update(self.seed_pair()[side]).update(&self.masked);
        let digest = *hasher.finalize().as_bytes();
        zeroize::Zeroize::zeroize(&mut hasher);
        bytemuck::cast(digest)
    }
}

impl Wire<'_> {
    /// For each input, a party whose copy differs from the next party's, if there is one. All three learn it.
    pub fn compare_copies(&self, inputs: &[&MaskedBits]) -> Result<Vec<Option<PartyId>>, Error> {
        let digests = |side| Secret::from_fn(inputs.len(), |index| inputs[index].digest(side));
        self.send(self.me.previous(), digests(1).view().into())?;
        let theirs = self.receive(self.me.next(), 8 * inputs.len())?;
        let theirs: &[[u32; 8]] = theirs.view();
        let ours = digests(0);
        let differs = Message::from_fn(inputs.len(), |index| (ours[index] != theirs[index]).into());

        let [next, previous] = self.exchange(&differs)?;
        let mut by_party = [&differs, &next, &previous];
        by_party.rotate_right(self.me.index());
        let first_to_differ = |input: usize| {
            let mut parties = PartyId::ALL.into_iter();
            parties.find(|party| by_party[party.index()][input] != 0)
        };
        Ok((0..inputs.len()).map(first_to_differ).collect())
    }

    /// Shamir shares of the numbers that each `width` bits of the inputs make, lowest bit first, in one
    /// run. The inputs must have passed [`Self::compare_copies`]. `dealer` sends most, so callers vary it.
    ///
    /// As signs, a bit is X = U·B. The dealer knows U: the masked bit under its own two streams. The other
    /// two know B, the third stream. The dealer splits U between them, so that their terms add up to X.
    pub fn shamir_of_bits(
        &mut self,
        field: Field,
        inputs: &[&MaskedBits],
        width: usize,
        dealer: PartyId,
    ) -> Result<ShamirShare, Error> {
        let bits = inputs.iter().map(|input| 8 * input.masked.len()).sum();
        assert!(usize::is_multiple_of(bits, 2 * width) && width <= 16);
        let kernel = Kernel::best();
        let known = self.known_bits(inputs, dealer);
        let signs = signs(field, &known);
        if self.me == dealer {
            let mut rest = self.pad_below(dealer.next(), field.prime(), bits);
            kernel.update(&mut rest, &signs, |pad, sign| field.sub(sign, pad));
            self.send(dealer.previous(), Message::from_bytes(rest.view()))?;
            return self.shamir_of_dealer(field, bits / width);
        }

        let mut terms = if self.me == dealer.next() {
            self.pad_below(dealer, field.prime(), bits)
        } else {
            self.receive_residues(field, dealer, bits)?
        };
        kernel.update(&mut terms, &signs, |part, sign| field.mul(part, sign));

        // A bit is (1 − X)/2. The dealer's next party adds the ones.
        let ones = if self.me == dealer.next() {
            field.reduce((1 << width) - 1)
        } else {
            0
        };
        let half = field.inverse(2);
        let numbers = Secret::from_fn(bits / width, |number| {
            let lowest_last = terms[number * width..][..width].iter().rev();
            let sum = lowest_last.fold(0, |sum, &term| 2 * sum + u32::from(term));
            field.mul(field.sub(ones, field.reduce(sum)), half)
        });
        self.shamir_of_holder(field, &numbers, dealer)
    }

    /// U at the dealer, and B at the others.
    fn known_bits(&self, inputs: &[&MaskedBits], dealer: PartyId) -> Secret<u8> {
        let mut known = Secret::zeroed(inputs.iter().map(|input| input.masked.len()).sum());
        let mut rest = &mut known[..];
        for input in inputs {
            let bytes = rest
                .split_off_mut(..input.masked.len())
                .expect("there is room for each");
            if self.me == dealer {
                bytes.copy_from_slice(&input.masked);
            }
            for (peer, seed) in self.me.peers().into_iter().zip(input.seed_pair()) {
                if peer != dealer {
                    apply_stream(seed, bytes);
                }
            }
        }
        known
    }

    /// The dealer's share is the sum of a pad with each holder.
    fn shamir_of_dealer(&mut self, field: Field, len: usize) -> Result<ShamirShare, Error> {
        let peers = self.me.peers();
        let [mut share, other] = peers.map(|peer| self.pad_below(peer, field.prime(), len));
        Kernel::best().update(&mut share, &other, |a, b| field.add(a, b));
        Ok(ShamirShare(share))
    }

    /// From the two holders' terms of some secrets, to their points on lines.
    ///
    /// The line through the secret s at 0 and the dealer's share y at d is s·(1 − i/d) + y·i/d at i. Each
    /// holder has a term of s and one of y, and sends the other its part of that one's point, which its
    /// term of y hides.
    fn shamir_of_holder(
        &mut self,
        field: Field,
        terms: &[u16],
        dealer: PartyId,
    ) -> Result<ShamirShare, Error> {
        let [next, previous] = self.me.peers();
        let other = if next == dealer { previous } else { next };
        let pad = self.pad_below(dealer, field.prime(), terms.len());
        let part_at = |party: PartyId| {
            let of_pad = field.mul(party.point(), field.inverse(dealer.point()));
            let of_term = field.sub(1, of_pad);
            let mut part = pad.clone();
            Kernel::best().update(&mut part, terms, |pad, term| {
                field.add(field.mul(pad, of_pad), field.mul(term, of_term))
            });
            part
        };
        self.send(other, Message::from_bytes(part_at(other).view()))?;
        let mut share = self.receive_residues(field, other, terms.len())?;
        Kernel::best().update(&mut share, &part_at(self.me), |a, b| field.add(a, b));
        Ok(ShamirShare(share))
    }

    /// An even number of residues, which are in range whatever was sent.
    fn receive_residues(
        &self,
        field: Field,
        from: PartyId,
        len: usize,
    ) -> Result<Secret<u16>, Error> {
        let words = self.receive(from, len / 2)?;
        let mut residues = Secret::zeroed(len);
        Kernel::best().update(&mut residues, words.view(), |_, sent: u16| {
            field.reduce(sent.into())
        });
        Ok(residues)
    }
}
