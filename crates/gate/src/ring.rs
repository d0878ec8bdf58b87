//! The integers modulo a power of two, and their bytes.

use veilmatch_kernels::Secret;

use crate::Error;

/// The integers modulo 2 to a power from 8 to 64. Arithmetic wraps at 64 bits, and is cut down
/// before a value leaves its party.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ring {
    pub bits: u32,
}

impl Ring {
    /// The smallest ring in which values from `-span` to `span` keep their signs.
    pub fn for_span(span: u128) -> Option<Self> {
        let bits = (u128::BITS - span.leading_zeros() + 1).max(8);
        (bits <= 64).then_some(Self { bits })
    }

    pub fn cut(self, value: u64) -> u64 {
        value & u64::MAX >> (64 - self.bits)
    }

    /// How many bytes an element travels as.
    pub fn bytes(self) -> usize {
        if self.bits <= 32 { 4 } else { 8 }
    }

    pub fn pack(self, values: &[u64]) -> Secret<u8> {
        let mut bytes = Secret::zeroed(values.len() * self.bytes());
        if self.bytes() == 4 {
            for (out, &value) in bytes.view_mut().iter_mut().zip(values) {
                *out = (self.cut(value) as u32).to_le_bytes();
            }
        } else {
            for (out, &value) in bytes.view_mut().iter_mut().zip(values) {
                *out = self.cut(value).to_le_bytes();
            }
        }
        bytes
    }

    pub fn unpack(
        self,
        bytes: &[u8],
        count: usize,
        what: &'static str,
    ) -> Result<Secret<u64>, Error> {
        if bytes.len() != count * self.bytes() {
            return Err(Error::Malformed(what));
        }
        if self.bytes() == 4 {
            let (narrow, _) = bytes.as_chunks();
            Ok(Secret::from_fn(count, |i| {
                u32::from_le_bytes(narrow[i]).into()
            }))
        } else {
            let (wide, _) = bytes.as_chunks();
            Ok(Secret::from_fn(count, |i| u64::from_le_bytes(wide[i])))
        }
    }
}
