//! Ed25519 identities, and HPKE sealing with X25519, HKDF-SHA256 and AES-128-GCM.

use std::path::Path;
use std::sync::OnceLock;

use aws_lc_rs::aead::{AES_256_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::agreement::{self, X25519};
use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_AES_128 as HPKE;
use rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePrivateKey, HpkePublicKey};
use veilmatch_kernels::{Prg, Secret};
use zeroize::Zeroizing;

use crate::Result;
use crate::encoding::{Bytes, Fixed};
use crate::files::{self, input_error};
use crate::hybrid::HybridSecret;

/// Who someone is: an Ed25519 public key.
pub type PublicKey = Fixed<32>;
/// What is sealed to: an X25519 public key.
pub type SealingKey = Fixed<32>;
/// An Ed25519 signature.
pub type Signature = Fixed<64>;

/// How much longer a sealed message is than the plain one.
pub const SEAL_OVERHEAD: usize = 32 + 16;

const SIGNING: &str = "veilmatch signing key 1";
const FILE_PREFIX: &str = "veilmatch-secret-key-1 ";

/// A secret, from which a signing key and an unsealing key both follow.
pub struct SecretKey {
    seed: Secret<u8>,
    signing: Ed25519KeyPair,
    unsealing: HpkePrivateKey,
    sealing: SealingKey,
    /// Few keys need it, and it takes time to make.
    hybrid: OnceLock<Box<HybridSecret>>,
}

impl SecretKey {
    /// The key that follows from 32 secret bytes.
    pub fn from_seed(seed: Secret<u8>) -> Self {
        let derive = |purpose| Zeroizing::new(blake3::derive_key(purpose, &seed));
        let signing =
            Ed25519KeyPair::from_seed_unchecked(&*derive(SIGNING)).expect("any seed is a key");
        let unsealing = derive("veilmatch unsealing key 1");
        let sealing = agreement::PrivateKey::from_private_key(&X25519, &*unsealing)
            .ok()
            .and_then(|key| key.compute_public_key().ok());
        Self {
            seed,
            signing,
            unsealing: unsealing.to_vec().into(),
            sealing: fixed(sealing.expect("any scalar is a key")),
            hybrid: OnceLock::new(),
        }
    }

    /// A new key from the operating system's randomness.
    pub fn generate() -> Self {
        Self::from_seed(Prg::from_os().uniform(32))
    }

    /// Makes a new key in a file that must not exist yet.
    pub fn create(path: &Path) -> Result<Self> {
        let key = Self::generate();
        let encoded = Zeroizing::new(STANDARD.encode(&*key.seed));
        files::create(
            path,
            &Secret::concat(&[FILE_PREFIX.as_bytes(), encoded.as_bytes(), b"\n"]),
        )?;
        Ok(key)
    }

    /// Reads a key file.
    pub fn load(path: &Path) -> Result<Self> {
        let text = Zeroizing::new(
            std::fs::read_to_string(path).map_err(|error| input_error(path, error))?,
        );
        let not_a_key = || input_error(path, "not a veilmatch secret key");
        let Some(encoded) = text.trim().strip_prefix(FILE_PREFIX) else {
            return Err(not_a_key());
        };
        let seed = Zeroizing::new(STANDARD.decode(encoded).map_err(|_| not_a_key())?);
        if seed.len() != 32 {
            return Err(not_a_key());
        }
        Ok(Self::from_seed(seed[..].into()))
    }

    /// A further secret that follows from this one.
    pub fn derive(&self, purpose: &str) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(blake3::derive_key(purpose, &self.seed))
    }

    /// The Ed25519 seed behind [`Self::public`].
    pub fn signing_seed(&self) -> Zeroizing<[u8; 32]> {
        self.derive(SIGNING)
    }

    /// A key of its own for one purpose.
    pub fn child(&self, purpose: &str) -> Self {
        Self::from_seed(self.derive(purpose)[..].into())
    }

    /// The key that checks this one's signatures, and names its holder.
    pub fn public(&self) -> PublicKey {
        fixed(self.signing.public_key())
    }

    /// The key that others seal to.
    pub fn sealing_key(&self) -> SealingKey {
        self.sealing
    }

    /// The key that opens what is sealed against quantum computers.
    pub fn hybrid(&self) -> &HybridSecret {
        let make = || HybridSecret::from_seed(&self.derive("veilmatch hybrid unsealing key 1"));
        self.hybrid.get_or_init(|| Box::new(make()))
    }

    /// Signs a [`crate::encoding::digest`], whose purpose keeps kinds of message apart, or any
    /// message with a [`Self::child`] that signs only that kind.
    pub fn sign(&self, message: &[u8]) -> Signature {
        fixed(self.signing.sign(message))
    }

    pub(crate) fn signing(&self) -> &Ed25519KeyPair {
        &self.signing
    }

    /// Opens what [`seal`] made for this key and context.
    pub fn unseal(&self, context: &[u8], sealed: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
        let (encapsulated, ciphertext) = sealed.split_at_checked(32)?;
        HPKE.open(
            &EncapsulatedSecret(encapsulated.to_vec()),
            context,
            &[],
            ciphertext,
            &self.unsealing,
        )
        .ok()
        .map(Zeroizing::new)
    }
}

/// A key that gives one ciphertext for one message, so that several holders store the same bytes.
/// AES-GCM-SIV with a fixed nonce shows only whether two messages are equal.
pub struct DeterministicKey(LessSafeKey);

impl DeterministicKey {
    /// The key for one purpose that follows from a secret.
    pub fn derive(purpose: &str, secret: &[u8]) -> Self {
        let key = Zeroizing::new(blake3::derive_key(purpose, secret));
        Self(LessSafeKey::new(
            UnboundKey::new(&AES_256_GCM_SIV, &*key).expect("the key has 32 bytes"),
        ))
    }

    /// The ciphertext and then its tag.
    pub fn encrypt(&self, mut message: Vec<u8>) -> Bytes {
        let nonce = Nonce::assume_unique_for_key([0; 12]);
        self.0
            .seal_in_place_append_tag(nonce, Aad::empty(), &mut message)
            .expect("the message is short");
        Bytes(message)
    }

    /// The message, if this key made the ciphertext.
    pub fn decrypt(&self, ciphertext: &[u8]) -> Option<Secret<u8>> {
        let nonce = Nonce::assume_unique_for_key([0; 12]);
        let mut buffer = Secret::from(ciphertext);
        let message = self
            .0
            .open_in_place(nonce, Aad::empty(), &mut buffer)
            .ok()?;
        Some(Secret::from(&*message))
    }
}

fn fixed<const N: usize>(bytes: impl AsRef<[u8]>) -> Fixed<N> {
    Bytes(
        bytes
            .as_ref()
            .try_into()
            .expect("the algorithm fixes the length"),
    )
}

/// Whether `signer` signed this message.
pub fn verify(signer: &PublicKey, message: &[u8], signature: &Signature) -> bool {
    UnparsedPublicKey::new(&ED25519, signer.0)
        .verify(message, signature)
        .is_ok()
}

/// The encapsulated key and then the ciphertext, or None if `recipient` is no usable key.
pub fn seal(recipient: &SealingKey, context: &[u8], message: &[u8]) -> Option<Bytes> {
    let (encapsulated, ciphertext) = HPKE
        .seal(context, &[], message, &HpkePublicKey(recipient.to_vec()))
        .ok()?;
    Some(Bytes([encapsulated.0, ciphertext].concat()))
}
