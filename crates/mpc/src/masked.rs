//! Taking bits in from a client, who sends little more than the bits themselves.
//!
//! The client gives each pair of parties a seed, and all three the bits XORed with the three seeds'
//! streams. Whatever it sends, the parties then hold shares of *some* bits, so a number made of them is
//! in range and the same in every field.

use veilmatch_kernels::{Field, Kernel, Prg, Secret};

use crate::{Error, Message, PartyId, ShamirShare, Wire};

/// How long a seed is.
pub const SEED_BYTES: usize = 32;
/// About how many bytes of bits are converted at a time, so that their residues stay in the cache.
const GROUP_BYTES: usize = 8 << 10;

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

/// Negates each residue whose bit is set.
fn negate_where(field: Field, residues: &mut Secret<u16>, bits: &[u8]) {
    Kernel::best().update(
        residues.view_mut::<[u16; 16]>(),
        bits.as_chunks().0,
        |run, bits| {
            let bits = u16::from_le_bytes(bits);
            let mut negated = run;
            for (index, residue) in negated.iter_mut().enumerate() {
                let is_set = u16::from(bits & 1 << index != 0).wrapping_neg();
                *residue ^= (*residue ^ field.sub(0, *residue)) & is_set;
            }
            negated
        },
    );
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

    /// Whether it has two seeds, and this many bytes of bits.
    pub fn has_size(&self, bytes: usize) -> bool {
        self.seeds.len() == 2 * SEED_BYTES && self.masked.len() == bytes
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

    /// For each input, Shamir shares of the numbers that each `WIDTH` of its bits make, lowest bit first.
    /// The inputs are of one length, an even number of bytes and of numbers, and have been through
    /// [`Self::compare_copies`]. `dealer` sends most, and computes least.
    ///
    /// As signs, a bit is X = U·B. The dealer knows U: the masked bit under its own two streams. The other
    /// two, the holders, know B: the third stream. The dealer splits U between them, so that their terms
    /// add up to X. The dealer's own share of a number is the sum of a pad with each holder.
    pub fn shamir_of_bits<const WIDTH: usize>(
        &mut self,
        field: Field,
        inputs: &[&MaskedBits],
        dealer: PartyId,
    ) -> Result<Vec<ShamirShare>, Error> {
        let bytes = inputs.first().map_or(2 * WIDTH, |input| input.masked.len());
        assert!(inputs.iter().all(|input| input.masked.len() == bytes));
        assert!(WIDTH <= 16 && (4 * bytes).is_multiple_of(WIDTH) && bytes.is_multiple_of(2));
        let mut groups = Vec::new();
        for group in inputs.chunks(GROUP_BYTES.div_ceil(bytes)) {
            let known = self.known_bits(group, dealer);
            groups.push(if self.me == dealer {
                self.deal::<WIDTH>(field, &known)?
            } else {
                let terms = self.terms_of_numbers::<WIDTH>(field, &known, dealer)?;
                self.swap_parts(field, &terms, dealer)?
            });
        }

        // Only now does a holder wait for the other, so that all the groups cross together.
        let mut shares = Vec::new();
        for mut group in groups {
            if self.me != dealer {
                let theirs =
                    self.receive_residues(field, self.other_holder(dealer), group.len())?;
                Kernel::best().update(&mut group, &theirs, |a, b| field.add(a, b));
            }
            let of_each = group.chunks(8 * bytes / WIDTH);
            shares.extend(of_each.map(|share| ShamirShare(share.into())));
        }
        Ok(shares)
    }

    fn other_holder(&self, dealer: PartyId) -> PartyId {
        let [next, previous] = self.me.peers();
        if next == dealer { previous } else { next }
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

    /// The next party's part of U is a pad, and the previous one is sent the rest. It gives the dealer's shares.
    fn deal<const WIDTH: usize>(
        &mut self,
        field: Field,
        known: &[u8],
    ) -> Result<Secret<u16>, Error> {
        let kernel = Kernel::best();
        let bits = 8 * known.len();
        let mut rest = Secret::from_fn(bits, |_| 1);
        negate_where(field, &mut rest, known);
        let pad = self.pad_below(self.me.next(), field.prime(), bits);
        kernel.update(&mut rest, &pad, |sign, pad| field.sub(sign, pad));
        self.send(self.me.previous(), Message::from_bytes(rest.view()))?;

        let peers = self.me.peers();
        let [mut shares, other] =
            peers.map(|peer| self.pad_below(peer, field.prime(), bits / WIDTH));
        kernel.update(&mut shares, &other, |a, b| field.add(a, b));
        Ok(shares)
    }

    /// A holder's terms of twice each number. Twice a bit is 1 − X, and the dealer's next party has the ones.
    fn terms_of_numbers<const WIDTH: usize>(
        &mut self,
        field: Field,
        known: &[u8],
        dealer: PartyId,
    ) -> Result<Secret<u16>, Error> {
        let bits = 8 * known.len();
        let (mut terms, ones) = if self.me == dealer.next() {
            let all_ones = field.reduce((1 << WIDTH) - 1);
            (self.pad_below(dealer, field.prime(), bits), all_ones)
        } else {
            (self.receive_residues(field, dealer, bits)?, 0)
        };
        negate_where(field, &mut terms, known);
        let mut numbers = Secret::zeroed(bits / WIDTH);
        Kernel::best().update(&mut numbers, terms.as_chunks::<WIDTH>().0, |_, terms| {
            let mut sum = 0u32;
            for (bit, term) in terms.into_iter().enumerate() {
                sum = sum.wrapping_add(u32::from(term) << bit);
            }
            field.sub(ones, field.reduce(sum))
        });
        Ok(numbers)
    }

    /// From a holder's terms of twice some secrets, to its part of its own points on their lines.
    ///
    /// The line through the secret s at 0 and the dealer's share y at d is s·(1 − i/d) + y·i/d at i. Each
    /// holder has a term of s and one of y, and sends the other its part of that one's point, which its
    /// term of y hides.
    fn swap_parts(
        &mut self,
        field: Field,
        terms: &[u16],
        dealer: PartyId,
    ) -> Result<Secret<u16>, Error> {
        let other = self.other_holder(dealer);
        let pad = self.pad_below(dealer, field.prime(), terms.len());
        let part_at = |party: PartyId| {
            let of_pad = field.mul(party.point(), field.inverse(dealer.point()));
            let of_term = field.mul(field.sub(1, of_pad), field.inverse(2));
            let mut part = Secret::zeroed(terms.len());
            Kernel::best().combine(&mut part, &pad, terms, |_, pad, term| {
                field.add(field.mul(pad, of_pad), field.mul(term, of_term))
            });
            part
        };
        self.send(other, Message::from_bytes(part_at(other).view()))?;
        Ok(part_at(self.me))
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
