//! A stored value under a key of its own: AES-256-GCM. The key seals one message, so the nonce is fixed.

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use veilmatch_kernels::{Prg, Secret};

use crate::encoding::digest;

const TAG_BYTES: usize = 16;

pub(super) struct SealedValue {
    pub key: Secret<u8>,
    /// With its tag.
    pub ciphertext: Vec<u8>,
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn cipher(key: &[u8]) -> Option<LessSafeKey> {
    UnboundKey::new(&AES_256_GCM, key)
        .ok()
        .map(LessSafeKey::new)
}

impl SealedValue {
    /// Seals a value under a new key.
    pub fn new(value: &[u8], rng: &mut Prg) -> Self {
        let key = rng.uniform::<u8>(32);
        // With room for the tag, so that no plain copy is left behind by growing.
        let mut ciphertext = Vec::with_capacity(value.len() + TAG_BYTES);
        ciphertext.extend_from_slice(value);
        let cipher = cipher(&key).expect("the key has 32 bytes");
        cipher
            .seal_in_place_append_tag(nonce(), Aad::empty(), &mut ciphertext)
            .expect("a value is far below GCM's limit");
        Self { key, ciphertext }
    }

    /// What the ciphertext is stored under.
    pub fn id(&self) -> Vec<u8> {
        digest("veilmatch stored value 1", &[&self.key])[..16].to_vec()
    }
}

/// The value, unless the key or the ciphertext has changed.
pub(super) fn open(key: &[u8], sealed: &[u8]) -> Option<Secret<u8>> {
    let (ciphertext, tag) = sealed.split_last_chunk::<TAG_BYTES>()?;
    let mut value = Secret::zeroed(ciphertext.len());
    cipher(key)?
        .open_separate_gather(nonce(), Aad::empty(), ciphertext, tag, &mut value)
        .ok()?;
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Test case 14 of the GCM specification: a key, a nonce and a block of zeros.
    #[test]
    fn the_published_vector_opens_and_no_change_to_it_does() {
        let halves = [
            0xcea7403d4d606b6e074ec5d3baf39d18_u128,
            0xd0d1c8a799996bf0265b98b5d48ab919,
        ];
        let sealed = halves.map(u128::to_be_bytes).concat();
        assert_eq!(*open(&[0; 32], &sealed).unwrap(), [0; 16]);
        assert!(open(&[0; 16], &sealed).is_none());
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert!(open(&[0; 32], &changed).is_none());
            assert!(open(&[0; 32], &sealed[..at]).is_none());
        }
    }
}
