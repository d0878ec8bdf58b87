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

    /// The key of the seals that this device puts on its key files.
    pub(crate) fn sealing_key(&self, purpose: &str) -> Zeroizing<[u8; 32]> {
        Zeroizing::new(blake3::derive_key(purpose, self.0.as_bytes()))
    }

    pub(crate) fn signed(&self, transcript: &Transcript, mut message: Vec<u8>) -> Vec<u8> {
        let signature = self
            .0
            .sign(&transcript.clone().with(&message).digest::<32>());
        message.extend(signature.to_bytes());
        message
    }
}

/// The message without its signature, if that is by `signer` on one of the transcripts and the signer
/// is trusted. A signer that is not trusted costs the same work.
pub(crate) fn verified<'a>(
    transcripts: &[&Transcript],
    trusted: &[[u8; 32]],
    signer: &[u8; 32],
    signed: &'a [u8],
) -> Result<&'a [u8], Error> {
    let (message, signature) = signed.split_last_chunk().ok_or(Error::Invalid)?;
    let key = VerifyingKey::from_bytes(signer).map_err(|_| Error::Invalid)?;
    let is_signed = transcripts.iter().any(|&transcript| {
        #[cfg(test)]
        crate::decoy::tests::count_verification();
        let digest = transcript.clone().with(message).digest::<32>();
        key.verify_strict(&digest, &Signature::from_bytes(signature))
            .is_ok()
    });
    if is_signed && trusted.contains(signer) {
        Ok(message)
    } else {
        Err(Error::Invalid)
    }
}
