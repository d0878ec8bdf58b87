//! Sealing that a quantum computer cannot open later: HPKE with X-Wing, which joins ML-KEM-768 and X25519,
//! and with HKDF-SHA256 and ChaCha20-Poly1305.

use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::XWing;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use zeroize::Zeroizing;

use crate::encoding::Bytes;

const ENCAPSULATED_BYTES: usize = 1120;
/// How much longer a sealed message is than the plain one.
pub const OVERHEAD: usize = ENCAPSULATED_BYTES + 16;

/// What is sealed to: an X-Wing public key.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub struct HybridKey(Box<<XWing as Kem>::PublicKey>);

/// What opens it.
pub struct HybridSecret(<XWing as Kem>::PrivateKey);

impl TryFrom<Bytes> for HybridKey {
    type Error = hpke::HpkeError;

    fn try_from(bytes: Bytes) -> Result<Self, Self::Error> {
        Deserializable::from_bytes(&bytes).map(Box::new).map(Self)
    }
}

impl From<HybridKey> for Bytes {
    fn from(key: HybridKey) -> Self {
        Self(key.0.to_bytes().to_vec())
    }
}

impl HybridKey {
    /// The encapsulated key and then the ciphertext, or None if this is no usable key.
    pub fn seal(&self, context: &[u8], message: &[u8]) -> Option<Bytes> {
        let (encapsulated, ciphertext) = hpke::single_shot_seal::<
            ChaCha20Poly1305,
            HkdfSha256,
            XWing,
        >(&OpModeS::Base, &self.0, context, message, &[])
        .ok()?;
        Some(Bytes([&encapsulated.to_bytes()[..], &ciphertext].concat()))
    }
}

impl HybridSecret {
    /// The key that follows from a seed.
    pub(crate) fn from_seed(seed: &[u8; 32]) -> Self {
        Self(Deserializable::from_bytes(seed).expect("any seed is a key"))
    }

    /// The key that others seal to.
    pub fn public(&self) -> HybridKey {
        HybridKey(Box::new(XWing::sk_to_pk(&self.0)))
    }

    /// Opens what [`HybridKey::seal`] made for this key and context.
    pub fn unseal(&self, context: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (encapsulated, ciphertext) = sealed.split_at_checked(ENCAPSULATED_BYTES)?;
        let encapsulated = Deserializable::from_bytes(encapsulated).ok()?;
        let message = hpke::single_shot_open::<ChaCha20Poly1305, HkdfSha256, XWing>(
            &OpModeR::Base,
            &self.0,
            &encapsulated,
            context,
            ciphertext,
            &[],
        );
        message.ok().map(Zeroizing::new)
    }
}
