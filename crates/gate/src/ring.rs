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
        Some(Self {
            bits: (u128::BITS - span.leading_zeros() + 1).max(8),
        })
        .filter(|ring| ring.bits <= 64)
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
        match self.bytes() {
            4 => bytes
                .view_mut()
                .iter_mut()
                .zip(values)
                .for_each(|(out, &value)| *out = (self.cut(value) as u32).to_le_bytes()),
            _ => bytes
                .view_mut()
                .iter_mut()
                .zip(values)
                .for_each(|(out, &value)| *out = self.cut(value).to_le_bytes()),
        }
        bytes
    }

    pub fn unpack(
        self,
        bytes: &[u8],
        count: usize,
        what: &'static str,
    ) -> Result<Secret<u64>, Error> {
        match (
            bytes.len() == count * self.bytes(),
            bytes.as_chunks().0,
            bytes.as_chunks().0,
        ) {
            (false, ..) => Err(Error::Malformed(what)),
            (_, narrow, _) if self.bytes() == 4 => Ok(Secret::from_fn(count, |i| {
                u32::from_le_bytes(narrow[i]).into()
            })),
            (.., wide) => Ok(Secret::from_fn(count, |i| u64::from_le_bytes(wide[i]))),
        }
    }
}
