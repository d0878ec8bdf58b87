//! A type for each kind of share. The crate's overview says how they relate.

use std::ops::{Deref, DerefMut};

use veilmatch_kernels::device::Device;
use veilmatch_kernels::{Kernel, Secret};

/// One party's points on lines modulo a prime, whose values at 0 are the secrets.
///
/// Any linear map of it is a share of that map of the secrets. The product of two lies on a
/// parabola, which [`crate::PartyId::lagrange`] makes an [`AdditiveShare`].
#[derive(Clone, Debug, Default)]
pub struct ShamirShare(pub Secret<u16>);

/// One party's terms of sums modulo a prime. Alone it may be an equation in the secrets, so it is
/// never sent without a fresh share of zero on it.
#[derive(Clone, Debug, Default)]
pub struct AdditiveShare(pub Secret<u16>);

/// One party's third of some bits, 32 to a word.
#[derive(Clone, Debug, Default)]
pub struct XorShare(pub Secret<u32>);

/// Additive shares of two residues for each comparison, *low* and *high* in one word, on a device.
pub struct AdditivePairs<D: Device = Kernel>(pub D::Buffer);

/// The same, shared between the two holders of a circuit. The helper's is of no use.
pub struct HolderPairs<D: Device = Kernel>(pub(crate) D::Buffer);

/// One holder's half of some bits, on a device. The helper has a [`Device::placeholder`].
///
/// The helper knows every pad in it, so it leaves the holders only by [`crate::Circuit::release`].
pub struct HolderBits<D: Device = Kernel>(pub D::Buffer);

macro_rules! share_of {
    ($share:ident, $element:ty) => {
        impl $share {
            /// Every party's share of this many zeros.
            pub fn zeroed(len: usize) -> Self {
                Self(Secret::zeroed(len))
            }

            /// A share from its bytes, low byte first.
            pub fn from_bytes(bytes: &[u8]) -> Self {
                Self(Secret::from_bytes(bytes))
            }
        }

        impl Deref for $share {
            type Target = Secret<$element>;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }

        impl DerefMut for $share {
            fn deref_mut(&mut self) -> &mut Self::Target {
                &mut self.0
            }
        }
    };
}

share_of!(ShamirShare, u16);
share_of!(AdditiveShare, u16);
share_of!(XorShare, u32);

impl XorShare {
    /// The bits that three shares stand for, as far as the first one goes.
    pub fn combine(shares: [&Self; 3]) -> Secret<u32> {
        Secret::from_fn(shares[0].len(), |index| {
            let words = shares.iter().filter_map(|share| share.get(index));
            words.fold(0, |sum, word| sum ^ word)
        })
    }
}
