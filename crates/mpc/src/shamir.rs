//! Making, refreshing and rebuilding Shamir shares of degree 1.
//!
//! A secret s with slope r gives the party at point i the share s + r·i.

use veilmatch_kernels::{Field, Kernel, Prg, Secret};

use crate::{PartyId, ShamirShare, Wire};

impl ShamirShare {
    /// Each party's share of these residues.
    pub fn split(field: Field, mut secrets: Secret<u16>, rng: &mut Prg) -> [Self; 3] {
        let slopes = rng.below(field.prime(), secrets.len());
        // The points are 1, 2 and 3, so each share is the one before plus the slope.
        PartyId::ALL.map(|_| {
            Kernel::best().update(&mut secrets, &slopes, |value, slope| {
                field.add(value, slope)
            });
            Self(secrets.clone())
        })
    }

    /// Adds a random line through zero, so that the share no longer combines with an old one.
    /// `coins` are common to the parties, since each would learn the slope from its own point anyway.
    pub fn refresh(&mut self, field: Field, me: PartyId, coins: &mut Prg) {
        let slopes = coins.below(field.prime(), self.len());
        Kernel::best().update(self, &slopes, |value, slope| {
            field.add(value, field.mul(slope, me.point()))
        });
    }

    /// Turns a survivor's share into its part of the share that `lost` had.
    ///
    /// With survivors at i and j, the line's value at l is yᵢ·(l − j)/(i − j) + yⱼ·(l − i)/(j − i).
    /// One adds a pad to its term and the other subtracts it, so the lost party learns only the sum.
    pub fn mask_for_repair(&mut self, field: Field, wire: &mut Wire<'_>, lost: PartyId) {
        let me = wire.me();
        let adds = me.next() == lost;
        let other = if adds { me.previous() } else { me.next() };
        let sign = field.element(if adds { 1 } else { -1 });
        let from_other = |party: PartyId| field.sub(party.point(), other.point());
        let weight = field.mul(from_other(lost), field.inverse(from_other(me)));

        let pad = wire.pad_below(other, field.prime(), self.len());
        Kernel::best().update(self, &pad, |value, pad| {
            field.add(field.mul(value, weight), field.mul(pad, sign))
        });
    }

    /// Adds the other survivor's part to this one, which gives the lost share.
    pub fn join_repair(&mut self, field: Field, other: &Self) {
        Kernel::best().update(self, other, |sum, part| field.add(sum, part));
    }
}
