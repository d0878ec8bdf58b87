//! Trusted capture devices, and what they sign.

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use zeroize::Zeroizing;

use crate::Error;
use crate::context::Transcript;

/// A trusted capture device's Ed25519 key.
pub struct CaptureKey(Box<SigningKey>);

impl CaptureKey {
    /// The key with this seed.
    pub fn new(seed: &[u8; 32]) -> Self {
        Self(Box::new(SigningKey::from_bytes(seed)))
    }

    /// What the operator registers.
    pub fn public(&self) -> [u8; 32] {
        self.0.verifying_key().to_bytes()
    }

    /// A thief who could alter the key file could have this device sign a perfect match, or learn
    /// the template from which alterations still decrypt.
    pub(crate) fn seal_of(&self, key_file: &[u8]) -> blake3::Hash {
        blake3::keyed_hash(
            &Zeroizing::new(blake3::derive_key("veilmatch capture seal 1", self.0.as_bytes())),
            key_file,
        )
    }

    pub(crate) fn signed(&self, transcript: &Transcript, mut message: Vec<u8>) -> Vec<u8> {
        let signature = self.0.sign(&transcript.clone().with(&message).digest::<32>());
        message.extend(signature.to_bytes());
        message
    }
}

/// The message without its signature, if that is by `signer` and the signer is trusted.
pub(crate) fn verified<'a>(
    transcript: &Transcript,
    trusted: &[[u8; 32]],
    signer: &[u8; 32],
    signed: &'a [u8],
) -> Result<&'a [u8], Error> {
    let (message, signature) =
        signed.split_last_chunk().filter(|_| trusted.contains(signer)).ok_or(Error::Invalid)?;
    let digest = transcript.clone().with(message).digest::<32>();
    let check = VerifyingKey::from_bytes(signer)
        .and_then(|key| key.verify_strict(&digest, &Signature::from_bytes(signature)));
    check.map(|()| message).map_err(|_| Error::Invalid)
}
