//! Shared bits in a form that can be stored, because it outlives the loss of a party.

use crate::{Error, PartyId, Wire, XorShare};

/// Two of the three [`XorShare`]s of some bits. Any two parties have all three between them.
#[derive(Clone, Debug, Default)]
pub struct ReplicatedBits {
    /// This party's.
    pub own: XorShare,
    /// The previous party's.
    pub previous: XorShare,
}

impl Wire<'_> {
    /// Fresh shares of the same bits, which do not combine with any earlier ones. It takes one round.
    pub fn replicate(&mut self, mut shares: Vec<XorShare>) -> Result<Vec<ReplicatedBits>, Error> {
        let me = self.me();
        for share in &mut shares {
            self.rerandomise(share);
            self.send(me.next(), share.0.clone())?;
        }
        let mut replicated = Vec::new();
        for own in shares {
            let previous = XorShare(self.receive(me.previous(), own.len())?);
            replicated.push(ReplicatedBits { own, previous });
        }
        Ok(replicated)
    }
}

impl ReplicatedBits {
    /// The one share that this party has in common with a party that has lost both of its own.
    pub fn shared_with(self, me: PartyId, lost: PartyId) -> XorShare {
        if lost == me.next() {
            self.own
        } else {
            self.previous
        }
    }

    /// The lost party's shares, from those of its next party and its previous one.
    pub fn repaired([own, previous]: [XorShare; 2]) -> Self {
        Self { own, previous }
    }
}

#[cfg(test)]
mod tests {
    use veilmatch_kernels::Prg;

    use super::*;
    use crate::{MemoryLink, Session, on_each_party};

    #[test]
    fn the_shares_are_new_and_any_party_can_be_rebuilt() {
        let shares = [[1, 2], [4, 8], [16, 32]].map(|words| XorShare(words[..].into()));
        let replicated = on_each_party(MemoryLink::triple(), |me, link| {
            let mut wire = Session::agree(&link, me, &[0; 32], &mut Prg::from_os())?.wire();
            Ok(wire.replicate(vec![shares[me.index()].clone()])?.remove(0))
        })
        .unwrap();
        let own = replicated.each_ref().map(|bits| &bits.own);
        assert_eq!(*XorShare::combine(own), [21, 42]);

        for lost in PartyId::ALL {
            let had = &replicated[lost.index()];
            assert_ne!(had.own[..], shares[lost.index()][..]);
            let part = |me: PartyId| replicated[me.index()].clone().shared_with(me, lost);
            let rebuilt = ReplicatedBits::repaired(lost.peers().map(part));
            assert_eq!(rebuilt.own[..], had.own[..]);
            assert_eq!(rebuilt.previous[..], had.previous[..]);
        }
    }
}
