//! The capture device's seal on an iris key file.
//!
//! A thief who could alter the file could have the device sign a perfect match, or learn the template
//! from which alterations still decrypt.

use std::io::{self, Read};

use zeroize::Zeroizing;

use crate::CaptureKey;

pub(crate) const SEAL_BYTES: usize = blake3::OUT_LEN;

/// What a seal covers besides the key itself.
#[derive(Clone, Copy)]
pub(crate) enum Coverage<'a> {
    /// Nothing, in a key of format 1.
    KeyAlone,
    /// The label that the file starts with.
    WithLabel(&'a [u8]),
}

/// A seal in the making.
pub(crate) struct Seal(Zeroizing<blake3::Hasher>);

impl Seal {
    pub fn new(capture: &CaptureKey, coverage: Coverage<'_>) -> Self {
        let (purpose, label) = match coverage {
            Coverage::KeyAlone => ("veilmatch capture seal 1", &[][..]),
            Coverage::WithLabel(label) => ("veilmatch capture seal 2", label),
        };
        let mut hasher = Zeroizing::new(blake3::Hasher::new_keyed(&capture.sealing_key(purpose)));
        hasher.update(label);
        Self(hasher)
    }

    /// Writes the seal of a key over its last bytes.
    pub fn close(mut self, key: &mut [u8]) {
        let (sealed, seal) = key
            .split_last_chunk_mut()
            .expect("there is room for the seal");
        *seal = self.0.update(sealed).finalize().into();
    }
}

/// Reads a key, and checks the very bytes that it handed out, however the file changes meanwhile.
/// Nothing that was computed from them may be shown before [`Self::is_intact`] says so.
pub(crate) struct SealedReader<R> {
    seal: Seal,
    source: R,
}

impl<R: Read> SealedReader<R> {
    pub fn new(seal: Seal, source: R) -> Self {
        Self { seal, source }
    }

    /// Whether all that is left is the seal of what was read.
    pub fn is_intact(&mut self) -> bool {
        let mut rest = Vec::new();
        let is_read = self
            .source
            .by_ref()
            .take(SEAL_BYTES as u64 + 1)
            .read_to_end(&mut rest)
            .is_ok();
        is_read && self.seal.0.finalize() == rest[..]
    }
}

impl<R: Read> Read for SealedReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.seal.0.update(&buffer[..count]);
        Ok(count)
    }
}
