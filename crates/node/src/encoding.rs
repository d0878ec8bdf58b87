//! Bytes in JSON, in TOML and in the compact form that is stored and sent between nodes.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use base64::Engine;
use base64::engine::Simd;
use base64::engine::general_purpose::PAD;
use bytemuck::Pod;
use postcard::ser_flavors::Size;
use serde::de::{self, DeserializeOwned, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use veilmatch_kernels::{Prg, Secret};

use crate::{Error, Result};

/// Public bytes: base64 in text, and raw otherwise.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Bytes<T = Vec<u8>>(pub T);

/// Secret bytes in a message. They are wiped on drop, and must not be printed.
pub type Hidden = Bytes<Secret<u8>>;

/// A fixed number of public bytes.
pub type Fixed<const N: usize> = Bytes<[u8; N]>;

impl<const N: usize> Fixed<N> {
    /// The bytes in a form fit for a file's name.
    pub fn hex(&self) -> String {
        let digits = self.0.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        digits
            .filter_map(|digit| char::from_digit(digit.into(), 16))
            .collect()
    }

    /// Bytes from the operating system's randomness.
    pub fn random() -> Self {
        Self(Prg::from_os().uniform(1)[0])
    }
}

impl<T: AsRef<[u8]>> Deref for Bytes<T> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl<T: AsRef<[u8]>> fmt::Display for Bytes<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Simd::standard(PAD).encode(&self.0))
    }
}

impl<T: AsRef<[u8]>> fmt::Debug for Bytes<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Why some text is not the bytes that were expected.
#[derive(Debug, thiserror::Error)]
pub enum BytesError {
    /// It is not base64.
    #[error("not valid base64: {0}")]
    Base64(#[from] base64::DecodeError),
    /// It stands for this many bytes.
    #[error("{0} bytes is the wrong length")]
    Length(usize),
}

impl<T: TryFrom<Vec<u8>>> Bytes<T> {
    fn sized(bytes: Vec<u8>) -> Result<Self, BytesError> {
        let length = bytes.len();
        T::try_from(bytes)
            .map(Self)
            .map_err(|_| BytesError::Length(length))
    }
}

impl<T: TryFrom<Vec<u8>>> FromStr for Bytes<T> {
    type Err = BytesError;

    fn from_str(text: &str) -> Result<Self, BytesError> {
        Self::sized(Simd::standard(PAD).decode(text)?)
    }
}

impl<T: AsRef<[u8]>> Serialize for Bytes<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_str(&Simd::standard(PAD).encode(&self.0))
        } else {
            serializer.serialize_bytes(self)
        }
    }
}

impl<'de, T: TryFrom<Vec<u8>>> Deserialize<'de> for Bytes<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Reader;
        impl Visitor<'_> for Reader {
            type Value = Vec<u8>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("base64 text")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<u8>, E> {
                text.parse().map(|Bytes(bytes)| bytes).map_err(E::custom)
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
                Ok(bytes.to_vec())
            }
        }
        let bytes = if deserializer.is_human_readable() {
            deserializer.deserialize_str(Reader)?
        } else {
            deserializer.deserialize_bytes(Reader)?
        };
        Self::sized(bytes).map_err(de::Error::custom)
    }
}

/// The compact form of a value.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    encode_padded(value).into_vec()
}

/// The compact form, padded to whole elements. It is measured first, so no part of it is left behind.
pub fn encode_padded<T: Pod>(value: &impl Serialize) -> Secret<T> {
    const KNOWN: &str = "every type that is encoded has a known length";
    let size: usize = postcard::serialize_with_flavor(value, Size::default()).expect(KNOWN);
    let mut encoded = Secret::zeroed(size.div_ceil(size_of::<T>()));
    postcard::to_slice(value, encoded.view_mut()).expect(KNOWN);
    encoded
}

/// Why some bytes are not the compact form that was expected.
#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error("unreadable data: {0}")]
    Stored(#[source] postcard::Error),
    #[error("the other end sent an unreadable message: {0}")]
    Sent(#[source] postcard::Error),
}

/// Reads the compact form of stored data, and returns what follows it.
pub fn decode_prefix<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8])> {
    postcard::take_from_bytes(bytes).map_err(|error| Error::corrupt(Unreadable::Stored(error)))
}

/// Reads the compact form of stored data, ignoring any padding after it.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    Ok(decode_prefix(bytes)?.0)
}

/// Like [`decode`], for what a peer sent. If that is unreadable, the fault is the peer's.
pub fn decode_message<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| Error::peer(Unreadable::Sent(error)))
}

/// BLAKE3, in key derivation mode for `purpose`, of each part after its length as 8 bytes, low first.
pub fn digest(purpose: &str, parts: &[&[u8]]) -> Fixed<32> {
    let mut hasher = blake3::Hasher::new_derive_key(purpose);
    for part in parts {
        hasher
            .update(&(part.len() as u64).to_le_bytes())
            .update(part);
    }
    Bytes(hasher.finalize().into())
}
