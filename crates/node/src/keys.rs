//! Ed25519 identities, and HPKE sealing with X25519, HKDF-SHA256 and AES-128-GCM.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use hpke::aead::AesGcm128;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as Kem;
use hpke::{Deserializable, Kem as _, OpModeR, OpModeS, Serializable};
use veilmatch_kernels::{Prg, Secret};
use zeroize::Zeroizing;

use crate::Result;
use crate::encoding::{Bytes, Fixed};
use crate::files::{self, input_error};

/// Who someone is: an Ed25519 public key.
pub type PublicKey = Fixed<32>;
/// What is sealed to: an X25519 public key.
pub type SealingKey = Fixed<32>;
/// An Ed25519 signature.
pub type Signature = Fixed<64>;

/// How much longer a sealed message is than the plain one.
pub const SEAL_OVERHEAD: usize = 32 + 16;

const FILE_PREFIX: &str = "veilmatch-secret-key-1 ";

/// A secret, from which a signing key and an unsealing key both follow.
pub struct SecretKey {
    seed: Secret<u8>,
    signing: Box<SigningKey>,
    unsealing: Box<<Kem as hpke::Kem>::PrivateKey>,
    sealing: SealingKey,
}

impl SecretKey {
    fn from_seed(seed: Secret<u8>) -> Self {
        let derive = |purpose| Zeroizing::new(blake3::derive_key(purpose, &seed));
        let signing = Box::new(SigningKey::from_bytes(&derive("veilmatch signing key 1")));
        let (unsealing, sealing) = Kem::derive_keypair(&*derive("veilmatch unsealing key 1"));
        Self { seed, signing, unsealing: Box::new(unsealing), sealing: Bytes(sealing.to_bytes().into()) }
    }

    /// A new key from the operating system's randomness.
    pub fn generate() -> Self {
        Self::from_seed(Prg::from_os().uniform(32))
    }

    /// Makes a new key in a file that must not exist yet.
    pub fn create(path: &Path) -> Result<Self> {
        let key = Self::generate();
        let encoded = Zeroizing::new(STANDARD.encode(&*key.seed));
        files::create(path, &Secret::concat(&[FILE_PREFIX.as_bytes(), encoded.as_bytes(), b"\n"]))?;
        Ok(key)
    }

    /// Reads a key file.
    pub fn load(path: &Path) -> Result<Self> {
        let text = Zeroizing::new(std::fs::read_to_string(path).map_err(|error| input_error(path, error))?);
        let seed = text
            .trim()
            .strip_prefix(FILE_PREFIX)
            .and_then(|seed| STANDARD.decode(seed).ok())
            .map(Zeroizing::new);
        let seed = seed
            .filter(|seed| seed.len() == 32)
            .ok_or_else(|| input_error(path, "not a veilmatch secret key"))?;
        Ok(Self::from_seed(seed[..].into()))
    }

    /// A further secret that follows from this one.
    pub fn derive(&self, purpose: &str) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(blake3::derive_key(purpose, &self.seed))
    }

    /// The key that checks this one's signatures, and names its holder.
    pub fn public(&self) -> PublicKey {
        Bytes(self.signing.verifying_key().to_bytes())
    }

    /// The key that others seal to.
    pub fn sealing_key(&self) -> SealingKey {
        self.sealing
    }

    /// Signs a [`crate::encoding::digest`], whose purpose keeps kinds of message apart.
    pub fn sign(&self, digest: &Fixed<32>) -> Signature {
        Bytes(self.signing.sign(digest).to_bytes())
    }

    pub(crate) fn signing(&self) -> &SigningKey {
        &self.signing
    }

    /// Opens what [`seal`] made for this key and context.
    pub fn unseal(&self, context: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (encapsulated, ciphertext) = sealed.split_at_checked(32)?;
        let encapsulated = Deserializable::from_bytes(encapsulated).ok()?;
        let opened = hpke::single_shot_open::<AesGcm128, HkdfSha256, Kem>(
            &OpModeR::Base,
            &self.unsealing,
            &encapsulated,
            context,
            ciphertext,
            &[],
        );
        opened.ok().map(Zeroizing::new)
    }
}

/// Whether `signer` signed this digest.
pub fn verify(signer: &PublicKey, digest: &Fixed<32>, signature: &Signature) -> bool {
    let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
    VerifyingKey::from_bytes(&signer.0).is_ok_and(|key| key.verify_strict(digest, &signature).is_ok())
}

/// The encapsulated key and then the ciphertext, or None if `recipient` is no usable key.
pub fn seal(recipient: &SealingKey, context: &[u8], message: &[u8]) -> Option<Bytes> {
    let recipient = Deserializable::from_bytes(recipient).ok()?;
    let (encapsulated, ciphertext) = hpke::single_shot_seal::<AesGcm128, HkdfSha256, Kem>(
        &OpModeS::Base,
        &recipient,
        context,
        message,
        &[],
    )
    .ok()?;
    Some(Bytes([&encapsulated.to_bytes()[..], &ciphertext].concat()))
}
