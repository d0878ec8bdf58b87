//! An eye as files hold it.

use std::ops::Deref;
use std::sync::LazyLock;

use base64::engine::Simd;
use base64::engine::general_purpose::PAD_INDIFFERENT;
use base64::{DecodeSliceError, Engine};
use veilmatch_kernels::Secret;
use zeroize::Zeroizing;

use super::Layout;

static BASE64: LazyLock<Simd> = LazyLock::new(|| Simd::standard(PAD_INDIFFERENT));

/// A code and a mask of the layout's length, in open-iris's packing. Wiped on drop.
#[derive(Clone, Debug)]
pub struct PackedEye {
    pub(super) layout: Layout,
    pub(super) code: Secret<u8>,
    pub(super) mask: Secret<u8>,
}

impl PackedEye {
    /// The eye's shape.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The code, then the mask.
    pub fn bytes(&self) -> [&[u8]; 2] {
        [&self.code, &self.mask]
    }

    /// The names and base64 texts that open-iris serialises.
    pub fn fields(&self) -> [(&'static str, Base64); 2] {
        [
            ("iris_codes", encode(&self.code)),
            ("mask_codes", encode(&self.mask)),
        ]
    }
}

/// A code or a mask as text. Wiped on drop.
pub struct Base64(String);

impl Deref for Base64 {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Drop for Base64 {
    fn drop(&mut self) {
        drop(Secret::from(std::mem::take(&mut self.0).into_bytes()));
    }
}

fn encode(bytes: &[u8]) -> Base64 {
    Base64(BASE64.encode(bytes))
}

/// Takes base64 with or without padding, and wrapped over lines as MIME and PostgreSQL write it.
pub(super) fn decode(text: &[u8]) -> Result<Secret<u8>, DecodeSliceError> {
    if let Ok(bytes) = decode_unwrapped(text) {
        return Ok(bytes);
    }
    let mut joined = Zeroizing::new(String::with_capacity(text.len()));
    joined.extend(String::from_utf8_lossy(text).split_whitespace());
    decode_unwrapped(joined.as_bytes())
}

fn decode_unwrapped(text: &[u8]) -> Result<Secret<u8>, DecodeSliceError> {
    let padding = text.iter().rev().take_while(|&&byte| byte == b'=').count();
    let mut bytes = Secret::zeroed((text.len() - padding) * 3 / 4);
    BASE64.decode_slice(text, &mut bytes)?;
    Ok(bytes)
}
